"""From out-of-sample errors to intervals: a local scale, and the errors' own quantiles."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.sampling import sample_rows
from nearfit.calibration.distribution import Distribution, ErrorLaw, Student
from nearfit.calibration.scale import Scale, fit_scale

MAX_ROWS = 20_000  # Calibration needs no more; larger fits use a sample.
_MIN_FOR_QUANTILES = 30
_GROUP_ROWS = 300
_MAX_GROUPS = 6
_UNEVEN = 2.0  # Errors are grouped where their scale varies this much.


class Empirical:
    """Each row's quantiles, interpolated between those of two groups of errors.

    The k-th of a group's m sorted errors is its k / (m + 1) quantile. Pareto tails go on beyond.
    """

    def __init__(
        self, groups: Floats, tails: list[tuple[float, float]], places: Floats, sd: float
    ) -> None:
        self.groups = groups
        self.tails = tails
        self.size = groups.shape[1]
        self.sd = sd
        self.lower = places.astype(int)
        self.upper = np.minimum(self.lower + 1, len(groups) - 1)
        self.mix = places - self.lower

    def _ordered(self, k: int | Ints) -> Floats:
        return (1 - self.mix) * self.groups[self.lower, k] + self.mix * self.groups[self.upper, k]

    def quantile(self, share: float) -> Floats:
        sign, (width, shape) = (-1, self.tails[0]) if share < 0.5 else (1, self.tails[1])
        rank = min(share, 1 - share) * (self.size + 1)
        k, fraction = divmod(max(rank - 1, 0), 1)
        outer = int(k) if sign < 0 else self.size - 1 - int(k)
        end = (1 - fraction) * self._ordered(outer) + fraction * self._ordered(outer - sign)
        return end + sign * width / shape * (min(rank, 1) ** -shape - 1)

    def p_values(self, errors: Floats) -> Floats:
        ranks = [
            self._rank(errors, sign, *tail) for sign, tail in zip((-1, 1), self.tails, strict=True)
        ]
        return np.minimum(2 * np.minimum(*ranks) / (self.size + 1), 1)

    def _rank(self, errors: Floats, sign: int, width: float, shape: float) -> Floats:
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
        with np.errstate(all="ignore"):
            inside = 1 + low + np.fmin(outer / (outer - margin(high)), 1)
            return np.where(outer >= 0, inside, (1 - shape * outer / width) ** (-1 / shape))


def _tail(ascending: Floats) -> tuple[float, float]:
    # A generalised Pareto law by probability-weighted moments (Hosking and Wallis 1987), made a
    # little heavier, as it is estimated. Returns its width at the largest error, and its shape.
    count = int(2 * math.sqrt(ascending.size))
    excess = ascending[-count:] - ascending[-count - 1]
    mean = excess.mean()
    weighted = excess @ (1 - (np.arange(count) + 0.65) / count) / count
    estimate = 2 - mean / (mean - 2 * weighted) if mean > 2 * weighted else 0.0
    shape = float(np.clip(estimate + 0.7 / math.sqrt(count), 1 / count, 0.5))
    return max(float(mean * (1 - shape) + shape * excess[-1]), 1e-6), shape


@dataclass
class Calibration(State):
    """The noise around one fit.

    Errors are grouped by their scale, since their shape varies with it too: where the noise is
    small, the fit's own error is more of the whole.
    """

    scale: Scale  # Of the features, with the fitted value as the last.
    groups: Annotated[Floats, "groups errors"]  # Errors over their scales; each row is sorted.
    log_scales: Annotated[Floats, "groups"]  # Each group's median.
    spread: float  # The noise sd over the scale.
    usual_variance: float = math.inf  # A kernel fit's is rarely larger among its own rows.
    least_bias: float = 0.0  # Its bias is at least that under this share of the typical noise.

    @derived
    def _tails(self) -> list[tuple[float, float]]:
        return [_tail(np.sort(sign * self.groups.ravel())) for sign in (-1, 1)]

    def noise(self, points: Floats, values: Floats) -> Floats:
        """Return the noise sd."""
        return self.spread * self.scale(np.column_stack([points, values]))

    def kernel_distribution(
        self, points: Floats, values: Floats, variances: Floats
    ) -> Distribution:
        """Return the distribution for a kernel fit whose variances are relative to the noise.

        Beyond its rows, a quiet stretch makes such a fit no surer than typical noise would.
        """
        noise = self.noise(points, values)
        unusual = np.maximum(variances - self.usual_variance, 0)
        quietness = np.maximum((self.spread * self.scale.level / noise) ** 2 - 1, 0)
        variances = variances + quietness * unusual * (unusual / np.maximum(variances, 1e-300))
        typical = self.least_bias * self.spread * self.scale.level
        bias = noise * np.sqrt(variances * np.maximum((typical / noise) ** 2 - 1, 0))
        return self.distribution(values, noise, noise * np.sqrt(variances), bias)

    def distribution(
        self, values: Floats, noise: Floats, std: Floats, bias: Floats | float = 0.0
    ) -> Distribution:
        """Combine the noise with the fit's own standard error."""
        df = max(self.groups.size - 1, 1)
        law: ErrorLaw = Student(df, self.spread)
        if self.groups.size >= _MIN_FOR_QUANTILES:
            places = np.interp(
                np.log(noise / self.spread), self.log_scales, range(len(self.groups))
            )
            law = Empirical(self.groups, self._tails, places, self.spread)
        if self.groups.size < 2:  # Nothing can be said of the noise.
            noise = std = np.full(values.size, np.inf)
        return Distribution(values, std, bias, df, np.hypot(noise, std) / self.spread, law)


