"""`nearfit compare`."""

import sys
import time
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from nearfit.cli import options as o
from nearfit.cli.estimators import MODELS, make_estimator, parse_settings
from nearfit.cli.scoring import Notes, print_json, print_scores


def compare(
    file: o.File,
    y: o.Target = None,
    x: o.Predictors = None,
    rows: Annotated[
        int, Option(min=10, help="Sample a longer table down to this many rows.")
    ] = 5000,
    group: o.Group = None,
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
    from nearfit.cli.inputs import training_frame
    from nearfit.cli.outputs import outputs
    from nearfit.io.reader import read_table
    from nearfit.io.table import Table
    from nearfit.workbench.dataset import Roles, read_dataset
    from nearfit.workbench.fitting import unscored, validation_of

    estimators, notes = _estimators(parse_settings(settings)), Notes()
    reader = o.value_reader(sheet, encoding, decimal, day_first, header)
    with outputs([file], table=output, plot=plot, report=report) as out:
        table = read_table(file, reader.options)
        roles = Roles(y, x or [], by, weight, group, drop or [], category or [])
        frame = training_frame(table, reader, roles, notes)
        data = read_dataset(frame, Roles(**roles.arguments))
        if len(table) > rows:
            notes(f"Comparing on {rows:,} of the {len(table):,} rows; --rows changes that.")
            data = data.take(sample_rows(len(table), rows))
        notes(*unscored(data, estimators["linear"]).notes)
        scores, seconds, assessments = _race(data, estimators, level, notes)
        best = next(score.method for score in scores if score.method != "linear")
        validation = validation_of(data, assessments[best], scores, level)
        results = [asdict(score) | {"seconds": seconds[score.method]} for score in scores]

        def picture() -> Any:
            from nearfit.report.diagnostics import scores_figure

            return scores_figure(scores, data.target)

        def page() -> str:
            from nearfit.report.pages import fit_page

            model = unscored(data, estimators[best])
            model.validation, model.notes = validation, list(notes)
            return fit_page(model, f"Methods for {data.target}, from {table.source}")

        out.draw(picture)
        out.publish(page)
        if output is not None or not (as_json or sys.stdout.isatty()):
            with out.table() as write:
                write(Table.from_frame(pd.DataFrame(results)), {}, {})
        elif not as_json:
            print_scores(scores, level)
    if as_json:
        print_json({"target": data.target, "level": level, "methods": results, "notes": notes})
    o.note(f"{validation.method} Best: {scores[0].method}.")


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
) -> tuple[list[Any], dict[str, float], dict[str, Any]]:
    from nearfit._progress import progress
    from nearfit._threads import threads
    from nearfit.workbench.holdout import cross_validate, deal

    splits, seconds, assessments = deal(data), {}, {}
    for name, estimator in estimators.items():
        start = time.perf_counter()
        try:
            with threads(estimator.n_jobs), progress(name, sys.stderr.isatty()):
                found = cross_validate(data, splits, estimator, level)
        except ValueError as refusal:
            notes(f"Skipped {name}: {refusal}")
            continue
        if found.answered.any():
            assessments[name], seconds[name] = found, round(time.perf_counter() - start, 2)
    if len(assessments) < 2:
        raise ValueError("There are too few distinct rows to hold any out. Give a longer table.")
    scores = [found.score(name, data.weights) for name, found in assessments.items()]
    return sorted(scores, key=lambda score: score.rmse or 0), seconds, assessments
