"""The engine for several predictors: blocks of nearby rows, scanned a vector at a time."""

import math
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import ZERO, helper, kernel
from nearfit._runtime.simd import LANES, aligned, if_less, load, smallest
from nearfit._runtime.threads import for_each_thread, run_chunks
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.batches import BATCH, Rows, compact, count_weighted, gather, pad
from nearfit.local.engine.blocks import (
    BLOCK,
    arrange,
    box_distances,
    is_same,
    rank_distances,
    squared_distances,
)
from nearfit.local.engine.least_squares import (
    BASIS,
    MOMENT,
    VARIANCE,
    WEIGHT,
    LocalFits,
    constant_fit,
    rescale,
    solve_window,
    workspace,
)
from nearfit.local.engine.moments import tile_plan
from nearfit.local.engine.normal import Equations, add_products, add_variance, solve_normal
from nearfit.local.engine.ordering import neighborly_order
from nearfit.local.engine.query_tiles import MAX_TERMS, QueryTile, fit_tiles
from nearfit.local.engine.terms import term_table
from nearfit.local.engine.windows import GAUSSIAN, TIE, UNIFORM, support_squared

_COPY_COST = 8  # Of a number, in multiplications of the normal equations (`local` benchmarks).
_MIN_TILED = 1000  # Fewer queries seldom have close neighbours, or repay the compiling.
_CHUNK_WORK = 1 << 27  # Multiplications in one call at worst, which keeps Ctrl-C prompt.


class _Workspace(NamedTuple):
    batch: Floats
    equations: Equations
    gathered: Floats
    scratch: Floats


