"""Draw a fitted curve with its band."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nearfit._runtime.types import Floats
from nearfit.local.extrapolation import long_gaps
from nearfit.report.panels import Panel
from nearfit.report.style import BLUE, COLORS, DATA, INK, literal, scatter


def draw_curve(
    ax: Axes, panel: Panel, color: Any, label: str | None, points: bool = True, alone: bool = False
) -> None:
    """Add one fit over one predictor to the axes. One that is `alone` names its parts."""
    (axis,) = panel.axes
    grid = axis.grid(1200)
    if panel.centiles:
        color = _draw_centiles(ax, panel, grid, color, None if alone else label)
    elif axis.categories is not None:
        value, lower, upper = panel.band(grid[:, None])
        errors = np.abs([value - lower, upper - value])
        color = ax.errorbar(grid, value, errors, fmt="o", color=color, label=label)[0].get_color()
    else:
        color = _draw_band(ax, panel, grid, color, label, panel.band_name if alone else None)
    if points:
        scatter(ax, axis.values, panel.y, DATA if alone else color, "data" if alone else None)
    ax.autoscale_view()


def _draw_band(
    ax: Axes, panel: Panel, grid: Floats, color: Any, label: str | None, band_name: str | None
) -> Any:
    (axis,) = panel.axes
    value, lower, upper = panel.band(grid[:, None])
    x = np.unique(axis.values[np.isfinite(axis.values)])
    width = 1.5 - 0.4 * (panel.y.size > 1000)
    empty = np.isin(np.searchsorted(x, grid) - 1, [] if axis.is_logarithmic else long_gaps(x))
    empty &= ~np.isin(grid, x)
    (line,) = ax.plot(grid, np.where(empty, np.nan, value), color=color, lw=width, label=label)
    color = line.get_color()
    if empty.any():  # Across a gap without rows, the curve is only a bridge.
        ax.plot(grid, np.where(empty, value, np.nan), ":", color=color, linewidth=width)
    # The data and the curve set the view; a band that flares in a gap must not.
    seen = np.r_[panel.y, value]
    shown = ax.dataLim.frozen()
    ax.fill_between(grid, lower, upper, color=color, alpha=0.2, linewidth=0, label=band_name)
    low = np.nanmin(seen)
    high = np.nanmax(seen)
    ends = np.clip([lower.min(), upper.max()], low - (high - low) / 4, high + (high - low) / 4)
    ax.dataLim.set(shown)
    ax.update_datalim(np.column_stack([grid[[0, -1]], ends]))
    return color


def _draw_centiles(ax: Axes, panel: Panel, grid: Floats, color: Any, label: str | None) -> Any:
    # A pair of centiles shares a style. Without a group's label, each pair names itself.
    curves = panel.quantiles(grid[:, None]).T
    distances = np.abs(np.subtract(panel.centiles, 50)).round(9)
    for place, distance in enumerate(np.unique(distances)):
        pair = np.flatnonzero(distances == distance)
        name = " and ".join(f"{panel.centiles[i]:g}" for i in pair)
        name = "median" if distance == 0 else f"centile{'s' * (pair.size > 1)} {name}"
        names = [name if label is None else None if place else label, None]
        style = ["-", "--", ":", "-."][place % 4]
        for curve, named in zip(curves[pair], names, strict=False):
            (line,) = ax.plot(
                grid, curve, style, color=color, lw=1.2 + 0.5 * (not place), label=named
            )
            color = line.get_color()
    if len(curves) > 1:
        ax.fill_between(grid, curves[0], curves[-1], color=color, alpha=0.08, linewidth=0)
    return color


def label_curves(ax: Axes, panel: Panel, legend: bool) -> None:
    """Name the axes, and perhaps the curves."""
    panel.axes[0].label(ax)
    ax.set_ylabel(literal(panel.target))
    if legend:
        ax.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.2, markerscale=1.5
        )


def draw_curves(ax: Axes, panels: list[Panel], points: bool = True) -> None:
    """Draw fits over one predictor on fresh axes, a colour each."""
    for panel, color in zip(panels, cycle(COLORS)):
        label = "fit" if len(panels) == 1 else literal(panel.label or "(blank)")
        draw_curve(ax, panel, color, label, points, alone=len(panels) == 1)
    if panels[0].axes[0].is_logarithmic:
        x = panels[0].axes[0].values
        options = {} if np.nanmin(x) > 0 else {"linthresh": x[x > 0].min()}
        ax.set_xscale("symlog" if options else "log", **options)
    label_curves(ax, panels[0], legend=True)


def draw_agreement(ax: Axes, predicted: Floats, y: Floats, target: str, word: str) -> None:
    """Draw the readings against the model's values for them."""
    scatter(ax, predicted, y, BLUE)
    if np.isfinite(predicted).any():
        middle = float(np.nanmedian(predicted))
        ax.axline((middle, middle), slope=1, color=INK, linewidth=0.8)
    ax.set(xlabel=f"{word} {literal(target, 28)}", ylabel=literal(target))
    ax.locator_params(nbins=5)
