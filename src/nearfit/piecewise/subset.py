"""LS-SVR on a few pre-selected vectors, fitted to all of a cell's rows.

That is the subset of regressors (Silverman 1985; Smola and Bartlett 2001). The vectors come from a
pivoted Cholesky factorisation, so the first k of them are a selection too, and one factorisation of
the normal equations gives the leave-one-out error of every k.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import cholesky, solve_lower
from nearfit._stats.rows import PIECE_ROWS
from nearfit._stats.sampling import sample_rows
from nearfit.piecewise.pilot import HIGHEST_RIDGE, CellRows
from nearfit.svr.gram import Gram
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import low_rank_factor
from nearfit.svr.tuning.scales import LOWEST_RIDGE

# Of one cell. A row costs their square to fit, and fewer need more cells; `piecewise` suite.
MAX_VECTORS = 255  # With the intercept, four tiles of the kernel.
_CANDIDATES = 4 * MAX_VECTORS


class Basis:
    """The vectors, and the functions 1 and L^-1 K(vectors, x), whose coefficients are white."""

    def __init__(self, kernel: Kernel, candidates: Floats, scale: float, count: int) -> None:
        few = sample_rows(len(candidates), _CANDIDATES)
        factor, pivots = low_rank_factor(Gram(kernel, candidates[few] * scale), count, 0.0)
        self.kernel = kernel
        self.scale = scale
        self.vectors = few[pivots]
        self.columns = candidates[self.vectors[[0, *range(pivots.size)]]] * scale
        self.root = np.eye(pivots.size + 1)
        self.root[1:, 1:] = factor[:, pivots].T
        others = np.delete(1 - np.einsum("ij,ij->j", factor, factor), pivots)
        # The prior variance that the vectors cannot express, at a typical other row.
        self.unresolved = float(np.median(others)) if others.size else 0.0

    def design(self, points: Floats) -> Floats:
        """Return the functions' values."""
        values = self.kernel.matrix(points * self.scale, self.columns)
        values[:, 0] = 1
        return solve_lower(self.root, values)


