"""A tree of cuts, and how much each of its cells counts at a point.

A point's `excess` for a cell is its largest distance beyond any of the cell's cuts: negative
inside. The cell's weight falls by a smoothstep from 1 at an excess of -margin to 0 at +margin,
and the weights are then normalised: a partition of unity (Shepard 1968).
Across a hard cut the excess is infinite.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints


class Arrivals(NamedTuple):
    """The points within each leaf's margin. Those of leaf k are from starts[k] to starts[k + 1]."""

    starts: Ints
    rows: Ints
    excess: Floats
    weights: Floats  # Before normalising.

    def by_leaf(self) -> Iterator[tuple[int, slice]]:
        """Yield each leaf that some points reach, and where they are."""
        for leaf in np.flatnonzero(np.diff(self.starts)).tolist():
            yield leaf, slice(*self.starts[leaf : leaf + 2].tolist())


class _Flat(NamedTuple):
    """The nodes in preorder, so that the side below a cut follows it."""

    above: Ints  # The other side's place; 0 for a leaf.
    leaves: Ints
    planes: Floats  # Each row is a margin, an offset, 1 if the cut is hard, and a direction.


@kernel
def _descend(
    tree: _Flat, points: Floats, so_far: Floats, stack: Ints, pending: Floats, out: Arrivals
) -> None:
    # Each arrival moves its leaf's start on by one. With no room for them, they are only counted.
    for i in range(points.shape[0]):
        stack[0] = 0
        pending[0] = so_far[i]
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            excess = pending[depth]
            if tree.above[node] == 0:
                at = out.starts[tree.leaves[node]]
                out.starts[tree.leaves[node]] += 1
                if out.rows.size:
                    inside = min(max(0.5 - excess / (2 * tree.planes[node, 0]), 0.0), 1.0)
                    out.rows[at] = i
                    out.excess[at] = excess
                    out.weights[at] = inside * inside * (3 - 2 * inside)
                continue
            along = 0.0
            for j in range(points.shape[1]):
                along += points[i, j] * tree.planes[node, 3 + j]
            beyond = along - tree.planes[node, 1]
            if tree.planes[node, 2]:
                beyond = -np.inf if beyond < 0 else np.inf
            for side in range(2):
                stack[depth] = tree.above[node] if side else node + 1
                pending[depth] = max(excess, -beyond if side else beyond)
                depth += pending[depth] < tree.planes[stack[depth], 0]


@dataclass(frozen=True)
class Cut(State):
    """The plane points @ direction = offset."""

    direction: Annotated[Floats, "axes"]
    offset: float
    hard: bool

    def excesses(self, points: Floats, so_far: Floats) -> tuple[Floats, Floats]:
        """Return the points' excess for the side below the cut, and for the side above."""
        beyond = points @ self.direction - self.offset
        if self.hard:
            beyond = np.where(beyond < 0, -np.inf, np.inf)
        return np.maximum(so_far, beyond), np.maximum(so_far, -beyond)


@dataclass(frozen=True)
class Node(State):
    """A region: a leaf, or a cut with the regions below and above it."""

    margin: float  # Never more than its parent's.
    cut: Cut | None
    children: list["Node"]
    leaf: int  # Its number among the leaves, from below to above; -1 if it is cut.

    def is_consistent(self) -> bool:
        return self.margin > 0 and len(self.children) == (0 if self.cut is None else 2)

    def leaves(self) -> list[int]:
        """Return the leaves' numbers, from below to above."""
        return [leaf for child in self.children for leaf in child.leaves()] or [self.leaf]

    def cuts(self) -> list[Cut]:
        """Return all cuts at and under this node."""
        under = [cut for child in self.children for cut in child.cuts()]
        return under if self.cut is None else [self.cut, *under]

    @derived
    def _flat(self) -> _Flat:
        nodes: list[Node] = []
        above = []

        def visit(node: Node) -> None:
            nodes.append(node)
            above.append(0)
            if node.children:
                place = len(nodes) - 1
                visit(node.children[0])
                above[place] = len(nodes)
                visit(node.children[1])

        visit(self)
        planes = np.zeros((len(nodes), 3 + (self.cut.direction.size if self.cut else 0)))
        for plane, node in zip(planes, nodes, strict=True):
            plane[0] = node.margin
            if node.cut is not None:
                plane[1:] = node.cut.offset, node.cut.hard, *node.cut.direction
        places = np.array(above)
        return _Flat(places, np.cumsum(places == 0) - 1, planes)

    @derived
    def margins(self) -> Floats:
        """Each leaf's."""
        return self._flat.planes[self._flat.above == 0, 0]

    def arrivals(self, points: Floats, so_far: Floats | None = None) -> Arrivals:
        """Route the points. `so_far` is their excess for this node, if it lies in a larger tree."""
        tree = self._flat
        if self.cut is not None and points.shape[1] != self.cut.direction.size:
            raise ValueError("The points do not lie in the tree's space.")
        so_far = np.full(len(points), -np.inf) if so_far is None else np.array(so_far)
        starts = np.zeros(self.margins.size + 1, np.int64)
        stack = np.empty(tree.above.size + 1, np.int64), np.empty(tree.above.size + 1)
        given = tree, np.require(points, float, ["C", "W"]), so_far, *stack
        _descend(*given, Arrivals(starts[1:], starts[:0], so_far[:0], so_far[:0]))
        starts = starts.cumsum()
        found = np.empty(starts[-1], np.int64), np.empty(starts[-1]), np.empty(starts[-1])
        _descend(*given, Arrivals(starts.copy(), *found))
        return Arrivals(starts, *found)

    def route(
        self, points: Floats, so_far: Floats | None = None
    ) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield each leaf within whose margin some points lie, those points, and their excess."""
        arrivals = self.arrivals(points, so_far)
        for leaf, part in arrivals.by_leaf():
            yield leaf, arrivals.rows[part], arrivals.excess[part]

    def grafted(self, subtrees: list["Node"], numbers: Iterator[int]) -> "Node":
        """Return a renumbered copy, with each leaf replaced by its subtree if any are given."""
        if subtrees and self.cut is None:
            return subtrees[self.leaf].grafted([], numbers)
        children = [child.grafted(subtrees, numbers) for child in self.children]
        return Node(self.margin, self.cut, children, -1 if children else next(numbers))

    def owners(self, points: Floats) -> Ints:
        """Return the leaf that each point lies in."""
        owners = np.empty(len(points), np.int64)
        for leaf, rows, excess in self.route(points):
            owners[rows[excess <= 0]] = leaf
        return owners
