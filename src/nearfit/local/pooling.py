"""Rows along one predictor that are not separate evidence: ties, near ties and held readings.

The smoother sees one row for each such cluster, and so leaves it out whole. A long series under
wide windows is pooled into bins, for speed.
"""

import math

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.ties import FEW_LEVELS, held_readings

_ROUNDING = 2.5e-7  # Twice float32's.
# Clusters this many times narrower than the gaps between them are one x. Lower would pool true
# detail; tests/local has jittered ties.
_NEAR = 30.0
# These trade time against how often a long series can be binned, in the `jobs` and `scale` suites.
BINS = 20_000
_ROWS_PER_BIN = 5
_CLEAR = 5.0  # Standard errors of a correlation that is more than chance.
_STRETCH = 2000  # Rows that are tested together, so that detail in a short stretch shows.


def snap_rounding(x: Floats) -> Floats:
    """Make values of sorted x equal if only rounding tells them apart, as 0.3 and 0.1 + 0.2."""
    gaps = np.diff(x)
    tiny = gaps <= 1e-5 * gaps.max(initial=0)
    widest = gaps[tiny].max(initial=0)
    if widest == 0 or gaps[~tiny].min() < 100 * widest:
        return x
    starts = np.flatnonzero(np.r_[True, ~tiny])
    snapped = np.repeat(x[starts], np.diff(starts, append=x.size))
    is_rounding = (x - snapped <= _ROUNDING * np.maximum(np.abs(x), 1e-7 * np.ptp(x))).all()
    return snapped if is_rounding and np.count_nonzero(gaps) < 4 * starts.size else x


def _near_ties(x: Floats, y: Floats) -> Bools:
    # Where each cluster starts. Gaps must fall in two clear kinds, and y have no course within one.
    gaps = np.diff(x)
    starts = np.r_[True, gaps > 0]
    sizes = np.sort(gaps[gaps > 0])
    if sizes.size <= FEW_LEVELS:
        return starts
    steps = sizes[1 : -FEW_LEVELS + 1] / sizes[:-FEW_LEVELS]
    at = int(steps.argmax())
    wider = np.r_[True, gaps > sizes[at]]
    firsts = np.flatnonzero(wider)
    widths = np.maximum.reduceat(x, firsts) - x[firsts]
    if steps[at] < 5 or np.median(sizes[at + 1 :]) < _NEAR * widths.max():
        return starts
    numbers = np.cumsum(wider) - 1
    scatter = np.square(y - (np.bincount(numbers, y) / np.bincount(numbers))[numbers]).sum()
    return wider if np.square(np.diff(y)[~wider[1:]]).sum() >= scatter else starts


def pooled_ties(rows: Training) -> Training:
    """Return each cluster of sorted rows as its mean. Weights add up, unless they are copies.

    A design of only a few settings is not pooled, since its replicates are all that measures noise.
    """
    x = rows.X.ravel()
    y = rows.y - rows.y[0]
    starts = _near_ties(x, y)
    if (changes := held_readings(y)) is not None:
        starts &= changes
    if not FEW_LEVELS < starts.sum() < len(rows):
        return rows
    numbers = np.cumsum(starts) - 1
    masses = np.bincount(numbers, rows.weights)
    offsets = np.bincount(numbers, rows.weights * (x - x[starts][numbers])) / masses
    means = np.bincount(numbers, rows.weights * y) / masses
    are_copies = (y == y[starts][numbers]).all()
    weights = masses / np.bincount(numbers) if are_copies else masses
    return Training((x[starts] + offsets)[:, None], rows.y[0] + means, weights)


def binned(rows: Training) -> tuple[Training, Ints]:
    """Return the means of narrow bins of sorted rows (Fan and Marron 1994), and each row's bin.

    Bins are limited in rows and in width, so neither dense nor sparse stretches are blurred.
    """
    x = rows.X.ravel()
    position = np.linspace(0, 0.75, x.size) + 0.25 * (x - x[0]) / (x[-1] - x[0])
    is_first = np.r_[True, np.diff((position * (BINS - 0.37)).astype(np.int64)) > 0]
    starts = np.flatnonzero(is_first)
    numbers = np.cumsum(is_first) - 1
    masses = np.add.reduceat(rows.weights, starts)

    def means(values: Floats) -> Floats:
        firsts = values[starts]
        return firsts + np.add.reduceat(rows.weights * (values - firsts[numbers]), starts) / masses

    return Training(means(x)[:, None], means(rows.y), masses), numbers


def is_noise_within_bins(rows: Training) -> bool:
    """Say whether there are rows enough for bins, and no course or correlation within these."""
    if len(rows) < _ROWS_PER_BIN * BINS:
        return False
    means, numbers = binned(rows)
    residuals = np.sqrt(rows.weights) * (rows.y - means.y[numbers])
    squares = residuals * residuals
    # Less a mean of k rows, white noise has a correlation of -1 / k (Marriott and Pope 1954).
    products = squares / np.bincount(numbers)[numbers]
    products[1:] += residuals[1:] * residuals[:-1] * (np.diff(numbers) == 0)
    for size in _STRETCH, len(rows):
        starts = np.arange(0, len(rows) - size + 1, size)
        sums, totals = (np.add.reduceat(part, starts) for part in (products, squares))
        if (sums > _CLEAR / math.sqrt(size) * totals).any():
            return False
    return True
