"""Slow, obvious versions of the fast paths. They share no code with the package."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.spatial.distance import cdist

WINDOWS = {
    "tricube": lambda u: np.clip(1 - u**3, 0, None) ** 3,
    "biweight": lambda u: np.clip(1 - u**2, 0, None) ** 2,
    "epanechnikov": lambda u: np.clip(1 - u**2, 0, None),
    "uniform": lambda u: 1.0 * (u <= 1),
    "gaussian": lambda u: np.exp((u.min() ** 2 - u**2) / 2),
}


def local_operator(
    X, query, weights, degree, window="tricube", span=None, bandwidth=None, rcond=1e-15
):
    """Return the matrix, (terms, rows), that maps y to the polynomial fitted around the query."""
    offsets = X - query
    distances = np.linalg.norm(offsets, axis=1)
    if span is not None:
        rank = min(int(len(X) * span + 1e-5), len(X))
        bandwidth = np.sort(distances)[rank - 1] * np.sqrt(max(span, 1))
    root = np.sqrt(weights * WINDOWS[window](distances / bandwidth))
    terms = [
        list(factors)
        for size in range(degree + 1)
        for factors in combinations_with_replacement(range(X.shape[1]), size)
    ]
    design = np.column_stack([offsets[:, t].prod(axis=1) for t in terms]) * root[:, None]
    norms = np.linalg.norm(design, axis=0) + 1e-300
    return np.linalg.pinv(design / norms, rcond=rcond) * root / norms[:, None]


def local_polynomials(X, y, queries, weights=None, robust_iter=0, **settings):
    """Fit each query on its own by weighted least squares."""
    weights = np.ones(len(y)) if weights is None else weights
    robustness = np.ones(len(y))
    for _ in range(robust_iter):
        residuals = y - local_polynomials(X, y, X, weights * robustness, **settings)[:, 0]
        u = np.abs(residuals) / (6 * np.median(np.abs(residuals)))
        robustness = np.where(u <= 0.001, 1, np.where(u > 0.999, 0, (1 - u**2) ** 2))
    return np.array([local_operator(X, q, weights * robustness, **settings) @ y for q in queries])


def lowess(y, x, frac, it):
    """Follow statsmodels' rules, for sorted x."""
    k = max(int(frac * x.size + 1e-10), 2)
    robustness, fitted = np.ones(x.size), np.empty(x.size)
    for _ in range(it + 1):
        for i, query in enumerate(x):
            distances = np.abs(x - query)
            w = robustness * WINDOWS["tricube"](distances / np.sort(distances)[k - 1])
            if (w > 1e-12).sum() < 2:
                fitted[i] = y[np.searchsorted(x, query)]
                continue
            w /= w.sum()
            offsets = x - w @ x
            fitted[i] = w @ y + (query - w @ x) * (w * offsets) @ y / max(w @ offsets**2, 1e-12)
        u = np.abs(y - fitted) / (6 * np.median(np.abs(y - fitted)))
        robustness = np.clip(1 - u**2, 0, None) ** 2
    return fitted


def kernel_matrix(A, B, kernel="rbf", gamma=1.0, degree=3, coef0=0.0):
    if kernel in ("linear", "poly"):
        return A @ B.T if kernel == "linear" else (A * gamma @ B.T + coef0) ** degree
    r = cdist(A * np.sqrt(2 * gamma), B * np.sqrt(2 * gamma))  # In length scales.
    return {
        "rbf": np.exp(-(r**2) / 2),
        "matern32": (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r),
        "matern52": (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r),
    }[kernel]


def lssvr(K, y, ridge):
    """Return a and b from the bordered linear system."""
    system = np.block([[K + np.diag(ridge), np.ones((len(y), 1))], [np.ones(len(y)), 0]])
    solution = np.linalg.solve(system, np.append(y, 0))
    return solution[:-1], solution[-1]
