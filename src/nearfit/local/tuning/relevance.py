"""With several predictors: each one's scale, and a span that varies, by leave-one-out error."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nearfit._runtime.progress import Report
from nearfit._runtime.types import Floats
from nearfit._stats.rows import Training
from nearfit._stats.sampling import sample_rows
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

_MAX_ROWS = 3000
_MAX_SCORED = 600
_MAX_SEARCHED = 12
_STEPS = 3.0, 3.0, 1.7
_NEEDED = 1.05  # A column whose shrinking raises the error this much is not tried without.
_DEGREE_MARGIN = 0.03
_ANCHOR_NEIGHBORS = 120
_RUNGS = 2.0 ** np.arange(-2, 2.1)


class _Trials:
    """Scores of column factors on a sample of the rows."""

    def __init__(self, model: Regression) -> None:
        weights = model.weights * model.robustness
        rows = np.flatnonzero(weights)
        rows = rows[sample_rows(rows.size, _MAX_ROWS)]
        self.data = Training(model.points, model.y, weights, model.folds).take(rows)
        self.copies = count_copies(self.data.X, self.data.y, self.data.weights)
        self.window = model.window

    def validation(self, factors: Floats, most: int = _MAX_SCORED) -> LeaveOneOut:
        points = np.ascontiguousarray(self.data.X[:, factors > 0] * factors[factors > 0])
        order = np.arange(len(points))[engine_type(points).order(points)]
        scored = np.flatnonzero(np.isin(order, sample_rows(order.size, most)))
        data = replace(self.data, X=points).take(order)
        engine = engine_type(points)(data.X)
        return LeaveOneOut(engine, data, self.window, scored, self.copies[order])

    def score(self, bandwidth: Bandwidth, degree: int, factors: Floats) -> float:
        return self.validation(factors).score(bandwidth, degree)

    def retune(self, factors: Floats, degrees: list[int], most: int = _MAX_SCORED) -> Choice:
        # A higher degree makes every trial several times dearer, so it must be clearly better.
        degrees = affordable_degrees(degrees, int(np.count_nonzero(factors)))
        validation = self.validation(factors, most)
        return best_bandwidth(validation, degrees, FixedSpan, rounds=1, margin=_DEGREE_MARGIN)

    def is_better(self, many: Floats, factors: Floats, degrees: list[int]) -> bool:
        most = min(scored_rows(len(self.data), int(many.sum())).size, _MAX_SCORED)
        return self.retune(many, degrees, most).error < self.retune(factors, degrees, most).error


def learn_factors(model: Regression, degrees: list[int], report: Report) -> Floats:
    """Return a factor for each column of the points; 0 leaves the column out."""
    trials = _Trials(model)
    p = model.points.shape[1]
    factors: Floats = np.ones(p)
    if p > _MAX_SEARCHED:
        factors = _screen(trials.data.X, trials.data.y, _MAX_SEARCHED)
    clear = max(0.005, 2 / (1 / trials.copies[sample_rows(len(trials.data), _MAX_SCORED)]).sum())
    for number, step in enumerate(_STEPS):
        # Planes, which cost several times less, find the rough scales just as well.
        bandwidth, degree, lowest = trials.retune(
            factors, degrees[: None if step < _STEPS[0] else 1]
        )
        for j in np.flatnonzero(factors).tolist():
            factors, lowest = _adjust(
                partial(trials.score, bandwidth, degree), factors, lowest, j, step, clear
            )
        report((number + 1) / len(_STEPS))
    if p > _MAX_SEARCHED:  # Many small effects may add up to more than a few tuned ones.
        rivals = _screen(trials.data.X, trials.data.y, p, only_clear=True), np.ones(p)
        many = min(rivals, key=lambda used: _plane_error(trials.data.X[:, used > 0], trials.data.y))
        if many.sum() > _MAX_SEARCHED and trials.is_better(many, factors, degrees):
            return many
    return factors / factors.max()


def _adjust(
    score: Callable[[Floats], float],
    factors: Floats,
    lowest: float,
    j: int,
    step: float,
    clear: float,
) -> tuple[Floats, float]:
    # Drop, shrink or stretch column j. It must earn its place, but a change must earn the change.
    dropped, shrunk, stretched = (
        factors * np.where(np.arange(factors.size) == j, change, 1)
        for change in (0, 1 / step, step)
    )
    if_shrunk = score(shrunk)
    may_go = if_shrunk < _NEEDED * lowest and dropped.any()
    if may_go and (found := score(dropped)) < (1 + clear / 4) * lowest:
        return dropped, found
    if if_shrunk < (1 - clear) * lowest:
        return shrunk, if_shrunk
    found = score(stretched)
    return (stretched, found) if found < (1 - clear) * lowest else (factors, lowest)


def _plane_error(points: Floats, y: Floats) -> float:
    # Of one plane through all rows, by generalised cross-validation.
    design = np.column_stack([np.ones(y.size), points])
    slopes, _, rank, _ = np.linalg.lstsq(design, y)
    left = y.size - rank
    return float(np.sum((y - design @ slopes) ** 2) / left**2) if left > 1 else math.inf


def _screen(points: Floats, y: Floats, most: int, only_clear: bool = False) -> Floats:
    # Forward selection for a sum of one parabola a column; returns 1 for each column chosen.
    pairs = np.stack([points, points**2], axis=2)
    y = y - y.mean()
    pairs = pairs - pairs.mean(axis=0)
    floor = 1e-12 * np.square(pairs).sum(axis=0) + 1e-300
    chosen = np.zeros(points.shape[1])
    for _ in range(most):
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
        model.bandwidth.span * _RUNGS, smallest_window(p, model.degree, model.window) / n, widest
    )

    def losses(span: Floats | float) -> Floats:
        radii = span_radii(model.engine, anchors, span * n, n)
        return validation.weights * validation.errors(radii, model.degree)[0] ** 2

    # Each rung's loss is averaged around each anchor, with the anchor's own loss and without it.
    engine = engine_type(anchors)(anchors)
    radii = span_radii(engine, anchors, _ANCHOR_NEIGHBORS, rows.size)
    ones = np.ones(rows.size)
    own = np.array([losses(span) for span in spans])
    fits = [Smoother(engine, loss, ones).fit(anchors, radii, TRICUBE, 0) for loss in own]
    around = np.array([fit.values for fit in fits])
    share = np.minimum(fits[0].influence, 0.5)

    def log_spans(mean_losses: Floats) -> Floats:
        odds = -np.log(np.maximum(mean_losses, 1e-300)) / (2 * share) - np.log(_RUNGS)[:, None] ** 2
        odds = np.exp(odds - odds.max(axis=0))
        return np.log(spans) @ odds / odds.sum(axis=0)

    held_out = losses(np.exp(log_spans((around - share * own) / (1 - share)))).sum()
    if not held_out < (1 - 1 / math.sqrt(10 * rows.size)) * own[_RUNGS.size // 2].sum():
        return model.bandwidth
    return VaryingSpan(anchors, log_spans(around))
