"""The blend's weights, which minimise its leave-one-out error: stacking (Breiman 1996)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.averaging import stacking_weights
from nearfit._stats.rows import Training
from nearfit._stats.scaling import relative_weights
from nearfit.piecewise.views import Plan, View

# These trade error against time in the `tables` suite.
MAX_VIEWS = 3  # Each costs as much to predict as the first; a fourth gains about 0.2%.
_MAX_INFLATION = 5.0  # Of a residual by the trend's leverage: more lets a few rows set the weights.


class Stack(NamedTuple):
    """The plan's views, with their links smeared; their weights; and the blend's residuals."""

    views: list[View]
    weights: list[float]
    trend_weight: float
    residuals: Floats

    @property
    def kept(self) -> list[int]:
        """The views that count. The first is kept even at weight zero, for the intervals."""
        return [k for k, weight in enumerate(self.weights) if weight or k == 0]


def stack(rows: Training, plan: Plan, by_view: list[Floats]) -> Stack:
    """Weigh the views and the trend, given the held-out residuals of each view's cells."""
    views, columns = zip(
        *(_in_units_of_y(rows, plan, *pair) for pair in zip(plan.views, by_view, strict=True)),
        strict=True,
    )
    residuals = np.column_stack([*columns, *([plan.trend.residuals] if plan.trend else [])])
    # Where several fit exactly, rounding errors must not prefer cells to the smoother trend.
    resolution = 1e-3 * views[0].geometry.unit
    shares = relative_weights(rows.weights, capped=True)
    weights = stacking_weights(residuals, shares, len(views), MAX_VIEWS, resolution)
    own, rest = np.split(weights, [len(views)])
    return Stack(list(views), own.tolist(), float(rest.sum()), residuals @ weights)


def _in_units_of_y(
    rows: Training, plan: Plan, view: View, residuals: Floats
) -> tuple[View, Floats]:
    trend = plan.trend if view.link is None else plan.log_trend
    if trend is not None and view.trend is not None:
        # The cells saw a trend that had seen each row: divide by 1 - leverage.
        fitted = view.seen(rows).y
        inflation = np.divide(trend.residuals, fitted, np.ones(len(rows)), where=fitted != 0)
        residuals = residuals * np.clip(inflation, 1, _MAX_INFLATION)
    if view.link is None:
        return view, residuals
    held_out = view.link.logarithm(rows.y) - residuals
    link = view.link.smeared(held_out, rows.y, rows.weights)
    return replace(view, link=link), rows.y - link.mean(held_out)
