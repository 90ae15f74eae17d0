"""Records as plants keep them."""

import numpy as np
import pandas as pd
import pytest
from plants import TRAINED, column, coverage, error, in_calls, later, quiet_fit, sensor
from scipy.signal import lfilter
from support import assert_near

import nearfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def later_error(table, **options):
    model = quiet_fit(table[:TRAINED], **options)
    return error(model.predict(table[TRAINED:]), table[TRAINED:]), model


def notes(model):
    return " ".join(model.notes)


@pytest.mark.parametrize(("name", "value"), [("purity", 9000), ("purity", 0), ("feed", 1000)])
def test_one_wrong_cell_is_named_and_spoils_nothing(name, value):
    past = column()[:TRAINED].copy()
    past.loc[500, name] = value
    model = quiet_fit(past)
    assert f"{name!r} is {value} in row 500" in notes(model)
    assert error(model.predict(later()), later()) < 1.02 * error(sensor().predict(later()), later())
    assert np.ptp(model.predict_interval(later()), axis=1).mean() < 1.3
    assert "spike" not in notes(quiet_fit(past, missing="none"))


def test_a_pulse_that_the_target_answers_is_kept():
    past = column()[:TRAINED].copy()
    past.loc[500, ["feed", "purity"]] += [50, 20]
    assert "spike" not in notes(quiet_fit(past))


@pytest.mark.parametrize("seed", range(4))
def test_heavy_tails_and_steps_are_no_spikes(seed):
    rng = np.random.default_rng(seed)
    past = column(600, seed).assign(
        gust=rng.standard_t(4, 600),
        rain=1.0 * (rng.random(600) < 0.005),
        mode=np.arange(600) // 200,
    )
    assert "spike" not in notes(quiet_fit(past))


@pytest.mark.parametrize("value", [18, 1000, 1e6])
def test_a_spike_in_new_rows_harms_only_its_own(value):
    new = later()
    new.loc[2100, "feed"] = value
    moved = np.abs(sensor().predict(new) - sensor().predict(later()))
    assert set(new.index[moved > 0.3]) <= {2100}
    widths = np.ptp(sensor().predict_interval(new), axis=1)
    assert new.index[widths > 1.3 * np.median(widths)].tolist() == [2100]


def test_a_sudden_step_that_lasts_is_believed():
    table = column()
    step = 4.5 * np.sign(10 - table.feed[2099]) * table.index.isin(range(2100, 2110))
    table["feed"] += step
    table["purity"] += lfilter([0.4], [1, -0.8], step)
    assert np.abs(sensor().predict(table[TRAINED:]) - table.purity[TRAINED:])[101:110].max() < 0.8


def by_itself(table, name, delay):
    return table[["time", name]].assign(time=table.time + pd.Timedelta(delay))


def in_order(*parts):
    return pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)


def test_the_lab_has_its_own_timestamps():
    def logged(table):
        return in_order(table.drop(columns="purity"), by_itself(table[::8], "purity", "20min"))

    model = quiet_fit(logged(column()[:TRAINED]))
    aligned = column()[:TRAINED]
    aligned = quiet_fit(aligned.assign(purity=aligned.purity[::8]))
    assert_near(model.predict(later()), aligned.predict(later()), 1e-6)
    assert error(model.predict(logged(later())), logged(later())) < 0.3


@pytest.mark.parametrize(
    "names", ["feed top middle bottom purity", "purity top middle bottom feed"]
)
def test_each_tag_has_its_own_timestamps(names):
    def logged(table):
        return in_order(*(by_itself(table, n, f"{7 * k}s") for k, n in enumerate(names.split())))

    model = quiet_fit(logged(column()[:TRAINED]))
    new = logged(later())
    assert error(model.predict(new), new) < 0.28
    assert error(model.predict(later()), later()) < 0.35
    answers = in_calls(model.update, new, 120)
    assert answers.predicted[new.purity.notna()].notna().all()
    assert answers.flagged.mean() < 0.002


@pytest.mark.parametrize("labels", [False, True])
def test_a_value_logged_on_change_holds(labels):
    table = column()
    valve = pd.Series(np.repeat(np.random.default_rng(0).integers(0, 5, 80), 40))
    table["purity"] += 2 * valve
    valve = valve.map("abcde".__getitem__) if labels else valve
    table.insert(1, "valve", valve.where(valve != valve.shift()))
    found, model = later_error(table)
    assert found < 0.28
    assert "'valve' takes the last value" in notes(model)
    assert len(model.update(table[TRAINED:][:5].drop(columns="valve"))) == 5


def test_an_input_that_is_mostly_missing_and_does_not_last_is_not_held():
    rng = np.random.default_rng(5)
    table = column()
    table.insert(1, "dose", rng.normal(size=3200))
    table["purity"] += table.dose
    table["dose"] = table.dose.where(rng.random(3200) < 0.3)
    found, model = later_error(table)
    assert "last value" not in notes(model)
    assert found < 1.0
    assert 0.92 < coverage(model, table[TRAINED:]) < 0.99


