"""Which rows of a file are names, data or neither, and how a long file is laid out."""

import numpy as np
import pandas as pd
import pytest

from nearfit.io.pivot import pivoted
from nearfit.io.reader import ReadOptions, read_table
from nearfit.io.table import Table
from nearfit.table.parser import Parser

BODY = "".join(f"{k},{k}.5\n" for k in range(12))
LABELLED = "".join(f"{label},{k}.5\n" for k, label in enumerate("abcdefghijkl"))
SINGLE = "".join(f"{k}\n" for k in range(12))
UNNAMED = ["column1", "column2"]


@pytest.fixture
def read(tmp_path):
    def read_text(content, header=None):
        (tmp_path / "t.csv").write_text(content, encoding="utf-8")
        return read_table(str(tmp_path / "t.csv"), ReadOptions(header=header))

    return read_text


FILES = {
    "a status among labelled rows": (LABELLED + "m,Bad\n" + LABELLED, UNNAMED, 25),
    "a status among numbers": ("1,2\nBad,Bad\n" + BODY, UNNAMED, 14),
    "trailing commas": ("Site,North\nx,y,\n" + BODY.replace("\n", ",\n"), ["x", "y"], 12),
    "a title with a value": ("Lot,4711\nx,y\n" + BODY, ["x", "y"], 12),
    "groups above the names": ("Tank,Tank\nx,y\n" + BODY, ["x", "y"], 12),
    "a long preamble": ("# A note\n" * 160 + "Lot,4711\nx,y\n" + LABELLED * 3, ["x", "y"], 36),
    "a title over one column": ("Report\nlevel\n" + SINGLE, ["level"], 12),
    "a space in the only name": ("Water level\n" + SINGLE, ["Water level"], 12),
    "one column of decimal commas": ("level\n" + SINGLE.replace("\n", ",5\n"), ["level"], 12),
    "a label far from the end": ("x,y\na,0\nTotal,1\n" + LABELLED, ["x", "y"], 14),
}


@pytest.mark.parametrize("name", FILES)
def test_the_names_and_rows_are_found(name, read):
    content, names, rows = FILES[name]
    table = read(content)
    assert (table.names, len(table)) == (names, rows)


def test_many_rows_of_words_under_the_names_are_no_units(read):
    assert len(read("x,y\n" + "a,\n" * 5 + LABELLED, header=1)) == 17


def long_table():
    hours = pd.DataFrame({"site": np.arange(40) // 20, "hour": np.arange(40) % 20})
    return hours.assign(a=np.arange(40) / 7, b=np.arange(40) / 3).melt(
        ["site", "hour"], None, "tag"
    )


def test_a_sites_number_is_no_time():
    long = long_table().assign(hour=lambda t: t.hour + 20 * t.site)
    wide = pivoted(Table.from_frame(long[::-1]), "tag", Parser())
    assert wide.frame.hour.tolist() == list(range(40))


def test_a_few_rows_sent_again_with_another_flag_make_no_new_rows():
    long = long_table().query("site == 0").assign(quality="good")
    long = pd.concat([long, long.query("hour == 3").assign(quality="resent")])
    assert len(pivoted(Table.from_frame(long), "tag", Parser())) == 20
