"""The promises of `update`."""

import copy
import io
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from plants import TRAINED, column, drifting, error, in_calls, later, quiet_fit, sensor
from support import assert_near

import nearfit
from nearfit.timeseries import kalman
from nearfit.workbench import stream

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INPUTS = ["feed", "top", "middle", "bottom"]


def assert_same(one, other):
    pd.testing.assert_frame_equal(
        one.reset_index(drop=True), other.reset_index(drop=True), rtol=1e-8
    )


def messy(seed):
    """Return a model, and rows as they arrive: with gaps, faults, late results and repeats."""
    rng = np.random.default_rng(seed)
    table = drifting(1000, seed)
    table["purity"] += (table.feed - 10).shift(6, fill_value=0) * (seed % 2)
    valve = pd.Series(np.repeat(rng.choice(["open", "half", "shut"], 50), 20))
    table["purity"] += valve == "shut"
    table.insert(1, "valve", valve.where(valve != valve.shift()))
    table.insert(1, "unit", rng.choice(["A", "B"], 1000) if seed % 3 == 2 else "A")
    if seed % 4 == 3:
        table["time"] = table.time.dt.floor("6h")
    model = quiet_fit(table[:700], by="unit" if seed % 3 == 2 else None)
    new = table[700:].drop(index=range(760, 775))
    new.loc[800:880, "purity"] += 9
    new.loc[900:920, "top"] += 9
    new.loc[[730, 950], "feed"] = 99
    new[INPUTS] = new[INPUTS].mask(rng.random((len(new), 4)) < 0.05)
    is_late = rng.random(len(new)) < 0.4
    results = new.loc[is_late, ["time", "unit", "purity"]]
    results.index = results.index + rng.integers(-2, 30, len(results)) + 0.5
    new["purity"] = new.purity.where(~is_late & (rng.random(len(new)) < 0.5))
    rows = pd.concat([new, results]).sort_index(kind="stable")
    return model, pd.concat([rows[:200], rows[170:]], ignore_index=True)


@pytest.mark.parametrize("seed", range(8))
def test_any_split_gives_the_same_answers_with_saving_or_without(seed, tmp_path, monkeypatch):
    model, rows = messy(seed)
    rng = np.random.default_rng(seed)
    whole = copy.copy(model)
    expected = whole.update(rows)
    assert 0.02 < expected.flagged.mean() < 0.6
    answers = []
    cuts = np.unique(np.r_[0, 1, 2, rng.integers(0, len(rows), 25), len(rows)])
    monkeypatch.setattr(stream, "_BLOCK", 11)
    for start, stop in pairwise(cuts):
        answers.append(model.update(rows[start:stop]))
        if rng.random() < 0.3:
            nearfit.save(model, tmp_path / "m")
            model = nearfit.load(tmp_path / "m")
    answers = pd.concat(answers)
    # A result that comes before its inputs is learned from alike, but its own call cannot judge it.
    is_answered = answers.predicted.notna()
    assert is_answered[rows[INPUTS].notna().any(axis=1)].all()
    assert is_answered.mean() > 0.95
    assert_same(answers[is_answered], expected[is_answered])
    assert_same(model.events(), whole.events())


@pytest.mark.parametrize("seed", range(3))
def test_no_answer_depends_on_its_own_reading_or_on_later_rows(seed):
    rng = np.random.default_rng(seed)
    new = later(drifting)[:300]
    row = rng.integers(50, 250)
    other = new.copy()
    other.iloc[row:, -1] += rng.normal(size=300 - row)
    other.iloc[row + 1 :, 1:-1] += 1
    one, two = (sensor(drifting).update(table) for table in (new, other))
    assert_same(one[:row], two[:row])
    assert_same(one.iloc[: row + 1, :3], two.iloc[: row + 1, :3])
    assert (one.predicted != two.predicted)[row + 1 :].all()


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_were_sent_before_change_nothing(seed):
    model, rows = messy(seed)
    cut = 200
    first = model.update(rows[:cut])
    once = copy.copy(model)
    is_answered = first.predicted.notna()
    assert_same(model.update(rows[:cut])[is_answered], first[is_answered])
    model.update(rows[50:120])
    assert_same(model.update(rows[cut:]), once.update(rows[cut:]))
    assert_same(model.events(), once.events())


