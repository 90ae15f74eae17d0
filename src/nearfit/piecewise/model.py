"""The fitted state of a piecewise SVR on one target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearfit._records import Record, shaped
from nearfit._rows import Origins
from nearfit._threads import map_threads
from nearfit._typing import Bools, Floats, Ints
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.complexity import Division
from nearfit.piecewise.metric import Metric
from nearfit.piecewise.tree import Node
from nearfit.svr.kernels import Kernel
from nearfit.uncertainty.forecast import Forecast

_BLOCK = 1 << 18  # Rows predicted at a time, which bounds memory.
_PIECE = 4096  # Rows for one thread at a time.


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

    def forecast(self, X: Floats) -> Forecast:
        raise NotImplementedError
