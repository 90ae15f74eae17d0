"""Files as other programs write them, and outputs under stress."""

import csv
import datetime
import io
import json
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import NEARFIT, plant, table
from python_calamine import CalamineWorkbook
from support import assert_near

import nearfit
from nearfit.io import reader
from nearfit.table.frame import Frame
from nearfit.table.parser import Parser
from nearfit.workbench.reading import read_column

TIMES = pd.date_range("2031-03-20 01:00", periods=60, freq="h")
LOADS = (20 + 3 * np.sin(np.arange(60) / 4)).round(2)


def typed(path):
    frame, parser = reader.read_table(str(path), reader.ReadOptions()).frame, Parser()
    columns = Frame.of(None, [read_column(frame, j, parser) for j in range(frame.shape[1])])
    shown = [columns.shown(j, numbers) for j, numbers in enumerate(columns.data.T)]
    return pd.DataFrame(dict(zip(frame, shown, strict=True)))


def written(tmp_path, lines):
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return tmp_path / "t.csv"


def hour_24(moment):
    return f"{moment - pd.Timedelta('1h'):%Y-%m-%d} {moment.hour or 24:02}:00"


@pytest.mark.parametrize(
    ("spell", "east"),
    [
        (lambda t: f"{t:%Y%m%d%H}", 0),
        (lambda t: f"{t:%Y%m%d%H%M}", 0),
        (lambda t: f"{t:%Y%m%d%H%M%S}", 0),
        (lambda t: f"{t:%d %m %Y %H:%M}", 0),
        (hour_24, 0),
        (lambda t: f"{t} CET", 1),
        (lambda t: f"{t:%d.%m.%Y %H:%M} CEST", 2),
        (lambda t: f"{t:%d/%m/%Y %H:%M} -03:30", -3.5),
    ],
)
def test_times_as_loggers_write_them(spell, east, tmp_path):
    frame = typed(written(tmp_path, ["time,load", *(f"{spell(t)},1.5" for t in TIMES)]))
    assert frame.time.tolist() == (TIMES - pd.Timedelta(hours=east)).tolist()


def test_an_unknown_zone_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"XYZ.*\+01:00"):
        typed(written(tmp_path, ["time,load", *(f"{t} XYZ,1.5" for t in TIMES)]))


@pytest.mark.parametrize("form", ["Octane {}", "Marker-{}", "Separator {}", "Decanter {}"])
def test_labels_that_begin_like_months_stay_labels(form, tmp_path):
    labels = [form.format(number) for number in ("01", "02", "95")] * 5
    assert typed(written(tmp_path, ["a,b", *(f"{x},1" for x in labels)])).a.tolist() == labels


@pytest.mark.parametrize(
    ("head", "separator"),
    [
        (["Yearly index", "------------", "", "Year Index", "----------"], "   "),
        ([f"# Note {i}, on how the values were made" for i in range(70)] + ["Year,Index"], ","),
        ([f"# Note on how values were {'so ' * i}made" for i in range(70)] + ["Year,Index"], ","),
    ],
)
def test_rules_and_comments_above_the_names(head, separator, tmp_path):
    rows = [f"{1900 + i}{separator}{load}" for i, load in enumerate(LOADS)]
    frame = typed(written(tmp_path, head + rows))
    assert list(frame) == ["Year", "Index"]
    assert_near(frame.Index, LOADS, 0)


def test_units_under_the_names_give_a_flag_that_works(cli, tmp_path):
    head = ['"TOA5","Plot7","CR300","100"', '"TIMESTAMP","AirT"', '"TS","Deg C"', '"","Avg"']
    written(tmp_path, head + [f'"{t}",{load}' for t, load in zip(TIMES, LOADS, strict=True)])
    assert "--header 2" in cli("smooth t.csv").err
    assert_near(table(cli("smooth t.csv --header 2")).AirT, LOADS, 0)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_from_r(separator, tmp_path):
    rows = [separator.join([f'"{i + 1}"', str(i * i), str(load)]) for i, load in enumerate(LOADS)]
    frame = typed(written(tmp_path, [f'"x"{separator}"y"', *rows]))
    assert_near(frame[["x", "y"]], np.c_[np.arange(60) ** 2, LOADS], 0)


def test_the_target_is_the_last_column_with_values(cli):
    plant(300, 0).assign(event="").to_csv("t.csv", index=False)
    assert json.loads(cli("fit t.csv --model linear --json").out)["target"] == "heat"


def test_a_no_break_space_makes_no_new_category(cli):
    frame = plant(300, 0).replace({"line": {"B": "East Yard"}})
    frame.to_csv("t.csv", index=False)
    frame.replace({"line": {"East Yard": "East\xa0Yard"}}).to_csv("u.csv", index=False)
    cli("fit t.csv --model linear -o m")
    assert_near(table(cli("predict m u.csv")).predicted, table(cli("predict m t.csv")).predicted, 0)


