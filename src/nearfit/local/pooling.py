"""Rows along one predictor that are not separate evidence: ties, near ties and held readings.

Each such cluster has a random effect, so its mean has the variance of that effect plus that of the
noise over its weight. The smoother sees one row for each, and so leaves it out whole.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.serial import chord_errors, chord_sds, held_readings
from nearfit._stats.ties import MIN_SETTINGS

_ROUNDING = 2.5e-7  # Twice float32's.
_NEAR = 30.0  # Clusters this many times narrower than the gaps between them are one x.
_RATIOS = np.r_[0, np.geomspace(1e-3, 1e3, 25)]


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
    if sizes.size <= MIN_SETTINGS:
        return starts
    steps = sizes[1 : -MIN_SETTINGS + 1] / sizes[:-MIN_SETTINGS]
    at = int(steps.argmax())
    wider = np.r_[True, gaps > sizes[at]]
    firsts = np.flatnonzero(wider)
    widths = np.maximum.reduceat(x, firsts) - x[firsts]
    if steps[at] < 5 or np.median(sizes[at + 1 :]) < _NEAR * widths.max():
        return starts
    numbers = np.cumsum(wider) - 1
    scatter = np.square(y - (np.bincount(numbers, y) / np.bincount(numbers))[numbers]).sum()
    return wider if np.square(np.diff(y)[~wider[1:]]).sum() >= scatter else starts


class _Clusters(NamedTuple):
    x: Floats
    means: Floats
    masses: Floats
    counts: Ints
    within: float  # The sd within clusters, at weight 1.


def _clusters(rows: Training) -> _Clusters:
    x = rows.X.ravel()
    y = rows.y - rows.y[0]
    starts = _near_ties(x, y)
    if (changes := held_readings(y)) is not None:
        starts = starts & changes
    numbers = np.cumsum(starts) - 1
    masses = np.bincount(numbers, rows.weights)
    offsets = np.bincount(numbers, rows.weights * (x - x[starts][numbers])) / masses
    means = np.bincount(numbers, rows.weights * y) / masses
    size = np.abs(y).max() or 1
    variance = rows.weights @ np.square((y - means[numbers]) / size) / max(y.size - masses.size, 1)
    within = size * math.sqrt(variance) if variance > 1e-24 else 0.0
    return _Clusters(x[starts] + offsets, rows.y[0] + means, masses, np.bincount(numbers), within)


def tie_variance(rows: Training) -> float | None:
    """Return the variance of the clusters' effect over that of the noise, or None not to pool.

    A design of only a few settings is not pooled, since its replicates are all that measures noise.
    """
    x, means, masses, _, within = _clusters(rows)
    if not MIN_SETTINGS < x.size < len(rows):
        return None
    if within == 0:
        return math.inf
    inner = 1 + sample_rows(x.size - 2, LARGE_SAMPLE)
    means = (means - means[0]) / within

    def deviance(ratio: float) -> float:  # Of the distances from chords, under Student's t(4).
        weights = 1 / (ratio + 1 / masses)
        errors = chord_errors(x, means, weights, inner, 1)
        sds = chord_sds(x, weights, inner, 1)
        return float(np.sum(2 * np.log(sds) + 5 * np.log1p(errors**2 / 4)))

    return float(min(_RATIOS / rows.weights.mean(), key=deviance))


def pooled_ties(rows: Training, variance: float) -> Training:
    """Return one row for each cluster of sorted rows, weighted by the precision of its mean."""
    x, means, masses, counts, _ = _clusters(rows)
    weights = masses / counts if math.isinf(variance) else 1 / (variance + 1 / masses)
    return Training(x[:, None], means, weights)
