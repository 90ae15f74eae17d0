"""The terms of the trend: a slope and a Brownian curve a feature, and a Brownian sheet a pair."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import REACH, Curve, Surface, between_knots
from nearfit._stats.robust import bulk_range, winsorized
from nearfit._stats.rows import Training
from nearfit._stats.sampling import FEATURES_SEARCHED

# These trade error against time in the `tables` suite.
MAX_TERMS = 640  # The cost is rows times their square.
_MAX_KNOTS = 32  # Of one curve.
# Surfaces save a base learner in the `scale` suite, and lower its error by a fifth.
_MAX_PAIRS = 3
_PAIR_TERMS = 130
_CLEAR = 5.0  # Standard errors of the F statistic that make a pair worth its terms.


@dataclass(frozen=True)
class Terms:
    """One feature's terms, as their heights at its knots."""

    feature: int
    knots: Floats
    heights: Floats

    def design(self, X: Floats) -> Floats:
        rest, share = between_knots(X[:, self.feature], self.knots)
        return self.heights[rest] + share[:, None] * np.diff(self.heights, axis=0)[rest]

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


@dataclass(frozen=True)
class PairTerms:
    """Every product of two features' terms."""

    one: Terms
    other: Terms

    def design(self, X: Floats) -> Floats:
        return (self.one.design(X)[:, :, None] * self.other.design(X)[:, None]).reshape(len(X), -1)

    @property
    def kinds(self) -> list[int]:
        return [1] * (self.one.knots.size * self.other.knots.size)

    def fitted(self, effects: Floats) -> Surface:
        one = self.one
        other = self.other
        heights = one.heights @ effects.reshape(one.knots.size, -1) @ other.heights.T
        return Surface(one.feature, other.feature, one.knots, other.knots, heights)


def _steps(j: int, ordered: Floats, size: int) -> Terms:
    knots = _knots(ordered, size)
    steps = np.tri(knots.size, knots.size - 1, -1) * (2 / np.sqrt(knots.size))
    return Terms(j, knots, np.column_stack([np.ones(knots.size), steps - steps.mean(axis=0)]))


def interacting_pairs(residuals: Training, strengths: Floats) -> list[PairTerms]:
    """Pick, among the strongest features, the pairs whose cell means explain most residuals.

    That is the screening of GA2M (Lou et al. 2013).
    """
    X = residuals.X
    size = min(_PAIR_TERMS, len(residuals) // 8)
    features = [j for j in np.argsort(-strengths, kind="stable").tolist() if np.ptp(X[:, j]) > 0]
    ordered = {j: np.sort(X[:, j]) for j in features[:FEATURES_SEARCHED]}
    side = int(np.sqrt(size))
    cells = {}
    chosen = list[PairTerms]()
    if side < 3:
        return chosen
    coarse = {j: _knots(values, side) for j, values in ordered.items()}
    bins = {j: np.searchsorted(knots, X[:, j]) for j, knots in coarse.items()}
    for a, b in combinations(ordered, 2):
        cells[a, b] = bins[a] * side + bins[b]
    rest = winsorized(residuals.y, 0.01)

    def evidence(places: Ints) -> float:
        # Each cell's squared sum over its sum of squares has mean 1, however uneven the noise.
        sums = np.bincount(places, rest)
        squares = np.bincount(places, rest * rest)
        used = squares > 0
        return float((sums[used] ** 2 / squares[used] - 1).sum() / np.sqrt(2 * used.sum() + 1))

    while cells and len(chosen) < _MAX_PAIRS:
        a, b = max(cells, key=lambda pair: round(evidence(cells[pair]), 6))
        places = cells.pop((a, b))
        if evidence(places) < _CLEAR:
            break
        rest = rest - (np.bincount(places, rest) / np.maximum(np.bincount(places), 1))[places]
        a, b = (a, b) if coarse[a].size <= coarse[b].size else (b, a)
        finest = min(size // coarse[a].size, _MAX_KNOTS)
        chosen.append(PairTerms(_steps(a, ordered[a], side), _steps(b, ordered[b], finest)))
    return chosen
