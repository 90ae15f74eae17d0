"""How the size of errors varies from place to place.

log E|error| is a sum of one broken line for each feature, fitted as a gamma regression with a
penalty on the lines' differences: P-splines (Eilers and Marx 1996). Approximate leave-one-out
deviance picks the penalty, and which features to use, so even noise gives a constant.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, eigh

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.curves import Curve, summed
from nearfit._stats.sampling import FEATURES_SEARCHED, MIN_SAMPLE, SMALL_SAMPLE, sample_rows

# These trade detail against time and noise; the `adaptive` suite measures the coverage.
_KNOTS = 80  # Shared among the features.
_HUBER = 6.0  # An error counts as at most this many local mean sizes.
_FLOOR = 0.02  # Smaller errors count as this share of the mean size, so that zeros cannot rule.
_PENALTY = 3.0  # The deviance that a further set of features must save.


@dataclass(frozen=True)
class Scale(State):
    """The mean absolute error as a function of the features."""

    level: float
    curves: list[Curve]
    highest: float = 0.0  # Of the log scale over the level: that of the largest error.

    def __call__(self, features: Floats) -> Floats:
        logs = summed(self.curves, features)
        return self.level * np.exp(np.clip(logs, np.log(_FLOOR), self.highest))


def fit_scale(features: Floats, errors: Floats, last_is_fit: bool = False) -> tuple[Scale, Floats]:
    """Return the scale, and its value at each row as it would be without that row.

    With `last_is_fit`, the last feature is the fitted value, tried alone, absent and added.
    """
    sizes = np.abs(errors)
    level = float(np.minimum(sizes, np.quantile(sizes, 0.99)).mean() or sizes.mean()) or 1e-300
    best = Scale(level, []), np.full(sizes.size, level)
    if sizes.size < MIN_SAMPLE or not sizes.any():
        return best
    sizes = np.maximum(sizes / level, _FLOOR)
    p = features.shape[1] - last_is_fit
    chosen = _most_related(features[:, :p], sizes)
    # Fitted values that differ by less than an error may differ because of that very error.
    finest = np.append(np.zeros(p), level)
    # Where most errors vanish, the few others are no outliers: they are the noise.
    cap = _HUBER / float(np.mean(sizes > 5 * _FLOOR) or 1)
    lowest = _deviance(sizes, np.zeros(sizes.size), cap) - _PENALTY
    for columns in ([p], chosen, [*chosen, p]) if last_is_fit else (chosen,):
        columns = [j for j in columns if np.ptp(features[:, j]) > finest[j]]
        if columns:
            scale, logs = _fit_curves(features, columns, finest, sizes, cap)
            if (deviance := _deviance(sizes, logs, cap)) < lowest:
                lowest = deviance - _PENALTY
                best = replace(scale, level=level), level * np.exp(logs)
    return best


def _most_related(features: Floats, sizes: Floats) -> list[int]:
    if features.shape[1] <= FEATURES_SEARCHED:
        return list(range(features.shape[1]))
    rows = sample_rows(sizes.size, SMALL_SAMPLE)
    order = np.argsort(features[rows], axis=0, kind="stable")
    quarters = np.array_split(np.sqrt(sizes[rows])[order], 4)
    variances = np.var([quarter.mean(axis=0) for quarter in quarters], axis=0)
    return sorted(np.argsort(-variances, kind="stable")[:FEATURES_SEARCHED].tolist())


def _deviance(sizes: Floats, logs: Floats, cap: float) -> float:
    # Gamma deviance, with the influence of each ratio capped as in the fit.
    ratios = sizes * np.exp(-logs)
    capped = np.minimum(ratios, cap)
    return float(np.sum(logs + capped + cap * np.log(ratios / capped)))


def _knots(values: Floats, count: int, finest: float) -> Floats:
    first, *others = np.quantile(values, np.linspace(0, 1, count), method="nearest")
    knots = [first]
    for knot in others:
        if knot - knots[-1] > finest:
            knots.append(knot)
    return np.array(knots)


def _hats(values: Floats, knots: Floats) -> Floats:
    position = np.interp(values, knots, np.arange(knots.size))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(knots.size)), 0)


def _roughness(size: int, count: int) -> Floats:
    # First differences are penalised, and second ones more, so that a steady trend reaches the
    # ends. With `size` knots of `count`, a 0/1 feature may rise as far as any other.
    first, second = (np.diff(np.eye(size), order, axis=0) for order in (1, 2))
    roughness = (size - 1) / (count - 1) * (first.T @ first + size / 10 * second.T @ second)
    return roughness + 1e-9 * np.eye(size)


def _fit_curves(
    features: Floats, columns: list[int], finest: Floats, sizes: Floats, cap: float
) -> tuple[Scale, Floats]:
    # Also returns each row's leave-one-out log scale.
    count = int(min(sizes.size / 4, _KNOTS / (1 + len(columns))))
    knots = [_knots(features[:, j], count, finest[j]) for j in columns]
    design = np.hstack([_hats(features[:, j], k) for j, k in zip(columns, knots, strict=True)])
    gram = design.T @ design
    # In this basis the Gram matrix is diag(d) and the penalty diag(1 - d) (Demmler and Reinsch).
    d, basis = eigh(gram, gram + block_diag(*(_roughness(k.size, count) for k in knots)))
    coefficients, logs = _penalised_gamma(design @ basis, np.clip(d, 0, 1), sizes, cap)
    heights = np.split(basis @ coefficients, np.cumsum([k.size for k in knots])[:-1])
    curves = [Curve(j, k, h) for j, k, h in zip(columns, knots, heights, strict=True)]
    scale = Scale(1.0, curves, float(np.log(sizes.max())))
    return scale, np.clip(logs, np.log(_FLOOR), scale.highest)


def _penalised_gamma(design: Floats, d: Floats, sizes: Floats, cap: float) -> tuple[Floats, Floats]:
    # Lowers the penalty until three steps in a row do not lower the leave-one-out deviance.
    squares = design * design
    logs = np.zeros(sizes.size)
    coefficients = np.zeros(d.size)
    best = coefficients, logs
    lowest = np.inf
    misses = 0
    for penalty in sizes.size * 3.0 ** np.arange(1, -14, -1):
        gain = 1 / (d + penalty * (1 - d))
        for _ in range(6):  # Fisher scoring; the gamma family's weights are constant.
            score = np.minimum(sizes * np.exp(-logs), cap) - 1
            step = gain * ((logs + score) @ design) - coefficients
            change = np.abs(design @ step).max()
            coefficients = coefficients + step / max(change, 1)  # Damped, or it may overshoot.
            logs = design @ coefficients
            if change < 0.02:
                break
        leverage = np.minimum(squares @ gain, 0.9)
        score = np.minimum(sizes * np.exp(-logs), cap) - 1
        left_out = logs + np.log(np.maximum(1 - leverage / (1 - leverage) * score, 0.1))
        if (deviance := _deviance(sizes, left_out, cap)) < lowest:
            best = coefficients, left_out
            lowest = deviance
            misses = 0
        elif (misses := misses + 1) == 3:
            break
    return best
