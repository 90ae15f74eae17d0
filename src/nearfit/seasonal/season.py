"""One season: a steady profile along the phase, and its slow change across the cycles.

Each is a stack of local regressions of several widths, weighted by how they predict cycles that
they have not seen. Zero is a member too, so what the data do not bear out is shrunk away.
"""

import math

import numpy as np
from scipy.ndimage import maximum_filter1d

from nearfit._runtime.types import Floats
from nearfit._stats.averaging import stacking_weights
from nearfit._stats.folds import CHEAP_FOLDS
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit.local.engine.ring import Ring
from nearfit.local.engine.smoother import Smoother
from nearfit.local.engine.windows import TRICUBE
from nearfit.seasonal.calendar import phases
from nearfit.seasonal.change import Change, Season, ShapeChange, SizeChange

_QUADRATICS = 7  # Radii along the phase, from five rows to the whole cycle. Each costs a sweep.
# Where rows do not fall on the same few phases: so many bins to a step, and at least in all.
_BINS = 4, 48


class _Validation:
    """Stacks members by their prewhitened errors, as a remainder that remembers will see them."""

    def __init__(self, steps: Floats, weights: Floats) -> None:
        read = np.flatnonzero(weights)
        chosen = 1 + sample_rows(read.size - 1, LARGE_SAMPLE)
        self.rows = np.array([read[chosen - 1], read[chosen]])
        self.gaps = np.maximum(np.diff(steps[self.rows], axis=0)[0], 1)
        self.weights = weights[self.rows].min(axis=0)

    def stack(self, target: Floats, members: list[Floats]) -> Floats:
        """Return the members' weights, given their values and the target's at `rows`."""
        errors = (target - np.array([*members, 0 * target])) / (np.abs(target).max() or 1)
        before, after = errors[np.argmin(errors[:, 1] ** 2 @ self.weights)]
        rho = np.clip(before * after @ self.weights / (after**2 @ self.weights or 1), 0, 0.98)
        kept = rho**self.gaps
        errors = (errors[:, 1] - kept * errors[:, 0]) / np.sqrt(1 - kept**2)
        return stacking_weights(errors.T, self.weights, 0, 0, ridge=1 / self.weights.size)[:-1]


def phase_means(steps: Floats, values: Floats, weights: Floats, period: float) -> Floats:
    """Return a rough season: the mean at each step of the cycle."""
    count = round(period)
    places = phases(steps, period) * count
    bins = np.round(places).astype(np.int64) % count
    masses = np.bincount(bins, weights, count)
    seen = np.flatnonzero(masses)
    means = np.bincount(bins, weights * values, count)[seen] / masses[seen]
    return np.interp(places, seen, means - means.mean(), period=count)


def fit_season(steps: Floats, values: Floats, weights: Floats, period: float) -> Season:
    """Fit to values without a trend."""
    validation = _Validation(steps, weights)
    season = _steady(steps, values, weights, period, validation)
    if (weights * season.values).any():
        change: Change = SizeChange(steps / period, values - season.values, weights, season.values)
        season = _changing(season, change, values, validation)
    change = ShapeChange(steps, values - season.values, weights, period)
    return _changing(season, change, values, validation)


def _steady(
    steps: Floats, values: Floats, weights: Floats, period: float, validation: _Validation
) -> Season:
    is_whole = period % 1 == 0 and not (steps % 1).any()
    count = round(period) if is_whole else max(math.ceil(_BINS[0] * period), _BINS[1])
    places = phases(steps, period) * count
    bins = np.round(places).astype(np.int64) % count
    folds = np.r_[0, np.cumsum(np.diff(steps // period) > 0)] % CHEAP_FOLDS
    sums, masses = (
        np.bincount(folds * count + bins, part, (folds.max() + 1) * count).reshape(-1, count)
        for part in (weights * values, weights)
    )
    step = count / period
    radii = np.geomspace(2.6 * step, count / 2, _QUADRATICS) if period > 5.2 else np.empty(0)
    # Between a few steps, rows at every phase allow windows of less than one.
    windows = [(0.5 if is_whole else min(step, count / 8), 0), *((r, 2) for r in radii)]
    windows += [] if is_whole else [(min(1.3 * step, count / 4), 2)]
    grid = np.arange(count, dtype=float)
    ring = Ring(grid, count)
    # A profile has mean 0 along the phase. A last, partial cycle fills more bins of its own part.
    is_seen = maximum_filter1d(masses.any(axis=0), math.ceil(step), mode="wrap")

    def profiles(is_used: Floats) -> Floats:
        if not (mass := is_used @ masses).any():
            return np.zeros((len(windows), count))
        means = is_used @ sums / np.where(mass > 0, mass, 1)
        smoother = Smoother(ring, means, mass)
        fits = np.array(
            [smoother.fit(grid, np.full(count, r), TRICUBE, d).values for r, d in windows]
        )
        fits = fits.clip(means.min() - np.ptp(means) / 4, means.max() + np.ptp(means) / 4)
        return np.asarray(fits - fits[:, is_seen].mean(axis=1, keepdims=True))

    without = np.array([profiles(others) for others in 1 - np.eye(len(sums))])
    rows = validation.rows
    shares = validation.stack(
        values[rows], list(np.moveaxis(without[folds[rows], :, bins[rows]], 2, 0))
    )
    profile = shares @ profiles(np.ones(len(sums)))
    at_rows = np.interp(places, np.arange(count + 1), np.append(profile, profile[0]))
    return Season(at_rows, at_rows + (shares @ without - profile)[folds, bins])


def _changing(season: Season, change: Change, values: Floats, validation: _Validation) -> Season:
    rows = validation.rows
    fits = change.across(range(len(change.windows)))
    members = [
        change.at(change.along(f.held_out, size), rows) for f in fits for size in change.sizes
    ]
    shares = validation.stack(values[rows] - season.held_out[rows], members)
    shares = shares.reshape(-1, len(change.sizes))
    used = np.flatnonzero(shares.any(axis=1))
    totals = np.zeros((2, change.size))
    for fit, row in zip(change.across(used), shares[used], strict=True):
        for j in np.flatnonzero(row):
            for total, part in zip(totals, fit, strict=True):
                total += row[j] * change.along(part, change.sizes[j])
    return Season(*(a + change.everywhere(b) for a, b in zip(season, totals, strict=True)))
