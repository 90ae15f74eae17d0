"""Has a tag been the same, blank or unknown for longer than healthy rows ever were?

Run lengths are taken as geometric, with the rate at which the longest of a tag's N healthy runs, L
rows, is to be expected (Schilling 1990). So a run of k rows has the p-value N^(-(k - 1) / L).
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import FOLDS, stretch_splits
from nearfit.monitor.findings import (
    DEAD,
    FROZEN,
    LABEL,
    SHARED,
    SUSPICIOUS,
    Finding,
    Tags,
    alarms_at,
)
from nearfit.monitor.resolution import EXACT, STEPS

# What a run consists of. A tag may rest at its least or greatest value, as a stopped pump does.
INSIDE, AT_BOUND, BLANK, UNSEEN = range(4)
_RESTS = 2  # Operators end a rest, not chance, so it may be this much longer; `faults` suite.
_KINDS = np.array([FROZEN, FROZEN, DEAD, LABEL])


@kernel
def _count(
    values: Floats, sorts: Ints, places: Floats, state: Floats, lengths: Floats, onsets: Floats
) -> None:
    VALUE, SORT, LENGTH, ONSET = 0, 1, 2, 3
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            sort = sorts[i, j]
            is_same = sort == state[SORT, j] if sort >= BLANK else values[i, j] == state[VALUE, j]
            if not is_same:
                state[LENGTH, j] = 0
                state[ONSET, j] = places[i]
            state[VALUE, j] = values[i, j]
            state[SORT, j] = sort
            state[LENGTH, j] += 1
            lengths[i, j] = state[LENGTH, j]
            onsets[i, j] = state[ONSET, j]


def _runs(values: Floats, sorts: Ints, places: Floats, state: Floats) -> Floats:
    # The length of each cell's run so far, and its onset.
    out = np.empty((2, *values.shape))
    _count(np.ascontiguousarray(values), np.ascontiguousarray(sorts), places.copy(), state, *out)
    return out


def _sorts(values: Floats, bounds: Floats, steps: Floats | float, is_unseen: Bools) -> Ints:
    is_bound = np.minimum(abs(values - bounds[0]), abs(values - bounds[1])) <= 0.501 * steps
    return np.where(np.isnan(values), BLANK, np.where(is_unseen, UNSEEN, 1 * is_bound))


@dataclass(frozen=True)
class RunTest(State):
    """The healthy runs of each tag."""

    bounds: Annotated[Floats, "2 tags"]
    # By the sort of run, and the decimals that the tag is written to. 0 if it is never to happen.
    longest: Annotated[Floats, "tags 4 11"]
    counts: Annotated[Floats, "tags"]
    levels: list[list[float]]  # All the values of a constant, a state or a label; else none.

    def is_consistent(self) -> bool:
        return len(self.levels) == self.counts.size

    def start(self) -> Floats:
        return np.full((4, self.counts.size), np.nan)

    def judge(self, tags: Tags, state: Floats) -> Finding:
        values = tags.values
        is_unseen = np.zeros(values.shape, bool)
        for j, levels in enumerate(self.levels):
            if len(levels) == 1:
                is_unseen[:, j] = abs(values[:, j] - levels[0]) > 1.002 * tags.slack[:, j] + (
                    1e-7 * abs(levels[0])
                )
            elif levels:
                is_unseen[:, j] = ~np.isin(values[:, j], levels)
        sorts = _sorts(values, self.bounds, STEPS[tags.decimals], is_unseen)
        lengths, onsets = _runs(values, sorts, tags.places, state)
        rows, causes = np.nonzero(((lengths > 1) | (sorts == UNSEEN)) & ~tags.is_muted)
        sort = sorts[rows, causes]
        longest = self.longest[causes, sort, tags.decimals[rows, causes]]
        powers = (lengths[rows, causes] - 1) / np.maximum(longest, 1)
        # Each tag and each row is a trial of its own (Bonferroni).
        p_values = SHARED * self.counts.size * self.counts[causes] ** -powers * (longest > 0)
        alarms = alarms_at(
            rows, cause=causes, kind=_KINDS[sort], p_value=p_values, onset=onsets[rows, causes]
        )
        # A tag that never repeated is in doubt at once, unless its value speaks for itself.
        own = values[rows, causes]
        is_stale = (longest == 1) & (self.bounds[0, causes] < own) & (own < self.bounds[1, causes])
        is_tested = (~np.isnan(values)).any(axis=1)
        return Finding(np.where(is_tested, 1.0, np.nan), alarms[is_stale | (p_values < SUSPICIOUS)])


def _longest(column: Floats, is_unseen: Bools, decimals: int) -> tuple[Floats, int]:
    # The longest run of each sort, and the number of runs.
    values = (column if decimals == EXACT else column.round(decimals))[:, None]
    bounds = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    sorts = _sorts(values, bounds, 0.0, is_unseen[:, None])
    lengths = _runs(values, sorts, column, np.full((4, 1), np.nan))[0]
    longest = np.array(
        [lengths.max(initial=sort != UNSEEN, where=sorts == sort) for sort in range(4)]
    )
    longest[AT_BOUND] = _RESTS * longest[:BLANK].max()
    return longest, int(np.sum(lengths == 1))


def fit_run_test(X: Floats, is_discrete: Bools, in_order: bool) -> RunTest:
    """Learn from healthy rows. Unless they are `in_order`, only a new value can be a fault."""
    longest = np.full((X.shape[1], 4, EXACT + 1), math.inf)
    counts = np.ones(X.shape[1])
    levels = []
    for j, column in enumerate(np.array(column) for column in X.T):
        is_unseen = np.zeros(len(X), bool)
        levels.append(np.unique(column[~np.isnan(column)]).tolist() if is_discrete[j] else [])
        arrivals = 0
        for train, test in stretch_splits(len(X)) if len(levels[j]) > 2 else []:
            is_unseen[test] = ~np.isin(column[test], column[train]) & ~np.isnan(column[test])
            arrivals += int(is_unseen[test].any())
        exact, counts[j] = _longest(column, np.zeros_like(is_unseen), EXACT)
        # Labels that keep arriving, as a batch's do, are an open set.
        new = _longest(column, is_unseen, EXACT)[0][UNSEEN] if 2 * arrivals > FOLDS else 0
        longest[j, UNSEEN] = new if in_order or not new else math.inf
        if not in_order:
            continue
        longest[j, :UNSEEN] = exact[:UNSEEN, None]
        for decimals in range(0 if is_discrete[j] else EXACT):
            rounded = _longest(column, np.zeros_like(is_unseen), decimals)[0][:BLANK]
            if (rounded <= exact[:BLANK]).all():
                break
            longest[j, :BLANK, decimals] = np.maximum(rounded, exact[:BLANK])
    bounds = np.stack([np.fmin.reduce(X), np.fmax.reduce(X)])
    return RunTest(bounds, longest, counts, levels)
