"""How a model does on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.progress import Report, in_steps, silent
from nearfit._runtime.threads import map_threads, threads, threads_for
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import ENOUGH_RESIDUALS, Split
from nearfit._stats.robust import WINSOR_SDS, robust_sd
from nearfit._stats.sampling import sample_rows
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Regressor, with_fits
from nearfit.models.fit import with_held_out
from nearfit.table.dataset import Dataset
from nearfit.table.thresholds import MAX_LISTED
from nearfit.validation.scores import Assessment
from nearfit.workbench.parts import GroupModel, cells_per_part, fit_parts, predict_parts, split
from nearfit.workbench.stream import Stream

# A small part is calibrated by five further fits, so of many, only a sample has its intervals
# checked. More cost time in the `jobs` suite; 100 rows give a 95% coverage to 2 points.
_PARTS_CHECKED = 15
_ROWS_CHECKED = 100


def collect(
    groups: list[GroupModel],
    data: Dataset,
    compute: Callable[[Distribution, Ints], Any],
    width: int,
    stream: Stream,
) -> Floats:
    """Return compute(distribution, rows), `width` numbers a row; NaN without a model."""
    result = np.full((data.y.size, width), np.nan)
    with threads(None):
        for group, rows in split(groups, data, in_time=False):
            if group.record is None:
                distribution = group.distribution(data.inputs.take(rows))
            else:
                answered = stream.answer(group, data.take(rows)).distribution
                assert answered is not None
                distribution = answered
            result[rows] = np.reshape(compute(distribution, rows), (-1, width))
    return result


def assess(
    groups: list[GroupModel],
    data: Dataset,
    level: float,
    kind: str = "prediction",
    stream: Stream | None = None,
) -> Assessment:
    """Hold the readings against the models. A `stream` carries a record on from the last block."""

    def compute(distribution: Distribution, rows: Ints) -> Floats:
        band = distribution.interval(level, kind)
        p_values = distribution.p_values(data.y[rows])
        return np.column_stack([distribution.value, band, p_values, distribution.remoteness])

    answers = collect(groups, data, compute, 5, stream or Stream())
    return Assessment(data.y, *np.ascontiguousarray(answers.T))


class Fold(NamedTuple):
    """Models that were fitted without the test rows, column codings included."""

    rows: Split
    groups: list[GroupModel]
    predicted: Floats  # At the test rows.


def fit_folds(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], report: Report = silent
) -> list[Fold]:
    """Fit each split's training rows, and predict its test rows."""

    def fit(job: tuple[Split, Report]) -> Fold:
        rows, own = job
        groups = fit_parts(data.take(rows.train), estimator, own)
        return Fold(rows, groups, predict_parts(groups, data.take(rows.test)))

    with threads_for(cells_per_part(data)):
        return map_threads(fit, list(zip(splits, in_steps(report, len(splits)), strict=True)))


def predictions(data: Dataset, folds: list[Fold]) -> Floats:
    """Return each row's held-out prediction, or NaN."""
    predicted = np.full(data.y.size, np.nan)
    for fold in folds:
        predicted[fold.rows.test] = fold.predicted
    return predicted


def assess_folds(
    data: Dataset, folds: list[Fold], level: float, at_random: list[Fold], may_sample: bool = False
) -> Assessment:
    """Assess each fold's test rows, with intervals that were calibrated without them.

    A model that would calibrate by nested folds takes its training rows' residuals from the folds
    `at_random` instead, if these hold them all: cross-conformal prediction (Vovk 2015).
    """
    known = predictions(data, at_random)
    answers = np.full((5, data.y.size), np.nan)
    answers[0] = predictions(data, folds)

    def answer(fold: Fold) -> None:
        train, test = fold.rows
        tested = data.take(test)
        is_checked, is_suspect = _rows_to_check(fold, tested, may_sample)
        groups = [g for g, _ in split(fold.groups, tested.take(is_checked | is_suspect))]
        calibrated = []
        for group, rows in split(groups, data.take(train)):
            fit = with_held_out(group.fit, known[train[rows]])
            calibrated.append(replace(group, estimator=with_fits(group.estimator, [fit])))
        found = assess(calibrated, tested, level)
        answers[1:, test] = found.lower, found.upper, found.p_values, found.remoteness
        answers[1:3, test[~is_checked]] = np.nan

    with threads_for(cells_per_part(data)):
        map_threads(answer, folds)
    return Assessment(data.y, *answers)


def _rows_to_check(fold: Fold, tested: Dataset, may_sample: bool) -> tuple[Bools, Bools]:
    # Those whose intervals count toward the coverage, and gross errors, which need p-values.
    sizes = np.abs(tested.y - fold.predicted)
    is_checked = np.isfinite(sizes)
    is_suspect = np.zeros(sizes.size, bool)
    are_small = fold.rows.train.size < ENOUGH_RESIDUALS * len(fold.groups)
    if may_sample and are_small and tested.parts is not None and is_checked.any():
        worst = np.argsort(-sizes, kind="stable")[:MAX_LISTED]
        is_suspect[worst] = sizes[worst] > WINSOR_SDS * robust_sd(sizes[is_checked])
        parts = np.unique(tested.parts.numbers[is_checked])
        count = max(_PARTS_CHECKED, _ROWS_CHECKED * parts.size // int(is_checked.sum()))
        is_checked &= np.isin(tested.parts.numbers, parts[sample_rows(parts.size, count)])
    return is_checked, is_suspect


def cross_validate(
    data: Dataset, splits: list[Split], estimator: Regressor[Any], level: float
) -> Assessment:
    """Assess each held row with a model that was fitted and calibrated without it."""
    return assess_folds(data, fit_folds(data, splits, estimator), level, [])
