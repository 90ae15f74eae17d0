"""smooth's defaults on real scatter plots, beside results recorded from mgcv's gam."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import nearfit
from benchmarks import common
from benchmarks.common import geometric_mean, rmse, show

FOLDS = 5
GRID_POINTS = 600
MIN_SWING = 0.03  # Of sd(y); a smaller reversal is not a turn.


class Score(NamedTuple):
    rmse: float  # Cross-validated.
    turns: int  # Peaks and troughs of the curve.
    overshoot: float  # How far the curve leaves the range of y, as a share of that range.
    shift: float  # How far the curve moves when the last rows are dropped, in sd(y).


def fitted_curve(x, y):
    """Return the default smooth, as a function of x."""
    model = nearfit.smooth(x, y).model
    return lambda at: model.predict(at.reshape(-1, 1))


def held_out_folds(x):
    """Hold out distinct values of x with all their rows; never the ends, so none extrapolates."""
    distinct = np.unique(x)
    labels = np.random.default_rng(0).permutation(distinct.size) % FOLDS
    return [np.isin(x, values) for _, values in pd.Series(distinct[1:-1]).groupby(labels[1:-1])]


def cross_validated_rmse(x, y):
    residuals = []
    for test in held_out_folds(x):
        curve = fitted_curve(x[~test], y[~test])
        residuals.extend(y[test] - curve(x[test]))
    return rmse(residuals, 0)


def count_turns(values, min_swing):
    """Count the peaks and troughs that the values then leave by more than `min_swing`."""
    moved = np.flatnonzero(np.abs(values - values[0]) > min_swing)
    if not moved.size:
        return 0
    sign = np.sign(values[moved[0]] - values[0])  # 1 while rising, -1 while falling.
    peak = -np.inf
    turns = 0
    for value in values[moved[0] :]:
        peak = max(peak, sign * value)
        if peak - sign * value > min_swing:
            turns += 1
            sign = -sign
            peak = sign * value
    return turns


def largest_shift(x, y, curve):
    """Drop the last 1% to 4% of the rows along x; return the largest RMS move of the first 80%."""
    order = np.argsort(x, kind="stable")
    at = x[order[: int(0.8 * x.size)]]
    before = curve(at)
    step = max(1, x.size // 100)
    moves = []
    for dropped in range(step, 5 * step, step):
        train = order[:-dropped]
        moves.append(rmse(fitted_curve(x[train], y[train])(at), before))
    return max(moves)


def score(x, y):
    """Score one scatter plot, given as two arrays."""
    curve = fitted_curve(x, y)
    even = np.linspace(x.min(), x.max(), GRID_POINTS)
    quantiles = np.quantile(x, np.linspace(0, 1, GRID_POINTS))
    values = curve(np.union1d(even, quantiles))
    excess = np.abs(values - values.clip(y.min(), y.max()))
    return Score(
        rmse=cross_validated_rmse(x, y),
        turns=count_turns(values, MIN_SWING * y.std()),
        overshoot=float(excess.max() / np.ptp(y)),
        shift=float(largest_shift(x, y, curve) / y.std()),
    )


def flaws(ours, peer, sd):
    """Name the ways in which one score is clearly behind another, on a y of this sd."""
    names = []
    if ours.rmse > 1.15 * peer.rmse + 0.02 * sd:
        names.append("worse")
    # More turns are welcome if they lower the error.
    if ours.turns > 2 * peer.turns + 2 and ours.rmse > 0.95 * peer.rmse:
        names.append("wiggly")
    if ours.overshoot > peer.overshoot + 0.05:
        names.append("wild")
    if ours.shift > peer.shift + 0.15:
        names.append("unstable")
    return names


def main():
    plots_path = common.arena_path("curves.parquet")
    mgcv_path = common.arena_path("curves_mgcv.csv")
    if not (plots_path.exists() and mgcv_path.exists()):
        common.say_skipping("curves")
        return
    mgcv = pd.read_csv(mgcv_path, index_col="name")
    rows = []
    ratios = []
    flawed = []
    for name, plot in pd.read_parquet(plots_path).groupby("name"):
        ours = score(plot.x.to_numpy(), plot.y.to_numpy())
        peer = Score(**mgcv.loc[name])
        ratio = ours.rmse / peer.rmse
        verdict = ", ".join(flaws(ours, peer, plot.y.std(ddof=0)))
        rows.append([name, ratio, ours.turns, peer.turns, ours.overshoot, ours.shift, verdict])
        ratios.append(ratio)
        if verdict:
            flawed.append(f"{name} ({verdict})")
    columns = ["", "RMSE / mgcv's", "turns", "mgcv's turns", "overshoot", "shift / sd(y)", "flaws"]
    show("smooth on real scatter plots", columns, rows)
    print(f"\nRMSE / mgcv's on {len(rows)} plots: {geometric_mean(ratios):.3f} (geometric mean).")
    print(f"With a flaw: {', '.join(flawed) or 'none'}.")
