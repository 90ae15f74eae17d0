"""A check of new rows, a block at a time: p-values first, and then flags and events."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, listing
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.monitor.inputs import fit_drift, normal_scores
from nearfit.table.dataset import Dataset
from nearfit.table.values import as_times
from nearfit.workbench.holdout import Assessment, Score, assess
from nearfit.workbench.parts import GroupModel, Stream, split

_OTHER_TESTS = 4  # The inputs and the drift each get this much less of the level than the reading,
_SUSPICIOUS = 1e-3  # and count only below this, where their modelled tails begin.
_JOINED = 12  # Flags with one cause, and at most so many rows apart, are one event.
_CLOSELY = 0.2  # In sds: the error of a stand-in, which then adds 4% of its effect's variance.
_MAX_EVENTS = 10_000
_MAX_ROWS_DRAWN = 4000


@dataclass(frozen=True)
class Suspicions:
    """For each row of a block: where it is, how unlikely, and why."""

    found: Assessment
    rows: Ints
    places: Floats  # The time, or else the row's number.
    p_values: Floats  # NaN if the row was not checked.
    causes: Ints  # Among the predictors; one more stands for the target.
    sizes: Floats  # In sds.
    onsets: Floats  # The place at which a lasting shift began.
    alone: Bools  # Nothing but the row's own reading speaks against it.


@dataclass
class Event:
    """A run of flagged rows."""

    start: float
    end: float
    last: int  # How many rows had been seen at its end.
    votes: Floats  # Its flagged rows, by cause,
    sizes: Floats  # and their summed sizes.


@dataclass
class Check:
    """Call `judge` for each block, then `flag` for each again, in the same order."""

    groups: list[GroupModel]
    names: list[str]  # The predictors, and last the target.
    level: float = 0.95
    threshold: float | None = None
    is_dated: bool = False
    muted: list[int] = field(default_factory=list)  # The predictors that are all gaps on purpose.
    notes: list[str] = field(default_factory=list)
    checked: int = 0
    flagged: int = 0
    events: list[Event] = field(default_factory=list)
    stream: Stream = field(default_factory=Stream)

    def __post_init__(self) -> None:
        self._states: dict[str, tuple[Any, Floats]] = {}
        self._small: tuple[list[Floats], list[Floats]] = [], []  # Of all rows; of those alone.
        self._scores: list[list[Any]] = []
        self._drawn: list[Floats] = []
        self._seen = 0
        self._total = 0

    def judge(self, data: Dataset) -> Suspicions:
        """Give each row the least of its p-values: of the reading, a drift, and the inputs."""
        found = assess(self.groups, self._with_stand_ins(data), self.level, stream=self.stream)
        is_included = data.weights > 0
        timed = data.times is not None and not np.isnan(data.times).all()
        places = np.asarray(data.times if timed else data.rows, float)
        p_values = np.where(is_included, found.p_values, np.nan)
        onsets = places.copy()
        sizes = normal_scores(data.y - found.predicted, p_values)
        causes = np.full(places.size, len(self.names) - 1)
        alone = np.ones(places.size, bool)
        for group, rows in split(self.groups, data):
            rows = rows[is_included[rows]]
            drift = group.drift or fit_drift(None)
            if not rows.size:
                continue
            start = group.monitor and group.monitor.start(), drift.start()
            inputs, readings = self._states.setdefault(group.label, start)
            lasting, began = drift.judge(sizes[rows], places[rows], readings)
            rows_drifting = _lower(p_values, rows, lasting)
            alone[rows] = _OTHER_TESTS * lasting >= _SUSPICIOUS
            onsets[rows[rows_drifting]] = np.fmin(began, places[rows])[rows_drifting]
            if group.monitor is not None:
                odd, blamed, size = group.monitor.judge(data.inputs.take(rows), inputs)
                unread = np.isnan(p_values[rows]) & ~np.isnan(found.predicted[rows])
                p_values[rows[unread]] = 1
                _lower(p_values, rows, odd)
                own = _OTHER_TESTS * odd < _SUSPICIOUS  # A wrong input also spoils the reading.
                causes[rows[own]] = blamed[own]
                sizes[rows[own]] = size[own]
                alone[rows[own]] = False
        self.checked += int(np.count_nonzero(~np.isnan(p_values)))
        self._total += places.size
        if (score := found.score("")).rmse is not None:
            y = data.y[found.answered]
            self._scores.append([y.size, score.rmse, score.mae, score.coverage, y.mean(), y.std()])
        for pool, some in zip(self._small, (p_values, p_values[alone]), strict=True):
            pool.append(some[some < 1 - self.level].astype(np.float32))
        return Suspicions(found, data.rows, places, p_values, causes, sizes, onsets, alone)

    def _with_stand_ins(self, data: Dataset) -> Dataset:
        # A record's model remembers its inputs, so a muted one cannot just be a gap. The others
        # stand in for it where they follow it closely; otherwise no reading can be judged.
        if not self.muted or data.times is None:
            return data
        X = data.inputs.data.copy()
        y = data.y.copy()
        for group, rows in split(self.groups, data):
            monitor = group.monitor
            is_known = False
            if monitor is not None and set(self.muted) < set(monitor.columns):
                lost = np.isin(monitor.columns, self.muted)
                values, sds = monitor.agreement.expected(X[rows][:, monitor.columns], lost)
                X[np.ix_(rows, np.array(monitor.columns)[lost])] = values
                is_known = sds.max() < _CLOSELY
            if not is_known:
                y[rows] = np.nan
                names = listing([self.names[j] for j in self.muted])
                self.notes = [f"No other input follows {names}, so only the inputs are checked."]
        return replace(data, inputs=replace(data.inputs, data=X), y=y)

    @cached_property
    def _cutoffs(self) -> list[float]:
        # Benjamini and Hochberg's rule, at the share of the level that the reading has. The rows
        # of a lasting fault are one discovery, and must not lower the bar for lone readings.
        if self.threshold is not None:
            return [self.threshold] * 2
        step = (1 - self.level) / (1 + 2 / _OTHER_TESTS) / max(self.checked, 1)
        cutoffs = []
        for pool in self._small:
            small = np.sort(np.concatenate(pool))
            count = small.size
            while (passing := int(np.searchsorted(small, np.float32(step * count)))) < count:
                count = passing
            cutoffs.append(step * count)
        return cutoffs

    def flag(self, block: Suspicions) -> pd.DataFrame:
        """Return the block's predicted, p_value, flagged and cause, and add to the events."""
        flags = block.p_values < np.take(self._cutoffs, block.alone)
        self._add_events(block, flags)
        shown = (self._seen + np.arange(flags.size)) % (1 + self._total // _MAX_ROWS_DRAWN) == 0
        shown |= flags & ~np.r_[False, flags[:-1]] & (len(self.events) < _MAX_ROWS_DRAWN / 4)
        own = block.found
        self._drawn.append(
            np.stack(
                [block.places, flags, own.y, own.predicted, own.lower, own.upper, own.p_values]
            )[:, shown]
        )
        self._seen = self._seen + flags.size
        self.flagged = self.flagged + int(flags.sum())
        causes = np.array([*self.names, None], object)[np.where(flags, block.causes, -1)]
        columns = {"predicted": own.predicted, "p_value": block.p_values, "flagged": flags}
        return pd.DataFrame(columns | {"cause": pd.array(causes, "string")})

    def _add_events(self, block: Suspicions, flags: Bools) -> None:
        order = np.argsort(block.places, kind="stable")
        at = np.flatnonzero(flags[order])
        for run in np.split(at, 1 + np.flatnonzero(np.diff(at) > _JOINED)) if at.size else []:
            rows = order[run]
            count = len(self.names)
            votes = np.bincount(block.causes[rows], minlength=count)
            sizes = np.bincount(block.causes[rows], np.nan_to_num(block.sizes[rows]), count)
            start = np.nanmin(block.onsets[rows])
            end = np.nanmax(block.places[rows])
            new = Event(float(start), float(end), self._seen + int(run[-1]), votes, sizes)
            while self.events and (
                self._seen + run[0] - self.events[-1].last <= _JOINED
                or self.events[-1].start <= new.start <= self.events[-1].end
                or new.start <= self.events[-1].start <= new.end
                or len(self.events) >= _MAX_EVENTS
            ):
                old = self.events.pop()
                joined: Any = {"votes": old.votes + new.votes, "sizes": old.sizes + new.sizes}
                new = replace(new, start=min(old.start, new.start), **joined)
            self.events.append(new)

    def shown(self, places: Any) -> np.ndarray:
        """Return places as dates, or as numbers."""
        places = np.asarray(places, float)
        if self.is_dated:
            return as_times(places, "date").astype("M8[ms]")
        return places.astype(np.int64) if (places % 1 == 0).all() else places

    def event_table(self) -> pd.DataFrame:
        """Return each event's start, end, flagged rows, main cause, and that one's size in sds."""
        causes = [int(event.votes.argmax()) for event in self.events]
        pairs = list(zip(self.events, causes, strict=True))
        return pd.DataFrame(
            {
                "start": self.shown([event.start for event in self.events]),
                "end": self.shown([event.end for event in self.events]),
                "rows": [int(event.votes.sum()) for event in self.events],
                "cause": [self.names[cause] for cause in causes],
                "size": [round(event.sizes[j] / event.votes[j], 1) for event, j in pairs],
            }
        )

    def blame(self) -> pd.Series:
        """Return the flagged rows of each cause, the most first."""
        votes = pd.Series(
            sum((e.votes for e in self.events), np.zeros(len(self.names), int)), self.names
        )
        return votes[votes > 0].sort_values(ascending=False, kind="stable")

    def sample(self) -> tuple[Floats, Bools, Assessment]:
        """Return the places, flags and answers of enough rows to draw."""
        places, flags, *found = np.hstack(self._drawn)
        return places, flags > 0, Assessment(*found)

    def score(self, method: str) -> Score:
        """Return the errors over all blocks."""
        if not self._scores:
            return Score(method)
        sizes, rmses, maes, covered, means, sds = np.array(self._scores).T
        rmse = float(np.sqrt(np.average(rmses**2, weights=sizes)))
        shares = sizes / sizes.sum()
        variance = float(shares @ (sds**2 + (means - shares @ means) ** 2))
        r2 = 1 - rmse**2 / variance if variance else None
        return Score(method, rmse, float(shares @ maes), r2, float(shares @ covered))

    def verdict(self) -> str:
        """Say in a sentence what was found."""
        text = (
            f"Flagged {self.flagged:,} of {counted(self.checked, 'reading')} of {self.names[-1]!r}"
        )
        if not self.flagged:
            return f"{text}: all is as it was in training."
        events = counted(len(self.events), "event")
        cause = self.blame().index[0]
        why = (
            "the reading does not fit its inputs"
            if cause == self.names[-1]
            else f"{cause!r} is unlike the training rows"
        )
        return f"{text}, in {events}. Most often, {why}."


def _lower(p_values: Floats, rows: Ints, others: Floats) -> Bools:
    others = _OTHER_TESTS * others
    lower = (others < _SUSPICIOUS) & (others < p_values[rows])
    p_values[rows[lower]] = others[lower]
    return lower
