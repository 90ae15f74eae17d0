"""`nearfit fit`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from nearfit.cli import options as o
from nearfit.cli.estimators import MODELS, make_estimator, parse_settings
from nearfit.cli.precompile import compile_ahead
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
    ignore: o.Ignored = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    plot: o.Plot = None,
    report: o.Report = None,
    as_json: o.Json = False,
    scheduler: o.Scheduler = None,
    missing: o.Missing = None,
    pivot: o.Pivot = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Train a model, and report its held-out error beside linear regression's."""
    if model == "piecewise" and o.one_target(y) != "none":
        compile_ahead()  # Before the slow imports.
    import nearfit
    from nearfit.cli.inputs import Source
    from nearfit.cli.outputs import outputs
    from nearfit.cli.remote import cells_on, fit_remotely
    from nearfit.io.parquet import is_parquet
    from nearfit.workbench.fitting import fit_table
    from nearfit.workbench.model import headline
    from nearfit.workbench.roles import Roles

    estimator = make_estimator(model, parse_settings(settings))
    notes = Notes()
    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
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
    if scheduler is not None and is_parquet(file):
        given = plot, report, by, group, where, pivot, time.lower() not in ("auto", "none")
        if any(given) or not isinstance(estimator, nearfit.PiecewiseSVR):
            raise ValueError(
                "A Parquet table on a cluster takes no --plot, --report, --by, --group, --time, "
                "--where, --pivot or --model."
            )
        return fit_remotely(scheduler, file, roles, estimator, output, as_json)
    with outputs([file], model=output, plot=plot, report=report) as out, cells_on(scheduler):
        table = source.training_table(roles, notes)
        with table.placing_errors():
            fitted, data = fit_table(table.frame, roles, estimator, level, source.parser)
        notes(*fitted.notes)
        assert fitted.validation is not None
        validation = replace(fitted.validation, method=o.as_flags(fitted.validation.method))
        signature = replace(fitted.signature, pivot=pivot)
        fitted = replace(fitted, signature=signature, notes=list(notes), validation=validation)

        def page() -> str:
            from nearfit.report.pages import fit_page, fit_title

            return fit_page(fitted, f"{fit_title(fitted)}, from {table.source}")

        if plot is not None:
            if not fitted.target:
                raise ValueError("With no target there is no fit to draw. Leave --plot out.")
            from nearfit.report.figures import training_figure

            out.draw(lambda: training_figure(fitted, data))
        out.publish(page)
        if output is not None:
            nearfit.save(fitted, out.paths["model"])
    if as_json:
        facts = {
            "model": fitted.method or "monitor",
            "target": fitted.target or None,
            "predictors": fitted.predictors,
        }
        sizes = {
            "rows": validation.trained_rows,
            "held_out_rows": validation.held_out_rows,
            "level": level,
        }
        named = {score.method.replace(" ", "_"): score for score in validation.scores[1:]}
        own = {name: score for name in ("held_out", "linear") for score in validation.scores[:1]}
        scores = {**own, **named, "notes": notes}
        print_json(
            {**facts, "time": fitted.time, "validation": validation.method, **sizes, **scores}
        )
    else:
        print(headline(fitted), validation.method, sep="\n")
        if validation.scores:
            print()
            print_scores(validation.scores, level)
    o.note("Nothing was saved; add -o MODEL to keep it." if output is None else f"Saved {output}.")
