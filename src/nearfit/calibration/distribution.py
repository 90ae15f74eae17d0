"""The predictive distribution: all that intervals, quantiles and p-values need."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from nearfit._runtime.types import Floats
from nearfit.calibration.laws import ErrorLaw, Student


@dataclass(frozen=True)
class Distribution:
    """The distribution of a new reading at each row.

    Attributes
    ----------
    value : ndarray of shape (n,)
        The prediction.
    std : ndarray of shape (n,)
        Its standard error.
    """

    value: Floats
    std: Floats
    bias: Floats | float  # The smoothing bias that confidence bands allow for.
    df: float  # Of the standard error.
    scale: Floats  # Of a new reading's error.
    errors: ErrorLaw
    floor: float = -math.inf  # The target never passes these, and readings may pile up at them.
    ceiling: float = math.inf

    def quantile(self, share: float) -> Floats:
        """Return the value that this share of new readings lies below, shape (n,)."""
        size = self.errors.quantile(share)
        values = self.value + np.where(size == 0, 0, self.scale) * size
        return self._bounded(values, share)

    def _bounded(self, values: Floats, share: float) -> Floats:
        # A prediction beyond a bound casts doubt on both. On its side the bound then gives way by
        # twice the excess, so that an interval holds the two.
        floor = self.floor
        ceiling = self.ceiling
        lowest = floor - 2 * np.fmax(floor - self.value, 0) * (share < 0.5)
        highest = ceiling + 2 * np.fmax(self.value - ceiling, 0) * (share > 0.5)
        return np.clip(values, lowest, highest)

    def quantiles(self, shares: ArrayLike) -> Floats:
        """Return several quantiles, shape (n, *shares.shape)."""
        shares = np.asarray(shares, dtype=float)
        if shares.ndim > 1 or not shares.size or not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"Quantiles must lie between 0 and 1, such as 0.9; got {shares}.")
        columns = [self.quantile(share) for share in shares.ravel()]
        return np.column_stack(columns).reshape(self.value.size, *shares.shape)

    def interval(self, level: float = 0.95, kind: str = "prediction") -> Floats:
        """Return the ends, shape (n, 2), for a "prediction" or for the curve ("confidence")."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
        if kind not in ("prediction", "confidence"):
            raise ValueError(f"kind must be 'prediction' or 'confidence'; got {kind!r}.")
        lower, upper = self.band(level).T
        lower, upper = self._bounded(lower, 0), self._bounded(upper, 1)
        if kind == "confidence":
            return np.column_stack([lower, upper])
        low, high = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        if math.isinf(self.errors.sd):  # A 0/1 outcome is never its chance.
            return np.column_stack([low, high])
        # Any other reading may lie wherever the curve may.
        return np.column_stack([np.minimum(low, lower), np.maximum(high, upper)])

    def band(self, level: float) -> Floats:
        margin = Student(self.df).quantile((1 + level) / 2) * np.hypot(self.std, self.bias)
        # The curve errs less than a reading does, whose heavy tails may make its interval short.
        low, high = (self.errors.quantile((1 + side * level) / 2) for side in (-1, 1))
        with np.errstate(invalid="ignore"):
            margin = np.fmin(margin, self.scale * (high - low) / 2)
        return np.column_stack([self.value - margin, self.value + margin])

    def p_values(self, y: Floats) -> Floats:
        """Return each reading's two-sided p-value; NaN without a reading or a prediction."""
        difference = y - self.value
        known = ~np.isnan(difference)
        if not known.any():
            return difference
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            errors = np.where(known & (difference != 0), difference / self.scale, 0)
            p_values = np.where(known, self.errors.p_values(errors), math.nan)
        if (at_bound := (y == self.floor) | (y == self.ceiling)).any():
            # It holds half the readings or more.
            p_values[at_bound & (self.quantile(0.5) == y)] = 1
        p_values[
            (self.value <= y) & (y <= self.floor) | (self.ceiling <= y) & (y <= self.value)
        ] = 1
        return p_values

    @property
    def sd(self) -> Floats:
        """The sd of a new reading's error."""
        return self.scale * self.errors.sd

    @property
    def remoteness(self) -> Floats:
        """The share of a new reading's sd that is the fit's own: it grows away from the rows."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(self.std / self.sd)

    def plus_error(self, value: Floats, sd: Floats) -> "Distribution":
        """Return the distribution about other values, with a further independent error."""
        std = np.where(np.isnan(value), math.nan, np.hypot(self.std, sd))
        return replace(self, value=value, std=std, scale=np.hypot(self.scale, sd / self.errors.sd))
