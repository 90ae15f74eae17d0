"""How far the window reaches at each query."""

import math
from dataclasses import dataclass

import numpy as np

from nearfit._records import Record
from nearfit._typing import Floats
from nearfit.local.smoother import Engine


def span_radii(engine: Engine, queries: Floats, ranks: Floats | float, n: int) -> Floats:
    """Return the radii of windows of `ranks` rows. Beyond n they grow as sqrt(span), as in R."""
    radii = engine.neighbor_distances(queries, np.full(len(queries), np.clip(ranks, 1.0, n)))
    if np.max(ranks, initial=0) > n:
        radii *= np.sqrt(np.maximum(ranks, n) / n)
    return radii


@dataclass
class FixedSpan(Record):
    """The same share of the rows everywhere."""

    span: float

    def radii(self, engine: Engine, queries: Floats, n: int) -> Floats:
        rank = n * self.span if self.span > 1 else math.floor(n * self.span + 1e-5)  # R's rounding
        return span_radii(engine, queries, rank, n)


@dataclass
class FixedRadius(Record):
    """The same radius everywhere."""

    bandwidth: float

    def radii(self, engine: Engine, queries: Floats, n: int) -> Floats:
        if math.isinf(self.bandwidth):  # Paired with the uniform window: every row, equally.
            return span_radii(engine, queries, 4 * n, n)
        return np.full(len(queries), self.bandwidth)


Extent = FixedSpan | FixedRadius
