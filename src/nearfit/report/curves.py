"""Draw a fitted curve with its band, over one predictor or several."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from nearfit._typing import Floats
from nearfit.local.estimator import LocalRegressor
from nearfit.report.style import BLUE, COLORS, DATA, INK, date_axis, literal, new_figure, scatter

_MOST_PANELS = 12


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
    """A model and its rows, as a picture needs them."""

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


def draw_curves(ax: Axes, fits: list[Fit]) -> None:
    """Draw fits over one predictor, a colour each."""
    for i, fit in enumerate(fits):
        (axis,) = fit.axes
        color, alone = COLORS[i % len(COLORS)], len(fits) == 1
        scatter(ax, axis.values, fit.y, DATA if alone else color, "data" if alone else None)
        grid = axis.grid(1200)
        value, lower, upper = fit.band(grid[:, None])
        label = "fit" if alone else literal(fit.label or "(blank)")
        if axis.categories is not None:
            ax.errorbar(
                grid,
                value,
                np.abs([value - lower, upper - value]),
                fmt="o",
                color=color,
                label=label,
            )
            continue
        ax.plot(grid, value, color=color, linewidth=1.5 if fit.y.size < 1000 else 1.1, label=label)
        # The data and the curve set the view; a band that flares in a gap must not.
        limits = ax.get_ylim()
        name = fit.band_name if alone else None
        ax.fill_between(grid, lower, upper, color=color, alpha=0.2, linewidth=0, label=name)
        slack = 0.25 * (limits[1] - limits[0])
        if alone:
            ax.set_ylim(*np.clip(ax.get_ylim(), limits[0] - slack, limits[1] + slack))
    fits[0].axes[0].label(ax)
    ax.set_ylabel(literal(fits[0].target))
    if len(fits) <= len(COLORS):
        ax.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2, markerscale=1.5
        )


def draw_agreement(ax: Axes, predicted: Floats, y: Floats, target: str, word: str) -> None:
    """Draw the readings against the model's values for them."""
    scatter(ax, predicted, y, BLUE)
    if np.isfinite(predicted).any():
        middle = float(np.nanmedian(predicted))
        ax.axline((middle, middle), slope=1, color=INK, linewidth=0.8)
    ax.set(xlabel=f"{word} {literal(target, 28)}", ylabel=literal(target))
    ax.locator_params(nbins=5)


