"""The shapes of standardised errors: Student's t, and their own quantiles with Pareto tails."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import stdtr, stdtrit

from nearfit._runtime.types import Bools, Floats, Ints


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


class Empirical:
    """Each row's quantiles, interpolated between those of two strata of errors.

    The k-th of a stratum's m sorted errors is its k / (m + 1) quantile, as in split conformal
    prediction (Lei et al. 2018). The lower and upper `tails` go on beyond.
    """

    def __init__(self, strata: Floats, tails: list[Tail], places: Floats, sd: float) -> None:
        self.strata = strata
        self.tails = tails
        self.size = strata.shape[1]
        self.sd = sd
        self.lower = places.astype(int)
        self.upper = np.minimum(self.lower + 1, len(strata) - 1)
        self.mix = places - self.lower

    def _ordered(self, k: int | Ints) -> Floats:
        return (1 - self.mix) * self.strata[self.lower, k] + self.mix * self.strata[self.upper, k]

    def quantile(self, share: float) -> Floats:
        sign = -1 if share < 0.5 else 1
        tail = self.tails[sign > 0]
        rank = min(share, 1 - share) * (self.size + 1)
        k, fraction = divmod(max(rank - 1, 0), 1)
        outer = int(k) if sign < 0 else self.size - 1 - int(k)
        end = (1 - fraction) * self._ordered(outer) + fraction * self._ordered(outer - sign)
        return end + sign * tail.scale / tail.shape * (min(rank, 1) ** -tail.shape - 1)

    def p_values(self, errors: Floats) -> Floats:
        rank = np.minimum(self._rank(errors, -1), self._rank(errors, 1))
        return np.minimum(2 * rank / (self.size + 1), 1)

    def _rank(self, errors: Floats, sign: int) -> Floats:
        # How many errors lie at least this far out on one side, by bisection from that end.
        def margin(k: Ints) -> Floats:
            return sign * (self._ordered(k if sign < 0 else self.size - 1 - k) - errors)

        low = np.zeros(errors.size, np.int64)
        high = np.full(errors.size, self.size - 1)
        for _ in range(self.size.bit_length()):
            middle = (low + high) // 2
            further = margin(middle) >= 0
            low = np.where(further, middle, low)
            high = np.where(further, high, middle)
        outer = margin(low)
        scale, shape = self.tails[sign > 0]
        with np.errstate(all="ignore"):
            inside = 1 + low + np.fmin(outer / (outer - margin(high)), 1)
            return np.where(outer >= 0, inside, (1 - shape * outer / scale) ** (-1 / shape))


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
