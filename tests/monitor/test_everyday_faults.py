"""Each everyday fault is one event with its cause, and a healthy plant is left alone."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
from plants import TRAINED, column, error, in_calls, later, quiet_fit, sensor

import nearfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
THERMOMETERS = ["top", "middle", "bottom"]


def with_states(seed=0):
    table = column(seed=seed)
    grade = np.random.default_rng(seed).choice(["A", "B"], len(table))
    return table.assign(bypass=0.0, pump=1 * (table.feed > 10), grade=grade)


def changed(table, names, change, first=2500, last=2549):
    table = table.copy()
    table.loc[first:last, names] = change(table.loc[first:last, names])
    return table


def listed(events):
    """Return each event's cause, kind, and first and last row."""
    start, end = (
        (events[name] - pd.Timestamp("2031")) // pd.Timedelta("1h") for name in ("start", "end")
    )
    return list(zip(events.cause, events.kind, start, end, strict=True))


def assert_events(events, *expected):
    found = listed(events)
    assert [event[:2] for event in found] == [event[:2] for event in expected]
    for (*_, start, end), (*_, first, last) in zip(found, expected, strict=True):
        assert -8 <= start - first <= 3
        assert 0 <= end - last <= 5


@functools.cache
def monitor(target):
    return quiet_fit(with_states()[:TRAINED], y=target)


FAULTS = {
    "frozen": ("feed", "frozen", lambda v: v.iloc[0], 2699),
    "dead": ("feed", "dead", lambda v: np.nan, 2699),
    "constant": ("bypass", "label", lambda v: 35, 2699),
    "inverted": ("pump", "relation", lambda v: 1 - v, 2699),
    "no state": ("pump", "label", lambda v: 7, 2699),
    "new label": ("grade", "label", lambda v: "Z", 2699),
    "top": ("top", "relation", lambda v: v + 5, 2549),
    "middle": ("middle", "relation", lambda v: v + 5, 2549),
    "bottom": ("bottom", "relation", lambda v: v + 20, 2549),
    "far": ("feed", "range", lambda v: v + 20, 2549),
}


