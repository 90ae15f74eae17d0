"""What `check` and `update` share: one pass through a file, its outputs, and the verdict."""

import json
import pickle
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from nearfit._runtime.progress import counter
from nearfit._runtime.threads import pipelined
from nearfit.cli import options as o
from nearfit.cli.inputs import Source, read_block
from nearfit.cli.outputs import Outputs
from nearfit.cli.scoring import Notes, print_json
from nearfit.io.table import Table
from nearfit.report.scores import aligned, event_rows, number
from nearfit.table.dataset import Dataset
from nearfit.table.parser import stray_notes
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.checking import Check, Judged
from nearfit.workbench.conditions import selected
from nearfit.workbench.model import TableModel, require_target
from nearfit.workbench.verdicts import made_whole


class Request(NamedTuple):
    """The options that say how to judge."""

    target: str | None
    where: str | None
    ignore: list[str]
    level: float
    threshold: float | None
    as_json: bool
    writes: bool  # The table.


class Outcome(NamedTuple):
    """A finished check."""

    model: TableModel
    check: Check
    flagged_rows: list[int]  # Only for --json.
    notes: Notes


def judge_file(
    stored: Any, source: Source, request: Request, out: Outputs, is_kept: bool = False
) -> Outcome:
    """Judge every row, and write the outputs. The model `is_kept` by `update`."""
    notes = Notes()
    parser = source.parser
    writes = request.writes
    fitted, blocks = source.for_model(stored)
    blocks = chain([first := next(blocks)], blocks)
    fitted = _with_target_named(first, fitted, request.target, notes)
    result = Check(
        fitted.signature,
        fitted.groups,
        request.level,
        request.threshold,
        request.ignore,
        "report" in out.paths,
    )
    parser.strays = Counter()
    rows: list[int] = []

    def read(block: Table) -> tuple[Table, Any, Dataset]:
        data = read_block(fitted, block, parser, True, request.ignore)
        with block.placing_errors():
            again = replace(parser, strays=Counter())
            chosen = selected(block.frame, request.where, again, data.inputs)
        return block, parser.numbers, replace(data, selected=chosen)

    def judge(step: tuple[Table, Any, Dataset]) -> tuple[Table, Any, Judged]:
        return step[0], step[1], result.judge(step[2])

    with tempfile.TemporaryFile() as spool:  # Flags may depend on every row, so blocks wait here.
        count = 0
        with counter("rows", out.may_show_progress) as advance:
            for block, numbers, judged in pipelined(judge, map(read, blocks)):
                pickle.dump((block if writes else None, numbers, judged), spool)
                count += 1
                notes(*block.notes)
                advance(len(block))
        tally = result.tally
        if not (tally.checked or is_kept) and tally.excluded < result.rows:
            raise ValueError(result.verdict().replace("was checked", "can be checked"))
        notes(*result.notes(is_kept), *stray_notes(parser))
        spool.seek(0)
        with out.table() if writes else nullcontext() as write:
            spooled = (pickle.load(spool) for _ in range(count))
            flagged = pipelined(lambda step: (*step, result.flag(step[2])), spooled)
            unwritten = [] if is_kept else ["lower", "upper"]
            for block, numbers, judged, verdicts in flagged:
                added = verdicts.drop(columns=unwritten, errors="ignore")
                rows += judged.rows[added.flagged].tolist() if request.as_json else []
                added["flagged"] = added.flagged.astype("boolean").where(added.p_value.notna())
                if write is not None:
                    write(block, dict(added.items()), numbers)

    def picture() -> Any:
        from nearfit.report.timelines import check_figure

        return check_figure(result)

    def page() -> str:
        from nearfit.report.pages import check_page

        return check_page(fitted, result, f"A check of {first.source}", notes)

    out.draw(picture)
    out.publish(page)
    return Outcome(fitted, result, rows, notes)


def conclude(outcome: Outcome, request: Request, updated: TableModel | None = None) -> int:
    """Print the verdict and the events, and return the exit status."""
    fitted, result, rows, notes = outcome
    events = result.events()
    if len(events) and updated is not None and updated.signature.clock is not None:
        events = made_whole(events, updated.events())
    tally = result.tally
    groups = [] if updated is None else updated.groups
    corrections = {group.label: group.record.latest_correction for group in groups if group.record}
    if request.as_json:
        facts: dict[str, Any] = {
            "target": fitted.target or None,
            "checked": tally.checked,
            "flagged": tally.flagged,
        }
        facts["readings"] = tally.readings
        facts["untested"] = tally.blank + tally.alone + tally.unmodelled
        if corrections:
            facts["correction"] = corrections if fitted.by else corrections[""]
        listed = json.loads(events.to_json(orient="records", date_format="iso"))
        scores = result.score(fitted.method) if fitted.method else None
        print_json(
            {**facts, "flagged_rows": rows, "events": listed, "scores": scores, "notes": notes}
        )
    o.note(result.verdict())
    for line in aligned(event_rows(events, MAX_LISTED)) if len(events) else []:
        print(f"  {o.printable(line)}", file=sys.stderr)
    if corrections:
        label = max(corrections, key=lambda label: abs(corrections[label]))
        where = f", at most, for {label!r}" * bool(fitted.by)
        o.note(f"The model's correction is now {number(corrections[label])}{where}.")
    return int(tally.flagged > 0 or tally.is_incomplete(updated is not None))


def _with_target_named(table: Any, model: Any, named: str | None, notes: Notes) -> Any:
    has_target = bool(model.target and table.matches(model.target))
    if named is None:
        if not has_target and model.groups[0].predicts:
            notes(f"{table.source} has no column {model.target!r}, so only the inputs are checked.")
        return model
    require_target(model)
    taken = {j for column in model.signature.needed for j in table.matches(column.name)}
    is_other = has_target and model.validation and table.find(named) != table.find(model.target)
    if is_other or table.find(named) in taken:
        raise ValueError(f"This model predicts {model.target!r}. To check {named!r}, fit it.")
    target = replace(model.signature.target, name=table.names[table.find(named)])
    return replace(model, signature=replace(model.signature, target=target))
