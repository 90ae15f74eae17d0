"""`nearfit smooth`."""

from typing import Annotated, Any

from typer import Option

from nearfit.cli import options as o
from nearfit.cli.estimators import make_estimator, parse_settings, parse_value


def smooth(
    file: o.File,
    x: o.Predictors = None,
    y: o.Target = None,
    span: Annotated[
        str | None, Option(metavar="S", help="The share of the rows in each window, or cv.")
    ] = None,
    bandwidth: Annotated[
        str | None, Option(metavar="T", help="A fixed radius instead (days, for dates), or cv.")
    ] = None,
    degree: Annotated[int | None, Option(metavar="D", help="Of the polynomials: 0 to 3.")] = None,
    robust: Annotated[bool, Option("--robust", help="Take weight from outliers.")] = False,
    by: o.By = None,
    weight: o.Weight = None,
    drop: o.Dropped = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    output: o.Output = None,
    plot: o.Plot = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Smooth by local regression; adds fitted, lower and upper.

    What you leave out is chosen from the data. The band is a confidence band for the curve.
    """
    from nearfit._jit import has_compiled
    from nearfit.cli.inputs import training_frame
    from nearfit.cli.outputs import outputs
    from nearfit.io.reader import read_table
    from nearfit.workbench.dataset import Roles, read_dataset
    from nearfit.workbench.fitting import unscored

    given = {"span": span, "bandwidth": bandwidth}
    parameters = {name: parse_value(text) for name, text in given.items() if text is not None}
    parameters |= {"degree": degree, "robust_iter": 3 * robust} | parse_settings(settings)
    estimator = make_estimator("local", parameters)
    reader = o.value_reader(sheet, encoding, decimal, day_first, header)
    with outputs([file], table=output, plot=plot) as out:
        table = read_table(file, reader.options)
        roles = Roles(y, x or [], by, weight, None, drop or [], category or [])
        data = read_dataset(training_frame(table, reader, roles, o.note), Roles(**roles.arguments))
        model = unscored(data, estimator)
        found = model.assess(data, level, "confidence")
        band = found.predicted, found.lower, found.upper
        for message in model.notes:
            o.note(message)
        o.note(_summary(model))

        if has_compiled():
            _compile_the_rest()
        out.draw_fit(model, data, level, "confidence")
        with out.table() as write:
            write(
                table,
                dict(zip(("fitted", "lower", "upper"), band, strict=True)),
                reader.numbers_read,
            )


def _compile_the_rest() -> None:
    # The first run pays for every kernel that smoothing can need, so that no later one does.
    import numpy as np

    from nearfit.local.estimator import LocalRegressor

    X = np.random.default_rng(0).random((150, 2))
    LocalRegressor(robust_iter=1).fit(X[:, :1], X[:, 1])
    LocalRegressor(span=0.5, degree=1).fit(X, X[:, 1]).predict(X[:1])


def _summary(model: Any) -> str:
    from nearfit._words import counted, listing

    group = model.groups[0]
    what = f"Smoothed {model.target!r} against {listing([c.name for c in group.columns])}"
    if model.by is not None:
        return f"{what}, in {counted(len(model.groups), 'group')} of {model.by!r}."
    fit = group.estimator
    extent = f"span {fit.span_:.3g}" if fit.span_ else f"bandwidth {fit.bandwidth_:.4g}"
    details = [f"degree {fit.degree_}", extent]
    if fit.span is fit.bandwidth is None:
        details[1] = f"median {extent}"
        details += [counted(fit.jumps_.size, "jump")] * (fit.jumps_.size > 0)
        details += [f"serial correlation {fit.correlation_:.2f}"] * (fit.correlation_ > 0)
    return f"{what}: {', '.join(details)}."
