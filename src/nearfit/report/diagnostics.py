"""Pictures of how readings compare with a model's answers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.report.style import BLUE, DATA, INK, literal, new_figure, scatter
from nearfit.validation.scores import Assessment, Score


def draw_residuals(ax: Axes, answers: Assessment, target: str) -> None:
    """Draw the errors against the predictions."""
    _draw_errors(ax, answers.predicted, answers, f"predicted {literal(target, 28)}")


def draw_residuals_in_order(ax: Axes, answers: Assessment, rows: np.ndarray) -> None:
    """Draw the errors down the file, where drifts show."""
    _draw_errors(ax, rows, answers, "row of the table")


def _draw_errors(ax: Axes, across: np.ndarray, assessment: Assessment, name: str) -> None:
    ax.axhline(0, color=INK, linewidth=0.8)
    scatter(ax, across, assessment.y - assessment.predicted)
    ax.set(xlabel=name, ylabel="actual - predicted")
    ax.locator_params(nbins=5)


def scores_figure(scores: list[Score], target: str) -> Figure:
    """Draw each method's held-out error, best on top."""
    figure = new_figure(5.4, 1 + 0.4 * len(scores))
    ax = figure.subplots()
    names = [score.method for score in scores]
    colors = [DATA if name == "linear" else BLUE for name in names]
    bars = ax.barh(names, [score.rmse or 0 for score in scores], color=colors, height=0.65)
    ax.bar_label(bars, fmt="{:.4g}", padding=3)
    ax.set(xlabel=f"held-out RMSE of {literal(target, 28)}", xmargin=0.15)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    return figure
