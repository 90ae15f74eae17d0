"""Labels, counters and bounds are taken at their word unless the data say otherwise."""

import numpy as np
import pandas as pd
import pytest
from support import SHARED, assert_near, column_record, needs_shared, rms

import nearfit
from nearfit import LSSVR, SVR, LocalRegressor, PiecewiseSVR


def rng(seed=0):
    return np.random.default_rng(seed)


def linear(table, **options):
    return nearfit.fit(pd.DataFrame(table), model="linear", **options)


def plants():
    r = rng()
    table = pd.DataFrame({"genotype": ["AA", "Aa", "aa"] * 100, "water": r.random(300)})
    return table.assign(height=r.normal(np.tile([30, 20, 10], 100), 1))


@pytest.mark.parametrize("kind", ["linear", "by", LSSVR, PiecewiseSVR, LocalRegressor])
def test_labels_that_y_tells_apart_stay_apart(kind, tmp_path):
    table = plants()
    if isinstance(kind, str):
        model = linear(table, by="genotype" if kind == "by" else None)
    else:
        model = kind().fit(table.iloc[:, :2], table.height)
    nearfit.save(model, tmp_path / "m")
    assert_near(nearfit.load(tmp_path / "m").predict(table[:3]), [30, 20, 10], 0.6)


def test_labels_that_differ_only_in_their_slopes_stay_apart():
    x = rng().uniform(-1, 1, 200)
    table = pd.DataFrame({"side": ["a", "A"] * 100, "x": x})
    y = x * np.tile([1, -1], 100)
    assert rms(LSSVR().fit(table, y).predict(table) - y) < 0.01


@pytest.mark.parametrize("by", [None, "site"])
def test_spellings_that_y_does_not_tell_apart_are_one_label(by):
    r = rng()
    clean = pd.DataFrame({"site": ["North", "South", ""] * 100, "x": r.random(300)})
    clean["y"] = r.normal(clean.x + np.arange(300) % 3, 0.1)
    messy = clean.copy()
    messy.loc[[0, 3, 30, 4, 2, 5], "site"] = ["north", "NORTH", "north ", "south", "n/a", "NULL"]
    model = linear(messy, by=by)
    assert_near(model.predict(messy), linear(clean, by=by).predict(clean), 1e-12)
    assert "'NORTH' as 'North'" in model.notes[0]


def test_the_forms_of_a_letter_in_unicode_are_one_label():
    table = pd.DataFrame({"town": ["Orl\xe9ans", "Nice"] * 20, "y": [1.0, 5] * 20})
    table.loc[:1, "town"] = "Orle\u0301ans", "\uff2eice"
    assert linear(table).groups[0].columns[0].categories == ["Nice", "Orl\xe9ans"]


def test_a_blank_is_not_the_country_na():
    table = pd.DataFrame({"country": ["NA", "ZA", "BW"] * 30, "y": [1.0, 5, 9] * 30})
    predicted = linear(table).predict(pd.DataFrame({"country": ["NA", "za", None]}))
    assert_near(predicted, [1, 5, np.nan], 1e-6)


@pytest.mark.parametrize(
    ("name", "values", "shape"),
    [
        ("valve", np.arange(101), lambda v: 3 * np.sqrt(v)),
        ("dose_mg", np.arange(1, 61), lambda v: v / 2),
        ("Pipe ID", rng().permutation(np.arange(20, 320, 5)), lambda v: v / 10),
        ("id", np.arange(200), lambda v: 10 * np.sin(v / 15)),
    ],
)
def test_a_column_that_predicts_is_kept_whatever_its_name(name, values, shape):
    r, n = rng(), values.size
    table = pd.DataFrame({name: values, "z": r.random(n), "y": r.normal(shape(values), 1)})
    model = nearfit.fit(table, model="lssvr", time=None)
    assert model.predictors == [name, "z"]
    assert model.scores.r2.iloc[0] > 0.95
    assert linear(table, ignore=name).predictors == ["z"]


@pytest.mark.parametrize("name", ["id", "run", "SampleID"])
def test_a_counter_that_predicts_nothing_is_left_out(name):
    for seed in range(10):
        x = rng(seed).random(200)
        table = {name: np.arange(200), "x": x, "y": rng(seed + 50).normal(np.sin(6 * x), 0.1)}
        assert linear(table).predictors == ["x"]


