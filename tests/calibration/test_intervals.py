import numpy as np
import pytest
from support import assert_near, hills, needs_shared, rms, table

from benchmarks.signals import curve, serial_noise, skewed_noise
from nearfit import LSSVR, SVR, LocalRegressor, NuSVR, ParNuSVR, PiecewiseSVR
from nearfit.calibration.additive import Covariates
from nearfit.calibration.calibration import HeldOut, calibrate
from nearfit.calibration.scale import fit_scale

MAIN = [LocalRegressor, SVR, PiecewiseSVR]


def covered(interval, values):
    return (interval[:, 0] <= values) & (values <= interval[:, 1])


@pytest.mark.parametrize("kind", MAIN)
def test_skewed_uneven_noise_is_covered_in_each_third(kind):
    model = kind().fit(*skewed_noise(0, 4000)[:2])
    X, y, _ = skewed_noise(1, 20_000)
    interval, p_values = model.predict_interval(X, 0.9), model.p_values(X, y)
    for third in range(3):
        assert 0.87 <= covered(interval, y)[(3 * X[:, 0]).astype(int) == third].mean() <= 0.93
    assert 0.005 <= np.mean(p_values < 0.01) <= 0.015
    below, above = np.abs(interval - model.predict(X)[:, None]).mean(axis=0)
    assert above > 1.3 * below


@pytest.mark.parametrize("kind", [*MAIN, NuSVR, LSSVR, ParNuSVR])
def test_coverage_duality_and_widening_with_several_predictors(kind):
    model, (X, y, truth) = kind().fit(*hills(900)[:2]), hills(3000, seed=1)
    assert covered(model.predict_interval(X, 0.9), y).mean() == pytest.approx(0.9, abs=0.03)
    fits = [model, *(kind().fit(*hills(900, seed=seed)[:2]) for seed in (2, 3, 4))]
    assert np.mean([covered(m.predict_interval(X, kind="confidence"), truth) for m in fits]) > 0.88
    spiked = y + np.resize([0, 0.7, -0.9], y.size)
    for level in 0.5, 0.95, 0.9999:
        inside = covered(model.predict_interval(X, level), spiked)
        assert (inside == (model.p_values(X, spiked) >= 1 - level)).all()
    widths = np.ptp(model.predict_interval([[0, 0, 0], [2, 0, 0], [5, 0, 0]]), axis=1)
    assert 1.2 * widths[0] < widths[1] < 1.05 * widths[2]


@pytest.mark.parametrize(
    ("make", "least"),
    [
        (lambda seed: curve("sine", seed), 0.92),
        (lambda seed: curve("heavisine", seed), 0.92),
        (serial_noise, 0.88),
    ],
)
def test_confidence_bands_cover_the_curve(make, least):
    shares = [
        covered(LocalRegressor().fit(X, y).predict_interval(X, kind="confidence"), truth).mean()
        for X, y, truth in map(make, range(20))
    ]
    assert least <= np.mean(shares) < 0.99


def test_bands_allow_for_the_bias_of_a_span_that_is_too_wide():
    X, y, truth = curve("sine", 0)
    bands = [
        LocalRegressor(0.4, degree=1, noise=noise).fit(X, y).predict_interval(X, kind="confidence")
        for noise in ("auto", "constant")
    ]
    assert covered(bands[0], truth).mean() > 0.85 > 0.4 > covered(bands[1], truth).mean()


@needs_shared
@pytest.mark.parametrize("kind", MAIN)
def test_mcycle_band_is_narrow_where_it_is_quiet(kind):
    quiet, wild = np.ptp(kind().fit(*table("mcycle")).predict_interval([[7.0], [30.0]]), axis=1)
    assert wild > 5 * quiet


@pytest.mark.parametrize("model", [LocalRegressor(0.3, degree=1), SVR(1, 0.1, 1.0)])
def test_plain_fit_and_predict_do_not_calibrate(model, monkeypatch):
    monkeypatch.delattr("nearfit.calibration.calibration.fit_scale")
    X, y, _ = hills(100)
    model.fit(X, y).predict(X)
    with pytest.raises(NameError, match="fit_scale"):
        model.predict_interval(X)


def test_the_scale_finds_the_feature_that_drives_the_noise():
    rng = np.random.default_rng(0)
    features = rng.uniform(0, 1, (5000, 20))
    size = np.exp(2 * features[:, 17])
    scale, _ = fit_scale(Covariates(features), size * rng.normal(size=5000))
    assert rms(np.log(scale(Covariates(features)) / (size * np.sqrt(2 / np.pi)))) < 0.12


def test_quantiles_and_tails_follow_the_errors():
    errors = np.random.default_rng(0).exponential(size=20_000) - 1
    forecast = calibrate(HeldOut(np.empty((20_000, 0)), np.zeros(20_000), errors))
    zero = np.zeros(1)
    forecast = forecast.from_variances(np.empty((1, 0)), zero, zero)
    assert_near(forecast.interval(0.9, "prediction")[0], np.quantile(errors, [0.05, 0.95]), 0.01)
    far, further = (forecast.p_values(np.array([size]))[0] for size in (15.0, 30.0))
    assert 0 < further < far < 1e-5


@pytest.mark.parametrize("estimator", [SVR, PiecewiseSVR])
def test_a_quiet_end_gives_no_certainty_beyond_it(estimator):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (400, 1))
    model = estimator().fit(X, np.minimum(X[:, 0] + rng.normal(0, 0.5, 400), 6))
    quiet, noisy, beyond = np.diff(model.predict_interval([[9], [2], [20]]))[:, 0]
    assert 10 * quiet < noisy < 2 * beyond


@pytest.mark.parametrize("kind", [SVR, PiecewiseSVR])
def test_a_handful_of_rows_does_not_flatter_its_own_length_scales(kind):
    rng, shares = np.random.default_rng(0), []
    for _ in range(12):
        X = rng.random((108, 3))
        y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=108)
        lower, upper = kind().fit(X[:8], y[:8]).predict_interval(X[8:], 0.95).T
        shares.append(np.mean((lower < y[8:]) & (y[8:] < upper)))
    assert np.mean(shares) > 0.8  # So few errors cannot give a full 95%.


@pytest.mark.parametrize("kind", [SVR, PiecewiseSVR])
def test_a_kernel_fits_band_allows_for_its_bias_in_a_quiet_stretch(kind):
    inside = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 1, (400, 1))
        is_quiet = X[:, 0] < 0.3
        truth = np.where(is_quiet, 0, np.sin(14 * (X[:, 0] - 0.3)))
        model = kind().fit(X, truth + rng.normal(0, np.where(is_quiet, 0.03, 0.4)))
        inside.append(covered(model.predict_interval(X, kind="confidence"), truth)[is_quiet].mean())
    assert np.mean(inside) > 0.9
