"""Many kernel expansions side by side, each asked about some of the points, in one call."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import ZERO, kernel
from nearfit._runtime.simd import LANES, add_to, aligned, full, load, store, total
from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats, Ints
from nearfit.svr.kernels import ROWS_AT_ONCE, TILE, Kernel, arguments, chunk_size, profile, tiled


class Expansions(NamedTuple):
    """Expansion k has the tiles from firsts[k] to firsts[k + 1], padded with weights of zero."""

    code: int
    firsts: Ints
    tiles: Floats
    weights: Floats
    scales: Floats
    intercepts: Floats

    def at(self, points: Floats, rows: Ints, starts: Ints) -> Floats:
        """Return the value of expansion k at the points rows[starts[k] : starts[k + 1]]."""
        values = np.empty(rows.size)

        def work(a: int, b: int) -> None:
            block = aligned((2 * ROWS_AT_ONCE, TILE))
            run = np.empty((ROWS_AT_ONCE, points.shape[1]))
            _evaluate(self, points, rows, starts, a, b, run, block, values)

        run_chunks(
            work, rows.size, chunk_size(rows.size, len(self.tiles) / self.scales.size, points)
        )
        return values


def side_by_side(
    kernel: Kernel, parts: Sequence[tuple[Floats, Floats, float, float]]
) -> Expansions:
    """Take each one's centres, weights, factor on the points, and intercept."""
    centers, weights, scales, intercepts = zip(*parts, strict=True)
    firsts = np.cumsum([0, *(-(-np.count_nonzero(w) // TILE) for w in weights)])
    tiles = aligned((firsts[-1], centers[0].shape[1], TILE))
    padded = np.zeros(firsts[-1] * TILE)
    for k, (first, last) in enumerate(pairwise(firsts)):
        used = weights[k] != 0
        tiles[first:last] = tiled(centers[k][used] * scales[k])
        padded[first * TILE : first * TILE + used.sum()] = weights[k][used]
    return Expansions(kernel.code, firsts, tiles, padded, *np.array([scales, intercepts], float))


@kernel
def _evaluate(
    model: Expansions,
    points: Floats,
    rows: Ints,
    starts: Ints,
    first: int,
    stop: int,
    run: Floats,
    block: Floats,
    out: Floats,
) -> None:
    # The upper half of `block` takes a run of points against one tile, and the lower their sums.
    sums = ROWS_AT_ONCE * TILE
    k = 0
    while first < stop:
        while starts[k + 1] <= first:
            k += 1
        count = min(ROWS_AT_ONCE, stop - first, starts[k + 1] - first)
        for i in range(count):
            store(block, sums + i * LANES, full(block, 0.0))
            for j in range(points.shape[1]):
                run[i, j] = points[rows[first + i], j] * model.scales[k]
        for t in range(model.firsts[k], model.firsts[k + 1]):
            arguments(model.code, run[:count], model.tiles, t, block, ZERO)
            for i in range(count):
                terms = full(block, 0.0)
                for column in range(0, TILE, LANES):
                    values = profile(model.code, ZERO, 0.0, load(block, i * TILE + column))
                    terms += values * load(model.weights, t * TILE + column)
                add_to(block, sums + i * LANES, terms)
        for i in range(count):
            out[first + i] = total(load(block, sums + i * LANES)) + model.intercepts[k]
        first += count
