"""To how many decimals a value was written. It is known only to half of the last one.

Each row speaks for itself, so that an export with fewer decimals may start anywhere.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints

EXACT = 10  # So many decimals stand for any more.
_SINGLE = 2.0**-23  # The relative error of a number that was once in single precision.
STEPS = np.r_[10.0 ** -np.arange(EXACT), 0]  # By the number of decimals.


@helper
def _own_decimals(x: float) -> int:
    scaled = abs(x)
    for decimals in range(EXACT):
        # Beyond five digits, a near miss could be chance.
        slack = _SINGLE if scaled < 1e5 else _SINGLE**2
        if abs(scaled - np.rint(scaled)) <= slack * scaled:
            return decimals
        scaled *= 10
    return EXACT


@kernel
def _decimals(X: Floats, fewest: Floats, out: Ints) -> None:
    for i in range(X.shape[0]):
        most = 0
        witnesses = 0
        for j in range(X.shape[1]):
            out[i, j] = EXACT
            if fewest[j] < EXACT and X[i, j] != 0 and not math.isnan(X[i, j]):
                own = _own_decimals(X[i, j])
                out[i, j] = max(own, int(fewest[j]))
                most = max(most, own)
                witnesses += 1
        for j in range(X.shape[1] if witnesses > 1 else 0):
            out[i, j] = min(out[i, j], most)


@dataclass(frozen=True)
class Resolution(State):
    """A value is as round as its whole row, or as itself while that is finer than its spread."""

    fewest: Annotated[Floats, "tags"]  # The decimals that show the spread; `EXACT` for no witness.
    trained: Annotated[Floats, "tags"]  # The step of the training rows; NaN if values are exact.

    def decimals(self, X: Floats) -> Ints:
        out = np.empty(X.shape, np.int64)
        _decimals(np.ascontiguousarray(X), self.fewest, out)
        return out

    def slack(self, decimals: Ints) -> Floats:
        """Return how far rounding alone may set a value apart from training's."""
        return np.nan_to_num(np.abs(STEPS[decimals] - self.trained) / 2, copy=False)

    def errors(self, X: Floats) -> Floats:
        """Return the sd that rounding adds to each value, where its whole row is rounder."""
        if np.sum(self.fewest < EXACT) < 2:
            return np.zeros(X.shape)
        added = STEPS[self.decimals(X).max(axis=1), None] ** 2 - self.trained**2
        return np.sqrt(np.fmax(added, 0) / 12) * ((self.fewest < EXACT) & ~np.isnan(X))


def spreads(X: Floats) -> Floats:
    """Return each column's sd, whatever its gaps and its magnitude."""
    extents = np.fmax.reduce(np.abs(X), initial=1e-300)
    is_known = np.isfinite(X)
    counts = np.maximum(is_known.sum(axis=0), 1)
    scaled = X / extents
    scaled -= scaled.sum(axis=0, where=is_known) / counts
    return np.asarray(extents * np.sqrt(np.square(scaled).sum(axis=0, where=is_known) / counts))


def learn_resolution(X: Floats, is_measured: Bools, is_exact: Bools) -> Resolution:
    """Learn from healthy rows. A constant is neither measured nor exact, as labels are."""
    fewest = np.full(X.shape[1], float(EXACT))
    fewest[is_measured] = np.clip(
        np.ceil(-np.log10(2 * spreads(X[:, is_measured]) + 1e-300)), 0, EXACT
    )
    decimals = Resolution(fewest, fewest).decimals(X)
    is_silent = np.isnan(X) | ((X == 0) & is_measured)
    steps = STEPS[np.where(is_silent, 0, decimals).max(axis=0)]
    return Resolution(fewest, np.where(is_exact, np.nan, steps))
