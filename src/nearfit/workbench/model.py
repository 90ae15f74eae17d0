"""A model that takes whole tables: an estimator and column codings for each group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nearfit._records import Record
from nearfit._typing import Bools, Floats
from nearfit.io.reader import ReadOptions
from nearfit.io.table import Table, counted, listing
from nearfit.io.values import ValueReader
from nearfit.workbench.columns import Column, Note, describe, partial_targets, report_coding
from nearfit.workbench.dataset import Dataset, group_labels

_MOST_ROWS_DROPPED = 0.1  # With more rows incomplete, gaps are filled in instead.


@dataclass
class GroupModel(Record):
    """The fit to one group of rows; without groups, to all of them."""

    label: str
    columns: list[Column]
    estimator: Any
    order: list[int]  # Of the columns among the features.

    def is_consistent(self) -> bool:
        complete = sorted(self.order) == list(range(len(self.columns)))
        return complete and self.estimator.n_features_in_ == len(self.feature_names)

    @property
    def feature_names(self) -> list[str]:
        return [name for j in self.order for name in self.columns[j].feature_names]

    def encode(self, values: list[pd.Series]) -> Floats:
        """Return the features; a row with NaN has no answer."""
        return np.hstack([self.columns[j].encode(values[j]) for j in self.order])

    def table(self, features: Floats) -> Any:
        """Return the features as the estimator was given them."""
        names = getattr(self.estimator, "feature_names_in_", None)
        return features if names is None else pd.DataFrame(features, columns=names)


@dataclass(frozen=True)
class Inputs:
    """A table's predictors, in the order of the model's columns, and each row's group."""

    values: list[pd.Series]
    groups: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Inputs":
        return cls([predictor.values for predictor in data.predictors], data.groups)

    def rows_by_group(self) -> dict[str, np.ndarray]:
        return dict(pd.Series(self.groups).groupby(self.groups, sort=False).indices)


@dataclass
class TableModel(Record):
    """What ``nearfit fit`` saves. Its methods take a DataFrame and match columns by name.

    A row gets NaN if its group is new, or if it lacks a value that the training rows had.

    Attributes
    ----------
    target : str
    by : str or None
        The column whose groups each have their own fit.
    groups : list
        One record a group, with its ``label``, ``columns`` and fitted ``estimator``.
    """

    target: str
    by: str | None
    groups: list[GroupModel]

    def is_consistent(self) -> bool:
        return bool(self.groups)

    def read(self, table: Table, reader: ValueReader) -> Inputs:
        """Find and read the model's columns."""
        columns = self.groups[0].columns
        needed = [column.name for column in columns] + [self.by] * (self.by is not None)
        missing = [name for name in needed if not table.matches(str(name))]
        if missing:
            raise ValueError(
                f"{table.source} lacks the model's column{'s' * (len(missing) > 1)} "
                f"{listing(missing, 50)}. It has {listing(table.names)}."
            )
        groups = np.full(len(table), "", object)
        if self.by is not None:
            groups = group_labels(table, table.find(self.by), reader)
        return Inputs([column.read(table, reader) for column in columns], groups)

    def split(self, inputs: Inputs) -> Iterator[tuple[GroupModel, np.ndarray, list[pd.Series]]]:
        """Yield each known group's model, rows and values."""
        models = {group.label.casefold(): group for group in self.groups}
        for label, rows in inputs.rows_by_group().items():
            if label.casefold() in models:
                yield models[label.casefold()], rows, [v.iloc[rows] for v in inputs.values]

    def apply(
        self,
        inputs: Inputs,
        compute: Callable[[Any, Any, np.ndarray], Any],
        width: int,
        wanted: Bools | None = None,
    ) -> Floats:
        """Collect compute(estimator, features, rows), `width` numbers a row, in input order."""
        result = np.full((len(inputs.groups), width), np.nan)
        for group, rows, values in self.split(inputs):
            features = group.encode(values)
            ready = ~np.isnan(features).any(axis=1) & (True if wanted is None else wanted[rows])
            if ready.any():
                answers = compute(group.estimator, group.table(features[ready]), rows[ready])
                result[rows[ready]] = np.reshape(answers, (-1, width))
        return result

    def values(self, inputs: Inputs) -> Floats:
        """Return the predictions."""
        return self.apply(inputs, lambda estimator, X, _: estimator.predict(X), 1)[:, 0]

    def band(self, inputs: Inputs, level: float, kind: str) -> Floats:
        """Return the predictions, lower ends and upper ends, shape (3, rows)."""

        def compute(estimator: Any, X: Any, rows: np.ndarray) -> Floats:
            (forecast,) = estimator._forecasts(X)
            return np.column_stack([forecast.value, forecast.interval(level, kind)])

        return self.apply(inputs, compute, 3).T

    def _inputs(self, frame: pd.DataFrame) -> Inputs:
        return self.read(Table.from_frame(pd.DataFrame(frame), first=0), ValueReader(ReadOptions()))

    def predict(self, X: pd.DataFrame) -> Floats:
        """Predict the target for each row of a DataFrame; the result has shape (n,)."""
        return self.values(self._inputs(X))

    def predict_interval(
        self, X: pd.DataFrame, level: float = 0.95, kind: str = "prediction"
    ) -> Floats:
        """Return intervals of shape (n, 2), as the estimators' `predict_interval` does."""
        inputs = self._inputs(X)
        return self.apply(inputs, lambda e, X, _: e.predict_interval(X, level, kind), 2)

    def p_values(self, X: pd.DataFrame, y: Any) -> Floats:
        """Return each reading's p-value, as the estimators' `p_values` does."""
        readings = np.asarray(y, dtype=float)
        if readings.shape != (len(X),):
            raise ValueError(f"y must be a vector of {len(X)} readings.")
        known = ~np.isnan(readings)
        return self.apply(
            self._inputs(X), lambda e, X, rows: e.p_values(X, readings[rows]), 1, known
        )[:, 0]


