"""`nearfit update`."""

import hashlib
import os
import sys
from dataclasses import replace

from typer import Exit

from nearfit.cli import options as o


def update(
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
    """Carry a record on, learn from its readings, and rewrite MODEL; exit 1 if a row is flagged.

    Adds predicted, lower, upper, p_value, flagged and cause. With --json, the table is written only
    to -o. The same file may be sent again.
    """
    from filelock import FileLock

    from nearfit.cli.inputs import Source, open_model
    from nearfit.cli.judging import Request, conclude, judge_file
    from nearfit.cli.outputs import outputs
    from nearfit.storage.models import save
    from nearfit.timeseries.journal import JOURNAL_ROWS
    from nearfit.workbench.model import require_record, updated
    from nearfit.workbench.stream import Undo

    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    request = Request(
        o.one_target(y), where, ignore or [], level, threshold, as_json, bool(output) or not as_json
    )
    if not os.path.isfile(model):
        open_model(model)  # Its error comes before any lock file is made.
    with FileLock(f"{os.path.realpath(model)}.lock"):
        stored = open_model(model)
        require_record(stored)
        digest = _digest(file)
        is_rerun = stored.undo is not None and stored.undo.digest == digest
        if is_rerun:
            stored = replace(stored, groups=stored.undo.applied(stored.groups))
        # The model is written last, so that a run which is cut short can be made again.
        with outputs([model, file], table=output, plot=plot, report=report) as out:
            outcome = judge_file(stored, source, request, out, is_kept=True)
        sys.stdout.flush()
        result = updated(stored, outcome.check)
        if digest and (stored.signature.clock is None or outcome.check.rows > JOURNAL_ROWS / 2):
            result = replace(
                result, undo=Undo.of(digest, stored.groups)
            )  # The journal would not do.
        if not is_rerun:
            save(result, model)
    raise Exit(conclude(outcome, request, result))


def _digest(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
