"""The columns that a model needs, and how they are read from a new table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nearfit._runtime.messages import find, find_all, matches
from nearfit._runtime.state import State
from nearfit.table.dataset import Dataset
from nearfit.table.parser import Parser
from nearfit.table.values import Spelling, Values
from nearfit.workbench.reading import require_columns
from nearfit.workbench.roles import holds_dates, index_levels, with_levels


@dataclass(frozen=True)
class Input(State):
    """A column that a model needs, and how the training table spelled it."""

    name: str
    kind: str | None
    day_first: bool | None = None
    decimal: str | None = None
    codes: list[float] = field(default_factory=list)  # Values that meant missing.
    unit: str | None = None
    time_of_day: str | None = None  # The column that completes these dates.
    zone: str | None = None  # Of a record's local clock: a name, or `AS_WRITTEN`.

    def read(self, table: pd.DataFrame, j: int, parser: Parser) -> Values:
        """Read a new table's column as the training table's was read."""
        habit = Spelling(self.decimal, self.day_first, self.unit)
        if self.kind == "date" and self.codes:  # They are numbers only until they are read.
            parser = replace(parser, missing=[*parser.missing, *self.codes])
        values = parser.finite(table.iloc[:, j], parser.read(table, j, self.kind, habit))
        if self.kind != "date":
            return values.without(self.codes)
        if self.time_of_day is None or (values.numbers % 1 > 0).any():
            return values
        hours = parser.read(table, find(list(table.columns), self.time_of_day), "duration")
        return values._replace(numbers=values.numbers + hours.numbers)

    def blank(self, size: int) -> Values:
        """Return a column of missing values."""
        if self.kind == "category":
            return Values(self.kind, np.zeros(size), [""])
        return Values(self.kind or "number", np.full(size, np.nan), [])


def described(data: Dataset, name: str, kind: str | None) -> Input:
    """Describe a column of a training table."""
    spelling = data.spellings.get(name, Spelling())
    return Input(
        name,
        kind,
        codes=data.codes.get(name, []),
        time_of_day=data.times_of_day.get(name),
        zone=data.zone if name == data.time else None,
        **spelling._asdict(),
    )


def predictors_of(data: Dataset) -> list[Input]:
    """Describe a training table's predictors."""
    pairs = zip(data.inputs.display_names, data.inputs.kinds, strict=True)
    return [described(data, name, kind) for name, kind in pairs]


def muted_names(own: list[str], table: pd.DataFrame, ignore: Sequence[str]) -> set[str]:
    """Return those of a model's names that `ignore` gives; any other must be the table's."""
    for name in ignore:
        if not matches(own, name):
            find(list(dict.fromkeys([*own, *table.columns])), name)
    return {own[j] for name in ignore for j in matches(own, name)}


def read_inputs(
    inputs: list[Input], table: pd.DataFrame, parser: Parser, muted: set[str], source: str
) -> list[Values]:
    """Find and read these columns; the `muted` ones are all missing."""
    wanted = [column for column in inputs if column.name not in muted]
    names = [column.name for column in wanted]
    require_columns(table, names, source)
    places = dict(zip(names, find_all(list(table.columns), names, source), strict=True))
    return [
        column.read(table, places[column.name], parser)
        if column.name in places
        else column.blank(len(table))
        for column in inputs
    ]


def with_index(table: pd.DataFrame, inputs: list[Input]) -> pd.DataFrame:
    """Let the index stand in for the column of its name, or if of dates, for the only date."""
    names = list(table.columns)
    lacking = [
        column for column in inputs if column.name not in names and not matches(names, column.name)
    ]
    if not lacking:
        return table
    levels = index_levels(table)
    stand_ins = {}
    dates = [level for level in levels.values() if holds_dates(level)]
    for column in lacking:
        if places := matches(list(levels), column.name):
            stand_ins[column.name] = list(levels.values())[places[0]]
        elif column.kind == "date" and len(dates) == len(lacking) == 1:
            stand_ins[column.name] = dates[0]
        elif column.name == "index" and names[:1] in (["column1"], ["Unnamed: 0"]):
            stand_ins[column.name] = pd.Index(table.iloc[:, 0])  # As `to_csv` writes it.
        elif column.name == "index" and column.kind == "number":
            stand_ins[column.name] = table.index.get_level_values(0)
    return with_levels(table, stand_ins)