def test_training_rows_and_rows_beyond_the_journal_change_nothing():
    table = drifting(5000)
    model = quiet_fit(table[:TRAINED])
    model.update(table[TRAINED:4900])
    once = copy.copy(model)
    with pytest.warns(UserWarning, match="2,900 rows came before"):
        assert model.update(table[:4900]).predicted.notna().all()
    assert_same(model.update(table[4900:]), once.update(table[4900:]))


def test_predict_and_check_change_nothing_and_check_is_an_update():
    model, rows = messy(0)
    before = pickle.dumps(model)
    checked = model.check(rows)
    model.predict_interval(rows)
    assert pickle.dumps(model) == before
    assert_same(checked, model.update(rows))
    assert list(checked) == ["predicted", "lower", "upper", "p_value", "flagged", "cause"]


def test_predict_uses_what_was_learned_and_never_the_tables_own_target():
    model, new = sensor(drifting), later(drifting)
    model.update(new[:500])
    blind = new[500:520].drop(columns="purity")
    assert_near(model.predict(new[500:520]), model.check(blind).predicted, 1e-9)
    assert np.abs(model.predict(blind) - sensor(drifting).predict(new)[500:520]).min() > 0


def test_an_error_leaves_the_model_as_it_was():
    model = sensor()
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="feed"):
        model.update(later().drop(columns="feed"))
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="Only a record"):
        quiet_fit(column(100), time=None).update(later())


def with_lab(model, new, every=6, block=12):
    """Send inputs in blocks, each followed by its lab results."""
    answers = []
    for start in range(0, len(new), block):
        rows = new[start : start + block]
        answers.append(model.update(rows.drop(columns="purity")))
        model.update(rows[["time", "purity"]][::every])
    return pd.concat(answers)


def test_late_results_beat_a_bias_filter_and_keep_their_coverage():
    new = later(drifting)
    answers = with_lab(sensor(drifting), new)
    frozen = sensor(drifting).predict(new)
    residuals = (new.purity - frozen).to_numpy()
    biases = pd.Series(residuals[::6]).ewm(alpha=0.3, adjust=False).mean().to_numpy()
    filtered = frozen + np.repeat(np.r_[0, biases[1:-1:2]], 12)
    assert error(answers.predicted, new) < 0.95 * error(filtered, new) < 0.7 * error(frozen, new)
    assert 0.91 < new.purity.between(answers.lower, answers.upper).mean() < 0.985


@pytest.mark.parametrize("form", ["alone", "with its inputs", "with rounded inputs", "early"])
def test_a_result_counts_once_in_whatever_form_it_comes(form):
    new = later(drifting)
    blind = new[:10].drop(columns="purity")
    expected = sensor(drifting)
    expected.update(new[:10].assign(purity=new.purity[[2004]]))
    model = sensor(drifting)
    result = new[4:5][["time", "purity"]] if form in ("alone", "early") else new[4:5]
    result = result.round({"feed": 1}) if "rounded" in form else result
    for table in [result, blind, result] if form == "early" else [blind, result, result]:
        model.update(table)
    assert_near(model.predict(new[10:20]), expected.predict(new[10:20]), 1e-9)
    assert model.correction != 0 or form != "early"


def test_a_late_result_for_a_training_row_is_taken_and_a_lost_one_is_told():
    table = drifting()
    model = quiet_fit(table[:TRAINED].assign(purity=table.purity[: TRAINED - 5]))
    before = model.predict(table[TRAINED:][:1])
    model.update(table[["time", "purity"]][TRAINED - 5 : TRAINED])
    assert model.predict(table[TRAINED:][:1]) != before
    with pytest.warns(UserWarning, match="No inputs were found for 1 reading"):
        model.update({"time": pd.Timestamp("2030"), "purity": 90})


def test_intervals_narrow_after_a_result_and_widen_as_it_ages():
    new = later(drifting).assign(feed=10 + np.arange(1200) % 2 / 1e3)
    new["purity"] = pd.Series(sensor(drifting).predict(new), new.index)[[2100]]
    answers = sensor(drifting).update(new)
    widths = (answers.upper - answers.lower).to_numpy()
    assert widths[101] < 0.6 * widths[100]
    assert widths[101] < widths[130] < widths[400]
    assert widths[-1] > 0.7 * widths[100]


def test_intervals_follow_a_change_in_the_noise():
    new = later()
    new["purity"] += np.random.default_rng(0).normal(0, 0.45, len(new))
    answers = sensor().update(new)
    assert new.purity.between(answers.lower, answers.upper)[200:].mean() > 0.92


