"""Fit a table and measure the fit, with the fold scheme that suits it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit._runtime.messages import counted
from nearfit._runtime.progress import Report, silent
from nearfit._stats.folds import Split
from nearfit.calibration.widening import fit_widening
from nearfit.models.base import Regressor, with_fits
from nearfit.models.linear import LinearRegressor
from nearfit.table.dataset import Dataset
from nearfit.timeseries.fitting import Forward
from nearfit.validation import schemes
from nearfit.validation.dependence import shares_errors
from nearfit.validation.scores import Assessment
from nearfit.workbench.holdout import Fold, assess_folds, fit_folds, predictions
from nearfit.workbench.parts import GroupModel, fit_parts, fit_records, predict_parts, split

# Stretches that err this much more than random rows are the headline. Lower would take chance for
# dependence; tests/workbench has sorted tables of both kinds.
_CLEARLY_WORSE = 1.15
# A brief trial stops at one random fold of so many rows, if stretches err this much more. Chance
# does not give that ratio; it saves four fits in the `waiting` suite.
_ENOUGH_TO_TELL = 150
_PLAINLY_WORSE = 1.7


@dataclass(frozen=True)
class Trial:
    """An estimator's held-out answers, and how they came about."""

    data: Dataset  # In a record, each row has the inputs that hold for it.
    answers: Assessment
    splits: list[Split]
    method: str  # In a sentence.
    groups: list[GroupModel] | None = None  # The fit to all rows, where it came with the answers.
    nearby: Assessment | None = None  # The answers at random rows, if `answers` are of stretches.
    forward: Forward | None = None  # For a record.


def _rows(answers: Assessment) -> str:
    return counted(int(answers.answered.sum()), "row")


def try_estimator(
    data: Dataset, estimator: Regressor[Any], level: float, report: Report, brief: bool = False
) -> Trial:
    """Answer held-out rows: later ones in a record, and otherwise random ones or stretches."""
    if data.times is not None:
        trial = _forward(data, estimator, level, report)
    else:
        trial = _at_random(data, estimator, level, brief, report)
    if not trial.answers.answered.any():
        return replace(trial, method="There are too few distinct rows to hold any out.")
    return trial


def _forward(data: Dataset, estimator: Regressor[Any], level: float, report: Report) -> Trial:
    groups, data, forward = fit_records(data, estimator, report)
    predicted = forward.frozen
    lower, upper, p_values = np.full((3, data.y.size), np.nan)
    for group, rows in split(groups, data):
        rows = rows[~np.isnan(predicted[rows])]
        distribution = group.fit.bounds.applied(group.fit.errors.about(predicted[rows]))
        lower[rows], upper[rows] = distribution.interval(level).T
        p_values[rows] = distribution.p_values(data.y[rows])
    answers = Assessment(data.y, predicted, lower, upper, p_values)
    method = f"Errors are on the last {_rows(answers)}, each predicted from earlier rows alone."
    return Trial(data, answers, schemes.forward(data), method, groups, forward=forward)


def _stretches(data: Dataset) -> list[Split]:
    # There are none unless linear regression's residuals look like a record's.
    if data.group is not None or not data.may_be_record:
        return []
    residuals = data.y - predict_parts(fit_parts(data, LinearRegressor()), data)
    return schemes.in_stretches(data) if shares_errors(data, residuals) else []


def _at_random(
    data: Dataset, estimator: Regressor[Any], level: float, brief: bool, report: Report = silent
) -> Trial:
    def error(folds: list[Fold]) -> float:
        return Assessment.of(data.y, predictions(data, folds)).score("", data.weights).rmse or 0

    splits = schemes.at_random(data)
    stretches = _stretches(data)
    is_telling = brief and stretches and splits and splits[0].test.size >= _ENOUGH_TO_TELL
    folds = fit_folds(data, stretches + splits[: 1 if is_telling else None], estimator, report)
    apart, folds = folds[: len(stretches)], folds[len(stretches) :]
    if error(apart) < _PLAINLY_WORSE * error(folds):
        folds += fit_folds(data, splits[len(folds) :], estimator)
    near = assess_folds(data, folds, level, folds, may_sample=not stretches)
    if stretches and error(apart) >= _CLEARLY_WORSE * error(folds):
        far = assess_folds(data, apart, level, folds)
        method = (
            f"Neighbouring rows share their errors, so these are on {_rows(far)} held out in five "
            f"stretches; at random rows the RMSE is {error(folds):.4g}. If the rows are a record "
            "in time, say so with `time=`."
        )
        return Trial(data, far, stretches, method, nearby=near)
    how = "at random" if data.group is None else f"in whole groups of {data.group!r}"
    method = f"Errors are on {_rows(near)} held out {how}, a fifth at a time."
    if (checked := int(np.sum(~np.isnan(near.lower)))) < near.answered.sum():
        method += f" The coverage is that of {checked:,} of them."
    if "date" in data.inputs.kinds:
        method += " They measure filling in between dates, not forecasting."
    return Trial(data, near, splits, method)


def would_hold_out_stretches(data: Dataset, estimator: Regressor[Any]) -> bool:
    """Say whether the error on random rows would flatter the estimator."""
    return bool(_stretches(data)) and _at_random(data, estimator, 0.95, True).nearby is not None


def final_fit(
    data: Dataset, estimator: Regressor[Any], trial: Trial, level: float, report: Report
) -> tuple[list[GroupModel], Assessment]:
    """Return the fit to all rows, and the held-out answers with the intervals that it gives."""
    groups = trial.groups or fit_parts(data, estimator, report)
    far = trial.answers
    if trial.nearby is None:
        return groups, far
    both: list[Any] = [answers.take(answers.answered) for answers in (trial.nearby, far)]
    remoteness = np.concatenate([answers.remoteness for answers in both])
    widening = fit_widening(remoteness, np.concatenate([answers.misses for answers in both]), level)
    groups = [
        replace(
            group, estimator=with_fits(group.estimator, [replace(group.fit, widening=widening)])
        )
        for group in groups
    ]
    factors = widening(np.nan_to_num(far.remoteness)[:, None])  # type: ignore[arg-type]
    lower, upper = (
        far.predicted + factors * (end - far.predicted) for end in (far.lower, far.upper)
    )
    return groups, replace(far, lower=lower, upper=upper)
