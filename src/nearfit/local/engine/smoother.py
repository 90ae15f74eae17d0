"""Local fits to weighted rows, whatever engine computes them."""

from typing import Any, Protocol

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.quantiles import median
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.line import Line
from nearfit.local.engine.space import Space


class Engine(Protocol):
    """The geometry of a set of rows; see `Line` for the methods."""

    def order(self, points: Floats) -> Any: ...

    def neighbor_distances(self, queries: Floats, ranks: Floats) -> Floats: ...

    def load(self, channels: Floats) -> Any: ...

    def fit(
        self, rows: Any, queries: Floats, radii: Floats, window: int, degree: int, term: int = 0
    ) -> LocalFits: ...


def engine_type(points: Floats) -> type[Line] | type[Space]:
    """Return the engine for these points. Its `order` must be applied before it is built."""
    return Line if points.shape[1] == 1 else Space


def typical(y: Floats) -> float:
    """Return a middling y, cheaply: subtracting it keeps a large offset out of the sums."""
    return median(y[:: 1 + y.size // 1024])


class Smoother:
    """One target under one set of weights. With `variances`, fits carry their own variance."""

    def __init__(
        self, engine: Engine, y: Floats, weights: Floats, variances: Floats | None = None
    ) -> None:
        self.engine = engine
        self.offset = typical(y)
        # Only ratios of weights matter; the largest becomes about 1, so that no sum can overflow.
        largest = float(weights.max())
        self.unit = 1.0 if 0.5 < largest <= 1 else largest
        channels = np.empty((2 if variances is None else 3, y.size))
        np.divide(weights, self.unit, out=channels[0])
        np.subtract(y, self.offset, out=channels[1])
        channels[1] *= channels[0]
        if variances is not None:
            channels[2] = channels[0] ** 2 * variances
        self.rows = engine.load(channels)

    def fit(
        self, queries: Floats, radii: Floats, window: int, degree: int, term: int = 0
    ) -> LocalFits:
        """Fit around each query; they should come in the engine's `order`."""
        fits = self.engine.fit(self.rows, queries, radii, window, degree, term)
        fits.coefficients[:, 0] += self.offset
        if self.unit != 1:
            fits.influence[:] /= self.unit
        return fits
