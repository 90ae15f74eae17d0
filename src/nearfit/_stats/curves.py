"""A broken line in one feature: the piece that trends, warps and noise scales are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats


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
