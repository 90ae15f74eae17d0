"""Records in time: errors that hold for later rows, and checks that find real faults."""

import functools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import assert_near, rms

import nearfit
from nearfit.cli import run
from nearfit.io import blocks

TRAINED = 1200


def wandering(rng, n, memory=0.9):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=n))


def plant(n=2400, seed=0):
    """Purity follows the feed, some hours late. Two thermometers follow the steam."""
    rng = np.random.default_rng(seed)
    feed, steam = wandering(rng, n), wandering(rng, n)
    columns = {
        "time": pd.date_range("2031-01-01", periods=n, freq="h"),
        "feed": 10 + feed,
        "top": 80 + 20 * steam + rng.normal(0, 1, n),
        "bottom": 120 + 20 * steam + rng.normal(0, 1, n),
        "purity": 2 * lfilter([0.2], [1, -0.8], feed) + steam + rng.normal(0, 0.2, n),
    }
    return pd.DataFrame(columns)


@functools.cache
def sensor():
    return nearfit.fit(plant()[:TRAINED], model="linear")


def later(**changes):
    frame = plant()[TRAINED:].reset_index(drop=True)
    for name, change in changes.items():
        frame.loc[300:, name] = change(frame.loc[300:, name])
    return frame


def test_past_inputs_are_remembered_and_the_printed_error_holds():
    new, forgetful = later(), nearfit.fit(plant()[:TRAINED], time=None, x=["feed", "top"])
    error = rms(sensor().predict(new) - new.purity)
    assert sensor().time == "time"
    assert error < 0.4 * rms(forgetful.predict(new) - new.purity)
    assert 0.7 < error / sensor().scores.rmse.iloc[0] < 1.25
    assert 0.9 < new.purity.between(*sensor().predict_interval(new).T).mean() < 0.995


@pytest.mark.parametrize("dated", [True, False])
def test_slow_columns_that_are_unrelated_earn_no_score(dated):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: wandering(rng, 900, 0.98) for name in "abcdy"})
    frame = frame.assign(time=plant(900).time) if dated else frame
    assert nearfit.fit(frame, "y").scores.r2.iloc[0] < 0.2


def test_a_trend_is_followed_only_so_far():
    frame = plant(600).assign(purity=lambda f: f.purity + np.linspace(20, 10, 600))
    model = nearfit.fit(frame)
    far = [frame[:50].assign(time=frame.time + pd.Timedelta(weeks=w)) for w in (52, 520)]
    assert_near(model.predict(far[0]), model.predict(far[1]), 1e-9)
    assert model.predict(far[1]).mean() > -3


def test_a_held_reading_is_no_new_evidence():
    frame = plant(960).assign(purity=np.repeat(np.random.default_rng(0).normal(size=480), 2))
    model = nearfit.fit(frame[:500])
    assert model.scores.r2.iloc[0] < 0.1
    assert model.check(frame[500:]).flagged.sum() <= 2


def test_a_merely_sorted_table_loses_nothing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0, 3, (400, 2)), columns=["a", "b"])
    frame["y"] = np.sin(2 * frame.a) * frame.b + rng.normal(0, 0.1, 400)
    for order in "a", "y":
        assert nearfit.fit(frame.sort_values(order)).scores.rmse.iloc[0] < 0.125


def test_a_healthy_record_is_not_flagged():
    assert sensor().check(later()).flagged.mean() < 0.005


@pytest.mark.parametrize(
    ("name", "change"),
    [("feed", lambda v: 0 * v), ("top", lambda v: 0 * v - 200), ("top", lambda v: v + 30)],
    ids=["lost", "stuck", "biased"],
)
@pytest.mark.parametrize("has_target", [True, False])
def test_a_wrong_input_is_flagged_at_once_and_named(name, change, has_target):
    frame = later(**{name: change}).drop(columns=[] if has_target else "purity")
    found = sensor().check(frame)
    assert found.flagged[300:].mean() > 0.95
    assert found.flagged[300]
    # Two thermometers that disagree cannot say which of them is wrong.
    assert found.cause[300:].mode()[0] in ({name, "bottom"} if name == "top" else {name})


