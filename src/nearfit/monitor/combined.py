"""The monitor: a row's own p-value, lowered by whichever further test finds it less likely."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, sample_rows
from nearfit.monitor.drift import DriftTest, Readings, fit_drift_test
from nearfit.monitor.findings import (
    DEAD,
    NO_ALARMS,
    SHARED,
    SUSPICIOUS,
    Alarms,
    Finding,
    Tags,
    Test,
)
from nearfit.monitor.inputs import InputTest, fit_input_tests
from nearfit.monitor.jumps import JumpTest, fit_jump_test
from nearfit.monitor.resolution import EXACT, Resolution, learn_resolution
from nearfit.monitor.runs import RunTest, fit_run_test
from nearfit.table.frame import Frame, LabelCoding

# Weighted Bonferroni: the reading has this many times a further test's share of the level, so that
# test's p-values are multiplied by it. Lower finds more, with more false alarms; `faults` suite.
_READING_WEIGHT = 4
_HORIZON = 1000  # In a record, the level is the chance that so many healthy rows get no flag.


@dataclass(frozen=True)
class Monitor(State):
    """The further tests: of the readings' drift, and of the tags.

    The `tests` run in turn. A value that one doubts is missing to the next, even if its alarm is
    too weak to count.
    """

    drift: DriftTest = field(default_factory=fit_drift_test)
    tests: list[RunTest | JumpTest | InputTest] = field(default_factory=list)
    levels: list[list[str]] = field(default_factory=list)  # Each tag's labels.
    resolution: Resolution | None = None

    @property
    def reading_share(self) -> float:
        """The share of the level that the reading's own test has."""
        return _READING_WEIGHT / (_READING_WEIGHT + 2)  # The drift has one, and the tags one.

    def cutoffs(self, level: float) -> tuple[float, float]:
        """Return the p-values under which a record's row is flagged: by a further test, or alone.

        A row is answered before the next is seen, so these cannot depend on the table.
        """
        rate = self.reading_share * (1 - level) / _HORIZON
        return rate * SHARED, rate

    @derived
    def _coding(self) -> LabelCoding:
        return LabelCoding(self.levels)

    def numbers(self, tags: Frame) -> Floats:
        """Return the cells as `judge_tags` takes them."""
        return self._coding.numbers(tags)

    def start(self) -> list[Floats]:
        return [test.start() for test in (self.drift, *self.tests)]

    def judge_tags(
        self, values: Floats, is_muted: Bools, places: Floats, states: list[Floats]
    ) -> Finding:
        """Test rows that each have some value, and advance the states."""
        tags = _tags(values, self.resolution, is_muted, places)
        findings = []
        tests: Sequence[Test] = self.tests
        for test, state in zip(tests, states[1:], strict=True):
            findings.append(finding := test.judge(tags, state))
            if finding.alarms.size:
                tags = tags._replace(values=tags.values.copy())
                tags.values[finding.alarms["row"], finding.alarms["cause"]] = np.nan
        return _weighted(findings, places.size)

    def judge_drift(self, rows: Readings, patience: float, states: list[Floats]) -> Finding:
        """Test the readings, as `DriftTest.judge` does."""
        return _weighted([self.drift.judge(rows, patience, states[0])], rows.places.size)

    def expected(self, values: Floats, tag: int) -> Floats | None:
        """Return what `InputTest.expected` does, or a constant's value."""
        for test in self.tests:
            if isinstance(test, InputTest) and tag in test.columns:
                return test.expected(values, tag)
            if isinstance(test, RunTest) and len(test.levels[tag]) == 1:
                return np.full((3, len(values)), test.levels[tag][0])
        return None


def spoils_reading(alarms: Alarms, size: int) -> Bools:
    """Mark the rows whose tags are wrong. The model allows for one that is only missing."""
    return np.bincount(alarms["row"][alarms["kind"] != DEAD], minlength=size) > 0


def _weighted(findings: list[Finding], size: int) -> Finding:
    alarms = np.concatenate([NO_ALARMS, *(finding.alarms for finding in findings)])
    alarms = alarms[alarms["p_value"] < SUSPICIOUS]
    if len(findings) > 1 and alarms.size:  # A row counts once for a cause.
        keys = alarms["row"] * (1 + alarms["cause"].max()) + alarms["cause"]
        alarms = alarms[np.sort(np.unique(keys, return_index=True)[1])]
    alarms["p_value"] *= _READING_WEIGHT
    p_values = np.full(size, np.nan)
    for finding in findings:
        p_values[~np.isnan(finding.p_values)] = 1
    np.fmin.at(p_values, alarms["row"], alarms["p_value"])
    return Finding(p_values, alarms)


def _tags(values: Floats, resolution: Resolution | None, is_muted: Bools, places: Floats) -> Tags:
    if resolution is None:
        return Tags(values, np.full(values.shape, EXACT), np.zeros(values.shape), is_muted, places)
    decimals = resolution.decimals(values)
    return Tags(values, decimals, resolution.slack(decimals), is_muted, places)


def fit_monitor(tags: Frame, scores: Floats, places: Floats | None) -> Monitor:
    """Learn from healthy rows, and the normal scores of their held-out residuals.

    Rows that are in order have `places`, as in `Tags`.
    """
    in_order = places is not None
    drift = fit_drift_test(scores if in_order else None)
    if len(tags) < MIN_SAMPLE:
        return Monitor(drift)
    levels = [[label for label in labels if label] for labels in tags.labels]
    is_label = np.array(tags.kinds) == "category"
    X = LabelCoding(levels).numbers(tags)
    X[:, ~is_label & (np.array(tags.kinds) != "number")] = np.nan  # New dates are no fault.
    is_state = ~is_label & np.array([((x == 0) | (x == 1) | np.isnan(x)).all() for x in X.T])
    is_measured = ~is_label & ~is_state & (np.fmin.reduce(X) < np.fmax.reduce(X))
    tests: list[RunTest | JumpTest | InputTest] = [fit_run_test(X, ~is_measured, in_order)]
    counts = np.zeros_like(is_label)  # Such a tag's level says nothing of it, or of the others.
    if places is not None:
        tests.append(jumps := fit_jump_test(X, places, is_measured))
        counts = jumps.counts
    X = X[slice(-LARGE_SAMPLE, None) if in_order else sample_rows(len(X), LARGE_SAMPLE)].copy()
    resolution = learn_resolution(X, is_measured, is_label | is_state)
    sample = _tags(X, resolution, counts, X[:, 0])
    return Monitor(
        drift, [*tests, *fit_input_tests(sample, is_label, in_order)], levels, resolution
    )
