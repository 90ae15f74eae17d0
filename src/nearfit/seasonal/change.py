"""How a season changes from cycle to cycle: in its size, and at each phase."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.moving import moving_mean
from nearfit.local.engine.line import Line
from nearfit.local.engine.smoother import Smoother
from nearfit.local.engine.windows import TRICUBE

# Each window costs a sweep; more change the `seasons` suite's error by under 0.5%.
_MEANS = 4  # Local means, from the next cycles to half of them all.
_LINES = 0.4, 1.5  # Local lines of a season's size, as shares of the cycles.


class Season(NamedTuple):
    """Values, and the same as the other cycles alone would have them."""

    values: Floats
    held_out: Floats


class Change:
    """Means in a table of cycles by phases, whose cells are numbered in time order."""

    sizes: list[int]  # Of the windows along the phase, in cells.

    def __init__(self, cells: Ints, count: int, sums: Floats, masses: Floats) -> None:
        self.count = count
        self.cycles = int(cells[-1]) // count + 1
        self.size = self.cycles * count
        sums, masses = (
            np.bincount(cells, v, self.size).reshape(-1, count).T for v in (sums, masses)
        )
        self.is_seen = masses.any(axis=1).repeat(self.cycles)
        self.masses = masses.ravel()
        self.means = sums.ravel() / np.where(self.masses > 0, self.masses, 1)
        # Each phase's cycles lie far from the next's on one line, so that one sweep fits them all.
        self.x = (8.0 * self.cycles * np.arange(count)[:, None] + np.arange(self.cycles)).ravel()
        self.smoother = Smoother(Line(self.x), self.means, self.masses)
        radii = np.unique(np.geomspace(2.5, max(self.cycles / 2, 2.5), _MEANS))
        self.windows = [(radius, 0) for radius in radii]
        self.steady = self._fit(3.0 * self.cycles, 0)

    def _fit(self, radius: float, degree: int) -> Season:
        fits = self.smoother.fit(self.x, np.full(self.size, radius), TRICUBE, degree)
        leverage = self.masses * fits.influence
        rest = np.where(leverage > 0.9, np.inf, 1 - leverage)  # Alone, a cell predicts no change.
        return Season(fits.values, (fits.values - leverage * self.means) / rest)

    def across(self, windows: Any) -> Iterator[Season]:
        """Yield the fit of each of these windows across the cycles, less the steady one."""
        for window in windows:
            pairs = zip(self._fit(*self.windows[window]), self.steady, strict=True)
            yield Season(
                *(((a - b) * self.is_seen).reshape(self.count, -1).T.ravel() for a, b in pairs)
            )

    def along(self, values: Floats, size: int) -> Floats:
        """Smooth the cells with a triangular window."""
        if size == 1:
            return values
        return moving_mean(moving_mean(np.pad(values, size - 1, "edge"), size), size)

    def at(self, values: Floats, rows: Ints) -> Floats:
        """Return the change at these rows, from their own cycle's cells."""
        raise NotImplementedError

    def everywhere(self, values: Floats) -> Floats:
        """Return the finished change at every row."""
        raise NotImplementedError


class SizeChange(Change):
    """A cycle is one cell: the factor on the steady profile, by least squares."""

    def __init__(self, cycles: Floats, values: Floats, weights: Floats, profile: Floats) -> None:
        self.places = cycles
        self.profile = profile / np.abs(profile).max()
        self.sizes = [1]
        masses = weights * self.profile**2
        super().__init__(cycles.astype(np.int64), 1, weights * self.profile * values, masses)
        self.windows += [(max(self.cycles * share, 5.0), 1) for share in _LINES]

    def at(self, values: Floats, rows: Ints) -> Floats:
        return np.asarray(values[self.places[rows].astype(np.int64)] * self.profile[rows])

    def everywhere(self, values: Floats) -> Floats:
        return np.interp(self.places - 0.5, np.arange(self.size), values) * self.profile


class ShapeChange(Change):
    """A step is one cell."""

    def __init__(self, steps: Floats, values: Floats, weights: Floats, period: float) -> None:
        count = round(period)
        self.places = steps * (count / period)
        self.sizes = np.unique(np.geomspace(1, max(count / 6, 1), 3).round().astype(int)).tolist()
        super().__init__(np.round(self.places).astype(np.int64), count, weights * values, weights)

    def at(self, values: Floats, rows: Any) -> Floats:
        return np.interp(self.places[rows], np.arange(self.size), values)

    def everywhere(self, values: Floats) -> Floats:
        # Low frequencies are the trend's, and are taken out as in STL.
        padded = np.r_[values[: self.count], values, values[-self.count :]]
        low = moving_mean(moving_mean(padded, self.count), self.count)[1:-1]
        return self.at(values - low, slice(None))
