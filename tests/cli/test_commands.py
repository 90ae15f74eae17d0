import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from commands import NEARFIT, plant, table
from python_calamine import CalamineWorkbook
from support import assert_near, rms

import nearfit
from nearfit.io import reader


def test_smooth_keeps_every_row_and_cell(cli, tmp_path):
    rows = [f"{i}.0,{2 * i + 1}" for i in range(20)]
    rows[3], rows[8] = "3.0,", ",17"
    (tmp_path / "t.csv").write_text("\n".join(["x,fitted", *rows]))
    result = cli("smooth t.csv")
    assert [line.rsplit(",", 3)[0] for line in result.out.splitlines()] == ["x,fitted", *rows]
    assert_near(
        table(result).fitted_2, np.where(np.arange(20) == 8, np.nan, 2 * np.arange(20) + 1), 1e-9
    )


def test_smooth_passes_its_options_on(cli):
    frame = plant(300, 0)
    result = table(
        cli(
            "smooth train.csv --x load --by LINE --weight id --span 0.4 --degree 1 --robust "
            "--level 0.8 --set window=biweight"
        )
    )
    rows = frame.line == "B"
    options = {"span": 0.4, "degree": 1, "robust_iter": 3, "window": "biweight", "level": 0.8}
    expected = nearfit.smooth(
        frame.Load[rows], frame.heat[rows], sample_weight=frame.id[rows], **options
    )
    assert_near(result[rows][["fitted", "upper"]], np.c_[expected.fitted, expected.upper], 1e-12)


@pytest.mark.parametrize("model", ["piecewise", "local", "svr", "nu-svr", "LSSVR", "parnusvr"])
def test_fit_then_predict(cli, model):
    summary = json.loads(cli(f"fit train.csv -o m --model {model} --json").out)
    assert summary["predictors"] == ["Load", "line"]
    assert "'id'" in summary["notes"][0]
    assert 0.09 < summary["held_out"]["rmse"] < 0.15 < summary["linear"]["rmse"]
    result = table(cli("predict m new.csv"))
    assert rms(result.predicted - result.heat) < 0.15
    assert result.heat.between(result.lower, result.upper).mean() > 0.85
    assert_near(nearfit.load("m").predict(plant(100, 1)), result.predicted, 1e-12)


def test_the_order_of_columns_does_not_matter(cli):
    plant(300, 0).iloc[:, ::-1].to_csv("turned.csv", index=False)
    first, second = (
        json.loads(cli(f"fit {name}.csv --y heat --json").out) for name in ("train", "turned")
    )
    assert first["held_out"] == second["held_out"]


def test_copies_of_rows_do_not_flatter_the_held_out_error(cli):
    noise = plant(80, 0)[["Load"]].assign(y=np.random.default_rng(5).normal(size=80))
    pd.concat([noise] * 4).to_csv("t.csv", index=False)
    summary = json.loads(cli("fit t.csv --json --model lssvr --set C=1e6 --set gamma=1e6").out)
    assert summary["held_out"]["r2"] < 0.1


def test_predict_matches_names_streams_and_reports_novelties(cli, monkeypatch):
    cli("fit train.csv -o m")
    expected = table(cli("predict m new.csv")).predicted
    other = plant(100, 1)[["line", "Load"]].set_axis([" LINE", "load "], axis=1)
    other.iloc[0, 0], other.iloc[1, 1], other.iloc[2, 1] = "Z", np.nan, 50
    other.iloc[3:, 0] = other.iloc[3:, 0].str.lower()
    other.to_csv("other.csv", index=False, sep=";", decimal=",")
    monkeypatch.setattr("nearfit.io.blocks.BLOCK_CELLS", 30)
    result = cli("predict m other.csv --decimal comma")
    assert_near(table(result).predicted[3:], expected[3:], 1e-12)
    assert table(result).predicted[:3].notna().all()
    assert all(words in result.err for words in ("('Z') in 1 row", "missing in 1 row", "beyond"))


def test_many_gaps_are_filled_and_many_categories_coded(cli):
    frame = plant(300, 0)
    frame["line"] += (frame.id % 7).astype(str)
    frame["spare"] = np.where(frame.id % 2, np.nan, frame.id % 5)
    frame.to_csv("t.csv", index=False)
    summary = json.loads(cli("fit t.csv --y heat -o m --json").out)
    assert summary["rows"] == 300
    assert summary["held_out"]["rmse"] < 0.35
    assert table(cli("predict m t.csv")).predicted.notna().all()


