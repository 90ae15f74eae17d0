"""The marginal likelihood, reading LS-SVR as a Gaussian process.

The model is y ~ N(b, s^2 A) with A = K + ridge / weights. With b and s^2 at their best values,
minus the restricted log-likelihood (Patterson and Thompson 1971) is
((n - 1) log(y'P y) + log|A| + log(1'A^-1 1)) / 2,
where P = A^-1 - A^-1 1 1'A^-1 / (1'A^-1 1).
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import kernel as compiled
from nearfit._runtime.threads import stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import invert
from nearfit.svr.kernels import ANOVA, LAPLACE, SATURATION, Kernel
from nearfit.svr.least_squares import DirectSolve, add_within_groups, solve_directly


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
        row = slopes[i]
        source = inverse[i]
        for j in range(i):
            row[j] *= source[j] - a[i] * a[j] - ones[i] * ones[j]
        for j in range(i, a.size):
            row[j] = 0.0


@compiled
def _gradient_by_axes(is_laplace: bool, weights: Floats, columns: Floats, out: Floats) -> None:
    # out[f, i] -= sum_j M_ij g'(z_if - z_jf), from the strict lower triangle of M, where the kernel
    # takes the sum of g over the features.
    for i in range(columns.shape[1]):
        row = weights[i]
        for f in range(columns.shape[0]):
            z = columns[f]
            gradient = out[f]
            z_i = columns[f, i]
            total = 0.0
            for j in range(i):
                d = z_i - z[j]
                if is_laplace:
                    term = row[j] if d > 0 else -row[j] if d < 0 else 0.0
                else:
                    divisor = 1 + d * d * (1 / SATURATION)
                    term = 2 * row[j] * d / (divisor * divisor)
                gradient[j] += term
                total += term
            gradient[i] -= total


class Gradient(NamedTuple):
    """The derivatives of the deviance by the points, by log(ridge) and by log(shared)."""

    by_points: Floats
    by_ridge: float
    by_shared: float


class Block:
    """Some rows' likelihood. The arguments are those of `solve_directly`."""

    def __init__(
        self,
        kernel: Kernel,
        points: Floats,
        y: Floats,
        ridge: Floats,
        groups: Ints | None = None,
        shared: float = 0.0,
    ) -> None:
        stop_if_cancelled()
        self.problem = kernel, points, ridge, groups, shared
        self.matrix, self.slopes = kernel.matrix_and_slopes(points)
        self.solved = solve_directly(self.matrix[:, : y.size], y, ridge, groups, shared)
        self.df = max(y.size - 1, 1)
        self.value, self.variance = deviance(self.solved, y)

    def gradient(self, variance: float) -> Gradient:
        """Differentiate the deviance at this s^2. That uses the block's matrices up."""
        kernel, points, ridge, groups, shared = self.problem
        solved = self.solved
        matrix = self.matrix
        slopes = self.slopes
        a = solved.coefficients / math.sqrt(variance)
        ones = solved.ones / math.sqrt(solved.ones.sum())
        inverse = invert(solved.factor)
        by_ridge = ridge @ (inverse.diagonal() - a**2 - ones**2) / 2
        by_shared = 0.0
        if groups is not None:
            pairs = 2 * add_within_groups(inverse, groups, 0.0) - inverse.trace()
            totals = np.bincount(groups, a), np.bincount(groups, ones)
            by_shared = shared * (pairs - sum(total @ total for total in totals)) / 2
        _weigh_slopes(matrix, a, ones, slopes)
        if kernel.code in (LAPLACE, ANOVA):
            by_points = np.zeros(points.shape, order="F")
            columns = np.ascontiguousarray(points.T)
            _gradient_by_axes(kernel.code == LAPLACE, slopes, columns, by_points.T)
        else:  # With M symmetric, the derivative by point i is -2 sum_j M_ij (z_i - z_j).
            lower = slopes[:, : a.size]
            extended = np.ones((a.size, points.shape[1] + 1))
            extended[:, :-1] = points
            sums = lower @ extended + lower.T @ extended
            by_points = 2 * (sums[:, :-1] - sums[:, -1:] * points)
        return Gradient(by_points, float(by_ridge), float(by_shared))


class RidgeEvidence(NamedTuple):
    """The likeliest ridge, and the noise sd that it implies."""

    ridge: float
    noise: float


def learn_ridge(matrix: Floats, y: Floats, weights: Floats, lowest: float) -> RidgeEvidence:
    """Maximise the likelihood of a kernel matrix over its ridge."""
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
    return RidgeEvidence(float(ridges[best]), math.sqrt(ridges[best] * variances[best]))
