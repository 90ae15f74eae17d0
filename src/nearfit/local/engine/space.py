"""The engine for several predictors: blocks of nearby rows, scanned a vector at a time."""

import math

import numpy as np

from nearfit._jit import ZERO, helper, kernel
from nearfit._simd import LANES, aligned, count_up_to, full, if_less, load, smallest, store
from nearfit._threads import run_chunks
from nearfit._typing import Floats, Ints
from nearfit.local.engine.blocks import (
    BLOCK,
    arrange,
    box_distances,
    rank_distances,
    squared_distances,
)
from nearfit.local.engine.least_squares import (
    BASIS,
    MOMENT,
    SPREAD,
    WEIGHT,
    LocalFits,
    flat_fit,
    rescale,
    solve_window,
    workspace,
)
from nearfit.local.engine.normal import add_products, add_variance, solve_normal
from nearfit.local.engine.terms import term_table
from nearfit.local.engine.windows import GAUSSIAN, TIE, UNIFORM, reach_squared, window_weights

_BATCH = 6 * BLOCK  # Rows added to the normal equations at a time, while they are in cache.
_DENSE_TERMS = 12  # With more terms, it pays to squeeze out the rows that have no weight.
_CHUNK_WORK = 1 << 27  # Multiplications in one call at worst, which keeps Ctrl-C prompt.


