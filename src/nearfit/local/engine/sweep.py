"""Exact fits along one predictor in constant time a query, a vector of queries at once.

Updating sums (Seifert, Brockmann, Engel and Gasser 1994). With t = (x - center) / scale, a fit is

    sum_j M[k + j] c[j] = R[k],   where M[k] = sum(w K t^k) and R[k] = sum(w K t^k y).

On each side of the query, K is a polynomial in u = (x - query) / radius, and so in t. The *core*
rows, which lie in every window of the vector, therefore enter through their power sums of t. These
are updated as the core slides, and rebuilt about a new centre before rounding can build up. The few
*fringe* rows, between the windows' edges or between their middles, are weighed one by one.
"""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import ZERO, helper, inline, kernel
from nearfit._runtime.simd import (
    LANES,
    POWERS,
    Lanes,
    absolute,
    add_to,
    aligned,
    count_below,
    full,
    if_less,
    item,
    largest,
    load,
    load_row,
    maximum,
    minimum,
    powers,
    set_item,
    smallest,
    store,
)
from nearfit._runtime.threads import for_each_thread
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.least_squares import BASIS, MOMENT
from nearfit.local.engine.summaries import Summaries, gather
from nearfit.local.engine.windows import TIE, UNIFORM, odd_part, polynomial_weights

# These trade rebuilds against rounding; the `local` benchmarks measure both time and error.
_MAX_DRIFT = 0.25  # How far, in scales, queries and radii may move between rebuilds.
_MAX_FRINGE = 32  # Beyond this many fringe rows a query, a shorter vector of queries is quicker.
_MAX_SLIDE = 1024  # Beyond this many rows, rebuilding from the summaries beats sliding.
_MAX_TURNOVER = 64.0  # Rebuild once this many times the core's |w y| or w has passed through it.
_LEBESGUE = 4.0  # Summaries overstate a sum of |w y| by at most their Lebesgue constant, 3.01.
_MAX_AMPLIFICATION = 2e5  # Of rounding errors by the solve: 2e5 times 64 eps is 3e-9.

# Rows of `core`: the power sums of w over both sides, and over the right less the left; of w y.
_BOTH = 0
_SIGNED = 1
_OF_Y = 2
# Rows of `lanes`, which has one column a query. _M + k is sum(w K t^k), _R + k is sum(w K t^k y).
_QUERY = 0
_RADIUS = 1
_INFLUENCE = 2
_RESULT = 3
_M = 7
_R = 16
_STRETCH = 22
_SHIFT = 32
_WEIGHTS = 42


class Workspace(NamedTuple):
    """The arrays that a sweep works in."""

    core: Floats
    lanes: Floats
    edges: Ints


@for_each_thread
def _thread_buffers() -> dict[int, tuple[Floats, Floats]]:
    return {}


def sweep_workspace(terms: Ints) -> Workspace:
    """Return this thread's workspace, cleared, for a window with these binomial terms."""
    if len(terms) not in (buffers := _thread_buffers()):
        height = _WEIGHTS + len(terms) + _MAX_FRINGE * LANES
        buffers[len(terms)] = aligned((5, POWERS)), aligned((height, LANES))
    core, lanes = buffers[len(terms)]
    core[:] = lanes[:_WEIGHTS] = 0  # Sums that the degree does not need are still worked on.
    return Workspace(core, lanes, np.zeros((3, 3), np.int64))


@helper
def seek(x: Floats, guess: int, query: float, offset: float) -> int:
    """Return the first i with x[i] - query >= offset, quickly if it is near `guess`."""
    start = min(max(guess - LANES, 0), x.size - 2 * LANES)
    if start >= 0:
        below = count_below(load(x, start) - query, offset)
        below += count_below(load(x, start + LANES) - query, offset)
        if (below > 0 or start == 0) and (below < 2 * LANES or start + below == x.size):
            return start + below
    return _bisect(x, query, offset)


