"""`nearfit compare`."""

import sys
import time
from typing import Annotated, Any

from typer import Option

from nearfit.cli import options as o
from nearfit.cli.estimators import MODELS, make_estimator, parse_settings
from nearfit.cli.scoring import Notes, held_out_sentence, print_json, print_scores


def compare(
    file: o.File,
    y: o.Target = None,
    x: o.Predictors = None,
    rows: Annotated[
        int, Option(min=10, help="Sample a longer table down to this many rows.")
    ] = 5000,
    by: o.By = None,
    weight: o.Weight = None,
    drop: o.Dropped = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    output: o.Output = None,
    plot: o.Plot = None,
    report: o.Report = None,
    as_json: o.Json = False,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Cross-validate every method on the same folds, with linear regression as the floor."""
    import pandas as pd

    from nearfit._rows import sample_rows
    from nearfit.cli.outputs import outputs
    from nearfit.io.reader import read_table
    from nearfit.io.table import Table
    from nearfit.workbench.dataset import Roles, read_dataset
    from nearfit.workbench.holdout import Linear
    from nearfit.workbench.model import Inputs, fit_table

    estimators, notes = _estimators(parse_settings(settings)), Notes()
    reader = o.value_reader(sheet, encoding, decimal, day_first, header)
    with outputs([file], table=output, plot=plot, report=report) as out:
        table = read_table(file, reader.options)
        roles = Roles(y, x or [], by, weight, drop or [], category or [])
        data = read_dataset(table, roles, reader, notes)
        if len(table) > rows:
            notes(f"Comparing on {rows:,} of the {len(table):,} rows; --rows changes that.")
            sample = sample_rows(len(table), rows)
            table, data = table.take(sample), data.take(sample)
        fit_table(data, Linear(), notes)  # Reports on gaps and categories.
        scores, assessments = _race(data, estimators | {"linear": Linear()}, level, notes)
        best = next(score["method"] for score in scores if score["method"] != "linear")
        found, sentence = assessments[best], held_out_sentence(data, assessments[best])

        def picture() -> Any:
            from nearfit.report.diagnostics import scores_figure

            return scores_figure(scores, data.target)

        def page() -> str:
            from nearfit.report.pages import Findings, render

            title = f"Methods for {data.target}, from {table.source}"
            summary = f"{sentence} The pictures below the scores show {best}."
            model = fit_table(data, estimators[best], notes)
            evidence = table, model, Inputs.of(data), found, found.flagged(level), level
            return render(Findings(title, summary, notes, scores, *evidence))

        out.draw(picture)
        out.publish(page)
        if output is not None or not (as_json or sys.stdout.isatty()):
            with out.table() as write:
                write(Table.from_frame(pd.DataFrame(scores)), {}, {})
        elif not as_json:
            print_scores(scores, level)
    if as_json:
        print_json({"target": data.target, "level": level, "methods": scores, "notes": notes})
    o.note(f"{sentence} Best: {scores[0]['method']}.")


def _estimators(parameters: dict[str, Any]) -> dict[str, Any]:
    # Each setting goes to the methods that have it.
    known = {name: make_estimator(name, {}).get_params() for name in MODELS}
    for parameter in parameters:
        if not any(parameter in own for own in known.values()):
            raise ValueError(f"No method has a parameter {parameter!r}. See docs/api.md.")
    return {
        name: make_estimator(
            name, {k: v for k, v in parameters.items() if k in own} | {"verbose": 0}
        )
        for name, own in known.items()
    }


def _race(
    data: Any, estimators: dict[str, Any], level: float, notes: Notes
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    from nearfit._progress import progress
    from nearfit.workbench.holdout import cross_validate, deal_folds

    folds, scores, assessments = deal_folds(data), [], {}
    for name, estimator in estimators.items():
        start = time.perf_counter()
        try:
            with progress(name, sys.stderr.isatty()) as show:
                assessments[name] = found = cross_validate(data, folds, estimator, level, show)
        except ValueError as refusal:
            notes(f"Skipped {name}: {refusal}")
            continue
        if found.answered.any():
            seconds = round(time.perf_counter() - start, 2)
            scores.append({"method": name} | found.scores(data.weights) | {"seconds": seconds})
    if len(scores) < 2:
        raise ValueError("There are too few distinct rows to hold any out. Give a longer table.")
    return sorted(scores, key=lambda score: score["rmse"]), assessments
