"""Does a small shift of the reading last? EWMA charts (Roberts 1959) of its normal scores.

In a record, a shift that has been reported for long enough becomes a second level to be held
against. A reading is then suspect only if it fits neither that nor the training rows' level.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_averages, settled_sd
from nearfit._stats.robust import WINSOR_SDS
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.monitor.findings import (
    DEADBAND,
    DRIFT,
    MODEL_ERROR,
    SUSPICIOUS,
    TARGET,
    Finding,
    alarms_at,
)
from nearfit.timeseries.kalman import LASTING_READINGS

# These trade drifts found against false alarms in the `faults` suite.
_HALF_LIVES = np.array([3.0, 12, 48, 192])  # In readings. Longer ones find smaller shifts, later.
_EPISODIC = 1.3  # A model's lasting error comes in episodes, so its variance counts so many times.

_TRIALS = 2 * (_HALF_LIVES.size - 1)  # Both signs, and each half-life that raises an alarm.
_CLIP = WINSOR_SDS - 1  # So that one outlier does not stay in the averages.
_LIMIT = float(-stdtrit(MIN_SAMPLE, SUSPICIOUS / _TRIALS))  # Student's, as the sds are estimates.


class Readings(NamedTuple):
    """The next rows of one unit, in order."""

    scores: Floats  # Normal scores; NaN without a reading.
    places: Floats
    moments: Floats  # In steps; NaN for independent rows.
    is_flagged: Floats  # 1 if the reading was, by itself.


@helper
def _chart(score: float, gains: Floats, sds: Floats, averages: Floats) -> tuple[float, int]:
    # The largest t, and its half-life. A shift is only as large as the faster averages still show,
    # so flags end when it does. The fastest raises none: a model may misfit for a few rows.
    # Huber's clip is about the latest level too (Gelper, Fried and Croux 2010), as well as zero.
    score = min(max(score, min(averages[0], 0.0) - _CLIP), max(averages[0], 0.0) + _CLIP)
    for k in range(gains.size):
        averages[k] += gains[k] * (score - averages[k])
    sign = math.copysign(1.0, averages[1])
    # A large shift that the fastest no longer shows is over, and is forgotten.
    is_over = sign * (averages[1] - averages[0]) > _CLIP / 4 and sign * averages[1] > 2
    shown = sign * averages[0]
    largest = 0.0
    best = 0
    for k in range(1, gains.size):
        if is_over:
            averages[k] = 0
        shown = min(shown, sign * averages[k])
        if shown / sds[k] > largest:
            largest = shown / sds[k]
            best = k
    return largest, best


@helper
def _keep_pace(moment: float, gain: float, table: Floats, pace: Floats, sds: Floats) -> None:
    # Follow the mean log of the steps between readings, and interpolate the sds at it.
    LATEST, OCTAVES, READINGS = 0, 1, 2
    if moment > pace[LATEST]:
        octaves = min(max(math.log2(moment - pace[LATEST]), 0.0), table.shape[0] - 1.0)
        pace[READINGS] += 1
        pace[OCTAVES] += max(gain, 1 / pace[READINGS]) * (octaves - pace[OCTAVES])
    if not moment < pace[LATEST]:
        pace[LATEST] = moment
    lower = min(int(pace[OCTAVES]), table.shape[0] - 2)
    for k in range(sds.size):
        sds[k] = table[lower, k] + (pace[OCTAVES] - lower) * (table[lower + 1, k] - table[lower, k])


@kernel
def _follow(
    rows: Floats, gains: Floats, table: Floats, patience: float, state: Floats, out: Floats
) -> None:
    trained, shifted, onsets, shift = state[0], state[1], state[2], state[3]
    pace, sds = state[4], state[5]
    LEVEL, SINCE, COUNT, TOTAL = 0, 1, 2, 3
    ALARM = 3  # Beside the pace: the last t over the limit, while its alarm is on.
    for i in range(rows.shape[1]):
        score, place, moment = rows[0, i], rows[1, i], rows[2, i]
        if math.isnan(score):
            continue
        _keep_pace(moment, gains[1], table, pace, sds)
        first, _ = _chart(score, gains, sds, trained)
        second, best = _chart(score - shift[LEVEL], gains, sds, shifted)
        for k in range(gains.size):
            if abs(shifted[k]) < sds[k] or math.isnan(onsets[k]):
                onsets[k] = place
        t = min(first, second)
        if t > _LIMIT or t < DEADBAND * _LIMIT or math.isnan(moment):
            pace[ALARM] = t if t > _LIMIT else 0
        t = out[0, i] = max(t, pace[ALARM])
        out[1, i] = onsets[0 if abs(shifted[0]) > 2 else best]  # A large shift is a sudden one.
        if t > _LIMIT or rows[3, i]:
            if shift[COUNT] == 0:
                shift[SINCE] = moment
                shift[TOTAL] = 0
            shift[COUNT] += 1
            shift[TOTAL] += score
        elif t < 1:
            shift[COUNT] = 0
        is_lasting = shift[COUNT] >= LASTING_READINGS and moment - shift[SINCE] >= patience
        is_back = second > DEADBAND * _LIMIT and abs(trained[0]) < abs(shifted[0])
        if is_lasting or is_back:
            shift[LEVEL] = shift[TOTAL] / shift[COUNT] if is_lasting else 0.0
            shift[COUNT] = 0
            for k in range(gains.size):
                shifted[k] = 0
                trained[k] *= is_lasting


@dataclass(frozen=True)
class DriftTest(State):
    """How far the moving averages stray in healthy rows."""

    healthy_sds: Annotated[Floats, "5 4"]  # For readings 1, 2, 4, 8 and 16 steps apart.

    def start(self) -> Floats:
        """Return both levels' averages, their onsets, the shift, the pace, and the sds at it."""
        state = np.zeros((6, 4))
        state[2] = state[4, 0] = np.nan
        return state

    def judge(self, rows: Readings, patience: float, state: Floats) -> Finding:
        """Test the readings, and advance the state. A shift is reported for `patience` steps."""
        t, onsets = out = np.stack([np.zeros(rows.places.size), rows.places])
        gains = 1 - np.exp2(-1 / _HALF_LIVES)
        _follow(np.array(rows, float), gains, self.healthy_sds, float(patience), state, out)
        p_values = np.where(np.isnan(rows.scores), np.nan, 1.0)
        at = np.flatnonzero(t > _LIMIT)
        p_values[at] = _TRIALS * stdtr(MIN_SAMPLE, -t[at])
        found = {"p_value": p_values[at], "size": rows.scores[at], "onset": onsets[at]}
        return Finding(p_values, alarms_at(at, cause=TARGET, kind=DRIFT, **found))


