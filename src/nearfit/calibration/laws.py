"""The shapes of standardised errors: Student's t, and their own quantiles with Pareto tails."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import stdtr, stdtrit

from nearfit._runtime.types import Bools, Floats


class ErrorLaw(Protocol):
    """The distribution of a new reading's error, in units of its scale."""

    @property
    def sd(self) -> float: ...

    def quantile(self, share: float) -> Floats | float:
        """Return the error that this share lies below."""

    def p_values(self, errors: Floats) -> Floats:
        """Return twice the smaller tail probability of each error."""


@dataclass(frozen=True)
class Student:
    """Student's t, times `sd`."""

    df: float
    sd: float = 1.0

    def quantile(self, share: float) -> float:
        return self.sd * float(stdtrit(self.df, share))

    def p_values(self, errors: Floats) -> Floats:
        return np.asarray(2 * stdtr(self.df, -np.abs(errors) / self.sd))


class Tail(NamedTuple):
    """A generalised Pareto law beyond the largest error."""

    scale: float
    shape: float


def fit_tail(ascending: Floats) -> Tail:
    """Fit by probability-weighted moments (Hosking and Wallis 1987), plus 0.7 standard errors."""
    count = int(2 * math.sqrt(ascending.size))
    excess = ascending[-count:] - ascending[-count - 1]
    mean = excess.mean()
    weighted = excess @ (1 - (np.arange(count) + 0.65) / count) / count
    estimate = 2 - mean / (mean - 2 * weighted) if mean > 2 * weighted else 0.0
    shape = float(np.clip(estimate + 0.7 / math.sqrt(count), 1 / count, 0.5))
    return Tail(max(float(mean * (1 - shape) + shape * excess[-1]), 1e-6), shape)


class Empirical(NamedTuple):
    """The k-th of m sorted errors is their k / (m + 1) quantile, as in split conformal prediction
    (Lei et al. 2018). The lower and upper `tails` go on beyond.
    """

    errors: Floats
    tails: list[Tail]
    sd: float

    def quantile(self, share: float) -> float:
        m = self.errors.size
        sign = -1 if share < 0.5 else 1
        scale, shape = self.tails[sign > 0]
        end = np.interp(share * (m + 1), np.arange(1, m + 1), self.errors)
        rank = min(share, 1 - share) * (m + 1)
        return float(end + sign * scale / shape * (min(rank, 1) ** -shape - 1))

    def p_values(self, errors: Floats) -> Floats:
        rank = np.minimum(self._rank(errors, -1), self._rank(errors, 1))
        return np.minimum(2 * rank / (self.errors.size + 1), 1)

    def _rank(self, errors: Floats, sign: int) -> Floats:
        # How many errors lie at least this far out on one side.
        inward = -sign * self.errors[::-sign]
        beyond = inward[0] + sign * errors
        scale, shape = self.tails[sign > 0]
        inside = np.interp(-sign * errors, inward, np.arange(1, inward.size + 1))
        return np.where(
            beyond > 0, (1 + shape * np.maximum(beyond, 0) / scale) ** (-1 / shape), inside
        )


@dataclass(frozen=True)
class Either:
    """The `second` law, if any, at some rows and the `first` elsewhere; each in its own sds."""

    first: ErrorLaw
    second: ErrorLaw | None
    is_second: Bools
    sd: float = 1.0

    def quantile(self, share: float) -> Floats | float:
        first = self.first.quantile(share) / self.first.sd
        if self.second is None:
            return first
        return np.where(self.is_second, self.second.quantile(share) / self.second.sd, first)

    def p_values(self, errors: Floats) -> Floats:
        first = self.first.p_values(errors * self.first.sd)
        if self.second is None:
            return first
        return np.where(self.is_second, self.second.p_values(errors * self.second.sd), first)
