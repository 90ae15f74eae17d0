"""Exact fits along one predictor in constant time a query.

On each side of the query a window is a polynomial in u = (x - query) / radius. So the normal
equations are combinations of the power sums of t = (x - center) / scale over the window: `both`
sums over its two sides, and `signed` is the right side's sum minus the left's. The sums are
updated as the window slides, and rebuilt about a new centre before rounding can build up.
"""

import numpy as np

from nearfit._jit import ZERO, helper, inline, kernel
from nearfit._simd import LANES, full, load, powers, shift_up, total
from nearfit._typing import Floats
from nearfit.local.engine.least_squares import BASIS, MOMENT, WEIGHT
from nearfit.local.engine.summaries import Summaries, gather

_DRIFT = 0.25  # How far, in scales, the query and the radius may move between rebuilds.
_LONG_STEP = 1024  # Beyond this many rows, rebuilding from the summaries beats sliding.
_RESIDUE = 64.0  # Rebuild once this many times the window's |w y| or w has passed through it.
_MAX_AMPLIFICATION = 2e5  # Of rounding errors by the solve; above it the careful solve runs.


@inline
def seek(x: Floats, guess: int, query: float, offset: float) -> int:
    """Return the first i with x[i] - query >= offset, quickly if it is near `guess`."""
    for _ in range(6):
        if guess < x.size and x[guess] - query < offset:
            guess += 1
        elif guess > 0 and x[guess - 1] - query >= offset:
            guess -= 1
        else:
            return guess
    return _bisect(x, query, offset)


@helper
def _bisect(x: Floats, query: float, offset: float) -> int:
    low, high = 0, x.size
    while low < high:
        middle = (low + high) // 2
        if x[middle] - query < offset:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _solve(sums: Floats, degree: int, t: float) -> tuple[float, float, float, float, float, float]:
    # sums[0, k] = sum(w K t^k) and sums[1, k] = sum(w K t^k y). Expand in the monic orthogonal
    # polynomials p_k = t^k + ... + (k0), which have squared norms d_k: an LDL' factorisation.
    # Returns four Taylor coefficients at t, the influence and the trace of the inverse.
    m, r = sums[0], sums[1]
    inverse0 = 1 / m[0]
    c0, c1, c2, c3 = r[0] * inverse0, 0.0, 0.0, 0.0
    influence = trace = inverse0
    lowest = m[0]
    if degree >= 1:
        a0 = -m[1] * inverse0
        inverse1 = 1 / (m[2] + a0 * m[1])
        c1 = (r[1] + a0 * r[0]) * inverse1
        c0 += c1 * a0
        influence += (t + a0) ** 2 * inverse1
        trace += (1 + a0 * a0) * inverse1
        lowest = min(lowest, inverse1)
        if degree >= 2:
            b1 = -(m[3] + a0 * m[2]) * inverse1
            b0 = b1 * a0 - m[2] * inverse0
            inverse2 = 1 / (m[4] + b1 * m[3] + b0 * m[2])
            c2 = (r[2] + b1 * r[1] + b0 * r[0]) * inverse2
            c0, c1 = c0 + c2 * b0, c1 + c2 * b1
            influence += ((t + b1) * t + b0) ** 2 * inverse2
            trace += (1 + b1 * b1 + b0 * b0) * inverse2
            lowest = min(lowest, inverse2)
            if degree == 3:
                e2 = -(m[5] + b1 * m[4] + b0 * m[3]) * inverse2
                along1 = -(m[4] + a0 * m[3]) * inverse1
                e1, e0 = e2 * b1 + along1, e2 * b0 + along1 * a0 - m[3] * inverse0
                inverse3 = 1 / (m[6] + e2 * m[5] + e1 * m[4] + e0 * m[3])
                c3 = (r[3] + e2 * r[2] + e1 * r[1] + e0 * r[0]) * inverse3
                c0, c1, c2 = c0 + c3 * e0, c1 + c3 * e1, c2 + c3 * e2
                influence += (((t + e2) * t + e1) * t + e0) ** 2 * inverse3
                trace += (1 + e2 * e2 + e1 * e1 + e0 * e0) * inverse3
                lowest = min(lowest, inverse3)
    value = ((c3 * t + c2) * t + c1) * t + c0
    slope = (3 * c3 * t + 2 * c2) * t + c1
    return value, slope, 3 * c3 * t + c2, c3, influence, trace if lowest > 0 else np.inf


