"""Time, memory and error as the rows grow. Each size runs in a process of its own."""

import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_friedman1

import nearfit
from benchmarks.common import in_fresh_process, race, rmse, show

PIECEWISE = """
import time, numpy as np, nearfit
from sklearn.datasets import make_friedman1
X, y = make_friedman1({rows}, noise=1, random_state=0)
X_test, truth = make_friedman1(20_000, random_state=1)
nearfit.PiecewiseSVR().fit(X[:2000], y[:2000])
times = []
while sum(times) < 15:
    start = time.perf_counter()
    model = nearfit.PiecewiseSVR().fit(X, y)
    times.append(time.perf_counter() - start)
print(min(times), np.sqrt(np.mean((model.predict(X_test) - truth) ** 2)))
start = time.perf_counter()
for row in X_test[:1000]:
    model.predict(row[None])
print(time.perf_counter() - start)
"""
LOCAL = """
import time, numpy as np, nearfit
from benchmarks.signals import curve
X, y, truth = curve("doppler", 0, {rows})
start = time.perf_counter()
fitted = nearfit.LocalRegressor().fit(X, y).predict(X)
print(time.perf_counter() - start, np.sqrt(np.mean((fitted - truth) ** 2)))
"""
STREAM = """
import time; from nearfit.cli import run
start = time.perf_counter()
assert run([{command!r}, {model!r}, {table!r}, "-o", {out!r}]) < 2
print(time.perf_counter() - start)
"""


def growth():
    rows = [
        [n, *in_fresh_process(PIECEWISE.format(rows=n))] for n in (30_000, 100_000, 300_000, 10**6)
    ]
    for i, row in enumerate(rows):
        row.insert(2, row[1] / rows[i - 2][1] if i > 1 else "")
    columns = ["rows", "fit, s", "/ a tenth's", "RMSE to the truth", "one row, ms", "MB"]
    show("PiecewiseSVR() on Friedman-1", columns, rows)
    rows = [[n, *in_fresh_process(LOCAL.format(rows=n))] for n in (10**6, 10**7)]
    show(
        "LocalRegressor() on doppler",
        ["rows", "fit and predict, s", "RMSE to the truth", "MB"],
        rows,
    )


def threads():
    X, y = make_friedman1(100_000, noise=1, random_state=0)
    fits = (
        lambda n_jobs=n_jobs: nearfit.PiecewiseSVR(n_jobs=n_jobs).fit(X, y) for n_jobs in (2, 1)
    )
    (two, _), (one, _) = race(*fits, seconds=20)
    show(
        "PiecewiseSVR() on 100,000 rows",
        ["one thread, s", "two, s", "ratio"],
        [[one, two, one / two]],
    )


def streaming():
    X, y = make_friedman1(10**6, n_features=5, noise=1, random_state=0)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y).round(4)
    with tempfile.TemporaryDirectory() as folder:
        files = {name: str(Path(folder, f"{name}.csv")) for name in ("model", "table", "out")}
        nearfit.save(nearfit.fit(frame[:3000]), files["model"])
        text = frame.to_csv(index=False, header=False)
        Path(files["table"]).write_text("a,b,c,d,e,y\n" + 10 * text)
        row = in_fresh_process(STREAM.format(command="check", **files))
    show("nearfit check on a CSV file of ten million rows", ["seconds", "MB"], [row])


def cluster():
    import dask.dataframe as dd
    from distributed import Client

    from nearfit import cluster

    X, y = make_friedman1(1_100_000, noise=1, random_state=0)
    truth = make_friedman1(1_100_000, random_state=0)[1][10**6 :]
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    start = time.perf_counter()
    local = nearfit.PiecewiseSVR().fit(X[: 10**6], y[: 10**6])
    runs = {"one machine": (time.perf_counter() - start, local.predict(X[10**6 :]))}
    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None),
        tempfile.TemporaryDirectory() as folder,
    ):
        for i in range(11):
            frame[10**5 * i : 10**5 * (i + 1)].to_parquet(Path(folder, f"{i:02}.parquet"))
        table, start = dd.read_parquet(folder), time.perf_counter()
        model = cluster.fit(table.partitions[:10])
        seconds = time.perf_counter() - start
        runs["two Dask workers"] = seconds, model.predict(table.partitions[10]).predicted.compute()
    rows = [
        [name, seconds, f"{rmse(values, y[10**6 :]):.4f}", rmse(values, truth)]
        for name, (seconds, values) in runs.items()
    ]
    show("Friedman-1, a million rows", ["", "fit, s", "test RMSE", "RMSE to the truth"], rows)


def main():
    for part in growth, threads, streaming, cluster:
        part()
