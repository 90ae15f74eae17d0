"""Training rows and their columns in one canonical order, and samples and folds of them."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import moments


@dataclass(frozen=True)
class Training:
    """Rows to fit."""

    X: Floats
    y: Floats
    weights: Floats
    groups: Ints | None = None

    def __len__(self) -> int:
        return self.y.size

    @property
    def blocks(self) -> Ints:
        """Labels that are equal for rows that must be left out together."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def take(self, rows: Any) -> Self:
        """Return the rows that a mask, a slice or positions select."""
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self,
            X=take_rows(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows],
            groups=groups,
        )

    def sample(self, most: int, seed: int = 0) -> Self:
        return self.take(sample_rows(len(self), most, seed))


def take_rows(table: Floats, rows: Any) -> Floats:
    """Return table[rows], several times more quickly if the rows are short."""
    is_positions = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return table.take(rows, axis=0) if is_positions and table.flags.c_contiguous else table[rows]


@dataclass
class Origins(State):
    """Where each of the user's rows went."""

    row: Annotated[Ints, "given"]  # Its merged row, or -1 if it has no weight.
    share: Annotated[Floats, "given"]  # Its share of that row's weight.

    def spread(self, values: Floats) -> Floats:
        """Divide the merged rows' values, along the last axis, among the given rows."""
        return values[..., self.row] * self.share

    def given(self, chosen: np.ndarray) -> Ints:
        """Return the given rows whose merged row is chosen by this mask."""
        return np.flatnonzero(chosen[self.row] & (self.row >= 0))


def row_order(data: Training) -> Ints:
    """Return the rows that have weight, sorted, so that their given order cannot matter."""
    present = np.flatnonzero(data.weights)
    X = data.X
    order = present[np.argsort(X[present, 0])]
    if (np.diff(X[order, 0]) == 0).any():
        keys = [data.weights, *([] if data.groups is None else [data.groups]), data.y, *X.T[::-1]]
        order = present[np.lexsort([key[present] for key in keys])]
    return order


def feature_order(X: Floats, y: Floats, weights: Floats, prune: bool) -> Ints:
    """Order the features by their moments with y, which neither units nor given orders change."""
    center, spread = moments(X, weights)
    middle, size = moments(y, weights)
    shares = weights / weights.sum()
    target = (y - middle) / (size or 1)
    keys = np.zeros((4, X.shape[1]))
    for start in range(0, y.size, 1 << 15):
        rows = slice(start, start + (1 << 15))
        z = (X[rows] - center) / np.where(spread > 0, spread, np.inf)
        pulls = shares[rows] * target[rows]
        squares = z * z
        keys += [pulls @ z, pulls @ squares, pulls * target[rows] @ z, shares[rows] @ squares**2]
    order = np.lexsort(-np.abs(keys[::-1]).round(7))
    return order[spread[order] > 0] if prune and spread.any() else order
