"""Write the input's rows, unchanged, with new columns beside them."""

import datetime
import gzip
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from nearfit._runtime.messages import plain_name
from nearfit._runtime.threads import map_threads
from nearfit.io.table import Table

Columns = dict[str, Any]
# Takes a block, its new columns, and those of its own columns that were read as numbers.
Write = Callable[[Table, Columns, dict[int, Any]], None]

_SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384
_SHEET_TEXT = 32_767
_EXACT_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_ISO_DATE = re.compile(r"(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2})?")


def table_format(name: str) -> str:
    """Return the format that a file's suffix names."""
    suffixes = ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet"
    if name == "-" or not Path(name).suffix:
        return ".csv"
    for suffix in suffixes:
        if name.lower().endswith(suffix):
            return suffix
    raise ValueError(f"Cannot write a table to {name!r}. End its name in {', '.join(suffixes)}.")


def open_writer(path: Path | None, suffix: str) -> AbstractContextManager[Write]:
    """Open a file, or standard output for None, in a format that `table_format` returned."""
    if path is not None and suffix in (".xlsx", ".parquet"):
        return _sheet(path) if suffix == ".xlsx" else _parquet(path)
    return _text(path, suffix)


def output_header(table: Table, added: Columns) -> list[str]:
    """Return the names of all columns; new ones get a number if the input has their names."""
    header = table.header if any(table.header) else table.names
    taken = {plain_name(name) for name in header}
    tails = ["", *(f"_{number}" for number in range(2, len(header) + 3))]
    tail = next(t for t in tails if not taken & {plain_name(name + t) for name in added})
    return [*header, *(name + tail for name in added)]


def _columns(table: Table, added: Columns) -> list[pd.Series]:
    return [cells for _, cells in table.cells.items()] + [pd.Series(v) for v in added.values()]


def _cells(column: pd.Series) -> list[Any]:
    return column.astype(object).where(column.notna(), "").tolist()


def _characters(text: pa.Array | pa.ChunkedArray) -> bytes:
    # All cells, end to end.
    cells = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), "")
    return bytes(whole[0].as_buffer())


def _spelled(column: pd.Series, separator: str) -> pa.Array:
    # Each cell as text, quoted where it must be.
    if column.dtype == np.float64:
        text = pa.array(column, from_pandas=True).cast(pa.string())
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.binary_join_element_wise(text, pc.if_else(is_whole, ".0", ""), "").fill_null("")
    is_text = isinstance(column.dtype, pd.StringDtype) or column.dtype.kind in "bi"
    cells = column.astype("string[pyarrow]") if is_text else map(str, _cells(column))
    text = pa.array(cells, pa.large_string()).cast(pa.string()).fill_null("")
    marks = f'"\r\n{separator}'
    characters = _characters(text)
    if not any(mark in characters for mark in marks.encode()):
        return text
    is_special = pc.match_substring_regex(text, f"[{marks}]")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(is_special, quoted, text)


@contextmanager
def _text(path: Path | None, suffix: str) -> Iterator[Write]:
    opener: Any = gzip.open if suffix.endswith(".gz") else open
    if path is None:
        opener = partial(open, closefd=False)
    separator = "\t" if "tsv" in suffix else ","
    with opener(path or sys.stdout.fileno(), "wb") as stream:
        started = False

        def write(table: Table, added: Columns, numbers: dict[int, Any]) -> None:
            nonlocal started
            if not started:
                names = _spelled(pd.Series(output_header(table, added), dtype=object), separator)
                stream.write(f"{separator.join(names.to_pylist())}\n".encode())
                started = True
            columns = map_threads(partial(_spelled, separator=separator), _columns(table, added))
            columns[-1] = pc.binary_join_element_wise(columns[-1], "", "\n")
            stream.write(_characters(pc.binary_join_element_wise(*columns, separator)))

        yield write


