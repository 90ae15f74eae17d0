"""SVR with given parameters against LIBSVM and oneDAL, and its defaults against a grid search."""

import numpy as np
from sklearn import svm
from sklearn.datasets import make_friedman1

import nearfit
from benchmarks import common
from benchmarks.common import GridSearchedSVR, available, race, rmse, show


def problems():
    for n, C in (5000, 1), (20_000, 1), (10_000, 10):
        X, y = make_friedman1(n, noise=1, random_state=0)
        yield f"Friedman-1, {n:,} rows, C={C}", X, y, C
    for name in available(["abalone", "power_plant"]):
        X, y = common.read(name)
        yield f"{name}, scaled, C=10", (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std(), 10


def given_parameters():
    from sklearnex.svm import SVR as IntelSVR

    rows = []
    for name, X, y, C in problems():
        params = {"C": C, "gamma": 1 / X.shape[1], "epsilon": 0.1}
        models = [kind(**params) for kind in (nearfit.SVR, svm.SVR, IntelSVR)]
        fits = [t for t, _ in race(*(lambda m=m, X=X, y=y: m.fit(X, y) for m in models), seconds=1)]
        answers = race(*(lambda m=m, X=X: m.predict(X[:5000]) for m in models), seconds=1)
        predicts = [time for time, _ in answers]
        row = [name, fits[0], *np.divide(fits[1:], fits[0]), predicts[0]]
        rows.append(
            [
                *row,
                *np.divide(predicts[1:], predicts[0]),
                rmse(answers[0][1], answers[1][1]) / y.std(),
            ]
        )
    peers = ["x scikit-learn", "x intelex"]
    columns = ["", "fit, s", *peers, "predict, s", *peers, "RMS difference / sd(y)"]
    show("SVR with given parameters", columns, common.with_geometric_mean(rows))


def defaults():
    rows = []
    for name in available(["concrete", "airfoil", "abalone", "power_plant"]):
        X, y, X_test, y_test = common.split(*common.read(name))
        models = nearfit.SVR(), GridSearchedSVR()
        (ours, _), (theirs, _) = race(
            *(lambda m=m, X=X, y=y: m.fit(X, y) for m in models), seconds=2
        )
        errors = [rmse(model.predict(X_test), y_test) for model in models]
        rows.append([name, *errors, errors[0] / errors[1], ours, theirs / ours])
    columns = ["", "RMSE", "grid search's", "ratio", "fit, s", "x faster"]
    show("SVR() on raw tables", columns, common.with_geometric_mean(rows))


def main():
    given_parameters()
    defaults()
    seconds, memory = common.in_fresh_process(
        "import time, nearfit; from sklearn.datasets import make_friedman1\n"
        "X, y = make_friedman1(100_000, noise=1, random_state=0); start = time.perf_counter()\n"
        "nearfit.SVR(1, 0.1, 0.1).fit(X, y); print(time.perf_counter() - start)"
    )
    print(f"\nSVR on 100,000 rows of Friedman-1, C=1: {seconds:.1f} s, {memory:.0f} MB")
