"""With several predictors: each one's scale, and a span that varies, by leave-one-out error."""

import math
from dataclasses import replace

import numpy as np

from nearfit._progress import Report
from nearfit._rows import Training, sample_rows
from nearfit._typing import Floats
from nearfit.local.engine.smoother import Smoother, engine_type
from nearfit.local.engine.terms import affordable_degrees
from nearfit.local.engine.windows import TRICUBE
from nearfit.local.extent import Extent, FixedSpan, VaryingSpan, span_radii
from nearfit.local.regression import Regression
from nearfit.local.tuning.selection import (
    LeaveOneOut,
    affordable_span,
    best_extent,
    count_copies,
    fewest_rows,
)

_MOST_ROWS, _MOST_SCORED = 3000, 600
_MOST_SEARCHED = 12
_STEPS = 3.0, 3.0, 1.7
_DEGREE_MARGIN = 0.03
_ANCHORS, _ANCHOR_NEIGHBORS = 2000, 120
_RUNGS = 2.0 ** np.arange(-2, 2.1)


class _Trials:
    """Scores of column factors on a sample of the rows."""

    def __init__(self, model: Regression, degrees: list[int]) -> None:
        weights = model.weights * model.robustness
        rows = np.flatnonzero(weights)
        rows = rows[sample_rows(rows.size, _MOST_ROWS)]
        self.data = Training(model.points, model.y, weights, model.folds).take(rows)
        self.copies = count_copies(self.data.X, self.data.y, self.data.weights)
        self.window, self.degrees = model.window, degrees
        self.scored = np.isin(np.arange(rows.size), sample_rows(rows.size, _MOST_SCORED))

    def validation(self, factors: Floats) -> LeaveOneOut:
        points = np.ascontiguousarray(self.data.X[:, factors > 0] * factors[factors > 0])
        order = engine_type(points).order(points)
        data, scored = replace(self.data, X=points).take(order), np.flatnonzero(self.scored[order])
        engine = engine_type(points)(data.X)
        return LeaveOneOut(engine, data, self.window, scored, self.copies[order])

    def retune(self, factors: Floats) -> tuple[Extent, int, float]:
        # A higher degree makes every trial several times dearer, so it must be clearly better.
        degrees = affordable_degrees(self.degrees, int(np.count_nonzero(factors)))
        validation = self.validation(factors)
        return best_extent(validation, degrees, FixedSpan, rounds=1, margin=_DEGREE_MARGIN)


def learn_factors(model: Regression, degrees: list[int], report: Report) -> Floats:
    """Return a factor for each column of the points; 0 leaves the column out."""
    trials, p = _Trials(model, degrees), model.points.shape[1]
    factors: Floats = np.ones(p)
    if p > _MOST_SEARCHED:
        factors = 1.0 * np.isin(np.arange(p), _screen(trials.data.X, trials.data.y))
    clear = max(0.005, 2 / (trials.scored / trials.copies).sum())
    for number, step in enumerate(_STEPS):
        extent, degree, lowest = trials.retune(factors)
        for j in np.flatnonzero(factors):
            # A column must earn its place, but a change of scale must earn the change.
            for change, needed in (0.0, 1 + clear / 4), (1 / step, 1 - clear), (step, 1 - clear):
                trial = factors * np.where(np.arange(p) == j, change, 1)
                if (
                    trial.any()
                    and (score := trials.validation(trial).score(extent, degree)) < needed * lowest
                ):
                    factors, lowest = trial, score
                    break
        report((number + 1) / len(_STEPS))
    if p > _MOST_SEARCHED and trials.retune(np.ones(p))[2] < lowest:
        return np.ones(p)
    return factors / factors.max()


def _screen(points: Floats, y: Floats) -> list[int]:
    # Forward selection for a sum of one parabola a column.
    pairs = np.stack([points, points**2], axis=2)
    pairs = pairs - pairs.mean(axis=0)
    floor = 1e-12 * np.square(pairs).sum(axis=0) + 1e-300
    chosen: list[int] = []
    for _ in range(_MOST_SEARCHED):
        gains = np.einsum("i,ijk->jk", y - y.mean(), pairs) ** 2 / (
            np.square(pairs).sum(axis=0) + floor
        )
        gains[chosen] = -1
        chosen.append(int(gains.max(axis=1).argmax()))
        for k in range(2):
            column = pairs[:, chosen[-1], k].copy()
            along = np.tensordot(column, pairs, 1) / (column @ column + floor[chosen[-1], k])
            pairs -= column[:, None, None] * along
    return chosen


def vary_span(model: Regression) -> Regression:
    """Let a fixed span vary from place to place, if that lowers the leave-one-out error."""
    n, p = model.points.shape
    if n < 2 * _ANCHOR_NEIGHBORS or not isinstance(model.extent, FixedSpan):
        return model
    rows = sample_rows(n, _ANCHORS)
    validation = model.validation(rows)
    anchors = validation.queries
    widest = max(affordable_span(n, p, model.degree), model.extent.span)
    spans = np.clip(
        model.extent.span * _RUNGS, fewest_rows(p, model.degree, model.window) / n, widest
    )

    def losses(span: Floats | float) -> Floats:
        radii = span_radii(model.engine, anchors, span * n, n)
        return validation.weights * validation.errors(radii, model.degree)[0] ** 2

    # Each rung's loss is averaged around each anchor, with the anchor's own loss and without it.
    engine = engine_type(anchors)(anchors)
    radii, ones = span_radii(engine, anchors, _ANCHOR_NEIGHBORS, rows.size), np.ones(rows.size)
    own = np.array([losses(span) for span in spans])
    fits = [Smoother(engine, loss, ones).fit(anchors, radii, TRICUBE, 0) for loss in own]
    around, share = np.array([fit.values for fit in fits]), np.minimum(fits[0].influence, 0.5)

    def log_spans(mean_losses: Floats) -> Floats:
        odds = -np.log(np.maximum(mean_losses, 1e-300)) / (2 * share) - np.log(_RUNGS)[:, None] ** 2
        odds = np.exp(odds - odds.max(axis=0))
        return np.log(spans) @ odds / odds.sum(axis=0)

    honest = losses(np.exp(log_spans((around - share * own) / (1 - share)))).sum()
    if not honest < (1 - 1 / math.sqrt(10 * rows.size)) * own[_RUNGS.size // 2].sum():
        return model
    return replace(model, extent=VaryingSpan(anchors, log_spans(around)))
