"""A record's time as historians write it: as a count, or as a date beside a time of day."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.messages import name_words
from nearfit._runtime.types import Floats
from nearfit.table.clocks import CLOCKS, likely_clock
from nearfit.table.dataset import Dataset
from nearfit.table.thresholds import RARE
from nearfit.table.values import Spelling, Values, without
from nearfit.workbench.order import orders_rows, sorted_dates

_DATE_WORDS = {"date", "datum", "datetime", "timestamp", "epoch", "unix", "unixtime"}
_TIME_WORDS = {"time", "zeit", "t", "ts", "dt", "when"}


def with_timestamps_read(data: Dataset, time: str | None) -> Dataset:
    """Read as dates what is, or may be, the time of a record."""
    if (name := data.time) is not None and (times := data.times) is not None:
        if data.time_kind == "number":
            data, days = _counted(data, name, times, is_named=True)
            return data if days is None else replace(data, times=days, time_kind="date")
        data, days = _with_time_of_day(data, name, times)
        return data if days is None else replace(data, times=days)
    if time != "auto" or data.group or len(data.inputs.kinds) < 2:
        return data
    is_dated = sorted_dates(data) is not None
    for name, column in zip(data.inputs.display_names, data.inputs.columns, strict=True):
        days = None
        if column.kind == "date":
            data, days = _with_time_of_day(data, name, column.numbers)
        elif column.kind == "number" and not is_dated:
            data, days = _counted(data, name, column.numbers, is_named=False)
        if days is not None:
            columns = data.inputs.columns
            columns[data.inputs.display_names.index(name)] = Values("date", days, [])
            return replace(data, inputs=data.inputs.with_columns(columns))
    return data


def _counted(
    data: Dataset, name: str, numbers: Floats, is_named: bool
) -> tuple[Dataset, Floats | None]:
    # The dataset with its note, and the days if the numbers are a count of time.
    unset = numbers[numbers <= 0]  # From a clock that was not set.
    if unset.size > 1 + RARE * numbers.size:
        return data, None
    codes = np.unique(unset).tolist()
    numbers = without(numbers, codes)
    clock = likely_clock(numbers)
    if clock is None or not (is_named or orders_rows(numbers, data)):
        return data, None
    days = CLOCKS[clock].days(numbers)
    description = CLOCKS[clock].description
    if (is_named and clock != "sheet") or _keeps_time(name, clock, days):
        remark = f", with {codes[0]:.10g} as a gap" if codes else ""
        return replace(
            data,
            notes=[*data.notes, f"Read {name!r} as dates: {description}{remark}."],
            spellings=data.spellings | {name: Spelling(unit=clock)},
            codes=data.codes | {name: codes},
        ), days
    note = (
        f"The rows are sorted by {name!r}, which is read as a number. If it is a time in "
        f"{description}, name it with `time=`."
    )
    return replace(data, notes=data.notes + [note] * (not is_named)), None


def _keeps_time(name: str, clock: str, days: Floats) -> bool:
    # Numbers in a clock's range may be anything. Their name or their steps must say the same.
    words = set(name_words(name).replace("to date", "").split())
    if words & _DATE_WORDS or (clock != "sheet" and words & _TIME_WORDS):
        return True
    steps = np.diff(np.unique(days[~np.isnan(days)]))
    minutes = 1440 * float(np.median(steps)) if steps.size else 0.0
    whole = round(minutes)
    is_regular = whole > 0 and abs(minutes - whole) < 0.02 and 0 in (1440 % whole, whole % 1440)
    if clock != "sheet":
        return is_regular
    # Steps of 1, 0.5 or 0.125 suit any quantity; those of 1/24 do not.
    is_round = abs(minutes / 1.44 - round(minutes / 1.44)) < 1e-4
    return minutes < 1440 and not is_round and (is_regular or bool(words & _TIME_WORDS))


def _with_time_of_day(data: Dataset, name: str, days: Floats) -> tuple[Dataset, Floats | None]:
    # Whole dates that repeat, and a column of times that puts their rows in order.
    inputs = data.inputs
    if "duration" not in inputs.kinds or (days % 1 > 0).any() or len(inputs.kinds) < 2:
        return data, None
    for j, column in enumerate(inputs.columns):
        if column.kind != "duration" or (column.numbers > 1).any():
            continue
        moments = days + column.numbers
        other = inputs.display_names[j]
        if np.unique(days).size < np.unique(moments).size and orders_rows(moments, data):
            return replace(
                data,
                inputs=inputs.select([k for k in range(len(inputs.kinds)) if k != j]),
                notes=[*data.notes, f"Read {other!r} as the time of day of {name!r}."],
                times_of_day={name: other},
            ), moments
    return data, None
