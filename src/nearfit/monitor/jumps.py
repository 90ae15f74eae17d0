"""Has a tag jumped out of its range, further than healthy rows ever stepped?

This is a rate-of-change alarm (ISA 18.2). It holds a slow tag or a totaliser, whose level alone
says little. As in a random walk, a step may grow with the root of the time that it takes.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.robust import SPIKE
from nearfit._stats.sampling import MIN_GUESS
from nearfit._stats.scaling import moments
from nearfit.monitor.findings import RANGE, SUSPICIOUS, TAIL, Finding, Tags, alarms_at

_LOW, _HIGH, _LIMIT, _PACE, _SD, _COUNTS = range(6)


@kernel
def _follow(
    values: Floats, slack: Floats, places: Floats, healthy: Floats, state: Floats, out: Floats
) -> None:
    VALUE, PLACE, ORIGIN, JUMP, RATIO = 0, 1, 2, 3, 4
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            x = values[i, j]
            if math.isnan(x):
                continue
            steps = max(abs(places[i] - state[PLACE, j]) / healthy[_PACE, j], 1.0)
            limit = healthy[_LIMIT, j] * (steps if healthy[_COUNTS, j] else math.sqrt(steps))
            ratio = (abs(x - state[VALUE, j]) - 2 * slack[i, j]) / limit
            is_outside = not healthy[_LOW, j] <= x <= healthy[_HIGH, j]
            # It stays on while the tag is outside, and nearer to where it landed than it was.
            is_on = is_outside and (x - state[ORIGIN, j]) / state[JUMP, j] > 1 / 2
            if healthy[_COUNTS, j] or not is_on:
                is_back = not math.isnan(state[JUMP, j])
                is_on = ratio > 1 and (healthy[_COUNTS, j] > 0 or (is_outside and not is_back))
                state[ORIGIN, j] = state[VALUE, j]
                state[JUMP, j] = x - state[VALUE, j] if is_on else math.nan
                state[RATIO, j] = ratio
            if is_on:
                out[0, i, j] = state[RATIO, j]
                out[1, i, j] = x - state[ORIGIN, j]
            state[VALUE, j] = x
            state[PLACE, j] = places[i]


@dataclass(frozen=True)
class JumpTest(State):
    """How far each tag steps."""

    # Its range, the limit on a step, the time that one takes, its sd, and whether it only counts.
    healthy: Annotated[Floats, "6 tags"]

    @property
    def counts(self) -> Bools:
        """Mark the tags that only ever rise, or fall."""
        return np.asarray(self.healthy[_COUNTS] > 0)

    def start(self) -> Floats:
        return np.full((5, self.healthy.shape[1]), np.nan)

    def judge(self, tags: Tags, state: Floats) -> Finding:
        ratios, errors = out = np.zeros((2, *tags.values.shape))
        values = np.ascontiguousarray(tags.values)
        _follow(values, tags.slack, tags.places.copy(), self.healthy, state, out)
        at = np.nonzero(ratios)
        alarms = alarms_at(
            at[0],
            cause=at[1],
            kind=RANGE,
            p_value=SUSPICIOUS * np.minimum(ratios[at], 1e30) ** -TAIL,
            size=errors[at] / self.healthy[_SD, at[1]],
            onset=tags.places[at[0]],
            error=errors[at],
        )
        return Finding(np.where(np.isnan(values).all(axis=1), np.nan, 1.0), alarms)


def fit_jump_test(X: Floats, places: Floats, is_measured: Bools) -> JumpTest:
    """Learn from healthy rows in order."""
    healthy = np.tile([[-np.inf], [np.inf], [np.inf], [1], [1], [0]], X.shape[1])
    for j in np.flatnonzero(is_measured):
        is_known = ~np.isnan(X[:, j])
        x = X[is_known, j]
        steps = np.diff(x)
        signs = np.sign(steps[steps != 0])
        healthy[:, j] = (
            x.min(),
            x.max(),
            SPIKE * np.abs(steps).max(),
            np.ptp(places[is_known]) / steps.size or 1,
            moments(x, np.ones(x.size))[1],
            signs.size >= MIN_GUESS / 2 and abs(signs.sum()) == signs.size,
        )
    return JumpTest(healthy)
