"""The default partition: cut wherever it might pay, then keep the cuts that validation confirms.

That is CART's growing and cost-complexity pruning (Breiman et al. 1984), with leave-one-out error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from nearfit._runtime.progress import Report, part_of
from nearfit._runtime.threads import map_threads, run_fits
from nearfit._runtime.types import Floats
from nearfit._stats.sampling import FEATURES_SEARCHED, LARGE_SAMPLE, MIN_SAMPLE, sample_rows
from nearfit.local.tuning.jumps import find_jumps
from nearfit.piecewise.pilot import CellRows, CellTrial, Tuning, bin_points, fit_pilot
from nearfit.piecewise.regions import Region
from nearfit.piecewise.tree import Cut, Node
from nearfit.piecewise.vectors import try_as_one_cell
from nearfit.svr.kernels import Kernel
from nearfit.svr.tuning.metric import Metric

# These trade error against time in the `tables` and `piecewise` suites.
CELL_ROWS = 560  # Of a cell's own, with several predictors: this keeps the cost linear.
_LARGEST = 1 << 16  # The same, if its vectors are pre-selected; this bounds memory.
_PENALTY = 6.0  # What a further cell must gain, in noise variances.
_PATIENCE = 2  # Along a line, a cut may pay only after so many more.
_MIN_ROWS = 16  # Of a cell; times the number of predictors, up to four.


@dataclass
class Branch:
    """A region while the tree grows."""

    region: Region
    start: Tuning | None
    jumps: list[Cut] = field(default_factory=list)
    selects_below: float = 0  # With more rows of its own, pre-selection is not worth a trial.
    failures: int = 0  # Cuts in a row, above it, that did not pay.
    pilot: CellTrial | None = None
    error: float = np.inf  # The weighted sum of its own rows' squared leave-one-out errors.
    cut: Cut | None = None
    children: list["Branch"] = field(default_factory=list)

    def leaves(self) -> Iterator["Branch"]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()

    def frozen(self, numbers: Iterator[int]) -> Node:
        """Return the tree, numbering its leaves."""
        children = [child.frozen(numbers) for child in self.children]
        return Node(self.region.margin, self.cut, children, -1 if children else next(numbers))


def region_rows(data: CellRows, region: Region) -> CellRows:
    """Copy out a region's rows."""
    return replace(data.take(region.rows), size=region.size)


def jump_cuts(data: CellRows, metric: Metric) -> list[Cut]:
    """Return a hard cut for each jump of y along one of the most relevant features."""
    if data.groups is not None:  # The edge of a group would pass for a jump.
        return []
    several = data.points.shape[1] > 1
    rows = sample_rows(data.y.size, LARGE_SAMPLE if several else data.y.size)
    points = data.points[rows]
    targets = data.y[rows]
    masses = data.weights[rows]

    def scan(feature: int) -> list[Cut]:
        direction = metric.axis(feature)
        along = points @ direction
        order = np.argsort(along, kind="stable")
        along = along[order]
        y = targets[order]
        if several:  # Mixing blurs ties by rounding, and other features make the noise lumpy.
            fresh = np.r_[True, np.diff(along) > 1e-9 * np.ptp(along)]
            along = along[fresh][np.cumsum(fresh) - 1]
        return [
            Cut(direction, float(offset), True)
            for offset in find_jumps(along, y, masses[order], 2.0 if several else 1.0)
            if not several or _dominates(y, int(np.searchsorted(along, offset)))
        ]

    features = np.argsort(-metric.relevance, kind="stable")[:FEATURES_SEARCHED]
    return [cut for cuts in map_threads(scan, features.tolist()) for cut in cuts]


def _dominates(y: Floats, place: int) -> bool:
    # The step must also stand out from what the other features do to y around it.
    below = y[max(place - MIN_SAMPLE, 0) : place]
    above = y[place : place + MIN_SAMPLE]
    return bool(abs(above.mean() - below.mean()) > 1.5 * max(below.std(), above.std()))


