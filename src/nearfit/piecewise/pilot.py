"""A cell's least-squares fit, with its length scale and ridge tuned by marginal likelihood.

It scores the cell for the partition, is the cell's model under the squared loss, and supplies
the parameters and the pre-selection under the epsilon loss.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.threads import stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.ties import number_points
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import DirectSolve, solve_directly
from nearfit.svr.tuning.likelihood import deviance
from nearfit.svr.tuning.scales import LOWEST_RIDGE

MAX_BINS = 256  # Along one predictor, more rows than this are pooled with their neighbours.
_MAX_ROWS_TUNED = 350
_MAX_GROUPED = 2000
_HIGHEST_RIDGE = 1e4
_CLEAR_GAIN = 2.0  # In log-likelihood.


@dataclass(frozen=True)
class Rows(Training):
    """A cell's rows, with points for X. The first `size` are its own, and the rest its halo."""

    size: int = 0
    shared: float = 0.0  # The variance of a group's own effect, over that of the noise.

    @property
    def points(self) -> Floats:
        return self.X

    def within(self, rows: Ints) -> "Rows":
        return replace(self.take(rows), size=int((rows < self.size).sum()))


@dataclass(frozen=True)
class Tuning:
    """A factor on the points, and the ridge at weight 1."""

    scale: float
    ridge: float


@dataclass(frozen=True)
class Pilot:
    """The fit, as an expansion over `centers`."""

    tuning: Tuning
    centers: Floats
    firsts: Ints  # The first row at each centre.
    masses: Floats  # The weight of the rows at each centre.
    coefficients: Floats
    intercept: float
    errors: Floats  # Each row's residual when it is left out, with its group.
    independent: bool = True  # The rows have no groups.


def pool(points: Floats) -> Ints:
    """Number the rows so that identical points, or near ones along a line, share a number."""
    if points.shape[1] > 1:
        return number_points(points)
    values, numbers = np.unique(points[:, 0], return_inverse=True)
    if values.size <= MAX_BINS:
        return numbers
    # Bins are limited in rows and in width, so neither dense nor sparse stretches are blurred.
    position = np.linspace(0, 0.5, values.size) + 0.5 * (values - values[0]) / np.ptp(values)
    return np.unique((position * (MAX_BINS - 0.37)).astype(int), return_inverse=True)[1][numbers]


class _Pooled:
    def __init__(self, rows: Rows, kernel: Kernel) -> None:
        self.rows = rows
        self.kernel = kernel
        self.numbers = pool(rows.points)
        self.groups = None
        if rows.groups is not None:
            pairs, numbers = np.unique([rows.groups, self.numbers], axis=1, return_inverse=True)
            if pairs.shape[1] <= _MAX_GROUPED:  # Beyond that, no one group has much say.
                self.groups = pairs[0]
                self.numbers = numbers.ravel()
        self.masses = np.bincount(self.numbers, rows.weights)
        shares = rows.weights / self.masses[self.numbers]
        self.firsts = np.unique(self.numbers, return_index=True)[1]
        self.centers = rows.points[self.firsts]
        if rows.points.shape[1] == 1:
            self.centers = np.bincount(self.numbers, shares * rows.points[:, 0])[:, None]
        self.y = np.bincount(self.numbers, shares * rows.y)
        self.within = float(rows.weights @ (rows.y - self.y[self.numbers]) ** 2)

    def solve(self, tuning: Tuning) -> tuple[float, DirectSolve]:
        stop_if_cancelled()
        points = self.centers * tuning.scale
        matrix = self.kernel.lower_triangle(points)
        shared = self.rows.shared * tuning.ridge
        solved = solve_directly(matrix, self.y, tuning.ridge / self.masses, self.groups, shared)
        extra = self.rows.y.size - self.y.size
        value, _ = deviance(solved, self.y, self.within / tuning.ridge, extra)
        return value + extra * math.log(tuning.ridge) / 2, solved


