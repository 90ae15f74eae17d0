"""Readings and predictions along a record, or down a file."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from nearfit._runtime.types import Floats
from nearfit.monitor.events import EventLog
from nearfit.report.style import BLUE, DATA, INK, RED, date_axis, literal, new_figure, scatter
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.checking import Check, Drawn
from nearfit.workbench.signature import Signature

_NO_TIME = "row of the table"


def timeline_figure(
    rows: Drawn, target: str, axis: tuple[str, bool], events: list[tuple[float, float]]
) -> Figure:
    """Draw actual against predicted, with the errors and any correction below.

    `axis` is its name, and whether it is of dates.
    """
    places, answers, flags, corrections, *_ = rows.in_order()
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
        axes[1].set_ylabel("error")
    for ax in axes if events else []:
        shade(ax, events, RED, "event" if ax is top else None)
    bottom.set_xlabel(literal(axis[0]))
    if axis[1]:
        date_axis(bottom)
    figure.legend(loc="outside upper left", ncols=5, markerscale=2)
    figure.align_ylabels()
    return figure


def shade(ax: Axes, spans: list[tuple[float, float]], color: str, label: str | None) -> None:
    """Shade stretches of the x axis; even the shortest shows."""
    shades = PolyCollection(
        [[(start, 0), (end, 0), (end, 1), (start, 1)] for start, end in spans],
        transform=ax.get_xaxis_transform(),
        label=label,
    )
    shades.set(color=color, alpha=0.15, linewidth=1.5, zorder=0.5)
    ax.add_collection(shades, autolim=False)


def axis_of(signature: Signature) -> tuple[str, bool]:
    """Name what a model's rows are drawn along, and say whether it is dates."""
    if signature.clock is None:
        return "row" if signature.is_record else _NO_TIME, False
    return signature.clock.name, signature.clock.kind == "date"


def spans_of(logs: Iterable[EventLog]) -> list[tuple[float, float]]:
    """Return the start and end of each event."""
    return [(event["start"], event["end"]) for log in logs for event in log.events]


def check_figure(check: Check) -> Figure:
    """Draw a finished check: the target with the events shaded, or without one the events."""
    signature = check.signature
    if not check.groups[0].predicts:
        return causes_figure(signature, check.logs, check.sample().places)
    spans = spans_of(check.logs.values())
    return timeline_figure(check.sample(), signature.target.name, axis_of(signature), spans)


def causes_figure(signature: Signature, logs: dict[str, EventLog], places: Floats) -> Figure:
    """Draw when each of the commonest causes was at fault, on an axis that spans the `places`."""
    lanes: dict[str, np.ndarray] = {}
    for label, log in logs.items():
        for cause in np.unique(log.events["cause"]):
            name = f"{label}: " * bool(label) + signature.causes[int(cause)]
            lanes[name] = log.events[log.events["cause"] == cause]
    names = sorted(lanes, key=lambda name: -lanes[name]["rows"].sum())[:MAX_LISTED]
    figure = new_figure(10, 1 + 0.3 * max(len(names), 1))
    ax = figure.subplots()
    for lane, events in enumerate(map(lanes.__getitem__, names)):
        bars = list(zip(events["start"], events["end"] - events["start"], strict=True))
        ax.broken_barh(bars, (lane - 0.3, 0.6), color=RED, linewidth=1.5)
    extent = np.fmin.reduce(places, initial=np.nan), np.fmax.reduce(places, initial=np.nan)
    ax.plot(extent, [0, 0], alpha=0)
    ax.set_yticks(range(len(names) or 1), [literal(name, 24) for name in names] or ["no event"])
    ax.set(xlabel=literal(axis_of(signature)[0]), ylim=(max(len(names), 1) - 0.5, -0.5))
    if axis_of(signature)[1]:
        date_axis(ax)
    return figure
