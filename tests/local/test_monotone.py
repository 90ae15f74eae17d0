import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.special import expit
from support import assert_near, coverage, rms

from benchmarks.bands import RISING, monotone_scores
from nearfit import LocalRegressor, smooth
from nearfit.local.monotone import rising_projection

rng = np.random.default_rng


def doses(seed):
    x = np.repeat(np.arange(11.0), 4)
    return x, 100 * x**4 / (x**4 + 81) + rng(seed).normal(0, 8, 44)


@pytest.mark.parametrize("seed", range(5))
def test_the_projection_solves_its_least_squares_problem(seed):
    r = rng(seed)
    values = np.sin(np.linspace(0, 9, 60)) + np.linspace(0, seed, 60)
    weights, stiffness = r.uniform(0.1, 2, 60), r.uniform(0, 200, 58)
    roots = np.vstack(
        [np.diag(weights**0.5), stiffness[:, None] ** 0.5 * np.diff(np.eye(60), 2, 0)]
    )
    bounds = np.r_[-np.inf, np.zeros(59)], np.inf
    steps = lsq_linear(roots @ np.tri(60), roots @ values, bounds, "bvls").x
    assert_near(rising_projection(values, weights, stiffness), np.cumsum(steps), 1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_a_dose_response_never_falls_and_has_no_steps(seed):
    model = smooth(*doses(seed), monotone="increasing").model
    at = np.linspace(-20, 30, 5001)
    curve = model.predict(at)
    assert (np.diff(curve) >= 0).all()
    assert (model.gradient(at) >= 0).all()
    assert np.diff(curve).max() < 0.01 * 50  # The true slope is at most 36.
    lower, upper = model.predict_interval(at, kind="confidence").T
    assert ((lower <= curve) & (curve <= upper)).all()


def test_a_level_stretch_is_joined_without_a_corner():
    x = np.linspace(0, 1, 400)
    model = LocalRegressor(bandwidth=0.1, degree=2, monotone="increasing").fit(
        x[:, None], x + 0.2 * np.sin(12 * x) + rng(0).normal(0, 0.05, 400)
    )
    slopes = 2000 * np.diff(model.predict(np.linspace(0, 1, 2001)))
    assert slopes.min() < 1e-3
    assert np.abs(np.diff(slopes)).max() < 0.03 * slopes.max()


def test_on_monotone_truths_it_errs_less_and_its_band_holds():
    scores = np.array([[monotone_scores(f, s, 150) for s in range(12)] for f in RISING.values()])
    covered, constrained, free = scores.mean(axis=1).T
    assert covered.mean() > 92
    assert (constrained < 1.001 * free).all()
    assert constrained.sum() < 0.95 * free.sum()


@pytest.mark.parametrize("params", [{}, {"span": 0.5, "degree": 2}, {"robust_iter": 2}])
def test_decreasing_is_the_mirror_image_in_any_units(params):
    x, y = doses(1)
    rising = smooth(x, y, monotone="increasing", **params).fitted
    falling = smooth(1e9 + 1e3 * x, -1e-6 * y, monotone="decreasing", **params).fitted
    assert_near(-1e6 * falling, rising, 0.01)


def test_a_curve_that_already_rises_is_unchanged():
    x = np.linspace(0, 3, 200)
    y = x**2 + x + rng(0).normal(0, 0.05, 200)
    assert_near(smooth(x, y, monotone="increasing").fitted, smooth(x, y).fitted, 1e-4)


def test_a_jump_is_kept_only_if_it_goes_the_right_way():
    x = np.linspace(0, 1, 300)
    noise = rng(0).normal(0, 0.05, 300)
    assert (
        rms(smooth(x, x + (x > 0.5) + noise, monotone="increasing").fitted - x - (x > 0.5)) < 0.02
    )
    assert (np.diff(smooth(x, 4 * x - (x > 0.5) + noise, monotone="increasing").fitted) >= 0).all()


def test_chances_and_dates_may_be_monotone():
    chance = expit(np.linspace(-4, 4, 300))
    days = pd.Series(pd.date_range("2031", periods=300))
    result = smooth(days, 1.0 * (rng(3).random(300) < chance), monotone="increasing")
    assert result.model.family_ == "binomial"
    assert (np.diff(result.fitted) >= 0).all()
    assert rms(result.fitted - chance) < 0.06


def test_intervals_hold_the_readings_where_they_contradict_the_constraint():
    X = rng(0).uniform(0, 6, (2000, 1))
    y = np.sin(X[:, 0]) + rng(1).normal(0, 0.1, 2000)
    model = LocalRegressor(monotone="increasing").fit(X[:1000], y[:1000])
    assert coverage(model, X[1000:], y[1000:]) > 0.92


@pytest.mark.parametrize(
    ("x", "params"),
    [(np.eye(4), {}), ([0, 1, 2, 3], {"period": 4}), (list("abab"), {})],
)
def test_it_needs_one_ordered_predictor(x, params):
    with pytest.raises(ValueError, match="monotone is for one predictor"):
        smooth(x, [1, 2, 3, 4], monotone="increasing", **params)
