"""PiecewiseSVR() on raw tables, beside CatBoost's defaults, side by side."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import common
from benchmarks.common import geometric_mean, rmse, show
from nearfit import PiecewiseSVR

FOLDS = 5
MIN_ROWS_FOR_ONE_FOLD = 2000
MIN_RATIO = 0.5  # In the mean, so that one easy table does not decide it.


class Score(NamedTuple):
    rmse: float
    error_ratio: float  # RMSE / CatBoost's.
    time_ratio: float  # Fit time / CatBoost's.
    coverage: float  # % of held-out rows in the 90% interval.


def catboost(X, y):
    from catboost import CatBoostRegressor

    text = [name for name in X if X[name].dtype.kind not in "biuf"]

    def prepared(table):
        return table.assign(**{name: table[name].fillna("").astype(str) for name in text})

    model = CatBoostRegressor(verbose=0, cat_features=text, allow_writing_files=False)
    model.fit(prepared(X), y)
    return lambda new: model.predict(prepared(new))


def score(table):
    """Score one table, whose target is last. Hold out each fifth, or a long table's first."""
    X = table.iloc[:, :-1]
    y = table.iloc[:, -1]
    folds = np.array_split(np.arange(len(table)), FOLDS)
    if len(table) >= MIN_ROWS_FOR_ONE_FOLD:
        folds = folds[:1]
    predicted = []
    peer_predicted = []
    inside = []
    seconds = 0.0
    peer_seconds = 0.0
    for test in folds:
        train = np.delete(np.arange(len(table)), test)
        start = time.perf_counter()
        model = PiecewiseSVR().fit(X.iloc[train], y.iloc[train])
        seconds += time.perf_counter() - start
        start = time.perf_counter()
        peer = catboost(X.iloc[train], y.iloc[train])
        peer_seconds += time.perf_counter() - start
        predicted.extend(model.predict(X.iloc[test]))
        peer_predicted.extend(peer(X.iloc[test]))
        inside.extend(y.iloc[test].between(*model.predict_interval(X.iloc[test], 0.9).T))
    actual = y.to_numpy()[np.concatenate(folds)]
    error = rmse(predicted, actual)
    return Score(
        rmse=error,
        error_ratio=error / rmse(peer_predicted, actual),
        time_ratio=seconds / peer_seconds,
        coverage=100 * float(np.mean(inside)),
    )


def main():
    tables = common.arena("tables")
    if not tables:
        return
    score(min(tables.values(), key=lambda table: table.size))  # Compiles.
    scores = pd.DataFrame(map(score, tables.values()), index=list(tables))
    ratios = scores.drop(columns="rmse")
    means = [
        geometric_mean(scores.error_ratio.clip(MIN_RATIO)),
        geometric_mean(scores.time_ratio),
        scores.coverage.mean(),
    ]
    rows = [
        *scores.itertuples(),
        [f"mean, errors floored at {MIN_RATIO}", "", *means],
        ["lowest", "", *ratios.min()],
        ["highest", "", *ratios.max()],
    ]
    columns = ["", "RMSE", "/ CatBoost's", "fit time / CatBoost's", "% in the 90% interval"]
    show("PiecewiseSVR() on raw tables", columns, rows)
    losses = scores.error_ratio[scores.error_ratio >= 1].sort_values(ascending=False)
    listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in losses.items())
    print(f"\nLower error on {np.sum(scores.error_ratio < 1)} of {len(scores)} tables.")
    print(f"The losses: {listed or 'none'}.")
