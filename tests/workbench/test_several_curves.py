import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import assert_near, column_record

import nearfit
from nearfit import LSSVR, LocalRegressor, smooth
from nearfit.cli import run
from nearfit.table.labels import joined_label, split_label

matplotlib.use("agg")
rng = np.random.default_rng


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def table():
    r = rng(0)
    table = pd.DataFrame({"g": r.choice(["a", "a, b"], 240), "h": r.choice(["b, c", "c"], 240)})
    table["x"] = r.uniform(0, 6, 240)
    shifts = 3 * (table.g == "a") + 6 * (table.h == "c")
    return table.assign(y=np.sin(table.x) + shifts + r.normal(0, 0.1, 240))


def test_by_takes_several_columns(table):
    result = smooth("x", "y", by=["g", "h"], data=table)
    assert len(result.model) == 4
    for key, rows in table.groupby(["g", "h"]):
        alone = smooth(rows.x, rows.y)
        assert_near(result.fitted[rows.index], alone.fitted, 0)
        assert_near(result.model[key].predict([1.0]), alone.model.predict([1.0]), 0)
        assert_near(result.predict([1.0], by=key), alone.predict([1.0]), 0)
    assert_near(result.predict(table), result.to_frame(), 1e-12)
    assert result.predict([1.0]).index.names[:2] == ["g", "h"]
    for by in table[["g", "h"]][::-1], [table.g, table.h], table[["g", "h"]].to_numpy():
        assert_near(smooth(table.x, table.y, by).fitted, result.fitted, 0)
    with pytest.raises(ValueError, match="a label of each of 'g', 'h'"):
        result.predict([1.0], by="a")


@pytest.mark.parametrize("labels", [["a", "b"], ["a, b", ""], ["", ""], ['"', 'x"y,']])
def test_a_joined_label_comes_apart_again(labels):
    assert split_label(joined_label(labels), 2) == labels


def test_fit_takes_several_by_columns(table, tmp_path):
    nearfit.save(nearfit.fit(table, by=["g", "h"], model="lssvr"), tmp_path / "m")
    model = nearfit.load(tmp_path / "m")
    assert (model.by, model.predictors, len(model.groups)) == (["g", "h"], ["x"], 4)
    assert_near(model.predict(table), table.y, 0.4)
    assert set(model.effects().groupby(["g", "h"]).groups) == set(table.groupby(["g", "h"]).groups)


def test_events_name_each_by_column():
    units = [("north", 1), ("north", 2), ("south", 1)]
    record = pd.concat(
        [column_record(260, s).assign(site=a, line=b) for s, (a, b) in enumerate(units)]
    )
    is_new = record.index >= 220
    model = nearfit.fit(
        record[~is_new], y="purity", time="time", by=["site", "line"], model="linear"
    )
    record["top"] += 30 * ((record.index > 240) & (record.line == 2))
    model.update(record[is_new])
    events = model.events().query("cause == 'top'")
    assert events.iloc[:, :2].to_dict("records") == [{"site": "north", "line": "2"}]
    assert model.correction.index.names == ["site", "line"]


def two_targets():
    x = np.linspace(0, 6, 100)
    Y = np.c_[np.sin(x), np.cos(x)] + rng(0).normal(0, 0.1, (100, 2))
    Y[5, 1] = np.nan
    return x, Y


@pytest.mark.parametrize("kind", [LocalRegressor, LSSVR])
def test_each_target_is_fitted_on_the_rows_that_it_has(kind):
    x, Y = two_targets()
    X = x[:, None]
    model = kind().fit(X, Y)
    assert np.isnan(Y[5, 1])
    assert_near(model.predict(X)[:, 0], kind().fit(X, Y[:, 0]).predict(X), 0)
    assert_near(
        model.predict(X)[:, 1],
        kind().fit(np.delete(X, 5, 0), np.delete(Y[:, 1], 5)).predict(X),
        1e-9,
    )
    assert np.argwhere(np.isnan(model.p_values(X, Y))).tolist() == [[5, 1]]
    with pytest.raises(ValueError, match="no value in column 1"):
        kind().fit(X, Y * [1, np.nan])


def test_smooth_takes_several_targets():
    x, Y = two_targets()
    result = smooth("x", ["u", "v"], data=pd.DataFrame(Y, columns=["u", "v"]).assign(x=x))
    for j, name in enumerate("uv"):
        alone = smooth(x, Y[:, j])
        assert_near(result.upper[:, j], alone.upper, 0)
        assert_near(result.to_frame()[name], alone.to_frame(), 0)
        assert_near(result.predict([1.0])[name], result[name].predict([1.0]), 0)
    assert_near(result.model.predict(x), smooth(x, Y).fitted, 1e-12)
    assert [ax.get_ylabel() for ax in result.plot().axes] == ["u", "v"]


@pytest.mark.parametrize(("count", "facets"), [(26, 26), (50, 25)])
def test_a_plot_shows_every_group(count, facets):
    x = np.tile(np.arange(20.0), count)
    labels = np.repeat([f"g{i}" for i in range(count)], 20)
    axes = smooth(x, x + rng(0).normal(size=x.size), labels, span=1, degree=1).plot().axes
    names = (
        [ax.get_title("left") for ax in axes]
        if count == facets
        else [line.get_label() for ax in axes for line in ax.lines]
    )
    assert len(axes) == facets
    assert names == list(labels[::20])


def test_a_factor_beside_x_is_drawn_as_a_curve_a_level(table):
    rows = table[table.h == "c"]
    result = smooth(["g", "x"], "y", data=rows)
    (ax,) = result.plot().axes
    for line, level in zip(ax.lines, ["a", "a, b"], strict=True):
        at = pd.DataFrame({"x": line.get_xdata(), "g": level})
        assert line.get_label() == level
        assert_near(line.get_ydata(), result.model.predict(at), 1e-12)


def test_a_factor_of_many_levels_is_drawn_as_its_effect(table):
    many = table.assign(k=[f"k{i % 20}" for i in range(240)])
    assert len(smooth(["x", "k"], "y", data=many).plot().axes) == 3


def test_centiles_are_tabled_and_drawn(table):
    result = smooth("x", "y", data=table)
    centiles = result.centiles(centiles=[97, 3, 50])
    assert list(centiles) == ["p3", "p50", "p97"]
    assert_near(centiles, result.model.predict_quantile(table.x, [0.03, 0.5, 0.97]), 0)
    (ax,) = result.plot(centiles=[3, 50, 97]).axes
    for line, name in zip(ax.lines, ["p50", "p3", "p97"], strict=True):
        assert_near(line.get_ydata(), result.centiles(line.get_xdata())[name], 1e-12)
    with pytest.raises(ValueError, match="in percent"):
        result.plot(centiles=[0.03, 0.5, 0.97])


def test_the_command_takes_the_same_options(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = table.assign(who=np.arange(240) % 9).round(6)
    table.to_csv("in.csv", index=False)
    options = "--x x --y y --by g --by h --group who --monotone decreasing --centiles 10,90"
    assert run(f"smooth in.csv {options} -o out.csv --plot out.png".split()) == 0
    result = smooth("x", "y", ["g", "h"], table, groups="who", monotone="decreasing")
    expected = result.to_frame().join(result.centiles(centiles=[10, 90]))
    assert_near(pd.read_csv("out.csv")[list(expected)], expected, 1e-4)
    assert (tmp_path / "out.png").stat().st_size > 10_000
