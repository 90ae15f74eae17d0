"""One column as numbers: dates are days since 1970 (UTC), durations days, and gaps NaN."""

import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._typing import Floats

_DAY = np.timedelta64(1, "D")
_KINDS_OF_DTYPES = dict.fromkeys("biuf", "number") | {"M": "date", "m": "duration"}
_KINDS_OF_OBJECTS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["datetime", "datetime64", "date", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64", "time"], "duration"),
}
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9].*)?"
_FEW_LEVELS = 12  # Up to so many numbers beside a word, such as 1, 2 and "more", are labels.


class Values(NamedTuple):
    """A column. The numbers of a category are positions among its sorted labels."""

    kind: str  # "number", "date", "duration" or "category"
    numbers: Floats
    labels: list[str]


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
    known, result = ~np.isnat(spans), np.full(spans.size, np.nan)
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


def _text(column: pd.Series) -> pd.Series:
    # Any run of white space is one space, and 7.0 is 7. Only the distinct values are touched.
    codes, distinct = pd.factorize(column)
    text = pd.Series([*(" ".join(str(value).split()) for value in distinct), ""], dtype=object)
    return text.str.replace(r"^(-?[0-9]+)\.0+$", r"\1", regex=True).take(codes)


def read_labels(column: pd.Series) -> Values:
    """Read any column as categories. Labels that differ only in case are one; a gap is ""."""
    codes, distinct = pd.factorize(_text(column), sort=True)
    _, first, folded = np.unique(
        np.array([label.casefold() for label in distinct], object), True, True
    )
    return Values("category", folded[codes].astype(float), [distinct[i] for i in first])


def _typed_kind(column: pd.Series) -> str | None:
    if isinstance(column.dtype, pd.CategoricalDtype) or "dictionary" in str(column.dtype):
        return "category"
    return _KINDS_OF_DTYPES.get(column.dtype.kind) or _KINDS_OF_OBJECTS.get(
        pd.api.types.infer_dtype(column.dropna().astype(object))
    )


def _kind_of_text(text: pd.Series) -> str:
    distinct = pd.Series(text[text != ""].unique(), dtype=object)
    numbers = pd.to_numeric(distinct, errors="coerce").notna().sum()
    if numbers == len(distinct) or numbers > max(_FEW_LEVELS, 0.8 * len(distinct)):
        return "number"
    return "date" if distinct.str.fullmatch(_ISO_DATE).mean() > 0.8 else "category"


def _parse(text: pd.Series, kind: str, day_first: bool) -> Floats:
    if kind == "number":
        return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
    if kind == "duration":
        clock = text.str.replace("^([0-9]+:[0-9]{2})$", r"\1:00", regex=True)
        return as_days(pd.to_timedelta(clock.where(text.str.contains("[:a-z]")), errors="coerce"))
    result = as_days(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    rest = np.isnan(result) & text.str.contains("[0-9].*[0-9]").to_numpy(bool)
    options: dict[str, Any] = {"format": "mixed", "utc": True, "errors": "coerce"}
    result[rest] = as_days(pd.to_datetime(text[rest], dayfirst=day_first, **options))
    return result


def read_values(
    column: pd.Series,
    name: str,
    kind: str | None = None,
    day_first: bool = False,
    strict: bool = True,
) -> Values:
    """Read a column as its own kind, or as the `kind` that a model was fitted to.

    Unless `strict`, text that is not of that kind is a gap.
    """
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: see {name}.")
    own = _typed_kind(column)
    try:
        if (kind or own) == "category":
            return read_labels(column)
        text = None if own in ("number", "date", "duration") else _text(column)
    except TypeError as error:  # A list or a dict cannot be a label.
        raise TypeError(
            f"In {name}, each argument must be a string, a date or a number ({error})."
        ) from None
    if text is not None:
        kind = kind or _kind_of_text(text)
        if kind == "category":
            return read_labels(column)
        numbers = _parse(text, kind, day_first)
        if (bad := np.isnan(numbers) & (text != "").to_numpy(bool)).any() and strict:
            raise ValueError(
                f"In {name}, row {bad.argmax()} has {text.iloc[bad.argmax()]!r}, which is not a "
                f"{kind}. Mend or blank it; to fit such values as labels, make them a Categorical."
            )
        return Values(kind, numbers, [])
    if kind not in (None, own) and column.notna().any():
        raise ValueError(f"The model was fitted to {kind}s in {name}, but here it holds {own}s.")
    if own == "number":
        return Values(kind or own, column.to_numpy(float, na_value=np.nan), [])
    return Values(kind or str(own), as_days(column), [])
