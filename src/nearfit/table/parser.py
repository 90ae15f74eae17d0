"""The one parser: from a column of any type or spelling to numbers, dates or labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, listing, shortened
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.sampling import MIN_SAMPLE, SMALL_SAMPLE
from nearfit.table.clocks import CLOCKS, likely_clock, packed_days
from nearfit.table.kinds import containers, has_units, is_plain_number, kind_of_text, typed_kind
from nearfit.table.labels import read_labels
from nearfit.table.text import (
    ANSWERS,
    currencies,
    read_dates,
    read_durations,
    read_numbers,
    read_plain_numbers,
    split_units,
    tidy,
)
from nearfit.table.values import Spelling, Values, as_days, row_numbers, without

_UNKNOWN = Spelling()
_SURE_POINT = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})")  # It cannot group thousands.
_FIXES = {
    "number": "Mend or blank it, or in `fit` name it with `missing=`.",
    "date": "Write it like 2031-03-25 or 2031-03-25 13:05+01:00, or blank it.",
    "duration": "Write it like 13:05:00, or blank it.",
    "finite": "Mend or blank it.",
    "unit": "Write the whole column in one unit.",
    "decimal": "Read the table with pandas.read_csv(decimal=..., thousands=...).",
    "order": "Convert the column with pandas.to_datetime(dayfirst=...).",
    "year": "Convert the column with pandas.to_datetime(format=...).",
    "container": "Each argument must be a string, a date or a number.",
}


class CellError(ValueError):
    """A cell that cannot be read. `cause` is a key of the fixes, which a front end may reword."""

    def __init__(self, column: Any, row: int, value: str, problem: str, cause: str) -> None:
        super().__init__(column, row, value, problem, cause)
        self.column = column
        self.row = row
        self.value = value
        self.problem = problem
        self.cause = cause
        self.fix = _FIXES[cause]
        self.may_be_label = cause not in ("finite", "container", "decimal")

    def __str__(self) -> str:
        labels = " For labels, make the column a Categorical." * self.may_be_label
        place = f"In column {self.column!r}, row {self.row}"
        return f"{place} has {shortened(self.value)!r}, which {self.problem}. {self.fix}{labels}"


class ContainerError(CellError, TypeError):
    """A cell that holds a list or a record; scikit-learn expects a TypeError."""


@dataclass
class Parser:
    """Reads the columns of one table, whole or in blocks.

    A spelling that one block settles holds for the next. Where the cells fit two spellings, the
    `habit` of the training table decides, and without one the parser stops.
    """

    missing: Sequence[Any] = ()  # Further values that mean missing.
    decimal: str | None = None  # The user's word on all columns.
    day_first: bool | None = None
    semicolons: bool = False  # They separate the cells, so a point may well group thousands.
    strays: Counter[tuple[str, str]] | None = None  # If set, stray text is counted, as missing.
    spellings: dict[Any, Spelling] = field(default_factory=dict)  # By column.
    numbers: dict[int, Floats] = field(default_factory=dict)  # Text read as numbers, by position.

    def read(
        self, table: pd.DataFrame, j: int, kind: str | None = None, habit: Spelling = _UNKNOWN
    ) -> Values:
        """Read column j as the kind that it holds, or as the `kind` that is wanted."""
        cells = self._blanked(table.iloc[:, j])
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: see column {cells.name!r}.")
        if (odd := containers(cells)).any():
            self._stray(cells, odd, "is no single value", "container")
            cells = cells.astype(object).mask(odd)
        declared = typed_kind(cells)
        if (kind or declared) == "category":
            return read_labels(cells)
        if declared in ("number", "date", "duration"):
            values = self._typed(cells, declared, kind or declared, habit)
        else:
            try:
                values = self._text(table, j, cells, kind, habit)
            except CellError as error:
                error.may_be_label &= kind is None  # Else a model has settled the column's kind.
                raise
        return values.without(self._codes()) if values.kind == "number" else values

    def as_declared(self, cells: pd.Series, kind: str | None) -> Values | None:
        """Return a column whose type leaves nothing to parse or to refuse; otherwise None."""
        if len(self.missing):
            return None
        if kind == "category":
            is_text = isinstance(cells.dtype, pd.StringDtype)
            return read_labels(cells) if is_text else None
        is_number = kind in (None, "number") and is_plain_number(cells.dtype)
        return Values("number", np.asarray(cells.values, float), []) if is_number else None

    def finite(self, cells: pd.Series, values: Values) -> Values:
        """Refuse infinite numbers, which were read from these cells."""
        if not (infinite := np.isinf(values.numbers)).any():
            return values
        self._stray(cells, infinite, "is not finite", "finite")
        return values._replace(numbers=np.where(infinite, np.nan, values.numbers))

    def _settle(self, name: Any, **parts: Any) -> None:
        """Remember part of a column's spelling."""
        self.spellings[name] = self.spellings.get(name, _UNKNOWN)._replace(**parts)

    def _codes(self) -> tuple[float, ...]:
        return _numbers_among(tuple(map(str, self.missing)))

    def _blanked(self, cells: pd.Series) -> pd.Series:
        if not len(self.missing) or cells.dtype.kind in "biuf" or containers(cells).any():
            return cells
        tokens = [str(value).strip().lower() for value in self.missing]
        text = cells.astype("string[pyarrow]").str.strip().str.lower()
        return cells.mask(text.isin(tokens).to_numpy(bool))

    def _typed(self, cells: pd.Series, declared: str, kind: str, habit: Spelling) -> Values:
        numbers = cells.to_numpy(float, na_value=np.nan) if declared == "number" else as_days(cells)
        if declared == kind or np.isnan(numbers).all():
            return Values(kind, numbers, [])
        if (declared, kind) == ("number", "date"):
            days = self._counted_days(numbers, habit)
            if days is not None:
                return Values(kind, days, [])
        raise ValueError(
            f"The model was fitted to {kind}s in column {cells.name!r}, "
            f"but here it holds {declared}s."
        )

    def _counted_days(self, numbers: Floats, habit: Spelling) -> Floats | None:
        numbers = without(numbers, self._codes())
        if habit.unit is None and (days := packed_days(numbers)) is not None:
            return days
        clock = likely_clock(numbers) or habit.unit
        return CLOCKS[clock].days(numbers) if clock in CLOCKS else None

    def _text(
        self, table: pd.DataFrame, j: int, cells: pd.Series, kind: str | None, habit: Spelling
    ) -> Values:
        if kind in (None, "number") and (plain := self._plain(cells)) is not None:
            self.numbers[j] = plain
            return Values("number", plain, [])
        text = tidy(cells)
        kind = kind or kind_of_text(cells, text)
        if kind == "category":
            return read_labels(cells)
        if kind == "number":
            numbers = self._numbers(table, j, cells, text, habit)
        elif kind == "date":
            numbers = self._dates(cells, text, habit)
        else:
            numbers = read_durations(text)
            has_unit = text.str.contains("[0-9] ?[A-Za-z]", na=False).to_numpy(bool)
            worded = np.isnan(numbers) & has_unit
            numbers[worded] = as_days(pd.to_timedelta(text[worded].astype(object), errors="coerce"))
        bad = text.notna().to_numpy() & np.isnan(numbers)
        self._stray(cells, bad, f"is not a {kind.replace('duration', 'time')}", kind)
        return Values(kind, numbers, [])

    def _plain(self, cells: pd.Series) -> Floats | None:
        # Most columns are bare numbers, whose decimal point is known or shows in the first rows.
        mark = self.decimal or self.spellings.get(cells.name, _UNKNOWN).decimal
        first = (cell for cell in cells.array[:MIN_SAMPLE] if isinstance(cell, str))
        if mark == "," or not (mark or any(map(_SURE_POINT.fullmatch, first))):
            return None
        numbers = read_plain_numbers(cells)
        if numbers is not None:
            self._settle(cells.name, decimal=".")
        return numbers

    def _numbers(
        self, table: pd.DataFrame, j: int, cells: pd.Series, text: pd.Series, habit: Spelling
    ) -> Floats:
        native = _native_numbers(cells)  # A spreadsheet's own numbers have no spelling.
        text = text.mask(native) if native.any() else text
        bare = text
        unit = None
        if text.str.contains("[^-+0-9.,eE]", na=False).any():
            if text.dropna().str.lower().isin(ANSWERS).all() and not native.any():
                return text.str.lower().map(ANSWERS).to_numpy(float, na_value=np.nan)
            bare, unit = self._without_unit(cells, text, habit)
            if (signs := currencies(bare)).nunique() > 1:
                other = (signs != signs.mode()[0]).to_numpy(bool, na_value=False)
                _refuse(cells, other, "is in another currency than most cells", "unit")
        numbers = read_numbers(bare, self._decimal(table, cells, bare, habit))
        numbers[native] = cells[native].to_numpy(float)
        percent = bare.str.endswith("%", na=False).to_numpy(bool) & ~np.isnan(numbers)
        if percent.any():
            lacking = ~percent & (np.abs(numbers) > 0)
            _refuse(cells, lacking, "lacks the % that other cells have", "unit")
        # Codes, and numbers with their units, stay text in what is written.
        if unit is None and not text.str.fullmatch("0[0-9]+|[0-9]{16,}", na=False).any():
            self.numbers[j] = numbers
        return numbers

    def _without_unit(
        self, cells: pd.Series, text: pd.Series, habit: Spelling
    ) -> tuple[pd.Series, str | None]:
        unit = habit.unit or self.spellings.get(cells.name, _UNKNOWN).unit
        if unit is None and not has_units(text):
            return text, None
        numbers, units = split_units(text)
        units = units.str.strip()
        unit = unit or str(units.mode()[0])
        self._settle(cells.name, unit=unit)
        singular = unit.removesuffix("s") if len(unit) > 3 else unit  # Of "years", but not of "ms".
        other = (units.notna() & ~units.isin([unit, singular])).to_numpy(bool)
        _refuse(cells, other, f"is not in {unit!r}, the column's unit", "unit")
        return numbers, unit

    def _decimal(
        self, table: pd.DataFrame, cells: pd.Series, text: pd.Series, habit: Spelling
    ) -> str:
        mark = self.decimal or self.spellings.get(cells.name, _UNKNOWN).decimal
        mark = mark or _decimal_evidence(text)
        if mark is None:
            unclear = text.str.contains("^[^.,]*[0-9][.,][0-9]{3}[^.,]*$", na=False).to_numpy(bool)
            if not unclear.any():
                return "."
            mark = _decimal_of_table(table) or self._likely_decimal(text, unclear, habit.decimal)
            if mark is None:
                _refuse(cells, unclear, "could have a decimal or a thousands mark", "decimal")
        self._settle(cells.name, decimal=mark)
        return str(mark)

    def _likely_decimal(self, text: pd.Series, unclear: Bools, habit: str | None) -> str | None:
        if self.semicolons:
            return habit
        if text.str.contains(",", na=False).any():
            return None
        return None if habit == "," or _looks_grouped(text, unclear) else "."

    def _dates(self, cells: pd.Series, text: pd.Series, habit: Spelling) -> Floats:
        if text.head(SMALL_SAMPLE).str.fullmatch("[0-9.,eE+]+", na=True).all():
            numbers = np.fmax(*(read_numbers(text, mark) for mark in ".,"))
            if (days := self._counted_days(numbers, habit)) is not None:
                return days
        day_first = self.spellings.get(cells.name, _UNKNOWN).day_first
        day_first = self.day_first if day_first is None else day_first
        days = read_dates(text, day_first is not False)
        if day_first is None:
            _refuse(cells, _may_be_year_first(text, days), "may start with its year", "year")
        if day_first is None and text.str.match("[0-9]{1,2}[-/. ][0-9]", na=False).any():
            other = read_dates(text, False)
            lead = int(np.isfinite(days).sum() - np.isfinite(other).sum())
            day_first = lead > 0 if lead else habit.day_first
            if day_first is None:
                problem = "fits both day-first and month-first"
                _refuse(cells, np.abs(days - other) > 0, problem, "order")
            days = other if day_first is False else days
        self._settle(cells.name, day_first=day_first)
        return days

    def _stray(self, cells: pd.Series, bad: Bools, problem: str, cause: str) -> None:
        if self.strays is None:
            return _refuse(cells, bad, problem, cause)
        for cell in cells[bad]:
            key = str(cells.name), str(cell)
            is_listed = key in self.strays or len(self.strays) < SMALL_SAMPLE
            self.strays[key if is_listed else (key[0], "...")] += 1


