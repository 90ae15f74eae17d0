"""The picture of a piecewise model: cells, support vectors, dropped rows and parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import sample_rows
from nearfit.models.fit import Fit
from nearfit.piecewise.blend import Blend
from nearfit.report.style import (
    BLUE,
    COLORS,
    DATA,
    INK,
    RED,
    date_axis,
    literal,
    new_figure,
    scatter,
)


def cells_figure(
    fit: Fit[Blend],
    cells: Sequence[Any],
    relevance: Floats,
    target: str,
    managed: bool = False,
) -> Figure:
    """Draw a model, given its estimator's `cells_` and `relevance_`."""
    model = fit.predictor
    encoder = fit.encoder
    p = fit.encoder.order.size
    names = [encoder.feature_names[j] for j in encoder.order]
    is_date = encoder.kinds[encoder.owners[encoder.order[0]]] == "date"
    figure = new_figure(9.5, 6.6, managed)
    if p == 1:
        top, *strips = figure.subplots(4, 1, sharex=True, height_ratios=[5, 1, 1, 1])
        edges = draw_line_cells(top, fit)
        top.set_ylabel(literal(target))
        strips[-1].set_xlabel(literal(names[0]))
        if is_date:
            date_axis(strips[-1])
    else:
        grid = figure.subplot_mosaic("mr;gg;cc;ee", height_ratios=[5, 1, 1, 1], width_ratios=[2, 1])
        top = grid["m"]
        strips = [grid[key] for key in "gce"]
        draw_cell_map(top, fit, names)
        draw_relevance(grid["r"], relevance, [column.name for column in encoder.columns])
        edges = np.arange(len(model.main.cells) + 1) - 0.5
        for strip in strips:
            strip.sharex(strips[0])
            strip.tick_params(labelbottom=strip is strips[-1])
        strips[-1].set_xlabel("cell")
        strips[-1].locator_params(axis="x", integer=True, min_n_ticks=1)
    rows = {"gamma": [c.gamma for c in cells], "C": [c.C for c in cells]}
    if any(cell.epsilon for cell in cells):
        rows["epsilon"] = [cell.epsilon for cell in cells]
    else:
        rows["held-out\nerror"] = [cell.validation_error for cell in cells]
    for strip, (name, values) in zip(strips, rows.items(), strict=True):
        strip.stairs(values, edges, baseline=None, color=BLUE, linewidth=1.5)
        strip.set_ylabel(name)
        if max(values) > 20 * min(values) > 0:
            strip.set_yscale("log")
            strip.minorticks_off()
        else:
            strip.set_ylim(0, 1.2 * max(values) or 1)
    figure.align_ylabels()
    figure.legend(*top.get_legend_handles_labels(), loc="outside upper left", ncols=6)
    return figure


def _mark_roles(ax: Axes, model: Blend, across: np.ndarray, up: np.ndarray) -> None:
    support, dropped = model.roles(across.size)
    shown = np.isin(np.arange(support.size), sample_rows(support.size, 2500))
    size = float(np.clip(700 / np.sqrt(shown.sum()), 10, 42))
    if support.mean() > 0.9:  # Rings around nearly every row would only hide the rows.
        ax.plot([], [], " ", label=f"{support.mean():.0%} of the rows are support vectors")
    else:
        ring = {"facecolors": "none", "edgecolors": INK, "linewidths": 0.6}
        label = f"support vectors ({support.sum():,})"
        ax.scatter(across[support & shown], up[support & shown], size, label=label, **ring)  # type: ignore[arg-type]
    if dropped.any():
        rows = dropped & shown
        label = f"dropped ({dropped.sum():,})"
        ax.scatter(across[rows], up[rows], 0.7 * size, RED, marker="x", linewidths=0.9, label=label)


def draw_line_cells(ax: Axes, fit: Fit[Blend]) -> np.ndarray:
    """Draw a model of one predictor; return its cells' edges."""
    model = fit.predictor
    data = fit.training.rows
    x = data.X[:, 0]
    firsts = (
        np.flatnonzero(np.diff(model.apply(data.X))) + 1
    )  # Rows are sorted, and so are the cells.
    edges = np.r_[x[0], (x[firsts - 1] + x[firsts]) / 2, x[-1]]
    for i in range(1, len(model.main.cells), 2):
        ax.axvspan(*edges[i : i + 2], color=BLUE, alpha=0.08, linewidth=0, label="cells" * (i == 1))
    scatter(ax, x, data.y, label="rows")
    _mark_roles(ax, model, x, data.y)
    grid = np.linspace(x[0], x[-1], 3000)
    ax.plot(grid, model.predict(grid[:, None]), color=BLUE, linewidth=1.3, label="fit")
    ax.grid(False, axis="x")
    return edges


def draw_cell_map(ax: Axes, fit: Fit[Blend], names: Sequence[str]) -> None:
    """Draw the rows over the two most relevant features, coloured by cell."""
    model = fit.predictor
    data = fit.training.rows
    ranked = np.argsort(-model.main.metric.relevance, kind="stable")
    spread = [j for j in ranked if np.unique(data.X[:5000, j]).size > 2]
    first, second = (spread if len(spread) > 1 else ranked)[:2]
    rows = sample_rows(data.y.size, 5000)
    rows = np.random.default_rng(0).permutation(rows)
    colors = np.array(COLORS)[model.apply(data.X[rows]) % len(COLORS)]
    ax.scatter(
        data.X[rows, first],
        data.X[rows, second],
        s=8,
        c=colors,
        linewidths=0,
        alpha=0.7,
        rasterized=True,
    )
    _mark_roles(ax, model, data.X[:, first], data.X[:, second])
    count = len(model.main.cells)
    title = "One cell holds all rows" if count == 1 else f"Rows, coloured by cell ({count:,} cells)"
    ax.set(xlabel=literal(names[first]), ylabel=literal(names[second]), title=title)


def draw_relevance(ax: Axes, relevance: Floats, names: Sequence[str]) -> None:
    """Draw the most relevant features' shares."""
    shown = np.argsort(-relevance, kind="stable")[:15][::-1]
    ax.barh(range(shown.size), relevance[shown], color=DATA, height=0.7)
    ax.set_yticks(range(shown.size), [literal(names[j], 20) for j in shown])
    ax.set(title="Learned relevance", xlabel="share")
    ax.grid(False, axis="y")