@pytest.mark.parametrize("name", ["id", "Unnamed: 0"])
def test_the_numbers_of_a_table_sorted_by_y_are_left_out(name):
    table = plants().sort_values("height")
    table.insert(0, name, 1001 + np.arange(300))
    assert linear(table.sample(250, random_state=0)).predictors == ["genotype", "water"]


def test_a_setting_that_is_named_like_an_identifier_is_kept():
    table, size = column_record(), rng().permutation(500)
    assert (
        "N" in linear(table.assign(N=size, purity=table.purity + size / 50), y="purity").predictors
    )
    assert (
        "n" in linear({"n": np.arange(60), "z": size[:60] / 7, "y": np.arange(60) ** 3}).predictors
    )


def test_a_group_keeps_its_model_without_its_leading_zeros():
    model = linear(plants().assign(genotype=["007", "012", "100"] * 100), by="genotype")
    with pytest.warns(UserWarning, match="no model, '5'"):
        predicted = model.predict({"genotype": [7, 12, 5], "water": [0.5] * 3})
    assert_near(predicted, [30, 20, np.nan], 0.5)


def test_in_a_record_a_counter_must_predict_later_rows():
    table = column_record()
    table.insert(0, "step", np.arange(500))
    assert "step" not in linear(table).predictors
    assert "step" in linear(table.assign(purity=table.purity + table.step / 10)).predictors


def lines():
    r = rng()
    items, z = r.integers(1, 11, 200), r.random(200)
    yield {"x": items, "z": z, "y": 3 + 10 * items}, 15, 103
    yield {"x": items - 1, "z": z, "y": 2.5 * (items - 1)}, -3, 0
    items = np.minimum(r.geometric(0.6, 200), 6)
    yield {"x": items, "z": z, "y": -10.0 * items}, -2, -10


@pytest.mark.parametrize("model", ["linear", None])
@pytest.mark.parametrize(("table", "x", "last"), list(lines()))
def test_the_last_level_of_a_design_is_no_bound(table, x, last, model):
    fitted, new = nearfit.fit(pd.DataFrame(table), model=model), {"x": x, "z": 0.5}
    (lower, upper), predicted = fitted.predict_interval(new)[0], fitted.predict(new)[0]
    assert lower <= predicted <= upper
    assert abs(predicted - np.mean(table["y"])) > abs(last - np.mean(table["y"])) + 1


@pytest.mark.parametrize("model", ["linear", "lssvr", "svr", "local", None])
@pytest.mark.parametrize("kind", ["prediction", "confidence"])
def test_an_interval_holds_a_prediction_beyond_the_floor(model, kind):
    r = rng()
    price = r.uniform(0, 10, 300)
    table = pd.DataFrame(
        {"price": price, "margin": (10 - price) ** 2 / 10 + r.uniform(0, 0.5, 300)}
    )
    fitted, new = nearfit.fit(table, model=model), {"price": np.linspace(-5, 15, 41)}
    (lower, upper), predicted = fitted.predict_interval(new, kind=kind).T, fitted.predict(new)
    assert ((lower <= predicted) & (predicted <= upper) & (lower < upper)).all()
    assert lower[predicted >= 0].min() >= 0
    assert fitted.notes == ["'margin' is taken never to go below 0."]


def samples(count, seed):
    """Each is measured three times, with errors, and has one reference value."""
    r, sample = rng(seed), np.repeat(np.arange(count), 3)
    parts = r.normal(size=(count, 3))
    X = r.normal(parts[sample] @ rng(1).normal(size=(3, 8)), 0.3)
    return X, r.normal(parts[:, 0] + np.sin(parts[:, 1]), 0.1)[sample], sample


@pytest.mark.parametrize("kind", [LSSVR, SVR, PiecewiseSVR])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_replicates_held_out_together_do_not_spoil_the_fit(kind, jitter):
    (X, y, groups), (new, truth, _) = samples(40, 0), samples(300, 2)
    y = rng().normal(y, jitter)
    plain, grouped = (rms(kind().fit(X, y, groups=g).predict(new) - truth) for g in (None, groups))
    assert grouped < 1.1 * plain


@needs_shared
@pytest.mark.parametrize("kind", [LSSVR, PiecewiseSVR])
def test_replicate_spectra_of_fish_oil(kind):
    X = pd.read_parquet(SHARED / "arena" / "spectra" / "fishoil_raman_iodine.parquet")
    y, train = X.pop("iodine"), X.pop("split") == "train"
    model = kind().fit(X[train], y[train], groups=y[train])
    assert rms(model.predict(X[~train]) - y[~train]) < 3.5
