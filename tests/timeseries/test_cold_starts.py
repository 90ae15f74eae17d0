"""Intervals and flags where the model has not seen the past, or cannot trust an input."""

import numpy as np
import pandas as pd
import pytest
from plants import TRAINED, column, coverage, error, in_calls, later, quiet_fit, sensor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def width(model, table):
    return np.ptp(model.predict_interval(table), axis=1).mean()


@pytest.mark.parametrize("method", ["check", "update"])
def test_a_healthy_year_a_day_at_a_time_is_seldom_flagged(method):
    year = column(TRAINED + 365 * 24)
    model = quiet_fit(year[:TRAINED])
    answers = in_calls(getattr(model, method), year[TRAINED:], 24)
    assert answers.flagged.to_numpy().reshape(365, 24).any(axis=1).mean() <= 0.05
    assert 0.93 < year.purity[TRAINED:].between(answers.lower, answers.upper).mean() < 0.99


@pytest.mark.parametrize("time", ["time", "row"])
def test_single_rows_get_the_intervals_of_a_cold_start(time):
    table = column() if time == "time" else column().drop(columns="time")
    model = quiet_fit(table[:TRAINED], time=time)
    new = table[TRAINED::3]
    answers = in_calls(model.check, new, 1)
    assert 0.9 < new.purity.between(answers.lower, answers.upper).mean() < 0.99
    assert answers.flagged.mean() < 0.01


def test_a_cold_start_is_told_and_wears_off():
    with pytest.warns(UserWarning, match="starts cold"):
        widths = np.ptp(sensor().predict_interval(later()[500:]), axis=1)
    assert widths[0] > 3 * widths[-1]
    assert widths[30] < 1.1 * widths[-1]


@pytest.mark.parametrize("model", ["linear", "lssvr"])
def test_a_dead_input_widens_the_intervals(model):
    model = sensor(model=model)
    dead = later().assign(feed=np.nan)
    with pytest.warns(UserWarning, match="No value of 'feed'"):
        assert 0.9 < coverage(model, dead) < 0.995
    assert width(model, dead) > 4 * width(model, later())


def test_a_dead_input_that_others_follow_costs_little():
    dead = later().assign(top=np.nan)
    assert error(sensor().predict(dead), dead) < 1.1 * error(sensor().predict(later()), dead)
    assert width(sensor(), dead) < 1.2 * width(sensor(), later())
    assert sensor().events(dead)[["cause", "kind"]].to_numpy().tolist() == [["top", "dead"]]


def test_three_dead_inputs_that_move_together_add_their_errors():
    assert coverage(sensor(), later().assign(top=np.nan, middle=np.nan, bottom=np.nan)) > 0.92


def test_an_input_far_out_of_range_widens_the_intervals():
    far = later().assign(feed=later().feed + 20)
    with pytest.warns(UserWarning, match="far beyond the training range in 'feed'"):
        assert coverage(sensor(), far) > 0.95


def test_stand_ins_match_the_gaussian_conditional_mean():
    from nearfit.timeseries.filling import learn_filler

    rng = np.random.default_rng(0)
    values = column(500).iloc[:, 1:].to_numpy()
    filler = learn_filler(values, np.ones(500))
    values = np.where(rng.random(values.shape) < 0.4, np.nan, values)
    steps = rng.uniform(0.6, 3, 500)
    filled = filler.filled(values, steps, np.zeros((3, 5)))
    covariance = np.linalg.inv(filler.precision)
    last, variance = np.zeros((2, 5))
    for i, z in enumerate((values - filler.center) / filler.unit):
        kept = filler.rhos ** steps[i]
        spread = np.sqrt(1 - kept**2)
        seen = ~np.isnan(z)
        slopes = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
        last = kept * last + spread * (slopes @ ((z - kept * last) / spread)[seen])
        left = np.diag(covariance - slopes @ covariance[seen])
        variance = np.where(seen, 0, kept**2 * variance + spread**2 * left)
        np.testing.assert_allclose(filled.current[i], filler.center + filler.unit * last, 1e-9)
        np.testing.assert_allclose(filled.errors[i], np.sqrt(variance), atol=1e-6)


def test_new_rows_without_any_input_get_no_answer():
    blank = pd.DataFrame({"time": later().time[:3], "feed": np.nan}).reindex(
        columns=column().columns
    )
    assert np.isnan(sensor().predict(blank)).all()
