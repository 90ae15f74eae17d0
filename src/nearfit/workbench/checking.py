"""A check of new rows, a block at a time: p-values first, and then flags and events."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.messages import matches
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, SMALL_SAMPLE
from nearfit.monitor.combined import spoils_reading
from nearfit.monitor.drift import Readings
from nearfit.monitor.events import EventLog, discovery_cutoff
from nearfit.monitor.findings import NO_ALARMS, RELATION, TARGET, Alarms, alarms_at, normal_scores
from nearfit.table.arguments import check_level
from nearfit.table.dataset import Dataset
from nearfit.validation.scores import Assessment, Score
from nearfit.workbench.holdout import assess
from nearfit.workbench.parts import GroupModel, new_groups, notes_on_new_groups, split
from nearfit.workbench.signature import Signature
from nearfit.workbench.stream import Stream
from nearfit.workbench.verdicts import Tally, event_table, verdict

_NO_CAUSE = TARGET - 1


class Judged(NamedTuple):
    """A block of rows that has its p-values, and waits for its flags."""

    answers: Assessment
    rows: Ints
    places: Floats  # The time, or else the row's number.
    p_values: Floats  # The least of each row's tests.
    is_read: Bools  # Its reading was tested.
    corrections: Floats  # NaN unless they are a record's.
    owners: Ints  # The place of its group; -1 without one.
    tags: Floats  # As the monitor takes them; no columns unless they are to be drawn.
    alarms: list[Alarms]  # A record's are all flagged.


class Drawn(NamedTuple):
    """Rows along a record, or down a file."""

    places: Floats
    answers: Assessment
    flags: Bools
    corrections: Floats  # NaN unless they are a record's.
    owners: Floats | None = None  # These two come from a check.
    tags: Floats | None = None

    def take(self, rows: Any) -> "Drawn":
        owners, tags = (None if part is None else part[rows] for part in (self.owners, self.tags))
        parts = self.places[rows], self.answers.take(rows), self.flags[rows], self.corrections[rows]
        return Drawn(*parts, owners, tags)

    def in_order(self) -> "Drawn":
        """Return the rows that have a place, sorted by it."""
        order = np.argsort(self.places, kind="stable")
        return self.take(order[~np.isnan(self.places[order])])


class Check:
    """Call `judge` for each block, then `flag` for each again, in the same order."""

    def __init__(
        self,
        signature: Signature,
        groups: list[GroupModel],
        level: float = 0.95,
        threshold: float | None = None,
        ignore: Sequence[str] = (),
        keeps_tags: bool = False,
    ) -> None:
        check_level(level)
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"threshold is a p-value, between 0 and 1; got {threshold!r}.")
        self.signature = signature
        self.groups = groups
        self.level = level
        self.threshold = threshold
        self.keeps_tags = keeps_tags
        *tags, _ = signature.causes
        muted = [j for name in ignore for j in matches(tags, name)]
        self.is_muted = np.isin(np.arange(len(tags)), muted)
        self.stream = Stream(level, threshold, muted)
        self.tally = Tally()
        self.logs: dict[str, EventLog] = {}
        self.rows = 0
        self._passed = 0  # The rows that have their flags.
        self._notes: list[str] = []
        self._places = {group.label: place for place, group in enumerate(groups)}
        self._states: dict[str, list[Floats]] = {}
        self._small: tuple[list[Floats], list[Floats]] = [], []  # Of all rows; of those alone.
        self._scores: list[list[Any]] = []
        self._drawn: list[Floats] = []

    def judge(self, data: Dataset) -> Judged:
        """Give each row the least of its p-values: of its reading, and of the monitor's tests."""
        n = data.y.size
        block = Judged(
            answers=assess(self.groups, data, self.level)
            if self.groups[0].estimator is not None
            else Assessment.of(data.y, np.full(n, np.nan)),
            rows=data.rows,
            places=np.asarray(data.rows if data.time is None else data.times, float),
            p_values=np.full(n, np.nan),
            is_read=np.zeros(n, bool),
            corrections=np.full(n, np.nan),
            owners=np.full(n, -1),
            tags=np.full((n, self.is_muted.size * self.keeps_tags), np.nan),
            alarms=[NO_ALARMS],
        )
        chosen = np.ones(n, bool) if data.selected is None else data.selected
        for group, rows in split(self.groups, data, in_time=False):
            block.owners[rows] = self._places[group.label]
            self.tally.unwatched += 0 if group.monitor.tests else int(chosen[rows].sum())
            if self.signature.is_record:
                self._judge_record(group, data.take(rows) if rows.size < n else data, rows, block)
            elif (some := rows[chosen[rows] & ~data.inputs.take(rows).is_blank]).size:
                self._judge_rows(group, data.take(some), some, block)
            if self.keeps_tags:
                block.tags[rows] = group.monitor.numbers(data.take(rows).tags)
        self._count(data, chosen, block)
        included = block.answers.take(chosen)
        if (score := included.score("")).rmse is not None:
            y = included.y[included.answered]
            self._scores.append([y.size, score.rmse, score.mae, score.coverage, y.mean(), y.std()])
        return block

    def _count(self, data: Dataset, chosen: Bools, block: Judged) -> None:
        tally = self.tally
        is_tested = ~np.isnan(block.p_values)
        is_missed = chosen & ~is_tested & (block.owners >= 0)
        is_alone = ~np.isnan(data.y) & np.isnan(block.answers.predicted)
        tally.checked += int(is_tested.sum())
        tally.readings += int(block.is_read.sum())
        tally.excluded += int((~chosen).sum())
        tally.alone += int((is_missed & is_alone).sum())
        tally.blank += int((is_missed & np.isnan(data.y)).sum())
        tally.unmodelled += int((chosen & (block.owners < 0)).sum())
        tally.new_groups |= dict.fromkeys(new_groups(self.groups, data))
        self._notes += notes_on_new_groups(self.groups, data)
        self.rows += data.y.size

    def _judge_record(self, group: GroupModel, data: Dataset, rows: Ints, block: Judged) -> None:
        found = self.stream.answer(group, data)
        answers = block.answers
        answers.p_values[rows] = block.p_values[rows] = found.finding.p_values
        block.is_read[rows] = found.is_read
        if found.distribution is not None:
            answers.predicted[rows] = found.distribution.value
            answers.lower[rows], answers.upper[rows] = found.distribution.interval(self.level).T
            block.corrections[rows] = found.corrections
        alarms = found.finding.alarms
        if data.time is None:
            earlier = alarms["row"] + np.nan_to_num(alarms["onset"]).astype(np.int64)
            alarms["onset"] = block.places[rows][np.maximum(earlier, 0)]
        alarms["row"] = rows[alarms["row"]]
        block.alarms.append(alarms)

    def _judge_rows(self, group: GroupModel, data: Dataset, rows: Ints, block: Judged) -> None:
        monitor = group.monitor
        states = self._states.setdefault(group.label, monitor.start())
        places = block.places[rows]
        own = block.answers.p_values[rows]
        scores = normal_scores(data.y - block.answers.predicted[rows], own)
        tags = monitor.judge_tags(monitor.numbers(data.tags), self.is_muted, places, states)
        sound = np.where(spoils_reading(tags.alarms, rows.size), np.nan, scores)
        drift = monitor.judge_drift(
            Readings(sound, places, places * np.nan, 0 * places), np.inf, states
        )
        alarms = np.r_[tags.alarms, drift.alarms]
        p_values = np.fmin(own, np.fmin(tags.p_values, drift.p_values))
        alarms["p_value"] = p_values[alarms["row"]]

        is_alone = np.bincount(alarms["row"], minlength=rows.size) == 0
        at = np.flatnonzero(is_alone & (p_values < max(1 - self.level, self.threshold or 0)))
        lone = alarms_at(at, cause=TARGET, kind=RELATION, p_value=own[at], size=scores[at])
        for pool, some in zip(self._small, (p_values, p_values[is_alone]), strict=True):
            pool.append(some[some < 1 - self.level].astype(np.float32))
        alarms = np.r_[alarms, lone]
        alarms["row"] = rows[alarms["row"]]
        block.alarms.append(alarms)
        block.p_values[rows] = p_values
        block.is_read[rows] = ~np.isnan(own)

    def notes(self, is_kept: bool = False) -> list[str]:
        """Say what limited the check, or the update if the model `is_kept`."""
        return list(dict.fromkeys([*self.stream.notes(is_kept), *self._notes]))

    @cached_property
    def _cutoffs(self) -> list[float]:
        # The rows of a lasting fault are one discovery, and must not lower the bar for lone ones.
        if self.threshold is not None:
            return [self.threshold] * 2
        rate = self.groups[0].monitor.reading_share * (1 - self.level)
        pools = (np.concatenate([np.empty(0, np.float32), *pool]) for pool in self._small)
        return [discovery_cutoff(pool, self.tally.checked, rate) for pool in pools]

    def flag(self, block: Judged) -> pd.DataFrame:
        """Return the block's answers, with flags and causes, and add to the events."""
        answers = block.answers
        alarms = np.concatenate(block.alarms)
        if not self.signature.is_record:
            is_alone = (alarms["cause"] == TARGET) & (alarms["kind"] == RELATION)
            alarms = alarms[alarms["p_value"] < np.take(self._cutoffs, is_alone)]
        causes = np.full(block.rows.size, _NO_CAUSE)
        flagged, firsts = np.unique(alarms["row"], return_index=True)
        causes[flagged] = alarms["cause"][firsts]
        self.tally.flagged += flagged.size
        self._log(block, alarms)
        self._sample(block, causes)
        columns = {"predicted": answers.predicted} if self.groups[0].predicts else {}
        if self.groups[0].record:
            columns |= {"lower": answers.lower, "upper": answers.upper}
        *tags, target = self.signature.causes
        names = pd.array(np.array([*tags, None, target], object)[causes], "string")
        verdicts = {"p_value": block.p_values, "flagged": causes != _NO_CAUSE, "cause": names}
        return pd.DataFrame(columns | verdicts)

    def _log(self, block: Judged, alarms: Alarms) -> None:
        order = np.lexsort((pd.Series(block.places).ffill(), block.owners))
        ranks = np.empty(order.size, np.int64)
        ranks[order] = np.arange(order.size)
        alarms = alarms[np.argsort(ranks[alarms["row"]], kind="stable")]
        places = ranks[alarms["row"]]
        owners, starts, sizes = np.unique(
            block.owners[order], return_index=True, return_counts=True
        )
        for owner, start, size in zip(owners.tolist(), starts, sizes, strict=True):
            if owner < 0:
                continue
            rows = order[start : start + size]
            own = alarms[slice(*np.searchsorted(places, [start, start + size]))].copy()
            own["row"] = ranks[own["row"]] - start
            label = self.groups[owner].label
            self.logs[label] = self.logs.get(label, EventLog()).extended(
                own,
                block.places[rows],
                ~np.isnan(block.p_values[rows]),
                block.is_read[rows],
                LARGE_SAMPLE,
            )

    def _sample(self, block: Judged, causes: Ints) -> None:
        # Evenly spaced rows, and those around the first changes of cause.
        is_shown = (self._passed + np.arange(causes.size)) % (1 + self.rows // SMALL_SAMPLE) == 0
        self._passed += causes.size
        if self.rows >= SMALL_SAMPLE:
            from scipy.ndimage import maximum_filter1d  # A day's file need not wait for it.

            room = LARGE_SAMPLE - sum(drawn.shape[1] for drawn in self._drawn)
            is_near = maximum_filter1d(np.diff(causes, prepend=_NO_CAUSE) != 0, 2 * MIN_SAMPLE)
            is_shown |= is_near & (np.cumsum(is_near) <= room)
        answers = block.answers
        band = answers.y, answers.predicted, answers.lower, answers.upper, answers.p_values
        columns = (
            block.places,
            causes != _NO_CAUSE,
            block.corrections,
            block.owners,
            *band,
            *block.tags.T,
        )
        self._drawn.append(np.array([column[is_shown] for column in columns]))

    def sample(self) -> Drawn:
        """Return enough rows to draw."""
        table = np.hstack(self._drawn)
        places, flags, corrections, owners = table[:4]
        return Drawn(places, Assessment(*table[4:9]), flags > 0, corrections, owners, table[9:].T)

    def events(self) -> pd.DataFrame:
        """Return the events, as `event_table` does."""
        return event_table(self.signature, self.logs)

    def verdict(self) -> str:
        """Say what was found, and what was not looked at."""
        return verdict(self.tally, self.signature, self.events())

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
