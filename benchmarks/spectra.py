"""Calibrations of spectra, beside tuned PLS for the error and CatBoost for the time."""

import time

import numpy as np
import pandas as pd

from benchmarks import common, signals
from benchmarks.common import geometric_mean, rmse, show
from benchmarks.tables import MIN_RATIO, catboost
from nearfit import LocalRegressor, PiecewiseSVR

KINDS = PiecewiseSVR, LocalRegressor


def score(table, peer_error):
    """Return, for each estimator, its error over the peer's and the % in its 90% interval."""
    train, test = (table[table.split == part].drop(columns="split") for part in ("train", "test"))
    new, truth = test.iloc[:, :-1], test.iloc[:, -1]
    for kind in KINDS:
        model = kind().fit(train.iloc[:, :-1], train.iloc[:, -1])
        yield rmse(model.predict(new), truth) / peer_error
        yield 100 * truth.between(*model.predict_interval(new, 0.9).T).mean()


def real():
    if not (tables := common.arena("spectra")):
        return
    peers = pd.read_csv(common.arena_path("spectra_peers.csv"), index_col="name").tuned
    scores = np.array([list(score(table, peers[name])) for name, table in tables.items()])
    summary = np.median(scores, axis=0)
    summary[::2] = [geometric_mean(errors.clip(MIN_RATIO)) for errors in scores.T[::2]]
    rows = [[name, *row] for name, row in zip(tables, scores, strict=True)]
    rows.append([f"mean, floored at {MIN_RATIO}; median", *summary])
    columns = [text for kind in KINDS for text in (f"{kind.__name__} / tuned PLS", "% covered")]
    show("Real spectra", ["", *columns], rows)


def many():
    X, y = signals.mixtures(12_000, 1000)
    X = pd.DataFrame(X).add_prefix("nm")
    fits = {kind.__name__: lambda X, y, kind=kind: kind().fit(X, y).predict for kind in KINDS}
    rows = []
    for name, fit in (fits | {"CatBoost": catboost}).items():
        if name in fits:
            fit(X[:700], y[:700])  # Compiles.
        start = time.perf_counter()
        predict = fit(X[:10_000], y[:10_000])
        rows.append([name, time.perf_counter() - start, rmse(predict(X[10_000:]), y[10_000:])])
    rows = [[*row, row[1] / rows[-1][1]] for row in rows]
    show("10,000 spectra of 1,000 columns", ["", "fit, s", "RMSE", "time / CatBoost's"], rows)


def main():
    real()
    many()
