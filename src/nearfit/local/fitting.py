"""From rows and settings to a `LocalModel`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearfit._progress import Report
from nearfit._rows import sample_rows
from nearfit._typing import Floats
from nearfit.local.extent import Extent, FixedRadius, FixedSpan
from nearfit.local.model import LocalModel
from nearfit.local.robust import robustness_weights
from nearfit.local.scaling import trimmed_spread
from nearfit.local.selection import LeaveOneOut, best_extent
from nearfit.local.smoother import Smoother, engine_type
from nearfit.local.terms import MAX_TERMS, term_count
from nearfit.local.windows import UNIFORM, WINDOWS

_MOST_TERMS_TRIED = 70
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
        return FixedSpan if self.span in (None, "cv") else FixedSpan(float(self.span))  # type: ignore[arg-type]

    def degrees(self, n_features: int) -> list[int]:
        """Return the degrees to try."""
        if self.degree is not None:
            return [self.degree]
        if self.bandwidth == math.inf:
            return [1]
        return [1] + [d for d in (2, 3) if term_count(n_features, d) <= _MOST_TERMS_TRIED]


def fit_local(
    X: Floats, y: Floats, weights: Floats, settings: Settings, report: Report
) -> LocalModel:
    """Choose what the settings leave open, and make the robustness passes."""
    degree = settings.degrees(X.shape[1])[0]
    if term_count(X.shape[1], degree) > MAX_TERMS:
        raise ValueError(
            f"A polynomial of degree {degree} in {X.shape[1]} predictors has "
            f"{term_count(X.shape[1], degree):,} terms, and the limit is {MAX_TERMS}. "
            "Lower the degree, or use PiecewiseSVR."
        )
    if not weights.all():
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    if not isinstance(settings.extent, type) and len(settings.degrees(X.shape[1])) == 1:
        return _reweight(_arrange(X, y, weights, settings), settings.robust_iter)
    if X.shape[1] > 1:
        order = np.lexsort((y, *X.T))  # Any order of the rows gives the same choices.
        X, y, weights = X[order], y[order], weights[order]
    model = _arrange(X, y, weights, settings)
    model = _reweight(_choose(model, settings, report), settings.robust_iter)
    if settings.robust_iter:  # Outliers swayed the first choice.
        model = _reweight(_choose(model, settings, report), settings.robust_iter)
    return model


def _arrange(X: Floats, y: Floats, weights: Floats, settings: Settings) -> LocalModel:
    p = X.shape[1]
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
    points, y, weights = (np.array(values[rows]) for values in (X, y, weights))
    degree = settings.degrees(p)[0]
    return LocalModel(
        points, y, weights, np.ones(y.size), center, scale, extent, window, degree, settings.solver
    )


def _choose(model: LocalModel, settings: Settings, report: Report) -> LocalModel:
    n, p = model.points.shape
    rows = slice(None) if p == 1 else sample_rows(n, _MOST_ROWS_SCORED)
    weights = model.weights * model.robustness
    validation = LeaveOneOut(model.engine, model.points, model.y, weights, model.window, rows)
    extent, degree, _ = best_extent(
        validation, settings.degrees(model.scale.size), settings.extent, report
    )
    return replace(model, extent=extent, degree=degree)


def _reweight(model: LocalModel, passes: int) -> LocalModel:
    def fitted(robustness: Floats) -> Floats:
        return model.at_rows(Smoother(model.engine, model.y, model.weights * robustness)).values

    model.robustness = robustness_weights(model.y, fitted, passes, model.robustness)
    return model
