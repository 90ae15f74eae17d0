"""Local likelihood by local scoring (Hastie and Tibshirani 1986), in time linear in the rows.

Each step smooths the working response eta + (y - mean) / V(mean) with the weights w V(mean).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from nearfit._runtime.types import Floats
from nearfit.local.extent import Extent
from nearfit.local.families import Link
from nearfit.local.regression import Regression
from nearfit.local.tuning.rivals import SURCHARGE, Rival

_MAX_STEPS = 30
_LONGEST_STEP = 2.0
_SETTLED = 0.01
_PATIENCE = 12.0  # The search ends once a narrower span scores this much worse than the best.


@dataclass(frozen=True)
class Scored:
    """A regression on its converged working response."""

    regression: Regression
    linear: Floats  # At the rows.
    leverage: Floats


def converge(rows: Regression, link: Link, start: Floats | None = None) -> Scored:
    """Fit `rows`, whose y are on the scale of the mean, with their extent and degree."""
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


def likelihood_rivals(
    rows: Regression, link: Link, ladders: dict[int, Iterable[Extent]]
) -> list[Rival]:
    """Fit each degree's extents from the widest on, and score them by leave-one-out deviance."""
    y = link.inward(rows.y)
    fits = list[Scored]()
    losses = list[Floats]()
    scale = np.ones(y.size)

    def score(i: int) -> float:
        return float(losses[i] @ (1 / scale) + SURCHARGE * fits[i].leverage.sum())

    for degree, extents in ladders.items():
        first = len(fits)
        start = None
        for extent in extents:
            fit = converge(rows.with_extent(extent, degree), link, start)
            working = fit.regression
            start = fit.linear
            if rows.groups is None:
                errors = (working.y - fit.linear) / np.maximum(1 - fit.leverage, 1e-3)
            else:
                errors, _ = working.validation(slice(None)).errors(
                    working.row_radii, degree, capped=False
                )
            moved = np.clip(working.y - errors - fit.linear, -2 * _LONGEST_STEP, 2 * _LONGEST_STEP)
            fits.append(fit)
            losses.append(rows.weights * link.deviance(y, link.mean(fit.linear + moved)))
            if len(fits) == 1 or score(-1) < min(map(score, range(len(fits) - 1))):
                scale = dispersions(rows, link, fit)
            lowest = min(map(score, range(first, len(fits))))
            if score(-1) > lowest + _PATIENCE + 0.02 * min(y.size, 2000):
                break
    return [
        Rival(replace(fit.regression, dispersions=scale), score(i)) for i, fit in enumerate(fits)
    ]
