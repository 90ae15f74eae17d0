"""Read CSV, TSV, spreadsheets and Parquet into blocks of untouched cells."""

import csv
import datetime
import gzip
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearfit.io.layout import SAMPLE_ROWS, Row, filled, find_header, find_separator, split_lines
from nearfit.io.table import Table, listing

BLOCK_CELLS = 500_000
_SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_FOOTER_ROWS = 6
_TOTALS = re.compile(r"(?i)(grand |sub-?)?(totals?|sum(me)?|(?P<mean>average|mean)) *(:|\(|$)")


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # "." or ","
    day_first: bool | None = None
    header: int | None = None  # The row of the column names; 0 if there is none.


def is_parquet(path: str) -> bool:
    """Say whether the path names a Parquet file or a folder of them."""
    named = Path(path).suffix.lower() in (".parquet", ".pq")
    return named or (Path(path).is_dir() and any(Path(path).rglob("*.parquet")))


def read_table(path: str, options: ReadOptions) -> Table:
    """Read a whole file; "-" is standard input."""
    blocks = list(read_blocks(path, options))
    cells = pd.concat([block.cells for block in blocks])
    return replace(blocks[0], cells=cells)


def read_blocks(path: str, options: ReadOptions) -> Iterator[Table]:
    """Yield a file's rows in blocks of bounded size. There is at least one row."""
    source = "standard input" if path == "-" else Path(path).name
    if path != "-" and not Path(path).exists():
        raise ValueError(f"There is no file {path!r}. Check its name and folder.")
    if is_parquet(path):
        blocks = _parquet_blocks(path, source)
    elif Path(path).suffix.lower() in _SPREADSHEETS:
        blocks = _blocks(
            enumerate(_sheet_rows(path, source, options.sheet), 1), source, "", options.header
        )
    else:
        blocks = _text_blocks(path, source, options.encoding or "utf-8-sig", options.header)
    last = None
    for block in blocks:
        if last is not None:
            yield last
        last = block
    if last is None:
        raise ValueError(f"{source} has no rows of data.")
    _refuse_totals(last)
    yield last


def _refuse_totals(table: Table) -> None:
    # A label that says so, first in one of the last rows, and that is no ordinary category.
    for place in range(max(len(table) - _FOOTER_ROWS, 1), len(table)):
        j, cell = next(
            ((j, c) for j, c in enumerate(table.cells.iloc[place]) if str(c).strip()), (0, "")
        )
        if isinstance(cell, str) and (label := _TOTALS.match(cell.strip())):
            above = table.cells.iloc[:place, j].astype(str)
            is_category = (above == cell).any() or (
                label["mean"] and above.nunique() < len(above) / 2
            )
            if not is_category:
                raise table.complaint(
                    j, table.cells.index[place], "marks a totals row. Delete that row."
                )


def _text_blocks(path: str, source: str, encoding: str, header: int | None) -> Iterator[Table]:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        file = sys.stdin.fileno() if path == "-" else path
        with opener(file, "rt", encoding=encoding, newline="") as stream:
            head = list(islice(stream, SAMPLE_ROWS))
            if "\0" in "".join(head):
                raise UnicodeError
            separator = find_separator(head)
            lines = (line.removeprefix("\ufeff") for line in head)
            reader = split_lines(
                chain(lines, stream), separator, any(f'{separator} "' in line for line in head)
            )
            yield from _blocks(_numbered(reader, source), source, separator or "\x1f", header)
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding.removesuffix('-sig').upper()} text. Name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16; or unpack it, if it is compressed."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding {encoding!r}. Try cp1252 or utf-16.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{source} is not a whole gzip file ({error}). Copy it again.") from None


def _numbered(reader: Any, source: str) -> Iterator[tuple[int, Row]]:
    start = 1
    try:
        for row in reader:
            # An unclosed quote swallows the rows after it: whole rows then sit inside one cell.
            if reader.line_num > start and _holds_rows(row, reader.dialect.delimiter):
                raise csv.Error
            yield start, row
            start = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"{source}, row {start}: a quote is not closed properly. Remove it."
        ) from None


