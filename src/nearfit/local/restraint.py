"""Damp the default's extrapolation, and estimate the bias that this leaves.

Nothing changes at the rows, nor anywhere if one polynomial fits them all exactly.
"""

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import sample_rows
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.extent import VaryingRadius
from nearfit.local.regression import Regression

_MAX_ROWS_SCORED = 500
# In radii. A bridge takes over during the next radius of length.
_GAP = 0.5
_LONG_GAP = 1.0
_CARRIED = 0.15  # How many radii beyond its rows a polynomial is followed.


def noise_share(model: Regression) -> float:
    """Return the leave-one-out mean squared error over the variance of y."""
    validation = model.validation(sample_rows(model.y.size, _MAX_ROWS_SCORED))
    score = validation.score(model.extent, model.degree)
    if score <= validation.floor or model.spread == 0:
        return 0.0
    return min(score / model.spread / model.spread, 1.0)


def restrain(model: Regression, share: float | None, queries: Floats, fits: LocalFits) -> Floats:
    """Damp the fits, in place; return the likely size of each value's bias."""
    bias = np.zeros(len(queries))
    if share:
        _damp_noisy(model, share, queries, fits, bias)
    if share is not None and isinstance(model.extent, VaryingRadius) and not model.period:
        _bridge_gaps(model, model.extent, queries.ravel(), fits, bias)
    return bias


def _damp_noisy(
    model: Regression, share: float, queries: Floats, fits: LocalFits, bias: Floats
) -> None:
    # Let v be a value's variance over a reading's. Where it exceeds 1, what degree d adds to the
    # degree below is divided by (1 + (v - 1) share)^(d/2), so that the fit levels off.
    noisy = np.flatnonzero(fits.influence * model.mean_weight > 1)  # That is never below v.
    if noisy.size:
        blend = np.zeros((noisy.size, model.terms))
        for degree in range(model.degree + 1):
            fit = model.at(queries[noisy], model.unit_noise, degree=degree)
            kept = (1 + share * np.maximum(fit.variance[:, None] - 1, 0)) ** (-degree / 2)
            blend *= 1 - kept
            blend[:, : fit.coefficients.shape[1]] += kept * fit.coefficients
        bias[noisy] = np.abs(fits.values[noisy] - blend[:, 0])
        fits.coefficients[noisy] = blend


def _bridge_gaps(
    model: Regression, extent: VaryingRadius, at: Floats, fits: LocalFits, bias: Floats
) -> None:
    # The fits at a gap's two edges are carried into it, and a smoothstep passes from one to the
    # other. That bridge replaces the fit in long gaps; in short ones their difference is the bias.
    left, right = _flanks(model, at)
    lengths = (right - left) / extent.smooth_radii(at)
    rows = np.flatnonzero(lengths > _GAP)
    rows = rows[extent.spans(at[rows]) < 1]  # A polynomial that fits all rows is trusted.
    if rows.size == 0:
        return
    at = at[rows]
    left = left[rows]
    right = right[rows]
    sides = [np.searchsorted(model.jumps, place, "right") for place in (left, at, right)]
    has_left = np.isfinite(left) & (sides[0] == sides[1])
    has_right = np.isfinite(right) & (sides[2] == sides[1])
    left, right = np.where(has_left, left, right), np.where(has_right, right, left)
    first, first_bias = _carry(model, extent, left, at)
    last, last_bias = _carry(model, extent, right, at)
    width = np.where(right > left, right - left, np.inf)
    t = (at - left) / width
    step = t * t * (3 - 2 * t)
    bridge = first + step[:, None] * (last - first)
    if model.degree:
        bridge[:, 1] += 6 * t * (1 - t) / width * (last - first)[:, 0]

    distrust = np.minimum(4 * (1 - extent.spans(at)), 1)  # Fades out as the span nears 1.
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
    model: Regression, extent: VaryingRadius, edges: Floats, at: Floats
) -> tuple[Floats, Floats]:
    # Returns each edge's polynomial, followed for a distance that saturates, and the bias.
    # The more of the rows a polynomial describes, the further it is followed.
    places, which = np.unique(edges, return_inverse=True)
    coefficients = model.at(places[:, None], model.smoother).coefficients[which].T
    per_length = (np.maximum(1 - extent.spans(places), 0) / extent.smooth_radii(places))[which]
    distance = at - edges
    far = np.minimum(np.abs(distance) * per_length, 1e50)
    pace = 1 / np.hypot(1, far / _CARRIED)  # The distance shrinks by this, and slopes by its cube.
    # The polynomial may go on as it began; and a radius or more away, y may be anywhere.
    sizes = np.abs(coefficients)
    bias = polyval(np.abs(distance), sizes, False) - polyval(np.abs(distance) * pace, sizes, False)
    bias = np.hypot(bias, model.spread * far**2 / (1 + far**2))
    terms = []
    for power in range(model.degree + 1):
        terms.append(polyval(distance * pace, coefficients, False) * pace ** (3 * power))
        coefficients = polyder(coefficients) / (power + 1)
    return np.column_stack(terms), bias
