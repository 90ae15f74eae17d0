"""One estimator for each part of a table that `by` divides; without it, one for all rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nearfit._records import Record
from nearfit._threads import map_threads
from nearfit._typing import Floats, Ints
from nearfit.base import Regressor
from nearfit.table.encoding import Column
from nearfit.table.frame import Frame
from nearfit.table.values import Values
from nearfit.workbench.dataset import Dataset


@dataclass
class GroupModel(Record):
    """The fit to the rows with one label of `by`; without it, to all of them."""

    label: str
    estimator: Any

    def is_consistent(self) -> bool:
        return isinstance(self.estimator, Regressor)

    @property
    def columns(self) -> list[Column]:
        return list(self.estimator.fits_[0].encoder.columns)


def rows_by_label(parts: Values | None, n: int) -> dict[str, Ints]:
    """Return each label's rows, in the order that the labels first appear."""
    if parts is None:
        return {"": np.arange(n)}
    found = pd.Series(parts.numbers).groupby(parts.numbers, sort=False).indices
    return {parts.labels[int(place)]: rows for place, rows in found.items()}


def fit_parts(data: Dataset, estimator: Regressor[Any]) -> list[GroupModel]:
    """Fit a copy of the estimator to each part's usable rows."""
    data = data.take(data.usable)

    def fit(part: tuple[str, Ints]) -> GroupModel:
        own = data.take(part[1])
        groups = None if own.groups is None or np.ptp(own.groups) == 0 else own.groups
        return GroupModel(part[0], clone(estimator).fit(own.inputs, own.y, own.weights, groups))

    parts = list(rows_by_label(data.parts, data.y.size).items())
    return list(map(fit, parts)) if estimator.verbose else map_threads(fit, parts)


def split(
    groups: list[GroupModel], parts: Values | None, n: int
) -> Iterator[tuple[GroupModel, Ints]]:
    """Yield each model that has rows here, with those rows."""
    models = {" ".join(group.label.split()).casefold(): group for group in groups}
    for label, rows in rows_by_label(parts, n).items():
        if label.casefold() in models and rows.size:
            yield models[label.casefold()], rows


def collect(
    groups: list[GroupModel],
    inputs: Frame,
    parts: Values | None,
    compute: Callable[[Any, Frame, Ints], Any],
    width: int,
) -> Floats:
    """Return compute(estimator, inputs, rows), `width` numbers a row; NaN without a model."""
    result = np.full((len(inputs), width), np.nan)
    for group, rows in split(groups, parts, len(inputs)):
        result[rows] = np.reshape(compute(group.estimator, inputs.take(rows), rows), (-1, width))
    return result
