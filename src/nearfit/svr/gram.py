"""The kernel matrix of the training rows, as the solver asks for it."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearfit._runtime.jit import kernel as compiled
from nearfit._runtime.simd import add_to, aligned, full, lanes, load
from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit.svr.kernels import PRECOMPUTED, TILE, Kernel, Reals, tiled

# Memory against time. With fewer features than these, computing a kernel value is as quick as
# reading it from a cached row, or picking it out of the whole matrix.
_CACHE_FROM_FEATURES = 24
_WHOLE_FROM_FEATURES = 128


def fits_in(n: int, cache_mb: float) -> bool:
    """Say whether a float64 kernel matrix fits in the cache."""
    return 8 * n * n <= cache_mb * 2**20


class Gram:
    """Computes blocks on demand, and caches rows over the active columns where that pays."""

    def __init__(self, kernel: Kernel, points: Floats, cache_mb: float = 200) -> None:
        self.kernel = kernel
        self.exact_points = points
        self.cache_mb = cache_mb
        self.size = len(points)
        self.use(np.float64)

    def for_rounds(self) -> "Gram":
        """Return the form that is quickest to ask for many blocks."""
        if self.points.shape[1] < _WHOLE_FROM_FEATURES or not fits_in(self.size, self.cache_mb):
            return self
        lower = np.tril(self.kernel.lower_triangle(self.exact_points))
        return GivenGram(lower + np.tril(lower, -1).T)

    def use(self, dtype: Any) -> None:
        """Set the precision of the blocks."""
        self.points = np.ascontiguousarray(self.exact_points, dtype)

    def diagonal(self) -> Floats:
        return self.kernel.diagonal(self.exact_points)

    def rounding_scale(self) -> float:
        """Return the error of a kernel value, in units of the precision's epsilon."""
        if self.kernel.is_stationary:  # Rounding moves a point in proportion to its coordinates.
            return 1 + float(np.abs(self.exact_points).max()) / 4
        return float(max(self.kernel.degree, 1) * np.abs(self.diagonal()).max())

    def columns(self, rows: Ints) -> Floats:
        """Return K[rows, :] in float64."""
        return self.kernel.matrix(self.exact_points[rows], self.exact_points)

    def block(self, rows: Ints, out: Reals) -> None:
        """Fill `out` with K[rows, rows]; their number is a multiple of TILE."""
        points = self.points[rows]
        self.kernel.fill(points, tiled(points), out)

    def product(self, weights: Floats, at: Ints | slice, exact: bool = True) -> Floats:
        """Return (K weights)[at]."""
        rows = np.flatnonzero(weights)
        points = self.exact_points if exact else self.points
        return self.kernel.expansion(points[rows], weights[rows], points[at])

    def focus(self, active: Ints) -> None:
        """Name the columns that `add_products` serves."""
        self.tiles = tiled(self.points[active])
        width = len(self.tiles) * TILE
        use_cache = self.points.shape[1] >= _CACHE_FROM_FEATURES
        capacity = use_cache * min(
            active.size, int(self.cache_mb * 2**20 / (width * self.points.itemsize))
        )
        self.cache = aligned((capacity, width), self.points.dtype)
        self.slots = np.full(self.size * use_cache, -1)
        self.cached = 0

    def add_products(self, rows: Ints, weights: Floats, out: Floats) -> None:
        """Add K[active, rows] @ weights to `out`, which is padded to whole tiles."""
        if len(self.cache):
            new = np.unique(rows[self.slots[rows] < 0])[: len(self.cache) - self.cached]
            stop = self.cached + new.size
            self.kernel.fill(self.points[new], self.tiles, self.cache[self.cached : stop])
            self.slots[new] = np.arange(self.cached, stop)
            self.cached = stop
            is_cached = self.slots[rows] >= 0
            slots = self.slots[rows[is_cached]]
            factors = weights[is_cached].astype(self.cache.dtype)
            run_chunks(
                lambda a, b: _add_rows(self.cache, slots, factors, a, b, out), out.size, 8192
            )
            rows = rows[~is_cached]
            weights = weights[~is_cached]
        self.kernel.add_products(self.points[rows], weights, self.tiles, out)


class GivenGram(Gram):
    """A whole matrix, such as one that the user computed."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = np.ascontiguousarray(matrix)
        self.size = len(matrix)
        self.cache_mb = np.inf

    def for_rounds(self) -> Gram:
        return self

    def use(self, dtype: Any) -> None:
        pass

    def diagonal(self) -> Floats:
        return self.matrix.diagonal().copy()

    def rounding_scale(self) -> float:
        return float(np.abs(self.diagonal()).max())

    def columns(self, rows: Ints) -> Floats:
        return self.matrix[rows]

    def block(self, rows: Ints, out: Reals) -> None:
        out[:] = self.matrix[np.ix_(rows, rows)]

    def product(self, weights: Floats, at: Ints | slice, exact: bool = True) -> Floats:
        return (self.matrix @ weights)[at]

    def focus(self, active: Ints) -> None:
        self.active = active

    def add_products(self, rows: Ints, weights: Floats, out: Floats) -> None:
        out[: self.active.size] += (weights @ self.matrix[rows])[self.active]


def make_gram(kernel: Kernel, points: Floats, cache_mb: float = 200) -> Gram:
    """Return the kernel matrix of scaled points; a precomputed kernel's points are the matrix."""
    return GivenGram(points) if kernel.code == PRECOMPUTED else Gram(kernel, points, cache_mb)


def subset(kernel: Kernel, data: Training, rows: Ints, training: Ints | None = None) -> Training:
    """Return some rows, for use with a model of the `training` rows: by default, themselves."""
    part = data.take(rows)
    if kernel.code == PRECOMPUTED:
        return replace(part, X=part.X[:, rows if training is None else training])
    return part


@compiled
def _add_rows(
    cache: Reals, slots: Ints, weights: Reals, start: int, stop: int, out: Floats
) -> None:
    for first in range(0, slots.size, 4):
        for j in range(start, stop, lanes(cache)):
            sums = full(cache, 0.0)
            for i in range(first, min(first + 4, slots.size)):
                sums += weights[i] * load(cache, slots[i] * cache.shape[1] + j)
            add_to(out, j, sums)
