"""Each rule for counters, spellings and times, on a table that it alone decides."""

import numpy as np
import pandas as pd
import pytest
from support import column_record

from nearfit.table import evidence
from nearfit.table.labels import read_labels
from nearfit.table.values import Values
from nearfit.workbench.reading import read_dataset
from nearfit.workbench.roles import Roles

N = 400
ROWS = np.arange(N)
HOURS = pd.date_range("2031-01-01", periods=N, freq="h")
X, Z = np.random.default_rng(0).random((2, N))
NOISE = np.random.default_rng(1).normal(0, 0.05, N)
WIDE = pd.DataFrame(np.random.default_rng(2).random((N, 40))).add_prefix("c")
SLOWING = HOURS[0] + pd.to_timedelta(ROWS**2, "min")
STEPS = np.cumsum(Z)


def read(table):
    return read_dataset(pd.DataFrame(table), Roles(time="auto"))


COUNTERS = {
    "in a curve": ({"k": ROWS, "y": (ROWS / 200 - 1) ** 2 + NOISE, "x": X}, ["k", "x"]),
    "beside a curve": ({"k": ROWS, "x": X, "y": 9 * np.sin(9 * X) + ROWS / N + NOISE}, ["k", "x"]),
    "a written index": ({"Unnamed: 0": ROWS, "x": X, "y": X + ROWS / N + NOISE}, ["x"]),
    "of a record": ({"id": ROWS, "time": SLOWING, "x": X, "y": X + ROWS / N + NOISE}, ["x"]),
    "with slight drift": ({"k": ROWS, "time": HOURS, "x": X, "y": X + ROWS / 9e3 + NOISE}, ["x"]),
    "beside a setting": ({"id": ROWS, "dose": ROWS, "x": X, "y": ROWS / N + NOISE}, ["dose", "x"]),
    "of an exact y": ({"k": ROWS, "x": X, "y": np.float32(X + ROWS / 1e9)}, ["x"]),
    "of names": ({"name": [f"n{k % 390}x" for k in ROWS], "x": X, "y": X + NOISE}, ["x"]),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_is_a_predictor_only_if_it_predicts(name):
    columns, predictors = COUNTERS[name]
    table = pd.DataFrame(columns)
    assert read(table[[*table.columns.drop("y"), "y"]]).inputs.names == predictors


def test_a_small_table_leaves_the_test_some_power():
    table = WIDE.iloc[:20, :18].assign(dose=ROWS[:20], y=ROWS[:20] + NOISE[:20])
    assert "dose" in read(table).inputs.names


def test_a_design_of_four_runs_keeps_its_setting():
    assert "dose" in read({"dose": [1, 2, 3, 4], "x": X[:4], "y": [2, 5, 6, 9]}).inputs.names


def test_false_alarms_are_rare():
    tables = ({"k": ROWS, "x": X, "y": X + noise} for _, noise in WIDE.items())
    assert all(read(table).inputs.names == ["x"] for table in tables)


def labels(table):
    return read(table).inputs.labels[-1]


def test_labels_that_occur_once_each_stay_apart():
    assert len(labels({"genotype": ["AA", "Aa", "aa"], "y": [30, 20, 10]})) == 3


def test_the_spellings_of_a_rare_label_among_many_are_one():
    town = np.where(ROWS < 4, np.resize(["Ely", "ely"], N), [f"T{k % 70}x" for k in ROWS])
    assert "ely" not in labels({"town": town, "y": 9 * (ROWS < 4) + NOISE})


def test_a_spelling_is_judged_beside_the_column_that_explains_it():
    site = np.where(ROWS % 2, "South", np.where(X > 0.8, "north", "North"))
    assert labels(WIDE.assign(x=X, site=site, y=X + NOISE)) == ["North", "South"]


def test_the_work_is_bounded_on_wide_tables_and_many_labels(monkeypatch):
    rng, rows = np.random.default_rng(0), np.arange(2000)
    columns = [Values("number", numbers, []) for numbers in rng.random((400, rows.size))]
    assert evidence.Baseline(columns, rng.random(rows.size), rows).basis.shape[1] < 400
    towns = read_labels(pd.Series([f"{'Tt'[k % 2]}{k // 10}" for k in rows]))
    assert evidence.linear_terms(towns).shape[1] < 100
    tested = []
    monkeypatch.setattr(evidence, "_told_apart", lambda *_: tested.append(1))
    assert len(evidence.merge_spellings(towns, [], 1.0 * rows, rows >= 0)[1]) == 200
    assert len(tested) < 100


@pytest.mark.parametrize(
    ("name", "numbers", "is_time"),
    [
        ("date", 45_000 + ROWS, True),
        ("time", 1.9e9 + 1000 * STEPS, True),
        ("time", 45_000 + STEPS, True),
        ("time", np.where(ROWS % 25, 1.9e9 + 60 * ROWS, 0), True),
        ("time", 60 * (1 + ROWS), False),
        ("time", 9e9 + 60 * ROWS, False),
        ("depth", 45_000 + ROWS / 8, False),
        ("repair_time", np.where(ROWS % 2, 1.9e9 + 60 * ROWS, 0), False),
    ],
)
def test_numbers_are_a_time_by_their_name_or_their_steps(name, numbers, is_time):
    table = column_record(N).assign(time=numbers).rename(columns={"time": name})
    assert (read(table).time == name) == is_time
