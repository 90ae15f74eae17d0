"""Dates that are written as numbers: Unix times, spreadsheet serials and packed digits."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats
from nearfit.table.text import PACKED_DATE, read_dates
from nearfit.table.values import Values

# The years 1980 to 2100, in days since 1970. No two clocks share a number between them. A wider
# span would take in more numbers that are no times (tests/guesses).
_EARLIEST = 3652
_LATEST = 47_482
_MILLISECONDS = 86_400_000


class Clock(NamedTuple):
    """A count of time."""

    description: str
    ticks_per_day: float
    ticks_at_1970: float = 0

    def days(self, numbers: Floats) -> Floats:
        """Return days since 1970, to the millisecond if the ticks are coarser."""
        whole, rest = np.divmod(numbers - self.ticks_at_1970, self.ticks_per_day)
        if self.ticks_per_day < _MILLISECONDS:
            return whole + np.round(rest * (_MILLISECONDS / self.ticks_per_day)) / _MILLISECONDS
        return whole + rest / self.ticks_per_day


CLOCKS = {
    "sheet": Clock("a spreadsheet's serial days", 1, 25_569),
    "s": Clock("seconds since 1970", 86_400),
    "ms": Clock("milliseconds since 1970", 86_400e3),
    "us": Clock("microseconds since 1970", 86_400e6),
    "ns": Clock("nanoseconds since 1970", 86_400e9),
}


def likely_clock(numbers: Floats) -> str | None:
    """Return the key of the clock on which all the numbers are dates of our time."""
    ends = np.array(
        [reduce(numbers, initial=np.nan) for reduce in (np.fmin.reduce, np.fmax.reduce)]
    )
    for name, clock in CLOCKS.items():
        first, last = (ends - clock.ticks_at_1970) / clock.ticks_per_day
        if first >= _EARLIEST and last <= _LATEST:
            return name
    return None


def with_packed_dates(column: Values) -> Values:
    """Return a column of numbers as dates, if every one is a packed date."""
    days = packed_days(column.numbers) if column.kind == "number" else None
    return column if days is None else Values("date", days, [])


def packed_days(numbers: Floats) -> Floats | None:
    """Return days since 1970 if every number is a date such as 20310325 or 2031032513."""
    if numbers.size == 0 or numbers[0] < 19e6:
        return None
    known = numbers[~np.isnan(numbers)]
    if not known.size or not ((known >= 19e6) & (known < 21e12) & (known % 1 == 0)).all():
        return None
    text = pd.Series(numbers).astype("Int64").astype("string[pyarrow]")
    if not text.str.fullmatch(PACKED_DATE, na=True).all():
        return None
    days = read_dates(text, True)
    return days if np.isfinite(days).sum() == known.size else None
