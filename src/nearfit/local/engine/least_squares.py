"""The QR solve of one window, for when its normal equations would lose digits.

Modified Gram-Schmidt on [B, y] (Björck 1967), under the inner product <a, b> = sum(w K a b), turns
the terms B into orthogonal q_t. The fit is sum_t q_t <q_t, y> / <q_t, q_t>, and the influence is
sum_t q_t(query)^2 / <q_t, q_t>.
"""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import helper, inline
from nearfit._runtime.simd import LANES, aligned, full, if_less, load, maximum, padded, store, total
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.terms import fill_higher_terms, recenter

# Rows of the `gathered` array. Row WEIGHT is w K, MOMENT is w K y and VARIANCE is v K^2, for
# window weight K, row weight w and v = w^2 var(y). From BASIS on come the polynomial's terms.
WEIGHT, MOMENT, VARIANCE, BASIS = range(4)
# A term is aliased when the earlier ones explain all but this fraction of its squared norm.
# What is left of it, 1e-10 of its norm, would have only six digits above rounding.
ALIASED = 1e-20
# Summaries carry signed weights; a norm that cancels to this fraction has lost five digits.
_CANCELLED = 1e-5


class LocalFits(NamedTuple):
    """The fits at a set of queries."""

    coefficients: Floats  # (queries, terms), centred on the query
    influence: Floats  # d(value)/dy of a row of weight 1 that lies at the query
    variance: Floats  # of the value, where the rows' variances were given

    @classmethod
    def empty(cls, count: int, terms: int) -> "LocalFits":
        return cls(np.empty((count, terms)), np.empty(count), np.empty(count))

    def part(self, start: int, stop: int) -> "LocalFits":
        return LocalFits(*(array[start:stop] for array in self))

    @property
    def values(self) -> Floats:
        return self.coefficients[:, 0]


def workspace(rows: int, table: Ints) -> tuple[Floats, Floats]:
    """Allocate the `gathered` and `scratch` arrays for windows of up to `rows` rows."""
    _, terms, n_features = table.shape
    width = max(terms, 1 + n_features)
    # The odd number of vectors in a row keeps rows from sharing cache sets.
    return aligned((BASIS + width, padded(rows) + LANES | LANES)), np.empty((terms + 3, width))


@inline
def _inner(gathered: Floats, a: int, b: int, count: int) -> float:
    stride = gathered.shape[1]
    sums = full(gathered, 0.0)
    for i in range(0, count, LANES):
        sums += load(gathered, i) * load(gathered, a * stride + i) * load(gathered, b * stride + i)
    return total(sums)


@helper
def _supported_terms(table: Ints, gathered: Floats, count: int) -> int:
    # Whole degrees go until there are as many rows as terms.
    rows = full(gathered, 0.0)
    for i in range(0, count, LANES):
        rows += if_less(0.0, load(gathered, i) * load(gathered, i), 1.0, 0.0)
    terms = 1
    degree = 0
    while terms < table.shape[1]:
        degree += 1
        more = terms * (table.shape[2] + degree) // degree
        if more > total(rows):
            break
        terms = more
    return terms


@helper
def _orthogonalize(gathered: Floats, scratch: Floats, norms: Floats, t: int, count: int) -> float:
    # Modified Gram-Schmidt, twice where the first round cancelled. Row t of `scratch` keeps the
    # result as a combination of terms. Returns its squared norm, or 0 if the term is aliased.
    stride = gathered.shape[1]
    start = (BASIS + t) * stride
    for j in range(norms.size):
        scratch[t, j] = 1.0 if j == t else 0.0
    norm = original = _inner(gathered, BASIS + t, BASIS + t, count)
    for _ in range(2):
        for s in range(t):
            if norms[s] > 0:
                coefficient = _inner(gathered, BASIS + t, BASIS + s, count) / norms[s]
                for i in range(0, count, LANES):
                    earlier = load(gathered, (BASIS + s) * stride + i)
                    store(gathered, start + i, load(gathered, start + i) - coefficient * earlier)
                for j in range(s + 1):
                    scratch[t, j] -= coefficient * scratch[s, j]
        norm = _inner(gathered, BASIS + t, BASIS + t, count)
        if norm > 1e-3 * original:
            break
    return norm if norm > ALIASED * abs(original) else 0.0


