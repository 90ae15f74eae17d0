"""The picture of a `Smooth`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit._typing import Floats
from nearfit._validation import as_floats, is_time
from nearfit.report.curves import draw_agreement, draw_curves
from nearfit.report.figures import fit_figure
from nearfit.report.fits import Axis, Fit, has_varying_span
from nearfit.report.style import styled

if TYPE_CHECKING:
    from nearfit.smoothing import Smooth


def plot_smooth(result: "Smooth", ax: Axes | None) -> Figure:
    """Draw on the axes, or on a new pyplot figure."""
    frame, model = pd.DataFrame(result.x), result.model
    names = getattr(model, "feature_names_in_", None)
    labels = ["x"] if frame.shape[1] == 1 else [f"x{j + 1}" for j in range(frame.shape[1])]
    axes = [
        Axis(name, values, is_time(column) and column.dtype.kind != "m")
        for name, values, (_, column) in zip(
            labels if names is None else names, as_floats(frame, "x").T, frame.items(), strict=True
        )
    ]

    def answer(table: Floats, compute: Any, width: int) -> Floats:
        known, values = np.isfinite(table).all(axis=1), np.full((len(table), width), np.nan)
        values[known] = compute(
            table[known] if names is None else pd.DataFrame(table[known], columns=names)
        )
        return values.T

    def band(X: Any) -> Floats:
        return np.c_[model.predict(X), model.predict_interval(X, result.level, "confidence")]

    def span(table: Floats) -> Floats:
        return answer(table, lambda X: model.span_at(X)[:, None], 1)[0]

    target = getattr(result.y, "name", None) or "y"
    fit = Fit(
        axes,
        str(target),
        as_floats(result.y, "y"),
        lambda table: answer(table, lambda X: model.predict(X)[:, None], 1)[0],
        lambda table: answer(table, band, 3),
        f"{100 * result.level:g}% confidence band",
        span=span if has_varying_span(model) else None,
    )
    with styled():
        if ax is None:
            return fit_figure([fit], managed=True)
        if len(axes) == 1:
            draw_curves(ax, [fit])
        else:
            draw_agreement(ax, result.fitted, fit.y, fit.target, "fitted")
        return ax.get_figure(root=True)  # type: ignore[return-value]
