"""A table as people save it gives the clean table's values, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from commands import read
from support import assert_near

from nearfit.io import reader
from nearfit.io.table import Table
from nearfit.io.writer import open_writer

EPOCH = datetime.datetime(1970, 1, 1)


def column(data, j):
    inputs = data.inputs
    return (inputs.shown(j, inputs.data[:, j]) if inputs.labels[j] else inputs.data[:, j]).tolist()


@pytest.fixture
def text(tmp_path):
    def read_text(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return read_text


def saved_somehow(rng):
    """Return a file's text in a random style, and its true days, labels and y."""
    n, separator = int(rng.integers(3, 40)), str(rng.choice(list(",;\t|")))
    days = rng.integers(0, 20_000, n) + rng.integers(0, 1440, n) / 1440 * (
        timed := rng.random() < 0.4
    )
    labels = rng.choice(["north", "south, upper", 'the "old" mill', "Ünye; east"], n)
    labels[:2] = "north", "south, upper"
    y = (rng.normal(size=n) * 10.0 ** rng.integers(0, 7)).round(digits := int(rng.integers(0, 4)))
    y[1:][rng.random(n - 1) < 0.1] = np.nan
    date_style = rng.choice(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]
    )
    date_style += rng.choice([" %H:%M", " %I:%M:%S %p"]) if timed else ""
    marks = str.maketrans(
        dict(
            zip(
                ",.",
                [("", "."), (",", "."), (".", ","), ("\xa0", ","), ("", ",")][rng.integers(5)],
                strict=True,
            )
        )
    )
    gap = str(rng.choice(["", "NA", "n/a", "#N/A", "-", "NULL"]))
    rows = [[" When ", "site", "Output"]] + [
        [
            (EPOCH + datetime.timedelta(minutes=round(1440 * day))).strftime(date_style),
            label,
            gap if np.isnan(value) else f"{value:,.{digits}f}".translate(marks),
        ]
        for day, label, value in zip(days, labels, y, strict=True)
    ]
    if rng.random() < 0.3:
        rows = [[*row, ""] for row in rows]
    if rng.random() < 0.4:
        rows.insert(int(rng.integers(1, n)), [""] * int(rng.choice([0, 3])))
    if rng.random() < 0.4:
        rows = [["Plant report, week 7"], ["Exported", "2031-03-25"], [], *rows]
    out = io.StringIO()
    style = {"lineterminator": rng.choice(["\n", "\r\n"]), "quoting": int(rng.integers(2))}
    csv.writer(out, delimiter=separator, **style).writerows(rows)
    return "\ufeff" * int(rng.integers(2)) + out.getvalue(), days, labels, y


def test_any_style_gives_the_true_values_or_names_the_ambiguity(text):
    refusals = []
    for seed in range(150):
        content, days, labels, y = saved_somehow(np.random.default_rng(seed))
        try:
            data = text(content)
        except ValueError as error:
            refusals.append(str(error))
            continue
        assert data.inputs.names == ["When", "site"], content
        assert_near(column(data, 0), days, 1e-9)
        assert column(data, 1) == labels.tolist()
        np.testing.assert_array_equal(data.y, y, content)
    assert len(refusals) < 15
    assert all("--decimal" in message or "--day-first" in message for message in refusals), refusals


def test_damaged_text_is_read_or_refused_in_one_line(text):
    messages = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        content = bytearray(saved_somehow(rng)[0].encode())
        for at in rng.integers(len(content), size=rng.integers(1, 6)):
            content[at] = rng.choice(list(b'",;\n\r\t\x00\xff e-/.9'))
        try:
            assert np.isfinite(text(bytes(content[: rng.integers(5, 2 * len(content))])).y).any()
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert [
        m
        for m in messages
        if "\n" in m or not re.search("table.csv|[Tt]he table|target|usable row|no column", m)
    ] == []


