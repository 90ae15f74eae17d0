"""What `decompose` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.serial import lag_correlation
from nearfit.seasonal.calendar import NAMES
from nearfit.table.dataset import Dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def described_period(period: float, kind: str) -> str:
    """Name a length of time, such as "a week" or "12.42 hours"; of numbers, just the number."""
    if kind == "number":
        return f"{period:.5g}"
    for days, name in NAMES.items():
        if abs(period / days - 1) < 1e-6:
            return f"a {name}"
    units = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86_400}
    name = next((name for name, count in units.items() if period * count >= 2), "seconds")
    return f"{period * units[name]:.4g} {name}"


def _amount(value: Any, digits: int, sign: str = "") -> str:
    return format(float(f"{value:.{digits}g}"), f"{sign},.12g")


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The parts of a series, in input order and in y's units: y = trend + seasonal + remainder.

    Attributes
    ----------
    periods : list of float
        Shortest first; in days if x is dates. Empty if there is no season.
    trend, lower, upper : ndarray of shape (n,)
        The trend, and its confidence band.
    seasonal : ndarray of shape (n,)
        The sum of the seasons, which `seasons` holds by period.
    fitted : ndarray of shape (n,)
        The trend and the seasons. Where y is missing it is the best guess of y, which also has
        what the neighbours tell of a correlated remainder.
    remainder, adjusted : ndarray of shape (n,)
        y less `fitted`, and y less `seasonal`; NaN where y is.
    is_product : bool
        Whether the seasons multiply the trend. The parts add up all the same.
    is_outlier : ndarray of bool
        The readings that were given little weight. They stay in the remainder.
    jumps : ndarray
        The first time after each jump of the trend.
    level : float
        The band's confidence level.
    notes : list of str
        What was done to the data.
    """

    trend: Floats
    lower: Floats
    upper: Floats
    seasons: dict[float, Floats]
    fitted: Floats
    is_product: bool
    is_outlier: Bools
    jumps: np.ndarray
    level: float
    rows: Dataset
    index: pd.Index

    @property
    def periods(self) -> list[float]:
        return list(self.seasons)

    @property
    def seasonal(self) -> Floats:
        return sum(self.seasons.values(), 0 * self.trend) + 0.0

    @property
    def remainder(self) -> Floats:
        return self.rows.y - self.fitted

    @property
    def adjusted(self) -> Floats:
        return self.rows.y - self.seasonal

    @property
    def notes(self) -> list[str]:
        return self.rows.notes

    def to_frame(self) -> pd.DataFrame:
        """Return the parts at the rows, under their index, and each of several seasons."""
        names = "fitted", "trend", "lower", "upper", "seasonal", "remainder", "adjusted"
        columns = {name: getattr(self, name) for name in names}
        if len(self.seasons) > 1:
            columns |= {f"seasonal_{period:.5g}": part for period, part in self.seasons.items()}
        return pd.DataFrame(columns, self.index)

    def plot(self) -> Figure:
        """Draw the readings with the trend and its band, each season, and the remainder.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from nearfit.report.seasons import plot_decomposition

        return plot_decomposition(self)

    def summary(self) -> str:
        """Say in a few lines what was found."""
        rows = self.rows
        is_read = rows.usable
        order = np.flatnonzero(is_read)[np.argsort(rows.inputs.data[is_read, 0], kind="stable")]
        lines = [f"Decomposition of {rows.target!r}, on {counted(order.size, 'reading')}"]
        if missing := int(np.sum(np.isnan(rows.y) & ~np.isnan(self.fitted))):
            lines[0] += f"; {counted(missing, 'missing value')} filled in"
        lines.append(self._trend_in_words(order[0], order[-1]))
        if self.jumps.size:
            shown = (
                np.datetime_as_string(self.jumps[:3], "auto")
                if self.jumps.dtype.kind == "M"
                else self.jumps[:3]
            )
            lines[-1] += (
                f" It jumps at {', '.join(map(str, shown))}{', ...' * (self.jumps.size > 3)}."
            )
        for period, part in self.seasons.items():
            sizes = (part / (self.trend if self.is_product else 1))[order]
            low, high = sizes.min(), sizes.max()
            swing = (
                f"{low:+.1%} to {high:+.1%} of the trend"
                if self.is_product
                else f"{_amount(low, 3, '+')} to {_amount(high, 3, '+')}"
            )
            lines.append(
                f"A season of {described_period(period, rows.inputs.kinds[0])}, from {swing}."
            )
        lines += ["No season was found."] * (not self.seasons)
        rest = self.remainder[order[~self.is_outlier[order]]]
        unit = np.abs(rest).max() or 1
        rho = lag_correlation(rest / unit)
        memory = f", and a correlation of {rho:.2f} from row to row" * (rho > 3 / rest.size**0.5)
        lines.append(
            f"The remainder has an sd of {_amount(unit * np.std(rest / unit), 3)}{memory}."
        )
        if outliers := int(self.is_outlier.sum()):
            lines.append(f"That leaves out {counted(outliers, 'outlier')}, given little weight.")
        return "\n  ".join(lines)

    def _trend_in_words(self, first: int, last: int) -> str:
        start, end = self.trend[[first, last]]
        low, high = np.nanmin(self.trend), np.nanmax(self.trend)
        if np.nanmax(self.lower) <= np.nanmin(self.upper) + 1e-9 * abs(high):
            level = _amount(np.nanmean(self.trend), 4)
            return f"The trend is level within its band, at about {level}."
        # Enough digits to tell the ends of a small change on a large level.
        digits = max(4, 2 + int(np.log10(max(abs(high), abs(low)) / (high - low))))
        ends, extremes = (
            " to ".join(_amount(value, digits) for value in pair)
            for pair in ((start, end), (low, high))
        )
        if high - low > 5 * abs(end - start):
            return f"The trend ranges from {extremes}, and ends about where it began."
        turns = bool(high - low > 1.05 * abs(end - start))
        way = "rises" if end > start else "falls"
        return (
            f"The trend {way} from {ends}" + f", ranging from {extremes} on the way" * turns + "."
        )

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *self.notes])
