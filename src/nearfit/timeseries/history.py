"""What a record's model may remember: past inputs, and the calendar. Never past targets."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.moving import MAX_CHANNELS, moving_averages
from nearfit.table.frame import Frame

# More averages follow slower processes, and cost their square a row; `records` suite.
_HALF_LIVES = 2.0 ** np.arange(7)  # In usual steps between rows.
_CYCLES = 1, 1 / 2, 1 / 3, 7, 7 / 2, 365.25, 365.25 / 2  # In days: three periods, and harmonics.
_SAME_RECORD = 1.5  # A first row continues the record if its step is within this of the largest.


@dataclass(frozen=True)
class Position(State):
    """How far along a record one has come."""

    time: float  # NaN without a time column.
    means: Annotated[Floats, "sources half_lives"]


@dataclass(frozen=True)
class History(State):
    """Adds to a record's inputs their moving averages, and then sines and cosines of the time."""

    sources: list[int]
    half_lives: Annotated[Floats, "half_lives"]
    step: float  # The usual time between rows.
    cycles: Annotated[Floats, "cycles"]
    end: Position  # Of the training record,
    last: Annotated[Floats, "sources"]  # its last row,
    strides: Annotated[Floats, "sources"]  # and the units in which no step in it was longer than 1.

    def is_consistent(self) -> bool:
        return self.end.means.shape == (len(self.sources), self.half_lives.size)

    def start(self, inputs: Frame, times: Floats) -> Position | None:
        """Return the training record's end, if these rows follow it."""
        if not math.isnan(self.end.time):
            follows = 0 <= (times[0] - self.end.time) / self.step < self.half_lives.max(initial=1)
        else:
            moves = (inputs.data[0, self.sources] - self.last) / self.strides
            follows = np.nansum(moves**2) < _SAME_RECORD**2
        return self.end if follows else None

    def cold(self) -> Position:
        """Return a position from which the first row fills the memory."""
        return Position(-math.inf, self.end.means)

    def steps(self, times: Floats, position: Position) -> tuple[Floats, float]:
        """Return the time since the row before, in usual steps, and the last time that is known."""
        known = np.r_[position.time, times]
        known = known[np.maximum.accumulate(np.arange(known.size) * ~np.isnan(known))]
        with np.errstate(invalid="ignore"):
            steps = np.where(np.isnan(times), 1, np.diff(known) / self.step)
        steps[0] = math.inf if position.time == -math.inf else steps[0]
        steps = np.where(steps >= 0, steps, math.inf)  # After a step back, it starts afresh.
        return steps, float(known[-1]) if np.isfinite(known[-1]) else math.nan

    def extended(self, inputs: Frame, times: Floats, position: Position) -> tuple[Frame, Position]:
        """Return the next rows with what the model remembers, and the position after them."""
        steps, time = self.steps(times, position)
        state = position.means.copy()
        means = moving_averages(inputs.data[:, self.sources], steps, self.half_lives, state)
        angles = 2 * np.pi * (times[:, None] % self.cycles) / self.cycles
        # Rounded, so that one time of day is one value and not a rank for each rounding error.
        calendar = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])).round(6)
        return _joined(inputs, means.reshape(len(inputs), -1), calendar), Position(time, state)

    def steady(self, inputs: Frame) -> Frame:
        """Return the rows as if their inputs had long been so, at no time in particular."""
        now = inputs.data[:, self.sources]
        means = np.repeat(
            np.where(np.isnan(now), self.end.means[:, -1], now), self.half_lives.size, 1
        )
        return _joined(inputs, means, np.zeros((len(inputs), 2 * self.cycles.size)))

    @property
    def averages(self) -> int:
        """The number of moving averages."""
        return len(self.sources) * self.half_lives.size

    @property
    def width(self) -> int:
        """The number of columns that it adds."""
        return self.averages + 2 * self.cycles.size


def _joined(inputs: Frame, *parts: Floats) -> Frame:
    count = sum(part.shape[1] for part in parts)
    names = [*(inputs.names or []), *(f"\0history {j}" for j in range(count))]
    data = np.hstack([inputs.data, *parts])
    return Frame(data, names, inputs.kinds + ["number"] * count, inputs.labels + [[]] * count)


def learn_history(inputs: Frame, times: Floats, is_dated: bool) -> tuple[History, Frame]:
    """Return the history of a record in time order, and its extended rows."""
    sources = [
        j
        for j, kind in enumerate(inputs.kinds)
        if kind != "category" and not np.isnan(inputs.data[:, j]).all()
    ][:MAX_CHANNELS]
    values = inputs.data[:, sources]
    gaps = np.diff(times[~np.isnan(times)])
    step = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
    half_lives = _HALF_LIVES[: max(np.searchsorted(_HALF_LIVES, len(inputs) / 20), 1)]
    half_lives = half_lives[:: 1 + (len(sources) * half_lives.size - 1) // MAX_CHANNELS or 1]
    wholes = np.array([1 if c <= 1 else 7 if c <= 7 else 365.25 for c in _CYCLES])
    cycles = np.array(_CYCLES, float)
    cycles = cycles[is_dated & (gaps.sum() >= 2 * wholes) & (cycles >= 3 * step)]
    moves = np.nan_to_num(np.diff(values, axis=0))
    sizes = np.sqrt(np.square(moves).sum(axis=0) / max(len(moves), 1))
    sizes = np.where(sizes > 0, sizes, np.inf)
    longest = np.quantile(np.linalg.norm(moves / sizes, axis=1), 0.95) if len(moves) else 1.0
    means = np.tile(np.nanmedian(values, axis=0)[:, None], half_lives.size)
    history = History(
        sources,
        half_lives,
        step,
        cycles,
        Position(0, means),
        values[-1].copy(),
        sizes * (longest or 1),
    )
    extended, end = history.extended(inputs, times, history.cold())
    return replace(history, end=end), extended
