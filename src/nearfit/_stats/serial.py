"""Serial correlation of the noise along one predictor, as AR(1) from one distinct x to the next."""

import math

import numpy as np
from scipy.fft import next_fast_len
from scipy.linalg import toeplitz

from nearfit._runtime.types import Floats
from nearfit._stats.robust import winsorized
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, sample_rows

# These trade noise taken for a curve against a curve taken for noise, in the `curves` suite.
HIGHEST_CORRELATION = 0.95
_LAGS = np.array([1, 2, 3, 4, 6, 8])  # At which differences are compared.
MIN_SERIES = 2 * MIN_SAMPLE  # With fewer rows, rho is known to no better than 0.13.
_SWING = 0.25  # How far below zero any fit leaves its residuals' autocorrelations.
_LONGEST_MEMORY = 14  # The order of the autoregression that looks for a cycle.


def chord_sds(x: Floats, weights: Floats, rows: np.ndarray, lag: int) -> Floats:
    """Return the sd of each row's distance from the chord `lag` rows either side."""
    before = rows - lag
    after = rows + lag
    share = (x[rows] - x[before]) / (x[after] - x[before])
    return np.sqrt(
        1 / weights[rows] + (1 - share) ** 2 / weights[before] + share**2 / weights[after]
    )


def chord_errors(x: Floats, y: Floats, weights: Floats, rows: np.ndarray, lag: int) -> Floats:
    """Return those distances at unit weight: pseudo-residuals (Gasser et al. 1986)."""
    before = rows - lag
    after = rows + lag
    share = (x[rows] - x[before]) / (x[after] - x[before])
    errors = (y[rows] - y[before]) - share * (y[after] - y[before])
    return errors / chord_sds(x, weights, rows, lag)


def chord_variance(rho: float | Floats, lag: int | np.ndarray = 1) -> Floats:
    """Return the variance of `chord_errors` over that of the noise, at regular x."""
    return np.asarray(1 - 4 / 3 * rho**lag + rho ** (2 * lag) / 3)


def correlation_from_differences(x: Floats, y: Floats, weights: Floats) -> float:
    """Estimate rho with no fit: chord errors grow with the lag as the noise decorrelates.

    A smooth curve adds a term in lag^4, which is fitted alongside.
    """
    if x.size < MIN_SERIES:
        return 0.0
    rows = _LAGS[-1] + sample_rows(x.size - 2 * _LAGS[-1], LARGE_SAMPLE)
    squares = np.array([chord_errors(x, y, weights, rows, lag) for lag in _LAGS])
    squares = (squares / (np.abs(squares).max() or 1)) ** 2
    observed = np.minimum(squares, np.quantile(squares, 0.8, axis=1, keepdims=True)).mean(axis=1)
    if not observed.all():
        return 0.0
    best = 0.0
    lowest = np.inf
    for rho in np.arange(0, HIGHEST_CORRELATION + 0.01, 0.025):
        design = np.column_stack([chord_variance(rho, _LAGS), _LAGS**4.0]) / observed[:, None]
        sizes = np.linalg.lstsq(design, np.ones(_LAGS.size))[0]
        if sizes[1] < 0:
            sizes = np.array([design[:, 0].sum() / (design[:, 0] @ design[:, 0]), 0])
        misfit = float(np.sum((design @ sizes - 1) ** 2))
        # Noise that the curve's own bending drowns says nothing about rho.
        if misfit < lowest and sizes[0] * design[0, 0] > 0.5:
            best = float(rho)
            lowest = misfit
    return best


def interpolation_errors(errors: Floats, leverage: Floats, rho: float) -> Floats:
    """Return leave-one-out errors when AR(1) noise is also predicted from the two neighbours.

    Leaving a row out of the curve raises its neighbours' residuals by about h (1 - h) of its error.
    """
    residuals = errors * (1 - leverage)
    neighbors = np.full(errors.size, 2.0)
    neighbors[[0, -1]] = 1
    sums = np.r_[0, residuals[:-1]] + np.r_[residuals[1:], 0] + neighbors * leverage * residuals
    return errors - rho / (1 + (neighbors - 1) * rho**2) * sums


def lag_correlation(values: Floats) -> float:
    """Return the correlation about zero of each value with the next."""
    return float(values[1:] @ values[:-1] / (values @ values or 1))


def autocorrelations(x: Floats, residuals: Floats) -> Floats:
    """Return them up to a quarter of the series, in steps of its usual spacing."""
    values = winsorized(residuals[:LARGE_SAMPLE], 0.01)
    gaps = np.diff(x[:LARGE_SAMPLE])
    usual = np.median(gaps[gaps > 0])
    places = np.r_[0, np.cumsum(np.clip(np.round(gaps / usual), 1, _LONGEST_MEMORY))].astype(int)
    series = np.zeros((2, 2 * next_fast_len(int(places[-1] + values.size // 4) // 2 + 1, True)))
    series[0, places] = (values - values.mean()) / (np.ptp(values) or 1)
    series[1, places] = 1
    sums, pairs = np.fft.irfft(np.abs(np.fft.rfft(series)) ** 2)[:, : values.size // 4]
    covariances = (
        sums / np.maximum(pairs, values.size / 4) * (1 - np.arange(sums.size) / values.size)
    )
    return covariances / (covariances[0] or 1)


def cycle_evidence(r: Floats, n: int) -> float:
    """Return the deviance by which n residuals hold a cycle that AR(1) noise cannot explain.

    That is what a longer autoregression gains, in so far as the autocorrelations `r` swing below
    zero by more than Bartlett's standard error allows.
    """
    swing = (-r.min() - _SWING) / math.sqrt(inflation(min(r[1] ** 2, HIGHEST_CORRELATION)) / n)
    if swing <= 0:
        return 0.0
    order = min(_LONGEST_MEMORY, r.size - 1)
    slopes = np.linalg.lstsq(toeplitz(r[:order]), r[1 : order + 1], 1e-3)[0]
    left = max(1 - float(r[1 : order + 1] @ slopes), 1e-3)
    return max(n * math.log(max(1 - r[1] ** 2, 1e-3) / left) - 2 * order, 0) * min(swing, 1)


def inflation(rho: float, rows: Floats | float = math.inf) -> Floats:
    """Return the variance of a mean of so many rows, over that of independent ones."""
    rows = np.maximum(rows, 1)
    power = np.exp(np.maximum(rows * math.log(rho), -40)) if rho > 0 else rho**rows  # Quicker.
    return np.asarray((1 + rho) / (1 - rho) - 2 * rho / (1 - rho) ** 2 * (1 - power) / rows)
