"""Stacked regression (Breiman 1996): weights for a blend, from its members' held-out residuals."""

from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from nearfit._runtime.types import Floats

# The share of the squared error that a costly member must save; `tables` suite.
_MEMBER_COST = 0.002


def stacking_weights(
    residuals: Floats,
    weights: Floats,
    costly: int,
    limit: int,
    resolution: float = 0.0,
    ridge: float | None = None,
) -> Floats:
    """Return weights, not negative and summing to 1, that minimise the blend's squared error.

    Of the first `costly` members at most `limit` are used, and each must be worth its cost. A ridge
    draws the weights toward equal ones, by 1 / sqrt(n) of the squared error, or by adding `ridge`
    of each member's own. Errors well under `resolution` are all alike.
    """
    n, count = residuals.shape
    unit = max(np.abs(residuals).max(), resolution) or 1
    floor = weights.sum() * (resolution / unit) ** 2
    residuals = residuals / unit * np.sqrt(weights)[:, None]
    gram = residuals.T @ residuals
    gram += np.diag(gram.diagonal() * (ridge or 1 / (np.sqrt(n) * count)) + 1e-300)
    norms = np.sqrt(gram.diagonal())
    root = np.linalg.cholesky(gram / np.outer(norms, norms)).T
    best = np.eye(count)[0]
    lowest = np.inf
    for size in range(costly == count, min(limit, costly) + 1):
        for chosen in combinations(range(costly), size):
            used = [*chosen, *range(costly, count)]
            # Up to a factor, the best s with sum(s) = 1 minimises s'G s + (sum(s) - 1)^2.
            sums = norms.min() / norms[used]
            stacked = np.zeros(count)
            stacked[used] = nnls(np.vstack([root[:, used], sums]), np.eye(count + 1)[-1])[0] * sums
            stacked /= stacked.sum()
            if (score := (stacked @ gram @ stacked + floor) * (1 + _MEMBER_COST) ** size) < lowest:
                best = stacked
                lowest = score
    return best
