"""A number is a missing-value code only where the data contradict its plain reading."""

import warnings

import numpy as np
import pandas as pd
import pytest
from support import assert_near, column_record, rms

import nearfit
from nearfit import LSSVR, PiecewiseSVR
from nearfit.cli import run


def rng(seed=0):
    return np.random.default_rng(seed)


def linear(table, **options):
    return nearfit.fit(pd.DataFrame(table), model="linear", **options)


def rows_fitted(model):
    return model.validation.trained_rows


X = np.linspace(0, 10, 400)
TRUTH = 20 + np.sin(X)


@pytest.mark.parametrize("lost", [[50, 170, 300], [7], range(100, 130), range(320, 400)])
@pytest.mark.parametrize("code", [-9999, 999.9, np.float32(-999.9), 9.97e36])
def test_codes_in_y_are_gaps_to_smooth(lost, code):
    y, lost = rng().normal(TRUTH, 0.2), np.isin(np.arange(400), lost)
    result = nearfit.smooth(X, np.where(lost, code, y))
    assert_near(result.fitted, nearfit.smooth(X, np.where(lost, np.nan, y)).fitted, 0)
    assert "missing-value code" in result.notes[0] in repr(result)


def test_codes_in_x_and_named_codes_are_gaps_to_smooth():
    x, y = np.where(np.arange(400) % 50 == 3, -9999, X), rng().normal(TRUTH, 0.2)
    y[9] = 77
    result = nearfit.smooth(x, y, missing=77, span=0.2)
    fitted = result.fitted
    assert_near(result.predict(x).fitted, fitted, 1e-9)
    assert np.isnan(fitted).tolist() == (x < 0).tolist()
    assert rms((fitted - TRUTH)[x >= 0]) < 0.06


def test_a_code_in_an_exact_curve_is_a_gap_unless_guessing_is_off():
    x = np.arange(50.0)
    y = np.where(x == 10, -9999, 20 + np.sin(x / 8))
    assert nearfit.smooth(x, y).fitted[10] == pytest.approx(20.95, abs=0.01)
    assert nearfit.smooth(x, y, missing="none", span=0.2).fitted[10] < -1000


@pytest.mark.parametrize("typo", [200, 2000, -20])
def test_a_lone_typo_does_no_harm_and_is_named(typo, tmp_path, capfd):
    y = rng().normal(TRUTH, 0.2)
    y[170] = typo
    result, table = nearfit.smooth(X, y), pd.DataFrame({"x": X, "y": y})
    model = nearfit.fit(table)
    assert max(rms(result.fitted - TRUTH), rms(model.predict(table) - TRUTH)) < 0.06
    assert all("in 1 row (170)" in notes[-1] for notes in (result.notes, model.notes))
    assert nearfit.smooth(X, y, family="gaussian").notes == []
    table.to_csv(tmp_path / "t.csv", index=False)
    run(["smooth", str(tmp_path / "t.csv"), "-o", str(tmp_path / "o.csv")])
    assert "in 1 row (172)" in capfd.readouterr().err
    assert_near(pd.read_csv(tmp_path / "o.csv").fitted, result.fitted, 1e-9)


def test_a_peak_of_two_readings_is_no_typo():
    y = rng().normal(TRUTH, 0.2)
    y[170:172] += 50, 45
    assert nearfit.smooth(X, y).notes == []


@pytest.mark.parametrize("rows", [[200, 700], [200, 450, 700], [200]])
def test_rows_that_a_column_singles_out_are_no_typos(rows):
    r, promo = rng(), np.isin(np.arange(1000), rows)
    table = pd.DataFrame({"price": r.random(1000), "promo": promo})
    sales = 100 - 20 * table.price + 900 * promo + r.normal(0, 3, 1000)
    predicted = PiecewiseSVR().fit(table, sales).predict(table)
    assert_near(predicted[promo], sales[promo], 60)
    assert rms((predicted - 100 + 20 * table.price)[~promo]) < 1


def rents():
    r = rng()
    area, age = r.uniform(50, 250, 300), r.uniform(0, 40, 300)
    return {"area": area, "age": age, "rent": 10 * area + r.normal(0, 20, 300)}


