"""PiecewiseSVR's defaults against a grid-searched SVR and gradient boosting."""

import numpy as np
from sklearn import svm
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import common, signals
from benchmarks.common import GridSearchedSVR, race, rmse, show
from nearfit import PiecewiseSVR

TABLES = ["concrete", "airfoil", "abalone", "power_plant", "california_housing"]


def table_row(name):
    X, y, X_test, y_test = common.split(*common.read(name))
    models = PiecewiseSVR(), GridSearchedSVR()
    (ours, _), (theirs, _) = race(*(lambda m=m: m.fit(X, y) for m in models), seconds=2)
    boosting = HistGradientBoostingRegressor(max_iter=500, random_state=0).fit(X, y)
    errors = [rmse(model.predict(X_test), y_test) for model in (*models, boosting)]
    return [name, errors[0], errors[0] / errors[1], errors[0] / errors[2], ours, theirs / ours]


def curve_row(name):
    grid = {"C": [10, 100], "gamma": 10.0 ** np.arange(6)}
    errors = []
    for seed in range(3):
        X, y, truth = signals.curve(name, seed)
        models = PiecewiseSVR(), GridSearchedSVR(grid, False, svm.SVR(epsilon=0.5))
        errors.append([rmse(model.fit(X, y).predict(X), truth) for model in models])
    ours, theirs = np.mean(errors, axis=0)
    return [name, ours, theirs, ours / theirs]


def preselection_row(name, X, y):
    models = [PiecewiseSVR(loss="epsilon", preselect=rule) for rule in ("safe", None)]
    (safe, _), (full, _) = race(*(lambda m=m: m.fit(X, y) for m in models))
    difference = np.abs(models[0].predict(X) - models[1].predict(X)).max() / y.std()
    return [name, models[0].dropped_.size / y.size, safe, full, difference]


def main():
    columns = [
        "",
        "test RMSE",
        "/ grid search's",
        "/ boosting's",
        "fit, s",
        "x faster than the grid",
    ]
    rows = common.with_geometric_mean([table_row(name) for name in common.available(TABLES)])
    show(
        "PiecewiseSVR() on raw tables",
        columns,
        [*rows, *map(table_row, common.available(["tecator"]))],
    )

    rows = common.with_geometric_mean([curve_row(name) for name in signals.UNEVEN])
    columns = ["mean of 3 seeds", "RMSE to the truth", "grid search's", "ratio"]
    show("PiecewiseSVR() on curves", columns, [*rows, curve_row("sine")])

    rows = [preselection_row("sine, 20,000 rows", *signals.curve("sine", 0, 20_000)[:2])]
    rows += [
        preselection_row(name, *common.read(name)) for name in common.available(["power_plant"])
    ]
    columns = ["", "share dropped", "safe, s", "none, s", "largest difference / sd(y)"]
    show('Safe pre-selection, with loss="epsilon"', columns, rows)
