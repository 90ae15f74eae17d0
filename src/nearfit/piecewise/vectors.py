"""How many vectors a cell needs, and whether one cell can serve a large region.

Both are chosen by leave-one-out error, raised by a price for the share of the rows that is kept.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.sampling import sample_rows
from nearfit.piecewise.pilot import CellRows, CellTrial, Pooled, Tuning, fit_pilot
from nearfit.piecewise.problem import Problem, might_beat_squares, with_epsilon_loss
from nearfit.piecewise.subset import MAX_VECTORS, Basis, Subset
from nearfit.svr.kernels import LAPLACE, Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.validation import TRIAL_ROWS

# These trade error against size and time in the `piecewise` and `tables` suites.
_PRICE = 0.03  # The share of the squared error that keeping every row must save.
_LONGER = 2.0  # Vectors that lie further apart than rows suit a length scale so much longer.
_HOPELESS = 0.5  # Vectors that leave this much unresolved, over the noise, are not worth a fit.
_FIRST_ROWS = 4096  # Of a larger region, on which vectors that are far too few already show.
_NEIGHBORS = 16  # Rows whose residuals are tested for a common sign.
_CLEAR = 3.0  # Standard errors of that test.


class Trial(NamedTuple):
    """A fit to a large region, or None; and the most rows with which one is worth trying again."""

    cell: CellTrial | None
    next_size: float = math.inf


def rows_and_candidates(rows: CellRows, kernel: Kernel) -> tuple[CellRows, Ints]:
    """Return what is fitted, which along a line is the means of bins, and the rows to pick from."""
    if rows.points.shape[1] > 1:
        return rows, np.arange(len(rows))
    pooled = Pooled(rows, kernel)
    bins = CellRows(pooled.centers, pooled.y, pooled.masses, pooled.groups, pooled.y.size)
    return replace(bins, shared=rows.shared), pooled.firsts


def _price(vectors: int, rows: CellRows) -> float:
    # By the root, so that a large cell, where errors differ little, still has reason to be small.
    return _PRICE * math.sqrt(vectors / rows.size)


def _error(residuals: Floats, rows: CellRows) -> Floats:
    return np.square(residuals[..., : rows.size]) @ rows.weights[: rows.size]


class _Ladder:
    """The held-out errors of a basis's first vectors, for counts that rise by sqrt(2)."""

    def __init__(self, subset: Subset, ridge: float) -> None:
        basis = subset.basis
        rows = subset.rows
        counts = sorted({math.ceil(basis.vectors.size / 2 ** (k / 2)) for k in range(11)})
        residuals = subset.held_out(ridge, counts)
        errors = _error(residuals, rows)
        costs = errors * [1 + _price(count, rows) for count in counts]
        best = int(costs.argmin())
        self.cost = float(costs[best])
        self.error = float(errors[best])
        self.last_gain = float(errors[-3:][0] - errors[-1])  # Of the last doubling.
        tuning = Tuning(basis.scale, ridge)
        self.cell = CellTrial(tuning, Loss("squared", 1 / ridge), residuals[best], counts[best])


def vectors_needed(rows: CellRows, kernel: Kernel, tuning: Tuning, error: float) -> int | None:
    """Return how many vectors a small cell needs, or None if its `error` with all is worth it."""
    fitted, candidates = rows_and_candidates(rows, kernel)
    basis = Basis(kernel, rows.points[candidates], tuning.scale, min(MAX_VECTORS, len(rows) // 2))
    if basis.unresolved > _HOPELESS * tuning.ridge:
        return None
    if fitted is not rows:
        error = float(
            _error(Pooled(fitted, kernel).solve(tuning)[1].held_out(fitted.groups), fitted)
        )
    ladder = _Ladder(Subset(basis, fitted), tuning.ridge)
    return ladder.cell.vectors if ladder.cost <= error * (1 + _price(len(fitted), fitted)) else None


def _shared_by_neighbors(rows: CellRows, residuals: Floats) -> float:
    # A lower confidence limit for the part of the squared error that small cells could explain:
    # the products of neighbours' residuals, against what random signs would give (Moran 1950).
    from scipy.spatial import cKDTree  # Slow to import.

    order = cKDTree(rows.points[: rows.size], _NEIGHBORS, compact_nodes=False).indices
    order = order[: order.size // _NEIGHBORS * _NEIGHBORS].reshape(-1, _NEIGHBORS)
    sets = (residuals * np.sqrt(rows.weights))[order]
    products = sets[:, :, None] * sets[:, None]
    labels = rows.blocks[order]
    products *= labels[:, :, None] != labels[:, None]
    return float(products.sum() - _CLEAR * math.sqrt(2 * np.square(products).sum())) / _NEIGHBORS


def _prefers_epsilon(rows: CellRows, kernel: Kernel, start: Tuning, residuals: Floats) -> bool:
    # A small cell at the centre stands for them all.
    if not might_beat_squares(rows, residuals[: rows.size]):
        return False
    central = rows.central(2 * TRIAL_ROWS)
    probe = rows.within(central)
    pilot = fit_pilot(probe, kernel, start)
    problem = Problem(probe, kernel, pilot.tuning, pilot.loss)
    return with_epsilon_loss(problem, pilot, probe, residuals[central]) is not None


def try_as_one_cell(rows: CellRows, kernel: Kernel, start: Tuning, loss: str) -> Trial:
    """Fit a large region with pre-selected vectors, and keep that unless more vectors would pay."""
    # The same function needs a ridge that falls as the length scale to the power -2 nu.
    ridge = start.ridge / _LONGER ** (1 if kernel.code == LAPLACE else 3)
    basis = Basis(kernel, rows.points, start.scale / _LONGER, MAX_VECTORS)
    if (shortfall := basis.unresolved / (_HOPELESS * ridge)) > 1:
        return Trial(None, rows.size / math.sqrt(shortfall))
    samples = [rows.within(sample_rows(len(rows), _FIRST_ROWS))] * (len(rows) > 3 * _FIRST_ROWS)
    for some in [*samples, rows]:
        subset = Subset(basis, some)
        ladder = _Ladder(subset, subset.likeliest_ridge(ridge))
        residuals = ladder.cell.residuals
        last_gain = ladder.last_gain * (basis.vectors.size == MAX_VECTORS)
        unexplained = max(last_gain, _shared_by_neighbors(some, residuals))
        allowed = ladder.error * _price(MAX_VECTORS, some)
        if unexplained > allowed:  # Their ratio falls about as fast as the region's size.
            return Trial(None, math.sqrt(rows.size * some.size) * allowed / unexplained)
    if loss == "auto" and _prefers_epsilon(rows, kernel, start, residuals):
        return Trial(None, rows.size / 8)
    return Trial(ladder.cell)
