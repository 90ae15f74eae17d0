"""No false all-clear: a check says what it did not test, and its report shows the cause."""

import json

import numpy as np
import pandas as pd
import pytest
from plants import TRAINED, column, later, quiet_fit, sensor

import nearfit
from nearfit.report import pages

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VALUES = ["feed", "top", "middle", "bottom", "purity"]


@pytest.fixture
def check(cli):
    def run(table, *options, model=None, command="check"):
        nearfit.save(model or sensor(), "m")
        table.to_csv("new.csv", index=False)
        return cli(f"{command} m new.csv", *options)

    return run


@pytest.mark.parametrize("command", ["check", "update"])
@pytest.mark.parametrize("filled", [0, 24])
def test_blank_rows_are_not_healthy(filled, command, check):
    table = later()
    table.loc[TRAINED + filled :, VALUES] = np.nan
    result = check(table, command=command)
    assert result.status in (1, 2)
    assert f"{1200 - filled:,} rows with no value to test" in result.err
    assert "all is as it was" not in result.err


def test_a_few_blank_rows_are_counted_and_have_no_p_value(check):
    table = later()
    table.loc[2100:2101, VALUES] = np.nan
    result = check(table, "--json")
    facts = json.loads(result.out)
    assert (result.status, facts["checked"], facts["untested"]) == (0, 1198, 2)
    with pytest.warns(UserWarning, match="Not tested: 2 rows"):
        assert sensor().check(table).p_value.loc[2100:2101].isna().all()


def test_without_readings_it_says_that_only_inputs_were_checked(check):
    result = check(later().assign(purity=np.nan))
    assert result.status == 0
    assert "no readings of 'purity', so only the inputs were checked" in result.err
    assert "1,200 readings" not in result.err


def test_a_new_unit_is_named(check):
    model = quiet_fit(column()[:TRAINED].assign(unit="A"), by="unit", time="time")
    result = check(pd.concat([later().assign(unit="A"), later()[:5].assign(unit="C")]), model=model)
    assert result.status == 1
    assert "Not tested: 5 rows of 'C'" in result.err


def test_a_file_of_a_stop_is_no_error(check):
    result = check(later()[:24].assign(feed=0.0), "--where", "feed > 3")
    assert result.status == 0
    assert "No row was checked. --where left none" in result.err


def test_a_flagged_row_may_lack_its_time(check, tmp_path):
    table = later()
    table.loc[2100, ["time", "purity"]] = pd.NaT, table.purity[2100] + 5
    assert check(table, "--report", "r.html").status == 1
    assert "purity does not fit" in (tmp_path / "r.html").read_text("utf-8")


def test_a_monitor_needs_no_target(cli, tmp_path):
    table = column()
    table[:TRAINED].to_csv("past.csv", index=False)
    table.loc[2500:, "top"] += 5
    table[TRAINED:].to_csv("new.csv", index=False)
    assert "A monitor of 'feed'" in cli("fit past.csv --y none -o m --report fit.html").out
    assert json.loads(cli("fit past.csv --y none --json").out)["target"] is None
    result = cli("update m new.csv --json --plot p.png --report r.html")
    (event,) = json.loads(result.out)["events"]
    assert (result.status, event["cause"], event["ongoing"]) == (1, "top", True)
    assert "no target" in cli("predict m new.csv").err
    nearfit.load("m").report("r.html")
    assert "<td>top</td>" in (tmp_path / "r.html").read_text("utf-8")


def test_the_report_draws_the_blamed_tag_beside_its_expected_value(tmp_path, monkeypatch):
    drawn = []
    draw = pages.event_figure
    monkeypatch.setattr(pages, "event_figure", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    table = later()
    table.loc[2500:2549, "top"] += 5
    sensor().report(tmp_path / "r.html", table)
    ((ax,),) = (figure.axes for figure in drawn)
    expected, actual = (line.get_ydata() for line in ax.lines)
    assert ax.get_ylabel() == "top"
    assert np.sum(np.abs(actual - expected - 5) < 2) == 50
    assert np.sum(np.abs(actual - expected) < 2) > 50


def test_it_says_when_the_model_cannot_test_its_inputs(check):
    result = check(later()[:50], model=quiet_fit(column()[:20], time="time"))
    assert "The inputs of 50 rows were not tested" in result.err
    assert "all is as it was" not in result.err
