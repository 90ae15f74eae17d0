"""Families for local likelihood: binomial with the logit link, and Poisson with the log link.

Both are quasi-likelihoods (Wedderburn 1974): y's variance need only be in proportion to V(mean).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtr, xlogy

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.rows import Training
from nearfit._stats.sampling import MIN_GUESS
from nearfit._stats.serial import lag_correlation
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.laws import Student

FAMILIES = "gaussian", "binomial", "poisson"
# These trade a missed link against a wrong one, in the `curves` suite.
_INTERSPERSED = 0.05  # The share of neighbouring pairs with one zero, in amounts such as rain.
_ESCAPES = 2.0  # So many expected beyond 0 or 1, where none is, make shares.
_MANY = 30  # Counts beyond this are as good as normal.
_COUNTING = 0.6, 2.5  # The variance over the mean of plain counts.


@dataclass(frozen=True)
class Link(State):
    """A family's link. Its means are y's, moved `margin` off their bounds to keep it finite."""

    family: str
    margin: float

    @property
    def is_binomial(self) -> bool:
        return self.family == "binomial"

    def is_consistent(self) -> bool:
        return self.family in FAMILIES[1:] and self.margin > 0

    def inward(self, y: Floats) -> Floats:
        return y + self.margin * (1 - 2 * y * self.is_binomial)

    def outward(self, mean: Floats) -> Floats:
        y = (mean - self.margin) / (1 - 2 * self.margin * self.is_binomial)
        return np.clip(y, 0, 1 if self.is_binomial else np.inf)

    def __call__(self, mean: Floats) -> Floats:
        return logit(mean) if self.is_binomial else np.log(mean)

    def mean(self, linear: Floats) -> Floats:
        if self.is_binomial:
            return np.clip(expit(linear), self.margin, 1 - self.margin)
        return np.maximum(np.exp(np.minimum(linear, 700)), self.margin)

    def variance(self, mean: Floats) -> Floats:
        """Return V(mean), which is also the mean's slope along the link."""
        return mean * (1 - mean) if self.is_binomial else mean

    def matching_shift(self, linear: Floats, y: Floats, weights: Floats) -> float:
        """Return what, added to the linear predictor, makes the means add up as y does."""
        shift = 0.0
        for _ in range(4):  # Newton's method.
            mean = self.mean(linear + shift)
            step = weights @ (self.inward(y) - mean) / (weights @ self.variance(mean))
            shift += float(np.clip(step, -1, 1))
        return shift

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        rest = xlogy(1 - y, (1 - y) / (1 - mean)) if self.is_binomial else mean - y
        return 2 * (xlogy(y, y / mean) + rest)


def link_for(family: str, y: Floats) -> Link:
    """Return the link, after checking that y suits it."""
    if y.min() < 0 or (family == "binomial" and y.max() > 1):
        allowed = "lie between 0 and 1" if family == "binomial" else "not be negative"
        raise ValueError(
            f"With family={family!r}, y must {allowed}; it runs from {y.min():g} to {y.max():g}."
        )
    return Link(family, 0.1 / y.size * (1 if family == "binomial" else float(y.mean()) or 1))


def choose_family(rows: Training) -> str:
    """Name the family that the y of sorted rows plainly has."""
    y = rows.y
    is_ordered = rows.X.shape[1] == 1
    if y.min() < 0 or y.size < MIN_GUESS or np.ptp(y) == 0:
        return "gaussian"
    if (
        is_ordered and not np.diff(rows.X[:, 0]).all()
    ):  # Ties are sorted by y, which hides the noise.
        y = y[np.lexsort((np.random.default_rng(0).random(y.size), rows.X[:, 0]))]
    zero = y == 0
    flips = np.count_nonzero(zero[1:] != zero[:-1])
    if (zero | (y == 1)).all():  # One or two clean switches are jumps.
        return "binomial" if flips > 2 or not is_ordered else "gaussian"
    if y.max() <= 1 and _are_shares(y, is_ordered):
        return "binomial"
    if not is_ordered:  # Then the noise cannot be told from the signal yet.
        return "poisson" if (y % 1 == 0).all() and zero.mean() > _INTERSPERSED else "gaussian"
    dispersion = np.mean(np.diff(y, 2) ** 2) / 6 / y.mean()
    are_counts = (
        (y % 1 == 0).all() and np.median(y) < _MANY and _COUNTING[0] < dispersion < _COUNTING[1]
    )
    return "poisson" if are_counts or flips > max(_INTERSPERSED * y.size, 4) else "gaussian"


def _are_shares(y: Floats, is_ordered: bool) -> bool:
    # Values within 0 and 1 are bounded by them if even noise would have carried several beyond,
    # and some beyond 1. Without an order the noise is unknown, and only a pile at 1 tells.
    if not is_ordered:
        return bool(np.count_nonzero(y == 1) > 2 * _ESCAPES)
    bends = np.diff(y, 2)
    noise = np.sqrt(np.mean(bends**2) / 6)
    is_rescaled = np.count_nonzero(y == 0) == np.count_nonzero(y == 1) == 1
    if is_rescaled or not lag_correlation(bends) < 0:  # Noise zigzags, and a clean curve does not.
        return False
    local = np.convolve(np.pad(y, 1, "edge"), np.ones(3) / 3, "valid")
    below, above = (ndtr(-room / noise).sum() for room in (local, 1 - local))
    return bool(below + above > _ESCAPES and above > _ESCAPES / 4)


@dataclass(frozen=True)
class Bernoulli:
    """The error of a 0/1 outcome."""

    chance: Floats
    sd: float = np.inf  # Nothing widens it.

    def quantile(self, share: float) -> Floats:
        return np.where(share > 1 - self.chance, 2.0, -2.0)  # The bounds then make these 1 and 0.

    def p_values(self, errors: Floats) -> Floats:
        return np.minimum(2 * np.where(errors > 0, self.chance, 1 - self.chance), 1)


@dataclass(frozen=True)
class ScoreDistribution(Distribution):
    """Its confidence band is Wilson's (1927): the means m with (mean - m)^2 <= k V(m)."""

    link: Link | None = None

    def band(self, level: float) -> Floats:
        assert self.link is not None
        link = self.link
        t = Student(self.df).quantile((1 + level) / 2)
        mean = link.inward(self.value)
        k = (t * np.hypot(self.std, self.bias)) ** 2 / link.variance(mean)
        half = np.sqrt(k * link.variance(mean) + k * k / 4)
        ends = np.column_stack([mean + k / 2 - half, mean + k / 2 + half])
        # Where under one event is expected, none at all is plausible too.
        ends[mean < k / t**2, 0] = 0
        if link.is_binomial:
            ends[1 - mean < k / t**2, 1] = np.inf
        return link.outward(ends / (1 + k[:, None] * link.is_binomial))

    @classmethod
    def of(cls, plain: Distribution, link: Link) -> "ScoreDistribution":
        bounded = replace(plain, floor=0.0, ceiling=1.0 if link.is_binomial else np.inf)
        return cls(**vars(bounded), link=link)
