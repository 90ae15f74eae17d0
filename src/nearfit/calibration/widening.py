"""Intervals for rows that share their errors with their neighbours.

Leave-one-out residuals are then too small away from the training rows. Mondrian conformal
prediction (Vovk, Gammerman and Shafer 2005) restores the level within bins of remoteness.
"""

from dataclasses import replace

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.curves import Curve
from nearfit.calibration.distribution import Distribution


def fit_widening(remoteness: Floats, misses: Floats, level: float) -> Curve:
    """Return the factor on an interval that restores its level, as a function of remoteness.

    `misses` are errors in half-widths of their intervals, near the training rows and far off.
    """
    order = np.argsort(remoteness)
    bins = np.array_split(order, max(round(order.size ** (1 / 3) / 2), 1))
    factors = np.array([np.quantile(misses[rows], level) for rows in bins])
    knots = np.array([np.median(remoteness[rows]) for rows in bins])
    return Curve(0, knots, np.maximum.accumulate(np.clip(factors, 1, 1e6)))


def widened(distribution: Distribution, widening: Curve) -> Distribution:
    """Return the distribution with each row's factor applied."""
    factors = widening(distribution.remoteness[:, None])
    return replace(distribution, std=distribution.std * factors, scale=distribution.scale * factors)
