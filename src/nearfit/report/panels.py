"""A model and its rows, as a picture needs them."""

from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes

from nearfit._runtime.types import Floats
from nearfit.models.local import LocalRegressor
from nearfit.report.style import date_axis, literal
from nearfit.table.dataset import Dataset
from nearfit.table.frame import Frame
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.parts import GroupModel, split


@dataclass(frozen=True)
class Axis:
    """One predictor as a picture shows it."""

    name: str
    values: Floats  # For categories, their positions.
    is_date: bool = False
    categories: list[str] | None = None

    @property
    def is_logarithmic(self) -> bool:
        """Whether most values would crowd into the first fiftieth of a straight axis."""
        x = np.unique(self.values[np.isfinite(self.values)])
        is_plain = not self.is_date and self.categories is None
        return bool(is_plain and x.size > 4 and x[0] >= 0 and np.median(x) < x[-1] / 50)

    def label(self, ax: Axes) -> None:
        ax.set_xlabel(literal(self.name))
        if self.is_date:
            date_axis(ax)
        elif self.categories is not None:
            shown = range(0, len(self.categories), 1 + len(self.categories) // 13)
            labels = [literal(self.categories[i] or "(blank)", 12) for i in shown]
            crowded = sum(map(len, labels)) > 22
            ax.set_xticks(shown, labels, rotation=45 * crowded, ha="right" if crowded else "center")

    def grid(self, points: int) -> Floats:
        """Return where to evaluate a curve: evenly, and more where the rows are dense."""
        if self.categories is not None:
            return np.arange(len(self.categories), dtype=float)
        values = self.values[np.isfinite(self.values)]
        shares = np.linspace(0, 1, points)
        even = values.min() + np.ptp(values) * shares
        if self.is_logarithmic:
            even = np.geomspace(values[values > 0].min(), values.max(), points)
        return np.union1d(even, np.quantile(values, shares))


@dataclass(frozen=True)
class Panel:
    """One model, its rows and their readings."""

    group: GroupModel
    frame: Frame
    y: Floats
    target: str
    level: float
    kind: str  # Of the band: "prediction" or "confidence".
    centiles: tuple[float, ...] = ()  # In percent; drawn in place of the curve and its band.
    held: tuple[Frame, int] | None = None  # A row of the model's inputs, and the one that varies.
    held_out: Floats | None = None  # Predictions to draw in place of the fitted values.

    @property
    def label(self) -> str:
        if self.held is None:
            return self.group.label
        row, j = self.held
        level = row.labels[1 - j][int(row.data[0, 1 - j])]
        return ", ".join(filter(None, [self.group.label, level]))

    def _seen(self, table: Floats) -> Frame:
        if self.held is None:
            return self.group.steady(replace(self.frame, data=table))
        row, j = self.held
        return self.group.steady(replace(row, data=np.where(np.arange(2) == j, table, row.data)))

    def by_level(self) -> list["Panel"]:
        """Return a panel of one predictor for each level, beside one category of a few levels."""
        is_category = [kind == "category" for kind in self.frame.kinds]
        if sorted(is_category) != [False, True]:
            return [self]
        j = is_category.index(False)
        levels = self.table[:, 1 - j]
        drawn = np.unique(levels[np.isfinite(self.table).all(axis=1)])
        if not 0 < drawn.size <= MAX_LISTED:
            return [self]
        panels = []
        for level in drawn:
            frame = self.frame.take(levels == level)
            alone = Frame.of([frame.display_names[j]], [frame.column(j)])
            held = frame.take(slice(1)), j
            panels.append(replace(self, frame=alone, y=self.y[levels == level], held=held))
        return panels

    def quantiles(self, table: Floats) -> Floats:
        """Return the centiles, shape (n, centiles)."""
        return self.group.distribution(self._seen(table)).quantiles(np.divide(self.centiles, 100))

    @property
    def axes(self) -> list[Axis]:
        frame = self.frame
        names = self.frame.display_names
        return [
            Axis(name + " (days)" * (kind == "duration"), values, kind == "date", labels or None)
            for name, kind, values, labels in zip(
                names, frame.kinds, frame.data.T, frame.labels, strict=True
            )
        ]

    @property
    def table(self) -> Floats:
        return self.frame.data

    @property
    def complete(self) -> np.ndarray:
        return np.isfinite(self.table).all(axis=1) & np.isfinite(self.y)

    @property
    def band_name(self) -> str:
        return f"{100 * self.level:g}% {self.kind} band"

    @property
    def has_varying_span(self) -> bool:
        estimator = self.group.estimator
        return (
            isinstance(estimator, LocalRegressor) and estimator.span is estimator.bandwidth is None
        )

    def predict(self, table: Floats) -> Floats:
        return self.group.predict(self._seen(table))

    def band(self, table: Floats) -> Floats:
        """Return the values, lower ends and upper ends."""
        distribution = self.group.distribution(self._seen(table))
        return np.vstack([distribution.value, distribution.interval(self.level, self.kind).T])

    def span(self, table: Floats) -> Floats:
        return self.group.estimator.span_at(self._seen(table))


def group_panels(
    groups: list[GroupModel], data: Dataset, level: float, kind: str, held_out: Floats | None = None
) -> list[Panel]:
    """Return one panel for each group that has rows."""
    return [
        Panel(
            group,
            data.inputs.take(rows),
            data.y[rows],
            data.target,
            level,
            kind,
            held_out=None if held_out is None else held_out[rows],
        )
        for group, rows in split(groups, data)
        if np.isfinite(data.inputs.data[rows]).any(axis=0).all()
    ]