@kernel
def sweep(
    rows: Summaries,
    table: Floats,
    reach: float,
    queries: Floats,
    radii: Floats,
    gathered: Floats,
    sums: Floats,
    coefficients: Floats,
    influence: Floats,
) -> None:
    """Fit each of the sorted queries, or set its influence to NaN if that would lose digits."""
    x, w, wy = rows.x, rows.channels[WEIGHT], rows.channels[MOMENT]
    degree, order = coefficients.shape[1] - 1, table.shape[1]
    both = signed = both_y = signed_y = full(x, 0.0)
    low = middle = high = 0
    center, scale, inverse = 0.0, np.nan, np.nan
    mass = mass_y = passed = passed_y = peak = 0.0
    for i in range(queries.size):
        query, radius = queries[i], radii[i]
        influence[i] = np.nan
        if radius == 0:
            continue
        new_low = seek(x, low, query, -reach * radius)
        new_middle = seek(x, middle, query, 0.0)
        new_high = seek(x, high, query, reach * radius)
        steps = abs(new_low - low) + abs(new_middle - middle) + abs(new_high - high)
        drift = max(abs(query - center), abs(radius - scale))
        valid = drift <= _DRIFT * scale and steps < _LONG_STEP
        if valid:
            for edge in range(3):
                # Rows leave on the left, cross from right to left, and enter on the right.
                if edge == 0:
                    old, new, gain, tilt = low, new_low, -1.0, 1.0
                elif edge == 1:
                    old, new, gain, tilt = middle, new_middle, 0.0, -2.0
                else:
                    old, new, gain, tilt = high, new_high, 1.0, 1.0
                if new < old:
                    old, new, gain, tilt = new, old, -gain, -tilt
                for j in range(old, new):
                    t = powers((x[j] - center) * inverse)
                    both += gain * w[j] * t
                    signed += tilt * w[j] * t
                    both_y += gain * wy[j] * t
                    signed_y += tilt * wy[j] * t
                    mass, passed = mass + gain * w[j], passed + w[j]
                    mass_y, passed_y = mass_y + gain * abs(wy[j]), passed_y + abs(wy[j])
            peak = max(peak, mass)
            valid = passed <= _RESIDUE * mass and passed_y <= _RESIDUE * mass_y
        low, middle, high = new_low, new_middle, new_high
        if not valid:
            center, scale, inverse = query, radius, 1 / radius
            both = signed = both_y = signed_y = full(x, 0.0)
            mass = mass_y = passed = passed_y = 0.0
            for side in range(2):
                start, stop, tilt = (low, middle, -1.0) if side == 0 else (middle, high, 1.0)
                for j in range(gather(rows, start, stop, center, scale, np.inf, gathered, ZERO)):
                    t = powers(gathered[BASIS + 1, j])
                    weight, moment = gathered[WEIGHT, j], gathered[MOMENT, j]
                    both += weight * t
                    signed += tilt * weight * t
                    both_y += moment * t
                    signed_y += tilt * moment * t
                    mass, mass_y = mass + weight, mass_y + abs(moment)
            peak = mass

        # The window as a polynomial in t, from u = (scale t + center - query) / radius.
        shift, stretch = (center - query) / radius, powers(scale / radius)
        even = odd = full(x, 0.0)
        for e in range(order - 1, -1, -1):
            even = even * shift + load(table, e * LANES)
            odd = odd * shift + load(table, (order + e) * LANES)
        even, odd = even * stretch, odd * stretch
        for k in range(2 * degree + 1):
            sums[0, k] = total(even * both + odd * signed)
            if k <= degree:
                sums[1, k] = total(even * both_y + odd * signed_y)
            even, odd = shift_up(even), shift_up(odd)
        c0, c1, c2, c3, own, trace = _solve(sums, degree, (query - center) * inverse)
        if peak > 0 and trace * peak < _MAX_AMPLIFICATION:
            influence[i] = own
            coefficients[i, 0] = c0
            if degree >= 1:
                coefficients[i, 1] = c1 * inverse
            if degree >= 2:
                coefficients[i, 2] = c2 * inverse * inverse
            if degree == 3:
                coefficients[i, 3] = c3 * inverse * inverse * inverse
