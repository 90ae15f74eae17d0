"""Rows that are not separate evidence, and so must be left out together.

Copies have the same x and y. Replicates have the same x, and equal y only by chance. Held readings
repeat the y before them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.rows import Origins, Training, row_order
from nearfit._stats.sampling import MIN_GUESS, SMALL_SAMPLE

# Up to so many different numbers are the levels of a factor, as the months are, and leaving a whole
# level out says nothing. With more, small tables of readings would pass for designs; with fewer,
# designs for readings (tests/guesses).
FEW_LEVELS = 12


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
    if numbers.max() < FEW_LEVELS:
        return np.ones(y.size, bool)
    one = np.empty(numbers.max() + 1)
    one[numbers] = y
    return np.bincount(numbers, y != one[numbers])[numbers] > 0


def split_replicates(data: Training) -> tuple[Training, Ints]:
    """Undo the merging of replicates, which can be left out one at a time.

    Returns the rows, and the merged row that each came from.
    """
    counts = data.weights * min(SMALL_SAMPLE / data.weights.sum(), 1)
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
    keys = np.sort((points * np.cos(np.arange(points.shape[1]))).sum(axis=1))
    if (keys[1:] - keys[:-1]).all():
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


class Series(NamedTuple):
    """Readings at distinct, sorted x."""

    x: Floats
    y: Floats
    weights: Floats


def merge_ties(x: Floats, y: Floats, weights: Floats) -> Series:
    """Return the distinct values of sorted x, with their mean y and total weight."""
    starts = np.flatnonzero(np.r_[True, x[1:] != x[:-1]])
    if starts.size == x.size:
        return Series(x, y, weights)
    total = np.add.reduceat(weights, starts)
    return Series(x[starts], y[0] + np.add.reduceat(weights * (y - y[0]), starts) / total, total)


def count_copies(points: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the weight of each row and its copies, over its own.

    Rows that all have one y at one x are copies, not replicates: each would give the others away.
    """
    numbers = number_points(points)
    if numbers.max() + 1 == y.size:
        return np.ones(y.size)
    copies = np.bincount(numbers, weights)[numbers] / weights
    return np.where(are_replicates(numbers, y), 1.0, copies)


def held_readings(y: Floats) -> Bools | None:
    """Mark where each run of one value starts, if the runs are a logger's; otherwise return None.

    Unlike those of counts, a rounded curve or true steps, they go up and down, and are regular or
    all different.
    """
    starts = np.r_[True, y[1:] != y[:-1]]
    values = y[starts]
    lengths = np.diff(np.flatnonzero(starts), append=y.size)
    if values.size < MIN_GUESS or 2 * values.size > 1.2 * y.size:
        return None
    is_regular = np.bincount(lengths)[2:].max(initial=0) > 0.6 * values.size
    distinct = np.unique(values).size
    turns = np.diff(np.sign(np.diff(values))) != 0
    is_held = (is_regular and distinct > 4) or distinct > 0.8 * values.size
    return starts if is_held and turns.mean() > 0.2 else None
