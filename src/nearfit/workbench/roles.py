"""The roles that a user gives a table's columns, and the table that they name.

Messages name a parameter as `y=`, which the command line shows as --y.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import find, matches
from nearfit.table.frame import as_pandas, column_name

_INSTEAD = {
    "y": "For several targets, call `fit` once for each.",
    "group": 'Join them into one first, as with table["a"] + " " + table["b"].',
}


@dataclass(frozen=True)
class Roles:
    """The columns that the user named."""

    y: str | None = None
    x: Sequence[str] = ()
    by: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    ignore: Sequence[str] = ()
    category: Sequence[str] = ()  # Numbers that are labels.
    time: str | None = None  # A column, "row", "auto" or "none".
    missing: Sequence[Any] = ()  # Values that mean missing, and perhaps "none".
    where: Any = None  # An expression, or a mask: the rows to use.

    def __post_init__(self) -> None:
        if str(self.time).lower() in ("row", "auto"):
            object.__setattr__(self, "time", str(self.time).lower())

    @property
    def time_column(self) -> str | None:
        return None if str(self.time).lower() in ("none", "row", "auto") else self.time

    def without_target(self, names: list[str]) -> "Roles":
        """Read y="none" as the empty name, which is no target, unless a column is called so."""
        is_none = (self.y or "").strip().lower() == "none" and not matches(names, str(self.y))
        return replace(self, y="") if is_none else self

    @property
    def aside(self) -> list[str]:
        """The columns that organise the rows, and predict nothing unless `x` names them."""
        names = *self.by, self.weight, self.group, self.time_column
        return [name for name in names if name is not None]

    @property
    def named(self) -> list[str]:
        """Every column that has a role."""
        return [name for name in (self.y, *self.x, *self.aside) if name]

    def free(self, names: list[str]) -> list[int]:
        """Return the positions of the columns that have no role, and are not ignored."""
        ignored = {j for name in self.ignore for j in matches(names, name) or [find(names, name)]}
        return sorted(set(range(len(names))) - ignored - {find(names, n) for n in self.named})


def one_name(value: Any, role: str) -> str | None:
    """Return the name that an argument of `fit` gives; a tuple is the levels of one name."""
    if isinstance(value, list | pd.Index) and len(value) == 1:
        value = value[0]
    if value is None:
        return None
    if isinstance(value, list | pd.Index) and all(isinstance(name, str) for name in value):
        instead = _INSTEAD.get(role, "")
        raise ValueError(f"`{role}=` takes one column, and got {len(value)}. {instead}".strip())
    if isinstance(value, bool) or not (isinstance(value, tuple) or pd.api.types.is_scalar(value)):
        raise ValueError(
            f"`{role}=` takes a column's name, not {type(value).__name__} values. Add them to the "
            f'table, as table.assign({role}=...), and give {role}="{role}". The estimators take '
            "arrays: nearfit.PiecewiseSVR().fit(X, y)."
        )
    return column_name(value)


def several_names(value: Any, role: str, table: Any) -> list[str]:
    """Return the names that an argument gives: one, or a list."""
    if value is None:
        return []
    is_one = pd.api.types.is_scalar(value) or (isinstance(value, tuple) and _has(table, value))
    is_data = isinstance(value, pd.DataFrame | pd.Series | np.ndarray)
    if is_data and (value.ndim > 1 or value.dtype.kind == "f"):
        one_name(value, role)  # Refuses it.
    return [str(one_name(name, role)) for name in ([value] if is_one else value)]


def _has(table: Any, label: tuple[Any, ...]) -> bool:
    return isinstance(table, pd.DataFrame) and label in list(table.columns)


def listed_missing(missing: Any) -> list[Any]:
    """Return `missing` as a list."""
    if missing is None:
        return ["none"]
    if isinstance(missing, dict):
        raise TypeError(
            "`missing=` takes values for all columns. For one column, write "
            "table.replace({name: {code: None}})."
        )
    return [missing] if pd.api.types.is_scalar(missing) else list(missing)


def split_missing(missing: Iterable[Any]) -> tuple[list[str], bool]:
    """Return the values that mean missing, and whether further codes may be looked for."""
    values = [str(value) for value in missing]
    named = [value for value in values if value.strip().lower() != "none"]
    return named, len(named) == len(values)


def as_dataframe(table: Any) -> pd.DataFrame:
    """Return any library's table as pandas', with text for names."""
    table = as_pandas(table)
    if isinstance(table, str | os.PathLike):
        raise TypeError(f"Give a table, not its file: pandas.read_csv({os.fspath(table)!r}).")
    if isinstance(table, pd.Series):
        raise TypeError(
            "Give a pandas, polars or Arrow table, not a Series. For one row write "
            "table.iloc[[0]], and for one column table[[name]]."
        )
    if not isinstance(table, pd.DataFrame | np.ndarray | dict | list):
        raise TypeError(f"Give a pandas, polars or Arrow table, not a {type(table).__name__}.")
    if isinstance(table, dict) and all(map(pd.api.types.is_scalar, table.values())):
        table = [table]  # One row.
    table = pd.DataFrame(table)
    return table.set_axis([column_name(label) for label in table.columns], axis=1)


def index_levels(table: pd.DataFrame) -> dict[str, pd.Index]:
    """Return the levels of the index that have a name or hold dates, unless a column hides them."""
    levels = {}
    for place, name in enumerate(table.index.names):
        level = table.index.get_level_values(place)
        if name is not None or holds_dates(level):
            levels["index" if name is None else column_name(name)] = level
    return {name: level for name, level in levels.items() if name not in table.columns}


def holds_dates(level: pd.Index) -> bool:
    """Say whether a level of an index is of dates."""
    return level.dtype.kind == "M" or level.inferred_type in ("period", "date", "datetime")


def with_levels(table: pd.DataFrame, levels: dict[str, pd.Index]) -> pd.DataFrame:
    """Return the table with these levels of its index as its first columns."""
    table = table.copy(deep=False) if levels else table
    for name, level in reversed(levels.items()):
        table.insert(0, name, level.array)
    return table
