"""The two experiments of the p-p-SVR paper, over 10 seeds."""

import time

import numpy as np
from sklearn import svm

import nearfit
from benchmarks import common
from benchmarks.signals import two_regimes

GRID = {"C": [1, 10, 100], "gamma": np.geomspace(0.003, 300, 11)}
METHODS = {
    "nu-SVR (scikit-learn, grid-searched)": lambda: common.GridSearchedSVR(GRID, True, svm.NuSVR()),
    "LS-SVR": nearfit.LSSVR,
    "published p-p-SVR": lambda: nearfit.PiecewiseSVR("complexity", "center", "epsilon"),
    "PiecewiseSVR()": nearfit.PiecewiseSVR,
}


def curve(seed):
    """Error is against the truth, at 200 new points."""
    (X, y, _), (X_test, _, truth) = two_regimes(seed), two_regimes(1000 + seed)
    return X, y, X_test, truth


def boston(seed):
    X, y = (values[:150] for values in common.read("boston"))
    X = np.column_stack([np.log(X[:, 0]), X[:, 1:]])
    train, test = np.split(np.random.default_rng(seed).permutation(150), [100])
    return X[train], y[train], X[test], y[test]


def trial(make, X, y, X_test, y_test):
    start = time.perf_counter()
    model = make().fit(X, y)
    seconds = time.perf_counter() - start
    support = getattr(model, "model", model).support_.size
    dropped = len(getattr(model, "dropped_", []))
    return common.rmse(model.predict(X_test), y_test), support, dropped, seconds


def main():
    experiments = {"Two-regime curve, 200 rows": curve}
    if common.available(["boston"]):
        experiments["Boston, first 150 rows, 100 for training"] = boston
    for title, data in experiments.items():
        rows = []
        for name, make in METHODS.items():
            trial(make, *data(0))  # Compiles.
            rows.append([name, *np.mean([trial(make, *data(seed)) for seed in range(10)], axis=0)])
        columns = ["mean of 10 seeds", "test RMSE", "support vectors", "dropped rows", "seconds"]
        common.show(title, columns, rows)