def calibrate(
    points: Floats,
    values: Floats,
    errors: Floats,
    trust: Floats | None = None,
    blocks: Ints | None = None,
) -> Calibration:
    """Learn from out-of-sample errors, each divided by sqrt(1 + fit's variance / noise variance).

    The `values` are out of sample too: fitted ones would give the errors away.
    `trust` gives the robustness weights: outliers widen prediction intervals, but not the curve's.
    Errors in one of the `blocks` are dependent, so the scale is learned from one of each.
    """
    features = np.column_stack([points, values])
    rows = np.arange(errors.size)
    if blocks is not None:
        shuffled = np.random.default_rng(0).permutation(errors.size)
        rows = np.sort(shuffled[np.unique(blocks[shuffled], return_index=True)[1]])
    scale, used = fit_scale(features[rows], errors[rows], last_is_fit=True)
    held_out = scale(features)
    held_out[rows] = used
    if 1 < rows.size < errors.size:  # Student's allowance for having seen only so many blocks.
        errors = errors * math.sqrt((rows.size + 1) / (rows.size - 1))
    standard = errors / held_out
    if trust is not None and not trust.any():
        trust = None
    spread = math.sqrt(np.average(np.minimum(np.abs(standard), 1e100) ** 2, weights=trust))
    uneven = np.quantile(held_out, 0.9) > _UNEVEN * np.quantile(held_out, 0.1)
    count = int(np.clip(errors.size // _GROUP_ROWS, 1, _MAX_GROUPS)) if uneven else 1
    order = np.argsort(held_out, kind="stable")[
        sample_rows(errors.size, errors.size // count * count)
    ]
    groups = order.reshape(count, -1)
    log_scales = np.log(np.median(held_out[groups], axis=1))
    return Calibration(scale, np.sort(standard[groups], axis=1), log_scales, spread or 1.0)


def calibrate_kernel(
    points: Floats, values: Floats, errors: Floats, variances: Floats, groups: Ints | None = None
) -> Calibration:
    """Learn from a kernel fit's out-of-sample errors, and its variances relative to the noise."""
    calibration = calibrate(points, values, errors / np.sqrt(1 + variances), blocks=groups)
    # One ridge serves a whole cell, so a quiet stretch is smoothed as hard as a noisy one.
    usual = float(np.quantile(variances, 0.99))
    return replace(calibration, usual_variance=usual, least_bias=0.7)
