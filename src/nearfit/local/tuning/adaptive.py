"""A span that varies along one predictor.

Every span on a geometric grid is fitted, and scored at each row by its leave-one-out error. The
span is then a hidden Markov chain along x (Rabiner 1989), which changes level about once a window,
and whose likelihood is those scores. Its posterior mean is narrow where narrow fits do clearly
better, wide elsewhere, and smooth.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple, cast

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.progress import Report
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats import serial
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.local.bandwidths import VaryingRadius, span_radii
from nearfit.local.engine.line import MIN_SWEPT
from nearfit.local.regression import Regression
from nearfit.local.tuning.candidates import DF_PENALTY
from nearfit.local.tuning.selection import WIDEST_SPAN, smallest_window

# Set in the `adaptive` suite.
_STEP = 1.4  # From one level to the next. Finer costs more fits.
# Expected changes of level while a window passes, with the log prior of each: an even curve, or
# not. The two are averaged by their evidence.
_CHANGE_RATES = {0.01: 0.0, 0.5: -1.0}
_FURTHER = 0.4  # The odds of a change going one level further. Higher follows sharper features.
# Without these two the error is 1% lower, and more curves are wiggly in the `curves` suite.
_TEMPERATURE = 1.3  # The scores rest on a rough noise level, so they count for a little less.
_T_ORDER = 20.0  # Errors are scored under Student's t, so that no one row bends the curve.
_SLAB_ROWS = 1 << 16  # Scored at a time, so that their arrays stay in cache.


@dataclass(frozen=True)
class SpanGrid:
    """Sums over blocks, (blocks, levels), for one degree."""

    degree: int
    ranks: Floats  # The rows in each level's windows.
    squares: Floats  # Of the leave-one-out errors over the rough noise.
    leverage: Floats  # h / (1 - h)
    leaving: dict[float, Floats]  # The chance of a change of level, at each rate.


class _Segment(NamedTuple):
    """The blocks between one jump and the next."""

    blocks: slice
    lapped: Ints | slice  # The same, once for each lap,
    kept: slice  # the middle lap among those,
    places: Ints  # and their places, in rows.


class SpanSearch:
    """The spans along a regression's one predictor, given its jumps and each row's rough noise."""

    def __init__(self, model: Regression, noise: Floats) -> None:
        self.model = model
        self.x = x = model.points.ravel()
        weights = model.weights * model.robustness
        self.precision = np.sqrt(weights / weights.mean()) / noise
        # The chain steps from one block of rows to the next, which bounds its cost.
        firsts = np.flatnonzero(np.r_[True, x[1:] != x[:-1]])
        breaks = np.searchsorted(x, model.jumps)
        self.starts = np.union1d(firsts[:: -(-firsts.size // LARGE_SAMPLE)], breaks)
        self.sizes = np.diff(self.starts, append=x.size)
        self.middles = self.starts + self.sizes // 2
        # With a period, passes go round three times and keep the middle, so that the ends meet.
        self.laps = 3 if model.period else 1
        edges = [0, *np.searchsorted(self.starts, breaks), self.starts.size]
        self.segments = [self._segment(a, b) for a, b in pairwise(edges)]
        self.validation = model.validation(slice(None))

    def _segment(self, first: int, stop: int) -> _Segment:
        size = stop - first
        laps, blocks = np.divmod(np.arange(self.laps * size), size)
        blocks += first
        kept = slice(self.laps // 2 * size, (self.laps // 2 + 1) * size)
        lapped = blocks if self.laps > 1 else slice(first, stop)
        return _Segment(slice(first, stop), lapped, kept, self.middles[blocks] + self.x.size * laps)

    def _ranks(self, degree: int) -> Floats:
        narrowest = max(
            smallest_window(1, degree, self.model.window), self.x.size / LARGE_SAMPLE / 2
        )
        widest = self.x.size * (1 if self.model.period else WIDEST_SPAN)
        count = max(math.ceil(math.log(widest / narrowest, _STEP)), 1)
        return widest / _STEP ** np.arange(count)[::-1]

    def widest_first(self, degree: int) -> Iterator[VaryingRadius]:
        """Yield each level's even span."""
        for rank in self._ranks(degree)[::-1]:
            yield self.even_span(rank, degree)

    def even_span(self, rank: float, degree: int) -> VaryingRadius:
        """Return radii that hold about so many rows."""
        return self._smooth_radii(np.full(self.starts.size, math.log(rank)), degree)

    def score_grid(self, degree: int, report: Report) -> SpanGrid:
        """Score every level at every row."""
        model = self.model
        n = self.x.size
        ranks = self._ranks(degree)
        squares, leverage = np.empty((2, self.starts.size, ranks.size))
        edges = np.append(self.starts, n)
        slab = max(self.starts.size * _SLAB_ROWS // n, 1)  # In blocks.
        width = ranks.size if n < MIN_SWEPT else 1  # A sweep takes one level at a time.

        def score(job: tuple[int, int]) -> None:
            level, first = job
            levels = slice(level, level + width)
            blocks = slice(first, first + slab)
            starts = self.starts[blocks]
            rows: Any = slice(starts[0], edges[first + starts.size])
            own = ranks[level]
            if width > 1:  # Each row is asked for at every level in turn.
                rows, own = np.arange(n).repeat(width), np.tile(ranks, n)
            radii = span_radii(model.engine, model.points[rows], own, n)
            errors, h = self.validation.errors(radii, degree, rows)
            losses = _T_ORDER * np.log1p((errors * self.precision[rows]) ** 2 / _T_ORDER)
            h = np.minimum(h, 0.9)
            odds = h / (1 - h) / model.copies[rows]
            for sums, part in (squares, losses), (leverage, odds):
                sums[blocks, levels] = np.add.reduceat(part.reshape(-1, width), starts - starts[0])
            report((level + width) / ranks.size)

        firsts = range(0, ranks.size, width), range(0, self.starts.size, slab)
        map_threads(score, list(product(*firsts)))
        windows = self.sizes[:, None] / ranks
        leaving = {rate: -np.expm1(-rate * windows) for rate in _CHANGE_RATES}
        return SpanGrid(degree, ranks, squares, leverage, leaving)

    def varying_span(self, grid: SpanGrid, rho: float) -> VaryingRadius:
        """Return the posterior mean log span as radii, for AR(1) noise with this rho."""
        # Correlated neighbours tell on a row that is left out. On average that lowers its squared
        # error by 2 sigma^2 sum_j l_ij rho^|i - j|, which is put back (Altman 1990).
        mean_leverage = grid.leverage / self.sizes[:, None] + 1e-12
        df = grid.leverage * serial.inflation(rho, 2 + 2 / mean_leverage)
        losses = (
            grid.squares * serial.chord_variance(rho) + 2 * (df - grid.leverage) + DF_PENALTY * df
        )
        losses /= 2 * _TEMPERATURE * serial.inflation(rho)
        likelihood = np.exp(-np.minimum(losses - losses.min(axis=1, keepdims=True), 200))
        posteriors, evidence = zip(
            *(self._posterior(likelihood, grid, r) for r in _CHANGE_RATES), strict=True
        )
        odds = np.exp(np.array(evidence) - max(evidence))
        return self._smooth_radii(
            odds / odds.sum() @ (posteriors @ np.log(grid.ranks)), grid.degree
        )

    def _posterior(self, likelihood: Floats, grid: SpanGrid, rate: float) -> tuple[Floats, float]:
        # Each block's distribution over the levels, and the log evidence.
        levels = grid.ranks.size
        posterior = np.empty(likelihood.shape)
        evidence = _CHANGE_RATES[rate]
        work = np.empty((3, levels))
        for blocks, lapped, kept, places in self.segments:
            result = np.empty((places.size, levels))
            chain = likelihood[lapped], grid.leaving[rate][lapped], _moves(levels)
            evidence += _forward_backward(*chain, work, result) / self.laps
            posterior[blocks] = result[kept]
        return posterior, evidence

    def _smooth_radii(self, log_ranks: Floats, degree: int) -> VaryingRadius:
        # Radii that hold about so many rows in each block.
        knots = self.x[self.middles]
        n = self.x.size
        engine = cast(Any, self.model.engine)
        ranks = np.exp(log_ranks)
        radii = span_radii(engine, knots[:, None], ranks, n)
        if not radii.all():  # Among ties. One that stops short of the next x gives the same fit.
            gaps = np.diff(knots) if knots.size > 1 else np.ones(1)
            least = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])[: knots.size] / 2
            radii = np.where(radii > 0, radii, least)
        log_radii = np.log(radii)
        for blocks, lapped, kept, places in self.segments:
            running_mean = _running_mean(places, ranks[lapped] / 4)
            for _ in range(2):  # Neighbour distances are jagged, and would make the curve so.
                log_radii[blocks] = running_mean(log_radii[lapped])[kept]
        min_rows = min(smallest_window(1, degree, self.model.window), n)
        radii = np.maximum(
            np.exp(log_radii), engine.radius_of_distinct(knots[:, None], min_rows - 1)
        )
        spans = ranks / n
        if period := self.model.period:
            knots = np.r_[knots[-1] - period, knots, knots[0] + period]
            radii, spans = (np.pad(values, 1, "wrap") for values in (radii, spans))
        return VaryingRadius(knots, radii, spans, min_rows)


