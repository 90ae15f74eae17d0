"""A fitted model whose regions stay on the workers."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats
from nearfit.calibration.calibration import Calibration
from nearfit.cluster.frames import addressed, as_frame, deliver
from nearfit.io.table import Table
from nearfit.io.writer import output_header
from nearfit.piecewise.model import Assembly, PiecewiseModel
from nearfit.piecewise.tree import Node
from nearfit.storage.models import save
from nearfit.svr.tuning.metric import Metric
from nearfit.table.arguments import check_level
from nearfit.table.imputation import Imputed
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
        self.reader.read(frame._meta, with_target=False)  # Names any missing column at once.
        parts = frame.to_delayed()
        local = delayed(replace(self, regions=[]), traverse=False)
        questions = [delayed(_ask)(part, number, local) for number, part in enumerate(parts)]
        arrivals = deliver(questions, 3 + self.metric.scale.size, len(self.regions))
        answers = [delayed(_answer)(*pair) for pair in zip(arrivals, self.regions, strict=True)]
        finished = [
            delayed(_finish)(part, sums, local, level)
            for part, sums in zip(parts, deliver(answers, 4, len(parts)), strict=True)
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
        fit = replace(
            group.estimator.fits_[0], model=Assembly(self.tree, regions, self.calibration)
        )
        estimator = group.estimator.with_fits([fit])
        save(replace(self.reader, groups=[replace(group, estimator=estimator)]), path)


def with_band(frame: pd.DataFrame, band: Floats) -> pd.DataFrame:
    """Return the frame with the three added columns."""
    names = output_header(Table.from_frame(frame), dict.fromkeys(ADDED))[-3:]
    return frame.assign(**dict(zip(names, band, strict=True)))


def _features(frame: pd.DataFrame, model: ClusterModel) -> Imputed:
    (fit,) = model.reader.groups[0].estimator.fits_
    return fit.complete(fit.encoder.encode(model.reader.read(frame, with_target=False).inputs))


def _ask(frame: pd.DataFrame, number: int, model: ClusterModel) -> pd.DataFrame:
    # Columns: the partition and place to answer to, the excess in the region, and the point.
    points = model.metric.locate(_features(frame, model).X)
    parts = [addressed([], np.empty((0, 3 + points.shape[1])))]
    for region, near, excess, _ in model.tree.reach(points):
        numbers = np.column_stack([np.full(near.size, number), near, excess, points[near]])
        parts.append(addressed(np.full(near.size, region), numbers))
    return pd.concat(parts)


def _answer(questions: pd.DataFrame, region: PiecewiseModel) -> pd.DataFrame:
    rows = questions.to_numpy(float)
    with threads(1):
        view = region.main
        values, weights = view.weighted_sums(rows[:, 3:], view.cell_values, rows[:, 2])
        variances, _ = view.weighted_sums(rows[:, 3:], view.cell_variances, rows[:, 2])
    return addressed(rows[:, 0], np.column_stack([rows[:, 1], weights, values, variances]))


def _finish(
    frame: pd.DataFrame, answers: pd.DataFrame, model: ClusterModel, level: float
) -> pd.DataFrame:
    rows = _features(frame, model)
    places, *parts = answers.to_numpy(float).T
    weights, values, variances = (np.bincount(places.astype(int), p, len(rows.X)) for p in parts)
    own = slice(rows.size)
    fitted = values / weights
    spread = variances / weights
    found = model.calibration.kernel_distribution(rows.X[own], fitted[own], spread[own])
    found = model.reader.groups[0].estimator.fits_[0].finish(rows, found, fitted[rows.size :])
    return with_band(frame, np.vstack([found.value, found.interval(level).T]))
