"""How a table's columns become the features that a model sees."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import assign_folds
from nearfit._stats.rows import Training, feature_order
from nearfit._stats.ties import row_keys
from nearfit.table.arguments import require_finite
from nearfit.table.categories import category_effects
from nearfit.table.frame import Frame, as_frame, as_pandas, as_table
from nearfit.table.labels import Levels
from nearfit.table.values import Spelling, Values

MAX_CATEGORIES = 10_000
_FOLDS = 10
_ENOUGH_GAPS = 30  # From so many, a model learns what a gap means; with fewer, it is imputed.
_NO_CODES = np.empty((0, 0))


@dataclass(frozen=True)
class Coding:
    """What an estimator asks of its features."""

    most_indicators: int = 12  # A category of more levels becomes one feature: its effect on y.
    reorder: bool = True  # Put them in an order that their values decide.
    prune: bool = True  # With `reorder`, leave constant ones out.
    gaps: bool = True


@dataclass
class Column(State):
    """One predictor, and what a model remembers about it."""

    name: str
    kind: str | None  # As in `Values`; None takes numbers and times alike.
    lowest: float
    highest: float
    fill: float | None  # Stands in for gaps, which a second, 0/1 feature marks.
    imputes: bool  # A gap, or an unseen level, borrows the values of similar rows.
    categories: list[str]
    codes: Annotated[Floats, "codes width"]  # One more row, last, is for unseen levels.
    decimal: str | None = None  # These three are its `Spelling`.
    day_first: bool | None = None
    unit: str | None = None

    def is_consistent(self) -> bool:
        return self.kind != "category" or len(self.codes) == len(self.categories) + 1

    @derived
    def _levels(self) -> Levels:
        return Levels(self.categories)

    @property
    def feature_names(self) -> list[str]:
        if self.codes.shape[1] > 1:
            return [f"{self.name} = {label}" for label in self.categories]
        return [self.name] + [f"{self.name} missing"] * (self.fill is not None)

    def positions(self, values: Values) -> Ints:
        """Return each row's place among the categories, or -1 for an unseen one."""
        return self._levels.positions(values)

    def encode(self, values: Values) -> tuple[Floats, Bools, Bools]:
        """Return the features, the rows that training did not prepare for, and the blank ones."""
        if self.kind == "category":
            positions = self.positions(values)
            blank = np.array([not label for label in values.labels], bool)
            unseen = positions < 0
            return self.codes[positions], unseen, unseen & blank[values.numbers.astype(np.int64)]
        gaps = np.isnan(values.numbers)
        filled = np.where(gaps, self.fill or 0.0, values.numbers)
        return np.column_stack([filled] + [gaps] * (self.fill is not None)), gaps, gaps


@dataclass(frozen=True)
class Encoded:
    """A table's features. Masks are None where nothing is marked."""

    X: Floats
    unknown: Bools | None = None  # The features that are only stand-ins.
    blank: Bools | None = None  # The rows without any predictor.


