"""Find true jumps along one predictor: places where a step beats every smooth explanation.

A likelihood-ratio scan for a change point (Loader 1996), over windows of doubling sizes.
"""

import bisect
import math

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit._stats.ties import merge_ties
from nearfit.local.robust import rounding_level

# These trade missed jumps against false ones, in the `adaptive` suite.
_SMALLEST_WINDOW = 16
_BACKGROUND = 2  # The degree under the step,
_SMOOTH_DEGREE = 6  # and that of the polynomial it must beat.
_RAMP_MARGIN = 9.0  # The gain, in noise variances, by which a ramp shows that a step is smooth.


def find_jumps(x: Floats, y: Floats, weights: Floats, inflation: float = 1.0) -> Floats:
    """Return the jumps' positions, midway between rows. x is sorted and the weights positive.

    `inflation` is the factor by which serial correlation raises the variance of a mean.
    """
    x, y, weights = merge_ties(x, y, weights / weights.mean())
    threshold = (2 * math.log(x.size) + 2) * inflation
    floor = (100 * rounding_level(y)) ** 2 + 1e-300
    jumps: list[int] = []  # The first row after each jump.
    size = _SMALLEST_WINDOW
    while size <= min(x.size, LARGE_SAMPLE):
        starts = np.append(np.arange(0, x.size - size, size // 4), x.size - size)
        scores, places = _score_windows(x, y, weights, starts, size, floor)
        strong = np.flatnonzero(scores > threshold)
        refused: set[int] = set()
        for i in strong[np.argsort(-scores[strong], kind="stable")]:
            start = int(starts[i])
            place = int(places[i])
            known = bisect.bisect(jumps, start) < bisect.bisect_left(jumps, start + size)
            if not known and place not in refused:
                rows = slice(start, start + size)
                abrupt, run_variance = _examine(
                    x[rows], y[rows], weights[rows], place - start, inflation
                )
                if abrupt and scores[i] > threshold * max(run_variance / inflation - 0.5, 1):
                    bisect.insort(jumps, place)
                if not abrupt:
                    refused.add(place)
        size *= 2
    return _midway(x, np.array(jumps, dtype=np.int64))


def strongest_step(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the one step that adds most to a straight line through distinct x, if it is clear."""
    if x.size < 2 * _SMALLEST_WINDOW:
        return np.empty(0)
    root = np.sqrt(weights / weights.mean())
    ends = slice(_SMALLEST_WINDOW // 2, -_SMALLEST_WINDOW // 2)
    basis = np.linalg.qr(np.vander((x - x[0]) / np.ptp(x), 2) * root[:, None])[0]
    residuals = (y - y[0]) / (np.ptp(y) or 1) * root
    residuals -= basis @ (residuals @ basis)
    spare = np.cumsum(root**2) - np.square(np.cumsum(basis * root[:, None], axis=0)).sum(axis=1)
    gains = np.cumsum(root * residuals)[ends] ** 2 / np.maximum(spare[ends], 1e-9)
    is_clear = gains.max() > 2 * math.log(x.size) * np.mean(residuals**2) > 1e-20
    return _midway(x, np.array([ends.start + 1 + gains.argmax()] * bool(is_clear), np.int64))


def _midway(x: Floats, after: np.ndarray) -> Floats:
    return np.maximum(
        x[after - 1] + (x[after] - x[after - 1]) / 2, np.nextafter(x[after - 1], np.inf)
    )


def _score_windows(
    x: Floats, y: Floats, weights: Floats, starts: np.ndarray, size: int, floor: float
) -> tuple[Floats, Floats]:
    scores, places = np.empty((2, starts.size))

    def work(a: int, b: int) -> None:
        _best_steps(
            x, y, weights, starts[a:b], floor, np.empty((5, size)), scores[a:b], places[a:b]
        )

    run_chunks(work, starts.size, 1 + (1 << 19) // size)
    return scores, places


@kernel
def _best_steps(
    x: Floats,
    y: Floats,
    weights: Floats,
    starts: np.ndarray,
    floor: float,
    work: Floats,
    scores: Floats,
    places: Floats,
) -> None:
    # Orthonormal polynomials p_k come from their three-term recurrence and are taken out of y.
    # A step before row i then gains (sum w r)^2 / (sum w - sum_k (sum w p_k)^2), over rows < i.
    size = work.shape[1]
    t = work[0]
    residual = work[1]
    current = work[2]
    previous = work[3]
    spare = work[4]
    for window in range(starts.size):
        first = starts[window]
        at = x[first:]
        values = y[first:]
        w = weights[first:]
        scale = 2 / (at[size - 1] - at[0])
        mass = 0.0
        for i in range(size):
            t[i] = (at[i] - at[0]) * scale - 1
            residual[i] = values[i] - values[size // 2]
            current[i] = 1.0
            previous[i] = 0.0
            mass += w[i]
            spare[i] = mass
        stepped = np.inf
        left = 0.0
        for degree in range(_SMOOTH_DEGREE + 1):
            norm = along = middle = left = 0.0
            for i in range(size):
                weighted = w[i] * current[i]
                norm += weighted * current[i]
                along += weighted * residual[i]
                middle += weighted * current[i] * t[i]
            if not norm > 1e-20:
                break
            root = math.sqrt(norm)
            along = along / norm
            middle = middle / norm
            inverse = 1 / root
            for i in range(size):
                residual[i] -= along * current[i]
                left += w[i] * residual[i] * residual[i]
                unit = current[i] * inverse
                current[i] = (t[i] - middle) * unit - root * previous[i]
                previous[i] = unit
            if degree <= _BACKGROUND:
                running = product = best = 0.0
                for i in range(size - size // 4):
                    running = running + w[i] * previous[i]
                    product = product + w[i] * residual[i]
                    spare[i] -= running * running
                    if degree == _BACKGROUND and i >= size // 4 - 1 and spare[i] > 1e-9 * mass:
                        gain = product * product / spare[i]
                        if gain > best:
                            best = gain
                            places[window] = first + i + 1
                            stepped = max(left - gain, 1e-12 * left)
        ratio = (left + size * floor) / (stepped + size * floor)
        scores[window] = (size - _BACKGROUND - 4) * math.log(ratio) if ratio > 1 else 0.0


def _examine(
    x: Floats, y: Floats, weights: Floats, place: int, inflation: float
) -> tuple[bool, float]:
    # A steep but smooth rise also beats a polynomial; a ramp over a few rows then beats the step.
    # And where neither model fits, residuals come in runs. The second result is the variance of
    # their sums over parts of the window, relative to that of independent ones.
    root = np.sqrt(weights)
    t = (x - x[0]) / (x[-1] - x[0])
    basis = np.linalg.qr(np.vander(t - 0.5, _BACKGROUND + 1) * root[:, None])[0]
    shapes = [1.0 * (np.arange(x.size) >= place)]
    for rows in 2 ** np.arange(int(math.log2(x.size)) - 1):
        for before, after in (rows, rows), (0, 2 * rows), (2 * rows, 0), (0, rows), (rows, 0):
            low = t[max(place - 1 - before, 0)]
            high = t[min(place + after, x.size - 1)]
            shapes.append(np.clip((t - low) / (high - low), 0, 1))
    columns = np.array([y - y[place], *shapes]) * root
    columns -= columns @ basis @ basis.T
    gains = (columns[1:] @ columns[0]) ** 2 / (np.square(columns[1:]).sum(axis=1) + 1e-300)
    noise = max(columns[0] @ columns[0] - gains.max(), 0) / (x.size - _BACKGROUND - 3)
    residuals = columns[0] - columns[1] * (columns[1] @ columns[0]) / (columns[1] @ columns[1])
    runs = [residuals.reshape(parts, -1).sum(axis=1) for parts in (8, 32, 128) if parts < x.size]
    run_variance = max(run @ run for run in runs) / (residuals @ residuals + 1e-300)
    return bool(gains.max() - gains[0] <= _RAMP_MARGIN * inflation * noise), float(run_variance)
