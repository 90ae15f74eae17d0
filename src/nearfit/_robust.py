"""Robust statistics: the one place that decides what is an outlier."""

import numpy as np
from scipy.spatial import cKDTree

from nearfit._rows import sample_rows
from nearfit._typing import Floats

_NEIGHBORS = 8
_MOST_SUSPECTS = 2000
_GROSS, _KEPT = 10.0, 4.0  # In sds: beyond the first, a value is moved to the second.
_HEAVY_TAILS = 1.7  # A root mean square over its robust sd; 1 for normal noise.


def robust_sd(errors: Floats) -> float:
    """Return the sd of normal errors that have this median size."""
    return 1.4826 * float(np.median(np.abs(errors)))


def is_heavy_tailed(errors: Floats) -> bool:
    """Say whether a few errors are so large that the squared loss may not be the best."""
    return bool(np.sqrt(np.mean(errors**2)) > _HEAVY_TAILS * robust_sd(errors) > 1e-6)


def winsorized(values: Floats, share: float) -> Floats:
    """Clip this share of the values at each end, and at least one, unless that leaves one value."""
    count = min(max(int(share * values.size), 1), (values.size - 1) // 2)
    low, high = np.partition(values, [count, -1 - count])[[count, -1 - count]]
    return np.clip(values, low, high) if low < high else values.copy()


def without_outliers(points: Floats, y: Floats) -> Floats:
    """Return y, with each value that is far from both the bulk and its neighbours moved closer.

    A real peak is safe, since its neighbours differ among themselves too.
    """
    low, middle, high = np.quantile(y, [0.25, 0.5, 0.75])
    suspects = np.flatnonzero(np.abs(y - middle) > 3.5 * (high - low))
    if not suspects.size or high == low or y.size < 3 * _NEIGHBORS:
        return y
    suspects = suspects[np.argsort(-np.abs(y[suspects] - middle), kind="stable")[:_MOST_SUSPECTS]]
    rows = np.concatenate([suspects, sample_rows(y.size, 300)])
    around = y[cKDTree(points).query(points[rows], range(2, _NEIGHBORS + 2))[1]]
    centers = np.median(around, axis=1)
    residuals, spreads = y[rows] - centers, np.ptp(np.quantile(around, [0.2, 0.8], axis=1), axis=0)
    typical = np.quantile(np.abs(residuals[suspects.size :]), 0.8) / 1.28
    sds = np.maximum(spreads, typical)[: suspects.size]
    gross = np.flatnonzero((np.abs(residuals[: suspects.size]) > _GROSS * sds) & (sds > 0))
    result = y.copy()
    result[suspects[gross]] = centers[gross] + np.sign(residuals[gross]) * _KEPT * sds[gross]
    return result
