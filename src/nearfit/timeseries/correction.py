"""The correction that follows the latest readings: local regression in time on the residuals.

It is a dynamic linear model (West and Harrison 1997), whose terms each fade at several rates: a
level, the prediction, the inputs' principal components, those of the history, and a few local
bumps. Their variances maximise the likelihood of the forward folds' residuals, and are then shrunk
as far as those folds leave its gain in doubt.
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import CHEAP_FOLDS, stretches
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, SMALL_SAMPLE, sample_rows
from nearfit._stats.scaling import moments
from nearfit.calibration.laws import Empirical, Tail, fit_tail
from nearfit.timeseries import kalman
from nearfit.timeseries.kalman import Estimates, Filters, run_filters
from nearfit.timeseries.stages import LATER

# These trade error against time in the `live` suite, on its records' training rows.
_LIFETIMES = 4.0, 32.0, 256.0, 2048.0  # In readings. Terms with many columns take every other one.
_COMPONENTS = 8  # Of the inputs, and of the history. There are as many bumps.
_FAR = 6.0  # In sds, at which a feature is clipped.
_BLOCK = 96  # Readings in one block of the likelihood, which costs their cube.
_STRIDES = 1, 2, 6, 18  # Blocks take readings so far apart, to see each lifetime; four blocks each.
_ITERATIONS = 6
_PRIOR_READINGS = 2.0  # The weight of a prior that shares the lasting variance equally.


class Facts(NamedTuple):
    """What is known of rows, besides any reading."""

    moments: Floats
    values: Floats  # The frozen model's,
    sds: Floats  # and the size of its errors.
    extra: Floats  # The variance from unknown inputs.
    scores: Floats  # From `Basis.scores`.


@dataclass(frozen=True)
class Basis(State):
    """The terms, each scaled to a mean square of 1."""

    center: Annotated[Floats, "features"]
    unit: Annotated[Floats, "features"]
    loadings: Annotated[Floats, "features components"]  # The inputs' components come first,
    inputs: int  # so many of them.
    level: float  # The predictions' mean,
    spread: float  # and their sd.
    knots: Annotated[Floats, "knots axes"]

    def scores(self, X: Floats) -> Floats:
        return np.einsum(
            "ij,jk->ik", np.clip((X - self.center) / self.unit, -_FAR, _FAR), self.loadings
        )

    @derived
    def _whitening(self) -> Floats:
        gram = np.exp(-cdist(self.knots, self.knots)) + 1e-6 * np.eye(len(self.knots))
        return np.linalg.inv(np.linalg.cholesky(gram)).T

    def places(self, values: Floats, scores: Floats) -> Floats:
        """Return where rows lie among the bumps, in units of the bumps' width."""
        return np.column_stack([(values - self.level) / self.spread, scores[:, : self.inputs] / 2])

    def kinds(self, values: Floats, scores: Floats) -> list[Floats]:
        """Return the columns of each kind of term."""
        places = self.places(values, scores)
        # A Laplace kernel, through its knots (Williams and Seeger 2001).
        bumps = np.einsum("ij,jk->ik", np.exp(-cdist(places, self.knots)), self._whitening)
        level = np.ones((values.size, 1))
        return [level, places[:, :1], scores[:, : self.inputs], scores[:, self.inputs :], bumps]


@dataclass(frozen=True)
class Correction(State):
    """Without any term, it follows only the shifts that it finds."""

    unit: float = 1.0  # Of the residuals. The variances are in its square.
    noise: float = 1.0
    basis: Basis | None = None
    terms: Annotated[Floats, "terms 3"] | None = None  # Its kind, lifetime in steps, and variance.
    sizes: Annotated[Floats, "sizes"] | None = None  # Of its held-out errors in sds, sorted.

    def is_consistent(self) -> bool:
        return (self.basis is None) == (self.terms is None)

    @derived
    def _coefficients(self) -> Floats:
        # Each one's variance, and the rate at which it fades.
        if self.basis is None or self.terms is None:
            return np.zeros((2, 1))
        kinds = self.basis.kinds(np.zeros(1), np.zeros((1, self.basis.loadings.shape[1])))
        widths = [kinds[int(kind)].shape[1] for kind in self.terms[:, 0]]
        pairs = np.stack([self.terms[:, 2], 1 / self.terms[:, 1]])
        return np.column_stack([np.repeat(pairs, widths, axis=1), [0, 0]]).copy(order="C")

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return self._coefficients.shape[1]

    @derived
    def _tails(self) -> list[Tail]:
        assert self.sizes is not None
        return [fit_tail(self.sizes)] * 2

    def law(self) -> Empirical | None:
        """Return the distribution of the errors in sds, if the folds had enough of them."""
        if self.sizes is None:
            return None
        return Empirical(np.r_[-self.sizes[::-1], self.sizes], self._tails, 1.0)

    def scores(self, X: Floats) -> Floats:
        return X[:, :0] if self.basis is None else self.basis.scores(X)

    def follow(
        self,
        facts: Facts,
        y: Floats,
        alarms: Floats,
        limits: tuple[Floats, Floats],
        filters: Filters,
    ) -> tuple[Estimates, Filters]:
        """Answer each row, and then learn from its reading if that is within the `limits`."""
        sds = facts.sds / self.unit
        scales = _scales(sds)
        terms = [np.ones((y.size, 1))]
        if self.basis is not None and self.terms is not None:
            kinds = self.basis.kinds(facts.values, facts.scores)
            terms = [kinds[int(kind)] * scales[:, None] for kind in self.terms[:, 0]] + terms
        rows = kalman.Rows(
            np.hstack(terms),
            facts.moments,
            (y - facts.values) / self.unit,
            self.noise * scales**2,
            sds,
            facts.extra / self.unit / self.unit,
            alarms,
            *limits,
        )
        variances, rates = self._coefficients
        estimates, filters = run_filters(rows, variances, rates, filters)
        corrections = self.unit * estimates.corrections
        return estimates._replace(corrections=corrections, sds=self.unit * estimates.sds), filters


