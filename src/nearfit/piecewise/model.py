"""The fitted state of a piecewise SVR on one target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated, Any

import numpy as np

from nearfit._records import Record, derived
from nearfit._rows import Origins, sample_rows
from nearfit._threads import map_threads
from nearfit._typing import Bools, Floats, Ints
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.published.complexity import Division
from nearfit.piecewise.tree import Node
from nearfit.svr.kernels import Kernel
from nearfit.svr.posterior import Posterior
from nearfit.svr.tuning.metric import Metric
from nearfit.uncertainty.calibration import MOST_ROWS, Calibration, calibrate_kernel
from nearfit.uncertainty.forecast import Forecast

_BLOCK = 1 << 18  # Rows predicted at a time, which bounds memory.
_PIECE = 4096  # Rows for one thread at a time.
_FEW_ROWS = 256  # Not worth waking a thread for.
_MOST_RANK, _POSTERIOR_CELLS = 192, 1e7


@dataclass
class PiecewiseModel(Record):
    """y = center + unit * (the blend of the cells at the metric's point)."""

    X: Annotated[Floats, "rows features"]
    y: Annotated[Floats, "rows"]
    errors: Annotated[Floats, "rows"]  # Out of sample, in y's units.
    weights: Annotated[Floats, "rows"]
    owners: Annotated[Ints, "rows"]
    origins: Origins
    center: float
    unit: float
    metric: Metric
    kernel: Kernel
    tree: Node
    cells: list[Cell]
    division: Division | None
    rank: int  # Of the cells' posteriors.
    calibration: Calibration | None = None  # Made when it is first needed.

    def is_consistent(self) -> bool:
        return self.kernel.is_stationary and self.tree.leaves() == list(range(len(self.cells)))

    def weighted_sums(
        self, points: Floats, compute: Callable[[int, Floats], Floats], excess: Floats | None = None
    ) -> Floats:
        """Return the sums over cells of weight * compute(cell number, points), and of weight."""
        parts = [
            (leaf, rows[i : i + _PIECE], weights[i : i + _PIECE])
            for leaf, rows, weights in self.tree.weights(points, excess)
            for i in range(0, rows.size, _PIECE)
        ]

        def work(part: tuple[int, Ints, Floats]) -> Floats:
            return part[2] * compute(part[0], points[part[1]])

        sums = np.zeros((2, len(points)))
        values = map_threads(work, parts) if len(points) > _FEW_ROWS else map(work, parts)
        for (_, rows, weights), value in zip(parts, values, strict=True):
            sums[0, rows] += value
            sums[1, rows] += weights
        return sums

    def _blended(self, X: Floats, compute: Callable[[int, Floats], Floats]) -> Floats:
        result = np.empty(len(X))
        for start in range(0, len(X), _BLOCK):
            points = self.metric.locate(X[start : start + _BLOCK])
            result[start : start + _BLOCK] = np.divide(*self.weighted_sums(points, compute))
        return result

    def cell_values(self, leaf: int, points: Floats) -> Floats:
        """Return one cell's predictions."""
        return self.center + self.unit * self.cells[leaf].predict(self.kernel, points)

    def predict(self, X: Floats) -> Floats:
        return self._blended(X, self.cell_values)

    def apply(self, X: Floats) -> Ints:
        return self.tree.owners(self.metric.locate(X))

    def roles(self) -> tuple[Bools, Bools]:
        """Mark the rows that some cell supports itself on, and the dropped rows that none does."""
        support, dropped = np.zeros((2, self.y.size), bool)
        for cell in self.cells:
            support[cell.support], dropped[cell.dropped] = True, True
        return support, dropped & ~support

    @derived
    def _posteriors(self) -> dict[int, Posterior]:
        return {}

    def cell_variances(
        self, leaf: int, points: Floats, own_weights: Floats | None = None
    ) -> Floats:
        """Return the variance of one cell's fit, relative to the noise."""
        cell = self.cells[leaf]
        if leaf not in self._posteriors:
            ridge = min(cell.ridge, 1)  # Even a flat cell may stray by a noise sd beyond its rows.
            centers = cell.centers * cell.scale
            self._posteriors[leaf] = Posterior(self.kernel, centers, cell.masses, ridge, self.rank)
        return cell.loss.inefficiency * self._posteriors[leaf].variance(
            points * cell.scale, own_weights
        )

    def calibration_sample(self, most: int, errors: Floats) -> tuple[Floats, ...]:
        """Return the arguments of `calibrate_kernel`, for a sample of the rows."""
        rows = sample_rows(self.y.size, most)
        points, variances = self.metric.locate(self.X[rows]), np.empty(rows.size)
        owners, weights = self.owners[rows], self.weights[rows] / self.weights.mean()

        def work(leaf: int) -> None:
            own = owners == leaf
            variances[own] = self.cell_variances(leaf, points[own], weights[own])

        map_threads(work, np.unique(owners).tolist())
        return self.X[rows], self.y[rows] - errors[rows], errors[rows], variances

    def calibrate(self, errors: Floats | None = None) -> Calibration:
        if self.calibration is None:
            errors = self.errors if errors is None else errors
            self.calibration = calibrate_kernel(*self.calibration_sample(MOST_ROWS, errors))
        return self.calibration

    def forecast(self, X: Floats) -> Forecast:
        variances = self._blended(X, self.cell_variances)
        return self.calibrate().kernel_forecast(X, self.predict(X), variances)


def posterior_rank(cells: float) -> int:
    """Return a rank at which all cells' variances fit in memory together."""
    return int(np.clip(np.sqrt(_POSTERIOR_CELLS / cells), 32, _MOST_RANK))


@dataclass
class Assembly(Record):
    """The models of a tree's regions, fitted apart. They are joined when a file is loaded."""

    tree: Node
    regions: list[PiecewiseModel]
    calibration: Calibration

    def joined(self) -> PiecewiseModel:
        """Return the one model that they make up."""
        parts, owners, first_row = self.regions, [], 0
        cells: list[Cell] = []
        for part in parts:
            owners.append(part.owners + len(cells))
            cells += [
                replace(c, support=c.support + first_row, dropped=c.dropped + first_row)
                for c in part.cells
            ]
            first_row += part.y.size
        rows: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("X", "y", "errors", "weights")
        }
        return replace(
            parts[0],
            **rows,
            owners=np.concatenate(owners),
            origins=Origins(np.arange(first_row), np.ones(first_row)),
            tree=self.tree.grafted([part.tree for part in parts], count()),
            cells=cells,
            calibration=self.calibration,
        )