def test_the_model_remembers_the_order_of_dates(cli, tmp_path):
    days = pd.date_range("2031-01-01", periods=90)
    pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": range(90)}).to_csv("t.csv", index=False)
    cli("fit t.csv -o m")
    for spelling in "01/02/2031", "2031-02-01":
        (tmp_path / "one.csv").write_text(f"day\n{spelling}\n")
        assert table(cli("predict m one.csv")).predicted[0] == pytest.approx(31, abs=0.01)


def test_the_model_remembers_a_decimal_comma(cli, tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n500,5;1\n1.000,5;2\n1.500,5;3\n2.000,5;4\n2.500,5;5\n")
    cli("fit t.csv -o m --model local")
    (tmp_path / "one.csv").write_text("x;z\n1.500;a\n")
    assert table(cli("predict m one.csv")).predicted[0] == pytest.approx(2.999)
    (tmp_path / "one.csv").write_text("x\n1.500\n")
    assert "--decimal" in cli("predict m one.csv").err
    (tmp_path / "one.csv").write_text("x\nNA\n500\n\n1500\n\n")
    assert table(cli("predict m one.csv")).predicted.isna().tolist() == [True, False, True, False]


@pytest.mark.parametrize("name", ["o.xlsx", "o.parquet"])
def test_codes_are_written_as_they_were(cli, name):
    frame = plant(30, 0).assign(
        id=[f"{i:05}" for i in range(30)], line=[f"{10**21 + i}" for i in range(30)]
    )
    frame.to_csv("t.csv", index=False)
    cli(f"smooth t.csv -o {name}")
    cells = reader.read_table(name, reader.ReadOptions()).cells
    assert cells[[0, 2]].to_numpy().tolist() == frame[["id", "line"]].to_numpy().tolist()


def test_parquet_index_and_nested_columns(cli):
    frame = pd.DataFrame({"tags": [[1, 2]] * 20, "raw": [b"\xff"] * 20, "y": 2.0 * np.arange(20)})
    frame.set_axis(pd.date_range("2031-03-01", periods=20, tz="Etc/GMT+5")).to_parquet("t.parquet")
    assert_near(table(cli("smooth t.parquet")).fitted, frame.y, 1e-9)
    assert cli("smooth t.parquet -o o.xlsx").status == 0


def test_check_flags_faults_and_passes_healthy_files(cli):
    cli("fit train.csv -o m --by line")
    assert cli("check m new.csv").status == 0
    faulty = plant(100, 1)
    faulty.loc[[4, 60], "heat"] += 3
    faulty.to_csv("faulty.csv", index=False)
    result = cli("check m faulty.csv")
    assert result.status == 1
    assert np.flatnonzero(table(result).flagged).tolist() == [4, 60]
    assert json.loads(cli("check m faulty.csv --json").out)["flagged_rows"] == [6, 62]
    loose = table(cli("check m faulty.csv --threshold 0.2"))
    assert (loose.flagged == (loose.p_value < 0.2)).all()


def test_compare_ranks_every_method(cli):
    scores = table(cli("compare train.csv --rows 150 --plot c.svg --report c.html"))
    assert len(scores) == 7
    assert scores.rmse.is_monotonic_increasing
    assert scores.method.iloc[-1] == "linear"


def test_an_estimator_saved_from_python_predicts(cli):
    frame = plant(300, 0)
    model = nearfit.SVR().fit(frame[["Load"]], frame.heat)
    nearfit.save(model, "m")
    assert_near(table(cli("predict m train.csv")).predicted, model.predict(frame[["Load"]]), 1e-12)
    assert "of 'heat'" in cli("check m train.csv").err


@pytest.mark.parametrize("name", ["o.tsv", "o.csv.gz", "o.xlsx", "o.parquet"])
def test_output_formats_read_back(cli, name):
    expected = table(cli("smooth train.csv --x Load"))
    assert cli(f"smooth train.csv --x Load -o {name}").out == ""
    again = table(cli(f"smooth {name} --x Load --y heat"))
    assert_near(again[["id", "fitted", "fitted_2"]], expected[["id", "fitted", "fitted"]], 1e-12)


def test_users_text_stays_text(cli, tmp_path):
    words = ["=1+1", "<script>x</script>", r"$\bad{$"]
    frame = plant(200, 0).rename(columns={"Load": words[2], "heat": words[1], "line": words[0]})
    frame[words[0]] = frame[words[0]].map(dict(zip("ABC", words, strict=True)))
    frame["id"] = [f"{i:05}" for i in range(200)]
    frame.to_csv("t.csv", index=False)
    assert cli("fit t.csv -o m --plot p.png --report r.html").status == 0
    frame.iloc[:9, -1] += 9
    frame.to_csv("t.csv", index=False)
    assert cli("check m t.csv --plot p.svg --report c.html -o o.xlsx").status == 1
    for page in "r.html", "c.html":
        html = (tmp_path / page).read_text()
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert "http" not in html.replace("http-equiv", "").split("base64,")[0]
    assert b"<f>" not in zipfile.ZipFile("o.xlsx").read("xl/worksheets/sheet1.xml")
    cells = (
        CalamineWorkbook.from_path("o.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert cells[1][:3] == frame.iloc[0, :3].tolist()


@pytest.mark.parametrize(
    "options",
    [
        "--x Load",
        "--x Load --x id",
        "--x Load --by line",
        "--by line --x Load --x id",
        "",
        "--x line",
    ],
)
def test_each_kind_of_plot_is_drawn(cli, tmp_path, options):
    assert cli(f"smooth train.csv {options} --plot p.png").status == 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("smooth nothing.csv", "no file 'nothing.csv'"),
        ("smooth train.csv --y haet", "Did you mean 'heat'"),
        ("smooth train.csv --span 0.3 --bandwidth 1 -o o.csv --plot p.png", "not both"),
        ("smooth train.csv --span wide", "'span'"),
        ("smooth train.csv --level 95", "between 0 and 1"),
        ("smooth train.csv --spam 1", "--spam"),
        ("smooth train.csv -o ./train.csv", "is an input"),
        ("smooth train.csv -o o.doc", ".xlsx"),
        ("smooth train.csv -o missing/o.csv", "no folder"),
        ("fit train.csv -o m2 --model forest", "Choose from"),
        ("fit train.csv -o m2 --set depth=3", "no parameter 'depth'"),
        ("fit train.csv -o r.html --report r.html", "Two outputs"),
        ("predict train.csv new.csv", "not a nearfit model"),
        ("predict m new.csv -o m", "is an input"),
        ("predict m few.csv -o o.csv", "lacks the model's columns 'Load', 'line'"),
        ("predict m typo.csv -o o.csv", "row 102, column 'Load': 'l.5'"),
        ("check m typo.csv --y nothing", "no column 'nothing'"),
    ],
)
def test_bad_input_costs_one_line_and_leaves_no_file(cli, tmp_path, monkeypatch, line, message):
    if " m " in line:
        cli("fit new.csv -o m --model lssvr")
    (tmp_path / "few.csv").write_text("id,heat\n1,2\n")
    (tmp_path / "typo.csv").write_text((tmp_path / "new.csv").read_text() + "1,l.5,A,1\n")
    monkeypatch.setattr("nearfit.io.blocks.BLOCK_CELLS", 100)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli(line)
    assert (result.status, result.out) == (2, "")
    assert result.err.count("error:") == 1
    assert message in result.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_demo(cli, tmp_path):
    assert len(cli("demo").out.split()) == len(list((tmp_path / "nearfit-demo").glob("*.png"))) == 4


def test_standard_input_and_a_closed_pipe():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*NEARFIT, "smooth", "-", "--span", "0.1"], text=True, **pipes
    ) as process:
        process.stdin.write(plant(5000, 0)[["Load", "heat"]].to_csv(index=False))
        process.stdin.close()
        assert process.stdout.readline() == "Load,heat,fitted,lower,upper\n"
        process.stdout.close()
        assert all(line.startswith("nearfit: ") and "error:" not in line for line in process.stderr)
    assert process.returncode == 141


