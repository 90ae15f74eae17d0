"""The table that a command trains on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nearfit._words import Note
from nearfit.io.frames import typed_frame
from nearfit.io.table import Table
from nearfit.io.values import ValueReader
from nearfit.workbench.dataset import Roles, selected


def training_frame(table: Table, reader: ValueReader, roles: Roles, note: Note) -> pd.DataFrame:
    """Read the columns that the roles can use."""
    if not any(table.header):
        note(f"{table.source} seems to have no header (see --header): using column1, ...")
    if table.header_row:
        note(f"Took the column names from row {table.header_row}; --header chooses another.")
    named = {table.find(name) for name in (*roles.x, *roles.aside, *filter(None, [roles.y]))}
    if roles.x and roles.y is None:  # Of the other columns, only the last is needed.
        others = set(range(len(table.names))) - named - roles.unused(table.names, table.source)
        filled = [table.names[j] for j in sorted(others) if reader.kind(table, j) != "empty"]
        roles = replace(roles, y=filled[-1] if filled else None)
    labels = [table.find(n) for n in (*roles.category, roles.by, roles.group) if n is not None]
    return typed_frame(table, reader, roles.unused(table.names, table.source), labels)


def where_mask(table: Table, reader: ValueReader, expression: str | None) -> np.ndarray:
    """Return the rows that --where selects."""
    skipped = [j for j, name in enumerate(table.names) if name not in (expression or "")]
    return selected(typed_frame(table, reader, skipped), expression)
