"""From held-out residuals to a predictive distribution.

A new reading is fit(x) + sqrt(noise(x)^2 + se(x)^2) e, where se is the fit's standard error. The
noise is a smooth function of the features, and e has the held-out residuals' own quantiles. That
is locally weighted conformal prediction (Lei et al. 2018), with one stratum or several.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import ENOUGH_RESIDUALS
from nearfit._stats.sampling import MIN_SAMPLE, sample_rows
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.laws import Empirical, ErrorLaw, Student, Tail, fit_tail
from nearfit.calibration.scale import Scale, fit_scale

# More strata follow a changing shape more closely, and leave each too few residuals for its
# tails; `adaptive` suite.
_MAX_STRATA = 6
_UNEVEN = 2.0  # One stratum is enough unless the scale varies by this factor; `records` suite.


@dataclass(frozen=True)
class HeldOut:
    """Predictions of rows that were left out of the fit, by any family and any folds."""

    features: Floats  # What the noise may depend on.
    predicted: Floats  # Fitted values would give the residuals away.
    residuals: Floats
    variances: Floats | float = 0.0  # Of the predictions, over the noise's.
    blocks: Ints | None = None  # Residuals with one label are dependent.
    robustness: Floats | None = None  # Outliers widen prediction intervals, but not the curve's.


@dataclass(frozen=True)
class Calibration(State):
    """The noise around one fit.

    Residuals are stratified by their scale, since their shape varies with it too: where the noise
    is small, the fit's own error is more of the whole.
    """

    scale: Scale  # Of the features, with the fitted value as the last.
    strata: Annotated[Floats, "strata residuals"]  # Over their scales; each stratum is sorted.
    log_scales: Annotated[Floats, "strata"]  # Each stratum's median.
    sd: float  # Of the residuals over their scales.
    usual_variance: float = math.inf  # The fit's is rarely larger among the held-out rows.

    @derived
    def _tails(self) -> list[Tail]:
        return [fit_tail(np.sort(sign * self.strata.ravel())) for sign in (-1, 1)]

    @property
    def df(self) -> int:
        return max(self.strata.size - 1, 1)

    def noise(self, features: Floats, values: Floats) -> Floats:
        """Return the noise sd."""
        return self.sd * self.scale(np.column_stack([features, values]))

    def distribution(
        self, values: Floats, noise: Floats, std: Floats, bias: Floats | float = 0.0
    ) -> Distribution:
        """Combine the noise with the fit's own standard error."""
        law: ErrorLaw = Student(self.df, self.sd)
        if self.strata.size >= MIN_SAMPLE:
            places = np.interp(np.log(noise / self.sd), self.log_scales, range(len(self.strata)))
            law = Empirical(self.strata, self._tails, places, self.sd)
        if self.strata.size < 2:  # Nothing can be said of the noise.
            noise = std = np.full(values.size, np.inf)
        return Distribution(values, std, bias, self.df, np.hypot(noise, std) / self.sd, law)

    def from_variances(self, features: Floats, values: Floats, variances: Floats) -> Distribution:
        """Return the distribution of a fit that knows its variance v only over the noise's.

        Such a fit smooths a quiet stretch as hard as a typical one, so its mean squared error is
        v max(noise, mean |residual|)^2. Up to the usual v, the excess is a bias that the residuals
        hold already. Beyond it, the excess is new, and widens prediction intervals too.
        """
        noise = self.noise(features, values)
        excess = variances * np.maximum((self.scale.level / noise) ** 2 - 1, 0)
        new = np.maximum(1 - self.usual_variance / np.maximum(variances, 1e-300), 0) ** 2
        std = noise * np.sqrt(variances + new * excess)
        return self.distribution(values, noise, std, noise * np.sqrt((1 - new) * excess))


def calibrate(held_out: HeldOut) -> Calibration:
    """Learn the noise's scale, and the quantiles of the residuals over it."""
    residuals = held_out.residuals / np.sqrt(1 + held_out.variances)
    features = np.column_stack([held_out.features, held_out.predicted])
    n = residuals.size
    independent = np.arange(n)
    if held_out.blocks is not None:  # The scale is learned from one row of each block.
        shuffled = np.random.default_rng(0).permutation(n)
        independent = np.sort(shuffled[np.unique(held_out.blocks[shuffled], return_index=True)[1]])
    scale, left_out = fit_scale(features[independent], residuals[independent], last_is_fit=True)
    scales = scale(features)
    scales[independent] = left_out
    if 1 < independent.size < n:  # Student's allowance for having seen only so many blocks.
        residuals = residuals * math.sqrt((independent.size + 1) / (independent.size - 1))
    standard = residuals / scales
    weights = held_out.robustness if np.any(held_out.robustness) else None
    sd = math.sqrt(np.average(np.minimum(np.abs(standard), 1e100) ** 2, weights=weights))
    is_uneven = np.quantile(scales, 0.9) > _UNEVEN * np.quantile(scales, 0.1)
    count = int(np.clip(n // ENOUGH_RESIDUALS, 1, _MAX_STRATA)) if is_uneven else 1
    strata = np.argsort(scales, kind="stable")[sample_rows(n, n // count * count)]
    strata = strata.reshape(count, -1)
    log_scales = np.log(np.median(scales[strata], axis=1))
    usual = float(np.quantile(held_out.variances, 0.99))
    return Calibration(scale, np.sort(standard[strata], axis=1), log_scales, sd or 1.0, usual)


@dataclass(frozen=True)
class BayesianErrors(State):
    """The errors of a predictor that has posterior `variances`, relative to the noise."""

    calibration: Calibration

    def distribution(self, predictor: Any, X: Floats) -> Distribution:
        return self.calibration.from_variances(X, predictor.predict(X), predictor.variances(X))
