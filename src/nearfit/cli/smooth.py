"""`nearfit smooth`."""

from typing import Annotated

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
    family: Annotated[
        str | None, Option(metavar="NAME", help="gaussian, binomial or poisson. Default: from y.")
    ] = None,
    period: Annotated[
        float | None, Option(metavar="P", help="x wraps around after this, such as 360 or 24.")
    ] = None,
    by: o.By = None,
    weight: o.Weight = None,
    drop: o.Dropped = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    output: o.Output = None,
    plot: o.Plot = None,
    missing: o.Missing = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Smooth by local regression; adds fitted, lower and upper.

    What you leave out is chosen from the data. The band is a confidence band for the curve.
    """
    import pandas as pd

    import nearfit
    from nearfit.cli.outputs import outputs
    from nearfit.cli.training import training_frame
    from nearfit.io.reader import read_table
    from nearfit.workbench.dataset import Roles, read_dataset

    given = {"span": span, "bandwidth": bandwidth}
    parameters = {name: parse_value(text) for name, text in given.items() if text is not None}
    parameters |= {"degree": degree, "robust_iter": 3 * robust, "family": family, "period": period}
    parameters |= parse_settings(settings)
    estimator = make_estimator("local", parameters)
    reader = o.value_reader(sheet, encoding, decimal, day_first, header, missing)
    with outputs([file], table=output, plot=plot) as out:
        table = read_table(file, reader.options)
        roles = Roles(
            o.one_target(y),
            x or [],
            by,
            weight,
            None,
            drop or [],
            category or [],
            missing=missing or [],
        )
        frame = training_frame(table, reader, roles, o.note)
        data = read_dataset(frame, Roles(**roles.arguments))
        for message in data.notes:
            o.note(message)
        result = nearfit.smooth(
            data.inputs,
            pd.Series(data.y, name=data.target),
            None if data.by is None else frame[data.by],
            sample_weight=data.weights,
            level=level,
            **estimator.get_params(),
        )
        o.note(str(result).replace("\n", ";"))
        out.draw_fit(result.groups, result.rows, level, "confidence")
        with out.table() as write:
            write(
                table, dict(result.to_frame().reset_index(drop=True).items()), reader.numbers_read
            )
