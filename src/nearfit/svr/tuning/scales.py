"""Learn a length scale for each feature, and perhaps input warping and mixing, by likelihood.

It is a composite likelihood over blocks of neighbouring rows (Caragea and Smith 2007), which see
the data at the density that a fit will.
"""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import principal_axis
from nearfit._stats.rows import Training
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit.svr.kernels import LAPLACE, Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.tuning.likelihood import Block, deviance
from nearfit.svr.validation import DENSE_ROWS

LOWEST_RIDGE = 1e-10  # Below it, the ridge drowns in the kernel's rounding errors.
# Set in the `tables` suite.
_POOLING = 0.1  # Of the blocks' mean variance, added to each one's.
_SCALE_SD = 1.5  # Of the prior that draws log length scales toward their mean.
_ROWS_PER_SCALE = 5  # With fewer rows a feature, that prior tightens in proportion.
_MIXING_SD = 0.17  # Of the prior on the share of one feature that is added to another.
# Shares of y's variance that lie within groups. Under the first, the likelihood of a group effect
# has no maximum within its limits; over the second, it did no harm in simulated replicates.
_CONSTANT = 1e-5
_HARDLY_VARIES = 0.05
_CLEARLY_LESS = 0.8  # Scales learned without groups flatter their own error by less than this.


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
    blocks: int = 1


class Freedom(NamedTuple):
    """What a search may learn besides a scale for each feature, and where it starts."""

    turn: Floats | None = None  # A full warp less X.
    mixed: bool = False
    shape: Floats | float = 1.0  # The first scales are in proportion to it.
    tying: Floats | None = None  # The log scales are this matrix times fewer parameters.


_SCALES_ALONE = Freedom()


class _Part(NamedTuple):
    """Rows, with their `Freedom.turn`."""

    rows: Training
    turn: Floats | None

    def take(self, rows: Ints) -> "_Part":
        return _Part(self.rows.take(rows), None if self.turn is None else self.turn[rows])

    def points(self, at: Scales) -> tuple[Floats, Floats]:
        """Return the scaled features, and the same once mixed."""
        X = self.rows.X
        scaled = (X if self.turn is None else X + at.bend * self.turn) * at.scale
        return scaled, scaled @ at.mixing if at.mixing.size else scaled


class Likelihood:
    """Parameters: log ridge, log shared, log scales, bends, and mixing entries."""

    def __init__(self, kernel: Kernel, data: Training, freedom: Freedom) -> None:
        self.kernel = kernel
        self.data = data
        self.tying = freedom.tying
        self.p = (data.X if self.tying is None else self.tying).shape[1]
        self.bent = self.p * (freedom.turn is not None)
        self.mixed = self.p * freedom.mixed
        self.identity = np.eye(self.mixed)
        self.variances: dict[bytes, float] = {}
        self.whole = _Part(data, freedom.turn)
        self.blocks = [self.whole]

    def unpack(self, theta: Floats) -> Scales:
        bends = 2 + self.p
        entries = bends + self.bent
        mixing = self.identity + _MIXING_SD * theta[entries:].reshape(self.identity.shape)
        logs = theta[2:bends] if self.tying is None else self.tying @ theta[2:bends]
        ridge = math.exp(theta[0])
        shared = math.exp(theta[1]) * (self.data.groups is not None)
        noise = math.sqrt(ridge * self.variances.get(theta.tobytes(), 0))
        return Scales(np.exp(logs), theta[bends:entries], mixing, ridge, shared, noise)

    def _block(self, at: Scales, part: _Part) -> tuple[Floats, Block]:
        scaled, points = part.points(at)
        rows = part.rows
        ridge = at.ridge / rows.weights
        return scaled, Block(self.kernel, points, rows.y, ridge, rows.groups, at.shared * at.ridge)

    def held_out_error(self, at: Scales) -> float:
        """Return the mean squared error on a sample of the rows, each group left out in turn."""
        part = self.whole.take(sample_rows(len(self.data), DENSE_ROWS))
        errors = self._block(at, part)[1].solved.held_out(part.rows.groups)
        return float(np.average(errors**2, weights=part.rows.weights))

    def _gradient(
        self, at: Scales, part: _Part, scaled: Floats, block: Block, variance: float
    ) -> Floats:
        result = block.gradient(variance)
        by_scaled = result.by_points @ at.mixing.T if self.mixed else result.by_points
        by_bend = [] if part.turn is None else (by_scaled * part.turn).sum(axis=0) * at.scale
        by_mixing = _MIXING_SD * (scaled.T @ result.by_points).ravel() if self.mixed else []
        first = [result.by_ridge + result.by_shared, result.by_shared]
        by_logs = (by_scaled * scaled).sum(axis=0)
        by_logs = by_logs if self.tying is None else by_logs @ self.tying
        return np.concatenate([first, by_logs, by_bend, by_mixing])

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        """Return minus the log posterior and its gradient, scaled to keep the first step short."""
        at = self.unpack(theta)
        scaled, blocks = zip(*map_threads(partial(self._block, at), self.blocks), strict=True)
        # Each block has its own s^2, plus a share of the mean. Without that, one in which y hardly
        # varies would outvote the rest; with one s^2 for all, the noisiest would.
        df = sum(b.df for b in blocks)
        self.variances[theta.tobytes()] = mean = sum(b.df * b.variance for b in blocks) / df
        pairs = [(b, b.variance + _POOLING * mean) for b in blocks]
        value = sum(
            b.value + b.df * math.log(v / b.variance / (1 + _POOLING)) / 2 for b, v in pairs
        )
        through_mean = _POOLING * sum(b.df / v for b, v in pairs) / df
        variances = [1 / (1 / v + through_mean) for _, v in pairs]
        jobs = list(zip(self.blocks, scaled, blocks, variances, strict=True))
        gradient = reduce(np.add, map_threads(lambda job: self._gradient(at, *job), jobs))
        logs = slice(2, 2 + self.p)
        entries = slice(2 + self.p + self.bent, None)
        sd = _SCALE_SD * min(len(self.data) / (_ROWS_PER_SCALE * self.p), 1)
        for part, offsets, precision in (
            (logs, theta[logs] - theta[logs].sum() / self.p, sd**-2),
            (entries, theta[entries], 1.0),
        ):
            value += precision * (offsets @ offsets) / 2
            gradient[part] += precision * offsets
        unit = min(10 / sum(len(part.rows) for part in self.blocks), 1)
        return value * unit, gradient * unit


