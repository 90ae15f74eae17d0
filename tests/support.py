"""Helpers that several test modules use."""

from pathlib import Path

import numpy as np
import pytest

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
