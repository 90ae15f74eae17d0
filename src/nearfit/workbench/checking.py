"""A check of new rows, a block at a time: p-values first, and then flags and events."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, matches
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.sampling import SMALL_SAMPLE
from nearfit.monitor.events import Event, add_events, discovery_cutoff
from nearfit.monitor.findings import Finding, Observed, normal_scores
from nearfit.table.arguments import check_level
from nearfit.table.dataset import Dataset
from nearfit.table.values import as_times
from nearfit.validation.scores import Assessment, Score
from nearfit.workbench.holdout import assess
from nearfit.workbench.parts import GroupModel, notes_on_new_groups, split
from nearfit.workbench.signature import Signature
from nearfit.workbench.stream import Stream


class Judged(NamedTuple):
    """A block of rows that has its p-values, and waits for its flags."""

    answers: Assessment
    rows: Ints
    places: Floats  # The time, or else the row's number.
    finding: Finding
    is_alone: Bools  # Nothing but the row's own reading speaks against it.
    flags: Bools  # Only a record's rows have them yet, and corrections.
    corrections: Floats
    owners: Ints  # The place of a record's group; otherwise 0.


class Drawn(NamedTuple):
    """Rows along a record, or down a file."""

    places: Floats
    answers: Assessment
    flags: Bools
    corrections: Floats  # NaN unless they are a record's.


class Check:
    """Call `judge` for each block, then `flag` for each again, in the same order."""

    def __init__(
        self,
        signature: Signature,
        groups: list[GroupModel],
        level: float = 0.95,
        threshold: float | None = None,
        ignore: Sequence[str] = (),
    ) -> None:
        check_level(level)
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"threshold is a p-value, between 0 and 1; got {threshold!r}.")
        self.signature = signature
        self.groups = groups
        self.names = [*signature.predictors, signature.target.name]
        self.level = level
        self.threshold = threshold
        self.is_dated = signature.clock is not None and signature.clock.kind == "date"
        muted = [j for name in ignore for j in matches(signature.predictors, name)]
        self.stream = Stream(level, threshold, muted)
        self._notes: list[str] = []
        self.checked = 0
        self.flagged = 0
        self._events: dict[int, list[Event]] = defaultdict(list)
        self._seen: Counter[int] = Counter()
        self._places = {group.label: place for place, group in enumerate(groups)}
        self._states: dict[str, list[Floats]] = {}
        self._small: tuple[list[Floats], list[Floats]] = [], []  # Of all rows; of those alone.
        self._scores: list[list[Any]] = []
        self._drawn: list[Floats] = []
        self.rows = 0

    def judge(self, data: Dataset) -> Judged:
        """Give each row the least of its p-values: of its reading, and of the monitor's tests."""
        n = data.y.size
        places = np.asarray(data.rows if data.time is None else data.times, float)
        block = Judged(
            answers=Assessment(data.y, *np.full((4, n), np.nan)),
            rows=data.rows,
            places=places,
            finding=Finding(np.full(n, np.nan), np.zeros(n, np.int64), np.zeros(n), places.copy()),
            is_alone=np.ones(n, bool),
            flags=np.zeros(n, bool),
            corrections=np.full(n, np.nan),
            owners=np.zeros(n, np.int64),
        )
        chosen = np.ones(n, bool) if data.selected is None else data.selected
        if self.signature.is_record:
            self._judge_records(data, block)
        else:
            block = self._judge_rows(data, chosen, block)
        self._notes += notes_on_new_groups(self.groups, data)
        p_values = block.finding.p_values
        p_values[np.isnan(block.answers.predicted)] = np.nan
        self.checked += int(np.count_nonzero(~np.isnan(p_values)))
        self.rows += n
        included = block.answers.take(chosen)
        if (score := included.score("")).rmse is not None:
            y = included.y[included.answered]
            self._scores.append([y.size, score.rmse, score.mae, score.coverage, y.mean(), y.std()])
        return block

    def _judge_records(self, data: Dataset, block: Judged) -> None:
        answers = block.answers
        for group, rows in split(self.groups, data, in_time=False):
            distribution, finding, block.flags[rows], block.corrections[rows] = self.stream.answer(
                group, data.take(rows)
            )
            answers.predicted[rows] = distribution.value
            answers.lower[rows], answers.upper[rows] = distribution.interval(self.level).T
            answers.p_values[rows] = finding.p_values
            if data.time is None:
                earlier = np.arange(rows.size) + np.nan_to_num(finding.onsets).astype(np.int64)
                finding = finding._replace(onsets=block.places[rows][np.maximum(earlier, 0)])
            for whole, values in zip(block.finding, finding, strict=True):
                whole[rows] = values
            block.owners[rows] = self._places[group.label]

    def _judge_rows(self, data: Dataset, chosen: Bools, block: Judged) -> Judged:
        answers = assess(self.groups, data, self.level)
        scores = normal_scores(data.y - answers.predicted, answers.p_values)
        for group, rows in split(self.groups, data):
            if (rows := rows[chosen[rows]]).size:
                places = block.places[rows]
                observed = Observed(data.inputs.data[rows], scores[rows], places, places * np.nan)
                state = self._states.setdefault(group.label, group.monitor.start())
                finding, block.is_alone[rows] = group.monitor.judge(
                    observed, answers.p_values[rows], state
                )
                for whole, values in zip(block.finding, finding, strict=True):
                    whole[rows] = values
        p_values = np.where(np.isnan(answers.predicted), np.nan, block.finding.p_values)
        for pool, some in zip(self._small, (p_values, p_values[block.is_alone]), strict=True):
            pool.append(some[some < 1 - self.level].astype(np.float32))
        return block._replace(answers=answers)

    def notes(self, is_kept: bool = False) -> list[str]:
        """Say what limited the check, or the update if the model `is_kept`."""
        return list(dict.fromkeys([*self.stream.notes(is_kept), *self._notes]))

    @property
    def events(self) -> list[Event]:
        return [event for events in self._events.values() for event in events]

    @cached_property
    def _cutoffs(self) -> list[float]:
        # The rows of a lasting fault are one discovery, and must not lower the bar for lone ones.
        if self.threshold is not None:
            return [self.threshold] * 2
        rate = min(group.monitor.reading_share for group in self.groups) * (1 - self.level)
        return [discovery_cutoff(np.concatenate(pool), self.checked, rate) for pool in self._small]

    def flag(self, block: Judged) -> pd.DataFrame:
        """Return the block's answers, with flags and causes, and add to the events."""
        answers, finding, flags = block.answers, block.finding, block.flags
        if not self.signature.is_record:
            flags = finding.p_values < np.take(self._cutoffs, block.is_alone)
        shown = (self._seen.total() + np.arange(flags.size)) % (1 + self.rows // SMALL_SAMPLE) == 0
        for owner in np.unique(block.owners[flags]).tolist():
            rows = np.flatnonzero(block.owners == owner)
            rows = rows[np.argsort(block.places[rows], kind="stable")]
            own = Finding(*(values[rows] for values in finding))  # type: ignore[arg-type]
            add_events(
                self._events[owner],
                own,
                flags[rows],
                block.places[rows],
                self._seen[owner],
                len(self.names),
            )
        self._seen.update(dict(enumerate(np.bincount(block.owners).tolist())))
        shown |= flags & ~np.r_[False, flags[:-1]] & (len(self.events) < SMALL_SAMPLE / 4)
        band = answers.predicted, answers.lower, answers.upper, answers.p_values
        self._drawn.append(
            np.stack([block.places, flags, block.corrections, answers.y, *band])[:, shown]
        )
        self.flagged += int(flags.sum())
        causes = np.array([*self.names, None], object)[np.where(flags, finding.causes, -1)]
        columns = {"predicted": answers.predicted}
        if self.signature.is_record:
            columns |= {"lower": answers.lower, "upper": answers.upper}
        verdicts = {
            "p_value": finding.p_values,
            "flagged": flags,
            "cause": pd.array(causes, "string"),
        }
        return pd.DataFrame(columns | verdicts)

    def event_table(self) -> pd.DataFrame:
        """Return the events, as `event_table` does."""
        labelled = {self.groups[owner].label: events for owner, events in self._events.items()}
        return event_table(self.signature, labelled)

    def blame(self) -> pd.Series:
        """Return the flagged rows of each cause, the most first."""
        votes = pd.Series(
            sum((e.votes for e in self.events), np.zeros(len(self.names), int)), self.names
        )
        return votes[votes > 0].sort_values(ascending=False, kind="stable")

    def sample(self) -> Drawn:
        """Return enough rows to draw."""
        places, flags, corrections, *answers = np.hstack(self._drawn)
        return Drawn(places, Assessment(*answers), flags > 0, corrections)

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


def event_table(signature: Signature, labelled: dict[str, list[Event]]) -> pd.DataFrame:
    """Return each event's start, end, flagged rows, main cause, and that one's size in sds."""
    names = [*signature.predictors, signature.target.name]
    pairs = [(label, event) for label, events in labelled.items() for event in events]
    if len(labelled) > 1:
        pairs.sort(key=lambda pair: pair[1].start)
    ends = np.array([[event.start, event.end] for _, event in pairs]).reshape(-1, 2)
    if signature.clock is not None and signature.clock.kind == "date":
        ends = (as_times(ends, "date") + np.timedelta64(500, "us")).astype("M8[ms]")
    elif (ends % 1 == 0).all():
        ends = ends.astype(np.int64)
    causes = [(event, int(event.votes.argmax())) for _, event in pairs]
    table = pd.DataFrame(
        {
            "start": ends[:, 0],
            "end": ends[:, 1],
            "rows": [int(event.votes.sum()) for event, _ in causes],
            "cause": [names[j] for _, j in causes],
            "size": [round(event.sizes[j] / event.votes[j], 1) for event, j in causes],
        }
    )
    if signature.is_record and signature.by is not None:
        name = signature.by + "_" * (signature.by in table)
        table[name] = [label for label, _ in pairs]
    return table
