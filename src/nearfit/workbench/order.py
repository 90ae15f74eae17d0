"""Whether a table's rows are a record in time."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.messages import listing
from nearfit._runtime.types import Floats
from nearfit.table.dataset import Dataset
from nearfit.validation.dependence import MIN_RECORD_ROWS, is_sorted


def orders_rows(values: Floats, data: Dataset) -> bool:
    """Say whether the rows are sorted by these values, within each part."""
    return is_sorted(values, data.parts) and np.unique(values).size >= MIN_RECORD_ROWS / 2


def sorted_dates(data: Dataset) -> int | None:
    """Return the date column that the rows are sorted by: the finest, if there are several."""
    frame = data.inputs
    dates = [j for j, kind in enumerate(frame.kinds) if kind == "date"]
    sorting = [j for j in dates if orders_rows(frame.data[:, j], data)]
    return max(sorting, key=lambda j: np.unique(frame.data[:, j]).size, default=None)


def is_record(data: Dataset, time: str | None) -> bool:
    """Say whether the rows have a time, or are sorted by a date and have other predictors."""
    could_be = {*data.inputs.kinds} != {"date"} and data.has_reading.sum() >= MIN_RECORD_ROWS
    is_free = time == "auto" and not data.group and could_be
    return data.times is not None or bool(is_free and sorted_dates(data) is not None)


def with_time_settled(data: Dataset, time: str | None) -> Dataset:
    """Make the date column that the rows are sorted by the time, if they are a record."""
    data = replace(data, may_be_record=time == "auto")
    frame = data.inputs
    if data.times is None and is_record(data, time) and (j := sorted_dates(data)) is not None:
        name = frame.display_names[j]
        note = (
            f"The rows are sorted by {name!r}, so they are taken as a record in time; see `time=`."
        )
        notes = [*data.notes, note, *_if_long(data, frame.data[:, j])]
        data = replace(data, time=name, time_kind="date", times=frame.data[:, j], notes=notes)
    if data.times is not None and data.group is not None:
        raise ValueError("Give `time=` or `group=`, not both. For several records, give `by=`.")
    return data if data.times is None else _without_clocks(data)


def _if_long(data: Dataset, times: Floats) -> list[str]:
    kinds = data.inputs.kinds
    if sorted(kinds) != ["category", "date"] or 2 * np.unique(times).size > times.size:
        return []
    name = data.inputs.display_names[kinds.index("category")]
    return [
        f"If each label of {name!r} is a quantity, give --pivot {name}, or call DataFrame.pivot."
    ]


def _without_clocks(data: Dataset) -> Dataset:
    # Later rows would only extrapolate a date. The time itself may come back as a trend.
    frame = data.inputs
    others = [
        j
        for j, name in enumerate(frame.names or [])
        if frame.kinds[j] != "date" and name != data.time
    ]
    if not others:
        raise ValueError(
            f"A record needs a predictor besides its time. To fill in {data.target!r} between "
            "dates, leave `time=` out."
        )
    dates = [
        name for j, name in enumerate(frame.names or []) if j not in others and name != data.time
    ]
    notes = [f"Left out {listing(dates)}: in a record, dates are no predictors."] * bool(dates)
    return replace(data, inputs=frame.select(others), notes=data.notes + notes)
