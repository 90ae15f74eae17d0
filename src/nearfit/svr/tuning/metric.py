"""The space in which cells are cut and kernels measure distance, learned by marginal likelihood.

Each feature is standardised, bent part of the way toward a logarithm if it is skewed, and scaled.
With few features they are also mixed, so that ratios and contrasts can matter. The likelihood is
summed over blocks of neighbouring rows, which see the data at the density that the cells will.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._records import Record
from nearfit._rows import moments, sample_rows, snapped
from nearfit._threads import map_threads
from nearfit._typing import Floats, Ints
from nearfit.piecewise.tree import principal_axis
from nearfit.svr.kernels import FARTHEST, Kernel
from nearfit.svr.tuning.evidence import descend, deviance_gradient, spread_penalty, starting_scale

_BLOCK_ROWS = 300
_MOST_BLOCKS = 8
_MOST_MIXED = 16
_MIXING_SD = 0.17  # Of the prior on the share of one feature that is added to another.
_ROUNDS, _EVALUATIONS = 2, 12
LOWEST_RIDGE = 1e-10


@dataclass
class Metric(Record):
    """Maps rows of X to points."""

    center: Annotated[Floats, "features"]
    unit: Annotated[Floats, "features"]  # 1 / sd, negative for a left-skewed feature; 0 if constant
    floor: Annotated[Floats, "features"]  # The logarithm is log(1 + (u - floor) / knee),
    knee: Annotated[Floats, "features"]
    stretch: Annotated[Floats, "features"]  # times this, which gives it a unit sd.
    bend: Annotated[Floats, "features"]  # 0 keeps u, and 1 takes its logarithm.
    scale: Annotated[Floats, "features"]
    mixing: Annotated[Floats, "mixed mixed"]  # Empty if the features are not mixed.

    def straight_and_bent(self, X: Floats) -> tuple[Floats, Floats]:
        """Return the standardised features and their logarithms, mirrored below the floor."""
        straight = (X - self.center) * self.unit
        above = (straight - self.floor) / self.knee
        bent = np.sign(above) * np.log1p(np.abs(above)) - np.log1p(-self.floor / self.knee)
        return straight, np.where(self.stretch > 0, bent * self.stretch, straight)

    def locate(self, X: Floats) -> Floats:
        """Return the points, shape (n, features)."""
        points = np.empty(X.shape)
        for start in range(0, len(X), 1 << 15):
            straight, bent = self.straight_and_bent(X[start : start + (1 << 15)])
            part = (straight + self.bend * (bent - straight)) * self.scale
            np.clip(part, -FARTHEST, FARTHEST, out=part)
            points[start : start + len(part)] = part @ self.mixing if self.mixing.size else part
        return points

    def axis(self, feature: int) -> Floats:
        """Return the unit direction along which points are ordered by this feature alone."""
        direction = np.eye(1, self.scale.size, feature)[0]
        if self.mixing.size:
            direction = np.linalg.solve(self.mixing, direction)
        return direction / np.linalg.norm(direction)

    @property
    def relevance(self) -> Floats:
        """Each feature's inverse length scale, as a share of their sum."""
        sizes = self.scale * (self.unit != 0)
        sizes = sizes * np.linalg.norm(self.mixing, axis=1) if self.mixing.size else sizes
        return sizes / (sizes.sum() or 1)


def standard_metric(X: Floats, weights: Floats) -> Metric:
    """Return the metric that only standardises."""
    (center, sd), p = moments(X, weights), X.shape[1]
    unit = np.divide(1, sd, np.zeros(p), where=sd > 0)
    zeros, ones = np.zeros(p), np.ones(p)
    return Metric(center, unit, zeros, ones, zeros, zeros, ones / math.sqrt(p), np.empty((0, 0)))


def _skew(columns: Floats) -> Floats:
    centered = columns - columns.mean(axis=0)
    squares = centered * centered
    return (squares * centered).mean(axis=0) / (squares.mean(axis=0) ** 1.5 + 1e-100)


def _with_logarithms(metric: Metric, X: Floats) -> Metric:
    # Each feature gets the knee, if any, that clearly makes it most nearly symmetric.
    straight = snapped((X - metric.center) * metric.unit)
    sign = np.where(_skew(straight) < 0, -1.0, 1.0)
    straight *= sign
    floor, lowest = np.minimum(straight.min(axis=0), 0), _skew(straight)
    knee, stretch = np.ones(floor.size), np.zeros(floor.size)
    for candidate in 4.0 ** np.arange(1, -5, -1):
        bent = np.log1p((straight - floor) / candidate)
        skew = np.abs(_skew(bent))
        better = skew < lowest - 0.1
        knee[better], lowest[better] = candidate, skew[better]
        stretch[better] = 1 / bent[:, better].std(axis=0)
    return replace(metric, unit=sign * metric.unit, floor=floor, knee=knee, stretch=stretch)