def fit_pilot(rows: Rows, kernel: Kernel, start: Tuning | None) -> Pilot:
    """Tune from `start`, or from a ladder of scales, and fit."""
    pooled = _Pooled(rows, kernel)
    if start is None or rows.points.shape[1] == 1 or rows.y.size <= _MAX_ROWS_TUNED:
        return _finish(pooled, *_tune(pooled, start))
    # Trials cost the cube of the rows, so they use only those nearest the middle, at full density.
    distances = np.square(rows.points - rows.points[: rows.size].mean(axis=0)).sum(axis=1)
    ranks = np.argsort(distances.round(9), kind="stable")
    tuning, _ = _tune(_Pooled(rows.within(np.sort(ranks[:_MAX_ROWS_TUNED])), kernel), start)
    return _finish(pooled, tuning, pooled.solve(tuning)[1])


def _tune(pooled: _Pooled, start: Tuning | None) -> tuple[Tuning, DirectSolve]:
    rows = pooled.rows
    starts = [] if start is None else [start]
    if start is None or rows.points.shape[1] == 1:
        width = float(np.linalg.norm(pooled.centers.std(axis=0))) or 1.0
        reach = pooled.y.size ** (1 / rows.points.shape[1]) / 2
        starts += [
            Tuning(size / width, 0.05)
            for size in 0.4 * 4.0 ** np.arange(4)
            if size <= max(reach, 0.4)
        ]
    best, (lowest, solved) = min(
        ((t, pooled.solve(t)) for t in starts), key=lambda pair: round(pair[1][0], 6)
    )

    # A shorter scale with a larger ridge fits much alike, so the second move follows that valley.
    moves = [(1.0, 3.0), (1.7, 4.0)]
    fine = rows.points.shape[1] == 1 or start is None
    for scale_step, ridge_step in moves + [(1.4, 1.0), *moves, (1.0, 1.7)] * fine:
        for direction in 1, -1:
            first = best
            while True:
                trial = Tuning(
                    best.scale * scale_step**direction, best.ridge * ridge_step**direction
                )
                if not LOWEST_RIDGE / 10 <= trial.ridge <= _HIGHEST_RIDGE:
                    break
                value, trial_solved = pooled.solve(trial)
                if not value < lowest - _CLEAR_GAIN * (0.1 if fine else 1):
                    break
                best = trial
                lowest = value
                solved = trial_solved
            if best is not first:
                break
    return best, solved


def _finish(pooled: _Pooled, tuning: Tuning, solved: DirectSolve) -> Pilot:
    rows = pooled.rows
    numbers = pooled.numbers
    ridge = tuning.ridge / pooled.masses
    a = solved.coefficients
    masses = pooled.masses
    if pooled.groups is not None or pooled.y.size == rows.y.size:
        errors = solved.held_out(pooled.groups)[numbers] + (rows.y - pooled.y[numbers])
    if pooled.groups is not None:
        masses = masses / (1 + rows.shared * np.bincount(pooled.groups, masses)[pooled.groups])
    elif pooled.y.size < rows.y.size:
        # 1 - leverage is ridge P_ii for a centre, and a row has its share of the centre's leverage.
        shares = rows.weights / masses[numbers]
        scale = tuning.scale
        precision = solved.precision()
        slack = np.maximum(1 - shares + shares * (ridge * precision)[numbers], 1e-300)
        fitted = pooled.kernel.expansion(pooled.centers * scale, a, rows.points * scale)
        alone = np.bincount(numbers)[numbers] == 1  # Then a / P_ii has no cancellation.
        errors = np.where(
            alone, (a / precision)[numbers], (rows.y - fitted - solved.intercept) / slack
        )
    return Pilot(
        tuning,
        pooled.centers,
        pooled.firsts,
        masses,
        a,
        solved.intercept,
        errors,
        rows.groups is None,
    )
