"""The calendar's cycles, and the clock that a series keeps."""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.table.values import as_times

YEAR = 365.25
NAMES = {1.0: "day", 7.0: "week", YEAR: "year"}  # The calendar's periods, in days.
MIN_CYCLES = 2  # With fewer, a season cannot be told from a trend.
_MAX_STEPS = 4  # For each row, or in all `10 * LARGE_SAMPLE`. It bounds memory after long outages.


def calendar_periods(length: float) -> list[float]:
    """Return those that repeat within so many days."""
    return [period for period in NAMES if length >= MIN_CYCLES * period]


def phases(times: Floats, period: Floats | float) -> Floats:
    """Return how far through its cycle each time is, from 0 up to 1."""
    return np.asarray(times % period / period)


class Clock(NamedTuple):
    """Sorted times as steps since the first."""

    steps: Floats
    unit: float  # The length of a step, in x's units or in days.
    is_dated: bool

    def in_steps(self, period: float) -> float:
        """Return a period in steps; a whole number, if it is one but for rounding."""
        steps = period / self.unit
        return float(round(steps)) if abs(steps - round(steps)) < 1e-6 * steps else float(steps)

    @property
    def likely(self) -> list[float]:
        """The calendar's periods that repeat, in steps."""
        length = (self.steps[-1] + 1.5) * self.unit
        return [self.in_steps(period) for period in calendar_periods(length) if self.is_dated]


def read_clock(times: Floats, is_dated: bool) -> Clock:
    """Count in the usual step between rows; for monthly dates, in months of equal length."""
    unit = 1.0
    if is_dated and np.ptp(times) > 0:
        months = as_times(times, "date").astype("M8[M]").astype(float)
        if np.ptp(months) and np.ptp(times - months * YEAR / 12) < 7:
            times, unit = months, YEAR / 12
    times = times - times[0]
    gaps = np.diff(times)
    gaps = gaps[gaps > 1e-9 * times[-1]]
    if not gaps.size:
        return Clock(0 * times, unit, is_dated)
    step = max(
        float(np.quantile(gaps, 0.4, method="lower")),
        times[-1] / max(_MAX_STEPS * times.size, 10 * LARGE_SAMPLE),
    )
    whole = np.r_[0, np.cumsum(np.round(np.diff(times) / step))]
    if whole[-1] and np.abs(times / times[-1] * whole[-1] - whole).max() < 0.01:  # It is regular.
        return Clock(whole, unit * times[-1] / whole[-1], is_dated)
    return Clock(times / step, unit * step, is_dated)
