"""The picture of a `Smooth`, or of several."""

from dataclasses import replace
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.report.curves import draw_agreement, draw_curve, label_curves
from nearfit.report.figures import facets, fit_figure
from nearfit.report.panels import Panel, group_panels
from nearfit.report.style import literal, styled
from nearfit.workbench.smooths import Smooth, check_centiles


def smooth_panels(result: Smooth, centiles: Any) -> list[Panel]:
    """Return a panel for each curve: each group's, and each level's of a factor beside x."""
    panels = group_panels(result.groups, result.rows, result.level, "confidence")
    panels = [curve for panel in panels for curve in panel.by_level()]
    if centiles is None or centiles is False:
        return panels
    if any(len(panel.axes) > 1 or panel.axes[0].categories for panel in panels):
        raise ValueError("Centiles are drawn along one predictor of numbers or dates.")
    return [replace(panel, centiles=tuple(check_centiles(centiles))) for panel in panels]


def plot_smooth(
    result: Smooth, ax: Axes | None, color: Any, label: str | None, points: bool, centiles: Any
) -> Figure:
    """Draw on the axes, or on a new pyplot figure."""
    panels = smooth_panels(result, centiles)
    if ax is None and color is None and label is None:
        with styled():
            return fit_figure(panels, managed=True, points=points)
    ax = ax or pyplot.gca()
    if len(panels[0].axes) > 1:
        draw_agreement(ax, result.fitted, result.rows.y, result.rows.target, "fitted")
    else:
        for panel in panels:
            name = " ".join(filter(None, [label, panel.label]))
            draw_curve(ax, panel, color, literal(name) if name else None, points)
        label_curves(ax, panels[0], legend=len(panels) > 1)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def plot_targets(results: list[Smooth], points: bool, centiles: Any) -> Figure:
    """Draw each target in a facet of a new pyplot figure."""
    with styled():
        return facets([smooth_panels(result, centiles) for result in results], True, points)
