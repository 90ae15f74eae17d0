"""Do a row's inputs look like the training rows and agree with each other? Does a shift last?

Each numeric input has two channels: its standardised value, and its residual when it is regressed
on all the others. Channels are averaged over several half-lives, so that small shifts add up,
and scaled by their size in held-out stretches. Their mean square and largest square are the
statistics; the largest names the cause.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import ndtri, stdtr

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import out_of_fold, stretch_splits
from nearfit._stats.sampling import sample_rows
from nearfit.table.frame import Frame
from nearfit.timeseries.history import running_means

_HALF_LIVES = np.array([0.0, 3, 12])  # Of the inputs' channels, in rows,
_DRIFT_HALF_LIVES = np.array([3.0, 12, 48, 192])  # and of the reading's.
_DRIFT_DF = 30  # The sizes of those are only estimates.
_CLIP = 4.0  # In sds. One outlier must not stay in the averages.
_MAX_INPUTS = 300
_MAX_ROWS = 50_000
_MIN_ROWS = 30
_RIDGE = 0.05  # On the correlations, times columns over rows.
_TAIL = 4.0  # Beyond the healthy rows, a statistic's tail falls as this power, or more slowly.
# A steady channel has this share of its variance within stretches.
_STEADY = 0.6
_MAX_DRIFT = 8.0
_RARE = 0.005  # The share of healthy rows that it is anchored at.
_SHARED = 0.3  # In sds: what a model's own error may add to every row of a file.


def _settled(half_lives: Floats) -> Floats:
    # The sd of running means of independent values of sd 1.
    gains = 1 - np.exp2(-1 / np.maximum(half_lives, 1e-9))
    return np.sqrt(gains / (2 - gains))


@dataclass
class Agreement(State):
    """The inputs' joint distribution, as normal once heavy tails are compressed."""

    center: Annotated[Floats, "watched"]
    unit: Annotated[Floats, "watched"]
    knee: Annotated[Floats, "watched"]  # Values pass through knee asinh(z / knee).
    precision: Annotated[Floats, "watched watched"]

    def _scores(self, X: Floats) -> Floats:
        return self.knee * np.arcsinh((X - self.center) / self.unit / self.knee)

    def channels(self, X: Floats) -> Floats:
        """Return each input's standardised value, then each one's residual; NaN at gaps."""
        z = self._scores(X)
        gaps = np.isnan(z)
        P = self.precision
        residuals = np.einsum("ij,jk->ik", np.nan_to_num(z), P) / np.sqrt(P.diagonal())
        rows = np.flatnonzero(gaps.any(axis=1))
        patterns, numbers = np.unique(gaps[rows], axis=0, return_inverse=True)
        for number, lost in enumerate(patterns):  # Regress on the inputs that are there.
            own = rows[numbers.ravel() == number]
            kept = np.flatnonzero(~lost)
            link = P[np.ix_(lost, kept)]
            rest = P[np.ix_(kept, kept)] - link.T @ np.linalg.solve(P[np.ix_(lost, lost)], link)
            residuals[own] = np.nan
            residuals[np.ix_(own, kept)] = z[np.ix_(own, kept)] @ rest / np.sqrt(rest.diagonal())
        return np.hstack([z, residuals])

    def expected(self, X: Floats, lost: Bools) -> tuple[Floats, Floats]:
        """Return the likeliest values of the `lost` inputs given the rest, and their sds in z."""
        z = np.nan_to_num(self._scores(X))
        covariance = np.linalg.inv(self.precision[np.ix_(lost, lost)])
        means = -z[:, ~lost] @ self.precision[np.ix_(~lost, lost)] @ covariance
        knee = self.knee[lost]
        values = self.center[lost] + self.unit[lost] * knee * np.sinh(means / knee)
        return values, np.sqrt(covariance.diagonal())


