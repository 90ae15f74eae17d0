"""A fitted model whose regions stay on the workers."""

import os
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

from nearfit._threads import threads
from nearfit._typing import Floats
from nearfit._validation import check_level
from nearfit.cluster.frames import addressed, as_frame, as_table, deliver
from nearfit.io.writer import output_header
from nearfit.piecewise.model import Assembly, PiecewiseModel
from nearfit.piecewise.tree import Node
from nearfit.storage.models import save
from nearfit.svr.tuning.metric import Metric
from nearfit.uncertainty.calibration import Calibration
from nearfit.workbench.model import TableModel

ADDED = "predicted", "lower", "upper"


@dataclass(frozen=True, eq=False)
class ClusterModel:
    """What `nearfit.cluster.fit` returns. It lives as long as its client does.

    Attributes
    ----------
    rows : int
        The distinct rows that were fitted.
    rmse : float
        Of their out-of-sample errors.
    linear_rmse : float or None
        Linear regression's held-out error, on a sample.
    notes : list of str
        What was done to the columns.
    """

    reader: TableModel = field(repr=False)
    metric: Metric = field(repr=False)
    tree: Node = field(repr=False)
    regions: list[Any] = field(repr=False)  # Futures of PiecewiseModel.
    calibration: Calibration = field(repr=False)
    rows: int
    rmse: float
    linear_rmse: float | None
    notes: list[str]

    def predict(self, data: Any, level: float = 0.95) -> dd.DataFrame:
        """Add predictions and their intervals to a table, lazily.

        Rows travel to the regions that answer for them, and the answers travel back.

        Parameters
        ----------
        data : dask.dataframe.DataFrame, or the path of a folder of Parquet files
        level : float, default=0.95

        Returns
        -------
        dask.dataframe.DataFrame
            Every row, in order, with the columns predicted, lower and upper.
        """
        check_level(level)
        frame = as_frame(data)
        self.reader.read(*as_table(frame._meta, 0))  # Names any missing column at once.
        parts, local = frame.to_delayed(), delayed(replace(self, regions=[]), traverse=False)
        questions = [delayed(_ask)(part, number, local) for number, part in enumerate(parts)]
        arrivals = deliver(questions, 3 + self.metric.scale.size, len(self.regions))
        answers = [delayed(_answer)(*pair) for pair in zip(arrivals, self.regions, strict=True)]
        finished = [
            delayed(_finish)(part, number, sums, local, level)
            for number, (part, sums) in enumerate(
                zip(parts, deliver(answers, 4, len(parts)), strict=True)
            )
        ]
        return dd.from_delayed(finished, meta=with_band(frame._meta, np.empty((3, 0))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an ordinary model file, fetching one region at a time.

        Parameters
        ----------
        path : str or path-like
        """
        (group,) = self.reader.groups
        regions: Any = (future.result() for future in self.regions)
        estimator = copy(group.estimator)
        estimator._models, estimator._flat = [Assembly(self.tree, regions, self.calibration)], True
        estimator.n_features_in_ = self.metric.scale.size
        save(replace(self.reader, groups=[replace(group, estimator=estimator)]), path)


def with_band(frame: pd.DataFrame, band: Floats) -> pd.DataFrame:
    """Return the frame with the three added columns."""
    names = output_header(as_table(frame, 0)[0], dict.fromkeys(ADDED))[-3:]
    return frame.assign(**dict(zip(names, band, strict=True)))


def _features(frame: pd.DataFrame, number: int, model: ClusterModel) -> tuple[Floats, np.ndarray]:
    X = model.reader.groups[0].encode(model.reader.read(*as_table(frame, number)).values)
    rows = np.flatnonzero(~np.isnan(X).any(axis=1))
    return X[rows], rows


def _ask(frame: pd.DataFrame, number: int, model: ClusterModel) -> pd.DataFrame:
    # Columns: the partition and place to answer to, the excess in the region, and the point.
    points = model.metric.locate(_features(frame, number, model)[0])
    parts = [addressed([], np.empty((0, 3 + points.shape[1])))]
    for region, near, excess, _ in model.tree.reach(points):
        numbers = np.column_stack([np.full(near.size, number), near, excess, points[near]])
        parts.append(addressed(np.full(near.size, region), numbers))
    return pd.concat(parts)


def _answer(questions: pd.DataFrame, region: PiecewiseModel) -> pd.DataFrame:
    rows = questions.to_numpy(float)
    with threads(1):
        values, weights = region.weighted_sums(rows[:, 3:], region.cell_values, rows[:, 2])
        variances, _ = region.weighted_sums(rows[:, 3:], region.cell_variances, rows[:, 2])
    return addressed(rows[:, 0], np.column_stack([rows[:, 1], weights, values, variances]))


def _finish(
    frame: pd.DataFrame, number: int, answers: pd.DataFrame, model: ClusterModel, level: float
) -> pd.DataFrame:
    (X, rows), (places, *parts) = _features(frame, number, model), answers.to_numpy(float).T
    weights, values, variances = (
        np.bincount(places.astype(int), part, rows.size) for part in parts
    )
    fitted = values / weights
    forecast = model.calibration.kernel_forecast(X, fitted, variances / weights)
    band = np.full((3, len(frame)), np.nan)
    band[0, rows], band[1:, rows] = fitted, forecast.interval(level, "prediction").T
    return with_band(frame, band)


def predict_everywhere(model: Any, frame: dd.DataFrame, level: float) -> dd.DataFrame:
    """Add the band of a `TableModel` that is small enough for every worker to hold."""
    parts = [delayed(_predict)(model, part, i, level) for i, part in enumerate(frame.to_delayed())]
    return dd.from_delayed(parts, meta=with_band(frame._meta, np.empty((3, 0))))


def _predict(model: TableModel, frame: pd.DataFrame, number: int, level: float) -> pd.DataFrame:
    return with_band(frame, model.band(model.read(*as_table(frame, number)), level, "prediction"))
