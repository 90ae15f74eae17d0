"""A global trend: a curve for each feature, and a surface for the few pairs that interact.

All terms are random effects. Their variances come from MacKay's fixed point of the marginal
likelihood, each drawn toward that of its kind, so a feature without effect fades out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import map_threads, run_chunks, stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve, summed
from nearfit._stats.folds import out_of_fold, random_splits
from nearfit._stats.linalg import cholesky, cholesky_solve, inverse_diagonal, solve_lower
from nearfit._stats.rows import Training
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import moments
from nearfit.piecewise.terms import PairTerms, Surface, Terms, additive_terms, interacting_pairs

_MAX_ROWS = 30_000  # Cells take up whatever a trend from so many rows leaves.
_STEPS = 8
_PRIOR_TERMS = 0.5  # How many terms' worth of evidence a kind's variance has for each member.
_ROWS_PER_VARIANCE = 3  # With fewer, that prior tightens.
_PIECE = 2048


@dataclass
class Trend(State):
    """The sum of a constant, curves and surfaces."""

    level: float
    curves: list[Curve]
    surfaces: list[Surface]
    ranges: Annotated[Floats, "2 features"]  # Of the rows.

    def is_consistent(self) -> bool:
        return [curve.feature for curve in self.curves] == list(range(self.ranges.shape[1]))

    def predict(self, X: Floats) -> Floats:
        values = np.empty(len(X))

        def work(a: int, b: int) -> None:
            values[a:b] = self.level + summed([*self.curves, *self.surfaces], X[a:b])

        run_chunks(work, len(X), 8 * _PIECE)
        return values

    def within_reach(self, X: Floats) -> Floats:
        """Clip each feature to where its curve ends."""
        return np.clip(X, *self._ends)

    @derived
    def _ends(self) -> Floats:
        return np.array([curve.knots[[0, -1]] for curve in self.curves]).T

    def extrapolated(self, X: Floats) -> Floats:
        """Return the part of each value that comes from following slopes beyond the rows."""
        inside = np.clip(X, *self.ranges)
        size = np.zeros(len(X))
        rows = np.flatnonzero((inside != X).any(axis=1))
        for curve in self.curves:
            size[rows] += (curve(X[rows]) - curve(inside[rows])) ** 2
        return np.sqrt(size)


def _penalties(gram: Floats, pulls: Floats, total: float, n: int, owners: Ints) -> Floats:
    # Each term's noise variance over its prior variance. y is standardised and centred.
    sizes = np.bincount(owners)
    kinds = np.arange(sizes.size) % 2
    penalties = np.full(sizes.size, sizes.size / 4.0)
    members = [(kinds == kind) & (sizes > 0) for kind in (0, 1)]
    prior = _PRIOR_TERMS * max(_ROWS_PER_VARIANCE * sizes.size / n, 1) ** 2
    for _ in range(_STEPS):
        stop_if_cancelled()
        ridge = penalties[owners]
        factor = cholesky(gram + np.diag(ridge))
        effects = cholesky_solve(factor, pulls[None])[0]
        used = np.bincount(owners, np.maximum(1 - ridge * inverse_diagonal(factor), 0))
        noise = (total - effects @ pulls - ridge @ effects**2) / max(n - 1 - used.sum(), 1)
        squares = np.bincount(owners, effects**2) / max(noise, 1e-10)
        own = squares / np.maximum(used, 1e-9)
        usual = np.array([np.median(own[some]) if some.any() else 0 for some in members])
        variances = (squares + prior * usual[kinds]) / (used + prior)
        penalties = 1 / np.clip(variances, 1e-9, 1e8 / n)
    return penalties[owners]


def _fit_terms(
    data: Training, terms: Sequence[Terms | PairTerms]
) -> tuple[float, Any, Floats, Floats]:
    # Returns the constant, the fitted terms, and the rows' residuals: in and out of sample.
    center = moments(data.y, data.weights)[0]
    spread = float(moments(data.y, data.weights**0)[1]) or 1
    root = np.sqrt(data.weights)
    total = data.weights.sum()
    pieces = [slice(i, i + _PIECE) for i in range(0, len(data), _PIECE)]
    design = np.vstack(
        map_threads(lambda rows: np.hstack([own.design(data.X[rows]) for own in terms]), pieces)
    )
    means = data.weights @ design / total
    design -= means
    design *= root[:, None]
    y = (data.y - center) / spread * root
    gram = np.sum(map_threads(lambda rows: design[rows].T @ design[rows], pieces), 0)
    pulls = y @ design
    owners = np.concatenate([2 * j + np.array(own.kinds) for j, own in enumerate(terms)])
    ridge = np.diag(_penalties(gram, pulls, float(y @ y), len(data), owners))
    factor = cholesky(gram + ridge)
    effects = cholesky_solve(factor, pulls[None])[0]
    residuals = y - design @ effects

    def leverages(rows: slice) -> Floats:
        return np.square(solve_lower(factor, design[rows].copy())).sum(axis=1)

    def fold_errors(kept: Ints, held: Ints) -> Floats:
        own = design[held]
        rest = cholesky(gram - own.T @ own + ridge)
        return y[held] - own @ cholesky_solve(rest, (pulls - y[held] @ own)[None])[0]

    if data.groups is None:
        slack = 1 - data.weights / total - np.concatenate(map_threads(leverages, pieces))
        errors = residuals / np.maximum(slack, 1e-6)
    else:
        errors = residuals.copy()
        held, found = out_of_fold(fold_errors, random_splits(data.groups, 10))
        errors[held] = found
    parts = np.split(spread * effects, np.cumsum([len(own.kinds) for own in terms])[:-1])
    fitted = [own.fitted(part) for own, part in zip(terms, parts, strict=True)]
    level = float(center - spread * (means @ effects))
    return level, fitted, spread * residuals / root, spread * errors / root


def fit_trend(data: Training) -> tuple[Trend, Floats]:
    """Return the trend, and its value at each row when that row, or its group, is left out."""
    rows = sample_rows(len(data), _MAX_ROWS)
    few = data.take(rows)
    level, curves, residuals, errors = _fit_terms(few, additive_terms(few.X))
    trend = Trend(level, curves, [], np.stack([data.X.min(axis=0), data.X.max(axis=0)]))
    left = replace(few, y=residuals)
    strengths = np.array([c(few.X).std() for c in curves])
    if few.groups is None and (pairs := interacting_pairs(left, strengths)):
        shift, surfaces, _, later = _fit_terms(left, pairs)
        trend = replace(trend, level=level + shift, surfaces=surfaces)
        # Leaving a row out raises its first residual by the same factor as its second.
        errors = later * np.divide(errors, residuals, np.ones(rows.size), where=residuals != 0)
    values = trend.predict(data.X)
    values[rows] = few.y - errors
    return trend, values
