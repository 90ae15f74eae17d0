"""The picture of a `Smooth`."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.report.curves import draw_agreement, draw_curves
from nearfit.report.figures import fit_figure
from nearfit.report.panels import Panel
from nearfit.report.style import styled
from nearfit.table.arguments import as_floats
from nearfit.table.frame import as_frame


def plot_smooth(result: Any, ax: Axes | None) -> Figure:
    """Draw on the axes, or on a new pyplot figure."""
    y, target = as_floats(result.y, "y"), str(getattr(result.y, "name", None) or "y")
    fit = Panel(result.model, as_frame(result.x), y, target, result.level, "confidence")
    with styled():
        if ax is None:
            return fit_figure([fit], managed=True)
        if len(fit.axes) == 1:
            draw_curves(ax, [fit])
        else:
            draw_agreement(ax, result.fitted, fit.y, fit.target, "fitted")
        return ax.get_figure(root=True)  # type: ignore[return-value]
