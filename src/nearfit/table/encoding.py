"""How a table's columns become the features that a model sees."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.spectra import Spectrum, with_gaps_bridged
from nearfit.table.arguments import require_finite
from nearfit.table.frame import Frame, as_frame, as_pandas, as_table
from nearfit.table.labels import Levels
from nearfit.table.values import Spelling, Values


@dataclass(frozen=True)
class Column(State):
    """One predictor, and what a model remembers about it."""

    name: str
    kind: str | None  # As in `Values`; None takes numbers and times alike.
    lowest: float
    highest: float
    fill: float | None  # Stands in for missing values, which a second, 0/1 feature marks.
    imputes: bool  # A missing value, or an unseen level, borrows the values of similar rows.
    categories: list[str]
    codes: Annotated[Floats, "codes width"]  # One more row, last, is for unseen levels.
    decimal: str | None = None  # These three are its `Spelling`.
    day_first: bool | None = None
    unit: str | None = None

    def is_consistent(self) -> bool:
        return self.kind != "category" or len(self.codes) == len(self.categories) + 1

    @property
    def is_empty(self) -> bool:
        """Whether no training row had a value, so that none has a say."""
        return self.kind != "category" and self.fill is None and not self.imputes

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


class Encoded(NamedTuple):
    """A table's features. Masks are None where nothing is marked."""

    X: Floats
    unknown: Bools | None = None  # The features that are only stand-ins.
    blank: Bools | None = None  # The rows without any predictor.
    levels: Ints | None = None  # Each row's place in each category, or -1.


class _Layout(NamedTuple):
    """The columns' facts, side by side."""

    firsts: Ints  # Each one's first feature.
    fills: Floats
    marked: Ints  # Those whose second feature marks their gaps.
    imputes: Bools
    categories: list[int]
    leveled: Ints  # Those that have `levels`.


