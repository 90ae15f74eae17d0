"""Linear regression: the baseline that every method should beat, and the smallest family."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import CHEAP_FOLDS, out_of_fold, random_splits
from nearfit._stats.ridge import Linear, RidgePath, best_penalty
from nearfit._stats.rows import Prepared, Training, row_order
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit.calibration.calibration import BayesianErrors, HeldOut, calibrate
from nearfit.models.base import Regressor
from nearfit.models.fit import Stages


@dataclass(frozen=True)
class Settings:
    """The penalty, with the held-out residuals that chose it."""

    penalty_index: int  # Among the ridge's PENALTIES.
    tested: Ints  # A sample of the rows.
    residuals: Floats
    options: None = None


@dataclass(frozen=True)
class BayesianLinear(State):
    """A linear function, with the posterior variance of its value over the noise's."""

    linear: Linear
    covariance_root: Annotated[Floats, "features rank"]
    central_variance: float

    def predict(self, X: Floats) -> Floats:
        return self.linear.predict(X)

    def variances(self, X: Floats) -> Floats:
        scores = (X - self.linear.center) @ self.covariance_root
        return self.central_variance + np.square(scores).sum(axis=1)


def prepare(given: Training, options: None = None) -> Prepared:
    """Sort the rows."""
    return Prepared(given.take(row_order(given)))


def tune(rows: Training, options: None = None, report: Report = silent) -> Settings:
    """Choose the penalty that has the least error when each row, or group, is left out."""

    def fold_residuals(train: Ints, test: Ints) -> Floats:
        return rows.y[test] - RidgePath(rows.take(train)).predictions(rows.X[test])

    if rows.groups is None:
        tested = sample_rows(len(rows), LARGE_SAMPLE)
        residuals = RidgePath(rows).leave_one_out(tested)
    else:
        splits = random_splits(rows.groups, CHEAP_FOLDS, LARGE_SAMPLE)
        tested, residuals = out_of_fold(fold_residuals, splits)
    best = best_penalty(residuals, rows.weights[tested])
    return Settings(best, tested, residuals[best].copy())


def solve(rows: Training, settings: Settings, report: Report = silent) -> BayesianLinear:
    """Fit at that penalty."""
    path = RidgePath(rows)
    index = settings.penalty_index
    return BayesianLinear(path.fit(index), path.covariance_root(index), 1 / len(rows))


def calibrate_linear(rows: Training, settings: Settings, model: BayesianLinear) -> BayesianErrors:
    """Learn the noise from the search's residuals."""
    test = rows.take(settings.tested)
    residuals = settings.residuals
    held_out = HeldOut(
        test.X,
        test.y - residuals,
        residuals,
        model.variances(test.X),
        test.groups,
        levels=test.levels,
    )
    return BayesianErrors(calibrate(held_out))


class LinearRegressor(Regressor[BayesianLinear]):
    """Ridge regression on standardised features, with the ridge chosen by leave-one-out error.

    Parameters
    ----------
    n_jobs : int, optional
    verbose : bool, default=False
    """

    _stages = Stages(prepare, tune, solve, calibrate_linear)

    def __init__(self, n_jobs: int | None = None, verbose: bool | int = False) -> None:
        self.n_jobs = n_jobs
        self.verbose = verbose