@helper
def _bisect(x: Floats, query: float, offset: float) -> int:
    low = 0
    high = x.size
    while low < high:
        middle = (low + high) // 2
        if x[middle] - query < offset:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _add_to_core(
    t: Floats,
    origin: float,
    inverse: float,
    channels: Floats,
    start: int,
    stop: int,
    gain: float,
    signed_gain: float,
    core: Floats,
) -> tuple[float, float]:
    # Adds the rows' power sums `gain` times to _BOTH and `signed_gain` times to _SIGNED.
    # Returns their sums of w and of |w y|.
    sums = sums_y = powers(0.0) * 0.0
    mass = mass_y = 0.0
    for j in range(start, stop):
        terms = powers((item(t, j) - origin) * inverse)
        weight = item(channels, j)
        moment = item(channels, MOMENT * channels.shape[1] + j)
        sums = sums + weight * terms
        sums_y = sums_y + moment * terms
        mass = mass + weight
        mass_y = mass_y + abs(moment)
    add_to(core, _BOTH * POWERS, gain * sums)
    add_to(core, _SIGNED * POWERS, signed_gain * sums)
    add_to(core, (_OF_Y + _BOTH) * POWERS, gain * sums_y)
    add_to(core, (_OF_Y + _SIGNED) * POWERS, signed_gain * sums_y)
    return mass, mass_y


@inline
def _set_weights(
    x: Floats, window: int, terms: Ints, center: float, scale: float, edges: Ints, lanes: Floats
) -> None:
    # From row _WEIGHTS on: the window's binomial terms, for u = stretch t + shift, less their
    # powers of t; and then the fringe rows' weights.
    query = load_row(lanes, _QUERY)
    per_radius = 1.0 / load_row(lanes, _RADIUS)
    stretch = shift = full(lanes, 1.0)
    for k in range(_SHIFT - _STRETCH):
        store(lanes, (_STRETCH + k) * LANES, stretch)
        store(lanes, (_SHIFT + k) * LANES, shift)
        stretch = stretch * (scale * per_radius)
        shift = shift * ((center - query) * per_radius)
    at = _WEIGHTS * LANES
    for term in range(terms.shape[0]):
        stretch = load_row(lanes, _STRETCH + terms[term, 1])
        shift = load_row(lanes, _SHIFT + terms[term, 2])
        store(lanes, at, terms[term, 0] * stretch * shift)
        at += LANES
    for edge in range(3):
        for position in x[edges[edge, 0] : edges[edge, 1]]:
            u = (position - query) * per_radius
            if edge == 1:  # The core has these rows on the right.
                store(lanes, at, 2.0 * odd_part(window, maximum(0.0 - u, 0.0)))
            else:
                store(lanes, at, polynomial_weights(window, u * u, absolute(u)))
            at += LANES


@inline
def _sum_moments(
    x: Floats,
    channels: Floats,
    terms: Ints,
    center: float,
    inverse: float,
    core: Floats,
    edges: Ints,
    batch: int,
    lanes: Floats,
) -> None:
    # Three sums of _M and two of _R, which is as many as the registers hold.
    m0 = m1 = m2 = r0 = r1 = full(lanes, 0.0)
    row = _WEIGHTS
    for term in range(terms.shape[0]):
        first = ((terms[term, 1] + terms[term, 2]) & 1) * POWERS + terms[term, 1]
        weights = load_row(lanes, row)
        i = first + 3 * batch
        k = first + _OF_Y * POWERS + 2 * batch
        m0 = m0 + weights * item(core, i)
        m1 = m1 + weights * item(core, i + 1)
        m2 = m2 + weights * item(core, i + 2)
        r0 = r0 + weights * item(core, k)
        r1 = r1 + weights * item(core, k + 1)
        row = row + 1
    for edge in range(3):
        for j in range(edges[edge, 0], edges[edge, 1]):
            weights = load_row(lanes, row)
            t = (item(x, j) - center) * inverse
            w = item(channels, j)
            wy = item(channels, MOMENT * x.size + j)
            if batch:
                square = t * t if batch == 1 else t * t * t * t
                w = w * square * (t if batch == 1 else t * t)
                wy = wy * square
            m0 = m0 + weights * w
            m1 = m1 + weights * (w * t)
            m2 = m2 + weights * (w * t * t)
            r0 = r0 + weights * wy
            r1 = r1 + weights * (wy * t)
            row = row + 1
    for k, sums in enumerate((m0, m1, m2)):
        store(lanes, (_M + 3 * batch + k) * LANES, sums)
    store(lanes, (_R + 2 * batch) * LANES, r0)
    store(lanes, (_R + 2 * batch + 1) * LANES, r1)