def daily_load(hours, follows_the_clock=True):
    rng = np.random.default_rng(0)
    time = pd.date_range("2031-01-15", periods=hours, freq="h", tz="Europe/Berlin")
    hour = time.hour if follows_the_clock else time.tz_convert("UTC").hour
    table = pd.DataFrame({"time": time, "x": rng.normal(size=hours)})
    cycle = 10 * np.cos(2 * np.pi * (hour - 14) / 24)
    return table.assign(purity=table.x + cycle + rng.normal(0, 0.3, hours))


@pytest.mark.parametrize("written", ["typed", "text", "new rows in UTC"])
def test_cycles_follow_the_local_clock(written):
    table = daily_load(2400)
    table = table.astype({"time": str}) if written == "text" else table
    model = quiet_fit(table[:1700])
    new = table[1700:]
    new = new.assign(time=new.time.dt.tz_convert("UTC")) if "UTC" in written else new
    assert error(model.predict(new), new) < 0.32
    assert coverage(model, new) > 0.94


def test_cycles_that_ignored_a_change_of_the_clocks_stay_in_utc():
    table = daily_load(8000, follows_the_clock=False)
    assert error(quiet_fit(table[:4000]).predict(table[4000:]), table[4000:]) < 0.32


def test_rows_that_share_a_date_keep_their_lag():
    table = column()
    table["time"] = table.time.dt.floor("D")
    found, model = later_error(table)
    assert found < 0.28
    assert_near(model.predict(table[TRAINED:][::-1])[::-1], model.predict(table[TRAINED:]), 1e-9)


def test_a_stop_that_where_excludes_is_as_if_deleted():
    table = column()
    for stop in slice(800, 847), slice(2500, 2547):
        table.loc[stop, ["feed", "top", "middle", "bottom", "purity"]] = [0, 20, 20, 20, np.nan]
    past, new = table[:TRAINED], table[TRAINED:]
    model = quiet_fit(past, where="feed > 3")
    assert_near(model.scores.rmse, quiet_fit(past.query("feed > 3")).scores.rmse, 1e-9)
    assert model.scores.rmse.iloc[0] < 0.33
    answers = model.check(new, where="feed > 3")
    assert not answers.flagged.any()
    assert_near(answers.predicted[new.feed > 3], model.check(new.query("feed > 3")).predicted, 1e-9)


@pytest.mark.parametrize(("hours", "lag"), [(3, 0), (12, 0), (12, 0.7)])
def test_a_dead_time_is_found_and_named(hours, lag):
    table = column()
    delayed = lfilter([1 - lag], [1, -lag], (table.feed - 10).shift(hours, fill_value=0))
    table["purity"] = 2 * delayed + np.random.default_rng(1).normal(0, 0.2, 3200)
    found, model = later_error(table)
    assert found < 0.21
    assert f"'feed' by {hours} steps ({hours}:00:00)" in notes(model)
    alone = pd.concat([table[i : i + 1] for i in range(2100, 3200, 4)])
    bands = np.vstack([model.predict_interval(alone[i : i + 1]) for i in range(len(alone))])
    assert alone.purity.between(*bands.T).mean() > 0.88


def test_a_lag_or_a_random_walk_is_no_dead_time_or_trend():
    assert "Dead time" not in notes(sensor())
    found = 0
    for seed in range(30):
        table = column(600, seed)
        table["purity"] += np.random.default_rng([seed, 1]).normal(0, 0.1, 600).cumsum()
        said = notes(quiet_fit(table))
        found += "Dead time" in said or "trend" in said
    assert found <= 7


def test_a_table_that_is_only_sorted_by_date_keeps_its_trend():
    rng = np.random.default_rng(0)
    day = np.sort(rng.integers(0, 2000, 900))
    sales = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(day, "D")})
    sales["area"] = rng.uniform(40, 160, 900)
    sales["price"] = 2 * sales.area + 0.1 * day + rng.normal(0, 10, 900)
    model = nearfit.fit(sales[:800])
    assert "trend" in notes(model)
    for rows in sales[:800], sales[800:]:
        assert error(model.predict(rows), rows, "price") < 11.5
        assert coverage(model, rows, "price") > 0.9


def test_the_blend_leans_to_the_ridge_where_the_folds_disagree():
    from nearfit.timeseries.stages import _blend_weights

    rng = np.random.default_rng(0)
    folds = np.repeat(np.arange(3), 200)

    def weight(sds):
        residuals = rng.normal(size=(600, 1)) * np.column_stack([np.take(sds, folds), np.ones(600)])
        return _blend_weights(residuals, np.ones(600), folds, 0)[0]

    assert weight([0.5, 0.55, 0.5]) > 0.9
    assert weight([0.1, 1.2, 1.1]) < 0.3


def test_a_fit_that_beats_no_baseline_says_so():
    walk = np.random.default_rng(5).normal(size=TRAINED).cumsum()
    with pytest.warns(UserWarning, match="no better than .*the last known value"):
        model = nearfit.fit(column(TRAINED).assign(purity=walk), model="linear")
    rmse = model.scores.rmse
    assert rmse["last value"] == pytest.approx(np.sqrt(np.mean(np.diff(walk)[799:] ** 2)))
    folds = [walk[i : i + 400] - walk[:i].mean() for i in (800, 1200, 1600)]
    assert rmse["mean"] == pytest.approx(np.sqrt(np.mean(np.square(folds))))
    assert rmse["updated"] < 1.1 * rmse["last value"]
    assert "no better" not in notes(sensor())
