"""Learn a length scale for each feature, and perhaps input warping and mixing, by likelihood.

It is summed over blocks of neighbouring rows, which see the data at the density that a fit will.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from nearfit._linalg import principal_axis
from nearfit._rows import Training, sample_rows
from nearfit._threads import map_threads
from nearfit._typing import Floats, Ints
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.tuning.likelihood import deviance, deviance_gradient

LOWEST_RIDGE = 1e-10
_MOST_BLOCKS = 8
_SCALE_SPREAD = 1.5  # Log length scales are drawn toward their mean by a normal prior of this sd.
_ROWS_PER_SCALE = 5  # With fewer rows a feature, that prior tightens in proportion.
_MIXING_STEP = 0.3  # The entries of the mixing matrix, per unit of their parameters.
_MIXING_SD = 0.17  # Of the prior on the share of one feature that is added to another.


@dataclass(frozen=True)
class Scales:
    """The kernel sees ((X + bend * turn) * scale) @ mixing."""

    scale: Floats
    bend: Floats  # Empty without warping.
    mixing: Floats  # Empty without mixing.
    ridge: float
    shared: float = 0.0  # The variance of a group's own effect, over that of the noise.
    noise: float = 0.0  # The sd at weight 1.


@dataclass(frozen=True)
class Effort:
    """Each round cuts the rows into blocks afresh, and descends within a budget."""

    block_rows: int
    rounds: int
    evaluations: int
    lowest_ridge: float = LOWEST_RIDGE


class Likelihood:
    """Parameters: log ridge, log shared, log scales, bends, and mixing entries."""

    def __init__(self, kernel: Kernel, data: Training, turn: Floats | None, mixed: bool) -> None:
        self.kernel, self.data, self.turn = kernel, data, turn
        self.p = data.X.shape[1]
        self.bent, self.mixed = self.p * (turn is not None), self.p * mixed
        self.blocks = [np.arange(len(data))]
        self.variances: dict[bytes, float] = {}

    def unpack(self, theta: Floats) -> Scales:
        logs, bend, entries = np.split(theta[2:], [self.p, self.p + self.bent])
        mixing = np.eye(self.mixed) + _MIXING_STEP * entries.reshape(self.mixed, self.mixed)
        ridge, shared = math.exp(theta[0]), math.exp(theta[1]) * (self.data.groups is not None)
        noise = math.sqrt(ridge * self.variances.get(theta.tobytes(), 0))
        return Scales(np.exp(logs), bend, mixing, ridge, shared, noise)

    def points(self, at: Scales, rows: Ints | slice) -> tuple[Floats, Floats]:
        """Return the scaled features, and the same once mixed."""
        X = self.data.X[rows]
        scaled = (X if self.turn is None else X + at.bend * self.turn[rows]) * at.scale
        return scaled, scaled @ at.mixing if self.mixed else scaled

    def _block(self, at: Scales, rows: Ints) -> Floats:
        (scaled, points), part = self.points(at, rows), self.data.take(rows)
        found = deviance_gradient(
            self.kernel, points, part.y, at.ridge / part.weights, part.groups, at.shared * at.ridge
        )
        by_scaled = found.by_points @ at.mixing.T if self.mixed else found.by_points
        by_bend = [] if self.turn is None else (by_scaled * self.turn[rows]).sum(axis=0) * at.scale
        by_mixing = _MIXING_STEP * (scaled.T @ found.by_points).ravel() if self.mixed else []
        first = [found.variance, found.value, found.by_ridge + found.by_shared, found.by_shared]
        return np.concatenate([first, (by_scaled * scaled).sum(axis=0), by_bend, by_mixing])

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        """Return minus the log posterior and its gradient, scaled to keep the first step short."""
        at = self.unpack(theta)
        total = np.sum(map_threads(lambda rows: self._block(at, rows), self.blocks), axis=0)
        self.variances[theta.tobytes()] = total[0] / len(self.blocks)
        value, gradient = total[1], total[2:]
        logs, entries = slice(2, 2 + self.p), slice(2 + self.p + self.bent, None)
        sd = _SCALE_SPREAD * min(len(self.data) / (_ROWS_PER_SCALE * self.p), 1)
        for part, offsets, precision in (
            (logs, theta[logs] - theta[logs].mean(), sd**-2),
            (entries, theta[entries], (_MIXING_STEP / _MIXING_SD) ** 2),
        ):
            value += precision * (offsets @ offsets) / 2
            gradient[part] += precision * offsets
        unit = min(10 / sum(rows.size for rows in self.blocks), 1)
        return value * unit, gradient * unit


def _blocks(points: Floats, most_rows: int) -> list[Ints]:
    blocks = [np.arange(len(points))]
    while blocks[0].size > most_rows:
        halves = [
            half
            for rows in blocks
            for half in np.array_split(
                rows[np.argsort(points[rows] @ principal_axis(points[rows]), kind="stable")], 2
            )
        ]
        blocks = [halves[i] for i in sample_rows(len(halves), _MOST_BLOCKS)]
    return blocks


def _common_scale(kernel: Kernel, data: Training) -> tuple[float, float]:
    # The best scale and ridge on a coarse ladder, which ends where neighbours stop correlating.
    p, best, lowest = data.X.shape[1], (0.0, 0.0), math.inf
    scale = 0.25 / math.sqrt(p)
    while scale < max(len(data) ** (1 / p), 2) / math.sqrt(p):
        # With few features the ladder reaches fine detail, which may show only under a small ridge.
        for ridge in [0.05, 0.001] if p <= 2 else [0.05]:
            matrix = kernel.matrix(data.X * scale, data.X * scale)
            solved = solve_directly(matrix, data.y, ridge / data.weights, data.groups, ridge)
            value, _ = deviance(solved, data.y)
            best, lowest = ((scale, ridge), value) if value < lowest else (best, lowest)
        scale *= 3
    return best


def learn_scales(
    kernel: Kernel, data: Training, effort: Effort, turn: Floats | None = None, mixed: bool = False
) -> Scales:
    """Return the likeliest scales for standardised rows. `turn` is a full warp less X."""
    likelihood = Likelihood(kernel, data, turn, mixed)
    scale, ridge = _common_scale(kernel, data.sample(effort.block_rows))
    sizes = [1, 1, likelihood.p, likelihood.bent, likelihood.mixed**2]
    theta = np.repeat([math.log(ridge), 0, math.log(scale), 0.7, 0], sizes)
    limits = [(math.log(effort.lowest_ridge), 5), (-8, 12), (-9, 7), (0, 1), (-20, 20)]
    budget = effort.evaluations
    options = {"maxfun": budget, "maxiter": budget, "ftol": 1e-4, "maxls": 6}
    for _ in range(effort.rounds):
        points = likelihood.points(likelihood.unpack(theta), slice(None))[1]
        likelihood.blocks, bounds = _blocks(points, effort.block_rows), np.repeat(limits, sizes, 0)
        theta = minimize(
            likelihood, theta, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    if theta.tobytes() not in likelihood.variances:
        likelihood(theta)
    return likelihood.unpack(theta)
