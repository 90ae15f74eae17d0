"""What the default does away from its rows, where a polynomial would diverge.

Shrinkage acts wherever a fit is noisier than a reading. Along one predictor, long gaps and the
ends are bridged. Soft limits bound what is left. Nothing changes if one polynomial fits all rows
exactly. Stored models are read through these constants, so they are part of the file's format.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import ENOUGH_RESIDUALS
from nearfit._stats.quantiles import median
from nearfit._stats.sampling import sample_rows
from nearfit.local.bandwidths import VaryingRadius
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.regression import Regression

_GAP = 0.5  # In radii. From this length, the bridge's difference from the fit widens the band;
_LONG_GAP = 1.0  # from this one, the bridge takes over, during the next radius of length.
_CARRIED = 0.15  # How many radii beyond its rows a polynomial is followed.
SLACK = 0.05  # In ranges of y: how far the curve may pass its limits in a gap,
_GROWTH = 2.0  # and how much further for each range of x beyond the rows.
_GAP_SHARE = 0.2  # A gap with limits of its own has this share of the range,
_GAP_SPACINGS = 5  # and so many usual spacings.


def noise_share(model: Regression) -> float:
    """Return the leave-one-out mean squared error over the variance of y."""
    validation = model.validation(sample_rows(model.y.size, ENOUGH_RESIDUALS))
    score = validation.score(model.bandwidth, model.degree)
    if score <= validation.floor or model.sd == 0:
        return 0.0
    return min(score / model.sd / model.sd, 1.0)


def guard_extrapolation(
    model: Regression, share: float | None, queries: Floats, fits: LocalFits
) -> Floats:
    """Shrink and bridge the fits, in place; return the likely size of each value's bias."""
    bias = np.zeros(len(queries))
    if share:
        _shrink_extrapolation(model, share, queries, fits, bias)
    if share is not None and isinstance(model.bandwidth, VaryingRadius) and not model.period:
        _bridge_gaps(model, model.bandwidth, queries.ravel(), fits, bias)
    return bias


def _shrink_extrapolation(
    model: Regression, share: float, queries: Floats, fits: LocalFits, bias: Floats
) -> None:
    # Let v be a value's variance over a reading's. Where it exceeds 1, what degree d adds to the
    # degree below is divided by (1 + (v - 1) share)^(d/2), so that the fit levels off.
    noisy = np.flatnonzero(fits.influence * model.mean_weight > 1)  # That is never below v.
    if noisy.size:
        blend = np.zeros((noisy.size, model.terms))
        for degree in range(model.degree + 1):
            fit = model.at(queries[noisy], model.unit_noise, degree=degree)
            retained = (1 + share * np.maximum(fit.variance[:, None] - 1, 0)) ** (-degree / 2)
            blend *= 1 - retained
            blend[:, : fit.coefficients.shape[1]] += retained * fit.coefficients
        bias[noisy] = np.abs(fits.values[noisy] - blend[:, 0])
        fits.coefficients[noisy] = blend


def _bridge_gaps(
    model: Regression, bandwidth: VaryingRadius, at: Floats, fits: LocalFits, bias: Floats
) -> None:
    # The fits at a gap's two edges are carried into it, and a smoothstep passes from one to the
    # other. That bridge replaces the fit in long gaps; in short ones their difference is the bias.
    left, right = _flanks(model, at)
    lengths = (right - left) / bandwidth.smooth_radii(at)
    rows = np.flatnonzero(lengths > _GAP)
    rows = rows[bandwidth.spans(at[rows]) < 1]  # A polynomial that fits all rows is trusted.
    if rows.size == 0:
        return
    at = at[rows]
    left = left[rows]
    right = right[rows]
    sides = [np.searchsorted(model.jumps, place, "right") for place in (left, at, right)]
    has_left = np.isfinite(left) & (sides[0] == sides[1])
    has_right = np.isfinite(right) & (sides[2] == sides[1])
    left, right = np.where(has_left, left, right), np.where(has_right, right, left)
    first, first_bias = _carry(model, bandwidth, left, at)
    last, last_bias = _carry(model, bandwidth, right, at)
    width = np.where(right > left, right - left, np.inf)
    t = (at - left) / width
    step = t * t * (3 - 2 * t)
    bridge = first + step[:, None] * (last - first)
    if model.degree:
        bridge[:, 1] += 6 * t * (1 - t) / width * (last - first)[:, 0]

    distrust = np.minimum(4 * (1 - bandwidth.spans(at)), 1)  # Fades out as the span nears 1.
    change = distrust[:, None] * (bridge - fits.coefficients[rows])
    taken = np.clip(lengths[rows] - _LONG_GAP, 0, 1)
    fits.coefficients[rows] += taken[:, None] * change
    bias[rows] = (1 - taken * distrust) * np.hypot(bias[rows], change[:, 0])
    bias[rows] += taken * (first_bias + step * (last_bias - first_bias))


