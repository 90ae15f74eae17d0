"""What the other tags expect of each: its regression on all of them (Hawkins 1991).

With the precision matrix P, tag j's residual is (P z)_j / P_jj, and its variance is 1 / P_jj. A
missing tag is swept out of P.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.quantiles import quantile
from nearfit.monitor.charts import drift_allowance
from nearfit.monitor.relations import Expected, Relation, find_relations, fit_relation
from nearfit.monitor.resolution import spreads

_RIDGE = 0.05  # On the correlations, times columns over rows. More finds less; `faults` suite.
_EM_STEPS = 4  # Each shrinks the covariance's error by about the share of the gaps.


@helper
def _column(precision: Floats, k: int, swept: Floats, count: int, out: Floats) -> None:
    # Column k of what is left of P, which is P - swept' swept.
    for a in range(out.size):
        out[a] = precision[k, a]
    for b in range(count):
        for a in range(out.size):
            out[a] -= swept[b, k] * swept[b, a]


@kernel
def _regress(z: Floats, slack: Floats, precision: Floats, work: Floats, out: Expected) -> None:
    p = z.shape[1]
    pulls, diagonal, moved, column, solved, swept = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5:],
    )
    for i in range(z.shape[0]):
        for a in range(p):
            pulls[a] = moved[a] = 0
            diagonal[a] = precision[a, a]
        for k in range(p):
            for a in range(0 if math.isnan(z[i, k]) else p):
                pulls[a] += precision[k, a] * z[i, k]
        count = 0
        for k in range(p):
            if math.isnan(z[i, k]):  # A step of Cholesky's method.
                _column(precision, k, swept, count, column)
                root = math.sqrt(column[k])
                solved[count] = pulls[k] / root
                for a in range(p):
                    swept[count, a] = column[a] / root
                    pulls[a] -= swept[count, a] * solved[count]
                    diagonal[a] -= swept[count, a] ** 2
                count += 1
        for k in range(p):
            if slack[i, k] > 0 and not math.isnan(z[i, k]):
                _column(precision, k, swept, count, column)
                column[k] = 0
                for a in range(p):
                    moved[a] += abs(column[a]) * slack[i, k]
        for k in range(p - 1, -1, -1):
            if math.isnan(z[i, k]):  # By back substitution.
                count -= 1
                out.means[i, k] = -solved[count] / swept[count, k]
                out.variances[i, k] = swept[count, k] ** -2
                out.slack[i, k] = out.shares[i, k] = 0
                for b in range(count):
                    solved[b] += swept[b, k] * out.means[i, k]
            else:
                out.means[i, k] = z[i, k] - pulls[k] / diagonal[k]
                out.variances[i, k] = 1 / diagonal[k]
                out.slack[i, k] = moved[k] / diagonal[k]
                out.shares[i, k] = diagonal[k] / precision[k, k]


@dataclass(frozen=True)
class Agreement(State):
    """The tags' joint distribution: normal once heavy tails are compressed, but for `relations`."""

    center: Annotated[Floats, "watched"]
    unit: Annotated[Floats, "watched"]
    knee: Annotated[Floats, "watched"]  # Values pass through knee asinh(z / knee).
    precision: Annotated[Floats, "watched watched"]
    relations: list[Relation] = field(default_factory=list)
    ranges: Annotated[Floats, "2 watched"] | None = None  # Of the slow tags; others' are infinite.

    def is_consistent(self) -> bool:
        return all(max(r.tag, r.along, r.second) < self.center.size for r in self.relations)

    def scores(self, X: Floats) -> Floats:
        """Return the standardised values."""
        z = self.knee * np.arcsinh((X - self.center) / self.unit / self.knee)
        return np.ascontiguousarray(z)

    def values(self, z: Floats) -> Floats:
        """Undo `scores`."""
        with np.errstate(over="ignore"):
            return self.center + self.unit * self.knee * np.sinh(z / self.knee)

    def expected(self, z: Floats, slack: Floats) -> Expected:
        """Take standardised values, and how far rounding may have moved them."""
        out = Expected(*np.empty((4, *z.shape)))
        _regress(z, slack, self.precision, np.empty((z.shape[1] + 5, z.shape[1])), out)
        for relation in self.relations:
            relation.refine(z, slack, out, 1 / self.precision[relation.tag, relation.tag])
        return out

    def channels(self, z: Floats, slack: Floats) -> tuple[Floats, Expected]:
        """Return each value and then each standardised residual, less what rounding explains."""
        beyond: Floats | float = 0.0
        if self.ranges is not None:  # The others' slopes in a slow tag may be chance.
            beyond = np.abs(np.nan_to_num(z - np.clip(z, *self.scores(self.ranges))))
        expected = self.expected(z, slack + beyond)
        channels = np.hstack([z, z - expected.means])
        doubt = 1.1 * np.hstack([slack, slack + expected.slack])  # A curve's bound is not exact.
        channels -= np.clip(channels, -doubt, doubt)
        channels[:, z.shape[1] :] /= np.sqrt(expected.variances.clip(1e-300))
        return channels, expected


