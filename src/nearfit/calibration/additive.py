"""How one parameter of the errors varies from place to place, as in GAMLSS.

It is a sum of a broken line for each feature, with a penalty on its differences (P-splines: Eilers
and Marx 1996), and a random effect for each category (Rigby and Stasinopoulos 2005). Approximate
leave-one-out deviance weights the penalties and picks the terms, so even errors give no term.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from scipy.linalg import block_diag, eigh
from scipy.sparse import csr_array

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve, summed
from nearfit._stats.sampling import FEATURES_SEARCHED, SMALL_SAMPLE, sample_rows
from nearfit._stats.ties import FEW_LEVELS, number_points

# These trade detail against time and smoothness; the `bands` suite measures the centiles.
_KNOTS = 80  # Shared among the features.
_TERM_PENALTY = 1.0  # The log likelihood that a further set of terms must gain,
_DF_PENALTY = 1.0  # and each degree of freedom, beyond what leaving out charges.


class Likelihood(Protocol):
    """The errors' log likelihood in the parameter. A row's Fisher information is about 1."""

    def loss(self, values: Floats) -> float:
        """Return minus the log likelihood."""

    def scores(self, values: Floats) -> Floats:
        """Return its slope at each row."""

    def without(self, values: Floats, steps: Floats) -> Floats:
        """Return the values after taking back these Newton steps."""


class Covariates(NamedTuple):
    """What errors may depend on."""

    features: Floats
    levels: Ints | None = None  # Each row's place in each category; -1 for an unseen level.
    groups: Ints | None = None  # In training: rows with one number are left out together.

    def take(self, rows: Ints) -> "Covariates":
        return Covariates(*(part if part is None else part[rows] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class ByLevel(State):
    """One category's effects. The last is for a level that is unseen or not given."""

    category: int
    effects: Annotated[Floats, "levels"]

    def __call__(self, levels: Ints | None) -> Floats:
        places = (
            -1 if levels is None else np.minimum(levels[:, self.category], self.effects.size - 1)
        )
        return np.asarray(self.effects[places])


@dataclass(frozen=True)
class Additive(State):
    """A sum of terms."""

    curves: list[Curve]
    categories: list[ByLevel]

    def __call__(self, at: Covariates) -> Floats:
        return sum((term(at.levels) for term in self.categories), summed(self.curves, at.features))


class Fitted(NamedTuple):
    """Terms, and their sum at each row: with that row, and as it would be without it."""

    terms: Additive
    values: Floats
    left_out: Floats
    loss: float


def fit_additive(
    at: Covariates, likelihood: Likelihood, start: Floats, finest: float | None
) -> Fitted:
    """Return the terms to add to `start`.

    With `finest`, the last feature is the fitted value, which is tried alone, absent and added.
    Fitted values that differ by less than that may differ because of the very errors.
    """
    plain = Fitted(Additive([], []), start, start, likelihood.loss(start))
    if at.levels is None:
        return _with_curves(plain, at, likelihood, finest)
    # Backfitting. Categories go first, so that no curve bends to stand in for one, and last, so
    # that none is kept for what a curve explains.
    first = _with_categories(plain, at, likelihood)
    both = _with_curves(first, at, likelihood, finest)
    values = start + both.values - first.values
    left_out = start + both.left_out - first.left_out
    smooth = Fitted(Additive(both.terms.curves, []), values, left_out, likelihood.loss(left_out))
    return _with_categories(smooth, at, likelihood)


def _with_curves(
    base: Fitted, at: Covariates, likelihood: Likelihood, finest: float | None
) -> Fitted:
    features = at.features
    p = features.shape[1] - (finest is not None)
    chosen = _most_related(features[:, :p], likelihood.scores(base.values))
    spacings = np.append(np.zeros(p), finest or 0.0)
    best = base
    for columns in (chosen,) if finest is None else ([p], chosen, [*chosen, p]):
        if columns := [j for j in columns if np.ptp(features[:, j]) > spacings[j]]:
            fitted = _fit_curves(base, at, columns, spacings, likelihood)
            best = fitted if fitted.loss < best.loss - _TERM_PENALTY else best
    return best


def _with_categories(base: Fitted, at: Covariates, likelihood: Likelihood) -> Fitted:
    # Forward selection, among those whose levels' mean scores differ by more than chance.
    levels = at.levels
    assert levels is not None

    def evidence(scores: Floats, j: int) -> float:
        counts = np.bincount(levels[:, j])
        sums = np.bincount(levels[:, j], scores - scores.mean())[counts > 0]
        return float(
            (sums**2 @ (1 / counts[counts > 0]) / (scores.var() or 1) - sums.size)
            / np.sqrt(sums.size)
        )

    left = list(range(levels.shape[1]))
    while left:
        left.remove(j := max(left, key=partial(evidence, likelihood.scores(base.values))))
        fitted = _fit_category(base, levels[:, j], at.groups, j, likelihood)
        if not fitted.loss < base.loss - _TERM_PENALTY:
            break
        base = fitted
    return base


def _most_related(features: Floats, scores: Floats) -> list[int]:
    if features.shape[1] <= FEATURES_SEARCHED:
        return list(range(features.shape[1]))
    rows = sample_rows(scores.size, SMALL_SAMPLE)
    order = np.argsort(features[rows], axis=0, kind="stable")
    quarters = np.array_split(np.tanh(scores[rows])[order], 4)
    variances = np.var([quarter.mean(axis=0) for quarter in quarters], axis=0)
    return sorted(np.argsort(-variances, kind="stable")[:FEATURES_SEARCHED].tolist())


