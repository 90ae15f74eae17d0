"""`TableModel`: a model that takes whole tables."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, find, listing, matches
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit.models.methods import method_name
from nearfit.table.arguments import as_floats, check_level
from nearfit.table.dataset import Dataset
from nearfit.table.effects import Effect, local_effects
from nearfit.table.frame import Frame
from nearfit.table.labels import Levels
from nearfit.table.parser import Parser, stray_notes
from nearfit.table.values import row_numbers
from nearfit.workbench.checking import Check
from nearfit.workbench.conditions import selected
from nearfit.workbench.holdout import Assessment, Score, assess
from nearfit.workbench.inputs import Input, muted_names, read_inputs
from nearfit.workbench.parts import GroupModel, Stream, collect, split
from nearfit.workbench.roles import (
    as_dataframe,
    several_names,
)
from nearfit.workbench.suspects import without_new_codes


@dataclass
class Evidence(State):
    """Some training rows, and the held-out answers for them."""

    inputs: Frame
    parts: Frame | None  # The column `by`.
    rows: Annotated[Ints, "rows"]
    times: Annotated[Floats, "rows"] | None
    found: Assessment

    @classmethod
    def of(cls, data: Dataset, found: Assessment) -> "Evidence":
        parts = data.parts and Frame.of(None, [data.parts])
        return cls(data.inputs, parts, data.rows, data.times, found)

    def dataset(self, target: str) -> Dataset:
        parts = None if self.parts is None else self.parts.column(0)
        y = self.found.y
        return Dataset(
            target, y, self.inputs, np.ones(y.size), self.rows, parts=parts, times=self.times
        )


@dataclass
class Validation(State):
    """What `fit` measured."""

    trained_rows: int
    held_out_rows: int
    level: float
    method: str  # How rows were held out, in a sentence.
    scores: list[Score]
    evidence: Evidence | None = None  # A sample of the training rows, with held-out answers.


@dataclass(repr=False)
class TableModel(State):
    """What `nearfit.fit` returns and ``nearfit fit`` saves.

    Its methods take a pandas, polars or Arrow table, and match columns by name, ignoring case
    and spacing. A row gets NaN only if it has no predictor at all, or a new label of `by`.

    Attributes
    ----------
    target : str
    predictors : list of str
    method : str
        The name that `scores` lists the model under.
    by : str or None
        The column whose groups each have their own fit.
    time : str or None
        The column that orders the rows, "row", or None if they are independent.
    groups : list
        One entry a group, with its ``label``, ``columns`` and fitted ``estimator``.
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
    clock: Input | None = None  # A record's time column.
    target_codes: list[float] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # Named by the user as gaps, in any column.
    finds_codes: bool = True  # In new rows too.
    pivot: str | None = None  # The column of tags, if the training file was long.
    target_unit: str | None = None

    def is_consistent(self) -> bool:
        widths = {len(group.columns) for group in self.groups}
        return widths == {len(self.inputs)}

    @property
    def predictors(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def needed(self) -> list[Input]:
        """Internal: the columns that a new table must have."""
        by = None if self.by is None else Input(self.by, "category")
        return self.inputs + [column for column in (self.clock, by) if column is not None]

    @property
    def time(self) -> str | None:
        return self.clock.name if self.clock else "row" if self.groups[0].history else None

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

    def parser(self) -> Parser:
        """Internal: return a parser that knows the model's spellings of a gap."""
        return Parser(self.missing)

    def read(
        self,
        table: Any,
        with_target: bool = True,
        parser: Parser | None = None,
        ignore: Sequence[str] = (),
        source: str = "The table",
    ) -> Dataset:
        """Internal: find and read the model's columns, and the target's if it is there.

        A `parser` that counts strays is a check's: to it, a code that training did not have is a
        reading. The columns in `ignore` are all gaps.
        """
        table = as_dataframe(table)
        parser = parser or self.parser()
        names = list(table.columns)
        notes = []
        muted = muted_names([*self.predictors, self.target], table, ignore)
        columns = read_inputs(self.needed, table, parser, muted, source)
        for j, column in enumerate(self.inputs):
            if column.kind == "number" and self.finds_codes and parser.strays is None:
                trained = (group.columns[j] for group in self.groups)
                columns[j], found = without_new_codes(column.name, columns[j], trained)
                notes += found
        y = np.full(len(table), np.nan)
        if with_target and self.target not in muted and matches(names, self.target):
            target = Input(self.target, "number", codes=self.target_codes, unit=self.target_unit)
            y = target.read(table, find(names, self.target), parser).numbers
        inputs = Frame.of(self.predictors, columns[: len(self.inputs)])
        rows = row_numbers(table.index)
        data = Dataset(self.target, y, inputs, np.ones(y.size), rows, self.by, notes=notes)
        if self.time is not None:
            data = replace(
                data, times=columns[len(self.inputs)].numbers if self.clock else y * np.nan
            )
        return data if self.by is None else replace(data, parts=columns[-1])

    def _notes_on_new_groups(self, data: Dataset) -> list[str]:
        if data.parts is None:
            return []
        known = Levels([group.label for group in self.groups])
        new = [label for label in data.parts.labels if known.find(label) < 0]
        note = f"{self.by!r} has groups with no model, {listing(new, 5)}: no prediction."
        return [note] if new else []

    def _collect(self, table: Any, compute: Any, width: int) -> Floats:
        data = self.read(table, with_target=False)
        stream = Stream()
        found = collect(self.groups, data, compute, width, stream)
        for note in data.notes + stream.notes() + self._notes_on_new_groups(data):
            warnings.warn(note, stacklevel=3)
        return found

    def assess(
        self, data: Dataset, level: float = 0.95, stream: Stream | None = None
    ) -> Assessment:
        """Internal: answer rows that `read` returned. A `stream` carries a record on."""
        check_level(level)
        return assess(self.groups, data, level, stream=stream)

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
        data = self.read(X, with_target=False)
        readings = as_floats(y, "y")
        if readings.shape != data.y.shape:
            raise ValueError(f"y must be a vector of {data.y.size} readings.")
        for note in data.notes:
            warnings.warn(note, stacklevel=2)
        return self.assess(replace(data, y=readings)).p_values

    def start_check(
        self, level: float = 0.95, threshold: float | None = None, ignore: Sequence[str] = ()
    ) -> Check:
        """Internal: return a check that takes rows a block at a time."""
        check_level(level)
        is_dated = self.clock is not None and self.clock.kind == "date"
        muted = [j for name in ignore for j in matches(self.predictors, name)]
        return Check(
            self.groups, [*self.predictors, self.target], level, threshold, is_dated, muted
        )

    def checked(
        self,
        table: Any,
        level: float = 0.95,
        threshold: float | None = None,
        where: Any = None,
        ignore: Any = None,
    ) -> tuple[pd.DataFrame, Check]:
        """Internal: return what `check` does, and the check, with its verdict and events."""
        where = where(table) if callable(where) else where
        ignore = several_names(ignore, "ignore", table)
        table = as_dataframe(table)
        check = self.start_check(level, threshold, ignore)
        parser = self.parser()
        parser.strays = Counter()
        data = self.read(table, parser=parser, ignore=ignore)
        notes = stray_notes(parser)
        judged = check.judge(replace(data, weights=1.0 * selected(table, where, parser)))
        for note in notes + check.notes:
            warnings.warn(note, stacklevel=3)
        return check.flag(judged).set_axis(table.index), check

    def check(
        self,
        table: Any,
        level: float = 0.95,
        threshold: float | None = None,
        where: Any = None,
        ignore: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Flag rows whose inputs are unlike the training rows, or whose reading does not fit them.

        Parameters
        ----------
        table : table
            Without the target's column, only the inputs are checked.
        level : float, default=0.95
            The chance that a healthy table gets no flag.
        threshold : float, optional
            Instead, flag each p-value under this.
        where : str or array-like of bool, optional
            Check only these rows.
        ignore : str or list of str, optional
            Columns to raise no alarm for, such as a broken sensor's. The table may lack them.

        Returns
        -------
        pandas.DataFrame
            For each row: predicted, p_value, flagged, and cause, the column most to blame.
        """
        return self.checked(table, level, threshold, where, ignore)[0]

    def events(
        self,
        table: Any,
        level: float = 0.95,
        where: Any = None,
        ignore: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Return the runs of rows that `check` flags; the parameters are as there.

        The columns are start, end, rows (the number flagged), cause (the column most to blame)
        and size (its mean deviation, in standard deviations).
        """
        return self.checked(table, level, None, where, ignore)[1].event_table()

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
        data = self.evidence().dataset(self.target) if table is None else self.read(table, False)
        inputs = data.inputs
        names = self.predictors
        frames = []
        for group, rows in split(self.groups, data):
            for effect in frame_effects(group, inputs.take(rows)):
                j, *others = effect.columns
                columns: dict[str, Any] = {} if self.by is None else {self.by: group.label}
                columns |= {"predictor": names[j], "value": inputs.shown(j, effect.grid).tolist()}
                columns |= {"effect": effect.values, "importance": effect.importance}
                columns["together_with"] = ", ".join(names[k] for k in others)
                frames.append(pd.DataFrame(columns).astype({"value": object}))
        return pd.concat(frames, ignore_index=True)

    def evidence(self) -> Evidence:
        """Internal: return a sample of the training rows, with their held-out answers."""
        if self.validation is None or self.validation.evidence is None:
            raise ValueError("This model keeps no sample of its training table. Give a table.")
        return self.validation.evidence

    def report(self, path: str | os.PathLike[str], table: Any = None) -> None:
        """Write a self-contained HTML page: of the fit, or of a check of a table.

        Parameters
        ----------
        path : str or path-like
        table : table, optional
            New rows.
        """
        from nearfit.report.pages import write_report

        write_report(self, path, table)


def frame_effects(group: GroupModel, frame: Frame) -> list[Effect]:
    """Return the effect of each of a frame's columns; in a record, once it has settled."""

    def predict(data: Floats) -> Floats:
        return group.estimator.predict(group.steady(replace(frame, data=data)))

    return local_effects(predict, frame.data, [kind == "category" for kind in frame.kinds])
