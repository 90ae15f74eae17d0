"""PiecewiseSVR() on raw tables, beside CatBoost's defaults, side by side."""

import time

import numpy as np

from benchmarks import common
from benchmarks.common import geometric_mean, rmse, show
from nearfit import PiecewiseSVR


def catboost(X, y):
    from catboost import CatBoostRegressor

    text = [name for name in X if X[name].dtype.kind not in "biuf"]

    def prepared(table):
        return table.assign(**{name: table[name].fillna("").astype(str) for name in text})

    model = CatBoostRegressor(verbose=0, cat_features=text, allow_writing_files=False)
    model.fit(prepared(X), y)
    return lambda new: model.predict(prepared(new))


def compared(frame):
    """Hold out each fifth in turn, or only the first of a table with 2,000 rows or more."""
    errors, seconds, inside = [], np.zeros(2), []
    for held in np.array_split(np.arange(len(frame)), 5)[: 5 if len(frame) < 2000 else 1]:
        train, test = frame.drop(index=held), frame.loc[held]
        X, y, new, truth = (
            train.iloc[:, :-1],
            train.iloc[:, -1],
            test.iloc[:, :-1],
            test.iloc[:, -1],
        )
        times = [time.perf_counter()]
        model = PiecewiseSVR().fit(X, y)
        times.append(time.perf_counter())
        peer = catboost(X, y)
        seconds += np.diff([*times, time.perf_counter()])
        errors.append(np.array([model.predict(new), peer(new)]) - truth.to_numpy())
        inside.append(truth.between(*model.predict_interval(new, 0.9).T))
    ours, theirs = (rmse(own, 0) for own in np.hstack(errors))
    return ours / theirs, seconds[0] / seconds[1], 100 * np.concatenate(inside).mean()


def main():
    frames = common.arena("tables")
    if not frames:
        return
    compared(min(frames.values(), key=lambda frame: frame.size))  # Compiles.
    rows = [[name, *compared(frame)] for name, frame in frames.items()]
    errors, times, inside = np.array([row[1:] for row in rows]).T
    means = geometric_mean(errors.clip(0.5)), geometric_mean(times), np.mean(inside)
    columns = ["", "RMSE / CatBoost's", "fit time / CatBoost's", "% in the 90% interval"]
    show("PiecewiseSVR() on raw tables", columns, [*rows, ["mean, errors floored at 0.5", *means]])
    print(f"\nLower error on {np.sum(errors < 1)} of {errors.size} tables.")
