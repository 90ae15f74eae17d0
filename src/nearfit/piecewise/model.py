"""The fitted state of a piecewise SVR on one target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import refitted_errors
from nearfit._stats.rows import Origins, Training
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import relative_weights
from nearfit.calibration.calibration import MAX_ROWS, Calibration, calibrate_kernel
from nearfit.calibration.distribution import Distribution
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.published.complexity import Division
from nearfit.piecewise.tree import Node
from nearfit.piecewise.trend import Trend
from nearfit.piecewise.view import View


@dataclass
class PiecewiseModel(State):
    """A blend of a trend and of views; the first of these has cells on y itself."""

    X: Annotated[Floats, "rows features"]
    y: Annotated[Floats, "rows"]
    errors: Annotated[Floats, "rows"]  # Out of sample, in y's units.
    weights: Annotated[Floats, "rows"]
    owners: Annotated[Ints, "rows"]  # Among the cells of the first view.
    origins: Origins
    views: list[View]
    division: Division | None = None
    trend: Trend | None = None
    trend_share: float = 0.0
    calibration: Calibration | None = None  # Made when it is first needed.
    groups: Annotated[Ints, "rows"] | None = None
    refit: Callable[[Training], Any] | None = None  # The whole fit, search and all.
    typos: Sequence[float] = ()  # The readings that were winsorized.

    def is_consistent(self) -> bool:
        return bool(self.views)

    @property
    def main(self) -> View:
        """The view whose cells are shown, and whose variance the intervals use."""
        return self.views[0]

    def predict(self, X: Floats) -> Floats:
        trend = np.zeros(len(X))
        if self.trend is not None:  # Every part levels off where the trend's slopes do.
            X = self.trend.within_reach(X)
            trend = self.trend.predict(X)
        parts = (view.share * view.predict(X, trend) for view in self.views if view.share)
        return sum(parts, self.trend_share * trend)

    def apply(self, X: Floats) -> Ints:
        return self.main.apply(X)

    def roles(self) -> tuple[Bools, Bools]:
        """Mark the rows that some cell supports itself on, and the dropped rows that none does."""
        support, dropped = np.zeros((2, self.y.size), bool)
        for cell in (cell for view in self.views for cell in view.cells):
            support[cell.support] = True
            dropped[cell.dropped] = True
        return support, dropped & ~support

    def calibration_sample(self, most: int) -> tuple[Any, ...]:
        """Return the arguments of `calibrate_kernel`, for a sample of the rows."""
        data = Training(self.X, self.y, self.weights, self.groups)
        refitted = None if self.refit is None else refitted_errors(data, self.refit)
        rows, errors = refitted or (np.arange(self.y.size), self.errors)
        few = sample_rows(rows.size, most)
        rows = rows[few]
        errors = errors[few]
        weights = relative_weights(self.weights, capped=True)
        if self.groups is not None:
            weights = weights / np.bincount(self.groups)[self.groups]
        data = data.take(rows)
        variances = self.main.held_out_variances(data.X, self.owners[rows], weights[rows])
        return data.X, data.y - errors, errors, variances, data.groups

    def calibrate(self) -> Calibration:
        if self.calibration is None:
            self.calibration = calibrate_kernel(*self.calibration_sample(MAX_ROWS))
        return self.calibration

    def distribution(self, X: Floats) -> Distribution:
        found = self.calibrate().kernel_distribution(X, self.predict(X), self.main.variances(X))
        if self.trend is None:
            return found
        # A slope may go on beyond the rows, or stop: either way, the blend is off by part of it.
        return found.widened(found.value, self.trend.extrapolated(X) / 2)


@dataclass
class Assembly(State):
    """The models of a tree's regions, fitted apart. They are joined when a file is loaded."""

    tree: Node
    regions: list[PiecewiseModel]
    calibration: Calibration

    def calibrate(self) -> Calibration:
        return self.calibration

    def joined(self) -> PiecewiseModel:
        """Return the one model that they make up."""
        parts = self.regions
        owners = []
        first_row = 0
        first_member = 0
        cells: list[Cell] = []
        for part in parts:
            owners.append(part.owners + len(cells))
            cells += [
                replace(
                    cell,
                    members=cell.members + first_member,
                    support=cell.support + first_row,
                    dropped=cell.dropped + first_row,
                )
                for cell in part.main.cells
            ]
            first_row = first_row + part.y.size
            first_member = first_member + len(part.main.X)
        rows: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("X", "y", "errors", "weights")
        }
        view = replace(
            parts[0].main,
            X=np.concatenate([part.main.X for part in parts]),
            tree=self.tree.grafted([part.main.tree for part in parts], count()),
            cells=cells,
        )
        return replace(
            parts[0],
            **rows,
            owners=np.concatenate(owners),
            origins=Origins(np.arange(first_row), np.ones(first_row)),
            views=[view],
            calibration=self.calibration,
        )
