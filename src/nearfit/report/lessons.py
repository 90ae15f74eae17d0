"""The teaching pictures of `nearfit demo`."""

from importlib.resources import files

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.polynomial import Polynomial

from nearfit._runtime.types import Floats
from nearfit.models.local import LocalRegressor
from nearfit.models.piecewise import PiecewiseSVR
from nearfit.models.svr import SVR
from nearfit.report.cells import draw_line_cells
from nearfit.report.style import BLUE, DATA, INK, RED, new_figure, scatter
from nearfit.table.values import as_days
from nearfit.workbench.smoothing import smooth


def co2_record() -> Figure:
    """Smooth the Mauna Loa record with no settings, and with a wide span for its trend."""
    with (files("nearfit") / "data" / "co2_weekly.csv").open("rb") as file:
        record = pd.read_csv(file, parse_dates=["date"])
    figure = new_figure(10.5, 4.2)
    whole, detail = figure.subplots(1, 2, width_ratios=[3, 2])
    fit = smooth(record.date, record.co2)
    trend = smooth(record.date, record.co2, span=0.3, degree=2)
    for ax in whole, detail:
        fit.plot(ax, BLUE, "fit, with its 95% confidence band", points=False)
        scatter(ax, as_days(record.date), record.co2, label="data")
        ax.plot(record.date, trend.fitted, color=RED, linewidth=1.2, label="trend (span 0.3)")
        ax.set(xlabel="", ylabel="CO\N{SUBSCRIPT TWO} (ppm)")
    whole.set_title("Mauna Loa, weekly (Keeling and Whorf)")
    detail.set(title="Across the gap of 1964", ylim=(314, 325), ylabel="")
    detail.set_xlim(np.datetime64("1962-10"), np.datetime64("1965-10"))
    figure.legend(*whole.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def piecewise_beside_single() -> Figure:
    """Fit a curve that is busy, then calm, then jumps, with one SVR and with cells."""
    rng = np.random.default_rng(0)
    X = np.sort(rng.uniform(0, 1, (700, 1)), axis=0)
    grid = np.linspace(0, 1, 2000)[:, None]

    def truth(x: Floats) -> Floats:
        return np.sin(1.4 / (x[:, 0] + 0.04)) * np.minimum(0.4 + 4 * x[:, 0], 1) + (x[:, 0] > 0.7)

    y = truth(X) + rng.normal(0, 0.15, len(X))
    single = SVR().fit(X, y)
    piecewise = PiecewiseSVR().fit(X, y)
    figure = new_figure(10.5, 3.8)
    left, right = figure.subplots(1, 2, sharey=True)
    scatter(left, X[:, 0], y)
    left.plot(grid, single.predict(grid), color=RED, linewidth=1.3)
    left.set_ylabel("y")
    draw_line_cells(right, piecewise.fits_[0], marks_roles=False)
    names = "One SVR", f"PiecewiseSVR, {len(piecewise.cells_)} cells"
    fits = single.predict(X), piecewise.predict(X)
    for ax, fitted, name in zip((left, right), fits, names, strict=True):
        error = np.sqrt(np.mean((fitted - truth(X)) ** 2))
        ax.set(title=f"{name}: error {error:.3f}", xlabel="x")
    return figure


def underfit_and_overfit() -> Figure:
    """Fit polynomials of degree 1, 2 and 5 to six points."""
    x = np.array([0.5, 1.2, 2.3, 3.0, 4.4, 5.2])
    y = np.array([0.7, 2.5, 3.1, 4.2, 4.0, 4.5])
    grid = np.linspace(0.2, 5.5, 300)
    figure = new_figure(10.5, 3.5)
    titles = {1: "Degree 1 underfits", 2: "Degree 2 follows the trend", 5: "Degree 5 overfits"}
    for ax, (degree, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        ax.plot(grid, Polynomial.fit(x, y, degree)(grid), color=BLUE)
        ax.scatter(x, y, color=INK, zorder=3)
        ax.set(title=title, xlabel="x", ylabel="y", ylim=(-0.5, 6.5))
        ax.label_outer()
    return figure


def local_weights() -> Figure:
    """Show one query's weights and local line, beside the global line, at three values of tau."""
    x = np.linspace(-3, 3, 61)
    query = 2.5
    y = x**2 + np.random.default_rng(0).normal(0, 0.5, x.size)
    global_line = LocalRegressor(bandwidth=np.inf).fit(x[:, None], y).predict(x[:, None])
    figure = new_figure(10.5, 5)
    grid = figure.subplots(2, 3, sharex=True, sharey="row", height_ratios=[3, 1])
    for (top, bottom), tau in zip(grid.T, [0.3, 1.0, 5.0], strict=True):
        model = LocalRegressor(bandwidth=tau, window="gaussian", degree=1).fit(x[:, None], y)
        ((value, slope),) = model.local_model([[query]])
        weights = np.exp(-((x - query) ** 2) / (2 * tau**2))
        top.scatter(
            x, y, s=5 + 35 * weights, color=DATA, linewidths=0, label="rows, sized by weight"
        )
        top.plot(x, global_line, color=INK, linestyle="--", linewidth=1, label="global line")
        top.plot(x, value + slope * (x - query), color=BLUE, label="local line")
        top.scatter(query, value, s=70, color=RED, zorder=3, label="prediction at the query")
        top.set(title=f"\N{GREEK SMALL LETTER TAU} = {tau:g}", ylabel="y", ylim=(-2, 10.5))
        bottom.fill_between(x, weights, color=BLUE, alpha=0.3, linewidth=0)
        bottom.set(xlabel="x", ylabel="weight", ylim=(0, 1.05))
        for ax in top, bottom:
            ax.axvline(query, color=RED, linewidth=0.7)
            ax.label_outer()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