def fit_drift_test(scores: Floats | None = None) -> DriftTest:
    """Learn from a record's held-out normal scores; without any, take rows as independent."""
    gaps = 2 ** np.arange(5)
    sds = np.tile(settled_sd(_HALF_LIVES), (gaps.size, 1))
    if scores is not None and (rows := np.flatnonzero(np.isfinite(scores))).size > 1:
        clipped = np.clip(scores[rows], -_CLIP, _CLIP)
        strides = np.clip(gaps // np.median(np.diff(rows)), 1, rows.size).astype(np.int64)
        for own, stride in zip(sds, strides, strict=True):  # Sparser readings share less error.
            series = clipped[: rows.size - rows.size % stride].reshape(-1, stride)
            state = np.zeros((stride, _HALF_LIVES.size))
            averages = moving_averages(series, np.ones(len(series)), _HALF_LIVES, state)
            lasting = np.maximum(np.mean(averages**2, axis=(0, 1)) - own**2, 0)
            own[:] = np.sqrt(own**2 + _EPISODIC * lasting)
    # They are also fewer trials, so a smaller t means as much.
    limits = -stdtrit(MIN_SAMPLE, SUSPICIOUS / _TRIALS * gaps)
    return DriftTest(np.hypot(sds, MODEL_ERROR) * (limits / _LIMIT)[:, None])
