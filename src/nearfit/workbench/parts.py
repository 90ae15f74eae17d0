"""One model for each part of a table that `by` divides; without it, one for all rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from nearfit._runtime.messages import listing
from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Regressor
from nearfit.models.fit import Fit
from nearfit.monitor.combined import Monitor
from nearfit.table.dataset import Dataset, rows_by_label, rows_by_place
from nearfit.table.encoding import Column
from nearfit.table.frame import Frame
from nearfit.table.labels import Levels
from nearfit.timeseries.history import Position
from nearfit.timeseries.record import RecordModel, fit_record


@dataclass(frozen=True)
class GroupModel(State):
    """The fit to the rows with one label of `by`: an estimator, or for a record a `RecordModel`."""

    label: str
    estimator: Any = None
    record: RecordModel | None = None
    monitor: Monitor = field(default_factory=Monitor)

    def is_consistent(self) -> bool:
        return isinstance(self.estimator, Regressor) != (self.record is not None)

    @property
    def fit(self) -> Fit[Any]:
        return self.estimator.fits_[0] if self.record is None else self.record.fit

    @property
    def columns(self) -> list[Column]:
        columns = self.fit.encoder.columns
        return columns[: len(columns) - (0 if self.record is None else self.record.history.width)]

    def steady(self, inputs: Frame) -> Frame:
        """Return what the model sees of rows that have no past."""
        return inputs if self.record is None else self.record.history.steady(inputs)

    def predict(self, seen: Frame) -> Floats:
        return (self.record or self.estimator).predict(seen)

    def distribution(self, seen: Frame) -> Distribution:
        return (self.record or self.estimator).predict_distribution(seen)


@dataclass
class Stream:
    """Where each group's record has got to, from one block of rows to the next."""

    positions: dict[str, Position] = field(default_factory=dict)
    cold: list[str] = field(default_factory=list)  # The groups that needed a past, and had none.

    def seen(self, group: GroupModel, data: Dataset) -> Frame:
        """Return what the model sees of its group's next rows."""
        if group.record is None:
            return data.inputs
        history = group.record.history
        times = np.full(data.y.size, np.nan) if data.times is None else data.times
        position = self.positions.get(group.label) or history.start(data.inputs, times)
        if position is None and group.fit.predictor.remembers:
            self.cold.append(group.label)
        frame, self.positions[group.label] = history.extended(
            data.inputs, times, position or history.cold()
        )
        return frame

    def notes(self) -> list[str]:
        note = (
            "These rows do not follow on from the training record, so the model starts cold: it "
            "takes the inputs to have been steady before the first row."
        )
        return [note] * bool(self.cold)


def fit_parts(data: Dataset, estimator: Regressor[Any]) -> list[GroupModel]:
    """Fit a copy of the estimator to each part's usable rows."""
    data = data.take(data.usable)

    def fit(labelled: tuple[str, Ints]) -> GroupModel:
        label, rows = labelled
        part = data.take(rows)
        groups = None if part.groups is None or np.ptp(part.groups) == 0 else part.groups
        return GroupModel(label, clone(estimator).fit(part.inputs, part.y, part.weights, groups))

    parts = [(label, rows) for label, rows in rows_by_label(data).items() if rows.size]
    return list(map(fit, parts)) if estimator.verbose else map_threads(fit, parts)


def fit_records(data: Dataset, estimator: Regressor[Any]) -> tuple[list[GroupModel], Floats]:
    """Fit each part as a record; also return each row's prediction from earlier rows alone."""
    usable = data.usable
    predicted = np.full(data.y.size, np.nan)

    def fit(labelled: tuple[str, Ints]) -> GroupModel:
        label, rows = labelled
        record, predicted[rows] = fit_record(data.take(rows), estimator)
        return GroupModel(label, record=record)

    parts = [(label, rows) for label, rows in rows_by_label(data).items() if usable[rows].any()]
    return map_threads(fit, parts), predicted


def split(groups: list[GroupModel], data: Dataset) -> Iterator[tuple[GroupModel, Ints]]:
    """Yield each model that has rows here, with those rows."""
    places = None
    if data.parts is not None:
        places = Levels([group.label for group in groups]).positions(data.parts)
    for place, rows in rows_by_place(data, places).items():
        if place >= 0 and rows.size:
            yield groups[place], rows


def collect(
    groups: list[GroupModel],
    data: Dataset,
    compute: Callable[[GroupModel, Frame, Ints], Any],
    width: int,
    stream: Stream,
) -> Floats:
    """Return compute(group, what it sees, rows), `width` numbers a row; NaN without a model."""
    result = np.full((data.y.size, width), np.nan)
    for group, rows in split(groups, data):
        answers = compute(group, stream.seen(group, data.take(rows)), rows)
        result[rows] = np.reshape(answers, (-1, width))
    return result


def notes_on_new_groups(groups: list[GroupModel], data: Dataset) -> list[str]:
    """Name the labels of `by` that have no model."""
    if data.parts is None:
        return []
    known = Levels([group.label for group in groups])
    new = [label for label in data.parts.labels if known.find(label) < 0]
    note = f"{data.by!r} has groups with no model, {listing(new, 5)}: no prediction."
    return [note] if new else []