def test_a_small_lasting_shift_is_one_event():
    frame = later()
    frame.loc[300:999, "purity"] += 0.35  # Within the interval of any one reading.
    (event,) = sensor().events(frame).itertuples()
    assert event.cause == "purity"
    assert abs(event.start - frame.time[300]) < pd.Timedelta("60h")
    assert event.end < frame.time[600]  # Once reported, it is followed.


def test_no_power_in_a_strong_wind_is_flagged():
    rng = np.random.default_rng(0)
    wind = np.abs(8 + 4 * wandering(rng, 1000))
    power = 3000 / (1 + np.exp(9 - wind)) * rng.normal(1, 0.05, 1000)
    frame = pd.DataFrame({"time": plant(1000).time, "wind": wind, "power": power})
    new = frame[700:].copy()
    stopped = new.wind.nlargest(3).index
    new.loc[stopped, "power"] = 0
    assert nearfit.fit(frame[:700]).check(new).cause[stopped].tolist() == ["power"] * 3


def test_healthy_files_of_independent_rows_are_rarely_flagged():
    def rows(n, seed):
        X = np.random.default_rng(seed).normal(size=(n, 4))
        return pd.DataFrame(X, columns=list("abcy")).assign(y=X @ [1, 2, 0, 0.3])

    model = nearfit.fit(rows(2000, 0), model="linear")
    assert sum(model.check(rows(300, seed)).flagged.any() for seed in range(1, 101)) <= 10


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nearfit.save(sensor(), "m")
    later().to_csv("new.csv", index=False)
    return lambda line, *more: (run([*line.split(), *more]), *capfd.readouterr())


@pytest.mark.parametrize("by", [None, "line"])
def test_any_block_size_gives_one_answer(by, cli, monkeypatch):
    frame = plant().assign(line=list("AB") * 1200).drop(index=range(1500, 1700))
    model = nearfit.fit(frame[:TRAINED], "purity", by=by, model="linear")
    nearfit.save(model, "m")
    frame[TRAINED:].to_csv("new.csv", index=False)
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 700)
    assert cli("predict m new.csv -o out.csv")[0] == 0
    assert_near(pd.read_csv("out.csv").predicted, model.predict(frame[TRAINED:]), 1e-9)


def test_new_rows_continue_the_record_or_start_cold(cli):
    whole = sensor().predict(plant())
    assert_near(sensor().predict(later())[:5], whole[TRAINED:][:5], 1e-3)
    assert "cold" not in cli("predict m new.csv")[2]
    later()[600:].to_csv("far.csv", index=False)
    assert "cold" in cli("predict m far.csv")[2]


def test_only_the_models_own_target_is_checked(cli):
    assert cli("check m new.csv --y feed")[0] == 2
    assert "one target" in cli("fit new.csv --y feed --y purity")[2]


def test_a_stray_message_does_not_end_a_check(cli):
    frame = later().astype({"top": object})
    frame.loc[5, "top"] = "Bad Input"
    frame.to_csv("new.csv", index=False)
    status, _, said = cli("check m new.csv")
    assert (status, "Bad Input" in said) == (0, True)


def test_where_chooses_the_rows(cli):
    later(feed=lambda v: 0 * v).to_csv("new.csv", index=False)
    assert cli("check m new.csv")[0] == 1
    assert cli("check m new.csv --where", "feed > 1")[0] == 0
    assert "300 rows" in cli("fit new.csv --model linear --where", "feed > 1")[1]


