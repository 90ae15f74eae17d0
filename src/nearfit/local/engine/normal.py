"""The quick solve of one window, by its normal equations.

For terms B and weights W, gram[:terms] holds the lower triangle of B'WB and gram[terms] holds B'Wy.
Rows arrive in batches, laid out as the `gathered` array of the careful solve.
"""

import math

import numpy as np

from nearfit._jit import helper
from nearfit._simd import LANES, full, if_less, load, store, total
from nearfit._typing import Floats, Ints
from nearfit.local.engine.least_squares import ALIASED, BASIS, MOMENT, SPREAD
from nearfit.local.engine.terms import fill_higher_terms

# Pivots, as shares of their diagonal entries. Between the two, the careful solve must decide.
_WEAK_PIVOT, _ZERO_PIVOT = 1e-7, 1e-12
_MAX_AMPLIFICATION = 2e6  # Of rounding errors in B'WB, on their way to the value or its variance.


@helper
def add_products(table: Ints, batch: Floats, count: int, gram: Floats) -> float:
    """Add a batch to the normal equations; return how many of its rows have weight."""
    stride, terms = batch.shape[1], table.shape[1]
    fill_higher_terms(table, batch[BASIS:], count)
    present = full(batch, 0.0)
    for i in range(0, count, LANES):
        present += if_less(0.0, load(batch, i), 1.0, 0.0)
    for s in range(terms):
        this, weighted = (BASIS + s) * stride, SPREAD * stride
        plain = moment = full(batch, 0.0)
        for i in range(0, count, LANES):
            term = load(batch, this + i) if s > 0 else full(batch, 1.0)
            product = load(batch, i) * term
            store(batch, weighted + i, product)
            plain += product
            moment += load(batch, MOMENT * stride + i) * term
        gram[s, 0] += total(plain)
        gram[terms, s] += total(moment)
        for t in range(1, s + 1, 2):
            one, two = (BASIS + t) * stride, (BASIS + min(t + 1, s)) * stride
            first = second = full(batch, 0.0)
            for i in range(0, count, LANES):
                product = load(batch, weighted + i)
                first += product * load(batch, one + i)
                second += product * load(batch, two + i)
            gram[s, t] += total(first)
            if t < s:
                gram[s, t + 1] += total(second)
    return total(present)


@helper
def solve_normal(gram: Floats, rows: float, coefficients: Floats) -> float:
    """Solve by Cholesky; return the influence, or NaN if that would lose digits.

    Afterwards gram[terms + 1] holds g, the first row of the inverse of B'WB.
    """
    terms = coefficients.size
    if rows < terms:
        return np.nan
    mass, influence, explained = gram[0, 0], 0.0, 0.0
    gram[terms + 1, 0] = 1.0  # The terms at the query. It and B'Wy are factored as two more rows.
    for t in range(terms):
        diagonal = gram[t, t]
        gram[terms + 2, t] = math.sqrt(diagonal)
        for s in range(t, terms + 2):
            entry = gram[s, t]
            for j in range(t):
                entry -= gram[s, j] * gram[t, j]
            gram[s, t] = entry
        pivot, at_query = gram[t, t], gram[terms + 1, t]
        if pivot > _WEAK_PIVOT * diagonal:
            inverse = 1 / math.sqrt(pivot)
        elif pivot <= _ZERO_PIVOT * diagonal and at_query**2 * mass <= ALIASED * diagonal:
            inverse = 0.0  # Earlier terms give this one, at the query too: as x^2 = x for 0 and 1.
        else:
            return np.nan
        for s in range(t + 1, terms + 2):
            gram[s, t] *= inverse
        gram[t, t] = inverse
        influence += gram[terms + 1, t] ** 2
        explained += gram[terms, t] ** 2
    for side in range(terms, terms + 2):
        for t in range(terms - 1, -1, -1):
            gram[side, t] *= gram[t, t]
            for j in range(t):
                gram[side, j] -= gram[t, j] * gram[side, t]
    # An error E in B'WB moves the value by g'E c, and |E_st| is about eps times the terms' norms.
    size_c = size_g = 0.0
    for t in range(terms):
        coefficients[t] = gram[terms, t]
        size_c += abs(gram[terms, t]) * gram[terms + 2, t]
        size_g += abs(gram[terms + 1, t]) * gram[terms + 2, t]
    if size_c**2 > _MAX_AMPLIFICATION * explained or size_g**2 > _MAX_AMPLIFICATION * influence:
        return np.nan
    return influence


@helper
def add_variance(table: Ints, batch: Floats, count: int, gram: Floats) -> float:
    """Return a batch's part of the fitted value's variance, sum(v K^2 (B g)^2), once solved."""
    stride, terms = batch.shape[1], table.shape[1]
    fill_higher_terms(table, batch[BASIS:], count)
    variance = full(batch, 0.0)
    for i in range(0, count, LANES):
        share = full(batch, gram[terms + 1, 0])
        for t in range(1, terms):
            share += gram[terms + 1, t] * load(batch, (BASIS + t) * stride + i)
        variance += load(batch, SPREAD * stride + i) * share * share
    return total(variance)
