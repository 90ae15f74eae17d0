"""A table's rows, read and ready to fit."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.table.frame import Frame
from nearfit.table.values import Spelling, Values


@dataclass(frozen=True)
class Dataset:
    """Every row of a table, read and ready to fit."""

    target: str  # Empty if there is none.
    y: Floats  # NaN where it is missing. In training without a target, 0.
    inputs: Frame
    weights: Floats
    rows: Ints  # The numbers that the user knows them by.
    by: list[str] = field(default_factory=list)
    parts: Values | None = None  # Each row's combination of the labels in `by`.
    group: str | None = None
    groups: Ints | None = None
    notes: list[str] = field(default_factory=list)
    time: str | None = None
    time_kind: str | None = None
    times: Floats | None = None  # Only for a record; NaN throughout if it has no time column.
    offsets: Floats | None = None  # Of the local clock from those times, in days,
    zone: str | None = None  # and the name of its time zone, as `Input` has it.
    watched: Frame | None = None  # Constant columns, which predict nothing but are monitored.
    selected: Bools | None = None  # The rows that `where` selects; the others have no weight.
    may_be_record: bool = False  # Nobody has said that the rows are independent.
    codes: dict[str, list[float]] = field(
        default_factory=dict
    )  # By column: what stands for missing.
    spellings: dict[str, Spelling] = field(default_factory=dict)  # By column.
    times_of_day: dict[str, str] = field(default_factory=dict)  # By column of dates.

    @property
    def tags(self) -> Frame:
        """The inputs, and then the watched columns."""
        return self.inputs.beside(self.watched)

    @property
    def has_reading(self) -> Bools:
        """The rows that have a target and a positive weight."""
        return ~np.isnan(self.y) & (self.weights > 0)

    @property
    def usable(self) -> Bools:
        """Those of them that have some predictor."""
        return self.has_reading & ~np.isnan(self.inputs.data).all(axis=1)

    def take(self, rows: Any) -> "Dataset":
        """Return the rows that a mask or positions select."""
        return replace(
            self,
            y=self.y[rows],
            inputs=self.inputs.take(rows),
            watched=None if self.watched is None else self.watched.take(rows),
            weights=self.weights[rows],
            rows=self.rows[rows],
            parts=self.parts and self.parts._replace(numbers=self.parts.numbers[rows]),
            groups=None if self.groups is None else self.groups[rows],
            times=None if self.times is None else self.times[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            selected=None if self.selected is None else self.selected[rows],
        )


def rows_by_place(data: Dataset, places: Ints | None, in_time: bool = True) -> dict[int, Ints]:
    """Return the rows that have each of these numbers, `in_time` order if there is one."""
    order = np.arange(data.y.size)
    if in_time and data.times is not None:  # A row without a time stays behind the one before it.
        times = pd.Series(data.times).ffill().fillna(-np.inf).to_numpy()
        is_reversed = times.size > 1 and times[0] > times[-1] and (times[1:] <= times[:-1]).all()
        order = order[::-1] if is_reversed else np.argsort(times, kind="stable")
    if places is None:
        return {0: order}
    positions = pd.Series(places[order]).groupby(places[order], sort=False).indices
    return {int(place): order[rows] for place, rows in positions.items()}


def rows_by_label(data: Dataset) -> dict[str, Ints]:
    """Return each label's rows, in time order if there is one."""
    if data.parts is None:
        return {"": rows_by_place(data, None)[0]}
    positions = rows_by_place(data, data.parts.numbers.astype(np.int64))
    return {data.parts.labels[place]: rows for place, rows in positions.items()}
