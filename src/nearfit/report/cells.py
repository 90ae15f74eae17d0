"""The picture of a piecewise model: cells, support vectors, dropped rows and parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._runtime.types import Floats
from nearfit.models.fit import Fit
from nearfit.models.selection import Selection, selection
from nearfit.piecewise.blend import Blend
from nearfit.piecewise.cell import DROPPED, IN_TUBE, SUPPORT
from nearfit.report.effects import draw_along_spectrum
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
        columns = [column.name for column in encoder.columns]
        spans = [s.span for s in encoder.spectra if relevance[s.span].sum() > 0.5]
        if spans:
            draw_along_spectrum(grid["r"], relevance[spans[0]], columns[spans[0]])
            grid["r"].set(title="Learned relevance", ylabel="share")
        else:
            draw_relevance(grid["r"], relevance, columns)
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


def _drawn(rows: Selection) -> str:
    return "rows" if rows.y.size == rows.sizes.sum() else f"a sample of {rows.y.size:,} rows"


def _mark_roles(ax: Axes, rows: Selection, across: Floats, up: Floats) -> None:
    support, dropped = rows.shown_roles == SUPPORT, rows.shown_roles == DROPPED
    counts = np.bincount(rows.roles, minlength=SUPPORT + 1)
    size = float(np.clip(700 / np.sqrt(across.size), 10, 42))
    # Marks on nearly every row would only hide the rows.
    if (share := counts[SUPPORT] / counts.sum()) > 0.9:
        ax.plot([], [], " ", label=f"{share:.0%} of the rows are support vectors")
    else:
        ring = {"facecolors": "none", "edgecolors": INK, "linewidths": 0.6}
        label = f"support vectors ({counts[SUPPORT]:,})"
        ax.scatter(across[support], up[support], size, label=label, **ring)  # type: ignore[arg-type]
    if counts[DROPPED] and not (rows.shown_roles == IN_TUBE).any():
        ax.plot([], [], " ", label=f"the other {counts[DROPPED]:,} rows are dropped")
    elif counts[DROPPED]:
        style = {"marker": "x", "linewidths": 0.9, "label": f"dropped ({counts[DROPPED]:,})"}
        ax.scatter(across[dropped], up[dropped], 0.7 * size, RED, **style)  # type: ignore[arg-type]


def draw_line_cells(ax: Axes, fit: Fit[Blend], marks_roles: bool = True) -> np.ndarray:
    """Draw a model of one predictor; return its cells' edges."""
    model = fit.predictor
    rows = selection(fit)
    x = rows.X[:, 0]
    cuts = sorted(cut.offset * cut.direction[0] for cut in model.main.tree.cuts())
    fine = np.union1d(np.linspace(x.min(), x.max(), 3000), x)
    edges = np.r_[fine[0], np.interp(cuts, model.main.metric.locate(fine[:, None])[:, 0], fine)]
    edges = np.r_[edges, fine[-1]]
    for i in range(1, len(model.main.cells), 2):
        ax.axvspan(*edges[i : i + 2], color=BLUE, alpha=0.08, linewidth=0, label="cells" * (i == 1))
    scatter(ax, x, rows.y, label=_drawn(rows))
    if marks_roles:
        _mark_roles(ax, rows, x, rows.y)
    ax.plot(fine, model.predict(fine[:, None]), color=BLUE, linewidth=1.3, label="fit")
    ax.grid(False, axis="x")
    return edges


def draw_cell_map(ax: Axes, fit: Fit[Blend], names: Sequence[str]) -> None:
    """Draw a sample of the rows over the two most relevant features, coloured by cell."""
    model = fit.predictor
    rows = selection(fit)
    ranked = np.argsort(-model.main.metric.relevance, kind="stable")
    spread = [j for j in ranked if np.unique(rows.X[:, j]).size > 2]
    first, second = (spread if len(spread) > 1 else ranked)[:2]
    X = np.random.default_rng(0).permutation(rows.X)
    colors = np.array(COLORS)[model.apply(X) % len(COLORS)]
    ax.scatter(
        X[:, first], X[:, second], s=8, c=colors, linewidths=0, alpha=0.7, label=_drawn(rows)
    )
    _mark_roles(ax, rows, rows.X[:, first], rows.X[:, second])
    count = len(model.main.cells)
    title = "One cell holds all rows" if count == 1 else f"{count:,} cells, in colours"
    ax.set(xlabel=literal(names[first]), ylabel=literal(names[second]), title=title)


def draw_relevance(ax: Axes, relevance: Floats, names: Sequence[str]) -> None:
    """Draw the most relevant features' shares."""
    shown = np.argsort(-relevance, kind="stable")[:15][::-1]
    ax.barh(range(shown.size), relevance[shown], color=DATA, height=0.7)
    ax.set_yticks(range(shown.size), [literal(names[j], 20) for j in shown])
    ax.set(title="Learned relevance", xlabel="share")
    ax.grid(False, axis="y")
