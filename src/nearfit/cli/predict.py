"""`nearfit predict`."""

from nearfit.cli import options as o


def predict(
    model: o.Model,
    file: o.File,
    level: o.Level = 0.95,
    output: o.Output = None,
    plot: o.Plot = None,
    scheduler: o.Scheduler = None,
    missing: o.Missing = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    header: o.Header = None,
) -> None:
    """Predict; adds predicted, lower and upper.

    Columns are matched by name, and the file is read a block at a time.
    """
    from nearfit._progress import counter
    from nearfit.cli.inputs import blocks_for, model_frame, open_model
    from nearfit.cli.outputs import outputs
    from nearfit.workbench.novelty import Novelties
    from nearfit.workbench.parts import Stream

    reader = o.value_reader(sheet, encoding, decimal, day_first, header, missing)
    if scheduler is not None:
        from nearfit.cli.remote import predict_remotely

        if plot is not None:
            raise ValueError("--plot does not go with --scheduler. Leave one out.")
        return predict_remotely(scheduler, model, file, output, level, reader.options)
    with outputs([model, file], table=output, plot=plot) as out:
        fitted, blocks = blocks_for(open_model(model), file, reader)
        novelties, stream = Novelties(fitted), Stream()
        with out.table() as write, counter("rows", out.may_show_progress) as count:
            for number, block in enumerate(blocks):
                reader.numbers_read.clear()
                if plot is not None and number == 0:  # A picture has no room for more rows.
                    target = fitted.target if block.matches(fitted.target) else None
                    data = fitted.read(model_frame(block, reader, fitted, target))
                    out.draw_fit(fitted.groups, data, level, "prediction")
                data = fitted.read(model_frame(block, reader, fitted))
                novelties.add(data)
                found = fitted.assess(data, level, stream)
                added = {"predicted": found.predicted, "lower": found.lower, "upper": found.upper}
                write(block, added, reader.numbers_read)
                count(len(block))
    for message in [*stream.notes(), *novelties.messages()]:
        o.note(message)
