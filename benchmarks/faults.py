"""TableModel.check's defaults: on labelled faults, on a simulated column's, and at scale."""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nearfit
from benchmarks import common
from benchmarks.common import in_fresh_process, show

TENNESSEE_TARGET = "XMEAS9"  # The reactor's temperature.
TENNESSEE_ONSET = 160  # The first faulty row of a run with a fault.
SKAB_TRAINING_ROWS = 400
SEEDS = range(3000, 3040)  # Of the simulated column. No constant was set on these.
TRAINED = 2000
YEAR = 8760


class Score(NamedTuple):
    """Counts of rows, so that runs can be pooled."""

    faulty: int
    healthy: int
    hits: int  # Faulty rows that were flagged.
    false_alarms: int  # Healthy rows that were flagged.
    late_alarms: int  # The false alarms after the run's last faulty row.

    @property
    def recall(self):
        return self.hits / self.faulty

    @property
    def false_alarm_rate(self):
        return self.false_alarms / self.healthy

    @property
    def f1(self):
        return 2 * self.hits / (self.faulty + self.hits + self.false_alarms)


def score(model, run, faulty):
    """Score a model's check of one run, given which of its rows are faulty."""
    flagged = model.check(run).flagged.to_numpy(bool)
    end = np.flatnonzero(faulty)[-1] + 1 if faulty.any() else len(run)
    return Score(
        faulty=int(np.sum(faulty)),
        healthy=int(np.sum(~faulty)),
        hits=int(np.sum(flagged[faulty])),
        false_alarms=int(np.sum(flagged[~faulty])),
        late_alarms=int(np.sum(flagged[end:])),
    )


def pooled(scores):
    return Score(*map(sum, zip(*scores, strict=True)))


def split_runs(table):
    return {
        name: rows.drop(columns="run").reset_index(drop=True) for name, rows in table.groupby("run")
    }


def tennessee(table):
    """Train on the run "train", and check the others; all but "healthy" have a fault."""
    runs = split_runs(table)
    model = nearfit.fit(runs.pop("train"), y=TENNESSEE_TARGET, time="row")
    scores = []
    for name, run in runs.items():
        onset = len(run) if name == "healthy" else TENNESSEE_ONSET
        scores.append(score(model, run, np.arange(len(run)) >= onset))
    return pooled(scores)


def skab(table):
    """Train a model on the start of each run, and check the rest of that run."""
    scores = []
    for run in split_runs(table).values():
        faulty = run.pop("anomaly").to_numpy(bool)
        model = nearfit.fit(run.iloc[:SKAB_TRAINING_ROWS])
        scores.append(score(model, run.iloc[SKAB_TRAINING_ROWS:], faulty[SKAB_TRAINING_ROWS:]))
    return pooled(scores)


def batadal(table):
    """Monitor every tag of a healthy year, and check the run with seven attacks."""
    runs = split_runs(table)
    model = nearfit.fit(runs["train"].drop(columns="attack"), y="none")
    return score(model, runs["test"], runs["test"].attack.to_numpy() > 0)


def labelled():
    tables = common.arena("faults")
    if not tables:
        return
    rows = []
    for name, protocol in {"tennessee": tennessee, "skab": skab, "batadal": batadal}.items():
        if name not in tables:
            common.say_skipping(f"faults of {name}")
            continue
        total = protocol(tables[name])
        late = total.late_alarms / max(total.false_alarms, 1)
        rows.append([name, 100 * total.recall, total.f1, 100 * total.false_alarm_rate, 100 * late])
    columns = ["", "% of faulty rows found", "F1", "% false alarms", "% of those after a fault"]
    show("check on labelled faults", columns, rows)


def column(seed):
    """Return hourly rows: purity lags the feed, and three thermometers follow the steam."""
    n = TRAINED + YEAR
    rng = np.random.default_rng(seed)
    feed, steam = lfilter([0.44], [1, -0.9], rng.normal(size=(2, n)))
    table = pd.DataFrame({"time": pd.date_range("2031", periods=n, freq="h"), "feed": 10 + feed})
    for k, name in enumerate(["top", "middle", "bottom"]):
        table[name] = 80 + 20 * k + 5 * steam + rng.normal(0, 0.3, n)
    table = table.assign(bypass=0.0, pump=1 * (feed > 0), grade=rng.choice(["A", "B"], n))
    lagged = lfilter([0.4], [1, -0.8], feed)
    return table.assign(purity=90 + lagged + np.tanh(steam) + rng.normal(0, 0.2, n))


