"""A block of rows exactly as a file holds them."""

import difflib
import re
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd


def plain_name(name: str) -> str:
    """Return a column name without its case, spacing and underscores."""
    return re.sub(r"[\s_]+", " ", name).strip().removeprefix("# ").casefold()


@dataclass(frozen=True)
class Table:
    """Cells under their header. `cells` has columns 0, 1, ... and the file's row numbers."""

    source: str
    header: list[str]
    cells: pd.DataFrame
    separator: str = ""  # Empty unless the file is text.
    header_row: int = 0  # Its number, if rows above it were skipped.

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

    def take(self, rows: Any) -> "Table":
        """Return the rows that a mask or positions select."""
        return replace(self, cells=self.cells.iloc[rows])

    def matches(self, name: str) -> list[int]:
        """Return the columns of this name, or else those that differ in case or spacing."""
        exact = [j for j, own in enumerate(self.names) if own == name.strip()]
        return exact or [
            j for j, own in enumerate(self.names) if plain_name(own) == plain_name(name)
        ]

    def find(self, name: str) -> int:
        """Return the position of the one column that goes by this name."""
        found = self.matches(name)
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}. Rename one.")
        if not found:
            close = difflib.get_close_matches(name, self.names, 1)
            hint = (
                f"Did you mean {close[0]!r}?"
                if close
                else f"It has {listing(self.names)} (see --header)."
            )
            raise ValueError(f"{self.source} has no column {name!r}. {hint}")
        return found[0]

    def complaint(self, column: int, row: int, problem: str) -> ValueError:
        """Return the error for the cell at this column and row number."""
        if row == self.cells.index[0] and " is not a " in f" {problem}":
            problem += f" If this row holds units, delete it; if the names, give --header {row}."
        value = shortened(str(self.cells.loc[row, column]))
        return ValueError(
            f"{self.source}, row {row}, column {self.names[column]!r}: {value!r} {problem}"
        )


def shortened(text: str, most: int = 60) -> str:
    """Cut a long text, for a message or a label."""
    return text if len(text) <= most else text[: most - 1] + "…"


def listing(items: list[Any], most: int = 12) -> str:
    """Quote the first few items."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item) for item in items[:most]) + more


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
