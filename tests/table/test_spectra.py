"""Runs of columns that sample a curve: finding them, and what each part then does."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import savgol_filter
from support import assert_near, coverage, rms

import nearfit
from benchmarks.signals import mixtures
from nearfit import LocalRegressor, PiecewiseSVR
from nearfit._stats.spectra import Spectrum, derivative_filter, find_spectra


def found(table):
    return find_spectra(table, np.ones(table.shape[1], bool))


def named(X):
    return pd.DataFrame(X, columns=[f"{1100 + 2 * j} nm" for j in range(X.shape[1])])


def test_each_curve_is_found_beside_other_columns():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(80, 3)), mixtures(80, 60)[0], rng.normal(size=(80, 12))
    table = np.hstack([*parts, 1000 * mixtures(80, 40, seed=1)[0]])
    assert found(table) == [Spectrum(3, 63), Spectrum(75, 115)]


@pytest.mark.parametrize("case", ["shuffled", "independent", "one factor", "blocks", "indicators"])
def test_other_wide_tables_are_not_curves(case):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(200, 60))
    table = {
        "shuffled": rng.permutation(mixtures(200, 60)[0], axis=1),
        "independent": noise,
        "one factor": noise[:, :1] + rng.normal(0, 0.1, noise.shape),
        "blocks": (np.repeat(noise[:, :15], 4, axis=1) + noise / 10) * 10.0 ** (np.arange(60) % 4),
        "indicators": 1.0 * (np.arange(60) < rng.integers(60, size=(200, 1))),
    }[case]
    assert found(table) == []


@pytest.mark.parametrize("order", range(3))
def test_the_filter_is_savitzky_and_golay_s(order):
    curves = np.random.default_rng(0).normal(size=(4, 70))
    matrix = derivative_filter(70, order)
    places = np.linspace(0, 69, matrix.shape[1]).round().astype(int)
    expected = savgol_filter(curves, 15, 2, order, delta=1 / 7)[:, places] / max(order, 1)
    assert_near(curves @ matrix, expected, 1e-9)


def test_derivatives_beat_the_same_columns_in_another_order():
    X, y = mixtures(400, 120)
    shuffled = np.random.default_rng(0).permutation(X, axis=1)
    curve, table = (PiecewiseSVR().fit(columns[:100], y[:100]) for columns in (X, shuffled))
    assert rms(curve.predict(X[100:]) - y[100:]) < 0.85 * rms(
        table.predict(shuffled[100:]) - y[100:]
    )
    assert not any("slopes" in name or "curv" in name for name in table.views_)
    turned = PiecewiseSVR().fit(shuffled[:100, ::-1], y[:100])
    assert_near(turned.predict(shuffled[:, ::-1]), table.predict(shuffled), 1e-9)


def test_a_curve_that_does_not_matter_does_not_hide_the_columns_that_do():
    rng = np.random.default_rng(0)
    others = rng.uniform(-1, 1, (700, 2))
    truth = np.sign(others[:, 0]) + np.sin(4 * others[:, 1])
    X, y = np.hstack([others, mixtures(700, 50)[0]]), rng.normal(truth, 0.1)
    for kind in PiecewiseSVR, LocalRegressor:
        assert rms(kind().fit(X[:400], y[:400]).predict(X[400:]) - truth[400:]) < 0.35


@pytest.mark.parametrize("kind", [PiecewiseSVR, LocalRegressor])
def test_gaps_other_columns_and_files(kind, tmp_path):
    X, y = mixtures(500, 600)
    X[::7, 100:104] = X[3] = X[403] = np.nan
    table = named(X).assign(line=["a", "b"] * 250)
    y = y + (table.line == "a")
    model = kind().fit(table[:200], y[:200])
    errors = (model.predict(table) - y)[200:]
    assert rms(errors.drop(403)) < 0.06
    assert 0.84 < coverage(model, table[200:], y[200:], 0.9) < 0.98
    widths = np.ptp(model.predict_interval(table), axis=1)
    assert widths[403] > 3 * np.median(widths)
    nearfit.save(model, tmp_path / "model")
    assert_near(nearfit.load(tmp_path / "model").predict(table), model.predict(table), 0)


def test_a_local_fit_s_slopes_are_along_the_columns():
    X, y = mixtures(200, 600)
    model = LocalRegressor().fit(X, y)
    step = 1e-6 * (X[5:10] - X[:5])
    slopes, errors = model.gradient(X[:5], return_std=True)
    expected = (model.predict(X[:5] + step) - model.predict(X[:5] - step)) / 2
    assert_near((slopes * step).sum(axis=1), expected, 0.1 * np.abs(expected).max())
    assert np.isnan(errors).all()
    assert (model.local_model(X[:5]).shape, model.scale_.shape) == ((5, 601), (600,))


def test_a_given_span_keeps_the_columns_where_they_fit():
    X, y = mixtures(200, 40)
    design = np.column_stack([np.ones(200), X])
    expected = design @ np.linalg.lstsq(design, y)[0]
    assert_near(LocalRegressor(bandwidth=np.inf).fit(X, y).predict(X), expected, 1e-6)


def test_latent_directions_find_nothing_in_noise():
    X = mixtures(400, 600)[0]
    y = np.random.default_rng(0).normal(size=400)
    model = LocalRegressor().fit(X[:100], y[:100])
    assert rms(model.predict(X[100:])) < 0.4
    assert coverage(model, X[100:], y[100:], 0.9) > 0.83


@pytest.fixture(scope="module")
def calibration():
    X, y = mixtures(300, 600)
    table = named(X).assign(amount=y)
    return nearfit.fit(table[:200], model="local"), table[200:]


def test_importance_peaks_where_the_substance_absorbs(calibration, tmp_path):
    model, _ = calibration
    effects = model.effects()
    assert effects.predictor.tolist() == model.predictors
    assert abs(effects.importance.idxmax() / 600 - 0.7) < 0.08
    model.report(tmp_path / "page.html")
    assert "The importance along the spectrum" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("place", [60, 550])
def test_check_flags_a_band_that_no_training_spectrum_had(calibration, place):
    model, new = calibration
    assert not model.check(new).flagged.any()
    new = new.copy()
    new.iloc[7, :600] += 0.15 * np.exp(-(((np.arange(600) - place) / 6) ** 2))
    flagged = model.check(new.drop(columns="amount")).query("flagged")
    assert flagged.index.tolist() == [207]
    assert abs(model.predictors.index(flagged.cause[207]) - place) < 10


@pytest.mark.parametrize("between", [[], [1.0], [300.0]])
@pytest.mark.parametrize("unit", [1, 1000])
def test_two_curves_and_a_column_between_them_stay_apart(between, unit):
    column = np.random.default_rng(5).random((80, len(between))) + between
    table = np.hstack([mixtures(80, 60)[0], column, unit * mixtures(80, 40, seed=1)[0]])
    assert found(table) == [Spectrum(0, 60), Spectrum(60 + len(between), 100 + len(between))]


def test_a_curve_carries_on_across_noise_but_not_across_a_temperature():
    X = mixtures(80, 100)[0]
    X[:, 50:53] = np.random.default_rng(0).normal(0, 2, (80, 3))
    assert found(X) == [Spectrum(0, 100)]
    X[:, 50:53] += 300
    assert found(X) == [Spectrum(0, 50), Spectrum(53, 100)]


@pytest.mark.parametrize("kind", [PiecewiseSVR, LocalRegressor])
@pytest.mark.parametrize("lacking", [0, 40])
def test_a_long_gap_widens_the_interval(kind, lacking):
    X, y = mixtures(400, 60)
    X[:lacking] = np.nan
    X = np.column_stack([X, np.arange(400) % 7])
    model = kind().fit(X[:200], y[:200])
    for gap in slice(36, 48), slice(38, 60), slice(5, 50):
        new = X[200:].copy()
        new[:, gap] = np.nan
        assert coverage(model, new, y[200:]) > 0.85


@pytest.mark.parametrize("scans", [1, 3])
def test_scans_of_one_sample_are_left_out_together_but_rounded_readings_are_not(scans):
    X, y = mixtures(120 // scans, 60)
    X = X.repeat(scans, axis=0) + np.random.default_rng(0).normal(0, 0.001, (120, 60))
    model = LocalRegressor().fit(X, y.round(2).repeat(scans))
    assert (model.fits_[0].predictor.lead.regression.groups is not None) == (scans > 1)
