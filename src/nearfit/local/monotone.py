"""A monotone curve: the free one, plus the least and smoothest correction that makes it so.

That is its projection in a Sobolev norm (Mammen, Marron, Turlach and Wand 2001). Isotonic
regression would leave corners; this joins its level stretches smoothly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from scipy.linalg import solveh_banded

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats
from nearfit._stats.curves import between_knots
from nearfit._stats.sampling import LARGE_SAMPLE, SMALL_SAMPLE, sample_rows
from nearfit.local.regression import Regression

DIRECTIONS = {"increasing": 1, "decreasing": -1}
_KNOTS_PER_RADIUS = 40  # A cubic between them follows the free curve to well within its noise.
# In radii, the length over which the correction bends. Longer is rounder, and spreads it to where
# the free curve was right; `bands` suite.
_BENDING = 0.1
_BEYOND = np.geomspace(1e-3, 100, 60)  # Knots past the ends, in ranges of x.
_MAX_STEPS = 100  # The interior point method needs about 25.


class Lead(Protocol):
    """The free curve's leading member, whose windows set the resolution."""

    @property
    def regression(self) -> Regression: ...

    @property
    def jumps(self) -> Floats: ...

    def locate(self, X: Floats) -> Floats: ...

    def radii(self, X: Floats) -> Floats: ...


@dataclass(frozen=True)
class Monotone(State):
    """Monotone cubics between knots (Fritsch and Butland 1984), and level beyond them."""

    knots: Annotated[Floats, "knots"]
    heights: Annotated[Floats, "knots"]

    def is_consistent(self) -> bool:
        return bool(self.knots.size > 1 and (np.diff(self.knots) > 0).all())

    @derived
    def _slopes(self) -> Floats:
        # At each stretch's two ends, over its mean slope: harmonic means, which are at most 2.
        secants = np.diff(self.heights) / np.diff(self.knots)
        others = np.pad(secants, 1, "edge")
        others = np.array([others[:-2], others[2:]])
        return np.divide(2 * others, others + secants, out=0 * others, where=secants != 0)

    def __call__(self, x: Floats) -> Floats:
        i, t = between_knots(x, self.knots)
        first, last = self._slopes[:, i]
        share = t * (t * (3 - 2 * t) + (1 - t) * (first * (1 - t) - last * t))
        return np.asarray(self.heights[i] + share * (self.heights[i + 1] - self.heights[i]))


def monotone_curve(
    free: Callable[[Floats], Floats], lead: Lead, x: Floats, direction: int
) -> Monotone | None:
    """Project the `free` curve, given its leading member and the sorted x of its rows."""
    length = x[-1] - x[0]
    if length == 0:
        return None
    knots, per_radius = _knots(lead, x)
    jumps = lead.jumps
    knots = np.union1d(knots, np.r_[jumps - 1e-7 * length, jumps + 1e-7 * length])
    regression = lead.regression
    precisions = 1 / regression.at(lead.locate(knots[:, None]), regression.smoother).influence
    precisions = np.clip(precisions / np.median(precisions), 1e-3, 1e3)
    sides = np.searchsorted(jumps, knots)
    stiffness = precisions[1:-1] * (_BENDING * per_radius) ** 4 * (sides[:-2] == sides[2:])
    values = direction * free(knots[:, None])
    heights = rising_projection(values, precisions, stiffness)
    # Beyond the rows, it follows the free curve for as long as that goes the right way.
    before, after = x[0] - length * _BEYOND, x[-1] + length * _BEYOND
    falls = np.minimum.accumulate(np.minimum(direction * free(before[:, None]) - values[0], 0))
    rises = np.maximum.accumulate(np.maximum(direction * free(after[:, None]) - values[-1], 0))
    knots, first = np.unique(np.r_[before[::-1], knots, after], return_index=True)
    heights = np.r_[heights[0] + falls[::-1], heights, heights[-1] + rises]
    return Monotone(knots, direction * heights[first])


def _knots(lead: Lead, x: Floats) -> tuple[Floats, float]:
    # Evenly spaced when measured in radii. Also returns how many lie in one.
    fine = np.union1d(x[sample_rows(x.size, LARGE_SAMPLE)], np.linspace(x[0], x[-1], SMALL_SAMPLE))
    radii = lead.radii(fine[:, None])[:, 0].clip(max=x[-1] - x[0])
    places = np.r_[0, np.cumsum(np.diff(fine) / np.maximum(radii[1:], np.diff(fine)))]
    count = int(np.clip(_KNOTS_PER_RADIUS * places[-1], 5 * _KNOTS_PER_RADIUS, LARGE_SAMPLE))
    return np.interp(np.linspace(0, places[-1], count), places, fine), count / places[-1]


def rising_projection(values: Floats, weights: Floats, stiffness: Floats) -> Floats:
    """Return values + c, never falling, for the c of least weights'c^2 + stiffness'diff(c, 2)^2.

    A primal-dual interior point method (Wright 1997), in which every system is banded.
    """
    if (np.diff(values) >= 0).all():
        return values
    unit = np.ptp(values)
    rises = np.diff(values) / unit
    bands = np.zeros((3, values.size))  # The objective's diagonal, and those below it.
    bands[0] = weights + np.convolve(stiffness, [1, 4, 1])
    bands[1, :-1] = np.convolve(stiffness, [-2, -2])
    bands[2, :-2] = stiffness
    change = np.zeros(values.size)
    slack = np.ones(rises.size)
    dual = np.ones(rises.size)
    for _ in range(_MAX_STEPS):
        ratio = dual / slack
        if ratio.max() > 1e13:  # The active constraints hold to rounding.
            break
        system = bands.copy()
        system[0] += np.convolve(ratio, [1, 1])
        system[1, :-1] -= ratio
        centering = 0.2 * np.mean(slack * dual) / slack + dual
        forces = np.convolve(centering - ratio * rises, [-1, 1])
        target = solveh_banded(system, forces, lower=True)
        slack_step = rises + np.diff(target) - slack
        dual_step = centering - ratio * (slack + slack_step) - dual
        pace = 1 / max(1, -1.01 * min((slack_step / slack).min(), (dual_step / dual).min()))
        change += pace * (target - change)
        slack += pace * slack_step
        dual += pace * dual_step
    return np.maximum.accumulate(values + unit * change)
