"""Ridge regression on standardised features (Hoerl and Kennard 1970).

It minimises mean(w (y - a - z'b)^2) + penalty |b|^2. With Z'WZ = V diag(d) V', every penalty's
solution is b = V diag(1 / (d + n penalty)) V'Z'Wy, so one decomposition gives the whole path.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.scaling import moments

PENALTIES = np.geomspace(1e-10, 100, 25)  # From least squares to the mean, by half decades.


@dataclass(frozen=True)
class Linear(State):
    """intercept + (x - center)'slopes."""

    center: Annotated[Floats, "features"]
    slopes: Annotated[Floats, "features"]
    intercept: float

    def predict(self, X: Floats) -> Floats:
        # Unlike BLAS, einsum gives a row the same bits in any block.
        return np.einsum("ij,j->i", X - self.center, self.slopes) + self.intercept


class RidgePath:
    """The fits at all `PENALTIES`. Features that are not `used` get the slope 0."""

    def __init__(self, data: Training, used: Bools | None = None) -> None:
        n, p = data.X.shape
        self.data = data
        self.weights = data.weights / data.weights.mean()
        self.center, sd = moments(data.X, self.weights)
        self.intercept = float(moments(data.y, self.weights)[0])
        used = sd > 0 if used is None else used & (sd > 0)
        root = np.sqrt(self.weights)
        Z = (data.X[:, used] - self.center[used]) / sd[used] * root[:, None]
        if Z.shape[1] > n:
            _, singular, axes = np.linalg.svd(Z, full_matrices=False)
            eigenvalues = singular**2
            axes = axes.T
        else:
            eigenvalues, axes = np.linalg.eigh(Z.T @ Z)
        self.axes = np.zeros((p, eigenvalues.size))  # V, in the features' own units.
        self.axes[used] = axes / sd[used, None]
        is_resolved = eigenvalues > 1e-13 * n
        self.gains = is_resolved / (np.maximum(eigenvalues, 0) + n * PENALTIES[:, None])
        self.coordinates = self.gains * ((root * (data.y - self.intercept)) @ Z @ axes)

    def fit(self, index: int) -> Linear:
        """Return the fit at PENALTIES[index]."""
        return Linear(self.center, self.axes @ self.coordinates[index], self.intercept)

    def covariance_root(self, index: int) -> Floats:
        """Return R, where R R' is the slopes' posterior covariance over the noise variance."""
        return np.ascontiguousarray(self.axes * np.sqrt(self.gains[index]))

    def predictions(self, X: Floats) -> Floats:
        """Return each penalty's values at X, shape (penalties, rows)."""
        return self.intercept + self.coordinates @ ((X - self.center) @ self.axes).T

    def leave_one_out(self, rows: Ints) -> Floats:
        """Return these rows' residuals over 1 - leverage (Allen 1974), shape (penalties, rows)."""
        scores = ((self.data.X[rows] - self.center) @ self.axes).T
        leverage = self.weights[rows] * (1 / len(self.data) + self.gains @ scores**2)
        residuals = self.data.y[rows] - self.intercept - self.coordinates @ scores
        return residuals / np.maximum(1 - leverage, 1e-9)


def best_penalty(residuals: Floats, weights: Floats) -> int:
    """Return the index of the penalty whose held-out residuals, (penalties, rows), are least."""
    return int(np.argmin(np.square(residuals / (np.abs(residuals).max() or 1)) @ weights))
