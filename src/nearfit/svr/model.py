"""The fitted state of a support vector regression on one target."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._records import Record, derived
from nearfit._rows import Origins, moments, sample_rows
from nearfit._typing import Floats, Ints
from nearfit.svr.gram import make_gram
from nearfit.svr.kernels import FARTHEST, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.posterior import Posterior
from nearfit.svr.validation import held_out_errors
from nearfit.uncertainty.calibration import MOST_ROWS, Calibration, calibrate_kernel
from nearfit.uncertainty.forecast import Forecast

_BLOCK = 1 << 16  # Rows predicted at a time, which bounds memory.
_MOST_RANK, _POSTERIOR_CELLS = 512, 2e7


@dataclass
class KernelModel(Record):
    """f(x) = sum_i (a_i - a*_i) K(x_i, x) + intercept. All rows are kept, for the intervals."""

    X: Annotated[Floats, "rows columns"]  # With a precomputed kernel, the rows' own matrix.
    y: Annotated[Floats, "rows"]
    weights: Annotated[Floats, "rows"]
    z: Annotated[Floats, "2 rows"]  # a and -a*
    center: Annotated[Floats, "columns"]
    scale: Annotated[Floats, "columns"]  # The kernel sees (X - center) * scale.
    origins: Origins
    kernel: Kernel
    loss: Loss
    intercept: float
    width: float
    gap: float
    tolerance: float
    steps: int
    cache_mb: float
    calibration: Calibration | None = None  # Made when it is first needed.
    ridge: float = 0.0  # Of the Gaussian process that stands in for the fit; made with it.

    def is_consistent(self) -> bool:
        return bool(self.y.size and self.origins.row.max() == self.y.size - 1)

    @property
    def n_features(self) -> int:
        return self.origins.row.size if self.kernel.code == PRECOMPUTED else self.scale.size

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
        points = (X - self.center) * self.scale
        return (
            np.clip(points, -FARTHEST, FARTHEST, out=points)
            if self.kernel.is_stationary
            else points
        )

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

    @derived
    def _posterior(self) -> Posterior:
        rank = int(np.clip(_POSTERIOR_CELLS / self.y.size, 32, _MOST_RANK))
        return Posterior(
            self.kernel, self.points, self.weights / self.weights.mean(), self.ridge, rank
        )

    def _variance(self, points: Floats, own_weights: Floats | None = None) -> Floats:
        return self.loss.inefficiency * self._posterior.variance(points, own_weights)

    def _noise_features(self, points: Floats) -> Floats:
        return points[:, :0] if self.kernel.code == PRECOMPUTED else points

    def calibrate(self, errors: Floats | None = None) -> Calibration:
        if self.calibration is None:
            rows, errors = (
                held_out_errors(self) if errors is None else (np.arange(errors.size), errors)
            )
            kept = sample_rows(rows.size, MOST_ROWS)
            rows, errors = rows[kept], errors[kept]
            # A coefficient is residual / ridge under the squared loss, and at most C otherwise.
            # The process must also be free to stray as far as y does.
            noise = float(moments(errors, self.weights[rows])[1])
            spread = moments(self.y, self.weights)[1]
            ridge = (1 if self.loss.kind == "squared" else noise) / (
                self.loss.C * self.weights.mean()
            )
            size = make_gram(self.kernel, self.points).diagonal().mean()
            self.ridge = float(min(ridge, size * (noise / spread) ** 2) if spread else ridge)
            points, weights = self.points[rows], self.weights[rows] / self.weights.mean()
            values = self.y[rows] - errors  # The fitted values would give the errors away.
            self.calibration = calibrate_kernel(
                self._noise_features(points), values, errors, self._variance(points, weights)
            )
        return self.calibration

    def forecast(self, X: Floats) -> Forecast:
        calibration, values, points = self.calibrate(), self.predict(X), self.locate(X)
        return calibration.kernel_forecast(
            self._noise_features(points), values, self._variance(points)
        )
