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
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.calibration.distribution import Distribution
from nearfit.monitor.events import Watch
from nearfit.monitor.findings import Finding, Observed, normal_scores
from nearfit.table.dataset import Dataset
from nearfit.table.frame import Frame
from nearfit.timeseries import live
from nearfit.timeseries.fitting import timeline
from nearfit.timeseries.journal import JOURNAL_ROWS, WIDTH, arrival_order, fields, hashed_rows
from nearfit.timeseries.live import Admitted, Arrivals
from nearfit.timeseries.record import Progress, RecordModel
from nearfit.workbench.parts import GroupModel


class Run(NamedTuple):
    """Where one record and its monitor stand."""

    progress: Progress
    watch: Watch


class Answers(NamedTuple):
    """A record's answers for some rows."""

    distribution: Distribution
    finding: Finding  # Its onsets are times, or without a time column rows before each row.
    flags: Bools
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
        if group.record is None or (run := self._runs.get((group.label, "own"))) is None:
            return group
        return replace(group, record=group.record.advanced(run.progress), watch=run.watch)

    def answer(self, group: GroupModel, data: Dataset) -> Answers:
        """Answer the next rows of a group, which are in the table's order."""
        record = group.record
        assert record is not None
        numbers = record.history.sampling.numbers(data.inputs)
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
            run = self._run(group, kind, numbers[rows] if data.time is None else None)
            has_inputs = np.any(~np.isnan(numbers[rows]), axis=1)
            end = run.progress.position.time
            times = timeline(data.take(rows), has_inputs, end if math.isfinite(end) else 0.0)
            order = arrival_order(times, hashed_rows(numbers[rows]), run.progress.journal)
            with threads(record.n_jobs):
                for start in range(0, rows.size, LARGE_SAMPLE):
                    some = order[start : start + LARGE_SAMPLE]
                    readings = y[rows[some]] if kind == "own" else np.full(some.size, np.nan)
                    arrivals = Arrivals(
                        numbers[rows[some]], times[some], offsets[rows[some]], readings
                    )
                    table[rows[some]] = self._take(group, kind, arrivals, data.inputs)
        return _answers(record, fields(table), is_chosen, data.time is not None)

    def _run(self, group: GroupModel, kind: str, untimed: Floats | None = None) -> Run:
        if (group.label, kind) not in self._runs:
            record = group.record
            assert record is not None
            progress = record.now if kind == "own" else record.cold()
            if untimed is not None and kind == "own" and not progress.is_updated:
                progress = _first_untimed(record, untimed)
            watch = group.watch if kind == "own" else None
            self._runs[group.label, kind] = Run(progress, watch or Watch(group.monitor.start()))
        return self._runs[group.label, kind]

    def _take(self, group: GroupModel, kind: str, rows: Arrivals, like: Frame) -> Floats:
        # Returns the rows' entries, as in a journal.
        record = group.record
        assert record is not None
        progress, watch = self._run(group, kind)
        if self.muted:  # No value of a muted input holds on.
            held = progress.position.held.copy()
            held[0, self.muted] = np.nan
            progress = replace(progress, position=replace(progress.position, held=held))
        admitted = live.admit(record, progress, rows, like)
        plan = admitted.plan
        progress = admitted.progress
        if plan.order.size:
            progress, watch = self._judge(group, admitted, watch)
        self._runs[group.label, kind] = Run(live.logged(progress, admitted), watch)

        given = slice(len(admitted.table) - rows.y.size, None)
        table = admitted.table[plan.sources[given], :WIDTH]
        is_cold = admitted.first_step >= record.history.half_lives.max(initial=1)
        self.counts["cold"] += kind != "excluded" and is_cold and record.fit.predictor.remembers
        if kind != "own":
            return table
        is_earlier = plan.is_earlier[given].copy()
        self.counts["earlier"] += int(is_earlier.sum())
        other = self._runs.get((group.label, "earlier"))
        latest = rows.times[is_earlier].max(
            initial=other.progress.position.time if other else -math.inf
        )
        is_earlier |= np.isnan(rows.numbers).all(axis=1) & (
            rows.times < latest + record.history.sampling.reach
        )
        self.counts["orphans"] += int(
            (~is_earlier[plan.orphans[plan.orphans >= given.start] - given.start]).sum()
        )
        if is_earlier.any():
            table[is_earlier] = self._take(
                group, "earlier", Arrivals(*(part[is_earlier] for part in rows)), like
            )
        return table

    def _judge(self, group: GroupModel, rows: Admitted, watch: Watch) -> Run:
        record = group.record
        assert record is not None
        plan = rows.plan
        entries = fields(rows.table)
        own = entries[plan.order]
        target = rows.inputs.shape[1]
        lasting, alone = group.monitor.cutoffs(self.level or 0.95)
        if self.threshold is not None:
            lasting = alone = self.threshold
        entries["alarm"][plan.new] = 0
        if self.level is None and not rows.progress.filters.is_diverted:
            return Run(live.correct(record, rows, alone).progress, watch)

        # The monitor holds the readings against the frozen model, so it can speak first.
        frozen = rows.frozen.plus_error(own["value"], np.sqrt(own["extra"]))
        scores = normal_scores(rows.readings - own["value"], frozen.p_values(rows.readings))
        observed = Observed(rows.inputs, scores, own["time"], own["moment"] / record.patience)
        states = [state.copy() for state in watch.states]
        further, _ = group.monitor.judge(observed, np.full(own.size, np.nan), states)
        is_unusual = further.p_values < lasting
        entries["alarm"][plan.new] = (is_unusual & (further.causes != target))[
            plan.order == plan.parents
        ]

        reading = live.correct(record, rows, alone)
        is_surprising = reading.p_values < alone
        began = own["time"] - (own["moment"] - reading.onsets) * record.history.sampling.step
        finding = Finding(
            p_values=np.fmin(further.p_values, reading.p_values),
            causes=np.where(is_unusual, further.causes, target),
            deviations=np.where(is_unusual, further.deviations, reading.errors),
            onsets=np.fmin(np.where(is_unusual, further.onsets, np.nan), began),
        )
        flags = is_unusual | is_surprising
        for name, values in zip(("p_value", "cause", "deviation", "onset"), finding, strict=True):
            entries[name][plan.order] = values
        entries["flagged"][plan.order] = flags
        return Run(
            reading.progress, watch.extended(states, finding, flags, own["time"], target + 1)
        )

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


