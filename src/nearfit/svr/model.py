"""The fitted state of a support vector regression on one target."""

from dataclasses import dataclass

import numpy as np

from nearfit._records import Record, derived, shaped
from nearfit._rows import Origins
from nearfit._typing import Floats, Ints
from nearfit.svr.kernels import PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss
from nearfit.uncertainty.forecast import Forecast

_BLOCK = 1 << 16  # Rows predicted at a time, which bounds memory.


@dataclass
class KernelModel(Record):
    """f(x) = sum_i (a_i - a*_i) K(x_i, x) + intercept. All rows are kept, for the intervals."""

    X: Floats = shaped("rows", "columns")  # With a precomputed kernel, the rows' own matrix.
    y: Floats = shaped("rows")
    weights: Floats = shaped("rows")
    z: Floats = shaped("2", "rows")  # a and -a*
    center: Floats = shaped("columns")
    scale: Floats = shaped("columns")  # The kernel sees (X - center) * scale.
    origins: Origins
    kernel: Kernel
    loss: Loss
    intercept: float
    width: float
    gap: float
    tolerance: float
    steps: int
    cache_mb: float

    @derived
    def points(self) -> Floats:
        return (self.X - self.center) * self.scale

    @derived
    def support(self) -> Ints:
        """The rows with a part in the fit or in its tube."""
        return np.flatnonzero(self.z.any(axis=0) if self.loss.tube_scale else self.z.sum(axis=0))

    @derived
    def _centers(self) -> Floats:
        return self.points[self.support]

    @derived
    def _coefficients(self) -> Floats:
        return self.z.sum(axis=0)[self.support]

    def locate(self, X: Floats) -> Floats:
        """Return the rows as the kernel sees them."""
        if self.kernel.code == PRECOMPUTED:
            return X[:, self.origins.row >= 0]
        return (X - self.center) * self.scale

    def _expand(self, X: Floats, coefficients: Floats) -> Floats:
        if self.kernel.code == PRECOMPUTED:
            return self.locate(X)[:, self.support] @ coefficients
        values = np.empty(len(X))
        for start in range(0, len(X), _BLOCK):
            points = self.locate(X[start : start + _BLOCK])
            values[start : start + _BLOCK] = self.kernel.expansion(
                self._centers, coefficients, points
            )
        return values

    def predict(self, X: Floats) -> Floats:
        return self._expand(X, self._coefficients) + self.intercept

    def tube(self, X: Floats) -> Floats:
        sizes = (self.z[0] - self.z[1])[self.support] * self.loss.coupling(self.weights)
        return np.maximum(self._expand(X, sizes) + self.width, 0)

    def forecast(self, X: Floats) -> Forecast:
        raise NotImplementedError
