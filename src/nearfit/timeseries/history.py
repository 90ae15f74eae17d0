"""What a record's frozen model may remember: past inputs, and the calendar. Never past targets."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.moving import MAX_CHANNELS, moving_averages
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.seasonal.calendar import calendar_periods, phases
from nearfit.table.frame import Frame
from nearfit.timeseries.filling import Filled, Filler, learn_filler
from nearfit.timeseries.sampling import Sampling

# More averages follow slower processes, and cost their square a row; `records` suite.
HALF_LIVES = 2.0 ** np.arange(7)  # In steps.
_SAME_RECORD = 1.5  # A first row continues the record if its step is within this of the largest.


class InputRows(NamedTuple):
    """Rows in order that each have some input."""

    numbers: Floats  # As `Sampling.numbers` gives them.
    times: Floats  # Without a time column, they count the rows.
    offsets: Floats  # Of the local clock, in days.


@dataclass(frozen=True)
class Position(State):
    """How far along a record one has come."""

    time: float  # Minus infinity before the first row.
    ties: int  # How many rows before the last one had its time.
    means: Annotated[Floats, "channels half_lives"]
    held: Annotated[Floats, "2 columns"]  # The state of `Sampling.held`,
    filling: Annotated[Floats, "3 sources"]  # and that of `Filler.filled`.
    recent: Annotated[Floats, "recent width"]  # A moment, the delayed inputs, and their errors.


class Extended(NamedTuple):
    """Rows with what the model remembers."""

    held: Floats  # The inputs, with their gaps.
    features: Floats  # The same without gaps, and the columns that `History` adds.
    moments: Floats  # In steps.
    steps: Floats  # Since the row before.
    errors: Floats  # Of each channel's value, in its sds.
    spikes: Floats  # The same, for an error that only this row has.
    position: Position
    biases: Floats | float = 0.0  # The same, for a further error that lasts from row to row.


@dataclass(frozen=True)
class History(State):
    """Adds to the inputs: moving averages, delayed inputs, sines and cosines, and the time itself.

    The averages are of the channels, which are the `sources` and then the delayed ones among them.
    """

    sampling: Sampling
    sources: list[int]
    half_lives: Annotated[Floats, "half_lives"]
    cycles: Annotated[Floats, "cycles"]
    end: Position  # Of the training record,
    last: Annotated[Floats, "sources"]  # its last row,
    strides: Annotated[Floats, "sources"]  # and the units in which no step in it was longer than 1.
    filler: Filler | None = None  # Without one, a gap leaves the averages as they are.
    delayed: list[int] = field(default_factory=list)  # Among the sources,
    dead_times: list[int] = field(default_factory=list)  # by so many steps.
    is_local: bool = False  # The cycles follow the local clock, not UTC.
    has_trend: bool = False

    def is_consistent(self) -> bool:
        sizes = {len(self.sources), self.end.filling.shape[1]}
        sizes |= set() if self.filler is None else {self.filler.rhos.size}
        return len(sizes) == 1 and self.fits(self.end) and len(self.delayed) == len(self.dead_times)

    def fits(self, position: Position) -> bool:
        """Say whether a position has this history's shapes."""
        return (
            position.means.shape == (len(self.sources) + len(self.delayed), self.half_lives.size)
            and position.filling.shape[1] == len(self.sources)
            and position.held.shape[1] == self.sampling.holds.size
        )

    def is_continued_by(self, first: Floats) -> bool:
        """Guess, where there is no time column, whether this row came next after training."""
        return bool(
            np.nansum(((first[self.sources] - self.last) / self.strides) ** 2) < _SAME_RECORD**2
        )

    def cold(self) -> Position:
        """Return a position from which the first row fills the memory."""
        end = self.end
        means = end.means[np.r_[: len(self.sources), self.delayed].astype(np.int64)]
        recent = np.empty((0, 1 + 2 * len(self.delayed)))
        return Position(-math.inf, 0, means, end.held * np.nan, 0 * end.filling, recent)

    def extended(self, rows: InputRows, position: Position) -> Extended:
        """Return the rows that follow a position, which is not changed."""
        sampling = self.sampling
        times = np.r_[position.time, rows.times]
        each = np.arange(times.size)
        starts = np.maximum.accumulate(each * np.r_[False, times[1:] != times[:-1]])
        ties = each - starts + position.ties * (starts == 0)
        places = np.minimum(ties, sampling.rows_per_stamp - 1)
        steps = np.maximum(np.diff(times) / sampling.step + np.diff(places), 0)
        moments = rows.times / sampling.step + places[1:]

        after = Position(
            float(times[-1]),
            int(ties[-1]),
            position.means.copy(),
            position.held.copy(),
            position.filling.copy(),
            position.recent,
        )
        held = sampling.held(rows.numbers, rows.times, position.time, after.held)
        values = held[:, self.sources]
        if self.filler is None:
            filled = Filled(values, values, 1.0 * np.isnan(values), *np.zeros((2, *values.shape)))
        else:
            filled = self.filler.filled(values, steps, after.filling)
        delayed, errors, recent = self._delayed(filled, moments, position.recent)
        means = self._averages(filled, delayed, steps, position.filling[2], after.means)
        inputs = held.copy()
        inputs[:, self.sources] = filled.current
        clock = rows.times + places[1:] * sampling.step
        calendar = self.calendar(clock + rows.offsets * self.is_local)
        trend = (clock - self.end.time)[:, None][:, : self.has_trend]
        features = np.hstack([inputs, means.reshape(len(inputs), -1), delayed, calendar, trend])
        errors = np.hstack([filled.errors, errors])
        spikes = np.hstack([filled.spikes, 0 * delayed])
        return Extended(
            held, features, moments, steps, errors, spikes, replace(after, recent=recent)
        )

    def doubting(self, rows: Extended, errors: Floats) -> Extended:
        """Return the rows with their inputs taken to be wrong by this much; NaN if unknown."""
        if self.filler is None or not errors.any():
            return rows
        sizes = np.nan_to_num(np.abs(errors[:, self.sources]) / self.filler.unit, nan=math.sqrt(2))
        sizes = np.minimum(sizes, 2 * np.ptp(self.filler.ranges, axis=0))  # Beyond, it is clipped.
        sizes = np.hstack([sizes, sizes[:, self.delayed]])
        sizes = np.where(sizes > 0, np.maximum(sizes, rows.errors), 0)
        sizes[rows.spikes > 0] = 0  # A spike stays out of the averages.
        return rows._replace(errors=np.where(sizes > 0, 0, rows.errors), biases=sizes)

    def _delayed(
        self, filled: Filled, moments: Floats, recent: Floats
    ) -> tuple[Floats, Floats, Floats]:
        # The delayed inputs, their errors, and the rows that later ones will need.
        count = len(self.delayed)
        values = np.empty((moments.size, count))
        errors = np.empty((moments.size, count))
        if not count or self.filler is None:
            return values, errors, recent
        rows = np.column_stack(
            [moments, filled.lasting[:, self.delayed], filled.errors[:, self.delayed]]
        )
        past = np.vstack([recent, rows])
        known = np.maximum.accumulate(past[:, 0])
        for k, (j, dead_time) in enumerate(zip(self.delayed, self.dead_times, strict=True)):
            nearest = rows_at(known, moments - dead_time)
            kept = self.filler.rhos[j] ** np.abs(moments - dead_time - known[nearest]).round()
            center = self.filler.center[j]
            values[:, k] = center + kept * (past[nearest, 1 + k] - center)
            errors[:, k] = np.sqrt(1 - kept**2 * (1 - past[nearest, 1 + count + k] ** 2))
        first = int(rows_at(known, known[-1] - max(self.dead_times) - 1))
        return values, errors, past[first:][-LARGE_SAMPLE:]

    def _averages(
        self, filled: Filled, delayed: Floats, steps: Floats, doubted: Floats, state: Floats
    ) -> Floats:
        # A spike is left out, and the value after it stands for its time too: in a row of its own.
        values = np.hstack([np.where(filled.doubted > 0, np.nan, filled.lasting), delayed])
        owed = np.vstack([doubted, filled.doubted[:-1]]) * 1.0
        owed[filled.doubted > 0] = 0
        rows = np.flatnonzero(owed.any(axis=1))
        if not rows.size:
            return moving_averages(values, steps, self.half_lives, state)
        extra = np.hstack(
            [np.where(owed[rows] > 0, filled.lasting[rows], np.nan), delayed[rows] * np.nan]
        )
        steps = np.insert(steps, rows, owed[rows].max(axis=1))
        means = moving_averages(
            np.insert(values, rows, extra, axis=0), steps, self.half_lives, state
        )
        return np.delete(means, rows + np.arange(rows.size), axis=0)

    def calendar(self, clock: Floats) -> Floats:
        """Return the cycles' sines, and their cosines."""
        angles = 2 * np.pi * phases(clock[:, None], self.cycles)
        # Rounded, so that one time of day is one value and not a rank for each rounding error.
        return np.hstack([np.sin(angles), np.cos(angles)]).round(6)

    def frame(self, features: Floats, like: Frame) -> Frame:
        """Name the features, given a frame of the inputs."""
        inputs = self.sampling.frame(features[:, : len(like.kinds)], like)
        names = [*(inputs.names or []), *(f"\0history {j}" for j in range(self.width))]
        data = np.hstack([inputs.data, features[:, len(like.kinds) :]])
        return Frame(
            data, names, inputs.kinds + ["number"] * self.width, inputs.labels + [[]] * self.width
        )

    def steady(self, inputs: Frame) -> Frame:
        """Return the rows as if their inputs had long been so, at the end of training on no day."""
        numbers = self.sampling.numbers(inputs)
        now = numbers[:, self.current_columns[: len(self.sources)]]
        now = np.hstack([now, now[:, self.delayed]])
        now = np.where(np.isnan(now), self.end.means[:, -1], now)
        rest = np.zeros((len(inputs), 2 * self.cycles.size + self.has_trend))
        means = np.repeat(now, self.half_lives.size, 1)
        return self.frame(np.hstack([numbers, means, now[:, len(self.sources) :], rest]), inputs)

    @property
    def average_columns(self) -> Ints:
        """The features that are moving averages, shape (channels, half-lives)."""
        shape = len(self.sources) + len(self.delayed), self.half_lives.size
        return self.sampling.holds.size + np.arange(math.prod(shape)).reshape(shape)

    @property
    def current_columns(self) -> Ints:
        """The feature that is each channel's own value."""
        start = self.sampling.holds.size + self.average_columns.size
        return np.r_[self.sources, start : start + len(self.delayed)].astype(np.int64)

    @property
    def width(self) -> int:
        """The number of columns that it adds."""
        return self.average_columns.size + len(self.delayed) + 2 * self.cycles.size + self.has_trend


