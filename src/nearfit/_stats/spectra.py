"""Runs of columns that sample one curve, as a spectrum's do, and their smoothed derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.sampling import MIN_GUESS, sample_rows

# Looser values find noisier curves, and take more tables for one; tests/table/test_spectra.py.
_ALIKE = 0.5  # The most discordance of neighbours on a curve; 1 is that of unrelated columns.
_RELATED = 0.8  # The same, across a few columns of noise.
_GLITCH = 8  # So many columns in a row may be noise, as where water absorbs all light.
_ORDERED = 0.25  # The most that neighbours' usual discordance may be, over that of any two columns.
_SHORT = 0.01  # Of a curve's width: the longest gap in a new row that is not imputed.
_ROWS = 200  # Enough to tell.
_HALF_WINDOW = 7  # In columns. Wider is less noisy, and blurs narrow peaks; `spectra` suite.
_AXES = 200  # Of a derivative. More resolve narrower peaks, at a cost in proportion.


@dataclass(frozen=True)
class Spectrum(State):
    """The columns, or features, from `start` up to `stop`."""

    start: int
    stop: int

    def is_consistent(self) -> bool:
        return 0 <= self.start < self.stop

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def width(self) -> int:
        return self.stop - self.start


def _discordance(one: Floats, other: Floats) -> Floats:
    # One less Lin's (1989) concordance of centred columns: small only if they also share a unit.
    with np.errstate(all="ignore"):
        sizes = np.nansum((one + other) ** 2 + (one - other) ** 2, axis=0) / 2
        return np.nan_to_num(np.nansum((one - other) ** 2, axis=0) / sizes, nan=1.0)


def _carries_on(centered: Floats, means: Floats, stop: int, start: int) -> bool:
    # A curve that breaks off and starts again is one, if the two sides go together, with either
    # sign, and what lies between is on their scale. Otherwise that is a column of its own.
    sides = np.r_[stop - 4 : stop], np.r_[start : start + 4]
    before, after = centered[:, sides[0].repeat(4)], centered[:, np.tile(sides[1], 4)]
    nearest = min(_discordance(before, sign * after).min() for sign in (1, -1))
    values = (centered + means)[:, np.r_[sides]]
    between = (centered[:, stop:start] + means[stop:start]).ravel()
    between = between[np.isfinite(between)]
    offset = abs(np.median(between) - np.nanmean(values)) if between.size else 0.0
    return bool(nearest < _RELATED and offset <= np.nanmax(values) - np.nanmin(values))


def find_spectra(table: Floats, is_number: Bools) -> list[Spectrum]:
    """Return the runs of columns in which neighbours are far more alike than others are."""
    if is_number.sum() < MIN_GUESS:
        return []
    rows = table[sample_rows(len(table), _ROWS)]
    rows = np.where(is_number & np.isfinite(rows), rows, np.nan)
    rows[:, (np.diff(np.sort(rows, axis=0), axis=0) > 0).sum(axis=0) < 4] = np.nan  # States.
    means = np.nansum(rows, axis=0) / np.maximum(np.isfinite(rows).sum(axis=0), 1)
    rows -= means
    steps = _discordance(rows[:, :-1], rows[:, 1:])
    # A curve begins and ends with three close steps, which a column beside it hardly has by chance.
    close = steps < _ALIKE
    firsts = np.flatnonzero(close[:-2] & close[1:-1] & close[2:])
    apart = (np.diff(firsts) > _GLITCH + 3) | (np.diff(np.cumsum(~is_number)[firsts]) > 0)
    for i in np.flatnonzero(~apart & (np.diff(firsts) > 1)):
        apart[i] = not _carries_on(rows, means, firsts[i] + 4, firsts[i + 1])
    spectra = []
    for run in np.split(firsts, 1 + np.flatnonzero(apart)):
        if run.size and (found := Spectrum(int(run[0]), int(run[-1]) + 4)).width >= MIN_GUESS:
            curve = rows[:, found.span]
            anywhere = _discordance(
                curve, curve[:, np.random.default_rng(0).permutation(found.width)]
            )
            if np.median(steps[found.start : found.stop - 1]) < _ORDERED * anywhere.mean():
                spectra.append(found)
    return spectra


def with_gaps_bridged(table: Floats, spectra: list[Spectrum], only_short: bool = False) -> Floats:
    """Interpolate the missing values of each curve that has most of its own.

    A short gap lies within the curve, and is too narrow to hide a peak.
    """
    table = table.copy()
    for spectrum in spectra:
        curves = table[:, spectrum.span]
        is_lost = np.isnan(curves)
        places = np.arange(spectrum.width)
        for i in np.flatnonzero(is_lost.any(axis=1) & (is_lost.mean(axis=1) < 0.5)):
            known, lost = places[~is_lost[i]], places[is_lost[i]]
            if only_short:
                lengths = np.r_[np.inf, np.diff(known) - 1, np.inf][np.searchsorted(known, lost)]
                lost = lost[lengths <= max(_SHORT * spectrum.width, 1)]
            curves[i, lost] = np.interp(lost, known, curves[i, known])
    return table


def axes_of(width: int) -> int:
    """Return at how many places a curve is differentiated."""
    return min(_AXES, 2 * width // _HALF_WINDOW)


def derivative_filter(width: int, order: int) -> Floats:
    """Return the matrix, (width, axes), that takes curves to this derivative at even steps.

    Each column fits a quadratic to the nearest values (Savitzky and Golay 1964).
    """
    half = max(_HALF_WINDOW, width // _AXES)  # So that no column is skipped.
    size = min(2 * half + 1, width)
    centers = np.linspace(0, width - 1, axes_of(width)).round().astype(int)
    matrix = np.zeros((width, centers.size))
    for column, center in zip(matrix.T, centers, strict=True):
        first = min(max(center - half, 0), width - size)
        offsets = (np.arange(first, first + size) - center) / half
        column[first : first + size] = np.linalg.pinv(np.vander(offsets, 3, True))[order]
    return matrix


def derivatives(spectra: Sequence[Spectrum], order: int) -> Floats:
    """Return the matrix that differentiates the spectra, which come last, and keeps the rest."""
    filters = (derivative_filter(spectrum.width, order) for spectrum in spectra)
    return block_diag(np.eye(spectra[0].start), *filters)


def hats(size: int, count: int) -> Floats:
    """Return `count` overlapping triangles, shape (size, count), that add up to 1."""
    return np.maximum(1 - np.abs(np.linspace(0, count - 1, size)[:, None] - range(count)), 0)
