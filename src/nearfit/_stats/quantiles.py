"""Order statistics of a vector. On a few dozen values, NumPy's own take several times as long."""

import numpy as np
from numpy.typing import ArrayLike

from nearfit._runtime.types import Floats


def median(values: Floats) -> float:
    """Return the median, by one partition."""
    half = values.size // 2
    split = np.partition(values, half)
    return float(split[half] if values.size % 2 else (split[:half].max() + split[half]) / 2)


def quantile(values: Floats, shares: ArrayLike) -> Floats:
    """Return quantiles, linear between the order statistics."""
    ranks = np.multiply(shares, values.size - 1)
    return np.interp(ranks, np.arange(values.size), np.sort(values))