def _blocks(points: Floats) -> list[Ints]:
    blocks = [np.arange(len(points))]
    while blocks[0].size > _BLOCK_ROWS:
        halves = [
            half
            for rows in blocks
            for half in np.array_split(
                rows[np.argsort(points[rows] @ principal_axis(points[rows]), kind="stable")], 2
            )
        ]
        blocks = [halves[i] for i in sample_rows(len(halves), _MOST_BLOCKS)]
    return blocks


class _Likelihood:
    """Parameters: log ridge, then log scales, bends and mixing entries over their prior's sd."""

    def __init__(
        self, metric: Metric, X: Floats, y: Floats, weights: Floats, kernel: Kernel
    ) -> None:
        self.straight, bent = map(snapped, metric.straight_and_bent(X))
        self.turn, self.y, self.weights, self.kernel = bent - self.straight, y, weights, kernel
        self.p = X.shape[1]
        self.mixed = self.p if self.p <= _MOST_MIXED and y.size > 4 * self.p**2 else 0
        self.blocks: list[Ints] = []

    def unpack(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        logs, bend, entries = np.split(theta[1:], [self.p, 2 * self.p])
        return (
            np.exp(logs),
            bend,
            np.eye(self.mixed) + 0.3 * entries.reshape(self.mixed, self.mixed),
        )

    def points(self, theta: Floats, rows: Ints | slice) -> tuple[Floats, Floats]:
        scale, bend, mixing = self.unpack(theta)
        scaled = (self.straight[rows] + bend * self.turn[rows]) * scale
        return scaled, scaled @ mixing if self.mixed else scaled

    def block(self, theta: Floats, rows: Ints) -> Floats:
        (scale, _, mixing), (scaled, points) = self.unpack(theta), self.points(theta, rows)
        ridge = math.exp(theta[0]) / self.weights[rows]
        value, by_points, by_ridge, _ = deviance_gradient(self.kernel, points, self.y[rows], ridge)
        by_scaled = by_points @ mixing.T if self.mixed else by_points
        by_mixing = 0.3 * (scaled.T @ by_points).ravel() if self.mixed else []
        by_bend = (by_scaled * self.turn[rows]).sum(axis=0) * scale
        return np.concatenate(
            [[value, by_ridge], (by_scaled * scaled).sum(axis=0), by_bend, by_mixing]
        )

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        total = np.sum(map_threads(lambda rows: self.block(theta, rows), self.blocks), axis=0)
        value, gradient = total[0], total[1:]
        penalty, by_logs = spread_penalty(theta[1 : 1 + self.p], self.y.size)
        gradient[1 : 1 + self.p] += by_logs
        entries, precision = theta[1 + 2 * self.p :], (0.3 / _MIXING_SD) ** 2
        gradient[1 + 2 * self.p :] += precision * entries
        unit = min(10 / sum(rows.size for rows in self.blocks), 1)
        return (value + penalty + precision * (entries @ entries) / 2) * unit, gradient * unit


def learn_metric(X: Floats, y: Floats, weights: Floats, kernel: Kernel) -> tuple[Metric, float]:
    """Return the metric and the ridge that suit standardised y."""
    metric = _with_logarithms(standard_metric(X, weights), X[sample_rows(y.size, 4000)])
    likelihood = _Likelihood(metric, X, snapped(y), weights, kernel)
    p, entries = likelihood.p, likelihood.mixed**2
    few = sample_rows(y.size, _BLOCK_ROWS)
    scale, ridge = starting_scale(
        kernel, likelihood.straight[few], likelihood.y[few], weights[few], 0.03
    )
    theta = np.r_[math.log(ridge), np.full(p, math.log(scale)), np.full(p, 0.7), np.zeros(entries)]
    bounds = [(math.log(LOWEST_RIDGE), 5.0)] + [(-9.0, 7.0)] * p + [(0.0, 1.0)] * p
    for _ in range(_ROUNDS):
        likelihood.blocks = _blocks(likelihood.points(theta, slice(None))[1])
        theta = descend(likelihood, theta, bounds + [(-20.0, 20.0)] * entries, _EVALUATIONS)
    scales, bend, mixing = likelihood.unpack(theta)
    return replace(metric, scale=scales, bend=bend, mixing=mixing), math.exp(theta[0])
