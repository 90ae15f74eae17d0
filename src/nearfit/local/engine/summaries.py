"""A binary tree of exact summaries over sorted x, so that any window costs O(log n).

A node stands in for its rows with POINTS weighted Chebyshev points. Summing a polynomial of
degree below POINTS over those points gives its sum over the rows (Lagrange interpolation), as
in the upward pass of Fong and Darve's (2009) fast multipole method. Nothing is ever subtracted, so
a row has no effect on a window that does not hold it.
"""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.jit import helper, inline, kernel
from nearfit._runtime.simd import LANES, add_to, aligned, full, load, padded, store, total
from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats
from nearfit.local.engine.least_squares import BASIS

LEAF = 128  # Rows: more make a smaller tree, and more to copy at each edge (`local` benchmarks).
POINTS = 25  # A variance sums tricube^2 (degree 18) times a cubic squared (degree 6).
_ANGLES = np.pi * (np.arange(POINTS) + 0.5) / POINTS
_NODES = np.cos(_ANGLES)
# Turns the sums of T_k over the rows into the points' weights.
_FROM_MOMENTS = np.zeros((POINTS, padded(POINTS)))
_FROM_MOMENTS[:, :POINTS] = np.cos(np.outer(np.arange(POINTS), _ANGLES)) * 2 / POINTS
_FROM_MOMENTS[0] /= 2


class Summaries(NamedTuple):
    """Sorted rows and their tree. Node i of level l covers LEAF 2^l rows from i LEAF 2^l."""

    x: Floats  # (n,)
    channels: Floats  # (c, n): w, w y and, if c is 3, w^2 var(y)
    nodes: Floats  # (2 leaves, c, POINTS); see `_slot`


def summarize(x: Floats, channels: Floats) -> Summaries:
    """Build the tree over strictly increasing x."""
    leaves = x.size // LEAF
    nodes = np.empty((2 * leaves, len(channels), POINTS))

    def build(level: int) -> None:
        def work(start: int, stop: int) -> None:
            buffer = aligned((5, LEAF))
            moments = aligned((POINTS, LANES))
            buffer[:] = 0
            _build(x, channels, nodes, level, start, stop, _FROM_MOMENTS, buffer, moments)

        run_chunks(work, leaves >> level, 1024)

    for level in range(leaves.bit_length()):
        build(level)
    return Summaries(x, channels, nodes)


@helper
def _slot(level: int, index: int) -> int:
    return ((2 * index + 1) << level) - 1  # In-order numbering.


@inline
def _sum_moments(buffer: Floats, channel: int, count: int, moments: Floats) -> None:
    # moments[k, 0] = sum(w T_k(t)), by T_(k+1) = 2 t T_k - T_(k-1) on two vectors at once.
    for k in range(POINTS):
        store(moments, k * LANES, full(moments, 0.0))
    for i in range(0, count, 2 * LANES):
        s = load(buffer, 3 * LEAF + i)
        t = load(buffer, 3 * LEAF + i + LANES)
        a = load(buffer, channel * LEAF + i)
        b = load(buffer, channel * LEAF + i + LANES)
        last_a = a * s
        last_b = b * t
        s = s + s
        t = t + t
        for k in range(POINTS):
            add_to(moments, k * LANES, a + b)
            a, last_a = s * a - last_a, a
            b, last_b = t * b - last_b, b
    for k in range(POINTS):
        moments[k, 0] = total(load(moments, k * LANES))


@kernel
def _build(
    x: Floats,
    channels: Floats,
    nodes: Floats,
    level: int,
    start: int,
    stop: int,
    from_moments: Floats,
    buffer: Floats,
    moments: Floats,
) -> None:
    # Rows of `buffer`: three channels, the positions t in [-1, 1], and the result.
    size = LEAF << level
    n_channels = channels.shape[0]
    count = LEAF if level == 0 else 2 * POINTS
    for index in range(start, stop):
        first = index * size
        origin = x[first]
        inverse = 2 / (x[first + size - 1] - x[first])
        if level == 0:
            for i in range(0, LEAF, LANES):
                store(buffer, 3 * LEAF + i, (load(x, first + i) - origin) * inverse - 1.0)
                for c in range(n_channels):
                    store(buffer, c * LEAF + i, load(channels, c * x.size + first + i))
        else:
            for side in range(2):
                low = x[first + side * size // 2]
                high = x[first + (side + 1) * size // 2 - 1]
                child = _slot(level - 1, 2 * index + side)
                for i in range(POINTS):
                    offset = (low - origin) + (high - low) / 2 * (1 + _NODES[i])
                    buffer[3, side * POINTS + i] = offset * inverse - 1
                    for c in range(n_channels):
                        buffer[c, side * POINTS + i] = nodes[child, c, i]
        for c in range(n_channels):
            _sum_moments(buffer, c, count, moments)
            for i in range(0, POINTS, LANES):
                weights = full(buffer, 0.0)
                for k in range(POINTS):
                    weights += moments[k, 0] * load(from_moments, k * from_moments.shape[1] + i)
                store(buffer, 4 * LEAF + i, weights)
            for i in range(POINTS):
                nodes[_slot(level, index), c, i] = buffer[4, i]


@helper
def _is_usable(x: Floats, first: int, size: int, query: float, limit: float) -> bool:
    # Points in a gap between rows would carry large weights of both signs, which cancel.
    # A window that is no polynomial must be nearly one: width * distance is at most `limit`.
    low = x[first]
    high = x[first + size - 1]
    for quarter in range(first, first + size, size // 4):
        if 64 * (x[quarter + size // 4 - 1] - x[quarter]) < high - low:
            return False
    return (high - low) * max(high - query, query - low) <= limit


@helper
def gather(
    rows: Summaries,
    start: int,
    stop: int,
    query: float,
    radius: float,
    limit: float,
    gathered: Floats,
    count: int,
) -> int:
    """Append rows start to stop, or their summaries, at gathered[:, count:]; return the count.

    Offsets from the query, in radii, go to the linear term's row. A `limit` of 0 takes true rows.
    """
    x, channels, nodes = rows
    scale = 1 / radius
    while start < stop:
        level = -1
        while start & ((LEAF << level + 1) - 1) == 0 and start + (LEAF << level + 1) <= stop:
            level += 1
        while level >= 0 and not _is_usable(x, start, LEAF << level, query, limit):
            level -= 1
        if level < 0:
            n_copied = size = min(LEAF - start % LEAF, stop - start)
            offsets = gathered[BASIS + 1, count:]
            source = x[start:]
            for i in range(size):
                offsets[i] = (source[i] - query) * scale
        else:
            n_copied = POINTS
            size = LEAF << level
            half = (x[start + size - 1] - x[start]) / 2
            offsets = gathered[BASIS + 1, count:]
            low = (x[start] - query) * scale
            for i in range(POINTS):
                offsets[i] = low + half * scale * (1 + _NODES[i])
        for c in range(channels.shape[0]):
            target = gathered[c, count:]
            source = channels[c, start:] if level < 0 else nodes[_slot(level, start // size), c]
            for i in range(n_copied):
                target[i] = source[i]
        start += size
        count += n_copied
    return count
