"""Does a small shift of the reading last? EWMA charts (Roberts 1959) of its normal scores.

In a record, a shift that has been reported for long enough becomes a second level to be held
against. A reading is then suspect only if it fits neither that nor the training rows' level.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import stdtr

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_averages, settled_sd
from nearfit._stats.robust import WINSOR_SDS
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.monitor.findings import DRIFT, MODEL_ERROR, SUSPICIOUS, TARGET, Finding, alarms_at
from nearfit.timeseries.kalman import LASTING_READINGS

HALF_LIVES = np.array([3.0, 12, 48, 192])  # In readings. Longer ones find smaller shifts, later.
_CLIP = WINSOR_SDS - 1  # So that one outlier does not stay in the averages.
_REPORTED = WINSOR_SDS + 1  # The t beyond which a shift is flagged at the default level.


@helper
def _chart(score: float, gains: Floats, sds: Floats, averages: Floats) -> tuple[float, int]:
    # The largest t, and its half-life. A shift is only as large as the faster averages still show,
    # so flags end when it does.
    shown = math.inf
    largest = 0.0
    best = 0
    for k in range(gains.size):
        averages[k] += gains[k] * (score - averages[k])
        shown = min(shown, max(averages[k] * math.copysign(1.0, averages[0]), 0.0))
        if shown / sds[k] > largest:
            largest = shown / sds[k]
            best = k
    return largest, best


@kernel
def _follow(rows: Floats, gains: Floats, sds: Floats, state: Floats, out: Floats) -> None:
    trained, shifted, onsets, shift = state[0], state[1], state[2], state[3]
    LEVEL, SINCE, COUNT, TOTAL = 0, 1, 2, 3
    for i in range(rows.shape[1]):
        score, place, moment = rows[0, i], rows[1, i], rows[2, i]
        if math.isnan(score):
            continue
        score = min(max(score, -_CLIP), _CLIP)
        first, _ = _chart(score, gains, sds, trained)
        second, best = _chart(score - shift[LEVEL], gains, sds, shifted)
        for k in range(gains.size):
            if abs(shifted[k]) < sds[k] or math.isnan(onsets[k]):
                onsets[k] = place
        t = out[0, i] = min(first, second)
        out[1, i] = onsets[best]
        if t > _REPORTED:
            if shift[COUNT] == 0:
                shift[SINCE] = moment
                shift[TOTAL] = 0
            shift[COUNT] += 1
            shift[TOTAL] += score
        elif t < 1:
            shift[COUNT] = 0
        is_lasting = shift[COUNT] >= LASTING_READINGS and moment - shift[SINCE] >= 1
        if is_lasting or (first < 1 and second > _REPORTED):
            shift[LEVEL] = shift[TOTAL] / shift[COUNT] if is_lasting else 0.0
            shift[COUNT] = 0
            for k in range(gains.size):
                shifted[k] = 0 if is_lasting else trained[k]


@dataclass(frozen=True)
class DriftTest(State):
    """How far the moving averages stray in healthy rows."""

    healthy_sds: Annotated[Floats, "4"]

    def start(self) -> Floats:
        """Return both levels' averages, where each was last unremarkable, and the shift."""
        state = np.zeros((4, 4))
        state[2] = np.nan
        return state

    def judge(self, scores: Floats, places: Floats, moments: Floats, state: Floats) -> Finding:
        """Test normal scores, which are NaN without a reading, and advance the state.

        `moments` are in units of the time for which a shift is reported; NaN for independent rows.
        """
        t, onsets = out = np.stack([np.zeros(places.size), places])
        given = np.stack([scores, places, moments])
        _follow(given, 1 - np.exp2(-1 / HALF_LIVES), self.healthy_sds, state, out)
        # Both signs and each half-life count (Bonferroni), and the sizes are only estimates.
        p_values = np.where(np.isnan(scores), np.nan, 1.0)  # Under t = 3 they do not count.
        p_values[t > 3] = 2 * self.healthy_sds.size * stdtr(MIN_SAMPLE, -t[t > 3])
        at = np.flatnonzero(p_values < SUSPICIOUS)
        alarms = alarms_at(
            at, cause=TARGET, kind=DRIFT, p_value=p_values[at], size=scores[at], onset=onsets[at]
        )
        return Finding(p_values, alarms)


def fit_drift_test(scores: Floats | None = None) -> DriftTest:
    """Learn from a record's held-out normal scores; without any, take rows as independent."""
    sizes = np.hypot(settled_sd(HALF_LIVES), MODEL_ERROR)
    if scores is None or not np.isfinite(scores).any():
        return DriftTest(sizes)
    scores = np.clip(scores[np.isfinite(scores)], -_CLIP, _CLIP)[:, None]
    averages = moving_averages(scores, np.ones(scores.size), HALF_LIVES, np.zeros((1, sizes.size)))
    return DriftTest(np.maximum(sizes, np.sqrt(np.mean(averages[:, 0] ** 2, axis=0))))
