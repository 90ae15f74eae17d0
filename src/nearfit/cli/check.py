"""`nearfit check`."""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any

from typer import Exit, Option

from nearfit.cli import options as o
from nearfit.cli.scoring import Notes, print_json
from nearfit.table.thresholds import MAX_LISTED


def check(
    model: o.Model,
    file: o.File,
    y: Annotated[
        list[str] | None,
        Option("--y", metavar="COL", help="The target's column, if this file names it otherwise."),
    ] = None,
    where: o.Where = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COL", help="Raise no alarm for this column; repeatable.")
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
    import pickle
    import tempfile
    from collections import Counter

    from nearfit._runtime.progress import counter
    from nearfit.cli.inputs import Source, open_model, read_block
    from nearfit.cli.outputs import outputs
    from nearfit.report.scores import aligned, event_rows
    from nearfit.table.parser import stray_notes
    from nearfit.workbench.checking import Check
    from nearfit.workbench.conditions import selected

    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    notes = Notes()
    parser = source.parser
    ignore = ignore or []
    with (
        outputs([model, file], table=output, plot=plot, report=report) as out,
        tempfile.TemporaryFile() as spool,  # Flags depend on every row, so blocks wait here.
    ):
        fitted, blocks = source.for_model(open_model(model))
        blocks = chain([first := next(blocks)], blocks)
        fitted = _with_target_named(first, fitted, o.one_target(y), notes)
        result = Check(fitted.signature, fitted.groups, level, threshold, ignore)
        count = 0
        writes = output or not as_json
        parser.strays = Counter()
        with counter("rows", out.may_show_progress) as advance:
            for block in blocks:
                data = read_block(fitted, block, parser, True, ignore)
                with block.placing_errors():
                    chosen = selected(block.frame, where, replace(parser, strays=Counter()))
                judged = result.judge(replace(data, weights=1.0 * chosen))
                pickle.dump((block if writes else None, parser.numbers, judged), spool)
                count = count + 1
                title = f"A check of {block.source}"
                notes(*block.notes)
                advance(len(block))
        if not result.checked:
            raise ValueError("No row can be checked: none has a prediction and something to judge.")
        notes(*result.notes, *stray_notes(parser))
        spool.seek(0)
        rows: list[int] = []
        with out.table() if writes else nullcontext() as write:
            for block, numbers, judged in (pickle.load(spool) for _ in range(count)):
                added = result.flag(judged)
                rows += judged.rows[added.flagged].tolist() if as_json else []
                added["flagged"] = added.flagged.astype("boolean").where(added.p_value.notna())
                if write is not None:
                    write(block, dict(added.items()), numbers)

        def picture() -> Any:
            from nearfit.report.timelines import check_figure

            return check_figure(result, fitted.time)

        def page() -> str:
            from nearfit.report.pages import check_page

            return check_page(fitted, result, title, notes)

        out.draw(picture)
        out.publish(page)
    events = result.event_table()
    if as_json:
        facts = {"target": fitted.target, "checked": result.checked, "flagged": result.flagged}
        listed = json.loads(events.to_json(orient="records", date_format="iso"))
        scores = result.score(fitted.method)
        print_json(
            {**facts, "flagged_rows": rows, "events": listed, "scores": scores, "notes": notes}
        )
    o.note(result.verdict())
    for line in aligned(event_rows(events, MAX_LISTED)) if len(events) else []:
        print(f"  {o.printable(line)}", file=sys.stderr)
    raise Exit(int(result.flagged > 0))


def _with_target_named(table: Any, model: Any, named: str | None, notes: Notes) -> Any:
    has_target = bool(model.target and table.matches(model.target))
    if named is None:
        if not has_target:
            notes(f"{table.source} has no column {model.target!r}, so only the inputs are checked.")
        return model
    taken = {j for column in model.signature.needed for j in table.matches(column.name)}
    is_other = has_target and model.validation and table.find(named) != table.find(model.target)
    if is_other or table.find(named) in taken:
        raise ValueError(f"This model predicts {model.target!r}. To check {named!r}, fit it.")
    target = replace(model.signature.target, name=table.names[table.find(named)])
    return replace(model, signature=replace(model.signature, target=target))
