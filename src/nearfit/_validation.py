"""Turn what users pass into fresh, finite, C-ordered float64 arrays."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, validate_data

from nearfit._typing import Floats

_DAY = np.timedelta64(1, "D")
_TIME_KINDS = ("datetime", "datetime64", "date")


def is_time(column: Any) -> bool:
    """Say whether a column holds dates or durations."""
    if column.dtype.kind in "mM":
        return True
    return bool(column.dtype == object and pd.api.types.infer_dtype(column) in _TIME_KINDS)


def days_since_1970(column: Any) -> Floats:
    """Return dates as days since 1970 (UTC), and durations as days."""
    if column.dtype.kind != "m":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(column / _DAY, dtype=float)


def times_as_days(X: Any) -> Any:
    """Replace dates by days since 1970 (UTC) and durations by days; leave the rest alone."""
    if isinstance(X, pd.DataFrame):
        if any(dtype.kind in "mMO" for dtype in X.dtypes):
            X = X.copy(deep=False)
            for j in range(X.shape[1]):
                if is_time(X.iloc[:, j]):
                    X.isetitem(j, days_since_1970(X.iloc[:, j]))
        return X
    if isinstance(X, list | tuple):
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "mMO":
        frame = pd.DataFrame(X)
        if any(is_time(column) for _, column in frame.items()):
            return times_as_days(frame).to_numpy()
    return X


def as_table(values: Any) -> Any:
    """Return a vector as a table of one column, and a table as it is."""
    if isinstance(values, pd.Series | pd.Index):
        return pd.DataFrame({values.name if isinstance(values.name, str) else 0: values.array})
    if isinstance(values, pd.DataFrame):
        return values
    array = np.asanyarray(values)
    return array[:, None] if array.ndim == 1 else array


def as_floats(values: Any, name: str) -> Floats:
    """Return a float64 copy of one or two dimensions, in which gaps are NaN."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    return check_array(
        times_as_days(values),
        dtype=np.float64,
        order="C",
        copy=True,
        ensure_2d=False,
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name=name,
    )


def require_finite(values: Floats, name: str, columns: Any = None) -> None:
    """Raise a ValueError that names the first row, and its column, that is NaN or infinite."""
    if np.isfinite(values).all():
        return
    place = tuple(np.argwhere(~np.isfinite(values))[0])
    where = f"row {place[0]}"
    if values.ndim == 2:
        label = "" if columns is None else f" ({columns[place[1]]!r})"
        where = f"column {place[1]}{label}, {where}"
    found = "NaN" if np.isnan(values[place]) else "inf"
    raise ValueError(f"{name} has {found} in {where}. Drop that row or fill it in.")


def check_features(estimator: Any, X: Any, *, reset: bool) -> Floats:
    """Validate X, and record or check its width and column names."""
    if np.ma.isMaskedArray(X):
        X = as_floats(X, "X")
    features: Floats = validate_data(
        estimator,
        times_as_days(X),
        reset=reset,
        dtype=np.float64,
        order="C",
        force_writeable=True,
        ensure_all_finite=False,
        ensure_min_samples=0,
    )
    require_finite(features, "X", getattr(estimator, "feature_names_in_", None))
    return features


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


def check_level(level: float) -> None:
    """Validate the share that intervals should cover."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
