"""Pictures of how readings compare with a model's answers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._typing import Bools
from nearfit.report.style import BLUE, DATA, INK, RED, literal, new_figure, scatter
from nearfit.workbench.holdout import Assessment, Score


def _with_flags(ax: Axes, across: np.ndarray, up: np.ndarray, flags: Bools) -> None:
    scatter(ax, across[~flags], up[~flags])
    if flags.any():
        ax.scatter(across[flags], up[flags], 26, RED, marker="x", label="flagged", zorder=3)


def draw_band(ax: Axes, found: Assessment, flags: Bools, target: str, level: float) -> None:
    """Draw the rows in the order of their predictions, inside their intervals."""
    rows = np.flatnonzero(np.isfinite(found.predicted))
    rows = rows[np.argsort(found.predicted[rows])]
    ranks = 1 + np.arange(rows.size)
    _with_flags(ax, ranks, found.y[rows], flags[rows])
    ax.plot(ranks, found.predicted[rows], color=BLUE, label="predicted")
    if rows.size:
        parts = np.array_split(np.arange(rows.size), min(rows.size, 60))
        lower, upper = (
            [np.median(end[rows[part]]) for part in parts] for end in (found.lower, found.upper)
        )
        places = np.linspace(1, rows.size, len(parts))
        name = f"typical {100 * level:g}% interval"
        ax.fill_between(places, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label=name)
    ax.set(xlabel="rows, in the order of their predictions", ylabel=literal(target))
    ax.legend(loc="upper left")


def draw_residuals(ax: Axes, found: Assessment, flags: Bools, target: str) -> None:
    """Draw the errors against the predictions."""
    ax.axhline(0, color=INK, linewidth=0.8)
    _with_flags(ax, found.predicted, found.y - found.predicted, flags)
    ax.set(xlabel=f"predicted {literal(target, 28)}", ylabel="actual - predicted")
    ax.locator_params(nbins=5)


def draw_residuals_in_order(ax: Axes, found: Assessment, flags: Bools, rows: np.ndarray) -> None:
    """Draw the errors down the file, where drifts show."""
    ax.axhline(0, color=INK, linewidth=0.8)
    _with_flags(ax, rows, found.y - found.predicted, flags)
    ax.set(xlabel="row of the file", ylabel="actual - predicted")
    ax.locator_params(nbins=5)


def check_figure(
    found: Assessment, flags: Bools, rows: np.ndarray, target: str, level: float
) -> Figure:
    """Draw the band beside the errors in file order."""
    figure = new_figure(11, 4.2)
    left, right = figure.subplots(1, 2)
    draw_band(left, found, flags, target, level)
    draw_residuals_in_order(right, found, flags, rows)
    return figure


def scores_figure(scores: list[Score], target: str) -> Figure:
    """Draw each method's held-out error, best on top."""
    figure = new_figure(5.4, 1 + 0.4 * len(scores))
    ax, names = figure.subplots(), [score.method for score in scores]
    colors = [DATA if name == "linear" else BLUE for name in names]
    bars = ax.barh(names, [score.rmse or 0 for score in scores], color=colors, height=0.65)
    ax.bar_label(bars, fmt="{:.4g}", padding=3)
    ax.set(xlabel=f"held-out RMSE of {literal(target, 28)}", xmargin=0.15)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    return figure
