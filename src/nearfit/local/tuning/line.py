"""The default's candidates along one predictor.

Each combines a warp of x or none, a set of jumps, a degree, and a serial correlation of the noise,
with the varying span that suits these. Its score is n log(leave-one-out mean squared error), plus
penalties that act as minus twice a log prior.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats
from nearfit._stats import serial
from nearfit._stats.rows import Training
from nearfit._stats.sampling import MIN_SAMPLE, SMALL_SAMPLE, sample_rows
from nearfit._stats.ties import Series, merge_ties
from nearfit._stats.warping import Warp, evening_warp
from nearfit.local.bandwidths import VaryingRadius
from nearfit.local.engine.spline import spline_rows
from nearfit.local.families import Link
from nearfit.local.options import Options
from nearfit.local.regression import Regression
from nearfit.local.tuning.adaptive import SpanGrid, SpanSearch
from nearfit.local.tuning.candidates import DF_PENALTY, Axes, Candidate, Weighted, akaike_weights
from nearfit.local.tuning.jumps import find_jumps, strongest_step
from nearfit.local.tuning.noise import rough_noise
from nearfit.local.tuning.pilot import regression_of, with_pilot_robustness
from nearfit.local.tuning.scoring import likelihood_candidates
from nearfit.local.tuning.splines import suits_a_spline, with_spline

_MANY_ROWS = 5000  # With more, the evidence is seldom close, and fewer candidates are tried.
_CORRELATIONS = np.array([0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9])
# Penalties, set in the `curves` suite. A higher one gives a plainer curve.
_MEMORY = 9.0  # For each row that the noise remembers, rho / (1 - rho).
_OVERLAP = 30.0  # For correlated noise under a curve that is nearly as quick as it is.
_UNEVEN = 2.0  # For each e-fold change of the span, which was chosen on the same errors.
_JUMP = 3.5  # For a jump, times the logarithm of the places that it could be at.
_CORNERS = 20.0  # For lines through the means of a few settings, where a parabola is rounder.
_STRAIGHT = 15.0  # For leaving x unwarped, times how much more uneven it then is.


def tune_line(
    rows: Training, options: Options, link: Link | None, axes: Axes, report: Report
) -> list[Weighted]:
    """Return the weighted candidates along the one predictor that the axes use."""
    line = with_pilot_robustness(regression_of(rows, options, axes, pools=True), options)
    noise = np.ones(line.y.size)
    if link is None and line.y.size < min(MIN_SAMPLE, len(rows) / 2):
        # So few means cannot show how the noise varies, but their replicates can.
        readings = regression_of(rows, options, axes)
        noise = np.interp(line.points[:, 0], readings.points[:, 0], _noise(readings))
        noise /= np.median(noise)
        noise *= _noise(replace(line, weights=line.weights / noise**2))
    elif link is None:
        noise = _noise(line)
    candidates = _line_candidates(line, noise, options.degrees(1), link, report)
    polynomials = akaike_weights([replace(candidate, axes=axes) for candidate in candidates])
    lead = polynomials[0].candidate
    points = line.points if lead.warp is None else lead.warp(line.points)
    line = replace(
        line, points=points, jumps=lead.jumps, bandwidth=lead.bandwidth, degree=lead.degree
    )
    if link is not None or lead.correlation or not suits_a_spline(line, options):
        return polynomials
    windows = SpanSearch(line, np.ones(line.y.size)).even_span(spline_rows(1), 1)
    return with_spline(polynomials, line, windows, lead.warp)


def _line_candidates(
    rows: Regression, noise: Floats, degrees: list[int], link: Link | None, report: Report
) -> list[Candidate]:
    penalties = _warps_to_try(rows, noise, degrees, link)
    candidates = []
    for i, (warp, penalty) in enumerate(penalties.items()):
        warped = rows if warp is None else replace(rows, points=warp(rows.points))
        if link is None:
            part = part_of(report, i / len(penalties), 1 / len(penalties))
            scored = list(_gaussian_candidates(warped, degrees, noise, part))
        else:
            search = SpanSearch(warped, noise)
            scored = likelihood_candidates(
                warped, link, {d: search.widest_first(d) for d in degrees}
            )
        for candidate in scored:
            # The penalty for not warping grows with df: only a simple curve holds between such x.
            score = candidate.score + penalty * np.clip(candidate.df - 2, 1, 4)
            candidates.append(replace(candidate, warp=warp, score=score))
    return candidates


def _warps_to_try(
    rows: Regression, noise: Floats, degrees: list[int], link: Link | None
) -> dict[Warp | None, float]:
    # Each with its penalty. With many rows, a sample chooses one.
    n = rows.y.size
    if rows.period or (evening := evening_warp(rows.points.ravel())) is None:
        return {None: 0.0}
    warp, gain = evening
    if n <= _MANY_ROWS:
        return {None: _STRAIGHT * gain, warp: 0.0}
    sample = sample_rows(n, SMALL_SAMPLE)
    candidates = _line_candidates(rows.take(sample), noise[sample], degrees, link, silent)
    return {None if min(candidates, key=lambda c: c.score).warp is None else warp: 0.0}


def _noise(rows: Regression) -> Floats:
    x = rows.points.ravel()
    weights = rows.weights * rows.robustness
    present = weights > 0
    noise = rough_noise(x[present], rows.y[present], weights[present] / weights.mean())
    return noise if present.all() else np.interp(x, x[present], noise)


def _gaussian_candidates(
    rows: Regression, degrees: list[int], noise: Floats, report: Report
) -> Iterator[Candidate]:
    precisions = rows.weights * rows.robustness * (noise.min() / noise) ** 2
    present = precisions > 0
    series = merge_ties(rows.points[present, 0], rows.y[present], precisions[present])
    correlations = [0.0]
    jump_sets = [rows.jumps]
    # With groups, the edge of one would pass for a jump, and its course for correlated noise.
    if rows.groups is None and not rows.period:
        estimate = serial.correlation_from_differences(*series)
        correlations = _correlations_to_try(series.x.size, estimate)
        jump_sets = _jumps_to_try(series, float(serial.inflation(estimate)))
    count = len(jump_sets) * len(degrees)
    for i, jumps in enumerate(jump_sets):
        search = SpanSearch(replace(rows, jumps=jumps), noise)
        penalty = (jumps.size - jump_sets[0].size) * _JUMP * math.log(series.x.size)
        for j, degree in enumerate(degrees):
            grid = search.score_grid(
                degree, part_of(report, (i * len(degrees) + j) / count, 1 / count)
            )
            for candidate in _spans_for_each(correlations, search, grid):
                yield replace(candidate, score=candidate.score + penalty)


def _correlations_to_try(n: int, estimate: float) -> list[float]:
    if n <= _MANY_ROWS:
        return _CORRELATIONS.tolist() if n >= serial.MIN_SERIES else [0.0]
    near = np.clip(estimate + np.array([-1, -0.4, -0.1, 0, 0.05]), 0, _CORRELATIONS[-1])
    return np.unique(near).tolist() if estimate > 0.05 else [0.0]


def _jumps_to_try(series: Series, inflation: float) -> list[Floats]:
    likely = find_jumps(*series, inflation)
    if series.x.size > _MANY_ROWS:
        return [likely]
    likely = likely if likely.size else strongest_step(*series)
    return [likely[:0], likely] if likely.size else [likely]


def _spans_for_each(
    correlations: list[float], search: SpanSearch, grid: SpanGrid
) -> list[Candidate]:
    def scored(rho: float) -> Candidate:
        return _scored(search, search.varying_span(grid, rho), grid.degree, rho)

    return map_threads(scored, correlations[::-1])


def _scored(search: SpanSearch, bandwidth: VaryingRadius, degree: int, rho: float) -> Candidate:
    model = search.model
    radii = bandwidth.radii(model.engine, model.points, model.y.size)
    errors, leverage = search.validation.errors(radii, degree)
    errors = errors * search.precision
    leverage = np.minimum(leverage, 1)
    penalty = _UNEVEN * np.abs(np.diff(np.log(bandwidth.knot_spans))).sum()
    if rho:  # This candidate also predicts a row from its neighbours' residuals.
        residuals = errors * (1 - leverage)
        penalty += serial.cycle_evidence(serial.autocorrelations(search.x, residuals), errors.size)
        errors = serial.interpolation_errors(errors, leverage, rho)
        # The search leans to a low correlation; the score and the band allow for all that is left.
        rho = min(max(rho, serial.lag_correlation(residuals)), 1 - 1 / errors.size)
    shares = 1 / model.copies
    count = float(shares @ (search.precision > 0))
    df = float(leverage @ shares)
    # Curve and noise can be told apart only while df is well under the effective number of rows.
    # Beyond that, wiggles of every length are alike, and are taken as the curve's.
    spent = df * float(serial.inflation(rho))
    penalty += _MEMORY * rho / (1 - rho) + _OVERLAP * (spent - df) * (spent / count) ** 3
    if degree == 1:
        penalty += _CORNERS * (df / (1 + np.count_nonzero(np.diff(search.x)))) ** 4
    score = (
        count * math.log(max(float(errors**2 @ shares) / count, 1e-12)) + penalty + DF_PENALTY * df
    )
    correlation = round(min(rho, serial.HIGHEST_CORRELATION), 2)
    return Candidate(bandwidth, degree, model.jumps, correlation, df=df, score=score)