@dataclass(frozen=True)
class Encoder(State):
    """The columns' features, in the columns' order, and which of them the model sees."""

    columns: list[Column]
    named: bool
    order: Annotated[Ints, "seen"]
    constants: Annotated[Floats, "all"]  # The values of the features that are left out.
    spectra: list[Spectrum] = field(default_factory=list)  # Among the columns.
    # The spectra's scores along these stand in for their first features, and are the last seen.
    directions: Annotated[Floats, "sampled latent"] | None = None

    def is_consistent(self) -> bool:
        in_range = bool(np.isin(self.order, np.arange(self.constants.size)).all())
        in_range &= all(spectrum.stop <= len(self.columns) for spectrum in self.spectra)
        if in_range and self.directions is not None:
            in_range = self.directions.shape[1] <= len(self.directions) == self.sampled.size
        return in_range and self.owners.size == self.constants.size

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
    def _kinds_to_read(self) -> list[str | None]:
        # Any cell passes as a label, and an empty column has shown no kind of its own.
        return ["category" if column.is_empty else column.kind for column in self.columns]

    @property
    def is_category(self) -> Bools:
        """For each feature that the model sees."""
        return np.array([kind == "category" for kind in self.kinds])[self.owners[self.order]]

    @derived
    def sampled(self) -> Ints:
        """The features that are the spectra's values."""
        columns = [j for spectrum in self.spectra for j in range(spectrum.start, spectrum.stop)]
        return np.searchsorted(self.owners, columns)

    @property
    def seen_spectra(self) -> list[Spectrum]:
        """The spectra among the features that the model sees."""
        edges = np.cumsum([0, *(spectrum.width for spectrum in self.spectra)])
        edges += self.order.size - edges[-1]
        return [Spectrum(*pair) for pair in pairwise(edges.tolist())]

    @derived
    def _spellings(self) -> list[Spelling]:
        return [Spelling(column.decimal, column.day_first, column.unit) for column in self.columns]

    @derived
    def _is_plain(self) -> bool:
        return self.owners.size == len(self.columns) and "category" not in self.kinds

    @derived
    def selection(self) -> Ints | slice:
        """`order`, as an index that copies nothing where it can."""
        return slice(None) if np.array_equal(self.order, range(self.owners.size)) else self.order

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def read(self, X: Any, model: str) -> Frame:
        """Find the columns in a new table."""
        if len(self.columns) == 1 and not isinstance(X, Frame) and np.ndim(X := as_pandas(X)) == 1:
            X = pd.DataFrame(as_table(X)).set_axis([0], axis=1)  # A vector can mean only one thing.
        frame = as_frame(X, self.names, self._kinds_to_read, self._spellings)
        if len(frame.kinds) != len(self.columns):
            raise ValueError(
                f"X has {len(frame.kinds)} features, but {model} is expecting "
                f"{len(self.columns)} features as input."
            )
        if self._kinds_to_read != self.kinds:
            blank = Values("number", np.full(len(frame), np.nan), [])
            pairs = zip(self.columns, frame.columns, strict=True)
            frame = frame.with_columns([blank if own.is_empty else new for own, new in pairs])
        if "category" in frame.kinds:
            for j, (trained, given) in enumerate(zip(self.kinds, frame.kinds, strict=True)):
                if given == "category" != trained:
                    raise ValueError(f"The model was fitted to numbers in {frame.describe(j)}.")
        return frame

    def encode(self, frame: Frame) -> Encoded:
        """Return the features that the model sees."""
        if self._is_plain and np.isfinite(frame.data).all():
            return Encoded(self._seen(frame.data))
        require_finite(frame.data, "X", frame.names, gaps=True)
        data = with_gaps_bridged(frame.data, self.spectra, True) if self.spectra else frame.data
        firsts, fills, marked, imputes, categories, leveled = self._layout
        is_unknown: Any = np.isnan(data)
        is_blank = is_unknown.copy()
        places = is_unknown.astype(np.int64)
        features = np.empty((len(data), self.owners.size))
        features[:, firsts] = np.where(is_unknown, fills, data)
        features[:, firsts[marked] + 1] = is_unknown[:, marked]
        for j in categories:
            column = self.columns[j]
            places[:, j] = positions = column.positions(frame.column(j))
            features[:, firsts[j] : firsts[j] + column.codes.shape[1]] = column.codes[positions]
            if "" in frame.labels[j]:
                is_blank[:, j] = (positions < 0) & (data[:, j] == frame.labels[j].index(""))
        is_unknown |= places < 0
        imputed = is_unknown & imputes
        unknown = imputed[:, self.owners[self.order]]
        if self.directions is not None:
            is_lost = imputed[:, self.owners[self.sampled]].any(axis=1)
            unknown[:, -self.directions.shape[1] :] = is_lost[:, None]
        empty = is_blank.all(axis=1)
        unknown[empty] = False
        return Encoded(
            self._seen(features),
            unknown if unknown.any() else None,
            empty if empty.any() else None,
            places.take(leveled, axis=1) if leveled.size else None,
        )

    @derived
    def _layout(self) -> _Layout:
        columns = self.columns
        is_category = np.array([column.kind == "category" for column in columns])
        has_fill = np.array([column.fill is not None for column in columns])
        imputes = np.array([column.imputes for column in columns])
        return _Layout(
            np.searchsorted(self.owners, range(len(columns))),
            np.array([column.fill or 0.0 for column in columns]),
            np.flatnonzero(has_fill),
            imputes,
            np.flatnonzero(is_category).tolist(),
            # A row that lacks a value is predicted less well: to the noise, that is a category.
            np.flatnonzero(is_category | (has_fill & ~imputes)),
        )

    def _seen(self, features: Floats) -> Floats:
        X = np.ascontiguousarray(features[:, self.selection], float)
        if self.directions is not None:
            X[:, -self.directions.shape[1] :] = features[:, self.sampled] @ self.directions
        return X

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
            block = features[:, self.owners == j]
            numbers = (
                block[:, 0] if column.fill is None else np.where(block[:, 1], np.nan, block[:, 0])
            )
            if column.kind == "category":
                codes = column.codes[:-1]
                numbers = np.argmin((codes * codes).sum(axis=1) - 2 * block @ codes.T, axis=1) * 1.0
            columns.append(Values(column.kind or "number", numbers, column.categories))
        return Frame.of(self.names, columns)

    def by_feature(self, slopes: Floats) -> Floats:
        """Take slopes along the last axis from the model's features to all, by the chain rule."""
        result = self.restored(slopes)
        if self.directions is not None:
            result[..., self.sampled] = slopes[..., -self.directions.shape[1] :] @ self.directions.T
        return result

    def by_column(self, slopes: Floats) -> Floats:
        """Return, along the last axis, the slope of each column's first feature."""
        return self.by_feature(slopes)[..., np.unique(self.owners, return_index=True)[1]]
