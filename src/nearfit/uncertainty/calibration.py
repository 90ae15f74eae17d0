"""From out-of-sample errors to intervals: a local scale, and the errors' own quantiles."""

import math
from dataclasses import dataclass

import numpy as np

from nearfit._records import Record, derived, shaped
from nearfit._typing import Floats
from nearfit.uncertainty.forecast import ErrorLaw, Forecast, Student
from nearfit.uncertainty.scale import Scale, fit_scale

MOST_ROWS = 20_000  # Calibration needs no more; larger fits use a sample.
_FEWEST_FOR_QUANTILES = 30


class Empirical:
    """The k-th of n sorted errors is the k / (n + 1) quantile; Pareto tails go on from the ends."""

    def __init__(self, errors: Floats) -> None:
        self.errors, self.last = errors, 1 / (errors.size + 1)
        self.shares = self.last * np.arange(1, errors.size + 1)
        self.tails = [_tail(-errors[::-1]), _tail(errors)]

    def bounds(self, level: float) -> tuple[float, float]:
        share = (1 - level) / 2
        ends = np.interp([share, 1 - share], self.shares, self.errors)
        if share < self.last:
            ends += [
                s * width / shape * ((self.last / share) ** shape - 1)
                for s, (width, shape) in zip((-1, 1), self.tails, strict=True)
            ]
        return float(ends[0]), float(ends[1])

    def p_values(self, errors: Floats) -> Floats:
        # Tied errors count toward both tails.
        below = np.interp(errors, self.errors, self.shares)
        above = np.interp(-errors, -self.errors[::-1], self.shares)
        shares = np.minimum(below, above)
        beyond = self.errors[0] - errors, errors - self.errors[-1]
        for distance, (width, shape) in zip(beyond, self.tails, strict=True):
            out = distance > 0
            shares[out] = self.last * (1 + shape * distance[out] / width) ** (-1 / shape)
        return np.minimum(2 * shares, 1)


def _tail(ascending: Floats) -> tuple[float, float]:
    # A generalised Pareto law by probability-weighted moments (Hosking and Wallis 1987), never
    # lighter than exponential. Returns its width at the largest error, and its shape.
    count = int(2 * math.sqrt(ascending.size))
    excess = ascending[-count:] - ascending[-count - 1]
    mean, weighted = excess.mean(), excess @ (1 - (np.arange(count) + 0.65) / count) / count
    shape = (
        float(np.clip(2 - mean / (mean - 2 * weighted), 1e-6, 0.5)) if mean > 2 * weighted else 1e-6
    )
    return max(float(mean * (1 - shape) + shape * excess[-1]), 1e-6), shape


@dataclass
class Calibration(Record):
    """The noise around one fit."""

    scale: Scale  # Of the features, with the fitted value as the last.
    errors: Floats = shaped("errors")  # Over their scales, sorted.
    spread: float  # The noise sd over the scale.

    @derived
    def _law(self) -> ErrorLaw:
        if self.errors.size < _FEWEST_FOR_QUANTILES:
            return Student(max(self.errors.size - 1, 1), self.spread)
        return Empirical(self.errors)

    def noise(self, points: Floats, values: Floats) -> Floats:
        """Return the noise sd."""
        return self.spread * self.scale(np.column_stack([points, values]))

    def forecast(
        self, values: Floats, noise: Floats, std: Floats, bias: Floats | float = 0.0
    ) -> Forecast:
        """Combine the noise with the fit's own standard error."""
        if self.errors.size < 2:  # Nothing can be said of the noise.
            noise = std = np.full(values.size, np.inf)
        scale = np.hypot(noise, std) / self.spread
        return Forecast(values, std, bias, max(self.errors.size - 1, 1), scale, self._law)


def calibrate(
    points: Floats, values: Floats, errors: Floats, trust: Floats | None = None
) -> Calibration:
    """Learn from out-of-sample errors, each divided by sqrt(1 + fit's variance / noise variance).

    `trust` gives the robustness weights: outliers widen prediction intervals, but not the curve's.
    """
    scale, held_out = fit_scale(np.column_stack([points, values]), errors, last_is_fit=True)
    standard = errors / held_out
    if trust is not None and not trust.any():
        trust = None
    spread = math.sqrt(np.average(np.minimum(np.abs(standard), 1e100) ** 2, weights=trust))
    return Calibration(scale, np.sort(standard), spread or 1.0)
