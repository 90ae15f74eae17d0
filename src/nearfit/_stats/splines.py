"""Many linear splines at once: the curves and surfaces of a trend, or the warps of a metric."""

from collections.abc import Sequence

import numpy as np

from nearfit._runtime.jit import inline, kernel
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve, Surface

# The columns of a spline's entry. A curve has no second feature, and so no knots along it.
_FEATURE, _START, _SIZE, _SECOND, _SECOND_START, _SECOND_SIZE, _HEIGHTS, _TARGET = range(8)


@inline
def _place(knots: Floats, start: int, size: int, x: float) -> tuple[int, int, float]:
    # The knots on either side of x, counted from `start`, and the share of the way between them.
    left = 0
    reach = size - 1
    while reach > 1:
        half = reach >> 1
        left += half * (knots[start + left + half] <= x)
        reach -= half
    right = left + reach
    low = knots[start + left]
    high = knots[start + right]
    return left, right, min(max((x - low) / max(high - low, 1e-300), 0.0), 1.0)


@kernel
def _add_values(entries: Ints, knots: Floats, heights: Floats, X: Floats, out: Floats) -> None:
    for k in range(entries.shape[0]):
        for i in range(X.shape[0]):
            x = X[i, entries[k, _FEATURE]]
            a, b, s = _place(knots, entries[k, _START], entries[k, _SIZE], x)
            at = entries[k, _HEIGHTS]
            width = entries[k, _SECOND_SIZE]
            if width > 0:
                c, d, t = _place(knots, entries[k, _SECOND_START], width, X[i, entries[k, _SECOND]])
                low = (1 - t) * heights[at + a * width + c] + t * heights[at + a * width + d]
                high = (1 - t) * heights[at + b * width + c] + t * heights[at + b * width + d]
            else:
                low = heights[at + a]
                high = heights[at + b]
            value = high if s == 1 else low + s * (high - low)
            out[i, entries[k, _TARGET]] += value


class Splines:
    """Curves and surfaces, each of which adds to one `target` column."""

    def __init__(self, splines: Sequence[Curve | Surface], targets: Sequence[int]) -> None:
        entries = []
        knots = [np.empty(0)]
        heights = [np.empty(0)]
        start = at = 0
        for spline, target in zip(splines, targets, strict=True):
            if isinstance(spline, Curve):
                first, across, second, up = spline.feature, spline.knots, 0, knots[0]
            else:
                first, across, second, up = spline.first, spline.across, spline.second, spline.up
            if not spline.heights.size or min(first, second, target) < 0:
                raise ValueError("A spline has no knots, or no feature.")
            axes = first, start, across.size, second, start + across.size, up.size
            entries.append((*axes, at, target))
            knots += [across, up]
            heights.append(spline.heights.ravel())
            start += across.size + up.size
            at += spline.heights.size
        self.entries = np.array(entries, np.int64).reshape(-1, 8)
        self.knots = np.concatenate(knots)
        self.heights = np.concatenate(heights)
        self.features = 1 + int(self.entries[:, [_FEATURE, _SECOND]].max(initial=0))

    def add(self, X: Floats, out: Floats) -> None:
        """Add the values at the rows of X to `out`, which has a column for every target."""
        if X.shape[1] < self.features:
            raise ValueError("A spline's feature is missing.")
        _add_values(self.entries, self.knots, self.heights, np.require(X, float, ["C", "W"]), out)
