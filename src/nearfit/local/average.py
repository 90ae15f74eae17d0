"""The predictor of a local regression: a weighted mean of exact fits, on y's scale or a link's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats
from nearfit._stats.warping import Warp
from nearfit.local.bandwidths import VaryingRadius
from nearfit.local.dense import descend
from nearfit.local.extrapolation import SoftLimits, guard_extrapolation
from nearfit.local.families import Link
from nearfit.local.monotone import Monotone
from nearfit.local.offsets import Offsets
from nearfit.local.regression import Regression

# Of a central difference, in radii. A smooth radius allows a short one, which follows sharp bends.
# The distance to a neighbour has a kink at every row, and a longer step passes over those.
_SHORT_STEP = 0.004
_LONG_STEP = 0.1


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

    @property
    def jumps(self) -> Floats:
        """Where they lie along the one predictor in use, in X's units."""
        regression = self.regression
        places = regression.jumps if self.warp is None else self.warp.inverse(regression.jumps)
        return places / regression.scale[self.axis] + regression.center[self.axis]

    def radii(self, X: Floats) -> Floats:
        """Return how far each query's window reaches along each feature, in X's units."""
        regression = self.regression
        queries = self.locate(X)
        if isinstance(regression.bandwidth, VaryingRadius):  # Less its growth in a gap.
            radii = regression.bandwidth.smooth_radii(queries)
        else:
            radii = regression.radii(queries)
        if self.warp is not None:
            radii = radii / self.warp.slope(X[:, self.axis])
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(radii[:, None] / regression.scale)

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
    """The members' weighted mean, limited or made monotone, and taken through the link."""

    members: list[Member]  # The greatest weight first.
    link: Link | None
    solver: str
    limits: SoftLimits | None = None
    offsets: Offsets | None = None  # Of factors. The members are fitted to what these leave.
    monotone: Monotone | None = None  # Takes the place of the members' mean.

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
        factors = 0 if self.offsets is None else np.count_nonzero(self.offsets.sds)
        return factors + sum(member.weight * member.regression.df for member in self._in_curve)

    def _limited(self, X: Floats, linear: Floats) -> tuple[Floats, Floats | float]:
        # Also returns how much of a change in the members' mean gets through.
        return (linear, 1.0) if self.limits is None else self.limits.apply(X, linear)

    def offset(self, X: Floats) -> Floats | float:
        return 0.0 if self.offsets is None else self.offsets.linear.predict(X)

    def linear(self, X: Floats) -> Floats:
        """Return the members' mean, with the offsets."""
        parts = (m.weight * m.fit_at(X, self.solver)[0][:, 0] for m in self._in_curve)
        return sum(parts, np.zeros(len(X)) + self.offset(X))

    def curve(self, X: Floats, linear: Floats | None = None) -> Floats:
        """Return the prediction on the scale of the link."""
        if self.monotone is not None:
            return self.monotone(X[:, 0])
        return self._limited(X, self.linear(X) if linear is None else linear)[0]

    def predict(self, X: Floats) -> Floats:
        values = self.curve(X)
        return values if self.link is None else self.link.outward(self.link.mean(values))

    def consensus(self, X: Floats) -> Consensus:
        coefficients, extrapolation = self.lead.fit_at(X, self.solver)
        offset = self.offset(X)
        values = [coefficients[:, 0] + offset]
        values += [member.fit_at(X, self.solver)[0][:, 0] + offset for member in self.members[1:]]
        pairs = list(zip(self.members, values, strict=True))
        linear = sum((m.weight * v for m, v in pairs if m.weight), np.zeros(len(X)))
        mean, _ = self._limited(X, linear)
        disagreement = np.zeros(len(X)) if self.offsets is None else self.offsets.std(X)
        for member, value in pairs:
            disagreement = np.hypot(disagreement, np.sqrt(member.band_weight) * (value - mean))
        return Consensus(self.curve(X, linear), disagreement, extrapolation)

    def differentiate(self, function: Callable[[Floats], Floats], X: Floats) -> Floats:
        """Return a function's central differences, (n, features). None reaches across a jump."""
        lead = self.lead
        share = _SHORT_STEP if isinstance(lead.regression.bandwidth, VaryingRadius) else _LONG_STEP
        steps = share * lead.radii(X)
        for member in self._in_curve[1:]:  # Each gives the features that only it uses.
            steps = np.where(np.isfinite(steps), steps, _LONG_STEP * member.radii(X))
        slopes = np.zeros(X.shape)
        if self.offsets is not None:
            slopes += self.offsets.linear.slopes
        for j in np.flatnonzero(np.isfinite(steps).all(axis=0)):
            below, above = X.copy(), X.copy()
            step = np.maximum(steps[:, j], 1e-9 * np.abs(X[:, j]) + 1e-300)
            jumps = np.r_[-np.inf, lead.jumps if j == lead.axis else [], np.inf]
            side = np.searchsorted(jumps, X[:, j], "right")
            below[:, j] -= np.minimum(step, 0.9 * (X[:, j] - jumps[side - 1]))
            above[:, j] += np.minimum(step, 0.9 * (jumps[side] - X[:, j]))
            slopes[:, j] = (function(above) - function(below)) / (above - below)[:, j]
        return slopes

    @property
    def is_differenced(self) -> bool:
        """Whether slopes are the curve's own. A span chosen for values biases a polynomial's."""
        return self.degree > 0 and (self.limits is not None or self.monotone is not None)

    def polynomials(self, X: Floats) -> Floats:
        """Return each query's coefficients in X's units, on the scale of the link."""
        degree = self.degree
        result = np.sum(
            [m.weight * m.polynomials(X, degree, self.solver) for m in self._in_curve], 0
        )
        linear = result[:, 0] + self.offset(X)
        result[:, 1:] *= np.reshape(self._limited(X, linear)[1], (-1, 1))
        result[:, 0] = self.curve(X, linear)
        if self.is_differenced:
            result[:, 1 : 1 + X.shape[1]] = self.differentiate(self.curve, X)
        elif self.offsets is not None and degree:
            result[:, 1 : 1 + X.shape[1]] += self.offsets.linear.slopes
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
