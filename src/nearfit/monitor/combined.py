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

# Each further test gets this much less of the level than the reading (weighted Bonferroni),
_OTHER_TESTS = 4
_SUSPICIOUS = 1e-3  # and counts only below this, where its modelled tail begins.
READING_SHARE = 1 / (1 + 2 / _OTHER_TESTS)  # Of the level, beside the two further tests.
_CLOSELY = 0.2  # In sds: the error of a stand-in, which then adds 4% of its effect's variance.


@dataclass(frozen=True)
class Monitor(State):
    """The further tests. Where several are suspicious, the last names the cause."""

    tests: list[DriftTest | InputTest] = field(default_factory=lambda: [fit_drift_test()])

    def start(self) -> list[Floats]:
        return [test.start() for test in self.tests]

    def judge(
        self, rows: Observed, p_values: Floats, states: list[Floats]
    ) -> tuple[Finding, Bools]:
        """Return the joint finding, and the rows that only their own reading speaks against."""
        causes = np.full(p_values.size, rows.inputs.shape[1])
        sizes = rows.scores
        onsets = rows.places
        is_alone = np.ones(p_values.size, bool)
        tests: Sequence[Test] = self.tests
        for test, state in zip(tests, states, strict=True):
            finding = test.judge(rows, state)
            adjusted = _OTHER_TESTS * finding.p_values
            is_suspicious = adjusted < _SUSPICIOUS
            p_values = np.where(np.isnan(p_values) & ~np.isnan(adjusted), 1, p_values)
            is_lower = is_suspicious & (adjusted < p_values)
            p_values = np.where(is_lower, adjusted, p_values)
            onsets = np.where(is_lower, np.fmin(onsets, finding.onsets), onsets)
            causes = np.where(is_suspicious, finding.causes, causes)
            sizes = np.where(is_suspicious, finding.sizes, sizes)
            is_alone &= ~is_suspicious
        return Finding(p_values, causes, sizes, onsets), is_alone

    def with_stand_ins(self, X: Floats, muted: list[int]) -> tuple[Floats, bool]:
        """Return X with the muted inputs as the others expect them, and whether that is close."""
        for test in self.tests:
            if isinstance(test, InputTest) and set(muted) < set(test.columns):
                lost = np.isin(test.columns, muted)
                X = X.copy()
                X[:, np.array(test.columns)[lost]], sds = test.agreement.expected(
                    X[:, test.columns], lost
                )
                return X, bool(sds.max() < _CLOSELY)
        return X, False


def fit_monitor(inputs: Frame, scores: Floats, in_order: bool) -> Monitor:
    """Learn from healthy rows, and the normal scores of their held-out residuals."""
    # A wrong input also spoils the reading, so the inputs' test comes last.
    tests = [fit_drift_test(scores if in_order else None), fit_input_test(inputs, in_order)]
    return Monitor([test for test in tests if test is not None])
