"""Linear splines: the pieces that trends, warps and noise scales are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints

# A slope is followed for so many ranges beyond the rows. Further is right more often, and more
# wrong when it is not; `tables` and `records` suites.
REACH = 1.0


@dataclass(frozen=True)
class Curve(State):
    """Straight between its knots, and level beyond them."""

    feature: int
    knots: Annotated[Floats, "knots"]
    heights: Annotated[Floats, "knots"]

    def __call__(self, features: Floats) -> Floats:
        return np.interp(features[:, self.feature], self.knots, self.heights)


def summed(curves: Sequence[Callable[[Floats], Floats]], features: Floats) -> Floats:
    """Return the sum of the curves at each row."""
    total = np.zeros(len(features))
    for curve in curves:
        total += curve(features)
    return total


def between_knots(x: Floats, knots: Floats) -> tuple[Ints, Floats]:
    """Return the knot before each x, and the share of the way to the next."""
    place = np.interp(x, knots, np.arange(knots.size))
    left = np.minimum(place.astype(int), knots.size - 2)
    return left, place - left


@dataclass(frozen=True)
class Surface(State):
    """Bilinear in two features between its knots, and level beyond them."""

    first: int
    second: int
    across: Annotated[Floats, "across"]
    up: Annotated[Floats, "up"]
    heights: Annotated[Floats, "across up"]
