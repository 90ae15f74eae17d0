"""The space in which cells are cut and kernels measure distance, learned by marginal likelihood.

Each feature is standardised, bent part of the way toward a logarithm if it is skewed, and scaled.
With few features they are also mixed, so that ratios and contrasts can matter.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._records import Record
from nearfit._rows import Training, moments, sample_rows, snapped
from nearfit._typing import Floats
from nearfit.svr.kernels import FARTHEST, Kernel
from nearfit.svr.tuning.scales import Effort, Scales, learn_scales

_MOST_MIXED = 16
_EFFORT = Effort(block_rows=300, rounds=2, evaluations=12)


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


def learn_metric(data: Training, kernel: Kernel) -> tuple[Metric, Scales]:
    """Return the metric that suits standardised y, and the ridge that goes with it."""
    (n, p), metric = data.X.shape, standard_metric(data.X, data.weights)
    metric = _with_logarithms(metric, data.X[sample_rows(n, 4000)])
    straight, bent = map(snapped, metric.straight_and_bent(data.X))
    rows = replace(data, X=straight, y=snapped(data.y))
    found = learn_scales(kernel, rows, _EFFORT, bent - straight, p <= _MOST_MIXED and n > 4 * p * p)
    return replace(metric, scale=found.scale, bend=found.bend, mixing=found.mixing), found
