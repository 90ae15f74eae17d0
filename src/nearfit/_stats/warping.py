"""Input warping: a logarithm for a predictor that is plainly on a log scale."""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.sampling import sample_rows

_EVENER = 0.12  # What a warp must gain in Kolmogorov's distance from evenly spread values.


@dataclass
class Warp(State):
    """u = sign log(1 + sign (x - edge) / knee), continued in a straight line beyond the edge."""

    sign: float
    edge: float
    knee: float

    def _above(self, x: Floats) -> Floats:
        return self.sign * (x - self.edge) / self.knee

    def __call__(self, x: Floats) -> Floats:
        above = self._above(x)
        return self.sign * (np.log1p(np.maximum(above, 0)) + np.minimum(above, 0))

    def inverse(self, u: Floats) -> Floats:
        return self.edge + self.sign * self.knee * np.expm1(self.sign * u)

    def slope(self, x: Floats) -> Floats:
        return 1 / (self.knee * (1 + np.maximum(self._above(x), 0)))

    def composed(self, x: Floats, coefficients: Floats) -> Floats:
        """Turn polynomials in u, centred at each x, into Taylor polynomials in x."""
        a1 = self.slope(x)
        bend = -self.sign * a1 * (self._above(x) >= 0)
        a2 = a1 * bend / 2
        a3 = a1 * bend**2 / 3
        c0, c1, c2, c3 = np.pad(coefficients, ((0, 0), (0, 4 - coefficients.shape[1]))).T
        terms = [c0, c1 * a1, c1 * a2 + c2 * a1**2, c1 * a3 + 2 * c2 * a1 * a2 + c3 * a1**3]
        return np.column_stack(terms[: coefficients.shape[1]])


def _unevenness(values: Floats) -> float:
    return float(
        np.abs((values - values[0]) / np.ptp(values) - np.linspace(0, 1, values.size)).max()
    )


def log_warp(x: Floats) -> tuple[Warp, float] | None:
    """Return the warp that spreads the distinct x most evenly, if that gains much, and the gain."""
    distinct = np.unique(x)
    if distinct.size < 5:
        return None
    few = distinct[np.union1d(sample_rows(distinct.size, 2000), [0, distinct.size - 1])]
    size = float(np.ptp(few))
    sign = 1.0 if np.median(few) - few[0] < size / 2 else -1.0
    edge = float(few[0] if sign > 0 else few[-1])
    warps = [Warp(sign, edge, size * float(share)) for share in 2.0 ** -np.arange(1, 40)]
    best = min(warps, key=lambda warp: round(_unevenness(warp(few)), 9))
    gain = _unevenness(few) - _unevenness(best(few))
    return (best, gain) if gain > _EVENER else None
