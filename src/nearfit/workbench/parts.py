"""One model for each part of a table that `by` divides; without it, one for all rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from nearfit._runtime.messages import listing
from nearfit._runtime.progress import Report, in_steps, silent
from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads, threads_for
from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Regressor, fitted_copy
from nearfit.models.fit import Fit
from nearfit.models.parameters import check_parameters
from nearfit.monitor.combined import Monitor
from nearfit.monitor.events import Watch
from nearfit.table.dataset import Dataset, rows_by_label, rows_by_place
from nearfit.table.encoding import Column
from nearfit.table.frame import Frame
from nearfit.table.labels import Levels
from nearfit.timeseries.fitting import Forward, fit_record
from nearfit.timeseries.log import Log
from nearfit.timeseries.record import Progress, RecordModel


@dataclass(frozen=True)
class GroupModel(State):
    """The fit to the rows with one label of `by`: an estimator, or for a record a `RecordModel`.

    Without a target there is neither, and a record has its `log`.
    """

    label: str
    estimator: Any = None
    record: RecordModel | None = None
    monitor: Monitor = field(default_factory=Monitor)
    watch: Watch | None = None  # Once the record has been updated.
    log: Log | None = None

    def is_consistent(self) -> bool:
        states = self.monitor.start()
        shapes = [state.shape for state in (states if self.watch is None else self.watch.states)]
        kinds = sum(part is not None for part in (self.estimator, self.record, self.log))
        is_one_kind = kinds <= 1 and isinstance(self.estimator, Regressor | None)
        return is_one_kind and shapes == [state.shape for state in states]

    @property
    def predicts(self) -> bool:
        return self.estimator is not None or self.record is not None

    @property
    def course(self) -> RecordModel | Log:
        """What knows a record's sampling and progress."""
        course = self.record or self.log
        assert course is not None
        return course

    def advanced(self, progress: Progress, watch: Watch | None) -> "GroupModel":
        """Return the model at another point of its record."""
        course: Any = {"record" if self.record else "log": self.course.advanced(progress)}
        return replace(self, watch=watch, **course)

    @property
    def fit(self) -> Fit[Any]:
        return self.estimator.fits_[0] if self.record is None else self.record.fit

    @property
    def columns(self) -> list[Column]:
        columns = self.fit.encoder.columns if self.predicts else []
        return columns[: len(columns) - (0 if self.record is None else self.record.history.width)]

    def steady(self, inputs: Frame) -> Frame:
        """Return what the model sees of rows that have no past."""
        return inputs if self.record is None else self.record.history.steady(inputs)

    def predict(self, seen: Frame) -> Floats:
        return (self.record or self.estimator).predict(seen)

    def distribution(self, seen: Frame) -> Distribution:
        return (self.record or self.estimator).predict_distribution(seen)


def cells_per_part(data: Dataset) -> int:
    """Return the size of a typical part's table."""
    return data.inputs.data.size // (1 if data.parts is None else len(data.parts.labels))


def fit_parts(
    data: Dataset, estimator: Regressor[Any], report: Report = silent
) -> list[GroupModel]:
    """Fit a copy of the estimator to each part's usable rows."""
    check_parameters(estimator)
    estimator = clone(estimator)
    data = data.take(data.usable)

    def fit(job: tuple[tuple[str, Ints], Report]) -> GroupModel:
        (label, rows), own = job
        part = data.take(rows)
        groups = None if part.groups is None or np.ptp(part.groups) == 0 else part.groups
        fitted = fitted_copy(estimator, part.inputs, part.y, part.weights, groups, own)
        own(1)
        return GroupModel(label, fitted)

    parts = [(label, rows) for label, rows in rows_by_label(data).items() if rows.size]
    with threads_for(cells_per_part(data), estimator.n_jobs):
        return map_threads(fit, list(zip(parts, in_steps(report, len(parts)), strict=True)))


def fit_records(
    data: Dataset, estimator: Regressor[Any], report: Report = silent
) -> tuple[list[GroupModel], Dataset, Forward]:
    """Fit each part as a record; also return the rows with the inputs that hold for them."""
    forward = Forward(*np.full((len(Forward._fields), data.y.size), np.nan))
    inputs = data.inputs.data.copy()
    weights = np.zeros(data.y.size)

    def fit(job: tuple[tuple[str, Ints], Report]) -> GroupModel | None:
        (label, rows), own = job
        rows = rows if data.selected is None else rows[data.selected[rows]]
        if (fitted := fit_record(data.take(rows), estimator, own)) is None:
            return None
        inputs[rows] = fitted.inputs
        weights[rows] = data.weights[rows] * fitted.has_inputs
        for whole, part in zip(forward, fitted.forward, strict=True):
            whole[rows] = part
        return GroupModel(label, record=fitted.model)

    parts = rows_by_label(data).items()
    jobs = list(zip(parts, in_steps(report, len(parts)), strict=True))
    groups = [group for group in map_threads(fit, jobs) if group]
    if not groups:
        raise ValueError(
            f"No usable row is left: no reading of {data.target!r} has an input near its time."
        )
    return groups, replace(data, inputs=replace(data.inputs, data=inputs), weights=weights), forward


def split(
    groups: list[GroupModel], data: Dataset, in_time: bool = True
) -> Iterator[tuple[GroupModel, Ints]]:
    """Yield each model that has rows here, with those rows: `in_time`, or as given."""
    places = None
    if data.parts is not None:
        places = Levels([group.label for group in groups]).positions(data.parts)
    for place, rows in rows_by_place(data, places, in_time).items():
        if place >= 0 and rows.size:
            yield groups[place], rows


def predict_parts(groups: list[GroupModel], data: Dataset) -> Floats:
    """Predict independent rows, each with its part's model; NaN without one."""
    predicted = np.full(data.y.size, np.nan)
    for group, rows in split(groups, data):
        predicted[rows] = group.predict(data.inputs.take(rows))
    return predicted


def new_groups(groups: list[GroupModel], data: Dataset) -> list[str]:
    """Return the labels of `by` that have no model."""
    if data.parts is None:
        return []
    known = Levels([group.label for group in groups])
    return [label for label in data.parts.labels if known.find(label) < 0]


def notes_on_new_groups(groups: list[GroupModel], data: Dataset) -> list[str]:
    """Name the labels of `by` that have no model."""
    new = new_groups(groups, data)
    result = "no prediction" if groups[0].predicts else "not tested"
    return [
        f"{', '.join(data.by)!r} has groups with no model, {listing(new, 5)}: {result}."
    ] * bool(new)
