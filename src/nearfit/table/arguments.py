"""Check what comes with a table: targets, weights, groups and levels."""

from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats, Ints
from nearfit.table.frame import as_array, as_pandas
from nearfit.table.parser import CellError, Parser
from nearfit.table.values import Values


def as_floats(values: Any, name: str, parser: Parser | None = None) -> Floats:
    """Return a float64 copy of a vector or a table of numbers or times; missing ones are NaN."""
    values = as_pandas(values)
    parser = parser or Parser()
    if not isinstance(values, pd.DataFrame | pd.Series | pd.Index):
        values = as_array(values)
        if values.ndim not in (1, 2):
            raise ValueError(f"{name} must be a vector or a table; got shape {values.shape}.")
        if values.dtype.kind in "biuf" and not parser.missing:
            return np.array(values, float, order="C")
    table = pd.DataFrame(values).reset_index(drop=True)
    columns = []
    table = table.set_axis([name], axis=1) if values.ndim == 1 else table
    for j in range(table.shape[1]):
        column = parser.read(table, j)
        if column.kind == "category":  # Only numbers, and yes or no, will pass.
            column = _as_numbers(parser, table, j, name)
        columns.append(column.numbers)
    return np.column_stack(columns).reshape(values.shape)


def _as_numbers(parser: Parser, table: pd.DataFrame, j: int, name: str) -> Values:
    try:
        return parser.read(table, j, "number")
    except CellError as error:
        raise ValueError(
            f"{name} must hold numbers, but row {error.row} has {error.value!r}. "
            "Code two outcomes as 1 and 0."
        ) from None


def aligned(values: Any, index: pd.Index, name: str) -> Any:
    """Put a Series in the order of a table's index, as pandas would; anything else is as it is."""
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return values
    if values.index.is_unique and index.isin(values.index).all():
        return values.reindex(index)
    if values.index.equals(pd.RangeIndex(len(index))):  # It has no labels of its own.
        return values
    raise ValueError(
        f"The index of {name} does not match the table's. Take both from one table, or give "
        "`.to_numpy()` to match rows by position."
    )


def aligned_with_rows(values: Any, X: Any, y: Any, name: str) -> Any:
    """Align a Series with X, unless it has y's index: y goes by position, as in scikit-learn."""
    if not all(isinstance(one, pd.DataFrame | pd.Series) for one in (values, X)):
        return values
    follows_y = isinstance(y, pd.DataFrame | pd.Series) and values.index.equals(y.index)
    return values if follows_y else aligned(values, X.index, name)


def require_finite(values: Floats, name: str, columns: Any = None, gaps: bool = False) -> None:
    """Raise a ValueError that names the first infinite value, or NaN unless `gaps` are allowed."""
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
    if not bad.any():
        return
    place = tuple(np.argwhere(bad)[0])
    where = f"row {place[0]}"
    if values.ndim == 2:
        label = "" if columns is None else f" ({columns[place[1]]!r})"
        where = f"column {place[1]}{label}, {where}"
    spelled = "NaN" if np.isnan(values[place]) else "inf"
    raise ValueError(f"{name} has {spelled} in {where}. Drop that row or fill it in.")


def check_targets(y: Any, n_rows: int) -> Floats:
    """Validate y, of shape (n,) or (n, targets). One of several targets may have missing values."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise TypeError(f"Give y's values, as table[{y!r}]; or call nearfit.fit(table, y={y!r}).")
    targets = as_floats(y, "y")
    if len(targets) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(targets)}.")
    require_finite(targets, "y", gaps=targets.size > n_rows)
    return targets


def check_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Validate the rows' weights; at least one is positive."""
    if n_rows == 0:
        raise ValueError("No usable row is left: there are 0 samples to fit.")
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    require_finite(weights, "sample_weight")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}.")
    if not weights.any():
        raise ValueError("No usable row is left: every sample weight is zero.")
    return weights


def check_groups(groups: Any, weights: Floats) -> Ints | None:
    """Number the rows' groups. Returns None if no two rows share one."""
    if groups is None:
        return None
    if isinstance(groups, str):
        raise TypeError(f"groups takes a label for each row, such as table[{groups!r}].")
    groups = as_pandas(groups)
    if np.shape(groups) != weights.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}, but there are {weights.size} rows.")
    numbers = pd.factorize(pd.Series(groups), sort=True)[0].astype(np.int64)
    if (numbers < 0).any():
        raise ValueError(f"groups has a gap in row {numbers.argmin()}. Give that row a label.")
    count = np.unique(numbers[weights > 0]).size
    if count == np.count_nonzero(weights):
        return None
    if count < 2:
        raise ValueError("Every row is in one group, so none can be left out. Give two or more.")
    return numbers


def check_level(level: float) -> None:
    """Validate the share that intervals should cover."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
