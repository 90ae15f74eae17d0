"""The fitted state of a piecewise SVR on one target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearfit._records import Record, derived, shaped
from nearfit._rows import Origins, sample_rows
from nearfit._threads import map_threads
from nearfit._typing import Bools, Floats, Ints
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.complexity import Division
from nearfit.piecewise.metric import Metric
from nearfit.piecewise.tree import Node
from nearfit.svr.kernels import Kernel
from nearfit.svr.posterior import Posterior
from nearfit.uncertainty.calibration import MOST_ROWS, Calibration, calibrate
from nearfit.uncertainty.forecast import Forecast

_BLOCK = 1 << 18  # Rows predicted at a time, which bounds memory.
_PIECE = 4096  # Rows for one thread at a time.
_MOST_RANK, _POSTERIOR_CELLS = 192, 1e7


@dataclass
class PiecewiseModel(Record):
    """y = center + unit * (the blend of the cells at the metric's point)."""

    X: Floats = shaped("rows", "features")
    y: Floats = shaped("rows")
    errors: Floats = shaped("rows")  # Out of sample, in y's units.
    weights: Floats = shaped("rows")
    owners: Ints = shaped("rows")
    origins: Origins
    center: float
    unit: float
    metric: Metric
    kernel: Kernel
    tree: Node
    cells: list[Cell]
    division: Division | None
    calibration: Calibration | None = None  # Made when it is first needed.

    def blended(self, X: Floats, compute: Callable[[int, Floats], Floats]) -> Floats:
        """Return the weighted mean over cells of compute(cell number, points)."""
        result = np.zeros(len(X))
        for start in range(0, len(X), _BLOCK):
            points = self.metric.locate(X[start : start + _BLOCK])
            parts = [
                (leaf, rows[i : i + _PIECE], weights[i : i + _PIECE])
                for leaf, rows, weights in self.tree.blend(points)
                for i in range(0, rows.size, _PIECE)
            ]

            def work(part: tuple[int, Ints, Floats], points: Floats = points) -> Floats:
                return part[2] * compute(part[0], points[part[1]])

            values = map_threads(work, parts) if len(X) > 256 else map(work, parts)
            for (_, rows, _), value in zip(parts, values, strict=True):
                result[start + rows] += value
        return result

    def predict(self, X: Floats) -> Floats:
        values = self.blended(X, lambda leaf, points: self.cells[leaf].predict(self.kernel, points))
        return self.center + self.unit * values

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

    def _variance(self, leaf: int, points: Floats, own_weights: Floats | None = None) -> Floats:
        cell = self.cells[leaf]
        if leaf not in self._posteriors:
            rank = int(np.clip(np.sqrt(_POSTERIOR_CELLS / len(self.cells)), 32, _MOST_RANK))
            ridge = min(cell.ridge, 1)  # Even a flat cell may stray by a noise sd beyond its rows.
            self._posteriors[leaf] = Posterior(
                self.kernel, cell.centers * cell.scale, cell.masses, ridge, rank
            )
        return self._posteriors[leaf].variance(points * cell.scale, own_weights)

    def calibrate(self) -> Calibration:
        if self.calibration is None:
            rows = sample_rows(self.y.size, MOST_ROWS)
            points, variances = self.metric.locate(self.X[rows]), np.empty(rows.size)
            owners, weights = self.owners[rows], self.weights[rows] / self.weights.mean()

            def work(leaf: int) -> None:
                own = owners == leaf
                variances[own] = self._variance(leaf, points[own], weights[own])

            map_threads(work, np.unique(owners).tolist())
            errors = self.errors[rows] / np.sqrt(1 + variances)
            self.calibration = calibrate(self.X[rows], self.predict(self.X[rows]), errors)
        return self.calibration

    def forecast(self, X: Floats) -> Forecast:
        calibration, values = self.calibrate(), self.predict(X)
        noise = calibration.noise(X, values)
        return calibration.forecast(values, noise, noise * np.sqrt(self.blended(X, self._variance)))
