"""From p-values to flags, and from flags to events."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit.monitor.findings import Finding

_JOINED = 12  # Flags at most so many rows apart are one event. More merges separate faults.
_MAX_EVENTS = 10_000  # Bounds memory; the last one then takes all further flags.
KEPT_EVENTS = 200  # A stated limit: the latest so many stay in a model that is updated.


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


class Event(NamedTuple):
    """A run of flagged rows."""

    start: float
    end: float
    last: int  # How many rows had been seen at its end.
    votes: Floats  # Its flagged rows, by cause,
    sizes: Floats  # and their summed sizes.


def add_events(
    events: list[Event], finding: Finding, flags: Bools, places: Floats, seen: int, causes: int
) -> None:
    """Extend the events by a block of rows in order, which follows `seen` others."""
    at = np.flatnonzero(flags)
    for rows in np.split(at, 1 + np.flatnonzero(np.diff(at) > _JOINED)) if at.size else []:
        new = Event(
            start=float(np.fmin.reduce(finding.onsets[rows])),
            end=float(np.fmax.reduce(places[rows])),
            last=seen + int(rows[-1]),
            votes=np.bincount(finding.causes[rows], minlength=causes),
            sizes=np.bincount(
                finding.causes[rows], np.nan_to_num(finding.deviations[rows]), causes
            ),
        )
        while events and (
            seen + rows[0] - events[-1].last <= _JOINED
            or events[-1].start <= new.start <= events[-1].end
            or new.start <= events[-1].start <= new.end
            or len(events) >= _MAX_EVENTS
        ):
            old = events.pop()
            new = new._replace(
                start=float(np.fmin(old.start, new.start)),
                end=float(np.fmax(old.end, new.end)),
                votes=old.votes + new.votes,
                sizes=old.sizes + new.sizes,
            )
        events.append(new)


@dataclass(frozen=True)
class Watch(State):
    """What a monitor carries from one call to the next."""

    states: list[Annotated[Floats, "_ _"]]  # Of its tests.
    seen: int = 0
    packed: Annotated[Floats, "events width"] | None = None  # The latest events, one a row.

    @property
    def events(self) -> list[Event]:
        rows = np.empty((0, 0)) if self.packed is None else self.packed
        return [Event(row[0], row[1], int(row[2]), *np.split(row[3:], 2)) for row in rows]

    def extended(
        self, states: list[Floats], finding: Finding, flags: Bools, places: Floats, causes: int
    ) -> "Watch":
        """Return the watch after some more rows."""
        packed = self.packed
        if flags.any():
            events = self.events
            add_events(events, finding, flags, places, self.seen, causes)
            packed = np.array([np.hstack(event) for event in events[-KEPT_EVENTS:]])
        return Watch(states, self.seen + flags.size, packed)
