"""The reports: of a fit, and of a check. Each opens with its verdict."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._runtime.atomic import replacing
from nearfit._runtime.messages import counted
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.monitor.findings import KINDS
from nearfit.report import diagnostics
from nearfit.report.cells import cells_figure
from nearfit.report.curves import draw_agreement
from nearfit.report.effects import draw_effect, effects
from nearfit.report.events import event_figure
from nearfit.report.figures import fit_figure
from nearfit.report.html import Page
from nearfit.report.panels import Panel, group_panels
from nearfit.report.scores import event_rows, number, score_table
from nearfit.report.style import new_figure, styled
from nearfit.report.timelines import axis_of, causes_figure, check_figure, spans_of, timeline_figure
from nearfit.table.effects import Effect
from nearfit.table.thresholds import MAX_LISTED
from nearfit.timeseries.journal import fields
from nearfit.validation.scores import Assessment
from nearfit.workbench.checking import Check, Drawn
from nearfit.workbench.model import TableModel, check_table, headline
from nearfit.workbench.summary import Evidence, Validation, evidence_of
from nearfit.workbench.verdicts import SYMPTOMS, event_table

_MAX_EVENTS = 50  # A page has room for more than a terminal.


def write_report(model: TableModel, path: str | os.PathLike[str], table: Any) -> None:
    """Write the page of a fit, or of a check of a table."""
    if table is None:
        page = fit_page(model, fit_title(model))
    else:
        check = check_table(model, table, keeps_tags=True)[1]
        page = check_page(model, check, f"A check of {model.target or 'the tags'}", check.notes())
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def check_page(model: TableModel, check: Check, title: str, notes: list[str]) -> str:
    """Return the page of a finished check."""
    page = Page(title)
    page.verdict(check.verdict())
    events = check.events()
    rows = check.sample().in_order()
    with styled():
        if len(events):
            _add_events(page, events)
            page.picture(
                causes_figure(model.signature, check.logs, rows.places), "The events, by cause"
            )
            _add_causes(page, check, rows)
        if check.groups[0].predicts:
            page.section("Actual against predicted")
            page.picture(check_figure(check), "Actual against predicted, and the events")
    page.section("The model", headline(model))
    page.bullets(notes)
    return str(page)


def _add_events(page: Page, events: pd.DataFrame) -> None:
    more = f" The {_MAX_EVENTS} longest are listed." * (len(events) > _MAX_EVENTS)
    page.section("Events", f"Size is the mean deviation, in standard deviations.{more}")
    header, *rows = event_rows(events, _MAX_EVENTS)
    page.table(header, rows)


def _add_causes(page: Page, check: Check, rows: Drawn) -> None:
    signature = check.signature
    found = [
        (owner, event)
        for owner, group in enumerate(check.groups)
        for event in (check.logs[group.label].events if group.label in check.logs else [])
    ]
    more = f" The {MAX_LISTED} longest events are drawn." * (len(found) > MAX_LISTED)
    page.section("Causes", f"Each blamed column, beside what the others expected of it.{more}")
    longest = sorted(found, key=lambda pair: -pair[1]["rows"].sum())[:MAX_LISTED]
    for owner, event in sorted(longest, key=lambda pair: pair[1]["start"]):
        group = check.groups[owner]
        name = signature.causes[int(event["cause"])]
        title = (
            f"{group.label}: " * bool(signature.by)
            + f"{name} {SYMPTOMS[KINDS[event['rows'].argmax()]]}"
        )
        own = rows.take(rows.owners == owner)
        page.picture(event_figure(own, group, event, name, title, axis_of(signature)), title)


def fit_title(model: TableModel) -> str:
    """Name a fit's page."""
    return f"A model of {model.target}" if model.target else "A monitor"


def _monitor_page(model: TableModel, page: Page) -> str:
    page.verdict(headline(model))
    logs = {group.label: group.watch.log for group in model.groups if group.watch}
    if len(events := event_table(model.signature, logs)):
        _add_events(page, events)
        with styled():
            figure = causes_figure(model.signature, logs, np.empty(0))
            page.picture(figure, "The events, by cause")
    if model.notes:
        page.section("The columns")
        page.bullets(model.notes)
    return str(page)


def _fit_verdict(model: TableModel, validation: Validation) -> str:
    best = validation.scores[0]
    linear = next((s for s in validation.scores if s.method == "linear"), None)
    if best.rmse is None:
        return validation.method
    rows = "later rows" if model.time else "rows that it has not seen"
    text = f"On {rows}, {model.target} is predicted with a typical error of {number(best.rmse)}"
    if linear is not None and linear is not best and linear.rmse:
        text += f", against {number(linear.rmse)} for linear regression"
    return f"{text}; the {validation.level:.0%} intervals held {best.coverage:.0%} of the readings."


def fit_page(model: TableModel, title: str) -> str:
    """Return the page of a fit."""
    page = Page(title)
    if not model.groups[0].predicts:
        return _monitor_page(model, page)
    evidence = evidence_of(model.validation)
    validation = model.validation
    assert validation is not None
    page.verdict(_fit_verdict(model, validation))
    page.paragraph(f"{headline(model)} {validation.method}")
    header, *rows = score_table(validation.scores, validation.level)
    page.table(header, rows)
    panels = group_panels(
        model.groups, evidence.dataset(model.target), validation.level, "prediction"
    )
    with styled():
        if len(validation.scores) > 2:
            page.picture(
                diagnostics.scores_figure(validation.scores, model.target), "Each method's error"
            )
        _add_updates(page, model, validation.level)
        if validation.held_out_rows:
            _add_errors(page, model, evidence, panels)
        if panels:
            largest = max(panels, key=lambda panel: panel.y.size)
            which = f" Shown for the largest group, {largest.label!r}." * (model.by is not None)
            _add_effects(
                page, largest, " Each is the effect once it has settled." * bool(model.time) + which
            )
        if model.notes:
            page.section("The columns")
            page.bullets(model.notes)
        if panels and isinstance(largest.group.estimator, PiecewiseSVR):
            _add_cells(page, largest.group.estimator, model.target, which)
    return str(page)


