"""How the shape of errors varies: a skew that is smooth in the covariates.

An error over its scale is (z + k (sqrt(KNEE^2 + z^2) - c)) / a(k), where z has one distribution
everywhere. That is the sinh-arcsinh transform (Jones and Pewsey 2009), with k the tanh of its skew;
c keeps the mean at the fit, and a(k) keeps the mean size. It rises with z, so centiles never cross.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.folds import ENOUGH_RESIDUALS
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit.calibration.additive import Additive, Covariates, fit_additive
from nearfit.calibration.laws import ErrorLaw
from nearfit.calibration.scale import HUBER

# In mean sizes, where a tail begins. At 2 the family holds the gamma's shapes. Stored models are
# read through this and `_SKEWS`.
_KNEE = 2.0
# One tail may be 19 times as long as the other. More would make outliers of the short one's errors.
_SKEWS = np.linspace(-0.9, 0.9, 13)
_MIN_ROWS = ENOUGH_RESIDUALS // 3  # With fewer, a skewness is known to no better than a quarter.


class Bend(NamedTuple):
    """The transform at some rows."""

    k: Floats
    center: float
    size: Floats | float

    def __call__(self, z: Floats | float) -> Floats:
        return np.asarray((z + self.k * (np.hypot(_KNEE, z) - self.center)) / self.size)

    def inverse(self, errors: Floats) -> Floats:
        v = np.clip(errors, -1e300, 1e300) * self.size + self.k * self.center
        room = 1 - self.k**2
        return (v - self.k * np.hypot(v, _KNEE * np.sqrt(room))) / room


@dataclass(frozen=True)
class Skewed:
    """The distribution of z, bent at each row."""

    base: ErrorLaw
    bend: Bend

    @property
    def sd(self) -> float:
        return self.base.sd

    def quantile(self, share: float) -> Floats:
        return self.bend(self.base.quantile(share))

    def p_values(self, errors: Floats) -> Floats:
        return self.base.p_values(self.bend.inverse(errors))


@dataclass(frozen=True)
class Skew(State):
    """The mean of a score of skewness, and what each of `_SKEWS` gives for it and for a(k)."""

    terms: Additive
    center: float
    means: Annotated[Floats, "13"]
    sizes: Annotated[Floats, "13"]

    def of_means(self, means: Floats) -> Bend:
        k, size = (np.interp(means, self.means, table) for table in (_SKEWS, self.sizes))
        return Bend(k, self.center, size)

    def __call__(self, at: Covariates) -> Bend:
        return self.of_means(self.terms(at))


class _Normal(NamedTuple):
    """The likelihood of values of variance 1 in their mean."""

    observed: Floats

    def loss(self, values: Floats) -> float:
        return float(np.sum((self.observed - values) ** 2) / 2)

    def scores(self, values: Floats) -> Floats:
        return self.observed - values

    def without(self, values: Floats, steps: Floats) -> Floats:
        return values - steps


def fit_skew(
    at: Covariates, errors: Floats, rows: np.ndarray, finest: float
) -> tuple[Skew | None, Floats]:
    """Learn from the errors of some `rows`; return the skew, if it varies, and every row's z."""
    if rows.size < _MIN_ROWS:
        return None, errors
    # A bounded, odd score that a shift of the errors does not move, so a fit's bias is no skew.
    slope = np.mean(1 - np.tanh(errors) ** 2)

    def raw_scores(values: Floats) -> Floats:
        return slope * np.clip(values, -HUBER, HUBER) - np.tanh(values)

    scores = raw_scores(errors[rows])
    mean, sd = scores.mean(), scores.std() or 1
    fitted = fit_additive(at.take(rows), _Normal((scores - mean) / sd), np.zeros(rows.size), finest)
    if not (fitted.terms.curves or fitted.terms.categories):
        return None, errors
    means = fitted.terms(at)
    means[rows] = fitted.left_out
    z = errors
    for _ in range(4):  # The distribution of z and each row's k are found in turn.
        sample = np.sort(z)[sample_rows(z.size, SMALL_SAMPLE)].clip(-3 * HUBER, 3 * HUBER)
        center = float(np.hypot(_KNEE, sample).mean())
        bent = Bend(_SKEWS[:, None], center, 1.0)(sample)
        sizes = np.abs(bent).mean(axis=1) / np.abs(sample).mean()
        expected = (raw_scores(bent / sizes[:, None]).mean(axis=1) - mean) / sd
        skew = Skew(fitted.terms, center, np.maximum.accumulate(expected), sizes)
        z = skew.of_means(means).inverse(errors)
    return skew, z
