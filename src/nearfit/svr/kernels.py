"""Kernel values, computed for one row against a tile of 64 columns at a time.

Points arrive multiplied by sqrt(gamma), so d^2 below is gamma |x - x'|^2. Distances come from
differences, not from dot products, and so lose no digits far from the origin.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearfit._runtime.jit import ZERO, helper, inline, kernel
from nearfit._runtime.simd import (
    Lanes,
    absolute,
    add_to,
    aligned,
    exp2,
    full,
    item,
    lanes,
    load,
    load_pair,
    sqrt,
    store,
)
from nearfit._runtime.state import State
from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats

Reals = NDArray[np.floating[Any]]

# "laplace" is exp(-sum |d_j|), whose sample paths have steps along the axes, as trees do.
# "anova" is Matern 3/2 of sum d_j^2 / (1 + d_j^2 / SATURATION). Rows that differ widely in a few
# features stay alike, as under a sum of products of kernels (Stitson et al. 1999).
KERNELS = ("rbf", "matern32", "matern52", "laplace", "anova", "linear", "poly", "precomputed")
RBF, MATERN32, MATERN52, LAPLACE, ANOVA, LINEAR, POLY, PRECOMPUTED = range(8)
SATURATION = 0.1  # Less favours main effects over interactions; `tables` suite.
FARTHEST = 1e15  # Stationary kernels take coordinates up to this; squares must not overflow.
TILE = 64  # Columns: the four float32 vectors of sums that the registers hold.
_LOG2_E = 1 / math.log(2)
_PADDING = 8  # Spare columns, which keep rows from sharing cache sets.
# The `svr` benchmarks time these choices.
ROWS_AT_ONCE = 16  # They share a tile while it is in cache.
_FEATURES_AT_ONCE = 48  # So much of a tile stays in cache: 24 KiB in float64.
_TERMS_AT_ONCE = 32  # Summed in the kernel's precision, then in float64: more round worse.
_CHUNK_WORK = 1 << 23  # In (pairs) x (features + 10): a few tenths of a millisecond.


@inline
def _matern(code: int, x: Lanes) -> tuple[Lanes, Lanes]:
    # K and -dK/d(d^2), at x = d^2 = r^2 / 2 (Rasmussen and Williams 2006, section 4.2).
    s = sqrt(x * (10.0 if code == MATERN52 else 6.0))
    decay = exp2(s * -_LOG2_E)
    if code != MATERN52:
        return (1.0 + s) * decay, 3.0 * decay
    return (1.0 + s * (1.0 + s * (1 / 3))) * decay, (5 / 3) * (1.0 + s) * decay


@inline
def profile(code: int, degree: int, coef0: float, x: Lanes) -> Lanes:
    """Return the kernel's values, given its `arguments`."""
    if code in (RBF, LAPLACE):
        return exp2(x * -_LOG2_E)
    if code == LINEAR:
        return x
    if code == POLY:
        power = full(x, 1.0)
        for _ in range(degree):
            power *= x + coef0
        return power
    return _matern(code, x)[0]


