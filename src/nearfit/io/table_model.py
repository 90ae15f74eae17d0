"""A model that takes whole tables: an estimator and column codings for each group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nearfit._records import Record
from nearfit._typing import Bools, Floats
from nearfit.io.columns import Column, Note, complete_rows, describe, report_coding
from nearfit.io.dataset import Dataset, group_labels
from nearfit.io.reader import ReadOptions
from nearfit.io.table import Table, counted, listing
from nearfit.io.values import ValueReader


@dataclass
class GroupModel(Record):
    """The fit to one group of rows; without groups, to all of them."""

    label: str
    columns: list[Column]
    estimator: Any

    def encode(self, values: list[pd.Series]) -> Floats:
        """Return the features; a row with NaN has no answer."""
        return np.hstack([c.encode(v) for c, v in zip(self.columns, values, strict=True)])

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

    def surprises(self, inputs: Inputs, y: Floats) -> Floats:
        """Return the p-values of the readings; NaN where there is none."""
        return self.apply(inputs, lambda e, X, rows: e.p_values(X, y[rows]), 1, ~np.isnan(y))[:, 0]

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
        return self.surprises(self._inputs(X), np.asarray(y, dtype=float))


def fit_table(data: Dataset, estimator: Any, note: Note) -> TableModel:
    """Fit a copy of the estimator to each group's usable rows."""
    usable, fill = complete_rows([predictor.values for predictor in data.predictors], data.known)
    if not usable.any():
        raise ValueError(f"No usable row is left: none has {data.target!r} and every predictor.")
    if (data.known & ~usable).any():
        gappy = [p.name for p in data.predictors if p.values[data.known].isna().any()]
        lost = counted(int((data.known & ~usable).sum()), "row")
        note(f"Left {lost} out of the fit for gaps in {listing(gappy)}.")
    data = data.take(usable)
    compact = type(estimator).__name__ == "LocalRegressor"  # Each feature multiplies its terms.
    groups = []
    for label, rows in Inputs.of(data).rows_by_group().items():
        part = data.take(rows)
        columns = [
            replace(
                describe(p.name, p.kind, p.values, part.y, fill, compact), day_first=p.day_first
            )
            for p in part.predictors
        ]
        for column, predictor in zip(columns, part.predictors, strict=True):
            report_coding(column, predictor.values, note)
        group = GroupModel(label, columns, clone(estimator))
        group.estimator.fit(group.encode(Inputs.of(part).values), part.y, part.weights)
        groups.append(group)
    return TableModel(data.target, data.by, groups)
