"""The floor and ceiling that a target plainly has."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.quantiles import quantile
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_GUESS
from nearfit._stats.ties import number_points
from nearfit.calibration.distribution import Distribution

# Lower values find more true floors, and more false ones; tests/guesses has cases of both.
_MIN_IN_PILE = 5
_PILED = 2  # Times the rows at the next level. Even levels differ by less, from 30 rows each.


@dataclass(frozen=True)
class Bounds(State):
    """Natural bounds of the target, which intervals keep to."""

    floor: float = -math.inf
    ceiling: float = math.inf
    clips: bool = False  # Whether predictions keep to them too.

    def clipped(self, values: Floats) -> Floats:
        return np.clip(values, self.floor, self.ceiling) if self.clips else values

    def applied(self, distribution: Distribution) -> Distribution:
        floor = max(self.floor, distribution.floor)
        return replace(distribution, floor=floor, ceiling=min(self.ceiling, distribution.ceiling))


def _pile(X: Floats, y: Floats) -> float:
    # The lowest y is a floor if it stops while the inputs go on: rows at many x pile up at it, and
    # it is neither one setting of a design nor just the last of y's levels.
    lowest = y == y.min()
    count = int(lowest.sum())
    if count < _MIN_IN_PILE or count == y.size:
        return -math.inf
    is_spread = number_points(X[lowest][:LARGE_SAMPLE]).max() + 1 >= _MIN_IN_PILE
    stands_out = count >= _PILED * np.sum(y == y[~lowest].min())
    shared = np.ptp(X[lowest], axis=0) == 0
    is_setting = (X[:, shared] == X[lowest.argmax(), shared]).all(axis=1).sum() == count
    return float(y.min()) if is_spread and stands_out and not is_setting else -math.inf


def natural_bounds(data: Training, clips: bool) -> Bounds:
    """Return the bounds, infinite where there is none."""
    data = data if data.weights.all() else data.take(data.weights > 0)
    y = data.y
    if ((y == 0) | (y == 1)).all() and 0 < y.mean() < 1 and y.size >= 2 * _MIN_IN_PILE:
        return Bounds(0.0, 1.0, clips)
    floor = _pile(data.X, y)
    low, middle, high = quantile(y, [0.05, 0.5, 0.95])
    # Amounts: never negative, and crowded toward zero.
    if y.min() >= 0 and y.size >= MIN_GUESS and high - middle > 1.3 * (middle - low):
        floor = max(floor, 0.0)
    return Bounds(floor, -_pile(data.X, -y), clips)
