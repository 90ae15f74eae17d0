"""A span that varies along one predictor.

Every span on a geometric ladder is fitted, and scored at each row by its leave-one-out error.
The span is then a hidden Markov chain along x, which changes rung about once a window, and
whose likelihood is those scores. Its posterior mean is narrow where narrow fits do clearly
better, wide elsewhere, and smooth.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from nearfit._jit import kernel
from nearfit._progress import Report, part_of
from nearfit._threads import map_threads
from nearfit._typing import Floats, Ints
from nearfit.local.extent import VaryingRadius, span_radii
from nearfit.local.regression import Regression
from nearfit.local.tuning.jumps import find_jumps, merge_ties
from nearfit.local.tuning.noise import rough_noise
from nearfit.local.tuning.selection import WIDEST_SPAN, fewest_rows
from nearfit.uncertainty import serial

_RUNG = 1.4
_MOST_BLOCKS = 1 << 14  # The chain steps from one block of rows to the next.
_SLAB_ROWS = 1 << 16  # Scored at a time, so that their arrays stay in cache.
# Expected changes of rung while a window passes, and the log prior of each: an even curve, or not.
_CHANGES = {0.01: 0.0, 0.5: -1.0}
_FURTHER = 0.4  # The odds of a change going one rung further.
# Leave-one-out error charges 2 for a degree of freedom. Choosing locally spends a little more.
_SURCHARGE = 1.0
_TEMPERATURE = 1.3  # The scores rest on a rough noise level, so they count for a little less.
_STRONG = 0.6  # Of the serial correlation.
_PER_DEGREE = 2.5  # Log prior: where the scores cannot tell, a quadratic draws the calmer curve.


@dataclass(frozen=True)
class _Ladder:
    """Sums over blocks, (blocks, rungs), for one degree."""

    degree: int
    ranks: Floats
    squares: Floats  # Of the leave-one-out errors over the rough noise.
    leverage: Floats  # h / (1 - h)


class _Search:
    def __init__(self, model: Regression) -> None:
        self.model, self.x = model, model.points.ravel()
        weights = model.weights * model.robustness
        self.weights, present = weights / weights.mean(), weights > 0
        self.series = merge_ties(self.x[present], model.y[present], self.weights[present])
        noise = rough_noise(self.x[present], model.y[present], self.weights[present])
        self.noise = noise if present.all() else np.interp(self.x, self.x[present], noise)

    def break_at_jumps(self, rho: float) -> None:
        x, n = self.x, self.x.size
        jumps = self.model.jumps
        if self.model.groups is None:  # The edge of a group would pass for a jump.
            jumps = find_jumps(*self.series, float(serial.inflation(rho)))
        self.model = replace(self.model, jumps=jumps)
        firsts = np.flatnonzero(np.r_[True, x[1:] != x[:-1]])
        breaks = np.searchsorted(x, jumps)
        self.starts = np.union1d(firsts[:: -(-firsts.size // _MOST_BLOCKS)], breaks)
        self.sizes = np.diff(self.starts, append=n)
        self.middles = self.starts + self.sizes // 2
        self.stretches = np.r_[0, np.searchsorted(self.starts, breaks), self.starts.size]
        self.validation = self.model.validation(slice(None))

    def climb(self, degree: int, report: Report) -> _Ladder:
        model, n = self.model, self.x.size
        narrowest = max(fewest_rows(1, degree, model.window), n / _MOST_BLOCKS / 2)
        count = max(math.ceil(math.log(WIDEST_SPAN * n / narrowest, _RUNG)), 1)
        ranks = WIDEST_SPAN * n / _RUNG ** np.arange(count)[::-1]
        squares, leverage = np.empty((2, self.starts.size, count))
        precision = np.sqrt(self.weights) / self.noise
        edges = np.append(self.starts, n)
        slab = max(self.starts.size * _SLAB_ROWS // n, 1)  # In blocks.

        def score(job: tuple[int, int]) -> None:
            rung, blocks = job[0], slice(job[1], job[1] + slab)
            starts = self.starts[blocks]
            rows = slice(starts[0], edges[job[1] + starts.size])
            radii = span_radii(model.engine, model.points[rows], ranks[rung], n)
            errors, own = self.validation.errors(radii, degree, rows)
            squares[blocks, rung] = np.add.reduceat(
                (errors * precision[rows]) ** 2, starts - starts[0]
            )
            own = np.minimum(own, 0.9)
            odds = own / (1 - own) / model.copies[rows]
            leverage[blocks, rung] = np.add.reduceat(odds, starts - starts[0])
            report((rung + 1) / count)

        map_threads(score, list(product(range(count), range(0, self.starts.size, slab))))
        return _Ladder(degree, ranks, squares, leverage)

    def posterior(self, ladder: _Ladder, rho: float, changes: float) -> tuple[Floats, float]:
        """Return each block's distribution over the rungs, and the log evidence."""
        # Correlated neighbours tell on a row that is left out. On average that lowers its squared
        # error by 2 sigma^2 sum_j l_ij rho^|i - j|, which is put back.
        mean_leverage = ladder.leverage / self.sizes[:, None] + 1e-12
        shared = ladder.leverage * serial.inflation(rho, 2 + 2 / mean_leverage)
        losses = ladder.squares * serial.chord_variance(rho) + 2 * (shared - ladder.leverage)
        losses += _SURCHARGE * shared
        losses /= 2 * _TEMPERATURE * serial.inflation(rho)
        least = losses.min(axis=1, keepdims=True)
        likelihood = np.exp(-np.minimum(losses - least, 200))
        rungs = np.arange(ladder.ranks.size)
        moves = _FURTHER ** np.abs(rungs[:, None] - rungs) * (rungs[:, None] != rungs)
        moves /= 2 * _FURTHER / (1 - _FURTHER)
        leaving = -np.expm1(-changes * self.sizes[:, None] / ladder.ranks)
        result, evidence = np.empty(likelihood.shape), -float(least.sum())
        for a, b in zip(self.stretches[:-1], self.stretches[1:], strict=True):
            work = np.empty((3, rungs.size))
            evidence += _forward_backward(likelihood[a:b], leaving[a:b], moves, work, result[a:b])
        return result, evidence + _CHANGES[changes] + _PER_DEGREE * ladder.degree

    def best(self, ladders: list[_Ladder], rho: float) -> Regression:
        """Return the model with the likeliest degree and its posterior mean radius."""
        found = ((*self.posterior(one, rho, rate), one) for one in ladders for rate in _CHANGES)
        shares, _, ladder = max(found, key=lambda fit: round(fit[1], 6))
        knots = self.x[self.middles]
        log_ranks = shares @ np.log(ladder.ranks)
        # Ties can make a radius zero; one that stops short of the next x gives the same fit.
        gaps = np.diff(knots) if knots.size > 1 else np.ones(1)
        least = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])[: knots.size] / 2
        radii = span_radii(self.model.engine, knots[:, None], np.exp(log_ranks), self.x.size)
        log_radii = np.log(np.where(radii > 0, radii, least))
        for a, b in zip(self.stretches[:-1], self.stretches[1:], strict=True):
            for _ in range(2):  # Neighbour distances are jagged, and would make the curve so.
                log_radii[a:b] = _running_mean(
                    log_radii[a:b], self.middles[a:b], np.exp(log_ranks[a:b]) / 4
                )
        spans = np.exp(log_ranks) / self.x.size
        fewest = min(fewest_rows(1, ladder.degree, self.model.window), self.x.size)
        engine: Any = self.model.engine
        radii = np.maximum(np.exp(log_radii), engine.reach_of_distinct(knots[:, None], fewest - 1))
        extent = VaryingRadius(knots, radii, spans, fewest)
        return replace(self.model, extent=extent, degree=ladder.degree, correlation=rho)

    def residuals(self, model: Regression) -> tuple[Floats, float]:
        """Return the standardised residuals at each distinct x, and the mean leverage."""
        fits, present = model.at_rows(model.smoother), self.weights > 0
        standard = (model.y - fits.values) / self.noise
        _, residuals, masses = merge_ties(self.x[present], standard[present], self.weights[present])
        leverage = float((model.weights * model.robustness) @ fits.influence) / residuals.size
        return residuals * np.sqrt(masses), leverage


