"""The fitted state of a support vector regression on one target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import out_of_fold, random_splits, refitted_errors
from nearfit._stats.rows import Origins, Training
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.ties import split_replicates
from nearfit.calibration.calibration import MAX_ROWS, Calibration, calibrate_kernel
from nearfit.calibration.distribution import Distribution
from nearfit.svr.gram import fits_in, make_gram
from nearfit.svr.kernels import FARTHEST, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.posterior import Posterior
from nearfit.svr.solver import Limits
from nearfit.svr.validation import fold_errors, leave_one_out

_FOLDS = 5
_ENOUGH_ERRORS = 10_000
_BLOCK = 1 << 16  # Rows predicted at a time, which bounds memory.
_MAX_RANK = 512
_POSTERIOR_CELLS = 2e7


@dataclass
class KernelModel(State):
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
    posterior_weights: Annotated[Floats, "rows"] | None = None  # Its weights, if not the rows'.
    groups: Annotated[Ints, "rows"] | None = None
    refit: Callable[[Training], Any] | None = None  # The whole fit, if it learned length scales.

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

    @property
    def slopes(self) -> Floats:
        """Of a fit with the linear kernel."""
        return self.z.sum(axis=0) @ self.points * self.scale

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
    def _masses(self) -> Floats:
        own = self.posterior_weights
        return self.weights / self.weights.mean() if own is None else own

    @derived
    def _posterior(self) -> Posterior:
        rank = int(np.clip(_POSTERIOR_CELLS / self.y.size, 32, _MAX_RANK))
        return Posterior(self.kernel, self.points, self._masses, self.ridge, rank)

    def _variance(self, points: Floats, own_weights: Floats | None = None) -> Floats:
        return self.loss.inefficiency * self._posterior.variance(points, own_weights)

    def _noise_features(self, points: Floats) -> Floats:
        return points[:, :0] if self.kernel.code == PRECOMPUTED else points

    def _held_out(self, data: Training, z: Floats) -> tuple[Ints, Floats]:
        if self.refit is not None and (found := refitted_errors(data, self.refit)):
            return found
        data = replace(data, X=(data.X - self.center) * self.scale)
        if len(data) == 1 or (self.loss.kind == "squared" and fits_in(len(data), self.cache_mb)):
            return np.arange(len(data)), leave_one_out(self.kernel, data, self.loss.C)
        # The warm start knows the held-out rows, so the solve must be finished to forget them.
        limits = Limits(3 * self.tolerance, max(2 * self.steps, 100_000))
        problem = self.kernel, data, self.loss, limits
        return out_of_fold(
            lambda kept, held: fold_errors(*problem, kept, held, z, self.cache_mb)[0],
            random_splits(data.blocks, _FOLDS, _ENOUGH_ERRORS),
        )

    def calibrate(self) -> Calibration:
        if self.calibration is not None:
            return self.calibration
        data = Training(self.X, self.y, self.weights, self.groups)
        sources = np.arange(self.y.size)
        if self.kernel.code != PRECOMPUTED:
            data, sources = split_replicates(data)
        shares = data.weights / self.weights[sources]
        rows, errors = self._held_out(data, self.z[:, sources] * shares)
        kept = sample_rows(rows.size, MAX_ROWS)
        rows = rows[kept]
        errors = errors[kept]
        weights = relative_weights(data.weights, capped=True)
        # A coefficient is residual / ridge under the squared loss, and at most C otherwise.
        # The process must also be free to stray as far as y does.
        noise = float(moments(errors, weights[rows])[1])
        spread = moments(data.y, weights)[1]
        usual_weight = np.min(data.weights / weights)
        ridge = (1 if self.loss.kind == "squared" else noise) / (self.loss.C * usual_weight)
        size = make_gram(self.kernel, self.points).diagonal().mean()
        self.ridge = float(min(ridge, size * (noise / spread) ** 2) if spread else ridge)
        if self.groups is not None:  # A group counts as one row, to be on the safe side.
            weights = weights / np.bincount(self.groups)[self.groups]
        self.posterior_weights = np.bincount(sources, weights)
        points = self.points[sources[rows]]
        values = data.y[rows] - errors
        self.calibration = calibrate_kernel(
            self._noise_features(points),
            values,  # Out of sample too: the fitted values would give the errors away.
            errors,
            self._variance(points, weights[rows]),
            None if self.groups is None else self.groups[rows],
        )
        return self.calibration

    def distribution(self, X: Floats) -> Distribution:
        calibration = self.calibrate()
        values = self.predict(X)
        points = self.locate(X)
        return calibration.kernel_distribution(
            self._noise_features(points), values, self._variance(points)
        )
