"""Stand-ins for missing inputs and for spikes, each with its standard error.

Standardised inputs are a first-order autoregression, z = rho z_before + e, whose innovations e
are correlated. A missing e takes its mean given the others, which is a Kalman filter (Jones 1980)
that keeps only the diagonal of its covariance.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.curves import REACH
from nearfit._stats.robust import SPIKE


class Filled(NamedTuple):
    """Inputs without gaps."""

    current: Floats  # A spike is as it was given;
    lasting: Floats  # here it is replaced, and far values are clipped.
    errors: Floats  # Of `lasting`, in sds of the input,
    spikes: Floats  # and how far a spike is from it.
    doubted: Floats  # For how many steps the input has been a spike; 0 if it is none.


@helper
def _invert(precision: Floats, lost: Ints, count: int, out: Floats) -> None:
    # The sweep operator (Goodnight 1979) leaves minus the inverse.
    for a in range(count):
        for b in range(count):
            out[a, b] = precision[lost[a], lost[b]]
    for k in range(count):
        pivot = out[k, k]
        for a in range(count):
            for b in range(count):
                if a != k and b != k:
                    out[a, b] -= out[a, k] * out[k, b] / pivot
        for a in range(count):
            out[a, k] /= pivot
            out[k, a] = out[a, k]
        out[k, k] = -1 / pivot


@kernel
def _fill(
    z: Floats,
    steps: Floats,
    model: tuple[Floats, Floats, Floats, Floats],
    state: Floats,
    lost: Ints,
    work: Floats,
    out: Floats,
) -> None:
    rhos, precision, jumps, widths = model
    last, variances, doubted = state[0], state[1], state[2]
    p = rhos.size
    innovations, pulls, inverse = work[0], work[1], work[2:]
    inverted = 0  # How many inputs `inverse` is for.
    for i in range(steps.size):
        count = 0
        for j in range(p):
            limit = min(jumps[j] * math.sqrt(max(steps[i], 1.0)), widths[j])
            # A jump that is still there a step later is real.
            is_confirmed = doubted[j] > 0 and steps[i] > 0.5
            is_spike = abs(z[i, j] - last[j]) > limit and not is_confirmed
            doubted[j] = doubted[j] + max(steps[i], 1e-9) if is_spike else 0.0
            if is_spike or math.isnan(z[i, j]):
                inverted = inverted if count < inverted and lost[count] == j else 0
                lost[count] = j
                count += 1
        if count:
            if inverted != count:
                _invert(precision, lost, count, inverse)
                inverted = count
            for j in range(p):
                kept = rhos[j] ** steps[i]
                innovations[j] = (z[i, j] - kept * last[j]) / math.sqrt(max(1 - kept * kept, 1e-9))
            for a in range(count):
                innovations[lost[a]] = 0
            for a in range(count):
                pulls[a] = 0
                for j in range(p):
                    pulls[a] += precision[lost[a], j] * innovations[j]
        a = 0
        for j in range(p):
            if a < count and lost[a] == j:
                kept = rhos[j] ** steps[i]
                expected = 0.0
                for b in range(count):
                    expected += inverse[a, b] * pulls[b]
                last[j] = kept * last[j] + math.sqrt(1 - kept * kept) * expected
                variances[j] = kept * kept * variances[j] - (1 - kept * kept) * inverse[a, a]
                a += 1
            else:
                last[j] = z[i, j]
                variances[j] = 0
            out[0, i, j] = last[j]
            out[1, i, j] = math.sqrt(variances[j])
            out[2, i, j] = doubted[j]


@dataclass(frozen=True)
class Filler(State):
    """The autoregression of a record's numeric inputs."""

    center: Annotated[Floats, "sources"]
    unit: Annotated[Floats, "sources"]
    ranges: Annotated[Floats, "2 sources"]  # Of z, as is the next.
    jumps: Annotated[Floats, "sources"]  # A longer step is a spike, until it is repeated.
    rhos: Annotated[Floats, "sources"]
    precision: Annotated[Floats, "sources sources"]  # Of the standardised innovations.

    @property
    def _reach(self) -> Floats:
        return REACH * np.maximum(np.ptp(self.ranges, axis=0), 1)

    def is_far(self, values: Floats) -> Bools:
        """Mark the values that lie further out than any slope is followed."""
        z = (values - self.center) / self.unit
        return (z < self.ranges[0] - self._reach) | (z > self.ranges[1] + self._reach)

    def filled(self, values: Floats, steps: Floats, state: Floats) -> Filled:
        """Fill the next rows, and advance the `state`: z, its variance, and `doubted`."""
        n, p = values.shape
        low, high = self.ranges
        reach = self._reach
        given = (values - self.center) / self.unit
        z = np.clip(given, low - reach, high + reach)
        out = np.empty((3, n, p))
        model = self.rhos, self.precision, self.jumps, reach
        _fill(
            np.ascontiguousarray(z),
            steps,
            model,
            state,
            np.zeros(p, np.int64),
            np.zeros((p + 2, p)),
            out,
        )
        lasting = np.where(out[0] == given, values, self.center + self.unit * out[0])
        # Beyond its range, an input's effect is in doubt: wholly so where it is clipped.
        excess = np.maximum(np.maximum(out[0] - high, low - out[0]), 0)
        errors = np.maximum(out[1], np.abs(out[0]) * (excess / reach) ** 2)
        current = np.where(np.isnan(values), lasting, values)
        return Filled(current, lasting, errors, np.nan_to_num(np.abs(z - out[0])), out[2])


def learn_filler(values: Floats, steps: Floats) -> Filler:
    """Learn from rows in order. Each column has some value."""
    n, p = values.shape
    center = np.nanmean(values, axis=0)
    extent = np.nanmax(np.abs(values - center), axis=0)
    extent = np.where(extent > 0, extent, 1)
    unit = extent * np.nanstd((values - center) / extent, axis=0)
    unit = np.where(unit > 0, unit, 1)
    z = (values - center) / unit
    changes = np.diff(z, axis=0)
    elapsed = np.minimum(steps[1:], 1) @ ~np.isnan(changes)
    # The variogram at one step is 1 - rho.
    rhos = np.clip(1 - (1 + np.nansum(changes**2, axis=0)) / (1 + 2 * elapsed), 0, 1)
    innovations = np.nan_to_num(z[1:] - rhos ** steps[1:, None] * z[:-1])
    innovations /= np.linalg.norm(innovations, axis=0) + 1e-300
    # Shrunk toward independence by columns over rows, so that the inverse is stable.
    correlations = innovations.T @ innovations * (n / (n + p))
    np.fill_diagonal(correlations, 1)
    jumps = [np.abs(np.diff(column[~np.isnan(column)])).max(initial=0) for column in z.T]
    ranges = np.stack([np.nanmin(z, axis=0), np.nanmax(z, axis=0)])
    return Filler(center, unit, ranges, SPIKE * np.array(jumps), rhos, np.linalg.inv(correlations))
