"""`nearfit compare`."""

import sys
from dataclasses import asdict, replace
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
    time: o.Time = "auto",
    where: o.Where = None,
    group: o.Group = None,
    by: o.By = None,
    weight: o.Weight = None,
    ignore: o.Ignored = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    output: o.Output = None,
    plot: o.Plot = None,
    report: o.Report = None,
    as_json: o.Json = False,
    missing: o.Missing = None,
    pivot: o.Pivot = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Cross-validate every method on the same folds, with linear regression as the baseline."""
    import numpy as np
    import pandas as pd

    from nearfit._stats.sampling import sample_rows
    from nearfit.cli.inputs import Source
    from nearfit.cli.outputs import outputs
    from nearfit.io.table import Table
    from nearfit.workbench.fitting import finished
    from nearfit.workbench.race import race
    from nearfit.workbench.reading import read_dataset
    from nearfit.workbench.roles import Roles

    estimators = _estimators(parse_settings(settings))
    notes = Notes()
    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    with outputs([file], table=output, plot=plot, report=report) as out:
        roles = Roles(
            o.one_target(y),
            x or [],
            by or [],
            weight,
            group,
            ignore or [],
            category or [],
            time,
            missing or [],
            where,
        )
        table = source.training_table(roles, notes)
        with table.placing_errors():
            data = read_dataset(table.frame, roles, source.parser)
        notes(*data.notes)
        if len(table) > rows:  # A record keeps its last rows, which follow each other.
            notes(f"Comparing on {rows:,} of the {len(table):,} rows; --rows changes that.")
            latest = None if data.times is None else np.argsort(data.times, kind="stable")[-rows:]
            data = data.take(sample_rows(len(table), rows) if latest is None else np.sort(latest))
        trials = race(data, estimators, level, notes)
        if len(trials) < 2:
            raise ValueError(
                "There are too few distinct rows to hold any out. Give a longer table."
            )
        scores = [trial.answers.score(name, data.weights) for name, (trial, _) in trials.items()]
        scores.sort(key=lambda score: score.rmse or 0)
        best = next(score.method for score in scores if score.method != "linear")
        method = o.as_flags(trials[best][0].method)
        results = [
            asdict(score) | {"seconds": round(trials[score.method][1], 2)} for score in scores
        ]

        def picture() -> Any:
            from nearfit.report.diagnostics import scores_figure

            return scores_figure(scores, data.target)

        def page() -> str:
            from nearfit.report.pages import fit_page

            model: Any = finished(roles, estimators[best], trials[best][0], level)
            model = replace(
                model,
                notes=list(dict.fromkeys([*notes, *map(o.as_flags, model.notes)])),
                validation=replace(model.validation, scores=scores, method=method),
            )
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
    o.note(f"{method} Best: {scores[0].method}.")


def _estimators(parameters: dict[str, Any]) -> dict[str, Any]:
    # Each setting goes to the methods that have it.
    known = {name: make_estimator(name, {}).get_params() for name in MODELS}
    for parameter in parameters:
        if not any(parameter in params for params in known.values()):
            raise ValueError(f"No method has a parameter {parameter!r}. See docs/api.md.")
    return {
        name: make_estimator(name, {k: v for k, v in parameters.items() if k in params})
        for name, params in known.items()
    }
