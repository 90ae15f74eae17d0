"""`nearfit fit`."""

import sys
from typing import Annotated, Any

from typer import Option

from nearfit.cli import options as o
from nearfit.cli.estimators import MODELS, make_estimator, parse_settings
from nearfit.cli.scoring import (
    Notes,
    held_out_sentence,
    print_json,
    print_scores,
    training_sentence,
)


def fit(
    file: o.File,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None,
    y: o.Target = None,
    x: o.Predictors = None,
    model: Annotated[
        str,
        Option(
            metavar="NAME", help=f"One of {', '.join(MODELS)}.", autocompletion=lambda: list(MODELS)
        ),
    ] = "piecewise",
    by: o.By = None,
    weight: o.Weight = None,
    drop: o.Dropped = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    plot: o.Plot = None,
    report: o.Report = None,
    as_json: o.Json = False,
    scheduler: o.Scheduler = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Train a model, and report its held-out error beside linear regression's."""
    from nearfit._progress import progress
    from nearfit.cli.outputs import outputs
    from nearfit.cli.remote import cells_on, fit_remotely
    from nearfit.io.parquet import is_parquet
    from nearfit.io.reader import read_table
    from nearfit.io.table import counted
    from nearfit.storage.models import save
    from nearfit.workbench.dataset import Roles, read_dataset
    from nearfit.workbench.holdout import Linear, cross_validate, deal_folds
    from nearfit.workbench.model import Inputs, fit_table, usable_rows

    estimator, notes = make_estimator(model, parse_settings(settings)), Notes()
    name = type(estimator).__name__
    reader = o.value_reader(sheet, encoding, decimal, day_first, header)
    roles = Roles(y, x or [], by, weight, drop or [], category or [])
    if scheduler is not None and is_parquet(file):
        if plot or report or by or name != "PiecewiseSVR":
            raise ValueError(
                "A Parquet table on a cluster takes no --plot, --report, --by or --model."
            )
        return fit_remotely(scheduler, file, roles, estimator, output, as_json)
    with outputs([file], model=output, plot=plot, report=report) as out, cells_on(scheduler):
        table = read_table(file, reader.options)
        data = read_dataset(table, roles, reader, notes)
        fitted, inputs = fit_table(data, estimator, notes), Inputs.of(data)
        folds = deal_folds(data)
        with progress("Held-out error", sys.stderr.isatty()) as show:
            found = cross_validate(data, folds, estimator.set_params(verbose=False), level, show)
        floor = cross_validate(data, folds, Linear(), level)
        scores = [
            {"method": m} | a.scores(data.weights) for m, a in ((name, found), ("linear", floor))
        ]
        names, rows = [p.name for p in data.predictors], int(usable_rows(data)[0].sum())
        groups = "" if by is None else f" in {counted(len(fitted.groups), 'group')} of {data.by!r}"
        summary = training_sentence(name, data.target, names, counted(rows, "row") + groups)
        sentence = held_out_sentence(data, found)

        def page() -> str:
            from nearfit.report.pages import Findings, render

            title = f"A model of {data.target}, from {table.source}"
            evidence = table, fitted, inputs, found, found.flagged(level), level
            return render(Findings(title, f"{summary} {sentence}", notes, scores, *evidence))

        out.draw_fit(fitted, inputs, data.y, level, "prediction")
        out.publish(page)
        if output is not None:
            save(fitted, out.paths["model"])
    if as_json:
        facts: dict[str, Any] = {"model": name, "target": data.target, "predictors": names}
        facts |= {"rows": rows, "held_out_rows": int(found.answered.sum()), "level": level}
        print_json(facts | {"held_out": scores[0], "linear": scores[1], "notes": notes})
    else:
        print(summary, sentence, "", sep="\n")
        print_scores(scores, level)
    o.note("Nothing was saved; add -o MODEL to keep it." if output is None else f"Saved {output}.")