def adapt_along_line(model: Regression, degrees: list[int], report: Report) -> Regression:
    """Return the model with its jumps, varying radius, degree and serial correlation."""
    search = _Search(model)
    rho = serial.correlation_from_differences(*search.series) if model.groups is None else 0.0
    search.break_at_jumps(rho)
    ladders = [
        search.climb(degree, part_of(report, i / len(degrees), 1 / len(degrees)))
        for i, degree in enumerate(degrees)
    ]
    return _settle_correlation(search, ladders, rho)


def _settle_correlation(search: _Search, ladders: list[_Ladder], rho: float) -> Regression:
    # The fit and rho depend on each other, and the first guess of rho was made without a fit.
    model = search.best(ladders, rho)
    for _ in range(2):
        if rho > 0:
            rho = serial.confirmed_correlation(rho, *search.residuals(model))
            model = search.best(ladders, rho)
    if rho > _STRONG:  # Signal that a fit leaves out confirms too high a rho, so try lower ones.
        rivals = [model, *(search.best(ladders, rho - step) for step in (0.1, 0.2))]
        model = min(rivals, key=lambda rival: serial.whitened_score(*search.residuals(rival)))
    # A quick cycle in the signal also passes for correlated noise, until the residuals show it.
    while model.correlation and serial.has_cycles(search.residuals(model)[0], model.correlation):
        model = search.best(ladders, max(model.correlation - 0.3, 0.0))
    return model