def _scales(sds: Floats) -> Floats:
    # Where the frozen model errs more, part of that is noise and part of it lasts.
    return np.sqrt(np.where(np.isfinite(sds), sds, 1))


class Learned(NamedTuple):
    """A correction, its filters after the forward folds, and its answers in those folds."""

    correction: Correction
    filters: Filters
    estimates: Estimates


def learn_correction(facts: Facts, y: Floats, X: Floats, is_input: Bools) -> Learned:
    """Learn from the forward folds' rows, in order. `facts` has no scores yet."""
    every = np.ones(y.size, bool)
    unit = float(np.median(facts.sds)) if y.size else 1.0
    correction = Correction(unit if 0 < unit < np.inf else 1.0)

    def run(known: Bools) -> tuple[Estimates, Filters]:
        limits = np.full(y.size, np.inf), np.full(y.size, np.inf)
        readings = np.where(known, y, np.nan)
        return correction.follow(
            facts, readings, np.zeros(y.size), limits, Filters.empty(correction.width)
        )

    if y.size < MIN_SAMPLE or (y == facts.values).all():
        return Learned(correction, Filters.empty(1), run(every)[0])
    recent = slice(-LARGE_SAMPLE, None)
    basis = _learn_basis(X[recent], facts.values[recent], is_input)
    facts = facts._replace(scores=basis.scores(X))
    noise, terms = _variances(basis, facts, (y - facts.values) / correction.unit, correction.unit)
    correction = replace(correction, noise=noise, basis=basis, terms=terms)

    # A lab reports far less often than the inputs, so it is judged with sparse readings.
    sparse = np.arange(y.size) % _STRIDES[2] == 0
    residuals = (y - facts.values) / facts.sds
    before, after = (
        np.bincount(stretches(y.size, CHEAP_FOLDS), errors**2) + 1e-30
        for errors in (residuals, residuals - run(sparse)[0].corrections / facts.sds)
    )
    trust = _shrinkage(np.log(before / after))
    terms = terms * [1, 1, trust]
    is_kept = terms[:, 2] > 1e-3 * terms[:, 2].sum()
    correction = replace(correction, terms=terms[is_kept])
    correction = correction if is_kept.any() else Correction(correction.unit)

    estimates, filters = run(every)
    sizes = [np.abs(y - facts.values - e.corrections) / e.sds for e in (estimates, run(sparse)[0])]
    pooled = np.concatenate(sizes)[sample_rows(2 * y.size, min(y.size, 2 * SMALL_SAMPLE))]
    fresh = Filters.empty(correction.width)
    fresh.status[:, kalman.TIME] = filters.status[0, kalman.TIME]
    fresh.means[:, :-1] = filters.means[0, :-1]  # The final model has taken up any shift.
    fresh.explained[:, :-1, :-1] = filters.explained[0, :-1, :-1]
    return Learned(replace(correction, sizes=LATER * np.sort(pooled)), fresh, estimates)


def _shrinkage(gains: Floats) -> float:
    # The positive-part James-Stein factor (Baranchik 1964), 1 - 1 / t^2, and 0 for a loss.
    mean = float(gains.mean())
    return max(1 - float(gains.var(ddof=1)) / gains.size / mean**2, 0) if mean > 1e-12 else 0.0


