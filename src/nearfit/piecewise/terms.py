"""The terms of the trend: a slope and a Brownian curve a feature, and a Brownian sheet a pair."""

from dataclasses import dataclass
from itertools import combinations
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve
from nearfit._stats.robust import bulk_range, winsorized
from nearfit._stats.rows import Training

MAX_TERMS = 640  # The cost is rows times their square.
_MAX_KNOTS = 32
_REACH = 1.0  # A slope goes on for this many ranges beyond the rows.
_FENCE = 1.0  # It is straight for this many times the central 80% beyond that 80%.
_MAX_PAIRS = 3
_MAX_PAIRED = 14
_PAIR_TERMS = 130
_CLEAR = 5.0  # Standard errors of the F statistic that make a pair worth its terms.


def _between(x: Floats, knots: Floats) -> tuple[Ints, Floats]:
    place = np.interp(x, knots, np.arange(knots.size))
    left = np.minimum(place.astype(int), knots.size - 2)
    return left, place - left


def _interpolated(x: Floats, knots: Floats, heights: Floats) -> Floats:
    left, share = _between(x, knots)
    return heights[left] + share[:, None] * np.diff(heights, axis=0)[left]


@dataclass(frozen=True)
class Surface(State):
    """Bilinear in two features between its knots, and level beyond them."""

    first: int
    second: int
    across: Annotated[Floats, "across"]
    up: Annotated[Floats, "up"]
    heights: Annotated[Floats, "across up"]

    def __call__(self, X: Floats) -> Floats:
        i, s = _between(X[:, self.first], self.across)
        j, t = _between(X[:, self.second], self.up)
        low, high = ((1 - t) * self.heights[k, j] + t * self.heights[k, j + 1] for k in (i, i + 1))
        return low + s * (high - low)


@dataclass(frozen=True)
class Terms:
    """One feature's terms, as their heights at its knots."""

    feature: int
    knots: Floats
    heights: Floats

    def design(self, X: Floats) -> Floats:
        return _interpolated(X[:, self.feature], self.knots, self.heights)

    @property
    def kinds(self) -> list[int]:
        """For each term, 0 if it is a slope and 1 if a step."""
        return [0] + [1] * (self.heights.shape[1] - 1)

    def fitted(self, effects: Floats) -> Curve:
        return Curve(self.feature, self.knots, self.heights @ effects)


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


def _knots(ordered: Floats, most: int) -> Floats:
    knots = np.unique(ordered)
    if knots.size > most:
        return np.unique(ordered[np.linspace(0, ordered.size - 1, most).astype(int)])
    return knots


def _compressed(x: Floats, ordered: Floats) -> Floats:
    # Straight among the usual values and logarithmic beyond, so that a long tail has no lever.
    first, last = ordered[[ordered.size // 10, -1 - ordered.size // 10]]
    size = _FENCE * (last - first)
    if size == 0:
        return x
    inside = np.clip(x, first - size, last + size)
    return inside + np.sign(x - inside) * size * np.log1p(np.abs(x - inside) / size)


def additive_terms(X: Floats) -> list[Terms]:
    """Return each feature's slope and steps."""
    n, p = X.shape
    ordered = np.sort(np.ascontiguousarray(X.T), axis=1)
    levels = 1 + (np.diff(ordered, axis=1) > 0).sum(axis=1)
    most = _MAX_KNOTS
    found = []
    while most > 2 and np.minimum(levels, most).sum() > min(MAX_TERMS, 2 * n) + p:
        most -= 1
    for j, values in enumerate(ordered):
        low, high = bulk_range(values)
        knots = np.union1d(_knots(values, most), [low, high])
        reach = _REACH * (high - low) or 1.0
        ends = low - reach * (knots[0] == low), high + reach * (knots[-1] == high)
        count = (knots.size - 1) * (knots.size > 2)
        knots = np.r_[knots[0] - reach, knots, knots[-1] + reach]
        line = _compressed(np.clip(knots, *ends), values)
        slope = (line - line[1]) / (np.interp(values, knots, line).std() or 1)
        steps = np.tri(knots.size, count, -2) * (2 / np.sqrt(count + 1))
        found.append(Terms(j, knots, np.column_stack([slope, steps])))
    return found


def _steps(j: int, ordered: Floats, most: int) -> Terms:
    knots = _knots(ordered, most)
    steps = np.tri(knots.size, knots.size - 1, -1) * (2 / np.sqrt(knots.size))
    return Terms(j, knots, np.column_stack([np.ones(knots.size), steps - steps.mean(axis=0)]))


def interacting_pairs(residuals: Training, strengths: Floats) -> list[PairTerms]:
    """Pick, among the strongest features, the pairs whose cell means explain most residuals."""
    X = residuals.X
    most = min(_PAIR_TERMS, len(residuals) // 8)
    features = [j for j in np.argsort(-strengths, kind="stable").tolist() if np.ptp(X[:, j]) > 0]
    ordered = {j: np.sort(X[:, j]) for j in features[:_MAX_PAIRED]}
    side = int(np.sqrt(most))
    cells = {}
    chosen = list[PairTerms]()
    if side < 3:
        return chosen
    coarse = {j: _knots(values, side) for j, values in ordered.items()}
    bins = {j: np.searchsorted(knots, X[:, j]) for j, knots in coarse.items()}
    for a, b in combinations(ordered, 2):
        cells[a, b] = bins[a] * side + bins[b]
    left = winsorized(residuals.y, 0.01)

    def evidence(places: Ints) -> float:
        # Each cell's squared sum over its sum of squares has mean 1, however uneven the noise.
        sums = np.bincount(places, left)
        squares = np.bincount(places, left * left)
        used = squares > 0
        return float((sums[used] ** 2 / squares[used] - 1).sum() / np.sqrt(2 * used.sum() + 1))

    while cells and len(chosen) < _MAX_PAIRS:
        a, b = max(cells, key=lambda pair: round(evidence(cells[pair]), 6))
        places = cells.pop((a, b))
        if evidence(places) < _CLEAR:
            break
        left = left - (np.bincount(places, left) / np.maximum(np.bincount(places), 1))[places]
        a, b = (a, b) if coarse[a].size <= coarse[b].size else (b, a)
        finest = min(most // coarse[a].size, _MAX_KNOTS)
        chosen.append(PairTerms(_steps(a, ordered[a], side), _steps(b, ordered[b], finest)))
    return chosen
