"""The engine for several predictors: blocks of nearby rows, scanned a vector at a time."""

import math

import numpy as np

from nearfit._runtime.jit import ZERO, helper, kernel
from nearfit._runtime.simd import LANES, aligned, if_less, load, smallest
from nearfit._runtime.threads import for_each_thread, run_chunks
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.batches import BATCH, Rows, count_weighted, gather, pad, squeeze
from nearfit.local.engine.blocks import (
    BLOCK,
    arrange,
    box_distances,
    is_same,
    rank_distances,
    squared_distances,
)
from nearfit.local.engine.cohorts import MAX_TERMS, Cohort, fit_cohorts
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
from nearfit.local.engine.moments import tile_plan
from nearfit.local.engine.normal import Equations, add_products, add_variance, solve_normal
from nearfit.local.engine.ordering import neighborly_order
from nearfit.local.engine.terms import term_table
from nearfit.local.engine.windows import GAUSSIAN, TIE, UNIFORM, reach_squared

_COPY = 8  # Copying a number costs as much as this many multiplications in the normal equations.
_MIN_IN_COHORTS = 1000  # Fewer queries seldom have close neighbours, or repay the compiling.
_CHUNK_WORK = 1 << 27  # Multiplications in one call at worst, which keeps Ctrl-C prompt.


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
            near = np.empty(self.boxes.shape[2])
            found = aligned(self.columns.shape[1:])
            rank_distances(
                self.columns, self.boxes, queries[a:b], ranks[a:b], near, found, distances[a:b]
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
        is_plain = terms <= MAX_TERMS and len(rows) == 2 and not term

        @for_each_thread
        def own_rows() -> Rows:
            near = np.empty(self.boxes.shape[2])
            kept = np.empty(rows.shape[1] + BATCH, np.int64)
            return Rows(self.columns, self.boxes, rows, near, kept)

        @for_each_thread
        def own_room() -> tuple[Floats, Equations, Floats, Floats]:
            batch, _ = workspace(BATCH + BLOCK + LANES, table)
            batch[BASIS] = 1
            return batch, Equations.empty(plan, batch.shape[1]), *workspace(rows.shape[1], table)

        own_cohort = for_each_thread(lambda: Cohort.empty(p, degree))

        def work(a: int, b: int) -> None:
            at = queries[a:b]
            radius = radii[a:b]
            part = fits.part(a, b)
            if is_plain and len(queries) >= _MIN_IN_COHORTS:
                fit_cohorts(own_rows(), window, table, at, radius, own_cohort(), *part[:2])
            if np.isnan(part[1]).any():
                _fit(own_rows(), window, term, table, at, radius, *own_room(), *part)

        run_chunks(work, len(queries), self._chunk(len(queries), terms * terms // 8 + p))
        return fits


@helper
def _nearest_squared(columns: Floats, rows: Floats, query: Floats, near: Floats) -> float:
    # The squared distance to the nearest row that has weight; the nearest box goes first.
    blocks = columns.shape[1] // BLOCK
    closest = 0
    for block in range(blocks):
        if near[block] < near[closest]:
            closest = block
    best = np.inf
    for step in range(-1, blocks):
        block = closest if step < 0 else step
        if near[block] < best:
            for i in range(block * BLOCK, (block + 1) * BLOCK, 4 * LANES):
                for k, squared in enumerate(squared_distances(columns, i, query)):
                    weights = load(rows, i + k * LANES)
                    best = min(best, smallest(if_less(0.0, weights, squared, np.inf)))
    return best


@helper
def _solve_quickly(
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
    present = 0
    for m in range(equations.sums.size):
        equations.sums[m] = 0.0
    for second_pass in range(1 + (rows.channels.shape[0] > SPREAD)):
        block = ZERO
        count = ZERO
        enough = ZERO + BATCH
        while block * BLOCK < size:
            stop, block = gather(rows, block, query, radius, window, nearest, batch, count, enough)
            weighted = count_weighted(batch, count, stop)
            wasted = (stop - count - weighted) * equations.sums.size
            pays = not second_pass and wasted > _COPY * (stop - count + weighted * (query.size + 2))
            count = squeeze(rows, batch, count, stop) if pays else stop
            present = present + weighted
            if 2 * count > BATCH or block * BLOCK >= size:
                pad(batch, count, query.size)
                if second_pass:
                    variance += add_variance(table, batch, count, equations)
                else:
                    add_products(table, batch, count, equations)
                count = ZERO
        if not second_pass and present >= coefficients.size:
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
        box_distances(rows.boxes, query, rows.near)
        closest = _nearest_squared(rows.columns, rows.channels, query, rows.near)
        nearest = closest / (radius * radius)
        if not nearest * (1 + TIE / 2) < reach_squared(window, nearest):
            # The window is empty, or has no width: take the mean of the nearest rows.
            edge = max(math.sqrt(closest), 1e-100)
            flat = ZERO + UNIFORM
            count, _ = gather(rows, ZERO, query, edge, flat, 0.0, gathered, ZERO, size)
            weight = moment = spread = 0.0
            for j in range(count):
                weight = weight + gathered[WEIGHT, j]
                moment = moment + gathered[MOMENT, j]
                spread += gathered[SPREAD, j]
            influence[i], variance[i] = flat_fit(weight, moment, spread, coefficients[i])
            continue
        if window != GAUSSIAN:
            nearest = 0.0
        if not term:
            influence[i], variance[i] = _solve_quickly(
                rows, window, table, query, radius, nearest, batch, equations, coefficients[i]
            )
        if math.isnan(influence[i]):
            count, _ = gather(rows, ZERO, query, radius, window, nearest, gathered, ZERO, size)
            count = squeeze(rows, gathered, ZERO, count)
            influence[i], variance[i] = solve_window(
                table, gathered, count, scratch, coefficients[i], term
            )
        rescale(table, coefficients[i], radius)
        variance[i] /= radius * radius if term else 1.0
