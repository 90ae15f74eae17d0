"""Timing, data and printing for the benchmarks."""

import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

DATA = Path(__file__).parents[2] / "shared" / "data"
BEFORE = None  # A checkout of release 0.2, for the jobs that it is the peer of.


def race(*contenders, seconds=4.0):
    """Return each function's (best time, result). They take turns until the time is used.

    The first, nearfit, always runs again, as its first run may compile.
    """
    times, results = [[] for _ in contenders], [None] * len(contenders)
    for turn in range(9):
        for i, run in enumerate(contenders):
            if turn == 0 or sum(times[i][i == 0 :]) < seconds:
                start = time.perf_counter()
                results[i] = run()
                times[i].append(time.perf_counter() - start)
    return [(min(spent), result) for spent, result in zip(times, results, strict=True)]


def in_fresh_process(code, before=False):
    """Run code that prints numbers; return them, and last the peak memory in MB.

    With `before`, it imports release 0.2.
    """
    code = f"import sys; sys.path.insert(0, {str(BEFORE / 'src')!r})\n{code}" if before else code
    peak = "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024)"
    output = subprocess.run(
        [sys.executable, "-c", f"{code}\n{peak}"], stdout=subprocess.PIPE, text=True, check=True
    )
    return [float(word) for word in output.stdout.split()]


def show(title, columns, rows):
    """Print a Markdown table."""

    def text(cell):
        if isinstance(cell, str):
            return cell
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}"

    lines = [columns, *([text(cell) for cell in row] for row in rows)]
    widths = [max(len(line[j]) for line in lines) for j in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n## {title}\n")
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |", flush=True)


def rmse(predicted, actual):
    return float(np.sqrt(np.mean((np.asarray(predicted) - actual) ** 2)))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values), axis=0)))


def with_geometric_mean(rows):
    """Add a last row with each column's geometric mean."""
    columns = list(zip(*rows, strict=True))[1:]
    return [*rows, ["geometric mean", *map(geometric_mean, columns)]] if rows else []


def available(names):
    """Return the tables that are present, and say which are not."""
    missing = [name for name in names if not (DATA / f"{name}.csv").exists()]
    if missing:
        print(f"\nSkipping {', '.join(missing)}: give the folder of tables with --data.")
    return [name for name in names if name not in missing]


def read(name):
    """Return a table's raw X, with text as 0/1 columns, and its last column."""
    frame = pd.read_csv(DATA / f"{name}.csv")
    return pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), frame.iloc[:, -1].to_numpy(float)


def split(X, y, seed=0):
    """Return X_train, y_train, X_test, y_test: 80/20 at random."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [int(0.8 * len(y))])
    return X[train], y[train], X[test], y[test]


class GridSearchedSVR:
    """scikit-learn's SVR as a careful user tunes it: 3 folds on up to 4,000 rows, on all cores."""

    def __init__(self, grid=None, scaled=True, estimator=None):
        self.grid, self.scaled, self.estimator = grid, scaled, estimator or SVR(epsilon=0.1)

    def fit(self, X, y):
        self.scaler = StandardScaler(with_mean=self.scaled, with_std=self.scaled).fit(X)
        self.center, self.spread = (y.mean(), y.std()) if self.scaled else (0, 1)
        X, y = self.scaler.transform(X), (y - self.center) / self.spread
        gammas = np.array([0.1, 0.3, 1, 3, 10]) / X.shape[1]
        grid = self.grid or {"C": [1, 10, 100], "gamma": gammas}
        search = GridSearchCV(
            self.estimator, grid, scoring="neg_mean_squared_error", cv=3, refit=False, n_jobs=-1
        )
        rows = np.random.default_rng(0).permutation(len(y))[:4000]
        with joblib.parallel_config(backend="threading"):  # LIBSVM releases the GIL.
            best = search.fit(X[rows], y[rows]).best_params_
        self.model = clone(self.estimator).set_params(**best).fit(X, y)
        return self

    def predict(self, X):
        return self.model.predict(self.scaler.transform(X)) * self.spread + self.center


def say_skipping(kind):
    print(f"\nSkipping the real {kind}: there are none beside the folder given to --data.")


def arena_path(name):
    return DATA.parent / "arena" / name


def arena(kind):
    """Return the Parquet tables in the folder arena/KIND beside the public tables, by name."""
    paths = sorted(arena_path(kind).glob("*.parquet"))
    if not paths:
        say_skipping(kind)
    return {path.stem: pd.read_parquet(path) for path in paths}
