"""The default away from its rows: beyond the ends, in gaps, and at rows unlike any other."""

import numpy as np
import pytest
from support import assert_near

from nearfit import LocalRegressor


def noisy_sine(x, seed):
    return LocalRegressor().fit(
        x[:, None], np.sin(x) + np.random.default_rng(seed).normal(0, 0.2, x.size)
    )


@pytest.mark.parametrize("seed", range(3))
def test_beyond_the_ends_the_curve_levels_off_and_the_band_holds_the_truth(seed):
    model = noisy_sine(np.random.default_rng(seed).uniform(0, 10, 300), seed)
    beyond = np.linspace(10, 40, 300)[:, None]
    lower, upper = model.predict_interval(beyond).T
    assert np.abs(model.predict(beyond)).max() < 4
    assert np.mean((lower < np.sin(beyond[:, 0])) & (np.sin(beyond[:, 0]) < upper)) > 0.97
    assert (np.diff((upper - lower)[::30]) > 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_long_gap_is_bridged_smoothly_with_true_slopes(seed):
    x = np.random.default_rng(seed).uniform(0, 10, 300)
    model = noisy_sine(np.r_[x, x + 25], seed)
    gap = np.linspace(x.max() - 0.1, x.min() + 25.1, 4000)
    values, (lower, upper) = model.predict(gap[:, None]), model.predict_interval(gap[:, None]).T
    assert np.abs(values).max() < 2.5
    assert np.abs(np.diff(values)).max() < 0.02
    assert np.mean((lower < np.sin(gap)) & (np.sin(gap) < upper)) > 0.97
    assert_near(model.gradient(gap[:, None])[100:-100, 0], np.gradient(values, gap)[100:-100], 0.01)


@pytest.mark.parametrize("p", [1, 3])
def test_an_exact_polynomial_is_followed_to_any_distance(p):
    X = np.random.default_rng(p).normal(size=(200, p))
    model = LocalRegressor().fit(X, (X + X**2).sum(axis=1))
    np.testing.assert_allclose(model.predict(50 * X[:5]), (50 * X + (50 * X) ** 2).sum(axis=1)[:5])


def test_a_wild_predictor_gives_no_wild_prediction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = np.tanh(X).prod(axis=1) + X[:, 0] + rng.normal(0, 0.3, 1000)
    model, wild = LocalRegressor().fit(X, y), X[:50] * [1, 1, 300]
    assert np.abs(model.predict(wild)).max() < 2 * np.abs(y).max()


def test_a_given_span_is_never_damped():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=100), rng.normal(size=100)
    model = LocalRegressor(span=1, degree=2, window="uniform").fit(x[:, None], y)
    np.testing.assert_allclose(model.predict([[100]]), np.polyval(np.polyfit(x, y, 2), [100]))
