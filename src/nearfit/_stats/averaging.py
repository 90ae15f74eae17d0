"""Stacking: the shares in which models are blended, from their out-of-sample errors."""

from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from nearfit._runtime.types import Floats

# Set on validation rows of the public tables in benchmarks/tables.py.
_WORTH_A_VIEW = 0.002  # The share of the squared error that a view must save.
_SHRINKAGE = 1.0  # Of the shares toward equal ones, in standard errors of the squared error.


def blend_shares(
    errors: Floats, weights: Floats, views: int, most: int, shrinkage: float = 0.0
) -> Floats:
    """Return shares, summing to 1, that minimise the blended error.

    Of the first `views` columns, at most `most` get one, and each must be worth its cost.
    """
    errors = errors / (np.abs(errors).max() or 1) * np.sqrt(weights)[:, None]
    gram = errors.T @ errors
    count = errors.shape[1]
    gram += np.diag(
        gram.diagonal() * (shrinkage + _SHRINKAGE / np.sqrt(len(errors))) / count + 1e-300
    )
    sizes = np.sqrt(gram.diagonal())
    root = np.linalg.cholesky(gram / np.outer(sizes, sizes)).T
    best = np.eye(count)[0]
    lowest = np.inf
    for size in range(min(views, 1), min(most, views) + 1):
        for chosen in combinations(range(views), size):
            used = [*chosen, *range(views, count)]
            # Up to a factor, the best s with sum(s) = 1 minimises s'G s + (sum(s) - 1)^2.
            sums = sizes.min() / sizes[used]
            shares = np.zeros(count)
            shares[used] = nnls(np.vstack([root[:, used], sums]), np.eye(count + 1)[-1])[0] * sums
            shares /= shares.sum()
            score = shares @ gram @ shares * (1 + _WORTH_A_VIEW) ** size
            best, lowest = (shares, score) if score < lowest else (best, lowest)
    return best
