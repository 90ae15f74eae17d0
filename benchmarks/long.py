"""Pre-selection on long tables: error, size and time, beside keeping every row."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nearfit
from benchmarks import common
from benchmarks.common import geometric_mean, in_fresh_process, rmse, show

MILLION = """
import os, tempfile, time, numpy as np, nearfit
from sklearn.datasets import make_friedman1
X, y = make_friedman1(10**6, noise=1, random_state=7)
new, truth = make_friedman1(100_000, random_state=8)
nearfit.PiecewiseSVR({options}).fit(X[:3000], y[:3000]).predict(new)
start = time.perf_counter()
model = nearfit.PiecewiseSVR({options}).fit(X, y)
print(time.perf_counter() - start)
times = []
for _ in range(3):
    start = time.perf_counter()
    predicted = model.predict(new)
    times.append(time.perf_counter() - start)
print(min(times), np.sqrt(np.mean((predicted - truth) ** 2)), len(model.support_))
with tempfile.TemporaryDirectory() as folder:
    nearfit.save(model, folder + "/model")
    print(os.path.getsize(folder + "/model") / 1e6)
"""


def score(table):
    """Return the test error, the file's MB, and the % of rows kept and of readings covered."""
    held = min(len(table) // 5, 20_000)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    with tempfile.TemporaryDirectory() as folder:
        nearfit.save(nearfit.PiecewiseSVR().fit(X[held:], y[held:]), path := Path(folder, "model"))
        megabytes, model = path.stat().st_size / 1e6, nearfit.load(path)
    inside = y[:held].between(*model.predict_interval(X[:held], 0.9).T)
    kept = len(model.support_) / (len(table) - held)
    return rmse(model.predict(X[:held]), y[:held]), megabytes, 100 * kept, 100 * inside.mean()


def real():
    if not (tables := common.arena("long")):
        return
    before = pd.read_csv(common.arena_path("long_0_2.csv"), index_col="name").loc[list(tables)]
    scores = np.array([score(table) for table in tables.values()])
    scores[:, :2] /= before[["rmse", "megabytes"]].to_numpy()
    rows = [[name, *row] for name, row in zip(tables, scores, strict=True)]
    rows.append(["geometric mean", *map(geometric_mean, scores.T[:2]), "", ""])
    columns = ["", "RMSE / 0.2's", "file / 0.2's", "% support vectors", "% in the 90% interval"]
    show("PiecewiseSVR() on long tables", columns, rows)


def million():
    runs = {"default": ("", False), "preselect=None": ("preselect=None", False)}
    runs |= {"release 0.2": ("", True)} if common.BEFORE else {}
    rows = [
        [name, *in_fresh_process(MILLION.format(options=options), before)[:-1]]
        for name, (options, before) in runs.items()
    ]
    columns = ["", "fit, s", "predict 100,000, s", "RMSE to the truth", "support vectors", "MB"]
    show("Friedman-1, a million rows", columns, rows)


def main():
    real()
    million()
