"""First fits, on which the choices are made."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.types import Ints
from nearfit._stats.rows import Training, row_order
from nearfit._stats.scaling import trimmed_spread
from nearfit.local.bandwidths import FixedSpan
from nearfit.local.engine.space import Space
from nearfit.local.options import Options
from nearfit.local.pooling import binned, pooled_ties
from nearfit.local.regression import Regression, located
from nearfit.local.reweighting import with_robustness
from nearfit.local.tuning.candidates import Axes
from nearfit.local.tuning.selection import best_bandwidth, scored_rows


def first_axes(rows: Training, options: Options) -> Axes:
    """Return R's normalisation, less any constant columns."""
    X = rows.X
    if X.shape[1] == 1:
        return Axes(np.zeros(1), np.ones(1))
    center = X[len(X) // 2].copy()
    is_constant = (center == X).all(axis=0)
    is_constant[0] &= not is_constant.all()
    return Axes(center, ~is_constant / (trimmed_spread(X) if options.normalize else 1.0))


def engine_order(rows: Training, axes: Axes) -> Ints | slice:
    """Return the order that prepared rows have in a regression, unless it pools them."""
    if rows.X.shape[1] == 1:
        return slice(None)
    points = located(rows.X, *axes)
    return row_order(replace(rows, X=points)) if points.shape[1] == 1 else Space.order(points)


def regression_of(rows: Training, options: Options, axes: Axes, pools: bool = False) -> Regression:
    """Return the rows as an engine takes them: located, in its order, and perhaps pooled."""
    if rows.X.shape[1] > 1:
        rows = replace(rows, X=located(rows.X, *axes)).take(engine_order(rows, axes))
    if pools and options.pools and rows.X.shape[1] == 1 and rows.groups is None:
        rows = binned(pooled_ties(rows))[0] if options.is_binned else pooled_ties(rows)
    given = options.given_bandwidth
    return Regression(
        points=rows.X,
        y=rows.y,
        weights=rows.weights,
        robustness=np.ones(len(rows)),
        center=axes.center,
        scale=axes.scale,
        bandwidth=FixedSpan(1.0) if isinstance(given, type) else given,
        window=options.window_code,
        degree=options.degrees(axes.scale.size)[0],
        jumps=np.empty(0),
        groups=rows.groups,
        period=options.period and float(options.period),
    )


def with_best_bandwidth(model: Regression, options: Options, report: Report = silent) -> Regression:
    """Return the regression at the one bandwidth and degree of least leave-one-out error."""
    n, p = model.points.shape
    validation = model.validation(slice(None) if p == 1 else scored_rows(n, p))
    best = best_bandwidth(
        validation, options.degrees(p), options.given_bandwidth, report, thrifty=options.adapts
    )
    return model.with_bandwidth(best.bandwidth, best.degree)


def with_pilot_robustness(model: Regression, options: Options) -> Regression:
    """Take weight from the outliers that a first fit finds, so that they sway no choice."""
    if not options.robust_iter:
        return model
    return with_robustness(with_best_bandwidth(model, options), options.robust_iter, options.adapts)
