"""Target encoding (Micci-Barreca 2001), cross-fitted so that no row's y is in its code.

A level's code is its shrunken random effect in an additive model, which is fitted by backfitting
(Buja, Hastie and Tibshirani 1989).
"""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.robust import winsorized
from nearfit._stats.scaling import moments, snapped
from nearfit._stats.ties import FEW_LEVELS

_BACKFITS = 12  # Fewer understate a category that a number follows; more cost time (tests/table).
# Adjusted for, in time that grows as their square. With more, the effects are raw (tests/table).
_MAX_NUMBERS = 200


class Effects(NamedTuple):
    """One category's codes."""

    of_levels: Floats  # From all rows; for new rows.
    of_rows: Floats  # From the other folds; for training.


def _between_over_within(levels: Ints, residuals: Floats, weights: Floats) -> float:
    # The one-way random-effects estimate of var(effect) / var(noise), by moments.
    masses = np.bincount(levels, weights)
    means = np.bincount(levels, weights * residuals) / np.maximum(masses, 1e-300)
    n = levels.size
    k = np.count_nonzero(masses)
    within = float(weights @ (residuals - means[levels]) ** 2) / max(n - int(k), 1)
    between = float(masses @ (means - masses @ means / n) ** 2)
    if n == k or k < 2 or between == 0:
        return 0.0
    excess = between / max(within, 1e-9 * between / n) - (k - 1)
    return max(float(excess / (n - masses @ masses / n)), 0.0)


def _shrunken_means(sums: Floats, masses: Floats, ratio: float) -> Floats:
    return ratio * sums / (1 + ratio * masses)


def _backfit(
    basis: Floats, levels: list[Ints], sizes: list[int], y: Floats, w: Floats, ratios: list[float]
) -> list[Floats]:
    # Damped Jacobi steps, so that the order of the columns cannot matter. The last is undamped.
    inverse = np.linalg.pinv(basis.T @ (basis * w[:, None]), 1e-10, hermitian=True)
    masses = [np.bincount(level, w, size) for level, size in zip(levels, sizes, strict=True)]
    effects = [np.zeros(size) for size in sizes]
    residuals = y
    for _ in range(_BACKFITS):
        residuals = residuals - basis @ (inverse @ ((w * residuals) @ basis))
        updates = [
            _shrunken_means(
                np.bincount(level, w * residuals, mass.size) + mass * effect, mass, ratio
            )
            for level, mass, effect, ratio in zip(levels, masses, effects, ratios, strict=True)
        ]
        for level, effect, update in zip(levels, effects, updates, strict=True):
            step = (update - effect) / len(levels)
            effect += step
            residuals = residuals - step[level]
    return updates


def category_effects(
    numbers: Floats, levels: list[Ints], sizes: list[int], y: Floats, weights: Floats, folds: Ints
) -> list[Effects]:
    """Return each category's effects in a model that is linear in the other features.

    Raw means would mislead: the best diamonds are small, and so cheap. One of many levels whose
    effects do not predict the rows that they were not fitted to gets zeros.
    """
    weights = weights / weights.mean()
    center, spread = moments(numbers, weights)
    basis = ((numbers - center) / np.where(spread > 0, spread, np.inf)).clip(-4, 4)
    if basis.shape[1] > min(_MAX_NUMBERS, y.size // 5):
        basis = basis[:, :0]
    basis = np.column_stack([np.ones(y.size), basis])
    y = winsorized(y - np.median(y), 0.005)
    y = y / (np.abs(y).max() or 1)
    root = np.sqrt(weights)
    residuals = y - basis @ np.linalg.lstsq(basis * root[:, None], y * root, 1e-8)[0]
    ratios = [_between_over_within(level, residuals, weights) for level in levels]
    of_rows = np.zeros((len(levels), y.size))
    for fold in np.unique(folds):
        fitted = _backfit(basis, levels, sizes, y, weights * (folds != fold), ratios)
        for codes, effects, level in zip(of_rows, fitted, levels, strict=True):
            codes[folds == fold] = effects[level[folds == fold]]
    results = []
    whole = _backfit(basis, levels, sizes, y, weights, ratios)
    for effects, codes, level in zip(whole, of_rows, levels, strict=True):
        if effects.size <= FEW_LEVELS:  # So few give little away; codes that vary by fold, more.
            results.append(Effects(snapped(effects), snapped(effects)[level]))
            continue
        products = weights * codes * residuals
        is_useful = products.sum() > 2 * np.sqrt(products @ products)  # Two standard errors.
        results.append(Effects(snapped(effects) * is_useful, snapped(codes) * is_useful))
    return results
