"""A model and its rows, as a picture needs them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nearfit._typing import Floats
from nearfit.local.estimator import LocalRegressor
from nearfit.report.style import date_axis, literal


@dataclass(frozen=True)
class Axis:
    """One predictor as a picture shows it."""

    name: str
    values: Floats  # For categories, their positions.
    is_date: bool = False
    categories: list[str] | None = None

    def label(self, ax: Axes) -> None:
        ax.set_xlabel(literal(self.name))
        if self.is_date:
            date_axis(ax)
        elif self.categories is None:
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        else:
            shown = range(0, len(self.categories), 1 + len(self.categories) // 13)
            labels = [literal(self.categories[i] or "(blank)", 12) for i in shown]
            crowded = sum(map(len, labels)) > 22
            ax.set_xticks(shown, labels, rotation=45 * crowded, ha="right" if crowded else "center")

    def grid(self, points: int) -> Floats:
        """Return where to evaluate a curve: evenly, and more where the rows are dense."""
        if self.categories is not None:
            return np.arange(len(self.categories), dtype=float)
        values, shares = self.values[np.isfinite(self.values)], np.linspace(0, 1, points)
        return np.union1d(values.min() + np.ptp(values) * shares, np.quantile(values, shares))


@dataclass(frozen=True)
class Fit:
    """One model: its axes, its readings, and how to ask it."""

    axes: list[Axis]
    target: str
    y: Floats
    predict: Callable[[Floats], Floats]  # From one column an axis.
    band: Callable[[Floats], Floats]  # The same, to (3, rows): the value, lower and upper end.
    band_name: str
    label: str = ""
    span: Callable[[Floats], Floats] | None = None  # The span in use, where that varies.

    @property
    def complete(self) -> np.ndarray:
        return np.isfinite(self.table).all(axis=1) & np.isfinite(self.y)

    @property
    def table(self) -> Floats:
        return np.column_stack([axis.values for axis in self.axes])


def has_varying_span(estimator: object) -> bool:
    """Say whether this is a local regression that chose its span from place to place."""
    return isinstance(estimator, LocalRegressor) and estimator.span is estimator.bandwidth is None
