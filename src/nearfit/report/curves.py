"""Draw a fitted curve with its band."""

import numpy as np
from matplotlib.axes import Axes

from nearfit._typing import Floats
from nearfit.report.panels import Panel
from nearfit.report.style import BLUE, COLORS, DATA, INK, literal, scatter


def draw_curves(ax: Axes, fits: list[Panel]) -> None:
    """Draw fits over one predictor, a colour each."""
    for i, fit in enumerate(fits):
        (axis,) = fit.axes
        color, alone = COLORS[i % len(COLORS)], len(fits) == 1
        scatter(ax, axis.values, fit.y, DATA if alone else color, "data" if alone else None)
        grid = axis.grid(1200)
        value, lower, upper = fit.band(grid[:, None])
        label = "fit" if alone else literal(fit.label or "(blank)")
        if axis.categories is not None:
            ax.errorbar(
                grid,
                value,
                np.abs([value - lower, upper - value]),
                fmt="o",
                color=color,
                label=label,
            )
            continue
        ax.plot(grid, value, color=color, linewidth=1.5 if fit.y.size < 1000 else 1.1, label=label)
        # The data and the curve set the view; a band that flares in a gap must not.
        limits = ax.get_ylim()
        name = fit.band_name if alone else None
        ax.fill_between(grid, lower, upper, color=color, alpha=0.2, linewidth=0, label=name)
        slack = 0.25 * (limits[1] - limits[0])
        if alone:
            ax.set_ylim(*np.clip(ax.get_ylim(), limits[0] - slack, limits[1] + slack))
    fits[0].axes[0].label(ax)
    ax.set_ylabel(literal(fits[0].target))
    if len(fits) <= len(COLORS):
        ax.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2, markerscale=1.5
        )


def draw_agreement(ax: Axes, predicted: Floats, y: Floats, target: str, word: str) -> None:
    """Draw the readings against the model's values for them."""
    scatter(ax, predicted, y, BLUE)
    if np.isfinite(predicted).any():
        middle = float(np.nanmedian(predicted))
        ax.axline((middle, middle), slope=1, color=INK, linewidth=0.8)
    ax.set(xlabel=f"{word} {literal(target, 28)}", ylabel=literal(target))
    ax.locator_params(nbins=5)
