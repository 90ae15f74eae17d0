"""LS-SVR (Suykens and Vandewalle 1999; for regression, Suykens et al. 2002).

The fit is K a + b, where (K + diag(ridge)) a + b = y and sum(a) = 0.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.progress import Report, silent
from nearfit._runtime.threads import stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import cholesky, cholesky_solve, inverse_diagonal, invert
from nearfit.svr.gram import Gram

_PIVOT_BATCH = 32  # Pivots drawn at a time: more make quicker products, and more are redundant.


@dataclass(frozen=True)
class DirectSolve:
    """The solution by one Cholesky factorisation of A = K + diag(ridge)."""

    coefficients: Floats
    intercept: float
    factor: Floats
    ones: Floats  # A^-1 1

    def precision(self) -> Floats:
        """Return the diagonal of P = A^-1 - A^-1 1 1'A^-1 / (1'A^-1 1)."""
        return np.maximum(inverse_diagonal(self.factor) - self.ones**2 / self.ones.sum(), 1e-300)

    def held_out(self, groups: Ints | None = None) -> Floats:
        """Return each row's residual under the fit without it, or its group.

        That is (P_gg)^-1 a_g (An, Liu and Venkatesh 2007).
        """
        a = self.coefficients
        ones = self.ones / math.sqrt(self.ones.sum())
        if a.size == 1:
            return np.zeros(1)
        if groups is None or np.ptp(groups) == 0:
            return a / self.precision()
        inverse = invert(self.factor.copy())
        errors = np.empty(a.size)
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(groups[order]))):
            block = np.tril(inverse[np.ix_(rows, rows)])
            block += np.tril(block, -1).T - np.outer(ones[rows], ones[rows])
            errors[rows] = np.linalg.solve(block, a[rows])
        return errors


class IterativeSolve(NamedTuple):
    """The solution by conjugate gradients."""

    coefficients: Floats
    intercept: float
    max_residual: float
    steps: int


@kernel
def add_within_groups(matrix: Floats, groups: Ints, value: float) -> float:
    """Add the value at the pairs j <= i that are in one group, and return these entries' sum."""
    total = 0.0
    for i in range(groups.size):
        for j in range(i + 1):
            if groups[j] == groups[i]:
                matrix[i, j] += value
                total += matrix[i, j]
    return total


def solve_directly(
    matrix: Floats, y: Floats, ridge: Floats, groups: Ints | None = None, shared: float = 0.0
) -> DirectSolve:
    """Solve with the lower triangle of the kernel matrix, which is overwritten.

    Rows in one of the `groups` have an effect in common, of variance `shared`.
    """
    if groups is not None and shared:
        add_within_groups(matrix, groups, float(shared))
    diagonal = np.einsum("ii->i", matrix)
    # A smaller ridge would vanish in the rounding errors of K.
    diagonal += np.maximum(ridge, 8 * y.size * math.ulp(1.0) * np.abs(diagonal).max())
    try:
        factor = cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("The kernel matrix is not positive semi-definite.") from None
    offset = y.sum() / y.size
    sides = np.ones((2, y.size))
    sides[0] = y - offset
    solved, ones = cholesky_solve(factor, sides)
    intercept = solved.sum() / ones.sum()
    return DirectSolve(solved - intercept * ones, float(offset + intercept), factor, ones)


@kernel
def _eliminate(block: Floats, min_pivot: float, mix: Floats, chosen: Ints) -> int:
    # Pivot greedily within a batch's own block, and return how often. Row k of `mix` then makes
    # pivot k's row of the factor from the batch's whole columns.
    size = len(block)
    for step in range(chosen.size):
        k = 0
        for i in range(size):
            k = i if block[i, i] > block[k, k] else k
        if block[k, k] <= min_pivot:
            return step
        chosen[step] = k
        root = math.sqrt(block[k, k])
        for j in range(size):
            mix[k, j] /= root
            block[k, j] /= root
        for i in range(size):
            if i != k and block[i, i] >= 0:
                share = block[k, i]
                for j in range(size):
                    mix[i, j] -= share * mix[k, j]
                    block[i, j] -= share * block[k, j]
        block[k, k] = -1.0  # Done.
    return chosen.size


