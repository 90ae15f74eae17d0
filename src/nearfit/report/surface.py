"""Draw a fit over two numeric predictors."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.spatial import cKDTree

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE, SMALL_SAMPLE
from nearfit.report.panels import Panel
from nearfit.report.style import COLORS, INK, literal, scatter


def draw_surface(figure: Figure, fit: Panel) -> None:
    """Draw two numeric predictors: slices along the busier one, and a map."""
    table = fit.table
    table = table[fit.complete]
    y = fit.y[fit.complete]
    middle = np.median(table, axis=0)

    def along(j: int, grid: Floats, other: float) -> Floats:
        return np.column_stack([grid, np.full(grid.size, other)])[:, :: 1 - 2 * j]

    grids = [np.linspace(column.min(), column.max(), 120) for column in table.T]
    j = int(np.argmax([np.std(fit.predict(along(j, grids[j], middle[1 - j]))) for j in range(2)]))
    main = fit.axes[j]
    other = fit.axes[1 - j]
    left, right = figure.subplots(1, 2)
    scatter(left, table[:, j], y)
    levels = np.unique(np.quantile(table[:, 1 - j], [0.1, 0.5, 0.9], method="nearest"))
    for level, color in zip(levels, COLORS, strict=False):
        near = np.abs(table[:, 1 - j] - level)
        covered = table[near <= np.quantile(near, 0.2), j]  # Only where such rows exist.
        grid = np.linspace(covered.min(), covered.max(), 200)
        value, lower, upper = fit.band(along(j, grid, level))
        value[_is_empty(table, along(j, grid, level))] = np.nan
        lower[np.isnan(value)] = np.nan
        shown = np.datetime64(int(level), "D") if other.is_date else f"{level:.4g}"
        left.plot(grid, value, color=color, label=f"{literal(other.name, 12)} = {shown}")
        left.fill_between(grid, lower, upper, color=color, alpha=0.15, linewidth=0)
    left.set(ylabel=literal(fit.target), title=f"Slices, with {fit.band_name}s")
    left.legend()

    across, up = np.meshgrid(grids[j], grids[1 - j])
    points = np.column_stack([across.ravel(), up.ravel()])[:, :: 1 - 2 * j]
    surface = fit.predict(points).reshape(across.shape)
    surface = np.ma.masked_where(_is_empty(table, points).reshape(across.shape), surface)
    steps = MaxNLocator(12).tick_values(y.min(), y.max() + (np.ptp(y) == 0))
    filled = right.contourf(
        across + _nudge(across, 1), up + _nudge(up, 0), surface, steps, extend="both"
    )
    rows = slice(None, None, 1 + len(y) // SMALL_SAMPLE)
    right.scatter(
        table[rows, j],
        table[rows, 1 - j],
        s=9,
        c="white",
        edgecolors=INK,
        linewidths=0.4,
        clip_on=False,
    )
    figure.colorbar(filled, ax=right, label=f"fitted {literal(fit.target, 28)}")
    right.set(ylabel=literal(other.name), title="Fitted surface and the rows")
    right.grid(False)
    if other.is_date:
        right.yaxis_date()
    main.label(left)
    main.label(right)


def _is_empty(rows: Floats, points: Floats) -> np.ndarray:
    # Further from every row than nearly all rows are from their third neighbour.
    size = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1)
    distinct = np.unique(rows[:: 1 + len(rows) // LARGE_SAMPLE], axis=0) / size
    tree = cKDTree(distinct)
    radius = np.quantile(tree.query(distinct, min(4, len(distinct)))[0], 0.95)
    return np.asarray(tree.query(points / size)[0] > max(radius, 0.04))


def _nudge(grid: Floats, axis: int) -> Floats:
    # A constant column still needs a map with some width.
    steps = np.indices(grid.shape)[axis] / grid.shape[axis]
    return steps * (np.ptp(grid) == 0)
