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

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints


class Arrival(NamedTuple):
    """The points within one leaf's margin."""

    leaf: int
    rows: Ints
    excess: Floats
    margin: float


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

    def route(self, points: Floats, so_far: Floats | None = None) -> Iterator[Arrival]:
        """Yield each leaf within whose margin some points lie."""
        so_far = np.full(len(points), -np.inf) if so_far is None else so_far
        stack = [(self, np.arange(len(points)), so_far)]
        while stack:
            node, rows, excess = stack.pop()
            if node.cut is None:
                yield Arrival(node.leaf, rows, excess, node.margin)
                continue
            if rows.size == 1:  # Mostly well to one side, where scalars decide in a microsecond.
                beyond = float(points[rows[0]] @ node.cut.direction) - node.cut.offset
                child, other = node.children[:: 1 if beyond < 0 else -1]
                if abs(beyond) >= other.margin and not node.cut.hard:
                    if excess[0] < child.margin:
                        stack.append((child, rows, np.maximum(excess, -abs(beyond))))
                    continue
            sides = node.cut.excesses(points[rows], excess)
            for child, side in zip(node.children[::-1], sides[::-1], strict=True):
                near = np.flatnonzero(side < child.margin)
                if near.size:
                    stack.append((child, rows[near], side[near]))

    def weights(
        self, points: Floats, so_far: Floats | None = None
    ) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield each leaf that counts somewhere, those points, and its weights before normalising.

        `so_far` is the points' excess for this node, if it lies within a larger tree.
        """
        for leaf, rows, excess, margin in self.route(points, so_far):
            inside = np.clip(0.5 - excess / (2 * margin), 0, 1)
            yield leaf, rows, inside * inside * (3 - 2 * inside)

    def grafted(self, subtrees: list["Node"], numbers: Iterator[int]) -> "Node":
        """Return a renumbered copy, with each leaf replaced by its subtree if any are given."""
        if subtrees and self.cut is None:
            return subtrees[self.leaf].grafted([], numbers)
        children = [child.grafted(subtrees, numbers) for child in self.children]
        return Node(self.margin, self.cut, children, -1 if children else next(numbers))

    def owners(self, points: Floats) -> Ints:
        """Return the leaf that each point lies in."""
        owners = np.empty(len(points), np.int64)
        for leaf, rows, excess, _ in self.route(points):
            owners[rows[excess <= 0]] = leaf
        return owners
