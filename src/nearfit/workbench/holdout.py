"""How a model does on rows that it has not seen."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from sklearn.base import clone

from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import FOLDS, Split, random_splits
from nearfit._stats.scaling import moments
from nearfit._stats.ties import row_keys
from nearfit.models.base import Regressor
from nearfit.table.dataset import Dataset
from nearfit.table.frame import Frame
from nearfit.workbench.parts import GroupModel, Stream, collect, fit_parts

_ENOUGH_ROWS = 4000  # Once this many rows have been held out, no further fold is fitted.
_MANY_PARTS = 5  # Every fold fits each part of `by`, so with more parts fewer folds are fitted.


@dataclass
class Score(State):
    """One method's errors; each is None where it cannot be computed."""

    method: str
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    coverage: float | None = None


@dataclass
class Assessment(State):
    """Readings beside a model's answers; NaN where there is no answer."""

    y: Annotated[Floats, "rows"]
    predicted: Annotated[Floats, "rows"]
    lower: Annotated[Floats, "rows"]
    upper: Annotated[Floats, "rows"]
    p_values: Annotated[Floats, "rows"]
    remoteness: Annotated[Floats, "rows"] | None = None

    @property
    def answered(self) -> Bools:
        return np.isfinite(self.predicted - self.y)

    def take(self, rows: Any) -> "Assessment":
        parts: Any = (
            None if values is None else values[rows] for values in self.__getstate__().values()
        )
        return Assessment(*parts)

    def score(self, method: str, weights: Floats | None = None) -> Score:
        rows = self.answered
        if not rows.any():
            return Score(method)
        y = self.y[rows]
        errors = (self.y - self.predicted)[rows]
        weights = np.ones(y.size) if weights is None else weights[rows]
        rmse = math.hypot(*moments(errors, weights))
        spread = float(moments(y, weights)[1])
        inside = (self.lower[rows] <= y) & (y <= self.upper[rows])
        mae = float(np.average(np.abs(errors), weights=weights))
        r2 = 1 - (rmse / spread) ** 2 if spread else None
        return Score(method, rmse, mae, r2, float(inside.mean()))


def assess(
    groups: list[GroupModel],
    data: Dataset,
    level: float,
    kind: str = "prediction",
    stream: Stream | None = None,
) -> Assessment:
    """Hold the readings against the models. A `stream` carries a record on from the last block."""

    def compute(estimator: Any, X: Frame, rows: Ints) -> Floats:
        found = estimator.predict_distribution(X)
        band = found.interval(level, kind)
        p_values = found.p_values(data.y[rows])
        return np.column_stack([found.value, band, p_values, found.remoteness])

    answers = collect(groups, data, compute, 5, stream or Stream())
    return Assessment(data.y, *np.ascontiguousarray(answers.T))


def deal(data: Dataset) -> list[Split]:
    """Split the usable rows at random. Groups and copies stay together, and order is ignored."""
    rows = np.flatnonzero(data.usable)
    blocks = row_keys(data.inputs.data, data.y) if data.groups is None else data.groups
    parts = 1 if data.parts is None else len(data.parts.labels)
    splits = random_splits(blocks[rows], FOLDS, min(_ENOUGH_ROWS, rows.size * _MANY_PARTS / parts))
    is_enough = np.unique(blocks[rows]).size > 2 - (data.groups is not None)
    return [Split(rows[kept], rows[held]) for kept, held in splits if is_enough]


def answer_folds(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], level: float
) -> list[Assessment]:
    """Assess each fold with a model, column codings included, that was fitted without it."""
    quiet = clone(estimator).set_params(verbose=False)

    def answer(split: Split) -> Assessment:
        return assess(fit_parts(data.take(split.kept), quiet), data.take(split.held), level)

    return map_threads(answer, splits)


def pooled(data: Dataset, splits: list[Split], folds: list[Assessment]) -> Assessment:
    """Put the answers of the first folds in the table's order."""
    answers = np.full((5, data.y.size), np.nan)
    for split, fold in zip(splits, folds, strict=False):
        answers[:, split.held] = list(fold.__getstate__().values())[1:]
    return Assessment(data.y, *answers)


def cross_validate(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], level: float
) -> Assessment:
    """Assess each held row with a model that was fitted without it."""
    return pooled(data, splits, answer_folds(data, splits, estimator, level))