class Space:
    """Rows of shape (n, p) under the Euclidean distance. In `order`, they are fastest."""

    def __init__(self, points: Floats) -> None:
        self.size = len(points)
        self.columns, self.boxes = arrange(points)

    @staticmethod
    def order(points: Floats) -> Ints:
        """Return the order of a k-d tree's leaves, which keeps neighbours together."""
        from scipy.spatial import cKDTree  # Slow to import, and a line needs none.

        return np.asarray(
            cKDTree(points, 16, compact_nodes=False, balanced_tree=False).indices, dtype=np.int64
        )

    def _chunk(self, cost: int) -> int:
        return int(np.clip(_CHUNK_WORK // (self.size * cost), 1, 256))

    def neighbor_distances(self, queries: Floats, ranks: Floats) -> Floats:
        """Return the distance to each query's neighbour of that rank, 1 to n, interpolated."""
        distances = np.empty(len(queries))

        def work(a: int, b: int) -> None:
            near, found = np.empty(self.boxes.shape[2]), aligned(self.columns.shape[1:])
            rank_distances(
                self.columns, self.boxes, queries[a:b], ranks[a:b], near, found, distances[a:b]
            )

        run_chunks(work, len(queries), self._chunk(queries.shape[1]))
        return distances

    def load(self, channels: Floats) -> Floats:
        """Prepare the rows' w, w y and optionally w^2 var(y) for `fit`."""
        rows = aligned((len(channels), self.columns.shape[1]))
        rows[:, : self.size], rows[:, self.size :] = channels, 0
        return rows

    def fit(
        self, rows: Floats, queries: Floats, radii: Floats, window: int, degree: int, term: int = 0
    ) -> LocalFits:
        """Fit a polynomial around each query."""
        table = term_table(queries.shape[1], degree)
        terms = table.shape[1]
        fits = LocalFits.empty(len(queries), terms)
        data = self.columns, self.boxes, rows

        def work(a: int, b: int) -> None:
            batch, _ = workspace(_BATCH + BLOCK, table)
            buffers = batch, *workspace(rows.shape[1], table), np.empty(self.boxes.shape[2])
            _fit(*data, window, term, table, queries[a:b], radii[a:b], *buffers, *fits.part(a, b))

        run_chunks(work, len(queries), self._chunk(terms * terms // 4 + queries.shape[1]))
        return fits


@helper
def _nearest_squared(columns: Floats, rows: Floats, query: Floats, near: Floats) -> float:
    # The squared distance to the nearest row that has weight; the nearest box goes first.
    blocks, closest = columns.shape[1] // BLOCK, 0
    for block in range(blocks):
        if near[block] < near[closest]:
            closest = block
    best = np.inf
    for step in range(-1, blocks):
        block = closest if step < 0 else step
        if near[block] < best:
            for i in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                squared = squared_distances(columns, i, query)
                best = min(best, smallest(if_less(0.0, load(rows, i), squared, np.inf)))
    return best


@helper
def _gather(
    columns: Floats,
    rows: Floats,
    near: Floats,
    block: int,
    query: Floats,
    radius: float,
    window: int,
    nearest: float,
    gathered: Floats,
    enough: int,
) -> tuple[int, int]:
    # Copies weighted vectors of rows from `block` on; returns their count and the next block.
    size, stride, scale = columns.shape[1], gathered.shape[1], 1 / radius
    reach = reach_squared(window, nearest)
    count = 0
    while block * BLOCK < size and count < enough:
        if near[block] * scale * scale < reach:
            for i in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                squared = full(columns, 0.0)
                for j in range(query.size):
                    offset = (load(columns, j * size + i) - query[j]) * scale
                    store(gathered, (BASIS + 1 + j) * stride + count, offset)
                    squared += offset * offset
                if count_up_to(squared, reach):
                    weights = window_weights(window, squared, nearest)
                    for c in range(rows.shape[0]):
                        factor = weights * weights if c == SPREAD else weights
                        store(gathered, c * stride + count, load(rows, c * size + i) * factor)
                    count += LANES
        block += 1
    return count, block


@kernel
def _fit(
    columns: Floats,
    boxes: Floats,
    rows: Floats,
    window: int,
    term: int,
    table: Ints,
    queries: Floats,
    radii: Floats,
    batch: Floats,
    gathered: Floats,
    scratch: Floats,
    near: Floats,
    coefficients: Floats,
    influence: Floats,
    variance: Floats,
) -> None:
    size = columns.shape[1]
    for i in range(queries.shape[0]):
        query, radius = queries[i], radii[i]
        box_distances(boxes, query, near)
        closest = _nearest_squared(columns, rows, query, near)
        nearest = closest / (radius * radius)
        if not nearest * (1 + TIE / 2) < reach_squared(window, nearest):
            # The window is empty, or has no width: take the mean of the nearest rows.
            edge, flat = max(math.sqrt(closest), 1e-100), ZERO + UNIFORM
            count, _ = _gather(columns, rows, near, ZERO, query, edge, flat, 0.0, gathered, size)
            weight = moment = spread = 0.0
            for j in range(count):
                weight, moment = weight + gathered[WEIGHT, j], moment + gathered[MOMENT, j]
                spread += gathered[SPREAD, j]
            influence[i], variance[i] = flat_fit(weight, moment, spread, coefficients[i])
            continue
        if window != GAUSSIAN:
            nearest = 0.0
        for s in range(scratch.shape[0]):
            for t in range(scratch.shape[1]):
                scratch[s, t] = 0.0
        present = variance[i] = 0.0
        influence[i] = np.nan
        for second_pass in range(0 if term else 1 + (rows.shape[0] > SPREAD)):
            block, enough = ZERO, ZERO + _BATCH
            while block * BLOCK < size:
                count, block = _gather(
                    columns, rows, near, block, query, radius, window, nearest, batch, enough
                )
                if second_pass:
                    variance[i] += add_variance(table, batch, count, scratch)
                    continue
                if table.shape[1] > _DENSE_TERMS:
                    count = _drop_weightless(batch, count, query.size)
                present += add_products(table, batch, count, scratch)
            if not second_pass:
                influence[i] = solve_normal(scratch, present, coefficients[i])
                if math.isnan(influence[i]):
                    break
        if math.isnan(influence[i]):
            count, _ = _gather(
                columns, rows, near, ZERO, query, radius, window, nearest, gathered, size
            )
            count = _drop_weightless(gathered, count, query.size)
            influence[i], variance[i] = solve_window(
                table, gathered, count, scratch, coefficients[i], term
            )
        rescale(table, coefficients[i], radius)
        variance[i] /= radius * radius if term else 1.0


@helper
def _drop_weightless(gathered: Floats, count: int, n_features: int) -> int:
    kept = 0
    for i in range(count):
        if gathered[WEIGHT, i] > 0:
            for row in range(BASIS + 1 + n_features):
                gathered[row, kept] = gathered[row, i]
            kept += 1
    for row in range(BASIS + 1 + n_features):
        for i in range(kept, kept + -kept % LANES):
            gathered[row, i] = 0.0
    return kept
