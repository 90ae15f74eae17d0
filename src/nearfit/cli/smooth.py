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
    family: Annotated[
        str | None, Option(metavar="NAME", help="gaussian, binomial or poisson. Default: from y.")
    ] = None,
    period: Annotated[
        float | None, Option(metavar="P", help="x wraps around after this, such as 360 or 24.")
    ] = None,
    monotone: Annotated[
        str | None, Option(metavar="WAY", help="increasing or decreasing: the curve never turns.")
    ] = None,
    centiles: Annotated[
        str | None, Option(metavar="LIST", help="Add and draw these centiles, such as 3,50,97.")
    ] = None,
    by: o.By = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Rows that share this are of one subject.")
    ] = None,
    weight: o.Weight = None,
    ignore: o.Ignored = None,
    category: o.Categories = None,
    level: o.Level = 0.95,
    settings: o.Settings = None,
    output: o.Output = None,
    plot: o.Plot = None,
    missing: o.Missing = None,
    pivot: o.Pivot = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Smooth by local regression; adds fitted, lower and upper.

    What you leave out is chosen from the data. The band is a confidence band for the curve.
    """
    from nearfit.cli.inputs import Source
    from nearfit.cli.outputs import outputs
    from nearfit.workbench.reading import read_dataset
    from nearfit.workbench.roles import Roles
    from nearfit.workbench.smoothing import smooth_rows
    from nearfit.workbench.smooths import check_centiles

    given = {"span": span, "bandwidth": bandwidth}
    parameters = {name: parse_value(text) for name, text in given.items() if text is not None}
    parameters |= {"degree": degree, "robust_iter": 3 * robust, "family": family, "period": period}
    parameters |= {"monotone": monotone} | parse_settings(settings)
    estimator = make_estimator("local", parameters)
    percents = None if centiles is None else check_centiles(_numbers(centiles))
    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    with outputs([file], table=output, plot=plot) as out:
        roles = Roles(
            o.one_target(y),
            x or [],
            by or [],
            weight,
            group,
            ignore or [],
            category or [],
            missing=missing or [],
        )
        table = source.training_table(roles, o.note)
        with table.placing_errors():
            result = smooth_rows(read_dataset(table.frame, roles, source.parser), estimator, level)
        for message in *result.notes, result.summary().replace("\n", ";"):
            o.note(message)
        out.draw(lambda: _figure(result, percents))
        columns = dict(result.to_frame().items())
        if percents is not None:
            columns |= dict(result.centiles(centiles=percents).items())
        with out.table() as write:
            write(table, columns, source.parser.numbers)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"--centiles takes numbers, such as 3,50,97; got {text!r}.") from None


def _figure(result: Any, centiles: Any) -> Any:
    from nearfit.report.figures import fit_figure
    from nearfit.report.smooths import smooth_panels

    return fit_figure(smooth_panels(result, centiles))
