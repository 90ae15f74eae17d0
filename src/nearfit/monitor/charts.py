"""Control charts of many channels: each as it is, and as moving averages (Lowry et al. 1992).

At each half-life there are two statistics of the standardised channels: their mean square, for a
change in many, and their largest square, for a change in one.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.fft import irfft, rfft
from scipy.special import ndtr, ndtri, stdtrit

from nearfit._runtime.jit import ZERO, helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_averages, settled_sd
from nearfit._stats.robust import WINSOR_SDS
from nearfit.monitor.findings import DEADBAND, SUSPICIOUS, TAIL

# These trade faults found against false alarms in the `faults` suite.
_HALF_LIVES = np.array([0.0, 2, 8])  # In rows. Longer ones find smaller shifts, and end later.
_RARE = 0.02  # The share of healthy rows at which the tail is anchored.
_LIGHTER = 0.7  # A mean of squares has a lighter tail than the largest, so its limit is nearer.
_HEAVY = 2.0  # The most by which a heavy tail raises a channel's variance.
_GROSS = 10.0  # Times the threshold. With less, a fault that swings is lost between its peaks.
_FEW = 25  # A channel with no more independent values has probably yet to show its slowest part.
_MAX_DRIFT = 8.0  # The most by which such a channel's limit is raised.
# A cleared alarm stays on for as many rows as it has lasted, up to this (ISA 18.2). More bridges a
# fault that comes and goes, and ends later.
_OFF_DELAY = 4


class Charted(NamedTuple):
    """What the charts make of each row."""

    ratios: Floats  # Of the most unusual statistic to its limit; a held alarm keeps its last one.
    speaker: Floats  # The place of that one's half-life; -1 if an alarm is only held.
    strengths: Floats  # Each channel's own ratio, at that half-life.


@helper
def _ratio(averages: Floats, weights: Floats, limits: Floats, k: int, out: Floats) -> float:
    total = largest = 0.0
    for j in range(averages.size):
        out[j] = 0 if math.isnan(averages[j]) else averages[j] ** 2 * weights[j]
        total += out[j]
        largest = max(largest, out[j])
    mean = (total / averages.size - limits[0, 0, k]) / limits[1, 0, k]
    return max(mean, (largest - limits[0, 1, k]) / limits[1, 1, k])


@kernel
def _chart(
    channels: Floats,
    shares: Floats,
    model: tuple[Floats, Floats, Floats, float, int],
    state: Floats,
    work: Floats,
    out: Charted,
) -> None:
    gains, weights, limits, threshold, off_delay = model
    alarm = state[0]  # The row alone needs no state, so its place holds the alarm's.
    LEFT, AGE = 0, 1
    for i in range(channels.shape[0]):
        ratio = _ratio(channels[i], weights[0], limits, ZERO, work[0])
        speaker = ZERO
        # A row that is a fault by itself is counted once, and stays out of the averages. Under a
        # gross one they fade, so that they do not outlast it.
        for k in range(1, gains.size if ratio > _GROSS * threshold else 0):
            for j in range(channels.shape[1]):
                state[k, j] *= 1 - gains[k]
        for k in range(1, gains.size if ratio <= threshold else 0):
            for j in range(channels.shape[1]):
                work[k, j] = channels[i, j]
                if not math.isnan(channels[i, j]):
                    clip = WINSOR_SDS / math.sqrt(weights[0, j])
                    lasting = min(max(channels[i, j], -clip), clip) * shares[i, j] ** 2
                    state[k, j] += gains[k] * (lasting - state[k, j])
                    work[k, j] = state[k, j]
            lasting = _ratio(work[k], weights[k], limits, k, work[k])
            if lasting > ratio:
                ratio = lasting
                speaker = k
        for j in range(channels.shape[1]):
            out.strengths[i, j] = (work[speaker, j] - limits[0, 1, speaker]) / limits[1, 1, speaker]
        is_held = alarm[LEFT] > 0 and off_delay > 0
        if ratio > threshold * (DEADBAND if is_held else 1):
            alarm[LEFT] = 1 + min(alarm[AGE], off_delay)
            alarm[AGE] += 1
        elif is_held:
            alarm[LEFT] -= 1
        if alarm[LEFT] == 0 or off_delay == 0:
            alarm[LEFT] = alarm[AGE] = 0
        if ratio > threshold:
            state[-1, 0] = ratio
        elif alarm[LEFT] > 0:
            ratio = state[-1, 0]
            speaker = -1
        out.ratios[i] = ratio
        out.speaker[i] = speaker


@dataclass(frozen=True)
class Charts(State):
    """The limits of healthy channels."""

    half_lives: Annotated[Floats, "half_lives"]  # The first is 0, for the row alone.
    sds: Annotated[Floats, "half_lives channels"]
    # Of the mean square and the largest square: their usual values, and their limits' excess.
    limits: Annotated[Floats, "2 2 half_lives"]
    rarity: float  # The share of healthy rows beyond the limits.
    tail: float
    off_delay: int = 0

    @property
    def threshold(self) -> float:
        """The ratio from which a row is suspicious."""
        return float((self.rarity / SUSPICIOUS) ** (1 / self.tail))

    def start(self) -> Floats:
        """Return the alarm's timers, the averages, and in a last row the alarm's last ratio."""
        return np.zeros((self.half_lives.size + 1, self.sds.shape[1]))

    def follow(self, channels: Floats, shares: Floats, state: Floats) -> Charted:
        """Chart the next rows, and advance the state.

        A channel's usual variance is these `shares` of its own. The rest comes from missing tags
        and lasts from row to row, so the channel then counts for less in the averages.
        """
        n, count = channels.shape
        out = Charted(np.empty(n), np.empty(n), np.empty((n, count)))
        gains = 1 - np.exp2(-1 / np.maximum(self.half_lives, 1e-9))
        weights = np.ascontiguousarray(self.sds**-2.0)
        model = gains, weights, self.limits, self.threshold, self.off_delay
        _chart(np.ascontiguousarray(channels), shares, model, state, np.empty(weights.shape), out)
        return out

    def alone(self, channels: Floats) -> Charted:
        """Chart each row by itself."""
        own = Charts(
            self.half_lives[:1], self.sds[:1], self.limits[..., :1].copy(), self.rarity, self.tail
        )
        return own.follow(channels, np.ones(channels.shape), own.start())

    def p_values(self, ratios: Floats) -> Floats:
        return np.minimum(self.rarity * np.clip(ratios, 0.01, 1e30) ** -self.tail, 1)


def drift_allowance(channels: Floats) -> Floats:
    """Return the factor on each channel's limit.

    A slow one has few independent values (Bayley and Hammersley 1946), so it has shown little of
    its range: its limit is Student's, not the normal one.
    """
    n = len(channels)
    spectrum = np.abs(rfft(channels - channels.mean(axis=0), 2 * n, axis=0)) ** 2
    covariances = irfft(spectrum, axis=0)[:n]
    initial = np.sum(covariances, axis=0, where=np.minimum.accumulate(covariances > 0))
    independent = n / np.maximum(2 * initial / (covariances[0] + 1e-300) - 1, 1)
    return np.minimum(
        stdtrit(independent**2 / (independent + _FEW), ndtr(WINSOR_SDS)) / WINSOR_SDS, _MAX_DRIFT
    )


def fit_charts(held_out: Floats, shares: Floats, least: Floats, sorting: Floats | None) -> Charts:
    """Learn from healthy rows' channels, whose sds are at `least` these, and their `shares`.

    The rows are in order, or else independent: then a file's `sorting` may add so many of each
    channel's sds to its averages.
    """
    n, count = held_out.shape
    is_known = ~np.isnan(held_out)
    own = np.sqrt(np.nansum(held_out**2, axis=0) / np.maximum(is_known.sum(axis=0), 1))
    own = np.maximum(own, least)
    winsorized = np.clip(held_out, -WINSOR_SDS * own, WINSOR_SDS * own) * shares**2
    averages = moving_averages(winsorized, np.ones(n), _HALF_LIVES, np.zeros((count, 3)))
    averages[:, :, 0] = held_out
    averages[~is_known] = 0
    squares = np.square(averages, out=averages)
    variances = np.maximum(squares.mean(axis=0), (own[:, None] * settled_sd(_HALF_LIVES)) ** 2)
    # A channel with a heavy tail is scaled to match the normal one there.
    tails = np.quantile(squares[:, :, 0], 1 - _RARE / 10, axis=0) / ndtri(_RARE / 20) ** 2
    heavy = np.clip(tails / variances[:, 0], 1, _HEAVY)[:, None]
    if sorting is not None:
        variances[:, 1:] += (sorting * own)[:, None] ** 2
        squares[:, :, 1:] = squares[:, :, :1] * (variances[:, 1:] / variances[:, :1]) / 2
    squares /= variances
    statistics = np.stack([squares.mean(axis=1), squares.max(axis=1)], axis=1)
    usual = np.median(statistics, axis=0)
    excess = np.quantile(statistics, 0.99, axis=0) - usual
    excess = np.maximum(excess, usual / 4) + 1e-9  # States alone would give a statistic no spread.
    ratios = np.sort(((statistics - usual) / excess).max(axis=(1, 2)))
    beyond = max(int(_RARE * n), 1)
    limits = np.stack([usual, excess * max(ratios[-beyond], 1 / 2)])
    charts = Charts(_HALF_LIVES, np.sqrt((variances * heavy).T), limits, beyond / n, TAIL)
    if sorting is not None:
        # Hill's (1975) estimate; in a record, the largest ratios are all of one episode.
        top = np.maximum(ratios[-max(beyond, 10) :], 1e-9)
        tail = np.clip(1 / max(np.log(top / top[0]).mean(), 1e-9), 1.5, TAIL)
        return replace(charts, tail=float(tail))
    limits[1, 0] *= _LIGHTER
    sds = charts.sds * drift_allowance(np.nan_to_num(held_out))
    return replace(charts, sds=sds, off_delay=_OFF_DELAY)
