"""The published partition: of many random divisions, the one whose pieces differ most.

Our copy of the paper lacks its formulas; cp and h are reconstructed from its prose.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit.piecewise.growth import Branch
from nearfit.piecewise.pilot import CellRows
from nearfit.piecewise.regions import Region
from nearfit.piecewise.tree import Cut

# The paper's values, or reconstructions from its prose: docs/piecewise.md says which.
_MAX_PIECES = 5
_DRAWS = 200
_MIN_ROWS = 20


@dataclass(frozen=True)
class Division(State):
    """The outcome of the random search.

    Attributes
    ----------
    cp : float
        The complexity of the whole range: the mean of |y_(i+1) - y_i| along sorted x.
    piece_cp, curve_features : ndarray of shape (pieces,)
        Each piece's complexity, and that over `cp`.
    h : float
        The mean absolute difference between neighbouring curve features.
    h_by_pieces : ndarray of shape (5,)
        The largest h found with 1 to 5 pieces; NaN where there are too few rows.
    """

    cp: float
    piece_cp: Annotated[Floats, "pieces"]
    curve_features: Annotated[Floats, "pieces"]
    h: float
    h_by_pieces: Annotated[Floats, "5"]


def ordering_direction(data: CellRows) -> Floats:
    """Return the direction of a ridge regression: ordering rows by y itself would leak it."""
    if data.points.shape[1] == 1:
        return np.ones(1)
    centered = data.points - np.average(data.points, axis=0, weights=data.weights)
    weighted = centered.T * data.weights
    ridge = np.eye(len(weighted)) / len(weighted)
    direction = np.linalg.solve(weighted @ centered + ridge, weighted @ data.y)
    return direction / (np.linalg.norm(direction) or 1)


def complexity(y: Floats) -> float:
    """Return cp for y in the order of x."""
    return float(np.abs(np.diff(y)).mean()) if y.size > 1 else 0.0


def divide(data: CellRows, unit: float, rng: np.random.Generator) -> tuple[Branch, Division]:
    """Return the tree of hard cuts, and the search's figures for y in multiples of `unit`."""
    direction = ordering_direction(data)
    along = data.points @ direction
    order = np.argsort(along, kind="stable")
    n = along.size
    along = along[order]
    climb = np.r_[0, np.cumsum(np.abs(np.diff(data.y[order])))]
    cp = complexity(data.y[order])
    gaps = np.r_[1 + np.flatnonzero(np.diff(along) > 1e-9 * np.ptp(along)), n]
    best = (np.array([0, n]), np.ones(1))
    h_by_pieces = np.r_[0, np.full(_MAX_PIECES - 1, np.nan)]
    for pieces in range(2, min(_MAX_PIECES, n // _MIN_ROWS) + 1):
        spare = np.sort(rng.integers(0, n - pieces * _MIN_ROWS + 1, (_DRAWS, pieces - 1)))
        cuts = gaps[np.searchsorted(gaps, spare + _MIN_ROWS * np.arange(1, pieces))]
        edges = np.column_stack([np.zeros(_DRAWS, int), cuts, np.full(_DRAWS, n)])
        edges = edges[(np.diff(edges) >= _MIN_ROWS).all(axis=1)]  # Ties may have moved cuts.
        if len(edges) and cp > 0:
            features = (climb[edges[:, 1:] - 1] - climb[edges[:, :-1]]) / (np.diff(edges) - 1) / cp
            h = np.abs(np.diff(features)).mean(axis=1)
            if h.max() > np.nanmax(h_by_pieces):
                best = edges[h.argmax()], features[h.argmax()]
            h_by_pieces[pieces - 1] = h.max()

    root = branch = Branch(Region.whole(n), None)
    for edge in best[0][1:-1]:
        branch.cut = Cut(direction, float(along[edge - 1] + along[edge]) / 2, True)
        branch.children = [
            Branch(side, None) for side in branch.region.split(data.points, branch.cut, 0)
        ]
        branch = branch.children[1]
    return root, Division(
        cp * unit, best[1] * cp * unit, best[1], float(np.nanmax(h_by_pieces)), h_by_pieces
    )
