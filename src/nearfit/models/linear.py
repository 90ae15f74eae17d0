"""Linear regression: the baseline that every method should beat."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.progress import Report
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import out_of_fold, random_splits
from nearfit._stats.rows import Training, row_order
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import moments
from nearfit.calibration.calibration import MAX_ROWS, Calibration, calibrate_kernel
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Regressor
from nearfit.table.encoding import Encoder
from nearfit.table.imputation import pick_donors

_RIDGES = np.geomspace(1e-10, 10, 34)  # Per row, on standardised features.


@dataclass
class LinearModel(State):
    """y = intercept + (X - center) @ slopes."""

    X: Annotated[Floats, "rows features"]  # A sample of the rows, to fill gaps from.
    center: Annotated[Floats, "features"]
    slopes: Annotated[Floats, "features"]
    intercept: float
    root: Annotated[Floats, "features rank"]  # Of the slopes' covariance, over the noise's.
    floor: float  # The variance at the centre.
    calibration: Calibration | None = None
    held_out: tuple[Training, Floats] | None = None  # Some rows and their errors, until then.

    def predict(self, X: Floats) -> Floats:
        return self.intercept + (X - self.center) @ self.slopes

    def variances(self, X: Floats) -> Floats:
        return self.floor + np.square((X - self.center) @ self.root).sum(axis=1)

    def calibrate(self) -> Calibration:
        if self.calibration is None:
            assert self.held_out is not None
            rows, errors = self.held_out
            self.calibration = calibrate_kernel(
                rows.X, rows.y - errors, errors, self.variances(rows.X), rows.groups
            )
        return self.calibration

    def distribution(self, X: Floats) -> Distribution:
        return self.calibrate().kernel_distribution(X, self.predict(X), self.variances(X))


def fit_linear(data: Training) -> LinearModel:
    """Fit ridge regression, with the ridge that has the least leave-one-out error."""
    weights = data.weights / data.weights.mean()
    n = len(data)
    center, spread = moments(data.X, weights)
    intercept, size = moments(data.y, weights)
    spread = np.where(spread > 0, spread, np.inf)
    unit = float(size) or 1.0
    Z = (data.X - center) / spread
    y = (data.y - intercept) / unit
    if Z.shape[1] > n:
        _, sizes, axes = np.linalg.svd(Z * np.sqrt(weights)[:, None], full_matrices=False)
        values = sizes**2
        axes = axes.T
    else:
        values, axes = np.linalg.eigh(Z.T @ (Z * weights[:, None]))
    gains = (values > 1e-13 * n) / (np.maximum(values, 0) + n * _RIDGES[:, None])
    slopes = gains * ((weights * y) @ Z @ axes)
    rows = sample_rows(n, MAX_ROWS)
    scores = Z[rows] @ axes
    leverage = weights[rows] * (1 / n + gains @ np.square(scores).T)
    errors = (y[rows] - slopes @ scores.T) / np.maximum(1 - leverage, 1e-9)
    best = int(np.argmin(np.square(errors) @ weights[rows]))
    return LinearModel(
        pick_donors(data.X),
        center,
        unit * (axes @ slopes[best]) / spread,
        float(intercept),
        np.ascontiguousarray(axes * np.sqrt(gains[best]) / spread[:, None]),
        1 / n,
        held_out=(data.take(rows), unit * errors[best]),
    )


class LinearRegressor(Regressor[LinearModel]):
    """Ridge regression on standardised features, with the ridge chosen by leave-one-out error.

    Parameters
    ----------
    n_jobs : int, optional
    verbose : bool, default=False
    """

    def __init__(self, n_jobs: int | None = None, verbose: bool | int = False) -> None:
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit_target(
        self, data: Training, encoder: Encoder, target: int, report: Report
    ) -> LinearModel:
        data = data.take(row_order(data))
        model = fit_linear(data)
        if data.groups is not None:

            def errors(kept: Ints, held: Ints) -> Floats:
                return data.y[held] - fit_linear(data.take(kept)).predict(data.X[held])

            rows, found = out_of_fold(errors, random_splits(data.groups, 10, MAX_ROWS))
            model.held_out = data.take(rows), found
        return model
