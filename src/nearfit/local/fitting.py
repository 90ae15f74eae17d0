"""From rows and settings to a fitted local regression."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.types import Floats
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Training, row_order
from nearfit._stats.scaling import moments, trimmed_spread
from nearfit.calibration.calibration import MAX_ROWS
from nearfit.local.average import Average, Member
from nearfit.local.engine.smoother import Smoother, engine_type
from nearfit.local.engine.terms import MAX_TERMS, affordable_degrees, term_count
from nearfit.local.engine.windows import UNIFORM, WINDOWS
from nearfit.local.extent import Extent, FixedRadius, FixedSpan
from nearfit.local.families import Link, choose_family, link_for
from nearfit.local.limits import SLACK, Limits, long_gaps
from nearfit.local.model import LocalModel
from nearfit.local.regression import Regression, located
from nearfit.local.restraint import noise_share
from nearfit.local.robust import robustness_weights
from nearfit.local.ties import pooled, snap_rounding
from nearfit.local.tuning.line import line_rivals
from nearfit.local.tuning.relevance import learn_factors, vary_span
from nearfit.local.tuning.rivals import Rival, weigh
from nearfit.local.tuning.scoring import likelihood_rivals
from nearfit.local.tuning.selection import best_extent, scored_rows

_STARVED = 0.35  # Of the weight in a window.


@dataclass(frozen=True)
class Settings:
    """`LocalRegressor`'s parameters."""

    span: float | str | None
    bandwidth: float | str | None
    degree: int | None
    window: str
    robust_iter: int
    normalize: bool
    noise: str
    solver: str
    family: str | None
    period: float | None

    @property
    def extent(self) -> Extent | type[FixedSpan] | type[FixedRadius]:
        """The extent if it is given, or else the type of extent to choose."""
        if self.bandwidth is not None:
            return FixedRadius if self.bandwidth == "cv" else FixedRadius(float(self.bandwidth))
        return FixedSpan if self.span in (None, "cv") else FixedSpan(float(self.span))

    @property
    def adapts(self) -> bool:
        return self.span is None and self.bandwidth is None

    def degrees(self, n_features: int) -> list[int]:
        """Return the degrees to try."""
        if self.degree is not None or self.bandwidth == math.inf:
            return [1 if self.degree is None else int(self.degree)]
        # A span that varies leaves a cubic little to add, and it diverges beyond the data.
        return affordable_degrees([1, 2] if self.adapts else [1, 2, 3], n_features)


def fit_local(data: Training, settings: Settings, report: Report) -> LocalModel | Average:
    """Choose what the settings leave open, and make the robustness passes."""
    p = data.X.shape[1]
    degree = settings.degrees(p)[0]
    if term_count(p, degree) > MAX_TERMS:
        raise ValueError(
            f"A polynomial of degree {degree} in {p} predictors has "
            f"{term_count(p, degree):,} terms, and the limit is {MAX_TERMS}. "
            "Lower the degree, or use PiecewiseSVR."
        )
    if settings.period and p > 1:
        raise ValueError(f"period is for one predictor, and X has {p}.")
    if settings.period:
        data = replace(data, X=data.X % settings.period % settings.period)
    data = data.take(row_order(data))
    if p == 1:
        data = replace(data, X=snap_rounding(data.X.ravel())[:, None])
    family = settings.family or "gaussian"
    if settings.family is None and settings.adapts and not settings.robust_iter:
        # Within ties the rows are sorted by y, which would hide the noise.
        mixed = np.lexsort((np.random.default_rng(0).random(len(data)), data.X[:, 0]))
        family = choose_family(data.y[mixed], p == 1)
    link = None if family == "gaussian" else link_for(family, data.y)
    if settings.adapts:
        y = data.y
        if settings.family is None and link is None and not settings.robust_iter:
            spread = moments(data.X, np.ones(y.size))[1]
            y = without_typos((data.X - data.X[0]) / np.where(spread > 0, spread, 1), y)
        average = _fit_default(replace(data, y=y), link, settings, report)
        return replace(average, typos=data.y[y != data.y].tolist())
    model = _arrange(data, settings)
    if isinstance(settings.extent, type) or len(settings.degrees(p)) > 1:
        model = _choose(_without_outliers(model, settings), settings, report)
    model = _reweight(model, settings.robust_iter)
    if link is None:
        return LocalModel(model, settings.solver, settings.noise)
    return _average(data, _at_one_extent(model, link), link, settings)


def _without_outliers(model: Regression, settings: Settings) -> Regression:
    # A first fit finds them, so that they sway no choice.
    if not settings.robust_iter:
        return model
    return _reweight(_choose(model, settings, silent), settings.robust_iter)


def _at_one_extent(model: Regression, link: Link) -> list[Rival]:
    return likelihood_rivals(model, link, {model.degree: [model.extent]})


