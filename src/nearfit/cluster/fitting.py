"""Learn the top of the partition from a sample, shuffle rows to its regions, and fit them there."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from dask import delayed
from distributed import default_client
from sklearn.base import clone

from nearfit._progress import silent
from nearfit._rows import merge_rows, sample_rows
from nearfit._threads import threads
from nearfit._typing import Floats
from nearfit.cluster.frames import addressed, as_frame, as_table, deliver
from nearfit.cluster.model import ClusterModel
from nearfit.piecewise.estimator import PiecewiseSVR
from nearfit.piecewise.fitting import Plan, fit_region, make_plan
from nearfit.piecewise.growth import MOST_ROWS, Branch
from nearfit.piecewise.model import PiecewiseModel, posterior_rank
from nearfit.piecewise.regions import Region
from nearfit.piecewise.tree import Node
from nearfit.uncertainty.calibration import MOST_ROWS as CALIBRATION_ROWS
from nearfit.uncertainty.calibration import calibrate_kernel
from nearfit.workbench.dataset import Roles, read_dataset, read_weights
from nearfit.workbench.holdout import Linear, cross_validate, deal_folds
from nearfit.workbench.model import GroupModel, Inputs, TableModel, learn_columns, usable_rows

_SAMPLE_ROWS, _SAMPLE_ROWS_PER_REGION = 50_000, 100
_SMALLEST_REGION = 5000


@dataclass(frozen=True)
class Survey:
    """What a sample says about the whole table."""

    reader: TableModel  # Codes the columns; its estimator is not fitted.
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

    Returns
    -------
    ClusterModel
    """
    estimator = PiecewiseSVR() if estimator is None else clone(estimator)
    estimator._validate_params()
    if getattr(estimator, "partition", None) != "auto":
        raise ValueError("Only PiecewiseSVR with partition='auto' can be fitted on a cluster.")
    client, parts = default_client(), as_frame(data).to_delayed()
    sizes = client.gather(client.compute([delayed(len)(part) for part in parts]))
    n, slots = sum(sizes), sum(client.nthreads().values())
    if n == 0:
        raise ValueError("No usable row is left: the table is empty.")
    regions = max(math.ceil(n / region_rows), min(2 * slots, n // _SMALLEST_REGION), 1)
    share = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_REGION * regions) / n
    samples = [delayed(_sample)(part, share, number) for number, part in enumerate(parts)]
    roles = y if isinstance(y, Roles) else Roles(y, x or [], weight=weight)
    survey = client.compute(delayed(_survey)(samples, _opaque(roles), estimator, regions)).result()

    shared, regions = _opaque(survey), len(survey.margins)
    routed = [delayed(_route)(part, number, shared) for number, part in enumerate(parts)]
    arrivals = deliver(routed, 3 + survey.plan.metric.scale.size, regions)
    rank = posterior_rank(n / MOST_ROWS)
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


def _sample(frame: pd.DataFrame, share: float, number: int) -> pd.DataFrame:
    return frame.iloc[sample_rows(len(frame), math.ceil(share * len(frame)), number)]


def _survey(
    samples: list[pd.DataFrame], roles: Roles, estimator: PiecewiseSVR, regions: int
) -> Survey:
    table, values = as_table(pd.concat(samples), 0)
    notes: list[str] = []
    data = read_dataset(replace(table, source="the table's sample"), roles, values, notes.append)
    usable, fill = usable_rows(data)
    if not usable.any():
        raise ValueError(f"No usable row is left: none has {data.target!r} and every predictor.")
    data = data.take(usable)
    group = GroupModel("", learn_columns(data, fill, False, notes.append), estimator, data.by_name)
    X, y, weights, _ = merge_rows(group.encode(Inputs.of(data).values), data.y, data.weights)
    with threads(None):
        plan = make_plan(X, y, weights, *estimator._recipe())
    root = Branch(Region.whole(y.size), None)
    _divide(root, plan.metric.locate(X), regions)
    margins = [leaf.region.margin for leaf in root.leaves()]
    linear = cross_validate(data, deal_folds(data), Linear(), 0.95).scores(data.weights)["rmse"]
    reader = TableModel(data.target, None, [group])
    notes = [f"In a sample: {note}" for note in notes]
    return Survey(reader, roles.weight, plan, root.frozen(count()), margins, notes, linear)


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
    table, values = as_table(frame, number)
    X = survey.reader.groups[0].encode(survey.reader.read(table, values).values)
    y, weights = values.numbers(table, table.find(survey.reader.target)), np.ones(len(X))
    if survey.weight is not None:
        weights = read_weights(table, table.find(survey.weight), values, y)
    rows = np.column_stack([y, weights, X])
    rows = rows[~np.isnan(rows).any(axis=1) & (weights > 0)]
    parts = [addressed([], np.empty((0, 1 + rows.shape[1])))]
    for region, near, excess, _ in survey.tree.reach(survey.plan.metric.locate(rows[:, 2:])):
        parts.append(addressed(np.full(near.size, region), np.column_stack([excess, rows[near]])))
    return pd.concat(parts)


def _fit(frame: pd.DataFrame, number: int, survey: Survey, rank: int) -> PiecewiseModel:
    rows = frame.to_numpy(float)
    X, y, weights, origins = merge_rows(rows[:, 3:], rows[:, 1], rows[:, 2].copy())
    excess = np.empty(y.size)
    excess[origins.row] = rows[:, 0]
    order = np.argsort(excess >= 0, kind="stable")
    region = Region(
        np.arange(y.size), excess[order], int((excess < 0).sum()), survey.margins[number]
    )
    with threads(1):
        model = fit_region(X[order], y[order], weights[order], region, survey.plan, silent)
    return replace(model, rank=rank)


def _summarize(model: PiecewiseModel, most: int) -> tuple[Any, ...]:
    with threads(1):
        sample = model.calibration_sample(most, model.errors)
    return sample, model.y.size, model.weights.sum(), model.weights @ model.errors**2


def _combine(summaries: list[tuple[Any, ...]]) -> tuple[Any, int, float]:
    samples, sizes, masses, squares = zip(*summaries, strict=True)
    with threads(1):
        calibration = calibrate_kernel(*map(np.concatenate, zip(*samples, strict=True)))
    return calibration, sum(sizes), math.sqrt(sum(squares) / sum(masses))