class Subset:
    """The normal equations of a basis, on rows whose noise has been made white."""

    def __init__(self, basis: Basis, rows: CellRows) -> None:
        self.basis = basis
        self.rows = rows
        self.roots = np.sqrt(rows.weights)
        self.groups = None
        self.slices = [slice(i, i + PIECE_ROWS) for i in range(0, len(rows), PIECE_ROWS)]
        self.pieces = map_threads(lambda part: basis.design(rows.points[part]), self.slices)
        self.offset = float(rows.y.mean())
        self.y = rows.y - self.offset
        if rows.groups is not None and np.ptp(rows.groups):
            self.groups = np.unique(rows.groups, return_inverse=True)[1]
            self.totals = np.bincount(self.groups, rows.weights)
            self.inflation = 1 + rows.shared * self.totals  # Kish's (1965) design effect.
            self.slices = [slice(None)]
            self.pieces = [self._less_means(np.vstack(self.pieces), self.inflation**-0.5)]
            self.y = self._less_means(self.y[:, None], self.inflation**-0.5)[:, 0]
        self.y *= self.roots

        def products(i: int) -> Floats:
            piece = self.pieces[i]
            piece *= self.roots[self.slices[i], None]
            return np.vstack([piece.T @ piece, self.y[self.slices[i]] @ piece])

        sums = sum(map_threads(products, range(len(self.pieces))), np.zeros(1))
        self.gram = sums[:-1]
        self.products = sums[-1:]

    def _less_means(self, columns: Floats, kept: Floats) -> Floats:
        # Keeping 1 / sqrt(design effect) of each group's mean whitens its shared effect (Fuller
        # and Battese 1973); keeping the inverse of that undoes it.
        assert self.groups is not None
        sums = csr_array((self.rows.weights, (self.groups, np.arange(len(columns))))) @ columns
        return columns - (sums * ((1 - kept) / self.totals)[:, None])[self.groups]

    def _factored(self, ridge: float) -> tuple[Floats, Floats]:
        # A smaller ridge would vanish in the rounding errors of the products.
        ridge = max(ridge, 1e-13 * self.gram[0, 0])
        factor = cholesky(self.gram + np.diag(ridge * (np.arange(len(self.gram)) > 0)))
        return factor, solve_lower(factor, self.products.copy())[0]

    def _deviance(self, ridge: float) -> float:
        factor, effects = self._factored(ridge)
        total = self.y @ self.y
        squares = max(total - effects @ effects, 1e-15 * total, 1e-300)
        prior = (effects.size - 1) * math.log(max(ridge, 1e-13 * self.gram[0, 0]))
        return ((self.y.size - 1) * math.log(squares) - prior) / 2 + np.log(factor.diagonal()).sum()

    def likeliest_ridge(self, ridge: float) -> float:
        """Walk from this ridge for as long as the restricted likelihood rises."""
        lowest = self._deviance(ridge)
        for step in 2.5, 0.4:
            while LOWEST_RIDGE <= ridge * step <= HIGHEST_RIDGE:
                if not (value := self._deviance(ridge * step)) < lowest - 0.1:
                    break
                ridge *= step
                lowest = value
        return ridge

    def masses(self) -> Floats:
        """Return the weight of the rows nearest to each vector, from a sample."""
        basis = self.basis
        weights = self.rows.weights
        weights = weights if self.groups is None else weights / self.inflation[self.groups]
        few = sample_rows(weights.size, 2 * PIECE_ROWS)
        values = basis.kernel.matrix(self.rows.points[few] * basis.scale, basis.columns[1:])
        masses = np.bincount(values.argmax(axis=1), weights[few], basis.vectors.size)
        return np.maximum(masses * (weights.size / few.size), weights.min())

    def solve(self, ridge: float) -> tuple[Floats, float]:
        """Return the vectors' coefficients, and the intercept."""
        factor, effects = self._factored(ridge)
        solved = solve_lower(self.basis.root, solve_lower(factor, effects[None], True), True)[0]
        return solved[1:], float(solved[0]) + self.offset

    def held_out(self, ridge: float, counts: list[int]) -> Floats:
        """Return the residuals with each row or group left out, for each rising count of vectors.

        That uses the design up.
        """
        factor, effects = self._factored(ridge)
        residuals = np.empty((len(counts), self.y.size))

        def work(i: int) -> None:
            # The hat matrix of the first k functions is Q[:, :k] Q[:, :k]'.
            Q = solve_lower(factor, self.pieces[i])
            rest = self.y[self.slices[i]].copy()
            slack = np.ones(len(Q))
            for k, (done, count) in enumerate(zip([-1, *counts], counts, strict=False)):
                new = Q[:, done + 1 : count + 1]
                rest -= new @ effects[done + 1 : count + 1]
                slack -= np.einsum("ij,ij->i", new, new)
                residuals[k, self.slices[i]] = (
                    rest / np.maximum(slack, 1e-9)
                    if self.groups is None
                    else _without_groups(Q[:, : count + 1], rest, self.groups)
                )

        map_threads(work, range(len(self.pieces)))
        residuals /= self.roots
        if self.groups is None:
            return residuals
        return self._less_means(residuals.T, self.inflation**0.5).T


def _without_groups(Q: Floats, residuals: Floats, groups: Ints) -> Floats:
    # (I - Q_g Q_g')^-1 r_g, for all groups of one size at once; by Woodbury's identity if large.
    result = np.empty(residuals.size)
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    for size in np.unique(sizes):
        rows = order[sizes == size].reshape(-1, size)
        q = Q[rows]
        r = residuals[rows, None]
        identity = (1 + 1e-9) * np.eye(min(q.shape[1:]))
        across = q.transpose(0, 2, 1)
        if size <= Q.shape[1]:
            result[rows] = np.linalg.solve(identity - q @ across, r)[..., 0]
        else:
            result[rows] = (r + q @ np.linalg.solve(identity - across @ q, across @ r))[..., 0]
    return result
