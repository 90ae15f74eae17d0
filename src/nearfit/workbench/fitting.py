"""`fit`: from a table to a `TableModel` with its held-out scores."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearfit._runtime.messages import listing, refuse_unknown
from nearfit._runtime.progress import Report, is_watched, part_of, progress, silent
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Ints
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.models.base import Regressor, check_width
from nearfit.models.linear import LinearRegressor
from nearfit.models.methods import as_estimator, method_name
from nearfit.monitor.combined import fit_monitor
from nearfit.monitor.findings import normal_scores
from nearfit.table.arguments import check_level
from nearfit.table.dataset import Dataset, rows_by_label
from nearfit.table.imputation import rows_to_keep
from nearfit.table.parser import Parser
from nearfit.timeseries.fitting import row_times
from nearfit.timeseries.log import fit_log
from nearfit.validation.scores import LAST, MEAN, UPDATED, Assessment, Score
from nearfit.workbench.holdout import cross_validate
from nearfit.workbench.model import TableModel
from nearfit.workbench.notes import (
    baseline_notes,
    coding_notes,
    history_notes,
    relation_notes,
    target_notes,
)
from nearfit.workbench.parts import GroupModel, split
from nearfit.workbench.reading import read_dataset
from nearfit.workbench.roles import Roles, as_dataframe, listed_missing, one_name, several_names
from nearfit.workbench.signature import Signature
from nearfit.workbench.summary import Evidence, Validation
from nearfit.workbench.trials import Trial, final_fit, try_estimator

_PATIENCE = 5.0  # Seconds of work before a notebook is told of its progress.
_OTHER_NAMES = {
    **dict.fromkeys(["target", "label", "response"], "y"),
    **dict.fromkeys(["X", "features", "predictors"], "x"),
    **dict.fromkeys(["sample_weight", "weights"], "weight"),
    **dict.fromkeys(["drop", "exclude"], "ignore"),
    **dict.fromkeys(["estimator", "method"], "model"),
    "groups": "group",
    "na_values": "missing",
}


def fit(
    table: Any,
    y: str | None = None,
    x: str | Sequence[str] | None = None,
    time: str | None = "auto",
    group: str | None = None,
    by: str | Sequence[str] | None = None,
    weight: str | None = None,
    model: Any = None,
    *,
    level: float = 0.95,
    missing: Any = (),
    where: Any = None,
    ignore: str | Sequence[str] | None = None,
    verbose: bool | None = None,
    **unknown: Any,
) -> TableModel:
    """Fit a model to a table as it comes, and measure it on rows that it has not seen.

    Parameters
    ----------
    table : pandas, polars or Arrow table
    y : str, optional
        The target; by default the last column that has values. With "none", the model only
        monitors the columns, through `check`, `update` and `events`.
    x : str or list of str, optional
        The predictors; by default the other columns, less those that can predict nothing.
    time : str or None, default="auto"
        The column or index that orders a record, or "row" for the table's own order. Then scores
        and intervals are for later rows, and the model may use past inputs and the calendar.
        "auto" takes the date column that the rows are sorted by, if there are other predictors.
        None says that the rows are independent.
    group : str, optional
        A column such as a batch number; rows that share a value are held out together. Scores and
        intervals are for new groups.
    by : str or list of str, optional
        Columns; each combination of their values gets a model of its own.
    weight : str, optional
        The rows' weights.
    model : estimator or str, optional
        A nearfit estimator, or "piecewise" (the default), "local", "svr", "nusvr", "lssvr",
        "parnusvr" or "linear".
    level : float, default=0.95
        The level of the intervals whose coverage is scored.
    missing : value, list of values or "none", optional
        What stands for a missing value. Classic codes, such as -9999 among temperatures, are found
        anyway where the data contradict them. With "none", no other number is a code.
    where : str, array-like of bool or callable, optional
        Train on these rows alone, such as "speed > 3". A Series is aligned by its index.
    ignore : str or list of str, optional
        Columns to leave out.
    verbose : bool, optional
        Show progress on standard error. By default that is done on a terminal, and in a notebook
        once the work proves long.

    Returns
    -------
    TableModel

    Examples
    --------
    >>> import pandas as pd, nearfit
    >>> table = pd.DataFrame({"line": list("AB") * 20, "load": [i / 4 for i in range(40)]})
    >>> model = nearfit.fit(table.assign(heat=table.load**2 + 9 * (table.line == "B")))
    >>> model  # doctest: +ELLIPSIS
    PiecewiseSVR predicts 'heat' from 'line', 'load', trained on 40 rows.
    Held-out RMSE ..., against ... for linear regression; the 95% intervals held ...
    >>> model.predict(pd.DataFrame({"load": [4], "line": ["B"]})).round()
    array([25.])
    """
    refuse_unknown("fit", unknown, _OTHER_NAMES, inspect.signature(fit).parameters)
    roles = Roles(
        y=one_name(y, "y"),
        x=several_names(x, "x", table),
        by=several_names(by, "by", table),
        weight=one_name(weight, "weight"),
        group=one_name(group, "group"),
        ignore=several_names(ignore, "ignore", table),
        time=None if time is False else one_name(time, "time"),  # type: ignore[comparison-overlap]
        missing=listed_missing(missing),
        where=where(table) if callable(where) else where,
    )
    fitted = fit_table(table, roles, as_estimator(model), level, verbose=verbose)[0]
    assert fitted.validation is not None
    for note in baseline_notes(fitted.target, fitted.validation.scores):
        warnings.warn(note, stacklevel=2)
    return fitted


def fit_table(
    table: Any,
    roles: Roles,
    estimator: Regressor[Any],
    level: float,
    parser: Parser | None = None,
    verbose: bool | None = None,
) -> tuple[TableModel, Dataset]:
    """Return the model of a table, and the rows as they were read."""
    check_level(level)
    table = as_dataframe(table)
    data = read_dataset(table, roles.without_target(list(table.columns)), parser)
    if not data.target:
        return _monitor_only(data, roles, level), data
    check_width(estimator, len(data.inputs.kinds))
    is_shown = estimator.verbose or is_watched() if verbose is None else verbose
    patience = 0.0 if verbose or estimator.verbose else _PATIENCE
    with threads(estimator.n_jobs), progress(method_name(estimator), is_shown, patience) as report:
        share = 1.0 if data.times is not None else 0.6  # A record's trial makes the model too.
        trial = try_estimator(data, estimator, level, part_of(report, 0, share))
        rest = part_of(report, share, 1 - share)
        baselines = [] if isinstance(estimator, LinearRegressor) else [_linear_score(trial, level)]
        return finished(roles, estimator, trial, level, baselines, rest), trial.data


def _monitor_only(data: Dataset, roles: Roles, level: float) -> TableModel:
    if not {"number", "category"} & {*data.inputs.kinds}:
        raise ValueError("There is no column to monitor: that takes numbers or labels.")
    is_healthy = (data.weights > 0) & ~data.inputs.is_blank

    def fit_part(label: str, rows: Ints) -> GroupModel:
        part = data if np.array_equal(rows, np.arange(data.y.size)) else data.take(rows)
        log = None
        if data.times is not None:
            log, held = fit_log(part)
            part = replace(part, inputs=replace(part.inputs, data=held))
        return GroupModel(
            label,
            monitor=fit_monitor(part.tags, np.empty(0), row_times(part) if log else None),
            log=log,
        )

    parts = {label: rows[is_healthy[rows]] for label, rows in rows_by_label(data).items()}
    few = [label for label, rows in parts.items() if rows.size < MIN_SAMPLE]
    if len(few) == len(parts):
        raise ValueError(f"A monitor needs at least {MIN_SAMPLE} rows to learn from.")
    groups = [fit_part(label, rows) for label, rows in parts.items() if label not in few]
    notes = [f"Left out {listing(few)}: under {MIN_SAMPLE} rows."] * bool(few)
    method = "Its limits come from held-out " + ("rows." if data.times is None else "stretches.")
    validation = Validation(int(is_healthy.sum()), 0, level, method, [])
    notes = data.notes + notes + relation_notes(data, groups)
    return TableModel(Signature.of(data, roles), groups, notes, validation)


def _linear_score(trial: Trial, level: float) -> Score:
    # On each row's own inputs, at the rows that the trial answered.
    data = trial.data
    answered = trial.answers.answered
    answers = cross_validate(data, trial.splits, LinearRegressor(), level)
    return answers.take(answered).score("linear", data.weights[answered])


def _record_scores(trial: Trial) -> list[Score]:
    # What the correction makes of every reading, and two predictions that need no model.
    if trial.forward is None or not trial.answers.answered.any():
        return []
    data = trial.data
    rivals = {UPDATED: trial.forward.updated, MEAN: trial.forward.mean, LAST: trial.forward.last}
    return [Assessment.of(data.y, v).score(name, data.weights) for name, v in rivals.items()]


def finished(
    roles: Roles,
    estimator: Regressor[Any],
    trial: Trial,
    level: float,
    baselines: Sequence[Score] = (),
    report: Report = silent,
) -> TableModel:
    """Return the model of all rows, with its monitors and what the trial measured."""
    data = trial.data
    groups, answers = final_fit(data, estimator, trial, level, report)
    in_order = data.times is not None or trial.nearby is not None
    scores = normal_scores(data.y - answers.predicted, answers.p_values)
    monitors = {}
    for group, rows in split(groups, data):
        healthy = rows[data.weights[rows] > 0]
        part = data.take(healthy)
        places = row_times(part) if in_order else None
        monitors[group.label] = fit_monitor(part.tags, scores[healthy], places)
    groups = [replace(group, monitor=monitors.get(group.label, group.monitor)) for group in groups]

    tested = np.flatnonzero(answers.answered)
    shown = tested if tested.size else np.flatnonzero(data.usable)
    shown = shown[rows_to_keep(shown.size, len(data.inputs.kinds))]
    forward = trial.forward
    corrections = None if forward is None else (forward.updated - forward.frozen)[shown]
    validation = Validation(
        trained_rows=int(data.usable.sum()),
        held_out_rows=tested.size,
        level=level,
        method=trial.method,
        scores=[
            answers.score(method_name(estimator), data.weights),
            *baselines,
            *_record_scores(trial),
        ],
        evidence=Evidence.of(
            data.take(shown), replace(answers.take(shown), remoteness=None), corrections
        ),
    )
    notes = data.notes + coding_notes(data, groups[0].columns) + target_notes(data, groups)
    notes += history_notes(data, groups) + baseline_notes(data.target, validation.scores)
    return TableModel(Signature.of(data, roles), groups, notes, validation)