def test_without_any_drift_the_correction_is_shrunk_to_nothing():
    rng = np.random.default_rng(0)
    table = column().assign(purity=lambda t: t.feed + rng.normal(0, 0.2, 3200))
    model = quiet_fit(table[:TRAINED])
    new = table[TRAINED:]
    assert np.std(model.check(new).predicted - model.predict(new)) < 0.01


def test_a_drift_that_training_never_showed_is_followed():
    new = later()
    new["purity"] += np.linspace(0, 2, len(new))
    model = sensor()
    assert error(model.update(new).predicted, new) < 0.36
    assert model.correction == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("record", [column, drifting])
@pytest.mark.parametrize("rows", [1, 20])
def test_flagged_readings_are_not_learned(record, rows):
    wrong, blank = later(record), later(record)
    wrong.loc[2100 : 2099 + rows, "purity"] += 15
    blank.loc[2100 : 2099 + rows, "purity"] = np.nan
    answers = sensor(record).update(wrong)
    assert answers.flagged[blank.purity.isna()].all()
    assert_same(answers.iloc[:, :3], sensor(record).update(blank).iloc[:, :3])


@pytest.mark.parametrize("every", [1, 24])
@pytest.mark.parametrize("size", [3, -30])
def test_a_lasting_shift_is_reported_once_and_then_followed(every, size):
    new = later()
    new.loc[2200:2799, "purity"] += size
    model = sensor()
    answers = model.update(new.assign(purity=new.purity[::every]))
    (event,) = model.events().itertuples()  # Its end, back at the old level, is no new event.
    assert event.cause == "purity"
    assert abs(event.start - new.time[2200]) <= pd.Timedelta("1D")
    assert event.end - event.start < pd.Timedelta("12D")
    for rows in slice(2400, 2799), slice(2830, None):
        assert error(answers.predicted.loc[rows], new.loc[rows]) < 0.4


def test_a_faulty_input_stays_flagged_and_leaves_no_trace():
    faulty, blank = later(drifting), later(drifting)
    faulty.loc[2200:2699, "top"] += 8
    answers = sensor(drifting).update(faulty)
    assert answers.flagged.loc[2200:2699].all()
    assert answers.flagged.loc[2760:].sum() <= 1
    blank = faulty.assign(purity=faulty.purity.mask(answers.flagged))
    healthy = ~answers.flagged
    assert_near(answers.predicted[healthy], sensor(drifting).update(blank).predicted[healthy], 1e-9)
    # Meanwhile its predictions still follow the lab.
    assert error(answers.predicted[answers.flagged], faulty[answers.flagged]) < 0.6


def test_a_held_reading_is_learned_once():
    table = drifting()
    sparse = table.assign(purity=table.purity[::8])
    held = sparse.assign(purity=sparse.purity.ffill())
    one, other = (quiet_fit(t[:TRAINED]).update(t[TRAINED:]) for t in (held, sparse))
    assert_same(one, other)


def test_the_file_does_not_grow():
    table = drifting(30_000)
    table.loc[TRAINED::20, "top"] += 50
    model = quiet_fit(table[:TRAINED])
    sizes = []
    for rows in table[TRAINED:10_000], table[10_000:]:
        model.update(rows)
        pickle.dump(model, file := io.BytesIO())
        sizes.append(file.tell())
    assert sizes[1] <= 1.001 * sizes[0]


def test_each_group_has_its_own_record():
    units = pd.concat([drifting(seed=k).assign(unit=name) for k, name in enumerate("AB")])
    units = units.sort_values("time", kind="stable", ignore_index=True)
    units.loc[(units.unit == "B") & units.index.isin(range(5000, 5040)), "top"] += 9
    model = quiet_fit(units[:4000], by="unit", time="time")
    whole = model.check(units[4000:])
    assert_same(in_calls(model.update, units[4000:], 48), whole)
    assert_same(whole[::2], sensor(drifting).update(later(drifting)))
    assert model.events().unit.tolist() == ["B"]
    assert model.events().cause[0] != "purity"
    assert model.correction.index.tolist() == ["A", "B"]


