"""The default's rivals along one predictor: degrees, warps, jumps and serial correlations."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.types import Floats
from nearfit._stats import serial
from nearfit._stats.sampling import sample_rows
from nearfit._stats.warping import Warp, log_warp
from nearfit.local.extent import Extent
from nearfit.local.families import Link
from nearfit.local.regression import Regression
from nearfit.local.tuning.adaptive import Search
from nearfit.local.tuning.jumps import find_jumps, merge_ties, strongest_step
from nearfit.local.tuning.noise import rough_noise
from nearfit.local.tuning.rivals import SURCHARGE, Rival
from nearfit.local.tuning.scoring import likelihood_rivals

_MANY_ROWS = 5000  # With more, the evidence is seldom close, and fewer rivals are tried.
_CORRELATIONS = np.array([0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9])
_CORRELATED = 9.0  # The price, in the score, of each row that the noise remembers.
_WANDERING = 1.0  # It rises where even the highest correlation is too low: a walk is not noise.
_UNEVEN = 2.0  # That of each e-fold change of the span, which was chosen on the same errors.
_JUMP = 3.5  # That of a jump, times the logarithm of the places that it could be at.
_CORNERS = 20.0
_STRAIGHT = 15.0  # That of leaving x unwarped, times how much more uneven it then is.
_CERTAIN = 2.5  # A jump with this many times the least evidence needs no rival.


def line_rivals(
    rows: Regression, degrees: list[int], link: Link | None, report: Report
) -> list[Rival]:
    """Fit and score every reading worth trying."""
    x = rows.points.ravel()
    noise = None
    found = None if rows.period else log_warp(x)
    prices: list[tuple[Warp | None, float]] = [(None, 0.0)]
    if found is not None:
        prices = [(None, _STRAIGHT * found[1]), (found[0], 0.0)]
        if x.size > _MANY_ROWS:
            few = rows.take(sample_rows(x.size, _MANY_ROWS // 2))
            best = min(line_rivals(few, degrees, link, silent), key=lambda rival: rival.score)
            prices = [prices[best.warp is not None]]
    rivals = []
    for i, (warp, price) in enumerate(prices):
        own = rows if warp is None else replace(rows, points=warp(rows.points))
        if link is None:
            noise = _noise(rows) if noise is None else noise
            part = part_of(report, i / len(prices), 1 / len(prices))
            found_here = list(_gaussian_rivals(own, degrees, noise, part))
        else:
            search = Search(own, np.ones(x.size))
            found_here = likelihood_rivals(
                own, link, {d: _widest_first(search, d) for d in degrees}
            )
        for rival in found_here:  # Only a simple curve may be trusted between such uneven x.
            extra = price and price * max(min(rival.regression.freedom, 6) - 2, 1)
            rivals.append(Rival(rival.regression, rival.score + extra, warp))
    return rivals


def _widest_first(search: Search, degree: int) -> Iterator[Extent]:
    for rank in search.ranks(degree)[::-1]:
        yield search.extent(np.full(search.starts.size, math.log(rank)), degree)


def _noise(rows: Regression) -> Floats:
    x = rows.points.ravel()
    weights = rows.weights * rows.robustness
    present = weights > 0
    noise = rough_noise(x[present], rows.y[present], weights[present] / weights.mean())
    return noise if present.all() else np.interp(x, x[present], noise)


def _gaussian_rivals(
    rows: Regression, degrees: list[int], noise: Floats, report: Report
) -> Iterator[Rival]:
    x = rows.points.ravel()
    weights = rows.weights * rows.robustness
    present = weights > 0
    series = merge_ties(
        x[present], rows.y[present], (weights * (noise.min() / noise) ** 2)[present]
    )
    # With groups, the edge of one would pass for a jump, and its course for correlated noise.
    is_series = rows.groups is None and not rows.period
    guess = serial.correlation_from_differences(*series) if is_series else 0.0
    correlations = _CORRELATIONS[: None if is_series and series[0].size >= serial.MIN_ROWS else 1]
    if series[0].size > _MANY_ROWS:
        correlations = np.unique(
            np.clip(guess + np.array([-1, -0.4, -0.1, 0, 0.05]), 0, _CORRELATIONS[-1])
        )
        correlations = correlations[: None if guess > 0.05 else 1]
    choices = _jump_choices(series, float(serial.inflation(guess))) if is_series else [rows.jumps]
    for i, jumps in enumerate(choices):
        search = Search(replace(rows, jumps=jumps), noise)
        price = (jumps.size - choices[0].size) * _JUMP * math.log(series[0].size)
        for j, degree in enumerate(degrees):
            count = len(choices) * len(degrees)
            ladder = search.climb(
                degree, part_of(report, (i * len(degrees) + j) / count, 1 / count)
            )
            price_of_memory = _CORRELATED
            for rho in correlations[::-1].tolist():
                varying, even = search.log_ranks(ladder, rho)
                is_close = x.size <= _MANY_ROWS and np.abs(varying - even).max() > 0.2
                for log_ranks in [varying, even][: 1 + is_close]:
                    fit = search.model.with_extent(search.extent(log_ranks, degree), degree)
                    fit.correlation = rho
                    score, seen = _score(search, fit)
                    if rho == correlations[-1] and log_ranks is varying:
                        price_of_memory += _WANDERING * x.size * max(seen - _CORRELATIONS[-1], 0)
                    # The choice leans to a low correlation; the band allows for all that is left.
                    fit.correlation = round(min(max(rho, seen), serial.HIGHEST), 2)
                    score += _UNEVEN * np.abs(np.diff(log_ranks)).sum()
                    yield Rival(fit, score + price + price_of_memory * rho / (1 - rho))


def _jump_choices(series: tuple[Floats, Floats, Floats], inflation: float) -> list[Floats]:
    likely = find_jumps(*series, inflation)
    if series[0].size > _MANY_ROWS:
        return [likely]
    certain = find_jumps(*series, inflation, _CERTAIN) if likely.size else likely
    likely = likely if likely.size else strongest_step(*series)
    return [certain, likely] if likely.size > certain.size else [likely]


def _score(search: Search, fit: Regression) -> tuple[float, float]:
    # Also returns the residuals' serial correlation, if the fit allows for any.
    errors, leverage = search.validation.errors(fit.row_radii, fit.degree)
    errors = errors * search.precision
    leverage = np.minimum(leverage, 1)
    price = 0.0
    seen = 0.0
    if fit.correlation:  # This reading also predicts a row from its neighbours' residuals.
        r = serial.autocorrelations(search.x, errors * (1 - leverage))
        price = serial.cycle_evidence(r, errors.size)
        seen = float(r[1])
        errors = serial.interpolation_errors(errors, leverage, fit.correlation)
    count = float(np.sum((search.precision > 0) / fit.copies))
    freedom = float(leverage @ (1 / fit.copies))
    # Where both pass through the means of a few settings, a parabola is rounder between them.
    distinct = 1 + np.count_nonzero(np.diff(search.x))
    price += _CORNERS * (freedom / distinct) ** 4 * (fit.degree == 1)
    variance = max(float(errors**2 @ (1 / fit.copies)) / count, 1e-12)
    return count * math.log(variance) + price + SURCHARGE * freedom, seen
