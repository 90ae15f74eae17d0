"""The stages of `decompose`, on a series in time order.

`tune` finds the periods, backfits their seasons against a rough level (Cleveland et al. 1990), and
chooses between sums and products. `solve` gives what the seasons leave to the default smoother,
whose band allows for correlated noise.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from nearfit._runtime.types import Floats
from nearfit._stats.robust import without_typos
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.serial import correlation_from_differences, inflation
from nearfit._stats.ties import merge_ties
from nearfit.local.engine.broken import BrokenLine
from nearfit.local.engine.line import Line
from nearfit.local.engine.smoother import Smoother
from nearfit.local.engine.windows import TRICUBE
from nearfit.local.tuning.jumps import find_jumps
from nearfit.models.local import LocalRegressor
from nearfit.seasonal.calendar import Clock
from nearfit.seasonal.change import Season
from nearfit.seasonal.memory import fit_memory
from nearfit.seasonal.periods import next_period, whitened
from nearfit.seasonal.season import fit_season, phase_means

_MAX_PERIODS = 4  # Each costs a search.
_LEVEL_RADIUS = 1.5  # In periods, as in STL. Narrower takes more of the season.
_ROUGH_PASSES = 3  # Each leaves about a fifth of what the level took of a season at the ends.
_BLOCKS = 24  # To the longest period: the trend sees their means, and so nothing much quicker.
_OUTLIER = 4.0  # Times the error that nine rows in ten stay under: 6.5 sds of normal noise.
_EXACT = 0.01  # Of the seasons' sd: what backfitting may leave of them.
# The share of the held-out error that a further season must save, unless the calendar suggests it.
# Lower finds weaker ones, and takes moving holidays for some; `seasons` suite.
_FURTHER = 0.04
_CHANCE = 15.0  # And the deviance, in a short series.
_STRONG_CYCLES = 4  # With fewer, a curve follows a season well enough.
_MIN_SEARCHED = 8  # Rows: two cycles of quarters.


class Series(NamedTuple):
    """Rows in time order. A missing reading has weight 0, and no y is larger than 1 in size."""

    clock: Clock
    y: Floats
    weights: Floats

    @property
    def steps(self) -> Floats:
        return self.clock.steps


@dataclass(frozen=True)
class Seasons:
    """The state of backfitting, on y or on its logarithm."""

    series: Series
    robustness: Floats
    parts: dict[float, Season]  # By period.
    jumps: Floats = field(default_factory=lambda: np.empty(0))  # Of the level, in steps.

    @property
    def weights(self) -> Floats:
        return self.series.weights * self.robustness

    def adjusted(self, held_out: bool = False) -> Floats:
        return self.series.y - sum(part[held_out] for part in self.parts.values())

    def level(self, values: Floats, period: float) -> Floats:
        """Return a local line that leaves this period alone."""
        steps = self.series.steps
        radii = np.full(steps.size, _LEVEL_RADIUS * period)
        line = BrokenLine(steps, self.jumps)
        return Smoother(line, values, self.weights).fit(steps, radii, TRICUBE, 1).values

    def refitted(self, period: float, is_rough: bool = False) -> "Seasons":
        """Fit one season to what the others and the level leave."""
        steps, length = self.series.clock.cycle(period)
        adjusted = self.adjusted()
        rest = adjusted - self.level(adjusted, period)
        rest += self.parts[period].values if period in self.parts else 0
        if is_rough:
            part = Season(*[phase_means(steps, rest, self.weights, length)] * 2)
        else:
            part = fit_season(steps, rest, self.weights, length)
        return replace(self, parts=dict(sorted((self.parts | {period: part}).items())))

    def with_period(self, period: float) -> "Seasons":
        """Add a season. One that fits two or three times in it is only its harmonic."""
        parts = {
            p: s for p, s in self.parts.items() if min(abs(period / p - k) for k in (2, 3)) > 0.02
        }
        result = replace(self, parts=parts)
        for _ in range(_ROUGH_PASSES):
            result = result.refitted(period, is_rough=True)
        return result.refitted(period).reweighted()

    def reweighted(self) -> "Seasons":
        """Take weight from readings that neither the other cycles nor their neighbours bear out."""
        is_read = self.series.weights > 0
        values = self.adjusted(held_out=True)[is_read]
        sizes = np.abs(values - median_filter(values, 7, mode="mirror"))
        # Where most readings repeat, as on dry days, only the others show the noise.
        y = self.series.y[is_read]
        usual = np.quantile(sizes[np.diff(y, prepend=np.inf) != 0], 0.9)
        limit = _OUTLIER * usual + _EXACT / 4 * y.std() + 1e-300
        robustness = np.ones(is_read.size)
        robustness[is_read] = np.maximum((limit / np.maximum(sizes, limit)) ** 4, 1e-12)
        return replace(self, robustness=robustness)

    def with_jumps(self) -> "Seasons":
        """Break the level where it jumps, and take back what the seasons took of the steps."""
        is_read = self.series.weights > 0
        rows = merge_ties(*(v[is_read] for v in (self.series.steps, self.adjusted(), self.weights)))
        jumps = find_jumps(*rows, float(inflation(correlation_from_differences(*rows))))
        result = replace(self, jumps=jumps)
        for period in list(self.parts) * _ROUGH_PASSES * bool(jumps.size):
            result = result.refitted(period, is_rough=True)
        return result

    def deviance(self, period: float, weights: Floats) -> float:
        """Return that of a row, when it is predicted from other cycles and its own past."""
        values = self.adjusted(held_out=True)
        return fit_memory(self.series.steps, values - self.level(values, period), weights).deviance


class Settings(NamedTuple):
    """What was chosen, and the seasons as the search left them."""

    is_product: bool
    seasons: Seasons


def tune(series: Series, given: list[float] | None) -> Settings:
    """Find the periods, unless they are given, and whether seasons multiply the trend."""
    is_read = series.weights > 0
    plain = _search(series, given)
    if series.y[is_read].min() <= 0:
        return Settings(False, plain)
    logs = _search(series._replace(y=np.log(np.where(is_read, series.y, 1))), given)
    if not logs.parts:
        return Settings(False, plain)
    weights = np.minimum(plain.weights, logs.weights)
    period = max([*plain.parts, *logs.parts])
    jacobian = 2 * np.mean(logs.series.y[weights > 0][-LARGE_SAMPLE:])
    is_product = logs.deviance(period, weights) + jacobian < plain.deviance(period, weights)
    return Settings(bool(is_product), logs if is_product else plain)


def _search(series: Series, given: list[float] | None) -> Seasons:
    is_read = series.weights > 0
    y = series.y.copy()
    y[is_read] = without_typos(series.steps[is_read, None] / (series.steps[-1] or 1), y[is_read])
    seasons = Seasons(series._replace(y=y), np.ones(y.size), {})
    likely = series.clock.likely
    for one in sorted(given or []):
        seasons = seasons.with_period(one)
    is_long = np.unique(np.round(series.steps[is_read][:LARGE_SAMPLE])).size >= _MIN_SEARCHED
    for _ in range(_MAX_PERIODS if given is None and is_long else 0):
        errors = whitened(series.steps, seasons.adjusted(), seasons.weights)
        if (period := next_period(errors, likely, list(seasons.parts))) is None:
            break
        richer = seasons.with_period(period)
        if not _is_better(richer, seasons, period, period in likely):
            break
        seasons = richer
    return replace(seasons, series=series)


def _is_better(richer: Seasons, seasons: Seasons, period: float, is_likely: bool) -> bool:
    sizes = [part.values.std() for part in seasons.parts.values()]
    if richer.parts[period].values.std() <= _EXACT * max(sizes, default=0) + 1e-9:
        return False
    before, after = (one.deviance(max(richer.parts), richer.weights) for one in (seasons, richer))
    least = _FURTHER + _CHANCE / np.count_nonzero(richer.weights)
    return bool(before - after > (least if seasons.parts and not is_likely else 0))


def strong_period(series: Series) -> float | None:
    """Return a period whose season is most of what varies about the level, if there is one."""
    period = next_period(whitened(series.steps, series.y, series.weights), series.clock.likely, [])
    if period is None or series.steps[-1] < _STRONG_CYCLES * period:
        return None
    plain = Seasons(series, np.ones(series.y.size), {})
    rest = series.y - plain.level(series.y, period)
    left = rest - phase_means(series.steps, rest, series.weights, period)
    return period if 2 * left**2 @ series.weights < rest**2 @ series.weights else None


class Parts(NamedTuple):
    """On y's scale, where they add up."""

    trend: Floats
    lower: Floats
    upper: Floats
    seasons: dict[float, Floats]
    fitted: Floats  # Their sum; where a reading is missing, with the remainder that is expected.
    robustness: Floats
    jumps: Floats  # Of the trend, in steps.


