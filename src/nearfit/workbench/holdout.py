"""How a model does on rows that it has not seen."""

from typing import Any

import numpy as np
from sklearn.base import clone

from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import Split
from nearfit.models.base import Regressor
from nearfit.table.dataset import Dataset
from nearfit.table.frame import Frame
from nearfit.validation.scores import Assessment
from nearfit.workbench.parts import GroupModel, Stream, collect, fit_parts


def assess(
    groups: list[GroupModel],
    data: Dataset,
    level: float,
    kind: str = "prediction",
    stream: Stream | None = None,
) -> Assessment:
    """Hold the readings against the models. A `stream` carries a record on from the last block."""

    def compute(group: GroupModel, X: Frame, rows: Ints) -> Floats:
        distribution = group.distribution(X)
        band = distribution.interval(level, kind)
        p_values = distribution.p_values(data.y[rows])
        return np.column_stack([distribution.value, band, p_values, distribution.remoteness])

    answers = collect(groups, data, compute, 5, stream or Stream())
    return Assessment(data.y, *np.ascontiguousarray(answers.T))


def answer_folds(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], level: float
) -> list[Assessment]:
    """Assess each fold with a model, column codings included, that was fitted without it."""
    quiet = clone(estimator).set_params(verbose=False)

    def answer(split: Split) -> Assessment:
        return assess(fit_parts(data.take(split.train), quiet), data.take(split.test), level)

    return map_threads(answer, splits)


def pooled(data: Dataset, splits: list[Split], folds: list[Assessment]) -> Assessment:
    """Put the answers of the first folds in the table's order."""
    answers = np.full((5, data.y.size), np.nan)
    for split, fold in zip(splits, folds, strict=False):
        answers[:, split.test] = list(fold.__getstate__().values())[1:]
    return Assessment(data.y, *answers)


def cross_validate(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], level: float
) -> Assessment:
    """Assess each held row with a model that was fitted without it."""
    return pooled(data, splits, answer_folds(data, splits, estimator, level))
