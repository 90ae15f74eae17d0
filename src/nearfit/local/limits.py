"""Soft limits that bound the default's curve where there are no rows to hold it."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._records import Record
from nearfit._typing import Floats

SLACK = 0.05  # In gaps, and at most among the rows.
_GROWTH = 2.0  # Of the slack, for each range of x beyond the rows.
_LONG_GAP, _SPACINGS = 0.2, 5  # Such a gap has this share of the range, and so many spacings.


@dataclass
class Limits(Record):
    """A value beyond its limits is compressed by tanh, so the curve and its slope stay smooth."""

    low: float
    high: float
    slack: float  # How far, in ranges of y, a curve may pass them among the rows.
    box: Annotated[Floats, "2 features"]  # Of the rows.
    gaps: Annotated[Floats, "gaps 4"]  # Along one predictor: the ends, and the limits between them.

    def apply(self, X: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the limited values, and their slopes along the given ones."""
        low, high = np.full(values.size, self.low), np.full(values.size, self.high)
        least = np.full(values.size, self.slack)
        for start, stop, least_y, most_y in self.gaps:
            inside = (X[:, 0] > start) & (X[:, 0] < stop)
            low[inside], high[inside], least[inside] = least_y, most_y, SLACK
        excess = values - np.clip(values, low, high)
        rows, passed = np.flatnonzero(excess), np.ones(values.size)
        sizes = np.where(np.ptp(self.box, axis=0) > 0, np.ptp(self.box, axis=0), np.inf)
        beyond = (np.abs(X[rows] - np.clip(X[rows], *self.box)) / sizes).max(axis=1, initial=0)
        slack = (self.high - self.low) * (least[rows] + _GROWTH * beyond)
        squeezed, values = np.tanh(excess[rows] / slack), values.copy()
        values[rows] = np.clip(values[rows], low[rows], high[rows]) + slack * squeezed
        passed[rows] = 1 - squeezed**2
        return values, passed


def long_gaps(x: Floats) -> Floats:
    """Return the positions, among sorted distinct x, of the values that a long gap follows."""
    gaps = np.diff(x)
    if gaps.size < 2:
        return np.arange(0)
    return np.flatnonzero((gaps > _LONG_GAP * np.ptp(x)) & (gaps > _SPACINGS * np.median(gaps)))