def test_help_loads_no_numerical_library():
    code = (
        "import sys, nearfit.cli as c; c.run(['fit', '--help']); sys.exit('numpy' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, "--report" in result.stdout) == (0, True)


@pytest.mark.parametrize("output", ["pq/a.parquet", "pq/new.parquet", "link/a.parquet"])
def test_no_output_goes_into_an_input_folder(cli, tmp_path, output):
    (tmp_path / "pq").mkdir()
    (tmp_path / "link").symlink_to("pq")
    plant(50, 0).to_parquet("pq/a.parquet")
    before = (tmp_path / "pq/a.parquet").read_bytes()
    result = cli(f"smooth pq -o {output}")
    assert (result.status, "input folder" in result.err) == (2, True)
    assert [path.read_bytes() for path in (tmp_path / "pq").iterdir()] == [before]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev")
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_an_appended_standard_output_keeps_what_it_held(cli, tmp_path, name):
    expected = cli("smooth train.csv --x Load").out
    (tmp_path / "log.csv").write_text("earlier\n")
    with open("log.csv", "a") as log:
        subprocess.run([*NEARFIT, "smooth", "train.csv", "--x", "Load", "-o", name], stdout=log)
    assert (tmp_path / "log.csv").read_text() == "earlier\n" + expected