@inline
def _strip(tiles: Reals, at: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    n = lanes(tiles)
    return load(tiles, at), load(tiles, at + n), load(tiles, at + 2 * n), load(tiles, at + 3 * n)


@inline
def _saturated(d: Lanes) -> Lanes:
    return d * d / (1.0 + d * d * (1 / SATURATION))


@helper
def arguments(code: int, rows: Reals, tiles: Reals, t: int, out: Reals, first: int) -> None:
    """Put what the profile takes, for each row against tile t, from out.flat[first] on."""
    # Four vectors of sums fill the registers, so the profile is a pass of its own.
    p = rows.shape[1]
    n = lanes(tiles)
    for low in range(0, max(p, 1), _FEATURES_AT_ONCE):
        features = range(low, min(low + _FEATURES_AT_ONCE, p))
        for i in range(rows.shape[0]):
            for strip in range(0, TILE, 4 * n):
                at = first + i * out.shape[1] + strip
                start = t * p * TILE + strip
                a = b = c = d = full(tiles, 0.0)
                if low:
                    a, b, c, d = _strip(out, at)
                if code < LAPLACE:
                    for j in features:
                        x = full(tiles, item(rows, i * p + j))
                        u, v, w, z = _strip(tiles, start + j * TILE)
                        u = x - u
                        v = x - v
                        w = x - w
                        z = x - z
                        a = a + u * u
                        b = b + v * v
                        c = c + w * w
                        d = d + z * z
                elif code == LAPLACE:
                    for j in features:
                        x = full(tiles, item(rows, i * p + j))
                        u, v, w, z = _strip(tiles, start + j * TILE)
                        a = a + absolute(x - u)
                        b = b + absolute(x - v)
                        c = c + absolute(x - w)
                        d = d + absolute(x - z)
                elif code == ANOVA:
                    for j in features:
                        x = full(tiles, item(rows, i * p + j))
                        u, v, w, z = _strip(tiles, start + j * TILE)
                        a = a + _saturated(x - u)
                        b = b + _saturated(x - v)
                        c = c + _saturated(x - w)
                        d = d + _saturated(x - z)
                else:
                    for j in features:
                        x = full(tiles, item(rows, i * p + j))
                        u, v, w, z = _strip(tiles, start + j * TILE)
                        a = a + x * u
                        b = b + x * v
                        c = c + x * w
                        d = d + x * z
                store(out, at, a)
                store(out, at + n, b)
                store(out, at + 2 * n, c)
                store(out, at + 3 * n, d)


@kernel
def fill_block(
    code: int,
    degree: int,
    coef0: float,
    rows: Reals,
    tiles: Reals,
    diagonal: int,
    out: Reals,
    slopes: Reals,
) -> None:
    # Row i needs the columns up to diagonal + i. `slopes` is empty, unless they are wanted.
    width = out.shape[1]
    for start in range(0, rows.shape[0], ROWS_AT_ONCE):
        stop = min(start + ROWS_AT_ONCE, rows.shape[0])
        for t in range(min(tiles.shape[0], (diagonal + stop - 1) // TILE + 1)):
            arguments(code, rows[start:stop], tiles, t, out, start * width + t * TILE)
            for first in range(start * width + t * TILE, stop * width, width):
                positions = range(first, first + TILE, lanes(out))
                if slopes.size and code in (MATERN32, MATERN52, ANOVA):
                    for at in positions:
                        value, slope = _matern(code, load(out, at))
                        store(out, at, value)
                        store(slopes, at, slope)
                    continue
                for at in positions:
                    store(out, at, profile(code, degree, coef0, load(out, at)))
                if slopes.size:  # For RBF and Laplace, -dK/dx = K.
                    for at in positions:
                        store(slopes, at, load(out, at))


@kernel
def _add_products(
    code: int,
    degree: int,
    coef0: float,
    rows: Reals,
    weights: Reals,
    tiles: Reals,
    block: Reals,
    out: Floats,
) -> None:
    for t in range(tiles.shape[0]):
        for start in range(0, rows.shape[0], _TERMS_AT_ONCE):
            run = rows[start : start + _TERMS_AT_ONCE]
            arguments(code, run, tiles, t, block, ZERO)
            for column in range(0, TILE, 2 * lanes(tiles)):
                sums = full(load_pair(block, 0), 0.0)
                for i in range(run.shape[0]):
                    values = profile(code, degree, coef0, load_pair(block, i * TILE + column))
                    sums += item(weights, start + i) * values
                add_to(out, t * TILE + column, sums)


def chunk_size(count: int, tiles_each: float, rows: Reals) -> int:
    """Return a size that makes an even number of chunks, so that two cores finish together."""
    chunks = count * tiles_each * TILE * (rows.shape[1] + 10) / _CHUNK_WORK
    return max(count if chunks < 0.5 else math.ceil(count / (2 * math.ceil(chunks / 2))), 1)


def tiled(points: Reals) -> Reals:
    """Lay points out as the columns of a kernel block: shape (tiles, features, TILE)."""
    whole, rest = divmod(len(points), TILE)
    tiles = aligned((whole + (rest > 0), points.shape[1], TILE), points.dtype)
    if whole:
        tiles[:whole] = (
            points[: whole * TILE].reshape(whole, TILE, points.shape[1]).transpose(0, 2, 1)
        )
    if rest:
        tiles[whole, :, :rest] = points[whole * TILE :].T
        tiles[whole, :, rest:] = 0
    return tiles


@dataclass(frozen=True)
class Kernel(State):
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

    def fill(
        self,
        rows: Reals,
        tiles: Reals,
        out: Reals,
        lower: bool = False,
        slopes: Reals | None = None,
    ) -> None:
        """Set out[i, j] = K(row i, column j), perhaps only for j <= i; `out` spans the tiles."""
        parameters = (self.code, self.degree, self.coef0)
        first = 0 if lower else len(tiles) * TILE
        slopes_out = out[:0] if slopes is None else slopes
        run_chunks(
            lambda a, b: fill_block(
                *parameters, rows[a:b], tiles, first + a, out[a:b], slopes_out[a:b]
            ),
            len(rows),
            ROWS_AT_ONCE
            * chunk_size(-(-len(rows) // ROWS_AT_ONCE), ROWS_AT_ONCE * len(tiles), rows),
        )

    def padded_matrix(self, rows: Floats, columns: Floats, lower: bool = False) -> Floats:
        """Return K(rows, columns), and some meaningless columns after it."""
        tiles = tiled(columns)
        out: Any = aligned((len(rows), len(tiles) * TILE + _PADDING))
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
        tiles = tiled(points)
        matrix, slopes = aligned((2, len(points), len(tiles) * TILE + _PADDING))
        self.fill(np.ascontiguousarray(points), tiles, matrix, True, slopes)
        return matrix, slopes

    def add_products(self, rows: Reals, weights: Floats, tiles: Reals, out: Floats) -> None:
        """Add sum_i weights[i] K(row i, column j) to out[j]; `out` is as long as the tiles."""
        arguments = self.code, self.degree, self.coef0, rows, weights.astype(rows.dtype)
        run_chunks(
            lambda a, b: _add_products(
                *arguments,
                tiles[a:b],
                aligned((_TERMS_AT_ONCE, TILE), rows.dtype),
                out[a * TILE : b * TILE],
            ),
            len(tiles),
            chunk_size(len(tiles), len(rows), rows),
        )

    def expansion(self, centers: Reals, weights: Floats, points: Reals) -> Floats:
        """Return sum_i weights[i] K(centers[i], x) at each point."""
        if self.code == PRECOMPUTED:  # The points are already K(x, centers).
            return np.asarray(points @ weights, dtype=float)
        tiles = tiled(points)
        out = np.zeros(len(tiles) * TILE)
        self.add_products(np.ascontiguousarray(centers), weights, tiles, out)
        return out[: len(points)]