def _components(Z: Floats) -> Floats:
    # The leading principal axes, partly whitened so that small ones count too.
    eigenvalues, axes = np.linalg.eigh(Z.T @ Z / len(Z))
    leading = np.flatnonzero(eigenvalues > 1e-9)[::-1][:_COMPONENTS]
    variances = np.sqrt(eigenvalues[leading])
    return axes[:, leading] / np.sqrt(variances * variances.sum())


def _learn_basis(X: Floats, values: Floats, is_input: Bools) -> Basis:
    sample = sample_rows(len(X), SMALL_SAMPLE)
    center, sd = moments(X[sample], np.ones(sample.size))
    unit = np.where(sd > 0, sd, np.inf)
    Z = np.clip((X[sample] - center) / unit, -_FAR, _FAR)
    identity = np.eye(X.shape[1])
    # The history counts for what the inputs do not say of it.
    slopes = np.linalg.lstsq(Z[:, is_input], Z[:, ~is_input], rcond=1e-6)[0]
    parts = identity[:, is_input], identity[:, ~is_input] - identity[:, is_input] @ slopes
    loadings = [part @ _components(Z @ part) for part in parts]
    level, spread = map(float, moments(values, np.ones(values.size)))
    basis = Basis(
        center, unit, np.hstack(loadings), loadings[0].shape[1], level, spread or np.inf, Z[:0]
    )
    return replace(basis, knots=_centroids(basis.places(values[sample], basis.scores(X[sample]))))


def _centroids(points: Floats) -> Floats:
    # k-means (Lloyd 1982), from equal shares along the first axis.
    labels = np.empty(len(points), np.int64)
    labels[np.argsort(points[:, 0], kind="stable")] = stretches(len(points), _COMPONENTS)
    for _ in range(_ITERATIONS):
        centroids = np.array([points[labels == k].mean(axis=0) for k in np.unique(labels)])
        labels = cdist(points, centroids).argmin(axis=1)
    return centroids


def _blocks(n: int) -> list[Ints]:
    blocks = []
    for stride in sorted({max(min(stride, n // _BLOCK), 1) for stride in _STRIDES}):
        span = min(_BLOCK * stride, n)
        starts = np.linspace(0, n - span, min(n // _BLOCK, 4) or 1).astype(np.int64)
        blocks += [np.arange(start, start + span, stride) for start in starts]
    return blocks


def _variances(basis: Basis, facts: Facts, residuals: Floats, unit: float) -> tuple[float, Floats]:
    # The noise and the terms, by the MM algorithm for variance components (Zhou et al. 2019).
    gaps = np.diff(facts.moments)
    interval = max(float(np.median(gaps)), 1.0)
    residuals = residuals / _scales(facts.sds / unit)
    widths = [kind.shape[1] for kind in basis.kinds(facts.values[:1], facts.scores[:1])]
    terms = [
        (kind, interval * lifetime)
        for k, lifetime in enumerate(_LIFETIMES)
        for kind, width in enumerate(widths)
        if width and (kind < 2 or k % 2)
    ]
    blocks = _blocks(residuals.size)
    kernels = []
    for rows in blocks:
        grams = [kind @ kind.T for kind in basis.kinds(facts.values[rows], facts.scores[rows])]
        apart = np.abs(facts.moments[rows, None] - facts.moments[rows])
        fading = {lifetime: np.exp(-apart / lifetime) for lifetime in {t for _, t in terms}}
        parts = [np.eye(rows.size), *(grams[kind] * fading[lifetime] for kind, lifetime in terms)]
        kernels.append(np.reshape(parts, (len(parts), -1)))
    total = float(np.mean(residuals**2))
    # The start and the prior are equal shares, but no term moves faster than the residuals do.
    change = float(np.mean(np.diff(residuals) ** 2)) / 2
    highest = np.array([change * lifetime / interval for _, lifetime in terms])
    variances = np.r_[change / 2, np.minimum(total / 2, highest) / len(terms)] + 1e-8 * total
    for _ in range(_ITERATIONS):
        seen = np.zeros(variances.size)
        expected = np.zeros(variances.size)
        for rows, kernel in zip(blocks, kernels, strict=True):
            inverse = np.linalg.inv((variances @ kernel).reshape(rows.size, -1))
            weights = inverse @ residuals[rows]
            seen += kernel @ np.outer(weights, weights).ravel()
            expected += kernel @ inverse.ravel()
        prior = np.r_[variances[0], np.clip(total - variances[0], 0, highest) / len(terms)]
        ratios = (variances * seen + _PRIOR_READINGS * prior / variances) / (
            variances * expected + _PRIOR_READINGS
        )
        # The exponent 1/2 is sure to ascend; this one takes half as many steps.
        variances = np.maximum(variances * ratios**0.7, 1e-8 * total)
        variances[0] = max(variances[0], 1e-6 * total)
    return float(variances[0]), np.column_stack([terms, variances[1:]])
