"""How a model does on rows that it has not seen."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control
from sklearn.linear_model import LinearRegression

from nearfit._progress import Report, silent
from nearfit._rows import assign_folds, moments
from nearfit._typing import Bools, Floats
from nearfit.workbench.dataset import Dataset
from nearfit.workbench.model import Inputs, TableModel, fit_table

FOLDS = 5
_ENOUGH_ROWS = 4000  # Once this many rows have been held out, no further fold is fitted.


class Linear(LinearRegression):
    """Linear regression in any units: the floor that every method should beat."""

    def fit(self, X: Floats, y: Floats, sample_weight: Any = None) -> "Linear":
        self.center_, spread = moments(X, sample_weight)
        self.spread_ = np.where(spread > 0, spread, np.inf)
        return super().fit((X - self.center_) / self.spread_, y, sample_weight)

    def predict(self, X: Floats) -> Floats:
        return super().predict((X - self.center_) / self.spread_)


@dataclass(frozen=True)
class Assessment:
    """Readings beside a model's answers; NaN where there is no answer."""

    y: Floats
    predicted: Floats
    lower: Floats
    upper: Floats
    p_values: Floats

    @property
    def answered(self) -> Bools:
        return np.isfinite(self.predicted - self.y)

    def scores(self, weights: Floats) -> dict[str, float | None]:
        """Return rmse, mae, r2 and coverage, each None where it cannot be computed."""
        rows = self.answered
        if not rows.any():
            return dict.fromkeys(["rmse", "mae", "r2", "coverage"])
        y, errors, weights = self.y[rows], (self.y - self.predicted)[rows], weights[rows]
        rmse, spread = math.hypot(*moments(errors, weights)), float(moments(y, weights)[1])
        inside = (self.lower[rows] <= y) & (y <= self.upper[rows])
        return {
            "rmse": rmse,
            "mae": float(np.average(np.abs(errors), weights=weights)),
            "r2": 1 - (rmse / spread) ** 2 if spread else None,
            "coverage": None if np.isnan(self.lower).all() else float(inside.mean()),
        }

    def flagged(self, level: float, threshold: float | None = None) -> Bools:
        """Mark p-values under the threshold, or else by Benjamini and Hochberg's rule.

        That rule expects a share 1 - level of its flags to be false, and a healthy table to have
        none with probability `level`, however long it is.
        """
        known, flags = np.isfinite(self.p_values), np.zeros(self.y.size, bool)
        if threshold is not None:
            flags[known] = self.p_values[known] < threshold
        elif known.any():
            flags[known] = false_discovery_control(self.p_values[known]) < 1 - level
        return flags


def assess(model: TableModel, inputs: Inputs, y: Floats, level: float) -> Assessment:
    """Hold the readings against the model."""

    def compute(estimator: Any, X: Any, rows: np.ndarray) -> Floats:
        if isinstance(estimator, Linear):
            return np.column_stack([estimator.predict(X), np.full((rows.size, 3), np.nan)])
        (forecast,) = estimator._forecasts(X)
        p_values = np.where(np.isnan(y[rows]), np.nan, forecast.p_values(np.nan_to_num(y[rows])))
        return np.column_stack([forecast.value, forecast.interval(level, "prediction"), p_values])

    return Assessment(y, *model.apply(inputs, compute, 4).T)


def deal_folds(data: Dataset) -> np.ndarray:
    """Give each usable row a fold, and others -1. Copies share one, and order is ignored."""
    columns = [data.groups, *(data.predictors[j].values for j in data.by_name), data.y]
    frame = pd.DataFrame(dict(enumerate(columns)))[data.known]
    distinct = frame.groupby(list(frame), sort=True, dropna=False).ngroup().to_numpy()
    folds = np.full(data.y.size, -1)
    folds[data.known] = assign_folds(distinct.max() + 1, FOLDS)[distinct]
    return folds


def cross_validate(
    data: Dataset, folds: np.ndarray, estimator: Any, level: float, report: Report = silent
) -> Assessment:
    """Assess each row with a model, column codings included, that was fitted without its fold."""
    answers = np.full((4, data.y.size), np.nan)
    used = np.unique(folds[folds >= 0])
    used = used[: math.ceil(FOLDS * _ENOUGH_ROWS / data.known.sum())] if used.size > 2 else used[:0]
    for done, fold in enumerate(used):
        model = fit_table(data.take((folds != fold) & (folds >= 0)), estimator, lambda _: None)
        held = data.take(folds == fold)
        found = assess(model, Inputs.of(held), held.y, level)
        answers[:, folds == fold] = found.predicted, found.lower, found.upper, found.p_values
        report((done + 1) / used.size)
    return Assessment(data.y, *answers)
