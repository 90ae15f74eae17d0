"""From a table's cells to a DataFrame of typed columns, indexed by the file's row numbers."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from nearfit.io.table import Table
from nearfit.io.values import ValueReader
from nearfit.table.values import as_times


def typed_column(
    table: Table,
    j: int,
    reader: ValueReader,
    kind: str | None = None,
    day_first: bool | None = None,
    decimal: str | None = None,
) -> pd.Series:
    """Read one column as the given kind, or its own. The habits are those of a training file."""
    if tokens := [token.strip().casefold() for token in reader.options.missing]:
        cells = table.cells.copy(deep=False)
        cells[j] = cells[j].mask(cells[j].astype(str).str.strip().str.casefold().isin(tokens))
        table = replace(table, cells=cells)
    kind, values = kind or reader.kind(table, j), np.full(len(table), np.nan)
    if kind == "category":
        return reader.labels(table, j).astype("category")
    if kind == "date":
        values = as_times(reader.dates(table, j, day_first), kind)
    elif kind == "duration":
        values = as_times(reader.durations(table, j), kind)
    elif kind == "number":
        values = reader.numbers(table, j, decimal)
    return pd.Series(values, table.cells.index)


def typed_frame(
    table: Table, reader: ValueReader, skipped: Collection[int] = (), labels: Collection[int] = ()
) -> pd.DataFrame:
    """Read all columns but the `skipped`; those in `labels` are text, whatever they hold."""
    kept = [j for j in range(len(table.header)) if j not in skipped]
    columns = {j: typed_column(table, j, reader, "category" if j in labels else None) for j in kept}
    return pd.DataFrame(columns, table.cells.index).set_axis([table.names[j] for j in kept], axis=1)
