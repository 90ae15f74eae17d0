"""Fit the trend and the views of a table, and blend them by their out-of-sample errors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.types import Floats
from nearfit._stats.averaging import blend_shares
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Training
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.ties import merge_rows, split_replicates
from nearfit.piecewise.model import PiecewiseModel
from nearfit.piecewise.regions import Region
from nearfit.piecewise.terms import MAX_TERMS
from nearfit.piecewise.training import BRIEF, Settings, fit_region, make_plan
from nearfit.piecewise.trend import Trend, fit_trend
from nearfit.piecewise.view import LogLink, View
from nearfit.svr.tuning.metric import gap_closing_warps, standard_metric

_MIN_ROWS = 20  # With fewer, errors cannot tell views apart.
_MAX_INFLATION = 5.0
_LEAST_HINT = 0.2
_SKEWED = 0.8
# Set on validation rows of the public tables in benchmarks/tables.py.
_MAX_VIEWS = 3  # Each costs as much to predict as the first; a fourth gains about 0.2%.
# A longer table picks its views on a sample.
_MAX_ROWS_FOR_ALL = 30_000
_ROWS_SCREENED = 6000


@dataclass(frozen=True)
class Lens:
    """What a view's cells fit, and in which space."""

    residuals: bool = False  # Of the trend, whose value is then one more feature.
    ranks: bool = False
    logarithm: bool = False


LENSES = {
    "y": Lens(),
    "log y": Lens(logarithm=True),
    "residuals": Lens(residuals=True),
    "y by ranks": Lens(ranks=True),
    "residuals by ranks": Lens(residuals=True, ranks=True),
}


def fit_piecewise(data: Training, settings: Settings, report: Report = silent) -> PiecewiseModel:
    """Fit one target."""
    data, origins = merge_rows(data)
    data, sources = split_replicates(data)
    origins.row[origins.row >= 0] = np.searchsorted(sources, origins.row[origins.row >= 0])
    usual = data
    if settings.loss != "squared":
        metric = standard_metric(data.X, data.weights, gap_closing_warps(data.sample(50_000).X))
        usual = replace(data, y=without_typos(metric.locate(data.X), data.y))
    names = _names_to_try(usual, settings)
    if len(data) > _MAX_ROWS_FOR_ALL and len(names) > 2:
        pilot = _fit_views(usual.sample(_ROWS_SCREENED), names, settings, silent, most=2)
        names = ["trend", *(view.name for view in pilot.views)]
    model = _fit_views(usual, names, settings, report, _MAX_VIEWS)
    refit = partial(fit_piecewise, settings=settings)
    errors = model.errors + (data.y - usual.y)
    typos = data.y[data.y != usual.y].tolist()
    return replace(model, y=data.y, errors=errors, origins=origins, refit=refit, typos=typos)


def _names_to_try(data: Training, settings: Settings) -> list[str]:
    n, p = data.X.shape
    names = ["y"]
    is_default = settings.partition == "auto" and settings.preselect != "center"
    if not is_default or settings.loss == "epsilon" or n < _MIN_ROWS or np.ptp(data.y) == 0:
        return names
    if 1 < p <= MAX_TERMS:  # Along one predictor, the cells are already the better curve.
        names += ["trend", "residuals", "residuals by ranks"]
    if abs(_skew(data)) > _SKEWED and np.unique(data.y).size > 2:
        names.append("log y")
    return names + ["y by ranks"] * (p > 1)


def _skew(data: Training) -> float:
    weights = relative_weights(data.weights, capped=True)
    center, spread = moments(data.y, weights)
    return float(np.average(((data.y - center) / spread) ** 3, weights=weights))


def _hint(relevance: Floats) -> Floats:
    # No feature starts so far behind that the search cannot bring it back.
    return _LEAST_HINT + relevance / (relevance.mean() or 1)


def _correlations(data: Training) -> Floats:
    X = data.X - data.X.mean(axis=0)
    y = data.y - data.y.mean()
    return np.abs(y @ X) / (np.linalg.norm(X, axis=0) * np.linalg.norm(y) + 1e-300)


def _fit_views(
    data: Training, names: list[str], settings: Settings, report: Report, most: int
) -> PiecewiseModel:
    others = [n for n in names if n not in ("y", "trend")]
    trend = None
    hint = np.ones(data.X.shape[1])
    steps = [part_of(report, i / (len(others) + 1), 1 / (len(others) + 1)) for i in range(6)]
    if "trend" in names:
        trend, held_out = fit_trend(replace(data, weights=relative_weights(data.weights)))
        residuals = data.y - trend.predict(data.X)
        few = data.sample(2000).X
        inflation = np.divide(
            data.y - held_out, residuals, np.ones(len(data)), where=residuals != 0
        )
        inflation = np.clip(inflation, 1, _MAX_INFLATION)  # 1 / (1 - leverage)
        explained = max(1 - np.var(data.y - held_out) / np.var(data.y), 0)
        hint = _hint(np.sqrt([curve(few).std() for curve in trend.curves])) ** np.sqrt(explained)
    elif others:
        hint = _correlations(data.sample(2000)) + 2 / np.sqrt(min(len(data), 2000))
    plan = make_plan(data, settings, hint=hint)
    model = fit_region(data, Region.whole(len(data)), plan, steps[0])
    views = [model.main]
    errors = [model.errors]
    hint = _hint(plan.metric.relevance)
    for name, step in zip(others, steps[1:], strict=False):
        view, own = _fit_view(data, name, trend, hint, replace(settings, loss="squared"), step)
        if view.trend is not None:  # Its cells saw a trend that had seen each row.
            own *= inflation
        views.append(view)
        errors.append(own)
    if trend is not None:
        errors.append(data.y - held_out)
    table = np.column_stack(errors)
    shares = blend_shares(table, relative_weights(data.weights, capped=True), len(views), most)
    for view, share in zip(views, shares, strict=False):
        view.share = float(share)
    views = [view for view in views if view.share or view is model.main]
    share = 0.0 if trend is None else float(shares[-1])
    return replace(model, views=views, errors=table @ shares, trend=trend, trend_share=share)


def _fit_view(
    data: Training, name: str, trend: Trend | None, hint: Floats, settings: Settings, report: Report
) -> tuple[View, Floats]:
    lens = LENSES[name]
    seen = data
    link = None
    if lens.residuals:
        assert trend is not None
        values = trend.predict(data.X)
        seen = replace(data, X=np.column_stack([data.X, values]), y=data.y - values)
        hint = np.sqrt(np.append(hint, hint.max()))  # The trend has taken the strongest effects.
    if lens.logarithm:
        link = LogLink.of(data.y, np.sign(_skew(data)))
        seen = replace(data, y=link.logarithm(data.y))
    plan = make_plan(seen, settings, lens.ranks, hint, BRIEF)
    model = fit_region(seen, Region.whole(len(data)), plan, report)
    errors = model.errors
    if link is not None:
        link = link.smeared(seen.y - errors, data.y, data.weights)
        errors = data.y - link.mean(seen.y - errors)
    own_trend = trend if lens.residuals else None
    return replace(model.main, X=data.X, name=name, trend=own_trend, link=link), errors
