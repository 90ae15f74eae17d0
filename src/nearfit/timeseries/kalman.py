"""The filter behind the correction (Kalman 1960), one row at a time.

A residual is h'b plus noise. Each coefficient in b is an Ornstein-Uhlenbeck process of variance q,
which keeps the share phi = exp(-|dt| / tau) over a time dt. The filter stands at its latest
reading, with a mean m and the explained covariance D = diag(q) - Cov(b). So any row has

    mean = (phi h)'m,    variance = noise + h' diag(q) h - (phi h)' D (phi h),

whether it is later or, as a late result may be, earlier (Bar-Shalom 2002).

The last coefficient is a level that never fades. It has variance only once it is seen to move.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.jit import helper, kernel
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats

# A shift is followed once it has been flagged for so many steps, and in so many readings. Sooner,
# a passing fault is learned; later, a real change is missed for longer. `live` and `faults` suites.
LASTING_STEPS = 64.0
LASTING_READINGS = 3
# These were set in the `live` suite.
_HUBER = 2.5  # In sds. A larger error moves the filter no further (Masreliez and Martin 1977).
# Of the running means of the errors' sizes and products. More is quicker, and noisier.
_GAIN = 0.04
_CHANCE = 2 * math.sqrt(_GAIN / (2 - _GAIN))  # Two standard errors of the second.
_AGILITY = 4.0  # The level's variance a reading, over the excess of that product. More overshoots.
_CALM_FOR = 512.0  # The time in which errors that were smaller than usual cease to count.

TIME, READINGS, SIZE, LAST, SERIAL, REFUSED, ONSET, REFUSED_SUM = range(8)


@dataclass(frozen=True)
class Filters(State):
    """Two filters. The second takes over while the inputs are flagged, and leaves no trace."""

    status: Annotated[Floats, "2 8"]  # By the names above.
    means: Annotated[Floats, "2 terms"]
    explained: Annotated[Floats, "2 terms terms"]

    @classmethod
    def empty(cls, terms: int) -> "Filters":
        status = np.zeros((2, 8))
        status[:, TIME] = -1e300
        status[:, SIZE] = 1
        return cls(status, np.zeros((2, terms)), np.zeros((2, terms, terms)))

    @property
    def is_informed(self) -> bool:
        return bool(self.status[:, READINGS].any())

    @property
    def is_diverted(self) -> bool:
        """Whether the second has learned something that the first has not."""
        return bool(self.status[1, TIME] > self.status[0, TIME])


class Rows(NamedTuple):
    """What the filter is told. Residuals and sds are in one unit."""

    terms: Floats  # h
    moments: Floats  # In steps.
    residuals: Floats  # NaN without a reading.
    noise: Floats  # The variance.
    sds: Floats  # Of the frozen model's errors, which are the filter's where it knows nothing.
    extra: Floats  # The variance from unknown inputs.
    alarms: Floats  # 1 where the inputs are flagged.
    limits: Floats  # The error, in sds, from which a reading is flagged: before any was learned,
    later_limits: Floats  # and after.


class Estimates(NamedTuple):
    """Each row's answer, from the readings before it."""

    corrections: Floats
    sds: Floats
    is_informed: Floats
    errors: Floats  # In sds.
    onsets: Floats  # The moment of the first of a run of flagged readings.


@helper
def _refuse(status: Floats, explained: Floats, moment: float, error: float) -> None:
    if status[REFUSED] == 0:
        status[ONSET] = moment
        status[REFUSED_SUM] = 0
    status[REFUSED] += 1
    status[REFUSED_SUM] += error
    if status[REFUSED] >= LASTING_READINGS and moment - status[ONSET] >= LASTING_STEPS:
        # The level is free to move that far, and the next reading moves it.
        explained[-1, -1] -= (status[REFUSED_SUM] / status[REFUSED]) ** 2
        status[REFUSED] = 0


