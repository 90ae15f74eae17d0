"""Bandwidths: the window's radius at each query."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats
from nearfit.local.engine.smoother import Engine, Smoother
from nearfit.local.engine.space import Space
from nearfit.local.engine.windows import TRICUBE

# Stored bandwidths are read through these, so they are part of the model file's format.
_SLACK = 1.25  # A smooth radius holds its span's rows to within this factor.
_GAP_GROWTH = 3.0  # Of the radius, with the distance into a gap.
_ANCHOR_NEIGHBORS = 40  # Whose log spans are averaged.


def span_radii(engine: Engine, queries: Floats, ranks: Floats | float, n: int) -> Floats:
    """Return the radii of windows of `ranks` rows. Beyond n they grow as sqrt(span), as in R."""
    within = np.fmin(np.fmax(ranks, 1.0), n, out=np.empty(len(queries)))
    radii = engine.neighbor_distances(queries, within)
    radii *= np.sqrt(np.fmax(ranks / n, 1.0))
    return radii


@dataclass(frozen=True)
class FixedSpan(State):
    """The same share of the rows everywhere."""

    span: float

    def spans(self, queries: Floats) -> Floats:
        return np.full(len(queries), self.span)

    def radii(self, engine: Engine, queries: Floats, n: int) -> Floats:
        rank = n * self.span if self.span > 1 else math.floor(n * self.span + 1e-5)  # R's rounding
        return span_radii(engine, queries, rank, n)


@dataclass(frozen=True)
class FixedRadius(State):
    """The same radius everywhere."""

    radius: float

    def spans(self, queries: Floats) -> Floats:
        return np.full(len(queries), np.nan)

    def radii(self, engine: Engine, queries: Floats, n: int) -> Floats:
        if math.isinf(self.radius):  # Paired with the uniform window: every row, equally.
            return span_radii(engine, queries, 4 * n, n)
        return np.full(len(queries), self.radius)


@dataclass(frozen=True)
class VaryingRadius(State):
    """Along one predictor, a radius that is interpolated between knots."""

    knots: Annotated[Floats, "knots"]
    knot_radii: Annotated[Floats, "knots"]
    knot_spans: Annotated[Floats, "knots"]
    min_rows: int  # Rows that every window reaches.

    def spans(self, queries: Floats) -> Floats:
        return np.interp(queries.ravel(), self.knots, self.knot_spans)

    def smooth_radii(self, queries: Floats) -> Floats:
        """Return the radii as they would be among evenly spread rows."""
        return np.interp(queries.ravel(), self.knots, self.knot_radii)

    def radii(self, engine: Any, queries: Floats, n: int) -> Floats:
        smooth = self.smooth_radii(queries)
        # Where x is very uneven, a slightly wider window holds many times the rows.
        ranks = n * self.spans(queries)
        least = span_radii(engine, queries, np.maximum(ranks / _SLACK, self.min_rows), n)
        # A polynomial through as few tied x as it has terms gives their means, and no staircase.
        least = np.maximum(least, engine.radius_of_distinct(queries, self.min_rows - 1))
        radii = np.maximum(
            np.minimum(smooth, span_radii(engine, queries, ranks * _SLACK, n)), least
        )
        # In a gap the window grows quickly, to rest on both sides instead of extrapolating one.
        beyond = np.maximum(span_radii(engine, queries, 1, n) - smooth / 3, 0)
        return np.maximum(radii, np.minimum(radii, smooth) + _GAP_GROWTH * beyond)


@dataclass(frozen=True)
class VaryingSpan(State):
    """With several predictors, a span whose logarithm is a local mean over anchor points."""

    anchors: Annotated[Floats, "anchors used"]
    log_spans: Annotated[Floats, "anchors"]

    @derived
    def _smoother(self) -> Smoother:
        return Smoother(Space(self.anchors), self.log_spans, np.ones(self.log_spans.size))

    def spans(self, queries: Floats) -> Floats:
        radii = span_radii(self._smoother.engine, queries, _ANCHOR_NEIGHBORS, self.log_spans.size)
        return np.exp(self._smoother.fit(queries, radii, TRICUBE, 0).values)

    def radii(self, engine: Engine, queries: Floats, n: int) -> Floats:
        return span_radii(engine, queries, n * self.spans(queries), n)


Bandwidth = FixedSpan | FixedRadius | VaryingRadius | VaryingSpan