def stray_notes(parser: Parser) -> list[str]:
    """Say which cells were read as missing."""
    if not parser.strays:
        return []
    columns, cells = (listing([*dict.fromkeys(part)]) for part in zip(*parser.strays, strict=True))
    return [f"Read {counted(sum(parser.strays.values()), 'cell')} of {columns} as gaps: {cells}."]


@lru_cache(maxsize=16)
def _numbers_among(tokens: tuple[str, ...]) -> tuple[float, ...]:
    # Asked for each column of each block.
    numbers = read_numbers(tidy(pd.Series(tokens)), ".") if tokens else np.empty(0)
    return tuple(numbers[np.isfinite(numbers)].tolist())


def _refuse(cells: pd.Series, bad: Bools, problem: str, cause: str) -> None:
    if bad.any():
        at = int(bad.argmax())
        row = int(row_numbers(cells.index)[at])
        error = ContainerError if cause == "container" else CellError
        raise error(cells.name, row, str(cells.iloc[at]), problem, cause)


def _native_numbers(cells: pd.Series) -> Bools:
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        return np.zeros(len(cells), bool)
    return np.array([isinstance(cell, float | Decimal) for cell in cells], bool)


def _may_be_year_first(text: pd.Series, days: Floats) -> Bools:
    # 24-01-30, 24-01-31: read day-first they are years apart, and read year-first, days.
    short = text.str.fullmatch("[0-9]{2}[-/.][0-9]{2}[-/.][0-9]{2}( .*)?", na=False).to_numpy(bool)
    if short.sum() < 2:
        return np.zeros_like(short)
    other = read_dates("20" + text[short], True)
    spans = [np.ptp(days[short]), np.ptp(read_dates(text[short], False))]
    return short & bool(
        np.isfinite(other).all() and not any(span <= np.ptp(other) for span in spans)
    )


def _looks_grouped(text: pd.Series, marked: Bools) -> bool:
    # 456 beside 1.376: read as decimals, the whole numbers would dwarf all the others.
    sizes = np.abs(read_numbers(text, "."))
    whole = sizes[~marked & (sizes > 0)]
    return bool(whole.size and sizes[marked].max() < np.median(whole) < 1000)


def _decimal_evidence(text: pd.Series) -> str | None:
    # The mark under which more cells are numbers.
    text = text[text.str.contains("[.,]", na=False)].head(SMALL_SAMPLE)
    lead = np.isfinite(read_numbers(text, ".")).sum() - np.isfinite(read_numbers(text, ",")).sum()
    return "." if lead > 0 else "," if lead < 0 else None


def _decimal_of_table(table: pd.DataFrame) -> str | None:
    marks = {
        _decimal_evidence(tidy(cells.mask(_native_numbers(cells))))
        for _, cells in table[:SMALL_SAMPLE].items()
        if typed_kind(cells) is None and not containers(cells).any()
    } - {None}
    return marks.pop() if len(marks) == 1 else None