def test_a_code_that_training_never_had_is_never_replaced_in_silence(tmp_path, capfd):
    model, new = linear(rents()), pd.DataFrame({"area": [998, 999, 1000, -9999], "age": 10})
    with pytest.warns(UserWarning, match="`missing=") as caught:
        predicted = model.predict(new)
    assert_near(predicted[:3], [9980, 9990, 10_000], 30)
    assert predicted[3] == model.predict(new.assign(area=np.nan))[3]
    assert [str(warning.message).split()[2] for warning in caught] == ["-9999,", "999,"]
    with warnings.catch_warnings(action="error"):
        assert linear(rents(), missing="none").predict(new)[3] < -90_000
    nearfit.save(model, tmp_path / "m")
    new.to_csv(tmp_path / "new.csv", index=False)
    run(["predict", str(tmp_path / "m"), str(tmp_path / "new.csv")])
    assert "--missing 999 " in capfd.readouterr().err


def test_a_lost_stake_is_a_value():
    r = rng()
    odds = r.uniform(2, 6, 600)
    table = {"odds": odds, "profit": np.where(r.random(600) < 1 / odds, 10 * (odds - 1), -10)}
    model = linear(table)
    assert model.predict(table).mean() == pytest.approx(table["profit"].mean())
    assert "`missing=-10`" in model.notes[0]


def test_an_odd_value_that_nothing_explains_needs_the_users_word():
    table = pd.DataFrame(rents())
    table.loc[::11, "rent"] = -2000
    with pytest.raises(ValueError, match=r'`missing=-2000`.*`missing="none"`'):
        linear(table)
    assert [rows_fitted(linear(table, missing=m)) for m in (-2000, "none")] == [272, 300]


@pytest.mark.parametrize("arrange", [np.tile, np.repeat])
@pytest.mark.parametrize(
    ("means", "sds"),
    [
        ([49, 99, 999], 0),
        ([2048, 8192, 32768], 0),
        ([-18, 4, 18], [0, 1, 1]),
        ([5, 9, -999], [1, 1, 0]),
    ],
)
def test_a_value_that_a_label_predicts_is_kept(means, sds, arrange):
    r, level = rng(), arrange([0, 1, 2], 100)
    y = r.normal(np.take(means, level), np.broadcast_to(sds, 3)[level]).round(1)
    table = {"tier": np.take(["a", "b", "c"], level), "age": r.random(300), "y": y}
    model = linear(table)
    assert rows_fitted(model) == 300
    assert_near(model.predict(table), np.take(means, level), 0.5)


@pytest.mark.parametrize("off", ["none", None, ["None", 5]])
def test_guessing_can_be_turned_off(off, tmp_path, capfd):
    table = pd.DataFrame(rents()).assign(extra=["none", "some", None] * 100)
    table.loc[::30, "rent"] = -9999
    assert rows_fitted(linear(table, y="rent")) == 290
    model = linear(table, y="rent", missing=off)
    assert rows_fitted(model) == 300
    assert model.groups[0].columns[2].categories == ["", "none", "some"]
    table.to_csv(tmp_path / "t.csv", index=False)
    run(f"fit {tmp_path / 't.csv'} --y rent --model linear --missing none".split())
    assert "300 rows" in capfd.readouterr().out


@pytest.mark.parametrize("time", ["auto", None])
@pytest.mark.parametrize("names", [["purity"], ["feed"], ["feed", "top", "middle", "purity"]])
@pytest.mark.parametrize("lost", [np.s_[200:260], np.s_[5::40], np.s_[77:78]])
def test_an_outage_is_a_gap(names, lost, time):
    coded, blank = column_record(), column_record()
    for table, value in (coded, -9999), (blank, np.nan):
        table.loc[table.index[lost], names] = value
    expected = linear(blank, time=time).predict(blank)
    with warnings.catch_warnings(action="ignore"):
        assert_near(linear(coded, time=time).predict(coded), expected, 1e-9)


def test_a_status_that_says_when_does_not_make_a_records_code_a_reading():
    table = column_record()
    table.insert(1, "quality", np.where(table.index % 15, "Good", "Bad"))
    table.loc[table.quality == "Bad", "purity"] = -9999
    assert linear(table).signature.target.codes == [-9999]


