"""Centres, scales and relative weights."""

import math

import numpy as np

from nearfit._runtime.types import Floats

# Times the weight that nine rows in ten stay under. Higher lets a few rows choose the parameters;
# tests/piecewise has one huge weight.
_HEAVIEST = 20


def trimmed_spread(X: Floats) -> Floats:
    """Return R's divisors: each column's sd without its lowest and highest tenth.

    A column that is constant once trimmed takes its plain sd, and a constant one takes 1.
    """
    n = len(X)
    trim = math.ceil(0.1 * n)
    ordered = np.sort(np.ascontiguousarray(X.T), axis=1)
    sd = np.ones(X.shape[1])
    for part in ordered, ordered[:, trim : n - trim]:
        if part.shape[1] > 1:
            span = part[:, -1] - part[:, 0]
            varies = span > 0
            unit = (part[varies] - part[varies, :1]) / span[varies, None]
            sd[varies] = unit.std(axis=1, ddof=1) * span[varies]
    return sd


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean and sd along the first axis; a constant's sd is exactly 0."""
    shares = weights / weights.sum()
    offsets = values - values[0]
    unit = np.maximum(np.abs(offsets).max(axis=0), np.finfo(float).tiny)  # Squares stay in range.
    offsets /= unit
    mean = shares @ offsets
    offsets -= mean
    return values[0] + mean * unit, np.sqrt(shares @ np.square(offsets, out=offsets)) * unit


def snapped(values: Floats) -> Floats:
    """Round standardised values to 2^-24, so that a search sees the same bits in any units."""
    return np.round(values * 2.0**24) / 2.0**24


def relative_weights(weights: Floats, capped: bool = False) -> Floats:
    """Return weights of which a usual one is about 1, however large a few others are.

    `capped` ones have mean 1. They are for averages, in which no few rows may outvote the rest.
    """
    if np.ptp(weights) == 0:
        return np.ones(weights.size)
    usual = np.minimum(weights, _HEAVIEST * np.quantile(weights, 0.9, method="lower"))
    return (usual if capped else weights) / usual.mean()
