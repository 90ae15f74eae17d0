"""From held-out residuals to a predictive distribution.

A new reading is fit(x) + sqrt(noise(x)^2 + se(x)^2) e, where se is the fit's standard error. The
noise and the skew of e are smooth functions of the covariates, and what they leave of the held-out
residuals has its own quantiles. That is locally weighted conformal prediction (Lei et al. 2018).
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.quantiles import quantile
from nearfit._stats.sampling import MIN_SAMPLE, SMALL_SAMPLE
from nearfit.calibration.additive import Covariates
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.laws import Empirical, ErrorLaw, Student, fit_tail
from nearfit.calibration.scale import Scale, fit_scale
from nearfit.calibration.skew import Skew, Skewed, fit_skew

_BITS = 11  # Round a residual by 0.05% at most; a quantile of 20,000 is itself uncertain by 1%.


@dataclass(frozen=True)
class HeldOut:
    """Predictions of rows that were left out of the fit, by any family and any folds."""

    features: Floats  # What the noise may depend on.
    predicted: Floats  # Fitted values would give the residuals away.
    residuals: Floats
    variances: Floats | float = 0.0  # Of the predictions, over the noise's.
    groups: Ints | None = None  # Residuals with one label are of one subject.
    runs: Ints | None = None  # Residuals with one label all but repeat each other.
    robustness: Floats | None = None  # Outliers widen prediction intervals, but not the curve's.
    levels: Ints | None = None  # Of the categories.
    is_symmetric: bool = False  # Each residual is there with both signs.


@dataclass(frozen=True)
class Calibration(State):
    """The noise around one fit. Its covariates end with the fitted value."""

    scale: Scale
    errors: Annotated[Floats, "residuals"]  # Sorted; over their scales, and less any skew.
    sd: float  # Of the residuals over their scales.
    usual_variance: float = math.inf  # The fit's is rarely larger among the held-out rows.
    skew: Skew | None = None

    @derived
    def _law(self) -> ErrorLaw:
        if self.errors.size < MIN_SAMPLE:
            return Student(self.df, self.sd)
        return Empirical(
            self.errors, [fit_tail(-self.errors[::-1]), fit_tail(self.errors)], self.sd
        )

    @property
    def df(self) -> int:
        return max(self.errors.size - 1, 1)

    def noise(self, at: Covariates) -> Floats:
        """Return the noise sd."""
        return self.sd * self.scale(at)

    def distribution(
        self, at: Covariates, values: Floats, noise: Floats, std: Floats, bias: Floats | float = 0.0
    ) -> Distribution:
        """Combine the noise with the fit's own standard error."""
        law = self._law if self.skew is None else Skewed(self._law, self.skew(at))
        if self.errors.size < 2:  # Nothing can be said of the noise.
            noise = std = np.full(values.size, np.inf)
        return Distribution(values, std, bias, self.df, np.hypot(noise, std) / self.sd, law)

    def from_variances(
        self, features: Floats, values: Floats, variances: Floats, levels: Ints | None = None
    ) -> Distribution:
        """Return the distribution of a fit that knows its variance v only over the noise's.

        Such a fit smooths a quiet stretch as hard as a typical one, so its mean squared error is
        v max(noise, mean |residual|)^2. Up to the usual v, the excess is a bias that the residuals
        hold already, and so is at most their size. Beyond it, the excess is new, and widens
        prediction intervals too.
        """
        at = covariates(features, values, levels)
        noise = self.noise(at)
        excess = variances * np.maximum((self.scale.level / noise) ** 2 - 1, 0)
        new = np.maximum(1 - self.usual_variance / np.maximum(variances, 1e-300), 0) ** 2
        std = noise * np.sqrt(variances + new * excess)
        bias = noise * np.sqrt(np.minimum((1 - new) * excess, 1))
        return self.distribution(at, values, noise, std, bias)


def covariates(features: Floats, values: Floats, levels: Ints | None = None) -> Covariates:
    """Return what a calibration is a function of."""
    return Covariates(np.column_stack([features, values]), levels)


def calibrate(held_out: HeldOut, like: Scale | None = None) -> Calibration:
    """Learn the noise's scale and skew, and the quantiles of what they leave of the residuals."""
    residuals = held_out.residuals / np.sqrt(1 + held_out.variances)
    at = covariates(held_out.features, held_out.predicted, held_out.levels)
    at = at._replace(groups=held_out.groups)
    n = residuals.size
    independent = np.arange(n)
    if held_out.runs is not None:  # Scale and skew are learned from one row of each.
        shuffled = np.random.default_rng(0).permutation(n)
        independent = np.sort(shuffled[np.unique(held_out.runs[shuffled], return_index=True)[1]])
    scale, left_out = fit_scale(at.take(independent), residuals[independent], True, like)
    scales = scale(at)
    scales[independent] = left_out
    count = independent.size if at.groups is None else np.unique(at.groups).size
    if 1 < count < n:  # Student's allowance for having seen only so many.
        residuals = residuals * math.sqrt((count + 1) / (count - 1))
    standard = np.clip(residuals / scales, -1e100, 1e100)
    weights = held_out.robustness if np.any(held_out.robustness) else None
    sd = math.sqrt(np.average(standard**2, weights=weights))
    skew = None
    if not held_out.is_symmetric:
        skew, standard = fit_skew(at, standard, independent, scale.level)
    usual = float(quantile(np.ravel(held_out.variances), 0.99))
    if n > SMALL_SAMPLE:  # Their further digits are chance, and would be much of a model's file.
        mantissas, exponents = np.frexp(standard)
        standard = np.ldexp(np.round(mantissas * 2**_BITS), exponents - _BITS)
    return Calibration(scale, np.sort(standard), sd or 1.0, usual, skew)


@dataclass(frozen=True)
class BayesianErrors(State):
    """The errors of a predictor that has posterior `variances`, relative to the noise."""

    calibration: Calibration

    def distribution(self, predictor: Any, X: Floats, levels: Ints | None = None) -> Distribution:
        return self.calibration.from_variances(
            X, predictor.predict(X), predictor.variances(X), levels
        )
