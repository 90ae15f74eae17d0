"""Reading x and y as `smooth` and `decompose` take them: as arrays, or as names in a table."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, find
from nearfit._runtime.types import Floats
from nearfit.table.arguments import aligned_with_rows, as_floats, require_finite
from nearfit.table.clocks import with_packed_dates
from nearfit.table.dataset import Dataset
from nearfit.table.frame import as_frame, as_pandas, as_table
from nearfit.table.labels import crossed, read_labels
from nearfit.table.parser import Parser
from nearfit.table.values import Values
from nearfit.workbench.codes import without_codes
from nearfit.workbench.predictors import with_spellings_merged
from nearfit.workbench.reading import group_numbers
from nearfit.workbench.roles import (
    as_dataframe,
    index_levels,
    listed_missing,
    split_missing,
    with_levels,
)


class Arrays(NamedTuple):
    """The rows without a target yet, the targets, and x and y as they were given."""

    rows: Dataset
    targets: Floats
    x: Any
    y: Any
    index: pd.Index
    may_guess: bool

    def of_target(self, name: str, target: Floats) -> Dataset:
        """Return the rows with this target, and with codes as missing values."""
        rows = replace(self.rows, target=name, y=np.ascontiguousarray(target))
        return with_spellings_merged(without_codes(rows) if self.may_guess else rows)


def read_arrays(
    function: str,
    x: Any,
    y: Any,
    data: Any,
    missing: Any,
    by: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
) -> Arrays:
    """Read the arguments of the `function` of this name."""
    given = (x, y, by, groups, sample_weight)
    if data is not None:
        data = as_dataframe(data)
        data = with_levels(data, index_levels(data))
        x, y, by, groups, sample_weight = (_from_table(data, value) for value in given)
    elif any(isinstance(value, str) for value in given):
        example = f'{function}("x", "y", data=table)'
        raise ValueError(f"Column names need their table as the keyword data, as in {example}.")
    x, y, table = as_pandas(x), as_pandas(y), as_table(x)
    missing, may_guess = split_missing(listed_missing(missing))
    frame = as_frame(table, parser=Parser(missing))
    targets = as_floats(y, "y", Parser(missing))
    n = len(frame)
    if len(targets) != n or not targets.size:
        raise ValueError(f"y must have a value in each of the {n} rows; got shape {targets.shape}.")
    for name, values in ("x", frame.data), ("y", targets):
        require_finite(values, name, gaps=True)
    frame.require_predictor()
    frame = frame.with_columns([with_packed_dates(column) for column in frame.columns])
    weights = np.ones(n) if sample_weight is None else as_floats(sample_weight, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must be a vector of {n} values.")
    rows = Dataset(str(getattr(y, "name", None) or "y"), np.zeros(n), frame, weights, np.arange(n))
    rows = _organised(
        rows, aligned_with_rows(by, x, y, "by"), aligned_with_rows(groups, x, y, "groups")
    )
    indexed = [value.index for value in (y, x) if isinstance(value, pd.Series | pd.DataFrame)]
    return Arrays(rows, targets, table, y, indexed[0] if indexed else pd.RangeIndex(n), may_guess)


def _from_table(data: pd.DataFrame, value: Any) -> Any:
    names = list(data.columns)
    if isinstance(value, str):
        return data.iloc[:, find(names, value, "data")]
    if isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value):
        return data.iloc[:, [find(names, name, "data") for name in value]]
    return value


def _organised(rows: Dataset, by: Any, groups: Any) -> Dataset:
    n = rows.y.size
    if by is not None:
        labels = label_table(by, n)
        unnamed = ["by"] if labels.shape[1] == 1 else [f"by{j + 1}" for j in range(labels.shape[1])]
        names = [a if isinstance(a, str) else b for a, b in zip(labels, unnamed, strict=True)]
        rows = replace(rows, by=names, parts=crossed_labels(labels))
    if groups is not None:
        if np.ndim(groups := as_pandas(groups)) == 0 or len(groups) != n:
            raise ValueError(f"groups must have a label for each of the {n} rows.")
        subjects = crossed_labels(pd.DataFrame(groups))
        assert subjects is not None
        if len(subjects.labels) < 2 and subjects.labels[0]:
            raise ValueError(
                "Every row is in one group, so none can be left out. Give two or more."
            )
        blank = int(np.sum(subjects.numbers == 0)) * (subjects.labels[0] == "")
        notes = [f"{counted(blank, 'row')} with no label in groups: each is a group."] * bool(blank)
        rows = replace(rows, group="groups", groups=group_numbers(subjects, rows), notes=notes)
    return rows


def label_table(by: Any, n: int) -> pd.DataFrame:
    """Return one column of labels, or several, as a table of n rows."""
    by = as_pandas(by)
    if isinstance(by, list | tuple) and by and np.ndim(by[0]) == 1 and len(by[0]) == n != len(by):
        table = pd.concat([pd.Series(as_pandas(one)).reset_index(drop=True) for one in by], axis=1)
    else:
        table = pd.DataFrame([by] * n if np.ndim(by) == 0 else by)
    if len(table) != n:
        raise ValueError(f"by must have a label for each of the {n} rows; it has {len(table)}.")
    return table


def crossed_labels(table: pd.DataFrame) -> Values | None:
    """Return a label for each row's combination."""
    return crossed([read_labels(column) for _, column in table.items()])
