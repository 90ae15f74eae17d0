"""`nearfit decompose`."""

from typing import Annotated, Any

from typer import Option

from nearfit.cli import options as o


def decompose(
    file: o.File,
    x: Annotated[
        list[str] | None,
        Option("--x", "--time", metavar="COL", help="The time; twice for a year and a month."),
    ] = None,
    y: o.Target = None,
    period: Annotated[
        list[str] | None,
        Option(metavar="P", help="Such as 12h, week, month or year; repeatable. Default: found."),
    ] = None,
    by: o.By = None,
    ignore: o.Ignored = None,
    level: o.Level = 0.95,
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
    """Split a series into trend, seasons and remainder.

    The time is the file's dates, unless --x names it. The periods are found unless you give them;
    with dates, a plain number is in days. The columns lower and upper are a band for the trend.
    """
    from nearfit.cli.inputs import Source
    from nearfit.cli.outputs import outputs
    from nearfit.workbench.decomposing import decompose_table
    from nearfit.workbench.roles import Roles

    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    with outputs([file], table=output, plot=plot) as out:
        roles = Roles(
            o.one_target(y), x or [], by or [], ignore=ignore or [], missing=missing or []
        )
        table = source.training_table(roles, o.note)
        with table.placing_errors():
            found = decompose_table(table.frame, roles, source.parser, period or None, level)
        for message in found.messages:
            o.note(message)
        out.draw(lambda: _figure(found.results))
        with out.table() as write:
            write(table, dict(found.columns.items()), source.parser.numbers)


def _figure(results: Any) -> Any:
    from nearfit.report.seasons import decomposition_figure

    return decomposition_figure(results)