def _fit_agreement(X: Floats, like: Agreement) -> Agreement:
    z = like.channels(X)[:, : X.shape[1]]
    known = np.isfinite(z).sum(axis=0)
    center = like.center + like.unit * np.nansum(z, axis=0) / np.maximum(known, 1)
    z = np.nan_to_num(replace(like, center=center).channels(X)[:, : X.shape[1]])
    z *= np.sqrt(len(z) / np.maximum(known, 1))
    ridge = np.eye(X.shape[1]) * (_RIDGE * X.shape[1] / len(X) + 1e-6)
    return replace(like, center=center, precision=np.linalg.inv(z.T @ z / len(z) + ridge))


@dataclass
class Monitor(State):
    """The limits of healthy inputs."""

    columns: list[int]
    agreement: Agreement
    sizes: Annotated[Floats, "channels 3"]  # Of each channel at each half-life.
    limits: Annotated[Floats, "6"]  # Of the mean squares, then the largest squares.
    rarity: float  # The share of healthy rows beyond the limits.
    tail: float

    def is_consistent(self) -> bool:
        return len(self.sizes) == 2 * len(self.columns) == 2 * self.agreement.center.size

    def start(self) -> Floats:
        return np.zeros((len(self.sizes), 2))

    def _means(self, channels: Floats, state: Floats) -> Floats:
        bounded = np.clip(channels, -_CLIP * self.sizes[:, 0], _CLIP * self.sizes[:, 0])
        lasting = running_means(bounded, np.ones(len(channels)), _HALF_LIVES[1:], state)
        lasting[np.isnan(channels)] = 0
        return np.concatenate([np.nan_to_num(channels)[:, :, None], lasting], axis=2)

    def _statistics(self, means: Floats) -> tuple[Floats, Floats]:
        squares = np.square(means / self.sizes)
        return np.hstack([squares.mean(axis=1), squares.max(axis=1)]), squares

    def judge(self, inputs: Frame, state: Floats) -> tuple[Floats, Ints, Floats]:
        """Return p-values, the columns to blame and their sizes in sds; advance the state."""
        means = self._means(self.agreement.channels(inputs.data[:, self.columns]), state)
        statistics, squares = self._statistics(means)
        ratios = statistics / self.limits
        rows = np.arange(len(means))
        slowest = ratios.argmax(axis=1) % _HALF_LIVES.size
        channel = squares[rows, :, slowest].argmax(axis=1)
        p_values = self.rarity * np.clip(ratios.max(axis=1), 0.01, 1e30) ** -self.tail
        sizes = means[rows, channel, 0] / self.sizes[channel, 0]
        return np.minimum(p_values, 1), np.array(self.columns)[channel % len(self.columns)], sizes


def fit_monitor(inputs: Frame, in_order: bool) -> Monitor | None:
    """Learn from healthy rows. Unless they are `in_order`, a file to check may be sorted."""
    X = inputs.data[-_MAX_ROWS:] if in_order else inputs.data[sample_rows(len(inputs), _MAX_ROWS)]
    columns = [
        j
        for j, kind in enumerate(inputs.kinds)
        if kind == "number" and np.unique(X[~np.isnan(X[:, j]), j]).size > 2
    ][:_MAX_INPUTS]
    if not columns or len(X) < _MIN_ROWS:
        return None
    X = X[:, columns]
    p = len(columns)
    X = X if in_order else X[np.lexsort(X.T)][np.random.default_rng(0).permutation(len(X))]
    center = np.nanmedian(X, axis=0)
    sd = np.nanstd(X, axis=0)
    usual = np.nanquantile(np.abs(X - center), 0.8, axis=0) / 1.28
    unit = np.where(usual > 0, np.minimum(usual, sd), sd)
    knee = np.where(np.nanmax(np.abs(X - center), axis=0) > 6 * unit, 1.5, 1e3)
    whole = _fit_agreement(X, Agreement(center, unit, knee, np.eye(p)))
    held = out_of_fold(
        lambda kept, own: _fit_agreement(X[kept], whole).channels(X[own]).T,
        stretch_splits(len(X), 5),
    )[1].T
    sizes = np.sqrt(np.nanmean(held**2, axis=0))[:, None] * np.ones(3) + 1e-3
    monitor = Monitor(columns, whole, sizes, np.ones(6), _RARE, _TAIL)
    means = monitor._means(held, monitor.start())
    monitor.sizes = np.maximum(np.sqrt(np.mean(means**2, axis=0)), sizes * _settled(_HALF_LIVES))
    if not in_order:  # Sorting moves a value as far as it goes, and a residual unless it is small.
        free = np.r_[np.ones(p), np.maximum(whole.precision.diagonal() ** -0.5, _SHARED)]
        monitor.sizes[:, 1:] = np.hypot(monitor.sizes[:, 1:], free[:, None] * sizes[:, :1])
        means[:, :, 1:] = (
            means[:, :, :1] * (monitor.sizes[:, 1:] / monitor.sizes[:, :1]) * np.sqrt(0.5)
        )
    statistics = monitor._statistics(means)[0]
    count = max(int(_RARE * len(X)), 1)
    monitor.limits = np.quantile(statistics, 0.99, axis=0) + 1e-9
    ratios = np.sort((statistics / monitor.limits).max(axis=1))
    monitor.limits = monitor.limits * ratios[-count]
    monitor.rarity = count / len(X)
    if in_order:  # A channel that only drifted in training will drift on, well beyond that.
        parts = np.array_split(np.nan_to_num(whole.channels(X)), 5)
        within = np.mean([part.var(axis=0) for part in parts], 0)
        total = np.vstack(parts).var(axis=0)
        monitor.sizes *= np.clip(_STEADY * total / (within + 1e-12), 1, _MAX_DRIFT)[:, None]
    else:  # Hill's estimate; in a record, the largest ratios are all of one episode.
        top = ratios[-max(4 * count, 10) :]
        monitor.tail = float(np.clip(1 / max(np.log(top / top[0]).mean(), 1e-9), 1.5, _TAIL))
    return monitor


