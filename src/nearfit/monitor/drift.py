"""Does a small shift of the reading last? EWMA charts (Roberts 1959) of its normal scores.

In a record, a shift that has been reported for long enough becomes a second level to be held
against. A reading is then suspect only if it fits neither that nor the training rows' level.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import stdtr, stdtrit

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_averages, settled_sd
from nearfit._stats.robust import WINSOR_SDS
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.monitor.findings import DRIFT, MODEL_ERROR, SUSPICIOUS, TARGET, Finding, alarms_at
from nearfit.timeseries.kalman import LASTING_READINGS

HALF_LIVES = np.array([3.0, 12, 48, 192])  # In readings. Longer ones find smaller shifts, later.
_TRIALS = 2 * (HALF_LIVES.size - 1)  # Both signs and each half-life count (Bonferroni).
_CLIP = WINSOR_SDS - 1  # So that one outlier does not stay in the averages.
_REPORTED = WINSOR_SDS + 1  # The t beyond which a shift is flagged at the default level.


@helper
def _chart(score: float, gains: Floats, sds: Floats, averages: Floats) -> tuple[float, int]:
    # The largest t, and its half-life. A shift is only as large as the faster averages still show,
    # so flags end when it does. The fastest raises none: a model may misfit for a few rows.
    shown = math.inf
    largest = 0.0
    best = 0
    for k in range(gains.size):
        averages[k] += gains[k] * (score - averages[k])
        if k > 0:  # What a faster average refutes is forgotten.
            reach = _CLIP * math.sqrt(gains[k - 1] / (2 - gains[k - 1]))
            low, high = min(averages[k - 1] - reach, 0.0), max(averages[k - 1] + reach, 0.0)
            averages[k] = min(max(averages[k], low), high)
        shown = min(shown, max(averages[k] * math.copysign(1.0, averages[0]), 0.0))
        if k > 0 and shown / sds[k] > largest:
            largest = shown / sds[k]
            best = k
    return largest, best


@kernel
def _follow(
    rows: Floats, gains: Floats, table: Floats, patience: float, state: Floats, out: Floats
) -> None:
    trained, shifted, onsets, shift, pace, sds = (
        state[0],
        state[1],
        state[2],
        state[3],
        state[4],
        state[5],
    )
    LEVEL, SINCE, COUNT, TOTAL = 0, 1, 2, 3
    LATEST, OCTAVES, READINGS = 0, 1, 2
    for i in range(rows.shape[1]):
        score, place, moment = rows[0, i], rows[1, i], rows[2, i]
        if math.isnan(score):
            continue
        score = min(max(score, -_CLIP), _CLIP)
        if moment > pace[LATEST]:  # The mean log of the steps between readings.
            octaves = min(max(math.log2(moment - pace[LATEST]), 0.0), table.shape[0] - 1.0)
            pace[READINGS] += 1
            pace[OCTAVES] += max(gains[1], 1 / pace[READINGS]) * (octaves - pace[OCTAVES])
        if not moment < pace[LATEST]:
            pace[LATEST] = moment
        lower = min(int(pace[OCTAVES]), table.shape[0] - 2)
        for k in range(gains.size):
            sds[k] = table[lower, k] + (pace[OCTAVES] - lower) * (
                table[lower + 1, k] - table[lower, k]
            )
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
        is_lasting = shift[COUNT] >= LASTING_READINGS and moment - shift[SINCE] >= patience
        if is_lasting or (first < 1 and second > _REPORTED):
            shift[LEVEL] = shift[TOTAL] / shift[COUNT] if is_lasting else 0.0
            shift[COUNT] = 0
            for k in range(gains.size):
                shifted[k] = 0 if is_lasting else trained[k]


@dataclass(frozen=True)
class DriftTest(State):
    """How far the moving averages stray in healthy rows."""

    healthy_sds: Annotated[Floats, "5 4"]  # For readings 1, 2, 4, 8 and 16 steps apart.

    def start(self) -> Floats:
        """Return both levels' averages and onsets, the shift, the pace, and the sds at it."""
        state = np.zeros((6, 4))
        state[2] = state[4, 0] = np.nan
        return state

    def judge(
        self, scores: Floats, places: Floats, moments: Floats, patience: float, state: Floats
    ) -> Finding:
        """Test normal scores, which are NaN without a reading, and advance the state.

        `moments` are in steps, and NaN for independent rows. A shift is reported for
        `patience` steps.
        """
        t, onsets = out = np.stack([np.zeros(places.size), places])
        given = np.stack([scores, places, moments])
        _follow(given, 1 - np.exp2(-1 / HALF_LIVES), self.healthy_sds, float(patience), state, out)
        # Student's law, as the sds are only estimates.
        p_values = np.where(np.isnan(scores), np.nan, 1.0)  # Under t = 3 they do not count.
        p_values[t > 3] = _TRIALS * stdtr(MIN_SAMPLE, -t[t > 3])
        at = np.flatnonzero(p_values < SUSPICIOUS)
        alarms = alarms_at(
            at, cause=TARGET, kind=DRIFT, p_value=p_values[at], size=scores[at], onset=onsets[at]
        )
        return Finding(p_values, alarms)


def fit_drift_test(scores: Floats | None = None) -> DriftTest:
    """Learn from a record's held-out normal scores; without any, take rows as independent."""
    gaps = 2 ** np.arange(5)
    sds = np.tile(settled_sd(HALF_LIVES), (gaps.size, 1))
    if scores is not None and (rows := np.flatnonzero(np.isfinite(scores))).size > 1:
        clipped = np.clip(scores[rows], -_CLIP, _CLIP)
        strides = np.clip(gaps // np.median(np.diff(rows)), 1, rows.size).astype(np.int64)
        for own, stride in zip(sds, strides, strict=True):  # Sparser readings share less error.
            series = clipped[: rows.size - rows.size % stride].reshape(-1, stride)
            state = np.zeros((stride, HALF_LIVES.size))
            averages = moving_averages(series, np.ones(len(series)), HALF_LIVES, state)
            np.maximum(own, np.sqrt(np.mean(averages**2, axis=(0, 1))), out=own)
    # They are also fewer trials, so a smaller t means as much.
    limits = stdtrit(MIN_SAMPLE, SUSPICIOUS / _TRIALS * gaps)
    return DriftTest(np.hypot(sds, MODEL_ERROR) * (limits / limits[0])[:, None])
