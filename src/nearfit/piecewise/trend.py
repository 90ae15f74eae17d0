"""A global trend: a curve for each feature, and a surface for the few pairs that interact.

It is an additive model whose terms are all random effects. Their variances come from the fixed
point of the marginal likelihood (MacKay 1992), each drawn toward that of its kind, so a feature
without effect fades out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import map_threads, run_chunks, stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve, Surface
from nearfit._stats.folds import CHEAP_FOLDS, out_of_fold, random_splits
from nearfit._stats.linalg import cholesky, cholesky_solve, inverse_diagonal, solve_lower
from nearfit._stats.rows import PIECE_ROWS, Training
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.splines import Splines
from nearfit.piecewise.terms import PairTerms, Terms, additive_terms, interacting_pairs

# Set in the `tables` suite.
_ITERATIONS = 8  # Each costs the cube of the terms.
# How many terms' worth of evidence a kind's variance has for each member. More is steadier, and
# slower to drop a feature without effect.
_PRIOR_TERMS = 0.5
_ROWS_PER_VARIANCE = 3  # With fewer, that prior tightens.


@dataclass(frozen=True)
class Trend(State):
    """The sum of a constant, curves and surfaces."""

    level: float
    curves: list[Curve]  # One a feature.
    surfaces: list[Surface]

    def is_consistent(self) -> bool:
        return [curve.feature for curve in self.curves] == list(range(len(self.curves)))

    def predict(self, X: Floats) -> Floats:
        values = np.zeros((len(X), 1))
        run_chunks(lambda a, b: self._splines.add(X[a:b], values[a:b]), len(X), PIECE_ROWS // 2)
        return self.level + values[:, 0]

    @derived
    def _splines(self) -> Splines:
        splines: list[Curve | Surface] = [*self.curves, *self.surfaces]
        return Splines(splines, [0] * len(splines))

    def clipped(self, X: Floats) -> Floats:
        """Clip each feature to where its curve ends."""
        return X.clip(*self._ends)

    @derived
    def _ends(self) -> Floats:
        return np.array([curve.knots[[0, -1]] for curve in self.curves]).T


class Layer(NamedTuple):
    """Terms that are fitted together, and each one's noise variance over its prior variance."""

    terms: Sequence[Terms | PairTerms]
    penalties: Floats


class TrendSettings(NamedTuple):
    """The curves, and the surfaces that fit their residuals."""

    curves: Layer
    surfaces: Layer | None


class TunedTrend(NamedTuple):
    """The settings, their fit, and each row's residual when it or its group is left out."""

    settings: TrendSettings
    fit: Trend
    residuals: Floats


class _Solution(NamedTuple):
    level: float
    parts: Any  # A curve or a surface for each of the terms.
    residuals: Floats


