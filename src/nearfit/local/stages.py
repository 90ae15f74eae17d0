"""The three stages of local regression (Cleveland and Devlin 1988).

`tune` scores candidate smoothers by leave-one-out error, and weights them. `solve` makes an exact
local regression of each, and the predictor is their weighted mean. A given span is the case of one
candidate. docs/local.md describes the method; tuning/line.py is the default along one predictor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.types import Floats
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Prepared, Training, row_order
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit._stats.scaling import moments, trimmed_spread
from nearfit.calibration.calibration import calibrate
from nearfit.local.average import Average, Member
from nearfit.local.bandwidths import FixedSpan
from nearfit.local.classical import ClassicalErrors
from nearfit.local.engine.space import Space
from nearfit.local.engine.terms import MAX_TERMS, term_count
from nearfit.local.errors import (
    AnyErrors,
    LikelihoodErrors,
    LocalErrors,
    residuals_of_readings,
    studentized_residuals,
)
from nearfit.local.extrapolation import SLACK, SoftLimits, long_gaps, noise_share
from nearfit.local.families import Link, choose_family, link_for
from nearfit.local.options import Options
from nearfit.local.pooling import pooled_ties, snap_rounding
from nearfit.local.regression import Regression, located
from nearfit.local.reweighting import with_robustness
from nearfit.local.tuning.candidates import Candidate, Weighted, akaike_weights
from nearfit.local.tuning.line import line_candidates
from nearfit.local.tuning.relevance import learn_factors, varying_span
from nearfit.local.tuning.scoring import converge, dispersions
from nearfit.local.tuning.selection import best_bandwidth, scored_rows


@dataclass(frozen=True)
class Settings:
    """Everything that was chosen. Distances are between points (X - center) * scale."""

    options: Options
    link: Link | None
    center: Floats
    scale: Floats
    candidates: Sequence[Weighted] = ()
    scales_df: float = 0.0  # The degrees of freedom spent on choosing columns and their scales.


def prepare(given: Training, options: Options) -> Prepared:
    """Sort the rows; for the default, also winsorize typos."""
    p = given.X.shape[1]
    degree = options.degrees(p)[0]
    if term_count(p, degree) > MAX_TERMS:
        raise ValueError(
            f"A polynomial of degree {degree} in {p} predictors has "
            f"{term_count(p, degree):,} terms, and the limit is {MAX_TERMS}. "
            "Lower the degree, or use PiecewiseSVR."
        )
    if options.period and p > 1:
        raise ValueError(f"period is for one predictor, and X has {p}.")
    if options.period:
        given = replace(given, X=given.X % options.period % options.period)
    rows = given.take(row_order(given))
    if p == 1:
        rows = replace(rows, X=snap_rounding(rows.X.ravel())[:, None])
    if not options.guesses_family or choose_family(rows) != "gaussian":
        return Prepared(rows)
    sd = moments(rows.X, np.ones(len(rows)))[1]
    y = without_typos((rows.X - rows.X[0]) / np.where(sd > 0, sd, 1), rows.y)
    return Prepared(replace(rows, y=y), winsorized=rows.y[y != rows.y].tolist())


def tune(rows: Training, options: Options, report: Report = silent) -> Settings:
    """Choose the family, the predictors' scales, and the candidates with their weights."""
    family = choose_family(rows) if options.guesses_family else options.family or "gaussian"
    link = None if family == "gaussian" else link_for(family, rows.y)
    settings = Settings(options, link, *_first_axes(rows.X, options))
    if not options.adapts:
        return _with_one(settings, _tune_fixed(rows, settings, report))
    if rows.X.shape[1] > 1:
        settings = _tune_surface(rows, settings, report)
        if settings.candidates:
            return settings
    line = _with_pilot_robustness(_regression(rows, settings), options)
    candidates = line_candidates(line, options.degrees(1), link, report)
    return replace(settings, candidates=akaike_weights(candidates))


def solve(rows: Training, settings: Settings, report: Report = silent) -> Average:
    """Make each candidate's regression, with its robustness passes or its local scoring."""
    options = settings.options
    link = settings.link
    plain = _regression(rows, settings)
    layouts: dict[Any, Regression] = {}  # Candidates with one warp and one set of jumps share sums.
    members: list[Member] = []
    for candidate, weight, band_weight in settings.candidates:
        warp = candidate.warp
        if (key := (warp, candidate.jumps.tobytes())) not in layouts:
            points = plain.points if warp is None else warp(plain.points)
            layouts[key] = replace(plain, points=points, jumps=candidate.jumps)
            if candidate.jumps.size and not layouts[key].is_consistent():
                raise ValueError("These rows leave one side of a jump empty. Tune on them first.")
        fit = layouts[key].with_bandwidth(
            candidate.bandwidth, candidate.degree, candidate.correlation
        )
        fit = with_robustness(fit, options.robust_iter)
        if link is not None:
            scored = converge(
                fit, link, None if candidate.start is None else candidate.start(fit.points)
            )
            known = members[0].regression.dispersions if members else dispersions(fit, link, scored)
            fit = replace(scored.regression, dispersions=known)
        shrinkage = noise_share(fit) if options.adapts and link is None else None
        members.append(Member(fit, warp, weight, band_weight, shrinkage))
    average = Average(members, link, options.solver)
    if not options.adapts or members[0].noise_share == 0:  # An exact fit is never limited.
        return average
    return replace(average, limits=_limits(average, rows))


