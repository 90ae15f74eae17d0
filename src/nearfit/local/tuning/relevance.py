"""With several predictors: each one's scale, and a span that varies, by leave-one-out error.

The scales come from coordinate descent, as in variable-kernel learning (Lowe 1995).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nearfit._runtime.progress import Report
from nearfit._runtime.types import Floats
from nearfit._stats.folds import ENOUGH_RESIDUALS
from nearfit._stats.rows import Training
from nearfit._stats.sampling import FEATURES_SEARCHED, SMALL_SAMPLE, sample_rows
from nearfit._stats.ties import count_copies
from nearfit.local.bandwidths import Bandwidth, FixedSpan, VaryingSpan, span_radii
from nearfit.local.engine.smoother import Smoother, engine_type
from nearfit.local.engine.terms import affordable_degrees
from nearfit.local.engine.windows import TRICUBE
from nearfit.local.regression import Regression
from nearfit.local.tuning.selection import (
    Choice,
    LeaveOneOut,
    affordable_span,
    best_bandwidth,
    scored_rows,
    smallest_window,
)

# These trade error against time, on the tables of the `adaptive` suite.
_STEPS = 3.0, 3.0, 1.7  # The factors that each round of that search tries.
_ANCHOR_NEIGHBORS = 120  # Whose losses choose a place's span.
_LEVELS = 2.0 ** np.arange(-2, 2.1)  # The factors on the fixed span that it chooses among.


class _Trials:
    """Scores of column factors on a sample of the rows."""

    def __init__(self, model: Regression) -> None:
        weights = model.weights * model.robustness
        rows = np.flatnonzero(weights)
        rows = rows[sample_rows(rows.size, SMALL_SAMPLE)]
        self.data = Training(model.points, model.y, weights, model.folds).take(rows)
        self.copies = count_copies(self.data.X, self.data.y, self.data.weights)
        self.window = model.window

    def validation(self, factors: Floats, size: int = ENOUGH_RESIDUALS) -> LeaveOneOut:
        points = np.ascontiguousarray(self.data.X[:, factors > 0] * factors[factors > 0])
        order = np.arange(len(points))[engine_type(points).order(points)]
        scored = np.flatnonzero(np.isin(order, sample_rows(order.size, size)))
        data = replace(self.data, X=points).take(order)
        engine = engine_type(points)(data.X)
        return LeaveOneOut(engine, data, self.window, scored, self.copies[order])

    def score(self, bandwidth: Bandwidth, degree: int, factors: Floats) -> float:
        return self.validation(factors).score(bandwidth, degree)

    def retune(self, factors: Floats, degrees: list[int], size: int = ENOUGH_RESIDUALS) -> Choice:
        degrees = affordable_degrees(degrees, int(np.count_nonzero(factors)))
        validation = self.validation(factors, size)
        return best_bandwidth(validation, degrees, FixedSpan, rounds=1)

    def is_better(self, many: Floats, factors: Floats, degrees: list[int]) -> bool:
        size = min(scored_rows(len(self.data), int(many.sum())).size, ENOUGH_RESIDUALS)
        return self.retune(many, degrees, size).error < self.retune(factors, degrees, size).error


def learn_factors(model: Regression, degrees: list[int], report: Report) -> Floats:
    """Return a factor for each column of the points; 0 leaves the column out."""
    trials = _Trials(model)
    p = model.points.shape[1]
    factors: Floats = np.ones(p)
    if p > FEATURES_SEARCHED:
        factors = _screen(trials.data.X, trials.data.y, FEATURES_SEARCHED)
    margin = max(
        0.005, 2 / (1 / trials.copies[sample_rows(len(trials.data), ENOUGH_RESIDUALS)]).sum()
    )
    for number, step in enumerate(_STEPS):
        # Planes, which cost several times less, find the rough scales just as well.
        bandwidth, degree, lowest = trials.retune(
            factors, degrees[: None if step < _STEPS[0] else 1]
        )
        for j in np.flatnonzero(factors).tolist():
            factors, lowest = _adjust(
                partial(trials.score, bandwidth, degree), factors, lowest, j, step, margin
            )
        report((number + 1) / len(_STEPS))
    if p > FEATURES_SEARCHED:  # Many small effects may add up to more than a few tuned ones.
        choices = _screen(trials.data.X, trials.data.y, p, only_clear=True), np.ones(p)
        many = min(
            choices, key=lambda used: _plane_error(trials.data.X[:, used > 0], trials.data.y)
        )
        if many.sum() > FEATURES_SEARCHED and trials.is_better(many, factors, degrees):
            return many
    return factors / factors.max()


def _adjust(
    score: Callable[[Floats], float],
    factors: Floats,
    lowest: float,
    j: int,
    step: float,
    margin: float,
) -> tuple[Floats, float]:
    # Drop, shrink or stretch column j. It must earn its place, but a change must earn the change.
    dropped, shrunk, stretched = (
        factors * np.where(np.arange(factors.size) == j, change, 1)
        for change in (0, 1 / step, step)
    )
    if dropped.any() and (error := score(dropped)) < (1 + margin / 4) * lowest:
        return dropped, error
    for changed in shrunk, stretched:
        if (error := score(changed)) < (1 - margin) * lowest:
            return changed, error
    return factors, lowest


def _plane_error(points: Floats, y: Floats) -> float:
    # Of one plane through all rows, by generalised cross-validation.
    design = np.column_stack([np.ones(y.size), points])
    slopes, _, rank, _ = np.linalg.lstsq(design, y)
    df = y.size - rank
    return float(np.sum((y - design @ slopes) ** 2) / df**2) if df > 1 else math.inf


def _screen(points: Floats, y: Floats, size: int, only_clear: bool = False) -> Floats:
    # Forward selection for a sum of one parabola a column; returns 1 for each column chosen.
    pairs = np.stack([points, points**2], axis=2)
    y = y - y.mean()
    pairs = pairs - pairs.mean(axis=0)
    floor = 1e-12 * np.square(pairs).sum(axis=0) + 1e-300
    chosen = np.zeros(points.shape[1])
    for _ in range(size):
        gains = np.tensordot(y, pairs, 1) ** 2 / (np.einsum("ijk,ijk->jk", pairs, pairs) + floor)
        gains[chosen > 0] = -1
        best = int(gains.max(axis=1).argmax())
        if only_clear and gains.max() <= 2 * math.log(gains.size) * np.mean(y**2):
            break  # Among so many, chance would gain as much.
        chosen[best] = 1
        for k in range(2):
            column = pairs[:, best, k] / math.sqrt(
                pairs[:, best, k] @ pairs[:, best, k] + floor[best, k]
            )
            pairs -= column[:, None, None] * np.tensordot(column, pairs, 1)
            y = y - column * (column @ y)
    return chosen


def varying_span(model: Regression) -> Bandwidth:
    """Return a span that varies from place to place, or the fixed one if that validates as well."""
    n, p = model.points.shape
    rows = scored_rows(n, p)
    if rows.size < 2 * _ANCHOR_NEIGHBORS or not isinstance(model.bandwidth, FixedSpan):
        return model.bandwidth
    validation = model.validation(rows)
    anchors = validation.queries
    widest = max(affordable_span(n, p, model.degree), model.bandwidth.span)
    spans = np.clip(
        model.bandwidth.span * _LEVELS, smallest_window(p, model.degree, model.window) / n, widest
    )

    def losses(span: Floats | float) -> Floats:
        radii = span_radii(model.engine, anchors, span * n, n)
        return validation.weights * validation.errors(radii, model.degree)[0] ** 2

    # Each level's loss is averaged around each anchor, with the anchor's own loss and without it.
    engine = engine_type(anchors)(anchors)
    radii = span_radii(engine, anchors, _ANCHOR_NEIGHBORS, rows.size)
    ones = np.ones(rows.size)
    by_level = np.array([losses(span) for span in spans])
    fits = [Smoother(engine, loss, ones).fit(anchors, radii, TRICUBE, 0) for loss in by_level]
    around = np.array([fit.values for fit in fits])
    share = np.minimum(fits[0].influence, 0.5)

    def log_spans(mean_losses: Floats) -> Floats:
        odds = (
            -np.log(np.maximum(mean_losses, 1e-300)) / (2 * share) - np.log(_LEVELS)[:, None] ** 2
        )
        odds = np.exp(odds - odds.max(axis=0))
        return np.log(spans) @ odds / odds.sum(axis=0)

    held_out = losses(np.exp(log_spans((around - share * by_level) / (1 - share)))).sum()
    if not held_out < (1 - 1 / math.sqrt(10 * rows.size)) * by_level[_LEVELS.size // 2].sum():
        return model.bandwidth
    return VaryingSpan(anchors, log_spans(around))
