"""A remainder that remembers: an Ornstein-Uhlenbeck process plus white noise, at any times.

The Kalman filter gives its likelihood, and the smoother of Rauch, Tung and Striebel (1965) its
expected value where a reading is missing.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE

# Finer grids cost time in proportion.
_RHOS = 1 - np.geomspace(0.7, 0.002, 11)
_SHARES = 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.999
_PENALTY = 3.0  # The deviance that a memory must save. Lower finds more, true and false.


class Memory(NamedTuple):
    """The process's correlation after one step, and its share of the variance."""

    rho: float
    share: float
    deviance: float  # For each row, at the best variance.

    def expected(self, steps: Floats, values: Floats, weights: Floats) -> Floats:
        """Return the process at each row, given all rows with weight."""
        if not self.share:
            return np.zeros(steps.size)
        state = np.empty((3, steps.size))
        kept = self.rho ** np.diff(steps, prepend=-np.inf)
        _filter(kept, values, weights, self.share, state)
        _smooth(kept, state)
        return state[0]


def fit_memory(steps: Floats, values: Floats, weights: Floats) -> Memory:
    """Maximise the likelihood of the latest rows that have weight."""
    rows = np.flatnonzero(weights)[-LARGE_SAMPLE:]
    gaps = np.diff(steps[rows], prepend=-np.inf)
    values, weights = values[rows], weights[rows]
    state = np.empty((3, rows.size))
    kept = {rho: rho**gaps for rho in _RHOS}

    def memory(rho: float, share: float) -> Memory:
        squares, logs = _filter(kept[rho], values, weights, share, state)
        deviance = (
            math.log(squares / rows.size + 1e-300) + (logs + _PENALTY * bool(share)) / rows.size
        )
        return Memory(rho, share, deviance)

    choices = [(_RHOS[0], 0.0), *product(_RHOS, _SHARES)]
    return min((memory(*choice) for choice in choices), key=lambda one: one.deviance)


@kernel
def _filter(
    kept: Floats, values: Floats, weights: Floats, share: float, state: Floats
) -> tuple[float, float]:
    # Leaves each row's mean and variance, and the variance before its reading, in `state`.
    mean = variance = squares = logs = 0.0
    for i in range(values.size):
        mean = kept[i] * mean
        variance = kept[i] ** 2 * variance + share * (1 - kept[i] ** 2)
        state[2, i] = variance
        if weights[i] > 0:
            total = variance + (1 - share) / weights[i]
            error = values[i] - mean
            squares += error * error / total
            logs += math.log(total * weights[i])
            mean += variance / total * error
            variance -= variance * variance / total
        state[0, i] = mean
        state[1, i] = variance
    return squares, logs


@kernel
def _smooth(kept: Floats, state: Floats) -> None:
    for i in range(kept.size - 2, -1, -1):
        gain = state[1, i] * kept[i + 1] / state[2, i + 1]
        state[0, i] += gain * (state[0, i + 1] - kept[i + 1] * state[0, i])
