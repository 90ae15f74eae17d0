"""The terms of the trend: for each feature, a slope and a Brownian curve."""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.curves import REACH, Curve, between_knots
from nearfit._stats.robust import bulk_range

# These trade error against time in the `tables` suite.
MAX_TERMS = 640  # The cost is rows times their square.
_MAX_KNOTS = 32  # Of one curve.


@dataclass(frozen=True)
class Terms:
    """One feature's terms, as their heights at its knots."""

    feature: int
    knots: Floats
    heights: Floats

    def design(self, X: Floats) -> Floats:
        left, share = between_knots(X[:, self.feature], self.knots)
        return self.heights[left] + share[:, None] * np.diff(self.heights, axis=0)[left]

    @property
    def kinds(self) -> list[int]:
        """For each term, 0 if it is a slope and 1 if a step."""
        return [0] + [1] * (self.heights.shape[1] - 1)

    def fitted(self, effects: Floats) -> Curve:
        return Curve(self.feature, self.knots, self.heights @ effects)


def _knots(ordered: Floats, size: int) -> Floats:
    knots = np.unique(ordered)
    if knots.size > size:
        return np.unique(ordered[np.linspace(0, ordered.size - 1, size).astype(int)])
    return knots


def additive_terms(X: Floats) -> list[Terms]:
    """Return each feature's slope and steps."""
    n, p = X.shape
    ordered = np.sort(np.ascontiguousarray(X.T), axis=1)
    levels = 1 + (np.diff(ordered, axis=1) > 0).sum(axis=1)
    size = _MAX_KNOTS
    terms = []
    while size > 2 and np.minimum(levels, size).sum() > min(MAX_TERMS, 2 * n) + p:
        size -= 1
    for j, values in enumerate(ordered):
        low, high = bulk_range(values)
        knots = np.union1d(_knots(values, size), [low, high])
        margin = REACH * (high - low) or 1.0
        ends = low - margin * (knots[0] == low), high + margin * (knots[-1] == high)
        count = (knots.size - 1) * (knots.size > 2)
        knots = np.r_[knots[0] - margin, knots, knots[-1] + margin]
        line = np.clip(knots, *ends)
        slope = (line - line[1]) / (np.interp(values, knots, line).std() or 1)
        steps = np.tri(knots.size, count, -2) * (2 / np.sqrt(count + 1))
        terms.append(Terms(j, knots, np.column_stack([slope, steps])))
    return terms
