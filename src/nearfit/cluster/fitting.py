"""Learn the top of the partition from a sample, shuffle rows to its regions, and fit them there."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from dask import delayed
from distributed import default_client
from sklearn.base import clone

from nearfit._runtime.progress import silent
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Training
from nearfit._stats.sampling import sample_rows
from nearfit._stats.ties import merge_rows
from nearfit.calibration.calibration import MAX_ROWS as CALIBRATION_ROWS
from nearfit.calibration.calibration import calibrate_kernel
from nearfit.cluster.frames import addressed, as_frame, deliver
from nearfit.cluster.model import ClusterModel
from nearfit.models.base import Fit
from nearfit.models.linear import LinearRegressor
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.piecewise.growth import MAX_ROWS, Branch
from nearfit.piecewise.model import PiecewiseModel
from nearfit.piecewise.regions import Region
from nearfit.piecewise.training import Plan, fit_region, make_plan
from nearfit.piecewise.tree import Node
from nearfit.piecewise.view import posterior_rank
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Coding, learn_encoder
from nearfit.table.imputation import pick_donors
from nearfit.workbench.holdout import cross_validate, deal
from nearfit.workbench.inputs import predictors_of
from nearfit.workbench.model import TableModel
from nearfit.workbench.notes import coding_notes
from nearfit.workbench.parts import GroupModel
from nearfit.workbench.reading import read_dataset, read_weights
from nearfit.workbench.roles import (
    Roles,
    as_dataframe,
    listed_missing,
    one_name,
    several_names,
    split_missing,
)
from nearfit.workbench.validation import would_hold_out_stretches

_SAMPLE_ROWS = 50_000
_SAMPLE_ROWS_PER_REGION = 100
_SMALLEST_REGION = 5000


@dataclass(frozen=True)
class Survey:
    """What a sample says about the whole table."""

    reader: TableModel  # Codes the columns; its one fit has no model yet.
    share: float  # Of each partition's rows, that the sample took.
    coded: Ints  # The features that are a category's effect on y,
    codes: list[Floats]  # and their values, without its own y, for each row of the sample.
    weight: str | None
    plan: Plan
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
        Dates, text and gaps are treated as by ``nearfit fit``, as far as a sample shows them.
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
    estimator.settings()  # Checks the parameters before any work.
    client = default_client()
    parts = as_frame(data).to_delayed()
    sizes = client.gather(client.compute([delayed(len)(part) for part in parts]))
    n = sum(sizes)
    slots = sum(client.nthreads().values())
    if n == 0:
        raise ValueError("No usable row is left: the table is empty.")
    regions = max(math.ceil(n / region_rows), min(2 * slots, n // _SMALLEST_REGION), 1)
    share = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_REGION * regions) / n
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
    arrivals = deliver(routed, 3 + survey.plan.metric.scale.size, regions)
    rank = posterior_rank(n / MAX_ROWS)
    models = client.compute(
        [delayed(_fit)(rows, i, shared, rank) for i, rows in enumerate(arrivals)]
    )
    most = math.ceil(CALIBRATION_ROWS / regions)
    summaries = [client.submit(_summarize, model, most) for model in models]
    calibration, rows, rmse = client.submit(_combine, summaries).result()
    return ClusterModel(
        survey.reader,
        survey.plan.metric,
        survey.tree,
        models,
        calibration,
        rows,
        rmse,
        survey.linear_rmse,
        survey.notes,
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
        plan = make_plan(rows, estimator.settings())
        linear = cross_validate(data, deal(data), LinearRegressor(), 0.95)
    root = Branch(Region.whole(len(rows)), None)
    _divide(root, plan.metric.locate(rows.X), regions)
    margins = [leaf.region.margin for leaf in root.leaves()]
    shell: Any = Fit(encoder, None, pick_donors(rows.X))  # type: ignore[type-var]
    notes = [f"In a sample: {note}" for note in data.notes + coding_notes(data, encoder.columns)]
    groups = [GroupModel("", estimator.with_fits([estimator.bounded(shell, rows)]))]
    reader = TableModel(
        data.target,
        None,
        predictors_of(data),
        groups,
        notes,
    )
    reader.target_codes = data.codes.get(data.target, [])
    reader.missing, reader.finds_codes = split_missing(roles.missing)
    rmse = linear.score("linear", data.weights).rmse
    tree = root.frozen(count())
    return Survey(reader, share, coded, codes, roles.weight, plan, tree, margins, notes, rmse)


def _refuse_record(data: Dataset, estimator: PiecewiseSVR) -> None:
    # Leave-one-out errors would promise far too much.
    estimator._check_width(len(data.inputs.kinds))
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
    data = survey.reader.read(frame)
    (fit,) = survey.reader.groups[0].estimator.fits_
    weights = read_weights(as_dataframe(frame), survey.weight, data.y, survey.reader.parser())
    X = fit.complete(fit.encoder.encode(data.inputs)).X[: len(frame)]
    X[np.ix_(_sampled(len(frame), survey.share, number), survey.coded)] = survey.codes[number]
    rows = np.column_stack([data.y, weights, X])[data.usable & (weights > 0)]
    parts = [addressed([], np.empty((0, 1 + rows.shape[1])))]
    for region, near, excess, _ in survey.tree.reach(survey.plan.metric.locate(rows[:, 2:])):
        parts.append(addressed(np.full(near.size, region), np.column_stack([excess, rows[near]])))
    return pd.concat(parts)


def _fit(frame: pd.DataFrame, number: int, survey: Survey, rank: int) -> PiecewiseModel:
    rows = frame.to_numpy(float)
    data, origins = merge_rows(Training(rows[:, 3:], rows[:, 1], rows[:, 2].copy()))
    excess = np.empty(len(data))
    excess[origins.row] = rows[:, 0]
    order = np.argsort(excess >= 0, kind="stable")
    region = Region(
        np.arange(len(data)), excess[order], int((excess < 0).sum()), survey.margins[number]
    )
    with threads(1):
        if survey.plan.settings.loss != "squared":
            data = replace(data, y=without_typos(survey.plan.metric.locate(data.X), data.y))
        model = fit_region(data.take(order), region, survey.plan, silent)
    model.main.rank = rank
    return model


def _summarize(model: PiecewiseModel, most: int) -> tuple[Any, ...]:
    with threads(1):
        sample = model.calibration_sample(most)[:4]
    return sample, model.y.size, model.weights.sum(), model.weights @ model.errors**2


def _combine(summaries: list[tuple[Any, ...]]) -> tuple[Any, int, float]:
    samples, sizes, masses, squares = zip(*summaries, strict=True)
    with threads(1):
        calibration = calibrate_kernel(*map(np.concatenate, zip(*samples, strict=True)))
    return calibration, sum(sizes), math.sqrt(sum(squares) / sum(masses))