def test_a_sensor_that_is_over_its_range_leaves_a_gap():
    table = pd.DataFrame(rents())
    table.loc[table.area > 230, "area"] = -9999
    assert linear(table).signature.inputs[0].codes == [-9999]


def test_an_odd_value_of_a_column_that_y_ignores_is_kept():
    table = pd.DataFrame(rents())
    table.loc[::5, "age"] = -200
    assert linear(table).signature.inputs[1].codes == []


def test_a_code_among_the_highest_readings_gets_a_note():
    table = pd.DataFrame(rents()).assign(rent=lambda t: 3 * t.rent)
    table.loc[::20, "rent"] = 9999
    assert "`missing=9999`" in linear(table).notes[0]


def test_several_codes_in_one_column_are_all_seen():
    table = column_record()
    table.loc[::20, "top"], table.loc[5::20, "top"], table.loc[9::20, "top"] = -9999, -5555, -4444
    assert sorted(linear(table).signature.inputs[1].codes) == [-9999, -5555, -4444]


def test_an_odd_value_that_where_excludes_is_no_code():
    table = pd.DataFrame(rents())
    table.loc[::15, "rent"] = -2000
    assert linear(table, where="rent > 0").check(table).flagged[::15].all()


def test_twin_sensors_do_not_vouch_for_each_others_codes():
    table = column_record()[["top", "middle"]].assign(middle=lambda t: t.middle - 20)
    table[::25] = -9999
    assert rows_fitted(linear(table)) == 480


@pytest.mark.parametrize("count", [1, 4, 40])
@pytest.mark.parametrize("shape", [lambda x: 2 * x, np.log], ids=["line", "log"])
def test_a_predictors_value_that_y_follows_is_kept(count, shape):
    r = rng()
    size = np.where(np.arange(300) < count, 9999, r.uniform(5, 50, 300))
    model = linear({"size": size, "z": r.random(300), "y": r.normal(shape(size), 0.05)})
    assert model.signature.inputs[0].codes == []
    assert "is kept" in model.notes[0]


VALUES = [-999, 0, 9999, -9999, 999, 32768, -10, -99, 1, 7, 65535]
LABELS = ["NA", "a", "A", "null", "None", "n/a", "Aa", "AA", "-", "US", "nan", "?"]


@pytest.mark.parametrize("seed", range(30))
def test_no_choice_of_values_or_labels_changes_an_exact_function(seed, tmp_path):
    r = rng(seed)
    n, count = int(r.integers(100, 300)), int(r.integers(3, 7))
    level, z = r.integers(0, count, n), r.random(n).round(3)
    level = np.sort(level) if r.random() < 0.3 else level
    y = r.choice(VALUES, count, replace=False)[level] + z * (level == 0) * r.integers(2)
    names = r.choice(LABELS if seed % 2 else VALUES, count, replace=False)
    table = pd.DataFrame({"z": z, "level": names[level], "y": y}).iloc[:, int(r.integers(2)) :]
    if "z" not in table:
        table["y"] = np.floor(y)
    model = nearfit.fit(table, model="lssvr", time=None)
    assert rows_fitted(model) == n
    # An estimator guesses no codes, and these labels are all plainly different.
    plain = table.assign(level=[f"L{i}" for i in level] if seed % 2 else table.level).iloc[:, :-1]
    expected = LSSVR().fit(plain, table.y).predict(plain)
    assert_near(model.predict(table), expected, 1e-4 * np.ptp(y))
    table.to_csv(source := str(tmp_path / "t.csv"), index=False)
    assert run(["fit", source, "--model", "lssvr", "--time", "none", "-o", f"{source}.m"]) == 0
    assert_near(nearfit.load(f"{source}.m").predict(table), expected, 1e-4 * np.ptp(y))


@pytest.mark.parametrize("x", [X, rng().permutation(X)], ids=["sorted", "shuffled"])
@pytest.mark.parametrize("slope", [0, 3])
def test_a_step_of_an_exact_function_is_kept(x, slope):
    y = np.select([x < 2, x < 5, x < 7], [1, 5, 9999], 2) + slope * x * (x > 7)
    assert nearfit.smooth(x, y).fitted[(x > 5.5) & (x < 6.5)] == pytest.approx(9999, rel=0.01)
