"""An order of points that keeps neighbours together: that of a k-d tree's leaves (Bentley 1975)."""

import numpy as np

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.simd import item, set_item
from nearfit._runtime.types import Floats, Ints

_LEAF = 4  # Points left unsorted: fewer make tighter tiles, and more splits (`local` benchmarks).
_SAMPLE = 16  # Points that choose a split: more balance it better, and take longer.
_TIE_MARGIN = 1e-6  # Choices lean this far to one side, so that rounding cannot tip them.


def neighborly_order(points: Floats) -> Ints:
    """Return the order of the rows of `points`."""
    order = np.arange(len(points))
    _order(np.ascontiguousarray(points), order, np.empty(len(points) + 1, np.int64))
    return order


@helper
def _choose_split(
    points: Floats, order: Ints, start: int, stop: int, stride: int
) -> tuple[int, float]:
    # The widest column of a sample and its mean, or column -1 if the sample is one point.
    column = -1
    threshold = 0.0
    widest = 0.0
    p = points.shape[1]
    for j in range(p):
        low = np.inf
        high = -np.inf
        total = 0.0
        count = 0
        for i in range(start, stop, stride):
            value = item(points, item(order, i) * p + j)
            low = value if value < low else low
            high = value if value > high else high
            total = total + value
            count = count + 1
        if high - low > widest * (1 + _TIE_MARGIN):
            column = j
            widest = high - low
            mean = total / count + _TIE_MARGIN * (high - low)
            threshold = mean if low < mean <= high else high
    return column, threshold


@kernel
def _order(points: Floats, order: Ints, ends: Ints) -> None:
    # `ends` is a stack of the ends of the ranges that are still to be split.
    start = 0
    depth = 0
    p = points.shape[1]
    ends[0] = order.size
    while depth >= 0:
        stop = ends[depth]
        column = -1
        threshold = 0.0
        for stride in (stop - start) // _SAMPLE + 1, 1:
            if column < 0 and stop - start > _LEAF:
                column, threshold = _choose_split(points, order, start, stop, stride)
        if column < 0:
            start = stop
            depth = depth - 1
            continue
        # The side of the last point placed comes first, which shortens the jump to the next.
        side = start == 0 or points[order[start - 1], column] < threshold
        middle = start
        for i in range(start, stop):
            row = item(order, i)
            set_item(order, i, item(order, middle))
            set_item(order, middle, row)
            middle += (item(points, row * p + column) < threshold) == side
        depth += 1
        ends[depth] = middle