class _Equations:
    """The normal equations of some terms, centred, for standardised y."""

    def __init__(self, data: Training, terms: Sequence[Terms | PairTerms]) -> None:
        self.data = data
        self.terms = terms
        self.center = moments(data.y, data.weights)[0]
        self.unit = float(moments(data.y, data.weights**0)[1]) or 1
        self.root = np.sqrt(data.weights)
        self.pieces = [slice(i, i + PIECE_ROWS) for i in range(0, len(data), PIECE_ROWS)]
        design = np.vstack(
            map_threads(
                lambda rows: np.hstack([t.design(data.X[rows]) for t in terms]), self.pieces
            )
        )
        self.means = data.weights @ design / data.weights.sum()
        design -= self.means
        design *= self.root[:, None]
        self.design = design
        self.y = (data.y - self.center) / self.unit * self.root
        self.gram = np.sum(map_threads(lambda rows: design[rows].T @ design[rows], self.pieces), 0)
        self.products = self.y @ design

    def _effects(self, penalties: Floats) -> tuple[Floats, Floats]:
        factor = cholesky(self.gram + np.diag(penalties))
        return cholesky_solve(factor, self.products[None])[0], factor

    def likeliest_penalties(self) -> Floats:
        n = len(self.data)
        owners = np.concatenate([2 * j + np.array(t.kinds) for j, t in enumerate(self.terms)])
        sizes = np.bincount(owners)
        kinds = np.arange(sizes.size) % 2
        members = [(kinds == kind) & (sizes > 0) for kind in (0, 1)]
        prior = _PRIOR_TERMS * max(_ROWS_PER_VARIANCE * sizes.size / n, 1) ** 2
        penalties = np.full(owners.size, sizes.size / 4.0)
        for _ in range(_ITERATIONS):
            stop_if_cancelled()
            effects, factor = self._effects(penalties)
            df = np.bincount(owners, np.maximum(1 - penalties * inverse_diagonal(factor), 0))
            rss = self.y @ self.y - effects @ self.products - penalties @ effects**2
            squares = np.bincount(owners, effects**2) / max(rss / max(n - 1 - df.sum(), 1), 1e-10)
            alone = squares / np.maximum(df, 1e-9)
            usual = np.array([np.median(alone[some]) if some.any() else 0 for some in members])
            variances = (squares + prior * usual[kinds]) / (df + prior)
            penalties = 1 / np.clip(variances, 1e-9, 1e8 / n)[owners]
        return penalties

    def solve(self, penalties: Floats) -> _Solution:
        effects, _ = self._effects(penalties)
        parts = np.split(self.unit * effects, np.cumsum([len(t.kinds) for t in self.terms])[:-1])
        return _Solution(
            float(self.center - self.unit * (self.means @ effects)),
            [terms.fitted(part) for terms, part in zip(self.terms, parts, strict=True)],
            self.unit * (self.y - self.design @ effects) / self.root,
        )

    def held_out(self, penalties: Floats, residuals: Floats) -> Floats:
        """Return the residuals when each row, or each fold of groups, is left out."""
        data = self.data

        def fold_residuals(train: Ints, test: Ints) -> Floats:
            # The test rows leave the equations, which are then centred on the others.
            rows = self.design[test]
            y = self.y[test]
            root = self.root[test]
            mass = data.weights[train].sum()
            means = -(root @ rows) / mass
            mean = -(root @ y) / mass
            gram = self.gram - rows.T @ rows - mass * np.outer(means, means)
            products = self.products - y @ rows - mass * mean * means
            effects = cholesky_solve(cholesky(gram + np.diag(penalties)), products[None])[0]
            return self.unit * ((y - rows @ effects) / root - (mean - means @ effects))

        def leverages(rows: slice) -> Floats:
            return np.square(solve_lower(factor, self.design[rows].copy())).sum(axis=1)

        if data.groups is not None:
            tested, values = out_of_fold(fold_residuals, random_splits(data.groups, CHEAP_FOLDS))
            return values if tested.size else residuals
        _, factor = self._effects(penalties)
        leverage = data.weights / data.weights.sum() + np.concatenate(
            map_threads(leverages, self.pieces)
        )
        return residuals / np.maximum(1 - leverage, 1e-6)


def _sample(data: Training) -> Training:
    # Cells take up whatever a trend from so many rows leaves.
    return replace(data, weights=relative_weights(data.weights)).sample(LARGE_SAMPLE)


def tune_trend(data: Training) -> TunedTrend:
    """Choose the knots, the pairs and the penalties."""
    sample = _sample(data)
    equations = _Equations(sample, additive_terms(sample.X))
    curves = Layer(equations.terms, equations.likeliest_penalties())
    first = equations.solve(curves.penalties)
    held_out = equations.held_out(curves.penalties, first.residuals)
    trend = Trend(first.level, first.parts, [])
    rest = replace(sample, y=first.residuals)
    strengths = np.array([curve(sample.X).std() for curve in trend.curves])
    surfaces = None
    if sample.groups is None and (pairs := interacting_pairs(rest, strengths)):
        equations = _Equations(rest, pairs)
        surfaces = Layer(pairs, equations.likeliest_penalties())
        second = equations.solve(surfaces.penalties)
        trend = Trend(first.level + second.level, first.parts, second.parts)
        # Leaving a row out raises its first residual by the same factor as its second.
        factors = np.divide(held_out, rest.y, np.ones(len(rest)), where=rest.y != 0)
        held_out = factors * equations.held_out(surfaces.penalties, second.residuals)
    residuals = data.y - trend.predict(data.X)
    residuals[sample_rows(len(data), len(sample))] = held_out
    return TunedTrend(TrendSettings(curves, surfaces), trend, residuals)


def solve_trend(data: Training, settings: TrendSettings) -> Trend:
    """Fit the curves, and then the surfaces to their residuals."""
    sample = _sample(data)
    first = _Equations(sample, settings.curves.terms).solve(settings.curves.penalties)
    if settings.surfaces is None:
        return Trend(first.level, first.parts, [])
    rest = replace(sample, y=first.residuals)
    second = _Equations(rest, settings.surfaces.terms).solve(settings.surfaces.penalties)
    return Trend(first.level + second.level, first.parts, second.parts)
