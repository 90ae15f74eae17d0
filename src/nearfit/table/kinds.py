"""What a column holds: numbers, dates, durations or labels."""

import numpy as np
import pandas as pd
import pyarrow as pa

from nearfit._stats.sampling import SMALL_SAMPLE
from nearfit._stats.ties import FEW_LEVELS
from nearfit.table.text import (
    TRUTHS,
    read_dates,
    read_durations,
    read_numbers,
    split_units,
    tidy,
    without_zones,
)

_KINDS_OF_DTYPES = dict.fromkeys("biuf", "number") | {"M": "date", "m": "duration"}
_KINDS_OF_OBJECTS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["datetime", "datetime64", "date", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64", "time"], "duration"),
}
_FEW_WORDS = 3  # More different words or units than this are labels, not slips (tests/table).


def is_plain_number(dtype: object) -> bool:
    """Say whether this is one of NumPy's real types."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def typed_kind(column: pd.Series) -> str | None:
    """Return the kind that the column's type declares, or None for text and mixtures."""
    if isinstance(column.dtype, pd.CategoricalDtype) or "dictionary" in str(column.dtype):
        return "category"
    if column.dtype.kind in _KINDS_OF_DTYPES:
        return _KINDS_OF_DTYPES[column.dtype.kind]
    if pd.api.types.infer_dtype(column) == "string":
        return None
    return _KINDS_OF_OBJECTS.get(pd.api.types.infer_dtype(column.dropna().astype(object)))


def containers(column: pd.Series) -> np.ndarray:
    """Mark the cells that hold lists, records or raw bytes, which are no values."""
    if (arrow := getattr(column.dtype, "pyarrow_dtype", None)) is not None:
        stored = getattr(arrow, "storage_type", arrow)
        return column.notna().to_numpy() & (pa.types.is_nested(stored) or "binary" in str(stored))
    if column.dtype != object or pd.api.types.infer_dtype(column) == "string":
        return np.zeros(len(column), bool)
    return np.array([isinstance(cell, list | dict | set | np.ndarray) for cell in column], bool)


def has_values(column: pd.Series) -> np.ndarray:
    """Mark the cells that are neither missing nor containers."""
    filled = column.notna().to_numpy() & ~containers(column)
    if filled.any() and typed_kind(column) is None:
        filled &= tidy(column).notna().to_numpy()
    return filled


def kind_of_text(cells: pd.Series, text: pd.Series) -> str:
    """Return the kind that most cells have. `text` is the cells made tidy."""
    text = text.dropna()
    if text.empty:  # Several words for missing and nothing else, as "-" and "none", are labels.
        spellings = set(cells.dropna().astype(str).str.strip()) - {""}
        return "category" if len(spellings) > 1 else "number"
    text = text.iloc[:: 1 + len(text) // SMALL_SAMPLE]
    if not text.str.contains(r"^\W*[0-9]|[0-9]{2}").any():  # As every value has.
        return "number" if text.str.lower().isin(TRUTHS).all() else "category"
    if text.str.fullmatch("[0-9]{20,}").mean() > 0.5:  # Serial numbers, beyond any float.
        return "category"
    if _are_numbers(text):
        return "number"
    if _are_values(text, np.isfinite(read_durations(text))):
        return "duration"
    wall = without_zones(text)  # An unknown zone is then named as the fault.
    if _are_values(text, np.isfinite(np.fmax(read_dates(wall, True), read_dates(wall, False)))):
        return "date"
    return "number" if has_units(text) else "category"


def has_units(text: pd.Series) -> bool:
    """Say whether most cells are a number and a unit, and not labels such as 2B or "3 weeks"."""
    numbers, units = split_units(text.dropna())
    if not units.notna().any() or units.notna().mean() < 0.5:
        return False
    counts = units.value_counts()
    is_varied = numbers.nunique() > FEW_LEVELS
    is_spaced = counts.index[0].startswith(" ")
    if counts.iloc[0] > 0.9 * counts.sum():
        return (is_spaced or is_varied) and _are_numbers(numbers)
    return (
        is_spaced
        and len(counts) <= _FEW_WORDS
        and numbers.nunique() > max(FEW_LEVELS, len(numbers) / 5)
    )


def _are_numbers(text: pd.Series) -> bool:
    return _are_values(text, np.isfinite(np.fmax(*(read_numbers(text, mark) for mark in ".,"))))


def _are_values(text: pd.Series, readable: np.ndarray) -> bool:
    # The cells that cannot be read are slips, and not labels like the rest.
    levels = text[readable].nunique()
    words = text[~readable].value_counts()
    if words.empty:
        return True
    if levels <= min(FEW_LEVELS, readable.sum() / 2) and words.iloc[0] > 1:
        return False  # Every one recurs, as the labels 1, 2 and "more" do.
    # Many different values among a few words are readings among status messages.
    return levels > 4 * len(words) or (readable.mean() >= 0.5 and len(words) <= _FEW_WORDS)
