"""The report of `fit`, `compare` and `check`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._atomic import replacing
from nearfit._typing import Bools
from nearfit._words import counted, shortened
from nearfit.piecewise.estimator import PiecewiseSVR
from nearfit.report import diagnostics
from nearfit.report.cells import cells_figure
from nearfit.report.curves import draw_agreement
from nearfit.report.effects import draw_effect, effects
from nearfit.report.figures import fit_figure
from nearfit.report.html import Page
from nearfit.report.panels import Panel, group_panels
from nearfit.report.scores import number, score_table
from nearfit.report.style import literal, new_figure, styled
from nearfit.workbench.holdout import Assessment, Score
from nearfit.workbench.model import Evidence, TableModel

_MOST_ROWS = 50


@dataclass(frozen=True)
class Findings:
    """All that a report shows."""

    title: str
    summary: str
    notes: list[str]
    scores: list[Score]
    model: TableModel
    evidence: Evidence
    flags: Bools
    level: float

    @property
    def found(self) -> Assessment:
        return self.evidence.found


def fit_page(model: TableModel, title: str) -> str:
    """Return the page of a fit."""
    evidence, own = model.evidence(), model.validation
    assert own is not None
    facts = model, evidence, evidence.found.flagged(own.level), own.level
    return render(Findings(title, f"{model} {own.method}", model.notes, own.scores, *facts))


def write_report(model: TableModel, path: str | os.PathLike[str], table: Any) -> None:
    """Write the page of a fit, or of a check of a table."""
    if table is None:
        page = fit_page(model, f"A model of {model.target}")
    else:
        data = model.read(table)
        found = model.assess(data)
        facts = [found.score(model.method)], model, Evidence.of(data, found), found.flagged(0.95)
        page = render(Findings(f"A check of {model.target}", str(model), [], *facts, 0.95))
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _small(draw: Callable[..., None], *arguments: Any) -> Figure:
    figure = new_figure(4.2, 3.3)
    draw(figure.subplots(), *arguments)
    return figure


def render(findings: Findings) -> str:
    """Return the page."""
    f, target = findings, findings.model.target
    page = Page(f.title)
    page.paragraph(f.summary)
    header, *rows = score_table(f.scores, f.level)
    page.table(header, rows)
    page.bullets(f.notes)
    with styled():
        if len(f.scores) > 2:
            page.picture(diagnostics.scores_figure(f.scores, target), "Each method's error")
        rows_seen = f.evidence.inputs, f.evidence.labels, f.found.y
        fits = group_panels(f.model.groups, *rows_seen, target, f.level, "prediction")
        page.section(
            "The fit and its band",
            f"About {100 * f.level:g}% of new readings should fall in the band.",
        )
        if fits and len(fits[0].axes) == 1:
            page.picture(fit_figure(fits), "The fitted curve and its band")
        else:
            figure = new_figure(9, 4.2)
            diagnostics.draw_band(figure.subplots(), f.found, f.flags, target, f.level)
            page.picture(figure, "Readings, predictions and intervals")
        _add_errors(page, f)
        if fits:
            largest = max(fits, key=lambda fit: fit.y.size)
            which = f" Shown for the largest group, {largest.label!r}." * (f.model.by is not None)
            _add_effects(page, largest, which)
            _add_cells(page, largest.estimator, target, which)
    _add_flagged(page, f)
    return str(page)


def _add_errors(page: Page, f: Findings) -> None:
    page.section("Errors", "A good fit follows the diagonal, and its residuals show no pattern.")
    found, target, order = f.found, f.model.target, f.evidence.rows
    agreement = _small(draw_agreement, found.predicted, found.y, target, "predicted")
    residuals = _small(diagnostics.draw_residuals, found, f.flags, target)
    by_row = _small(diagnostics.draw_residuals_in_order, found, f.flags, order)
    page.pictures(
        [
            (agreement, "Actual against predicted"),
            (residuals, "Residuals"),
            (by_row, "Residuals by row"),
        ]
    )


def _add_effects(page: Page, fit: Panel, which: str) -> None:
    curves = effects(fit)
    text = "How the prediction moves with one predictor while the others stay, strongest first."
    page.section("Each predictor's effect", text + which)
    values = np.concatenate([[0], *(effect.values for effect in curves)])
    slack = 0.06 * np.ptp(values) or 1

    def draw(ax: Axes, curve: Any) -> None:
        draw_effect(ax, fit, curve)
        ax.set_ylim(values.min() - slack, values.max() + slack)
        ax.set_ylabel(f"effect on {literal(fit.target, 24)}")

    page.pictures(
        (_small(draw, curve), f"The effect of {fit.axes[curve.columns[0]].name}")
        for curve in curves
    )


def _add_cells(page: Page, estimator: Any, target: str, which: str) -> None:
    if not isinstance(estimator, PiecewiseSVR):
        return
    cells: Any = estimator.cells_
    page.section(
        "The cells",
        f"The model has {counted(len(cells), 'cell')}, each with its own parameters.{which}",
    )
    relevance = np.asarray(estimator.relevance_)
    page.picture(cells_figure(estimator.fits_[0], cells, relevance, target), "The cells")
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
            for i, c in enumerate(cells[:12])
        ),
    )
    page.paragraph("The table lists the first 12." * (len(cells) > 12))


def _add_flagged(page: Page, f: Findings) -> None:
    rows = np.flatnonzero(f.flags)
    shown = rows[np.argsort(f.found.p_values[rows], kind="stable")][:_MOST_ROWS]
    more = f" The {_MOST_ROWS} most surprising are listed." * (rows.size > _MOST_ROWS)
    text = f"{counted(rows.size, 'row')} did not fit the model.{more}"
    page.section("Flagged rows", text if rows.size else "No reading is surprising enough to flag.")
    if rows.size:
        inputs, found = f.evidence.inputs.take(shown), f.found.take(shown)
        columns = [
            map(str, f.evidence.rows[shown]),
            map("{:.2g}".format, found.p_values),
            *(map(number, values) for values in (found.y, found.predicted)),
            *(map(_cell, inputs.shown(j, column)) for j, column in enumerate(inputs.data.T)),
        ]
        header = ["row", "p-value", f.model.target, "predicted", *f.model.predictors]
        page.table(header, zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).replace("T", " ")
    return number(value) if isinstance(value, float) else shortened(str(value), 80)
