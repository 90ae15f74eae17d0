"""The calendar's cycles, and the clock that a series keeps."""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.table.values import as_times

YEAR = 365.25
MONTH = YEAR / 12
NAMES = {1.0: "day", 7.0: "week", MONTH: "month", YEAR: "year"}  # The calendar's periods, in days.
MIN_CYCLES = 2  # With fewer, a season cannot be told from a trend.
_MAX_STEPS = 4  # For each row, or in all `10 * LARGE_SAMPLE`. It bounds memory after long outages.


def calendar_periods(length: float) -> list[float]:
    """Return those of fixed length that repeat within so many days."""
    return [period for period in (1.0, 7.0, YEAR) if length >= MIN_CYCLES * period]


def phases(times: Floats, period: Floats | float) -> Floats:
    """Return how far through its cycle each time is, from 0 up to 1."""
    return np.asarray(times % period / period)


class Clock(NamedTuple):
    """Sorted times as steps since the first."""

    steps: Floats
    unit: float  # The length of a step, in x's units or in days.
    is_dated: bool
    # For daily or finer rows: the steps, were all months of 31 days.
    by_month: Floats | None = None

    def in_steps(self, period: float) -> float:
        """Return a period in steps; a whole number, if it is one but for rounding."""
        steps = period / self.unit
        return float(round(steps)) if abs(steps - round(steps)) < 1e-6 * steps else float(steps)

    @property
    def likely(self) -> list[float]:
        """The calendar's periods that repeat, in steps."""
        length = (self.steps[-1] + 1.5) * self.unit
        periods = calendar_periods(length) + [MONTH] * (self.by_month is not None)
        return [self.in_steps(period) for period in periods if self.is_dated]

    def cycle(self, period: float) -> tuple[Floats, float]:
        """Return steps in which this period is even, and its length in them."""
        if self.by_month is None or period != self.in_steps(MONTH):
            return self.steps, period
        return self.by_month, self.in_steps(31)


def read_clock(times: Floats, is_dated: bool) -> Clock:
    """Count in the usual step between rows; for monthly dates, in months of equal length."""
    if not is_dated:
        return Clock(*_in_steps(times), False)
    months = as_times(times, "date").astype("M8[M]")
    numbers = (months - months[0]).astype(float)
    if numbers[-1] and np.ptp(times - numbers * MONTH) < 7:
        steps, unit = _in_steps(numbers)
        return Clock(steps, unit * MONTH, True)
    steps, unit = _in_steps(times)
    if unit > 1.001 or numbers[-1] < 2 * MIN_CYCLES:
        return Clock(steps, unit, True)
    padding = 31 * numbers - (months.astype("M8[D]") - months[0]).astype(float)
    return Clock(steps, unit, True, steps + np.round(padding / unit))


def _in_steps(times: Floats) -> tuple[Floats, float]:
    times = times - times[0]
    gaps = np.diff(times)
    if not times[-1]:
        return times, 1.0
    usual = np.quantile(gaps[gaps > 1e-9 * times[-1]], 0.4, method="lower")
    step = float(max(usual, times[-1] / max(_MAX_STEPS * times.size, 10 * LARGE_SAMPLE)))
    whole = np.r_[0, np.cumsum(np.round(gaps / step))]
    if whole[-1] and np.abs(times / times[-1] * whole[-1] - whole).max() < 0.01:  # It is regular.
        return whole, float(times[-1] / whole[-1])
    return times / step, step
