"""Finding a period: an F test of its harmonics against the spectrum around them.

The series is first prewhitened as AR(1), so that neither a trend nor a random walk passes for a
season. Cut to whole cycles, it has a season's power at the harmonics alone (Thomson 1982).
"""

import math

import numpy as np
from scipy import fft
from scipy.special import fdtrc

from nearfit._runtime.types import Floats
from nearfit._stats.serial import lag_correlation
from nearfit.seasonal.calendar import MIN_CYCLES

# The chance of a false season, for each period that is tried. Higher finds weaker seasons; the
# `seasons` suite counts both.
_LEVEL = 0.004
_NEIGHBORS = 15  # Frequencies on each side that give the background: more assume that it is flat.
_PEAKS = 3  # Of the highest, and of the lowest in frequency, are taken for some harmonic
_ORDERS = 6  # up to this one.
_HARMONICS = 32  # So many place a period. More would place a spiky one more exactly.
_FREE_CYCLES = 3  # The fewest, of a period that the calendar does not suggest.
_PADDING = 4  # The spectrum that places a period is so many times finer than its resolution.
_NESTED = 4  # A period so many times in another may be a season of its own, as a day is in a week.


def whitened(steps: Floats, values: Floats, weights: Floats, floor: float = 0.0) -> Floats:
    """Return the innovations at each whole step, and 0 where there is none.

    Errors under `floor` drown in noise of that size, so that rounding is no season.
    """
    slots = np.round(steps).astype(np.int64)
    masses = np.bincount(slots, weights)
    read = np.flatnonzero(masses)
    means = np.bincount(slots, weights * values)[read] / masses[read]
    means += floor * np.random.default_rng(0).standard_normal(read.size) - means.mean()
    gaps = np.diff(read)
    rho = np.clip(lag_correlation(means), 1e-3, 0.999) ** (1 / gaps.mean())
    kept = rho**gaps
    errors = (means[1:] - kept * means[:-1]) / np.sqrt(1 - kept**2)
    errors -= errors.mean()
    limit = 5 * errors.std()
    series = np.zeros(masses.size)
    series[read[1:]] = errors.clip(-limit, limit) / (limit or 1)
    series[read[0]] = 0
    return series[read[0] : read[-1] + 1]


def next_period(series: Floats, likely: list[float], known: list[float]) -> float | None:
    """Return the period with most evidence, if that is enough. `likely` ones need less."""
    n = series.size
    likely = [p for p in likely if 2 <= p <= (n + 0.5) / MIN_CYCLES and p not in known]
    # A period that was searched for pays for the frequencies that it might have had.
    searched = {p: math.log(n) for p in _proposals(series, known)}
    rounded = {float(round(p)): math.log(n) / 2 for p in searched if _is_near(p, round(p), n)}
    costs = {
        p: cost
        for p, cost in (searched | rounded).items()
        if not any(_is_near(p, q, n) for q in likely + known)
    }
    costs = {p: cost for p, cost in costs.items() if p >= _NESTED or p % 1 == 0}
    costs |= dict.fromkeys(likely, 0.0)
    evidence = {p: _evidence(series, p) - cost for p, cost in costs.items()}
    if max(evidence.values(), default=0) < -math.log(_LEVEL):
        return None
    return float(_innermost(series, max(evidence, key=evidence.__getitem__), likely, known))


def _innermost(series: Floats, period: float, likely: list[float], known: list[float]) -> float:
    # A week holds every harmonic of the day. If those have much of its power, the day goes first.
    power, cycles = _whole_cycles(series, period)
    harmonics = np.maximum(power[cycles::cycles] - np.median(power) / math.log(2), 0)
    shares = {
        m: harmonics[m - 1 :: m].sum() / (harmonics.sum() or 1)
        for m in range(_NESTED, 1 + int(period / _NESTED))
    }
    inner = [
        m
        for m, share in shares.items()
        if share > max(2 / m, 0.25) and not any(_is_near(period / m, p, series.size) for p in known)
    ]
    if period in likely:  # The calendar knows what its periods hold.
        inner = [m for m in inner if any(_is_near(period / m, p, series.size) for p in likely)]
    return period / max(inner, key=lambda m: shares[m] - 1 / m, default=1)


def _is_near(period: float, other: float, n: int) -> bool:
    # Over the whole series, they drift apart by under half a cycle.
    return abs(n / period - n / other) < 0.5


