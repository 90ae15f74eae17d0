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
        lengths = (n - np.arange(count) + count - 1) // count
        slots = np.arange(-self.shift, n + self.shift)
        self.slots = slots[np.argsort(slots % count, kind="stable")]  # In the line's order.
        places, series = np.divmod(self.slots, count)
        self.x = series * (4.0 * (n // count + size)) + places
        last = lengths[series] - 1
        inward = 1 * (places < 0) - (places > last)
        is_read = (inward == 0) & is_read.take(self.slots, mode="clip")
        self.rows = self.slots[is_read]
        self.places = 1.0 * places[is_read]
        self.line = Line(self.x[is_read])

        is_last = places == last
        past = places % np.maximum(np.minimum(last, jump), 1)
        self.anchors = np.flatnonzero((past == 0) | is_last | (inward != 0))
        self.queries = self.x[self.anchors]
        self.is_own, self.inward = is_read[self.anchors], inward[self.anchors]
        sizes = np.bincount(series[is_read], minlength=count)[series[self.anchors]]
        self.radii = self.line.neighbor_distances(
            self.queries, np.maximum(np.minimum(sizes, size), 1.0)
        )
        self.radii += np.maximum(size - sizes, 0) // 2
        # After a long last jump, netlib's stl keeps the rows of the window before.
        self.cut = np.flatnonzero((is_last & (past > size // 2) & (size <= last))[self.anchors])
        self.is_kept: Bools | bool = True
        if self.cut.size:
            stops = np.maximum(last - last % np.clip(last, 1, jump) + size // 2, size - 1)
            self.radii[self.cut] = (last - stops + size - 1)[self.anchors[self.cut]]
            self.is_kept = (places <= stops)[is_read]
        self.least_variance = (_NARROW * last[self.anchors]) ** 2
        self.weights = np.ones(self.rows.size)
        self.empty = self.level = self.cut[:0]
        # An even window's sd is over a fifth of its radius.
        if self.cut.size or self.rows.size < n or (self.radii**2 <= 25 * self.least_variance).any():
            self._find_level_windows()

    def weigh(self, robustness: Floats) -> None:
        """Set the rows' weights."""
        self.weights = robustness[self.rows]
        before = self.line.x.searchsorted(self.queries - self.radii, "right")
        after = self.line.x.searchsorted(self.queries + self.radii)

        def is_empty(weights: Floats) -> Bools:
            counts = np.append(0, np.cumsum(weights > 0))
            return np.asarray(counts[after] == counts[before])

        empty = is_empty(self.weights)
        if self.cut.size:
            empty[self.cut] = is_empty(self.weights * self.is_kept)[self.cut]
        self.empty = np.flatnonzero(empty)
        self._find_level_windows()

    def _find_level_windows(self) -> None:
        if self.degree:
            mean, square = (self._at_anchors(self.places**power, 0) for power in (1, 2))
            self.level = np.flatnonzero(square - mean**2 <= self.least_variance)

    def _sweep(self, y: Floats, weights: Floats, degree: int, anchors: Ints | slice) -> LocalFits:
        rows = self.line.load(np.array([weights, weights * y]))
        return self.line.fit(rows, self.queries[anchors], self.radii[anchors], TRICUBE, degree)

    def _at_anchors(self, y: Floats, degree: int) -> Floats:
        values = self._sweep(y, self.weights, degree, slice(None)).values
        if self.cut.size and (weights := self.weights * self.is_kept).any():
            values[self.cut] = self._sweep(y, weights, degree, self.cut).values
        return values

    def fit(self, y: Floats) -> Floats:
        """Return the smooth, in the rows' order, with the places beyond the ends."""
        read = y[self.rows]
        values = self._at_anchors(read, self.degree)
        if self.level.size:
            values[self.level] = self._at_anchors(read, 0)[self.level]
        if self.empty.size:
            self._fill_empty(values, y)
        if values.size < self.x.size:
            values = np.interp(self.x, self.queries, values)
        result = np.empty(values.size)
        result[self.slots + self.shift] = values
        return result

    def _fill_empty(self, values: Floats, y: Floats) -> None:
        # A window without weight answers with its own row, or beyond an end as that end does.
        own = self.empty[self.is_own[self.empty]]
        values[own] = y[self.slots[self.anchors[own]]]
        values[self.empty] = values[self.empty + self.inward[self.empty]]
