"""The pictures of a decomposition."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from nearfit._runtime.types import Floats, Ints
from nearfit.report.panels import Axis
from nearfit.report.style import BLUE, DATA, RED, literal, new_figure, styled
from nearfit.table.values import as_days
from nearfit.workbench.decomposition import Decomposition, described_period

_MAX_CYCLES = 60  # More run together, so an inset shows the last few.
_CYCLES_SHOWN = 4
_STRIPS = 2000  # A longer line is drawn by its extremes in so many stretches.


def _extremes(values: Floats) -> Ints:
    if values.size <= 4 * _STRIPS:
        return np.arange(values.size)
    size = -(-values.size // _STRIPS)
    table = np.pad(values, (0, -values.size % size), "edge").reshape(-1, size)
    picks = [np.nan_to_num(sign * table, nan=-np.inf).argmax(axis=1) for sign in (1, -1)]
    return np.unique(picks + size * np.arange(len(table))).clip(max=values.size - 1)


def _line(ax: Axes, x: Floats, y: Floats, **style: Any) -> None:
    rows = _extremes(y)
    ax.plot(x[rows], y[rows], linewidth=1.0 if x.size < 1000 else 0.6, **style)


def _draw(figure: FigureBase, parts: Decomposition) -> None:
    rows = parts.rows
    kind = rows.inputs.kinds[0]
    times = rows.inputs.data[:, 0] + (0 if rows.offsets is None else rows.offsets)
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    x = times[order]
    axis = Axis(rows.inputs.display_names[0] + " (days)" * (kind == "duration"), x, kind == "date")
    crowded = [period for period in parts.periods if np.ptp(x) > _MAX_CYCLES * period]
    heights = [2] + [1] * (len(parts.seasons) + 1)
    grid = figure.add_gridspec(len(heights), 2, height_ratios=heights, width_ratios=[3.5, 1])
    top = figure.add_subplot(grid[0, : 1 if crowded else 2])
    _line(top, x, rows.y[order], color=DATA, label="data")
    shown = order[:: 1 + order.size // _STRIPS]
    top.plot(times[shown], parts.trend[shown], color=BLUE, linewidth=1.6, label="trend")
    name = f"{100 * parts.level:g}% band of the trend"
    top.fill_between(
        times[shown],
        parts.lower[shown],
        parts.upper[shown],
        color=BLUE,
        alpha=0.25,
        linewidth=0,
        label=name,
        zorder=3,
    )
    if (odd := parts.is_outlier).any():
        top.plot(times[odd], rows.y[odd], "o", color=RED, markersize=3, label="outliers")
    top.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.2)
    top.set_ylabel(literal(rows.target, 24))
    ax = top
    for place, (period, values) in enumerate([*parts.seasons.items(), (0.0, parts.remainder)], 1):
        ax.tick_params(labelbottom=False)
        ax = figure.add_subplot(grid[place, : 1 if crowded else 2], sharex=top)
        ax.axhline(0, color=DATA, linewidth=0.8)
        _line(ax, x, values[order], color=BLUE if period else DATA)
        ax.set_ylabel(f"season of\n{described_period(period, kind)}" if period else "remainder")
        if period in crowded:
            last = order[x > x[-1] - _CYCLES_SHOWN * period]
            inset = figure.add_subplot(grid[place, 1], sharey=ax)
            _line(inset, (times[last] - x[-1]) / period, values[last], color=BLUE)
            inset.set_xlabel("cycles before the end")
            inset.tick_params(labelleft=False)
    axis.label(ax)


def decomposition_figure(results: dict[str, Decomposition], managed: bool = False) -> Figure:
    """Draw each decomposition under its label."""
    columns = min(len(results), max(int(len(results) ** 0.5), 2))
    count = -(-len(results) // columns)
    height = 2.2 + 1.5 * max(len(parts.seasons) + 1.5 for parts in results.values())
    figure = new_figure(10 if columns == 1 else 8 * columns, height * count, managed)
    if len(results) == 1:
        _draw(figure, *results.values())
        return figure
    panels = figure.subfigures(count, columns, squeeze=False).ravel()
    for panel, (label, parts) in zip(panels, results.items(), strict=False):
        panel.suptitle(literal(label or "(blank)"))
        _draw(panel, parts)
    return figure


def plot_decomposition(parts: Decomposition) -> Figure:
    """Draw on a new pyplot figure."""
    with styled():
        return decomposition_figure({"": parts}, managed=True)


def plot_parts(parts: dict[str, Any]) -> Figure:
    """Draw series of one length, one above another, on a new pyplot figure."""
    with styled():
        figure = new_figure(10, 0.6 + 1.5 * len(parts), managed=True)
        axes = figure.subplots(len(parts), sharex=True, squeeze=False)[:, 0]
        for ax, (name, values) in zip(axes, parts.items(), strict=True):
            index = getattr(values, "index", None)
            is_dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
            x = as_days(pd.Series(index)) if is_dated else np.arange(float(len(values)))
            _line(
                ax, x, np.asarray(values, float).ravel(), color=BLUE if name != "observed" else DATA
            )
            ax.set_ylabel(name)
        Axis("", x, is_dated).label(ax)
        return figure