def usable_rows(data: Dataset) -> tuple[Bools, bool]:
    """Return the rows to train on, and whether gaps in their predictors are to be filled in."""
    gaps = np.any([predictor.values.isna().to_numpy() for predictor in data.predictors], axis=0)
    fill = len(data.predictors) > 1 and bool(gaps[data.known].mean() > _MOST_ROWS_DROPPED)
    return data.known if fill else data.known & ~gaps, fill


def learn_columns(data: Dataset, fill: bool, compact: bool, note: Note) -> list[Column]:
    """Learn the predictors' codings from usable rows."""
    columns = []
    targets = partial_targets([(p.kind, p.values) for p in data.predictors], data.y)
    for p, y in zip(data.predictors, targets, strict=True):
        column = describe(p.name, p.kind, p.values, y, fill, compact)
        columns.append(replace(column, day_first=p.day_first, decimal=p.decimal))
        report_coding(columns[-1], p.values, note)
    return columns


def fit_table(data: Dataset, estimator: Any, note: Note) -> TableModel:
    """Fit a copy of the estimator to each group's usable rows."""
    usable, fill = usable_rows(data)
    if not usable.any():
        raise ValueError(f"No usable row is left: none has {data.target!r} and every predictor.")
    if (data.known & ~usable).any():
        gappy = [p.name for p in data.predictors if p.values[data.known].isna().any()]
        lost = counted(int((data.known & ~usable).sum()), "row")
        note(f"Left {lost} out of the fit for gaps in {listing(gappy)}.")
    data = data.take(usable)
    compact = type(estimator).__name__ == "LocalRegressor"  # Each feature multiplies its terms.
    groups: list[GroupModel] = []
    for label, rows in Inputs.of(data).rows_by_group().items():
        part = data.take(rows)
        columns = learn_columns(part, fill, compact, note if not groups else lambda _: None)
        group = GroupModel(label, columns, clone(estimator), data.by_name)
        group.estimator.fit(group.encode(Inputs.of(part).values), part.y, part.weights)
        groups.append(group)
    return TableModel(data.target, data.by, groups)
