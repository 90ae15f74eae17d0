"""The columns that a model takes, and how it reads them in a new table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearfit._runtime.messages import find, listing, matches
from nearfit._runtime.state import State
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Column
from nearfit.table.frame import Frame
from nearfit.table.labels import crossed
from nearfit.table.parser import Parser
from nearfit.table.values import Spelling, row_numbers
from nearfit.workbench.inputs import (
    Input,
    described,
    muted_names,
    predictors_of,
    read_inputs,
    with_index,
)
from nearfit.workbench.roles import Roles, as_dataframe, split_missing
from nearfit.workbench.suspects import without_new_codes
from nearfit.workbench.zones import local_offsets


@dataclass(frozen=True)
class Signature(State):
    """Each column, with the guesses that training made about it."""

    target: Input
    inputs: list[Input]
    by: list[str] = field(default_factory=list)
    is_record: bool = False
    clock: Input | None = None  # A record's time column, if it has one.
    missing: list[str] = field(default_factory=list)  # Named by the user, for any column.
    finds_codes: bool = True  # In new rows too.
    pivot: str | None = None  # The column of tags, if the training file was long.
    watched: list[Input] = field(default_factory=list)  # Constants. A table may lack them.

    @classmethod
    def of(cls, data: Dataset, roles: Roles) -> "Signature":
        missing, finds_codes = split_missing(roles.missing)
        return cls(
            target=described(data, data.target, "number"),
            inputs=predictors_of(data),
            by=data.by,
            is_record=data.times is not None,
            clock=None if data.time is None else described(data, data.time, data.time_kind),
            missing=missing,
            finds_codes=finds_codes,
            watched=[]
            if data.watched is None
            else predictors_of(replace(data, inputs=data.watched)),
        )

    @property
    def predictors(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def causes(self) -> list[str]:
        """The tags that the monitor watches, and then the target."""
        return [column.name for column in (*self.inputs, *self.watched, self.target)]

    @property
    def needed(self) -> list[Input]:
        """The columns that a new table must have."""
        clock = [] if self.clock is None else [self.clock]
        return self.inputs + clock + [Input(name, "category") for name in self.by]

    def describe(self, method: str) -> str:
        if not self.target.name and not method:
            return f"A monitor of {listing(self.predictors)}"
        return f"{method} predicts {self.target.name!r} from {listing(self.predictors)}"

    def _is_of_readings(self, names: list[str]) -> bool:
        # A lab's table has times and results, and none of the inputs.
        has_input = any(matches(names, name) for name in self.predictors)
        has_target = bool(self.target.name and matches(names, self.target.name))
        return self.clock is not None and has_target and not has_input

    def read(
        self,
        table: Any,
        trained: Sequence[Sequence[Column]],
        with_target: bool = True,
        parser: Parser | None = None,
        ignore: Sequence[str] = (),
        source: str = "The table",
        optional: Sequence[str] = (),
    ) -> Dataset:
        """Find and read the inputs, and the target if it is there.

        `trained` has each group's columns. A `parser` that counts strays is a check's: to it, a
        code that training did not have is a reading. The columns in `ignore` are all missing,
        and so are those in `optional` that the table lacks.
        """
        table = as_dataframe(table)
        parser = parser or Parser(self.missing)
        names = list(table.columns)
        target = self.target.name
        notes = []
        muted = muted_names(self.causes, table, ignore)
        is_lab = self._is_of_readings(names) and with_target
        muted |= {*self.predictors} if is_lab else {n for n in optional if not matches(names, n)}
        table = with_index(table, [column for column in self.needed if column.name not in muted])
        names = list(table.columns)
        columns = read_inputs(self.needed, table, parser, muted, source)
        for j, column in enumerate(self.inputs):
            if column.kind == "number" and self.finds_codes and parser.strays is None:
                columns[j], more = without_new_codes(
                    column.name, columns[j], (c[j] for c in trained)
                )
                notes += more
        y = np.full(len(table), np.nan)
        if with_target and target and target not in muted and matches(names, target):
            y = self.target.read(table, find(names, target), parser).numbers
        inputs = Frame.of(self.predictors, columns[: len(self.inputs)])
        data = Dataset(
            target, y, inputs, np.ones(y.size), row_numbers(table.index), self.by, notes=notes
        )
        if self.watched:
            own = [column.name for column in self.watched]
            muted |= {name for name in own if not (with_target and matches(names, name))}
            watched = read_inputs(self.watched, table, parser, muted, source)
            data = replace(data, watched=Frame.of(own, watched))
        if self.is_record:
            data = replace(data, times=y * np.nan)
        if (clock := self.clock) is not None:
            times = columns[len(self.inputs)].numbers
            data = replace(data, time=clock.name, times=times)
            if clock.zone is not None:
                cells = table.iloc[:, find(names, clock.name)]
                habit = parser.spellings.get(cells.name, Spelling(day_first=clock.day_first))
                data = replace(data, offsets=local_offsets(cells, times, clock.zone, habit))
        return replace(data, parts=crossed(columns[len(columns) - len(self.by) :]))
