"""TableModel.check's defaults on two benchmarks with labelled faults."""

from typing import NamedTuple

import numpy as np

import nearfit
from benchmarks import common
from benchmarks.common import show

TENNESSEE_TARGET = "XMEAS9"  # The reactor's temperature.
TENNESSEE_ONSET = 160  # The first faulty row of a run with a fault.
SKAB_TRAINING_ROWS = 400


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


def main():
    tables = common.arena("faults")
    if not tables:
        return
    rows = []
    for name, protocol in {"tennessee": tennessee, "skab": skab}.items():
        if name not in tables:
            common.say_skipping(f"faults of {name}")
            continue
        total = protocol(tables[name])
        late = total.late_alarms / max(total.false_alarms, 1)
        rows.append([name, 100 * total.recall, total.f1, 100 * total.false_alarm_rate, 100 * late])
    columns = ["", "% of faulty rows found", "F1", "% false alarms", "% of those after a fault"]
    show("check on labelled faults", columns, rows)
