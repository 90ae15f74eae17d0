"""`nearfit check`."""

from typing import Annotated, Any

from typer import Exit, Option

from nearfit.cli import options as o
from nearfit.cli.scoring import Notes, print_json


def check(
    model: o.Model,
    file: o.File,
    y: Annotated[
        str | None, Option("--y", metavar="COL", help="The readings. Default: the model's target.")
    ] = None,
    level: Annotated[
        float, Option(callback=o.share, help="The chance that a healthy file gets no flag.")
    ] = 0.95,
    threshold: Annotated[
        float | None, Option(metavar="P", min=0, max=1, help="Instead, flag each p-value under P.")
    ] = None,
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
    """Flag readings that do not fit the model; exit 1 if any.

    Adds predicted, p_value and flagged. With --json, the table is written only to -o.
    """
    import numpy as np
    import pandas as pd

    from nearfit._words import counted
    from nearfit.cli.inputs import for_table, model_frame, open_model
    from nearfit.cli.outputs import outputs
    from nearfit.io.reader import read_table
    from nearfit.workbench.novelty import Novelties

    reader, notes = o.value_reader(sheet, encoding, decimal, day_first, header), Notes()
    with outputs([model, file], table=output, plot=plot, report=report) as out:
        stored, table = open_model(model), read_table(file, reader.options)
        fitted = for_table(stored, table.names, table.source)
        target = y or fitted.target
        if y is None and not table.matches(target):
            raise ValueError(f"{table.source} has no column {target!r} to check. Name it with --y.")
        data = fitted.read(model_frame(table, reader, fitted, target))
        found = fitted.assess(data, level)
        if not found.answered.any():
            raise ValueError(f"No row can be checked: none has {target!r} and a prediction.")
        novelties, rows = Novelties(fitted), table.cells.index.to_numpy()
        novelties.add(data)
        for message in novelties.messages():
            notes(message)
        if np.isnan(found.y).any():
            gaps = counted(int(np.isnan(found.y).sum()), "row")
            notes(f"{target!r} is missing in {gaps}: not checked.")
        flags, checked = found.flagged(level, threshold), int(found.answered.sum())
        summary = f"Flagged {flags.sum():,} of {counted(checked, 'reading')} of {target!r}."
        scores = found.score(fitted.method)

        def picture() -> Any:
            from nearfit.report.diagnostics import check_figure

            return check_figure(found, flags, rows, target, level)

        def page() -> str:
            from nearfit.report.pages import Findings, render
            from nearfit.workbench.model import Evidence

            evidence = fitted, Evidence.of(data, found), flags, level
            return render(
                Findings(f"A check of {table.source}", summary, notes, [scores], *evidence)
            )

        out.draw(picture)
        out.publish(page)
        if output is not None or not as_json:
            verdicts = pd.Series(flags, dtype="boolean").where(found.answered)
            added = {"predicted": found.predicted, "p_value": found.p_values, "flagged": verdicts}
            with out.table() as write:
                write(table, added, reader.numbers_read)
    if as_json:
        facts = {"target": target, "checked": checked, "flagged": int(flags.sum())}
        print_json(facts | {"flagged_rows": rows[flags].tolist(), "scores": scores, "notes": notes})
    o.note(summary)
    raise Exit(int(flags.any()))
