"""Find the separator and the header in the first rows of a file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from nearfit.table.text import is_missing, is_value

Row = Sequence[Any]
SAMPLE_ROWS = 200  # Searched for the names: long comments fit, and it costs little (tests/io).
# Rows beside the names that might be data: "Lot,4711" above them, or units below. With more, rows
# of data would be skipped; with fewer, loggers' headers would be read as data (tests/io).
MAX_HEADER_EXTRAS = 3
# A comma may be a decimal mark and a space part of a date, so those two come last.
_SEPARATORS = "\t;|, "
_YEAR = re.compile("(19|20)[0-9]{2}")
_WORDS = re.compile(r"[^\W\d]{2}|^\W{4,}$")
_TYPO = re.compile(r"[-+]?[0-9]+[.,][0-9A-Za-z.,]*")


def split_lines(lines: Iterable[str], separator: str, padded: bool = False) -> Any:
    """Return a csv reader; with no separator, each line is one cell."""
    if separator == " ":
        lines = (line.strip(" \r\n") for line in lines)
        padded = True
    return csv.reader(lines, delimiter=separator or "\x1f", skipinitialspace=padded, strict=True)


def filled(row: Row) -> int:
    """Count the cells that are not blank."""
    return sum(not isinstance(cell, str) or bool(cell.strip()) for cell in row)


def find_separator(lines: list[str]) -> str:
    """Return the separator that splits the longest run of lines, and so the header too."""
    runs = {}
    lines = [line for line in lines if not line.startswith("# ")] or lines
    quoted = re.findall('^"(.*?)" ', "".join(lines[:1]))  # R names no column of row names.
    for separator in _SEPARATORS:
        text = (line.strip() if separator == " " else line for line in lines)
        parts = csv.reader(text, delimiter=separator, skipinitialspace=True)
        rows = [row for row in _tolerantly(parts) if filled(row)]
        split = [row for row in rows if len(row) > 1]
        if not split:
            continue
        width = Counter(map(len, split)).most_common(1)[0][0]
        if separator == " ":  # Spaces are in most text, so they must split the first line alike.
            names = len(split[0]) + (split[0][0] in quoted and len(split[0]) == width - 1)
            fits = [len(row) == width == names for row in rows]
        else:
            fits = [len(row) > 1 for row in rows]
        # Lone decimal commas, or dates with times, split every line but their header.
        lone = separator in ", " and len(rows[0]) == 1 and width == 2 and is_value(split[0][1])
        if not lone and 3 * len(split) >= len(rows[len(rows) // 2 :]):
            runs[separator] = max(len(list(run)) * fit for fit, run in groupby(fits))
    return max(runs, key=runs.__getitem__, default="") if any(runs.values()) else ""


def _tolerantly(rows: Iterable[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except csv.Error:  # The wrong separator may well misread quotes.
        return


def is_title(row: Row, width: int) -> bool:
    """Say whether a row starts with words or a rule, and fills at most half of the columns."""
    first = row[0]
    is_words = isinstance(first, str) and _WORDS.search(first) and not is_value(first)
    return bool(is_words and not is_missing(first) and 2 * filled(row) <= width)


def preamble_rows(numbered: Sequence[tuple[int, Row]]) -> int:
    """Count the titles above the first row of data."""
    if not numbered:
        return 0
    width = Counter(filled(row) for _, row in numbered).most_common(1)[0][0]
    return [is_title(row, width) for _, row in numbered].index(False)


def find_header(numbered: Sequence[tuple[int, Row]]) -> int | None:
    """Return the position of the column names among non-empty rows, or None if there are none."""
    rows = [
        [str(cell).strip() if isinstance(cell, str) else cell for cell in row]
        for _, row in numbered
    ]
    late = [row for row in rows if not str(row[0]).startswith("#")] or rows
    late = late[len(late) // 2 :]
    width = Counter(map(len, late)).most_common(1)[0][0]
    valued = [
        j
        for j in range(width)
        if 2 * sum(j < len(row) and is_value(row[j]) for row in late)
        > sum(j < len(row) and not is_missing(row[j]) for row in late)
    ]

    last = max(
        (j for row in late for j in range(min(width, len(row))) if filled(row[j : j + 1])),
        default=0,
    )

    def is_names(row: Row) -> bool:
        # Words, not a mistyped number, over some number column; or years as names.
        cells = [row[j] for j in valued if j < len(row) and not is_missing(row[j])]
        years = [int(cell) for cell in cells if _YEAR.fullmatch(str(cell))]
        if len(years) == len(cells) > 1 and years == list(range(years[0], years[0] + len(years))):
            return row is rows[0] and len(valued) < width
        words = [cell for cell in cells if not is_value(cell)]
        return not valued or any(not _TYPO.fullmatch(str(word)) for word in words)

    def is_data(row: Row) -> bool:
        cells = [row[j] for j in valued if j < len(row)]
        return len(cells) == len(valued) and any(map(is_value, cells)) and not is_names(row)

    # A line such as "Lot,4711" above the names looks like data, but the next line does not.
    data = [is_data(row) for row in rows] + [True]
    clean = [is_names(row) and not any(map(is_value, row)) and filled(row) >= width for row in rows]
    first_clean = clean.index(True) if any(clean) else 0
    if sum(data[:first_clean]) > MAX_HEADER_EXTRAS or (
        all(data[:first_clean]) and len(valued) == width
    ):
        first_clean = 0
    start = data.index(True, first_clean)
    # A row that names at most half of the columns, and not the last, is a title.
    candidates = [
        i
        for i in range(start)
        if is_names(rows[i]) and (2 * filled(rows[i]) > width or filled(rows[i][last : last + 1]))
    ]
    if not candidates:
        return None

    def likeness(i: int) -> tuple[Any, ...]:
        row = rows[i][:width]
        # An index column has no name.
        names = {cell for j, cell in enumerate(row) if cell != "" or j == 0}
        aside = str(row[0]).startswith("#") or str(row[0]).endswith(":")
        blank_lines = (numbered[i][0] - i) * bool(valued)  # Titles end at one.
        return (
            len(row) == width,
            -sum(map(is_value, row)),
            filled(row[last : last + 1]),
            len(names),
            blank_lines,
            not aside,
            i * (width == 1) * bool(valued),
        )

    return max(candidates, key=likeness)
