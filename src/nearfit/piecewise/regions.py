"""The training rows of a region of the tree, and how a region is cut in two."""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import principal_axis
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit.piecewise.tree import Cut, Node

# Rows borrowed for each of a cell's own: better seams, at the cost of the cube; `tables` suite.
_HALO = 0.6
_WIDEST_MARGIN = 1e6  # Of the root, which has no neighbour.
_TIE = 1e-7  # Positions closer than this share of their range are equal, in any units.


@dataclass(frozen=True)
class Region:
    """A region's own rows, and after them its halo: the nearest rows beyond its soft cuts."""

    rows: Ints
    excess: Floats
    size: int  # How many of the rows are its own.
    margin: float

    @classmethod
    def whole(cls, n: int) -> "Region":
        return cls(np.arange(n), np.full(n, -np.inf), n, _WIDEST_MARGIN)

    @property
    def own(self) -> Ints:
        return self.rows[: self.size]

    def split(self, points: Floats, cut: Cut, halo: float = _HALO) -> list["Region"]:
        """Return the two sides, each with up to `halo` further rows for each of its own."""
        sides = []
        for excess in cut.excesses(points[self.rows], self.excess):
            own = np.flatnonzero(excess[: self.size] < 0)
            outside = np.flatnonzero((excess >= 0) & (excess < self.margin))
            size = int(halo * own.size)
            margin = self.margin
            if outside.size > size:
                margin = float(np.partition(excess[outside], size)[size])
                outside = outside[excess[outside] < margin * (1 - _TIE)]
            used = np.concatenate([own, outside[np.argsort(self.rows[outside])]])
            sides.append(Region(self.rows[used], excess[used], own.size, max(margin, 1e-300)))
        return sides

    def cut_across(self, points: Floats, share: float = 0.5, min_rows: int = 1) -> Cut | None:
        """Return the cut across the longest axis that has about `share` of the rows below it."""
        own = points[self.own]
        if self.size < 2 * min_rows:
            return None
        direction = principal_axis(own[sample_rows(self.size, SMALL_SAMPLE)])
        if np.ptp(own @ direction) == 0:  # The sample missed the few rows that differ.
            direction = principal_axis(own)
        along = np.sort(own @ direction)
        gaps = 1 + np.flatnonzero(np.diff(along) > _TIE * (along[-1] - along[0]) / self.size)
        gaps = gaps[(gaps >= min_rows) & (gaps <= self.size - min_rows)]
        if gaps.size == 0:
            return None
        at = gaps[np.abs(gaps - self.size * share).argmin()]
        return Cut(direction, float(along[at - 1] + along[at]) / 2, False)


def leaf_regions(tree: Node, points: Floats, so_far: Floats | None = None) -> list[Region]:
    """Return the region of each leaf that some of the points reach, in the leaves' order."""
    regions = []
    for leaf, rows, excess in tree.route(points, so_far):
        margin = float(tree.margins[leaf])
        own = np.flatnonzero(excess < 0)
        used = np.concatenate([own, np.flatnonzero((excess >= 0) & (excess < margin * (1 - _TIE)))])
        regions.append(Region(rows[used], excess[used], own.size, margin))
    return regions
