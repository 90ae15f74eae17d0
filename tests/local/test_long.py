"""A long series: bins stand in for its rows, and its band is interpolated, where harmless."""

import numpy as np
import pytest
from scipy.signal import lfilter
from support import DESIGNS, assert_near, rms

from nearfit import LocalRegressor

N = 110_000


def series(design="uniform"):
    rng = np.random.default_rng(0)
    x = np.sort(DESIGNS[design](rng, N))
    return x, np.sin(np.arcsinh(3 * x)), rng.normal(0, 0.5, N)


def is_binned(model):
    return model.fits_[0].predictor.lead.regression.y.size < N / 4


@pytest.mark.parametrize(
    ("design", "family"), [("uniform", "gaussian"), ("skewed", "gaussian"), ("uniform", "binomial")]
)
def test_bins_give_the_curve_and_the_bands_of_the_rows(design, family, monkeypatch):
    x, truth, noise = series(design)
    y = truth + noise if family == "gaussian" else 1.0 * (truth > 3 * noise)
    quick = LocalRegressor().fit(x[:, None], y)
    monkeypatch.setattr("nearfit.local.stages.is_noise_within_bins", lambda rows: False)
    slow = LocalRegressor().fit(x[:, None], y)
    assert (is_binned(quick), is_binned(slow)) == (True, False)
    (ours, std), (theirs, own) = (m.predict(x[::97, None], return_std=True) for m in (quick, slow))
    assert rms((ours - theirs) / own) < 0.5
    assert np.median(std / own) == pytest.approx(1, abs=0.1)
    assert_near(
        *(np.median(np.ptp(m.predict_interval(x[::97, None]), 1)) for m in (quick, slow)), 0.05
    )


@pytest.mark.parametrize("detail", ["ripple", "burst", "peak", "jump", "memory"])
def test_detail_at_the_scale_of_bins_keeps_the_rows(detail):
    x, truth, noise = series()
    ripple = np.sin(np.arange(N) * 2 * np.pi / 7)
    y = truth + noise + {
        "ripple": ripple,
        "burst": 2 * ripple * (np.abs(x - 4) < 0.05),
        "peak": 4 * np.exp(-(((x - 4) / 0.002) ** 2)),
        "jump": 0.5 * (x > 4),
        "memory": lfilter([1], [1, -0.5], noise) - noise,
    }[detail]  # fmt: skip
    assert not is_binned(LocalRegressor().fit(x[:, None], y))


@pytest.mark.parametrize("design", ["uniform", "heavy-tailed", "gapped"])
@pytest.mark.parametrize("span", [None, 0.02])
def test_the_interpolated_band_is_the_exact_one(design, span, monkeypatch):
    x, truth, noise = (part[::7] for part in series(design))
    new = np.r_[x[::11] + 1e-4, np.linspace(x[0] - 1, x[-1] + 1, 300)][:, None]
    model = LocalRegressor(span).fit(x[:, None], truth + noise)
    quick = np.ptp(model.predict_interval(new, kind="confidence"), axis=1)
    monkeypatch.setattr("nearfit.local.errors._LONG", np.inf)
    exact = np.ptp(model.predict_interval(new, kind="confidence"), axis=1)
    assert (quick != exact).mean() > 0.3
    assert_near(quick / exact, 1, 0.05)
    assert np.mean(np.abs(quick / exact - 1) < 0.01) > 0.99
