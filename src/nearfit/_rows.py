"""Training rows and their columns in one canonical order, and samples and folds of them."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from nearfit._records import Record
from nearfit._typing import Bools, Floats, Ints

FEWEST_SETTINGS = 12  # With no more distinct x than this, leaving a whole x out says nothing.
_MOST_REPLICATES = 2000
_HEAVIEST = 20  # Times the weight that nine rows in ten stay under.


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
class Origins(Record):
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
    present, X = np.flatnonzero(data.weights), data.X
    order = present[np.argsort(X[present, 0])]
    if (np.diff(X[order, 0]) == 0).any():
        keys = [data.weights, *([] if data.groups is None else [data.groups]), data.y, *X.T[::-1]]
        order = present[np.lexsort([key[present] for key in keys])]
    return order


def merge_rows(data: Training) -> tuple[Training, Origins]:
    """Sort the rows, and add up the weights of identical ones in a group.

    Then neither their order nor repeating them can change a fit, and no row has a twin to give
    its y away when it is left out.
    """
    order = row_order(data)
    rows = data.take(order)
    first = np.r_[True, (rows.y[1:] != rows.y[:-1]) | (rows.X[1:] != rows.X[:-1]).any(axis=1)]
    if rows.groups is not None:
        first[1:] |= np.diff(rows.groups) != 0
    row = np.full(len(data), -1)
    row[order] = np.cumsum(first) - 1
    merged = np.bincount(row[order], rows.weights)
    rows = replace(rows if first.all() else rows.take(first), weights=merged)
    return rows, Origins(row, data.weights / merged[row])


def are_replicates(numbers: Ints, y: Floats) -> Bools:
    """Mark the rows at whose x (`numbers`) equal y are chance, and not copies of one reading.

    That holds where other y occur at that x too, and in a design of only a few settings.
    """
    if numbers.max() < FEWEST_SETTINGS:
        return np.ones(y.size, bool)
    one = np.empty(numbers.max() + 1)
    one[numbers] = y
    return np.bincount(numbers, y != one[numbers])[numbers] > 0


def split_replicates(data: Training) -> tuple[Training, Ints]:
    """Undo the merging of replicates, which can be left out one at a time.

    Returns the rows, and the merged row that each came from.
    """
    counts = data.weights * min(_MOST_REPLICATES / data.weights.sum(), 1)
    if data.groups is not None or counts.max() < 2:
        return data, np.arange(len(data))
    numbers = number_points(data.X)
    split = are_replicates(numbers, data.y)
    if counts.sum() < 4 * (numbers.max() + 1):  # Too few to tell a design from a weighted table.
        split &= np.bincount(numbers)[numbers] > 1
    parts = np.where(split, np.maximum(counts + 1e-9, 1), 1).astype(np.int64)
    sources = np.repeat(np.arange(len(data)), parts)
    return replace(data.take(sources), weights=(data.weights / parts)[sources]), sources


def number_points(points: Floats) -> Ints:
    """Number the rows so that identical ones share a number; with no twins, it is their place."""
    if np.diff(np.sort((points * np.cos(np.arange(points.shape[1]))).sum(axis=1))).all():
        return np.arange(len(points))
    if points.shape[1] == 1:
        return np.unique(points[:, 0], return_inverse=True)[1]
    return np.unique(points, axis=0, return_inverse=True)[1].ravel()


def row_keys(table: Floats, y: Floats) -> Ints:
    """Return a hash that copies share, and that ignores units and the order of the columns."""

    def hashed(column: Floats, seed: int) -> Ints:
        distinct, ranks = np.unique(column, return_inverse=True)
        values = np.random.default_rng(seed).integers(1 << 40, size=distinct.size)
        return values[ranks] - values[0]  # So a constant column adds nothing.

    return sum((hashed(column, 0) for column in table.T), hashed(y, 1))


def feature_order(X: Floats, y: Floats, weights: Floats, prune: bool) -> Ints:
    """Order the features by their moments with y, which neither units nor given orders change."""
    (center, spread), (middle, size) = moments(X, weights), moments(y, weights)
    shares, target = weights / weights.sum(), (y - middle) / (size or 1)
    keys = np.zeros((4, X.shape[1]))
    for start in range(0, y.size, 1 << 15):
        rows = slice(start, start + (1 << 15))
        z = (X[rows] - center) / np.where(spread > 0, spread, np.inf)
        pulls, squares = shares[rows] * target[rows], z * z
        keys += [pulls @ z, pulls @ squares, pulls * target[rows] @ z, shares[rows] @ squares**2]
    order = np.lexsort(-np.abs(keys[::-1]).round(7))
    return order[spread[order] > 0] if prune and spread.any() else order


def sample_rows(n: int, most: int, seed: int = 0) -> Ints:
    """Pick up to `most` rows, in order: one from each equal stretch, at a random place in it."""
    if n <= most:
        return np.arange(n)
    edges = np.arange(most + 1) * n // most
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def assign_folds(blocks: Ints, folds: int) -> Ints:
    """Deal whole blocks of rows into folds: each run of `folds` blocks has one in each."""
    distinct, numbers = np.unique(blocks, return_inverse=True)
    hands = np.tile(np.arange(folds), (-(-distinct.size // folds), 1))
    return np.random.default_rng(0).permuted(hands, axis=1).ravel()[numbers]


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean and sd along the first axis; a constant's sd is exactly 0."""
    shares, offsets = weights / weights.sum(), values - values[0]
    unit = np.maximum(np.abs(offsets).max(axis=0), np.finfo(float).tiny)  # Squares stay in range.
    offsets /= unit
    mean = shares @ offsets
    offsets -= mean
    return values[0] + mean * unit, np.sqrt(shares @ np.square(offsets, out=offsets)) * unit


def snapped(values: Floats) -> Floats:
    """Round standardised values to 2^-24, so that a search sees the same bits in any units."""
    return np.round(values * 2.0**24) / 2.0**24


def relative_weights(weights: Floats, capped: bool = False) -> Floats:
    """Return weights of which a usual one is about 1, however large a few others are.

    `capped` ones have mean 1. They are for averages, in which no few rows may outvote the rest.
    """
    if np.ptp(weights) == 0:
        return np.ones(weights.size)
    usual = np.minimum(weights, _HEAVIEST * np.quantile(weights, 0.9, method="lower"))
    return (usual if capped else weights) / usual.mean()
