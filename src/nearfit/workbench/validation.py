"""Fit a table and measure the fit: on random rows, on groups, on stretches or on later rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit._runtime.messages import counted
from nearfit._runtime.progress import progress
from nearfit._runtime.types import Floats
from nearfit._stats.folds import FOLDS, Split, forward_splits, stretch_splits
from nearfit._stats.sampling import sample_rows
from nearfit.models.base import Regressor
from nearfit.models.linear import LinearRegressor
from nearfit.models.methods import method_name
from nearfit.table.dataset import Dataset
from nearfit.workbench.holdout import Assessment, answer_folds, deal, pooled
from nearfit.workbench.order import fit_widening, shares_errors
from nearfit.workbench.parts import GroupModel, fit_parts, fit_records, rows_by_label, split

_MAX_ROWS_IN_STRETCHES = 20_000
_CLEARLY_WORSE = 1.15  # Stretches that err this much more than random rows are the headline.
# Chance does not give this ratio on so many rows.
_PLAINLY_WORSE = 1.7
_ENOUGH_TO_TELL = 150


@dataclass(frozen=True)
class Trial:
    """An estimator's held-out answers, and how they came about."""

    found: Assessment
    splits: list[Split]
    method: str  # In a sentence.
    groups: list[GroupModel] | None = None  # The fit to all rows, where it came with the answers.
    nearby: Assessment | None = None  # The answers at random rows, if `found` are of stretches.


def _rows(found: Assessment) -> str:
    return counted(int(found.answered.sum()), "row")


def _within_parts(data: Dataset, make: Any) -> list[Split]:
    # Fold k is made of each part's own k-th.
    parts = [rows[data.usable[rows]] for rows in rows_by_label(data).values()]
    each = [[Split(rows[kept], rows[held]) for kept, held in make(rows.size)] for rows in parts]
    folds = zip(*(own for own in each if len(own) == max(map(len, each))), strict=True)
    return [Split(*map(np.concatenate, zip(*fold, strict=True))) for fold in folds]


def try_estimator(
    data: Dataset,
    estimator: Regressor[Any],
    level: float,
    brief: bool = False,
) -> Trial:
    """Answer held-out rows in the way that suits the table.

    A `brief` trial fits only one random fold, if that shows that stretches must be held out.
    """
    with progress(f"{method_name(estimator)}, held out", estimator.verbose):
        if data.times is not None:
            trial = _forward(data, estimator, level)
        else:
            trial = _at_random(data, estimator, level, brief)
    if not trial.found.answered.any():
        return replace(trial, method="There are too few distinct rows to hold any out.")
    return trial


def _forward(data: Dataset, estimator: Regressor[Any], level: float) -> Trial:
    groups, predicted = fit_records(data, estimator)
    band = np.full((3, data.y.size), np.nan)
    for group, rows in split(groups, data):
        rows = rows[~np.isnan(predicted[rows])]
        (fit,) = group.estimator.fits_
        found = replace(fit.model.about(predicted[rows]), floor=fit.floor, ceiling=fit.ceiling)
        band[:, rows] = *found.interval(level).T, found.p_values(data.y[rows])
    answers = Assessment(data.y, predicted, *band)
    method = f"Errors are on the last {_rows(answers)}, each predicted from earlier rows alone."
    return Trial(answers, _within_parts(data, forward_splits), method, groups)


def _stretches(data: Dataset) -> list[Split]:
    if data.group is not None or not data.may_be_record or not _might_be_record(data):
        return []
    kept = np.zeros(data.y.size, bool)
    kept[sample_rows(kept.size, _MAX_ROWS_IN_STRETCHES)] = True
    sample = replace(data, weights=data.weights * kept)
    return _within_parts(sample, lambda n: stretch_splits(n, FOLDS))


def _at_random(data: Dataset, estimator: Regressor[Any], level: float, brief: bool) -> Trial:
    def error(found: Assessment) -> float:
        return found.score("", data.weights).rmse or 0

    splits = deal(data)
    stretches = _stretches(data)
    is_telling = brief and stretches and splits and splits[0].held.size >= _ENOUGH_TO_TELL
    folds = answer_folds(data, stretches + splits[: 1 if is_telling else None], estimator, level)
    far = pooled(data, stretches, folds)
    folds = folds[len(stretches) :]
    if error(far) < _PLAINLY_WORSE * error(pooled(data, splits, folds)):
        folds += answer_folds(data, splits[len(folds) :], estimator, level)
    found = pooled(data, splits, folds)
    if stretches and error(far) >= _CLEARLY_WORSE * error(found):
        method = (
            f"Neighbouring rows share their errors, so these are on {_rows(far)} held out in five "
            f"stretches; at random rows the RMSE is {error(found):.4g}. If the rows are a record "
            "in time, say so with `time=`."
        )
        return Trial(far, stretches, method, nearby=found)
    how = "at random" if data.group is None else f"in whole groups of {data.group!r}"
    method = f"Errors are on {_rows(found)} held out {how}, a fifth at a time."
    if "date" in data.inputs.kinds:
        method += " They measure filling in between dates, not forecasting."
    return Trial(found, splits, method)


def would_hold_out_stretches(data: Dataset, estimator: Regressor[Any]) -> bool:
    """Say whether the error on random rows would flatter the estimator."""
    return bool(_stretches(data)) and _at_random(data, estimator, 0.95, True).nearby is not None


def _might_be_record(data: Dataset) -> bool:
    errors = np.full(data.y.size, np.nan)
    for group, rows in split(fit_parts(data, LinearRegressor()), data):
        errors[rows] = data.y[rows] - group.estimator.predict(data.inputs.take(rows))
    return shares_errors(data, errors)


def final_fit(
    data: Dataset, estimator: Regressor[Any], trial: Trial, level: float
) -> tuple[list[GroupModel], Assessment]:
    """Return the fit to all rows, and the held-out answers with the intervals that it gives."""
    groups = trial.groups or fit_parts(data, estimator)
    found = trial.found
    if (nearby := trial.nearby) is None:
        return groups, found

    def joined(read: Any) -> Floats:
        return np.concatenate([read(own)[own.answered] for own in (nearby, found)])

    def misses(own: Assessment) -> Floats:
        reach = np.where(own.y > own.predicted, own.upper, own.lower) - own.predicted
        return np.abs(own.y - own.predicted) / np.maximum(np.abs(reach), 1e-300)

    widening = fit_widening(joined(lambda own: own.remoteness), joined(misses), level)
    for group in groups:
        group.estimator.fits_[0].widening = widening
    factors = widening(np.nan_to_num(found.remoteness)[:, None])  # type: ignore[arg-type]
    lower, upper = (
        found.predicted + factors * (end - found.predicted) for end in (found.lower, found.upper)
    )
    return groups, replace(found, lower=lower, upper=upper)
