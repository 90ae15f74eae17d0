"""Lay out the picture of a fit, in the way that suits its predictors and groups."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from nearfit._runtime.types import Floats
from nearfit.report.curves import draw_agreement, draw_curves
from nearfit.report.effects import draw_effect, effects
from nearfit.report.panels import Panel, group_panels
from nearfit.report.style import COLORS, DATA, literal, new_figure
from nearfit.report.surface import draw_surface
from nearfit.table.dataset import Dataset
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.model import TableModel
from nearfit.workbench.summary import evidence_of

_MAX_FACETS = 48  # More could not be read on a page, so further groups share them.
_MAX_POINTS = 5000  # Of actual against fitted. Each costs a prediction.


def model_figure(
    model: TableModel,
    rows: Dataset,
    level: float,
    held_out: Floats | None = None,
    managed: bool = False,
) -> Figure:
    """Draw a model over these rows, with its prediction bands.

    A record's row cannot be predicted without its past, so its `held_out` prediction is drawn.
    """
    if held_out is not None and (not model.signature.is_record or np.isnan(held_out).all()):
        held_out = None
    if not (fits := group_panels(model.groups, rows, level, "prediction", held_out)):
        raise ValueError("There is nothing to plot: no row has a prediction.")
    return fit_figure(fits, managed)


def training_figure(
    model: TableModel, rows: Dataset | None = None, managed: bool = False
) -> Figure:
    """Draw a model over its training rows, or over the sample that it keeps of them."""
    evidence = evidence_of(model.validation)
    assert model.validation is not None
    held_out = None
    if rows is None or (model.signature.is_record and len(model.predictors) > 1):
        rows, held_out = evidence.dataset(model.target), evidence.answers.predicted
    return model_figure(model, rows, model.validation.level, held_out, managed)


def fit_figure(fits: list[Panel], managed: bool = False, points: bool = True) -> Figure:
    """Draw one fit, or one for each group."""
    fits = [curve for fit in fits for curve in fit.by_level()]
    fit = fits[0]
    numeric = not any(axis.categories for axis in fit.axes)
    if (
        len(fit.axes) == 1
        and len(fits) == 1
        and fit.has_varying_span
        and numeric
        and not fit.centiles
    ):
        return _curve_over_span(fit, managed, points)
    if len(fit.axes) == 1 and len(fits) <= (1 if fit.centiles else len(COLORS)):
        figure = new_figure(9, 4.8, managed)
        draw_curves(figure.subplots(), fits, points)
        return figure
    if len(fits) > 1:
        size = -(-len(fits) // _MAX_FACETS)
        return facets([fits[i : i + size] for i in range(0, len(fits), size)], managed, points)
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


def facets(sets: list[list[Panel]], managed: bool, points: bool) -> Figure:
    """Draw each set of fits on axes of its own."""
    figure, axes = _panels(len(sets), managed)
    for ax, fits in zip(axes, sets, strict=True):
        first = fits[0]
        if len(first.axes) == 1:
            draw_curves(ax, fits, points)
        else:
            _draw_agreement(ax, fits)
        has_legend = len(first.axes) == 1 and 1 < len(fits) <= len(COLORS)
        if (legend := ax.get_legend()) is not None:
            legend.remove()
        if has_legend:
            ax.legend(fontsize="x-small")
        elif len(fits) > 1:
            ax.set_title(f"{literal(first.label, 12)} to {literal(fits[-1].label, 12)}")
        elif first.label or first.target == sets[-1][0].target == sets[0][0].target:
            ax.set_title(literal(first.label or "(blank)" * (len(sets) > 1), 24))
    if first.centiles and len(fits) == 1:
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper left", ncols=4)
    if len(sets) > MAX_LISTED and first.target == sets[0][0].target:
        figure.supxlabel(ax.get_xlabel())
        figure.supylabel(ax.get_ylabel())
        for ax in axes:
            ax.set(xlabel="", ylabel="")
    return figure


def _draw_agreement(ax: Axes, fits: list[Panel]) -> None:
    rows = slice(None, None, 1 + sum(fit.y.size for fit in fits) // _MAX_POINTS)
    values = [f.predict(f.table[rows]) if f.held_out is None else f.held_out[rows] for f in fits]
    y = np.concatenate([fit.y[rows] for fit in fits])
    word = "fitted" if fits[0].held_out is None else "predicted"
    draw_agreement(ax, np.concatenate(values), y, fits[0].target, word)


def _effect_panels(fit: Panel, managed: bool) -> Figure:
    curves = effects(fit)[: MAX_LISTED - 1]
    figure, (first, *rest) = _panels(len(curves) + 1, managed)
    _draw_agreement(first, [fit])
    for ax, curve in zip(rest, curves, strict=True):
        draw_effect(ax, fit, curve)
    if alike := [ax for ax, curve in zip(rest, curves, strict=True) if not curve.is_spectrum]:
        for ax in alike:
            ax.sharey(alike[0])
        alike[0].autoscale(axis="y")
    return figure


def _panels(count: int, managed: bool) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3) if count <= MAX_LISTED else math.ceil(math.sqrt(count))
    rows = -(-count // columns)
    figure = new_figure(max(10, 2.2 * columns), (2.9 if columns <= 3 else 1.9) * rows, managed)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
