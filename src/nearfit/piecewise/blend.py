"""The predictor of a piecewise SVR."""

import math
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import PIECE_ROWS
from nearfit.piecewise.component import FEW_ROWS, Component
from nearfit.piecewise.published.complexity import Division
from nearfit.piecewise.tree import Node
from nearfit.piecewise.trend import Trend


@dataclass(frozen=True)
class Blend(State):
    """The weighted sum of a trend and of components."""

    components: list[Component]
    trend: Trend | None
    trend_weight: float
    cell_errors: Annotated[Floats, "cells"]  # The blend's held-out RMSE in each cell of `main`.
    roles: Annotated[Ints, "rows"]  # Of the training rows; in a file, a `Selection` has them.
    division: Division | None = None

    def is_consistent(self) -> bool:
        if not self.components or len(self.main.cells) != self.cell_errors.size:
            return False
        return self.trend is None or len(self.trend.curves) == self.main.X.shape[1]

    @property
    def main(self) -> Component:
        """The component on y itself: its cells are shown, and the intervals use its variance."""
        return self.components[0]

    def with_trend(self, X: Floats) -> tuple[Floats, Floats]:
        """Return what the components take: the features, and the trend's values."""
        if self.trend is None:
            return X, np.zeros(len(X))
        X = self.trend.clipped(X)  # Every part levels off where the trend's slopes do.
        return X, self.trend.predict(X)

    def predict(self, X: Floats) -> Floats:
        # An even number of equal pieces, so that two cores finish together.
        pieces = 2 * math.ceil(len(X) / (8 * PIECE_ROWS)) if len(X) > FEW_ROWS else 1
        edges = [len(X) * k // pieces for k in range(pieces + 1)]
        return np.concatenate(map_threads(self._values, [X[a:b] for a, b in pairwise(edges)]))

    def _values(self, X: Floats) -> Floats:
        X, trend = self.with_trend(X)
        parts = (part.weight * part.predict(X, trend) for part in self.components if part.weight)
        return sum(parts, self.trend_weight * trend)

    def variances(self, X: Floats) -> Floats:
        return self.main.variances(X)

    def apply(self, X: Floats) -> Ints:
        return self.main.apply(X)


@dataclass(frozen=True)
class Regions(State):
    """A component in pieces: the fits to a tree's leaves, which are written one at a time."""

    tree: Node
    regions: list[Component]

    def joined(self) -> Component:
        """Return the one component that the pieces make up."""
        firsts = np.cumsum([0, *(len(region.X) for region in self.regions)])
        return replace(
            self.regions[0],
            X=np.concatenate([region.X for region in self.regions]),
            tree=self.tree.grafted([region.tree for region in self.regions], count()),
            cells=[
                replace(cell, members=cell.members + first)
                for region, first in zip(self.regions, firsts, strict=False)
                for cell in region.cells
            ],
        )
