"""Local regression with given settings: time, and error against the exact answer."""

from pathlib import Path
from runpy import run_path

import fastloess
import fastlowess
import numpy as np
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess as statsmodels_lowess

import nearfit
from benchmarks.common import in_fresh_process, race, show
from nearfit._stats.scaling import trimmed_spread

# The peers' own defaults pad the ends and centre the residuals; these make the textbook method.
TEXTBOOK = {"boundary_policy": "noboundary", "scaling_method": "mar"}

# By its path, since some installed packages are called "tests" too.
local_polynomials = run_path(Path(__file__).parents[1] / "tests/oracles.py")["local_polynomials"]


def series(n):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, n))
    return x, np.sin(x) + 0.3 * rng.normal(size=n)


def compare(title, contenders, exact, checked, y):
    """Race the contenders, and give each one's largest error at the checked rows."""
    results = race(*contenders.values())
    expected = exact(results[0][1])
    rows = [
        [name, time, time / results[0][0], np.abs(fitted[checked] - expected).max() / y.std()]
        for name, (time, fitted) in zip(contenders, results, strict=True)
    ]
    show(title, ["", "seconds", "time / nearfit's", "error / sd(y)"], rows)


def robust_lowess(n, peers):
    x, y = series(n)
    checked = np.linspace(0, n - 1, 40).astype(int)

    def exact(_):
        # Direct sums for the last pass. Its weights come from nearfit's pass before it, since
        # direct sums at every row would take days; at 20,000 rows statsmodels checks them all.
        residuals = y - nearfit.lowess(y, x, 0.3, 2)[:, 1]
        weights = np.clip(1 - (residuals / (6 * np.median(np.abs(residuals)))) ** 2, 0, 1) ** 2
        X = x[:, None]
        return local_polynomials(X, y, X[checked], weights, degree=1, span=0.3)[:, 0]

    contenders = {"nearfit": lambda: nearfit.lowess(y, x, 0.3, 3)[:, 1]}
    contenders |= {name: lambda peer=peer: np.asarray(peer(x, y)) for name, peer in peers.items()}
    compare(f"LOWESS, {n:,} rows, span 0.3, 3 robust passes", contenders, exact, checked, y)


def gaussian():
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(20_000, 3)), rng.normal(size=(2000, 3))
    y = np.sin(X).sum(axis=1) + 0.3 * rng.normal(size=len(X))
    settings = {"bandwidth": 0.5, "window": "gaussian", "degree": 1}
    model = nearfit.LocalRegressor(**settings, normalize=False)
    peer = KernelReg(y, X, "ccc", "ll", bw=[0.5] * 3, rng=0)
    compare(
        "Gaussian window (tau 0.5), 20,000 x 3, 2,000 queries",
        {
            "nearfit": lambda: model.fit(X, y).predict(queries),
            "statsmodels KernelReg": lambda: peer.fit(queries)[0],
        },
        lambda _: local_polynomials(X, y, queries[:40], **settings)[:, 0],
        slice(40),
        y,
    )


def surface():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (5000, 2))
    y = np.sin(2 * X).prod(axis=1) + 0.3 * rng.normal(size=len(X))
    X /= trimmed_spread(X)
    model = nearfit.LocalRegressor(span=0.05, degree=2)
    options = {"degree": "quadratic", "dimensions": 2, "distance_metric": "euclidean"}
    peer = fastloess.Loess(0.05, iterations=0, surface_mode="direct", **options, **TEXTBOOK)
    compare(
        "Two predictors, degree 2, span 0.05, 5,000 rows",
        {
            "nearfit": lambda: model.fit(X, y).predict(X),
            "fastloess, direct": lambda: np.asarray(peer.fit(X.ravel(), y).y),
        },
        lambda _: local_polynomials(X, y, X[:40], degree=2, span=0.05)[:, 0],
        slice(40),
        y,
    )


def main():
    def fast(**options):
        return lambda x, y: fastlowess.Lowess(0.3, iterations=3, **options).fit(x, y).y

    robust_lowess(
        20_000,
        {
            "fastlowess, delta=0": fast(delta=0.0, **TEXTBOOK),
            "statsmodels": lambda x, y: statsmodels_lowess(y, x, 0.3, 3)[:, 1],
        },
    )
    robust_lowess(
        1_000_000, {"fastlowess, default": fast(), "fastlowess, textbook ends": fast(**TEXTBOOK)}
    )
    code = "import nearfit, numpy as n; x = n.random.rand(10**6); nearfit.lowess(n.sin(x), x, 0.3)"
    print(f"\nPeak memory for a million rows: {in_fresh_process(code)[0]:.0f} MB")
    gaussian()
    surface()