@inline
def _solve(lanes: Floats, degree: int, t: Lanes, inverse: float, peak_mass: float) -> None:
    # Expand in the monic orthogonal polynomials p_k = t^k + ... + (k0), whose squared norms are
    # 1 / inverse_k: an LDL' factorisation. Sets four Taylor coefficients, and the influence.
    m0 = load_row(lanes, _M)
    m1 = load_row(lanes, _M + 1)
    m2 = load_row(lanes, _M + 2)
    m3 = load_row(lanes, _M + 3)
    m4 = load_row(lanes, _M + 4)
    r0 = load_row(lanes, _R)
    r1 = load_row(lanes, _R + 1)
    r2 = load_row(lanes, _R + 2)
    influence = trace = inverse0 = 1.0 / m0
    c1 = c2 = c3 = full(lanes, 0.0)
    c0 = r0 * inverse0
    lowest = m0
    if degree >= 1:
        a0 = -1.0 * m1 * inverse0
        inverse1 = 1.0 / (m2 + a0 * m1)
        c1 = (r1 + a0 * r0) * inverse1
        at = t + a0
        c0 += c1 * a0
        influence += at * at * inverse1
        trace += (1.0 + a0 * a0) * inverse1
        lowest = minimum(lowest, inverse1)
        if degree >= 2:
            b1 = -1.0 * (m3 + a0 * m2) * inverse1
            b0 = b1 * a0 - m2 * inverse0
            inverse2 = 1.0 / (m4 + b1 * m3 + b0 * m2)
            c2 = (r2 + b1 * r1 + b0 * r0) * inverse2
            at = (t + b1) * t + b0
            c0 = c0 + c2 * b0
            c1 = c1 + c2 * b1
            influence += at * at * inverse2
            trace += (1.0 + b1 * b1 + b0 * b0) * inverse2
            lowest = minimum(lowest, inverse2)
            if degree == 3:
                m5 = load_row(lanes, _M + 5)
                m6 = load_row(lanes, _M + 6)
                r3 = load_row(lanes, _R + 3)
                e2 = -1.0 * (m5 + b1 * m4 + b0 * m3) * inverse2
                along1 = -1.0 * (m4 + a0 * m3) * inverse1
                e1 = e2 * b1 + along1
                e0 = e2 * b0 + along1 * a0 - m3 * inverse0
                inverse3 = 1.0 / (m6 + e2 * m5 + e1 * m4 + e0 * m3)
                c3 = (r3 + e2 * r2 + e1 * r1 + e0 * r0) * inverse3
                c0 = c0 + c3 * e0
                c1 = c1 + c3 * e1
                c2 = c2 + c3 * e2
                at = ((t + e2) * t + e1) * t + e0
                influence += at * at * inverse3
                trace += (1.0 + e2 * e2 + e1 * e1 + e0 * e0) * inverse3
                lowest = minimum(lowest, inverse3)
    amplification = if_less(0.0, lowest, trace * (peak_mass + m0), np.inf)
    store(lanes, _INFLUENCE * LANES, if_less(amplification, _MAX_AMPLIFICATION, influence, np.nan))
    store(lanes, _RESULT * LANES, ((c3 * t + c2) * t + c1) * t + c0)
    store(lanes, (_RESULT + 1) * LANES, ((3.0 * c3 * t + 2.0 * c2) * t + c1) * inverse)
    store(lanes, (_RESULT + 2) * LANES, (3.0 * c3 * t + c2) * inverse * inverse)
    store(lanes, (_RESULT + 3) * LANES, c3 * inverse * inverse * inverse)


@inline
def _find_fringes(x: Floats, support: float, count: int, edges: Ints, lanes: Floats) -> bool:
    # Sets edges[:, :2] to the rows about the left edges, the middles and the right edges;
    # edges[:, 2] is where the core begins, changes sides and ends.
    # Returns whether the `count` windows are alike enough to share a core.
    first = lanes[_QUERY, 0]
    radius = load_row(lanes, _RADIUS)
    offset = load_row(lanes, _QUERY) - first
    spread = max(largest(offset) - smallest(offset), largest(radius) - smallest(radius))
    if count > 1 and not spread <= 2 * _MAX_DRIFT * smallest(radius):
        return False
    size = 0
    for edge in range(3):
        positions = offset + (edge - 1) * support * radius
        edges[edge, 0] = seek(x, edges[edge, 1], first, smallest(positions))
        edges[edge, 1] = seek(x, edges[edge, 0] + count - 1, first, largest(positions))
        size += edges[edge, 1] - edges[edge, 0]
    return count == 1 or size <= _MAX_FRINGE * count


