"""Fits of few terms at a vector of neighbouring queries at once, one in each lane.

A tile of queries shares its rows, and polynomials about one centre. So the products of terms are
formed once, and all its normal equations are one matrix product with the window weights.
"""

import math
from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import ZERO, helper, inline, kernel
from nearfit._runtime.simd import (
    LANES,
    Lanes,
    absolute,
    add_to,
    aligned,
    exp2,
    full,
    if_less,
    item,
    largest,
    load,
    load_pair,
    load_row,
    minimum,
    set_item,
    sqrt,
    store,
    store_row,
)
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.batches import Rows, compact, count_weighted, gather
from nearfit.local.engine.blocks import BLOCK, box_distances
from nearfit.local.engine.least_squares import BASIS, MOMENT, workspace
from nearfit.local.engine.moments import product_plan
from nearfit.local.engine.normal import MAX_AMPLIFICATION, WEAK_PIVOT
from nearfit.local.engine.terms import term_table
from nearfit.local.engine.windows import (
    GAUSSIAN,
    HALF_LOG2_E,
    UNIFORM,
    polynomial_weights,
    support_squared,
)

# The `local` benchmarks time these choices.
MAX_TERMS = 10  # A tile's sums must stay in cache; larger polynomials are fitted one by one.
_MIN_QUERIES = 3  # Smaller tiles are no quicker than their queries one by one.
_MAX_WIDTH = 1.0  # Of a tile, in radii. Wider ones share fewer rows, and lose digits.
_MAX_GAUSSIAN_WIDTH = 6.0  # The same, for a window whose support is 12 radii.
_MAX_NEAREST = 30.0  # The u^2 of the nearest row, beyond which Gaussian weights must be rescaled.
_BATCH = 96  # Rows whose products stay in cache.
_SUMS_AT_ONCE = 5  # As many as the registers hold.


