"""One wrong cell in a record, which would otherwise spoil the fit and the rows after it."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.messages import listing
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.robust import WINSOR_SDS, lone_spikes, robust_sd
from nearfit.table.dataset import Dataset, rows_by_label


def without_spikes(data: Dataset) -> Dataset:
    """Blank each lone spike, unless the target jumps with an input; and name the cells."""
    table = np.column_stack([data.inputs.data, data.y])
    target = table.shape[1] - 1
    numeric = [j for j, kind in enumerate(data.inputs.kinds) if kind != "category"]
    cells = []
    for rows in rows_by_label(data).values():
        rows = rows if data.selected is None else rows[data.selected[rows]]
        for j in [*numeric, target]:
            column = table[rows, j]
            known = np.flatnonzero(~np.isnan(column))
            spikes = known[lone_spikes(column[known])]
            for other in (numeric if j == target else [target]) if spikes.size else []:
                spikes = spikes[~_jumps(table[rows, other], spikes)]
            cells += [(row, j) for row in rows[spikes].tolist()]
    notes = []
    for j in sorted({j for _, j in cells}):
        rows = np.array([row for row, column in cells if column == j])
        name = [*data.inputs.display_names, data.target][j]
        notes.append(
            f"{name!r} is {table[rows[0], j]:.6g} in row {data.rows[rows[0]]}"
            + f", and as far out in {listing(data.rows[rows[1:]].tolist(), 5)}" * (rows.size > 1)
            + ': a lone spike, read as a gap. `missing="none"` keeps it.'
        )
        table[rows, j] = np.nan
    if not notes:
        return data
    inputs = replace(data.inputs, data=np.ascontiguousarray(table[:, :target]))
    return replace(data, y=table[:, target].copy(), inputs=inputs, notes=data.notes + notes)


def _jumps(series: Floats, rows: Ints) -> np.ndarray:
    # Whether its first value from each row on is far from the one before.
    known = np.flatnonzero(~np.isnan(series))
    changes = np.diff(series[known], prepend=series[known[:1]], append=series[known[-1:]])
    if not changes.any():
        return np.zeros(rows.size, bool)
    return np.abs(changes[np.searchsorted(known, rows)]) > WINSOR_SDS * robust_sd(
        changes[changes != 0]
    )