@kernel
def sweep(
    rows: Summaries,
    window: int,
    terms: Ints,
    queries: Floats,
    radii: Floats,
    gathered: Floats,
    core: Floats,
    lanes: Floats,
    edges: Ints,
    coefficients: Floats,
    influence: Floats,
) -> None:
    """Fit each of the sorted queries, or set its influence to NaN if that would lose digits."""
    degree = coefficients.shape[1] - 1
    support = 1 + TIE if window == UNIFORM else 1 - TIE
    x = rows.x
    channels = rows.channels
    center = 0.0
    scale = np.nan
    mass = mass_y = turnover = turnover_y = peak_mass = 0.0
    done = ZERO
    count = ZERO + LANES
    while done < queries.size:
        count = min(count, queries.size - done)
        if count == LANES:
            store(lanes, _QUERY * LANES, load(queries, done))
            store(lanes, _RADIUS * LANES, load(radii, done))
        else:
            for k in range(LANES):
                i = done + min(k, count - 1)
                lanes[_QUERY, k] = queries[i]
                lanes[_RADIUS, k] = radii[i]
        if not _find_fringes(x, support, count, edges, lanes):
            count //= 2
            continue
        query = load_row(lanes, _QUERY)
        radius = load_row(lanes, _RADIUS)
        drift = largest(maximum(absolute(query - center), absolute(radius - scale)))
        low = edges[0, 1]
        middle = edges[1, 0]
        high = edges[2, 0]
        steps = abs(low - edges[0, 2]) + abs(middle - edges[1, 2]) + abs(high - edges[2, 2])
        valid = drift <= _MAX_DRIFT * scale and steps < _MAX_SLIDE
        for edge, new in enumerate((low, middle, high)):
            old = edges[edge, 2]
            edges[edge, 2] = new
            if valid:  # Rows leave on the left, cross from right to left, and enter on the right.
                gain = edge - 1.0
                signed_gain = -2.0 if edge == 1 else 1.0
                if new < old:
                    old, new = new, old
                    gain = -gain
                    signed_gain = -signed_gain
                w, wy = _add_to_core(
                    x, center, 1 / scale, channels, old, new, gain, signed_gain, core
                )
                mass = mass + gain * w
                mass_y = mass_y + gain * wy
                turnover = turnover + w
                turnover_y = turnover_y + wy
        if not (
            valid and turnover <= _MAX_TURNOVER * mass and turnover_y <= _MAX_TURNOVER * mass_y
        ):
            center = smallest(query) + (largest(query) - smallest(query)) / 2
            scale = (smallest(radius) + largest(radius)) / 2
            mass = mass_y = turnover = turnover_y = peak_mass = 0.0
            for k in range(0, core.size, LANES):
                store(core, k, full(core, 0.0))
            for start, stop, signed_gain in (low, middle, -1.0), (middle, high, 1.0):
                size = gather(rows, start, stop, center, scale, np.inf, gathered, ZERO)
                w, wy = _add_to_core(
                    gathered[BASIS + 1], 0.0, 1.0, gathered, ZERO, size, 1.0, signed_gain, core
                )
                mass = mass + w
                mass_y = mass_y + wy / _LEBESGUE
        peak_mass = max(peak_mass, mass)
        _set_weights(x, window, terms, center, scale, edges, lanes)
        for batch in range(max(degree, 1)):
            _sum_moments(x, channels, terms, center, 1 / scale, core, edges, batch, lanes)
        _solve(lanes, degree, (query - center) * (1 / scale), 1 / scale, peak_mass)
        for power in range(degree + 1):
            for k in range(count):
                value = item(lanes, (_RESULT + power) * LANES + k)
                set_item(coefficients, (done + k) * (degree + 1) + power, value)
        for k in range(count):
            set_item(influence, done + k, item(lanes, _INFLUENCE * LANES + k))
        done = done + count
        count = min(2 * count, LANES)
