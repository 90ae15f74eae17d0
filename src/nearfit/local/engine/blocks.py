"""Rows stored by column in blocks with bounding boxes, and neighbour distances from them."""

import math

import numpy as np

from nearfit._runtime.jit import ZERO, helper, inline, kernel
from nearfit._runtime.simd import (
    LANES,
    Lanes,
    aligned,
    count_up_to,
    full,
    if_less,
    item,
    load,
    maximum,
    minimum,
    padded,
    smallest,
    store,
    total,
)
from nearfit._runtime.types import Floats

BLOCK = 64  # Smaller blocks skip more rows, and take more boxes to test (`local` benchmarks).
_FAR = 1e30  # Where padding rows lie: beyond every window, yet their powers stay finite.


def arrange(points: Floats) -> tuple[Floats, Floats]:
    """Return the padded columns, (p, rows), and each block's corners, (2, p, blocks)."""
    n, p = points.shape
    starts = np.arange(0, n, BLOCK)
    columns = aligned((p, starts.size * BLOCK))
    columns[:, :n] = points.T
    columns[:, n:] = _FAR
    boxes = np.full((2, p, padded(starts.size)), _FAR)
    boxes[0, :, : starts.size] = np.minimum.reduceat(points, starts).T
    boxes[1, :, : starts.size] = np.maximum.reduceat(points, starts).T
    return columns, boxes


@inline
def squared_distances(columns: Floats, first: int, query: Floats) -> tuple[Lanes, ...]:
    """Return the squared distances of four vectors of rows."""
    a = b = c = d = full(columns, 0.0)
    for j in range(query.size):
        at = j * columns.shape[1] + first
        x = item(query, j)
        u = x - load(columns, at)
        v = x - load(columns, at + LANES)
        w = x - load(columns, at + 2 * LANES)
        z = x - load(columns, at + 3 * LANES)
        a = a + u * u
        b = b + v * v
        c = c + w * w
        d = d + z * z
    return a, b, c, d


@inline
def _append_within(
    squared: Lanes, bound: float, candidates: Floats, size: int, n_within: float
) -> tuple[int, float]:
    # Appends a vector if any of it is within the bound, and counts those that are.
    store(candidates, size, squared)
    count = count_up_to(squared, bound)
    return size + LANES * (count > 0), n_within + count


@helper
def is_same(query: Floats, other: Floats) -> bool:
    """Say whether two queries are one point, as most are when columns have few levels."""
    differences = 0
    for j in range(query.size):
        differences += query[j] != other[j]
    return differences == 0


@helper
def box_distances(boxes: Floats, query: Floats, block_distances: Floats) -> None:
    """Set block_distances[b] to the squared distance from the query to block b's box."""
    p, size = boxes.shape[1:]
    for b in range(0, size, LANES):
        squared = full(boxes, 0.0)
        for j in range(p):
            below = load(boxes, j * size + b) - query[j]
            above = query[j] - load(boxes, (p + j) * size + b)
            outside = maximum(maximum(below, above), 0.0)
            squared += outside * outside
        store(block_distances, b, squared)


@helper
def _count_and_next(candidates: Floats, size: int, bound: float) -> tuple[float, float]:
    # How many values are at most `bound`, and the smallest one above it.
    count = full(candidates, 0.0)
    next_above = full(candidates, np.inf)
    for i in range(0, size, LANES):
        values = load(candidates, i)
        count += if_less(bound, values, 0.0, 1.0)
        next_above = minimum(next_above, if_less(bound, values, values, np.inf))
    return total(count), smallest(next_above)


@helper
def _select(candidates: Floats, size: int, k: int, high: float, at_high: float) -> float:
    # The k-th smallest, by counting. Invariant: at_low < k values lie below `low`, and at_high >= k
    # values are at most `high`.
    low = 0.0
    at_low = 0.0
    step = 0
    while low < high:
        step += 1
        # Interpolate; every fifth step bisects, in case the values are skewed.
        fraction = (k - at_low - 1) / (at_high - at_low) if step % 5 else 0.5 * (k - at_low > 2)
        trial = low + (high - low) * fraction
        if not low < trial < high:
            trial = low
        count, next_above = _count_and_next(candidates, size, trial)
        if count == k - 1:
            return next_above
        if count >= k:
            high = trial
            at_high = count
        else:
            low = next_above
            at_low = count
    return low


@kernel
def rank_distances(
    columns: Floats,
    boxes: Floats,
    queries: Floats,
    ranks: Floats,
    block_distances: Floats,
    candidates: Floats,
    distances: Floats,
) -> None:
    """Find each query's distance to its neighbour of the given rank; fractions interpolate."""
    bound = np.inf
    for i in range(queries.shape[0]):
        query = queries[i]
        k = int(ranks[i])
        if i and ranks[i] == ranks[i - 1] and is_same(query, queries[i - 1]):
            distances[i] = distances[i - 1]
            continue
        box_distances(boxes, query, block_distances)
        while True:  # Search a little beyond the last answer, and further if that finds too few.
            size = ZERO
            n_within = 0.0
            for block in range(columns.shape[1] // BLOCK):
                if block_distances[block] <= bound:
                    for first in range(block * BLOCK, (block + 1) * BLOCK, 4 * LANES):
                        a, b, c, d = squared_distances(columns, first, query)
                        size, n_within = _append_within(a, bound, candidates, size, n_within)
                        size, n_within = _append_within(b, bound, candidates, size, n_within)
                        size, n_within = _append_within(c, bound, candidates, size, n_within)
                        size, n_within = _append_within(d, bound, candidates, size, n_within)
            if n_within >= math.ceil(ranks[i]):
                break
            bound = 2.5 * bound if bound > 0 else np.inf
        if bound == np.inf:
            bound = 0.0
            for j in range(size):
                bound = max(bound, candidates[j] if candidates[j] < _FAR * _FAR / 2 else 0.0)
            n_within, next_above = _count_and_next(candidates, size, bound)
            if n_within < math.ceil(ranks[i]):  # The query is so far off that all rows tie.
                distances[i] = math.sqrt(next_above)
                bound = np.inf
                continue
        kth = _select(candidates, size, k, bound, n_within)
        distances[i] = math.sqrt(kth)
        if ranks[i] > k:
            at_most, next_above = _count_and_next(candidates, size, kth)
            if at_most == k:
                distances[i] += (ranks[i] - k) * (math.sqrt(next_above) - distances[i])
        bound = 1.3 * distances[i] ** 2
