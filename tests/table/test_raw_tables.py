"""Every estimator takes a table as it comes."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from support import assert_near, coverage, hills, rms

import nearfit
from nearfit import LSSVR, SVR, LocalRegressor, PiecewiseSVR
from nearfit.table.categories import category_effects
from nearfit.table.frame import as_frame
from nearfit.table.learning import Coding, learn_encoder

KINDS = [PiecewiseSVR, SVR, LSSVR, LocalRegressor]
every_kind = pytest.mark.parametrize("kind", KINDS)
EFFECTS = np.random.default_rng(9).normal(size=300)


def plant(n, seed=0):
    rng = np.random.default_rng(seed)
    day, part = rng.integers(0, 700, n), rng.integers(0, 20, n)
    X = pd.DataFrame(
        {
            "load": rng.uniform(0, 3, n),
            "line": rng.choice(["north", "south", "west"], n),
            "part": [f"P{i}" for i in part],
            "day": pd.Timestamp("2030-01-01 06:00") + pd.to_timedelta(day, "D"),
            "wait": pd.to_timedelta(rng.integers(0, 900, n), "min"),
            "on": rng.random(n) < 0.3,
        }
    )
    truth = np.sin(2 * X.load) + (X.line == "south") + EFFECTS[part] + day / 350 + X.on
    X.loc[::17, "wait"] = None
    return X, truth.to_numpy() + rng.normal(0, 0.1, n)


@every_kind
def test_pandas_polars_and_arrow_give_one_answer_in_any_order_and_unit(kind):
    (X, y), (new, truth) = plant(400), plant(200, 1)
    model = kind().fit(X, y)
    expected = model.predict(new)
    assert rms(expected - truth) < 0.3
    turned = pl.from_pandas(X.iloc[:, ::-1]).with_columns(pl.col("day").dt.cast_time_unit("ns"))
    assert_near(kind().fit(turned, pl.Series(y)).predict(new), expected, 1e-9)
    arrow = pa.Table.from_pandas(new.astype({"day": "M8[s]", "wait": "m8[ms]", "line": "category"}))
    for other in arrow, pl.from_arrow(arrow).lazy(), arrow.to_pandas(types_mapper=pd.ArrowDtype):
        assert_near(model.predict(other), expected, 0)
    assert_near(model.predict(new.iloc[:, ::-1].assign(note=[[1]] * 200)), expected, 0)


def test_a_table_model_matches_any_librarys_columns_by_name():
    X, y = plant(120)
    model = nearfit.fit(pl.from_pandas(X.assign(y=y)), model="lssvr")
    for table in pl.from_pandas(X.iloc[:, ::-1]), pa.Table.from_pandas(X), X.astype({"day": str}):
        assert_near(model.predict(table), LSSVR().fit(X, y).predict(X), 0)


DAYS = pd.date_range("2030-01-01", periods=60)
STEPS = np.arange(60)


@pytest.mark.parametrize(
    "column",
    [
        DAYS.to_period("D"),
        DAYS.date,
        DAYS.strftime("%Y-%m-%d"),
        pl.Series(DAYS.date.tolist()).to_arrow().to_pandas(types_mapper=pd.ArrowDtype),
        pd.Series([pd.NA, *STEPS[1:]], dtype=object),
        pd.Series([None, *STEPS[1:]], dtype="Int64"),
        [datetime.time(i // 4, 15 * (i % 4)) for i in STEPS],
        STEPS.astype(str),
    ],
    ids=["period", "date", "ISO", "date32", "object", "nullable", "time", "text"],
)
def test_each_type_of_column_is_fitted_as_the_quantity_it_is(column):
    X = pd.DataFrame({"t": column})
    assert_near(LocalRegressor().fit(X, 2.0 * STEPS).predict(X)[1:], 2 * STEPS[1:], 1e-6)


@every_kind
def test_an_integer_categorical_is_a_category(kind):
    codes = np.arange(400) % 20
    X = pd.DataFrame({"code": pd.Categorical(10 * codes)})
    model = kind().fit(X, EFFECTS[codes] + np.random.default_rng(0).normal(0, 0.05, 400))
    assert_near(model.predict(pd.DataFrame({"code": 10 * codes})), EFFECTS[codes], 0.15)
    between, beyond = model.predict(pd.DataFrame({"code": [15, 9000]}))
    assert between == beyond


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_durations_as_y_are_days_and_not_a_time_is_a_gap(unit):
    y = pd.Series(pd.to_timedelta(STEPS, "h")).astype(f"m8[{unit}]")
    assert_near(LocalRegressor().fit(STEPS[:, None], y).predict([[48]]), 2, 1e-9)
    y[3] = pd.NaT
    with pytest.raises(ValueError, match="y has NaN in row 3"):
        LocalRegressor().fit(STEPS[:, None], y)
    assert nearfit.smooth(STEPS, y).fitted[3] == pytest.approx(3 / 24)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": 1990}, "fitted to dates in column 'day', but here it holds numbers"),
        ({"load": DAYS[0]}, "fitted to numbers in column 'load'"),
        ({"load": "Bad Input"}, "column 'load', row 0 has 'Bad Input', which is not a number"),
        ({"load": np.inf}, r"inf in column 0 \('load'\)"),
    ],
)
def test_errors_name_the_column_and_no_flag(change, message):
    X, y = plant(60)
    model = LSSVR().fit(X, y)
    with pytest.raises(ValueError, match=message) as caught:
        model.predict(X.assign(**change))
    assert "--" not in str(caught.value)
    with pytest.raises(ValueError, match="lacks the model's column 'line'"):
        model.predict(X.drop(columns="line"))


def test_one_word_among_numbers_is_an_error_and_not_a_category():
    X = pd.DataFrame({"flow": ["Bad Input", *STEPS[1:] / 7]})
    with pytest.raises(ValueError, match="column 'flow', row 0"):
        PiecewiseSVR().fit(X, STEPS)


@every_kind
def test_a_meaningless_column_of_many_labels_changes_nothing(kind):
    def table(n, seed):
        X, y, _ = hills(n, 2, seed=seed)
        labels = np.random.default_rng(seed).integers(0, 300, n)
        return pd.DataFrame(X, columns=["a", "b"]).assign(label=[f"L{i}" for i in labels]), y

    (X, y), (new, truth) = table(600, 0), table(2000, 1)
    model, plain = kind().fit(X, y), kind().fit(X[["a", "b"]], y)
    assert_near(model.predict_interval(new), plain.predict_interval(new), 1e-9)
    assert coverage(model, new, truth) > 0.925


def codes_of_rows(X, y):
    return learn_encoder(as_frame(X), y, np.ones(y.size), None, Coding(reorder=False))[1].X[:, -1]


def test_no_rows_code_holds_its_own_y():
    rng = np.random.default_rng(0)
    levels, noise = np.arange(3000) % 300, rng.normal(0, 1, 3000)
    X = pd.DataFrame({"level": pd.Categorical(levels)})
    codes = codes_of_rows(X, EFFECTS[levels] + noise)
    assert np.corrcoef(codes, EFFECTS[levels])[0, 1] > 0.9
    assert abs(np.corrcoef(codes, noise)[0, 1]) < 0.05  # With its own y, 0.1 and more.


def test_a_categorys_code_is_its_effect_after_the_other_columns():
    rng = np.random.default_rng(0)
    levels = np.arange(2000) % 40
    size = rng.normal(-EFFECTS[levels], 1)  # The best stones are small, and so cheap.
    X = pd.DataFrame({"size": size, "grade": pd.Categorical(levels)})
    codes = codes_of_rows(X, 3 * size + EFFECTS[levels] + rng.normal(0, 0.3, 2000))
    assert np.corrcoef(codes, EFFECTS[levels])[0, 1] > 0.95


def test_beside_very_many_columns_a_categorys_code_is_raw():
    rng, rows = np.random.default_rng(0), np.arange(2000)
    X, y = rng.normal(size=(2000, 350)), rng.normal(EFFECTS[rows % 40])
    wide, raw = (
        category_effects(numbers, [rows % 40], [40], y, np.ones(2000), rows % 7)[0].of_rows
        for numbers in (X, X[:, :0])
    )
    assert_near(wide, raw, 1e-9)


def test_a_sparse_table_that_would_fill_the_memory_is_refused():
    with pytest.raises(ValueError, match="TruncatedSVD"):
        as_frame(sparse.csr_array((100_000, 100_000)))


def test_a_categorys_code_converges_beside_a_column_that_follows_it(monkeypatch):
    rng = np.random.default_rng(0)
    levels = np.arange(2000) % 40
    size = rng.normal(-EFFECTS[levels], 0.5)
    X = pd.DataFrame({"size": size, "grade": pd.Categorical(levels)})
    y = 3 * size + EFFECTS[levels] + rng.normal(0, 0.3, 2000)
    codes = codes_of_rows(X, y)
    monkeypatch.setattr("nearfit.table.categories._BACKFITS", 100)
    assert rms(codes_of_rows(X, y) - codes) < 0.05 * rms(codes)


@every_kind
@pytest.mark.parametrize("share", [0, 0.01, 0.09, 0.3])
def test_a_gap_always_gets_an_answer_and_a_wider_interval(kind, share):
    (X, y, _), (new, truth, _) = hills(1200), hills(1000, seed=1)
    X[: int(1200 * share), 0] = np.nan
    model, gappy = kind().fit(X, y), new * [np.nan, 1, 1]
    whole, partial = (np.ptp(model.predict_interval(rows), axis=1) for rows in (new, gappy))
    assert np.median(partial) > 1.5 * np.median(whole)
    assert coverage(model, gappy, truth) > 0.85
    assert rms(model.predict(gappy) - truth) < 0.9
    assert rms(model.predict(new) - truth) < 0.24
    assert_near(model.predict(gappy), model.predict(gappy, return_std=True)[0], 1e-12)
    assert np.isnan(model.predict_interval([[np.nan] * 3, [0, 0, 0]])[:, 0]).tolist() == [1, 0]


def test_a_gap_is_filled_from_a_column_that_tells_its_value():
    X, y, truth = hills(800, 2)
    X = np.c_[X, X[:, 0] + np.random.default_rng(1).normal(0, 0.05, 800)]
    assert rms(PiecewiseSVR().fit(X, y).predict(X * [np.nan, 1, 1]) - truth) < 0.2


@every_kind
@pytest.mark.parametrize("name", ["line", "part"])
def test_an_unseen_category_gets_a_wider_interval(kind, name):
    (X, y), (new, truth) = plant(400), plant(300, 1)
    model, odd = kind().fit(X, y), new.assign(**{name: "other"})
    known, unseen = (np.ptp(model.predict_interval(rows), axis=1) for rows in (new, odd))
    assert np.median(unseen) > 1.3 * np.median(known)
    assert coverage(model, odd, truth) > 0.85


@every_kind
def test_counts_on_a_grid_are_calibrated_with_their_copies(kind):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (6000, 2)).astype(float)
    y = rng.poisson(3 + 2 * X[:, 0] + X[:, 1])
    model = kind().fit(X[:3000], y[:3000])
    assert 0.93 < coverage(model, X[3000:], y[3000:]) < 0.975


@every_kind
def test_two_exact_levels_have_narrow_intervals(kind):
    X = np.arange(100.0)[:, None] % 2
    assert_near(kind().fit(X, 10 + 5 * X[:, 0]).predict_interval([[0]]), 10, 0.1)


def panel(countries, seed):
    rng = np.random.default_rng(seed)
    country, year = np.divmod(np.arange(15 * countries), 15)
    wealth, size, luck = rng.normal(size=(3, countries))[:, country]
    X = np.c_[wealth + rng.normal(0, 0.05, year.size), size + 0.02 * year, year]
    return X, np.sin(X[:, 0]) + 0.1 * year + 0.7 * luck + rng.normal(0, 0.1, year.size), country


@every_kind
def test_groups_make_choices_and_intervals_describe_a_new_group(kind):
    new, truth, _ = panel(300, 99)
    fits = [kind().fit(X, y, groups=g) for X, y, g in (panel(40, seed) for seed in range(3))]
    assert np.mean([coverage(model, new, truth, 0.9) for model in fits]) == pytest.approx(
        0.9, abs=0.05
    )
    assert np.mean([rms(model.predict(new) - truth) for model in fits]) < 0.88


def test_the_workbench_scores_new_groups():
    X, y, country = panel(40, 0)
    table = pd.DataFrame(X, columns=["wealth", "size", "year"]).assign(country=country, y=y)
    grouped = nearfit.fit(table, group="country", model="lssvr")
    assert grouped.predictors == ["wealth", "size", "year"]
    assert (
        grouped.scores.rmse["LSSVR"]
        > 0.6
        > 0.3
        > nearfit.fit(table, time=None, model="lssvr").scores.rmse.min()
    )


@pytest.mark.parametrize("kind", [SVR, PiecewiseSVR])
def test_parameters_set_after_fitting_do_not_reach_the_intervals(kind):
    X, y, _ = hills(60)
    changed = kind().fit(X, y).set_params(**{"C": 1e-6} if kind is SVR else {"loss": "epsilon"})
    assert_near(changed.predict_interval(X), kind().fit(X, y).predict_interval(X), 0)


def test_a_subclass_may_add_a_parameter():
    class Shifted(SVR):
        def __init__(self, shift=0.0, C=None):
            super().__init__(C=C)
            self.shift = shift

    X, y, _ = hills(60)
    assert_near(Shifted(1.0).fit(X, y).predict_interval(X), SVR().fit(X, y).predict_interval(X), 0)


@pytest.mark.parametrize("span", [None, 0.3])
def test_many_tied_rows_give_the_same_intervals_in_any_order(span):
    X, y, _ = hills(30_000, 1)
    X, order = X.round(2), np.random.default_rng(1).permutation(30_000)
    one, other = (LocalRegressor(span).fit(X[rows], y[rows]) for rows in (slice(None), order))
    assert_near(one.predict_interval(X[:50]), other.predict_interval(X[:50]), 0)


@every_kind
def test_quantiles_agree_with_intervals(kind):
    (X, y, _), (new, truth, _) = hills(500), hills(2000, seed=1)
    model = kind().fit(X, y)
    quantiles = model.predict_quantile(new, [0.05, 0.5, 0.95])
    assert_near(quantiles[:, ::2], model.predict_interval(new, 0.9), 1e-12)
    assert_near((truth[:, None] < quantiles).mean(axis=0), [0.05, 0.5, 0.95], 0.04)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_quantile(new, [5, 95])


def test_attributes_follow_the_given_order_of_the_columns():
    X, _, _ = hills(200)
    X[:, 0], y = 7, X[:, 1] + 5 * X[:, 2] + X[:, 1] * X[:, 2]
    model = LocalRegressor().fit(X, y)
    assert_near(model.gradient([[7, 0, 0]]), [[0, 1, 5]], 1e-9)
    assert_near(model.local_model([[7, 0, 0]]), [[0, 0, 1, 5, 0, 0, 0, 0, 1, 0]], 1e-9)
    model = SVR(kernel="linear").fit(X, y)
    assert_near(model.coef_, [[0, 1, 5]], 0.15)
    assert_near(model.support_vectors_, X[model.support_], 0)
    assert_near(model.predict(sparse.csr_array(X)), X @ model.coef_[0] + model.intercept_, 1e-9)


@pytest.mark.parametrize("cell", ["PG", 7.5, pd.Timestamp("2031")])
def test_a_column_that_training_left_empty_may_hold_anything(cell):
    x = np.linspace(0, 1, 40)
    table = pd.DataFrame({"x": x, "rating": pd.Series([None] * 40, dtype="string")})
    model = PiecewiseSVR().fit(table, np.sin(3 * x))
    assert_near(model.predict(table.assign(rating=cell)), model.predict(table), 1e-12)
