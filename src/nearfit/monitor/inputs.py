"""Do a row's inputs look like the training rows, and agree with each other?

Each numeric input has two channels: its standardised value, and its residual when it is regressed
on all the others (Hawkins 1991). Channels are averaged over several half-lives, so that small
shifts add up (Lowry et al. 1992), and scaled by their size in held-out stretches. Their mean square
and largest square are the statistics; the largest names the cause.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.folds import FOLDS, out_of_fold, stretch_splits
from nearfit._stats.moving import MAX_CHANNELS, moving_averages, settled_sd
from nearfit._stats.robust import WINSOR_SDS
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, sample_rows
from nearfit.monitor.findings import HALF_LIVES, MODEL_ERROR, Finding, Observed
from nearfit.table.frame import Frame

_HALF_LIVES = np.r_[0, HALF_LIVES[:2]]  # The row alone, and the two quickest.
# These trade faults found against false alarms in the `faults` suite.
_RIDGE = 0.05  # On the correlations, times columns over rows.
_RARE = 0.005  # The share of healthy rows at which the tail is anchored.
_TAIL = 4.0  # Beyond them, a statistic's tail falls as this power, or more slowly.
_STEADY = 0.6  # A steady channel has this share of its variance within stretches.
_MAX_DRIFT = 8.0  # The most by which a drifting channel's limit is raised.


@dataclass(frozen=True)
class Agreement(State):
    """The inputs' joint distribution, as normal once heavy tails are compressed."""

    center: Annotated[Floats, "watched"]
    unit: Annotated[Floats, "watched"]
    knee: Annotated[Floats, "watched"]  # Values pass through knee asinh(z / knee).
    precision: Annotated[Floats, "watched watched"]

    def _scores(self, X: Floats) -> Floats:
        return self.knee * np.arcsinh((X - self.center) / self.unit / self.knee)

    def channels(self, X: Floats) -> Floats:
        """Return each input's standardised value, then each one's residual; NaN if missing."""
        z = self._scores(X)
        missing = np.isnan(z)
        P = self.precision
        residuals = np.einsum("ij,jk->ik", np.nan_to_num(z), P) / np.sqrt(P.diagonal())
        rows = np.flatnonzero(missing.any(axis=1))
        patterns, numbers = np.unique(missing[rows], axis=0, return_inverse=True)
        for number, lost in enumerate(patterns):  # Regress on the inputs that are there.
            some = rows[numbers.ravel() == number]
            present = np.flatnonzero(~lost)
            link = P[np.ix_(lost, present)]
            rest = P[np.ix_(present, present)] - link.T @ np.linalg.solve(
                P[np.ix_(lost, lost)], link
            )
            residuals[some] = np.nan
            residuals[np.ix_(some, present)] = (
                z[np.ix_(some, present)] @ rest / np.sqrt(rest.diagonal())
            )
        return np.hstack([z, residuals])


def _fit_agreement(X: Floats, like: Agreement) -> Agreement:
    z = like.channels(X)[:, : X.shape[1]]
    known = np.isfinite(z).sum(axis=0)
    center = like.center + like.unit * np.nansum(z, axis=0) / np.maximum(known, 1)
    z = np.nan_to_num(replace(like, center=center).channels(X)[:, : X.shape[1]])
    z *= np.sqrt(len(z) / np.maximum(known, 1))
    ridge = np.eye(X.shape[1]) * (_RIDGE * X.shape[1] / len(X) + 1e-6)
    return replace(like, center=center, precision=np.linalg.inv(z.T @ z / len(z) + ridge))


@dataclass(frozen=True)
class InputTest(State):
    """The limits of healthy inputs."""

    columns: list[int]
    agreement: Agreement
    healthy_sds: Annotated[Floats, "channels 3"]  # Of each channel at each half-life.
    limits: Annotated[Floats, "6"]  # Of the mean squares, then the largest squares.
    rarity: float  # The share of healthy rows beyond the limits.
    tail: float

    def is_consistent(self) -> bool:
        return len(self.healthy_sds) == 2 * len(self.columns) == 2 * self.agreement.center.size

    def start(self) -> Floats:
        return np.zeros((len(self.healthy_sds), 2))

    def judge(self, rows: Observed, state: Floats) -> Finding:
        channels = self.agreement.channels(rows.inputs[:, self.columns])
        averages = _averages(channels, self.healthy_sds[:, 0], state)
        squares = np.square(averages / self.healthy_sds)
        ratios = _statistics(squares) / self.limits
        each = np.arange(len(averages))
        channel = squares[each, :, ratios.argmax(axis=1) % _HALF_LIVES.size].argmax(axis=1)
        p_values = self.rarity * np.clip(ratios.max(axis=1), 0.01, 1e30) ** -self.tail
        return Finding(
            p_values=np.minimum(p_values, 1),
            causes=np.array(self.columns)[channel % len(self.columns)],
            deviations=averages[each, channel, 0] / self.healthy_sds[channel, 0],
            onsets=rows.places,
        )


