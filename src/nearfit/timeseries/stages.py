"""The three stages of a record, in which every choice is made on rows of another time.

The predictor stacks the mean, ridge regression with and without the history, and a nonlinear
estimator on the residuals of each of these; in a long record, of the first and the last.
Rows are in time order.
"""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.averaging import stacking_weights
from nearfit._stats.folds import Split, forward_splits, out_of_fold, stretch_splits, stretches
from nearfit._stats.ridge import PENALTIES, Linear, RidgePath, best_penalty
from nearfit._stats.robust import WINSOR_SDS
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, sample_rows
from nearfit._stats.scaling import moments
from nearfit._stats.serial import inflation, lag_correlation
from nearfit.calibration.calibration import HeldOut, calibrate
from nearfit.models.base import Regressor, tune_target
from nearfit.models.fit import Fit, Tuned, solve_target
from nearfit.table.frame import Frame
from nearfit.timeseries.blend import (
    ForwardBlend,
    ForwardErrors,
    Learner,
    nonlinear_inputs,
    within_reach,
)

# All set in the `records` suite.

# Nonlinear fits are tuned by leaving out one of so many stretches. Shorter ones would flatter them.
STRETCHES = 30
_MIN_ROWS_IN_FOLDS = 1000  # A fold's nonlinear fit takes these, or an eighth of all rows if more.
# A factor on the folds' residuals, since new rows lie further from the training rows than a fold
# did. It is the ratio of later to printed error; more covers more, with wider intervals.
LATER = 1.1
# Three folds of a drifting record say little, so the stack is drawn well toward equal weights.
_EVEN = 0.3
# Times the unexplained share of y's variance. With less, averages take huge slopes that cancel.
_LEAST_PENALTY = 1e-3
_PLAIN = 1  # The place among the ridges of that on the inputs alone.


@dataclass(frozen=True)
class Options:
    """The nonlinear estimator, if any, and the kinds of feature."""

    estimator: Regressor[Any] | None
    is_input: Bools  # The row's own and the trend, as against the calendar and the past.
    current: Ints  # All but the moving averages.


class LearnerSettings(NamedTuple):
    """A ridge's features and penalty, and the tuned estimator on its residuals."""

    used: Bools
    penalty_index: int
    nonlinear: Tuned | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Settings:
    """The learners, and the forward folds' predictions that chose them."""

    options: Options
    learners: list[LearnerSettings]
    tested: Ints  # Empty if the record is too short to hold anything out.
    predicted: Floats


def without_gross_errors(rows: Training, is_input: Bools) -> Training:
    """Lower the weights of rows that the others contradict grossly, as Hampel's (1974) do."""
    if len(rows) < 4 * MIN_SAMPLE:
        return rows
    residuals = ridge_residuals(rows, is_input, stretch_splits(len(rows)))
    sizes = np.abs(residuals[best_penalty(residuals, rows.weights)])
    limit = WINSOR_SDS * np.quantile(sizes, 0.99) + 1e-9 * np.ptp(rows.y) + 1e-300
    return replace(rows, weights=rows.weights * (limit / np.maximum(sizes, limit)) ** 2)


