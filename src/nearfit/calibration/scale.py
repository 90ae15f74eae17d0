"""How the size of errors varies from place to place.

log E|error| is a sum of one broken line for each feature, fitted as a gamma regression with a
penalty on the lines' steps. Approximate leave-one-out deviance picks the penalty, and which
features to use, so even noise gives a constant.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, eigh

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve, summed
from nearfit._stats.sampling import sample_rows

_MAX_FEATURES = 12
_MAX_CELLS = 1_500_000  # Of the design matrix; more rows than this allows are sampled.
_MAX_KNOTS = 40
_MIN_KNOTS = 8
_MIN_ROWS = 30
_OUTLIER = 6.0  # An error counts as at most this many local mean sizes.
_FLOOR = 0.02  # Smaller errors count as this share of the mean size, so that zeros cannot rule.
_CLEAR_GAIN = 3.0  # In summed deviance.


@dataclass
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
    if sizes.size < _MIN_ROWS or not sizes.any():
        return best
    sizes = np.maximum(sizes / level, _FLOOR)
    p = features.shape[1] - last_is_fit
    chosen = _most_related(features[:, :p], sizes)
    # Fitted values that differ by less than an error may differ because of that very error.
    finest = np.append(np.zeros(p), level)
    # Where most errors vanish, the few others are no outliers: they are the noise.
    cap = _OUTLIER / float(np.mean(sizes > 5 * _FLOOR) or 1)
    lowest = _deviance(sizes, np.zeros(sizes.size), cap) - _CLEAR_GAIN
    for columns in ([p], chosen, [*chosen, p]) if last_is_fit else (chosen,):
        columns = [j for j in columns if np.ptp(features[:, j]) > finest[j]]
        if columns:
            deviance, scale, logs = _fit_curves(features, columns, finest, sizes, cap)
            if deviance < lowest:
                lowest = deviance - _CLEAR_GAIN
                best = (replace(scale, level=level), level * np.exp(logs))
    return best


def _most_related(features: Floats, sizes: Floats) -> list[int]:
    if features.shape[1] <= _MAX_FEATURES:
        return list(range(features.shape[1]))
    rows = sample_rows(sizes.size, 4000)
    order = np.argsort(features[rows], axis=0, kind="stable")
    parts = np.array_split(np.sqrt(sizes[rows])[order], 4)
    spread = np.var([part.mean(axis=0) for part in parts], axis=0)
    return sorted(np.argsort(-spread, kind="stable")[:_MAX_FEATURES].tolist())


def _deviance(sizes: Floats, logs: Floats, cap: float) -> float:
    # Gamma deviance, with the influence of each ratio capped as in the fit.
    ratios = sizes * np.exp(-logs)
    capped = np.minimum(ratios, cap)
    return float(np.sum(logs + capped + cap * np.log(ratios / capped)))


def _knots(values: Floats, shares: Floats, finest: float) -> Floats:
    first, *others = np.quantile(values, shares, method="nearest")
    knots = [first]
    for knot in others:
        if knot - knots[-1] > finest:
            knots.append(knot)
    return np.array(knots)


def _hats(values: Floats, knots: Floats) -> Floats:
    position = np.interp(values, knots, np.arange(knots.size))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(knots.size)), 0)


def _fit_curves(
    features: Floats, columns: list[int], finest: Floats, sizes: Floats, cap: float
) -> tuple[float, Scale, Floats]:
    count = int(np.clip(min(sizes.size / 4, 2 * _MAX_KNOTS / (1 + len(columns))), _MIN_KNOTS, None))
    shares = np.linspace(0, 1, count)
    knots = [_knots(features[:, j], shares, finest[j]) for j in columns]
    rows: Ints = sample_rows(sizes.size, _MAX_CELLS // (count * len(columns)))
    design = np.hstack([_hats(features[rows, j], k) for j, k in zip(columns, knots, strict=True)])
    # Steps are penalised, and changes of step more, so that a steady trend reaches the ends.
    penalties = []
    for k in knots:
        steps, bends = (np.diff(np.eye(k.size), order, axis=0) for order in (1, 2))
        share = (k.size - 1) / (count - 1)  # So that a 0/1 feature may rise as far as any other.
        roughness = share * (steps.T @ steps + k.size / 10 * bends.T @ bends)
        penalties.append(roughness + 1e-9 * np.eye(k.size))
    gram = design.T @ design
    penalty = block_diag(*penalties)
    # In this basis the Gram matrix is diag(seen) and the penalty diag(1 - seen).
    seen, basis = eigh(gram, gram + penalty)
    design = design @ basis
    seen = np.clip(seen, 0, 1)
    squares = design * design
    logs = np.zeros(rows.size)
    observed = sizes[rows]
    coefficients = np.zeros(seen.size)
    best = (np.inf, coefficients, logs)
    misses = 0
    for strength in rows.size * 3.0 ** np.arange(1, -14, -1):
        gain = 1 / (seen + strength * (1 - seen))
        for _ in range(6):  # Fisher scoring; the gamma family's weights are constant.
            pull = np.minimum(observed * np.exp(-logs), cap) - 1
            step = gain * ((logs + pull) @ design) - coefficients
            change = np.abs(design @ step).max()
            coefficients = coefficients + step / max(change, 1)  # Damped, or it may overshoot.
            logs = design @ coefficients
            if change < 0.02:
                break
        leverage = np.minimum(squares @ gain, 0.9)
        pull = np.minimum(observed * np.exp(-logs), cap) - 1
        held_out = logs + np.log(np.maximum(1 - leverage / (1 - leverage) * pull, 0.1))
        deviance = _deviance(observed, held_out, cap)
        misses = 0 if deviance < best[0] else misses + 1
        best = best if misses else (deviance, coefficients, held_out)
        if misses == 3:
            break
    heights = np.split(basis @ best[1], np.cumsum([k.size for k in knots])[:-1])
    curves = [Curve(j, k, h) for j, k, h in zip(columns, knots, heights, strict=True)]
    scale = Scale(1.0, curves, float(np.log(sizes.max())))
    logs = np.log(scale(features))
    logs[rows] = np.clip(best[2], np.log(_FLOOR), scale.highest)
    return _deviance(sizes, logs, cap), scale, logs
