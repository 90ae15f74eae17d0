"""A span that varies along one predictor.

Every span on a geometric grid is fitted, and scored at each row by its leave-one-out error. The
span is then a hidden Markov chain along x (Rabiner 1989), which changes level about once a window,
and whose likelihood is those scores. Its posterior mean is narrow where narrow fits do clearly
better, wide elsewhere, and smooth.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, cast

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.progress import Report
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats import serial
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit.local.bandwidths import VaryingRadius, span_radii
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
        # The blocks between one jump and the next.
        self.segments = list(pairwise([0, *np.searchsorted(self.starts, breaks), self.starts.size]))
        # With a period, passes go round three times and keep the middle, so that the ends meet.
        self.laps = 3 if model.period else 1
        self.validation = model.validation(slice(None))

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

        def score(job: tuple[int, int]) -> None:
            level, first = job
            blocks = slice(first, first + slab)
            starts = self.starts[blocks]
            rows = slice(starts[0], edges[first + starts.size])
            radii = span_radii(model.engine, model.points[rows], ranks[level], n)
            errors, h = self.validation.errors(radii, degree, rows)
            losses = _T_ORDER * np.log1p((errors * self.precision[rows]) ** 2 / _T_ORDER)
            squares[blocks, level] = np.add.reduceat(losses, starts - starts[0])
            h = np.minimum(h, 0.9)
            odds = h / (1 - h) / model.copies[rows]
            leverage[blocks, level] = np.add.reduceat(odds, starts - starts[0])
            report((level + 1) / ranks.size)

        map_threads(score, list(product(range(ranks.size), range(0, self.starts.size, slab))))
        return SpanGrid(degree, ranks, squares, leverage)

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
            *(self._posterior(likelihood, grid.ranks, r) for r in _CHANGE_RATES), strict=True
        )
        odds = np.exp(np.array(evidence) - max(evidence))
        return self._smooth_radii(np.average(posteriors @ np.log(grid.ranks), 0, odds), grid.degree)

    def _posterior(self, likelihood: Floats, ranks: Floats, rate: float) -> tuple[Floats, float]:
        # Each block's distribution over the levels, and the log evidence.
        levels = np.arange(ranks.size)
        moves = _FURTHER ** np.abs(levels[:, None] - levels) * (levels[:, None] != levels)
        moves /= 2 * _FURTHER / (1 - _FURTHER)
        leaving = -np.expm1(-rate * self.sizes[:, None] / ranks)
        posterior = np.empty(likelihood.shape)
        evidence = _CHANGE_RATES[rate]
        for a, b in self.segments:
            laps = [np.tile(part[a:b], (self.laps, 1)) for part in (likelihood, leaving)]
            result = np.empty(laps[0].shape)
            work = np.empty((3, ranks.size))
            evidence += _forward_backward(laps[0], laps[1], moves, work, result) / self.laps
            posterior[a:b] = np.split(result, self.laps)[self.laps // 2]
        return posterior, evidence

    def _smooth_radii(self, log_ranks: Floats, degree: int) -> VaryingRadius:
        # Radii that hold about so many rows in each block.
        knots = self.x[self.middles]
        n = self.x.size
        engine = cast(Any, self.model.engine)
        # Ties can make a radius zero; one that stops short of the next x gives the same fit.
        gaps = np.diff(knots) if knots.size > 1 else np.ones(1)
        least = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])[: knots.size] / 2
        radii = span_radii(engine, knots[:, None], np.exp(log_ranks), n)
        log_radii = np.log(np.where(radii > 0, radii, least))
        for a, b in self.segments:
            places = (self.middles[a:b] + n * np.arange(self.laps)[:, None]).ravel()
            half_widths = np.tile(np.exp(log_ranks[a:b]) / 4, self.laps)
            for _ in range(2):  # Neighbour distances are jagged, and would make the curve so.
                means = _running_mean(np.tile(log_radii[a:b], self.laps), places, half_widths)
                log_radii[a:b] = np.split(means, self.laps)[self.laps // 2]
        min_rows = min(smallest_window(1, degree, self.model.window), n)
        radii = np.maximum(
            np.exp(log_radii), engine.radius_of_distinct(knots[:, None], min_rows - 1)
        )
        spans = np.exp(log_ranks) / n
        if period := self.model.period:
            knots = np.r_[knots[-1] - period, knots, knots[0] + period]
            radii, spans = (np.pad(values, 1, "wrap") for values in (radii, spans))
        return VaryingRadius(knots, radii, spans, min_rows)


def _running_mean(values: Floats, positions: Ints, half_widths: Floats) -> Floats:
    # Symmetric even at the ends, so that a steady trend passes through unchanged.
    half_widths = np.minimum(
        half_widths, np.minimum(positions - positions[0], positions[-1] - positions)
    )
    low = np.searchsorted(positions, positions - half_widths)
    high = np.searchsorted(positions, positions + half_widths, "right")
    sums = np.r_[0, np.cumsum(values - values[0])]
    return values[0] + (sums[high] - sums[low]) / (high - low)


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
