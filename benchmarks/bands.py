"""What stands around a curve: centiles, bands of each kind, monotone fits, factors and surfaces."""

import numpy as np
import pandas as pd
from scipy.interpolate import RBFInterpolator
from scipy.special import expit

from benchmarks import common
from benchmarks.common import rmse, show
from benchmarks.curves import GRID_POINTS, MIN_SWING, count_turns, held_out_folds
from nearfit import LocalRegressor, smooth

SEEDS = range(100, 140)  # No constant was set on these.
LEVELS = np.array([0.03, 0.25, 0.5, 0.75, 0.97])
RISING = {
    "line": lambda x: x,
    "logistic": lambda x: expit(12 * x - 6),
    "saturating": lambda x: 1 - np.exp(-6 * x),
    "threshold": lambda x: 4 * np.maximum(x - 0.5, 0) ** 2,
    "two rises": lambda x: (expit(40 * x - 10) + expit(40 * x - 30)) / 2,
}
TURNING = {
    "sine": lambda x: np.sin(10 * x),
    "peak": lambda x: np.exp(-72 * (x - 0.5) ** 2),
}
SURFACES = {
    "Franke's": lambda a, b: (
        0.75 * np.exp(-((9 * a - 2) ** 2 + (9 * b - 2) ** 2) / 4)
        + 0.75 * np.exp(-((9 * a + 1) ** 2) / 49 - (9 * b + 1) / 10)
        + 0.5 * np.exp(-((9 * a - 7) ** 2 + (9 * b - 3) ** 2) / 4)
        - 0.2 * np.exp(-((9 * a - 4) ** 2) - (9 * b - 7) ** 2)
    ),
    "cliff": lambda a, b: np.tanh(9 * (b - a)),
    "cone": lambda a, b: np.hypot(a - 0.4, b - 0.6),
    "ripples": lambda a, b: np.sin(9 * a * b) + np.cos(7 * a),
}


def percent_within(lower, truth, upper):
    return 100 * np.mean((lower <= truth) & (truth <= upper))


def noisy(curve, seed, n, noise):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(n))
    return x, curve(x) + rng.normal(0, noise, n)


def slope_coverage(curve, seed, n):
    x, y = noisy(curve, seed, n, 0.1)
    slopes, std = (a[:, 0] for a in smooth(x, y).model.gradient(x, return_std=True))
    truth = (curve(x + 1e-6) - curve(x - 1e-6)) / 2e-6
    return percent_within(slopes - 1.96 * std, truth, slopes + 1.96 * std)


def monotone_scores(curve, seed, n):
    """Return the band's coverage, and the squared errors with and without the constraint."""
    x, y = noisy(curve, seed, n, 0.2)
    fits = smooth(x, y, monotone="increasing"), smooth(x, y)
    errors = [rmse(fit.fitted, curve(x)) ** 2 for fit in fits]
    return percent_within(fits[0].lower, curve(x), fits[0].upper), *errors


