"""Training rows, and one canonical order for them and for their columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import moments

# Speed against memory, in the `scale` suite. Neither changes a result beyond rounding.
BLOCK_ROWS = 1 << 18  # Predicted at a time.
PIECE_ROWS = 2048  # Given to one thread at a time.


@dataclass(frozen=True)
class Training(State):
    """Rows to fit."""

    X: Annotated[Floats, "rows features"]
    y: Annotated[Floats, "rows"]
    weights: Annotated[Floats, "rows"]
    groups: Annotated[Ints, "rows"] | None = None
    # Each row's place in each category, on which its noise may depend.
    levels: Ints | None = field(default=None, kw_only=True)
    # Each row's prediction in a cross-validation, search and all, that the caller has made.
    held_out: Floats | None = field(default=None, kw_only=True)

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
            levels=None if self.levels is None else self.levels[rows],
            held_out=None if self.held_out is None else self.held_out[rows],
        )

    def sample(self, size: int, seed: int = 0) -> Self:
        return self if len(self) <= size else self.take(sample_rows(len(self), size, seed))


def take_rows(table: Floats, rows: Any) -> Floats:
    """Return table[rows], several times more quickly if the rows are short."""
    is_positions = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return table.take(rows, axis=0) if is_positions and table.flags.c_contiguous else table[rows]


@dataclass(frozen=True)
class Origins(State):
    """Where each of the user's rows went."""

    row: Annotated[Ints, "given"]  # Its merged row, or -1 if it has no weight.
    share: Annotated[Floats, "given"]  # Its share of that row's weight.

    def spread(self, values: Floats) -> Floats:
        """Divide the merged rows' values, along the last axis, among the given rows."""
        return values[..., self.row] * self.share


class Prepared(NamedTuple):
    """Rows as a family's three stages take them: in canonical order, with none of weight zero."""

    rows: Training
    origins: Origins | None = None  # Where fitted attributes name the user's rows.
    winsorized: Sequence[float] = ()  # The readings that were taken for typos.


def row_order(data: Training) -> Ints:
    """Return the rows that have weight, sorted, so that their given order cannot matter."""
    present = np.flatnonzero(data.weights)
    X = data.X
    order = present[np.argsort(X[present, 0])]
    if (np.diff(X[order, 0]) == 0).any():
        keys = [data.weights, *([] if data.groups is None else [data.groups]), data.y, *X.T[::-1]]
        keys = keys if data.levels is None else [*data.levels.T, *keys]
        order = present[np.lexsort([key[present] for key in keys])]
    return order


def feature_order(X: Floats, y: Floats, weights: Floats, prune: bool) -> Ints:
    """Order the features by their moments with y, which neither units nor given orders change."""
    center, sd = moments(X, weights)
    y_center, y_sd = moments(y, weights)
    shares = weights / weights.sum()
    target = (y - y_center) / (y_sd or 1)
    keys = np.zeros((4, X.shape[1]))
    for start in range(0, y.size, PIECE_ROWS):
        rows = slice(start, start + PIECE_ROWS)
        z = (X[rows] - center) / np.where(sd > 0, sd, np.inf)
        wy = shares[rows] * target[rows]
        squares = z * z
        keys += [wy @ z, wy @ squares, wy * target[rows] @ z, shares[rows] @ squares**2]
    order = np.lexsort(-np.abs(keys[::-1]).round(7))
    return order[sd[order] > 0] if prune and sd.any() else order
