"""A block of rows exactly as a file holds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from nearfit._runtime.messages import find, matches, shortened
from nearfit.table.parser import CellError

_FIXES = {  # Where a file's reader has another remedy than a DataFrame's.
    "number": "Mend it, or name it with --missing.",
    "decimal": "Give --decimal point or --decimal comma.",
    "order": "Give --day-first or --month-first.",
    "year": "Write four-digit years; if not, give --day-first or --month-first.",
}


@dataclass(frozen=True)
class Table:
    """Cells under their header. `cells` has columns 0, 1, ... and the file's row numbers."""

    source: str
    header: list[str]
    cells: pd.DataFrame
    separator: str = ""  # Empty unless the file is text.
    header_row: int = 0  # Its number, if rows above it were skipped.
    notes: list[str] = field(default_factory=list)  # On skipped rows; all blocks share the list.
    origins: pd.DataFrame | None = None  # Each cell's own row number, after a pivot.

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str = "the table", first: int = 1) -> "Table":
        cells = frame.set_axis(range(frame.shape[1]), axis=1)
        cells.index = pd.RangeIndex(first, first + len(frame))
        return cls(source, [str(name) for name in frame.columns], cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def names(self) -> list[str]:
        """The header without stray spaces; a column with no name is column1, column2, ..."""
        return [name.strip() or f"column{j + 1}" for j, name in enumerate(self.header)]

    @property
    def frame(self) -> pd.DataFrame:
        """The cells under their names."""
        return self.cells.set_axis(self.names, axis=1)

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Reword the parser's errors for this file."""
        try:
            yield
        except CellError as error:
            problem = f"{error.problem}. {_FIXES.get(error.cause, error.fix)}"
            problem += " For labels, give --category." * error.may_be_label
            raise self.complaint(self.names.index(error.column), error.row, problem) from None

    def take(self, rows: Any) -> "Table":
        """Return the rows that a mask or positions select."""
        return replace(self, cells=self.cells.iloc[rows])

    def matches(self, name: str) -> list[int]:
        """Return the columns of this name, or else those that differ in case or spacing."""
        return matches(self.names, name)

    def find(self, name: str) -> int:
        """Return the position of the one column that goes by this name."""
        try:
            return find(self.names, name, self.source)
        except ValueError as error:
            hint = " If those are not the names, give --header." * ("It has" in str(error))
            raise ValueError(f"{error}{hint}") from None

    def complaint(self, column: int, row: int, problem: str) -> ValueError:
        """Return the error for the cell at this column and row number."""
        if row == self.cells.index[0] and " is not a " in f" {problem}":
            problem += (
                f" If this row holds units, give --header {self.header_row or row - 1} to skip it;"
                f" if the names, give --header {row}."
            )
        value = shortened(str(self.cells.loc[row, column]))
        row = row if self.origins is None else self.origins.loc[row, column]
        return ValueError(
            f"{self.source}, row {row}, column {self.names[column]!r}: {value!r} {problem}"
        )
