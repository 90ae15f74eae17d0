"""A check of new rows, a block at a time: p-values first, and then flags and events."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, listing, matches
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.sampling import SMALL_SAMPLE
from nearfit.monitor.events import Event, add_events, discovery_cutoff
from nearfit.monitor.findings import Finding, Observed, normal_scores
from nearfit.table.arguments import check_level
from nearfit.table.dataset import Dataset
from nearfit.table.parser import Parser, stray_notes
from nearfit.table.values import as_times
from nearfit.validation.scores import Assessment, Score
from nearfit.workbench.conditions import selected
from nearfit.workbench.holdout import assess
from nearfit.workbench.parts import GroupModel, Stream, notes_on_new_groups, split
from nearfit.workbench.roles import as_dataframe, several_names
from nearfit.workbench.signature import Signature


class Judged(NamedTuple):
    """A block of rows that has its p-values, and waits for its flags."""

    answers: Assessment
    rows: Ints
    places: Floats  # The time, or else the row's number.
    finding: Finding
    is_alone: Bools  # Nothing but the row's own reading speaks against it.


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
        self.groups = groups
        self.names = [*signature.predictors, signature.target.name]
        self.level = level
        self.threshold = threshold
        self._is_timed = signature.clock is not None
        self.is_dated = signature.clock is not None and signature.clock.kind == "date"
        self.muted = [j for name in ignore for j in matches(signature.predictors, name)]
        self._notes: list[str] = []
        self.checked = 0
        self.flagged = 0
        self.events: list[Event] = []
        self.stream = Stream()
        self._states = {group.label: group.monitor.start() for group in groups}
        self._small: tuple[list[Floats], list[Floats]] = [], []  # Of all rows; of those alone.
        self._scores: list[list[Any]] = []
        self._drawn: list[Floats] = []
        self._seen = 0
        self._total = 0

    def judge(self, data: Dataset) -> Judged:
        """Give each row the least of its p-values: of its reading, and of the monitor's tests."""
        answers = assess(self.groups, self._with_stand_ins(data), self.level, stream=self.stream)
        self._notes += notes_on_new_groups(self.groups, data)
        places = np.asarray(data.times if self._is_timed else data.rows, float)
        scores = normal_scores(data.y - answers.predicted, answers.p_values)
        n = places.size
        finding = Finding(np.full(n, np.nan), np.zeros(n, np.int64), np.zeros(n), places.copy())
        is_alone = np.ones(n, bool)
        for group, rows in split(self.groups, data):
            if (rows := rows[data.weights[rows] > 0]).size:
                observed = Observed(data.inputs.data[rows], scores[rows], places[rows])
                state = self._states[group.label]
                part, is_alone[rows] = group.monitor.judge(observed, answers.p_values[rows], state)
                for whole, values in zip(finding, part, strict=True):
                    whole[rows] = values
        p_values = finding.p_values
        p_values[np.isnan(answers.predicted)] = np.nan
        self.checked += int(np.count_nonzero(~np.isnan(p_values)))
        self._total += n
        included = answers.take(data.weights > 0)
        if (score := included.score("")).rmse is not None:
            y = included.y[included.answered]
            self._scores.append([y.size, score.rmse, score.mae, score.coverage, y.mean(), y.std()])
        for pool, some in zip(self._small, (p_values, p_values[is_alone]), strict=True):
            pool.append(some[some < 1 - self.level].astype(np.float32))
        return Judged(answers, data.rows, places, finding, is_alone)

    @property
    def notes(self) -> list[str]:
        """What limited the check."""
        return list(dict.fromkeys([*self.stream.notes(), *self._notes]))

    def _with_stand_ins(self, data: Dataset) -> Dataset:
        # A record's model remembers its inputs, so a muted one cannot just be missing. The others
        # stand in for it where they follow it closely; otherwise no reading can be judged.
        if not self.muted or data.times is None:
            return data
        X = data.inputs.data.copy()
        y = data.y.copy()
        for group, rows in split(self.groups, data):
            X[rows], is_close = group.monitor.with_stand_ins(X[rows], self.muted)
            if not is_close:
                y[rows] = np.nan
                names = listing([self.names[j] for j in self.muted])
                self._notes += [f"No other input follows {names}, so only the inputs are checked."]
        return replace(data, inputs=replace(data.inputs, data=X), y=y)

    @cached_property
    def _cutoffs(self) -> list[float]:
        # The rows of a lasting fault are one discovery, and must not lower the bar for lone ones.
        if self.threshold is not None:
            return [self.threshold] * 2
        rate = min(group.monitor.reading_share for group in self.groups) * (1 - self.level)
        return [discovery_cutoff(np.concatenate(pool), self.checked, rate) for pool in self._small]

    def flag(self, block: Judged) -> pd.DataFrame:
        """Return the block's predicted, p_value, flagged and cause, and add to the events."""
        answers, _, places, finding, is_alone = block
        flags = finding.p_values < np.take(self._cutoffs, is_alone)
        add_events(self.events, finding, flags, places, self._seen, len(self.names))
        shown = (self._seen + np.arange(flags.size)) % (1 + self._total // SMALL_SAMPLE) == 0
        shown |= flags & ~np.r_[False, flags[:-1]] & (len(self.events) < SMALL_SAMPLE / 4)
        band = answers.predicted, answers.lower, answers.upper, answers.p_values
        self._drawn.append(np.stack([places, flags, answers.y, *band])[:, shown])
        self._seen += flags.size
        self.flagged += int(flags.sum())
        causes = np.array([*self.names, None], object)[np.where(flags, finding.causes, -1)]
        columns = {"predicted": answers.predicted, "p_value": finding.p_values, "flagged": flags}
        return pd.DataFrame(columns | {"cause": pd.array(causes, "string")})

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
        places, flags, *answers = np.hstack(self._drawn)
        return places, flags > 0, Assessment(*answers)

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


def check_table(
    signature: Signature,
    groups: list[GroupModel],
    table: Any,
    level: float = 0.95,
    threshold: float | None = None,
    where: Any = None,
    ignore: Any = None,
) -> tuple[pd.DataFrame, Check]:
    """Check a whole table: return what `TableModel.check` does, and the finished check."""
    where = where(table) if callable(where) else where
    ignore = several_names(ignore, "ignore", table)
    table = as_dataframe(table)
    check = Check(signature, groups, level, threshold, ignore)
    parser = Parser(signature.missing, strays=Counter())
    data = signature.read(table, [group.columns for group in groups], True, parser, ignore)
    notes = stray_notes(parser)
    judged = check.judge(replace(data, weights=1.0 * selected(table, where, parser)))
    for note in notes + check.notes:
        warnings.warn(note, stacklevel=3)
    return check.flag(judged).set_axis(table.index), check
