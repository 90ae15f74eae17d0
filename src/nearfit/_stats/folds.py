"""Fold schemes on arrays, and the one loop that leaves folds out.

A scheme is a function that returns a list of `Split`.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, SMALL_SAMPLE, sample_rows

FOLDS = 5  # More would cost fits, and fewer would bias the error up (Kohavi 1995).
CHEAP_FOLDS = 10  # Where a fold costs little.
ENOUGH_RESIDUALS = 300  # So many set a 90% interval's coverage to within 2 points.
# With fewer rows for each tuned scale, leave-one-out error is optimistic (Cawley and Talbot 2010).
_ROWS_PER_SCALE = 25


class Split(NamedTuple):
    """The positions of the rows to train on, and of those to test on."""

    train: Ints
    test: Ints


def assign_folds(blocks: Ints, folds: int) -> Ints:
    """Deal whole blocks of rows into folds: each run of `folds` blocks has one in each."""
    distinct, numbers = np.unique(blocks, return_inverse=True)
    runs = np.tile(np.arange(folds), (-(-distinct.size // folds), 1))
    return np.random.default_rng(0).permuted(runs, axis=1).ravel()[numbers]


def _leave_out(labels: Ints, chosen: Ints) -> list[Split]:
    return [Split(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in chosen]


def random_splits(blocks: Ints, folds: int = FOLDS, enough: float = math.inf) -> list[Split]:
    """Leave out a fold of whole blocks at a time, until about `enough` rows have been tested."""
    labels = assign_folds(blocks, folds)
    used = np.unique(labels)
    # Rows of one block share their error, so there must be enough blocks too.
    share = min(max(enough / blocks.size, ENOUGH_RESIDUALS / np.unique(blocks).size), 1)
    return _leave_out(labels, used[: math.ceil(folds * share) * (used.size > 1)])


def stretches(n: int, count: int) -> Ints:
    """Number rows in order by the equal stretch that they lie in."""
    return np.arange(n) * min(count, n) // n


def stretch_splits(n: int) -> list[Split]:
    """Leave out one stretch of consecutive rows at a time: blocked cross-validation."""
    return _leave_out(stretches(n, FOLDS), np.arange(FOLDS)) if n >= 2 * FOLDS else []


def forward_splits(n: int) -> list[Split]:
    """Test on each of the last three fifths, and train on the rows before it (Tashman 2000)."""
    edges = [n * k // FOLDS for k in range(2, FOLDS + 1)] if n >= 2 * FOLDS else []
    return [Split(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(edges)]


def out_of_fold(answer: Callable[[Ints, Ints], Floats], splits: list[Split]) -> tuple[Ints, Floats]:
    """Return the test rows in order, and answer(train, test) for them along the last axis."""
    if not splits:
        return np.arange(0), np.empty(0)
    answers = np.concatenate(map_threads(lambda split: answer(*split), splits), axis=-1)
    rows = np.concatenate([split.test for split in splits])
    order = np.argsort(rows, kind="stable")
    return rows[order], answers[..., order]


def nested_residuals(data: Training, fit: Callable[[Training], Any]) -> tuple[Ints, Floats] | None:
    """Return rows and their residuals when `fit`, search and all, is made without them.

    That is nested cross-validation. The result is None if there are so many independent rows or
    groups for each tuned scale that it is not needed.
    """
    count = np.unique(data.blocks).size
    fewest = FOLDS if data.groups is None else 2
    if not fewest <= count < min(_ROWS_PER_SCALE * (data.X.shape[1] + 2), SMALL_SAMPLE):
        return None
    if data.held_out is not None:
        return np.arange(len(data)), data.y - data.held_out
    sample = sample_rows(len(data), LARGE_SAMPLE)
    data = data.take(sample)
    rows, residuals = out_of_fold(
        lambda train, test: data.y[test] - fit(data.take(train)).predict(data.X[test]),
        random_splits(data.blocks, FOLDS, ENOUGH_RESIDUALS),
    )
    return (sample[rows], residuals) if rows.size else None
