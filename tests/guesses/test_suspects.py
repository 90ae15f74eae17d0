"""Each rule for missing-value codes, on a table that it alone decides."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nearfit
from nearfit.workbench import classification
from nearfit.workbench.reading import read_dataset
from nearfit.workbench.roles import Roles
from nearfit.workbench.suspects import find_suspects

N = 400
ROWS = np.arange(N)
HOURS = pd.date_range("2031-01-01", periods=N, freq="h")
X, Z = np.random.default_rng(0).random((2, N))
NOISE = np.random.default_rng(1).normal(0, 0.05, N)
Y = X + NOISE


def codes(**columns):
    return read_dataset(pd.DataFrame(columns), Roles(time="auto")).codes


def coded(values, rows, code):
    return np.where(rows, code, values)


def cycle(*values):
    return np.resize(values, N)


READINGS = {
    "on the line": {"x": coded(X / 2, ROWS == 9, 5000), "y": coded(Y, ROWS == 9, 9999)},
    "beyond a threshold": {"x": X, "y": coded(Y, X > 0.8, 9999)},
    "where two conditions meet": {"x": X, "z": Z, "y": coded(Y, (X > 0.5) & (Z > 0.5), 9999)},
    "of an exact record": {"time": HOURS, "tier": cycle(*"abc"), "y": cycle(5, 9, -999)},
    "of one of many settings": {"x": ROWS // 20, "y": coded(ROWS // 20, ROWS // 20 == 7, 9999)},
    "of a freezer": {
        "time": HOURS,
        "zone": cycle(*"abc"),
        "y": cycle(-99, 4, 18) + NOISE * cycle(0, 1, 1),
    },
    "a lone outlier": {"x": X, "y": coded(Y, ROWS == 9, -2000)},
    "one of a few levels": {"x": X, "y": cycle(-20, 0, 1, 2, 3)},
    "an input that a line leads to": {
        "time": HOURS,
        "x": coded(X, ROWS % 50 == 0, 999),
        "y": Y + 999 * (ROWS % 50 == 0),
    },
    "an input with a level of its own": {
        "x": coded(X, Z > 0.9, 999),
        "y": coded(Y, Z > 0.9, 5 + 10 * NOISE),
    },
}


@pytest.mark.parametrize("name", READINGS)
def test_a_reading_is_no_code(name):
    assert codes(**READINGS[name]) == {}


INTERPOLATED = np.interp(ROWS, ROWS[::10], Y[::10])
OUTAGES = {
    "in a few rows": {"x": ROWS[:14], "y": coded(ROWS[:14], ROWS[:14] > 7, 9999)},
    "in a short table": {"x": ROWS[:24], "y": coded(Y, ROWS > 15, 9999)[:24]},
    "in an interpolated curve": {"x": ROWS, "y": coded(INTERPOLATED, ROWS > 320, 9999)},
    "in an exact curve": {"x": ROWS, "y": coded(ROWS, ROWS // 30 == 7, 9999)},
    "for one campaign": {
        "time": HOURS,
        "x": X,
        "lot": ROWS // 50,
        "y": coded(Y, ROWS // 50 == 3, 9999),
    },
    "on and off": {"time": HOURS, "x": X, "y": coded(Y, (ROWS > 250) & (ROWS % 8 > 0), 9999)},
    "with a blank label": {
        "x": X,
        "who": coded(cycle(*"ab"), Z > 0.9, ""),
        "y": coded(Y, Z > 0.9, 9999),
    },
    "likelier at high x": {"x": X, "y": coded(Y, (X > 0.6) & (Z > 0.4), 9999)},
    "filled by netCDF": {"x": X, "ok": Z < 0.9, "y": coded(Y, Z >= 0.9, 9.97e36)},
}


@pytest.mark.parametrize("name", OUTAGES)
def test_an_outage_is_no_reading(name):
    assert list(codes(**OUTAGES[name])) == ["y"]


def test_a_status_that_seldom_means_a_code_does_not_predict_it_in_a_large_table():
    x, status, luck = np.random.default_rng(0).random((3, 40_000))
    y = coded(x + luck, (status < 0.1) & (luck < 0.2), 9999)
    assert codes(doubtful=status < 0.1, y=y) == {"y": [9999]}


def test_the_tree_of_a_wide_table_has_the_few_columns_that_tell(monkeypatch):
    columns = {f"c{j}": x for j, x in enumerate(np.random.default_rng(2).random((60, N)))}
    widths, classify = [], classification._classify
    monkeypatch.setattr(
        classification, "_classify", lambda *a: widths.append(len(a[0])) or classify(*a)
    )
    assert codes(**columns, z=Z, y=coded(Y, Z > 0.8, 9999)) == {}
    assert max(widths) < 40


def test_an_input_that_hides_its_upper_values_is_a_code():
    assert codes(x=coded(X, (X > 0.4) & (Z > 0.7), 999), y=Y) == {"x": [999]}


def test_in_a_record_an_odd_value_is_no_outcome():
    with pytest.raises(ValueError, match="`missing=-200`"):
        codes(time=HOURS, x=X, y=coded(Y, Z < X / 2, -200))


@pytest.mark.parametrize(
    ("values", "apart", "possible"),
    [
        (coded(20 * X - 5, Z > 0.9, -200), [-200], []),
        (coded(100 * X, Z > 0.9, -50), [-50], []),
        (coded(20 * X, Z > 0.9, -5), [], [-5]),
        (coded(1000 * X, Z > 0.9, -50), [], [-50]),
        (cycle(-20, *range(0, 60, 5)), [], []),
        (cycle(*-(3.0 ** np.arange(20))), [], []),
    ],
    ids=["far below", "below amounts", "small", "near", "set points", "a geometric series"],
)
def test_which_negative_values_stand_apart(values, apart, possible):
    assert find_suspects(values) == (apart, possible)


@pytest.mark.parametrize(
    ("top", "code", "verdict"),
    [(900, 999, ""), (250, 999, "as a value"), (250, 9999, "as a gap"), (250, -999, "as a gap")],
)
def test_a_new_code_is_judged_by_its_distance_and_sign(top, code, verdict):
    model = nearfit.fit(pd.DataFrame({"x": top * X, "y": Y}), model="linear")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict({"x": code})
    assert [verdict in str(warning.message) for warning in caught] == [True] * bool(verdict)
