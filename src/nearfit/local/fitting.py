"""From rows and settings to a `LocalModel`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._progress import Report, part_of, silent
from nearfit._rows import Training, row_order, sample_rows
from nearfit._scaling import trimmed_spread
from nearfit._typing import Floats
from nearfit.local.engine.smoother import Smoother, engine_type
from nearfit.local.engine.terms import MAX_TERMS, affordable_degrees, term_count
from nearfit.local.engine.windows import UNIFORM, WINDOWS
from nearfit.local.extent import Extent, FixedRadius, FixedSpan
from nearfit.local.model import LocalModel
from nearfit.local.regression import Regression
from nearfit.local.restraint import noise_share
from nearfit.local.robust import robustness_weights
from nearfit.local.tuning.adaptive import adapt_along_line
from nearfit.local.tuning.relevance import learn_factors, vary_span
from nearfit.local.tuning.selection import best_extent

_MOST_ROWS_SCORED = 2000  # With several predictors; one predictor scores every row.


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
        # A span that varies leaves a cubic little to add, and it is wild beyond the data.
        return affordable_degrees([1, 2] if self.adapts else [1, 2, 3], n_features)


def fit_local(data: Training, settings: Settings, report: Report) -> LocalModel:
    """Choose what the settings leave open, and make the robustness passes."""
    p = data.X.shape[1]
    degree = settings.degrees(p)[0]
    if term_count(p, degree) > MAX_TERMS:
        raise ValueError(
            f"A polynomial of degree {degree} in {p} predictors has "
            f"{term_count(p, degree):,} terms, and the limit is {MAX_TERMS}. "
            "Lower the degree, or use PiecewiseSVR."
        )
    model = _arrange(data.take(row_order(data)), settings)
    if isinstance(settings.extent, type) or len(settings.degrees(p)) > 1:
        if settings.robust_iter:  # A first fit finds the outliers, so that they sway no choice.
            model = _reweight(_choose(model, settings, silent), settings.robust_iter)
        model = (_adapt if settings.adapts else _choose)(model, settings, report)
    model = _reweight(model, settings.robust_iter)
    share = noise_share(model) if settings.adapts else None
    return LocalModel(model, settings.solver, settings.noise, share)


def _arrange(data: Training, settings: Settings) -> Regression:
    X, p = data.X, data.X.shape[1]
    center, scale = np.zeros(p), np.ones(p)
    if p > 1:
        center = X[len(X) // 2].copy()
        if settings.normalize:
            scale = 1 / trimmed_spread(X)
        constant = (center == X).all(axis=0)
        constant[0] &= not constant.all()
        scale[constant] = 0
        X = np.ascontiguousarray((X - center)[:, scale > 0] * scale[scale > 0])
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
    rows = engine_type(points).order(points)
    arrays = {name: getattr(model, name)[rows] for name in ("y", "weights", "robustness")}
    groups = None if model.groups is None else model.groups[rows]
    learned = points.shape[1] * (1 + math.log(factors.size / points.shape[1]))
    return replace(
        model, points=points[rows], scale=scale, learned=learned, groups=groups, **arrays
    )


def _choose(model: Regression, settings: Settings, report: Report) -> Regression:
    n, p = model.points.shape
    rows = slice(None) if p == 1 else sample_rows(n, _MOST_ROWS_SCORED)
    extent, degree, _ = best_extent(
        model.validation(rows),
        settings.degrees(p),
        settings.extent,
        report,
        thrifty=settings.adapts,
    )
    return replace(model, extent=extent, degree=degree)


def _adapt(model: Regression, settings: Settings, report: Report) -> Regression:
    if model.points.shape[1] > 1 and settings.normalize:
        factors = learn_factors(model, settings.degrees(1), part_of(report, 0, 0.5))
        model = _rescale(model, factors)
    if model.points.shape[1] == 1:
        return adapt_along_line(model, settings.degrees(1), report)
    return vary_span(_choose(model, settings, part_of(report, 0.5, 0.4)))


def _reweight(model: Regression, passes: int) -> Regression:
    def fitted(robustness: Floats) -> Floats:
        return model.at_rows(Smoother(model.engine, model.y, model.weights * robustness)).values

    model.robustness = robustness_weights(model.y, fitted, passes, model.robustness)
    return model
