"""Whether a table's rows are a record in time, or only might be."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.messages import listing
from nearfit._runtime.types import Floats
from nearfit._stats.curves import Curve
from nearfit._stats.robust import winsorized
from nearfit.table.dataset import Dataset
from nearfit.table.values import Values

MIN_ROWS = 40  # Of a record that is recognised unasked.
_SHARED_ERRORS = 0.3  # The serial correlation from which neighbouring rows share their errors.
_BINS = 8
_ROWS_PER_BIN = 80


def _is_sorted(values: Floats, parts: Values | None) -> bool:
    known = ~np.isnan(values)
    labels = np.zeros(known.sum()) if parts is None else parts.numbers[known]
    order = np.argsort(labels, kind="stable")
    steps = np.diff(values[known][order])[np.diff(labels[order]) == 0]
    moves = np.count_nonzero(steps)
    # A few steps back are a change of the clocks, or a slip.
    return bool(moves > 0 and min((steps < 0).sum(), (steps > 0).sum()) <= 0.01 * moves)


def orders_rows(values: Floats, data: Dataset) -> bool:
    """Say whether the rows are sorted by these values, within each part."""
    return _is_sorted(values, data.parts) and np.unique(values).size >= MIN_ROWS / 2


def sorted_dates(data: Dataset) -> int | None:
    """Return the date column that the rows are sorted by: the finest, if there are several."""
    frame = data.inputs
    dates = [j for j, kind in enumerate(frame.kinds) if kind == "date"]
    found = [j for j in dates if orders_rows(frame.data[:, j], data)]
    return max(found, key=lambda j: np.unique(frame.data[:, j]).size, default=None)


def with_time_settled(data: Dataset, time: str | None) -> Dataset:
    """Make the date column that the rows are sorted by the time, if there are other predictors."""
    data, frame = replace(data, may_be_record=time == "auto"), data.inputs
    could_be = {*frame.kinds} != {"date"} and data.usable.sum() >= MIN_ROWS
    if time == "auto" and not data.group and could_be and (j := sorted_dates(data)) is not None:
        name = frame.display_names[j]
        note = (
            f"The rows are sorted by {name!r}, so they are taken as a record in time; see `time=`."
        )
        notes = [*data.notes, note, *_if_long(data, frame.data[:, j])]
        data = replace(data, time=name, time_kind="date", times=frame.data[:, j], notes=notes)
    if data.times is not None and data.group is not None:
        raise ValueError("Give `time=` or `group=`, not both. For several records, give `by=`.")
    if data.times is None:
        return data
    data = _without_clocks(data)
    if not data.usable.any():
        raise ValueError(
            f"No row has both {data.target!r} and an input. If each has times of its own, round "
            "them to a common step first."
        )
    return data


def _if_long(data: Dataset, times: Floats) -> list[str]:
    kinds = data.inputs.kinds
    if sorted(kinds) != ["category", "date"] or 2 * np.unique(times).size > times.size:
        return []
    name = data.inputs.display_names[kinds.index("category")]
    return [
        f"If each label of {name!r} is a quantity, give --pivot {name}, or call DataFrame.pivot."
    ]


def _without_clocks(data: Dataset) -> Dataset:
    # Later rows would only extrapolate a date.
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
    dates = [
        name for j, name in enumerate(frame.names or []) if j not in kept and name != data.time
    ]
    notes = [f"Left out {listing(dates)}: in a record, dates are no predictors."] * bool(dates)
    return replace(data, inputs=frame.select(kept), notes=data.notes + notes)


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
    if errors.size < 2 * MIN_ROWS or len(columns) + data.inputs.kinds.count("category") < 3:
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