class Grower:
    """Grows the tree a level at a time, so that each level's cells can train in parallel."""

    def __init__(self, data: CellRows, kernel: Kernel, largest: int | None, loss: str) -> None:
        self.data = data
        self.kernel = kernel
        self.largest = largest
        self.loss = loss
        p = data.points.shape[1]
        self.min_rows = _MIN_ROWS * min(p, 4)

    def grow(self, root: Branch, report: Report) -> None:
        """Grow and prune the tree under the root; every leaf gets its pilot."""
        level = [root]
        while large := [branch for branch in level if self._is_too_large(branch)]:
            self._preselect(large)
            if not any(map_threads(self._cut_large, [b for b in large if b.pilot is None])):
                break
            level = [child for branch in level for child in branch.children or [branch]]
        level = [branch for branch in level if branch.pilot is None]
        self._fit(level, part_of(report, 0, 0.7))
        depth = 0
        while level := [
            b for b, cut in zip(level, map_threads(self._cut_small, level), strict=True) if cut
        ]:
            children = [child for branch in level for child in branch.children]
            self._fit(children, part_of(report, 1 - 0.3 / 2**depth, 0.15 / 2**depth))
            for branch in level:
                paid = self._cost(branch.children) < branch.error
                for child in branch.children:
                    child.failures = 0 if paid else branch.failures + 1
            level = children
            depth = depth + 1
        self._prune(root)

    def _is_too_large(self, branch: Branch) -> bool:
        size = branch.region.size
        points = self.data.points
        if self.largest is None or size <= self.largest or branch.pilot is not None:
            return False
        # Identical points are pooled, so a great many rows at a few settings need no cut.
        few = branch.region.own[sample_rows(size, 2 * self.largest)]
        return points.shape[1] == 1 or bin_points(points[few]).max() > self.largest / 8

    def _preselect(self, large: list[Branch]) -> None:
        # A region is whole if no jump runs through it. It stays one cell if it gets a pilot here.
        tried = [
            b
            for b in large
            if b.start and b.region.size <= min(b.selects_below, _LARGEST) and not self._jump(b)
        ]
        jobs = ((region_rows(self.data, b.region), self.kernel, b.start, self.loss) for b in tried)
        for branch, trial in zip(tried, run_fits(try_as_one_cell, jobs, len(tried)), strict=True):
            branch.pilot, branch.selects_below = trial

    def _cut_large(self, branch: Branch) -> bool:
        # Uneven cuts leave every cell nearly full, so the cost a row is the same at any size.
        cells = max(-(-branch.region.size // (self.largest or 1)), 2)
        cut = self._jump(branch) or branch.region.cut_across(self.data.points, cells // 2 / cells)
        done = self._split(branch, cut)
        if done:
            # Only its margin is still needed, and its rows would fill memory.
            branch.region = Region(np.arange(0), np.empty(0), 0, branch.region.margin)
        return done

    def _cut_small(self, branch: Branch) -> bool:
        cut = self._jump(branch)
        # With several predictors, only jumps pay: the cells are small already.
        may_pay = self.data.points.shape[1] == 1 and branch.failures <= _PATIENCE
        if cut is None and may_pay and branch.error > 1e-16 * branch.region.size:
            cut = branch.region.cut_across(self.data.points, min_rows=self.min_rows)
        return self._split(branch, cut)

    def _jump(self, branch: Branch) -> Cut | None:
        # The jump that divides the region's rows most evenly.
        own = self.data.points[branch.region.own] if branch.jumps else self.data.points[:0]
        below = [int((own @ cut.direction < cut.offset).sum()) for cut in branch.jumps]
        smaller = [min(count, len(own) - count) for count in below]
        least = 3 if own.shape[1] == 1 else self.min_rows
        sizes = [size for size in smaller if size >= least]
        branch.jumps = [
            cut for cut, size in zip(branch.jumps, smaller, strict=True) if size >= least
        ]
        return branch.jumps[int(np.argmax(sizes))] if sizes else None

    def _split(self, branch: Branch, cut: Cut | None) -> bool:
        if cut is not None:
            start = branch.start if branch.pilot is None else branch.pilot.tuning
            sides = branch.region.split(self.data.points, cut)
            branch.cut = cut
            branch.children = [
                Branch(side, start, branch.jumps, branch.selects_below) for side in sides
            ]
        return cut is not None

    def _fit(self, branches: list[Branch], report: Report) -> None:
        jobs = ((region_rows(self.data, b.region), self.kernel, b.start) for b in branches)
        for done, pilot in enumerate(run_fits(fit_pilot, jobs, len(branches))):
            branch = branches[done]
            own = branch.region.own
            branch.pilot = pilot
            branch.error = float(self.data.weights[own] @ pilot.residuals[: own.size] ** 2)
            report((done + 1) / len(branches))

    def _cost(self, children: list[Branch]) -> float:
        error = sum(child.error for child in children)
        return error * (1 + _PENALTY / sum(child.region.size for child in children))

    def _prune(self, branch: Branch) -> None:
        for child in branch.children:
            self._prune(child)
        if branch.pilot is not None and branch.children:
            if self._cost(branch.children) < branch.error:
                branch.error = self._cost(branch.children)
            else:
                branch.cut = None
                branch.children = []
