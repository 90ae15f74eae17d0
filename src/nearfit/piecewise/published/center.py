"""The published pre-selection, by distance to the centre in kernel space."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.piecewise.preselection import Solve
from nearfit.svr.kernels import Kernel

# The paper's values, or reconstructions from its prose: docs/piecewise.md says which.
_SUPPORT_SHARE = 0.4
_SMALL_RING = 0.3
_SIGMAS = np.arange(0.1, 0.51, 0.05)
_MAX_NEIGHBORS = 0.1
_LEAST_R2 = 0.8
_MAX_HARM = 1.1
_DRAWS = 40


@dataclass(frozen=True)
class CenterRule(State):
    """What the published pre-selection computed in one cell.

    Attributes
    ----------
    a, b, c : float
        The largest, mean and smallest distance to the centre in kernel space.
    CB, CA, M : int, float, float
        The rows in the ring from c to b, their share of all rows, and 0.4 CB.
    sigma : float or None
        The accepted value; None if none passed, so that no row was dropped.
    neighbor_share, r2 : float or None
        The results of the two acceptance tests at that sigma.
    """

    a: float
    b: float
    c: float
    CB: int
    CA: float
    M: float
    sigma: float | None = None
    neighbor_share: float | None = None
    r2: float | None = None


def center_distances(kernel: Kernel, points: Floats, weights: Floats) -> Floats:
    """Return d, where d_i^2 = K_ii - 2 mean_j K_ij + mean_jl K_jl."""
    shares = weights / weights.sum()
    means = kernel.expansion(points, shares, points)
    return np.sqrt(np.maximum(kernel.diagonal(points) - 2 * means + shares @ means, 0))


def drop_by_center(
    solve: Solve, distances: Floats, y: Floats, ranks: Ints, rng: np.random.Generator
) -> tuple[Bools, CenterRule]:
    """Return the rows to delete from the inner ring; `ranks` is their order along x."""
    a = float(distances.max())
    b = float(distances.mean())
    c = float(distances.min())
    ring = int((distances <= b).sum())
    rule = CenterRule(a, b, c, ring, ring / y.size, _SUPPORT_SHARE * ring)
    rows = np.arange(y.size)
    dropped = np.zeros(y.size, bool)
    trial = rng.permutation(y.size) < 0.7 * y.size
    if trial.all() or np.ptp(y) == 0:
        return dropped, rule

    def trial_error(used: Bools) -> float:
        return float(np.linalg.norm(solve(rows[trial & used], None)[1][~trial]))

    baseline = trial_error(~dropped)
    for sigma in _SIGMAS:
        inner = c if rule.CA < _SMALL_RING else c + sigma * (a - b)
        zone = rows[(distances >= inner) & (distances <= b - sigma * (a - b))]
        chosen, share = _draw_apart(zone, ranks, min(zone.size, int(ring - rule.M)), rng)
        doomed = np.isin(rows, chosen)
        if (
            not chosen.size
            or not (trial & ~doomed).any()
            or trial_error(~doomed) > _MAX_HARM * baseline
        ):
            continue
        r2 = 1 - float(np.mean(solve(rows[~doomed], None)[1] ** 2) / y.var())
        if r2 > _LEAST_R2:
            return doomed, replace(rule, sigma=round(float(sigma), 2), neighbor_share=share, r2=r2)
    return dropped, rule


def _draw_apart(
    zone: Ints, ranks: Ints, count: int, rng: np.random.Generator
) -> tuple[Ints, float]:
    # Draws ever fewer rows, until few enough of them follow another drawn row along x.
    while count > 0:
        for _ in range(_DRAWS):
            chosen = rng.choice(zone, count, replace=False)
            share = float((np.diff(np.sort(ranks[chosen])) == 1).sum() / count)
            if share <= _MAX_NEIGHBORS:
                return chosen, share
        count = int(0.9 * count)
    return zone[:0], 0.0
