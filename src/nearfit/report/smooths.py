"""The picture of a `Smooth`."""

from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.report.curves import draw_agreement, draw_curve, label_curves
from nearfit.report.figures import fit_figure
from nearfit.report.panels import group_panels
from nearfit.report.style import literal, styled
from nearfit.workbench.smoothing import Smooth


def plot_smooth(
    result: Smooth, ax: Axes | None, color: Any, label: str | None, points: bool
) -> Figure:
    """Draw on the axes, or on a new pyplot figure."""
    rows = result.rows
    panels = group_panels(result.groups, rows, result.level, "confidence")
    if ax is None and color is None and label is None:
        with styled():
            return fit_figure(panels, managed=True, points=points)
    ax = ax or pyplot.gca()
    if len(rows.inputs.kinds) > 1:
        draw_agreement(ax, result.fitted, rows.y, rows.target, "fitted")
    else:
        for panel in panels:
            name = " ".join(filter(None, [label, panel.label]))
            draw_curve(ax, panel, color, literal(name) if name else None, points)
        label_curves(ax, panels[0], legend=len(panels) > 1)
    return ax.get_figure(root=True)  # type: ignore[return-value]
