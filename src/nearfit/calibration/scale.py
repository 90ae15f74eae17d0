"""How the size of errors varies: a gamma regression of log E|error| on additive terms."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.quantiles import quantile
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.calibration.additive import Additive, ByLevel, Covariates, fit_additive

# These trade resistance against detail; the `adaptive` suite measures the coverage.
HUBER = 6.0  # An error counts as at most this many local mean sizes.
_FLOOR = 0.02  # Smaller errors count as this share of the mean size, so that zeros cannot rule.
_LOG_FLOOR = np.log(_FLOOR)


@dataclass(frozen=True)
class Scale(State):
    """The mean absolute error, as a function of the covariates."""

    level: float
    terms: Additive
    highest: float = 0.0  # Of the log scale over the level: that of the largest error.

    def __call__(self, at: Covariates) -> Floats:
        return self.level * np.exp(self.terms(at).clip(_LOG_FLOOR, self.highest))


class _Gamma(NamedTuple):
    """The likelihood of sizes in their log mean, with the influence of each ratio capped."""

    sizes: Floats
    cap: float

    def loss(self, values: Floats) -> float:
        values = np.maximum(values, _LOG_FLOOR)
        ratios = self.sizes * np.exp(-values)
        capped = np.minimum(ratios, self.cap)
        return float((values + capped + self.cap * np.log(ratios / capped)).sum())

    def scores(self, values: Floats) -> Floats:
        return np.minimum(self.sizes * np.exp(-values), self.cap) - 1

    def without(self, values: Floats, steps: Floats) -> Floats:
        return values + np.log(np.maximum(1 - steps, 0.1))


def fit_scale(
    at: Covariates, errors: Floats, last_is_fit: bool = False, like: Scale | None = None
) -> tuple[Scale, Floats]:
    """Return the scale, and its value at each row as it would be without that row.

    It starts from the curves of `like`, a scale of more errors, if they suit these too.
    """
    sizes = np.abs(errors)
    level = float(np.minimum(sizes, quantile(sizes, 0.99)).mean() or sizes.mean()) or 1e-300
    if not sizes.any():
        return Scale(level, Additive([], [])), np.full(sizes.size, level)
    sizes = np.maximum(sizes / level, _FLOOR)
    # Where most errors vanish, the few others are no outliers: they are the noise.
    likelihood = _Gamma(sizes, HUBER / float(np.mean(sizes > 5 * _FLOOR) or 1))
    terms = Additive([], []) if like is None else _borrowed(like, at, likelihood)
    logs = terms(at)
    if sizes.size >= MIN_SAMPLE:
        fitted = fit_additive(at, likelihood, logs, level if last_is_fit else None)
        categories = [_with_usual_level(term, at) for term in fitted.terms.categories]
        terms = Additive(terms.curves + fitted.terms.curves, categories)
        logs = fitted.left_out
    highest = max(float(np.log(sizes.max())), 0.0)
    return Scale(level, terms, highest), level * np.exp(logs.clip(_LOG_FLOOR, highest))


def _borrowed(like: Scale, at: Covariates, likelihood: _Gamma) -> Additive:
    if not (curves := like.terms.curves):
        return Additive([], [])
    shift = np.log(np.mean(likelihood.sizes / np.exp(Additive(curves, [])(at))))
    terms = Additive([replace(curves[0], heights=curves[0].heights + shift), *curves[1:]], [])
    is_better = likelihood.loss(terms(at)) < likelihood.loss(np.zeros(len(at.features)))
    return terms if is_better else Additive([], [])


def _with_usual_level(term: ByLevel, at: Covariates) -> ByLevel:
    # An unknown level has the mean variance of the known ones.
    usual = logsumexp(2 * term(at.levels), b=1 / len(at.features)) / 2
    return replace(term, effects=np.append(term.effects[:-1], usual))
