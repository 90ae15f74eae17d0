"""The monitor: a row's own p-value, lowered by whichever further test finds it less likely."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit.monitor.drift import DriftTest, fit_drift_test
from nearfit.monitor.findings import Finding, Observed, Test
from nearfit.monitor.inputs import InputTest, fit_input_test
from nearfit.table.frame import Frame

# Weighted Bonferroni: the reading has this many times a further test's share of the level, so that
# test's p-values are multiplied by it. Lower finds more, with more false alarms; `faults` suite.
_READING_WEIGHT = 4
_SUSPICIOUS = 1e-3  # A multiplied p-value counts only below this, where its modelled tail begins.
_HORIZON = 1000  # In a record, the level is the chance that so many healthy rows get no flag.
_SHARED = 30  # The further tests use averages, so that this many rows make one trial.


@dataclass(frozen=True)
class Monitor(State):
    """The further tests. They run from the last, and one that is suspicious hides the reading."""

    tests: list[DriftTest | InputTest] = field(default_factory=lambda: [fit_drift_test()])

    @property
    def reading_share(self) -> float:
        """The share of the level that the reading's own test has."""
        return _READING_WEIGHT / (_READING_WEIGHT + len(self.tests))

    def cutoffs(self, level: float) -> tuple[float, float]:
        """Return the p-values under which a record's row is flagged: by a further test, or alone.

        A row is answered before the next is seen, so these cannot depend on the table.
        """
        rate = self.reading_share * (1 - level) / _HORIZON
        return rate * _SHARED, rate

    def start(self) -> list[Floats]:
        return [test.start() for test in self.tests]

    def judge(
        self, rows: Observed, p_values: Floats, states: list[Floats]
    ) -> tuple[Finding, Bools]:
        """Return the joint finding, and the rows that only their own reading speaks against."""
        causes = np.full(p_values.size, rows.inputs.shape[1])
        deviations = rows.scores
        onsets = rows.places
        is_alone = np.ones(p_values.size, bool)
        tests: Sequence[Test] = self.tests
        for test, state in reversed(list(zip(tests, states, strict=True))):
            finding = test.judge(rows, state)
            adjusted = _READING_WEIGHT * finding.p_values
            is_suspicious = adjusted < _SUSPICIOUS
            p_values = np.where(np.isnan(p_values) & ~np.isnan(adjusted), 1, p_values)
            is_lower = is_suspicious & (adjusted < p_values)
            p_values = np.where(is_lower, adjusted, p_values)
            onsets = np.where(is_lower, np.fmin(onsets, finding.onsets), onsets)
            causes = np.where(is_suspicious, finding.causes, causes)
            deviations = np.where(is_suspicious, finding.deviations, deviations)
            is_alone &= ~is_suspicious
            rows = rows._replace(scores=np.where(is_alone, rows.scores, np.nan))
        return Finding(p_values, causes, deviations, onsets), is_alone


def fit_monitor(inputs: Frame, scores: Floats, in_order: bool) -> Monitor:
    """Learn from healthy rows, and the normal scores of their held-out residuals."""
    # A wrong input also spoils the reading, so the inputs' test runs first.
    tests = [fit_drift_test(scores if in_order else None), fit_input_test(inputs, in_order)]
    return Monitor([test for test in tests if test is not None])
