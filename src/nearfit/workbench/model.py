"""`TableModel`: a model that takes whole tables."""

import os
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

import numpy as np
import pandas as pd

from nearfit._records import Record
from nearfit._typing import Floats, Ints
from nearfit._words import counted, find_all, listing, matches
from nearfit.table.arguments import as_floats, check_level
from nearfit.table.effects import local_effects
from nearfit.table.frame import Frame
from nearfit.table.values import Values, read_labels, read_values
from nearfit.workbench.dataset import Dataset, as_dataframe, read_column, row_numbers
from nearfit.workbench.holdout import Assessment, Score, assess
from nearfit.workbench.methods import method_name
from nearfit.workbench.parts import GroupModel, collect, split


@dataclass
class Input(Record):
    """A column that a model needs, and how the training file spelled it."""

    name: str
    kind: str | None
    day_first: bool | None = None
    decimal: str | None = None


def inputs_of(frame: Frame) -> list[Input]:
    """Describe a frame's columns."""
    return [Input(name, kind) for name, kind in zip(frame.names or [], frame.kinds, strict=True)]


@dataclass
class Evidence(Record):
    """Some rows, and the model's answers for them."""

    inputs: Frame
    parts: Frame | None  # The column `by`.
    rows: Annotated[Ints, "rows"]
    found: Assessment

    @classmethod
    def of(cls, data: Dataset, found: Assessment) -> "Evidence":
        return cls(data.inputs, data.parts and Frame.of(None, [data.parts]), data.rows, found)

    @property
    def labels(self) -> Values | None:
        return None if self.parts is None else self.parts.column(0)


@dataclass
class Validation(Record):
    """What `fit` measured."""

    trained_rows: int
    held_out_rows: int
    level: float
    method: str  # How rows were held out, in a sentence.
    scores: list[Score]
    evidence: Evidence | None = None  # A sample of the training rows, with held-out answers.


