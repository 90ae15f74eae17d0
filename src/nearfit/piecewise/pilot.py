"""A cell's least-squares fit, with its length scale and ridge tuned by marginal likelihood.

Its leave-one-out residuals score the cell for the partition, and propose the parameters of the
epsilon loss.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.threads import stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.ties import number_points
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import DirectSolve, solve_directly
from nearfit.svr.losses import Loss
from nearfit.svr.tuning.likelihood import deviance
from nearfit.svr.tuning.scales import LOWEST_RIDGE
from nearfit.svr.validation import DENSE_ROWS, TRIAL_ROWS

# These trade error against time in the `piecewise` suite.
HIGHEST_RIDGE = 1e4  # The fit is then flat.
_MIN_GAIN = 2.0  # In log-likelihood, for a move away from the parent's parameters.


@dataclass(frozen=True)
class CellRows(Training):
    """A cell's rows, with points for X. The first `size` are its own, and the rest its halo."""

    size: int = 0
    shared: float = 0.0  # The variance of a group's own effect, over that of the noise.

    @property
    def points(self) -> Floats:
        return self.X

    def within(self, rows: Ints) -> "CellRows":
        return replace(self.take(rows), size=int((rows < self.size).sum()))

    def central(self, count: int) -> Ints:
        """Return the rows nearest the middle of its own, in order."""
        distances = np.square(self.points - self.points[: self.size].mean(axis=0)).sum(axis=1)
        return np.sort(np.argsort(distances.round(9), kind="stable")[:count])


class Tuning(NamedTuple):
    """A factor on the points, and the ridge at weight 1."""

    scale: float
    ridge: float


class CellTrial(NamedTuple):
    """Parameters for a cell, and each row's residual when it is left out with its group."""

    tuning: Tuning
    loss: Loss
    residuals: Floats
    vectors: int | None = None  # How many are pre-selected; None keeps every row.


def bin_points(points: Floats) -> Ints:
    """Number the rows so that identical points, or near ones along a line, share a number."""
    if points.shape[1] > 1:
        return number_points(points)
    values, numbers = np.unique(points[:, 0], return_inverse=True)
    if values.size <= TRIAL_ROWS:
        return numbers
    # Bins are limited in rows and in width, so neither dense nor sparse stretches are blurred.
    position = np.linspace(0, 0.5, values.size) + 0.5 * (values - values[0]) / np.ptp(values)
    return np.unique((position * (TRIAL_ROWS - 0.37)).astype(int), return_inverse=True)[1][numbers]


