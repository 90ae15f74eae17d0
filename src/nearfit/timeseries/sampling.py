"""When a record's columns are logged, and how long each value holds (a zero-order hold)."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.table.frame import Frame, LabelCoding

# Rows within this share of a step are one scan of the tags. More would join a reading to inputs
# that came well after it; tests/timeseries has scans that it leads and that it ends.
_SCAN = 0.1


@dataclass(frozen=True)
class Sampling(State):
    """A record's rhythm. Durations are in the time's own unit, or without one in rows."""

    levels: list[list[str]]  # Each column's labels; none for numbers.
    step: float  # The usual time between values of the quickest input.
    rows_per_stamp: int  # Rows that share a timestamp are taken to be a step apart.
    holds: Annotated[Floats, "columns"]  # How long a value stands for the blanks after it,
    outage: float = math.inf  # unless the record itself breaks off for longer than this.
    reach: float = 0.0  # A row without inputs takes those of a row less than this before it,
    lead: float = 0.0  # or up to this after it.

    def is_consistent(self) -> bool:
        return len(self.levels) == self.holds.size and self.step > 0

    @derived
    def _coding(self) -> LabelCoding:
        return LabelCoding(self.levels)

    def numbers(self, inputs: Frame) -> Floats:
        """Return the cells, with a label as its place in `levels` and any blank as NaN."""
        return self._coding.numbers(inputs)

    def frame(self, numbers: Floats, like: Frame) -> Frame:
        """Undo `numbers`."""
        data = numbers.copy()
        labels = list(like.labels)
        for j in self._coding.lookups:
            labels[j] = [*self.levels[j], "", "\0unseen"]
            data[:, j] = np.nan_to_num(data[:, j], nan=-2) % len(labels[j])
        return replace(like, data=data, labels=labels)

    def held(self, numbers: Floats, times: Floats, before: float, state: Floats) -> Floats:
        """Fill blanks with values that still hold. `state` has the last ones, and their times."""
        columns = np.flatnonzero(self.holds)
        if not (columns.size and times.size):
            return numbers
        values = np.vstack([state[0, columns], numbers[:, columns]])
        logged = np.vstack([state[1, columns], np.tile(times[:, None], columns.size)])
        is_last = ~np.isnan(values)
        is_last[1:] |= (np.diff(times, prepend=before) > self.outage)[:, None]
        last = np.maximum.accumulate(np.arange(len(values))[:, None] * is_last)[1:]
        values = np.take_along_axis(values, last, 0)
        logged = np.take_along_axis(logged, last, 0)
        state[:, columns] = values[-1], logged[-1]
        numbers = numbers.copy()
        numbers[:, columns] = np.where(
            times[:, None] - logged <= self.holds[columns], values, np.nan
        )
        return numbers

    def parents(self, times: Floats, input_times: Floats, visible: Ints | int) -> Ints:
        """Return, for rows without inputs, which of the first `visible` input rows has theirs.

        That is an as-of join; -1 stands for none.
        """
        places = np.minimum(np.searchsorted(input_times, times + self.lead, "right"), visible) - 1
        ages = times - np.append(input_times, -math.inf)[places]
        is_due = (self.lead > 0) & (ages > 0) & (places == visible - 1)  # Its scan is yet to come.
        return np.where((ages < self.reach) & ~is_due, places, -1)


def learn_sampling(inputs: Frame, times: Floats, y: Floats, is_timed: bool) -> Sampling:
    """Learn from rows in order, of which some have an input."""
    levels = [[label for label in labels if label] for labels in inputs.labels]
    sampling = Sampling(levels, 1.0, 1, np.zeros(len(levels)))
    numbers = sampling.numbers(inputs)
    known = ~np.isnan(numbers)
    has_inputs = np.any(known, axis=1)
    stamps, counts = np.unique(times[known[:, known.sum(axis=0).argmax()]], return_counts=True)
    rows_per_stamp = int(np.median(counts))
    interval = float(np.median(np.diff(stamps))) if stamps.size > 1 and is_timed else 1.0
    input_times = times[has_inputs]
    waits = np.append(input_times, math.inf)[np.searchsorted(input_times, times)] - times
    waits = waits[~np.isnan(y) & ~has_inputs]
    leads = waits.size > 0 and is_timed and 0 < np.median(waits) < _SCAN * interval
    sampling = replace(
        sampling,
        step=interval / rows_per_stamp,
        rows_per_stamp=rows_per_stamp,
        outage=2 * float(np.diff(input_times).max(initial=interval)),
        reach=interval * (1 - _SCAN) * is_timed,
        lead=interval * _SCAN * leads,
    )
    holds = np.zeros(len(levels))
    # A tag that is there most of the time has gaps. One that is mostly blank may be logged so.
    for j in np.flatnonzero((known.sum(axis=0) > 1) & (known[has_inputs].mean(axis=0) < 2 / 3)):
        if _is_better_held(numbers[:, j], y, bool(levels[j]), has_inputs, sampling.lead > 0):
            holds[j] = _longest_hold(numbers[known[:, j], j], times[known[:, j]])
    return replace(sampling, holds=holds, reach=max(sampling.reach, float(holds.min())))


def _is_better_held(
    values: Floats, y: Floats, is_label: bool, has_inputs: Bools, leads: bool
) -> bool:
    # Compare the share of y that it explains, held or with its blanks at the mean.
    readings = np.flatnonzero(~np.isnan(y))
    # The readings meet no value unless it holds, or there are none to tell.
    if leads or 2 * has_inputs[readings].sum() < max(readings.size, 1):
        return True
    last = np.maximum.accumulate(np.arange(values.size) * ~np.isnan(values))
    centered = y[readings] - y[readings].mean()
    centered /= np.abs(centered).max() or 1

    def explained(x: Floats) -> float:
        rest = centered[~np.isnan(x)]
        x = x[~np.isnan(x)]
        if is_label:
            codes = x.astype(np.int64)
            return float(np.sum(np.bincount(codes, rest) ** 2 / np.maximum(np.bincount(codes), 1)))
        x = x - x.mean() if x.size else x
        return float((x @ rest) ** 2 / (x @ x or 1))

    return explained(values[last][readings]) >= explained(values[readings])


def _longest_hold(values: Floats, times: Floats) -> float:
    # Values that recur, but never twice in a row, are logged on change: silence means no change.
    if np.unique(values).size < values.size and np.diff(values).all():
        return math.inf
    return 2 * float(np.quantile(np.diff(times), 0.99))
