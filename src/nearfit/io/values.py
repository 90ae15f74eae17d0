"""Read a table's columns as numbers, times or labels, settling how the file spells them."""

import datetime
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from nearfit._typing import Floats
from nearfit.io.cells import (
    MISSING,
    PACKED_DATE,
    read_dates,
    read_durations,
    read_numbers,
    read_plain_numbers,
    tidy,
)
from nearfit.io.reader import ReadOptions
from nearfit.io.table import Table
from nearfit.table.values import as_days

_SAMPLE = 2000
_YEAR_FIRST_FIX = (
    "may start with its year. Write four-digit years; if not, give --day-first or --month-first."
)


class ValueReader:
    """Reads the blocks of one file; a spelling that one block settles holds for the next."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.decimal: dict[int, str] = {}
        self.day_first: dict[int, bool] = {}
        self.numbers_read: dict[int, Floats] = {}  # The latest block's, by column.
        self.strays: Counter[tuple[str, str]] | None = None  # If set, typos are counted as gaps.

    def kind(self, table: Table, column: int) -> str:
        """Return "number", "date", "duration", "category" or "empty", by most cells' vote."""
        cells = table.cells[column]
        if cells.dtype.kind in "fmM":
            return {"M": "date", "m": "duration"}.get(cells.dtype.kind, "number")
        if _is_opaque(cells):
            return "empty"
        text = tidy(cells).dropna()
        if text.empty:
            return "empty"
        text = text.iloc[:: 1 + len(text) // _SAMPLE]
        if text.str.fullmatch(PACKED_DATE).all():
            return "date"
        if text.str.fullmatch("[0-9]{20,}").mean() > 0.5:  # Serial numbers, beyond any float.
            return "category"
        numeric = np.isfinite(np.fmax(*(read_numbers(text, mark) for mark in ".,")))
        # Many different numbers among a few words are readings among status messages.
        if numeric.mean() >= 0.5 or text[numeric].nunique() > 4 * text[~numeric].nunique():
            return "number"
        plain = text.str.replace("(:[0-9]{2}) [A-Z]{3,4}$", r"\1", regex=True)  # In any zone.
        if np.isfinite(np.fmax(read_dates(plain, True), read_dates(plain, False))).mean() >= 0.5:
            return "date"
        spans = _native(cells, datetime.timedelta).any()
        return (
            "duration" if spans or np.isfinite(read_durations(text)).mean() >= 0.5 else "category"
        )

    def labels(self, table: Table, column: int) -> pd.Series:
        """Return the cells as stripped text, with "" for gaps and 7.0 written as 7."""
        cells = table.cells[column]
        text = cells.astype("string[pyarrow]").str.strip().fillna("")
        text = text.mask(text.str.lower().isin(MISSING - {"none", "nil"}), "")
        return text.str.replace(r"^(-?[0-9]+)\.0+$", r"\1", regex=True)

    def numbers(self, table: Table, column: int, habit: str | None = None) -> Floats:
        """Return numbers, with NaN for gaps. `habit` is the decimal mark of the training file."""
        cells = table.cells[column]
        if cells.dtype.kind in "iufb":
            values = cells.to_numpy(float, na_value=np.nan, copy=True)
            self._stray(table, column, np.isinf(values), "is not finite. Blank or mend that cell.")
            return np.where(np.isinf(values), np.nan, values)
        if (
            table.separator and self.decimal.get(column) == "." and not self.options.missing
        ):  # Later blocks of a plain file.
            plain = read_plain_numbers(cells)
            if plain is not None:
                self.numbers_read[column] = plain
                return plain
        # A spreadsheet's own numbers are never spelled with commas.
        native = np.zeros(len(cells), bool) if table.separator else _native(cells, float, Decimal)
        text = tidy(cells.mask(native) if native.any() else cells)
        values = read_numbers(text, self._decimal(table, column, text, habit))
        values[native] = cells[native].to_numpy(float)
        fix = "is not a number. Mend it, name it with --missing, or for labels give --category."
        self._stray(table, column, text.notna().to_numpy() & np.isnan(values), fix)
        percent = text.str.endswith("%", na=False).to_numpy(bool)
        bare = ~percent & (np.abs(values) > 0)
        if percent.any():
            self._refuse(table, column, bare, "lacks the % that other cells have. Add it.")
        if not text.str.fullmatch("(0[0-9]+|[0-9]{16,})", na=False).any():  # Codes stay text.
            self.numbers_read[column] = values
        return values

    def _decimal(self, table: Table, column: int, text: pd.Series, habit: str | None) -> str:
        mark = self.options.decimal or self.decimal.get(column) or _decimal_evidence(text)
        if mark:
            return self.decimal.setdefault(column, mark)
        unclear = text.str.contains("^[^.,]*[0-9][.,][0-9]{3}[^.,]*$", na=False).to_numpy(bool)
        if not unclear.any():
            return "."
        others = {
            _decimal_evidence(tidy(cells[:_SAMPLE]))
            for _, cells in table.cells.items()
            if not _is_opaque(cells)
        }
        if len(others - {None}) == 1:
            return self.decimal.setdefault(column, str((others - {None}).pop()))
        if habit is not None and table.separator == ";":
            return self.decimal.setdefault(column, habit)
        if (
            habit == ","
            or table.separator == ";"
            or text.str.contains(",", na=False).any()
            or _looks_grouped(text, unclear)
        ):
            fix = (
                "could have a decimal or a thousands mark. Give --decimal point or --decimal comma."
            )
            self._refuse(table, column, unclear, fix)
        return self.decimal.setdefault(column, ".")

    def dates(self, table: Table, column: int, habit: bool | None = None) -> Floats:
        """Return days since 1970. `habit` is the order to assume if the cells fit both."""
        cells = table.cells[column]
        if cells.dtype.kind == "M":
            return as_days(cells)
        text = tidy(cells)
        day_first = self.day_first.get(column, self.options.day_first)
        days = read_dates(text, day_first is not False)
        if self.options.day_first is None and column not in self.day_first:
            self._refuse(table, column, _may_be_year_first(text, days), _YEAR_FIRST_FIX)
        if day_first is None and text.str.match("[0-9]{1,2}[-/. ][0-9]", na=False).any():
            other = read_dates(text, False)
            lead = int(np.isfinite(days).sum() - np.isfinite(other).sum())
            if lead == 0 and habit is None:
                fix = "fits both day-first and month-first. Give --day-first or --month-first."
                self._refuse(table, column, np.abs(days - other) > 0, fix)
            if lead or habit is not None:
                self.day_first[column] = lead > 0 if lead else bool(habit)
                days = days if self.day_first[column] else other
        elif day_first is not None:
            self.day_first[column] = day_first
        fix = "is not a date. Write it like 2031-03-25 or 2031-03-25 13:05+01:00, or blank it."
        self._stray(table, column, text.notna().to_numpy() & np.isnan(days), fix)
        return days

    def durations(self, table: Table, column: int) -> Floats:
        """Return times of day or lengths of time, in days."""
        cells = table.cells[column]
        if cells.dtype.kind == "m":
            return cells.dt.total_seconds().to_numpy(float, na_value=np.nan) / 86_400
        native, text = _native(cells, datetime.timedelta), tidy(cells)
        days = np.array(read_durations(text))
        days[native] = as_days(pd.to_timedelta(cells[native]))
        fix = "is not a time. Write it like 13:05:00, or blank it."
        self._stray(table, column, text.notna().to_numpy() & np.isnan(days), fix)
        return days

    def _stray(self, table: Table, column: int, bad: np.ndarray, problem: str) -> None:
        if self.strays is None:
            return self._refuse(table, column, bad, problem)
        for cell in table.cells[column][bad]:
            key = table.names[column], str(cell)
            self.strays[
                key if key in self.strays or len(self.strays) < 50 else (key[0], "...")
            ] += 1

    @staticmethod
    def _refuse(table: Table, column: int, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            raise table.complaint(column, table.cells.index[np.argmax(bad)], problem)


def _is_opaque(cells: pd.Series) -> bool:
    # Lists, records and raw bytes, which Parquet can hold.
    kind = getattr(cells.dtype, "pyarrow_dtype", None)
    return kind is not None and (pa.types.is_nested(kind) or "binary" in str(kind))


def _may_be_year_first(text: pd.Series, days: Floats) -> np.ndarray:
    # 24-01-30, 24-01-31: read day-first they are years apart, and read year-first, days.
    short = text.str.fullmatch("[0-9]{2}[-/.][0-9]{2}[-/.][0-9]{2}( .*)?", na=False).to_numpy(bool)
    if short.sum() < 2:
        return np.zeros_like(short)
    other = read_dates("20" + text[short], True)
    spans = [np.ptp(days[short]), np.ptp(read_dates(text[short], False))]
    return short & bool(
        np.isfinite(other).all() and not any(span <= np.ptp(other) for span in spans)
    )


def _native(cells: pd.Series, *types: type) -> np.ndarray:
    return np.array([isinstance(cell, types) for cell in cells], dtype=bool)


def _looks_grouped(text: pd.Series, marked: np.ndarray) -> bool:
    # 456 beside 1.376: read as decimals, the whole numbers would dwarf all the others.
    sizes = np.abs(read_numbers(text, "."))
    whole = sizes[~marked & (sizes > 0)]
    return bool(whole.size and sizes[marked].max() < np.median(whole) < 1000)


def _decimal_evidence(text: pd.Series) -> str | None:
    # The mark under which more cells are numbers.
    text = text[text.str.contains("[.,]", na=False)]
    lead = np.isfinite(read_numbers(text, ".")).sum() - np.isfinite(read_numbers(text, ",")).sum()
    return "." if lead > 0 else "," if lead < 0 else None