@pytest.mark.parametrize(
    ("content", "y"),
    [
        ("x y\n 1   2.5\n 3   4.5\n", [2.5, 4.5]),
        ("1,2.5\n3,4.5\n", [2.5, 4.5]),
        ("# made by a logger\n# x,y\n1,2.5\n3,4.5\n", [2.5, 4.5]),
        ("sep=;\nx;y\n1;2,5\n3;4,5\n", [2.5, 4.5]),
        ("x,y\n1,1.234\n2,2.345\n", [1.234, 2.345]),
        ("x;y\n0,5;1.234\n1,5;2.345\n", [1234, 2345]),
        ('x,y\n0.5,"1,234"\n1.5,"2,345"\n', [1234, 2345]),
        ("x,y\n1,$5.50\n2,(3)\n3,\N{MINUS SIGN}2\n5,1E3\n", [5.5, -3, -2, 1000]),
        ("x,y\n1,5%\n2,0\n3,50 %\n", [0.05, 0, 0.5]),
        ("Plant,North\n\ntime,temp\n1,2\n2,4\n3,6\n", [2, 4, 6]),
        ("Lot,4711\nsample,x,temp\nS1,1,2\nS2,2,4\nS3,3,6\n", [2, 4, 6]),
        ("Exported:,2031-03-01,\nsite,date,temp\na,2031-03-02,2\nb,2031-03-03,4\n", [2, 4]),
        ("batch,2021,2022\nA,1,2\nB,4,4\nC,9,6\n", [2, 4, 6]),
        ("x,tags,y\n1,a;b,2\n2,c;d,4\n3,a;c,6\n", [2, 4, 6]),
        ('x,note,y\n1,"stuck\nfixed at 10, ok, 3",2\n2,,4\n', [2, 4]),
        ('x, note, y\n1, "a, b", 2\n2, c, 4\n', [2, 4]),
        ("q,y\ngood,1\npoor,2\ngood,3\npoor,4\ngood,5\naverage,6\n", [1, 2, 3, 4, 5, 6]),
        ("x,y\n1,2\n3\n5,6\n", [2, np.nan, 6]),
        ('note,x,y\n"two\nlines",1,2\nb,3,4\n', [2, 4]),
    ],
)
def test_forms(text, content, y):
    assert_near(text(content).y, y, 1e-15)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n2,3.O\n3,4\n", r"row 3, column 'y': '3.O' is not a number"),
        ("x,y\n1O,2\n2,3\n3,4\n4,5\n", r"row 2, column 'x': '1O' is not a number"),
        ("x,y\ns,m\n1,2\n2,3\n3,4\n", r"row 2, column 'y': 'm' is not a number"),
        ("x,y\n1,2\n2,inf\n3,4\n", r"row 3, column 'y': 'inf'"),
        ("x,y\n2031-01-05,1\n2031-02-30,2\n2031-03-05,3\n", r"row 3.*is not a date"),
        ("x,y\n01/02/2031,1\n03/02/2031,2\n", "--day-first or --month-first"),
        ("x;y\n1;1,234\n2;2,345\n", "--decimal"),
        ("x,y\n1,456\n2,1.376\n3,900\n", "--decimal"),
        ("x,y\n1,2\n2,3\nTotal,5\n", "row 4.*totals"),
        ("x,y\n1,2\n2,3,4\n3,4\n4,4\n", "row 3: 3 cells under 2"),
        ('x,y\n1,2\n2,"3\n3,4\n4,5\n', "row 3: a quote is not closed"),
        ("x,x,y\n1,2,3\n2,3,5\n", "2 columns named 'x'"),
        (",x,y\n0,1,bad\n1,2,4\n2,3,6\n3,5,9\n", "row 2, column 'y': 'bad'"),
        ("1,2.O\n2,4\n3,5\n4,6\n", "row 1, column 'column2'"),
        ('note,x,y\na,1,1\n",2,2\n",3,3\na,4,4\na,5,5\n', "row 3: a quote"),
        ("n,x,y\na,1,2\nb,2,4\nTotal (2),3,6\nExported by the lab\n", "row 4.*totals"),
        ("d,y\n24-01-30,1\n24-01-31,2\n24-02-01,3\n", "four-digit years"),
        ("x,y\n1,10\N{SUPERSCRIPT TWO}\n2,3\n3,4\n", "is not a number"),
        ("x,y\n1,51%\n2,53\n3,54%\n", "row 3.*lacks the %"),
        ("x,y\n" + "".join(f"{i / 7},1\nBad,2\nBad,3\n" for i in range(9)), "'Bad' is not a"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
        ("x,y\n1,a\n2,b\n", "holds text.*`y=`"),
        ("x,µ\n1,2\n".encode("cp1252"), "--encoding"),
        ("x,y\n1,2\n".encode("utf-16"), "--encoding"),
    ],
)
def test_refusals(text, content, message):
    with pytest.raises(ValueError, match=message):
        text(content)


