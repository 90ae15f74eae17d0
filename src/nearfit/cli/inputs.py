"""A model file, and the table that a command reads for that model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import pandas as pd

from nearfit._words import find_all, listing
from nearfit.cli.options import note
from nearfit.io.frames import typed_column
from nearfit.io.reader import ReadOptions, joined, read_blocks
from nearfit.io.table import Table
from nearfit.io.values import ValueReader
from nearfit.storage.models import load
from nearfit.workbench.model import Input, TableModel
from nearfit.workbench.parts import GroupModel


def blocks_for(stored: Any, file: str, reader: ValueReader) -> tuple[TableModel, Iterator[Table]]:
    """Open a file for a model. A record that is not in time order comes whole, to be sorted."""
    blocks = read_blocks(file, reader.options)
    first = next(blocks)
    model, blocks = for_table(stored, first.names, first.source), chain([first], blocks)
    reader.options = pool_missing(model, reader.options)
    if model.clock is not None:
        times = model_frame(first, reader, model)[model.clock.name].dropna()
        if model.by is None and not times.is_monotonic_increasing:
            return model, iter([joined(blocks)])
    return model, blocks


def pool_missing(model: TableModel, options: ReadOptions) -> ReadOptions:
    """Add --missing to the model's spellings of a gap, and return options that hold them all."""
    model.missing = [*model.missing, *options.missing]
    return replace(options, missing=tuple(model.missing))


def remember_spellings(model: TableModel, table: Table, reader: ValueReader) -> None:
    """Keep how the training file wrote dates and numbers, for ambiguous files."""
    for column in model.needed:
        j = table.find(column.name)
        column.day_first, column.decimal = reader.day_first.get(j), reader.decimal.get(j)


def open_model(path: str) -> Any:
    """Load a model file."""
    if not os.path.isfile(path):
        raise ValueError(f"There is no model file {path!r}. Make one with `nearfit fit -o MODEL`.")
    return load(path)


def for_table(model: Any, names: Sequence[str], source: str) -> TableModel:
    """Return a model that reads tables. An estimator saved from Python names no target."""
    if isinstance(model, TableModel):
        return model
    if len(model.fits_) > 1:
        raise ValueError("This model has several targets. Use it from Python, with nearfit.load.")
    encoder, count = model.fits_[0].encoder, model.n_features_in_
    if encoder.names is None:
        if len(names) not in (count, count + 1):
            raise ValueError(
                f"The model has no column names, so {source} must have just its {count} "
                "predictors, in order, and perhaps the target."
            )
        note(f"The model has no column names; taking {listing(names[:count])} in that order.")
    own = encoder.names or list(names[:count])
    taken = set(find_all(names, own, source))
    target = next((name for j, name in reversed(list(enumerate(names))) if j not in taken), "")
    inputs = [Input(name, kind) for name, kind in zip(own, encoder.kinds, strict=True)]
    return TableModel(target, None, inputs, [GroupModel("", model)])


def model_frame(
    table: Table, reader: ValueReader, model: TableModel, target: str | None = None
) -> pd.DataFrame:
    """Read a model's columns as the kinds that it was fitted to, and perhaps a target."""
    wanted, columns = model.needed, {}
    places = find_all(table.names, [column.name for column in wanted], table.source)
    for column, j in zip(wanted, places, strict=True):
        kind = column.kind or reader.kind(table, j)
        kind = "number" if column.kind is None and kind not in ("date", "duration") else kind
        columns[column.name] = typed_column(
            table, j, reader, kind, column.day_first, column.decimal
        )
    if target is not None:
        columns[model.target] = typed_column(table, table.find(target), reader, "number")
    return pd.DataFrame(columns)
