"""Smoothing that adapts, the coverage of intervals, and false alarms."""

import numpy as np

from benchmarks import common, signals
from benchmarks.common import available, rmse, show
from nearfit import SVR, LocalRegressor, PiecewiseSVR

ESTIMATORS = [LocalRegressor, SVR, PiecewiseSVR]
NAMES = [kind.__name__ for kind in ESTIMATORS]
TABLES = ["concrete", "airfoil", "abalone", "power_plant", "california_housing"]
# Recorded from R's locfit, lp(x, nn=0, h=0, adpen=4, acri="cp"), on the same curves and seeds.
LOCFIT = {"doppler": 0.269, "bumps": 0.336, "heavisine": 0.211, "blocks": 0.390, "sine": 0.115}


def covered(interval, values):
    return (interval[:, 0] <= values) & (values <= interval[:, 1])


def against_best_span(samples):
    """Return the default's mean error, and a quadratic's with the best span in hindsight."""

    def error(**params):
        return np.mean(
            [rmse(LocalRegressor(**params).fit(X, y).predict(X), f) for X, y, f in samples]
        )

    return error(), min(error(span=span, degree=2) for span in np.geomspace(0.004, 1.5, 40))


def accuracy():
    rows = []
    for name in signals.NAMES:
        ours, best = against_best_span([signals.curve(name, seed) for seed in range(3)])
        rows.append([name, ours, ours / LOCFIT[name], ours / best])
    ours, best = against_best_span([signals.serial_noise(seed) for seed in range(20)])
    rows = [
        *common.with_geometric_mean(rows),
        ["sine, AR(1) noise, rho 0.7", ours, "", ours / best],
    ]
    show(
        "LocalRegressor() on curves", ["", "RMSE to the truth", "/ locfit's", "/ best span's"], rows
    )


def confidence():
    makers = {name: lambda seed, name=name: signals.curve(name, seed) for name in signals.NAMES}
    rows = []
    for name, make in (makers | {"sine, AR(1) noise": signals.serial_noise}).items():
        shares = [
            covered(LocalRegressor().fit(X, y).predict_interval(X, kind="confidence"), truth).mean()
            for X, y, truth in map(make, range(20))
        ]
        rows.append([name, 100 * np.mean(shares)])
    show(
        "LocalRegressor's 95% confidence bands",
        ["mean of 20 seeds", "% of the curve covered"],
        rows,
    )


def skewed():
    X_new, y_new, _ = signals.skewed_noise(1000, 30_000)
    thirds, rows = (3 * X_new[:, 0]).astype(int), []
    for kind in ESTIMATORS:
        results = []
        for seed in range(5):
            model = kind().fit(*signals.skewed_noise(seed, 3000)[:2])
            inside = covered(model.predict_interval(X_new, 0.9), y_new)
            alarms = np.mean(model.p_values(X_new, y_new) < 0.01)
            results.append([*(inside[thirds == third].mean() for third in range(3)), alarms])
        lows, highs = 100 * np.min(results, axis=0), 100 * np.max(results, axis=0)
        rows.append(
            [kind.__name__, *(f"{a:.1f} to {b:.1f}" for a, b in zip(lows, highs, strict=True))]
        )
    columns = ["range of 5 seeds", "first third", "middle", "last third", "% of p under 0.01"]
    show("90% prediction intervals, skewed noise that grows 20-fold: % covered", columns, rows)


def held_out(kind, name, splits):
    inside, alarms = [], []
    for seed in range(splits):
        X, y, X_test, y_test = common.split(*common.read(name), seed)
        model = kind().fit(X, y)
        inside.append(covered(model.predict_interval(X_test, 0.9), y_test))
        alarms.append(model.p_values(X_test, y_test) < 0.01)
    return f"{100 * np.mean(inside):.1f} ({100 * np.mean(alarms):.1f})"


def tables():
    # One split of a small table tests on 200 or 300 rows, which is 2 points of chance either way.
    runs = [(name, 1) for name in available(TABLES)] + [
        (name, 10) for name in available(TABLES[:2])
    ]
    rows = [
        [
            name + f", {splits} splits" * (splits > 1),
            *(held_out(k, name, splits) for k in ESTIMATORS),
        ]
        for name, splits in runs
    ]
    show("Held-out rows: % in the 90% interval (% of p under 0.01)", ["", *NAMES], rows)
    for name in available(["mcycle"]):
        X, y = common.read(name)
        at = np.r_[np.linspace(3, 12, 10), np.linspace(28, 32, 10)][:, None]
        widths = [np.ptp(kind().fit(X, y).predict_interval(at, 0.9), axis=1) for kind in ESTIMATORS]
        row = [
            "width at 28 to 32 ms / at 3 to 12 ms",
            *(w[10:].mean() / w[:10].mean() for w in widths),
        ]
        show("mcycle's prediction band", ["", *NAMES], [row])


def scaling():
    rows = []
    for n in 100_000, 1_000_000:
        X, y, _ = signals.curve("doppler", 0, n)
        ((seconds, _),) = common.race(
            lambda X=X, y=y: LocalRegressor().fit(X, y).predict_interval(X, kind="confidence")
        )
        rows.append([n, seconds, seconds / rows[0][1] if rows else 1])
    show("LocalRegressor() with bands, on doppler", ["rows", "seconds", "ratio"], rows)


def main():
    for part in accuracy, confidence, skewed, tables, scaling:
        part()
