"""Kernel values, computed for one row against a tile of 64 columns at a time.

Points arrive multiplied by sqrt(gamma), so d^2 below is gamma |x - x'|^2. Distances come from
differences, not from dot products, and so lose no digits far from the origin.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearfit._jit import inline, kernel
from nearfit._records import Record
from nearfit._simd import LANES, Lanes, absolute, aligned, exp2, full, load, sqrt, store, widen
from nearfit._threads import run_chunks
from nearfit._typing import Floats

Reals = NDArray[np.floating[Any]]

# "laplace" is exp(-sum |d_j|), whose sample paths have steps along the axes, as trees do.
KERNELS = ("rbf", "matern32", "matern52", "laplace", "linear", "poly", "precomputed")
RBF, MATERN32, MATERN52, LAPLACE, LINEAR, POLY, PRECOMPUTED = range(7)
_MATERN32_SLOPE, _MATERN52_SLOPE = -1, -2  # -dK/d(d^2); the RBF kernel is its own.
FARTHEST = 1e15  # Stationary kernels take coordinates up to this; squares must not overflow.
TILE = 4 * LANES
_LOG2_E = 1 / math.log(2)
_SHARING = 8  # Rows that use a tile while it is in cache.
_RUN = 32  # Terms added in the kernel's own precision before the sum moves to float64.
_CHUNK_WORK = 1 << 23  # In (pairs) x (features + 10): a few tenths of a millisecond.


@inline
def _profile(code: int, degree: int, coef0: float, x: Lanes) -> Lanes:
    if code == LINEAR:
        return x
    if code == POLY:
        power = full(x, 1.0)
        for _ in range(degree):
            power *= x + coef0
        return power
    s = sqrt(x * (6.0 if code in (MATERN32, _MATERN32_SLOPE) else 10.0))
    decay = exp2(s * -_LOG2_E)
    if code == MATERN32:
        return (1.0 + s) * decay
    if code == MATERN52:
        return (1.0 + s * (1.0 + s * (1 / 3))) * decay
    return 3.0 * decay if code == _MATERN32_SLOPE else (5 / 3) * (1.0 + s) * decay


@inline
def _tile(
    code: int, degree: int, coef0: float, rows: Reals, i: int, tiles: Reals, t: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a = b = c = d = full(tiles, 0.0)
    p = rows.shape[1]
    if code == LAPLACE:
        for j in range(p):
            x, at = full(tiles, rows[i, j]), (t * p + j) * TILE
            a, b = a + absolute(load(tiles, at) - x), b + absolute(load(tiles, at + LANES) - x)
            c += absolute(load(tiles, at + 2 * LANES) - x)
            d += absolute(load(tiles, at + 3 * LANES) - x)
    elif code < LINEAR:
        for j in range(p):
            x, at = full(tiles, rows[i, j]), (t * p + j) * TILE
            da, db = load(tiles, at) - x, load(tiles, at + LANES) - x
            dc, dd = load(tiles, at + 2 * LANES) - x, load(tiles, at + 3 * LANES) - x
            a, b, c, d = a + da * da, b + db * db, c + dc * dc, d + dd * dd
    else:
        for j in range(p):
            x, at = full(tiles, rows[i, j]), (t * p + j) * TILE
            a, b = a + x * load(tiles, at), b + x * load(tiles, at + LANES)
            c, d = c + x * load(tiles, at + 2 * LANES), d + x * load(tiles, at + 3 * LANES)
    if code in (RBF, LAPLACE):  # One branch for all four lets their polynomials overlap.
        return exp2(a * -_LOG2_E), exp2(b * -_LOG2_E), exp2(c * -_LOG2_E), exp2(d * -_LOG2_E)
    a, b = _profile(code, degree, coef0, a), _profile(code, degree, coef0, b)
    return a, b, _profile(code, degree, coef0, c), _profile(code, degree, coef0, d)


@kernel
def _fill(
    code: int, degree: int, coef0: float, rows: Reals, tiles: Reals, diagonal: int, out: Reals
) -> None:
    # Row i needs the columns up to diagonal + i.
    for start in range(0, rows.shape[0], _SHARING):
        for t in range(min(tiles.shape[0], (diagonal + start + _SHARING - 1) // TILE + 1)):
            for i in range(start, min(start + _SHARING, rows.shape[0])):
                values = _tile(code, degree, coef0, rows, i, tiles, t)
                for k in range(4):
                    store(out, i * out.shape[1] + t * TILE + k * LANES, values[k])


@kernel
def _add_products(
    code: int, degree: int, coef0: float, rows: Reals, weights: Reals, tiles: Reals, out: Floats
) -> None:
    for t in range(tiles.shape[0]):
        for start in range(0, rows.shape[0], _RUN):
            a = b = c = d = full(tiles, 0.0)
            for i in range(start, min(start + _RUN, rows.shape[0])):
                ka, kb, kc, kd = _tile(code, degree, coef0, rows, i, tiles, t)
                w = full(tiles, weights[i])
                a, b, c, d = a + w * ka, b + w * kb, c + w * kc, d + w * kd
            for k, sums in enumerate((a, b, c, d)):
                at = t * TILE + k * LANES
                store(out, at, load(out, at) + widen(sums))


def tiled(points: Reals) -> Reals:
    """Lay points out as the columns of a kernel block: shape (tiles, features, TILE)."""
    whole, rest = divmod(len(points), TILE)
    tiles = aligned((whole + (rest > 0), points.shape[1], TILE), points.dtype)
    tiles[:whole] = points[: whole * TILE].reshape(whole, TILE, points.shape[1]).transpose(0, 2, 1)
    if rest:
        tiles[whole, :, :rest], tiles[whole, :, rest:] = points[whole * TILE :].T, 0
    return tiles


@dataclass
class Kernel(Record):
    """A kernel on scaled points."""

    code: int
    degree: int = 3
    coef0: float = 0.0

    def is_consistent(self) -> bool:
        return self.code in range(len(KERNELS))

    @property
    def is_stationary(self) -> bool:
        return self.code < LINEAR

    def diagonal(self, points: Floats) -> Floats:
        """Return K(x, x) at each point."""
        if self.is_stationary:
            return np.ones(len(points))
        squares = np.einsum("ij,ij->i", points, points)
        return squares if self.code == LINEAR else (squares + self.coef0) ** self.degree

    def fill(self, rows: Reals, tiles: Reals, out: Reals, lower: bool = False) -> None:
        """Set out[i, j] = K(row i, column j), perhaps only for j <= i; `out` spans the tiles."""
        own, first = (self.code, self.degree, self.coef0), 0 if lower else len(tiles) * TILE
        run_chunks(
            lambda a, b: _fill(*own, rows[a:b], tiles, first + a, out[a:b]),
            len(rows),
            _SHARING + _CHUNK_WORK // (1 + len(tiles) * TILE * (rows.shape[1] + 10)),
        )

    def padded_matrix(self, rows: Floats, columns: Floats, lower: bool = False) -> Floats:
        """Return K(rows, columns), and some meaningless columns after it."""
        tiles = tiled(columns)
        out: Any = aligned((len(rows), len(tiles) * TILE + LANES), float)  # Staggers cache sets.
        self.fill(np.ascontiguousarray(rows), tiles, out, lower)
        return out

    def matrix(self, rows: Floats, columns: Floats) -> Floats:
        """Return K(rows, columns)."""
        return self.padded_matrix(rows, columns)[:, : len(columns)]

    def lower_triangle(self, points: Floats) -> Floats:
        """Return K among the points; what lies above the diagonal is meaningless."""
        return self.padded_matrix(points, points, lower=True)[:, : len(points)]

    def matrix_and_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the padded lower triangles of a stationary K and of -dK/d(d^2), or -dK/d|d|."""
        matrix = self.padded_matrix(points, points, lower=True)
        if self.code in (RBF, LAPLACE):
            return matrix, matrix.copy()
        slope = Kernel({MATERN32: _MATERN32_SLOPE, MATERN52: _MATERN52_SLOPE}[self.code])
        return matrix, slope.padded_matrix(points, points, lower=True)

    def add_products(self, rows: Reals, weights: Floats, tiles: Reals, out: Floats) -> None:
        """Add sum_i weights[i] K(row i, column j) to out[j]; `out` is as long as the tiles."""
        arguments = self.code, self.degree, self.coef0, rows, weights.astype(rows.dtype)
        run_chunks(
            lambda a, b: _add_products(*arguments, tiles[a:b], out[a * TILE : b * TILE]),
            len(tiles),
            1 + _CHUNK_WORK // (1 + len(rows) * TILE * (rows.shape[1] + 10)),
        )

    def expansion(self, centers: Reals, weights: Floats, points: Reals) -> Floats:
        """Return sum_i weights[i] K(centers[i], x) at each point."""
        if self.code == PRECOMPUTED:  # The points are already K(x, centers).
            return np.asarray(points @ weights, dtype=float)
        tiles = tiled(points)
        out = np.zeros(len(tiles) * TILE)
        self.add_products(np.ascontiguousarray(centers), weights, tiles, out)
        return out[: len(points)]
