"""Check what comes with a table: targets, weights, groups and levels."""

from typing import Any

import numpy as np
import pandas as pd

from nearfit._typing import Floats, Ints
from nearfit.table.frame import as_array, as_pandas
from nearfit.table.values import read_values


def as_floats(values: Any, name: str) -> Floats:
    """Return a float64 copy of a vector or a table of numbers or times; gaps are NaN."""
    values = as_pandas(values)
    if not isinstance(values, pd.DataFrame | pd.Series | pd.Index):
        values = as_array(values)
        if values.ndim not in (1, 2):
            raise ValueError(f"{name} must be a vector or a table; got shape {values.shape}.")
        if values.dtype.kind in "biuf":
            return np.array(values, float, order="C")
    columns = []
    for _, column in pd.DataFrame(values).items():
        found = read_values(column, name)
        if found.kind == "category":  # Only a Categorical of numbers will pass.
            found = read_values(column, name, "number")
        columns.append(found.numbers)
    return np.column_stack(columns).reshape(values.shape)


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
    found = "NaN" if np.isnan(values[place]) else "inf"
    raise ValueError(f"{name} has {found} in {where}. Drop that row or fill it in.")


def check_targets(y: Any, n_rows: int) -> Floats:
    """Validate y, of shape (n,) or (n, targets)."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    targets = as_floats(y, "y")
    if len(targets) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(targets)}.")
    require_finite(targets, "y")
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
