"""`nearfit predict`."""

from nearfit.cli import options as o
from nearfit.cli.scoring import Notes


def predict(
    model: o.Model,
    file: o.File,
    level: o.Level = 0.95,
    output: o.Output = None,
    plot: o.Plot = None,
    scheduler: o.Scheduler = None,
    missing: o.Missing = None,
    pivot: o.Pivot = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Predict; adds predicted, lower and upper.

    Columns are matched by name, and the file is read a block at a time.
    """
    from functools import partial

    from nearfit._runtime.progress import counter
    from nearfit.cli.inputs import Source, open_model, read_block
    from nearfit.cli.outputs import outputs
    from nearfit.workbench.holdout import assess
    from nearfit.workbench.model import require_target
    from nearfit.workbench.novelty import Novelties
    from nearfit.workbench.stream import Stream

    source = Source(file, sheet, encoding, decimal, day_first, header, missing, pivot)
    if scheduler is not None:
        from nearfit.cli.remote import predict_remotely

        if plot is not None or pivot is not None:
            raise ValueError("--plot and --pivot do not go with --scheduler. Leave one out.")
        return predict_remotely(scheduler, model, source, output, level)
    with outputs([model, file], table=output, plot=plot) as out:
        fitted, blocks = source.for_model(open_model(model))
        novelties = Novelties(require_target(fitted))
        stream = Stream()
        notes = Notes()
        with out.table() as write, counter("rows", out.may_show_progress) as count:
            for number, block in enumerate(blocks):
                is_drawn = plot is not None and number == 0  # A picture has no room for more rows.
                data = read_block(fitted, block, source.parser, with_target=is_drawn)
                notes(*block.notes, *data.notes)
                novelties.add(data)
                answers = assess(fitted.groups, data, level, stream=stream)
                if is_drawn:
                    from nearfit.report.figures import model_figure

                    out.draw(partial(model_figure, fitted, data, level, answers.predicted))
                added = {
                    "predicted": answers.predicted,
                    "lower": answers.lower,
                    "upper": answers.upper,
                }
                write(block, added, source.parser.numbers)
                count(len(block))
    notes(*stream.notes(), *novelties.messages())
