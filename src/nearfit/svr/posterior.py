"""The variance of a kernel fit, from reading it as a Gaussian process of low rank."""

import numpy as np

from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats
from nearfit._stats.linalg import cholesky, invert_lower, multiply_lower
from nearfit._stats.rows import PIECE_ROWS
from nearfit._stats.ties import number_points
from nearfit.svr.gram import make_gram
from nearfit.svr.kernels import PRECOMPUTED, Kernel
from nearfit.svr.least_squares import low_rank_factor

MAX_POSTERIOR_CELLS = 2e7  # The numbers in one model's posteriors, which bounds their memory.


class Posterior:
    """K is split into a low-rank part and a remainder that counts as noise.

    That is FITC (Snelson and Ghahramani 2006).

    Variances are relative to the noise at weight 1. They grow to 1 / ridge far from the rows.
    """

    def __init__(self, kernel: Kernel, points: Floats, weights: Floats, ridge: float, rank: int):
        gram = make_gram(kernel, points)
        self.kernel = kernel
        self.ridge = max(ridge, 1e-9 * float(gram.diagonal().mean()), 1e-300)
        factor, self.pivots = low_rank_factor(gram, rank, 0.02 * self.ridge / weights.max())
        self.landmarks = points[self.pivots]
        # Products with the factors' inverses are quicker than solves.
        self.inverse_root = invert_lower(np.ascontiguousarray(factor[:, self.pivots].T))
        rest = np.maximum(gram.diagonal() - np.einsum("ij,ij->j", factor, factor), 0)
        numbers = number_points(points)
        self.landmark_masses = np.bincount(numbers, weights)[numbers[self.pivots]]
        self.typical_rest = float(rest.mean())
        design = np.vstack([factor, np.ones(len(points))]) / np.sqrt(self.ridge / weights + rest)
        precision = np.diag(np.append(np.ones(len(factor)), 0))  # The intercept has a flat prior.
        for start in range(0, len(points), PIECE_ROWS):
            precision += (
                design[:, start : start + PIECE_ROWS] @ design[:, start : start + PIECE_ROWS].T
            )
        np.einsum("ii->i", precision)[:] *= 1 + 1e-13
        self.covariance_root = invert_lower(cholesky(precision))

    def variance(self, points: Floats, left_out: Floats | None = None) -> Floats:
        """Return the fit's variance; for training rows and their weights, with each left out."""
        rest, explained = np.empty((2, len(points)))
        nearest = np.full(len(points), -1)

        def work(a: int, b: int) -> None:
            features = np.ones((b - a, self.pivots.size + 1))
            if self.kernel.code == PRECOMPUTED:  # K(x, x) is not known at new points.
                features[:, :-1] = points[a:b, self.pivots]
                rest[a:b] = self.typical_rest
            else:
                features[:, :-1] = self.kernel.matrix(points[a:b], self.landmarks)
            if left_out is not None and self.pivots.size and self.kernel.is_stationary:
                on_landmark = features[:, :-1].max(axis=1) > 1 - 1e-12
                nearest[a:b] = np.where(on_landmark, features[:, :-1].argmax(axis=1), -1)
            if self.pivots.size:
                multiply_lower(self.inverse_root, features[:, :-1])
            if self.kernel.code != PRECOMPUTED:
                captured = np.einsum("ij,ij->i", features[:, :-1], features[:, :-1])
                rest[a:b] = np.maximum(self.kernel.diagonal(points[a:b]) - captured, 0)
            multiply_lower(self.covariance_root, features)
            explained[a:b] = np.einsum("ij,ij->i", features, features)

        run_chunks(work, len(points), 1024)
        if left_out is not None:
            # Without its only row, a landmark would have the remainder that the others leave it.
            alone = left_out > 0.6 * np.append(self.landmark_masses, 0)[nearest]
            unexplained = (
                explained
                + alone
                * np.append(1 / np.square(np.tril(self.inverse_root)).sum(axis=0), 0)[nearest]
            )
            explained /= np.maximum(1 - explained / (self.ridge / left_out + rest), 1e-9)
            explained = np.maximum(explained, unexplained)
        return (rest + explained) / self.ridge
