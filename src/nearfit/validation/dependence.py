"""Whether neighbouring rows share their errors, so that random folds would flatter a model."""

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.robust import winsorized
from nearfit.table.dataset import Dataset
from nearfit.table.values import Values

MIN_RECORD_ROWS = 40  # Of a record that is recognised unasked.
# The serial correlation from which stretches are tried; lower costs more fits.
_SHARED_ERRORS = 0.3


def is_sorted(values: Floats, parts: Values | None) -> bool:
    """Say whether the values rise, or fall, within each part."""
    known = ~np.isnan(values)
    labels = np.zeros(known.sum()) if parts is None else parts.numbers[known]
    order = np.argsort(labels, kind="stable")
    steps = np.diff(values[known][order])[np.diff(labels[order]) == 0]
    moves = np.count_nonzero(steps)
    # A few steps back are a change of the clocks, or a slip.
    return bool(moves > 0 and min((steps < 0).sum(), (steps > 0).sum()) <= 0.01 * moves)


def shares_errors(data: Dataset, errors: Floats) -> bool:
    """Say whether neighbouring rows err alike, in an order that no one column explains."""
    errors = errors[~np.isnan(errors)]
    columns = [
        data.y,
        *(
            x
            for x, kind in zip(data.inputs.data.T, data.inputs.kinds, strict=True)
            if kind == "number"
        ),
    ]
    if errors.size < 2 * MIN_RECORD_ROWS or len(columns) + data.inputs.kinds.count("category") < 3:
        return False
    if any(
        np.unique(x).size > 0.3 * x.size and is_sorted(x, data.parts) and not _is_even(x)
        for x in columns
    ):
        return False
    errors = winsorized(errors - errors.mean(), 0.01)
    return bool(errors[1:] @ errors[:-1] > _SHARED_ERRORS * (errors @ errors))


def _is_even(values: Floats) -> bool:
    # A column that counts at an even pace is a clock.
    steps = np.diff(values)
    return bool(np.mean(np.isclose(steps, np.nanmedian(steps))) > 0.8)
