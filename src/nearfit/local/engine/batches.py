"""Copy the rows of a window, with several predictors, into the `gathered` layout."""

from typing import NamedTuple

from nearfit._runtime.jit import helper
from nearfit._runtime.simd import LANES, count_below, count_up_to, full, item, load, set_item, store
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.blocks import BLOCK
from nearfit.local.engine.least_squares import BASIS, VARIANCE
from nearfit.local.engine.windows import support_squared, window_weights

# Rows summed at a time: more save reductions, fewer stay in cache (`local` benchmarks).
BATCH = 384


class Rows(NamedTuple):
    """The rows, and the workspace of a search among them."""

    columns: Floats  # (p, n)
    boxes: Floats
    channels: Floats  # (c, n): w, w y and, if c is 3, w^2 var(y)
    block_distances: Floats  # The squared distance from the query to each block.
    indices: Ints  # Where the gathered rows came from.


@helper
def gather(
    rows: Rows,
    block: int,
    query: Floats,
    radius: float,
    window: int,
    nearest: float,
    gathered: Floats,
    start: int,
    min_rows: int,
) -> tuple[int, int]:
    """Append whole vectors of rows, from `block` on; return their end and the next block."""
    columns, _, channels, block_distances, _ = rows
    size = columns.shape[1]
    stride = gathered.shape[1]
    scale = 1 / radius
    support = support_squared(window, nearest)
    stop = start
    while block * BLOCK < size and stop < min_rows:
        if item(block_distances, block) * scale * scale < support:
            for i in range(block * BLOCK, (block + 1) * BLOCK, LANES):
                squared = full(columns, 0.0)
                for j in range(query.size):
                    offset = (load(columns, j * size + i) - item(query, j)) * scale
                    store(gathered, (BASIS + 1 + j) * stride + stop, offset)
                    squared += offset * offset
                store(gathered, stop, squared)
                set_item(rows.indices, stop // LANES, i)
                stop += LANES * (count_up_to(squared, support) > 0)
        block += 1
    for at in range(start, stop, LANES):
        weights = window_weights(window, load(gathered, at), nearest)
        i = item(rows.indices, at // LANES)
        for c in range(channels.shape[0]):
            factor = weights * weights if c == VARIANCE else weights
            store(gathered, c * stride + at, load(channels, c * size + i) * factor)
    return stop, block


@helper
def count_weighted(gathered: Floats, start: int, stop: int) -> int:
    """Return how many of these rows have weight."""
    count = 0
    for at in range(start, stop, LANES):
        count += count_below(0.0 - load(gathered, at), 0.0)
    return count


@helper
def compact(rows: Rows, gathered: Floats, start: int, stop: int) -> int:
    """Drop those of these rows that have no weight; return the new end."""
    count = 0
    stride = gathered.shape[1]
    for at in range(start, stop):
        set_item(rows.indices, count, at)
        count += item(gathered, at) > 0
    for row in range(BASIS + 1 + rows.columns.shape[0]):
        if row < rows.channels.shape[0] or row > BASIS:
            for k in range(count):
                value = item(gathered, row * stride + item(rows.indices, k))
                set_item(gathered, row * stride + start + k, value)
    return start + count


@helper
def pad(gathered: Floats, count: int, n_features: int) -> None:
    """Fill the last vector with rows that have no weight."""
    for row in range(BASIS + 1 + n_features):
        if row != BASIS:
            store(gathered, row * gathered.shape[1] + count, full(gathered, 0.0))
