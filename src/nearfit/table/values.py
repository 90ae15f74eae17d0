"""One column as numbers: dates are days since 1970 (UTC), durations days, missing values NaN."""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats, Ints

_DAY = np.timedelta64(1, "D")


class Spelling(NamedTuple):
    """How a column's text was written; None where nothing has shown it."""

    decimal: str | None = None  # "." or ","
    day_first: bool | None = None
    unit: str | None = None  # After each number, such as "bar"; or a key of `CLOCKS`.


class Values(NamedTuple):
    """A column. The numbers of a category are positions among its sorted labels."""

    kind: str  # "number", "date", "duration" or "category"
    numbers: Floats
    labels: list[str]

    def without(self, codes: Sequence[float]) -> "Values":
        """Return the column with NaN in place of the codes."""
        return self._replace(numbers=without(self.numbers, codes))


def without(numbers: Floats, codes: Sequence[float]) -> Floats:
    """Return the numbers with NaN in place of the codes."""
    return np.where(np.isin(numbers, codes), np.nan, numbers) if len(codes) else numbers


def as_days(column: pd.Series) -> Floats:
    """Return dates or durations as days, with the same bits from any unit of time."""
    if pd.api.types.infer_dtype(column) == "period":
        column = pd.Series(pd.PeriodIndex(column).to_timestamp())
    elif pd.api.types.infer_dtype(column) == "time":
        column = pd.to_timedelta(column.map(datetime.time.isoformat, na_action="ignore"))
    if column.dtype.kind == "m" or "timedelta" in pd.api.types.infer_dtype(column):
        spans = pd.to_timedelta(column.astype(object) if _is_arrow(column) else column).to_numpy()
    else:
        moments = pd.to_datetime(column.astype(object) if _is_arrow(column) else column, utc=True)
        spans = moments.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")
    known = ~np.isnat(spans)
    result = np.full(spans.size, np.nan)
    whole, rest = np.divmod(spans[known], _DAY)
    result[known] = whole + rest / _DAY
    return result


def as_times(numbers: Floats, kind: str) -> np.ndarray:
    """Undo `as_days`, to the microsecond."""
    known = np.isfinite(numbers)
    ticks = np.round(np.where(known, numbers, 0) * 86_400e6).astype(np.int64)
    return np.where(known, ticks, np.iinfo(np.int64).min).view(
        "M8[us]" if kind == "date" else "m8[us]"
    )


def _is_arrow(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.ArrowDtype)


def row_numbers(index: pd.Index) -> Ints:
    """Return what rows are called in messages: their index if it is whole numbers, or positions."""
    return index.to_numpy(np.int64) if index.dtype.kind == "i" else np.arange(len(index))