class Space:
    """Rows of shape (n, p) under the Euclidean distance. In `order`, they are fastest."""

    def __init__(self, points: Floats) -> None:
        self.size = len(points)
        self.columns, self.boxes = arrange(points)

    order = staticmethod(neighborly_order)

    def _chunk(self, count: int, cost: int) -> int:
        return max(min(_CHUNK_WORK // (self.size * cost), max(count // 8 + 1, 64)), 1)

    def neighbor_distances(self, queries: Floats, ranks: Floats) -> Floats:
        """Return the distance to each query's neighbour of that rank, 1 to n, interpolated."""
        distances = np.empty(len(queries))

        def work(a: int, b: int) -> None:
            block_distances = np.empty(self.boxes.shape[2])
            candidates = aligned(self.columns.shape[1:])
            rank_distances(
                self.columns,
                self.boxes,
                queries[a:b],
                ranks[a:b],
                block_distances,
                candidates,
                distances[a:b],
            )

        run_chunks(work, len(queries), self._chunk(len(queries), queries.shape[1]))
        return distances

    def load(self, channels: Floats) -> Floats:
        """Prepare the rows' w, w y and optionally w^2 var(y) for `fit`."""
        rows = aligned((len(channels), self.columns.shape[1]))
        rows[:, : self.size] = channels
        rows[:, self.size :] = 0
        return rows

    def fit(
        self, rows: Floats, queries: Floats, radii: Floats, window: int, degree: int, term: int = 0
    ) -> LocalFits:
        """Fit a polynomial around each query."""
        p = queries.shape[1]
        table = term_table(p, degree)
        plan = tile_plan(p, degree)
        terms = table.shape[1]
        fits = LocalFits.empty(len(queries), terms)
        fits.influence[:] = np.nan
        can_tile = terms <= MAX_TERMS and len(rows) == 2 and not term and len(queries) >= _MIN_TILED

        @for_each_thread
        def thread_rows() -> Rows:
            block_distances = np.empty(self.boxes.shape[2])
            indices = np.empty(rows.shape[1] + BATCH, np.int64)
            return Rows(self.columns, self.boxes, rows, block_distances, indices)

        @for_each_thread
        def thread_workspace() -> _Workspace:
            batch, _ = workspace(BATCH + BLOCK + LANES, table)
            batch[BASIS] = 1
            equations = Equations.empty(plan, batch.shape[1])
            return _Workspace(batch, equations, *workspace(rows.shape[1], table))

        thread_tile = for_each_thread(lambda: QueryTile.empty(p, degree))

        def work(a: int, b: int) -> None:
            at = queries[a:b]
            radius = radii[a:b]
            part = fits.part(a, b)
            if can_tile:
                fit_tiles(thread_rows(), window, table, at, radius, thread_tile(), *part[:2])
            if np.isnan(part.influence).any():
                _fit(thread_rows(), window, term, table, at, radius, *thread_workspace(), *part)

        run_chunks(work, len(queries), self._chunk(len(queries), terms * terms // 8 + p))
        return fits


@helper
def _nearest_squared(
    columns: Floats, rows: Floats, query: Floats, block_distances: Floats
) -> float:
    # The squared distance to the nearest row that has weight; the nearest box goes first.
    blocks = columns.shape[1] // BLOCK
    closest = 0
    for block in range(blocks):
        if block_distances[block] < block_distances[closest]:
            closest = block
    best = np.inf
    for step in range(-1, blocks):
        block = closest if step < 0 else step
        if block_distances[block] < best:
            for i in range(block * BLOCK, (block + 1) * BLOCK, 4 * LANES):
                for k, squared in enumerate(squared_distances(columns, i, query)):
                    weights = load(rows, i + k * LANES)
                    best = min(best, smallest(if_less(0.0, weights, squared, np.inf)))
    return best


@helper
def _fit_by_normal_equations(
    rows: Rows,
    window: int,
    table: Ints,
    query: Floats,
    radius: float,
    nearest: float,
    batch: Floats,
    equations: Equations,
    coefficients: Floats,
) -> tuple[float, float]:
    # Returns the influence, or NaN, and the variance, which takes a second pass over the rows.
    size = rows.columns.shape[1]
    influence = np.nan
    variance = 0.0
    n_weighted = 0
    for m in range(equations.sums.size):
        equations.sums[m] = 0.0
    for second_pass in range(1 + (rows.channels.shape[0] > VARIANCE)):
        block = ZERO
        count = ZERO
        min_rows = ZERO + BATCH
        while block * BLOCK < size:
            stop, block = gather(
                rows, block, query, radius, window, nearest, batch, count, min_rows
            )
            weighted = count_weighted(batch, count, stop)
            wasted = (stop - count - weighted) * equations.sums.size
            copied = stop - count + weighted * (query.size + 2)
            should_compact = not second_pass and wasted > _COPY_COST * copied
            count = compact(rows, batch, count, stop) if should_compact else stop
            n_weighted = n_weighted + weighted
            if 2 * count > BATCH or block * BLOCK >= size:
                pad(batch, count, query.size)
                if second_pass:
                    variance += add_variance(table, batch, count, equations)
                else:
                    add_products(table, batch, count, equations)
                count = ZERO
        if not second_pass and n_weighted >= coefficients.size:
            influence = solve_normal(equations, coefficients)
        if math.isnan(influence):
            break
    return influence, variance


@kernel
def _fit(
    rows: Rows,
    window: int,
    term: int,
    table: Ints,
    queries: Floats,
    radii: Floats,
    batch: Floats,
    equations: Equations,
    gathered: Floats,
    scratch: Floats,
    coefficients: Floats,
    influence: Floats,
    variance: Floats,
) -> None:
    # Fits the queries whose influence is NaN.
    size = rows.columns.shape[1]
    last = -1
    for i in range(queries.shape[0]):
        query = queries[i]
        radius = radii[i]
        if not math.isnan(influence[i]):
            continue
        if last >= 0 and radius == radii[last] and is_same(query, queries[last]):
            influence[i] = influence[last]
            variance[i] = variance[last]
            for t in range(coefficients.shape[1]):
                coefficients[i, t] = coefficients[last, t]
            continue
        last = i
        box_distances(rows.boxes, query, rows.block_distances)
        closest = _nearest_squared(rows.columns, rows.channels, query, rows.block_distances)
        nearest = closest / (radius * radius)
        if not nearest * (1 + TIE / 2) < support_squared(window, nearest):
            # The window is empty, or has no width: take the mean of the nearest rows.
            edge = max(math.sqrt(closest), 1e-100)
            uniform = ZERO + UNIFORM
            count, _ = gather(rows, ZERO, query, edge, uniform, 0.0, gathered, ZERO, size)
            weight = moment = variance_sum = 0.0
            for j in range(count):
                weight = weight + gathered[WEIGHT, j]
                moment = moment + gathered[MOMENT, j]
                variance_sum += gathered[VARIANCE, j]
            influence[i], variance[i] = constant_fit(weight, moment, variance_sum, coefficients[i])
            continue
        if window != GAUSSIAN:
            nearest = 0.0
        if not term:
            influence[i], variance[i] = _fit_by_normal_equations(
                rows, window, table, query, radius, nearest, batch, equations, coefficients[i]
            )
        if math.isnan(influence[i]):
            count, _ = gather(rows, ZERO, query, radius, window, nearest, gathered, ZERO, size)
            count = compact(rows, gathered, ZERO, count)
            influence[i], variance[i] = solve_window(
                table, gathered, count, scratch, coefficients[i], term
            )
        rescale(table, coefficients[i], radius)
        variance[i] /= radius * radius if term else 1.0
