"""From p-values to flags, and from flags to events."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit.monitor.findings import KINDS, TARGET, Alarms

# In tests of the cause: rows for a tag, and readings for the target.
_JOINED = 12  # Flags at most so far apart are one event. More merges separate faults.
_RECENT = 3  # An event is ongoing if one of so many latest tests flagged it.
KEPT_EVENTS = 200  # A stated limit: the latest so many stay in a model that is updated.

EVENT = np.dtype(
    [
        ("cause", float),
        ("start", float),
        ("end", float),
        ("last", float),  # How many tests of its cause there had been at its end.
        ("total", float),  # Of the sizes that its rows have,
        ("sized", float),  # and their number.
        ("rows", float, (len(KINDS),)),  # By kind.
    ]
)


def discovery_cutoff(small: Floats, tested: int, rate: float) -> float:
    """Return the p-value under which to flag, by Benjamini and Hochberg's (1995) rule.

    Of the `tested` p-values, only the `small` ones under `rate` are needed.
    """
    step = rate / max(tested, 1)
    small = np.sort(small)
    count = small.size
    while (passing := int(np.searchsorted(small, small.dtype.type(step * count)))) < count:
        count = passing
    return step * count


@dataclass(frozen=True)
class EventLog(State):
    """One unit's events, each a run of flags with one cause."""

    packed: Annotated[Floats, "events 12"] = field(default_factory=lambda: np.empty((0, 12)))
    seen: int = 0  # Rows that were tested,
    readings: int = 0  # and those with a reading.

    @property
    def events(self) -> np.ndarray:
        """The events in the order of their ends, with the fields of `EVENT`."""
        return self.packed.view(EVENT)[:, 0]

    @property
    def ongoing(self) -> Bools:
        events = self.events
        tests = np.where(events["cause"] == TARGET, self.readings, self.seen)
        return np.asarray(tests - events["last"] < _RECENT)

    def extended(
        self, alarms: Alarms, places: Floats, is_tested: Bools, is_read: Bools, kept: int
    ) -> "EventLog":
        """Return the log after some more rows in order, with the latest `kept` events."""
        seen = self.seen + np.cumsum(is_tested)
        readings = self.readings + np.cumsum(is_read)
        packed = self.packed
        if alarms.size:
            causes = alarms["cause"]
            parts = [self.events[~np.isin(self.events["cause"], causes)]]
            for cause in np.unique(causes):
                own = alarms[causes == cause]
                own = own[np.argsort(own["row"], kind="stable")]
                new = _singly(own, places, readings if cause == TARGET else seen)
                parts.append(_joined(np.r_[self.events[self.events["cause"] == cause], new]))
            events = np.concatenate(parts)
            events = events[np.lexsort((events["cause"], events["end"]))][-kept:]
            packed = events.view(float).reshape(events.size, -1)
        return EventLog(packed, int(seen[-1]), int(readings[-1]))


def _singly(alarms: Alarms, places: Floats, tests: np.ndarray) -> np.ndarray:
    events = np.zeros(alarms.size, EVENT)
    events["cause"] = alarms["cause"]
    events["end"] = places[alarms["row"]]
    events["start"] = np.fmin(alarms["onset"], events["end"])
    events["last"] = tests[alarms["row"]]
    events["sized"] = np.isfinite(alarms["size"])
    events["total"] = np.where(events["sized"], alarms["size"], 0)
    events["rows"][np.arange(alarms.size), alarms["kind"]] = 1
    return events


def _joined(events: np.ndarray) -> np.ndarray:
    # Of one cause. An event also takes in the earlier ones that its onset reaches back to.
    events = events[np.argsort(events["last"], kind="stable")]
    is_single = events["rows"].sum(axis=1) == 1
    is_near = (np.diff(events["last"]) <= _JOINED) & is_single[1:]
    later_start = np.fmin.accumulate(events["start"][::-1])[::-1]
    overlaps = later_start[1:] <= np.fmax.accumulate(events["end"])[:-1]
    firsts = np.flatnonzero(np.r_[True, ~(is_near | overlaps)])
    joined = events[firsts]
    for name, combine in ("start", np.fmin), ("end", np.fmax), ("last", np.fmax):
        joined[name] = combine.reduceat(events[name], firsts)
    for name in "total", "sized", "rows":
        joined[name] = np.add.reduceat(events[name], firsts)
    return joined


@dataclass(frozen=True)
class Watch(State):
    """What a monitor carries from one call to the next."""

    states: list[Annotated[Floats, "_ _"]]  # Of its tests.
    log: EventLog