def _answers(record: RecordModel, entries: np.ndarray, is_chosen: Bools, is_timed: bool) -> Answers:
    values, predicted, sds = (entries[name].copy() for name in ("value", "predicted", "sd"))
    finding = Finding(
        p_values=np.where(is_chosen, entries["p_value"], np.nan),
        causes=np.nan_to_num(entries["cause"]).astype(np.int64),
        deviations=entries["deviation"],
        onsets=entries["onset"] if is_timed else np.round(entries["onset"] - entries["time"]),
    )
    distribution = record.about(values, predicted, sds, entries["is_informed"] == 1)
    return Answers(distribution, finding, is_chosen & (entries["flagged"] == 1), predicted - values)


@dataclass(frozen=True)
class Undo(State):
    """Where each group stood before the last file, so that a long one can be answered again."""

    digest: str
    progress: list[Progress]
    watches: list[Watch | None]

    @classmethod
    def of(cls, digest: str, groups: list[GroupModel]) -> "Undo":
        return cls(digest, [g.record.now for g in groups if g.record], [g.watch for g in groups])

    def applied(self, groups: list[GroupModel]) -> list[GroupModel]:
        return [
            replace(group, record=group.record and group.record.advanced(progress), watch=watch)
            for group, progress, watch in zip(groups, self.progress, self.watches, strict=True)
        ]