def _blocks(points: Floats, size: int, most: int) -> list[Ints]:
    # Uneven cuts leave every block nearly full.
    blocks = [np.arange(len(points))]
    while max(rows.size for rows in blocks) > size:
        parts = []
        for rows in blocks:
            count = -(-rows.size // size)
            if count > 1:
                few = rows[sample_rows(rows.size, SMALL_SAMPLE)]
                rows = rows[np.argsort(points[rows] @ principal_axis(points[few]), kind="stable")]
            parts += np.split(rows, [rows.size * (count // 2) // count] * (count > 1))
        blocks = [parts[i] for i in sample_rows(len(parts), most)]
    return blocks


def _common_scale(kernel: Kernel, data: Training, p: int) -> tuple[float, float]:
    # The best scale and ridge on a coarse grid, which ends where neighbours stop correlating.
    best = (0.0, 0.0)
    lowest = math.inf
    norm = p if kernel.code == LAPLACE else math.sqrt(p)
    scale = 0.25 / norm
    while scale < max(len(data) ** (1 / p), 2) / norm:
        # With few features the grid reaches fine detail, which may show only under a small ridge.
        for ridge in [0.05, 0.001] if p <= 2 else [0.05]:
            matrix = kernel.lower_triangle(data.X * scale)
            solved = solve_directly(matrix, data.y, ridge / data.weights, data.groups, ridge)
            value, _ = deviance(solved, data.y)
            best, lowest = ((scale, ridge), value) if value < lowest else (best, lowest)
        scale *= 3
    return best


def learn_scales(
    kernel: Kernel,
    data: Training,
    effort: Effort,
    freedom: Freedom = _SCALES_ALONE,
) -> Scales:
    """Return the likeliest scales for standardised rows.

    A group's own effect takes the same function of X to act within groups as between them. That
    fails for replicates, whose X differ by errors of measurement while y stays: they would seem to
    prove the function flat. So where y is one value in each group, that effect is left out; and
    where it hardly varies, held-out groups choose between the two models.
    """
    within = 1.0 if data.groups is None else _share_within(data.y, data.groups)
    if within > _HARDLY_VARIES:
        return _search(kernel, data, effort, freedom)
    plain = _search(kernel, replace(data, groups=None), effort, freedom)
    if within < _CONSTANT:
        return plain
    result = _search(kernel, data, effort, freedom)
    likelihood = Likelihood(kernel, data, freedom)
    error, plain_error = (likelihood.held_out_error(at) for at in (result, plain))
    return plain if plain_error < _CLEARLY_LESS * error else result


def _share_within(y: Floats, groups: Ints) -> float:
    means = np.bincount(groups, y) / np.maximum(np.bincount(groups), 1)
    return float(np.var(y - means[groups]) / (np.var(y) or 1))


def _search(
    kernel: Kernel,
    data: Training,
    effort: Effort,
    freedom: Freedom,
) -> Scales:
    likelihood = Likelihood(kernel, data, freedom)
    few = data.sample(effort.block_rows)
    scale, ridge = _common_scale(kernel, replace(few, X=few.X * freedom.shape), likelihood.p)
    sizes = [1, 1, likelihood.p, likelihood.bent, likelihood.mixed**2]
    theta = np.repeat([math.log(ridge), 0, math.log(scale), 0.7, 0], sizes)
    theta[2 : 2 + likelihood.p] += np.log(freedom.shape)
    limits = [(math.log(effort.lowest_ridge), 5), (-8, 12), (-9, 7), (0, 1), (-35, 35)]
    bounds = Bounds(*np.repeat(limits, sizes, 0).T)
    budget = effort.evaluations
    options = {"maxfun": budget, "maxiter": budget, "ftol": 1e-4, "maxls": 6}
    for _ in range(effort.rounds):
        points = likelihood.whole.points(likelihood.unpack(theta))[1]
        blocks = _blocks(points, effort.block_rows, effort.blocks)
        likelihood.blocks = [likelihood.whole.take(rows) for rows in blocks]
        result = minimize(
            likelihood, theta, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        theta = result.x
        if result.success and len(data) <= effort.block_rows:  # A new round would see the same.
            break
    if theta.tobytes() not in likelihood.variances:
        likelihood(theta)
    return likelihood.unpack(theta)
