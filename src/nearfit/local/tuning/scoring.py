"""Local likelihood by local scoring (Hastie and Tibshirani 1986), in time linear in the rows.

Each step smooths the working response eta + (y - mean) / V(mean) with the weights w V(mean).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from nearfit._runtime.types import Floats
from nearfit._stats.curves import Curve
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit.local.bandwidths import Bandwidth
from nearfit.local.families import Link
from nearfit.local.regression import Regression
from nearfit.local.tuning.candidates import DF_PENALTY, Candidate

_MAX_STEPS = 30  # Bounds the time where outcomes separate.
_LONGEST_STEP = 2.0  # On the scale of the link: longer steps overshoot where outcomes separate.
_SETTLED = 0.01  # A change of 1% in the odds or the mean.
# The search ends once a narrower span scores this much worse than the best, and so would get a
# twentieth of its weight. Higher costs more fits.
_PATIENCE = 12.0


@dataclass(frozen=True)
class Scored:
    """A regression on its converged working response."""

    regression: Regression
    linear: Floats  # At the rows.
    leverage: Floats


def converge(rows: Regression, link: Link, start: Floats | None = None) -> Scored:
    """Fit `rows`, whose y are on the scale of the mean, with their bandwidth and degree."""
    y = link.inward(rows.y)
    weights = rows.weights * rows.robustness
    linear = np.full(y.size, link(np.average(y, weights=weights))) if start is None else start
    for step in range(_MAX_STEPS):
        mean = link.mean(linear)
        linear = link(mean)
        variance = link.variance(mean)
        working = rows.with_target(linear + (y - mean) / variance, rows.weights * variance)
        fits = working.at_rows(working.smoother)
        change = link(link.mean(fits.values)) - linear
        if np.abs(change).max() < _SETTLED:
            break
        # Later steps are shorter, which ends the see-saw that separated outcomes can start.
        linear = linear + np.clip(change, -_LONGEST_STEP, _LONGEST_STEP) / (1 + (step > 10))
    return Scored(working, linear + change, weights * variance * fits.influence)


def dispersions(rows: Regression, link: Link, fit: Scored) -> Floats:
    """Return each row's variance over V(mean) / weight: a constant, plus a share of the mean."""
    mean = link.mean(fit.linear)
    if link.is_binomial and np.isin(rows.y, (0, 1)).all():
        return np.full(mean.size, rows.weights.mean())
    variance = link.variance(mean)
    squares = rows.weights * (link.inward(rows.y) - mean) ** 2 / np.maximum(1 - fit.leverage, 0.2)
    level = max(float(squares.sum() / variance.sum()), 1e-300)
    if link.is_binomial:
        return np.full(mean.size, level)
    size = mean / mean.mean()
    terms = np.column_stack([np.ones(mean.size), mean / mean.mean()])
    sizes = np.array([1.0, 0.0])
    for _ in range(3):  # Least squares, weighted by the variance of a square of small counts.
        scale = np.sqrt(size / (1 + size)) / (terms @ sizes)
        sizes = nnls(terms * scale[:, None], squares / variance / level * scale)[0] + [1e-3, 0]
    return level * (terms @ sizes)


def likelihood_candidates(
    rows: Regression, link: Link, grids: dict[int, Iterable[Bandwidth]]
) -> list[Candidate]:
    """Fit each degree's bandwidths from the widest on, and score them by leave-one-out deviance."""
    y = link.inward(rows.y)
    knots = sample_rows(y.size, SMALL_SAMPLE)
    candidates: list[Candidate] = []
    deviances: list[Floats] = []
    dispersion = np.ones(y.size)  # That of the best fit so far.

    def score(i: int) -> float:
        return float(deviances[i] @ (1 / dispersion) + DF_PENALTY * candidates[i].df)

    for degree, bandwidths in grids.items():
        first = len(candidates)
        linear = None
        for bandwidth in bandwidths:
            fit = converge(rows.with_bandwidth(bandwidth, degree), link, linear)
            linear = fit.linear
            start = Curve(0, rows.points[knots, 0], linear[knots])
            candidates.append(
                Candidate(bandwidth, degree, start=start, df=float(fit.leverage.sum()))
            )
            deviances.append(rows.weights * link.deviance(y, link.mean(_held_out(fit))))
            if len(candidates) == 1 or score(-1) < min(map(score, range(len(candidates) - 1))):
                dispersion = dispersions(rows, link, fit)
            lowest = min(map(score, range(first, len(candidates))))
            if score(-1) > lowest + _PATIENCE + 0.02 * min(y.size, SMALL_SAMPLE):
                break
    return [replace(candidate, score=score(i)) for i, candidate in enumerate(candidates)]


def _held_out(fit: Scored) -> Floats:
    # The linear predictor at each row, one step after that row or its fold is left out.
    working = fit.regression
    if working.groups is None:
        residuals = (working.y - fit.linear) / np.maximum(1 - fit.leverage, 1e-3)
    else:
        validation = working.validation(slice(None))
        residuals, _ = validation.errors(working.row_radii, working.degree, capped=False)
    change = working.y - residuals - fit.linear
    return fit.linear + np.clip(change, -2 * _LONGEST_STEP, 2 * _LONGEST_STEP)