def draw_surface(figure: Figure, fit: Fit) -> None:
    """Draw two numeric predictors: slices along the busier one, and a map."""
    table = fit.table
    table, y = table[fit.complete], fit.y[fit.complete]
    middle = np.median(table, axis=0)

    def along(j: int, grid: Floats, other: float) -> Floats:
        return np.column_stack([grid, np.full(grid.size, other)])[:, :: 1 - 2 * j]

    grids = [np.linspace(column.min(), column.max(), 120) for column in table.T]
    j = int(np.argmax([np.std(fit.predict(along(j, grids[j], middle[1 - j]))) for j in range(2)]))
    main, other = fit.axes[j], fit.axes[1 - j]
    left, right = figure.subplots(1, 2)
    scatter(left, table[:, j], y)
    levels = np.unique(np.quantile(table[:, 1 - j], [0.1, 0.5, 0.9], method="nearest"))
    for level, color in zip(levels, COLORS, strict=False):
        near = np.abs(table[:, 1 - j] - level)
        reach = table[near <= np.quantile(near, 0.2), j]  # Only where such rows exist.
        grid = np.linspace(reach.min(), reach.max(), 200)
        value, lower, upper = fit.band(along(j, grid, level))
        shown = np.datetime64(int(level), "D") if other.is_date else f"{level:.4g}"
        left.plot(grid, value, color=color, label=f"{literal(other.name, 12)} = {shown}")
        left.fill_between(grid, lower, upper, color=color, alpha=0.15, linewidth=0)
    left.set(ylabel=literal(fit.target), title=f"Slices, with {fit.band_name}s")
    left.legend()

    across, up = np.meshgrid(grids[j], grids[1 - j])
    points = np.column_stack([across.ravel(), up.ravel()])[:, :: 1 - 2 * j]
    surface = fit.predict(points).reshape(across.shape)
    steps = MaxNLocator(12).tick_values(y.min(), y.max() + (np.ptp(y) == 0))
    filled = right.contourf(
        across + _nudge(across, 1), up + _nudge(up, 0), surface, steps, extend="both"
    )
    rows = slice(None, None, 1 + len(y) // 1500)
    right.scatter(
        table[rows, j],
        table[rows, 1 - j],
        s=9,
        c="white",
        edgecolors=INK,
        linewidths=0.4,
        clip_on=False,
    )
    figure.colorbar(filled, ax=right, label=f"fitted {literal(fit.target, 28)}")
    right.set(ylabel=literal(other.name), title="Fitted surface and the rows")
    right.grid(False)
    if other.is_date:
        right.yaxis_date()
    main.label(left)
    main.label(right)


def _nudge(grid: Floats, axis: int) -> Floats:
    # A constant column still needs a map with some width.
    steps = np.indices(grid.shape)[axis] / grid.shape[axis]
    return steps * (np.ptp(grid) == 0)


def effects(fit: Fit) -> list[tuple[Axis, Floats, Floats]]:
    """Return each predictor's accumulated local effect (Apley and Zhu), strongest first.

    Rows move only within their own bin, so the model is never asked about mixtures of values
    that correlated predictors rule out.
    """
    table = fit.table
    table = table[np.isfinite(table).all(axis=1)]
    table = table[np.random.default_rng(0).permutation(len(table))[:1500]]
    curves = []
    for j, axis in enumerate(fit.axes if len(table) else []):

        def at(values: Floats | float, rows: Floats = table, j: int = j) -> Floats:
            moved = rows.copy()
            moved[:, j] = values
            return fit.predict(moved)

        if axis.categories is not None:
            grid = np.unique(table[:, j])[:40]
            effect = np.array([at(level, table[:200]).mean() for level in grid])
        elif len(fit.axes) == 1:
            grid = axis.grid(600)
            effect = fit.predict(grid[:, None])
        else:
            grid = np.unique(
                np.quantile(table[:, j], np.linspace(0.01, 0.99, 49), method="nearest")
            )
            effect = np.zeros(grid.size)
            if grid.size > 1:
                bins = np.clip(np.searchsorted(grid, table[:, j]), 1, grid.size - 1)
                steps = np.bincount(bins, at(grid[bins]) - at(grid[bins - 1]), grid.size)
                effect = np.cumsum(steps / np.maximum(np.bincount(bins, minlength=grid.size), 1))
        at_rows = np.interp(table[:, j], grid, effect)
        curves.append((float(at_rows.std()), axis, grid, effect - at_rows.mean()))
    return [curve[1:] for curve in sorted(curves, key=lambda curve: -curve[0])[:_MOST_PANELS]]


def draw_effect(ax: Axes, axis: Axis, grid: Floats, effect: Floats) -> None:
    """Draw one of the `effects`."""
    ax.axhline(0, color=DATA, linewidth=0.8)
    if axis.categories is None:
        ax.plot(grid, effect, color=BLUE, linewidth=1.2)
    else:
        ax.bar(grid, effect, color=BLUE, width=0.6)
    axis.label(ax)


def fit_figure(fits: list[Fit], managed: bool = False) -> Figure:
    """Draw one fit, or one for each group, in the way that suits its predictors."""
    fit = fits[0]
    if len(fit.axes) == 1 and len(fits) == 1 and fit.span and fit.axes[0].categories is None:
        figure = new_figure(9, 5.6, managed)
        top, strip = figure.subplots(2, 1, sharex=True, height_ratios=[5, 1])
        draw_curves(top, fits)
        top.label_outer()
        grid = fit.axes[0].grid(600)
        spans = fit.span(grid[:, None])
        strip.semilogy(grid, spans, color=DATA, linewidth=1.2)
        strip.set(ylabel="span", ylim=(spans.min() / 3.4, spans.max() * 3.4))
        strip.yaxis.set_major_locator(
            LogLocator(subs=(1, 3) if np.ptp(np.log10(spans)) < 1 else (1,))
        )
        strip.yaxis.set_major_formatter("{x:g}")
        strip.minorticks_off()
        fit.axes[0].label(strip)
    elif len(fit.axes) == 1 and len(fits) <= len(COLORS):
        figure = new_figure(9, 4.8, managed)
        draw_curves(figure.subplots(), fits)
    elif len(fits) > 1:
        figure = new_figure(10, 2.8 * -(-min(len(fits), _MOST_PANELS) // 3), managed)
        for ax, group in zip(panels(figure, min(len(fits), _MOST_PANELS)), fits, strict=False):
            if len(fit.axes) == 1:
                draw_curves(ax, [group])
                ax.legend().remove()
            else:
                draw_agreement(ax, group.predict(group.table), group.y, fit.target, "fitted")
            ax.set_title(literal(group.label or "(blank)"))
        if len(fits) > _MOST_PANELS:
            figure.suptitle(f"The first {_MOST_PANELS} of {len(fits):,} groups")
    elif len(fit.axes) == 2 and not any(a.categories for a in fit.axes) and fit.complete.sum() > 3:
        figure = new_figure(11, 4.6, managed)
        draw_surface(figure, fit)
    else:
        curves = effects(fit)[:11]
        figure = new_figure(10, 2.9 * -(-(len(curves) + 1) // 3), managed)
        first, *rest = panels(figure, len(curves) + 1)
        rows = slice(None, None, 1 + fit.y.size // 5000)
        draw_agreement(first, fit.predict(fit.table[rows]), fit.y[rows], fit.target, "fitted")
        for ax, curve in zip(rest, curves, strict=True):
            draw_effect(ax, *curve)
            ax.sharey(rest[0])
            ax.set_ylabel(f"effect on {literal(fit.target, 20)}")
        if rest:
            rest[0].autoscale(axis="y")
    return figure


def panels(figure: Figure, count: int) -> list[Axes]:
    """Add `count` axes, three to a row."""
    return [figure.add_subplot(-(-count // 3), min(count, 3), i + 1) for i in range(count)]