class QueryTile(NamedTuple):
    """The workspace of one tile. All from `offsets` on have a column for each query."""

    steps: Ints
    positions: Ints
    box: Floats  # Its corners and its centre.
    batch: Floats
    products: Floats
    offsets: Floats  # From the centre; then 1 / radius^2, and the nearest squared distance.
    weights: Floats  # For each row of a batch.
    sums: Floats
    factor: Floats

    @classmethod
    def empty(cls, n_features: int, degree: int) -> "QueryTile":
        plan = product_plan(n_features, degree)
        table = term_table(n_features, degree)
        terms = table.shape[1]
        sums = -(-(2 + len(plan.steps)) // _SUMS_AT_ONCE) * _SUMS_AT_ONCE
        batch, _ = workspace(_BATCH + BLOCK + LANES, term_table(n_features, 1))
        products = aligned((sums, batch.shape[1]))
        batch[:] = products[:] = 0
        sizes = n_features + 2, batch.shape[1], sums, terms * (terms + 3)
        lanes = (aligned((size, LANES)) for size in sizes)
        return cls(*plan, np.empty((3, n_features)), batch, products, *lanes)


@helper
def _next_tile(queries: Floats, radii: Floats, first: int, width: float, box: Floats) -> int:
    # Returns how many queries from `first` on lie close enough together, and sets their centre.
    narrowest = np.inf
    widest = 0.0
    count = 0
    for j in range(box.shape[1]):
        box[0, j] = np.inf
        box[1, j] = -np.inf
    for i in range(first, min(first + LANES, radii.size)):
        narrowest = min(narrowest, radii[i])
        widest = max(widest, radii[i])
        diagonal = 0.0
        for j in range(box.shape[1]):
            box[0, j] = min(box[0, j], queries[i, j])
            box[1, j] = max(box[1, j], queries[i, j])
            diagonal += (box[1, j] - box[0, j]) ** 2
        if not (diagonal < (width * narrowest) ** 2 and widest < 2 * narrowest):
            break
        count += 1
        for j in range(box.shape[1]):
            box[2, j] = (box[0, j] + box[1, j]) / 2
    return count


@inline
def _begin_weights(window: int, squared: Lanes) -> Lanes:
    # Square roots overlap with the distances; exponentials need the registers to themselves.
    return squared if window == GAUSSIAN else polynomial_weights(window, squared, sqrt(squared))


@helper
def _set_weights(window: int, count: int, tile: QueryTile) -> None:
    batch = tile.batch
    offsets = tile.offsets
    weights = tile.weights
    p = offsets.shape[0] - 2
    scale = load_row(offsets, p) * (-HALF_LOG2_E if window == GAUSSIAN else 1.0)
    nearest = load_row(offsets, p + 1)
    for j in range(BASIS + 1, BASIS + 1 + p):  # Padding is not summed, nor may it be nearest.
        store(batch, j * batch.shape[1] + count, full(batch, 2.0))
    for i in range(0, count, 4):
        a = b = c = d = full(batch, 0.0)
        for j in range(p):
            query = load_row(offsets, j)
            at = (BASIS + 1 + j) * batch.shape[1] + i
            u = item(batch, at) - query
            v = item(batch, at + 1) - query
            w = item(batch, at + 2) - query
            z = item(batch, at + 3) - query
            a = a + u * u
            b = b + v * v
            c = c + w * w
            d = d + z * z
        if window == GAUSSIAN:
            nearest = minimum(minimum(minimum(a, b), minimum(c, d)), nearest)
        store_row(weights, i, _begin_weights(window, a * scale))
        store_row(weights, i + 1, _begin_weights(window, b * scale))
        store_row(weights, i + 2, _begin_weights(window, c * scale))
        store_row(weights, i + 3, _begin_weights(window, d * scale))
    if window == GAUSSIAN:
        for at in range(0, count * LANES, 2 * LANES):
            store(weights, at, exp2(load_pair(weights, at)))
    store_row(offsets, p + 1, nearest)


@helper
def _add_batch(count: int, tile: QueryTile) -> None:
    batch = tile.batch
    products = tile.products
    steps = tile.steps
    sums = tile.sums
    stride = batch.shape[1]
    for i in range(0, count, LANES):
        store(products, i, load(batch, i))
        store(products, MOMENT * stride + i, load(batch, MOMENT * stride + i))
    for m in range(steps.shape[0]):
        earlier = item(steps, 2 * m) * stride
        row = item(steps, 2 * m + 1) * stride
        at = (2 + m) * stride
        for i in range(0, count, LANES):
            store(products, at + i, load(products, earlier + i) * load(batch, row + i))
    for m in range(0, sums.shape[0], _SUMS_AT_ONCE):
        a = b = c = d = e = full(batch, 0.0)
        for i in range(count):
            weights = load_row(tile.weights, i)
            at = m * stride + i
            a += weights * item(products, at)
            b += weights * item(products, at + stride)
            c += weights * item(products, at + 2 * stride)
            d += weights * item(products, at + 3 * stride)
            e += weights * item(products, at + 4 * stride)
        for k, part in enumerate((a, b, c, d, e)):
            add_to(sums, (m + k) * LANES, part)


@helper
def _solve(table: Ints, tile: QueryTile) -> Lanes:
    # As `solve_normal`, but any weak pivot gives NaN. Row t of U goes on to the coefficient, g
    # and the term's norm. Returns the influence.
    factor = tile.factor
    offsets = tile.offsets
    terms = table.shape[1]
    width = terms + 3
    for t in range(terms):
        at_query = full(factor, 1.0)
        for j in range(table.shape[2]):
            for _ in range(table[0, t, j]):
                at_query *= load_row(offsets, j)
        diagonal = inverse = load_row(tile.sums, tile.positions[t, t])
        store_row(factor, t * width + terms + 2, sqrt(diagonal))
        for s in range(t, terms + 2):
            entry = load_row(tile.sums, tile.positions[t, s]) if s <= terms else at_query
            for earlier in range(0, t * width, width):
                entry -= load_row(factor, earlier + t) * load_row(factor, earlier + s)
            if s == t:
                inverse = if_less(WEAK_PIVOT * diagonal, entry, 1.0 / sqrt(entry), np.nan)
            store_row(factor, t * width + s, inverse if s == t else entry * inverse)
    influence = full(factor, 0.0)
    nan_if_unstable = full(factor, 0.0)
    for side in range(terms, terms + 2):
        influence = size = full(factor, 0.0)
        for t in range(terms - 1, -1, -1):
            entry = load_row(factor, t * width + side)
            influence += entry * entry
            for s in range(t + 1, terms):
                entry -= load_row(factor, t * width + s) * load_row(factor, s * width + side)
            entry *= load_row(factor, t * width + t)
            store_row(factor, t * width + side, entry)
            size += absolute(entry) * load_row(factor, t * width + terms + 2)
        nan_if_unstable = if_less(
            MAX_AMPLIFICATION * influence, size * size, np.nan, nan_if_unstable
        )
    return influence + nan_if_unstable


@helper
def _recenter(table: Ints, scale: float, tile: QueryTile) -> None:
    # Rewrites the polynomials about their queries, by synthetic division, and in the points' units.
    factor = tile.factor
    terms = table.shape[1]
    for j in range(table.shape[2]):
        for power in range(1, 4):
            for t in range(terms - 1, 0, -1):
                if table[0, t, j] >= power:
                    part = load_row(tile.offsets, j) * load_row(factor, t * (terms + 3) + terms)
                    add_to(factor, (table[1, t, j] * (terms + 3) + terms) * LANES, part)
    for t in range(1, terms):
        at = t * (terms + 3) + terms
        for j in range(table.shape[2]):
            for _ in range(table[0, t, j]):
                store_row(factor, at, load_row(factor, at) * scale)


@kernel
def fit_tiles(
    rows: Rows,
    window: int,
    table: Ints,
    queries: Floats,
    radii: Floats,
    tile: QueryTile,
    coefficients: Floats,
    influence: Floats,
) -> None:
    """Fit those queries that have close neighbours; the influence of the rest stays NaN."""
    batch = tile.batch
    offsets = tile.offsets
    center = tile.box[2]
    terms = table.shape[1]
    p = table.shape[2]
    first = ZERO
    support = math.sqrt(support_squared(window, _MAX_NEAREST))
    while first < radii.size:
        width = _MAX_GAUSSIAN_WIDTH if window == GAUSSIAN else _MAX_WIDTH
        count = _next_tile(queries, radii, first, width, tile.box)
        if count < _MIN_QUERIES:
            first += 1
            continue
        for k in range(LANES):
            i = first + min(k, count - 1)
            offsets[p, k] = radii[i]
            for j in range(p):
                offsets[j, k] = queries[i, j] - center[j]
        # Offsets are in units of a ball about the centre that holds every window.
        squared = full(batch, 0.0)
        tile_radii = load_row(offsets, p)
        for j in range(p):
            squared += load_row(offsets, j) * load_row(offsets, j)
        ball = largest(sqrt(squared) + support * tile_radii)
        for j in range(p):
            store_row(offsets, j, load_row(offsets, j) * (1 / ball))
        store_row(offsets, p, (ball / tile_radii) * (ball / tile_radii))
        store_row(offsets, p + 1, full(batch, np.inf))
        for m in range(tile.sums.shape[0]):
            store_row(tile.sums, m, full(batch, 0.0))
        box_distances(rows.boxes, center, rows.block_distances)
        block = ZERO
        uniform = ZERO + UNIFORM
        min_rows = ZERO + _BATCH
        while block * BLOCK < rows.columns.shape[1]:
            size, block = gather(rows, block, center, ball, uniform, 0.0, batch, ZERO, min_rows)
            if count_weighted(batch, ZERO, size) < size:
                size = compact(rows, batch, ZERO, size)
            _set_weights(window, size, tile)
            _add_batch(size, tile)
        tile_influence = _solve(table, tile)
        if window == GAUSSIAN:  # Elsewhere, weights are relative to the nearest row's.
            nearest = load_row(offsets, p + 1) * load_row(offsets, p)
            tile_influence = if_less(
                nearest, _MAX_NEAREST, tile_influence * exp2(-HALF_LOG2_E * nearest), np.nan
            )
        _recenter(table, 1 / ball, tile)
        store_row(offsets, p, tile_influence)
        for k in range(count):
            influence[first + k] = offsets[p, k]
            for t in range(terms):
                value = item(tile.factor, (t * (terms + 3) + terms) * LANES + k)
                set_item(coefficients, (first + k) * terms + t, value)
        first += count
