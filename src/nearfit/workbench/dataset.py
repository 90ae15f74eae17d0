"""Give a table's columns their roles, and read them."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nearfit._typing import Bools, Floats
from nearfit.io.table import Table, counted, listing, plain_name, shortened
from nearfit.io.values import ValueReader
from nearfit.workbench.columns import Note, is_identifier, read_column


@dataclass(frozen=True)
class Roles:
    """The columns that the user named."""

    y: str | None = None
    x: list[str] = field(default_factory=list)
    by: str | None = None
    weight: str | None = None
    drop: list[str] = field(default_factory=list)
    category: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Predictor:
    """A column's values: floats with NaN for gaps, or labels."""

    name: str
    kind: str
    day_first: bool | None
    decimal: str | None
    values: pd.Series


@dataclass(frozen=True)
class Dataset:
    """Every row of a table, read and ready to fit."""

    target: str
    y: Floats  # NaN where it is missing
    predictors: list[Predictor]
    weights: Floats
    by: str | None
    groups: np.ndarray  # Each row's label; "" throughout without `by`.

    @property
    def known(self) -> Bools:
        """The rows that have a target and a positive weight."""
        return ~np.isnan(self.y) & (self.weights > 0)

    @property
    def by_name(self) -> list[int]:
        """The predictors in the order of their names, so that the file's order cannot matter."""
        return sorted(
            range(len(self.predictors)), key=lambda j: plain_name(self.predictors[j].name)
        )

    def take(self, rows: np.ndarray) -> "Dataset":
        """Return the rows that a mask or positions select."""
        predictors = [
            replace(p, values=p.values.iloc[rows].reset_index(drop=True)) for p in self.predictors
        ]
        parts = {name: getattr(self, name)[rows] for name in ("y", "weights", "groups")}
        return replace(self, predictors=predictors, **parts)


def read_dataset(table: Table, roles: Roles, reader: ValueReader, note: Note) -> Dataset:
    """Take the target from the last column and the predictors from the rest, unless named."""
    if not any(table.header):
        note(f"{table.source} seems to have no header (see --header): using column1, ...")
    if table.header_row:
        note(f"Took the column names from row {table.header_row}; --header chooses another.")
    by, weight = (None if name is None else table.find(name) for name in (roles.by, roles.weight))
    named = [table.find(name) for name in roles.x]
    labelled = {table.find(name) for name in roles.category}
    aside = {
        by,
        weight,
        *(j for name in roles.drop for j in table.matches(name) or [table.find(name)]),
    }
    free = [j for j in range(len(table.header)) if j not in aside and j not in named]
    if roles.y is None and not free:
        raise ValueError(f"{table.source} has no column left for the target. Name it with --y.")
    target = free[-1] if roles.y is None else table.find(roles.y)
    name = table.names[target]
    if target in (*named, by, weight):
        raise ValueError(f"Column {name!r} cannot be the target and have another role too.")
    kind = reader.kind(table, target)
    if kind != "number":
        holds = {"category": "holds text", "empty": "has no values"}.get(kind, f"holds {kind}s")
        raise ValueError(f"The target, column {name!r}, {holds}. Name a number column with --y.")
    table.find(name)  # Its name must be its own, for the model to find it again.
    y = reader.numbers(table, target)

    predictors = []
    for j in dict.fromkeys(named or [j for j in free if j != target]):
        table.find(table.names[j])
        kind = "category" if j in labelled else reader.kind(table, j)
        values = read_column(table, j, kind, reader)
        predictors.append(
            Predictor(table.names[j], kind, reader.day_first.get(j), reader.decimal.get(j), values)
        )
    predictors = _informative(predictors, bool(named), note)
    if not predictors:
        raise ValueError(
            f"{table.source} has no column to predict {name!r} from. Name one with --x."
        )

    groups = np.full(len(y), "", object) if by is None else group_labels(table, by, reader)
    weights = np.ones(len(y)) if weight is None else read_weights(table, weight, reader, y)
    data = Dataset(name, y, predictors, weights, None if by is None else table.names[by], groups)
    if not data.known.any():
        raise ValueError(f"No usable row is left: column {name!r} has no value with any weight.")
    if np.isnan(y).any():
        note(
            f"{name!r} is missing in {counted(int(np.isnan(y).sum()), 'row')}, left out of the fit."
        )
    return data


def group_labels(table: Table, column: int, reader: ValueReader) -> np.ndarray:
    """Return each row's group, in one spelling for labels that differ only in case."""
    labels = reader.labels(table, column)
    return labels.groupby(labels.str.casefold()).transform("first").to_numpy(object)


def _informative(predictors: list[Predictor], named: bool, note: Note) -> list[Predictor]:
    empty = [p for p in predictors if p.values.isna().all()]
    if named and empty:
        raise ValueError(f"Column {empty[0].name!r} has no values. Leave it out of --x.")
    reasons = {p.name: "no values that can be fitted" for p in empty}
    for p in predictors:
        if named or p.name in reasons:
            continue
        if p.values.nunique(dropna=False) == 1:
            reasons[p.name] = "the same value in every row"
        elif is_identifier(p.name, p.kind, p.values):
            reasons[p.name] = "it only numbers the rows"
            if p.kind == "category":
                example = shortened(p.values.max())
                reasons[p.name] = f"text that differs in each row, such as {example!r}"
    kept = [p for p in predictors if p.name not in reasons]
    # A row counter is the x of a series that has no other.
    usable = [p for p in predictors if p.kind not in ("category", "empty")]
    kept = kept or sorted(usable, key=lambda p: -p.values.nunique())[:1]
    for p in kept:
        reasons.pop(p.name, None)
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, why in reasons.items() if why == reason]
        note(f"Left out {listing(names)}: {reason}. Choose the predictors yourself with --x.")
    return kept


def read_weights(table: Table, column: int, reader: ValueReader, y: Floats) -> Floats:
    """Read a column of weights; only a row without a target may lack one."""
    weights = reader.numbers(table, column)
    bad = ~(weights >= 0) & ~np.isnan(y)
    if bad.any():
        row = table.cells.index[np.argmax(bad)]
        raise table.complaint(column, row, "is not a weight. Use 0 to leave a row out.")
    return np.nan_to_num(weights)
