"""Read one sheet of a workbook."""

import datetime
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from nearfit._runtime.messages import listing
from nearfit.io.blocks import blocks_of
from nearfit.io.table import Table

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_LAST_SURE_DAY = "1900-02-28"  # Spreadsheets then insert a leap day.


def sheet_blocks(path: str, source: str, sheet: str | None, header: int | None) -> Iterator[Table]:
    """Yield the blocks of the named sheet, or of the only visible one that holds data."""
    try:
        rows = _cells(CalamineWorkbook.from_path(path), source, sheet)
    except CalamineError as error:
        raise ValueError(f"{source} is not a readable spreadsheet ({error}).") from None
    margin = min((next((j for j, c in enumerate(r) if c != ""), len(r)) for r in rows), default=0)
    timed = {j for row in rows for j, cell in enumerate(row) if isinstance(cell, datetime.time)}
    typed = (
        [_as_typed(cell, j in timed) for j, cell in enumerate(row) if j >= margin] for row in rows
    )
    return blocks_of(enumerate(typed, 1), source, "", header)


def _cells(book: CalamineWorkbook, source: str, sheet: str | None) -> list[list[Any]]:
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names = visible
    if sheet is not None:
        names = [n for n in book.sheet_names if n.strip().casefold() == sheet.strip().casefold()]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    if sheet is None:
        sheets = [one for one in sheets if one.height > 1]
    if len(sheets) > 1 or (sheet is not None and not sheets):
        raise ValueError(f"{source} has the sheets {listing(visible)}. Choose one with --sheet.")
    return sheets[0].to_python(skip_empty_area=False, preserve_errors=True) if sheets else []


def _as_typed(cell: Any, among_times: bool) -> Any:
    if among_times and isinstance(cell, datetime.date) and cell.isoformat() < _LAST_SURE_DAY:
        # 36 hours in the format h:mm come as noon on 1 January 1900.
        return datetime.datetime.fromisoformat(cell.isoformat()) - datetime.datetime(1899, 12, 31)
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return cell.isoformat() if isinstance(cell, datetime.time) else cell
