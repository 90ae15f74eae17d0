"""STL's smoother: loess of whole-numbered places, in many short series at once."""

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.line import Line
from nearfit.local.engine.windows import TRICUBE

_NARROW = 0.001  # As in netlib's stl, a window whose sd is under this share of its series is level.


class Loess:
    """Row i is place i // count of series i % count. `fit` answers `reach` places beyond each end.

    The series lie far apart on one line, so that one sweep fits them all.
    """

    def __init__(
        self, is_read: Bools, count: int, size: int, degree: int, jump: int, reach: int = 0
    ) -> None:
        n = is_read.size
        self.degree = degree
        self.shift = reach * count
        self.stride = 4 * (n // count + size)
        self.lengths = (n - np.arange(count) + count - 1) // count
        slots = np.arange(-self.shift, n + self.shift)
        self.slots = slots[np.argsort(slots % count, kind="stable")]  # In the line's order.
        self.places, self.series = np.divmod(self.slots, count)
        self.x = (self.series * self.stride + self.places).astype(float)
        last = self.lengths[self.series] - 1
        is_inside = (self.places >= 0) & (self.places <= last)
        self.is_read = is_inside & is_read.take(self.slots, mode="clip")
        self.rows = self.slots[self.is_read]
        self.line = Line(self.x[self.is_read])

        jumps = np.clip(last, 1, jump)
        self.is_anchor = ~is_inside | (self.places % jumps == 0) | (self.places == last)
        self.anchors = np.flatnonzero(self.is_anchor)
        self.queries = self.x[self.anchors]
        sizes = np.bincount(self.series[self.is_read], minlength=count)[self.series[self.anchors]]
        self.radii = self.line.neighbor_distances(self.queries, np.clip(sizes, 1.0, size))
        self.radii += np.maximum(size - sizes, 0) // 2
        # After a short last jump, netlib's stl keeps the rows of the window before.
        stops = last - last % jumps + size // 2
        self.is_cut = ((self.places == last) & (stops < last) & (size <= last))[self.anchors]
        stops = np.maximum(stops, size - 1)
        self.radii[self.is_cut] = (last - stops + size - 1)[self.anchors][self.is_cut]
        self.is_kept = (self.places <= stops)[self.is_read]
        self.least_variance = (_NARROW * last[self.anchors]) ** 2
        self.weigh(None)

    def weigh(self, robustness: Floats | None) -> None:
        """Set the rows' weights."""
        self.weights = np.ones(self.rows.size) if robustness is None else robustness[self.rows]
        self.is_level = np.zeros(self.queries.size, bool)
        self.is_empty = self.is_level
        if robustness is not None:
            x = self.line.x
            before = np.searchsorted(x, self.queries - self.radii, "right")
            after = np.searchsorted(x, self.queries + self.radii)
            counts = (
                np.r_[0, np.cumsum(self.weights > 0)],
                np.r_[0, np.cumsum(self.weights * self.is_kept > 0)],
            )
            self.is_empty = np.where(self.is_cut, *(c[after] == c[before] for c in counts[::-1]))
        is_even = (
            robustness is None and not self.is_cut.any() and self.rows.size == self.lengths.sum()
        )
        # An even window's sd is over a fifth of its radius.
        if self.degree and not (is_even and (self.radii**2 > 25 * self.least_variance).all()):
            places = self.places[self.is_read].astype(float)
            mean, square = (self._at_anchors(places**power, 0) for power in (1, 2))
            self.is_level = square - mean**2 <= self.least_variance

    def _sweep(self, y: Floats, weights: Floats, degree: int, anchors: Bools | slice) -> LocalFits:
        rows = self.line.load(np.array([weights, weights * y]))
        return self.line.fit(rows, self.queries[anchors], self.radii[anchors], TRICUBE, degree)

    def _at_anchors(self, y: Floats, degree: int) -> Floats:
        values = self._sweep(y, self.weights, degree, slice(None)).values
        if self.is_cut.any() and (weights := self.weights * self.is_kept).any():
            values[self.is_cut] = self._sweep(y, weights, degree, self.is_cut).values
        return values

    def fit(self, y: Floats) -> Floats:
        """Return the smooth, in the rows' order, with the places beyond the ends."""
        read = y[self.rows]
        values = self._at_anchors(read, self.degree)
        if self.is_level.any():
            values = np.where(self.is_level, self._at_anchors(read, 0), values)
        if self.is_empty.any():
            self._fill_empty(values, y)
        if values.size < self.x.size:
            values = np.interp(self.x, self.queries, values)
        result = np.empty(values.size)
        result[self.slots + self.shift] = values
        return result

    def _fill_empty(self, values: Floats, y: Floats) -> None:
        # A window without weight answers with its own row, or beyond an end as that end does.
        own = self.is_empty & self.is_read[self.anchors]
        values[own] = y[self.slots[self.anchors[own]]]
        places: Ints = self.places[self.anchors]
        inward = 1 * (places < 0) - (places >= self.lengths[self.series[self.anchors]])
        beyond = np.flatnonzero(self.is_empty & (inward != 0))
        values[beyond] = values[beyond + inward[beyond]]
