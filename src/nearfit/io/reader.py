"""Read CSV, TSV, spreadsheets and Parquet into blocks of untouched cells."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from nearfit._runtime.messages import shortened
from nearfit.io.layout import is_title
from nearfit.io.parquet import is_parquet, parquet_blocks
from nearfit.io.sheets import SUFFIXES, sheet_blocks
from nearfit.io.table import Table
from nearfit.io.text import text_blocks
from nearfit.table.text import is_missing, is_value

# Searched for a footer or totals. Further up, such words are more likely labels (tests/io).
_FOOTER_ROWS = 6
_TOTALS = re.compile(r"(?i)(grand |sub-?)?(totals?|sum(me)?|(?P<mean>average|mean)) *(:|\(|$)")


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself."""

    sheet: str | None = None
    encoding: str | None = None
    header: int | None = None  # The row of the column names; 0 if there is none.


def read_table(path: str, options: ReadOptions) -> Table:
    """Read a whole file; "-" is standard input."""
    return joined(read_blocks(path, options))


def joined(blocks: Iterable[Table]) -> Table:
    """Return blocks as one table."""
    blocks = list(blocks)
    return replace(blocks[0], cells=pd.concat([block.cells for block in blocks]))


def read_blocks(path: str, options: ReadOptions) -> Iterator[Table]:
    """Yield a file's rows in blocks of bounded size. There is at least one row."""
    source = "standard input" if path == "-" else Path(path).name
    if path != "-" and not Path(path).exists():
        raise ValueError(f"There is no file {path!r}. Check its name and folder.")
    if is_parquet(path):
        blocks = parquet_blocks(path, source)
    elif Path(path).suffix.lower() in SUFFIXES:
        blocks = sheet_blocks(path, source, options.sheet, options.header)
    else:
        blocks = text_blocks(path, source, options.encoding or "utf-8-sig", options.header)
    last = None
    for block in blocks:
        if last is not None:
            yield last
        last = block
    if last is None:
        raise ValueError(f"{source} has no rows of data.")
    _refuse_totals(last)
    yield _without_footer(last)


def _without_footer(table: Table) -> Table:
    # Last rows that start with words under a column of values, and leave most columns blank.
    width = len(table.header)
    first = table.cells[0]
    if first.dtype != object or width < 2:
        return table
    end = len(table)
    while end > max(len(table) - _FOOTER_ROWS, 1):
        if not is_title(table.cells.iloc[end - 1].tolist(), width):
            break
        end -= 1
    if end == len(table) or not all(
        is_value(c) or is_missing(c) for c in first.iloc[:end].tail(20)
    ):
        return table
    table.notes.append(
        f"Skipped the footer, from row {first.index[end]}: {shortened(first.iloc[end])!r}."
    )
    return table.take(slice(end))


def _refuse_totals(table: Table) -> None:
    # A label that says so, first in one of the last rows, and that is no ordinary category.
    for place in range(max(len(table) - _FOOTER_ROWS, 1), len(table)):
        cells = (column.iloc[place] for _, column in table.cells.items())
        j, cell = next(((j, c) for j, c in enumerate(cells) if str(c).strip()), (0, ""))
        if isinstance(cell, str) and (label := _TOTALS.match(cell.strip())):
            above = table.cells.iloc[:place, j].astype(str)
            is_category = (above == cell).any() or (
                label["mean"] and above.nunique() < len(above) / 2
            )
            if not is_category:
                raise table.complaint(
                    j, table.cells.index[place], "marks a totals row. Delete that row."
                )
