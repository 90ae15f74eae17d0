"""A tree of cuts, and how much each of its cells counts at a point.

A point's `excess` for a cell is its largest distance beyond any of the cell's cuts: negative
inside. The cell's weight falls by a smoothstep from 1 at an excess of -margin to 0 at +margin,
and the weights are then normalised. Across a hard cut the excess is infinite.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nearfit._records import Record, shaped
from nearfit._typing import Floats, Ints


def principal_axis(points: Floats) -> Floats:
    """Return the unit direction of greatest spread, with its largest entry positive."""
    centered = points - points.mean(axis=0)
    direction = np.linalg.eigh(centered.T @ centered)[1][:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()])


@dataclass
class Cut(Record):
    """The plane points @ direction = offset."""

    direction: Floats = shaped("features")
    offset: float
    hard: bool

    def excesses(self, points: Floats, so_far: Floats) -> tuple[Floats, Floats]:
        """Return the points' excess for the side below the cut, and for the side above."""
        beyond = points @ self.direction - self.offset
        if self.hard:
            beyond = np.where(beyond < 0, -np.inf, np.inf)
        return np.maximum(so_far, beyond), np.maximum(so_far, -beyond)


@dataclass
class Node(Record):
    """A region: a leaf, or a cut with the regions below and above it."""

    margin: float  # Never more than its parent's.
    cut: Cut | None
    children: list["Node"]
    leaf: int  # Its number among the leaves, from below to above; -1 if it is cut.

    def reach(self, points: Floats) -> Iterator[tuple[int, Ints, Floats, float]]:
        """Yield each leaf within whose margin some points lie: those, their excess, the margin."""
        stack = [(self, np.arange(len(points)), np.full(len(points), -np.inf))]
        while stack:
            node, rows, excess = stack.pop()
            if node.cut is None:
                yield node.leaf, rows, excess, node.margin
                continue
            sides = node.cut.excesses(points[rows], excess)
            for child, side in zip(node.children[::-1], sides[::-1], strict=True):
                near = np.flatnonzero(side < child.margin)
                if near.size:
                    stack.append((child, rows[near], side[near]))

    def blend(self, points: Floats) -> list[tuple[int, Ints, Floats]]:
        """Return, for each leaf that counts somewhere, those points and its weights there."""
        parts, total = [], np.zeros(len(points))
        for leaf, rows, excess, margin in self.reach(points):
            inside = np.clip(0.5 - excess / (2 * margin), 0, 1)
            parts.append((leaf, rows, inside * inside * (3 - 2 * inside)))
            total[rows] += parts[-1][2]
        return [(leaf, rows, weights / total[rows]) for leaf, rows, weights in parts]

    def owners(self, points: Floats) -> Ints:
        """Return the leaf that each point lies in."""
        owners = np.empty(len(points), np.int64)
        for leaf, rows, excess, _ in self.reach(points):
            owners[rows[excess <= 0]] = leaf
        return owners
