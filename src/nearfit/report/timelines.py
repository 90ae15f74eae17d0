"""Readings and predictions along a record, or down a file."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from nearfit.report.style import BLUE, DATA, INK, RED, date_axis, literal, new_figure, scatter
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.checking import Check, Drawn

_NO_TIME = "row of the table"


def timeline_figure(
    rows: Drawn, target: str, axis: tuple[str, bool], events: list[tuple[float, float]]
) -> Figure:
    """Draw actual against predicted, with the errors and any correction below.

    `axis` is its name, and whether it is of dates.
    """
    order = np.argsort(rows.places, kind="stable")
    order = order[~np.isnan(rows.places[order])]
    places = rows.places[order]
    answers = rows.answers.take(order)
    flags = rows.flags[order]
    corrections = rows.corrections[order]
    has_readings = bool(np.isfinite(answers.y).any())
    is_corrected = bool(np.nan_to_num(corrections).any())
    heights = [3] + [1] * (has_readings + is_corrected)
    figure = new_figure(10, 5 + is_corrected)
    axes = figure.subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    top = axes[0]
    bottom = axes[-1]
    if is_corrected:
        bottom.axhline(0, color=INK, linewidth=0.8)
        bottom.plot(places, corrections, color=BLUE, linewidth=0.9)
        bottom.set_ylabel("correction")
    if axis[0] != _NO_TIME:
        top.fill_between(
            places, answers.lower, answers.upper, color=BLUE, alpha=0.15, lw=0, label="interval"
        )
        top.plot(places, answers.predicted, color=BLUE, linewidth=0.9, label="predicted")
    else:  # Independent rows have no course to draw.
        scatter(top, places, answers.predicted, BLUE, "predicted")
    scatter(top, places, answers.y, INK if axis[0] != _NO_TIME else DATA, "actual")
    top.set_ylabel(literal(target))
    if has_readings:
        errors = answers.y - answers.predicted
        axes[1].axhline(0, color=INK, linewidth=0.8)
        scatter(axes[1], places[~flags], errors[~flags])
        scatter(axes[1], places[flags], errors[flags], RED, "flagged")
        axes[1].set_ylabel("actual - predicted")
    for ax in axes if events else []:
        shades = PolyCollection(
            [[(start, 0), (end, 0), (end, 1), (start, 1)] for start, end in events],
            transform=ax.get_xaxis_transform(),
            label="event" if ax is top else None,
        )
        shades.set(color=RED, alpha=0.15, linewidth=1.5, zorder=0.5)
        ax.add_collection(shades, autolim=False)
    bottom.set_xlabel(literal(axis[0]))
    if axis[1]:
        date_axis(bottom)
    figure.legend(loc="outside upper left", ncols=5, markerscale=2)
    figure.align_ylabels()
    return figure


def axis_name(time: str | None) -> str:
    """Name what a model's rows are drawn along."""
    return _NO_TIME if time is None else time


def check_figure(check: Check, time: str | None) -> Figure:
    """Draw a finished check, with its events shaded."""
    spans = [(event.start, event.end) for event in check.events]
    return timeline_figure(
        check.sample(), check.names[-1], (axis_name(time), check.is_dated), spans
    )


def causes_figure(check: Check) -> Figure:
    """Draw the flagged rows of the commonest causes."""
    blame = check.blame()[:MAX_LISTED]
    figure = new_figure(6, 0.9 + 0.35 * blame.size)
    ax = figure.subplots()
    bars = ax.barh(range(blame.size), blame, color=RED, height=0.65)
    ax.set_yticks(range(blame.size), [literal(name, 24) for name in blame.index])
    ax.bar_label(bars, fmt="{:,.0f}", padding=3)
    ax.set(xlabel="flagged rows", xmargin=0.15)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    return figure