def tune(rows: Training, options: Options, report: Report = silent) -> Settings:
    """Choose each ridge's penalty on held-out stretches, and the weights by forward validation."""
    splits = forward_splits(len(rows))
    choices = [np.zeros_like(options.is_input), options.is_input, np.ones_like(options.is_input)]
    ridges = [LearnerSettings(used, _penalty(rows, used)) for used in choices]
    bases = list(ridges) if options.estimator and len(rows) >= 2 * MIN_SAMPLE else []
    if bases and len(rows) > _MIN_ROWS_IN_FOLDS:  # So many teach the history, and cost time.
        del bases[_PLAIN]
    costly = len(bases)
    plans = bases + ridges
    size = max(_MIN_ROWS_IN_FOLDS, len(rows) // 8)

    done = count(1)

    def with_nonlinear(some: Training, plan: LearnerSettings, most: int) -> LearnerSettings:
        tuned = _with_nonlinear(some, plan, options, most)
        report(next(done) / (costly * (len(splits) + 1)))
        return tuned

    def predictions(train: Ints, test: Ints) -> Floats:
        earlier = rows.take(train)
        tuned = map_threads(lambda plan: with_nonlinear(earlier, plan, size), bases)
        return _solve(earlier, tuned + ridges, options, size).values(rows.X[test])

    tested, values = out_of_fold(predictions, splits)
    if not splits:
        equal = [ridge._replace(weight=1 / len(ridges)) for ridge in ridges]
        return Settings(options, equal, tested, values)
    residuals = (rows.y[tested] - values).T

    folds = np.repeat(np.arange(len(splits)), [split.test.size for split in splits])

    def stacked(some: Any) -> Floats:
        return _blend_weights(residuals[some], rows.weights[tested][some], folds[some], costly)

    predicted = np.empty(tested.size)
    for fold in range(len(splits)):  # Each fold is blended as the others would have it.
        predicted[folds == fold] = stacked(folds != fold) @ values[:, folds == fold]
    weights = stacked(slice(None))

    def final(k: int) -> LearnerSettings:
        plan = plans[k]._replace(weight=float(weights[k]))
        return with_nonlinear(rows, plan, len(rows)) if k < costly else plan

    return Settings(
        options, map_threads(final, np.flatnonzero(weights).tolist()), tested, predicted
    )


def _blend_weights(residuals: Floats, weights: Floats, folds: Ints, costly: int) -> Floats:
    # Each fold counts alike, by its errors over the plain ridge's. The stack is then drawn toward
    # that ridge, by the share of the folds in which it lost.
    plain = np.eye(residuals.shape[1])[costly + _PLAIN]
    folds = np.unique(folds, return_inverse=True)[1]
    residuals = residuals / (np.abs(residuals).max() or 1)

    def errors(blend: Floats) -> Floats:
        return np.bincount(folds, weights * (residuals @ blend) ** 2) + 1e-30

    stacked = stacking_weights(
        residuals, weights / errors(plain)[folds], costly, costly, ridge=_EVEN
    )
    return plain + np.mean(errors(stacked) < errors(plain)) * (stacked - plain)


def solve(rows: Training, settings: Settings) -> ForwardBlend:
    """Fit each learner."""
    return _solve(rows, settings.learners, settings.options, len(rows))


def calibrate_forward(rows: Training, settings: Settings) -> ForwardErrors:
    """Learn from the forward folds' residuals, or without any from y's own scatter."""
    predicted = settings.predicted if settings.tested.size else np.full(len(rows), rows.y.mean())
    residuals = rows.y[len(rows) - predicted.size :] - predicted
    sizes = np.abs(residuals) - np.abs(residuals).mean()
    run = int(inflation(np.clip(lag_correlation(sizes), 0, 0.99)))
    sample = sample_rows(residuals.size, LARGE_SAMPLE // 2)
    # A drift that went one way may next go the other, so every residual counts with both signs.
    # A lone one says nothing of the noise.
    signs = np.array([1, -1][: min(sample.size, 2)])
    held_out = HeldOut(
        features=np.empty((signs.size * sample.size, 0)),
        predicted=np.tile(predicted[sample], signs.size),
        residuals=LATER * np.outer(signs, residuals[sample]).ravel(),
        runs=np.tile(sample // run, signs.size),
        is_symmetric=True,
    )
    # Lasting error plus white noise has the former's share as its lag-1 correlation.
    lasting = max(lag_correlation(residuals), 1 / residuals.size)
    return ForwardErrors(calibrate(held_out), lasting)


def _ranges(X: Floats) -> Floats:
    return np.stack([X.min(axis=0), X.max(axis=0)])


def ridge_residuals(rows: Training, used: Bools | None, splits: list[Split]) -> Floats:
    """Return the held-out residuals of a ridge on the `used` features, (penalties, tested rows)."""

    def residuals(train: Ints, test: Ints) -> Floats:
        others = rows.take(train)
        X = within_reach(rows.X[test], _ranges(others.X))
        return rows.y[test] - RidgePath(others, used).predictions(X)

    return out_of_fold(residuals, splits)[1]


def _penalty(rows: Training, used: Bools) -> int:
    # The forward folds fit far fewer rows than the model will, and would shrink it too much.
    if not (splits := stretch_splits(len(rows))):
        return int(np.searchsorted(PENALTIES, 0.01))
    residuals = ridge_residuals(rows, used, splits)
    best = best_penalty(residuals, rows.weights)
    unexplained = (
        moments(residuals[best], rows.weights)[1] / (moments(rows.y, rows.weights)[1] or 1)
    ) ** 2
    return max(best, int(np.searchsorted(PENALTIES, _LEAST_PENALTY * min(float(unexplained), 1))))


def _left_over(
    rows: Training, linear: Linear, options: Options, size: int
) -> tuple[Frame, Training]:
    # What a nonlinear fit sees of a sample: its inputs, and the ridge's residuals in stretches.
    rows = rows.sample(size)
    rest = replace(rows, y=rows.y - linear.predict(rows.X), groups=stretches(len(rows), STRETCHES))
    return nonlinear_inputs(rows.X, options.current, linear), rest


def _with_nonlinear(
    rows: Training, plan: LearnerSettings, options: Options, size: int
) -> LearnerSettings:
    assert options.estimator is not None
    frame, rest = _left_over(
        rows, RidgePath(rows, plan.used).fit(plan.penalty_index), options, size
    )
    return plan._replace(
        nonlinear=tune_target(
            options.estimator, frame, rest.y, rest.weights, rest.groups, is_member=True
        )
    )


def _solve(
    rows: Training, plans: list[LearnerSettings], options: Options, size: int
) -> ForwardBlend:
    def learner(plan: LearnerSettings) -> Learner:
        linear = RidgePath(rows, plan.used).fit(plan.penalty_index)
        if plan.nonlinear is None:
            return Learner(linear, None, plan.weight)
        frame, rest = _left_over(rows, linear, options, size)
        fit = solve_target(
            plan.nonlinear.on_rows(replace(rest, X=plan.nonlinear.encoder.encode(frame).X))
        )
        # It only ever predicts, from complete rows.
        return Learner(
            linear, Fit(fit.encoder, fit.donors[:0], fit.predictor, fit.bounds), plan.weight
        )

    return ForwardBlend(_ranges(rows.X), options.current, map_threads(learner, plans))
