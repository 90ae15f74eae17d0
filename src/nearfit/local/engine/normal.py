"""The quick solve of one window, by its normal equations.

Rows arrive in batches, laid out as the `gathered` array of the careful solve, with the constant
term filled in.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit._jit import helper
from nearfit._simd import (
    LANES,
    add_to,
    aligned,
    full,
    item,
    load,
    padded,
    set_item,
    store,
    total,
    totals,
)
from nearfit._typing import Floats, Ints
from nearfit.local.engine.least_squares import ALIASED, BASIS, SPREAD
from nearfit.local.engine.moments import RIGHTS, TILE_SUMS, Plan
from nearfit.local.engine.terms import fill_higher_terms

# Pivots, as shares of their diagonal entries. Between the two, the careful solve must decide.
WEAK_PIVOT, _ZERO_PIVOT = 1e-7, 1e-12
MAX_AMPLIFICATION = 2e6  # Of rounding errors in B'WB, on their way to the value or its variance.


class Equations(NamedTuple):
    """One window's normal equations, for terms B and weights W."""

    steps: Ints
    places: Ints
    sums: Floats
    lefts: Floats  # Two weighted terms of a batch.
    # Row t < terms is that of U, where U'U = B'WB, and goes on to U'^-1 of B'Wy and of the terms
    # at the query. Then come the coefficients, g (the first row of the inverse) and the norms.
    factor: Floats

    @classmethod
    def empty(cls, plan: Plan, rows: int) -> "Equations":
        terms = len(plan.places)
        factor = np.zeros((terms + 3, padded(terms + 2) + 2 * LANES))
        size = (int(plan.places.max()) // TILE_SUMS + 1) * TILE_SUMS
        return cls(*plan, np.zeros(size), aligned((2, rows)), factor)


@helper
def add_products(table: Ints, batch: Floats, count: int, equations: Equations) -> None:
    """Add a batch to the sums."""
    steps, _, sums, lefts, _ = equations
    stride, terms, place = batch.shape[1], table.shape[1], 0
    fill_higher_terms(table, batch[BASIS:], count)
    for step in range(steps.shape[0]):
        for side in range(2):
            one, other = steps[step, 2 * side] * stride, steps[step, 2 * side + 1] * stride
            for i in range(0, count, LANES):
                store(lefts, side * stride + i, load(batch, one + i) * load(batch, other + i))
        for t in range(steps[step, 4], terms, RIGHTS):
            first = (BASIS + t) * stride
            second, third = first + stride * (t + 1 < terms), first + 2 * stride * (t + 2 < terms)
            a = b = c = d = e = f = full(batch, 0.0)
            for i in range(0, count, LANES):
                u, v, w = load(batch, first + i), load(batch, second + i), load(batch, third + i)
                upper, lower = load(lefts, i), load(lefts, stride + i)
                a, b, c = a + upper * u, b + upper * v, c + upper * w
                d, e, f = d + lower * u, e + lower * v, f + lower * w
            add_to(sums, place, totals((a, b, c, d, e, f)))
            place += TILE_SUMS


@helper
def _factorize(equations: Equations) -> bool:
    # Cholesky, a row at a time; the diagonal is kept inverted. Fails if it would lose digits.
    _, places, sums, _, factor = equations
    terms, width = places.shape[0], factor.shape[1]
    for t in range(terms):
        row = t * width
        for s in range(t, terms + 1):
            set_item(factor, row + s, item(sums, item(places, t * (terms + 1) + s)))
        store(factor, row + terms + 2, full(factor, 0.0))  # The last query may have left NaN.
        factor[t, terms + 1], diagonal, inverse = t == 0, factor[t, t], 0.0
        factor[terms + 2, t] = math.sqrt(diagonal)
        for s in range(t, terms + 2, 2 * LANES):
            a, b = load(factor, row + s), load(factor, row + s + LANES)
            for earlier in range(0, row, width):
                share = item(factor, earlier + t)
                a -= share * load(factor, earlier + s)
                b -= share * load(factor, earlier + s + LANES)
            store(factor, row + s, a)
            store(factor, row + s + LANES, b)
        pivot, at_query = factor[t, t], factor[t, terms + 1]
        mass = item(sums, item(places, 0))
        if pivot > WEAK_PIVOT * diagonal:
            inverse = 1 / math.sqrt(pivot)
        # Else earlier terms must give this one, at the query too: as x^2 = x for 0 and 1.
        elif not (pivot <= _ZERO_PIVOT * diagonal and at_query**2 * mass <= ALIASED * diagonal):
            return False
        for s in range(row + t, row + terms + 2, LANES):
            store(factor, s, load(factor, s) * inverse)
        factor[t, t] = inverse
    return True


@helper
def solve_normal(equations: Equations, coefficients: Floats) -> float:
    """Solve; return the influence, or NaN if that would lose digits."""
    if not _factorize(equations):
        return np.nan
    factor, terms = equations.factor, coefficients.size
    width = factor.shape[1]
    for s in range(terms * width, (terms + 2) * width, LANES):
        store(factor, s, full(factor, 0.0))
    influence = explained = size_c = size_g = 0.0
    for t in range(terms - 1, -1, -1):
        known_c = known_g = full(factor, 0.0)
        for s in range(t + 1, terms, LANES):
            entries = load(factor, t * width + s)
            known_c += entries * load(factor, terms * width + s)
            known_g += entries * load(factor, (terms + 1) * width + s)
        of_y, of_query, norm = factor[t, terms], factor[t, terms + 1], factor[terms + 2, t]
        c, g = (of_y - total(known_c)) * factor[t, t], (of_query - total(known_g)) * factor[t, t]
        coefficients[t], factor[terms, t], factor[terms + 1, t] = c, c, g
        explained, influence = explained + of_y * of_y, influence + of_query * of_query
        size_c, size_g = size_c + abs(c) * norm, size_g + abs(g) * norm
    # An error E in B'WB moves the value by g'E c, and |E_st| is about eps times the terms' norms.
    if size_c**2 <= MAX_AMPLIFICATION * explained and size_g**2 <= MAX_AMPLIFICATION * influence:
        return influence
    return np.nan


@helper
def add_variance(table: Ints, batch: Floats, count: int, equations: Equations) -> float:
    """Return a batch's part of the fitted value's variance, sum(v K^2 (B g)^2), once solved."""
    stride, terms = batch.shape[1], table.shape[1]
    fill_higher_terms(table, batch[BASIS:], count)
    variance, g = full(batch, 0.0), equations.factor[terms + 1]
    for i in range(0, count, LANES):
        share = full(batch, 0.0)
        for t in range(terms):
            share += item(g, t) * load(batch, (BASIS + t) * stride + i)
        variance += load(batch, SPREAD * stride + i) * share * share
    return total(variance)