def subjects_coverage(curve, seed, subjects, visits):
    """Each subject has its own level, slope and times."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(subjects), visits)
    x = rng.random(who.size)
    levels, slopes = rng.normal(0, 0.3, (2, subjects))[:, who]
    fit = smooth(x, curve(x) + levels + slopes * x + rng.normal(0, 0.1, x.size), groups=who)
    return percent_within(fit.lower, curve(x), fit.upper)


def skew_tails(seed, n, change):
    """Return the % of new rows in the lower and upper 5% tails, in the first and last fifth."""
    rng = np.random.default_rng(seed)

    def draw(size):
        x = rng.uniform(0, 10, size)
        right, left = rng.gamma(2, 1, (2, size)) - 2
        return x, np.sin(x) + change(x) * right - (1 - change(x)) * left

    model = smooth(*draw(n)).model
    x, y = draw(20_000)
    lower, upper = model.predict_quantile(x, [0.05, 0.95]).T
    return [100 * tail[end].mean() for end in (x < 2, x > 8) for tail in (y < lower, y > upper)]


def factor_error(seed, levels, interaction):
    """Return the error of one fit with the factor beside x, over that of a curve a level."""
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(0, 10, 600), rng.integers(0, levels, 600)
    truth = 3 * np.sin(x) + 0.8 * g + interaction * np.cos(x / 2 + 2 * g)
    table = pd.DataFrame({"x": x, "g": g.astype(str), "y": truth + rng.normal(0, 1, 600)})
    fits = smooth(["x", "g"], "y", data=table), smooth("x", "y", by="g", data=table)
    return rmse(fits[0].fitted, truth) / rmse(fits[1].fitted, truth)


def surface_error(surface, seed):
    X, new = np.split(np.random.default_rng(seed).random((2300, 2)), [300])
    y, truth = surface(*X.T), surface(*new.T)
    ours = LocalRegressor().fit(X, y).predict(new)
    return rmse(ours, truth) / rmse(RBFInterpolator(X, y)(new), truth)


def simulated():
    rows = []
    for name, curve in (RISING | TURNING).items():
        row = [np.mean([slope_coverage(curve, s, n) for s in SEEDS]) for n in (100, 1000)]
        for design in (6, 30), (40, 5):
            row.append(np.mean([subjects_coverage(curve, s, *design) for s in SEEDS]))
        rows.append([name, *row])
    columns = ["slopes, 100 rows", "1,000 rows", "6 subjects of 30 rows", "40 of 5"]
    show("95% bands: % of the truth covered", ["", *columns], common.with_geometric_mean(rows))
    rows = []
    for name, curve in RISING.items():
        means = [np.mean([monotone_scores(curve, s, n) for s in SEEDS], 0) for n in (40, 400)]
        rows.append([name, *(v for m in means for v in (m[0], np.sqrt(m[1] / m[2])))])
    columns = ["40 rows: % covered", "error / the free fit's", "400 rows: % covered", "error"]
    show("monotone=", ["", *columns], common.with_geometric_mean(rows))
    rows = [
        [f"{name}, {n:,} rows", *np.mean([skew_tails(s, n, change) for s in SEEDS[:10]], axis=0)]
        for name, change in {"sudden": lambda x: 1.0 * (x < 5), "gradual": lambda x: x / 10}.items()
        for n in (1000, 4000)
    ]
    show(
        "A skew that reverses: % in 5% tails", ["", "first: low", "high", "last: low", "high"], rows
    )
    rows = [
        [
            f"{k} levels",
            *(np.mean([factor_error(s, k, i) for s in SEEDS[:10]]) for i in (0, 0.4, 2)),
        ]
        for k in (2, 5)
    ]
    show("A factor beside x: error / by=", ["", "parallel", "nearly", "not at all"], rows)
    rows = [[k, np.mean([surface_error(f, s) for s in SEEDS[:5]])] for k, f in SURFACES.items()]
    show("Exact surfaces, from 300 points", ["", "error / a thin-plate spline's"], rows)


def centiles():
    if not (path := common.arena_path("centiles_qgam.csv")).exists():
        common.say_skipping("centiles")
        return
    plots = pd.read_parquet(common.arena_path("curves.parquet")).groupby("name")
    rows = []
    for name, loss, turns in pd.read_csv(path).itertuples(index=False):
        x, y = plots.get_group(name)[["x", "y"]].to_numpy().T
        errors = np.vstack(
            [
                y[test, None] - smooth(x[~test], y[~test]).model.predict_quantile(x[test], LEVELS)
                for test in held_out_folds(x)
            ]
        )
        shares = np.linspace(0, 1, GRID_POINTS)
        grid = np.union1d(x.min() + np.ptp(x) * shares, np.quantile(x, shares))
        curves = smooth(x, y).model.predict_quantile(grid, LEVELS).T
        ours = sum(count_turns(curve, MIN_SWING * y.std()) for curve in curves)
        rows.append(
            [name, np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean() / loss, ours, turns]
        )
    show(
        "Five centiles of real scatter plots",
        ["", "pinball loss / qgam's", "turns", "qgam's"],
        rows,
    )
    print(
        f"\nLoss / qgam's: {common.geometric_mean([row[1] for row in rows]):.3f} (geometric mean)."
    )


def main():
    centiles()
    simulated()