def _knots(values: Floats, count: int, finest: float) -> Floats:
    ranks = np.rint(np.linspace(0, 1, count) * (values.size - 1)).astype(np.int64)
    first, *others = np.sort(values)[ranks].tolist()
    knots = [first]
    for knot in others:
        if knot - knots[-1] > finest:
            knots.append(knot)
    return np.array(knots)


def _hats(values: Floats, knots: Floats) -> Floats:
    position = np.interp(values, knots, np.arange(knots.size))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(knots.size)), 0)


def _roughness(size: int, count: int) -> Floats:
    # First differences are penalised, and second ones more, so that a steady trend reaches the
    # ends. With `size` knots of `count`, a 0/1 feature may rise as far as any other.
    first, second = (np.diff(np.eye(size), order, axis=0) for order in (1, 2))
    roughness = (size - 1) / (count - 1) * (first.T @ first + size * second.T @ second)
    return roughness + 1e-9 * np.eye(size)


@lru_cache(64)
def _penalty(sizes: tuple[int, ...], count: int) -> Floats:
    return block_diag(*(_roughness(size, count) for size in sizes))


class _Basis(NamedTuple):
    """Columns that are orthogonal, both in the rows and under the penalty."""

    squares: Floats  # Their sums of squares,
    roughness: Floats  # and their penalties.
    project: Callable[[Floats], Floats]
    expand: Callable[[Floats], Floats]
    # From the gains and values at the rows: what each row's own block adds to their fit there.
    own: Callable[[Floats, Floats], Floats]


def _fit_curves(
    base: Fitted, at: Covariates, columns: list[int], spacings: Floats, likelihood: Likelihood
) -> Fitted:
    features = at.features
    count = int(min(len(features) / 4, _KNOTS / (1 + len(columns))))
    knots = [_knots(features[:, j], count, spacings[j]) for j in columns]
    design = np.hstack([_hats(features[:, j], k) for j, k in zip(columns, knots, strict=True)])
    gram = design.T @ design
    # In this basis the Gram matrix is diag(d) and the penalty diag(1 - d) (Demmler and Reinsch).
    d, rotation = eigh(
        gram, gram + _penalty(tuple(k.size for k in knots), count), check_finite=False
    )
    d = d.clip(0, 1)
    design = design @ rotation
    blocks = at.groups
    if blocks is None:
        # Rows at one place may share their errors: they are no evidence for a wiggle.
        blocks = number_points(features[:, columns])
        blocks = blocks if FEW_LEVELS <= blocks.max() < blocks.size - 1 else None
    squares = design * design

    def own(gain: Floats, values: Floats) -> Floats:
        if blocks is None:
            return np.asarray(squares @ gain * values)
        sums = csr_array((values, (blocks, np.arange(blocks.size)))) @ design
        return np.asarray(np.einsum("ij,ij->i", design, (sums * gain)[blocks]))

    basis = _Basis(d, 1 - d, design.T.dot, design.dot, own)
    coefficients, fitted = _penalised(base, basis, likelihood)
    heights = rotation @ coefficients
    ends = accumulate(k.size for k in knots)
    curves = [
        Curve(j, k, heights[end - k.size : end])
        for j, k, end in zip(columns, knots, ends, strict=True)
    ]
    return fitted._replace(terms=Additive(curves, base.terms.categories))


def _fit_category(
    base: Fitted, levels: Ints, groups: Ints | None, category: int, likelihood: Likelihood
) -> Fitted:
    counts = np.bincount(levels).astype(float)

    def expand(effects: Floats) -> Floats:
        return effects[levels]

    def own(gain: Floats, values: Floats) -> Floats:
        return gain[levels] * np.bincount(blocks, values)[blocks]

    blocks = np.arange(levels.size)
    if groups is not None:
        blocks = np.unique(groups * counts.size + levels, return_inverse=True)[1]
    basis = _Basis(counts, np.ones(counts.size), lambda v: np.bincount(levels, v), expand, own)
    effects, fitted = _penalised(base, basis, likelihood)
    term = ByLevel(category, np.append(effects, 0.0))
    return fitted._replace(terms=Additive(base.terms.curves, [*base.terms.categories, term]))


def _penalised(base: Fitted, basis: _Basis, likelihood: Likelihood) -> tuple[Floats, Fitted]:
    # Lowers the penalty until three steps in a row do not lower the leave-one-out loss, and
    # averages the path by its likelihood.
    coefficients = np.zeros(basis.squares.size)
    added = np.zeros(base.values.size)
    ones = np.ones(added.size)
    scores = likelihood.scores(base.values)
    base_change = base.left_out - base.values
    path, left_outs, losses = [], [], []
    for power in range(1, -14, -1):
        gain = 1 / (basis.squares + added.size * 3.0**power * basis.roughness)
        for _ in range(6):  # Fisher scoring.
            step = gain * basis.project(added + scores) - coefficients
            change = basis.expand(step)
            largest = np.abs(change).max()
            if largest > 1:  # Damped, or it may overshoot.
                step /= largest
                change /= largest
            coefficients = coefficients + step
            added += change
            values = base.values + added
            scores = likelihood.scores(values)
            if largest < 0.02:
                break
        steps = basis.own(gain, scores) / (1 - np.minimum(basis.own(gain, ones), 0.9))
        left_outs.append(likelihood.without(values, steps) + base_change)
        losses.append(likelihood.loss(left_outs[-1]) + _DF_PENALTY * float(gain @ basis.squares))
        path.append(coefficients)
        if len(losses) > 3 and losses[-4] == min(losses):
            break
    weights = np.exp(min(losses) - np.array(losses))
    weights /= weights.sum()
    coefficients = weights @ path
    values = base.values + basis.expand(coefficients)
    return coefficients, Fitted(base.terms, values, weights @ left_outs, min(losses))
