"""The predictor of one support vector regression."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import BLOCK_ROWS
from nearfit.svr.kernels import FARTHEST, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss


@dataclass(frozen=True)
class Convergence(State):
    """How the solver ended, in y's units."""

    violation: float  # The largest of the KKT conditions.
    tolerance: float
    steps: int


@dataclass(frozen=True)
class Expansion(State):
    """f(x) = sum_i (a_i - a*_i) K(x_i, x) + intercept, over the support vectors x_i."""

    kernel: Kernel
    center: Annotated[Floats, "features"]
    scale: Annotated[Floats, "features"]  # The kernel sees (X - center) * scale.
    support: Annotated[Ints, "support"]  # Among the training rows.
    vectors: Annotated[Floats, "support columns"]  # With a precomputed kernel, no columns.
    z: Annotated[Floats, "2 support"]  # a and -a*
    intercept: float
    loss: Loss
    tube_width: float  # The tube's half-width is this, plus
    tube_coupling: float  # this times sum_i (a_i + a*_i) K(x_i, x).
    convergence: Convergence

    def is_consistent(self) -> bool:
        return self.kernel.code == PRECOMPUTED or self.vectors.shape[1] == self.scale.size

    @derived
    def _points(self) -> Floats:
        return (self.vectors - self.center) * self.scale

    @derived
    def coefficients(self) -> Floats:
        return self.z.sum(axis=0)

    @property
    def slopes(self) -> Floats:
        """Of a fit with the linear kernel."""
        return self.coefficients @ self._points * self.scale

    def all_variables(self, rows: int) -> Floats:
        """Return a and -a* for each of the training rows."""
        z = np.zeros((2, rows))
        z[:, self.support] = self.z
        return z

    def locate(self, X: Floats) -> Floats:
        """Return the rows as the kernel sees them."""
        points = (X - self.center) * self.scale
        if self.kernel.is_stationary:
            np.clip(points, -FARTHEST, FARTHEST, out=points)
        return points

    def _expand(self, X: Floats, coefficients: Floats) -> Floats:
        if self.kernel.code == PRECOMPUTED:
            return X[:, self.support] @ coefficients
        values = np.empty(len(X))
        for start in range(0, len(X), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            values[rows] = self.kernel.expansion(self._points, coefficients, self.locate(X[rows]))
        return values

    def predict(self, X: Floats) -> Floats:
        return self._expand(X, self.coefficients) + self.intercept

    def tube(self, X: Floats) -> Floats:
        sizes = (self.z[0] - self.z[1]) * self.tube_coupling
        return np.maximum(self._expand(X, sizes) + self.tube_width, 0)
