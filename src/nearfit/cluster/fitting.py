"""Survey a sample, shuffle rows to each view's regions, fit them there, and blend the views."""

from __future__ import annotations

import math
from dataclasses import replace
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd
from dask import delayed
from distributed import default_client
from sklearn.base import clone

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Ints
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.calibration.calibration import Calibration, HeldOut, calibrate
from nearfit.cluster.frames import as_frame, deliver
from nearfit.cluster.model import ClusterModel, RegionFit, Shown
from nearfit.cluster.regions import FEATURES, Residuals, encode, fit_region, route
from nearfit.cluster.survey import Sample, Sampler, Survey, survey_sample
from nearfit.models.parameters import check_parameters
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.piecewise.blend import Blend
from nearfit.piecewise.component import Component, LogLink, posterior_rank
from nearfit.piecewise.partition import GEOMETRY_ROWS
from nearfit.piecewise.stacking import Stack, stack
from nearfit.piecewise.stages import held_out
from nearfit.table.imputation import rows_to_keep
from nearfit.workbench.roles import Roles, listed_missing, one_name, several_names

# A larger sample cuts more even regions, and smaller regions have more seams; `scale` suite.
_SAMPLE_ROWS_PER_REGION = 100
_SMALLEST_REGION = 5000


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

    No rows but a sample are ever gathered, and that on a worker. If a worker is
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
    check_parameters(estimator)
    client = default_client()
    parts = as_frame(data).to_delayed()
    sizes = client.gather(client.compute([delayed(len)(part) for part in parts]))
    n = sum(sizes)
    slots = sum(client.nthreads().values())
    if n == 0:
        raise ValueError("No usable row is left: the table is empty.")
    regions = max(math.ceil(n / region_rows), min(2 * slots, n // _SMALLEST_REGION), 1)
    size = max(LARGE_SAMPLE, min(GEOMETRY_ROWS, region_rows), _SAMPLE_ROWS_PER_REGION * regions)
    sampler = Sampler(size / n, np.cumsum([0, *sizes]))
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
    shared = _opaque(sampler)
    samples = [delayed(_sample)(part, number, shared) for number, part in enumerate(parts)]
    surveyed = client.compute(
        delayed(survey_sample)(samples, shared, _opaque(roles), estimator, regions)
    )
    return _fit_views(client, parts, surveyed, estimator)


def _fit_views(
    client: Any, parts: list[Any], surveyed: Any, estimator: PiecewiseSVR
) -> ClusterModel:
    survey: Survey = client.submit(getitem, surveyed, 0).result()
    shared = delayed(getitem)(surveyed, 0)
    encoded = [delayed(encode)(part, number, shared) for number, part in enumerate(parts)]
    tasks = []
    for which, layout in enumerate(survey.layouts):
        routed = [delayed(route)(rows, which, shared) for rows in encoded]
        arrivals = deliver(
            routed, FEATURES + survey.reader.encoder.order.size, layout.tree.margins.size
        )
        tasks.append([delayed(fit_region)(r, which, i, shared) for i, r in enumerate(arrivals)])
    futures = iter(client.compute([task for view in tasks for task in view]))
    fits = [[next(futures) for _ in view] for view in tasks]

    residuals = [[client.submit(getitem, fit, 1) for fit in view] for view in fits]
    stacked = client.submit(_stack, surveyed, residuals)
    blended, rmse, shown = client.submit(_summary, surveyed, stacked).result()
    sizes = client.gather([client.submit(_sizes, fit) for fit in fits[0]])
    rank = posterior_rank(sum(map(len, sizes)))
    regions = [
        [
            client.submit(_settled, fit, blended.weights[k], blended.views[k].link, rank)
            for fit in fits[k]
        ]
        for k in blended.kept
    ]
    tested = [
        client.submit(_held_out, region, own, surveyed, stacked, LARGE_SAMPLE // len(sizes) + 1)
        for region, own in zip(regions[0], residuals[0], strict=True)
    ]
    tops = [
        replace(client.submit(_without_cells, view[0]).result(), tree=survey.layouts[which].tree)
        for which, view in zip(blended.kept, regions, strict=True)
    ]
    return ClusterModel(
        reader=survey.reader,
        estimator=estimator,
        blend=Blend(tops, survey.trend, blended.trend_weight, np.empty(0), np.arange(0)),
        regions=regions,
        calibration=client.submit(_calibrate, tested).result(),
        shown=shown,
        given=int(survey.sampler.starts[-1]),
        rows=int(sum(map(np.sum, sizes))),
        rmse=rmse,
        linear_rmse=survey.linear_rmse,
        notes=survey.notes,
    )


def _opaque(value: object) -> Any:
    return delayed(value, traverse=False)  # Or Dask would take it apart.


def _sample(frame: pd.DataFrame, part: int, sampler: Sampler) -> pd.DataFrame:
    return frame.iloc[sampler.places(part)]


def _stack(surveyed: tuple[Survey, Sample], views: list[list[Residuals]]) -> Stack:
    rows, numbers, plan = surveyed[1]
    columns = []
    for parts in views:
        found, values = map(np.concatenate, zip(*parts, strict=True))
        columns.append(pd.Series(values, found)[numbers].to_numpy())
    with threads(1):
        return stack(rows, plan, columns)


def _summary(surveyed: tuple[Survey, Sample], stacked: Stack) -> tuple[Stack, float, Shown]:
    rows, numbers, _ = surveyed[1]
    rmse = math.sqrt(np.average(stacked.residuals**2, weights=rows.weights))
    few = rows_to_keep(*rows.X.shape)
    return (
        stacked._replace(residuals=np.empty(0)),
        rmse,
        Shown(rows.X[few], rows.y[few], numbers[few]),
    )


def _sizes(fitted: tuple[RegionFit, Residuals]) -> Ints:
    return fitted[0].sizes


def _settled(
    fitted: tuple[RegionFit, Residuals], weight: float, link: LogLink | None, rank: int
) -> RegionFit:
    fit = fitted[0]
    return fit._replace(component=replace(fit.component, weight=weight, link=link, rank=rank))


def _without_cells(fit: RegionFit) -> Component:
    return replace(fit.component, X=fit.component.X[:0], cells=[])


def _held_out(
    fit: RegionFit, own: Residuals, surveyed: tuple[Survey, Sample], stacked: Stack, size: int
) -> HeldOut:
    sample = surveyed[1]
    tested = np.flatnonzero(np.isin(sample.numbers, own.numbers))
    with threads(1):
        return held_out(sample.rows, tested, stacked.residuals[tested], fit.component, size)


def _calibrate(parts: list[HeldOut]) -> Calibration:
    columns = zip(
        *((s.features, s.predicted, s.residuals, s.variances) for s in parts), strict=True
    )
    features, predicted, residuals, variances = map(np.concatenate, columns)
    with threads(1):
        return calibrate(HeldOut(features, predicted, residuals, variances))
