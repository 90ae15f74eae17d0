"""An event's blamed tag, beside what the other columns expected of it."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.monitor.findings import DRIFT, TARGET
from nearfit.report.style import BLUE, INK, RED, date_axis, literal, new_figure
from nearfit.report.timelines import shade
from nearfit.workbench.checking import Drawn
from nearfit.workbench.parts import GroupModel


def event_figure(
    rows: Drawn, group: GroupModel, event: np.void, name: str, title: str, axis: tuple[str, bool]
) -> Figure:
    """Draw one event of a unit, whose `rows` these are, in order."""
    assert rows.tags is not None
    start, end, cause = event["start"], event["end"], int(event["cause"])
    first, last = np.searchsorted(rows.places, [start, end])
    margin = max((last - first) // 2, MIN_SAMPLE)
    near = slice(max(first - margin, 0), last + margin)
    places = rows.places[near]
    figure = new_figure(10, 2.6)
    ax = figure.subplots()
    expected: Floats | None
    if cause == TARGET:
        answers = rows.answers.take(near)
        values = answers.y
        expected = np.stack([answers.predicted, answers.lower, answers.upper])
        if event["rows"].argmax() == DRIFT:  # That is judged without the correction.
            expected[:] = answers.predicted - np.nan_to_num(rows.corrections[near])
    else:
        tags = rows.tags.copy()
        if group.record or group.log:
            held = np.flatnonzero(group.course.sampling.holds)
            tags[:, held] = pd.DataFrame(tags[:, held]).ffill()
        values = tags[near, cause]
        expected = group.monitor.expected(tags[near], cause)
        if labels := group.monitor.levels[cause] if group.monitor.levels else []:
            expected = None
            ax.set_yticks(
                range(-1, len(labels)), ["(new)", *(literal(text, 16) for text in labels)]
            )
    if expected is not None:
        is_known = np.isfinite(expected).all(axis=0)
        mean, low, high = expected[:, is_known]
        ax.fill_between(places[is_known], low, high, color=BLUE, alpha=0.15, lw=0)
        ax.plot(places[is_known], mean, color=BLUE, linewidth=0.9, label="expected")
    ax.plot(places, values, ".", color=INK, markersize=3, label="actual")
    shade(ax, [(start, end)], RED, "event")
    ax.set(xlabel=literal(axis[0]), ylabel=literal(name, 24), title=literal(title, 70))
    if axis[1]:
        date_axis(ax)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, markerscale=2)
    return figure
