"""Which of a table's usable rows are held out together. Each scheme returns a list of `Split`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearfit._stats.folds import FOLDS, Split, forward_splits, random_splits, stretch_splits
from nearfit._stats.sampling import LARGE_SAMPLE, SMALL_SAMPLE, sample_rows
from nearfit._stats.ties import row_keys
from nearfit.table.dataset import Dataset, rows_by_label


def at_random(data: Dataset) -> list[Split]:
    """Split the rows at random. Groups and copies stay together, and order is ignored."""
    rows = np.flatnonzero(data.usable)
    blocks = (row_keys(data.inputs.data, data.y) if data.groups is None else data.groups)[rows]
    if np.unique(blocks).size <= 2 - (data.groups is not None):
        return []
    # Every fold fits each part of `by`, so with more parts than folds, fewer folds are fitted.
    parts = 1 if data.parts is None else len(data.parts.labels)
    splits = random_splits(blocks, FOLDS, min(SMALL_SAMPLE, rows.size * FOLDS / parts))
    return [Split(rows[train], rows[test]) for train, test in splits]


def in_stretches(data: Dataset) -> list[Split]:
    """Leave out consecutive rows of each part, from a sample if the table is long."""
    is_sampled = np.zeros(data.y.size, bool)
    is_sampled[sample_rows(data.y.size, LARGE_SAMPLE)] = True
    return _within_parts(replace(data, weights=data.weights * is_sampled), stretch_splits)


def forward(data: Dataset) -> list[Split]:
    """Test on each part's later rows, and train on its earlier ones."""
    return _within_parts(data, forward_splits)


def _within_parts(data: Dataset, scheme: Callable[[int], list[Split]]) -> list[Split]:
    # Fold k is made of each part's own k-th.
    usable = data.usable
    parts = [rows[usable[rows]] for rows in rows_by_label(data).values()]
    each = [[Split(rows[train], rows[test]) for train, test in scheme(rows.size)] for rows in parts]
    count = max(map(len, each))
    folds = zip(*(splits for splits in each if len(splits) == count), strict=True)
    return [Split(*map(np.concatenate, zip(*fold, strict=True))) for fold in folds]