@dataclass
class Encoder(State):
    """The columns' features, in the columns' order, and which of them the model sees."""

    columns: list[Column]
    named: bool
    order: Annotated[Ints, "seen"]
    constants: Annotated[Floats, "all"]  # The values of the features that are left out.

    def is_consistent(self) -> bool:
        in_range = np.isin(self.order, np.arange(self.constants.size)).all()
        return bool(in_range and self.owners.size == self.constants.size)

    @derived
    def owners(self) -> Ints:
        """Each feature's column."""
        widths = [len(column.feature_names) for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @derived
    def names(self) -> list[str] | None:
        return [column.name for column in self.columns] if self.named else None

    @derived
    def kinds(self) -> list[str | None]:
        return [column.kind for column in self.columns]

    @derived
    def _habits(self) -> list[Spelling]:
        return [Spelling(column.decimal, column.day_first, column.unit) for column in self.columns]

    @derived
    def _is_plain(self) -> bool:
        return self.owners.size == len(self.columns) and "category" not in self.kinds

    @derived
    def _seen(self) -> Ints | slice:
        return slice(None) if np.array_equal(self.order, range(self.owners.size)) else self.order

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def read(self, X: Any, model: str) -> Frame:
        """Find the columns in a new table."""
        if len(self.columns) == 1 and not isinstance(X, Frame) and np.ndim(X := as_pandas(X)) == 1:
            X = pd.DataFrame(as_table(X)).set_axis([0], axis=1)  # A vector can mean only one thing.
        frame = as_frame(X, self.names, self.kinds, self._habits)
        if len(frame.kinds) != len(self.columns):
            raise ValueError(
                f"X has {len(frame.kinds)} features, but {model} is expecting "
                f"{len(self.columns)} features as input."
            )
        if "category" in frame.kinds:
            for j, (own, found) in enumerate(zip(self.kinds, frame.kinds, strict=True)):
                if found == "category" != own:
                    raise ValueError(f"The model was fitted to numbers in {frame.describe(j)}.")
        return frame

    def encode(self, frame: Frame) -> Encoded:
        """Return the features that the model sees."""
        if self._is_plain and np.isfinite(frame.data).all():
            return Encoded(np.ascontiguousarray(frame.data[:, self._seen]))
        require_finite(frame.data, "X", frame.names, gaps=True)
        features, odd, blank = zip(
            *(column.encode(frame.column(j)) for j, column in enumerate(self.columns)), strict=True
        )
        imputed = np.column_stack(odd) & [column.imputes for column in self.columns]
        unknown = imputed[:, self.owners[self.order]]
        empty = np.all(blank, axis=0)
        unknown[empty] = False
        return Encoded(
            np.ascontiguousarray(np.hstack(features)[:, self._seen], float),
            unknown if unknown.any() else None,
            empty if empty.any() else None,
        )

    def restored(self, values: Floats, fill: Floats | float = 0.0) -> Floats:
        """Take values along the last axis from the model's features to all features."""
        result = np.full((*values.shape[:-1], self.owners.size), fill)
        result[..., self.order] = values
        return result

    def decode(self, X: Floats) -> Frame:
        """Return columns that have these features; a category takes its level of nearest code."""
        features = self.restored(X, self.constants)
        columns = []
        for j, column in enumerate(self.columns):
            own = features[:, self.owners == j]
            numbers = own[:, 0] if column.fill is None else np.where(own[:, 1], np.nan, own[:, 0])
            if column.kind == "category":
                codes = column.codes[:-1]
                numbers = np.argmin((codes * codes).sum(axis=1) - 2 * own @ codes.T, axis=1) * 1.0
            columns.append(Values(column.kind or "number", numbers, column.categories))
        return Frame.of(self.names, columns)

    def by_column(self, values: Floats) -> Floats:
        """Return, along the last axis, the value of each column's first feature."""
        return self.restored(values)[..., np.unique(self.owners, return_index=True)[1]]


def _number_column(name: str, values: Values, lowest: float, highest: float, gaps: int) -> Column:
    if gaps == values.numbers.size:
        return Column(name, values.kind, 0.0, 0.0, None, False, [], _NO_CODES)
    fill = float(np.nanmedian(values.numbers)) if gaps else None
    return Column(name, values.kind, lowest, highest, fill, gaps < _ENOUGH_GAPS, [], _NO_CODES)


def _category_column(name: str, values: Values, most_indicators: int) -> Column:
    # A category of many levels gets zeros here, and its effects once the others are coded.
    seen, counts = np.unique(values.numbers.astype(np.int64), return_counts=True)
    if seen.size > MAX_CATEGORIES and seen.size < 0.9 * values.numbers.size:
        raise ValueError(
            f"Column {name!r} has {seen.size:,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Group them, or leave the column out."
        )
    codes = np.zeros((seen.size, 1))
    if seen.size == 2:
        codes[counts.argmin()] = 1
    elif 2 < seen.size <= most_indicators:
        codes = np.eye(seen.size)
    codes = np.vstack([codes, counts @ codes / counts.sum()])
    return Column(name, "category", 0.0, 0.0, None, True, [values.labels[i] for i in seen], codes)


def _describe(frame: Frame, coding: Coding) -> list[Column]:
    names = frame.names or [f"x{j + 1}" for j in range(len(frame.kinds))]
    by_column = np.ascontiguousarray(frame.data.T)
    ranges = (reduce(by_column, axis=1).tolist() for reduce in (np.fmin.reduce, np.fmax.reduce))
    gaps = np.isnan(by_column).sum(axis=1).tolist()
    return [
        _category_column(names[j], frame.column(j), coding.most_indicators)
        if frame.kinds[j] == "category"
        else _number_column(names[j], frame.column(j), *facts)
        for j, facts in enumerate(zip(*ranges, gaps, strict=True))
    ]


def learn_encoder(
    frame: Frame, y: Floats, weights: Floats, groups: Ints | None, coding: Coding
) -> tuple[Encoder, Training]:
    """Return the encoder and the training rows. Rows without any predictor get weight zero."""
    if not np.isfinite(frame.data).all():
        require_finite(frame.data, "X", frame.names, coding.gaps)
        weights = weights * ~np.isnan(frame.data).all(axis=1)
        if not weights.any():
            raise ValueError("No usable row is left: none has a value in X.")
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    columns = _describe(frame.take(rows), coding)
    for j, spelling in frame.spellings.items():
        columns[j].decimal, columns[j].day_first, columns[j].unit = spelling
    width = sum(len(column.feature_names) for column in columns)
    encoder = Encoder(columns, frame.names is not None, np.arange(width), np.zeros(width))
    X = encoder.encode(frame).X
    many = [j for j, c in enumerate(columns) if len(c.categories) > max(coding.most_indicators, 2)]
    if many:
        levels = [columns[j].positions(frame.take(rows).column(j)) for j in many]
        sizes = [len(columns[j].categories) for j in many]
        blocks = row_keys(frame.data[rows], y[rows]) if groups is None else groups[rows]
        found = category_effects(
            X[rows], levels, sizes, y[rows], weights[rows], assign_folds(blocks, _FOLDS)
        )
        for j, effects in zip(many, found, strict=True):
            columns[j].codes[:-1, 0] = effects.of_levels
            X[rows, np.searchsorted(encoder.owners, j)] = effects.of_rows
    encoder = replace(encoder, constants=X[np.argmax(weights > 0)].copy())
    if coding.reorder and width > 1:
        encoder.order = feature_order(X[rows], y[rows], weights[rows], coding.prune)
        X = np.ascontiguousarray(X[:, encoder.order])
    encoder.constants[encoder.order] = 0
    return encoder, Training(X, y, weights, groups)