@kernel
def _run(
    rows: Rows,
    variances: Floats,
    rates: Floats,
    state: tuple[Floats, Floats, Floats],
    work: Floats,
    out: Estimates,
) -> None:
    statuses, all_means, all_explained = state
    phi, faded, gains = work[0], work[1], work[2]
    d = variances.size
    status_size = statuses.shape[1]
    for i in range(rows.moments.size):
        k = int(rows.alarms[i])
        if k == 1 and statuses[1, TIME] < statuses[0, TIME]:
            for a in range(status_size):
                statuses[1, a] = statuses[0, a]
            for a in range(d):
                all_means[1, a] = all_means[0, a]
                for b in range(d):
                    all_explained[1, a, b] = all_explained[0, a, b]
        status, means, explained, h = statuses[k], all_means[k], all_explained[k], rows.terms[i]
        elapsed = rows.moments[i] - status[TIME]
        for a in range(d):
            is_same = a > 0 and rates[a] == rates[a - 1]
            phi[a] = phi[a - 1] if is_same else math.exp(-abs(elapsed) * rates[a])
            faded[a] = phi[a] * h[a]
        mean = 0.0
        prior = rows.noise[i]
        known = 0.0
        for a in range(d):
            total = 0.0
            for b in range(d):
                total += explained[a, b] * faded[b]
            gains[a] = total
            mean += faded[a] * means[a]
            prior += h[a] * h[a] * variances[a]
            known += faded[a] * total

        # What the filter took from the forward folds counts only beside a new reading.
        is_informed = status[READINGS] > 0
        size = status[SIZE]
        size += max(1 - size, 0.0) * (1 - math.exp(-abs(elapsed) / _CALM_FOR))
        unit = (rows.sds[i] * size) ** 2 / prior
        variance = max(prior - known, rows.noise[i])
        answered = variance if is_informed else prior - explained[-1, -1]
        sd = math.sqrt(unit * answered + rows.extra[i])
        out.corrections[i] = mean if is_informed else 0.0
        out.sds[i] = sd
        out.is_informed[i] = is_informed
        out.onsets[i] = rows.moments[i]
        error = rows.residuals[i] - out.corrections[i]
        limit = sd * (rows.later_limits[i] if is_informed else rows.limits[i])
        if abs(error) > limit >= abs(error + means[-1]):  # The level is back where it was.
            out.errors[i] = (error + means[-1]) / sd
            means[-1] = 0
            for a in range(d):
                explained[a, -1] = explained[-1, a] = 0
            continue
        z = out.errors[i] = error / sd
        if abs(error) > limit:
            _refuse(status, explained, rows.moments[i], error)
            out.onsets[i] = status[ONSET]
        if not (abs(error) <= limit and 0 < unit < math.inf):
            continue

        if elapsed >= 0:  # The filter moves on to this reading.
            status[TIME] = rows.moments[i]
            for a in range(d):
                means[a] *= phi[a]
                gains[a] = variances[a] * h[a] - phi[a] * gains[a]
        else:
            for a in range(d):
                gains[a] = variances[a] * faded[a] - gains[a]
                phi[a] = 1
        weight = 1 / ((variance + rows.extra[i] / unit) * max(abs(z) / _HUBER, 1.0))
        for a in range(d):
            means[a] += gains[a] * weight * (rows.residuals[i] - mean)
            for b in range(d):
                explained[a, b] = phi[a] * phi[b] * explained[a, b] + gains[a] * weight * gains[b]
        status[READINGS] += 1
        status[REFUSED] = 0
        # Unknown inputs say nothing of the usual errors' size.
        trusted = 1 - rows.extra[i] / (sd * sd)
        status[SIZE] = max(
            size * (1 + _GAIN * trusted * (abs(z) * math.sqrt(math.pi / 2) - 1)), 1e-3
        )
        # Errors that follow each other show a drift that the folds did not (Mehra 1970).
        z = min(max(z, -_HUBER), _HUBER)
        status[SERIAL] += _GAIN * (z * status[LAST] - status[SERIAL])
        status[LAST] = z
        explained[-1, -1] -= _AGILITY * max(status[SERIAL] - _CHANCE, 0.0) * min(variance, prior)


def run_filters(
    rows: Rows, variances: Floats, rates: Floats, filters: Filters
) -> tuple[Estimates, Filters]:
    """Answer each row and then learn from it. `rates` are 1 / tau. `filters` is not changed."""
    state = filters.status.copy(), filters.means.copy(), filters.explained.copy()
    out = Estimates(*np.empty((5, rows.moments.size)))
    rows = Rows(*(np.array(array, float, order="C") for array in rows))
    _run(rows, variances, rates, state, np.empty((3, variances.size)), out)
    return out, Filters(*state)
