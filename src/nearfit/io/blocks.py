"""From rows of cells to tables of bounded size, under their header."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nearfit.io.layout import (
    MAX_HEADER_EXTRAS,
    SAMPLE_ROWS,
    Row,
    filled,
    find_header,
    is_title,
    preamble_rows,
)
from nearfit.io.table import Table
from nearfit.table.text import is_missing, is_value

# A numbered row; or a frame of text, indexed by such numbers, where rows came many at a time.
Item: TypeAlias = tuple[int, Row] | pd.DataFrame
BLOCK_CELLS = 500_000  # Trades memory for the overhead of each block (tests/io varies it).


def block_rows(width: int) -> int:
    """Return how many rows of this many cells make a block."""
    return 1 + BLOCK_CELLS // max(width, 1)


def blocks_of(
    items: Iterable[Item], source: str, separator: str, header_row: int | None
) -> Iterator[Table]:
    """Yield the blocks of numbered rows. With no `header_row` given, it is looked for."""
    items = iter(items)
    searched = SAMPLE_ROWS + (header_row or 0)
    start: list[tuple[int, Row]] = []
    while len(start) < searched and (item := next(items, None)) is not None:
        start += _rows_of(item)
    head = [(n, row) for n, row in start[:searched] if filled(row)]
    if header_row is None:
        at = find_header(head) if head else None
    else:
        at = next((i for i, (n, _) in enumerate(head) if n == header_row), None)
        if at is None and header_row > 0:
            raise ValueError(f"{source} has no names in row {header_row}. Check --header.")
    body = head if at is None else head[at + 1 :]
    preamble = preamble_rows(head) if at is None else 0
    if not (body := body[preamble:]):
        return
    header = [""] * len(body[0][1]) if at is None else [str(cell) for cell in head[at][1]]
    while not header[-1].strip() and not any(filled(row[len(header) - 1 :]) for _, row in body):
        header.pop()
    if at is not None and _has_row_names(body, len(head[at][1])):
        header = ["", *map(str, head[at][1])]
    width = len(header)
    above = body[0][0] - 1 if at is None else head[at][0]
    notes = [f"Skipped the rows above row {body[0][0]}, which have fewer cells."] * bool(preamble)
    units = _unit_rows(body) if header_row else []
    below = (pair for pair in start if pair[0] > above and pair[0] not in units)
    top = [row for n, row in head if n <= above or n in units]
    bulk: dict[int, pd.DataFrame] = {}
    later = _unpacked(items, _first_cells(top), width, bulk)
    rows = _without_repeats(_without_empty(chain(below, later), width), top, width, notes)
    while True:
        # One flat list: a list for each row would keep the garbage collector busy.
        numbers = []
        cells = list[Any]()
        whole = None
        for n, row in islice(rows, block_rows(width)):
            if (whole := bulk.pop(n, None)) is not None:
                break
            numbers.append(n)
            cells += row if len(row) == width else _fit(row, width, n, source)
        frame = pd.DataFrame(
            np.array(cells, dtype=object).reshape(-1, width), numbers, dtype=object
        )
        if whole is not None:
            frame = pd.concat([frame.astype(whole.dtypes), whole]) if numbers else whole
        if frame.empty:
            return
        yield Table(source, header, frame, separator, above if at else 0, notes)


def _rows_of(item: Item) -> Iterable[tuple[int, Row]]:
    if isinstance(item, pd.DataFrame):
        return zip(item.index.tolist(), item.to_numpy(object).tolist(), strict=True)
    return [item] if len(item[1]) != 1 or not str(item[1][0]).startswith("```") else []


def _first_cells(top: list[Row]) -> set[str]:
    # How a repeat of these rows may begin.
    cells = (cell for row in top for cell in (str(row[0]), f'"{row[0]}"'))
    return {mark + cell for cell in cells for mark in ("", "\ufeff")}


def _unpacked(
    items: Iterable[Item], starts: set[str], width: int, bulk: dict[int, pd.DataFrame]
) -> Iterator[tuple[int, Row]]:
    # A frame in which no row can be skipped goes to `bulk`, and its first row stands for it.
    for item in items:
        if isinstance(item, pd.DataFrame) and item.shape[1] == width:
            first, last = _rows_of(item.iloc[[0, -1]])
            unsure = item
            for j in range(width):
                unsure = unsure[~unsure[j].str.contains("[!-~]")] if len(unsure) else unsure
            has_title = is_title(first[1], width) or is_title(last[1], width)
            if unsure.empty and not has_title and not item[0].isin(starts).any():
                bulk[first[0]] = item
                item = first
        yield from _rows_of(item)


def _has_row_names(body: list[tuple[int, Row]], names: int) -> bool:
    # R's write.table puts a distinct name before each row, and no name above them.
    fits = all(len(row) == names + 1 for _, row in body) and any(filled(r[-1:]) for _, r in body)
    first = [str(row[0]) for _, row in body]
    counts = first == [str(i + 1) for i in range(len(body))]
    return fits and len(set(first)) == len(body) > 1 and (counts or not any(map(is_value, first)))


def _unit_rows(body: list[tuple[int, Row]]) -> list[int]:
    # Rows of words between the names and the first values.
    words = list(takewhile(lambda pair: not any(map(is_value, pair[1])), body))
    units = [n for n, row in words if not all(map(is_missing, row))]
    return units if len(words) <= MAX_HEADER_EXTRAS < len(body) else []


def _without_repeats(
    rows: Iterable[tuple[int, Row]], top: list[Row], width: int, notes: list[str]
) -> Iterator[tuple[int, Row]]:
    # Joined files bring their headers along, with titles and byte-order marks before them.
    def plain(row: Row) -> tuple[str, ...]:
        return tuple(str(cell).strip().lstrip("\ufeff").strip('"') for cell in row)

    repeats = {plain(row) for row in top}
    starts = _first_cells(top)
    titles: list[tuple[int, Row]] = []
    for pair in rows:
        number, row = pair
        if row and row[0] in starts and plain(row) in repeats:
            titles.clear()
            if not any("repeated" in note for note in notes):
                notes.append(f"Skipped the header where it is repeated, first in row {number}.")
        elif (
            row
            and (len(row) < width or row[-1] == "")
            and len(titles) < SAMPLE_ROWS
            and is_title(row, width)
        ):
            titles.append(pair)
        else:
            if titles:
                yield from titles
                titles.clear()
            yield pair
    yield from titles


def _without_empty(rows: Iterable[tuple[int, Row]], width: int) -> Iterator[tuple[int, Row]]:
    # In a single column, an empty row before further data is a missing value.
    waiting: list[tuple[int, Row]] = []
    for pair in rows:
        if pair[1] and (str(pair[1][0]).strip() or filled(pair[1])):
            if waiting:
                yield from waiting
                waiting.clear()
            yield pair
        elif width == 1:
            waiting.append(pair)


def _fit(row: Row, width: int, number: int, source: str) -> Row:
    if filled(row[width:]):
        raise ValueError(
            f"{source}, row {number}: {len(row)} cells under {width} column names. "
            "Put quotes around any cell that holds the separator; or if the names are in another "
            "row, give --header."
        )
    return [*row[:width], *[""] * (width - len(row))]