def solve(settings: Settings, level: float) -> Parts:
    """Finish the seasons, and fit the trend and the remainder's memory."""
    seasons = settings.seasons.reweighted()
    seasons = seasons.with_jumps() if seasons.parts else seasons
    for period in list(seasons.parts):
        seasons = seasons.refitted(period)
    steps = seasons.series.steps
    weights = seasons.weights
    adjusted = seasons.adjusted()
    width = max(max(seasons.parts, default=0) / _BLOCKS, steps[-1] / LARGE_SAMPLE)
    edges = [0, *np.searchsorted(steps, seasons.jumps), steps.size]
    pieces = [
        _trend(steps[a:b], adjusted[a:b], weights[a:b], width, level) for a, b in pairwise(edges)
    ]
    trend, lower, upper = np.hstack([curve for curve, _ in pieces])
    jumps = np.sort(np.concatenate([seasons.jumps, *(own for _, own in pieces)]))
    # Seasons take some of the noise, which leaves the smoother too little to see.
    held_out = seasons.adjusted(held_out=True) - trend
    factor = math.sqrt(
        max(held_out * (adjusted - trend) @ weights / ((adjusted - trend) ** 2 @ weights or 1), 1)
    )
    lower, upper = (trend + factor * (end - trend) for end in (lower, upper))
    values = {period: part.values for period, part in seasons.parts.items()}
    fitted = trend + sum(values.values())
    if (is_gap := weights == 0).any():
        memory = fit_memory(steps, held_out, weights)
        fitted[is_gap] += memory.expected(steps, adjusted - trend, weights)[is_gap]
    parts = Parts(trend, lower, upper, values, fitted, seasons.robustness, jumps)
    return _from_logarithms(parts, seasons) if settings.is_product else parts


