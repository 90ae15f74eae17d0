"""Length scales and noise by marginal likelihood, reading LS-SVR as a Gaussian process.

The model is y ~ N(b, s^2 A) with A = K + ridge / weights. With b and s^2 at their best values,
minus the restricted log-likelihood is ((n - 1) log(y'P y) + log|A| + log(1'A^-1 1)) / 2,
where P = A^-1 - A^-1 1 1'A^-1 / (1'A^-1 1).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from nearfit._jit import kernel as compiled
from nearfit._linalg import invert
from nearfit._threads import stop_if_cancelled
from nearfit._typing import Floats
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import DirectSolve, solve_directly

# Log length scales are drawn toward their mean as by a normal prior with this sd.
_SCALE_SPREAD = 1.5
_ROWS_PER_SCALE = 5  # With fewer rows a feature, the prior tightens in proportion.


def deviance(
    solved: DirectSolve, y: Floats, within: float = 0.0, pooled: int = 0
) -> tuple[float, float]:
    """Return minus the log-likelihood, and s^2.

    If y holds means of rows, `within` is their part of y'P y and `pooled` their surplus number.
    """
    n = max(y.size + pooled - 1, 1)
    variance = max((float(solved.coefficients @ (y - solved.intercept)) + within) / n, 1e-24)
    determinant = 2 * np.log(solved.factor.diagonal()).sum() + math.log(solved.ones.sum())
    return (n * math.log(variance) + float(determinant)) / 2, variance


@compiled
def _weigh_slopes(inverse: Floats, a: Floats, ones: Floats, slopes: Floats) -> None:
    # slopes *= P - a a', in the strict lower triangle, and 0 elsewhere.
    for i in range(a.size):
        row, source = slopes[i], inverse[i]
        for j in range(i):
            row[j] *= source[j] - a[i] * a[j] - ones[i] * ones[j]
        for j in range(i, a.size):
            row[j] = 0.0


def deviance_gradient(
    kernel: Kernel, points: Floats, y: Floats, ridge: Floats
) -> tuple[float, Floats, float, float]:
    """Return the deviance, its derivatives by the points and by log(ridge), and s^2."""
    stop_if_cancelled()
    matrix, slopes = kernel.matrix_and_slopes(points)
    solved = solve_directly(matrix[:, : y.size], y, ridge)
    value, variance = deviance(solved, y)
    a, ones = solved.coefficients / math.sqrt(variance), solved.ones / math.sqrt(solved.ones.sum())
    by_ridge = ridge @ (invert(solved.factor).diagonal() - a**2 - ones**2) / 2
    _weigh_slopes(matrix, a, ones, slopes)
    # With M symmetric, the derivative by point i is -2 sum_j M_ij (z_i - z_j).
    lower, extended = slopes[:, : y.size], np.column_stack([points, np.ones(y.size)])
    sums = lower @ extended + lower.T @ extended
    return value, 2 * (sums[:, :-1] - sums[:, -1:] * points), float(by_ridge), variance


def spread_penalty(logs: Floats, rows: int) -> tuple[float, Floats]:
    """Return minus the log prior of the log scales, and its gradient."""
    sd = _SCALE_SPREAD * min(rows / (_ROWS_PER_SCALE * logs.size), 1)
    spread = (logs - logs.mean()) / sd
    return float(spread @ spread) / 2, spread / sd


def descend(
    objective: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    bounds: list[tuple[float, float]],
    evaluations: int,
) -> Floats:
    """Minimise by L-BFGS within a budget."""
    options = {"maxfun": evaluations, "maxiter": evaluations, "ftol": 1e-4, "maxls": 6}
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


@dataclass(frozen=True)
class Scales:
    """What the evidence favours."""

    scale: Floats  # sqrt(gamma), a feature
    ridge: float
    noise: float  # The sd at weight 1.


def learn_ridge(
    matrix: Floats, y: Floats, weights: Floats, lowest: float
) -> tuple[float, float, float]:
    """Return the best ridge for a kernel matrix, the noise sd that it implies, and the deviance."""
    root = np.sqrt(weights)
    centering = np.eye(y.size) - np.outer(root, root) / weights.sum()
    values, vectors = np.linalg.eigh(centering @ (matrix * np.outer(root, root)) @ centering)
    size = max(float(values.mean()), 1e-300)
    ridges = size * np.geomspace(lowest, 1e3, 60)
    spectrum = np.maximum(values, 0) + ridges[:, None]
    n = max(y.size - 1, 1)
    variances = ((vectors.T @ (centering @ (root * y))) ** 2 / spectrum).sum(axis=1) / n + 1e-200
    deviances = (n * np.log(variances) + np.log(spectrum).sum(axis=1) - np.log(ridges)) / 2
    best = int(deviances.argmin())
    return float(ridges[best]), math.sqrt(ridges[best] * variances[best]), float(deviances[best])


def starting_scale(
    kernel: Kernel, X: Floats, y: Floats, weights: Floats, ridge: float
) -> tuple[float, float]:
    """Return the best common scale and ridge on a coarse ladder.

    It ends where neighbouring rows stop correlating.
    """
    p, best, lowest = X.shape[1], (0.0, ridge), math.inf
    scale = 0.25 / math.sqrt(p)
    while scale < max(y.size ** (1 / p), 2) / math.sqrt(p):
        # With few features the ladder reaches fine detail, which may show only under a small ridge.
        for trial in [ridge, ridge / 50] if p <= 2 else [ridge]:
            matrix = kernel.matrix(X * scale, X * scale)
            value, _ = deviance(solve_directly(matrix, y, trial / weights), y)
            best, lowest = ((scale, trial), value) if value < lowest else (best, lowest)
        scale *= 3
    return best


def learn_scales(
    kernel: Kernel,
    X: Floats,
    y: Floats,
    weights: Floats,
    lowest_ridge: float,
    evaluations: int = 20,
) -> Scales:
    """Learn one scale a feature, and the ridge, from a few hundred standardised rows."""
    n, p = X.shape
    noises = {}

    def objective(logs: Floats) -> tuple[float, Floats]:
        points, ridge = X * np.exp(logs[:p]), math.exp(logs[p])
        value, by_points, by_ridge, variance = deviance_gradient(kernel, points, y, ridge / weights)
        noises[logs.tobytes()] = math.sqrt(ridge * variance)
        penalty, by_logs = spread_penalty(logs[:p], n)
        gradient = np.append((by_points * points).sum(axis=0) + by_logs, by_ridge)
        return (value + penalty) * unit, gradient * unit

    unit = min(10 / n, 1)  # Keeps the first step, which follows the raw gradient, short.
    scale, ridge = starting_scale(kernel, X, y, weights, 0.1)
    start = np.log([*[scale] * p, ridge])
    bounds = [(-9.0, math.log(2 * n))] * p + [(math.log(lowest_ridge), math.log(100))]
    logs = descend(objective, start, bounds, evaluations)
    if logs.tobytes() not in noises:
        objective(logs)
    return Scales(np.exp(logs[:p]), math.exp(logs[p]), noises[logs.tobytes()])
