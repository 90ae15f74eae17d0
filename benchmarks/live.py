"""TableModel.update: its error on real records with a sparse lab, and what it costs."""

import copy
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

import nearfit
from benchmarks import common
from benchmarks.common import geometric_mean, in_fresh_process, race, rmse, show
from benchmarks.records import TRAINING_SHARE
from benchmarks.waiting import IMPORTS, python

BLOCK = 12  # Rows that arrive together.
LAB = 6  # After each block, the lab reports every sixth of its rows.
GAINS = 0.03, 0.1, 0.3, 1
WINDOW = 360  # The half-life of the moving window, in rows.


def remedies(record, cut, frozen):
    """Return the predictions of moving-window ridge, the last result, and four bias filters."""
    y = record.iloc[:, -1].to_numpy(float)
    inputs = record.iloc[:, :-1].drop(columns="time").astype(float)
    X = (inputs - inputs[:cut].mean()) / inputs[:cut].std().replace(0, 1)
    X = X.fillna(0).clip(-6, 6).to_numpy()
    rows = np.arange(y.size)
    reported = rows[~np.isnan(y) & ((rows < cut) | ((rows - cut) % LAB == 0))]
    biases = np.zeros(len(GAINS))
    blocks = []
    for start in range(cut, y.size, BLOCK):
        known = reported[reported < start]
        weights = np.exp2((known - start) / WINDOW)
        window = Ridge(0.02 * weights.sum()).fit(X[known], y[known], weights)
        own = frozen[start - cut :][:BLOCK]
        last = np.full(own.size, y[known[-1]])
        blocks.append([window.predict(X[start:][:BLOCK]), last, *(own + biases[:, None])])
        for row in reported[(reported >= start) & (reported < start + BLOCK)]:
            biases += np.multiply(GAINS, y[row] - frozen[row - cut] - biases)
    return np.hstack(blocks)


def score(record):
    """Return the error over the frozen model's, the window's and the best's; and the coverage."""
    if "time" not in record:
        record = record.copy()
        record.insert(0, "time", pd.date_range("2031", periods=len(record), freq="s"))
    target = record.columns[-1]
    cut = int(TRAINING_SHARE * len(record))
    model = nearfit.fit(record[:cut], time="time")
    mean = record[target][:cut].mean()  # It stands for a row with no prediction.
    frozen = np.nan_to_num(model.predict(record[cut:]), nan=mean)
    answers = []
    for start in range(cut, len(record), BLOCK):
        block = record[start : start + BLOCK]
        answers.append(model.update(block.drop(columns=target)))
        model.update(block[["time", target]][::LAB])
    actual = record[target][cut:].dropna()
    answers = pd.concat(answers).loc[actual.index]
    measured = record[target][cut:].notna().to_numpy()
    errors = [rmse(p[measured], actual) for p in (frozen, *remedies(record, cut, frozen))]
    ours = rmse(answers.predicted.fillna(mean), actual)
    covered = actual.between(answers.lower, answers.upper).mean()
    return [ours / errors[0], ours / errors[1], ours / min(errors), 100 * covered]


def accuracy():
    if records := common.arena("records"):
        rows = [[name, *score(record)] for name, record in records.items()]
        ratios = list(zip(*rows, strict=True))[1:4]
        show(
            "update on real records",
            ["", "RMSE / frozen", "/ moving window", "/ best remedy", "% in the 95% interval"],
            [*rows, ["geometric mean", *map(geometric_mean, ratios), ""]],
        )


def simulated(n, start=0):
    """Return hourly rows of five inputs, and a target that lags them and drifts."""
    rng = np.random.default_rng(start)
    inputs = lfilter([0.44], [1, -0.9], rng.normal(size=(5, n)))
    drift = lfilter([0.03], [1, -0.995], rng.normal(size=n))
    table = pd.DataFrame(dict(zip("abcde", inputs, strict=True)))
    table["y"] = table.a.ewm(halflife=3).mean() + np.tanh(table.b) + drift + rng.normal(0, 0.2, n)
    table.insert(0, "time", pd.Timestamp("2031") + pd.to_timedelta(start + np.arange(n), "h"))
    return table


def costs(folder):
    trained = 3000
    model = nearfit.fit(simulated(trained))
    nearfit.save(model, folder / "fitted")
    new = simulated(200, trained)
    rows = [new[i : i + 1] for i in range(len(new))]

    def one_by_one(method):
        own = copy.copy(model)
        for row in rows:  # `predict` stays at the first row, which is its cheapest case.
            getattr(own, method)(rows[0] if method == "predict" else row)

    (updating, _), (predicting, _) = race(*(partial(one_by_one, m) for m in ("update", "predict")))
    new[:24].to_csv(folder / "day.csv", index=False)

    def command():
        shutil.copy(folder / "fitted", folder / "model")
        python("-m", "nearfit", "update", str(folder / "model"), str(folder / "day.csv"))

    (day, _), (imports, _) = race(command, partial(python, *IMPORTS), seconds=20)
    show(
        "update",
        ["", "ms", "ratio", "to"],
        [
            ["One row", 1000 * updating / len(rows), updating / predicting, "predicting it"],
            ["nearfit update, 24 rows", 1000 * day, day / imports, "the imports"],
        ],
    )
    lines = []
    for n in 100_000, 1_000_000:
        seconds, megabytes = in_fresh_process(
            f"import sys; sys.path[:0] = {sys.path[:1]}\n"
            "import time, nearfit; from benchmarks.live import simulated\n"
            f"model = nearfit.load({str(folder / 'fitted')!r})\n"
            f"model.check(simulated(99, {trained}))\n"
            "start = time.perf_counter()\n"
            f"for at in range(0, {n}, 50_000): model.update(simulated(50_000, {trained} + at))\n"
            "print(time.perf_counter() - start)"
        )
        lines.append([f"{n:,}", seconds, seconds / lines[0][1] if lines else "", megabytes])
    show("update, 50,000 rows a call", ["rows", "seconds", "/ a tenth's", "MB"], lines)


def main():
    accuracy()
    with tempfile.TemporaryDirectory() as folder:
        costs(Path(folder))