def _from_logarithms(parts: Parts, seasons: Seasons) -> Parts:
    # Each season's factor is scaled to a mean of 1, so that the trend is y's mean level.
    trend, fitted = np.exp(parts.trend), np.exp(parts.fitted)
    factors = {period: np.exp(values) for period, values in parts.seasons.items()}
    means = {p: _cycle_means(seasons.series.steps, f, p) for p, f in factors.items()}
    scale = np.prod(list(means.values()), axis=0)
    so_far = trend * scale
    values = {}
    for period in sorted(factors, reverse=True):
        values[period] = so_far * (factors[period] / means[period] - 1)
        so_far = so_far + values[period]
    lower, upper = (scale * np.exp(end) for end in (parts.lower, parts.upper))
    values = dict(sorted(values.items()))
    return parts._replace(
        trend=trend * scale, lower=lower, upper=upper, seasons=values, fitted=fitted
    )


def _cycle_means(steps: Floats, values: Floats, period: float) -> Floats:
    # Over one period about each row, or the first or last one; smooth, as a season's mean is.
    sums = np.r_[0, np.cumsum(values)]
    starts = np.clip(steps - period / 2, 0, steps[-1] + 1 - period) - 1e-9
    first, last = np.searchsorted(steps, [starts, starts + period])
    means = (sums[last] - sums[first]) / np.maximum(last - first, 1)
    radii = np.full(steps.size, 2 * period)
    return Smoother(Line(steps), means, np.ones(steps.size)).fit(steps, radii, TRICUBE, 0).values


def _trend(
    steps: Floats, y: Floats, weights: Floats, width: float, level: float
) -> tuple[Floats, Floats]:
    # The curve with its band, and its jumps, from the means of blocks about so many steps long.
    width = min(width, float(np.ptp(steps)) / _BLOCKS)
    blocks = (steps // round(width)).astype(np.int64) if width > 1.5 else np.arange(y.size)
    masses = np.bincount(blocks, weights)
    x, means = (
        np.bincount(blocks, weights * v)[masses > 0] / masses[masses > 0] for v in (steps, y)
    )
    model = LocalRegressor(family="gaussian").fit(x[:, None], means, masses[masses > 0])
    grid = np.union1d(steps[sample_rows(steps.size, 2 * LARGE_SAMPLE)], steps[[0, -1]])
    jumps = np.asarray(model.jumps_)
    for after in np.searchsorted(x, jumps):  # It may lie anywhere in a gap.
        grid = np.union1d(
            grid[(grid <= x[after - 1]) | (grid >= x[after])], x[after - 1 : after + 1]
        )
    curve = model.predict_distribution(grid[:, None])
    parts = curve.value, *curve.interval(level, "confidence").T
    return np.array([np.interp(steps, grid, part) for part in parts]), jumps