def _quantiles(X: Floats, share: float) -> Floats:
    return np.array([quantile(column[~np.isnan(column)], share) for column in X.T])


def _marginals(X: Floats) -> Agreement:
    center = _quantiles(X, 0.5)
    sd = spreads(X)
    robust = _quantiles(np.abs(X - center), 0.8) / ndtri(0.9)
    unit = np.where(robust > 0, np.minimum(robust, sd), sd)
    # Normal inputs stay within 6 sds, and are left straight. Others bend from 1.5 sds on.
    is_heavy_tailed = np.nanmax(np.abs(X - center), axis=0) > 6 * unit
    return Agreement(center, unit, np.where(is_heavy_tailed, 1.5, 1e3), np.eye(X.shape[1]))


def _linear(X: Floats, like: Agreement) -> Agreement:
    z = like.scores(X)
    known = np.maximum(np.isfinite(z).sum(axis=0), 1)
    like = replace(like, center=like.center + like.unit * np.nansum(z, axis=0) / known)
    z = like.scores(X)
    is_slow = (
        drift_allowance(np.nan_to_num(z)) > 2 if like.ranges is None else like.ranges[1] < np.inf
    )
    ranges = np.where(is_slow, [np.fmin.reduce(X), np.fmax.reduce(X)], [[-np.inf], [np.inf]])
    like = replace(like, ranges=ranges)
    n, p = z.shape
    ridge = np.eye(p) * (_RIDGE * p / n + 1e-6)
    filled = np.nan_to_num(z) * np.sqrt(n / known)
    fit = replace(like, precision=np.linalg.inv(filled.T @ filled / n + ridge), relations=[])
    is_lost = np.isnan(z)
    # Expectation-maximisation (Dempster et al. 1977), with a diagonal covariance of the gaps.
    for _ in range(_EM_STEPS * is_lost.any()):
        expected = fit.expected(z, np.zeros_like(z))
        filled = np.where(is_lost, expected.means, z)
        spread = np.diag(np.sum(expected.variances, axis=0, where=is_lost))
        fit = replace(fit, precision=np.linalg.inv((filled.T @ filled + spread) / n + ridge))
    return fit


def fit_agreement(X: Floats, like: Agreement | None = None) -> Agreement:
    """Learn from healthy rows: everything, or the coefficients for the choices of `like`."""
    agreement = _linear(X, like or _marginals(X))
    if like is not None and not like.relations:
        return agreement
    z = agreement.scores(X)
    linear = agreement.expected(z, np.zeros_like(z)).means
    if like is None:
        return replace(agreement, relations=find_relations(z, linear))
    fits = (
        fit_relation(z, linear, np.array([r.tag, r.along, r.second]), r.knots.size)
        for r in like.relations
    )
    return replace(agreement, relations=[fit for fit in fits if fit])
