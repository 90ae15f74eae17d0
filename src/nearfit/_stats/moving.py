"""Exponentially weighted moving averages (Roberts 1959)."""

import math

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.types import Floats

MAX_CHANNELS = 420  # Of a record's history, or one test of tags: the cost is their square a row.


@kernel
def _follow(values: Floats, gains: Floats, state: Floats, out: Floats) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            for k in range(gains.shape[1]):
                if not math.isnan(values[i, j]):
                    state[j, k] += gains[i, k] * (values[i, j] - state[j, k])
                out[i, j, k] = state[j, k]


def moving_averages(values: Floats, steps: Floats, half_lives: Floats, state: Floats) -> Floats:
    """Return exponentially weighted means, (rows, columns, half-lives), and advance the state.

    `steps` is the time since the row before. A missing value leaves its means as they are.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = np.where(half_lives > 0, 1 - np.exp2(-steps[:, None] / half_lives), 1)
    out = np.empty((*values.shape, half_lives.size))
    _follow(np.ascontiguousarray(values), gains, state, out)
    return out


def settled_sd(half_lives: Floats) -> Floats:
    """Return the sd of moving averages of independent values of sd 1."""
    gains = 1 - np.exp2(-1 / np.maximum(half_lives, 1e-9))
    return np.sqrt(gains / (2 - gains))


def moving_mean(values: Floats, size: int) -> Floats:
    """Return the mean of each run of so many values."""
    sums = np.zeros(values.size + 1)
    np.add.accumulate(values, out=sums[1:])
    return (sums[size:] - sums[:-size]) / size
