"""Data on which defaults once went wrong."""

import numpy as np
import pytest
from support import coverage, hills, rms

from nearfit import LSSVR, SVR, LocalRegressor, NuSVR, PiecewiseSVR

KERNEL_METHODS = [SVR, LSSVR, PiecewiseSVR]


@pytest.mark.parametrize(("p", "span"), [(1, None), (1, "cv"), (3, None), (3, "cv")])
def test_copied_rows_are_not_traced(p, span):
    (X, y, _), (X_new, y_new, truth) = hills(200, p), hills(2000, p, seed=1)
    twice = LocalRegressor(span).fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert rms(twice.predict(X_new) - truth) < 0.15  # Tracing the noise would cost 0.2 or more.
    assert coverage(twice, X_new, y_new) > 0.9


@pytest.mark.parametrize("kind", [LocalRegressor, *KERNEL_METHODS])
def test_replicates_at_a_few_levels(kind):
    rng = np.random.default_rng(0)
    X, means = np.repeat([0.0, 1, 2], 100)[:, None], np.repeat([0, 2, 1.0], 100)
    model = kind().fit(X, rng.normal(means, 0.2))
    assert rms(model.predict(X) - means) < 0.05
    assert 0.9 < coverage(model, X, rng.normal(means, 0.2)) < 0.99


@pytest.mark.parametrize("kind", [SVR, NuSVR, PiecewiseSVR])
@pytest.mark.parametrize("size", [30, 9999])
@pytest.mark.parametrize("p", [1, 3])
def test_one_bad_reading(kind, size, p):
    X, y, truth = hills(400, p, noise=0.1)
    y[0] = size
    assert rms(kind().fit(X, y).predict(X) - truth) < 0.06


@pytest.mark.parametrize("kind", [LocalRegressor, *KERNEL_METHODS])
@pytest.mark.parametrize("p", [1, 3])
def test_one_extreme_predictor_value(kind, p):
    X, y, truth = hills(400, p)
    X[0, 0] = 99_999
    assert rms(kind().fit(X, y).predict(X[1:]) - truth[1:]) < 0.09


@pytest.mark.parametrize("rate", [0.03, 0.2])
def test_rare_events_are_not_traced(rate):
    errors = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.random((400, 1)), 1.0 * (rng.random(400) < rate)
        errors.append(rms(LocalRegressor().fit(X, y).predict(X) - rate) / np.sqrt(rate))
    assert np.mean(errors) < 0.15


@pytest.mark.parametrize("kind", KERNEL_METHODS)
@pytest.mark.parametrize(("n", "p"), [(60, 150), (50, 12)])
def test_few_rows_for_many_features(kind, n, p):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n + 1000, p)), rng.normal(size=n + 1000)
    model = kind().fit(X[:n], y[:n])
    assert rms(model.predict(X[n:]) - y[n:]) < 1.3
    assert coverage(model, X[n:], y[n:]) > 0.85


@pytest.mark.parametrize("seed", range(4, 8))
def test_heavy_tailed_x(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((400, 1))
    truth = np.tanh(X[:, 0])
    assert rms(LocalRegressor().fit(X, rng.normal(truth, 0.1)).predict(X) - truth) < 0.04


@pytest.mark.parametrize("seed", range(4))
def test_rounded_y_has_sane_intervals(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((400, 1))
    model = LocalRegressor().fit(X, np.round(rng.normal(3 * X[:, 0], 0.1)))
    assert np.ptp(model.predict_interval(X), axis=1).max() < 4


@pytest.mark.parametrize("kind", KERNEL_METHODS)
def test_absurdly_far_queries(kind):
    assert np.abs(kind().fit(*hills(100, 2)[:2]).predict([[1e200, 0]])) < 100
