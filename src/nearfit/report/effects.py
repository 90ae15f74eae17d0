"""Measure and draw what each predictor does to the prediction."""

import numpy as np
from matplotlib.axes import Axes

from nearfit._typing import Floats
from nearfit.report.fits import Axis, Fit
from nearfit.report.style import BLUE, DATA

_MOST_EFFECTS = 12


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
    return [curve[1:] for curve in sorted(curves, key=lambda curve: -curve[0])[:_MOST_EFFECTS]]


def draw_effect(ax: Axes, axis: Axis, grid: Floats, effect: Floats) -> None:
    """Draw one of the `effects`."""
    ax.axhline(0, color=DATA, linewidth=0.8)
    if axis.categories is None:
        ax.plot(grid, effect, color=BLUE, linewidth=1.2)
    else:
        ax.bar(grid, effect, color=BLUE, width=0.6)
    axis.label(ax)
