"""The solve of one window by its normal equations, B'WB c = B'Wy, and a Cholesky factor.

Rows arrive in batches, laid out as the `gathered` array of the QR solve, with the constant term
filled in.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import helper
from nearfit._runtime.simd import (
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
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.least_squares import ALIASED, BASIS, VARIANCE
from nearfit.local.engine.moments import TILE_RIGHTS, TILE_SUMS, Plan
from nearfit.local.engine.terms import fill_higher_terms

# Pivots, as fractions of their diagonal entries. Between the two, the QR solve must decide.
WEAK_PIVOT = 1e-7  # Cancelling to this leaves a relative error of eps / 1e-7 = 2e-9.
_ZERO_PIVOT = 1e-12  # The worst rounding error of a sum of some thousands of rows.
MAX_AMPLIFICATION = 2e6  # Of rounding errors in B'WB, which then move a fit by 2e6 eps = 4e-10.


class Equations(NamedTuple):
    """One window's normal equations, for terms B and weights W."""

    steps: Ints
    positions: Ints
    sums: Floats
    lefts: Floats  # Two weighted terms of a batch.
    # Row t < terms is that of U, where U'U = B'WB, and goes on to U'^-1 of B'Wy and of the terms
    # at the query. Then come the coefficients, g (the first row of the inverse) and the norms.
    factor: Floats

    @classmethod
    def empty(cls, plan: Plan, rows: int) -> "Equations":
        terms = len(plan.positions)
        factor = np.zeros((terms + 3, padded(terms + 2) + 2 * LANES))
        size = (int(plan.positions.max()) // TILE_SUMS + 1) * TILE_SUMS
        return cls(*plan, np.zeros(size), aligned((2, rows)), factor)


@helper
def add_products(table: Ints, batch: Floats, count: int, equations: Equations) -> None:
    """Add a batch to the sums."""
    steps, _, sums, lefts, _ = equations
    stride = batch.shape[1]
    terms = table.shape[1]
    position = 0
    fill_higher_terms(table, batch[BASIS:], count)
    for step in range(steps.shape[0]):
        for side in range(2):
            one = steps[step, 2 * side] * stride
            other = steps[step, 2 * side + 1] * stride
            for i in range(0, count, LANES):
                store(lefts, side * stride + i, load(batch, one + i) * load(batch, other + i))
        for t in range(steps[step, 4], terms, TILE_RIGHTS):
            first = (BASIS + t) * stride
            second = first + stride * (t + 1 < terms)
            third = first + 2 * stride * (t + 2 < terms)
            a = b = c = d = e = f = full(batch, 0.0)
            for i in range(0, count, LANES):
                u = load(batch, first + i)
                v = load(batch, second + i)
                w = load(batch, third + i)
                upper = load(lefts, i)
                lower = load(lefts, stride + i)
                a = a + upper * u
                b = b + upper * v
                c = c + upper * w
                d = d + lower * u
                e = e + lower * v
                f = f + lower * w
            add_to(sums, position, totals((a, b, c, d, e, f)))
            position += TILE_SUMS


@helper
def _factorize(equations: Equations) -> bool:
    # Cholesky, a row at a time; the diagonal is kept inverted. Fails if it would lose digits.
    _, positions, sums, _, factor = equations
    terms = positions.shape[0]
    width = factor.shape[1]
    for t in range(terms):
        row = t * width
        for s in range(t, terms + 1):
            set_item(factor, row + s, item(sums, item(positions, t * (terms + 1) + s)))
        store(factor, row + terms + 2, full(factor, 0.0))  # The last query may have left NaN.
        inverse = 0.0
        diagonal = factor[t, t]
        factor[t, terms + 1] = t == 0
        factor[terms + 2, t] = math.sqrt(diagonal)
        for s in range(t, terms + 2, 2 * LANES):
            a = load(factor, row + s)
            b = load(factor, row + s + LANES)
            for earlier in range(0, row, width):
                multiplier = item(factor, earlier + t)
                a -= multiplier * load(factor, earlier + s)
                b -= multiplier * load(factor, earlier + s + LANES)
            store(factor, row + s, a)
            store(factor, row + s + LANES, b)
        pivot = factor[t, t]
        at_query = factor[t, terms + 1]
        total_weight = item(sums, item(positions, 0))
        if pivot > WEAK_PIVOT * diagonal:
            inverse = 1 / math.sqrt(pivot)
        # Else earlier terms must give this one, at the query too: as x^2 = x for 0 and 1.
        elif not (
            pivot <= _ZERO_PIVOT * diagonal and at_query**2 * total_weight <= ALIASED * diagonal
        ):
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
    factor = equations.factor
    terms = coefficients.size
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
        of_y = factor[t, terms]
        of_query = factor[t, terms + 1]
        norm = factor[terms + 2, t]
        c = (of_y - total(known_c)) * factor[t, t]
        g = (of_query - total(known_g)) * factor[t, t]
        coefficients[t] = c
        factor[terms, t] = c
        factor[terms + 1, t] = g
        explained = explained + of_y * of_y
        influence = influence + of_query * of_query
        size_c = size_c + abs(c) * norm
        size_g = size_g + abs(g) * norm
    # An error E in B'WB moves the value by g'E c, and |E_st| is about eps times the terms' norms.
    if size_c**2 <= MAX_AMPLIFICATION * explained and size_g**2 <= MAX_AMPLIFICATION * influence:
        return influence
    return np.nan


@helper
def add_variance(table: Ints, batch: Floats, count: int, equations: Equations) -> float:
    """Return a batch's part of the fitted value's variance, sum(v K^2 (B g)^2), once solved."""
    stride = batch.shape[1]
    terms = table.shape[1]
    fill_higher_terms(table, batch[BASIS:], count)
    variance = full(batch, 0.0)
    g = equations.factor[terms + 1]
    for i in range(0, count, LANES):
        equivalent_kernel = full(batch, 0.0)
        for t in range(terms):
            equivalent_kernel += item(g, t) * load(batch, (BASIS + t) * stride + i)
        variance += load(batch, VARIANCE * stride + i) * equivalent_kernel * equivalent_kernel
    return total(variance)