@contextmanager
def _sheet(path: Path) -> Iterator[Write]:
    import xlsxwriter

    with xlsxwriter.Workbook(str(path), {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        at = 0
        date = book.add_format({"num_format": "yyyy-mm-dd"})
        moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        hours = book.add_format({"num_format": "[h]:mm:ss"})

        def put(column: int, cell: Any) -> None:
            # Each type is written by its own call: `write` would turn "=..." into a formula.
            if isinstance(cell, bool):
                sheet.write_boolean(at, column, cell)
            elif (
                isinstance(cell, datetime.date)
                and cell.year > 1900
                and not getattr(cell, "tzinfo", None)
            ):
                timed = isinstance(cell, datetime.datetime)
                sheet.write_datetime(at, column, cell, moment if timed else date)
            elif isinstance(cell, datetime.timedelta):
                sheet.write_datetime(at, column, cell, hours)
            elif isinstance(cell, int | float | Decimal) and _is_exact_in_a_sheet(cell):
                sheet.write_number(at, column, cell)
            elif len(str(cell)) > _SHEET_TEXT:
                raise ValueError(f"Row {at + 1} has a cell too long for xlsx. Write .csv instead.")
            elif str(cell):
                sheet.write_string(at, column, str(cell))

        def write(table: Table, added: Columns, numbers: dict[int, Any]) -> None:
            nonlocal at
            if at == 0:
                header = output_header(table, added)
                if len(header) > _SHEET_COLUMNS:
                    raise ValueError(f"A sheet holds {_SHEET_COLUMNS:,} columns. Write .csv.")
                sheet.set_column(0, len(header) - 1, 14)
                sheet.freeze_panes(1, 0)
                for column, name in enumerate(header):
                    put(column, name)
            if at + len(table) >= _SHEET_ROWS:
                raise ValueError(f"A sheet holds {_SHEET_ROWS:,} rows. Write .csv or .parquet.")
            for i, row in enumerate(zip(*map(_cells, _columns(table, added)), strict=True)):
                at += 1
                for column, cell in enumerate(row):
                    if column in numbers and np.isfinite(numbers[column][i]):
                        cell = float(numbers[column][i])
                    put(column, _typed(cell) if table.separator and isinstance(cell, str) else cell)

        yield write


def _is_exact_in_a_sheet(number: Any) -> bool:
    return math.isfinite(number) if isinstance(number, float) else abs(number) < 10**15


def _typed(text: str) -> Any:
    # Only what a spreadsheet shows exactly as it was written: 007 and long codes stay text.
    if len(text) <= 16 and _EXACT_NUMBER.fullmatch(text):
        return float(text)
    if _ISO_DATE.fullmatch(text) and not pd.isna(moment := pd.to_datetime(text, errors="coerce")):
        return moment.to_pydatetime() if " " in text else moment.date()
    return text


def _stored(cells: pd.Series) -> Any:
    # A sheet's column keeps its type if all its cells have one; any other cells are text.
    if cells.dtype != object:
        return cells
    kind = (
        None if infer_dtype(cells) == "string" else infer_dtype(values := cells.mask(cells == ""))
    )
    if kind == "boolean":
        return values.astype("boolean")
    if kind in ("integer", "floating", "mixed-integer-float"):
        return values.astype(float)
    if kind in ("date", "datetime"):
        return pd.to_datetime(values).dt.as_unit("us")
    return (
        pd.to_timedelta(values).dt.as_unit("us")
        if kind == "timedelta"
        else cells.astype("string[pyarrow]")
    )


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    import pyarrow.parquet

    writer = None

    def write(table: Table, added: Columns, numbers: dict[int, Any]) -> None:
        nonlocal writer
        columns = [
            numbers[j] if j in numbers else _stored(cells) for j, cells in table.cells.items()
        ]
        arrays = [pa.array(column, from_pandas=True) for column in [*columns, *added.values()]]
        names = output_header(table, added)
        if len(set(names)) < len(names):
            raise ValueError("Parquet needs distinct column names. Rename one, or write .csv.")
        block = pa.table(arrays, names=names)
        if writer and block.schema != writer.schema:
            raise ValueError("A column changes from numbers to codes midway. Write .csv instead.")
        writer = writer or pyarrow.parquet.ParquetWriter(path, block.schema)
        writer.write_table(block)

    try:
        yield write
    finally:
        if writer is not None:
            writer.close()