class Pooled:
    """LS-SVR on the means of a cell's bins."""

    def __init__(self, rows: CellRows, kernel: Kernel) -> None:
        self.rows = rows
        self.kernel = kernel
        self.numbers = bin_points(rows.points)
        self.groups = None
        if rows.groups is not None:
            pairs, numbers = np.unique([rows.groups, self.numbers], axis=1, return_inverse=True)
            if pairs.shape[1] <= DENSE_ROWS:  # Beyond that, no one group has much say.
                self.groups = pairs[0]
                self.numbers = numbers.ravel()
        self.masses = np.bincount(self.numbers, rows.weights)
        self.shares = rows.weights / self.masses[self.numbers]
        self.firsts = np.unique(self.numbers, return_index=True)[1]
        self.centers = rows.points[self.firsts]
        if rows.points.shape[1] == 1:
            self.centers = np.bincount(self.numbers, self.shares * rows.points[:, 0])[:, None]
        self.y = np.bincount(self.numbers, self.shares * rows.y)
        self.within = float(rows.weights @ (rows.y - self.y[self.numbers]) ** 2)

    def solve(self, tuning: Tuning) -> tuple[float, DirectSolve]:
        """Return minus the log-likelihood of all rows, and the solution."""
        stop_if_cancelled()
        matrix = self.kernel.lower_triangle(self.centers * tuning.scale)
        shared = self.rows.shared * tuning.ridge
        solved = solve_directly(matrix, self.y, tuning.ridge / self.masses, self.groups, shared)
        surplus = self.rows.y.size - self.y.size
        value, _ = deviance(solved, self.y, self.within / tuning.ridge, surplus)
        return value + surplus * math.log(tuning.ridge) / 2, solved

    def predict(self, tuning: Tuning, solved: DirectSolve, points: Floats) -> Floats:
        centers = self.centers * tuning.scale
        values = self.kernel.expansion(centers, solved.coefficients, points * tuning.scale)
        return values + solved.intercept

    def effective_masses(self) -> Floats:
        """Return the bins' weights, over the design effect of their groups (Kish 1965)."""
        if self.groups is None:
            return self.masses
        return self.masses / (
            1 + self.rows.shared * np.bincount(self.groups, self.masses)[self.groups]
        )

    def held_out(self, tuning: Tuning, solved: DirectSolve) -> Floats:
        """Return each row's residual when it is left out, with its group."""
        rows = self.rows
        numbers = self.numbers
        if self.groups is not None or self.y.size == rows.y.size:
            return solved.held_out(self.groups)[numbers] + (rows.y - self.y[numbers])
        # 1 - leverage is ridge P_ii for a bin, and a row has its share of the bin's leverage.
        precision = solved.precision()
        slack = 1 - self.shares + self.shares * (tuning.ridge / self.masses * precision)[numbers]
        residuals = (rows.y - self.predict(tuning, solved, rows.points)) / np.maximum(slack, 1e-300)
        is_alone = np.bincount(numbers)[numbers] == 1  # Then a / P_ii has no cancellation.
        return np.where(is_alone, (solved.coefficients / precision)[numbers], residuals)


def fit_pilot(rows: CellRows, kernel: Kernel, start: Tuning | None) -> CellTrial:
    """Tune from `start`, or from a grid of scales, and leave each row out."""
    pooled = Pooled(rows, kernel)
    if start is None or rows.points.shape[1] == 1 or rows.y.size <= TRIAL_ROWS:
        tuning, solved = _pattern_search(pooled, start)
    else:  # Trials cost the cube of the rows, so they use the central ones, at full density.
        tuning, _ = _pattern_search(Pooled(rows.within(rows.central(TRIAL_ROWS)), kernel), start)
        _, solved = pooled.solve(tuning)
    return CellTrial(tuning, Loss("squared", 1 / tuning.ridge), pooled.held_out(tuning, solved))


def _pattern_search(pooled: Pooled, start: Tuning | None) -> tuple[Tuning, DirectSolve]:
    # Hooke and Jeeves (1961), on the logarithms.
    p = pooled.rows.points.shape[1]
    is_thorough = start is None or p == 1
    starts = [] if start is None else [start]
    if is_thorough:
        width = float(np.linalg.norm(pooled.centers.std(axis=0))) or 1.0
        finest = max(pooled.y.size ** (1 / p) / 2, 0.4)
        starts += [
            Tuning(size / width, 0.05) for size in 0.4 * 4.0 ** np.arange(4) if size <= finest
        ]
    best, (lowest, solved) = min(
        ((t, pooled.solve(t)) for t in starts), key=lambda pair: round(pair[1][0], 6)
    )

    # A shorter scale with a larger ridge fits much alike, so the second move follows that valley.
    moves = [(1.0, 3.0), (1.7, 4.0)]
    for scale_step, ridge_step in moves + [(1.4, 1.0), *moves, (1.0, 1.7)] * is_thorough:
        for direction in 1, -1:
            first = best
            while True:
                trial = Tuning(
                    best.scale * scale_step**direction, best.ridge * ridge_step**direction
                )
                if not LOWEST_RIDGE / 10 <= trial.ridge <= HIGHEST_RIDGE:
                    break
                value, trial_solved = pooled.solve(trial)
                if not value < lowest - _MIN_GAIN * (0.1 if is_thorough else 1):
                    break
                best = trial
                lowest = value
                solved = trial_solved
            if best is not first:
                break
    return best, solved