def test_a_checks_report_leads_with_the_verdict(cli, tmp_path):
    later(feed=lambda v: 0 * v).to_csv("new.csv", index=False)
    cli("check m new.csv --report r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index("Flagged") < page.index("<img") < page.index("Causes")


def covered(model, frame, target="y"):
    return frame[target].between(*model.predict_interval(frame).T)


@pytest.mark.parametrize(("step", "days"), [("h", 1), ("6h", 7), ("2D", 365.25)])
def test_a_calendar_cycle_that_no_input_shows_is_predicted(step, days):
    rng = np.random.default_rng(0)
    time = pd.date_range("2031-01-01", periods=1200, freq=step)
    cycle = 2 * np.sin(2 * np.pi * np.asarray((time - time[0]) / pd.Timedelta(days=days)))
    frame = pd.DataFrame({"time": time, "x": rng.normal(size=1200)})
    frame["y"] = frame.x + cycle + rng.normal(0, 0.2, 1200)
    model = nearfit.fit(frame[:900], model="linear")
    assert rms(model.predict(frame[900:]) - frame.y[900:]) < 0.3  # The cycle's sd is 1.4.


def test_intervals_widen_away_from_rows_that_share_their_errors():
    def batch(seed):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({name: wandering(rng, 500, 0.98) for name in "abcdef"})
        return frame.assign(y=frame.a + wandering(rng, 500, 0.98))

    model = nearfit.fit(batch(0), model=nearfit.LSSVR(C=30, gamma=0.1))
    assert "stretches" in model.validation.method
    assert np.mean([covered(model, batch(seed)).mean() for seed in range(1, 9)]) > 0.8


def test_an_input_that_only_drifted_in_training_may_drift_on():
    frame = plant(1500)
    frame.insert(
        1, "ambient", np.arange(1500) / 500 + np.random.default_rng(1).normal(0, 0.05, 1500)
    )
    model = nearfit.fit(frame[:500], model="linear")
    assert model.check(frame[500:].drop(columns="purity")).flagged.mean() < 0.01


def test_where_a_record_was_quiet_its_lasting_error_may_go_next():
    def regimes(is_drifting):
        rng = np.random.default_rng(0)
        load = rng.uniform(0, 10, 1500)
        error = wandering(rng, 1500, 0.98) * is_drifting(load) + rng.normal(0, 0.03, 1500)
        return pd.DataFrame({"load": load, "y": 10 * load + error})

    model = nearfit.fit(regimes(lambda load: load > 3), time="row", model="linear")
    later = regimes(lambda load: 0.3).query("load < 2")
    assert covered(model, later).mean() > 0.9


def test_intervals_allow_for_later_rows_lying_further_off_than_a_fold():
    ratios = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": rng.normal(size=2000)})
        frame["y"] = frame.x + rng.normal(size=2000)
        model = nearfit.fit(frame, time="row", model="linear")
        ratios.append(
            np.ptp(model.predict_interval(frame), axis=1).mean() / model.scores.rmse.iloc[0]
        )
    assert np.mean(ratios) / (2 * 1.96) == pytest.approx(1.1, abs=0.04)


@pytest.mark.parametrize(("memory", "least", "most"), [(0, 0, 0.25), (0.95, 0.7, 1)])
def test_the_band_takes_the_share_of_the_error_that_lasts(memory, least, most):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1500)})
    model = nearfit.fit(
        frame.assign(y=frame.x + wandering(rng, 1500, memory)), time="row", model="linear"
    )
    band, interval = (
        np.ptp(model.predict_interval(frame, kind=k), axis=1) for k in ("confidence", "prediction")
    )
    assert least < np.mean(band / interval) < most


def test_an_input_that_moved_only_between_stretches_is_still_watched():
    frame = plant(1500)
    frame.insert(1, "setpoint", np.minimum(np.arange(1500) // 200, 4) + 0.0)
    model = nearfit.fit(frame[:1000], model="linear")
    new = frame[1000:].drop(columns="purity").assign(setpoint=1000.0)
    assert model.check(new).flagged.all()


def test_a_check_says_what_it_could_not_judge():
    frame = plant(600).assign(line="A")
    model = nearfit.fit(frame[:300], "purity", by="line", model="linear")
    with pytest.warns(UserWarning, match="no model, 'B'"):
        model.check(frame[300:].assign(line=["A", "B"] * 150))
    with pytest.warns(UserWarning, match="starts cold"):
        model.check(frame[500:])
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.check(frame, threshold=5)


def test_rows_that_where_excludes_are_not_scored(cli):
    frame = later()
    frame.loc[600:, "purity"] = 1000
    frame.to_csv("new.csv", index=False)
    assert (
        json.loads(cli("check m new.csv --json --where", "purity < 99")[1])["scores"]["rmse"] < 0.3
    )


def test_a_record_checks_its_estimators_parameters():
    with pytest.raises(ValueError, match="'C' parameter"):
        nearfit.fit(plant(100), model=nearfit.LSSVR(C=-1))


def test_a_record_of_one_row_claims_no_certainty():
    model = nearfit.fit(plant(1), time="time", x="feed", model="linear")
    assert np.isinf(model.predict_interval(plant(1))).all()
