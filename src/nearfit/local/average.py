"""The default local regression: an average of rival fits, on y's scale or a link's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats
from nearfit._stats.warping import Warp
from nearfit.calibration.calibration import Calibration, calibrate
from nearfit.calibration.distribution import Distribution
from nearfit.local.errors import smoothing_bias, standard_errors
from nearfit.local.families import Bernoulli, Link, ScoreDistribution
from nearfit.local.limits import Limits
from nearfit.local.model import LocalModel

_EVEN_SHARE = 1.5  # No value rests on more than this many even shares of the rows.
_MAX_BIAS = (
    3.0  # On the scale of a link, where all-zero stretches differ by much and mean the same.
)


@dataclass
class Member(State):
    """One fit, its share in the curve, and the weight of its disagreement in the band."""

    model: LocalModel
    warp: Warp | None
    share: float
    weight: float

    def seen(self, X: Floats) -> Floats:
        """Return X with the one predictor in use warped."""
        if self.warp is None:
            return X
        X = X.copy()
        X[:, self.axis] = self.warp(X[:, self.axis])
        return X

    @property
    def axis(self) -> int:
        return int(self.model.regression.scale.argmax())

    def polynomials(self, X: Floats, degree: int) -> Floats:
        regression = self.model.regression
        own = self.model.answer(self.seen(X))[0]
        if self.warp is not None:
            own = np.pad(own, ((0, 0), (0, degree - regression.degree)))
            own = self.warp.composed(X[:, self.axis], own)
        return regression.in_units(own, degree)


@dataclass
class Average(State):
    """The members' mean, kept within limits, and then taken through the link."""

    X: Annotated[Floats, "sample features"]  # A sample of the rows, as they were given.
    y: Annotated[Floats, "sample"]
    members: list[Member]  # The greatest share first.
    link: Link | None
    limits: Limits | None
    is_pooled: bool  # The members saw means of rows, so their errors are not those of a reading.
    calibration: Calibration | None = None  # Of a reading; only with a link or pooled rows.
    typos: Sequence[float] = ()  # The readings that were winsorized.

    def is_consistent(self) -> bool:
        return bool(self.members)

    @property
    def degree(self) -> int:
        return max(member.model.regression.degree for member in self.members if member.share)

    @derived
    def _is_binary(self) -> bool:
        return bool(self.link and self.link.is_binomial and np.isin(self.y, (0, 1)).all())

    def _limited(self, X: Floats, linear: Floats) -> tuple[Floats, Floats | float]:
        # Also returns how much of a change in the members' mean gets through.
        return (linear, 1.0) if self.limits is None else self.limits.apply(X, linear)

    def linear(self, X: Floats) -> Floats:
        """Return the members' mean."""
        parts = (m.share * m.model.predict(m.seen(X)) for m in self.members if m.share)
        return sum(parts, np.zeros(len(X)))

    def predict(self, X: Floats) -> Floats:
        values = self._limited(X, self.linear(X))[0]
        return values if self.link is None else self.link.outward(self.link.mean(values))

    def polynomials(self, X: Floats) -> Floats:
        """Return each query's coefficients in X's units, on the scale of the link."""
        parts = [m.share * m.polynomials(X, self.degree) for m in self.members if m.share]
        result = np.sum(parts, axis=0)
        result[:, 0], passed = self._limited(X, result[:, 0])
        result[:, 1:] *= np.reshape(passed, (-1, 1))
        return result

    def slopes(self, X: Floats, with_std: bool) -> Floats:
        """Return the slopes of the mean, (n, features), and perhaps beside them their sds."""
        p = X.shape[1]
        lead = self.members[0]
        polynomials = np.pad(self.polynomials(X), ((0, 0), (0, p)))
        parts = [polynomials[:, 1 : 1 + p]]
        if with_std:
            regression = lead.model.regression
            seen = lead.seen(X)
            bias = regression.in_units(smoothing_bias(regression, regression.locate(seen), 1), 1)
            std = np.hypot(lead.model.slope_errors(seen), bias[:, 1:])
            std *= 1 if lead.warp is None else lead.warp.slope(X[:, lead.axis])[:, None]
            for member in self.members:
                own = np.pad(
                    member.polynomials(X, member.model.regression.degree), ((0, 0), (0, p))
                )
                std = np.hypot(std, np.sqrt(member.weight) * (own[:, 1 : 1 + p] - parts[0]))
            parts.append(std)
        if self.link is None:
            return np.hstack(parts)
        return np.hstack(parts) * self.link.variance(self.link.mean(polynomials[:, :1]))

    def spans(self, X: Floats) -> Floats:
        logs = (m.share * np.log(m.model.spans(m.seen(X))) for m in self.members if m.share)
        return np.exp(sum(logs, np.zeros(len(X))))

    def calibrate(self) -> Calibration | None:
        lead = self.members[0].model
        if self.link is None:
            lead.calibrate()
        needs_own = (self.is_pooled or self.link is not None) and not self._is_binary
        if needs_own and self.calibration is None:
            values = self.predict(self.X)
            spent = min(self.freedom / self.y.size, 0.5)
            self.calibration = calibrate(self.X, values, (self.y - values) / np.sqrt(1 - spent))
        return self.calibration

    @derived
    def freedom(self) -> float:
        """The degrees of freedom: the trace of the smoother."""
        return sum(m.share * m.model.regression.freedom for m in self.members if m.share)

    @derived
    def _rows_per_freedom(self) -> float:
        own = self.members[0].model.regression
        link = self.link
        assert link is not None
        assert own.dispersions is not None
        given = own.weights / link.variance(link.mean(own.fitted))
        return float(np.sum(given / own.dispersions)) / max(self.freedom, 1) * _EVEN_SHARE

    def distribution(self, X: Floats) -> Distribution:
        lead = self.members[0]
        calibration = self.calibrate()
        found = lead.model.distribution(lead.seen(X)) if self.link is None else None
        values = [
            found.value if found and member is lead else member.model.predict(member.seen(X))
            for member in self.members
        ]
        mean = sum(
            (m.share * own for m, own in zip(self.members, values, strict=True) if m.share),
            np.zeros(len(X)),
        )
        value = self._limited(X, mean)[0]
        disagreement = np.zeros(len(X))
        for member, own in zip(self.members, values, strict=True):
            disagreement = np.hypot(disagreement, np.sqrt(member.weight) * (own - value))
        if self.link is not None:
            return self._with_link(X, self.link, value, disagreement)
        assert found is not None
        found = found.widened(value, disagreement)
        if calibration is None:
            return found
        reading = calibration.distribution(value, calibration.noise(X, value), found.std)
        return replace(found, scale=reading.scale, errors=reading.errors)

    def _with_link(
        self, X: Floats, link: Link, linear: Floats, disagreement: Floats
    ) -> Distribution:
        lead = self.members[0]
        mean = link.mean(linear)
        regression = lead.model.regression
        value = link.outward(mean)
        queries = regression.locate(lead.seen(X))
        std, df = standard_errors(regression, queries)
        std = link.variance(mean) * np.hypot(std, np.minimum(disagreement, _MAX_BIAS))
        if self.limits is not None:  # Near a bound, a link promises more than the rows can tell.
            std = np.maximum(std, np.sqrt(link.variance(mean) / self._rows_per_freedom))
        if self.calibration is None:
            found = Distribution(value, std, 0.0, df, np.ones(value.size), Bernoulli(mean))
        else:
            found = self.calibration.distribution(value, self.calibration.noise(X, value), std)
        return ScoreDistribution.of(replace(found, df=df), link)
