"""The floor and ceiling that a target plainly has."""

import math

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.ties import number_points

_MIN_IN_PILE = 5
_LEAST_SHARE = 0.02
_PILED = 2  # Times the rows at the next level. Even levels differ by less, from 30 rows each.


def _pile(X: Floats, y: Floats) -> float:
    # The lowest y is a floor if it stops while the inputs go on: rows at many x pile up at it, and
    # it is neither one setting of a design nor just the last of y's levels.
    lowest = y == y.min()
    count = int(lowest.sum())
    if count < max(_MIN_IN_PILE, _LEAST_SHARE * y.size) or count == y.size:
        return -math.inf
    is_spread = number_points(X[lowest][:5000]).max() + 1 >= _MIN_IN_PILE
    stands_out = count >= _PILED * np.sum(y == y[~lowest].min())
    shared = np.ptp(X[lowest], axis=0) == 0
    is_setting = (X[:, shared] == X[lowest.argmax(), shared]).all(axis=1).sum() == count
    return float(y.min()) if is_spread and stands_out and not is_setting else -math.inf


def natural_bounds(X: Floats, y: Floats) -> tuple[float, float]:
    """Return the bounds, infinite where there is none."""
    if np.isin(y, (0, 1)).all() and 0 < y.mean() < 1 and y.size >= 2 * _MIN_IN_PILE:
        return 0.0, 1.0
    floor = _pile(X, y)
    ceiling = -_pile(X, -y)
    low, middle, high = np.quantile(y, [0.05, 0.5, 0.95])
    # Amounts: never negative, and crowded toward zero.
    if y.min() >= 0 and y.size >= 4 * _MIN_IN_PILE and high - middle > 1.3 * (middle - low):
        floor = max(floor, 0.0)
    return floor, ceiling
