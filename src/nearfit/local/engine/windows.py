"""The windows: a row's weight as a function of u = distance / radius."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from nearfit._jit import inline
from nearfit._simd import LANES, Lanes, aligned, exp2, full, if_less, maximum, minimum, sqrt
from nearfit._typing import Floats

WINDOWS = ("tricube", "biweight", "epanechnikov", "uniform", "gaussian")
TRICUBE, BIWEIGHT, EPANECHNIKOV, UNIFORM, GAUSSIAN = range(5)

# Distances this close, relatively, are equal: rounding must not decide who is on the edge.
TIE = 1e-10
# Gaussian weights under eps^2 of the nearest row's cannot move a least-squares fit.
GAUSSIAN_REACH_SQUARED = -4 * math.log(np.finfo(float).eps)
_HALF_LOG2_E = 0.5 / math.log(2)


@inline
def reach_squared(window: int, nearest_squared: float) -> float:
    """Return the u^2 below which rows have weight, given the nearest row's u^2."""
    if window == GAUSSIAN:
        return nearest_squared * (1 + TIE) + GAUSSIAN_REACH_SQUARED
    return 1 + 2 * TIE if window == UNIFORM else 1 - 2 * TIE


@inline
def window_weights(window: int, u_squared: Lanes, nearest_squared: float) -> Lanes:
    """Return the weights; Gaussian ones are relative to the nearest row's, so none underflows."""
    if window == GAUSSIAN:
        weights = exp2(minimum((nearest_squared - u_squared) * _HALF_LOG2_E, 0.0))
    elif window == TRICUBE:
        base = 1.0 - u_squared * sqrt(u_squared)
        weights = base * base * base
    elif window == UNIFORM:
        weights = full(u_squared, 1.0)
    else:
        weights = maximum(1.0 - u_squared, 0.0)
        if window == BIWEIGHT:
            weights *= weights
    return if_less(u_squared, reach_squared(window, nearest_squared), weights, 0.0)


@cache
def shift_table(window: int) -> Floats:
    """Return table[parity, e, j]: the coefficient of a^j b^e in the window at u = a + b.

    Parity 0 holds the window's even powers of |u| and parity 1 its odd ones.
    """
    base, power = {
        TRICUBE: ([1, 0, 0, -1], 3),
        BIWEIGHT: ([1, 0, -1], 2),
        EPANECHNIKOV: ([1, 0, -1], 1),
        UNIFORM: ([1], 1),
    }[window]
    coefficients = polynomial.polypow(base, power)
    table = aligned((2, len(coefficients), LANES))
    table[:] = 0
    for m, coefficient in enumerate(coefficients):
        for j in range(m + 1):
            table[m % 2, m - j, j] = coefficient * math.comb(m, j)
    return table