@dataclass
class Drift(State):
    """How far running means of the reading's normal scores stray in healthy rows."""

    sizes: Annotated[Floats, "4"]

    def start(self) -> Floats:
        """Return the running means, and the last time at which each was unremarkable."""
        return np.stack([np.zeros(4), np.full(4, np.nan)])

    def judge(self, scores: Floats, times: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Return p-values and the times at which the shifts began; advance the state."""
        clipped = np.clip(scores, 1 - _CLIP, _CLIP - 1)[:, None]
        means = running_means(clipped, np.ones(scores.size), _DRIFT_HALF_LIVES, state[:1])[:, 0]
        sizes = np.abs(means) / self.sizes
        rows = np.arange(scores.size)
        marks = np.where(sizes < 1, 1 + rows[:, None], 0)
        onsets = np.vstack([state[1], np.tile(times[:, None], 4)])
        onsets = np.take_along_axis(onsets, np.maximum.accumulate(marks), axis=0)
        state[1] = onsets[-1]
        # A shift is only as large as the faster means still show, so flags end when it does.
        shown = np.maximum(means * np.sign(means[:, :1]), 0)
        sizes = np.minimum.accumulate(shown, axis=1) / self.sizes
        p_values = np.ones(sizes.shape)
        large = sizes > 3
        p_values[large] = 8 * stdtr(_DRIFT_DF, -sizes[large])
        best = p_values.argmin(axis=1)
        return np.where(np.isnan(scores), 1, p_values[rows, best]), onsets[rows, best]


def normal_scores(errors: Floats, p_values: Floats) -> Floats:
    """Return the normal deviates that have these signs and two-sided p-values."""
    return -np.sign(errors) * ndtri(np.maximum(p_values, 1e-300) / 2)


def fit_drift(scores: Floats | None) -> Drift:
    """Learn from a record's held-out normal scores; without any, take rows as independent."""
    sizes = np.hypot(_settled(_DRIFT_HALF_LIVES), _SHARED)
    if scores is None or not np.isfinite(scores).any():
        return Drift(sizes)
    clipped = np.clip(scores[np.isfinite(scores)], 1 - _CLIP, _CLIP - 1)[:, None]
    means = running_means(clipped, np.ones(len(clipped)), _DRIFT_HALF_LIVES, np.zeros((1, 4)))[:, 0]
    seen = np.sqrt(np.mean(means**2, axis=0))
    return Drift(np.maximum(sizes, seen))
