"""The report of `fit`, `compare` and `check`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._typing import Bools
from nearfit.io.table import Table, counted, shortened
from nearfit.piecewise.estimator import PiecewiseSVR
from nearfit.report import diagnostics
from nearfit.report.cells import cells_figure
from nearfit.report.curves import draw_agreement
from nearfit.report.effects import draw_effect, effects
from nearfit.report.figures import fit_figure
from nearfit.report.fits import Fit
from nearfit.report.html import Page
from nearfit.report.scores import number, score_table
from nearfit.report.style import literal, new_figure, styled
from nearfit.report.tables import table_fits
from nearfit.workbench.holdout import Assessment
from nearfit.workbench.model import GroupModel, Inputs, TableModel

_MOST_ROWS = 50


@dataclass(frozen=True)
class Findings:
    """All that a report shows."""

    title: str
    summary: str
    notes: list[str]
    scores: list[dict[str, Any]]
    table: Table
    model: TableModel
    inputs: Inputs
    found: Assessment
    flags: Bools
    level: float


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
        fits = table_fits(f.model, f.inputs, f.found.y, f.level, "prediction")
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
            group = next(g for g in f.model.groups if g.label == largest.label)
            _add_cells(page, group, target, which)
    _add_flagged(page, f)
    return str(page)


def _add_errors(page: Page, f: Findings) -> None:
    page.section("Errors", "A good fit follows the diagonal, and its residuals show no pattern.")
    found, target, order = f.found, f.model.target, f.table.cells.index.to_numpy()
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


def _add_effects(page: Page, fit: Fit, which: str) -> None:
    curves = effects(fit)
    text = "How the prediction moves with one predictor while the others stay, strongest first."
    page.section("Each predictor's effect", text + which)
    values = np.concatenate([[0], *(effect for _, _, effect in curves)])
    slack = 0.06 * np.ptp(values) or 1

    def draw(ax: Axes, curve: Any) -> None:
        draw_effect(ax, *curve)
        ax.set_ylim(values.min() - slack, values.max() + slack)
        ax.set_ylabel(f"effect on {literal(fit.target, 24)}")

    page.pictures((_small(draw, curve), f"The effect of {curve[0].name}") for curve in curves)


def _add_cells(page: Page, group: GroupModel, target: str, which: str) -> None:
    if not isinstance(group.estimator, PiecewiseSVR):
        return
    cells = group.estimator.cells_
    page.section(
        "The cells",
        f"The model has {counted(len(cells), 'cell')}, each with its own parameters.{which}",
    )
    names = group.feature_names
    is_date = group.columns[0].kind == "date"
    page.picture(
        cells_figure(group.estimator._fitted[0], names, target, is_date=is_date), "The cells"
    )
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
        page.table(
            ["row", "p-value", "predicted", *f.table.names],
            (
                [
                    str(f.table.cells.index[i]),
                    f"{f.found.p_values[i]:.2g}",
                    number(f.found.predicted[i]),
                    *(shortened(str(cell), 80) for cell in f.table.cells.iloc[i].astype(object)),
                ]
                for i in shown
            ),
        )
