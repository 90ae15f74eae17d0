"""`TableModel`: a model that takes whole tables."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, listing
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit.models.methods import method_name
from nearfit.table.arguments import as_floats
from nearfit.table.dataset import Dataset
from nearfit.table.labels import label_columns
from nearfit.table.parser import Parser, stray_notes
from nearfit.validation.scores import Score
from nearfit.workbench.checking import Check
from nearfit.workbench.conditions import selected
from nearfit.workbench.effects import effects_table
from nearfit.workbench.holdout import assess, collect
from nearfit.workbench.notes import notes_on_lost_inputs
from nearfit.workbench.parts import GroupModel, notes_on_new_groups, predict_parts
from nearfit.workbench.roles import as_dataframe, several_names
from nearfit.workbench.signature import Signature
from nearfit.workbench.stream import Stream, Undo
from nearfit.workbench.summary import Validation, evidence_of
from nearfit.workbench.verdicts import event_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class TableModel(State):
    """What `nearfit.fit` returns and ``nearfit fit`` saves.

    Its methods take a pandas, polars or Arrow table, and match columns by name, ignoring case
    and spacing. A row gets NaN only if it has no predictor at all, or a new label of `by`.

    Attributes
    ----------
    target : str
        Empty for a monitor, which ``y="none"`` gives.
    predictors : list of str
    method : str
        The name that `scores` lists the model under.
    by : str, list of str or None
        The columns whose groups each have their own fit.
    time : str or None
        The column that orders the rows, "row", or None if they are independent.
    groups : list
        One entry a group, with its ``label``, ``columns`` and fitted ``estimator``, which is None
        for a record.
    scores : pandas.DataFrame
        The held-out rmse, mae, r2 and coverage: a row for the model, and one for "linear". A
        record also has "updated" (given every reading as it comes), "mean" and "last value".
    correction : float, or with `by` a pandas.Series
        What `update` has learned to add to the frozen model's prediction, at the latest inputs.
    notes : list of str
        What was done to the columns.
    """

    signature: Signature
    groups: list[GroupModel]
    notes: list[str] = field(default_factory=list)
    validation: Validation | None = None
    undo: Undo | None = None  # Only from the command line.

    def is_consistent(self) -> bool:
        signature = self.signature
        return bool(self.groups) and all(
            len(group.columns) == len(signature.inputs) * group.predicts
            and len(group.monitor.levels) in (0, len(signature.causes) - 1)
            and signature.is_record == bool(group.record or group.log)
            for group in self.groups
        )

    @property
    def target(self) -> str:
        return self.signature.target.name

    @property
    def predictors(self) -> list[str]:
        return self.signature.predictors

    @property
    def by(self) -> str | list[str] | None:
        names = self.signature.by
        return list(names) if len(names) > 1 else next(iter(names), None)

    @property
    def time(self) -> str | None:
        clock = self.signature.clock
        return clock.name if clock else "row" if self.signature.is_record else None

    @property
    def method(self) -> str:
        group = self.groups[0]
        if group.record is not None:
            return group.record.method
        return method_name(group.estimator) if group.predicts else ""

    @property
    def scores(self) -> pd.DataFrame:
        scores = [] if self.validation is None else self.validation.scores
        table = pd.DataFrame(map(asdict, scores), columns=list(Score.__annotations__))
        return table.set_index("method").astype(float)

    def __repr__(self) -> str:
        held_out = self.validation.sentence() if self.validation else ""
        return "\n".join(filter(None, [headline(self), held_out]))

    def _collect(self, table: Any, compute: Any, width: int) -> Floats:
        data = read_rows(require_target(self), table, with_target=False)
        stream = Stream()
        if compute is None and not self.signature.is_record:  # That needs no calibration.
            answers = predict_parts(self.groups, data)[:, None]
        else:
            answers = collect(self.groups, data, compute or (lambda d, _: d.value), width, stream)
        notes = stream.notes() + notes_on_new_groups(self.groups, data)
        for note in data.notes + notes + notes_on_lost_inputs(self.groups, data):
            warnings.warn(note, stacklevel=3)
        return answers

    def predict(self, X: Any) -> Floats:
        """Predict the target for each row of a table; the result has shape (n,)."""
        return self._collect(X, None, 1)[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "prediction") -> Floats:
        """Return intervals of shape (n, 2), as the estimators' `predict_interval` does."""
        return self._collect(X, lambda distribution, _: distribution.interval(level, kind), 2)

    def predict_quantile(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Floats:
        """Return quantiles of a new reading, as the estimators' `predict_quantile` does."""
        answers = self._collect(
            X, lambda distribution, _: distribution.quantiles(quantiles), np.size(quantiles)
        )
        return answers.reshape(len(answers), *np.shape(quantiles))

    def p_values(self, X: Any, y: Any) -> Floats:
        """Return each reading's p-value, as the estimators' `p_values` does; NaN if missing."""
        data = read_rows(require_target(self), X, with_target=False)
        readings = as_floats(y, "y")
        if readings.shape != data.y.shape:
            raise ValueError(f"y must be a vector of {data.y.size} readings.")
        for note in data.notes:
            warnings.warn(note, stacklevel=2)
        return assess(self.groups, replace(data, y=readings), 0.95).p_values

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
            The chance that a healthy table gets no flag; in a record, that 1,000 healthy rows do.
        threshold : float, optional
            Instead, flag each p-value under this.
        where : str or array-like of bool, optional
            Check only these rows.
        ignore : str or list of str, optional
            Columns to raise no alarm for, such as a broken sensor's. The table may lack them.

        Returns
        -------
        pandas.DataFrame
            For each row: predicted, p_value, flagged, and cause, the column most to blame. For a
            record it is what `update` would return, but the model is not changed. A row that could
            not be tested has no p_value, and a warning counts such rows.
        """
        return check_table(self, table, level, threshold, where, ignore)[0]

    def update(
        self,
        table: Any,
        level: float = 0.95,
        threshold: float | None = None,
        where: Any = None,
        ignore: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Carry a record on: answer and check each row, and only then learn from it.

        This changes the model. The answers do not depend on how the rows are split among calls, and
        a row that was sent before changes nothing. A row with only its time and target is a lab
        result for the inputs of that time. The parameters are as in `check`.

        Returns
        -------
        pandas.DataFrame
            For each row: predicted, lower, upper, p_value, flagged and cause.

        Examples
        --------
        >>> import numpy as np, pandas as pd, nearfit
        >>> load, noise = np.random.default_rng(0).normal(size=(2, 900))
        >>> time = pd.date_range("2031", periods=900, freq="h")
        >>> record = pd.DataFrame({"time": time, "load": load})
        >>> record["heat"] = load + noise / 10 + 2 * (record.index >= 600)
        >>> model = nearfit.fit(record[:500], model="linear")
        >>> model.update(record[500:]).flagged.tail(200).any()
        np.False_
        >>> model.events().cause.tolist(), round(model.correction)
        (['heat'], 2)
        """
        require_record(self)
        answers, check = check_table(self, table, level, threshold, where, ignore, is_kept=True)
        # One assignment, so that an error on the way leaves the model as it was.
        vars(self).update(vars(updated(self, check)))
        return answers

    @property
    def correction(self) -> Any:
        require_record(require_target(self))
        sizes = {
            group.label: group.record.latest_correction for group in self.groups if group.record
        }
        if not (by := self.signature.by):
            return sizes[""]
        index = pd.DataFrame(label_columns(by, list(sizes))).set_index(by).index
        return pd.Series(list(sizes.values()), index, name="correction")

    def events(
        self,
        table: Any = None,
        level: float = 0.95,
        where: Any = None,
        ignore: str | Sequence[str] | None = None,
        threshold: float | None = None,
    ) -> pd.DataFrame:
        """Return the runs of rows that `check` flags, or with no table those that `update` has.

        The parameters are as in `check`.

        Returns
        -------
        pandas.DataFrame
            One row for each cause and unit: the column `by`, if any; start and end; rows, the
            number flagged; cause; size, its mean deviation in standard deviations; kind, one of
            range, relation, frozen, dead, label and drift; and ongoing.
        """
        if table is not None:
            return check_table(self, table, level, threshold, where, ignore)[1].events()
        require_record(self)
        events = event_table(self.signature, {g.label: g.watch.log for g in self.groups if g.watch})
        if self.signature.clock is None:  # A record counts its rows from 1, and a table from 0.
            events[["start", "end"]] -= 1
        return events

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
            move together, and `together_with` names the others. With `by`, its columns lead.
            A column of a spectrum has one row, with the importance of the band around it.
        """
        require_target(self)
        data = (
            evidence_of(self.validation).dataset(self.target)
            if table is None
            else read_rows(self, table, False)
        )
        return effects_table(self.signature, self.groups, data)

    def plot(self) -> "Figure":
        """Draw the fit over a sample of the training rows: a curve, a surface, or the effects.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from nearfit.report.figures import training_figure
        from nearfit.report.style import styled

        with styled():
            return training_figure(require_target(self), managed=True)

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


def headline(model: TableModel) -> str:
    """Say what the model does, in one sentence."""
    text = model.signature.describe(model.method)
    if model.validation is not None:
        text += f", trained on {counted(model.validation.trained_rows, 'row')}"
    if model.by is not None:
        text += f" in {counted(len(model.groups), 'group')} of {listing(model.signature.by)}"
    return text + "."


def read_rows(model: TableModel, table: Any, with_target: bool = True, **options: Any) -> Dataset:
    """Read a table for the model, as `Signature.read` does."""
    records = model.groups if model.signature.is_record else []
    holds = np.min([group.course.sampling.holds for group in records] or [np.zeros(0)], axis=0)
    held = [model.predictors[j] for j in np.flatnonzero(holds)]
    trained = [group.columns for group in model.groups]
    return model.signature.read(table, trained, with_target, optional=held, **options)


def require_target(model: TableModel) -> TableModel:
    """Refuse a model that only monitors."""
    if not model.groups[0].predicts:
        raise ValueError(
            "This model has no target, so it predicts nothing. Use `check` or `update`, or fit "
            "again with a column for `y=`."
        )
    return model


def require_record(model: Any) -> None:
    """Refuse a model of independent rows."""
    if not (isinstance(model, TableModel) and model.signature.is_record):
        raise ValueError(
            "Only a record in time is updated, and this model's rows are independent. Give a "
            "table to check, or fit again with `time=`."
        )


def updated(model: TableModel, check: Check) -> TableModel:
    """Return the model that has taken the rows of a check."""
    return replace(
        model, groups=[check.stream.advanced(group) for group in model.groups], undo=None
    )


def check_table(
    model: TableModel,
    table: Any,
    level: float = 0.95,
    threshold: float | None = None,
    where: Any = None,
    ignore: Any = None,
    is_kept: bool = False,
    keeps_tags: bool = False,
) -> tuple[pd.DataFrame, Check]:
    """Check a whole table: return what `TableModel.check` does, and the finished check."""
    where = where(table) if callable(where) else where
    ignore = several_names(ignore, "ignore", table)
    table = as_dataframe(table)
    check = Check(model.signature, model.groups, level, threshold, ignore, keeps_tags)
    parser = Parser(model.signature.missing, strays=Counter())
    data = read_rows(model, table, True, parser=parser, ignore=ignore)
    notes = stray_notes(parser)
    judged = check.judge(replace(data, selected=selected(table, where, parser, data.inputs)))
    if check.tally.blank or (check.tally.alone and not is_kept):
        notes.append(check.tally.untested(model.signature.by))
    for note in notes + check.notes(is_kept):
        warnings.warn(note, stacklevel=3)
    return check.flag(judged).set_axis(table.index), check
