"""Readings and predictions along a record, or down a file."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from nearfit._runtime.types import Bools, Floats
from nearfit.report.style import BLUE, DATA, INK, RED, date_axis, literal, new_figure, scatter
from nearfit.table.thresholds import MAX_LISTED
from nearfit.validation.scores import Assessment
from nearfit.workbench.checking import Check

_NO_TIME = "row of the table"


def timeline_figure(
    places: Floats,
    answers: Assessment,
    flags: Bools,
    target: str,
    axis: tuple[str, bool],
    events: list[tuple[float, float]],
) -> Figure:
    """Draw actual against predicted, with the errors below. `axis` is its name, and if dated."""
    order = np.argsort(places, kind="stable")
    places = places[order]
    answers = answers.take(order)
    flags = flags[order]
    figure = new_figure(10, 5)
    has_readings = bool(np.isfinite(answers.y).any())
    axes = figure.subplots(
        1 + has_readings, 1, sharex=True, squeeze=False, height_ratios=[3, 1][: 1 + has_readings]
    )[:, 0]
    top = axes[0]
    bottom = axes[-1]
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
        bottom.axhline(0, color=INK, linewidth=0.8)
        scatter(bottom, places[~flags], errors[~flags])
        scatter(bottom, places[flags], errors[flags], RED, "flagged")
        bottom.set_ylabel("actual - predicted")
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
    places, flags, assessment = check.sample()
    spans = [(event.start, event.end) for event in check.events]
    return timeline_figure(
        places, assessment, flags, check.names[-1], (axis_name(time), check.is_dated), spans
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
