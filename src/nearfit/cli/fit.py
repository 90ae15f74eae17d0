"""`nearfit fit`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from nearfit.cli import options as o
from nearfit.cli.estimators import MODELS, make_estimator, parse_settings
from nearfit.cli.scoring import Notes, print_json, print_scores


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
    time: o.Time = "auto",
    where: o.Where = None,
    group: o.Group = None,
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
    missing: o.Missing = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Train a model, and report its held-out error beside linear regression's."""
    import nearfit
    from nearfit.cli.inputs import remember_spellings
    from nearfit.cli.outputs import outputs
    from nearfit.cli.remote import cells_on, fit_remotely
    from nearfit.cli.training import training_frame, where_mask
    from nearfit.io.parquet import is_parquet
    from nearfit.io.reader import read_table
    from nearfit.workbench.dataset import Roles

    estimator, notes = make_estimator(model, parse_settings(settings)), Notes()
    reader = o.value_reader(sheet, encoding, decimal, day_first, header, missing)
    roles = Roles(
        o.one_target(y), x or [], by, weight, group, drop or [], category or [], time, missing or []
    )
    if scheduler is not None and is_parquet(file):
        given = plot, report, by, group, where, time not in ("auto", "none")
        if any(given) or not isinstance(estimator, nearfit.PiecewiseSVR):
            raise ValueError(
                "A Parquet table on a cluster takes no --plot, --report, --by, --group, --time, "
                "--where or --model."
            )
        return fit_remotely(scheduler, file, roles, estimator, output, as_json)
    with outputs([file], model=output, plot=plot, report=report) as out, cells_on(scheduler):
        table = read_table(file, reader.options)
        frame = training_frame(table, reader, roles, notes)
        roles = replace(roles, where=where_mask(table, reader, where))
        fitted = nearfit.fit(frame, **roles.arguments, model=estimator, level=level)
        notes(*fitted.notes)
        fitted.notes = list(notes)
        found: Any = fitted.validation
        found.method = o.as_flags(found.method)
        remember_spellings(fitted, table, reader)

        def page() -> str:
            from nearfit.report.pages import fit_page

            return fit_page(fitted, f"A model of {fitted.target}, from {table.source}")

        if plot is not None:
            out.draw_fit(fitted.groups, fitted.read(frame), level, "prediction")
        out.publish(page)
        if output is not None:
            nearfit.save(fitted, out.paths["model"])
    if as_json:
        facts = {"model": fitted.method, "target": fitted.target, "predictors": fitted.predictors}
        sizes = {"rows": found.trained_rows, "held_out_rows": found.held_out_rows, "level": level}
        scores = {"held_out": found.scores[0], "linear": found.scores[-1], "notes": notes}
        print_json({**facts, "time": fitted.time, "validation": found.method, **sizes, **scores})
    else:
        print(fitted, found.method, "", sep="\n")
        print_scores(found.scores, level)
    o.note("Nothing was saved; add -o MODEL to keep it." if output is None else f"Saved {output}.")
