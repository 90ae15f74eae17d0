"""The predictor of a piecewise SVR."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.rows import Training
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.component import Component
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
    division: Division | None = None

    def is_consistent(self) -> bool:
        if not self.components or len(self.main.cells) != self.cell_errors.size:
            return False
        return self.trend is None or len(self.trend.curves) == self.main.X.shape[1]

    @property
    def main(self) -> Component:
        """The component on y itself: its cells are shown, and the intervals use its variance."""
        return self.components[0]

    def predict(self, X: Floats) -> Floats:
        trend = np.zeros(len(X))
        if self.trend is not None:  # Every part levels off where the trend's slopes do.
            X = self.trend.clipped(X)
            trend = self.trend.predict(X)
        parts = (part.weight * part.predict(X, trend) for part in self.components if part.weight)
        return sum(parts, self.trend_weight * trend)

    def variances(self, X: Floats) -> Floats:
        return self.main.variances(X)

    def apply(self, X: Floats) -> Ints:
        return self.main.apply(X)

    def roles(self, rows: int) -> tuple[Bools, Bools]:
        """Mark the training rows that support some cell, and the dropped rows that support none."""
        support, dropped = np.zeros((2, rows), bool)
        for cell in (cell for component in self.components for cell in component.cells):
            support[cell.support] = True
            dropped[cell.dropped] = True
        return support, dropped & ~support


@dataclass(frozen=True)
class RegionFit(State):
    """The cells of one region of a larger tree, and the region's own rows."""

    component: Component
    cell_errors: Annotated[Floats, "cells"]
    rows: Training


@dataclass(frozen=True)
class Regions(State):
    """A predictor in pieces: the fits to a tree's leaves, which are written one at a time."""

    tree: Node
    regions: list[RegionFit]


def join_regions(pieces: Regions) -> tuple[Blend, Training]:
    """Return the one predictor that the pieces make up, and its rows."""
    regions = pieces.regions
    cells: list[Cell] = []
    first_row = 0
    first_member = 0
    for region in regions:
        cells += [
            replace(
                cell,
                members=cell.members + first_member,
                support=cell.support + first_row,
                dropped=cell.dropped + first_row,
            )
            for cell in region.component.cells
        ]
        first_row += len(region.rows)
        first_member += len(region.component.X)
    component = replace(
        regions[0].component,
        X=np.concatenate([region.component.X for region in regions]),
        tree=pieces.tree.grafted([region.component.tree for region in regions], count()),
        cells=cells,
    )
    errors = np.concatenate([region.cell_errors for region in regions])
    columns = zip(*((r.rows.X, r.rows.y, r.rows.weights) for r in regions), strict=True)
    return Blend([component], None, 0.0, errors), Training(*map(np.concatenate, columns))
