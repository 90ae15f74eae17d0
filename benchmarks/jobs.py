"""The jobs that users wait for, each as our time over a peer's: warm, and side by side."""

import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import make_friedman1
from statsmodels.nonparametric.smoothers_lowess import lowess

import nearfit
from benchmarks import common
from benchmarks.common import geometric_mean, in_fresh_process, race, show
from benchmarks.records import TRAINING_SHARE
from benchmarks.tables import catboost
from benchmarks.waiting import IMPORTS, python

BAM = """
suppressMessages(library(mgcv))
rows <- as.data.frame(matrix(readBin("{path}", "double", 2e6), ncol = 2))
job <- function(rows) {{
  model <- bam(V2 ~ s(V1), data = rows, family = {family}, discrete = TRUE, nthreads = 2)
  predict(model, rows, se.fit = TRUE)
}}
invisible(job(rows[1:1000, ]))
cat(system.time(job(rows))[["elapsed"]])
"""
GROUPS = """
import time, numpy as np, pandas as pd, nearfit
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.random((3000, 2)), columns=["x", "z"])
table["y"] = np.sin(4 * table.x) + table.z + rng.normal(0, 0.2, 3000)
table["g"] = np.repeat(np.arange(100), 30).astype(str)
nearfit.fit(table[:300], y="y", by="g")
start = time.perf_counter()
nearfit.fit(table, y="y", by="g")
print(time.perf_counter() - start)
"""
CHECK = """
import time, pandas as pd, nearfit; from nearfit.cli import run
nearfit.save(nearfit.fit(pd.read_csv("{folder}/few.csv")), "{folder}/model")
for name in "few", "many":
    start = time.perf_counter()
    assert run(["check", "{folder}/model", f"{folder}/{{name}}.csv", "-o", "{folder}/out.csv"]) < 2
print(time.perf_counter() - start)
"""


def ratio(ours, theirs, seconds=4.0):
    (own, _), (peer, _) = race(ours, theirs, seconds=seconds)
    return own / peer


def small_smooths():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(20_000), "g": np.repeat(np.arange(500), 40)})
    table["y"] = np.sin(5 * table.x + table.g) + rng.normal(0, 0.3, len(table))

    def loop():
        return [lowess(part.y, part.x, frac=0.5, it=0) for _, part in table.groupby("g")]

    for name, given in ("span and degree given", {"span": 0.5, "degree": 1}), ("no settings", {}):
        ours = partial(nearfit.smooth, "x", "y", "g", table, **given)
        yield f"smooth, 500 groups of 40, {name}", "a loop over lowess", ratio(ours, loop)


def large_smooths():
    if not shutil.which("Rscript"):
        print("\nSkipping the smooths of a million rows: they need R, with mgcv.")
        return
    rng = np.random.default_rng(0)
    x = rng.random(10**6)
    curve = np.sin(8 * x) + x
    targets = {"gaussian": rng.normal(curve, 0.5), "binomial": rng.binomial(1, expit(curve)) * 1.0}
    for family, y in targets.items():
        ((ours, _),) = race(partial(nearfit.smooth, x, y))
        with tempfile.TemporaryDirectory() as folder:
            np.r_[x, y].tofile(path := Path(folder, "rows"))
            script = BAM.format(path=path.as_posix(), family=family)
            theirs = float(subprocess.check_output(["Rscript", "-e", script]))
        yield f"smooth, a million rows, {family}", "mgcv's bam", ours / theirs


def records():
    ratios = []
    for record in common.arena("records").values():
        train = record[: int(TRAINING_SHARE * len(record))]
        known = train.dropna(subset=train.columns[-1]).drop(columns="time", errors="ignore")
        ours = partial(nearfit.fit, train, time="auto" if "time" in record else "row")
        ratios.append(ratio(ours, partial(catboost, known.iloc[:, :-1], known.iloc[:, -1]), 0))
    if ratios:
        yield f"fit, {len(ratios)} records", "CatBoost", geometric_mean(ratios)


def predictions():
    ratios = []
    for table in common.arena("tables").values():
        held = len(table) // 5
        X, y, new = table.iloc[held:, :-1], table.iloc[held:, -1], table.iloc[:held, :-1]
        predictors = nearfit.PiecewiseSVR().fit(X, y).predict, catboost(X, y)
        ratios.append(
            [ratio(*(partial(f, rows) for f in predictors)) for rows in (new[:1].copy(), new)]
        )
    for name, column in zip(("one row", "a whole table"), zip(*ratios, strict=True), strict=False):
        yield f"predict, {name}, {len(ratios)} tables", "CatBoost", geometric_mean(column)


def beside_release():
    if common.BEFORE is None:
        print("\nSkipping the jobs whose peer is release 0.2: give its checkout with --before.")
        return

    def over_release(code):
        return in_fresh_process(code)[0] / in_fresh_process(code, before=True)[0]

    yield "fit, 100 groups of 30", "release 0.2", over_release(GROUPS)
    X, y = make_friedman1(10**6, n_features=5, noise=1, random_state=0)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y).round(4)
    with tempfile.TemporaryDirectory() as folder:
        frame[:3000].to_csv(f"{folder}/few.csv", index=False)
        text = frame.to_csv(index=False, header=False)
        Path(folder, "many.csv").write_text("a,b,c,d,e,y\n" + 10 * text)
        yield "check, ten million rows", "release 0.2", over_release(CHECK.format(folder=folder))


def first_fit():
    if common.available(["concrete"]):
        fit = "-m", "nearfit", "fit", str(common.DATA / "concrete.csv")
        start = time.perf_counter()
        python(*fit, first_ever=True)
        seconds = time.perf_counter() - start
        yield "the first-ever fit", "the imports", seconds / race(partial(python, *IMPORTS))[0][0]


def main():
    jobs = small_smooths, large_smooths, records, predictions, beside_release, first_fit
    show("Jobs", ["", "peer", "our time / the peer's"], [row for job in jobs for row in job()])
