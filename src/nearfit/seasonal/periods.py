"""Finding a period: an F test of its harmonics against the spectrum around them.

The series is first prewhitened as AR(1), so that neither a trend nor a random walk passes for a
season. Cut to whole cycles, it has a season's power at the harmonics alone (Thomson 1982).
"""

import math

import numpy as np
from numpy.polynomial import Polynomial
from scipy.fft import next_fast_len
from scipy.special import fdtrc

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.serial import lag_correlation
from nearfit.seasonal.calendar import MIN_CYCLES

# The chance of a false season, for each period that is tried. Higher finds weaker seasons; the
# `seasons` suite counts both.
_LEVEL = 0.004
_TRIES = 6  # For each row, the search in effect tries so many periods; the same suite set it.
_NEIGHBORS = 15  # Frequencies on each side that give the background: more assume that it is flat.
_PEAKS = 3  # Of the highest, and of the lowest in frequency, are taken for some harmonic
_ORDERS = 6  # up to this one.
_HARMONICS = 32  # So many place a period. More would place a spiky one more exactly.
# The fewest cycles of a first period that the calendar does not suggest, and of a further one.
# With fewer, swings of the trend pass for seasons.
_FREE_CYCLES = 3, 6
_PADDING = 4  # The spectrum that places a period is so many times finer than its resolution.
_UNIT_ROOT_BIAS = 14  # Less a quadratic, a random walk's correlation is about 1 - 14 / n.
_WHOLE = 3.0  # The log odds that a period near a whole number of steps is that number.
_SAME = 16  # Periods that would drift apart by half a cycle in so many series are one.
_SHORTEST = 4  # In steps, unless it is a whole number of them: shorter ones are mostly aliases.
_TOWERING = 10  # Times the power of four others, which chance gives one harmonic in a thousand.


def whitened(steps: Floats, values: Floats, weights: Floats) -> Floats:
    """Return the innovations at each whole step, and 0 where there is none."""
    slots = np.round(steps).astype(np.int64)
    masses = np.bincount(slots, weights)
    read = np.flatnonzero(masses)
    means = np.bincount(slots, weights * values)[read] / masses[read]
    sample = sample_rows(read.size, LARGE_SAMPLE)  # A trend would fill the low frequencies.
    means -= Polynomial.fit(read[sample], means[sample], 2)(read)
    gaps = np.diff(read)
    rho = lag_correlation(means) * (1 + _UNIT_ROOT_BIAS / means.size)
    rho = np.clip(rho, 1e-3, 0.9999) ** (1 / gaps.mean())
    kept = rho**gaps
    errors = (means[1:] - kept * means[:-1]) / np.sqrt(1 - kept**2)
    errors -= errors.mean()
    limit = 5 * errors.std()
    series = np.zeros(masses.size)
    series[read[1:]] = errors.clip(-limit, limit) / (limit or 1)
    return series[read[0] : read[-1] + 1]


def next_period(series: Floats, likely: list[float], known: list[float]) -> float | None:
    """Return the period with most evidence, if that is enough. `likely` ones need less."""
    n = series.size
    likely = [p for p in likely if 2 <= p <= (n + 0.5) / MIN_CYCLES and p not in known]
    # A period that was searched for pays for the others that it might have been.
    costs = {
        p: math.log(_TRIES * (n if p % 1 else n**0.5))
        for p in _proposals(series, known)
        if (p >= _SHORTEST or p % 1 == 0) and not any(_is_near(p, q, n) for q in likely + known)
    }
    costs |= dict.fromkeys(likely, 0.0)
    evidence = {p: _evidence(series, p) - cost for p, cost in costs.items()}
    if max(evidence.values(), default=0) < -math.log(_LEVEL):
        return None
    return float(_innermost(series, max(evidence, key=evidence.__getitem__), likely, known))


