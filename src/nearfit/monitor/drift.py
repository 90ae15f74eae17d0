"""Does a small shift of the reading last? EWMA charts (Roberts 1959) of its normal scores."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import stdtr

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_averages, settled_sd
from nearfit._stats.robust import WINSOR_SDS
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.monitor.findings import HALF_LIVES, MODEL_ERROR, Finding, Observed


@dataclass(frozen=True)
class DriftTest(State):
    """How far the moving averages stray in healthy rows."""

    healthy_sds: Annotated[Floats, "4"]

    def start(self) -> Floats:
        """Return the moving averages, and the last place at which each was unremarkable."""
        return np.stack([np.zeros(self.healthy_sds.size), np.full(self.healthy_sds.size, np.nan)])

    def judge(self, rows: Observed, state: Floats) -> Finding:
        averages = _averages(rows.scores, state[:1])
        each = np.arange(len(averages))
        marks = np.where(np.abs(averages) < self.healthy_sds, 1 + each[:, None], 0)
        onsets = np.vstack([state[1], np.tile(rows.places[:, None], self.healthy_sds.size)])
        onsets = np.take_along_axis(onsets, np.maximum.accumulate(marks), axis=0)
        state[1] = onsets[-1]
        # A shift is only as large as the faster averages still show, so flags end when it does.
        shown = np.maximum(averages * np.sign(averages[:, :1]), 0)
        t = np.minimum.accumulate(shown, axis=1) / self.healthy_sds
        # Both signs and each half-life count (Bonferroni), and the sizes are only estimates.
        p_values = np.ones(t.shape)  # Under t = 3 they are too large to count, and slow.
        p_values[t > 3] = 2 * self.healthy_sds.size * stdtr(MIN_SAMPLE, -t[t > 3])
        best = p_values.argmin(axis=1)
        return Finding(
            p_values=np.where(np.isnan(rows.scores), np.nan, p_values[each, best]),
            causes=np.full(each.size, rows.inputs.shape[1]),
            deviations=rows.scores,
            onsets=onsets[each, best],
        )


def _averages(scores: Floats, state: Floats) -> Floats:
    # So that one outlier does not stay in the averages.
    winsorized = np.clip(scores, 1 - WINSOR_SDS, WINSOR_SDS - 1)[:, None]
    return moving_averages(winsorized, np.ones(scores.size), HALF_LIVES, state)[:, 0]


def fit_drift_test(scores: Floats | None = None) -> DriftTest:
    """Learn from a record's held-out normal scores; without any, take rows as independent."""
    sizes = np.hypot(settled_sd(HALF_LIVES), MODEL_ERROR)
    if scores is None or not np.isfinite(scores).any():
        return DriftTest(sizes)
    averages = _averages(scores[np.isfinite(scores)], np.zeros((1, sizes.size)))
    return DriftTest(np.maximum(sizes, np.sqrt(np.mean(averages**2, axis=0))))
