"""Learn the top of the partition from a sample, shuffle rows to its regions, and fit them there."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed
from distributed import default_client
from sklearn.base import clone

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.ties import merge_rows
from nearfit.calibration.bounds import natural_bounds
from nearfit.calibration.calibration import Calibration, HeldOut, calibrate
from nearfit.cluster.frames import addressed, as_frame, deliver
from nearfit.cluster.model import ClusterModel, Reader
from nearfit.models.base import check_width
from nearfit.models.linear import LinearRegressor
from nearfit.models.piecewise import PiecewiseSVR, piecewise_options
from nearfit.piecewise.blend import RegionFit
from nearfit.piecewise.component import posterior_rank
from nearfit.piecewise.growth import CELL_ROWS, Branch
from nearfit.piecewise.options import Options
from nearfit.piecewise.partition import Geometry, learn_geometry, solve_partition, tune_partition
from nearfit.piecewise.regions import Region
from nearfit.piecewise.stages import held_out
from nearfit.piecewise.tree import Node
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Coding, learn_encoder
from nearfit.table.imputation import pick_donors
from nearfit.table.parser import Parser
from nearfit.validation.schemes import at_random
from nearfit.workbench.holdout import cross_validate
from nearfit.workbench.notes import coding_notes
from nearfit.workbench.reading import read_dataset, read_weights
from nearfit.workbench.roles import (
    Roles,
    as_dataframe,
    listed_missing,
    one_name,
    several_names,
)
from nearfit.workbench.signature import Signature
from nearfit.workbench.trials import would_hold_out_stretches

# A larger sample cuts more even regions, and smaller regions have more seams; `scale` suite.
_SAMPLE_ROWS_PER_REGION = 100
_SMALLEST_REGION = 5000


@dataclass(frozen=True)
class Survey:
    """What a sample says about the whole table."""

    reader: Reader
    share: float  # Of each partition's rows, that the sample took.
    coded: Ints  # The features that are a category's effect on y,
    codes: list[Floats]  # and their values, without its own y, for each row of the sample.
    weight: str | None
    options: Options
    geometry: Geometry
    tree: Node
    margins: list[float]
    notes: list[str]
    linear_rmse: float | None


def fit(
    data: Any,
    y: str | Roles | None = None,
    x: list[str] | None = None,
    weight: str | None = None,
    estimator: PiecewiseSVR | None = None,
    region_rows: int = 200_000,
    *,
    time: str | None = "auto",
    missing: Any = (),
    ignore: Any = None,
) -> ClusterModel:
    """Fit a PiecewiseSVR on the workers of Dask's current client.

    No rows but a sample for calibration are ever gathered, and that on a worker. If a worker is
    lost, Dask recomputes its part from `data`.

    Parameters
    ----------
    data : dask.dataframe.DataFrame, or the path of a folder of Parquet files
        Dates, text and missing values are read as by ``nearfit fit``, as far as a sample shows.
    y : str, optional
        The target; by default the last column.
    x : list of str, optional
        The predictors; by default the other columns.
    weight : str, optional
        The column of the rows' weights.
    estimator : PiecewiseSVR, optional
        For its `loss` and `preselect`.
    region_rows : int, default=200_000
        The rows that one task fits, which bounds a worker's memory.
    time : "auto" or None, default="auto"
        This route fits independent rows alone, so it refuses a table that `nearfit.fit` would take
        for a record in time. None says that the rows are independent.
    missing, ignore : optional
        As in `nearfit.fit`.

    Returns
    -------
    ClusterModel
    """
    estimator = PiecewiseSVR() if estimator is None else clone(estimator)
    if getattr(estimator, "partition", None) != "auto":
        raise ValueError("Only PiecewiseSVR with partition='auto' can be fitted on a cluster.")
    piecewise_options(estimator)  # Checks the parameters before any work.
    client = default_client()
    parts = as_frame(data).to_delayed()
    sizes = client.gather(client.compute([delayed(len)(part) for part in parts]))
    n = sum(sizes)
    slots = sum(client.nthreads().values())
    if n == 0:
        raise ValueError("No usable row is left: the table is empty.")
    regions = max(math.ceil(n / region_rows), min(2 * slots, n // _SMALLEST_REGION), 1)
    share = max(LARGE_SAMPLE, _SAMPLE_ROWS_PER_REGION * regions) / n
    samples = [delayed(_sample)(part, share, number) for number, part in enumerate(parts)]
    roles = (
        y
        if isinstance(y, Roles)
        else Roles(
            y=one_name(y, "y"),
            x=several_names(x, "x", None),
            weight=one_name(weight, "weight"),
            ignore=several_names(ignore, "ignore", None),
            time=time,
            missing=listed_missing(missing),
        )
    )
    survey = client.compute(
        delayed(_survey)(samples, _opaque(roles), estimator, regions, share)
    ).result()

    shared = _opaque(survey)
    regions = len(survey.margins)
    routed = [delayed(_route)(part, number, shared) for number, part in enumerate(parts)]
    arrivals = deliver(routed, 3 + survey.geometry.metric.scale.size, regions)
    rank = posterior_rank(n / CELL_ROWS)
    models = client.compute(
        [delayed(_fit)(rows, i, shared, rank) for i, rows in enumerate(arrivals)]
    )
    size = math.ceil(LARGE_SAMPLE / regions)
    summaries = [client.submit(_summarize, model, size) for model in models]
    calibration, totals = client.submit(_combine, summaries).result()
    return ClusterModel(
        reader=survey.reader,
        estimator=estimator,
        metric=survey.geometry.metric,
        tree=survey.tree,
        regions=models,
        calibration=calibration,
        rows=totals.rows,
        rmse=totals.rmse,
        linear_rmse=survey.linear_rmse,
        notes=survey.notes,
    )


def _opaque(value: object) -> Any:
    return delayed(value, traverse=False)  # Or Dask would take the dataclass apart.


def _sampled(n: int, share: float, number: int) -> Ints:
    return sample_rows(n, math.ceil(share * n), number)


def _sample(frame: pd.DataFrame, share: float, number: int) -> pd.DataFrame:
    return frame.iloc[_sampled(len(frame), share, number)]


def _survey(
    samples: list[pd.DataFrame], roles: Roles, estimator: PiecewiseSVR, regions: int, share: float
) -> Survey:
    data = read_dataset(pd.concat(samples), roles)
    with threads(None):
        _refuse_record(data, estimator)
        weights = data.weights * data.usable
        encoder, rows = learn_encoder(data.inputs, np.nan_to_num(data.y), weights, None, Coding())
        coded = np.flatnonzero((rows.X != encoder.encode(data.inputs).X).any(axis=0))
        codes = np.split(rows.X[:, coded], np.cumsum([len(sample) for sample in samples])[:-1])
        rows, _ = merge_rows(rows)
        options = piecewise_options(estimator)
        geometry = learn_geometry(rows, options, rounds=2)
        linear = cross_validate(data, at_random(data), LinearRegressor(), 0.95)
    root = Branch(Region.whole(len(rows)), None)
    _divide(root, geometry.metric.locate(rows.X), regions)
    margins = [leaf.region.margin for leaf in root.leaves()]
    reader = Reader(
        Signature.of(data, roles), encoder, pick_donors(rows.X), natural_bounds(rows, clips=True)
    )
    notes = [f"In a sample: {note}" for note in data.notes + coding_notes(data, encoder.columns)]
    rmse = linear.score("linear", data.weights).rmse
    tree = root.frozen(count())
    return Survey(
        reader, share, coded, codes, roles.weight, options, geometry, tree, margins, notes, rmse
    )


def _refuse_record(data: Dataset, estimator: PiecewiseSVR) -> None:
    # Leave-one-out errors would promise far too much.
    check_width(estimator, len(data.inputs.kinds))
    if data.times is not None:
        reason = "The rows are a record in time"
    elif would_hold_out_stretches(data, estimator):
        reason = "Neighbouring rows share their errors, as in a record"
    else:
        return
    raise ValueError(
        f"{reason}, which a cluster cannot fit or score on later rows. Fit the table on one "
        'machine; or if new rows will fall between these, give `time="none"`.'
    )


def _divide(branch: Branch, points: Floats, regions: int) -> None:
    if regions > 1:
        branch.cut = branch.region.cut_across(points, regions // 2 / regions)
    if branch.cut is not None:
        branch.children = [Branch(side, None) for side in branch.region.split(points, branch.cut)]
        for child, share in zip(
            branch.children, (regions // 2, regions - regions // 2), strict=True
        ):
            _divide(child, points, share)


def _route(frame: pd.DataFrame, number: int, survey: Survey) -> pd.DataFrame:
    # Columns: the excess in the destination, y, the weight, and the features.
    reader = survey.reader
    data = reader.read(frame)
    weights = read_weights(
        as_dataframe(frame), survey.weight, data.y, Parser(reader.signature.missing)
    )
    X = reader.features(data).X[: len(frame)]
    X[np.ix_(_sampled(len(frame), survey.share, number), survey.coded)] = survey.codes[number]
    rows = np.column_stack([data.y, weights, X])[data.usable & (weights > 0)]
    parts = [addressed([], np.empty((0, 1 + rows.shape[1])))]
    for region, near, excess, _ in survey.tree.route(survey.geometry.metric.locate(rows[:, 2:])):
        parts.append(addressed(np.full(near.size, region), np.column_stack([excess, rows[near]])))
    return pd.concat(parts)


def _fit(frame: pd.DataFrame, number: int, survey: Survey, rank: int) -> tuple[RegionFit, Floats]:
    # Also returns the held-out residuals of the region's own rows.
    columns = frame.to_numpy(float)
    rows, origins = merge_rows(Training(columns[:, 3:], columns[:, 1], columns[:, 2].copy()))
    excess = np.empty(len(rows))
    excess[origins.row] = columns[:, 0]
    order = np.argsort(excess >= 0, kind="stable")
    size = int((excess < 0).sum())
    region = Region(np.arange(len(rows)), excess[order], size, survey.margins[number])
    with threads(1):
        if survey.options.loss != "squared":
            rows = replace(rows, y=without_typos(survey.geometry.metric.locate(rows.X), rows.y))
        rows = rows.take(order)
        partition = tune_partition(rows, survey.geometry, survey.options, region=region)
        component = replace(solve_partition(rows, partition, excess=region.excess), rank=rank)
    errors = partition.errors_by_cell(partition.residuals)
    return RegionFit(component, errors, rows.take(slice(size))), partition.residuals


class _Summary(NamedTuple):
    held_out: HeldOut
    rows: int
    weight: float
    squares: float


class Totals(NamedTuple):
    """The distinct rows of all regions, and their held-out error."""

    rows: int
    rmse: float


def _summarize(fitted: tuple[RegionFit, Floats], size: int) -> _Summary:
    region, residuals = fitted
    rows = region.rows
    with threads(1):
        sample = held_out(rows, np.arange(len(rows)), residuals, region.component, size)
    return _Summary(sample, len(rows), rows.weights.sum(), rows.weights @ residuals**2)


def _combine(summaries: list[_Summary]) -> tuple[Calibration, Totals]:
    samples, rows, weights, squares = zip(*summaries, strict=True)
    columns = zip(
        *((s.features, s.predicted, s.residuals, s.variances) for s in samples), strict=True
    )
    features, predicted, residuals, variances = map(np.concatenate, columns)
    pooled = HeldOut(features, predicted, residuals, variances)
    with threads(1):
        return calibrate(pooled), Totals(sum(rows), math.sqrt(sum(squares) / sum(weights)))