@helper
def solve_window(
    table: Ints, gathered: Floats, count: int, scratch: Floats, coefficients: Floats, slope: int
) -> tuple[float, float]:
    """Fit the `count` gathered rows, whose linear terms are their offsets from the query.

    Returns the influence and the variance; the influence is NaN if signed weights cancelled.
    Afterwards row BASIS holds g, where the value is sum(w K g y). Some weight must be positive.
    With a `slope` above 0, g and the variance are those of that linear coefficient instead.
    """
    stride = gathered.shape[1]
    n_terms = table.shape[1]
    n_features = table.shape[2]
    norms = scratch[n_terms]
    at_query = scratch[n_terms + 1]
    center = scratch[n_terms + 2]
    heaviest = 0
    for i in range(count):
        if gathered[WEIGHT, i] > gathered[WEIGHT, heaviest]:
            heaviest = i
    for row in range(BASIS + 1 + n_features):
        for i in range(count, count + -count % LANES):
            gathered[row, i] = 0.0
    # About the heaviest row, a column that is constant in the window is exactly zero.
    for j in range(n_features):
        center[j] = gathered[BASIS + 1 + j, heaviest]
        for i in range(0, count, LANES):
            at = (BASIS + 1 + j) * stride + i
            present = load(gathered, i) * load(gathered, i)
            store(gathered, at, if_less(0.0, present, load(gathered, at) - center[j], 0.0))
    for i in range(0, count, LANES):
        store(gathered, BASIS * stride + i, full(gathered, 1.0))
    fill_higher_terms(table, gathered[BASIS:], count)

    used = _supported_terms(table, gathered, count)
    influence = 0.0
    for t in range(n_terms):
        coefficients[t] = 0.0
    for t in range(used):
        norms[t] = _orthogonalize(gathered, scratch, norms, t, count)
        start = (BASIS + t) * stride
        projection = negative = full(gathered, 0.0)
        for i in range(0, count, LANES):
            term = load(gathered, start + i)
            projection += load(gathered, MOMENT * stride + i) * term
            negative += maximum(0.0 - load(gathered, i), 0.0) * term * term
        if norms[t] < _CANCELLED * total(negative):
            return np.nan, np.nan
        at_query[t] = 0.0
        if norms[t] > 0:
            coefficient = total(projection) / norms[t]
            for i in range(0, count, LANES):  # What is left of y, for the later terms.
                fitted = coefficient * load(gathered, i) * load(gathered, start + i)
                store(gathered, MOMENT * stride + i, load(gathered, MOMENT * stride + i) - fitted)
            value = 0.0
            for s in range(t + 1):
                coefficients[s] += coefficient * scratch[t, s]
                part = scratch[t, s]
                for j in range(n_features):
                    power = table[0, s, j]
                    if j + 1 == slope:
                        part = part * power
                        power = power - 1
                    for _ in range(power):
                        part *= -center[j]
                value += part
            at_query[t] = value / norms[t]
            influence += value * at_query[t]
    for j in range(n_features):
        recenter(table, coefficients, j, -center[j])

    variance = full(gathered, 0.0)
    for i in range(0, count, LANES):
        g = full(gathered, 0.0)
        for t in range(used):
            g += at_query[t] * load(gathered, (BASIS + t) * stride + i)
        store(gathered, BASIS * stride + i, g)
        variance += load(gathered, VARIANCE * stride + i) * g * g
    return influence, max(total(variance), 0.0)


@helper
def rescale(table: Ints, coefficients: Floats, radius: float) -> None:
    """Turn coefficients in offsets / radius into coefficients in offsets."""
    for t in range(1, table.shape[1]):
        for j in range(table.shape[2]):
            for _ in range(table[0, t, j]):
                coefficients[t] /= radius


@helper
def constant_fit(
    weight: float, moment: float, variance: float, coefficients: Floats
) -> tuple[float, float]:
    """Fit a constant to the given sums, as `solve_window` would."""
    for t in range(coefficients.size):
        coefficients[t] = 0.0
    coefficients[0] = moment / weight
    return 1 / weight, variance / weight / weight
