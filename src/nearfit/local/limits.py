"""Soft limits that bound the default's curve where there are no rows to hold it."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats

SLACK = 0.05  # In gaps, and at most among the rows.
_GROWTH = 2.0  # Of the slack, for each range of x beyond the rows.
# Such a gap has this share of the range, and so many spacings.
_LONG_GAP = 0.2
_SPACINGS = 5


@dataclass
class Limits(State):
    """A value beyond its limits is compressed by tanh, so the curve and its slope stay smooth."""

    low: float
    high: float
    slack: float  # How far, in ranges of y, a curve may pass them among the rows.
    box: Annotated[Floats, "2 features"]  # Of the rows.
    gaps: Annotated[Floats, "gaps 4"]  # Along one predictor: the ends, and the limits between them.

    def apply(self, X: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the limited values, and their slopes along the given ones."""
        low = np.full(values.size, self.low)
        high = np.full(values.size, self.high)
        least = np.full(values.size, self.slack)
        for start, stop, least_y, most_y in self.gaps:
            inside = (X[:, 0] > start) & (X[:, 0] < stop)
            low[inside] = least_y
            high[inside] = most_y
            least[inside] = SLACK
        excess = values - np.clip(values, low, high)
        rows = np.flatnonzero(excess)
        passed = np.ones(values.size)
        sizes = np.where(np.ptp(self.box, axis=0) > 0, np.ptp(self.box, axis=0), np.inf)
        beyond = (np.abs(X[rows] - np.clip(X[rows], *self.box)) / sizes).max(axis=1, initial=0)
        slack = (self.high - self.low) * (least[rows] + _GROWTH * beyond)
        squeezed = np.tanh(excess[rows] / slack)
        values = values.copy()
        values[rows] = np.clip(values[rows], low[rows], high[rows]) + slack * squeezed
        passed[rows] = 1 - squeezed**2
        return values, passed


def long_gaps(x: Floats) -> Floats:
    """Return the positions, among sorted distinct x, of the values that a long gap follows."""
    gaps = np.diff(x)
    if gaps.size < 2:
        return np.arange(0)
    return np.flatnonzero((gaps > _LONG_GAP * np.ptp(x)) & (gaps > _SPACINGS * np.median(gaps)))
