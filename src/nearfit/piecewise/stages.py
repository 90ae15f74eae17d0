"""The three stages of piecewise SVR: a trend and piecewise base learners, stacked.

views.py has the base learners, partition.py the cells of each, and stacking.py their weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import nested_residuals
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Prepared, Training
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.scaling import relative_weights
from nearfit._stats.ties import merge_rows, split_replicates
from nearfit.calibration.calibration import BayesianErrors, HeldOut, calibrate
from nearfit.piecewise.blend import Blend
from nearfit.piecewise.component import Component, without_unused_rows
from nearfit.piecewise.options import Options
from nearfit.piecewise.partition import plain_metric
from nearfit.piecewise.stacking import MAX_VIEWS, stack
from nearfit.piecewise.trend import TrendSettings, solve_trend
from nearfit.piecewise.views import (
    Plan,
    TunedView,
    propose_views,
    solve_view,
    transformed,
    tune_view,
    with_preselection,
)

MAX_FEATURES = 2000  # A stated limit: the metric's search grows with them.
# These trade error against time in the `tables` suite.
_LONG_TABLE = 30_000  # A longer table first tries its views on a fifth of its rows,
_SCREENED_ROWS = 6000, 40_000  # within these limits.


@dataclass(frozen=True)
class Settings:
    """The blend. Its first view fits y itself, and is kept even at weight zero."""

    options: Options
    views: list[TunedView]
    trend: TrendSettings | None
    log_trend: TrendSettings | None
    trend_weight: float
    residuals: Floats  # The blend's, held out, at the rows that were searched.


def prepare(given: Training, options: Options) -> Prepared:
    """Merge copies but not replicates, and winsorize typos."""
    rows, origins = merge_rows(given)
    rows, sources = split_replicates(rows)
    first = np.where(origins.row >= 0, np.searchsorted(sources, origins.row), -1)
    mended = winsorized(rows, options)
    return Prepared(mended, replace(origins, row=first), rows.y[mended.y != rows.y].tolist())


def winsorized(rows: Training, options: Options) -> Training:
    """Draw typos in toward their neighbours, unless plain least squares is asked for."""
    if options.loss == "squared":
        return rows
    return replace(rows, y=without_typos(plain_metric(rows).locate(rows.X), rows.y))


def screened(rows: Training, plan: Plan, options: Options) -> Plan:
    """Keep the views that earn a place in the blend on a sample of the rows."""
    if len(plan.views) <= 2:
        return plan
    sample = sample_rows(len(rows), int(np.clip(len(rows) // 5, *_SCREENED_ROWS)))
    main, *others = _tune_views(rows.take(sample), plan.at(sample), options, silent).views
    others = sorted(others, key=lambda tuned: -tuned.weight)[: MAX_VIEWS - 1]
    return plan._replace(views=[tuned.view for tuned in [main, *others]])


def tune(rows: Training, options: Options, report: Report = silent) -> Settings:
    """Choose the views, with their metrics, cells and weights."""
    plan = propose_views(rows, options)
    plan = screened(rows, plan, options) if len(rows) > _LONG_TABLE else plan
    settings = _tune_views(rows, plan, options, report)
    return replace(settings, views=[with_preselection(rows, view) for view in settings.views])


def _tune_views(rows: Training, plan: Plan, options: Options, report: Report) -> Settings:
    share = 1 / len(plan.views)
    partitions = [
        tune_view(rows, view, options, part_of(report, k * share, share)).partition
        for k, view in enumerate(plan.views)
    ]
    stacked = stack(rows, plan, [partition.residuals for partition in partitions])
    return Settings(
        options,
        [TunedView(stacked.views[k], partitions[k], stacked.weights[k]) for k in stacked.kept],
        plan.trend and plan.trend.settings,
        plan.log_trend and plan.log_trend.settings,
        stacked.trend_weight,
        stacked.residuals,
    )


def solve(rows: Training, settings: Settings, report: Report = silent) -> Blend:
    """Fit the trends, and every cell of every view."""
    trend = settings.trend and solve_trend(rows, settings.trend)
    share = 1 / len(settings.views)

    def solved(k: int) -> tuple[Component, Ints]:
        tuned = settings.views[k]
        view = tuned.view
        own = view.trend and trend
        if view.trend and view.link and settings.log_trend:
            own = solve_trend(transformed(rows, view.link), settings.log_trend)
        tuned = tuned._replace(view=replace(view, trend=own))
        return solve_view(rows, tuned, part_of(report, k * share, share))

    components, roles = zip(*map(solved, range(len(settings.views))), strict=True)
    main = settings.views[0].partition
    return Blend(
        without_unused_rows(list(components)),
        trend,
        settings.trend_weight,
        main.errors_by_cell(settings.residuals),
        np.max(roles, axis=0),
        main.division,
    )


def calibrate_blend(rows: Training, settings: Settings, model: Blend) -> BayesianErrors:
    """Learn the noise from the search's residuals, or from nested folds if the rows are few."""
    nested = nested_residuals(rows, lambda train: solve(train, tune(train, settings.options)))
    tested, residuals = nested or (np.arange(len(rows)), settings.residuals)
    return BayesianErrors(calibrate(held_out(rows, tested, residuals, model.main, LARGE_SAMPLE)))


def held_out(
    rows: Training, tested: Ints, residuals: Floats, main: Component, size: int
) -> HeldOut:
    """Return a sample of the tested rows' residuals, each with the fit's variance without it."""
    sample = sample_rows(tested.size, size)
    weights = relative_weights(rows.weights, capped=True)
    if rows.groups is not None:
        weights = weights / np.bincount(rows.groups)[rows.groups]
    test = replace(rows, weights=weights).take(tested[sample])
    variances = main.held_out_variances(test.X, test.weights)
    return HeldOut(
        test.X,
        test.y - residuals[sample],
        residuals[sample],
        variances,
        test.groups,
        levels=test.levels,
    )