def _holds_rows(row: Row, separator: str) -> bool:
    lines = separator.join(row).splitlines()
    counts = {line.count(separator) for line in lines}
    return len(counts) == 1 and 0 not in counts and all(re.search("[0-9]", line) for line in lines)


def _sheet_rows(path: str, source: str, sheet: str | None) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(path)
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet is None:
            found = [name for name in names if book.get_sheet_by_name(name).height > 1]
        else:
            found = [
                n for n in book.sheet_names if n.strip().casefold() == sheet.strip().casefold()
            ]
        if len(found) > 1 or (sheet is not None and not found):
            raise ValueError(f"{source} has the sheets {listing(names)}. Choose one with --sheet.")
        rows = book.get_sheet_by_name(found[0]).to_python(skip_empty_area=False) if found else []
    except CalamineError as error:
        raise ValueError(f"{source} is not a readable spreadsheet ({error}).") from None
    margin = min((next((j for j, c in enumerate(r) if c != ""), len(r)) for r in rows), default=0)
    return ([_as_typed(cell) for cell in row[margin:]] for row in rows)


def _as_typed(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return cell.isoformat() if isinstance(cell, datetime.time) else cell


def _blocks(
    rows: Iterable[tuple[int, Row]], source: str, separator: str, header_row: int | None
) -> Iterator[Table]:
    rows = ((n, row) for n, row in rows if len(row) != 1 or not str(row[0]).startswith("```"))
    start = list(islice(rows, SAMPLE_ROWS + (header_row or 0)))
    head = [(n, row) for n, row in start if filled(row)]
    if header_row is None:
        at = find_header(head) if head else None
    else:
        at = next((i for i, (n, _) in enumerate(head) if n == header_row), None)
        if at is None and header_row > 0:
            raise ValueError(f"{source} has no names in row {header_row}. Check --header.")
    body = head if at is None else head[at + 1 :]
    if not body:
        return
    header = [""] * len(body[0][1]) if at is None else [str(cell) for cell in head[at][1]]
    while not header[-1].strip() and not any(filled(row[len(header) - 1 :]) for _, row in body):
        header.pop()
    width, above = len(header), 0 if at is None else head[at][0]
    rows = _without_empty(chain((pair for pair in start if pair[0] > above), rows), width)
    while True:
        # One flat list: a list for each row would keep the garbage collector busy.
        numbers, cells = [], list[Any]()
        for n, row in islice(rows, 1 + BLOCK_CELLS // width):
            numbers.append(n)
            cells += row if len(row) == width else _fit(row, width, n, source)
        if not numbers:
            return
        frame = pd.DataFrame(
            np.array(cells, dtype=object).reshape(-1, width), numbers, dtype=object
        )
        yield Table(source, header, frame, separator, above if at else 0)


def _without_empty(rows: Iterable[tuple[int, Row]], width: int) -> Iterator[tuple[int, Row]]:
    # In a single column, an empty row before further data is a gap, and keeps its place.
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
            "Put quotes around any cell that holds the separator."
        )
    return [*row[:width], *[""] * (width - len(row))]


def _parquet_blocks(path: str, source: str) -> Iterator[Table]:
    import pyarrow as pa
    import pyarrow.dataset

    try:
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        # A pandas index is stored last but belongs first; one of bare row numbers is no data.
        index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
        fields = sorted(dataset.schema, key=lambda field: field.name not in index)
        names = [
            f.name for f in fields if not (f.name.startswith("__") and pa.types.is_integer(f.type))
        ]
        size, first = 1 + BLOCK_CELLS // max(len(names), 1), 1
        for batch in dataset.to_batches(names, batch_size=size, use_threads=False):
            if batch.num_rows and names:
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                frame = frame.rename(columns={"__index_level_0__": "index"})
                yield Table.from_frame(frame, source, first)
                first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is not a readable Parquet file ({error}).") from None
