"""Windows written out over all rows, for the hat matrix and for gradient descent."""

import warnings

import numpy as np
from scipy.special import comb
from sklearn.exceptions import ConvergenceWarning

from nearfit._runtime.jit import ZERO, kernel
from nearfit._runtime.simd import LANES, load, store
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.least_squares import BASIS, WEIGHT, solve_window, workspace
from nearfit.local.engine.terms import monomials, term_table
from nearfit.local.engine.windows import TIE, support_squared, window_weights
from nearfit.local.regression import Regression

_MAX_DOUBLINGS = 44  # 2^44 steps: beyond that, rounding has the last word.


@kernel
def _weigh_and_solve(
    window: int,
    nearest: float,
    table: Ints,
    squared: Floats,
    gathered: Floats,
    count: int,
    scratch: Floats,
) -> bool:
    if not nearest * (1 + TIE / 2) < support_squared(window, nearest):
        return False
    for i in range(0, count, LANES):
        store(gathered, i, load(gathered, i) * window_weights(window, load(squared, i), nearest))
    solve_window(table, gathered, count, scratch, squared[: table.shape[1]], ZERO)
    return True


def dense_window(
    model: Regression, weights: Floats, query: Floats, radius: float
) -> tuple[Floats, Floats, Ints]:
    """Return each row's weight, its share in the fitted value, and the terms that are fitted."""
    n, p = model.points.shape
    table = term_table(p, model.degree)
    gathered, scratch = workspace(max(n, table.shape[1]), table)
    gathered[:] = scratch[:] = 0
    offsets = model.offsets(query)
    radius = min(radius, (model.period or np.inf) / 2)
    if model.jumps.size:
        sides = np.searchsorted(model.jumps, np.append(model.points, query), "right")
        weights = weights * (sides[:-1] == sides[-1])
    if radius > 0:
        gathered[WEIGHT, :n] = weights / weights.max()
        gathered[BASIS + 1 : BASIS + 1 + p, :n] = offsets.T / radius
        squared = np.square(gathered[BASIS + 1 : BASIS + 1 + p]).sum(axis=0)
        nearest = squared[:n][weights > 0].min()
        if _weigh_and_solve(model.window, nearest, table, squared, gathered, n, scratch):
            shares = gathered[WEIGHT, :n]
            terms = table.shape[1]
            return shares, shares * gathered[BASIS, :n], np.flatnonzero(scratch[terms, :terms])
    distances = np.linalg.norm(offsets, axis=1)
    shares = weights * (distances <= distances[weights > 0].min() * (1 + TIE))
    return shares, shares / shares.sum(), np.zeros(1, dtype=np.int64)


def descend(model: Regression, queries: Floats) -> Floats:
    """Minimise each query's weighted cost by batch gradient descent; return the coefficients."""
    exponents = term_table(queries.shape[1], model.degree)[0]
    coefficients = np.zeros((len(queries), len(exponents)))
    for row, query, radius in zip(coefficients, queries, model.radii(queries), strict=True):
        weights, _, terms = dense_window(model, model.weights * model.robustness, query, radius)
        inside = weights > 0
        weights = weights[inside] / weights.sum()
        y = model.y[inside]
        offsets = model.offsets(query)[inside]
        mean = weights @ offsets
        design = monomials(offsets - mean, model.degree)[:, terms[1:]]
        center = weights @ design
        sd = np.sqrt(weights @ (design - center) ** 2)
        row[terms[1:]] = _descend((design - center) / sd, weights, y - weights @ y) / sd
        row[0] = weights @ y - center @ row[terms[1:]]
        row[:] = _shift_matrix(exponents, -mean) @ row
    return coefficients


def _descend(design: Floats, weights: Floats, y: Floats) -> Floats:
    # A step is theta <- theta - alpha X'W(X theta - y) = A theta + theta_1, with alpha the inverse
    # of the largest eigenvalue. So theta_2k = A^k theta_k + theta_k, which doubles the steps taken.
    gram = design.T @ (design * weights[:, None])
    alpha = 1 / np.linalg.eigvalsh(gram).max(initial=1)
    theta = alpha * design.T @ (weights * y)
    contraction = np.eye(len(gram)) - alpha * gram
    for _ in range(_MAX_DOUBLINGS):
        if np.abs(contraction).max(initial=0) < 1e-14:
            return theta
        theta = theta + contraction @ theta
        contraction = contraction @ contraction
    warnings.warn(
        "Gradient descent did not converge in an ill-conditioned window; use solver='direct'.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return theta


def _shift_matrix(exponents: Ints, shift: Floats) -> Floats:
    # The coefficient of (x - shift)^a in x^b is C(b, a) shift^(b - a).
    lower = exponents[:, None]
    higher = exponents[None]
    return np.prod(comb(higher, lower) * shift ** np.maximum(higher - lower, 0), axis=2)