def _averages(channels: Floats, sds: Floats, state: Floats) -> Floats:
    # Shape (rows, channels, half-lives); the first half-life is the row's own value.
    # So that one outlier does not stay in the averages.
    winsorized = np.clip(channels, -WINSOR_SDS * sds, WINSOR_SDS * sds)
    lasting = moving_averages(winsorized, np.ones(len(channels)), _HALF_LIVES[1:], state)
    lasting[np.isnan(channels)] = 0
    return np.concatenate([np.nan_to_num(channels)[:, :, None], lasting], axis=2)


def _statistics(squares: Floats) -> Floats:
    return np.hstack([squares.mean(axis=1), squares.max(axis=1)])


def _marginals(X: Floats) -> Agreement:
    center = np.nanmedian(X, axis=0)
    sd = np.nanstd(X, axis=0)
    robust = np.nanquantile(np.abs(X - center), 0.8, axis=0) / ndtri(0.9)
    unit = np.where(robust > 0, np.minimum(robust, sd), sd)
    # Normal inputs stay within 6 sds, and are left straight. Others bend from 1.5 sds on.
    is_heavy_tailed = np.nanmax(np.abs(X - center), axis=0) > 6 * unit
    return Agreement(center, unit, np.where(is_heavy_tailed, 1.5, 1e3), np.eye(X.shape[1]))


def _drift_allowance(channels: Floats) -> Floats:
    # A channel that only drifted in training will drift on, well beyond that.
    within = np.mean([part.var(axis=0) for part in np.array_split(channels, FOLDS)], axis=0)
    return np.clip(_STEADY * channels.var(axis=0) / (within + 1e-12), 1, _MAX_DRIFT)


def fit_input_test(inputs: Frame, in_order: bool) -> InputTest | None:
    """Learn from healthy rows. Unless they are `in_order`, a file to check may be sorted."""
    X = inputs.data[
        slice(-LARGE_SAMPLE, None) if in_order else sample_rows(len(inputs), LARGE_SAMPLE)
    ]
    columns = [
        j
        for j, kind in enumerate(inputs.kinds)
        if kind == "number" and np.unique(X[~np.isnan(X[:, j]), j]).size > 2
    ][:MAX_CHANNELS]
    if not columns or len(X) < MIN_SAMPLE:
        return None
    X = X[:, columns]
    n, p = X.shape
    X = X if in_order else X[np.lexsort(X.T)][np.random.default_rng(0).permutation(n)]
    whole = _fit_agreement(X, _marginals(X))
    _, channels = out_of_fold(
        lambda train, test: _fit_agreement(X[train], whole).channels(X[test]).T, stretch_splits(n)
    )
    sds = np.sqrt(np.nanmean(channels**2, axis=1)) + 1e-3
    averages = _averages(channels.T, sds, np.zeros((2 * p, 2)))
    sizes = np.maximum(
        np.sqrt(np.mean(averages**2, axis=0)), sds[:, None] * settled_sd(_HALF_LIVES)
    )
    if not in_order:  # Sorting moves a value as far as it goes, and a residual unless it is small.
        free = np.r_[np.ones(p), np.maximum(whole.precision.diagonal() ** -0.5, MODEL_ERROR)]
        sizes[:, 1:] = np.hypot(sizes[:, 1:], (free * sds)[:, None])
        averages[:, :, 1:] = averages[:, :, :1] * (sizes[:, 1:] / sizes[:, :1]) * np.sqrt(0.5)
    statistics = _statistics(np.square(averages / sizes))
    limits = np.quantile(statistics, 0.99, axis=0) + 1e-9
    ratios = np.sort((statistics / limits).max(axis=1))
    count = max(int(_RARE * n), 1)
    tail = _TAIL
    if in_order:
        sizes *= _drift_allowance(np.nan_to_num(whole.channels(X)))[:, None]
    else:  # Hill's (1975) estimate; in a record, the largest ratios are all of one episode.
        top = ratios[-max(4 * count, 10) :]
        tail = float(np.clip(1 / max(np.log(top / top[0]).mean(), 1e-9), 1.5, _TAIL))
    return InputTest(columns, whole, sizes, limits * ratios[-count], count / n, tail)
