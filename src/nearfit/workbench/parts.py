"""One estimator for each part of a table that `by` divides; without it, one for all rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.serial import held_readings
from nearfit.models.base import Regressor
from nearfit.monitor.inputs import Drift, Monitor
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Column
from nearfit.table.frame import Frame
from nearfit.table.labels import Levels
from nearfit.timeseries.forward import fit_record
from nearfit.timeseries.history import History, Position, learn_history


@dataclass
class GroupModel(State):
    """The fit to the rows with one label of `by`; without it, to all of them."""

    label: str
    estimator: Any
    history: History | None = None  # For a record, the columns that the estimator has besides.
    monitor: Monitor | None = None
    drift: Drift | None = None

    def is_consistent(self) -> bool:
        return isinstance(self.estimator, Regressor)

    @property
    def columns(self) -> list[Column]:
        columns = self.estimator.fits_[0].encoder.columns
        return list(columns[: len(columns) - (self.history.width if self.history else 0)])

    def steady(self, inputs: Frame) -> Frame:
        """Return what the estimator sees of rows that have no past."""
        return inputs if self.history is None else self.history.steady(inputs)


@dataclass
class Stream:
    """Where each group's record has got to, from one block of rows to the next."""

    positions: dict[str, Position] = field(default_factory=dict)
    cold: list[str] = field(default_factory=list)  # The groups that needed a past, and had none.

    def seen(self, group: GroupModel, data: Dataset) -> Frame:
        """Return what the estimator sees of its group's next rows."""
        if group.history is None:
            return data.inputs
        times = np.full(data.y.size, np.nan) if data.times is None else data.times
        if group.label not in self.positions:
            position = group.history.start(data.inputs, times)
            if position is None and group.estimator.fits_[0].model.remembers:
                self.cold.append(group.label)
            self.positions[group.label] = position or group.history.cold()
        return group.history.extended(data.inputs, times, self.positions[group.label])

    def notes(self) -> list[str]:
        note = (
            "These rows do not follow on from the training record, so the model starts cold: it "
            "takes the inputs to have been steady before the first row."
        )
        return [note] * bool(self.cold)


def _rows_by_place(data: Dataset, places: Ints | None) -> dict[int, Ints]:
    order = np.arange(data.y.size)
    if data.times is not None:  # A row without a time stays behind the one before it.
        order = np.argsort(pd.Series(data.times).ffill().fillna(-np.inf).to_numpy(), kind="stable")
    if places is None:
        return {0: order}
    found = pd.Series(places[order]).groupby(places[order], sort=False).indices
    return {int(place): order[rows] for place, rows in found.items()}


def rows_by_label(data: Dataset) -> dict[str, Ints]:
    """Return each label's rows, in time order if there is one."""
    if data.parts is None:
        return {"": _rows_by_place(data, None)[0]}
    found = _rows_by_place(data, data.parts.numbers.astype(np.int64))
    return {data.parts.labels[place]: rows for place, rows in found.items()}


def _each_part(data: Dataset, fit: Callable[[str, Dataset], Any], verbose: bool | int) -> list[Any]:
    parts = [
        (label, rows) for label, rows in rows_by_label(data).items() if data.usable[rows].any()
    ]

    def work(part: tuple[str, Ints]) -> tuple[Ints, Any]:
        return part[1], fit(part[0], data.take(part[1]))

    return list(map(work, parts)) if verbose else map_threads(work, parts)


def fit_parts(data: Dataset, estimator: Regressor[Any]) -> list[GroupModel]:
    """Fit a copy of the estimator to each part's usable rows."""

    def fit(label: str, own: Dataset) -> GroupModel:
        groups = None if own.groups is None or np.ptp(own.groups) == 0 else own.groups
        return GroupModel(label, clone(estimator).fit(own.inputs, own.y, own.weights, groups))

    return [group for _, group in _each_part(data.take(data.usable), fit, estimator.verbose)]


def fit_records(data: Dataset, estimator: Regressor[Any]) -> tuple[list[GroupModel], Floats]:
    """Fit each part as a record; also return each row's prediction from earlier rows alone."""

    def fit(label: str, own: Dataset) -> tuple[GroupModel, Floats]:
        assert own.times is not None
        history, frame = learn_history(own.inputs, own.times, own.time_kind == "date")
        weights = own.weights * own.usable
        rows = np.flatnonzero(own.usable)
        if (starts := held_readings(own.y[rows])) is not None:  # Only a new value is evidence.
            weights[rows[~starts]] = 0
        inputs = len(own.inputs.kinds)
        past = np.zeros(len(frame.kinds), bool)
        past[inputs : inputs + len(history.sources) * history.half_lives.size] = True
        record, predicted = fit_record(
            frame, np.nan_to_num(own.y), weights, past, inputs, estimator
        )
        return GroupModel(label, record, history), predicted

    found = _each_part(data, fit, False)
    predicted = np.full(data.y.size, np.nan)
    for rows, (_, own) in found:
        predicted[rows] = own
    return [group for _, (group, _) in found], predicted


def split(groups: list[GroupModel], data: Dataset) -> Iterator[tuple[GroupModel, Ints]]:
    """Yield each model that has rows here, with those rows."""
    places = None
    if data.parts is not None:
        places = Levels([group.label for group in groups]).positions(data.parts)
    for place, rows in _rows_by_place(data, places).items():
        if place >= 0 and rows.size:
            yield groups[place], rows


def collect(
    groups: list[GroupModel],
    data: Dataset,
    compute: Callable[[Any, Frame, Ints], Any],
    width: int,
    stream: Stream,
) -> Floats:
    """Return compute(estimator, its X, rows), `width` numbers a row; NaN without a model."""
    result = np.full((data.y.size, width), np.nan)
    for group, rows in split(groups, data):
        answers = compute(group.estimator, stream.seen(group, data.take(rows)), rows)
        result[rows] = np.reshape(answers, (-1, width))
    return result
