"""Read CSV, TSV, spreadsheets and Parquet into blocks of untouched cells."""

import csv
import datetime
import gzip
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from nearfit.io.layout import SAMPLE_ROWS, Row, filled, find_header, find_separator, split_lines
from nearfit.io.table import Table, listing

BLOCK_CELLS = 500_000
_SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # "." or ","
    day_first: bool | None = None


def is_parquet(path: str) -> bool:
    """Say whether the path names a Parquet file or a folder of them."""
    named = Path(path).suffix.lower() in (".parquet", ".pq")
    return named or (Path(path).is_dir() and any(Path(path).rglob("*.parquet")))


def read_table(path: str, options: ReadOptions) -> Table:
    """Read a whole file; "-" is standard input."""
    blocks = list(read_blocks(path, options))
    cells = pd.concat([block.cells for block in blocks])
    return Table(blocks[0].source, blocks[0].header, cells, blocks[0].separator)


def read_blocks(path: str, options: ReadOptions) -> Iterator[Table]:
    """Yield a file's rows in blocks of bounded size. There is at least one row."""
    source = "standard input" if path == "-" else Path(path).name
    if path != "-" and not Path(path).exists():
        raise ValueError(f"There is no file {path!r}. Check its name and folder.")
    if is_parquet(path):
        blocks = _parquet_blocks(path, source)
    elif Path(path).suffix.lower() in _SPREADSHEETS:
        blocks = _blocks(enumerate(_sheet_rows(path, source, options.sheet), 1), source, "")
    else:
        blocks = _text_blocks(path, source, options.encoding or "utf-8-sig")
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
    for j, cell in enumerate(table.cells.iloc[-1]):
        if isinstance(cell, str) and _TOTALS.fullmatch(cell.strip()):
            above = table.cells.iloc[:-1, j]
            if len(above) and not (above.astype(str) == cell).any():
                raise table.complaint(
                    j, table.cells.index[-1], "marks a totals row. Delete that row."
                )


def _text_blocks(path: str, source: str, encoding: str) -> Iterator[Table]:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        file = sys.stdin.fileno() if path == "-" else path
        with opener(file, "rt", encoding=encoding, newline="") as stream:
            head = list(islice(stream, SAMPLE_ROWS))
            if "\0" in "".join(head):
                raise UnicodeError
            separator = find_separator(head)
            lines = (line.removeprefix("\ufeff") for line in head)
            reader = split_lines(chain(lines, stream), separator)
            yield from _blocks(_numbered(reader, source), source, separator)
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding.removesuffix('-sig').upper()} text. Name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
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
        raise ValueError(f"{source}, row {start}: a quote is never closed. Remove it.") from None


def _holds_rows(row: Row, separator: str) -> bool:
    for cell in row:
        lines = cell.splitlines()[1:]
        if lines and all(separator in line and any(map(str.isdigit, line)) for line in lines):
            return cell.endswith(("\n", "\r")) or len(lines) > 3 or cell is row[-1]
    return False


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


def _blocks(rows: Iterable[tuple[int, Row]], source: str, separator: str) -> Iterator[Table]:
    rows = ((n, row) for n, row in rows if row and (str(row[0]).strip() or filled(row)))
    rows = ((n, row) for n, row in rows if len(row) > 1 or not str(row[0]).startswith("```"))
    head = list(islice(rows, SAMPLE_ROWS))
    at = find_header([row for _, row in head])
    body = head if at is None else head[at + 1 :]
    if not body:
        return
    header = [""] * len(body[0][1]) if at is None else [str(cell) for cell in head[at][1]]
    header[0] = header[0].removeprefix("# ")
    while not header[-1].strip() and not any(filled(row[len(header) - 1 :]) for _, row in body):
        header.pop()
    width, rows = len(header), chain(body, rows)
    while block := list(islice(rows, 1 + BLOCK_CELLS // width)):
        cells = [row if len(row) == width else _fit(row, width, n, source) for n, row in block]
        frame = pd.DataFrame(cells, index=[n for n, _ in block], dtype=object)
        yield Table(source, header, frame, separator)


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
        names = [name for name in dataset.schema.names if not re.fullmatch("__.*__", name)]
        size, first = 1 + BLOCK_CELLS // max(len(names), 1), 1
        for batch in dataset.to_batches(names, batch_size=size, use_threads=False):
            if batch.num_rows and names:
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                yield Table.from_frame(frame, source, first)
                first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is not a readable Parquet file ({error}).") from None
