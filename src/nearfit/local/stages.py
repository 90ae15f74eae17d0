"""The three stages of local regression (Cleveland and Devlin 1988).

`tune` scores candidate smoothers by leave-one-out error, and weights them. `solve` makes an exact
local regression of each, and the predictor is their weighted mean. A given span is the case of one
candidate. docs/local.md describes the method; the default's search is tuning/line.py or surface.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Prepared, Training, row_order
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit._stats.scaling import moments
from nearfit.calibration.calibration import calibrate
from nearfit.local.average import Average, Member
from nearfit.local.bandwidths import VaryingRadius
from nearfit.local.classical import ClassicalErrors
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
from nearfit.local.monotone import DIRECTIONS, monotone_curve
from nearfit.local.offsets import Offsets
from nearfit.local.options import Options
from nearfit.local.pooling import BINS, is_noise_within_bins, pooled_ties, snap_rounding
from nearfit.local.regression import Regression
from nearfit.local.reweighting import with_robustness
from nearfit.local.tuning.candidates import Axes, Candidate, Weighted
from nearfit.local.tuning.line import tune_line
from nearfit.local.tuning.pilot import (
    engine_order,
    first_axes,
    regression_of,
    with_best_bandwidth,
    with_pilot_robustness,
)
from nearfit.local.tuning.scoring import converge, dispersions
from nearfit.local.tuning.surface import tune_surface

_MIN_BINS = 30  # In a window. The bins' bias is then a thousandth of the window's own.


@dataclass(frozen=True)
class Settings:
    """Everything that was chosen."""

    options: Options
    link: Link | None
    candidates: Sequence[Weighted]
    offsets: Offsets | None = None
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
    if options.monotone and (p > 1 or options.period or options.is_category[0]):
        raise ValueError("monotone is for one predictor of numbers or dates, with no period.")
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
    axes = first_axes(rows, options)
    if not options.adapts:
        return Settings(
            options, link, [Weighted(_tune_fixed(rows, options, axes, report), 1.0, 1.0)]
        )
    if rows.X.shape[1] > 1:
        return Settings(options, link, *tune_surface(rows, options, link, axes, report))
    is_long = options.pools and rows.groups is None and len(rows) > BINS
    if is_long and is_noise_within_bins(pooled_ties(rows)):
        quick = replace(options, is_binned=True)
        candidates = tune_line(rows, quick, link, axes, report)
        if all(_spans_many_bins(weighted.candidate) for weighted in candidates):
            return Settings(quick, link, candidates)
    return Settings(options, link, tune_line(rows, options, link, axes, report))


def _spans_many_bins(candidate: Candidate) -> bool:
    # Jumps and serial correlation belong to the rows themselves.
    bandwidth = candidate.bandwidth
    is_wide = isinstance(bandwidth, VaryingRadius) and bandwidth.knot_spans.min() > _MIN_BINS / BINS
    return is_wide and not (candidate.jumps.size or candidate.correlation or candidate.stiffness)


def solve(rows: Training, settings: Settings, report: Report = silent) -> Average:
    """Make each candidate's regression, with its robustness passes or its local scoring."""
    options = settings.options
    link = settings.link
    offsets = settings.offsets
    rest = rows if offsets is None else replace(rows, y=rows.y - offsets.linear.predict(rows.X))
    members: list[Member] = []
    for fit, weighted in zip(_regressions(rest, settings), settings.candidates, strict=True):
        candidate, weight, band_weight = weighted
        fit = with_robustness(fit, options.robust_iter, options.adapts)
        if link is not None:
            start = None if candidate.start is None else candidate.start(fit.points)
            scored = converge(fit, link, start)
            known = None if members else dispersions(fit, link, scored)  # The lead's are used.
            fit = replace(scored.regression, dispersions=known)
        shrinkage = noise_share(fit) if options.adapts and link is None else None
        members.append(Member(fit, candidate.warp, weight, band_weight, shrinkage))
    average = Average(members, link, options.solver, offsets=offsets)
    if options.adapts and link is not None and not options.robust_iter:
        average = _with_total(average, link, rows)
    if options.adapts and members[0].noise_share != 0:  # An exact fit is never limited.
        average = replace(average, limits=_limits(average, rows))
    if options.monotone is None:
        return average
    curve = monotone_curve(average.curve, average.lead, rows.X[:, 0], DIRECTIONS[options.monotone])
    return replace(average, monotone=curve)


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
    is_pooled = regression.y.size < len(rows)
    levels = None
    if rows.levels is not None and not is_pooled:
        rest = replace(rows, y=rows.y - model.offset(rows.X))
        levels = rows.levels[engine_order(rest, Axes(regression.center, regression.scale))]
    reading = None
    if is_pooled or model.monotone is not None:  # The members saw means, or were less constrained.
        reading = calibrate(residuals_of_readings(model, rows))
    like = reading.scale if reading and is_pooled else None  # Means are too few to show it.
    held_out, weights = studentized_residuals(regression, settings.scales_df, levels, like)
    if reading is None and regression.is_weighted:
        reading = calibrate(held_out)
    at_unit_weight = replace(held_out, residuals=held_out.residuals * np.sqrt(weights))
    return LocalErrors(calibrate(at_unit_weight, like), reading)


def _tune_fixed(rows: Training, options: Options, axes: Axes, report: Report) -> Candidate:
    degrees = options.degrees(rows.X.shape[1])
    if len(degrees) == 1 and not isinstance(options.given_bandwidth, type):
        return Candidate(options.given_bandwidth, degrees[0], axes=axes)
    model = with_pilot_robustness(regression_of(rows, options, axes), options)
    model = with_best_bandwidth(model, options, report)
    return Candidate(model.bandwidth, model.degree, axes=axes)


def _regressions(rows: Training, settings: Settings) -> Iterator[Regression]:
    # Candidates that lay the rows out alike share their sums.
    plain: dict[bytes, Regression] = {}
    layouts: dict[Any, Regression] = {}
    for candidate, _, _ in settings.candidates:
        axes, warp = candidate.axes, candidate.warp
        assert axes is not None
        if (scale := axes.scale.tobytes()) not in plain:
            plain[scale] = regression_of(rows, settings.options, axes, pools=True)
        if (key := (scale, warp, candidate.jumps.tobytes(), candidate.stiffness)) not in layouts:
            points = plain[scale].points if warp is None else warp(plain[scale].points)
            layouts[key] = replace(
                plain[scale], points=points, jumps=candidate.jumps, stiffness=candidate.stiffness
            )
            if candidate.jumps.size and not layouts[key].is_consistent():
                raise ValueError("These rows leave one side of a jump empty. Tune on them first.")
        yield layouts[key].with_bandwidth(
            candidate.bandwidth, candidate.degree, candidate.correlation
        )


def _with_total(average: Average, link: Link, rows: Training) -> Average:
    # A GLM's means add up as y does. Local scoring, and a mean of logarithms, each lose some of a
    # lone, large reading; a shift along the link restores it.
    shift = link.matching_shift(average.linear(rows.X), rows.y, rows.weights)
    fits = (member.regression for member in average.members)
    shifted = [fit.with_target(fit.y + shift, fit.weights) for fit in fits]
    members = [replace(m, regression=fit) for m, fit in zip(average.members, shifted, strict=True)]
    return replace(average, members=members)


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
