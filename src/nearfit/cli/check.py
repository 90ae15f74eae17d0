"""`nearfit check`."""

from typer import Exit

from nearfit.cli import options as o


def check(
    model: o.Model,
    file: o.File,
    y: o.Reading = None,
    where: o.Where = None,
    ignore: o.Muted = None,
    level: o.FlagLevel = 0.95,
    threshold: o.Threshold = None,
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
    """Flag rows whose inputs or target are unlike the training rows; exit 1 if any.

    Adds predicted, p_value, flagged and cause. With --json, the table is written only to -o.
    """
    from nearfit.cli.inputs import Source, open_model
    from nearfit.cli.judging import Request, conclude, judge_file
    from nearfit.cli.outputs import outputs

    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    request = Request(
        o.one_target(y), where, ignore or [], level, threshold, as_json, bool(output) or not as_json
    )
    with outputs([model, file], table=output, plot=plot, report=report) as out:
        outcome = judge_file(open_model(model), source, request, out)
    raise Exit(conclude(outcome, request))
