"""A record without a target: it only knows its rows, and which values still hold."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit.table.dataset import Dataset
from nearfit.timeseries.fitting import as_labelled, row_times
from nearfit.timeseries.history import Position
from nearfit.timeseries.journal import WIDTH
from nearfit.timeseries.kalman import Filters
from nearfit.timeseries.record import Progress
from nearfit.timeseries.sampling import Sampling, learn_sampling


@dataclass(frozen=True)
class Log(State):
    """It has those methods of `RecordModel` that need no fit."""

    sampling: Sampling
    now: Progress

    def is_consistent(self) -> bool:
        now = self.now
        return (
            now.journal.shape[1] == WIDTH and now.position.held.shape[1] == self.sampling.holds.size
        )

    def cold(self) -> Progress:
        return _progress(-math.inf, self.now.position.held * np.nan)

    def advanced(self, progress: Progress) -> "Log":
        return replace(self, now=progress)


def _progress(time: float, held: Floats) -> Progress:
    none = np.empty((0, 0))
    position = Position(time, 0, none, held, np.empty((3, 0)), none)
    return Progress(position, none, Filters.empty(1), np.empty((0, WIDTH)), np.empty((0, 2)))


def fit_log(data: Dataset) -> tuple[Log, Floats]:
    """Learn from rows in time order that each have a value; also return what holds for them."""
    times = row_times(data)
    sampling = learn_sampling(data.inputs, times, times * np.nan, data.time is not None)
    state = np.full((2, sampling.holds.size), np.nan)
    held = data.inputs.data
    if sampling.holds.any():
        held = sampling.held(sampling.numbers(data.inputs), times, -math.inf, state)
        held = as_labelled(held, sampling, data)
    return Log(sampling, _progress(float(times[-1]), state)), held
