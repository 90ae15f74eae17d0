import matplotlib
import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa import seasonal as statsmodels
from support import assert_near, rms

from nearfit import STL

matplotlib.use("agg")
rng = np.random.default_rng
SMOOTHERS = "seasonal", "trend", "low_pass"


def series(r, n, period):
    season = 3 * np.sin(2 * np.pi * np.arange(n) / period)
    return 100 + season + 0.3 * np.cumsum(r.normal(size=n)) + r.standard_t(3, n)


def assert_agrees(y, options, *passes):
    ours, theirs = (kind(y, **options).fit(*passes) for kind in (STL, statsmodels.STL))
    for name in "trend", "seasonal", "resid":
        assert_near(getattr(ours, name), getattr(theirs, name), 1e-6 * np.std(y))
    assert_near(ours.weights, theirs.weights, 1e-5)


@pytest.mark.parametrize("seed", range(80))
def test_it_agrees_with_statsmodels_over_its_options(seed):
    r = rng(seed)
    period = int(r.choice([2, 3, 4, 7, 12, 24, 52]))
    robust = bool(r.random() < 0.5)
    n = (
        r.integers((5 if robust else 2) * period, 14 * period + 20)
        if seed % 8
        else r.integers(2000, 5000)
    )

    def odd(low, high):
        return int(r.integers(low, high)) | 1

    options = {"period": period, "seasonal": odd(3, 25), "robust": robust}
    options["trend"] = r.choice([None, odd(period + 1, 6 * period)])
    options["low_pass"] = r.choice([None, odd(period + 1, 3 * period)])
    options |= {f"{name}_deg": int(r.random() < 0.7) for name in SMOOTHERS}
    options |= {f"{name}_jump": int(r.choice([1, 1, 2, 5, 20])) for name in SMOOTHERS}
    y = series(r, n, period)
    assert STL(y, **options).config == statsmodels.STL(y, **options).config
    assert_agrees(y, options, *[(), (1, 2), (3, 0)][seed % 3])


def test_a_window_without_weight_answers_as_statsmodels_does():
    y = series(rng(0), 240, 12)
    y[[1, 13, 25, 37, 112, 124, 136, 148, 160]] += [90, -90, 80, -70, 90, -90, 80, -70, 95]
    assert_agrees(y, {"period": 12, "seasonal": 3, "seasonal_deg": 0, "robust": True})
    assert_agrees(y, {"period": 12, "seasonal": 5, "robust": True})


@pytest.mark.parametrize("frequency", ["QS", "MS", "ME", "W", "D", "B", "h"])
def test_pandas_gives_the_period_and_gets_its_index_back(frequency):
    y = pd.Series(series(rng(0), 240, 12), pd.date_range("2001", periods=240, freq=frequency))
    ours, theirs = STL(y).fit(), statsmodels.STL(y).fit()
    for name in "observed", "trend", "seasonal", "resid", "weights":
        pd.testing.assert_series_equal(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    assert [ax.get_ylabel() for ax in ours.plot(observed=False).axes] == [
        "trend",
        "seasonal",
        "resid",
    ]


@pytest.mark.parametrize("robust", [False, True])
def test_it_takes_missing_values(robust):
    t = np.arange(480)
    truth = t / 50 + 3 * np.sin(2 * np.pi * t / 12)
    is_gap = (rng(0).random(480) < 0.15) | (abs(t - 200) < 14) | (t < 3)
    y = np.where(is_gap, np.nan, truth + rng(1).normal(0, 0.2, 480))
    result = STL(y, 12, 13, robust=robust).fit()
    assert rms((result.trend + result.seasonal - truth)[is_gap]) < 0.2
    assert (np.isnan(result.resid) == is_gap).all()
    assert not result.weights[is_gap].any()
    assert np.isfinite(STL(np.where(t % 12 == 5, np.nan, y), 12).fit().seasonal).all()


def test_a_constant_is_its_own_trend():
    result = STL(np.full(50, 7.0), 5, robust=True).fit()
    assert_near([result.trend - 7, result.seasonal, result.weights - 1], 0, 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `period`"),
        ({"period": 12.0}, "period must be an integer"),
        ({"period": 60}, "needs more readings"),
        ({"period": 12, "seasonal": 8}, "seasonal must be an odd integer"),
        ({"period": 12, "trend": 11}, "trend must be an odd integer of at least 13"),
        ({"period": 12, "trend_deg": 2}, "0 or 1"),
        ({"period": 12, "low_pass_jump": 0}, "low_pass_jump"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        STL(np.arange(48.0), **options)