def test_flags_settle_ambiguities(text):
    dates = "x,y\n01/02/1970,1\n03/02/1970,2\n"
    assert column(text(dates, day_first=True), 0) == [31, 33]
    assert column(text(dates, day_first=False), 0) == [1, 60]
    assert text("Report,Line 3\nx,y\n1,2\n3,4\n", header=2).target == "y"
    assert text("x;y\n1;1,234\n2;2,345\n", decimal="comma").y.tolist() == [1.234, 2.345]
    assert text("x,µ\n1,2\n3,4\n".encode("utf-16"), encoding="utf-16").target == "µ"


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        ("19700131 19700201", [30, 31]),
        ("Jan-70 Feb-70", [0, 31]),
        ("01/1970 02/1970", [0, 31]),
        ("12:00AM 6:00PM", [0, 0.75]),
    ],
)
def test_short_spellings_of_time(text, cells, days):
    content = "t,y\n" + "".join(f"{cell},1\n" for cell in cells.split())
    assert column(text(content), 0) == days


def test_zones_and_times(text):
    data = text("x,t,y\n1970-01-02T06:00+06:00,12:00,1\n1970-01-02 12:00:00Z,36:00:00,2\n")
    assert data.inputs.data.T.tolist() == [[1, 1.5], [0.5, 1.5]]


def test_every_container_gives_the_same_values(tmp_path, monkeypatch):
    monkeypatch.setattr("nearfit.io.blocks.BLOCK_CELLS", 6)
    frame = pd.DataFrame({"when": pd.date_range("2031-03-01", periods=7), "kind": list("ababbab")})
    frame["y"] = [1.234, 2, None, 4.5, 5, 6, 7]
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress((tmp_path / "t.csv").read_bytes()))
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="xlsxwriter") as book:
        frame.to_excel(book, index=False, startrow=2, startcol=1)
        book.sheets["Sheet1"].write(0, 1, "A title")
    for name in "t.csv", "t.parquet", "t.csv.gz", "t.XLSX":
        data = read(tmp_path / name)
        assert_near(data.y, frame.y, 0)
        assert column(data, 0) == list(range(22_339, 22_346))
        assert column(data, 1) == frame.kind.tolist()
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
        if name != "t.csv":
            with pytest.raises(ValueError, match=f"{name} is not a"):
                read(tmp_path / name)


def test_several_sheets_need_a_choice(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        for name, value in ("Old", 1), ("New", 2):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["x", 1, 2])
            sheet.write_column(0, 1, ["y", value, value])
    with pytest.raises(ValueError, match=r"'Old', 'New'.*--sheet"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="new").y.tolist() == [2, 2]


ODD_LINES = [
    "", ",,", " , ,", "a,b,c", "\ufeffa,b,c", "Run two,,", "Run three", "1,2", '"x\ny",2,3',
    "é,ü,ß", '"say ""hi""",",",', '5" pipe,2,3', "```", "\0\0", "1,2,3,",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(12))
def test_text_in_bulk_equals_text_row_by_row(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    lines = ["a,b,c", *(f'{i},"{i % 7}.5",' + "x" * (i % 3) for i in range(700))]
    for place in rng.integers(150, 700, 12):
        lines.insert(place, rng.choice(np.array(ODD_LINES, object)))
    ending = ["\n", "\r\n", "\r"][seed % 3]
    (path := tmp_path / "t.csv").write_bytes((ending.join(lines) + ending * (seed % 2)).encode())
    monkeypatch.setattr("nearfit.io.blocks.BLOCK_CELLS", 40)
    blocks = list(reader.read_blocks(str(path), reader.ReadOptions()))
    assert sum(len(block) for block in blocks if block.cells[0].dtype != object) > 150
    monkeypatch.setattr("nearfit.io.text._regular", lambda *_: None)
    quick, slow = reader.joined(blocks), reader.read_table(str(path), reader.ReadOptions())
    pd.testing.assert_frame_equal(quick.cells.astype(object), slow.cells)
    assert quick.notes == slow.notes


def test_written_text_reads_back_cell_for_cell(tmp_path):
    cells = pd.DataFrame({"a,b": ['"', "x\ry", "x\ny", "", "é", None], "n": range(6)})
    numbers = [1.0, -0.0, 1e-7, 1e22, 1 / 3, np.nan]
    with open_writer(path := tmp_path / "t.csv", ".csv") as write:
        write(Table.from_frame(cells), {"x": numbers, "b": np.arange(6) > 2}, {})
    with path.open(newline="", encoding="utf-8") as file:
        text, _, written, truths = zip(*csv.reader(file), strict=True)
    assert text == ("a,b", '"', "x\ry", "x\ny", "", "é", "")
    assert written[:3] + written[-1:] == ("x", "1.0", "-0.0", "")
    assert [*map(float, written[1:-1])] == numbers[:-1]
    assert truths[3:5] == ("False", "True")
