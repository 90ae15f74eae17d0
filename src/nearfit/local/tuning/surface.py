"""The default's candidates with several predictors.

A factor is partly pooled: curves that differ by steady offsets are averaged with curves that differ
in shape, by the evidence for each.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.progress import Report, part_of
from nearfit._runtime.types import Bools
from nearfit._stats.rows import Training
from nearfit._stats.sampling import SMALL_SAMPLE
from nearfit.local.bandwidths import FixedSpan
from nearfit.local.engine.spline import spline_rows
from nearfit.local.families import Link
from nearfit.local.offsets import Offsets, fit_offsets
from nearfit.local.options import Options
from nearfit.local.regression import Regression
from nearfit.local.tuning.candidates import (
    DF_PENALTY,
    Axes,
    Candidate,
    Weighted,
    akaike_share,
    is_negligible,
    mixed,
)
from nearfit.local.tuning.line import tune_line
from nearfit.local.tuning.pilot import (
    engine_order,
    regression_of,
    with_best_bandwidth,
    with_pilot_robustness,
)
from nearfit.local.tuning.relevance import learn_factors, varying_span
from nearfit.local.tuning.splines import suits_a_spline, with_spline

# The deviance that a difference in shape must save. Higher keeps true parallels steadier, and
# misses more weak interactions; the `bands` suite has both.
_INTERACTION = 6.0


class Surface(NamedTuple):
    """What the search found."""

    candidates: list[Weighted]
    offsets: Offsets | None
    scales_df: float  # The degrees of freedom spent on choosing columns and their scales.


def tune_surface(
    rows: Training, options: Options, link: Link | None, axes: Axes, report: Report
) -> Surface:
    """Choose the offsets, each predictor's scale, and the candidates with their weights."""
    is_factor = _factors(rows, options) & (axes.scale > 0)
    has_both = options.normalize and is_factor.any() and axes.scale[~is_factor].any()
    offsets = None
    if has_both and link is None:
        offsets = _offsets(rows, options, Axes(axes.center, axes.scale * ~is_factor), is_factor)
        rows = replace(rows, y=rows.y - offsets.linear.predict(rows.X))
    model = with_pilot_robustness(regression_of(rows, options, axes), options)
    scales_df = 0.0
    if model.points.shape[1] > 1 and options.normalize:
        factors = learn_factors(model, options.degrees(1), part_of(report, 0, 0.5))
        model = model.rescaled(factors)
        used = model.points.shape[1]  # Each also costs its choice (Foster and George 1994).
        scales_df = used * (1 + math.log(factors.size / used))

    def candidates(model: Regression) -> list[Weighted]:
        return _candidates(rows, options, link, model, part_of(report, 0.5, 0.4))

    if not (has_both and model.scale[is_factor].any() and model.scale[~is_factor].any()):
        return Surface(candidates(model), offsets, scales_df)
    parallel = model.rescaled(1.0 * ~is_factor[model.scale > 0])
    share = akaike_share(_score(parallel, options) - _score(model, options) - _INTERACTION)
    both = [
        [] if is_negligible(s) else candidates(m)
        for m, s in ((parallel, 1 - share), (model, share))
    ]
    return Surface(mixed(both[0], both[1], share), offsets, scales_df)


def _factors(rows: Training, options: Options) -> Bools:
    has_two_values = ((rows.X.min(axis=0) == rows.X) | (rows.X.max(axis=0) == rows.X)).all(axis=0)
    return np.asarray(has_two_values | options.is_category)


def _offsets(rows: Training, options: Options, axes: Axes, is_factor: Bools) -> Offsets:
    rows = rows if np.count_nonzero(axes.scale) == 1 else rows.sample(5 * SMALL_SAMPLE)
    pilot = regression_of(rows, options, axes)
    rows = rows.take(engine_order(rows, axes))
    columns = [*rows.X[:, is_factor].T, rows.y]
    offsets = None
    for _ in range(2):  # The second span is chosen without the factors' effects as noise.
        pilot = with_pilot_robustness(pilot, options)
        pilot = with_best_bandwidth(pilot, options)
        residuals = [z - pilot.with_target(z, pilot.weights).fitted for z in columns]
        weighted = replace(rows, weights=rows.weights * pilot.robustness)
        offsets = fit_offsets(weighted, is_factor, np.column_stack(residuals))
        pilot = replace(pilot, y=rows.y - offsets.linear.predict(rows.X))
    assert offsets is not None
    return offsets


def _score(model: Regression, options: Options) -> float:
    model = with_best_bandwidth(model, options)
    errors = model.scored_errors()
    return 2 * model.y.size * math.log(np.linalg.norm(errors) + 1e-300) + DF_PENALTY * model.df


def _candidates(
    rows: Training, options: Options, link: Link | None, model: Regression, report: Report
) -> list[Weighted]:
    if model.points.shape[1] == 1:  # It is tuned as if it were alone.
        is_used = model.scale > 0
        return tune_line(rows, options, link, Axes(model.center * ~is_used, 1.0 * is_used), report)
    model = with_best_bandwidth(model, options, report)
    axes = Axes(model.center, model.scale)
    polynomial = [Weighted(Candidate(varying_span(model), model.degree, axes=axes), 1.0, 1.0)]
    if link is not None or not suits_a_spline(model, options):
        return polynomial
    n, p = model.points.shape
    return with_spline(polynomial, model, FixedSpan((spline_rows(p) + 1.5) / n))