def test_a_record_without_times_is_carried_on():
    table = drifting().drop(columns="time")
    model = quiet_fit(table[:TRAINED], time="row")
    whole = model.check(table[TRAINED:][:300])
    assert_same(in_calls(model.update, table[TRAINED:][:300], 7), whole)


@pytest.mark.parametrize("seed", range(3))
def test_the_filter_is_a_gaussian_process_on_the_earlier_readings(seed):
    rng = np.random.default_rng(seed)
    n = 40
    terms = np.column_stack([rng.normal(size=(n, 3)), np.ones(n)])
    variances, rates = np.array([1, 0.5, 2, 0]), np.array([0.3, 0.02, 0.02, 0])
    times = np.sort(rng.uniform(0, 50, n))
    noise, extra = rng.uniform(0.5, 1, (2, n))
    fading = np.exp(-np.abs(times[:, None] - times)[:, :, None] * rates)
    K = np.einsum("ik,jk,ijk,k->ij", terms, terms, fading, variances)
    y = np.where(rng.random(n) < 0.7, rng.normal(0, 0.5, n), np.nan)
    sds = np.sqrt(K.diagonal() + noise)
    limits = np.full(n, np.inf)
    filters = kalman.Filters.empty(4)
    for i in range(n):
        filters.status[:, kalman.SIZE] = 1  # The oracle's noise does not adapt.
        rows = kalman.Rows(terms, times, y, noise, sds, extra, 0 * times, limits, limits)
        one = kalman.Rows(*(part[i : i + 1] for part in rows))
        found, filters = kalman.run_filters(one, variances, rates, filters)
        seen = np.flatnonzero(~np.isnan(y[:i]))
        weights = np.linalg.solve((K + np.diag(noise + extra))[np.ix_(seen, seen)], K[seen, i])
        variance = K[i, i] + noise[i] + extra[i] - weights @ K[seen, i]
        assert_near([found.corrections[0], found.sds[0] ** 2], [weights @ y[seen], variance], 1e-9)


def test_in_quick_rows_a_shift_is_followed_soon_but_reported_for_a_day():
    table = column(4500)
    table["time"] = pd.date_range("2031", periods=4500, freq="min")
    table.loc[2200:, "purity"] += 3
    answers = quiet_fit(table[:TRAINED]).update(table[TRAINED:])
    assert error(answers.predicted.loc[2300:], table[2300:]) < 0.3
    assert answers.flagged.loc[2200:3630].all()
    assert answers.flagged.loc[3700:].mean() < 0.01


def test_the_time_may_be_the_index():
    model = quiet_fit(column()[:TRAINED].set_index("time"))
    assert_same(model.check(later().set_index("time")), sensor().check(later()))


def test_where_keeps_the_lab_results_of_the_rows_that_it_keeps():
    new = later(drifting)[:100]
    plain, picky = sensor(drifting), sensor(drifting)
    for model, where in (plain, None), (picky, "feed > 3"):
        tags, lab = new.drop(columns="purity"), new[["time", "purity"]]
        model.update(pd.concat([tags, lab[:50]]), where=where)
        model.update(lab[50:], where=where)
    assert_same(picky.check(later(drifting)[100:110]), plain.check(later(drifting)[100:110]))


def test_a_resend_in_another_format_changes_nothing():
    new = later(drifting)
    model = sensor(drifting)
    first = model.update(new[:50])
    once = copy.copy(model)
    assert_same(model.update(new[:50].set_index("time").round(12).reset_index()), first)
    assert_same(model.update(new[50:99]), once.update(new[50:99]))


@pytest.mark.parametrize("row", [2010, 2023])
def test_one_misdated_row_does_not_stop_the_record(row):
    new = later(drifting)
    typo, clean = sensor(drifting), sensor(drifting)
    clean.update(new[:24].drop(index=row))
    typo.update(new[:24].assign(time=new.time.mask(new.index == row, pd.Timestamp("2041"))))
    assert_same(typo.update(new[24:99]), clean.update(new[24:99]))


def test_a_few_gross_errors_do_not_bend_the_fit():
    rng = np.random.default_rng(0)
    wind = np.cumsum(rng.normal(0, 9, 1500)) % 360  # A vane, which now and then wraps round.
    table = pd.DataFrame({"low": wind, "high": wind + rng.normal(0, 1, 1500)})
    table.loc[table.low[:500].nlargest(3).index, "high"] = 1
    assert quiet_fit(table, y="high", time="row").scores.rmse.iloc[0] < 1.3
