"""Input warping by the log-modulus transform, sign(z) log(1 + |z|) (John and Draper 1980).

With z = (x - origin) / knee it is straight near the origin, and a logarithm far from it.
"""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit._stats.quantiles import median
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows

# What a warp must gain, in Kolmogorov's distance from evenly spread values, to be tried. Lower
# doubles the search more often; `curves` suite.
_MIN_GAIN = 0.12


def log_modulus(z: Floats) -> Floats:
    """Return sign(z) log(1 + |z|)."""
    return np.sign(z) * np.log1p(np.abs(z))


@dataclass(frozen=True)
class Warp(State):
    """u = log_modulus((x - origin) / knee)."""

    origin: float
    knee: float

    def __call__(self, x: Floats) -> Floats:
        return log_modulus((x - self.origin) / self.knee)

    def inverse(self, u: Floats) -> Floats:
        return self.origin + self.knee * np.sign(u) * np.expm1(np.abs(u))

    def slope(self, x: Floats) -> Floats:
        return 1 / (self.knee + np.abs(x - self.origin))

    def composed(self, x: Floats, coefficients: Floats) -> Floats:
        """Turn polynomials in u, centred at each x, into Taylor polynomials in x."""
        a1 = self.slope(x)
        bend = -np.sign(x - self.origin) * a1
        a2 = a1 * bend / 2
        a3 = a1**3 / 3
        c0, c1, c2, c3 = np.pad(coefficients, ((0, 0), (0, 4 - coefficients.shape[1]))).T
        terms = [c0, c1 * a1, c1 * a2 + c2 * a1**2, c1 * a3 + 2 * c2 * a1 * a2 + c3 * a1**3]
        return np.column_stack(terms[: coefficients.shape[1]])


def _unevenness(values: Floats) -> Floats:
    # Of rising values, along the last axis.
    shares = (values - values[..., :1]) / (values[..., -1:] - values[..., :1])
    return np.abs(shares - np.linspace(0, 1, values.shape[-1])).max(axis=-1)


def evening_warp(x: Floats) -> tuple[Warp, float] | None:
    """Return the warp that spreads the distinct x most evenly, if that gains much, and the gain."""
    distinct = np.unique(x)
    if distinct.size < 5:
        return None
    values = distinct[np.union1d(sample_rows(distinct.size, SMALL_SAMPLE), [0, distinct.size - 1])]
    size = float(np.ptp(values))
    crowded_end = float(values[0] if median(values) - values[0] < size / 2 else values[-1])
    knees = size * 2.0 ** -np.arange(1, 40)
    unevenness = _unevenness(log_modulus((values - crowded_end) / knees[:, None]))
    best = unevenness.round(9).argmin()
    gain = float(_unevenness(values) - unevenness[best])
    return (Warp(crowded_end, float(knees[best])), gain) if gain > _MIN_GAIN else None
