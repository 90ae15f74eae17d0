"""Which weighted sums the normal equations need, and where each one goes.

An entry of B'WB is the weighted sum of a product of two terms, and many products are the same
monomial: x1 x2 times x3 x4 is also x1 x3 times x2 x4. Each is summed once, as the *left* term of
its lower factors times the *right* term of its higher ones. That halves the work at degree 2.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Ints
from nearfit.local.engine.least_squares import BASIS, MOMENT, WEIGHT
from nearfit.local.engine.terms import term_count, term_table

# A tile of the matrix, 2 left by 3 right terms, is as many sums as the registers hold.
TILE_RIGHTS = 3
TILE_SUMS = 8  # Its 6 sums, padded to the lanes that `totals` returns.


class Plan(NamedTuple):
    """The sums to take. Rows are those of the `gathered` array."""

    steps: Ints
    positions: Ints  # (terms, terms + 1): the sum that is each entry of [B'WB, B'Wy]


class _Split(NamedTuple):
    left: Ints  # Of each entry; term number `terms` is y.
    right: Ints
    first_right: Ints  # Of each left term.


def _split_products(n_features: int, degree: int) -> _Split:
    size = max(degree, 1)
    variables = range(n_features + 1 if degree else 1)  # Variable 0 is the constant.
    factors = np.array(list(combinations_with_replacement(variables, size)))
    terms = len(factors)
    digits = (n_features + 1) ** np.arange(size)[::-1]
    both = np.sort(np.concatenate(np.broadcast_arrays(factors[:, None], factors), axis=2))
    left, right = (
        np.searchsorted(factors @ digits, part @ digits) for part in np.split(both, 2, 2)
    )
    left = np.c_[left, np.full(terms, terms)]
    right = np.c_[right, np.arange(terms)]
    return _Split(left, right, np.append(np.searchsorted(factors[:, 0], factors[:, -1]), 0))


def _rows(left: Ints, terms: int) -> Ints:
    # The two rows whose product is each weighted left term.
    is_y = left == terms
    return np.stack([np.where(is_y, MOMENT, WEIGHT), BASIS + np.where(is_y, 0, left)], axis=-1)


@cache
def tile_plan(n_features: int, degree: int) -> Plan:
    """A step has the rows of two left terms, and the first of the right terms that they need."""
    left, right, first_right = _split_products(n_features, degree)
    terms = len(left)
    order = np.argsort(first_right, kind="stable")
    pairs = np.append(order, order[-1:][: order.size % 2]).reshape(-1, 2)
    first = first_right[pairs[:, 0]]
    tiles = -((first - terms) // TILE_RIGHTS)
    step, side = np.divmod(np.argsort(order)[left], 2)
    tile, column = np.divmod(right - first[step], TILE_RIGHTS)
    positions = ((np.cumsum(tiles) - tiles)[step] + tile) * TILE_SUMS + side * TILE_RIGHTS + column
    return Plan(np.column_stack([_rows(pairs, terms).reshape(-1, 4), first]), positions)


@cache
def product_plan(n_features: int, degree: int) -> Plan:
    """The sums of w and of w y come first. A step makes one more: an earlier one times a row."""
    table = term_table(n_features, 2 * degree)
    terms = term_count(n_features, degree)
    count = table.shape[1]
    # Positions of the monomials times w, and of the terms times w y.
    of_w = np.r_[WEIGHT, 2 : count + 1]
    of_y = np.r_[MOMENT, count + 1 : count + terms]
    last = table[0].argmax(axis=1)
    lower = table[1, np.arange(count), last]
    earlier = np.r_[of_w[lower[1:]], of_y[lower[1:terms]]]
    steps = np.column_stack([earlier, BASIS + 1 + np.r_[last[1:], last[1:terms]]])
    exponents = table[0, :terms, None] + table[0, :terms]
    monomials = (exponents[:, :, None] == table[0]).all(axis=3).argmax(axis=2)
    return Plan(steps, np.column_stack([of_w[monomials], of_y]))