def _small(draw: Callable[..., None], *arguments: Any) -> Figure:
    figure = new_figure(4.2, 3.3)
    draw(figure.subplots(), *arguments)
    return figure


def _add_updates(page: Page, model: TableModel, level: float) -> None:
    groups = [
        (g, g.record, g.watch) for g in model.groups if g.record and g.watch and g.watch.log.seen
    ]
    for group, record, watch in groups[:MAX_LISTED]:
        entries = fields(record.now.journal)
        entries = entries[~np.isnan(entries["predicted"])]
        predicted = entries["predicted"]
        distribution = record.about(
            entries["value"], predicted, entries["sd"], entries["is_informed"] == 1
        )
        lower, upper = distribution.interval(level).T
        answers = Assessment(entries["y"], predicted, lower, upper, entries["p_value"])
        rows = Drawn(
            entries["time"],
            answers,
            ~np.isnan(entries["cause"][:, 0]),
            predicted - entries["value"],
        )
        page.section(
            "Since training" + f": {group.label}" * (model.by is not None),
            f"The latest {counted(predicted.size, 'row')} of the updates. The correction now adds "
            f"{number(record.latest_correction)} to {model.target}.",
        )
        spans = spans_of([watch.log])
        page.picture(
            timeline_figure(rows, model.target, axis_of(model.signature), spans),
            "The correction over time",
        )


def _add_errors(page: Page, model: TableModel, evidence: Evidence, panels: list[Panel]) -> None:
    answers = evidence.answers
    target = model.target
    page.section("Actual against predicted", "Each prediction was made without its own row.")
    if model.time is not None:
        times = (
            evidence.times
            if model.signature.clock and evidence.times is not None
            else evidence.rows
        )
        corrections = times * np.nan if evidence.corrections is None else evidence.corrections
        rows = Drawn(1.0 * times, answers, np.zeros(times.size, bool), corrections)
        page.picture(
            timeline_figure(rows, target, axis_of(model.signature), []),
            "Actual against predicted, over time",
        )
        page.paragraph(
            "The correction is what updating with each reading would have added."
            * bool(np.nan_to_num(corrections).any())
        )
    elif panels and len(model.predictors) == 1:
        page.picture(fit_figure(panels), "The fitted curve and its band")
    agreement = _small(draw_agreement, answers.predicted, answers.y, target, "predicted")
    residuals = _small(diagnostics.draw_residuals, answers, target)
    by_row = _small(diagnostics.draw_residuals_in_order, answers, evidence.rows)
    names = "Actual against predicted", "Residuals", "Residuals by row"
    page.pictures(zip((agreement, residuals, by_row), names, strict=True))
    worst = np.argsort(answers.p_values, kind="stable")[:MAX_LISTED]
    worst = worst[answers.p_values[worst] < 1 / answers.y.size]
    if worst.size:
        page.paragraph("These readings fit least, and may be worth a look.")
        cells = zip(evidence.rows[worst], answers.y[worst], answers.predicted[worst], strict=True)
        page.table(
            ["row", target, "predicted"], ([str(i), number(y), number(f)] for i, y, f in cells)
        )


def _add_effects(page: Page, panel: Panel, remark: str) -> None:
    ranked = effects(panel)
    text = "How the prediction moves with a predictor, among rows that occur; the strongest first."
    page.section("Each predictor's effect", text + remark)
    values = np.concatenate([[0], *(e.values for e in ranked if not e.is_spectrum)])
    slack = 0.06 * np.ptp(values) or 1

    def draw(ax: Axes, effect: Effect) -> None:
        draw_effect(ax, panel, effect)
        if not effect.is_spectrum:
            ax.set_ylim(values.min() - slack, values.max() + slack)
        ax.set_title(f"importance {number(effect.importance)}")

    names = [axis.name for axis in panel.axes]
    along = "The importance along the spectrum"
    titles = [along if e.is_spectrum else f"The effect of {names[e.columns[0]]}" for e in ranked]
    page.pictures((_small(draw, e), title) for e, title in zip(ranked, titles, strict=True))


def _add_cells(page: Page, estimator: Any, target: str, which: str) -> None:
    cells = estimator.cells_
    shares = ", ".join(f"{name} {share:.0%}" for name, share in estimator.views_.items())
    page.section(
        "Inside the model",
        f"It blends these views of the table: {shares}. The view on y has "
        f"{counted(len(cells), 'cell')}, each with its own parameters.{which}",
    )
    page.picture(cells_figure(estimator.fits_[0], cells, estimator.relevance_, target), "The cells")
    page.table(
        ["cell", "rows", "support vectors", "loss", "C", "gamma", "held-out error"],
        (
            [
                str(i),
                f"{c.rows:,}",
                f"{c.support_vectors:,}",
                c.loss,
                *map(number, (c.C, c.gamma, c.validation_error)),
            ]
            for i, c in enumerate(cells[:MAX_LISTED])
        ),
    )
    page.paragraph(f"The table lists the first {MAX_LISTED}." * (len(cells) > MAX_LISTED))