def _innermost(series: Floats, period: float, likely: list[float], known: list[float]) -> float:
    # A week holds every harmonic of the day. One that towers over its neighbours goes first.
    power, cycles = _whole_cycles(series, period)
    harmonics = np.pad(power[cycles::cycles], 2)
    neighbors = np.max([np.roll(harmonics, shift) for shift in (-2, -1, 1, 2)], axis=0)
    harmonics[harmonics < _TOWERING * np.maximum(neighbors, harmonics.max() / 100)] = 0
    harmonics[2] = 0  # The fundamental, after the padding.
    for order in np.argsort(-harmonics)[: np.count_nonzero(harmonics)] - 1:
        inner = next(
            (p for p in likely if _is_near(period / order, p, series.size)), period / order
        )
        is_new = not any(_is_near(inner, p, series.size) for p in known)
        # The calendar knows what its periods hold.
        if is_new and (
            inner in likely or (period not in likely and (inner >= _SHORTEST or inner % 1 == 0))
        ):
            return float(inner)
    return period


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
    size = next_fast_len(_PADDING * n, real=True)
    power = _over_background(np.abs(np.fft.rfft(series, size)) ** 2)
    lowest = (_FREE_CYCLES[bool(known)] - 0.5) * size / n
    rises = np.r_[False, power[1:] > power[:-1], False]
    peaks = np.flatnonzero(rises[:-1] & ~rises[1:] & (np.arange(power.size) > lowest))
    for period in known:  # A season that changes spreads a little beyond its harmonics.
        harmonics = peaks / size * period
        peaks = peaks[np.abs(harmonics - np.round(harmonics).clip(1)) * n / period > 0.75]
    clear = peaks[power[peaks] > math.log(n) + 2]
    proposals: list[float] = []
    for peak in sorted({*peaks[np.argsort(-power[peaks])[:_PEAKS]], *clear[:_PEAKS]}):
        orders = range(1, min(_ORDERS, int(peak / lowest)) + 1)
        period = max(_comb(power, size, peak, order) for order in orders)[1]
        period = float(round(period)) if _is_near(period, round(period), _SAME * n) else period
        proposals += [period] * (not any(_is_near(period, p, _SAME * n) for p in proposals))
    return proposals


def _comb(power: Floats, size: int, peak: int, order: int) -> tuple[float, float]:
    # The log likelihood ratio of the best period with the peak as this harmonic, and the period.
    counts = np.arange(1, np.clip((power.size - 1) * order // peak, order, _HARMONICS) + 1)
    fundamentals = (peak + np.linspace(-1.5, 1.5, 3 * _HARMONICS + 1)) / order
    wholes = np.unique(np.round(size / fundamentals))
    fundamentals = np.append(size / wholes, fundamentals)
    places = fundamentals[:, None] * counts
    nearest = np.round(places).astype(int).clip(1, power.size - 2)
    left, middle, right = (power[nearest + shift] for shift in (-1, 0, 1))
    u = (places - nearest).clip(-1, 1)
    heights = middle + u * (right - left) / 2 + u * u * (left + right - 2 * middle) / 2
    means = np.maximum(np.cumsum(heights, axis=1) / counts, 1)
    scores = (counts * (means - 1 - np.log(means)))[:, order - 1 :].max(axis=1)
    scores[: wholes.size] += _WHOLE
    return float(scores.max()), round(size / fundamentals[scores.argmax()], 9)


def _whole_cycles(series: Floats, period: float) -> tuple[Floats, int]:
    # The periodogram of the last whole cycles, and their number.
    cycles = max(int((series.size + 0.5) / period), 1)
    return np.abs(np.fft.rfft(series[-round(cycles * period) :])) ** 2, cycles


def _evidence(series: Floats, period: float) -> float:
    power, cycles = _whole_cycles(series, period)
    harmonics = np.arange(cycles, power.size, cycles)
    if cycles < MIN_CYCLES or not harmonics.size:
        return 0.0
    is_noise = np.arange(power.size) % cycles > 0
    is_noise[1] = False  # The trend's removal took it.
    sums, counts = (np.r_[0, np.cumsum(values)] for values in (power * is_noise, is_noise))
    reach = np.minimum(harmonics + 1, max(_NEIGHBORS, min(cycles, 20 * _NEIGHBORS)))
    low, high = np.maximum(harmonics - reach, 0), np.minimum(harmonics + reach + 1, power.size)
    ratios = power[harmonics] * (counts[high] - counts[low] - 1) / (sums[high] - sums[low] + 1e-300)
    tried = np.unique(np.r_[2 ** np.arange(int(math.log2(harmonics.size)) + 1), harmonics.size])
    # Of the frequencies in the backgrounds, each has two degrees of freedom and counts once.
    distinct = np.minimum(np.cumsum(counts[high] - counts[low]), counts[high] - counts[low[0]])
    noise_df = 2 * distinct[tried - 1]
    # Each ratio has mean 1 under noise, and F has a little more.
    statistics = np.cumsum(ratios)[tried - 1] / tried * noise_df / np.maximum(noise_df - 2, 1)
    return float(np.max(_surprise(statistics, 2 * tried, noise_df)) - math.log(tried.size))


def _surprise(statistics: Floats, first: Floats, second: Floats) -> Floats:
    # Minus the log p-value of F. Where that underflows, Chernoff's bound stands in.
    bound = (first + second) * np.log((first * statistics + second) / (first + second))
    bound = (bound - first * np.log(np.maximum(statistics, 1e-300))) / 2
    p_values = fdtrc(first, second, statistics)
    return np.where(p_values > 1e-300, -np.log(np.maximum(p_values, 1e-300)), bound)
