"""Give a table's columns their roles, and read them.

Messages name a parameter as `y=`, which the command line shows as --y.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit._typing import Bools, Floats, Ints
from nearfit._words import Note, counted, find, listing, matches, plain_name, shortened
from nearfit.table.frame import Frame, as_pandas
from nearfit.table.values import Values, read_labels, read_values
from nearfit.workbench.codes import find_codes

_ID_NAME = re.compile(r"(^|[^a-z])(id|uuid|key|rownames?|serial|unnamed.*|no\.|nr|#)$|^index$")
_TIME_NAME = re.compile(
    r"(^|[^a-z])(x|t|time|second|minute|hour|day|week|month|year|age|cycle)s?\b"
)


@dataclass(frozen=True)
class Roles:
    """The columns that the user named."""

    y: str | None = None
    x: Sequence[str] = ()
    by: str | None = None
    weight: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    category: Sequence[str] = ()  # Numbers that are labels.
    time: str | None = None  # A column, "row" or "auto".
    missing: Sequence[Any] = ()  # Values that stand for a gap.
    where: Any = None  # An expression, or a mask: the rows to use.

    @property
    def time_column(self) -> str | None:
        return None if str(self.time).lower() in ("none", "row", "auto") else self.time

    @property
    def arguments(self) -> dict[str, Any]:
        """The roles that `nearfit.fit` takes."""
        return {
            name: getattr(self, name)
            for name in ("y", "x", "by", "weight", "group", "time", "missing", "where")
        }

    @property
    def aside(self) -> list[str]:
        """The columns that organise the rows, and predict nothing unless `x` names them."""
        return [
            name
            for name in (self.by, self.weight, self.group, self.time_column)
            if name is not None
        ]

    def unused(self, names: list[str], source: str = "The table") -> set[int]:
        """Return the positions of the columns that need not be read."""
        if self.y is not None and self.x:
            used = {find(names, name, source) for name in (self.y, *self.x, *self.aside)}
            return set(range(len(names))) - used
        dropped = {j for n in self.drop for j in matches(names, n) or [find(names, n, source)]}
        named = [name for name in (self.y, *self.x, *self.aside) if name is not None]
        return dropped - {find(names, name, source) for name in named}


@dataclass(frozen=True)
class Dataset:
    """Every row of a table, read and ready to fit."""

    target: str
    y: Floats  # NaN where it is missing
    inputs: Frame
    weights: Floats
    rows: Ints  # The numbers that the user knows them by.
    by: str | None = None
    parts: Values | None = None  # The column `by`.
    group: str | None = None
    groups: Ints | None = None
    notes: list[str] = field(default_factory=list)
    time: str | None = None
    time_kind: str | None = None
    times: Floats | None = None  # Only for a record; NaN throughout if it has no time column.
    may_be_record: bool = False  # Nobody has said that the rows are independent.
    codes: dict[str, list[float]] = field(default_factory=dict)  # By column: what stands for a gap.

    @property
    def usable(self) -> Bools:
        """The rows that have a target, a positive weight and some predictor."""
        return ~np.isnan(self.y) & (self.weights > 0) & ~np.isnan(self.inputs.data).all(axis=1)

    def take(self, rows: Any) -> "Dataset":
        """Return the rows that a mask or positions select."""
        return replace(
            self,
            y=self.y[rows],
            inputs=self.inputs.take(rows),
            weights=self.weights[rows],
            rows=self.rows[rows],
            parts=self.parts and self.parts._replace(numbers=self.parts.numbers[rows]),
            groups=None if self.groups is None else self.groups[rows],
            times=None if self.times is None else self.times[rows],
        )


def as_dataframe(table: Any) -> pd.DataFrame:
    """Return any library's table as pandas', with text for names."""
    table = as_pandas(table)
    if not isinstance(table, pd.DataFrame | np.ndarray | dict | list):
        raise TypeError(f"Give a pandas, polars or Arrow table, not a {type(table).__name__}.")
    return pd.DataFrame(table).rename(columns=str)


def row_numbers(table: pd.DataFrame) -> Ints:
    """Return the index if it is of whole numbers, and otherwise the positions."""
    return (
        table.index.to_numpy(np.int64) if table.index.dtype.kind == "i" else np.arange(len(table))
    )


def read_column(table: pd.DataFrame, j: int, kind: str | None = None) -> Values:
    """Read the column at this position."""
    return read_values(table.iloc[:, j], f"column {table.columns[j]!r}", kind)


def read_dataset(table: Any, roles: Roles) -> Dataset:
    """Take the target from the last column and the predictors from the rest, unless named."""
    table, notes = blanked(as_dataframe(table), roles.missing), list[str]()
    names = list(table.columns)
    named, aside = ([find(names, name) for name in some] for some in (roles.x, roles.aside))
    free = sorted(set(range(len(names))) - {*named, *aside} - roles.unused(names))
    filled = [j for j in free if table.iloc[:, j].notna().any()]
    if roles.y is None and not filled:
        raise ValueError("The table has no column left for the target. Name it with `y=`.")
    target = filled[-1] if roles.y is None else find(names, roles.y)
    name = names[find(names, names[target])]  # Its name must be its own, to find it again.
    if target in (*named, *aside):
        raise ValueError(f"Column {name!r} cannot be the target and have another role too.")
    kind, y, _ = read_column(table, target)
    if kind != "number":
        holds = "text" if kind == "category" else f"{kind}s"
        raise ValueError(
            f"The target, column {name!r}, holds {holds}. Name a number column with `y=`."
        )

    labels = {j for label in roles.category for j in matches(names, label)}
    columns = {
        names[find(names, names[j])]: _read_predictor(table, j, "category" if j in labels else None)
        for j in named or [j for j in free if j != target]
    }
    codes: dict[str, list[float]] = {}
    y = _without_codes(name, Values(kind, y, []), codes, notes.append).numbers
    columns = {key: _without_codes(key, own, codes, notes.append) for key, own in columns.items()}
    columns = _informative(columns, bool(named), notes.append)
    if not columns:
        raise ValueError(f"There is no column to predict {name!r} from. Name one with `x=`.")
    inputs = Frame.of(list(columns), list(columns.values()))
    weights = read_weights(table, roles.weight, y) * selected(table, roles.where)
    data = Dataset(name, y, inputs, weights, row_numbers(table), codes=codes)
    data = replace(data, may_be_record=roles.time == "auto")
    if roles.time == "row":
        data = replace(data, times=np.full(y.size, np.nan))
    elif roles.time_column is not None:
        j = find(names, roles.time_column)
        kind, times, _ = read_column(table, j)
        if kind == "category":
            raise ValueError(f"The time, column {names[j]!r}, must hold dates or numbers.")
        data = replace(data, time=names[j], time_kind=kind, times=times)
    if roles.by is not None:
        by = find(names, roles.by)
        data = replace(data, by=names[by], parts=read_labels(table.iloc[:, by]))
    if roles.group is not None:
        group = find(names, roles.group)
        data = replace(data, group=names[group], groups=_read_groups(table.iloc[:, group]))
    if not data.usable.any():
        raise ValueError(f"No usable row is left: none has {name!r}, a predictor and any weight.")
    if gaps := int(np.isnan(y).sum()):
        notes.append(f"{name!r} is missing in {counted(gaps, 'row')}, left out of the fit.")
    if blank := int((~np.isnan(y) & np.isnan(inputs.data).all(axis=1)).sum()):
        notes.append(f"Left {counted(blank, 'row')} out of the fit, for want of any predictor.")
    return replace(data, notes=notes)


def blanked(table: pd.DataFrame, missing: Sequence[Any]) -> pd.DataFrame:
    """Return the table with gaps in place of these values."""
    if not len(missing):
        return table
    numbers = pd.to_numeric(pd.Series(list(missing), dtype=object), errors="coerce").dropna()
    gaps = table.astype(object).isin([*missing, *map(str, missing), *numbers])
    return table.mask(gaps)


def selected(table: pd.DataFrame, where: Any) -> Bools:
    """Return the rows that a mask, or an expression in the columns, selects."""
    if where is None:
        return np.ones(len(table), bool)
    try:
        rows = table.eval(where, engine="python") if isinstance(where, str) else as_pandas(where)
    except Exception as error:  # Whatever the user's expression raises.
        example = 'such as "load > 5 and `oil temp` < 90"'
        raise ValueError(
            f"`where=` takes a condition, {example}; this one fails: {error}."
        ) from None
    if np.shape(rows) != (len(table),) or pd.Series(rows).dtype.kind != "b":
        raise ValueError("`where=` must be true or false for each row.")
    return pd.Series(rows).to_numpy(bool, na_value=False)


def _without_codes(name: str, column: Values, codes: dict[str, list[float]], note: Note) -> Values:
    if column.kind != "number":
        return column
    found, possible = find_codes(column.numbers)
    for value in [*found, *possible]:
        rows = counted(int(np.sum(column.numbers == value)), "row")
        if value in found:
            note(f"{name!r} is {value:g} in {rows}: a missing-value code, read as a gap.")
        else:
            note(f"{name!r} is {value:g} in {rows}. If that is a gap, give `missing=` {value:g}.")
    if found:
        codes[name] = found
    return column._replace(numbers=np.where(np.isin(column.numbers, found), np.nan, column.numbers))


def _read_predictor(table: pd.DataFrame, j: int, kind: str | None) -> Values:
    try:
        return read_column(table, j, kind)
    except TypeError:  # Lists and records.
        return Values("number", np.full(len(table), np.nan), [])


def _read_groups(column: pd.Series) -> Ints:
    # A row without a label is a group of its own.
    _, numbers, labels = read_labels(column)
    is_blank = (numbers == 0) & (labels[0] == "")
    return np.where(is_blank, len(labels) + np.arange(numbers.size), numbers).astype(np.int64)


def _why_left_out(name: str, column: Values) -> str | None:
    present = column.numbers[~np.isnan(column.numbers)]
    distinct = np.unique(present).size
    if distinct == 1 and present.size == column.numbers.size:
        return "the same value in every row"
    if column.kind == "category":
        filled = int((present > 0).sum()) if column.labels[0] == "" else present.size
        is_unique = filled > 8 and distinct - (column.labels[0] == "") > 0.9 * filled
        example = shortened(column.labels[-1])
        return f"text that differs in each row, such as {example!r}" if is_unique else None
    if column.kind != "number" or distinct < present.size or (present % 1 != 0).any():
        return None
    words = plain_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    counts = present.size > 4 and present[0] in (0, 1) and (np.diff(present) == 1).all()
    is_identifier = _ID_NAME.search(words) or (counts and not _TIME_NAME.search(words))
    return "it only numbers the rows" if is_identifier else None


def _informative(columns: dict[str, Values], named: bool, note: Note) -> dict[str, Values]:
    empty = [name for name, column in columns.items() if np.isnan(column.numbers).all()]
    if named and empty:
        raise ValueError(f"Column {empty[0]!r} has no values. Leave it out of `x=`.")
    if named:
        return columns
    reasons = dict.fromkeys(empty, "no values that can be fitted")
    for name, column in columns.items():
        if name not in empty and (reason := _why_left_out(name, column)):
            reasons[name] = reason
    numeric = [n for n, column in columns.items() if column.kind != "category" and n not in empty]
    if len(reasons) == len(columns) and numeric:  # A row counter is the x of a bare series.
        del reasons[max(numeric, key=lambda name: np.unique(columns[name].numbers).size)]
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, why in reasons.items() if why == reason]
        note(f"Left out {listing(names)}: {reason}. Choose the predictors yourself with `x=`.")
    return {name: column for name, column in columns.items() if name not in reasons}


def read_weights(table: pd.DataFrame, name: str | None, y: Floats) -> Floats:
    """Read a column of weights; only a row without a target may lack one."""
    if name is None:
        return np.ones(y.size)
    weights = read_column(table, find(list(table.columns), name), "number").numbers
    if (bad := ~(weights >= 0) & ~np.isnan(y)).any():
        raise ValueError(
            f"In column {name!r}, row {row_numbers(table)[bad.argmax()]} has "
            f"{weights[bad.argmax()]:g}, which is not a weight. Use 0 to leave a row out."
        )
    return np.nan_to_num(weights)