def _over_background(power: Floats) -> Floats:
    # Over a running median in bands that widen with the frequency, so that noise has mean 1.
    narrowest = 2 * _PADDING * _NEIGHBORS
    count = max(int(2 * math.log2(power.size / narrowest / 2)), 0)
    edges = np.r_[0, (power.size * 2.0 ** (-np.arange(count, -1, -1) / 2)).astype(int)]
    medians = [np.median(part) for part in np.split(power, edges[1:-1])]
    background = np.interp(np.arange(power.size), (edges[1:] + edges[:-1]) / 2, medians)
    return np.asarray(power * math.log(2) / (background + 1e-300))


def _proposals(series: Floats, known: list[float]) -> list[float]:
    # Each clear peak may be any harmonic; the fundamental with most power in its own is proposed.
    n = series.size
    size = fft.next_fast_len(_PADDING * n, real=True)
    power = _over_background(np.abs(fft.rfft(series, size)) ** 2)
    lowest = (_FREE_CYCLES - 0.5) * size / n
    rises = np.r_[False, power[1:] > power[:-1], False]
    peaks = np.flatnonzero(rises[:-1] & ~rises[1:] & (np.arange(power.size) > lowest))
    for period in known:  # A season that changes spreads a little beyond its harmonics.
        harmonics = peaks / size * period
        peaks = peaks[np.abs(harmonics - np.round(harmonics).clip(1)) * n / period > 0.75]
    clear = peaks[power[peaks] > math.log(n) + 2]
    proposals: list[float] = []
    for peak in sorted({*peaks[np.argsort(-power[peaks])[:_PEAKS]], *clear[:_PEAKS]}):
        orders = range(1, min(_ORDERS, int(peak / lowest)) + 1)
        period = size / max(_comb(power, peak, order) for order in orders)[1]
        proposals += [period] * (not any(_is_near(period, p, 10 * n) for p in proposals))
    return proposals


def _comb(power: Floats, peak: int, order: int) -> tuple[float, float]:
    # The best fundamental near peak / order, after the log likelihood ratio of its harmonics.
    counts = np.arange(1, np.clip((power.size - 1) * order // peak, order, _HARMONICS) + 1)
    fundamentals = (peak + np.linspace(-1.5, 1.5, 3 * _HARMONICS + 1)) / order
    places = fundamentals[:, None] * counts
    nearest = np.round(places).astype(int).clip(1, power.size - 2)
    left, middle, right = (power[nearest + shift] for shift in (-1, 0, 1))
    u = (places - nearest).clip(-1, 1)
    heights = middle + u * (right - left) / 2 + u * u * (left + right - 2 * middle) / 2
    means = np.maximum(np.cumsum(heights, axis=1) / counts, 1)
    scores = (counts * (means - 1 - np.log(means)))[:, order - 1 :].max(axis=1)
    return float(scores.max()), float(fundamentals[scores.argmax()])


def _whole_cycles(series: Floats, period: float) -> tuple[Floats, int]:
    # The periodogram of the last whole cycles, and their number.
    cycles = max(int((series.size + 0.5) / period), 1)
    return np.abs(fft.rfft(series[-round(cycles * period) :])) ** 2, cycles


def _evidence(series: Floats, period: float) -> float:
    power, cycles = _whole_cycles(series, period)
    harmonics = np.arange(cycles, power.size, cycles)
    if cycles < MIN_CYCLES or not harmonics.size:
        return 0.0
    is_noise = np.arange(power.size) % cycles > 0
    sums, counts = (np.r_[0, np.cumsum(values)] for values in (power * is_noise, is_noise))
    reach = np.minimum(harmonics, max(_NEIGHBORS, min(cycles, 20 * _NEIGHBORS)))
    low, high = harmonics - reach, np.minimum(harmonics + reach + 1, power.size)
    ratios = power[harmonics] * (counts[high] - counts[low]) / (sums[high] - sums[low] + 1e-300)
    tried = np.unique(np.r_[2 ** np.arange(int(math.log2(harmonics.size)) + 1), harmonics.size])
    statistics = np.cumsum(ratios)[tried - 1] / tried
    # Of the frequencies in the backgrounds, each has two degrees of freedom and counts once.
    noise_df = (
        2
        * np.minimum(np.cumsum(counts[high] - counts[low]), counts[high] - counts[low[0]])[
            tried - 1
        ]
    )
    return float(np.max(_surprise(statistics, 2 * tried, noise_df)) - math.log(tried.size))


def _surprise(statistics: Floats, first: Floats, second: Floats) -> Floats:
    # Minus the log p-value of F. Where that underflows, Chernoff's bound stands in.
    bound = (first + second) * np.log((first * statistics + second) / (first + second))
    bound = (bound - first * np.log(np.maximum(statistics, 1e-300))) / 2
    p_values = fdtrc(first, second, statistics)
    return np.where(p_values > 1e-300, -np.log(np.maximum(p_values, 1e-300)), bound)
