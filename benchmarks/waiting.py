"""What a user waits for: whole processes, and the shapes of table that are slowest."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.resources import files

import numpy as np
import pandas as pd

import nearfit
from benchmarks import common
from benchmarks.common import available, race, show

IMPORTS = "-c", "import sklearn.base, pandas, numba"
LOWESS = "import numpy as np; from {} import lowess; x = np.arange(500.0); lowess(np.sin(x), x)"


def python(*arguments, first_ever=False):
    with tempfile.TemporaryDirectory() as empty:
        variables = os.environ | ({"NUMBA_CACHE_DIR": empty} if first_ever else {})
        subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, check=True)


def processes():
    def command(name, file, **options):
        return partial(python, "-m", "nearfit", name, str(file), **options), "the imports"

    peers = {
        "the imports": partial(python, *IMPORTS),
        "statsmodels'": partial(
            python, "-c", LOWESS.format("statsmodels.nonparametric.smoothers_lowess")
        ),
    }
    co2 = files("nearfit") / "data" / "co2_weekly.csv"
    cases = {
        "A script that calls lowess": (
            partial(python, "-c", LOWESS.format("nearfit")),
            "statsmodels'",
        )
    }
    if available(["mcycle"]):
        mcycle = common.DATA / "mcycle.csv"
        cases["smooth, 133 rows"] = command("smooth", mcycle)
        cases["smooth, 133 rows, first ever"] = command("smooth", mcycle, first_ever=True)
    cases["smooth, 2,284 rows, first ever"] = command("smooth", co2, first_ever=True)
    if available(["concrete"]):
        cases["compare concrete.csv"] = command("compare", common.DATA / "concrete.csv")
    rows = []
    for name, (run, peer) in cases.items():
        (ours, _), (theirs, _) = race(run, peers[peer], seconds=20)
        rows.append([name, ours, ours / theirs, peer])
    show("Whole processes", ["", "seconds", "ratio", "to"], rows)


def corners():
    rng = np.random.default_rng(0)

    def groups(count, rows):
        table = pd.DataFrame(rng.random((count * rows, 2)), columns=["x", "z"])
        table["y"] = np.sin(4 * table.x) + table.z + rng.normal(0, 0.2, len(table))
        return table.assign(g=np.repeat(np.arange(count), rows).astype(str))

    def with_intervals(kind, X, used):
        y = np.sin(X[:, 0]) + 0.2 * X[:, :used].sum(axis=1) + rng.normal(0, 0.3, len(X))
        kind().fit(X, y).predict_interval(X[:100])

    local, normal = partial(with_intervals, nearfit.LocalRegressor), rng.standard_normal
    cases = {
        "smooth, 1,000 groups of 12": lambda: nearfit.smooth("x", "y", "g", groups(1000, 12)),
        "fit, 100 groups of 30": lambda: nearfit.fit(groups(100, 30), y="y", by="g"),
        "LocalRegressor, 20,000 x 5 of 3 levels": lambda: local(rng.integers(0, 3, (20_000, 5)), 5),
        "LocalRegressor, 5,000 x 12 of 2 levels": lambda: local(rng.integers(0, 2, (5000, 12)), 12),
        "LocalRegressor, 3,000 x 499, 50 matter": lambda: local(normal((3000, 499)), 50),
        "LocalRegressor, 2,000 x 300, all matter": lambda: local(normal((2000, 300)), 300),
        "PiecewiseSVR, 1,500 x 2,000": lambda: with_intervals(
            nearfit.PiecewiseSVR, normal((1500, 2000)), 2
        ),
        "SVR, 1,500 x 20,000": lambda: with_intervals(nearfit.SVR, normal((1500, 20_000)), 2),
    }
    nearfit.fit(groups(1, 1500).drop(columns="g"), y="y")  # Compiles.
    local(normal((1500, 2)), 2)
    rows = []
    for name, run in cases.items():
        start = time.perf_counter()
        run()
        rows.append([name, time.perf_counter() - start])
    show("Slow shapes: the fit and its first intervals", ["", "seconds"], rows)


def main():
    processes()
    corners()
