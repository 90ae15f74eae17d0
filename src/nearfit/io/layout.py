"""Find the separator and the header in the first rows of a file."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nearfit.io.cells import MISSING, is_value

Row = Sequence[Any]
SAMPLE_ROWS = 200
# A comma may be a decimal mark and a space part of a date, so those two come last.
_SEPARATORS = "\t;|, "


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """Return a csv reader; with no separator, each line is one cell."""
    if separator == " ":
        lines = (line.strip(" \r\n") for line in lines)
    return csv.reader(lines, delimiter=separator or "\x1f", skipinitialspace=separator == " ")


def filled(row: Row) -> int:
    """Count the cells that are not blank."""
    return sum(not isinstance(cell, str) or bool(cell.strip()) for cell in row)


def find_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines, a header among them, into equal parts."""
    shares = {}
    for separator in _SEPARATORS:
        rows = [row for row in _tolerantly(split_lines(lines, separator)) if filled(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if widths:
            width, count = widths.most_common(1)[0]
            full = [row for row in rows if len(row) > 1]
            # Lone decimal commas, or dates with times, split every line but their header.
            if len(rows[0]) > 1 or not any(is_value(cell) for cell in full[0][1:]) or width > 2:
                shares[separator] = (count if separator in ", " else len(full)) / len(rows)
                if separator == " " and find_header([r for r in rows if len(r) == width]) is None:
                    shares[separator] *= all(len(row) == width for row in rows)
    best = max(shares.values(), default=0)
    if shares.get(",", 0) > 0.3:
        shares[" "], best = 0, max(share for mark, share in shares.items() if mark != " ")
    return next((mark for mark, share in shares.items() if share >= max(0.8 * best, 0.15)), "")


def _tolerantly(rows: Iterable[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except csv.Error:  # The wrong separator may well misread quotes.
        return


def find_header(rows: Sequence[Row]) -> int | None:
    """Return the position of the column names among non-empty rows, or None if there are none."""
    if not rows:
        return None
    late = rows[len(rows) // 2 :]
    width = Counter(len(row) for row in late).most_common(1)[0][0]
    valued = [
        j
        for j in range(width)
        if 2 * sum(j < len(row) and is_value(row[j]) for row in late)
        > sum(j < len(row) and not _is_missing(row[j]) for row in late)
    ]

    def is_data(row: Row) -> bool:
        cells = [row[j] for j in valued if j < len(row)]
        if not valued or len(cells) < len(valued) or not filled(row[1:] or row):
            return False
        return all(is_value(cell) or _is_missing(cell) for cell in cells) and any(
            map(is_value, cells)
        )

    start = next((i for i, row in enumerate(rows) if is_data(row)), len(rows))
    if start == 0:
        return None

    def likeness(i: int) -> tuple[bool, int, int, bool]:
        # The header has words over the numbers, the most distinct names, and comes first, unless
        # it is a comment or a label such as "Exported:".
        row = [str(cell).strip() for cell in rows[i][:width]]
        words = sum(j < len(row) and not is_value(row[j]) and bool(row[j]) for j in valued)
        aside = row[0].startswith("#") or row[0].endswith(":")
        return len(rows[i]) >= width, len(set(row) - {""}), words, not aside

    best = max(map(likeness, range(start)))
    alike = [i for i in range(start) if likeness(i) == best]
    return alike[0] if not valued else max(i for i in alike if i - 1 not in alike or width == 1)


def _is_missing(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in MISSING