def _flanks(model: Regression, at: Floats) -> tuple[Floats, Floats]:
    # The nearest rows on either side, and at a row that row; infinite past an end.
    x = model.points.ravel()
    after = np.searchsorted(x, at)
    right = np.where(after < x.size, x.take(after, mode="clip"), np.inf)
    left = np.where(right == at, at, np.where(after > 0, x[after - 1], -np.inf))
    return left, right


def _carry(
    model: Regression, bandwidth: VaryingRadius, edges: Floats, at: Floats
) -> tuple[Floats, Floats]:
    # Returns each edge's polynomial, followed for a distance that saturates, and the bias.
    # The more of the rows a polynomial describes, the further it is followed.
    places, which = np.unique(edges, return_inverse=True)
    coefficients = model.at(places[:, None], model.smoother).coefficients[which].T
    per_length = (np.maximum(1 - bandwidth.spans(places), 0) / bandwidth.smooth_radii(places))[
        which
    ]
    distance = at - edges
    far = np.minimum(np.abs(distance) * per_length, 1e50)
    pace = 1 / np.hypot(1, far / _CARRIED)  # The distance shrinks by this, and slopes by its cube.
    # The polynomial may go on as it began; and a radius or more away, y may be anywhere.
    sizes = np.abs(coefficients)
    bias = polyval(np.abs(distance), sizes, False) - polyval(np.abs(distance) * pace, sizes, False)
    bias = np.hypot(bias, model.sd * far**2 / (1 + far**2))
    terms = []
    for power in range(model.degree + 1):
        terms.append(polyval(distance * pace, coefficients, False) * pace ** (3 * power))
        coefficients = polyder(coefficients) / (power + 1)
    return np.column_stack(terms), bias


@dataclass(frozen=True)
class SoftLimits(State):
    """A value beyond its limits is compressed by tanh, so the curve and its slope stay smooth."""

    low: float
    high: float
    slack: float  # How far, in ranges of y, a curve may pass them among the rows.
    box: Annotated[Floats, "2 features"]  # Of the rows.
    gaps: Annotated[Floats, "gaps 4"]  # Along one predictor: the ends, and the limits between them.

    def apply(self, X: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the limited values, and their slopes along the given ones."""
        low = np.full(values.size, self.low)
        high = np.full(values.size, self.high)
        slack = np.full(values.size, self.slack)
        for start, stop, lowest, highest in self.gaps:
            inside = (X[:, 0] > start) & (X[:, 0] < stop)
            low[inside] = lowest
            high[inside] = highest
            slack[inside] = SLACK
        limited = np.clip(values, low, high)
        rows = np.flatnonzero(values - limited)
        sizes = np.where(np.ptp(self.box, axis=0) > 0, np.ptp(self.box, axis=0), np.inf)
        beyond = (np.abs(X[rows] - np.clip(X[rows], *self.box)) / sizes).max(axis=1, initial=0)
        allowed = (self.high - self.low) * (slack[rows] + _GROWTH * beyond)
        compressed = np.tanh((values - limited)[rows] / allowed)
        limited[rows] += allowed * compressed
        slopes = np.ones(values.size)
        slopes[rows] = 1 - compressed**2
        return limited, slopes


def long_gaps(x: Floats) -> Ints:
    """Return the positions, among sorted distinct x, of the values that a long gap follows."""
    gaps = np.diff(x)
    if gaps.size < 2:
        return np.arange(0)
    return np.flatnonzero((gaps > _GAP_SHARE * np.ptp(x)) & (gaps > _GAP_SPACINGS * median(gaps)))