def _fit_default(data: Training, link: Link | None, settings: Settings, report: Report) -> Average:
    rows = data
    model = None
    if data.X.shape[1] > 1:
        model = _without_outliers(_arrange(data, settings), settings)
        if model.points.shape[1] > 1 and settings.normalize:
            model = _rescale(
                model, learn_factors(model, settings.degrees(1), part_of(report, 0, 0.5))
            )
        if model.points.shape[1] > 1:
            model = vary_span(_choose(model, settings, part_of(report, 0.5, 0.4)))
            rivals = [Rival(model, 0.0)] if link is None else _at_one_extent(model, link)
            return _average(data, rivals, link, settings)
        used = model.scale > 0  # One predictor is left, and is fitted as if it were alone.
        rows = replace(data, X=data.X[:, used])
        rows = rows.take(row_order(rows))
    if data.groups is None and not settings.robust_iter and settings.noise == "auto":
        rows = pooled(rows)
    line = _without_outliers(_arrange(rows, settings), settings)
    if model is not None:
        line = replace(line, scale=1.0 * used, center=model.center * ~used, learned=model.learned)
    rivals = line_rivals(line, settings.degrees(1), link, report)
    return _average(data, rivals, link, settings, is_pooled=len(rows) < len(data))


def _average(
    data: Training,
    rivals: list[Rival],
    link: Link | None,
    settings: Settings,
    is_pooled: bool = False,
) -> Average:
    members = []
    for rival, share, weight in weigh(rivals):
        own = rival.regression
        if link is None and settings.robust_iter:
            own = _reweight(own, settings.robust_iter)
        damping = noise_share(own) if link is None else None
        model = LocalModel(own, settings.solver, settings.noise, damping)
        members.append(Member(model, rival.warp, share, weight))
    few = data.sample(MAX_ROWS)
    average = Average(few.X, few.y, members, link, None, is_pooled)
    if settings.adapts and members[0].model.noise_share != 0:  # An exact fit is never limited.
        average.limits = _limits(average, data)
    return average


def _limits(average: Average, data: Training) -> Limits | None:
    values = data.y if average.link is None else average.linear(average.X)
    lead = average.members[0]
    gaps = np.empty((0, 4))
    if data.X.shape[1] == 1 and not lead.model.regression.period:
        x = np.unique(data.X)
        at = long_gaps(lead.seen(x[:, None]).ravel())
        ends = np.column_stack([x[at], x[at + 1]])
        heights = average.linear(ends.reshape(-1, 1)).reshape(-1, 2)
        gaps = np.hstack([ends, np.sort(heights.clip(values.min(), values.max()), axis=1)])
    box = np.stack([data.X.min(axis=0), data.X.max(axis=0)])
    # A clean peak may lie between two rows, above both. Under noise, some row lies above it.
    slack = SLACK / (1 + (lead.model.noise_share or 0) / SLACK**2)
    return (
        Limits(float(values.min()), float(values.max()), slack, box, gaps)
        if np.ptp(values)
        else None
    )


def _arrange(data: Training, settings: Settings) -> Regression:
    X = data.X
    p = data.X.shape[1]
    center = np.zeros(p)
    scale = np.ones(p)
    if p > 1:
        center = X[len(X) // 2].copy()
        if settings.normalize:
            scale = 1 / trimmed_spread(X)
        constant = (center == X).all(axis=0)
        constant[0] &= not constant.all()
        scale[constant] = 0
        X = located(X, center, scale)
    rows = engine_type(X).order(X)
    extent = FixedSpan(1.0) if isinstance(settings.extent, type) else settings.extent
    window = UNIFORM if settings.bandwidth == math.inf else WINDOWS.index(settings.window)
    data = replace(data, X=X).take(rows)
    return Regression(
        points=data.X,
        y=data.y,
        weights=data.weights,
        robustness=np.ones(len(data)),
        groups=data.groups,
        period=settings.period and float(settings.period),
        center=center,
        scale=scale,
        extent=extent,
        window=window,
        degree=settings.degrees(p)[0],
        jumps=np.empty(0),
    )


def _rescale(model: Regression, factors: Floats) -> Regression:
    scale = model.scale.copy()
    scale[scale > 0] *= factors
    points = np.ascontiguousarray(model.points[:, factors > 0] * factors[factors > 0])
    learned = points.shape[1] * (1 + math.log(factors.size / points.shape[1]))
    model = replace(model, points=points, scale=scale, learned=learned)
    return model.take(engine_type(points).order(points))


def _choose(model: Regression, settings: Settings, report: Report) -> Regression:
    n, p = model.points.shape
    rows = slice(None) if p == 1 else scored_rows(n, p)
    extent, degree, _ = best_extent(
        model.validation(rows),
        settings.degrees(p),
        settings.extent,
        report,
        thrifty=settings.adapts,
    )
    return replace(model, extent=extent, degree=degree)


def _reweight(model: Regression, passes: int) -> Regression:
    def fitted(robustness: Floats) -> Floats:
        return model.at_rows(Smoother(model.engine, model.y, model.weights * robustness)).values

    def local_mean(values: Floats) -> Floats:
        smoother = Smoother(model.engine, values, model.weights)
        return smoother.fit(model.points, model.row_radii, model.window, 0).values

    if not passes:
        return model
    robustness = robustness_weights(model.y, fitted, passes, model.robustness)
    # A window that has lost nearly all its weight holds no outliers, but a feature too sharp for
    # it. The few rows left would swing the fit, so there residuals are judged by their neighbours.
    starved = local_mean(robustness) < _STARVED
    if starved.any():
        sizes = np.abs(model.y - fitted(np.ones(robustness.size)))
        own = np.maximum(1 - (sizes / (6 * local_mean(sizes) + 1e-300)) ** 2, 0) ** 2
        robustness = np.where(local_mean(1.0 * starved) > 1e-9, own, robustness)
    return replace(model, robustness=robustness)