@pytest.mark.parametrize("target", ["purity", "unread", "none"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_one_event_with_its_cause_and_ends_with_it(fault, target):
    name, kind, change, last = FAULTS[fault]
    table = changed(with_states()[TRAINED:], name, change, last=last)
    model = monitor("purity" if target == "unread" else target)
    events = model.events(table.drop(columns="purity") if target == "unread" else table)
    assert_events(events, (name, kind, 2500, last))
    assert last - 2503 <= events.rows[0] == model.check(table).flagged.sum() or target == "unread"
    assert not events.ongoing[0]


@pytest.mark.parametrize("seed", range(100, 106))
def test_of_three_thermometers_the_one_that_moved_is_blamed(seed):
    table = column(seed=seed)
    model = quiet_fit(table[:TRAINED])
    for name in THERMOMETERS:
        causes = model.check(changed(table[TRAINED:2600], name, lambda v: v + 5)).cause
        assert (causes.loc[2500:2549] == name).all()


def test_a_healthy_year_has_at_most_one_event_on_average():
    years = [column(TRAINED + 8760, seed) for seed in range(100, 108)]
    for target in "purity", "none":
        assert sum(len(quiet_fit(t[:TRAINED], y=target).events(t[TRAINED:])) for t in years) <= 8


def test_a_small_bias_adds_up():
    table = changed(later(), "top", lambda v: v + 1, last=2699)  # Under three sds of one row.
    (event,) = listed(sensor().events(table))
    assert event[0] == "top"
    assert event[2] < 2520
    assert 2699 <= event[3] < 2720


def test_a_spike_is_one_flag():
    answers = sensor().check(changed(later(), "feed", lambda v: 1000, 2100, 2100))
    assert answers.cause.dropna().to_dict() == {2100: "feed"}


def test_a_fault_that_comes_and_goes_is_bridged():
    table = changed(later(), "top", lambda v: v + 5 * (v.index % 8 < 5))
    assert sensor().check(table).flagged.loc[2510:2549].all()


def test_two_causes_are_two_events():
    first = changed(later(), "feed", lambda v: v + 8)
    table = changed(first, "bottom", lambda v: v - 5, 2555, 2584)
    expected = ("feed", "range", 2500, 2549), ("bottom", "relation", 2555, 2584)
    assert_events(sensor().events(table), *expected)


@pytest.mark.parametrize(
    ("kind", "change"), [("range", lambda v: v + 20), ("dead", lambda v: np.nan)]
)
def test_a_long_fault_hides_no_other(kind, change):
    table = changed(changed(later(), "feed", change, last=2699), "top", lambda v: v + 5, 2600, 2649)
    expected = ("feed", kind, 2500, 2699), ("top", "relation", 2600, 2649)
    assert_events(sensor().events(table), *expected)


def test_two_units_are_two_events():
    a, b = (column(seed=k).assign(unit=name) for k, name in enumerate("AB"))
    model = quiet_fit(pd.concat([a[:TRAINED], b[:TRAINED]]), by="unit", time="time")
    a = changed(a, "purity", lambda v: v + 2)
    b = changed(b, "bottom", lambda v: v - 5, 2520, 2559)
    events = model.events(pd.concat([a[TRAINED:], b[TRAINED:]], ignore_index=True))
    assert list(events) == ["unit", "start", "end", "rows", "cause", "size", "kind", "ongoing"]
    assert events.unit.tolist() == ["A", "B"]
    assert_events(events, ("purity", "drift", 2500, 2549), ("bottom", "relation", 2520, 2559))


def test_independent_rows_have_their_unit_and_new_labels_too():
    table = with_states().drop(columns="time").sample(frac=1, random_state=0, ignore_index=True)
    model = quiet_fit(table[:TRAINED].assign(unit=["A", "B"] * 1000), by="unit")
    new = table[TRAINED:].assign(unit="B").sort_values("grade", ignore_index=True)
    new.loc[7, "grade"] = "Z"
    found = model.events(new)[["unit", "start", "cause", "kind"]]
    assert found.to_numpy().tolist() == [["B", 7, "grade", "label"]]


@pytest.mark.parametrize("target", ["purity", "none"])
@pytest.mark.parametrize("fault", ["frozen", "new label", "top"])
def test_an_event_carries_on_across_calls(fault, target, tmp_path):
    name, _, change, last = FAULTS[fault]
    table = changed(with_states()[2000:2800], name, change, last=last)
    model = copy.copy(monitor(target))
    answers = in_calls(model.update, table.loc[:2530], 59)
    assert model.events().ongoing.tolist() == [True]
    nearfit.save(model, tmp_path / "m")
    model = nearfit.load(tmp_path / "m")
    answers = pd.concat([answers, in_calls(model.update, table.loc[2531:], 7)])
    pd.testing.assert_frame_equal(answers, monitor(target).check(table), rtol=1e-8)
    pd.testing.assert_frame_equal(model.events(), monitor(target).events(table))


@pytest.mark.parametrize("every", [8, 24])
@pytest.mark.parametrize("is_held_in_training", [True, False])
def test_a_held_reading_counts_once(every, is_held_in_training):
    sparse = column().assign(purity=column().purity[::every])
    held = sparse.ffill()
    model = quiet_fit((held if is_held_in_training else sparse)[:TRAINED])
    assert not model.check(held[TRAINED:]).flagged.any()


def test_a_drift_in_sparse_results_adds_up_by_reading():
    table = later().assign(purity=lambda t: (t.purity + np.linspace(0, 0.5, 1200))[::12])
    events = sensor().events(table)
    assert events[["cause", "kind"]].to_numpy().tolist() == [["purity", "drift"]]


def stopped(table, first):
    table = changed(table, THERMOMETERS, lambda v: 20, first, first + 47)
    return changed(table, ["feed", "purity"], lambda v: v * [0, np.nan], first, first + 47)


def test_a_stop_that_where_excludes_is_no_fault():
    assert not sensor().check(stopped(later(), 2500), where="feed > 3").flagged.any()
    model = quiet_fit(stopped(column(), 800)[:TRAINED], where="feed > 3")
    assert model.scores.rmse.iloc[0] < 0.31
    assert error(model.predict(later()), later()) < 0.3


@pytest.mark.parametrize("name", ["top", "bypass", "grade"])
@pytest.mark.parametrize("target", ["purity", "none"])
def test_an_ignored_tag_is_mute(name, target):
    table = with_states()[TRAINED:]
    for broken in (
        table.drop(columns=name),
        table.assign(**{name: np.nan}),
        table.assign(**{name: 9}),
    ):
        assert not monitor(target).check(broken, ignore=name).flagged.any()


def test_a_table_may_lack_a_constant():
    table = with_states()[TRAINED:].drop(columns="bypass")
    assert "bypass" not in monitor("purity").predictors
    assert not monitor("purity").check(table).flagged.any()


def test_what_healthy_rows_did_is_no_fault():
    rng = np.random.default_rng(0)
    table = column()
    table["feed"] = table.feed.mask(rng.random(3200) < 0.3)
    table["analyser"] = table.top[::6].reindex(table.index).ffill() + 1
    table["flow"] = np.where(table.index % 100 < 40, 0, rng.normal(5, 1, 3200))
    table["batch"] = [f"lot {i // 150}" for i in table.index]
    model = quiet_fit(table[:TRAINED], y="none")
    assert model.events(table[TRAINED:]).empty
    # A flow may rest at 0, but not at any other value.
    frozen = changed(table[TRAINED:], "flow", lambda v: 5.4321, 2550, 2569)
    assert_events(model.events(frozen), ("flow", "frozen", 2550, 2569))


def fine_tags():
    table = column().drop(columns="purity")
    table["copy"] = table.feed / 3
    return table.assign(slight=2.98 + (table.top - 80) / 900, constant=2.974)


@pytest.mark.parametrize("decimals", [2, 1, 0])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rounding_alone_flags_nothing(decimals, dtype):
    table = fine_tags()
    rounded = table.set_index("time").round(decimals).astype(dtype).reset_index()
    for past, new in (table, rounded), (rounded, table):
        assert not quiet_fit(past[:TRAINED], y="none").check(new[TRAINED:]).flagged.any()


def test_rounding_hides_no_fault():
    table = fine_tags()
    model = quiet_fit(table[:TRAINED], y="none")
    faulty = changed(table[TRAINED:], "copy", lambda v: v + 0.1)
    rounded = faulty.set_index("time").round(2).reset_index()
    assert model.check(rounded).flagged.loc[2500:2549].all()
    stuck = changed(table[TRAINED:], "slight", lambda v: 3.0)  # Round, though its row is not.
    assert model.check(stuck).flagged.loc[2500:2549].all()


def related():
    rng = np.random.default_rng(0)
    table = column().drop(columns="purity")
    load = table.feed - 10
    mode = np.repeat(rng.choice(["fill", "drain"], 160), 20)
    steam = (table.top - 80) / 5
    return table.assign(
        mode=mode,
        curved=load**2 + rng.normal(0, 0.05, 3200),
        by_mode=np.where(mode == "fill", steam, -steam) + rng.normal(0, 0.05, 3200),
    )


@pytest.mark.parametrize("name", ["curved", "by_mode"])
def test_a_tag_is_held_against_its_curve_or_its_mode(name):
    model = quiet_fit(related()[:TRAINED], y="none")
    assert repr(name) in model.notes[-1]
    assert model.events(related()[TRAINED:]).empty
    faulty = changed(related()[TRAINED:], name, lambda v: v + 1)  # Less than its own sd.
    assert_events(model.events(faulty), (name, "relation", 2500, 2549))


def test_linear_tags_get_no_local_fit():
    assert "Local" not in str(quiet_fit(column()[:TRAINED].drop(columns="purity"), y="none").notes)


def test_a_monitor_predicts_nothing_and_a_column_named_none_wins():
    model = monitor("none")
    assert model.target == ""
    assert list(model.check(with_states()[TRAINED:])) == ["p_value", "flagged", "cause"]
    for method in model.predict, model.predict_interval, model.effects:
        with pytest.raises(ValueError, match="no target"):
            method(with_states())
    assert quiet_fit(column(200).rename(columns={"top": "none"}), y="none").target == "none"
    with pytest.raises(ValueError, match="at least 30 rows"):
        quiet_fit(column(20), y="none")


def test_a_monitor_of_independent_rows_and_of_tags_on_their_own_times():
    table = column().drop(columns="purity")
    rows = table.drop(columns="time").sample(frac=1, random_state=0, ignore_index=True)
    faulty = changed(rows[TRAINED:], "top", lambda v: v + 5, 2100, 2100)
    found = quiet_fit(rows[:TRAINED], y="none").check(faulty)
    assert found.cause.dropna().to_dict() == {2100: "top"}

    def staggered(table):
        parts = [
            table[["time", name]].assign(time=table.time + pd.Timedelta(seconds=k))
            for k, name in enumerate(table.columns[1:])
        ]
        return pd.concat(parts).sort_values("time", ignore_index=True)

    model = quiet_fit(staggered(table[:TRAINED]), y="none")
    events = model.events(staggered(changed(table[TRAINED:], "feed", lambda v: v + 20)))
    assert events.cause.tolist() == ["feed"]


@pytest.mark.parametrize("seed", range(3))
def test_a_totaliser_is_judged_by_its_steps(seed):
    table = column(6000, seed).assign(total=np.random.default_rng(1).uniform(0, 5, 6000).cumsum())
    model = quiet_fit(table[:1000], y="none")
    assert model.check(table[1000:].drop(index=range(3000, 3400))).flagged.sum() < 20
    reset = changed(table[1000:3000], "total", lambda v: v - v.iloc[0], last=2999)
    assert model.check(reset).cause.loc[2490:2510].dropna().to_dict() == {2500: "total"}


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_tag_may_wander_but_not_jump(seed):
    table = column().assign(level=np.random.default_rng(seed).normal(0, 0.1, 3200).cumsum())
    model = quiet_fit(table[:1000], y="none")
    faulty = changed(table[1200:], "level", lambda v: v + 10 * table.level[:1000].std())
    assert_events(model.events(faulty), ("level", "range", 2500, 2549))


@pytest.mark.parametrize(("usual", "rare", "new"), [("run", "service", "trip"), (0, 1, 7)])
def test_one_rare_label_leaves_the_set_closed(usual, rare, new):
    table = changed(column().assign(state=usual), "state", lambda v: rare, 500, 519)
    events = quiet_fit(table[:TRAINED], y="none").events(
        changed(table[TRAINED:], "state", lambda v: new)
    )
    assert_events(events, ("state", "label", 2500, 2549))


@pytest.mark.parametrize("seed", range(4))
def test_muting_a_tag_raises_no_alarm_on_its_partner(seed):
    table = column(4000, seed)
    model = quiet_fit(table[:TRAINED], y="none")
    assert "feed" not in model.events(table[TRAINED:], ignore="purity").cause.tolist()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    table = changed(column(), "top", lambda v: v + 5).assign(top=lambda t: t.top * unit)
    events = quiet_fit(table[:TRAINED], y="none").events(table[TRAINED:])
    assert_events(events, ("top", "relation", 2500, 2549))


def test_intervals_stay_wide_until_a_biased_input_has_left_the_history():
    faulty = changed(later(), "feed", lambda v: v + 8)
    answers = sensor().check(faulty)
    after = slice(2550, 2580)
    assert faulty.purity.between(answers.lower, answers.upper).loc[after].all()
    widths = answers.upper - answers.lower
    assert widths[3100] < 1.3 * widths[2400]


def test_a_bias_within_the_range_widens_the_intervals_too():
    table = column().assign(copy=lambda t: t.feed + t.top % 0.1)
    model = quiet_fit(table[:TRAINED], x=["feed", "copy"], time="time")
    faulty = changed(table[TRAINED:], "feed", lambda v: 20 - v)
    answers = model.check(faulty)
    assert faulty.purity.between(answers.lower, answers.upper).loc[2500:2570].mean() > 0.9


def test_rounded_inputs_are_no_fault_of_the_target():
    table = column().assign(feed=lambda t: 3 + t.feed / 200)  # Two decimals hardly show it.
    rounded = table.set_index("time").round(2).reset_index()
    assert not quiet_fit(table[:TRAINED]).check(rounded[TRAINED:]).flagged.any()


@pytest.mark.parametrize("width", [3, 60])
def test_the_level_holds_for_any_number_of_tags(width):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(22_000, width)))
    flags = quiet_fit(table[:TRAINED], y="none", time="row").check(table[TRAINED:]).flagged
    assert flags.groupby(flags.index // 1000).any().sum() <= 2


def test_the_first_stale_value_blames_no_other_tag():
    table = with_states()[TRAINED:]
    first = next(
        i
        for i in range(2500, 2600)
        if abs(table.feed[i] - table.feed[i + 1]) > 0.6 and table.pump[i] != table.pump[i + 1]
    )
    frozen = changed(table, "feed", lambda v: v.iloc[0], first, 2699)
    assert_events(monitor("none").events(frozen), ("feed", "frozen", first, 2699))


@pytest.mark.parametrize("seed", [2001, 2021, 2027, 2029])
def test_the_averages_do_not_outlast_a_gross_fault(seed):
    table = with_states(seed).drop(columns="purity")
    faulty = changed(table[TRAINED:2800], "pump", lambda v: 1 - v, last=2699)
    events = quiet_fit(table[:TRAINED], y="none").events(faulty)
    assert_events(events, ("pump", "relation", 2500, 2699))
