"""Training rows in one canonical order, with identical ones merged."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._records import Record
from nearfit._typing import Floats, Ints


@dataclass
class Origins(Record):
    """Where each of the user's rows went."""

    row: Annotated[Ints, "given"]  # Its merged row, or -1 if it has no weight.
    share: Annotated[Floats, "given"]  # Its share of that row's weight.

    def spread(self, values: Floats) -> Floats:
        """Divide the merged rows' values, along the last axis, among the given rows."""
        return values[..., self.row] * self.share

    def given(self, chosen: np.ndarray) -> Ints:
        """Return the given rows whose merged row is chosen by this mask."""
        return np.flatnonzero(chosen[self.row] & (self.row >= 0))


def merge_rows(X: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Origins]:
    """Sort the rows, and add up the weights of identical ones.

    Then neither their order nor repeating them can change a fit, and no row has a twin to give
    its y away when it is left out.
    """
    present = np.flatnonzero(weights)
    order = present[np.argsort(X[present, 0])]
    if (np.diff(X[order, 0]) == 0).any():
        order = present[np.lexsort((y[present], *X[present].T[::-1]))]
    X, y = X[order], y[order]
    first = np.r_[True, (y[1:] != y[:-1]) | (X[1:] != X[:-1]).any(axis=1)]
    row = np.full(weights.size, -1)
    row[order] = np.cumsum(first) - 1
    merged = np.bincount(row[order], weights[order])
    if not first.all():
        X, y = X[first], y[first]
    return X, y, merged, Origins(row, weights / merged[row])


def number_points(points: Floats) -> Ints:
    """Number the rows so that identical ones share a number; with no twins, it is their place."""
    if np.diff(np.sort((points * np.cos(np.arange(points.shape[1]))).sum(axis=1))).all():
        return np.arange(len(points))
    if points.shape[1] == 1:
        return np.unique(points[:, 0], return_inverse=True)[1]
    return np.unique(points, axis=0, return_inverse=True)[1].ravel()


def sample_rows(n: int, most: int, seed: int = 0) -> Ints:
    """Pick up to `most` rows, in order: one from each equal stretch, at a random place in it."""
    if n <= most:
        return np.arange(n)
    edges = np.arange(most + 1) * n // most
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def assign_folds(n: int, folds: int) -> Ints:
    """Deal rows into folds so that each run of `folds` consecutive rows has one in each."""
    hands = np.tile(np.arange(folds), (-(-n // folds), 1))
    return np.random.default_rng(0).permuted(hands, axis=1).ravel()[:n]


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean and sd along the first axis; a constant's sd is exactly 0."""
    shares, offsets = weights / weights.sum(), values - values[0]
    unit = np.maximum(np.abs(offsets).max(axis=0), np.finfo(float).tiny)  # Squares stay in range.
    offsets /= unit
    mean = shares @ offsets
    offsets -= mean
    return values[0] + mean * unit, np.sqrt(shares @ np.square(offsets, out=offsets)) * unit


def snapped(values: Floats) -> Floats:
    """Round standardised values to 2^-24, so that a search sees the same bits in any units."""
    return np.round(values * 2.0**24) / 2.0**24
