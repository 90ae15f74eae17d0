"""A model file, and the table that a command reads."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import Note, find_all, listing
from nearfit.cli.options import DecimalMark, note
from nearfit.io.pivot import pivoted
from nearfit.io.reader import ReadOptions, joined, read_blocks, read_table
from nearfit.io.table import Table
from nearfit.table.dataset import Dataset
from nearfit.table.labels import crossed, read_labels
from nearfit.table.parser import Parser
from nearfit.workbench.inputs import Input
from nearfit.workbench.model import TableModel, read_rows
from nearfit.workbench.parts import GroupModel
from nearfit.workbench.reading import require_columns
from nearfit.workbench.roles import Roles, split_missing
from nearfit.workbench.signature import Signature

_MARKS = {DecimalMark.POINT.value: ".", DecimalMark.COMMA.value: ","}


class Source:
    """A file, with what the options say about its layout and its cells."""

    def __init__(
        self,
        file: str,
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        header: int | None = None,
        missing: list[str] | None = None,
        pivot: str | None = None,
    ) -> None:
        self.file = file
        self.options = ReadOptions(sheet, encoding, header)
        self.parser = Parser(decimal=decimal and _MARKS[decimal], day_first=day_first)
        self.missing = missing or []
        self.pivot = pivot

    def _prepared(self, table: Table, time: str | None) -> Table:
        # A table that is to be pivoted must be the whole file.
        self.parser.semicolons = table.separator == ";"
        return table if self.pivot is None else pivoted(table, self.pivot, self.parser, time)

    def training_table(self, roles: Roles, note: Note) -> Table:
        """Read the whole file, which must have the columns that the roles name."""
        table = self._prepared(read_table(self.file, self.options), roles.time_column)
        roles = roles.without_target(table.names)
        if not any(table.header):
            note(f"{table.source} seems to have no header (see --header): using column1, ...")
        if table.header_row:
            note(f"Took the column names from row {table.header_row}; --header chooses another.")
        for message in table.notes:
            note(message)
        require_columns(table.frame, roles.named, table.source)
        for name in roles.named:
            table.find(name)
        return table

    def for_model(self, stored: Any) -> tuple[TableModel, Iterator[Table]]:
        """Open the file for a model. A record that is out of order comes whole, to be sorted."""
        blocks = read_blocks(self.file, self.options)
        first = next(blocks)
        pivot = stored.signature.pivot if isinstance(stored, TableModel) else None
        if self.pivot is None and pivot and first.matches(pivot):
            self.pivot = pivot
        if self.pivot is not None:
            first = joined(chain([first], blocks))
        first = self._prepared(first, getattr(stored, "time", None))
        blocks = chain([first], blocks)
        model = self.add_missing(for_table(stored, first.names, first.source))
        clock = model.signature.clock
        if clock is None or not first.matches(clock.name):
            return model, blocks
        return model, self._in_order(blocks, clock, model.signature.by)

    def _in_order(self, blocks: Iterator[Table], clock: Input, by: list[str]) -> Iterator[Table]:
        # The blocks, if each group's times only rise; otherwise the whole file as one.
        first = next(blocks)
        if (second := next(blocks, None)) is None:
            yield first
            return
        parser = replace(self.parser, strays=Counter(), numbers={})  # They are met again, later.
        latest = pd.Series(dtype=float)
        is_sorted = True
        count = 0
        with tempfile.TemporaryFile() as spool:
            for block in chain([first, second], blocks):
                with block.placing_errors():
                    times = clock.read(block.frame, block.find(clock.name), parser).numbers
                parts = crossed([read_labels(block.cells[block.find(name)]) for name in by])
                labels = np.full(times.size, "")
                if parts is not None:
                    labels = np.array(parts.labels, object)[parts.numbers.astype(int)]
                groups = pd.concat([latest, pd.Series(times, labels).dropna()]).groupby(
                    level=0, dropna=False
                )
                is_sorted &= not (groups.diff() < 0).any()
                latest = groups.last()
                pickle.dump(block, spool)
                count += 1
            spool.seek(0)
            blocks = (pickle.load(spool) for _ in range(count))
            yield from blocks if is_sorted else [joined(blocks)]

    def add_missing(self, model: TableModel) -> TableModel:
        """Add --missing to what the model knows of missing values, and tell the parser of both."""
        named, may_guess = split_missing(self.missing)
        self.parser.missing = [*model.signature.missing, *named]
        finds_codes = model.signature.finds_codes and may_guess
        signature = replace(model.signature, missing=self.parser.missing, finds_codes=finds_codes)
        return replace(model, signature=signature)


def read_block(
    model: TableModel,
    block: Table,
    parser: Parser,
    with_target: bool = False,
    ignore: Sequence[str] = (),
) -> Dataset:
    """Read a model's columns. The parser then holds this block's numbers, for the writer."""
    parser.numbers = {}
    with block.placing_errors():
        return read_rows(
            model, block.frame, with_target, parser=parser, ignore=ignore, source=block.source
        )


def open_model(path: str) -> Any:
    """Load a model file."""
    from nearfit.storage.models import load  # It imports every estimator.

    if not os.path.isfile(path):
        raise ValueError(f"There is no model file {path!r}. Make one with `nearfit fit -o MODEL`.")
    return load(path)


def for_table(model: Any, names: Sequence[str], source: str) -> TableModel:
    """Return a model that reads tables. An estimator saved from Python names no target."""
    if isinstance(model, TableModel):
        return model
    if len(model.fits_) > 1:
        raise ValueError("This model has several targets. Use it from Python, with nearfit.load.")
    encoder = model.fits_[0].encoder
    count = model.n_features_in_
    if encoder.names is None:
        if len(names) not in (count, count + 1):
            raise ValueError(
                f"The model has no column names, so {source} must have just its {count} "
                "predictors, in order, and perhaps the target."
            )
        note(f"The model has no column names; taking {listing(names[:count])} in that order.")
    predictors = encoder.names or list(names[:count])
    taken = set(find_all(names, predictors, source))
    target = next((name for j, name in reversed(list(enumerate(names))) if j not in taken), "")
    inputs = [
        Input(name, column.kind, column.day_first, column.decimal, unit=column.unit)
        for name, column in zip(predictors, encoder.columns, strict=True)
    ]
    return TableModel(Signature(Input(target, "number"), inputs), [GroupModel("", model)])
