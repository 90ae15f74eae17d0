"""Helpers that several test modules use."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the reference data")

DESIGNS = {
    "uniform": lambda rng, n: rng.uniform(0, 10, n),
    "heavy-tailed": lambda rng, n: rng.standard_cauchy(n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "clustered": lambda rng, n: rng.integers(0, 5, n) + 1e-3 * rng.normal(size=n),
    "gapped": lambda rng, n: rng.uniform(0, 1, n) + 100 * (rng.random(n) < 0.4),
    "tied": lambda rng, n: rng.integers(0, 60, n) / 4,
}


def assert_near(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def table(name, rows=None):
    """Return a reference table's X and y; `rows` takes a seeded sample."""
    frame = pd.read_csv(SHARED / "data" / f"{name}.csv").sample(frac=1, random_state=0)[:rows]
    return pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), frame.iloc[:, -1].to_numpy(float)


def scatter_plot(name):
    """Return a reference scatter plot's x and y."""
    rows = pd.read_parquet(SHARED / "arena" / "curves.parquet", filters=[("name", "==", name)])
    return rows.x.to_numpy(), rows.y.to_numpy()


def hills(n, p=3, noise=0.2, seed=0):
    """Return X, a noisy y and the truth, which depends on the first two columns at most."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, p))
    truth = np.sin(3 * X[:, 0]) + X[:, min(1, p - 1)] ** 2
    return X, truth + noise * rng.normal(size=n), truth


def coverage(model, X, y, level=0.95):
    lower, upper = model.predict_interval(X, level).T
    return float(np.mean((lower <= y) & (y <= upper)))


def column_record(n=500, seed=0):
    """Return hours of a distillation column, whose purity follows its feed late."""
    rng = np.random.default_rng(seed)
    feed, steam = (lfilter([0.45], [1, -0.9], rng.normal(size=n)) for _ in range(2))
    table = pd.DataFrame({"time": pd.date_range("2031-01-01", periods=n, freq="h")})
    table["feed"] = 10 + feed
    for name, level in ("top", 80), ("middle", 100), ("bottom", 120):
        table[name] = rng.normal(level + 5 * steam, 0.3)
    table["purity"] = rng.normal(90 + lfilter([0.4], [1, -0.8], feed) + np.tanh(steam), 0.2)
    return table.round(dict.fromkeys(table.columns[1:], 2))
