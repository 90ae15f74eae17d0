"""How a model does on rows that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearfit._runtime.progress import Report, in_steps, silent
from nearfit._runtime.threads import map_threads, threads, threads_for
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import Split
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Regressor
from nearfit.table.dataset import Dataset
from nearfit.validation.scores import Assessment
from nearfit.workbench.parts import GroupModel, cells_per_part, fit_parts, split
from nearfit.workbench.stream import Stream


def collect(
    groups: list[GroupModel],
    data: Dataset,
    compute: Callable[[Distribution, Ints], Any],
    width: int,
    stream: Stream,
) -> Floats:
    """Return compute(distribution, rows), `width` numbers a row; NaN without a model."""
    result = np.full((data.y.size, width), np.nan)
    with threads(None):
        for group, rows in split(groups, data, in_time=False):
            if group.record is None:
                distribution = group.distribution(data.inputs.take(rows))
            else:
                answered = stream.answer(group, data.take(rows)).distribution
                assert answered is not None
                distribution = answered
            result[rows] = np.reshape(compute(distribution, rows), (-1, width))
    return result


def assess(
    groups: list[GroupModel],
    data: Dataset,
    level: float,
    kind: str = "prediction",
    stream: Stream | None = None,
) -> Assessment:
    """Hold the readings against the models. A `stream` carries a record on from the last block."""

    def compute(distribution: Distribution, rows: Ints) -> Floats:
        band = distribution.interval(level, kind)
        p_values = distribution.p_values(data.y[rows])
        return np.column_stack([distribution.value, band, p_values, distribution.remoteness])

    answers = collect(groups, data, compute, 5, stream or Stream())
    return Assessment(data.y, *np.ascontiguousarray(answers.T))


def answer_folds(
    data: Dataset,
    splits: list[Split],
    estimator: Regressor[Any],
    level: float,
    report: Report = silent,
) -> list[Assessment]:
    """Assess each fold with a model, column codings included, that was fitted without it."""

    def answer(job: tuple[Split, Report]) -> Assessment:
        (train, test), own = job
        return assess(fit_parts(data.take(train), estimator, own), data.take(test), level)

    with threads_for(cells_per_part(data)):
        return map_threads(answer, list(zip(splits, in_steps(report, len(splits)), strict=True)))


def pooled(data: Dataset, splits: list[Split], folds: list[Assessment]) -> Assessment:
    """Put the answers of the first folds in the table's order."""
    answers = np.full((5, data.y.size), np.nan)
    for (_, test), fold in zip(splits, folds, strict=False):
        answers[:, test] = list(fold.__getstate__().values())[1:]
    return Assessment(data.y, *answers)


def cross_validate(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], level: float
) -> Assessment:
    """Assess each held row with a model that was fitted without it."""
    return pooled(data, splits, answer_folds(data, splits, estimator, level))
