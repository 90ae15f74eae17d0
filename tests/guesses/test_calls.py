"""Names, masks and groups mean what they do in pandas, and a slip in a call says what to write."""

import numpy as np
import pandas as pd
import pytest
from support import assert_near, column_record, hills

import nearfit
from nearfit import LSSVR
from nearfit.timeseries import stages

RECORD = column_record()


def linear(table, **options):
    return nearfit.fit(table, model="linear", **options)


@pytest.mark.parametrize("names", [[400, 500], [0, 1], [1, 0], [0.5, 1.5], [("a", 1), ("a", 2)]])
def test_any_labels_of_columns_are_matched_by_name(names):
    X = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=pd.Index(names))
    model = LSSVR().fit(X, 10 * X.iloc[:, 0])
    assert_near(model.predict(X.iloc[:, ::-1]), 10 * X.iloc[:, 0], 0.01)
    assert_near(model.predict(X.to_numpy()), 10 * X.iloc[:, 0], 0.01)


def test_one_column_never_stands_in_for_two():
    X, y, _ = hills(60, 2)
    model = LSSVR().fit(pd.DataFrame(X, columns=["t", "T"]), y)
    with pytest.raises(ValueError, match="lacks the model's column 't'"):
        model.predict(pd.DataFrame({"T": [0.5]}))


def lines():
    table = pd.DataFrame(
        {"load": np.random.default_rng(0).random(300), "line": [*"A" * 150, *"B" * 150]}
    )
    return table.assign(heat=table.load + 20 * (table.line == "B"))


@pytest.mark.parametrize("rows", [300, 200])
def test_a_mask_is_aligned_by_its_index(rows):
    table = lines()
    mixed = table.sample(rows, random_state=0)
    for where in table.line == "A", lambda t: t.line == "A", (mixed.line == "A").to_numpy():
        assert linear(mixed, x="load", where=where).predict({"load": 0.5}) == pytest.approx(0.5)
    checked = linear(table).check(mixed, where=table.line == "A").p_value.notna()
    assert checked.equals(mixed.line == "A")
    with pytest.raises(ValueError, match="index of where does not match"):
        linear(mixed, where=(table.line == "A")[:100])


def test_groups_are_aligned_by_their_index_unless_they_follow_y():
    X, y, _ = hills(120, 2)
    table = pd.DataFrame(X).assign(y=y, batch=np.arange(120) // 6)
    mixed = table.sample(frac=1, random_state=0)
    X, expected = mixed[[0, 1]], LSSVR().fit(mixed[[0, 1]], mixed.y, groups=mixed.batch.to_numpy())
    for rows, groups in (X, table.batch), (X.reset_index(drop=True), mixed.batch):
        model = LSSVR().fit(rows, mixed.y, groups=groups)
        assert_near(model.predict_interval(X), expected.predict_interval(X), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: nearfit.fit(t.iloc[:, :-1], t.purity), "takes a column's name.*estimators"),
        (lambda t: nearfit.fit(t.iloc[:, :-1], t.purity.to_numpy()), "takes a column's name"),
        (lambda t: nearfit.fit(t, list(t.purity)), "takes a column's name"),
        (lambda t: nearfit.fit(t, y=["purity", "top"]), "once for each"),
        (lambda t: nearfit.fit(t, group=["top", "feed"]), "`group=` takes one column.*Join"),
        (lambda t: nearfit.fit(t, weight=t.top), "`weight=` takes a column's name"),
        (lambda t: nearfit.fit(t, x=t[["top"]]), "`x=` takes a column's name"),
        (lambda t: nearfit.fit(t, x=t.top), "`x=` takes a column's name"),
        (lambda t: nearfit.fit(t, time=True), "`time=` takes a column's name"),
        (lambda t: nearfit.fit(t, missing={"top": 0}), "for all columns"),
        (lambda t: nearfit.fit(t, groups="top"), "Use group="),
        (lambda t: nearfit.fit(t, target="top"), "Use y="),
        (lambda t: nearfit.fit(t, "purity ~ feed"), "no formula"),
        (lambda t: nearfit.fit("plant.csv"), "read_csv"),
        (lambda t: nearfit.fit(t, ignore="tpo"), "Did you mean 'top'"),
        (lambda t: nearfit.fit(t.assign(purity=["good", "bad"] * 250)), "as 1 and 0"),
        (lambda t: LSSVR().fit(t[["top"]], ["good", "bad"] * 250), "as 1 and 0"),
        (lambda t: LSSVR().fit(t, "purity"), r"table\['purity'\]"),
        (lambda t: LSSVR().fit(t[["top"]], t.purity, groups="top"), r"table\['top'\]"),
        (lambda t: nearfit.smooth(t, "top", "purity"), "data=table"),
        (lambda t: linear(t).predict(t.iloc[0]), r"iloc\[\[0\]\]"),
        (lambda t: nearfit.save("m.nearfit", linear(t)), r"save\(model, path\)"),
    ],
)
def test_a_slip_says_what_to_write(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(RECORD)


def test_one_name_in_a_list_is_that_name():
    assert linear(RECORD, y=["top"], time=["time"]).target == "top"


def test_yes_and_no_are_1_and_0():
    x = np.linspace(0, 1, 100)
    answers, table = np.where(x > 0.5, "yes", "No"), pd.DataFrame({"x": x})
    expected = linear(table.assign(ok=x > 0.5)).predict(table)
    assert_near(linear(table.assign(ok=answers)).predict(table), expected, 0)
    assert_near(*(LSSVR().fit(table, y).predict(table) for y in (answers, x > 0.5)), 0)


def test_a_table_model_of_a_subclass_cannot_be_saved(tmp_path):
    class Mine(LSSVR):
        pass

    with pytest.raises(TypeError, match="not a Mine"):
        nearfit.save(nearfit.fit(lines(), model=Mine()), tmp_path / "m")


@pytest.mark.parametrize(("width", "count"), [(2100, "2,099"), (2000, "2,006")])
def test_a_record_that_is_too_wide_is_refused_before_any_fit(width, count, monkeypatch):
    monkeypatch.setattr(stages, "tune", None)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(120, width))).add_prefix("c")
    with pytest.raises(ValueError, match=f"has {count} features"):
        nearfit.fit(table.set_axis(RECORD.time[:120]))


@pytest.mark.parametrize("broken", [lambda t: t.assign(top=0.0), lambda t: t.drop(columns="top")])
def test_an_ignored_sensor_raises_no_alarm_and_hides_none(broken):
    record = column_record(2400)
    model, later = linear(record[:1800]), broken(record[1800:])
    assert not model.check(later, ignore="top").flagged.any()
    later.loc[2100, "purity"] += 3
    assert model.events(later, ignore=["top"]).cause.tolist() == ["purity"]
    assert model.events(later, ignore=["top", "purity"]).empty
    assert not model.check(record[1800:].assign(feed=0.0), ignore="feed").flagged.any()
