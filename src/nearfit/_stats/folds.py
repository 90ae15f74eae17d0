"""Which rows are left out together, and the one loop that leaves them out."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import sample_rows

FOLDS = 5  # More would cost fits, and fewer would bias the error up (Kohavi 1995).
_ENOUGH_BLOCKS = 200  # Rows of one block share their error, so folds go on until there are these.
_REFIT_FOLDS = 5
_ROWS_PER_SCALE = 25
_ENOUGH_REFITTED = 400  # So many errors set a 90% interval's coverage to within 1.5 points.
_MAX_BLOCKS_REFITTED = 2000
_MAX_ROWS_REFITTED = 10_000


class Split(NamedTuple):
    """Rows to train on, and rows to answer."""

    kept: Ints
    held: Ints


def random_splits(blocks: Ints, folds: int, enough: float = math.inf) -> list[Split]:
    """Leave out a fold of whole blocks at a time, until about `enough` rows have been held."""
    dealt = assign_folds(blocks, folds)
    used = np.unique(dealt)
    share = min(max(enough / blocks.size, _ENOUGH_BLOCKS / np.unique(blocks).size), 1)
    used = used[: math.ceil(folds * share) * (used.size > 1)]
    return [Split(np.flatnonzero(dealt != fold), np.flatnonzero(dealt == fold)) for fold in used]


def stretches(n: int, count: int) -> Ints:
    """Number rows in order by the equal stretch that they lie in."""
    return np.arange(n) * min(count, n) // n


def stretch_splits(n: int, folds: int) -> list[Split]:
    """Leave out one stretch of consecutive rows at a time."""
    dealt = stretches(n, folds) if n >= 2 * folds else np.arange(0)
    return [Split(np.flatnonzero(dealt != k), np.flatnonzero(dealt == k)) for k in np.unique(dealt)]


def forward_splits(n: int) -> list[Split]:
    """Hold out each of the last three fifths, and keep only the rows before it."""
    edges = [n * k // 5 for k in range(2, 6)] if n >= 10 else []
    return [Split(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(edges)]


def out_of_fold(answer: Callable[[Ints, Ints], Floats], splits: list[Split]) -> tuple[Ints, Floats]:
    """Return the held rows in order, and answer(kept, held) for them along the last axis."""
    if not splits:
        return np.arange(0), np.empty(0)
    answers = np.concatenate(map_threads(lambda split: answer(*split), splits), axis=-1)
    rows = np.concatenate([split.held for split in splits])
    order = np.argsort(rows, kind="stable")
    return rows[order], answers[..., order]


def refitted_errors(data: Training, fit: Callable[[Training], Any]) -> tuple[Ints, Floats] | None:
    """Return rows and their errors when the whole fit, search and all, is made without them.

    Errors at length scales learned from the same rows flatter them. That is negligible, and the
    result None, with many independent rows or groups for each scale.
    """
    count = np.unique(data.blocks).size
    fewest = _REFIT_FOLDS if data.groups is None else 2
    if not fewest <= count < min(_ROWS_PER_SCALE * (data.X.shape[1] + 2), _MAX_BLOCKS_REFITTED):
        return None
    rows = sample_rows(len(data), _MAX_ROWS_REFITTED)
    data = data.take(rows)

    def errors(kept: Ints, held: Ints) -> Floats:
        return data.y[held] - fit(data.take(kept)).predict(data.X[held])

    held, found = out_of_fold(errors, random_splits(data.blocks, _REFIT_FOLDS, _ENOUGH_REFITTED))
    return (rows[held], found) if held.size else None


def assign_folds(blocks: Ints, folds: int) -> Ints:
    """Deal whole blocks of rows into folds: each run of `folds` blocks has one in each."""
    distinct, numbers = np.unique(blocks, return_inverse=True)
    hands = np.tile(np.arange(folds), (-(-distinct.size // folds), 1))
    return np.random.default_rng(0).permuted(hands, axis=1).ravel()[numbers]