def calibrate_local(rows: Training, settings: Settings, model: Average) -> AnyErrors:
    """Learn the noise from the leading member's leave-one-out residuals."""
    regression = model.lead.regression
    if model.link is not None:
        is_binary = model.link.is_binomial and np.isin(rows.y, (0, 1)).all()
        return LikelihoodErrors(
            None if is_binary else calibrate(residuals_of_readings(model, rows))
        )
    if settings.options.noise == "constant" and rows.groups is None:
        return ClassicalErrors()
    held_out, weights = studentized_residuals(regression, settings.scales_df)
    noise = calibrate(replace(held_out, residuals=held_out.residuals * np.sqrt(weights)))
    if regression.y.size < len(rows):  # The members saw means, which err less than a reading.
        return LocalErrors(noise, calibrate(residuals_of_readings(model, rows)))
    return LocalErrors(noise, calibrate(held_out) if regression.is_weighted else None)


def _first_axes(X: Floats, options: Options) -> tuple[Floats, Floats]:
    p = X.shape[1]
    if p == 1:
        return np.zeros(1), np.ones(1)
    center = X[len(X) // 2].copy()
    is_constant = (center == X).all(axis=0)
    is_constant[0] &= not is_constant.all()
    return center, ~is_constant / (trimmed_spread(X) if options.normalize else 1.0)


def _points(rows: Training, settings: Settings) -> Training:
    # The rows as an engine takes them: located, and in its order.
    if rows.X.shape[1] == 1:
        return rows
    rows = replace(rows, X=located(rows.X, settings.center, settings.scale))
    return rows.take(row_order(rows) if rows.X.shape[1] == 1 else Space.order(rows.X))


def _regression(rows: Training, settings: Settings) -> Regression:
    rows = _points(rows, settings)
    options = settings.options
    may_pool = options.adapts and options.noise == "auto" and not options.robust_iter
    if may_pool and rows.X.shape[1] == 1 and rows.groups is None:
        rows = pooled_ties(rows)
    given = options.given_bandwidth
    return Regression(
        points=rows.X,
        y=rows.y,
        weights=rows.weights,
        robustness=np.ones(len(rows)),
        center=settings.center,
        scale=settings.scale,
        bandwidth=FixedSpan(1.0) if isinstance(given, type) else given,
        window=options.window_code,
        degree=options.degrees(settings.scale.size)[0],
        jumps=np.empty(0),
        groups=rows.groups,
        period=options.period and float(options.period),
    )


def _with_one(settings: Settings, candidate: Candidate) -> Settings:
    return replace(settings, candidates=[Weighted(candidate, 1.0, 1.0)])


def _with_best_bandwidth(model: Regression, options: Options, report: Report) -> Regression:
    n, p = model.points.shape
    validation = model.validation(slice(None) if p == 1 else scored_rows(n, p))
    best = best_bandwidth(
        validation, options.degrees(p), options.given_bandwidth, report, thrifty=options.adapts
    )
    return model.with_bandwidth(best.bandwidth, best.degree)


def _with_pilot_robustness(model: Regression, options: Options) -> Regression:
    # A first fit finds them, so that they sway no choice.
    if not options.robust_iter:
        return model
    return with_robustness(_with_best_bandwidth(model, options, silent), options.robust_iter)


def _tune_fixed(rows: Training, settings: Settings, report: Report) -> Candidate:
    options = settings.options
    degrees = options.degrees(rows.X.shape[1])
    if len(degrees) == 1 and not isinstance(options.given_bandwidth, type):
        return Candidate(options.given_bandwidth, degrees[0])
    model = _with_pilot_robustness(_regression(rows, settings), options)
    model = _with_best_bandwidth(model, options, report)
    return Candidate(model.bandwidth, model.degree)


def _tune_surface(rows: Training, settings: Settings, report: Report) -> Settings:
    # If only one predictor is left, the settings have no candidate yet: it is tuned as if alone.
    options = settings.options
    model = _with_pilot_robustness(_regression(rows, settings), options)
    if model.points.shape[1] > 1 and options.normalize:
        factors = learn_factors(model, options.degrees(1), part_of(report, 0, 0.5))
        model = model.rescaled(factors)
        used = model.points.shape[1]  # Each also costs its choice (Foster and George 1994).
        settings = replace(
            settings, scale=model.scale, scales_df=used * (1 + math.log(factors.size / used))
        )
    if model.points.shape[1] == 1:
        is_used = model.scale > 0
        return replace(settings, center=model.center * ~is_used, scale=1.0 * is_used)
    model = _with_best_bandwidth(model, options, part_of(report, 0.5, 0.4))
    return _with_one(settings, Candidate(varying_span(model), model.degree))


def _limits(average: Average, rows: Training) -> SoftLimits | None:
    lead = average.lead
    values = rows.y if average.link is None else average.linear(rows.sample(LARGE_SAMPLE).X)
    if np.ptp(values) == 0:
        return None
    gaps = np.empty((0, 4))
    if rows.X.shape[1] == 1 and not lead.regression.period:
        x = np.unique(rows.X)
        before = long_gaps(lead.locate(x[:, None]).ravel())
        ends = np.column_stack([x[before], x[before + 1]])
        heights = average.linear(ends.reshape(-1, 1)).reshape(-1, 2)
        gaps = np.hstack([ends, np.sort(heights.clip(values.min(), values.max()), axis=1)])
    box = np.stack([rows.X.min(axis=0), rows.X.max(axis=0)])
    # A clean peak may lie between two rows, above both. Under noise, some row lies above it.
    slack = SLACK / (1 + (lead.noise_share or 0) / SLACK**2)
    return SoftLimits(float(values.min()), float(values.max()), slack, box, gaps)
