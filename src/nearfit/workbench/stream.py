"""Rows of records as they arrive: each is answered and judged, and only then learned from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.messages import counted
from nearfit._runtime.state import State
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Bools, Floats
from nearfit.calibration.distribution import Distribution
from nearfit.monitor.events import EventLog, Watch
from nearfit.monitor.findings import Finding
from nearfit.table.dataset import Dataset
from nearfit.table.frame import Frame, LabelCoding
from nearfit.timeseries import live
from nearfit.timeseries.fitting import timeline
from nearfit.timeseries.journal import JOURNAL_ROWS, WIDTH, arrival_order, fields
from nearfit.timeseries.live import Arrivals
from nearfit.timeseries.record import Progress, RecordModel
from nearfit.workbench.judgement import Rules, Run, entered_alarms, judge
from nearfit.workbench.parts import GroupModel

_BLOCK = 4096  # Rows at a time. More take memory, and fewer pay more for the journal.


class Answers(NamedTuple):
    """A record's answers for some rows."""

    distribution: Distribution | None  # None without a target.
    finding: Finding  # Its onsets are times, or without a time column rows before each row.
    is_read: Bools
    corrections: Floats


class Stream:
    """Carries each group's record from one block of rows to the next. No model is changed.

    Without a `level` it only predicts. Rows from before a record's end, and rows that `where`
    excludes, are answered in runs of their own, which start cold and are not kept.
    """

    def __init__(
        self, level: float | None = None, threshold: float | None = None, muted: Sequence[int] = ()
    ) -> None:
        self.level = level
        self.threshold = threshold
        self.muted = list(muted)
        self._runs: dict[tuple[str, str], Run] = {}
        self.counts: Counter[str] = Counter()

    def advanced(self, group: GroupModel) -> GroupModel:
        """Return the model that has taken the rows so far."""
        run = self._runs.get((group.label, "own"))
        return group if run is None else group.advanced(*run)

    def answer(self, group: GroupModel, data: Dataset) -> Answers:
        """Answer the next rows of a group, which are in the table's order."""
        numbers = group.course.sampling.numbers(data.inputs)
        watched = numbers[:, :0]
        if data.watched is not None:
            levels = group.monitor.levels[numbers.shape[1] :]
            watched = LabelCoding(levels).numbers(data.watched)
        offsets = np.zeros(data.y.size) if data.offsets is None else data.offsets
        y = data.y if self.level is not None else data.y * np.nan
        table = np.full((y.size, WIDTH), np.nan)
        is_chosen = np.ones(y.size, bool) if data.selected is None else data.selected
        for kind, rows in (
            ("own", np.flatnonzero(is_chosen)),
            ("excluded", np.flatnonzero(~is_chosen)),
        ):
            if not rows.size:
                continue
            own = numbers if rows.size == y.size else numbers[rows]
            run = self._run(group, kind, own if data.time is None else None)
            end = run.progress.position.time
            given = None if data.time is None or data.times is None else data.times[rows]
            times = timeline(
                given, np.any(~np.isnan(own), axis=1), end if math.isfinite(end) else 0.0
            )
            order = arrival_order(times, own, run.progress.journal)
            with threads(group.record and group.record.n_jobs):  # type: ignore[arg-type]
                for start in range(0, rows.size, _BLOCK):
                    some = order[start : start + _BLOCK]
                    at = rows[some]
                    readings = y[at] if kind == "own" else np.full(some.size, np.nan)
                    arrivals = Arrivals(own[some], times[some], offsets[at], readings, watched[at])
                    table[at] = self._arrive(group, kind, arrivals, data.inputs)
        return _answers(group.record, fields(table), is_chosen, data.time is not None)

    def _run(self, group: GroupModel, kind: str, untimed: Floats | None = None) -> Run:
        if (group.label, kind) not in self._runs:
            progress = group.course.now if kind == "own" else group.course.cold()
            if group.record and untimed is not None and kind == "own" and not progress.is_updated:
                progress = _first_untimed(group.record, untimed)
            watch = group.watch if kind == "own" else None
            watch = watch or Watch(group.monitor.start(), EventLog())
            self._runs[group.label, kind] = Run(progress, watch)
        return self._runs[group.label, kind]

    def _arrive(self, group: GroupModel, kind: str, rows: Arrivals, like: Frame) -> Floats:
        # A last row that lies far ahead is taken on trust, until the next one shows its date.
        run = self._run(group, kind)
        key = group.label, kind
        self._runs[key] = run._replace(progress=live.settled(run.progress, rows))
        leap = live.leap(group.course.sampling, self._runs[key].progress, rows)
        if leap is None or kind != "own":
            return self._take(group, kind, rows, like)
        tables = [self._take(group, kind, rows.take(slice(leap)), like)] if leap else []
        before = self._runs[key].progress
        tables.append(self._take(group, kind, rows.take(slice(leap, None)), like))
        before = replace(before, journal=before.journal[:0], before_leap=None)
        run = self._runs[key]
        self._runs[key] = run._replace(progress=replace(run.progress, before_leap=before))
        return np.vstack(tables)

    def _take(self, group: GroupModel, kind: str, rows: Arrivals, like: Frame) -> Floats:
        # Returns the rows' entries, as in a journal.
        run = self._run(group, kind)
        sampling = group.course.sampling
        is_muted = np.isin(np.arange(sampling.holds.size + rows.watched.shape[1]), self.muted)
        if self.muted:  # No value of a muted input holds on.
            position = run.progress.position
            held = np.where(is_muted[: sampling.holds.size], np.nan, position.held)
            run = run._replace(
                progress=replace(run.progress, position=replace(position, held=held))
            )
        admitted = live.admit(sampling, run.progress, rows)
        plan = admitted.plan
        if plan.order.size:
            cutoffs = group.monitor.cutoffs(self.level or 0.95)
            cutoffs = cutoffs if self.threshold is None else (self.threshold, self.threshold)
            rules = Rules(*cutoffs, is_muted, self.level is not None)
            run, is_cold = judge(group, run, admitted, rows.watched, like, rules)
            self.counts["cold"] += kind != "excluded" and is_cold
        self._runs[group.label, kind] = run._replace(progress=live.logged(run.progress, admitted))

        given = slice(len(admitted.table) - rows.y.size, None)
        table = admitted.table[plan.sources[given], :WIDTH]
        if kind != "own":
            return table
        is_earlier = plan.is_earlier[given].copy()
        self.counts["earlier"] += int(is_earlier.sum())
        other = self._runs.get((group.label, "earlier"))
        latest = rows.times[is_earlier].max(
            initial=other.progress.position.time if other else -math.inf
        )
        is_earlier |= np.isnan(rows.numbers).all(axis=1) & (rows.times < latest + sampling.reach)
        self.counts["orphans"] += int(
            (~is_earlier[plan.orphans[plan.orphans >= given.start] - given.start]).sum()
        )
        if is_earlier.any():
            table[is_earlier] = self._take(group, "earlier", rows.take(is_earlier), like)
        return table

    def notes(self, is_kept: bool = False) -> list[str]:
        """Say what limited the answers, and what was not learned if the model `is_kept`."""
        earlier = counted(self.counts["earlier"], "row")
        orphans = counted(self.counts["orphans"], "reading")
        notes = {
            "cold": "These rows do not follow on from the model's latest, so it starts cold, with "
            "wider intervals. `update` carries a record on from one table to the next.",
            "earlier": f"{earlier} came before the model's latest, and did not move its history.",
            "orphans": f"No inputs were found for {orphans} in the latest {JOURNAL_ROWS:,} rows.",
        }
        return [
            note
            for key, note in notes.items()
            if self.counts[key] and (is_kept or key != "earlier")
        ]


