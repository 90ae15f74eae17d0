"""Robust statistics: the one place that decides what is an outlier."""

import numpy as np

from nearfit._runtime.types import Bools, Floats
from nearfit._stats.quantiles import quantile
from nearfit._stats.sampling import MIN_SAMPLE, SMALL_SAMPLE, sample_rows

# Lower values catch more typos, and move more true peaks; tests/guesses has cases of both.
_NEIGHBORS = 8  # That a reading is compared with.
_GROSS = 10.0  # In their sds. Beyond this, a reading is winsorized,
WINSOR_SDS = 4.0  # to this, which one normal value in 16,000 passes.
_APART = 4.0  # A typo's error is so many times the next largest,
_MAX_TYPOS = 0.01  # and at most this share of the rows are typos.
SPIKE = 2.0  # A spike jumps so many times further than its series ever does otherwise.
_FAR = 10.0  # A gap of so many ranges sets values apart. Doses that rise by tens stay together.
_HEAVY_TAILS = 1.7  # A root mean square over its robust sd; 1 for normal noise, 1.5 for t(3).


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


def _widest_stretch(distinct: Floats) -> tuple[int, int]:
    # From the shortest half of the values, grow outward for as long as no gap dwarfs the stretch.
    half = distinct.size // 2
    low = int(np.argmin((distinct[half:] - distinct[: distinct.size - half]).astype(np.float32)))
    high = low + half
    gaps = np.diff(distinct)
    while True:
        far = np.flatnonzero(gaps > _FAR * (distinct[high] - distinct[low]))
        grown = far[far < low].max(initial=-1) + 1, far[far >= high].min(initial=gaps.size)
        if grown == (low, high):
            return low, high
        low, high = grown


def bulk_range(values: Floats) -> tuple[float, float]:
    """Return the range of the values, less those that lie far off beyond a gap, such as -9999."""
    distinct = np.unique(values)
    low, high = _widest_stretch(distinct) if distinct.size > 2 else (0, -1)
    return float(distinct[low]), float(distinct[high])


def _winsorize_outliers(points: Floats, y: Floats, only_typos: bool) -> Floats:
    from scipy.spatial import cKDTree  # Slow to import, and `lowess` needs none.

    # A gross outlier is beyond Tukey's (1977) outer fences, and far from its neighbours' median
    # (Hampel 1974). A real peak is safe, since its neighbours differ among themselves too.
    low, middle, high = quantile(y, [0.25, 0.5, 0.75])
    suspects = np.flatnonzero(np.abs(y - middle) > 3.5 * (high - low))
    if not suspects.size or y.size < 3 * _NEIGHBORS:
        return y
    suspects = suspects[np.argsort(-np.abs(y[suspects] - middle), kind="stable")[:SMALL_SAMPLE]]
    rows = np.concatenate([suspects, np.setdiff1d(sample_rows(y.size, 300), suspects)])
    near = cKDTree(points).query(points[rows], range(2, _NEIGHBORS + 2))[1]
    around = y[near]
    centers = np.median(around, axis=1)
    residuals = y[rows] - centers
    spreads = np.ptp(np.quantile(around, [0.2, 0.8], axis=1), axis=0)
    sizes = np.abs(residuals)
    sds = np.maximum(spreads, np.quantile(sizes[suspects.size :], 0.8) / 1.28)
    gross = (sizes > _GROSS * sds) & (np.arange(rows.size) < suspects.size)
    limits = WINSOR_SDS * sds
    # Neighbours contradict a row only if they are like it, and the nearest do not bear it out.
    offsets = np.abs(points[rows[gross]] - np.median(points[near[gross]], axis=1))
    # A row that is as far out in some feature, as a rare label is, has no peers to judge it.
    is_unlike = (offsets > WINSOR_SDS * points.std(axis=0)).any(axis=1)
    echoes = (around[gross, :2] - centers[gross, None]) / residuals[gross, None]
    gross[gross] = ~is_unlike & ~((echoes > 1 / 2) & (echoes < 2)).any(axis=1)
    if only_typos or high == low:  # With one usual value, all others would be outliers.
        ranked = np.sort(sizes)[::-1][: 2 + int(_MAX_TYPOS * y.size)]
        apart = np.flatnonzero((ranked[:-1] > _APART * ranked[1:]) & (ranked[1:] > 0))
        gross &= sizes >= (ranked[apart[-1]] if apart.size else np.inf)
    result = y.copy()
    result[rows[gross]] = (centers + np.sign(residuals) * limits)[gross]
    return result


def without_outliers(points: Floats, y: Floats) -> Floats:
    """Winsorize the gross outliers of y. That biases a mean, so it is for choosing parameters."""
    return _winsorize_outliers(points, y, only_typos=False)


def without_typos(points: Floats, y: Floats) -> Floats:
    """Winsorize only the few outliers that stand apart from the tail of all other errors."""
    return _winsorize_outliers(points, y, only_typos=True)


def lone_spikes(series: Floats) -> Bools:
    """Mark the few values that leave both their neighbours, far more than any other does."""
    if series.size < MIN_SAMPLE:
        return np.zeros(series.size, bool)
    before = np.r_[series[2], series[:-1]]
    after = np.r_[series[1:], series[-3]]
    medians = np.clip(series, np.minimum(before, after), np.maximum(before, after))
    sizes = np.abs(series - medians)
    ranked = np.sort(sizes)[::-1][: 2 + int(_MAX_TYPOS * series.size)]
    apart = np.flatnonzero((ranked[:-1] > _APART * ranked[1:]) & (ranked[1:] > 0))
    spikes = sizes >= (ranked[apart[-1]] if apart.size else np.inf)
    return spikes & (sizes > SPIKE * np.abs(np.diff(series[~spikes])).max())
