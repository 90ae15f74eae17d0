"""The divisors that put several predictors on one scale."""

import math

import numpy as np

from nearfit._typing import Floats


def trimmed_spread(X: Floats) -> Floats:
    """Return R's divisors: each column's sd without its lowest and highest tenth.

    A column that is constant once trimmed takes its plain sd, and a constant one takes 1.
    """
    n = len(X)
    trim = math.ceil(0.1 * n)
    ordered = np.sort(np.ascontiguousarray(X.T), axis=1)
    spread = np.ones(X.shape[1])
    for kept in ordered, ordered[:, trim : n - trim]:
        if kept.shape[1] > 1:
            extent = kept[:, -1] - kept[:, 0]
            varies = extent > 0
            unit = (kept[varies] - kept[varies, :1]) / extent[varies, None]
            spread[varies] = unit.std(axis=1, ddof=1) * extent[varies]
    return spread
