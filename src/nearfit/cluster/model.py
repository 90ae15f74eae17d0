"""A fitted model whose regions stay on the workers."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.bounds import Bounds
from nearfit.calibration.calibration import BayesianErrors, Calibration
from nearfit.cluster.frames import addressed, as_frame, deliver
from nearfit.io.table import Table
from nearfit.io.writer import output_header
from nearfit.models.base import with_fits
from nearfit.models.fit import Fit, with_imputation
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.models.selection import Selection
from nearfit.piecewise.blend import Blend, Regions
from nearfit.piecewise.component import Component
from nearfit.storage.models import save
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


class RegionFit(NamedTuple):
    """One region of one view."""

    component: Component
    cell_errors: Floats
    sizes: Ints  # The distinct rows that each cell owns.
    numbers: Ints  # In the table, of the rows in or near it,
    roles: Ints  # and their roles.


class Shown(NamedTuple):
    """A few rows for pictures, with their numbers in the table."""

    X: Floats
    y: Floats
    numbers: Ints


@dataclass(frozen=True, eq=False)
class ClusterModel:
    """What `nearfit.cluster.fit` returns. It lives as long as its client does.

    Attributes
    ----------
    rows : int
        The distinct rows that were fitted.
    rmse : float
        Of the out-of-sample errors, at a sample of them.
    linear_rmse : float or None
        Linear regression's held-out error, on a sample.
    notes : list of str
        What was done to the columns.
    """

    reader: Reader = field(repr=False)
    estimator: PiecewiseSVR = field(repr=False)
    blend: Blend = field(repr=False)  # Its components have no cells, and their leaves are regions.
    regions: list[list[Any]] = field(repr=False)  # For each component, futures of `RegionFit`.
    calibration: Calibration = field(repr=False)
    shown: Shown = field(repr=False)
    given: int = field(repr=False)  # All of the table's rows.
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
        read = [delayed(_features)(part, local) for part in parts]
        sums = []
        for which, regions in enumerate(self.regions):
            questions = [delayed(_ask)(rows, i, which, local) for i, rows in enumerate(read)]
            width = 3 + self.blend.components[which].metric.scale.size
            answers = [
                delayed(_answer)(asked, region, which == 0)
                for asked, region in zip(
                    deliver(questions, width, len(regions)), regions, strict=True
                )
            ]
            sums.append(deliver(answers, 4, len(parts)))
        finished = [
            delayed(_finish)(part, rows, answers, local, level)
            for part, rows, *answers in zip(parts, read, *sums, strict=True)
        ]
        return dd.from_delayed(finished, meta=with_band(frame._meta, np.empty((3, 0))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an ordinary model file, fetching one region at a time.

        Parameters
        ----------
        path : str or path-like
        """
        reader = self.reader
        roles: Any = np.zeros(self.given, np.int8)
        facts = []
        for which, regions in enumerate(self.regions):
            for future in regions:
                *own, numbers, theirs = future.client.submit(_facts, future).result()
                roles[numbers] = np.maximum(roles[numbers], theirs)
                facts += [own] * (which == 0)
        errors, sizes = map(np.concatenate, zip(*facts, strict=True))
        components: Any = [
            Regions(top.tree, cast(Any, (future.result().component for future in regions)))
            for top, regions in zip(self.blend.components, self.regions, strict=True)
        ]
        fit = Fit(
            reader.encoder,
            reader.donors,
            replace(self.blend, components=components, cell_errors=errors),
            reader.bounds,
            BayesianErrors(self.calibration),
            kept=Selection(roles, sizes, self.shown.X, self.shown.y, roles[self.shown.numbers]),
        )
        group = GroupModel("", with_fits(self.estimator, [fit]))
        save(TableModel(reader.signature, [group], self.notes), path)


def with_band(frame: pd.DataFrame, band: Floats) -> pd.DataFrame:
    """Return the frame with the three added columns."""
    names = output_header(Table.from_frame(frame), dict.fromkeys(ADDED))[-3:]
    return frame.assign(**dict(zip(names, band, strict=True)))


def _facts(fit: RegionFit) -> tuple[Floats, Ints, Ints, Ints]:
    return fit.cell_errors, fit.sizes, fit.numbers, fit.roles


def _features(frame: pd.DataFrame, model: ClusterModel) -> Imputed:
    return model.reader.features(model.reader.read(frame, with_target=False))


def _ask(rows: Imputed, number: int, which: int, model: ClusterModel) -> pd.DataFrame:
    # Columns: the partition and place to answer to, the excess in the region, and the point.
    top = model.blend.components[which]
    X, trend = model.blend.with_trend(rows.X)
    points = top.metric.locate(top.inputs(X, top.own_trend(X, trend)))
    parts = [addressed([], np.empty((0, 3 + points.shape[1])))]
    for region, near, excess in top.tree.route(points):
        numbers = np.column_stack([np.full(near.size, number), near, excess, points[near]])
        parts.append(addressed(np.full(near.size, region), numbers))
    return pd.concat(parts)


def _answer(questions: pd.DataFrame, fit: RegionFit, is_main: bool) -> pd.DataFrame:
    rows = questions.to_numpy(float)
    component = fit.component
    variances = np.zeros(len(rows))
    with threads(1):
        points = np.ascontiguousarray(rows[:, 3:])
        values, weights = component.weighted_sums(points, component.cell_values, rows[:, 2])
        if is_main:
            variances, _ = component.weighted_sums(points, component.cell_variances, rows[:, 2])
    return addressed(rows[:, 0], np.column_stack([rows[:, 1], weights, values, variances]))


def _finish(
    frame: pd.DataFrame,
    rows: Imputed,
    answers: list[pd.DataFrame],
    model: ClusterModel,
    level: float,
) -> pd.DataFrame:
    X, trend = model.blend.with_trend(rows.X)
    fitted = model.blend.trend_weight * trend
    variance = np.zeros(trend.size)
    for top, sums in zip(model.blend.components, answers, strict=True):
        places, *parts = sums.to_numpy(float).T
        weights, values, variances = (np.bincount(places.astype(int), p, trend.size) for p in parts)
        fitted += top.weight * top.output(top.own_trend(X, trend) + values / weights)
        variance += variances / weights
    given = slice(rows.size)
    distribution = model.calibration.from_variances(rows.X[given], fitted[given], variance[given])
    distribution = with_imputation(distribution, rows, fitted[rows.size :], model.reader.bounds)
    return with_band(frame, np.vstack([distribution.value, distribution.interval(level).T]))
