"""`nearfit update`, and records in files of any order."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import NEARFIT, table
from plants import TRAINED, column, drifting, later, quiet_fit, sensor
from support import assert_near

import nearfit
from nearfit.io import blocks
from nearfit.storage import models

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def plant(cli):
    nearfit.save(sensor(drifting), "m")
    for day in range(3):
        later(drifting)[24 * day :][:24].to_csv(f"{day}.csv", index=False)
    return cli


def test_days_of_updates_are_one_update(plant):
    results = [plant(f"update m {day}.csv") for day in range(3)]
    model = sensor(drifting)
    expected = model.update(later(drifting)[:72])
    found = pd.concat(map(table, results))
    assert list(found)[6:] == list(expected)
    assert_near(found.iloc[:, 6:10], expected.iloc[:, :4], 1e-9)
    assert [result.status for result in results] == [0, 0, 0]
    assert f"correction is now {model.correction:.4g}" in results[-1].err
    assert nearfit.load("m").correction == pytest.approx(model.correction)


def test_a_labs_file_needs_no_inputs(plant):
    day = later(drifting)[:24]
    day.drop(columns="purity").to_csv("tags.csv", index=False)
    day[["time", "purity"]][::8].assign(purity=lambda t: t.purity.add([0, 0, 30])).to_csv("lab.csv")
    assert plant("update m tags.csv").status == 0
    result = plant("update m lab.csv --json")
    summary = json.loads(result.out)
    assert (result.status, summary["checked"], summary["flagged"]) == (1, 3, 1)
    assert nearfit.load("m").events().start.tolist() == [day.time.iloc[16]]


def test_the_correction_counts_a_labs_file(plant):
    day = later(drifting)[:24]
    day.drop(columns="purity").to_csv("tags.csv", index=False)
    day[["time", "purity"]][7::8].to_csv("lab.csv", index=False)
    plant("update m tags.csv")
    model = sensor(drifting)
    model.update(day.assign(purity=day.purity[7::8]))
    assert f"correction is now {model.correction:.4g}" in plant("update m lab.csv").err


def test_an_event_carries_on_from_one_file_to_the_next(plant):
    days = later(drifting)[:48]
    days.loc[TRAINED + 10 :, "top"] += 6
    for day, rows in (days[:24], 14), (days[24:], 38):
        day.to_csv("day.csv", index=False)
        (event,) = json.loads(plant("update m day.csv --json").out)["events"]
        assert (pd.Timestamp(event["start"]), event["rows"]) == (days.time[TRAINED + 10], rows)


def test_a_stray_word_in_new_rows_is_not_offered_as_a_label(plant):
    later(drifting)[:3].assign(top=[80, "Timeout", 81]).to_csv("stray.csv", index=False)
    error = plant("predict m stray.csv").err
    assert ("--missing" in error, "--category" in error) == (True, False)


@pytest.mark.parametrize(("rows", "time"), [(24, "time"), (2500, "time"), (24, "row")])
def test_running_it_again_gives_the_same_output_and_model(rows, time, cli):
    record = drifting(TRAINED + rows).drop(columns=[] if time == "time" else "time")
    record.loc[TRAINED + 5, "purity"] += 30
    nearfit.save(quiet_fit(record[:TRAINED], time=time), "m")
    record[TRAINED:].to_csv("new.csv", index=False)
    first = cli("update m new.csv")
    written = Path("m").read_bytes()
    again = cli("update m new.csv")
    assert (again.status, again.out) == (first.status, first.out) == (1, first.out)
    assert Path("m").read_bytes() == written


def test_a_run_that_is_cut_short_leaves_the_old_model(plant, monkeypatch):
    before = Path("m").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(models, "_encode", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert plant("update m 0.csv -o first.csv").status == 130
    assert Path("m").read_bytes() == before
    assert plant("update m 0.csv -o again.csv").status == 0
    assert Path("first.csv").read_bytes() == Path("again.csv").read_bytes()
    assert Path("m").read_bytes() != before
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_updates_at_once_lose_nothing(cli):
    units = pd.concat([column(324, seed).assign(unit=name) for seed, name in enumerate("ABC")])
    nearfit.save(quiet_fit(units.loc[units.index < 300], by="unit", time="time"), "m")
    for name, rows in units.loc[units.index >= 300].groupby("unit"):
        rows.to_csv(f"{name}.csv", index=False)
    runs = [
        subprocess.Popen([*NEARFIT, "update", "m", f"{n}.csv", "-o", f"{n}.tsv"]) for n in "ABC"
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert [group.watch.log.seen for group in nearfit.load("m").groups] == [24, 24, 24]


def test_bad_input_changes_nothing(plant):
    before = Path("m").read_bytes()
    later().drop(columns="feed").to_csv("bad.csv", index=False)
    for line, cause in [
        ("m bad.csv", "feed"),
        ("m 0.csv -o 0.csv", "input"),
        ("no 0.csv", "no model"),
    ]:
        result = plant(f"update {line}")
        assert result.status == 2
        assert cause in result.err
    assert Path("m").read_bytes() == before
    plant("fit train.csv --model linear -o rows")
    assert "Only a record" in plant("update rows new.csv").err


@pytest.mark.parametrize("order", ["sorted", "shuffled", "newest first", "by unit"])
def test_any_order_of_a_long_file_gives_one_answer(order, cli, monkeypatch):
    units = pd.concat([column(1500, seed).assign(unit=name) for seed, name in enumerate("AB")])
    units = units.sort_values("time", kind="stable", ignore_index=True)
    model = quiet_fit(units[:1200], by="unit", time="time")
    nearfit.save(model, "m")
    new = units[1200:].assign(expected=model.predict(units[1200:]))
    new = {
        "sorted": new,
        "shuffled": new.sample(frac=1, random_state=0),
        "newest first": new[::-1],
        "by unit": new.sort_values("unit", kind="stable"),
    }[order]
    new.to_csv("new.csv", index=False)
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2000)
    found = table(cli("predict m new.csv"))
    assert_near(found.predicted, found.expected, 1e-9)


def test_the_reports_show_the_correction(plant):
    from nearfit.report.timelines import check_figure
    from nearfit.workbench.model import check_table

    model = sensor(drifting)
    answers, check = check_table(model, later(drifting))
    ax = check_figure(check).axes[-1]
    assert ax.get_ylabel() == "correction"
    assert_near(ax.lines[-1].get_ydata(), answers.predicted - model.predict(later(drifting)), 1e-9)
    assert np.ptp(ax.lines[-1].get_ydata()) > 1
    assert plant("update m 0.csv --report day.html").status == 0
    nearfit.load("m").report("model.html")
    assert "Since training" in Path("model.html").read_text("utf-8")
