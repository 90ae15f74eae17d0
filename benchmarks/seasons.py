"""`decompose` on real and simulated series, and `STL` beside statsmodels'."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from statsmodels.tsa import seasonal as statsmodels

from benchmarks import common
from benchmarks.common import geometric_mean, race, rmse, show
from nearfit import STL, decompose

SEEDS = range(1000, 1100)  # No constant was set on these.


def autoregressive(rng, n, rho):
    """Return AR(1) noise with innovations of sd 1; at rho 1, a random walk."""
    return lfilter([1], [1, -rho], rng.normal(size=n + 100))[100:]


def with_holes(n, seed):
    """Mark a tenth of the rows, and one run of a twenty-fifth."""
    rng = np.random.default_rng(seed)
    is_hole = np.isin(np.arange(n), rng.choice(np.arange(2, n - 2), n // 10, replace=False))
    first = rng.integers(n // 5, 4 * n // 5)
    is_hole[first : first + n // 25] = True
    return is_hole


def finds_a_season(seed, n, rho, frequency):
    times = np.arange(n) if frequency is None else pd.date_range("2001", periods=n, freq=frequency)
    return bool(decompose(times, 100 + autoregressive(np.random.default_rng(seed), n, rho)).periods)


def seasonal_series(seed, n, period, rho):
    """Return y, with a remainder of sd 1, and its trend."""
    rng = np.random.default_rng(seed)
    t = np.arange(n)
    trend = 3 * np.sin(5 * t / n + rng.uniform(0, 6)) + 4 * t / n
    angles = 2 * np.pi * t / period
    season = (2 + t / n) * np.sin(angles) + np.cos(2 * angles + 1)
    return trend + season + np.sqrt(1 - rho**2) * autoregressive(rng, n, rho), trend


def trend_coverage(seed, n, period, rho):
    y, trend = seasonal_series(seed, n, period, rho)
    parts = decompose(np.arange(n), y)
    is_right = len(parts.periods) == 1 and abs(parts.periods[0] / period - 1) < 0.01
    return 100 * np.mean((parts.lower <= trend) & (trend <= parts.upper)), 100 * is_right


def two_seasons(n):
    t = np.arange(n)
    y = 50 + 3 * np.sin(2 * np.pi * t / 24) + 2 * (t % 168 >= 120) + 5 * np.sin(9 * t / n)
    return y + autoregressive(np.random.default_rng(0), n, 0.6)


def real():
    if not (path := common.arena_path("seasons.parquet")).exists():
        common.say_skipping("series")
        return
    peer = pd.read_csv(common.arena_path("seasons_peers.csv"), index_col="name").stl
    rows = []
    for name, series in pd.read_parquet(path).groupby("name"):
        holes = [with_holes(len(series), seed) for seed in range(3)]
        fills = [decompose(series.time, series.y.mask(h)).fitted[h] - series.y[h] for h in holes]
        periods = ", ".join(f"{p:g}" for p in decompose(series.time, series.y).periods)
        rows.append([name, rmse(np.concatenate(fills), 0) / peer[name], periods])
    show("decompose fills holes in real series", ["", "RMSE / MSTL's best", "days found"], rows)
    print(f"\nGeometric mean: {geometric_mean([row[1] for row in rows]):.3f}.")


def simulated(seeds=SEEDS):
    designs = {"120 months": (120, "MS"), "1,000 days": (1000, "D"), "300 numbers": (300, None)}
    rhos = 0, 0.5, 0.9, 1
    rows = [
        [name, *(100 * np.mean([finds_a_season(s, n, rho, f) for s in seeds]) for rho in rhos)]
        for name, (n, f) in designs.items()
    ]
    show("% of AR(1) series in which a season is found", ["rho", *map(str, rhos)], rows)
    rows = []
    for n, period in (144, 12), (730, 7), (1500, 52.18), (3000, 24):
        means = [
            np.mean([trend_coverage(s, n, period, r) for s in seeds[:30]], 0) for r in (0, 0.4, 0.7)
        ]
        rows.append(
            [f"{n:,} rows of period {period}", *np.transpose(means)[0], np.mean(means, 0)[1]]
        )
    columns = ["% of the trend in its 95% band", "rho 0", "0.4", "0.7", "% with the right period"]
    show("Simulated seasonal series", columns, rows)


def speed():
    rows = []
    for n, period, robust in (240, 12, False), (240, 12, True), (100_000, 288, False):
        y = seasonal_series(0, n, period, 0)[0]
        ours, peer = race(
            *(
                lambda k=k, y=y, p=period, r=robust: k(y, p, robust=r).fit()
                for k in (STL, statsmodels.STL)
            )
        )
        name = f"STL, {n:,} rows of period {period}" + ", robust" * robust
        rows.append([name, ours[0], peer[0] / ours[0]])
    y = two_seasons(100_000)
    ours, peer = race(
        lambda: decompose(np.arange(y.size), y),
        lambda: statsmodels.MSTL(y, periods=(24, 168)).fit(),
    )
    assert ours[1].periods == [24, 168]
    rows.append(
        ["decompose with its search, and one MSTL fit; 100,000 rows", ours[0], peer[0] / ours[0]]
    )
    show("Speed", ["", "seconds", "times as fast as statsmodels"], rows)
    code = (
        "import time, numpy as np, nearfit; from benchmarks.seasons import two_seasons\n"
        "for n in 5000, 100_000, 1_000_000:\n"
        "    y = two_seasons(n); start = time.perf_counter(); nearfit.decompose(np.arange(n), y)\n"
        "    print(time.perf_counter() - start)"
    )
    _, tenth, whole, memory = common.in_fresh_process(code)
    show(
        "decompose, a million rows",
        ["seconds", "/ a tenth's", "MB"],
        [[whole, whole / tenth, memory]],
    )


def main():
    for part in real, simulated, speed:
        part()