@dataclass(repr=False)
class TableModel(Record):
    """What `nearfit.fit` returns and ``nearfit fit`` saves.

    Its methods take a pandas, polars or Arrow table, and match columns by name, ignoring case
    and spacing. A row gets NaN only if it has no predictor at all, or a new label of `by`.

    Attributes
    ----------
    target : str
    predictors : list of str
    by : str or None
        The column whose groups each have their own fit.
    groups : list
        One record a group, with its ``label``, ``columns`` and fitted ``estimator``.
    scores : pandas.DataFrame
        The held-out rmse, mae, r2 and coverage: a row for the model, and one for "linear".
    notes : list of str
        What was done to the columns.
    """

    target: str
    by: str | None
    inputs: list[Input]
    groups: list[GroupModel]
    notes: list[str] = field(default_factory=list)
    validation: Validation | None = None

    def is_consistent(self) -> bool:
        widths = {group.estimator.n_features_in_ for group in self.groups}
        return widths == {len(self.inputs)}

    @property
    def predictors(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def needed(self) -> list[Input]:
        """The columns that a new table must have."""
        return self.inputs + ([] if self.by is None else [Input(self.by, "category")])

    @property
    def method(self) -> str:
        return method_name(self.groups[0].estimator)

    @property
    def scores(self) -> pd.DataFrame:
        scores = [] if self.validation is None else self.validation.scores
        table = pd.DataFrame(map(asdict, scores), columns=list(Score.__annotations__))
        return table.set_index("method").astype(float)

    def __repr__(self) -> str:
        text = f"{self.method} predicts {self.target!r} from {listing(self.predictors)}"
        if self.validation is not None:
            text += f", trained on {counted(self.validation.trained_rows, 'row')}"
        if self.by is not None:
            text += f" in {counted(len(self.groups), 'group')} of {self.by!r}"
        return text + "."

    def read(self, table: Any, with_target: bool = True) -> Dataset:
        """Find and read the model's columns, and the target's if it is there."""
        table, target = as_dataframe(table), self.target
        names = list(table.columns)
        places = find_all(names, [column.name for column in self.needed])
        columns = [
            read_values(table.iloc[:, j], f"column {c.name!r}", c.kind, bool(c.day_first))
            for j, c in zip(places, self.inputs, strict=False)
        ]
        y = np.full(len(table), np.nan)
        if with_target and matches(names, target):
            y = read_column(table, find_all(names, [target])[0], "number").numbers
        parts = None if self.by is None else read_labels(table.iloc[:, places[-1]])
        inputs = Frame.of(self.predictors, columns)
        return Dataset(target, y, inputs, np.ones(y.size), row_numbers(table), self.by, parts)

    def _collect(self, table: Any, compute: Any, width: int) -> Floats:
        data = self.read(table, with_target=False)
        return collect(self.groups, data.inputs, data.parts, compute, width)

    def assess(self, data: Dataset, level: float = 0.95, kind: str = "prediction") -> Assessment:
        """Answer rows that `read` returned."""
        check_level(level)
        return assess(self.groups, data.inputs, data.parts, data.y, level, kind)

    def predict(self, X: Any) -> Floats:
        """Predict the target for each row of a table; the result has shape (n,)."""
        return self._collect(X, lambda estimator, rows, _: estimator.predict(rows), 1)[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "prediction") -> Floats:
        """Return intervals of shape (n, 2), as the estimators' `predict_interval` does."""
        return self._collect(X, lambda e, rows, _: e.predict_interval(rows, level, kind), 2)

    def predict_quantile(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Floats:
        """Return quantiles of a new reading, as the estimators' `predict_quantile` does."""
        found = self._collect(
            X, lambda e, rows, _: e.predict_quantile(rows, quantiles), np.size(quantiles)
        )
        return found.reshape(len(found), *np.shape(quantiles))

    def p_values(self, X: Any, y: Any) -> Floats:
        """Return each reading's p-value, as the estimators' `p_values` does; NaN for a gap."""
        data, readings = self.read(X, with_target=False), as_floats(y, "y")
        if readings.shape != data.y.shape:
            raise ValueError(f"y must be a vector of {data.y.size} readings.")
        return assess(self.groups, data.inputs, data.parts, readings, 0.95).p_values

    def effects(self, table: Any = None) -> pd.DataFrame:
        """Return each predictor's accumulated local effect on the target, the strongest first.

        Parameters
        ----------
        table : table, optional
            The rows to average over; by default a sample of the training rows.

        Returns
        -------
        pandas.DataFrame
            One row for each `predictor` and `value` of it. `effect` is in the target's units,
            about its mean. `importance` is the sd of what the predictor adds. Collinear columns
            move together, and `together_with` names the others. With `by`, that column leads.
        """
        evidence = self.evidence() if table is None else None
        data = evidence or self.read(table, with_target=False)
        inputs, parts = data.inputs, evidence.labels if evidence else data.parts
        names, frames = self.predictors, []
        for group, rows in split(self.groups, parts, len(inputs)):  # type: ignore[arg-type]
            for effect in frame_effects(group.estimator, inputs.take(rows)):
                j, *others = effect.columns
                columns = {} if self.by is None else {self.by: group.label}
                columns |= {"predictor": names[j], "value": inputs.shown(j, effect.grid).tolist()}
                columns |= {"effect": effect.values, "importance": effect.importance}
                columns["together_with"] = ", ".join(names[k] for k in others)
                frames.append(pd.DataFrame(columns).astype({"value": object}))
        return pd.concat(frames, ignore_index=True)

    def evidence(self) -> Evidence:
        """Return a sample of the training rows, with their held-out answers."""
        if self.validation is None or self.validation.evidence is None:
            raise ValueError("This model keeps no sample of its training table. Give a table.")
        return self.validation.evidence

    def report(self, path: str | os.PathLike[str], table: Any = None) -> None:
        """Write a self-contained HTML page: of the fit, or of a check of a table.

        Parameters
        ----------
        path : str or path-like
        table : table, optional
            New rows, with the target.
        """
        from nearfit.report.pages import write_report

        write_report(self, path, table)


def frame_effects(estimator: Any, frame: Frame) -> list[Any]:
    """Return the `Effect` of each of a frame's columns on an estimator's predictions."""

    def predict(data: Floats) -> Floats:
        return estimator.predict(Frame(data, frame.names, frame.kinds, frame.labels))

    return local_effects(predict, frame.data, [kind == "category" for kind in frame.kinds])