@pytest.mark.parametrize(("column", "code"), [("Load", -9999), ("heat", -9999), ("Load", -200)])
def test_missing_value_codes_are_gaps(column, code, cli):
    frame, lost = plant(300, 0).drop(columns="id"), np.arange(300) % 17 == 0
    coded, blank = (frame.assign(**{column: frame[column].mask(lost, v)}) for v in (code, np.nan))
    coded.to_csv("t.csv", index=False)
    assert str(code) in cli("fit t.csv --model linear -o m").err
    expected = nearfit.fit(blank, model="linear").predict(blank)
    assert_near(table(cli("predict m t.csv")).predicted, expected, 1e-9)
    assert_near(nearfit.fit(coded, model="linear").predict(coded), expected, 1e-9)


def test_parquet_types_are_kept(cli):
    far, big = datetime.datetime(9999, 12, 31), 2**53 + 1 + np.arange(60)
    pd.DataFrame({"big": big, "x": np.arange(60.0), "y": LOADS}).to_parquet("n.parquet")
    assert table(cli("smooth n.parquet --x x --y y")).big.tolist() == big.tolist()
    own = {"note": [far] * 60, "x": np.arange(60.0), "y": LOADS}
    pq.write_table(pa.table(own), "f.parquet", use_deprecated_int96_timestamps=True)
    assert set(table(cli("smooth f.parquet --x x --y y")).note) == {str(far)}
    pd.DataFrame({"y": LOADS}, pd.RangeIndex(1900, 2020, 2, name="year")).to_parquet("r.parquet")
    assert table(cli("smooth r.parquet")).year.tolist() == list(range(1900, 2020, 2))


def test_parquet_string_views(cli):
    pytest.importorskip("pyarrow", minversion="21")  # Older ones cannot write them.
    own = {"note": pa.array(["a"] * 60, pa.string_view()), "x": np.arange(60.0), "y": LOADS}
    pq.write_table(pa.table(own), "v.parquet")
    assert set(table(cli("smooth v.parquet --x x --y y")).note) == {"a"}


def test_a_parquet_folder_is_one_table(cli):
    Path("pq/site=007").mkdir(parents=True)
    for i in range(12):
        part = pd.DataFrame({"x": 5.0 * i + np.arange(5), "y": LOADS[5 * i : 5 * i + 5]})
        part.assign(**{"note": "late"} if i else {}).to_parquet(f"pq/site=007/part.{i}.parquet")
    result = table(cli("smooth pq --x x --y y"), dtype={"site": str})
    assert list(result)[:4] == ["site", "x", "y", "note"]
    assert (set(result.site), result.x.tolist()) == ({"007"}, list(range(60)))


def test_awkward_cells_are_kept(cli):
    notes = ["one\rtwo", "x" * 200_000, "<r>&</r>", *"a" * 57]
    frame = pd.DataFrame({"note": notes, "x": range(60), "y": LOADS})
    frame.to_csv("t.csv", index=False, quoting=csv.QUOTE_ALL)
    assert cli("smooth t.csv --x x -o out.csv").status == 0
    rows = csv.reader(io.StringIO(Path("out.csv").read_bytes().decode(), newline=""))
    assert [row[0] for row in rows][1:] == notes
    frame[2:].to_csv("t.csv", index=False)
    assert cli("smooth t.csv --x x -o out.xlsx").status == 0
    assert (
        CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0).to_python()[1][0] == notes[2]
    )


def test_too_many_columns_for_a_sheet_are_refused(tmp_path):
    from nearfit.io.table import Table
    from nearfit.io.writer import open_writer

    wide = Table.from_frame(pd.DataFrame(np.zeros((1, 16_384))))
    with pytest.raises(ValueError, match="16,384"), open_writer(tmp_path / "t", ".xlsx") as write:
        write(wide, {"fitted": [1.0]}, {})


def test_status_one_is_kept_for_flags(cli, monkeypatch):
    os.symlink("loop.csv", "loop.csv")
    assert cli("smooth train.csv --x load -o loop.csv").status == 2
    if os.path.exists("/dev/full"):
        os.symlink("/dev/full", "full.xlsx")
        assert cli("smooth train.csv --x load --span 0.5 -o full.xlsx").status > 1
    monkeypatch.setattr(reader, "read_blocks", lambda *_: 1 / 0)
    plain, traced = cli("smooth train.csv"), cli("--traceback smooth train.csv")
    assert (plain.status, plain.err.count("\n"), traced.status) == (3, 1, 3)
    assert "Traceback" in traced.err


@pytest.mark.skipif(os.name == "nt", reason="no signals")
def test_sigterm_leaves_nothing(tmp_path):
    command = [*NEARFIT, "smooth", "-", "-o", "out.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not any(
            stat.S_IMODE(path.stat().st_mode) == 0o600 for path in tmp_path.iterdir()
        ):
            time.sleep(0.05)
        time.sleep(0.3)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert not list(tmp_path.iterdir())


def test_names_beyond_the_terminals_encoding(cli):
    plant(60, 0).rename(columns={"heat": "Δp"}).to_csv("t.csv", index=False)
    command = [*NEARFIT, "fit", "t.csv", "--model", "linear"]
    result = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert (result.returncode, rb"\u0394p" in result.stdout) == (0, True)