def _running_mean(values: Floats, positions: Ints, reach: Floats) -> Floats:
    # Symmetric even at the ends, so that a steady trend passes through unchanged.
    reach = np.minimum(reach, np.minimum(positions - positions[0], positions[-1] - positions))
    low = np.searchsorted(positions, positions - reach)
    high = np.searchsorted(positions, positions + reach, "right")
    sums = np.r_[0, np.cumsum(values - values[0])]
    return values[0] + (sums[high] - sums[low]) / (high - low)


@kernel
def _forward_backward(
    likelihood: Floats, leaving: Floats, moves: Floats, work: Floats, result: Floats
) -> float:
    # From rung r the chain goes to s with probability leaving[r] moves[r, s], and otherwise stays.
    # The forward and backward passes then share one step, since `moves` is symmetric.
    blocks, rungs = likelihood.shape
    message, mixed, outflow = work[0], work[1], work[2]
    evidence = 0.0
    for r in range(rungs):
        outflow[r] = 0.0
        for s in range(rungs):
            outflow[r] += moves[r, s]
    for backward in range(2):
        for r in range(rungs):
            message[r] = 1 / rungs
        for step in range(blocks):
            block = blocks - 1 - step if backward else step
            norm = joint = 0.0
            for r in range(rungs):
                weighted = message[r] * likelihood[block, r]
                result[block, r] = result[block, r] * message[r] if backward else weighted
                message[r] = weighted
                norm, joint = norm + weighted, joint + result[block, r]
            evidence += 0.0 if backward else math.log(norm)
            chance = leaving[max(block - backward, 0)]
            for r in range(rungs):
                result[block, r] /= joint
                message[r] /= norm
                mixed[r] = message[r] * (1.0 if backward else chance[r])
            for r in range(rungs):
                inflow = 0.0
                for s in range(rungs):
                    inflow += moves[r, s] * mixed[s]
                message[r] *= 1 - chance[r] * outflow[r]
                message[r] += inflow * (chance[r] if backward else 1.0)
    return evidence
