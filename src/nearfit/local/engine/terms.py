"""The terms of a local polynomial: 1, x1, ..., xp, x1^2, x1 x2, ..., by rising degree."""

import math
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from nearfit._runtime.jit import helper
from nearfit._runtime.simd import LANES, load, store
from nearfit._runtime.types import Floats, Ints

# A fit costs terms^2 a row, so these bound the time of what is asked for, and of what is searched.
MAX_TERMS = 500
_MAX_TERMS_TRIED = 70


def term_count(n_features: int, degree: int) -> int:
    """Return the number of terms in a full polynomial."""
    return math.comb(n_features + degree, degree)


@cache
def most_features(degree: int) -> float:
    """Return how many features a polynomial of this degree has room for."""
    sizes = range(MAX_TERMS)
    return max(p for p in sizes if term_count(p, degree) <= MAX_TERMS) if degree > 0 else math.inf


def affordable_degrees(degrees: list[int], n_features: int) -> list[int]:
    """Return the first degree, and those of the others that have few enough terms to try."""
    return degrees[:1] + [d for d in degrees[1:] if term_count(n_features, d) <= _MAX_TERMS_TRIED]


@cache
def term_table(n_features: int, degree: int) -> Ints:
    """Return table[0, t, j], the power of x_j in term t, and table[1, t, j], the term t / x_j."""
    terms = [
        factors
        for size in range(degree + 1)
        for factors in combinations_with_replacement(range(n_features), size)
    ]
    position = {factors: t for t, factors in enumerate(terms)}
    table = np.zeros((2, len(terms), n_features), dtype=np.int64)
    for t, factors in enumerate(terms):
        for at, j in enumerate(factors):
            table[0, t, j] += 1
            table[1, t, j] = position[factors[:at] + factors[at + 1 :]]
    return table


def monomials(offsets: Floats, degree: int) -> Floats:
    """Evaluate every term at each row of `offsets`; the result has shape (rows, terms)."""
    exponents = term_table(offsets.shape[1], degree)[0]
    return np.prod(offsets[:, None, :] ** exponents, axis=2)


@helper
def fill_higher_terms(table: Ints, basis: Floats, count: int) -> None:
    """Complete basis[t, :count] from the linear terms, basis[1 : 1 + p]."""
    stride = basis.shape[1]
    for t in range(1 + table.shape[2], table.shape[1]):
        j = 0
        while table[0, t, j] == 0:
            j += 1
        lower = table[1, t, j] * stride
        linear = (1 + j) * stride
        for i in range(0, count, LANES):
            store(basis, t * stride + i, load(basis, lower + i) * load(basis, linear + i))


@helper
def recenter(table: Ints, coefficients: Floats, j: int, shift: float) -> None:
    """Rewrite a polynomial in x_j as one in x_j - shift, by repeated synthetic division."""
    for power in range(1, 4):
        for t in range(table.shape[1] - 1, 0, -1):
            if table[0, t, j] >= power:
                coefficients[table[1, t, j]] += shift * coefficients[t]
