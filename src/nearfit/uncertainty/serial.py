"""Serial correlation of the noise along one predictor, as AR(1) from one distinct x to the next."""

import math

import numpy as np

from nearfit._robust import winsorized
from nearfit._rows import sample_rows
from nearfit._typing import Floats

HIGHEST = 0.95
_LAGS = np.array([1, 2, 3, 4, 6, 8])
_FEWEST_ROWS = 60
_SWING = 0.2
_MOST_ROWS = 100_000


def chord_errors(x: Floats, y: Floats, weights: Floats, rows: np.ndarray, lag: int) -> Floats:
    """Return each row's distance from the chord `lag` rows either side, scaled to unit weight."""
    before, after = rows - lag, rows + lag
    share = (x[rows] - x[before]) / (x[after] - x[before])
    errors = (y[rows] - y[before]) - share * (y[after] - y[before])
    return errors / np.sqrt(
        1 / weights[rows] + (1 - share) ** 2 / weights[before] + share**2 / weights[after]
    )


def chord_variance(rho: float | Floats, lag: int | np.ndarray = 1) -> Floats:
    """Return the variance of `chord_errors` over that of the noise, at regular x."""
    return np.asarray(1 - 4 / 3 * rho**lag + rho ** (2 * lag) / 3)


def correlation_from_differences(x: Floats, y: Floats, weights: Floats) -> float:
    """Estimate rho with no fit: chord errors grow with the lag as the noise decorrelates.

    A smooth curve adds a term in lag^4, which is fitted alongside.
    """
    if x.size < _FEWEST_ROWS:
        return 0.0
    rows = _LAGS[-1] + sample_rows(x.size - 2 * _LAGS[-1], _MOST_ROWS)
    squares = np.array([chord_errors(x, y, weights, rows, lag) for lag in _LAGS])
    squares = (squares / (np.abs(squares).max() or 1)) ** 2
    observed = np.minimum(squares, np.quantile(squares, 0.8, axis=1, keepdims=True)).mean(axis=1)
    if not observed.all():
        return 0.0
    best, lowest = 0.0, np.inf
    for rho in np.arange(0, HIGHEST + 0.01, 0.025):
        design = np.column_stack([chord_variance(rho, _LAGS), _LAGS**4.0]) / observed[:, None]
        sizes = np.linalg.lstsq(design, np.ones(_LAGS.size))[0]
        if sizes[1] < 0:
            sizes = np.array([design[:, 0].sum() / (design[:, 0] @ design[:, 0]), 0])
        misfit = float(np.sum((design @ sizes - 1) ** 2))
        # Noise that the curve's own bending drowns says nothing about rho.
        if misfit < lowest and sizes[0] * design[0, 0] > 0.5:
            best, lowest = float(rho), misfit
    return best


def confirmed_correlation(proposed: float, residuals: Floats, leverage: float) -> float:
    """Return the rho that a fit's standardised residuals bear out, or 0 if it is not significant.

    A fit takes up the slowest part of the noise, about `leverage` times the `inflation` of it.
    """
    centered = winsorized(residuals, 0.01)
    centered -= centered.mean()
    seen = float(centered[1:] @ centered[:-1] / (centered @ centered)) if centered.any() else 0.0
    taken = min(leverage * float(inflation(proposed, 1 / max(leverage, 1e-12))), 0.5)
    rho = min(seen + taken * (1 - seen), proposed + 0.15, HIGHEST)
    return rho if rho > 2.5 / math.sqrt(residuals.size) else 0.0


def whitened_score(residuals: Floats, leverage: float) -> float:
    """Return Schwarz's criterion for a fit under the AR(1) noise that suits its residuals best."""
    n, before, after = residuals.size, residuals[:-1], residuals[1:]
    innovations = after @ after - (before @ after) ** 2 / (before @ before + 1e-300)
    return n * (math.log(max(innovations, 1e-300)) + math.log(n) * leverage)


def has_cycles(residuals: Floats, rho: float) -> bool:
    """Say whether residuals swing back further than AR(1) noise does: then they hold signal."""
    centered = winsorized(residuals, 0.01)[:_MOST_ROWS]
    centered -= centered.mean()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centered, 2 * centered.size)) ** 2)
    # Bartlett's standard error of an autocorrelation, on top of the swing that any fit leaves.
    limit = _SWING + 2 * math.sqrt(inflation(rho**2) / centered.size)
    return bool(covariances[: centered.size // 4].min() < -limit * covariances[0])


def inflation(rho: float, rows: Floats | float = math.inf) -> Floats:
    """Return the variance of a mean of so many rows, over that of independent ones."""
    rows = np.maximum(rows, 1)
    return np.asarray((1 + rho) / (1 - rho) - 2 * rho * (1 - rho**rows) / (rows * (1 - rho) ** 2))
