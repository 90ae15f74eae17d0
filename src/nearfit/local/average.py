"""The predictor of a local regression: a weighted mean of exact fits, on y's scale or a link's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats
from nearfit._stats.warping import Warp
from nearfit.local.dense import descend
from nearfit.local.extrapolation import SoftLimits, guard_extrapolation
from nearfit.local.families import Link
from nearfit.local.regression import Regression


@dataclass(frozen=True)
class Member(State):
    """One regression, its weight in the curve, and that of its disagreement in the band."""

    regression: Regression
    warp: Warp | None  # Of the one predictor in use.
    weight: float
    band_weight: float
    noise_share: float | None = None  # Of y's variance; with None, the fit is never shrunk.

    @property
    def axis(self) -> int:
        return int(self.regression.scale.argmax())

    def locate(self, X: Floats) -> Floats:
        """Return the queries in the coordinates of the regression's points."""
        queries = self.regression.locate(X)
        return queries if self.warp is None else self.warp(queries)

    def fit_at(self, X: Floats, solver: str) -> tuple[Floats, Floats]:
        """Return the local coefficients, and the likely bias of each value away from the rows."""
        regression = self.regression
        queries = self.locate(X)
        fits = regression.at(queries, regression.smoother)
        if solver == "gradient":
            order = regression.engine.order(queries)
            fits.coefficients[order] = descend(regression, queries[order])
        bias = guard_extrapolation(regression, self.noise_share, queries, fits)
        return fits.coefficients, bias

    def polynomials(self, X: Floats, degree: int, solver: str = "direct") -> Floats:
        """Return each query's coefficients in X's units, padded to this degree."""
        coefficients, _ = self.fit_at(X, solver)
        if self.warp is not None:
            coefficients = np.pad(coefficients, ((0, 0), (0, degree - self.regression.degree)))
            coefficients = self.warp.composed(X[:, self.axis], coefficients)
        return self.regression.in_units(coefficients, degree)


class Consensus(NamedTuple):
    """The members' answer on the scale of the link, and two sds that their variance leaves out."""

    value: Floats
    disagreement: Floats  # Among the members (Buckland, Burnham and Augustin 1997).
    extrapolation: Floats  # The leading member's likely bias away from the rows.


@dataclass(frozen=True)
class Average(State):
    """The members' weighted mean, kept within limits, and then taken through the link."""

    members: list[Member]  # The greatest weight first.
    link: Link | None
    solver: str
    limits: SoftLimits | None = None

    def is_consistent(self) -> bool:
        return bool(self._in_curve)

    @property
    def lead(self) -> Member:
        return self.members[0]

    @derived
    def _in_curve(self) -> list[Member]:
        return [member for member in self.members if member.weight]

    @property
    def degree(self) -> int:
        return max(member.regression.degree for member in self._in_curve)

    @derived
    def df(self) -> float:
        """The degrees of freedom: the trace of the smoother."""
        return sum(member.weight * member.regression.df for member in self._in_curve)

    def _limited(self, X: Floats, linear: Floats) -> tuple[Floats, Floats | float]:
        # Also returns how much of a change in the members' mean gets through.
        return (linear, 1.0) if self.limits is None else self.limits.apply(X, linear)

    def linear(self, X: Floats) -> Floats:
        """Return the members' mean."""
        parts = (m.weight * m.fit_at(X, self.solver)[0][:, 0] for m in self._in_curve)
        return sum(parts, np.zeros(len(X)))

    def predict(self, X: Floats) -> Floats:
        values, _ = self._limited(X, self.linear(X))
        return values if self.link is None else self.link.outward(self.link.mean(values))

    def consensus(self, X: Floats) -> Consensus:
        coefficients, extrapolation = self.lead.fit_at(X, self.solver)
        values = [coefficients[:, 0]]
        values += [member.fit_at(X, self.solver)[0][:, 0].copy() for member in self.members[1:]]
        pairs = list(zip(self.members, values, strict=True))
        mean, _ = self._limited(
            X, sum((m.weight * v for m, v in pairs if m.weight), np.zeros(len(X)))
        )
        disagreement = np.zeros(len(X))
        for member, value in pairs:
            disagreement = np.hypot(disagreement, np.sqrt(member.band_weight) * (value - mean))
        return Consensus(mean, disagreement, extrapolation)

    def polynomials(self, X: Floats) -> Floats:
        """Return each query's coefficients in X's units, on the scale of the link."""
        parts = [m.weight * m.polynomials(X, self.degree, self.solver) for m in self._in_curve]
        result = np.sum(parts, axis=0)
        result[:, 0], passed = self._limited(X, result[:, 0])
        result[:, 1:] *= np.reshape(passed, (-1, 1))
        return result

    def slopes(self, X: Floats) -> Floats:
        """Return the slopes of the mean, shape (n, features)."""
        polynomials = self.polynomials(X)
        return linear_terms(polynomials, X.shape[1]) * self.link_slope(polynomials)

    def link_slope(self, polynomials: Floats) -> Floats | float:
        """Return the slope of the mean along the link."""
        return 1.0 if self.link is None else self.link.variance(self.link.mean(polynomials[:, :1]))

    def spans(self, X: Floats) -> Floats:
        """Return the members' geometric mean span."""
        spans = (m.regression.bandwidth.spans(m.locate(X)) ** m.weight for m in self._in_curve)
        return np.prod(list(spans), axis=0)


def linear_terms(polynomials: Floats, features: int) -> Floats:
    """Return the coefficients of degree 1; zeros for a constant."""
    return np.pad(polynomials, ((0, 0), (0, features)))[:, 1 : 1 + features]
