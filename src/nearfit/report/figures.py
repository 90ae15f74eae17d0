"""Lay out the picture of a fit, in the way that suits its predictors and groups."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from nearfit.report.curves import draw_agreement, draw_curves
from nearfit.report.effects import draw_effect, effects
from nearfit.report.panels import Panel
from nearfit.report.style import COLORS, DATA, literal, new_figure
from nearfit.report.surface import draw_surface
from nearfit.table.thresholds import MAX_LISTED


def fit_figure(fits: list[Panel], managed: bool = False, points: bool = True) -> Figure:
    """Draw one fit, or one for each group."""
    fit = fits[0]
    numeric = not any(axis.categories for axis in fit.axes)
    if len(fit.axes) == 1 and len(fits) == 1 and fit.has_varying_span and numeric:
        return _curve_over_span(fit, managed, points)
    if len(fit.axes) == 1 and len(fits) <= len(COLORS):
        figure = new_figure(9, 4.8, managed)
        draw_curves(figure.subplots(), fits, points)
        return figure
    if len(fits) > 1:
        return _group_panels(fits, managed)
    if len(fit.axes) == 2 and numeric and fit.complete.sum() > 3:
        figure = new_figure(11, 4.6, managed)
        draw_surface(figure, fit)
        return figure
    return _effect_panels(fit, managed)


def _curve_over_span(fit: Panel, managed: bool, points: bool) -> Figure:
    figure = new_figure(9, 5.6, managed)
    top, strip = figure.subplots(2, 1, sharex=True, height_ratios=[5, 1])
    draw_curves(top, [fit], points)
    top.label_outer()
    grid = fit.axes[0].grid(600)
    spans = fit.span(grid[:, None])
    strip.semilogy(grid, spans, color=DATA, linewidth=1.2)
    strip.set(ylabel="span", ylim=(spans.min() / 3.4, spans.max() * 3.4))
    strip.yaxis.set_major_locator(LogLocator(subs=(1, 3) if np.ptp(np.log10(spans)) < 1 else (1,)))
    strip.yaxis.set_major_formatter("{x:g}")
    strip.minorticks_off()
    fit.axes[0].label(strip)
    return figure


def _group_panels(fits: list[Panel], managed: bool) -> Figure:
    figure, panels = _panels(min(len(fits), MAX_LISTED), managed)
    for ax, fit in zip(panels, fits, strict=False):
        if len(fit.axes) == 1:
            draw_curves(ax, [fit])
            ax.legend().remove()
        else:
            draw_agreement(ax, fit.predict(fit.table), fit.y, fit.target, "fitted")
        ax.set_title(literal(fit.label or "(blank)"))
    if len(fits) > MAX_LISTED:
        figure.suptitle(f"The first {MAX_LISTED} of {len(fits):,} groups")
    return figure


def _effect_panels(fit: Panel, managed: bool) -> Figure:
    curves = effects(fit)[: MAX_LISTED - 1]
    figure, (first, *rest) = _panels(len(curves) + 1, managed)
    rows = slice(None, None, 1 + fit.y.size // 5000)
    draw_agreement(first, fit.predict(fit.table[rows]), fit.y[rows], fit.target, "fitted")
    for ax, curve in zip(rest, curves, strict=True):
        draw_effect(ax, fit, curve)
        ax.sharey(rest[0])
        ax.set_ylabel(f"effect on {literal(fit.target, 20)}")
    if rest:
        rest[0].autoscale(axis="y")
    return figure


def _panels(count: int, managed: bool) -> tuple[Figure, list[Axes]]:
    rows = -(-count // 3)
    figure = new_figure(10, 2.9 * rows, managed)
    return figure, [figure.add_subplot(rows, min(count, 3), i + 1) for i in range(count)]
