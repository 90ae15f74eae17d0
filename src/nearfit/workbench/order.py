"""Whether a table's rows are a record in time, or only might be."""

from dataclasses import replace

import numpy as np

from nearfit._curves import Curve
from nearfit._robust import winsorized
from nearfit._typing import Floats
from nearfit.table.values import Values
from nearfit.workbench.dataset import Dataset

FEWEST_ROWS = 40  # Of a record that is recognised unasked.
_SHARED_ERRORS = 0.3  # The serial correlation from which neighbouring rows share their errors.
_BINS, _ROWS_PER_BIN = 8, 80


def _is_sorted(values: Floats, parts: Values | None) -> bool:
    known = ~np.isnan(values)
    labels = np.zeros(known.sum()) if parts is None else parts.numbers[known]
    order = np.argsort(labels, kind="stable")
    steps = np.diff(values[known][order])[np.diff(labels[order]) == 0]
    moves = np.count_nonzero(steps)
    # A few steps back are a change of the clocks, or a slip.
    return bool(moves > 0 and min((steps < 0).sum(), (steps > 0).sum()) <= 0.01 * moves)


def with_time_found(data: Dataset) -> Dataset:
    """Make the date column that the rows are sorted by the time, if there are other predictors."""
    frame = data.inputs
    dates = [j for j, kind in enumerate(frame.kinds) if kind == "date"]
    sizes = {j: np.unique(frame.data[:, j]).size for j in dates}
    found = [
        j for j in dates if sizes[j] >= FEWEST_ROWS / 2 and _is_sorted(frame.data[:, j], data.parts)
    ]
    if not found or len(dates) == len(frame.kinds) or data.usable.sum() < FEWEST_ROWS:
        return data
    j = max(found, key=sizes.__getitem__)
    name = (frame.names or [])[j]
    note = f"The rows are sorted by {name!r}, so they are taken as a record in time; see `time=`."
    return replace(
        data, time=name, time_kind="date", times=frame.data[:, j], notes=[*data.notes, note]
    )


def without_clocks(data: Dataset) -> Dataset:
    """Take dates out of a record's predictors, since later rows would only extrapolate them."""
    frame = data.inputs
    kept = [
        j
        for j, name in enumerate(frame.names or [])
        if frame.kinds[j] != "date" and name != data.time
    ]
    if not kept:
        raise ValueError(
            f"A record needs a predictor besides its time. To fill in {data.target!r} between "
            "dates, leave `time=` out."
        )
    return replace(data, inputs=frame.select(kept))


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
    if errors.size < 2 * FEWEST_ROWS or len(columns) + data.inputs.kinds.count("category") < 3:
        return False
    if any(
        np.unique(x).size > 0.3 * x.size and _is_sorted(x, data.parts) and not _is_even(x)
        for x in columns
    ):
        return False
    errors = winsorized(errors - errors.mean(), 0.01)
    return bool(errors[1:] @ errors[:-1] > _SHARED_ERRORS * (errors @ errors))


def _is_even(values: Floats) -> bool:
    # A column that counts at an even pace is a clock.
    steps = np.diff(values)
    return bool(np.mean(np.isclose(steps, np.nanmedian(steps))) > 0.8)


def fit_widening(remoteness: Floats, misses: Floats, level: float) -> Curve:
    """Return the factor on an interval that restores its level, as a function of remoteness.

    `misses` are errors in half-widths of their intervals, near the training rows and far off.
    """
    order = np.argsort(remoteness)
    bins = np.array_split(order, int(np.clip(order.size // _ROWS_PER_BIN, 1, _BINS)))
    factors = np.array([np.quantile(misses[rows], level) for rows in bins])
    knots = np.array([np.median(remoteness[rows]) for rows in bins])
    return Curve(0, knots, np.maximum.accumulate(np.clip(factors, 1, 1e6)))
