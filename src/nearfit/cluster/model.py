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
from nearfit.calibration.bounds import Bounds
from nearfit.calibration.calibration import BayesianErrors, Calibration
from nearfit.cluster.frames import addressed, as_frame, deliver
from nearfit.io.table import Table
from nearfit.io.writer import output_header
from nearfit.models.base import with_fits
from nearfit.models.fit import Fit, with_imputation
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.piecewise.blend import RegionFit, Regions
from nearfit.piecewise.tree import Node
from nearfit.storage.models import save
from nearfit.svr.tuning.metric import Metric
from nearfit.table.arguments import check_level
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Encoder
from nearfit.table.imputation import Imputed, impute
from nearfit.workbench.model import TableModel
from nearfit.workbench.parts import GroupModel
from nearfit.workbench.signature import Signature

ADDED = "predicted", "lower", "upper"


@dataclass(frozen=True)
class Reader:
    """How a partition becomes features, and the bounds of its answers."""

    signature: Signature
    encoder: Encoder
    donors: Floats
    bounds: Bounds

    def read(self, frame: pd.DataFrame, with_target: bool = True) -> Dataset:
        return self.signature.read(frame, [self.encoder.columns], with_target)

    def features(self, data: Dataset) -> Imputed:
        return impute(self.encoder.encode(data.inputs), self.donors)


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

    reader: Reader = field(repr=False)
    estimator: PiecewiseSVR = field(repr=False)
    metric: Metric = field(repr=False)
    tree: Node = field(repr=False)
    regions: list[Any] = field(repr=False)  # Futures of a `RegionFit` and its residuals.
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
        regions: Any = (future.result()[0] for future in self.regions)
        reader = self.reader
        predictor: Any = Regions(self.tree, regions)
        fit = Fit(
            reader.encoder,
            reader.donors,
            predictor,
            reader.bounds,
            BayesianErrors(self.calibration),
        )
        group = GroupModel("", with_fits(self.estimator, [fit]))
        save(TableModel(reader.signature, [group], self.notes), path)


def with_band(frame: pd.DataFrame, band: Floats) -> pd.DataFrame:
    """Return the frame with the three added columns."""
    names = output_header(Table.from_frame(frame), dict.fromkeys(ADDED))[-3:]
    return frame.assign(**dict(zip(names, band, strict=True)))


def _ask(frame: pd.DataFrame, number: int, model: ClusterModel) -> pd.DataFrame:
    # Columns: the partition and place to answer to, the excess in the region, and the point.
    points = model.metric.locate(
        model.reader.features(model.reader.read(frame, with_target=False)).X
    )
    parts = [addressed([], np.empty((0, 3 + points.shape[1])))]
    for region, near, excess, _ in model.tree.route(points):
        numbers = np.column_stack([np.full(near.size, number), near, excess, points[near]])
        parts.append(addressed(np.full(near.size, region), numbers))
    return pd.concat(parts)


def _answer(questions: pd.DataFrame, fitted: tuple[RegionFit, Floats]) -> pd.DataFrame:
    rows = questions.to_numpy(float)
    with threads(1):
        component = fitted[0].component
        values, weights = component.weighted_sums(rows[:, 3:], component.cell_values, rows[:, 2])
        variances, _ = component.weighted_sums(rows[:, 3:], component.cell_variances, rows[:, 2])
    return addressed(rows[:, 0], np.column_stack([rows[:, 1], weights, values, variances]))


def _finish(
    frame: pd.DataFrame, answers: pd.DataFrame, model: ClusterModel, level: float
) -> pd.DataFrame:
    rows = model.reader.features(model.reader.read(frame, with_target=False))
    places, *parts = answers.to_numpy(float).T
    weights, values, variances = (np.bincount(places.astype(int), p, len(rows.X)) for p in parts)
    given = slice(rows.size)
    fitted = values / weights
    variance = variances / weights
    distribution = model.calibration.from_variances(rows.X[given], fitted[given], variance[given])
    distribution = with_imputation(distribution, rows, fitted[rows.size :], model.reader.bounds)
    return with_band(frame, np.vstack([distribution.value, distribution.interval(level).T]))
