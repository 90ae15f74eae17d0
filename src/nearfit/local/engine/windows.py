"""The windows: a row's weight as a function of u = distance / radius.

The tricube is Cleveland's (1979): (1 - |u|^3)^3 for |u| < 1.
"""

import math
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from nearfit._runtime.jit import inline
from nearfit._runtime.simd import Lanes, exp2, full, if_less, minimum, sqrt
from nearfit._runtime.types import Ints

WINDOWS = ("tricube", "biweight", "epanechnikov", "uniform", "gaussian")
TRICUBE, BIWEIGHT, EPANECHNIKOV, UNIFORM, GAUSSIAN = range(5)

# Distances this close, relatively, are equal: rounding must not decide who is on the edge.
TIE = 1e-10
# Gaussian weights under eps^2 of the nearest row's cannot move a least-squares fit.
_GAUSSIAN_SUPPORT_SQUARED = -4 * math.log(np.finfo(float).eps)
HALF_LOG2_E = 0.5 / math.log(2)


@inline
def support_squared(window: int, nearest_squared: float) -> float:
    """Return the u^2 below which rows have weight, given the nearest row's u^2."""
    if window == GAUSSIAN:
        return nearest_squared * (1 + TIE) + _GAUSSIAN_SUPPORT_SQUARED
    return 1 + 2 * TIE if window == UNIFORM else 1 - 2 * TIE


@inline
def polynomial_weights(window: int, u_squared: Lanes, abs_u: Lanes) -> Lanes:
    """Return the weights of any window but the Gaussian, given both u^2 and |u|."""
    if window == TRICUBE:
        base = 1.0 - u_squared * abs_u
        weights = base * base * base
    elif window == UNIFORM:
        weights = full(abs_u, 1.0)
    else:
        weights = 1.0 - u_squared
        if window == BIWEIGHT:
            weights *= weights
    return if_less(u_squared, support_squared(window, 0.0), weights, 0.0)


@inline
def odd_part(window: int, abs_u: Lanes) -> Lanes:
    """Return the sum of a polynomial window's odd powers of |u|."""
    cube = abs_u * abs_u * abs_u
    return cube * (-3.0 - cube * cube) if window == TRICUBE else full(abs_u, 0.0)


@inline
def window_weights(window: int, u_squared: Lanes, nearest_squared: float) -> Lanes:
    """Return the weights; Gaussian ones are relative to the nearest row's, so none underflows."""
    if window != GAUSSIAN:
        return polynomial_weights(window, u_squared, sqrt(u_squared))
    weights = exp2(minimum((nearest_squared - u_squared) * HALF_LOG2_E, 0.0))
    return if_less(u_squared, support_squared(window, nearest_squared), weights, 0.0)


@cache
def binomial_terms(window: int) -> Ints:
    """Return rows (c, j, e): for u = a + b >= 0, the window is the sum of c a^j b^e."""
    base, power = {
        TRICUBE: ([1, 0, 0, -1], 3),
        BIWEIGHT: ([1, 0, -1], 2),
        EPANECHNIKOV: ([1, 0, -1], 1),
        UNIFORM: ([1], 1),
    }[window]
    coefficients = enumerate(polynomial.polypow(base, power))
    terms = [(c * math.comb(m, j), j, m - j) for m, c in coefficients if c for j in range(m + 1)]
    return np.array(terms, np.int64)