# The column, its change, and the first and last row.
FAULTS = {
    "frozen": ("feed", lambda v: v.iloc[0], 2500, 2699),
    "blank": ("feed", lambda v: np.nan, 2500, 2699),
    "one spike": ("feed", lambda v: 1000, 2100, 2100),
    "8 too high": ("feed", lambda v: v + 8, 2500, 2549),
    "5 too high": ("top", lambda v: v + 5, 2500, 2549),
    "20 too high": ("bottom", lambda v: v + 20, 2500, 2549),
    "opened": ("bypass", lambda v: 35, 2500, 2699),
    "inverted": ("pump", lambda v: 1 - v, 2500, 2699),
    "7": ("pump", lambda v: 7, 2500, 2699),
    "new": ("grade", lambda v: "Z", 2500, 2699),
    "2 too high": ("purity", lambda v: v + 2, 2500, 2549),
}


def everyday_run(seed, model):
    """Return whether each fault is one event that ends with it; and a healthy year's events.

    Events count from the fault's start until 200 rows after its end.
    """
    table = column(seed)
    model = nearfit.fit(table[:TRAINED], y="purity", model=model)
    later = table[TRAINED:3200]
    hits = []
    for name, change, first, last in FAULTS.values():
        faulty = later.copy()
        faulty.loc[first:last, name] = change(faulty.loc[first:last, name])
        events = model.events(faulty)
        events = events[
            (events.end >= table.time[first]) & (events.start <= table.time[last + 200])
        ]
        late = (events.end - table.time[last]) / pd.Timedelta("1h")
        hits.append(events.cause.tolist() == [name] and late.between(0, 5).all())
    drifting = later.assign(purity=(later.purity + np.linspace(0, 0.5, len(later)))[::12])
    hits.append(model.events(drifting).cause.tolist().count("purity") == 1)
    hits.append(model.events(later).empty)
    return [*(100 * np.array(hits)), len(model.events(table[TRAINED:]))]


def everyday():
    means = [np.mean([everyday_run(seed, m) for seed in SEEDS], axis=0) for m in (None, "linear")]
    names = [f"{name}: {fault}" for fault, (name, *_) in FAULTS.items()]
    names += [
        "purity: drifting, read twice a day",
        "no fault, and no event in 1,200 rows",
        "events in a healthy year",
    ]
    title = "% of runs in which a fault is one event, of its cause, that ends within five rows"
    show(title, ["", "default", "linear"], list(zip(names, *means, strict=True)))


def wide(n):
    """Return 50 tags that share ten sources, with 5% gaps; and a target."""
    rng = np.random.default_rng(0)
    X = lfilter([0.44], [1, -0.9], rng.normal(size=(n, 10)), axis=0) @ rng.normal(size=(10, 50))
    y = X[:, :5].sum(axis=1) + rng.normal(size=n)
    X += rng.normal(0, 0.3, X.shape)
    X[rng.random(X.shape) < 0.05] = np.nan
    return pd.DataFrame(X).add_prefix("tag").assign(y=y)


def scale():
    lines = []
    # Without a target, all rows are fitted and checked. With one, a soft sensor checks them.
    for y, trained in ("none", None), ("y", 10_000):
        tenth = None
        for n in 30_000, 300_000:
            seconds, megabytes = in_fresh_process(
                f"import sys; sys.path[:0] = {sys.path[:1]}\n"
                "import time, warnings, nearfit; from benchmarks.faults import wide\n"
                "warnings.simplefilter('ignore')\n"
                f"fit = lambda t: nearfit.fit(t, y={y!r}, time='row', model='linear')\n"
                f"table = wide({n}); model = fit(table[:{trained or 999}])\n"
                "model.check(table[:99])\n"
                "start = time.perf_counter()\n"
                f"({'model' if trained else 'fit(table)'}).check(table)\n"
                "print(time.perf_counter() - start)"
            )
            job = "check, with a target" if trained else "fit and check, with none"
            lines.append([f"{job}: {n:,}", seconds, seconds / tenth if tenth else "", megabytes])
            tenth = seconds
    show("50 tags with 5% gaps", ["rows", "seconds", "/ a tenth's", "MB"], lines)


def main():
    labelled()
    everyday()
    scale()