@cache
def _moves(count: int) -> Floats:
    steps = np.abs(np.arange(count)[:, None] - np.arange(count))
    return _FURTHER**steps * (steps > 0) / (2 * _FURTHER / (1 - _FURTHER))


def _running_mean(positions: Ints, half_widths: Floats) -> Callable[[Floats], Floats]:
    # Symmetric even at the ends, so that a steady trend passes through unchanged.
    half_widths = np.minimum(
        half_widths, np.minimum(positions - positions[0], positions[-1] - positions)
    )
    low = positions.searchsorted(positions - half_widths)
    high = positions.searchsorted(positions + half_widths, "right")

    def means(values: Floats) -> Floats:
        sums = np.zeros(values.size + 1)
        (values - values[0]).cumsum(out=sums[1:])
        return values[0] + (sums[high] - sums[low]) / (high - low)

    return means


@kernel
def _forward_backward(
    likelihood: Floats, leaving: Floats, moves: Floats, work: Floats, result: Floats
) -> float:
    # From level r the chain goes to s with probability leaving[r] moves[r, s], and otherwise stays.
    # The forward and backward passes then share one step, since `moves` is symmetric.
    blocks, levels = likelihood.shape
    message = work[0]
    mixed = work[1]
    outflow = work[2]
    evidence = 0.0
    for r in range(levels):
        outflow[r] = 0.0
        for s in range(levels):
            outflow[r] += moves[r, s]
    for backward in range(2):
        for r in range(levels):
            message[r] = 1 / levels
        for step in range(blocks):
            block = blocks - 1 - step if backward else step
            norm = joint = 0.0
            for r in range(levels):
                weighted = message[r] * likelihood[block, r]
                result[block, r] = result[block, r] * message[r] if backward else weighted
                message[r] = weighted
                norm = norm + weighted
                joint = joint + result[block, r]
            evidence += 0.0 if backward else math.log(norm)
            chance = leaving[max(block - backward, 0)]
            for r in range(levels):
                result[block, r] /= joint
                message[r] /= norm
                mixed[r] = message[r] * (1.0 if backward else chance[r])
            for r in range(levels):
                inflow = 0.0
                for s in range(levels):
                    inflow += moves[r, s] * mixed[s]
                message[r] *= 1 - chance[r] * outflow[r]
                message[r] += inflow * (chance[r] if backward else 1.0)
    return evidence