def rows_at(moments: Floats, wanted: Floats) -> Ints:
    """Return the last row by each wanted moment, to the nearest step, or else the first row."""
    return np.maximum(np.searchsorted(moments, wanted + 0.5) - 1, 0)


def learn_history(sampling: Sampling, rows: InputRows, is_dated: bool) -> History:
    """Return a history with no dead time or trend. Its `end` is cold, but has the last time."""
    held_state = np.full((2, sampling.holds.size), np.nan)
    held = sampling.held(rows.numbers, rows.times, -math.inf, held_state)
    sources = [
        j
        for j, labels in enumerate(sampling.levels)
        if not labels and not np.isnan(held[:, j]).all()
    ][:MAX_CHANNELS]
    values = held[:, sources]
    span = float(np.ptp(rows.times))
    count = min(len(values), span / sampling.step + sampling.rows_per_stamp)
    half_lives = HALF_LIVES[: max(np.searchsorted(HALF_LIVES, count / 20), 1)]
    half_lives = half_lives[:: 1 + (len(sources) * half_lives.size - 1) // MAX_CHANNELS or 1]
    periods = calendar_periods(span) if is_dated else []
    cycles = np.array([p / k for p in periods for k in range(1, 4 if p == 1 else 3)])  # Harmonics.
    cycles = cycles[cycles >= 3 * sampling.step]
    moves = np.nan_to_num(np.diff(values, axis=0))
    sizes = np.sqrt(np.square(moves).sum(axis=0) / max(len(moves), 1))
    sizes = np.where(sizes > 0, sizes, np.inf)
    longest = np.quantile(np.linalg.norm(moves / sizes, axis=1), 0.95) if len(moves) else 1.0
    steps = np.diff(rows.times, prepend=-math.inf) / sampling.step
    filler = learn_filler(values, np.maximum(steps, sampling.rows_per_stamp > 1))
    means = np.tile(filler.center[:, None], half_lives.size)
    end = Position(
        float(rows.times[-1]), 0, means, held_state, np.zeros((3, len(sources))), np.empty((0, 1))
    )
    last = values[-1].copy()
    return History(
        sampling,
        sources,
        half_lives,
        cycles,
        end,
        last,
        sizes * (longest or 1),
        filler,
        is_local=bool(rows.offsets.any()),
    )