def _first_untimed(record: RecordModel, numbers: Floats) -> Progress:
    # Nothing says whether these rows came next after training. The averages go on if the first
    # looks so, but the intervals are those of a cold start.
    first = numbers[np.argmin(np.isnan(numbers).all(axis=1))]
    if not record.history.is_continued_by(first):
        return record.cold()
    unknown = record.now.unknown.copy()
    unknown[-1] = math.sqrt(2)  # If the guess is wrong, they are off by a second, independent past.
    return replace(record.now, unknown=unknown)


def _answers(
    record: RecordModel | None, entries: np.ndarray, is_chosen: Bools, is_timed: bool
) -> Answers:
    values, predicted, sds = (entries[name].copy() for name in ("value", "predicted", "sd"))
    alarms = entered_alarms(entries)
    alarms = alarms[is_chosen[alarms["row"]]]
    if not is_timed:
        alarms["onset"] = np.round(alarms["onset"] - entries["time"][alarms["row"]])
    return Answers(
        None
        if record is None
        else record.about(values, predicted, sds, entries["is_informed"] == 1),
        Finding(np.where(is_chosen, entries["p_value"], np.nan), alarms),
        is_chosen & (entries["is_read"] == 1),
        predicted - values,
    )


@dataclass(frozen=True)
class Undo(State):
    """Where each group stood before the last file, so that a long one can be answered again."""

    digest: str
    progress: list[Progress]
    watches: list[Watch | None]

    @classmethod
    def of(cls, digest: str, groups: list[GroupModel]) -> "Undo":
        return cls(digest, [g.course.now for g in groups], [g.watch for g in groups])

    def applied(self, groups: list[GroupModel]) -> list[GroupModel]:
        return [
            group.advanced(progress, watch)
            for group, progress, watch in zip(groups, self.progress, self.watches, strict=True)
        ]
