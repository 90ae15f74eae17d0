"""Rows along one predictor that are not separate evidence: ties, near ties and held readings."""

import numpy as np

from nearfit._runtime.types import Bools, Floats
from nearfit._stats.rows import Training
from nearfit._stats.sampling import sample_rows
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


def _between_over_within(x: Floats, means: Floats, masses: Floats, within: float) -> float:
    # The variance of an effect that all rows at one x share, by the likelihood of chord errors.
    rows = 1 + sample_rows(x.size - 2, 20_000)

    def deviance(ratio: float) -> float:
        weights = 1 / (within * (ratio + 1 / masses))
        errors = chord_errors(x, means, weights, rows, 1)
        sds = chord_sds(x, weights, rows, 1)
        return float(np.sum(2 * np.log(sds) + 5 * np.log1p(errors**2 / 4)))  # As under a t law.

    return float(min(_RATIOS, key=deviance))


def pooled(data: Training) -> Training:
    """Return one row for each set of sorted rows that is left out together.

    Its weight is 1 / (the variance that the set shares + that of its mean). A design of only a few
    settings is left as it is, since its replicates are all that measures the noise.
    """
    x = data.X.ravel()
    y = data.y - data.y[0]
    starts = _near_ties(x, y)
    held = held_readings(y)
    starts = starts if held is None else starts & held
    numbers = np.cumsum(starts) - 1
    m = int(starts.sum())
    if m == y.size or m <= MIN_SETTINGS:
        return data
    masses = np.bincount(numbers, data.weights)
    at, means = (
        np.bincount(numbers, data.weights * v) / masses for v in (x - x[starts][numbers], y)
    )
    at = at + x[starts]
    size = np.abs(y).max() or 1
    within = float(data.weights @ np.square((y - means[numbers]) / size)) / (y.size - m)
    weights = masses / np.bincount(numbers)  # Copies count once.
    if within > 1e-24:
        unit = data.weights.mean()
        ratio = _between_over_within(at, means / size, masses / unit, within / unit)
        weights = 1 / (ratio / unit + 1 / masses)
    return Training(at[:, None], data.y[0] + means, weights)