def low_rank_factor(gram: Gram, rank: int, tolerance: float) -> tuple[Floats, Ints]:
    """Return F, (rank, n), with F'F near K, and its pivots.

    Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber 2022), in batches: pivots are drawn
    in proportion to the diagonal of K - F'F.
    F[:, pivots] is upper triangular. It stops early once no diagonal entry is off by `tolerance`.
    """
    rng = np.random.default_rng(0)
    residual_diagonal = gram.diagonal()
    floor = max(tolerance, 1e-10 * residual_diagonal.max())
    factor = np.empty((min(rank, gram.size), gram.size))
    pivots: list[int] = []
    while len(pivots) < len(factor) and residual_diagonal.max() > floor:
        stop_if_cancelled()
        n_pivots = len(pivots)
        batch = np.unique(
            rng.choice(gram.size, _PIVOT_BATCH, p=residual_diagonal / residual_diagonal.sum())
        )
        columns = gram.columns(batch) - factor[:n_pivots, batch].T @ factor[:n_pivots]
        block = np.ascontiguousarray(columns[:, batch])
        mix = np.eye(batch.size)
        chosen = np.empty(min(batch.size, len(factor) - n_pivots), np.int64)
        chosen = chosen[: _eliminate(block, max(floor, 1e-3 * block.diagonal().max()), mix, chosen)]
        pivots += batch[chosen].tolist()
        new = factor[n_pivots : len(pivots)]
        new[:] = mix[chosen] @ columns
        residual_diagonal[batch] *= chosen.size > 0
        residual_diagonal = np.maximum(residual_diagonal - np.einsum("ij,ij->j", new, new), 0)
    return factor[: len(pivots)], np.array(pivots, dtype=np.int64)


def solve_iteratively(
    gram: Gram,
    y: Floats,
    ridge: Floats,
    tolerance: float,
    rank: int,
    most_steps: int,
    report: Report = silent,
) -> IterativeSolve:
    """Solve by conjugate gradients projected on sum(a) = 0 (Gould, Hribar and Nocedal 2001).

    K is never stored. The preconditioner is a low-rank factor plus the rest of the diagonal.
    """
    factor, _ = low_rank_factor(gram, rank, 0.01 * float(ridge.min()))
    root = np.sqrt(ridge + np.maximum(gram.diagonal() - np.einsum("ij,ij->j", factor, factor), 0))
    factor /= root
    core = np.eye(len(factor))
    for start in range(0, y.size, 2048):
        core += factor[:, start : start + 2048] @ factor[:, start : start + 2048].T
    core = cholesky(core) if len(core) else core

    def precondition(vector: Floats) -> Floats:  # Woodbury's identity
        scaled = vector / root
        return (scaled - cholesky_solve(core, (factor @ scaled)[None])[0] @ factor) / root

    ones = precondition(np.ones(y.size))
    a = np.zeros(y.size)
    direction = np.zeros(y.size)
    residual = y.copy()
    intercept = 0.0
    previous = 1.0
    first = float(np.ptp(y))
    for step in range(most_steps + 1):
        stop_if_cancelled()
        shift = ones @ residual / ones.sum()  # The intercept takes what would break sum(a) = 0.
        residual = residual - shift
        intercept = intercept + shift
        max_residual = float(np.abs(residual).max())
        if max_residual <= tolerance or step == most_steps:
            break
        report(max(math.log(first / max_residual) / math.log(first / tolerance), 0))
        search = precondition(residual)
        search -= ones * (search.sum() / ones.sum())
        current = residual @ search
        direction = search + current / previous * direction
        previous = current
        image = gram.product(direction, slice(None)) + ridge * direction
        length = current / (direction @ image)
        a += length * direction
        residual -= length * image
    return IterativeSolve(a, float(intercept), max_residual, step)
