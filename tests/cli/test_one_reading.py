"""Python and the command line read one table in one way, however it was exported."""

import datetime
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from commands import table
from support import assert_near, column_record

import nearfit
from nearfit import LSSVR

P = column_record()
HOUR = pd.Timedelta(hours=1)
CSV = P.to_csv(index=False)
SERIAL = (P.time - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")


def linear(frame, **options):
    return nearfit.fit(frame, model="linear", **options)


CLEAN = linear(P)
ERROR = pytest.approx(CLEAN.scores.rmse.iloc[0], rel=1e-6)


def fitted(cli, name, *options):
    result = cli(f"fit {name} --model linear --json -o m", *options)
    assert result.status == 0, result.err
    return json.loads(result.out)


def epoch(unit):
    return P.time.astype(f"M8[{unit}]").astype("int64")


EXPORTS = {
    **{unit: P.assign(time=epoch(unit)) for unit in ("s", "ms", "us", "ns")},
    "epoch of any name": P.assign(time=epoch("ms")).rename(columns={"time": "a"}),
    "serial": P.assign(time=SERIAL),
    "serial of any name": P.assign(time=SERIAL).rename(columns={"time": "a"}),
    "packed": P.assign(time=P.time.dt.strftime("%Y%m%d%H").astype(int)),
    "day first": P.assign(time=P.time.dt.strftime("%d.%m.%Y %H:%M")),
    "decimal comma": P.assign(feed=P.feed.astype(str).str.replace(".", ",")),
    "unit": P.assign(feed=P.feed.map("{} bar".format), purity=P.purity.map("{}°C".format)),
    "other units": P.assign(feed=P.feed.map("{} %RH".format), top=P.top.map("{} deg C".format)),
    "alarms": P.assign(alarm=pd.Series([3, 1, 2, 1], [40, 170, 300, 420])),
    "remarks": P.assign(remark=pd.Series("restart", [40, 170])),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_clean_tables_model(name, cli):
    frame = EXPORTS[name]
    frame.to_csv("t.csv", index=False)
    summary, model = fitted(cli, "t.csv"), linear(frame)
    assert summary["held_out"]["rmse"] == model.scores.rmse.iloc[0] == ERROR
    assert summary["notes"] == [nearfit.cli.options.as_flags(note) for note in model.notes]
    frame[30:40].to_csv("new.csv", index=False)  # Too few rows to show their spelling.
    P[30:40].set_axis(frame.columns[:6], axis=1).to_csv("plain.csv", index=False)
    with pytest.warns(UserWarning, match="cold"):
        expected, own = CLEAN.predict(P[30:40]), model.predict(frame[30:40])
    for predicted in own, *(table(cli(f"predict m {f}.csv")).predicted for f in ("new", "plain")):
        assert_near(predicted, expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("odometer", 40_000 + 7 * np.arange(500)),
        ("revenue_to_date", 40_000 + 7 * np.arange(500)),
        ("lifetime_cycles", 5e8 + 777 * np.arange(500) ** 2),
        ("hertz", 1e9 + 1e6 * np.arange(500)),
    ],
)
def test_numbers_that_are_only_in_a_clocks_range_stay_numbers(name, values):
    frame = P.assign(time=values).rename(columns={"time": name})
    model = linear(frame)
    assert (model.time, model.predictors[0]) == (None, name)
    assert "`time=`" in model.notes[0]


def test_a_date_and_a_time_of_day_are_one_time(cli):
    frame = with_second("hour", P.time.dt.strftime("%H:%M")).assign(time=P.time.dt.date)
    frame.to_csv("t.csv", index=False)
    assert fitted(cli, "t.csv")["held_out"]["rmse"] == ERROR
    assert fitted(cli, "t.csv", "--time", "time")["held_out"]["rmse"] == ERROR
    with pytest.warns(UserWarning, match="cold"):
        assert_near(table(cli("predict m t.csv")).predicted, CLEAN.predict(P), 1e-9)


def test_one_unset_time_is_a_gap():
    frame = P.assign(time=epoch("s").mask(P.index == 40, 0))
    model, expected = linear(frame), linear(P.assign(time=P.time.mask(P.index == 40)))
    with pytest.warns(UserWarning, match="cold"):
        assert_near(
            model.predict(frame), expected.predict(P.assign(time=P.time.mask(P.index == 40))), 1e-9
        )


def test_a_model_of_an_unnamed_index_reads_it_from_a_file(cli):
    frame = P.set_index("time").rename_axis(None)
    nearfit.save(linear(frame), "m")
    frame.to_csv("t.csv")
    with pytest.warns(UserWarning, match="cold"):
        assert_near(table(cli("predict m t.csv")).predicted, CLEAN.predict(P), 1e-9)


def test_a_unit_may_be_singular():
    frame = pd.DataFrame({"age": ["1 year", *(f"{n} years" for n in range(2, 40))], "y": range(39)})
    assert linear(frame).predict({"age": "50 years"}) == pytest.approx(49)


def test_two_currencies_are_refused():
    with pytest.raises(ValueError, match="row 2 has '¥3', which is in another currency"):
        linear(pd.DataFrame({"price": ["$1", "$2", "¥3"], "y": [1, 2, 3]}))


def test_cells_in_another_unit_are_refused():
    frame = EXPORTS["unit"].copy()
    frame.loc[7, "feed"] = "145 psi"
    for call in linear, linear(EXPORTS["unit"]).predict:
        with pytest.raises(ValueError, match="row 7 has '145 psi', which is not in 'bar'"):
            call(frame)


@pytest.mark.parametrize(
    "labels",
    [
        ["1A", "2A", "3A"],
        ["6 months", "1 year", "2 years"],
        ["1", "2", "more"],
        ["2009-10", "2012-13", "2013-14"],
        ["06:00", "14:00", "day off"],
    ],
)
def test_labels_with_digits_stay_labels(labels):
    frame = pd.DataFrame({"label": labels * 20, "y": [3.0, 9, 1] * 20})
    assert_near(linear(frame).predict(frame), frame.y, 1e-6)


def test_a_sparse_lab_result_is_still_the_target():
    assert linear(P.assign(purity=P.purity[::24])).target == "purity"


@pytest.mark.parametrize("name", ["time", None])
@pytest.mark.parametrize("period", [False, True])
def test_an_index_of_dates_is_a_column(name, period):
    frame = P.set_index("time").rename_axis(name)
    frame = frame.to_period("h") if period else frame
    for model in linear(frame), linear(frame, time=name or "index"):
        assert model.scores.rmse.iloc[0] == ERROR
        with pytest.warns(UserWarning, match="cold"):
            assert_near(model.predict(frame), CLEAN.predict(frame), 1e-9)


def test_another_named_index_is_left_out_with_a_note_unless_it_is_named():
    frame = P.drop(columns="time").set_index("feed")
    assert "Left out the index, 'feed'" in linear(frame).notes[0]
    model = linear(frame, x=["feed", "top"])
    assert_near(model.predict(frame), model.predict(P), 0)


@pytest.mark.parametrize("y", [None, ("purity", "mean")])
def test_the_levels_of_column_labels_are_joined(y):
    frame = P.set_index("time").resample("2h").agg(["mean", "max"])
    model = linear(frame, y=y)
    assert (model.time, model.target) == ("time", "purity_mean" if y else "purity_max")


def test_wide_integers_and_string_views():
    whole = P.assign(feed=(100 * P.feed).round(), shift=["day", "night"] * 250)
    expected = linear(whole, y="purity").scores
    wide = pl.from_pandas(whole).with_columns(pl.col("feed").cast(pl.Int128))
    views = pa.table(whole).set_column(
        6, "shift", pa.array(whole["shift"].tolist(), pa.string_view())
    )
    for other in wide, views.to_pandas(types_mapper=pd.ArrowDtype):
        assert linear(other, y="purity").scores.equals(expected)


@pytest.mark.parametrize("cell", [{"error": "timeout"}, [9.9], "Bad Input"])
def test_one_odd_cell_is_named(cell):
    frame = P.astype({"feed": object})
    frame.at[7, "feed"] = cell
    with pytest.raises(ValueError, match="column 'feed', row 7"):
        linear(frame)


PREAMBLE = "Site,North works\nLogger,CR300\nInterval,60\n\n"
BODY = CSV.split("\n", 1)[1]
LATER = P[250:].to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        (PREAMBLE + BODY, [], "Skipped the rows above row 5"),
        (PREAMBLE + BODY, ["--header", "0"], "Skipped the rows above row 5"),
        ("Site,North works,Unit,C2,,\ntime,feed,,,,purity\n" + BODY, [], "names from row 2"),
        (CSV + "End of report\n", [], "footer"),
        (PREAMBLE + CSV + "\n-----\nRows,500\nEnd of report\n", [], "footer"),
        (P[:250].to_csv(index=False) + LATER, [], "repeated, first in row 252"),
        (PREAMBLE + P[:250].to_csv(index=False) + "\ufeff" + PREAMBLE + LATER, [], "repeated"),
        (CSV + "(500 rows affected)\n", [], "footer"),
        (P[:250].to_csv(index=False) + "End of report\n\nExported,today\n" + LATER, [], "repeated"),
        (CSV + "\0" * 512, [], ""),
        (
            P[:100].to_csv(index=False) + "\0" * 99 + P[100:].to_csv(index=False, header=False),
            [],
            "",
        ),
    ],
    ids=range(11),
)
def test_what_is_no_data_is_skipped(text, options, note, cli):
    Path("t.csv").write_text(text, encoding="utf-8")
    summary = fitted(cli, "t.csv", *options)
    assert (summary["rows"], summary["held_out"]["rmse"]) == (500, ERROR)
    assert note in " ".join(summary["notes"])


@pytest.mark.parametrize("order", ["time", "tag"])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_long_file_is_pivoted(order, name, cli):
    long = P.melt("time", var_name="tag").sort_values(order, kind="stable")
    long.loc[3, "tag"] = "FEED"
    long["quality"] = np.where(np.arange(len(long)) % 7, "good", "fair")
    long.to_csv(name, index=False) if name == "t.csv" else long.to_parquet(name, index=False)
    assert "--pivot tag" in cli(f"fit {name} --y purity").err
    assert fitted(cli, name, "--pivot", "tag", "--y", "purity")["held_out"]["rmse"] == ERROR
    with pytest.warns(UserWarning, match="cold"):
        assert_near(table(cli(f"predict m {name}")).predicted, CLEAN.predict(P), 1e-9)
    assert cli(f"check m {name} --pivot tag").status == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.rename(columns={"value": "reading"}).assign(quality=192 * (t.index % 9 > 0)),
        lambda t: t.assign(time=t.time.astype("M8[s]").astype("int64")).reset_index(names="id"),
        lambda t: t.assign(exported="2032-01-01", plant=7)[["exported", "plant", *t]],
        lambda t: t.assign(hour=t.time.dt.strftime("%H:%M"), time=t.time.dt.date),
    ],
)
def test_a_pivot_finds_its_times_and_values(change, cli):
    change(P.melt("time", var_name="tag")).to_csv("t.csv", index=False)
    assert fitted(cli, "t.csv", "--pivot", "tag", "--y", "purity")["held_out"]["rmse"] == ERROR


def test_tags_with_times_of_their_own_are_aligned(cli):
    long = P.melt("time", var_name="tag")
    long.assign(time=long.time + pd.to_timedelta(long.index // 500, "s")).to_csv(
        "t.csv", index=False
    )
    assert cli("fit t.csv --pivot tag --model linear -o m.nearfit").status == 0
    predicted = nearfit.load("m.nearfit").predict(P.assign(time=P.time + 500 * HOUR))
    assert np.sqrt(np.mean((predicted - P.purity)[100:] ** 2)) < 0.3


def test_a_pivot_keeps_sites_apart_and_names_a_clash_or_a_typo(cli):
    long = pd.concat([P.assign(site=s) for s in (1, 2)]).melt(["site", "time"], var_name="tag")
    long.to_csv("t.csv", index=False)
    assert fitted(cli, "t.csv", "--pivot", "tag", "--by", "site")["rows"] == 1000
    pd.concat([long, long[:1].assign(value=3.5)]).to_csv("t.csv", index=False)
    assert "row 5002, column 'value': '3.5' differs from row 2" in cli("fit t.csv --pivot tag").err
    long.assign(value=long.value.astype(str).mask(long.index == 1200, "x")).to_csv(
        "t.csv", index=False
    )
    assert "row 1202, column 'top': 'x' is not a number" in cli("fit t.csv --pivot tag").err


def with_second(name, values):
    frame = P.copy()
    frame.insert(1, name, values)
    return frame


VALID, UNIT = (
    with_second("valid", P.index % 5 > 0),
    with_second("unit", ["007"] * 300 + ["012"] * 200),
)
BERLIN = P.assign(time=P.time.dt.tz_localize("Europe/Berlin"))


@pytest.mark.parametrize(
    ("frame", "where", "rows"),
    [
        *((VALID, where, 400) for where in ("valid != False", "valid == True", "valid")),
        (VALID, "~valid & feed > 0", 100),
        (VALID, "valid * feed + valid > 1", 400),
        (with_second("s", ["A", "B", None, None] * 125), "s < 'B'", 125),
        (with_second("s", ["A", "B", None, None] * 125), "s != 'B'", 375),
        (with_second("s", ["A", "B", None, None] * 125), "s.isna()", 250),
        (with_second("big", 2**60 + P.index % 4), f"big == {2**60 + 1}", 125),
        (with_second("wait", pd.to_timedelta(P.index % 4 * 20, "min")), "wait > '30min'", 250),
        (P, "time >= '2031'", 500),
        (P, "time.between('2031-01-10', '2031-01-15', 'left')", 120),
        (UNIT, "unit != '007'", 200),
        (UNIT, "unit == '007'", 300),
        (UNIT, "unit in ['007', '9'] & `feed` > 0", 300),
        (UNIT, "unit.str.endswith('2')", 200),
        (P, "time != '2031-01-10'", 499),
        (P, "time not in ['2031-01-10', '2031-01-11 05:00']", 498),
        (P, "'2031-01-10' <= time < '15.01.2031'", 120),
        (P, "time.between('2031-01-10', '2031-01-15')", 121),
        (P.assign(time=P.time.dt.date), "time >= '2031-01-10'", 284),
        (P.assign(time=P.time.dt.date), "time != '2031-01-10'", 476),
        (BERLIN, "time >= '2031-01-10'", 284),
        (BERLIN, "time >= '2031-01-10 00:00+01:00'", 284),
        (BERLIN, "time >= '2031-01-10 00:00Z'", 283),
        (BERLIN, "time.dt.hour < 20", 420),
        (EXPORTS["ms"], "time >= '2031-01-10'", 284),
        (EXPORTS["decimal comma"], "abs(feed) > 10", int((P.feed > 10).sum())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_where_selects_the_same_rows(frame, where, rows, cli):
    frame.to_csv("t.csv", index=False)
    assert fitted(cli, "t.csv", "--where", where)["rows"] == rows
    assert linear(frame, where=where).validation.trained_rows == rows


def test_new_dates_are_read_alike(cli):
    days = pd.DataFrame({"day": pd.date_range("2031-01-01", periods=365), "y": np.arange(365.0)})
    new = pd.DataFrame({"day": ["03.02.2031", "13.02.2031"]})
    nearfit.save(model := linear(days), "m")
    new.to_csv("t.csv", index=False)
    spelled = LSSVR().fit(pd.DataFrame({"day": days.day.dt.strftime("%d.%m.%Y")}), days.y)
    assert_near([model.predict(new), table(cli("predict m t.csv")).predicted], [[33, 43]] * 2, 1e-6)
    assert spelled.predict(new[:1]) == pytest.approx(33, abs=0.1)
    with pytest.raises(ValueError, match=r"both day-first and month-first.*dayfirst="):
        model.predict(new[:1])


@pytest.mark.parametrize(
    "names",
    [
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
        "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    ],
)
def test_months_in_another_language_are_named(names, cli):
    months = [f"{name} {year}" for year in range(2024, 2034) for name in names.split()]
    frame = pd.DataFrame({"month": months, "sales": np.arange(120.0)})
    frame.to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"'\w+ 20\d\d'.* a date"):
        nearfit.smooth(frame.month, frame.sales)
    for options in "", "--x month --y sales":
        result = cli(f"smooth t.csv {options}")
        assert (result.status, " a date" in result.err, " 20" in result.err) == (2, True, True)


def test_months_in_english_are_dates_to_smooth():
    months = pd.date_range("2024-01", periods=120, freq="MS").strftime("%B %Y")
    assert_near(nearfit.smooth(months, np.arange(120.0)).fitted, np.arange(120), 0.1)


def test_packed_dates_are_dates_to_smooth():
    days = pd.date_range("2031-11-01", periods=120).strftime("%Y%m%d").astype(int)
    result = nearfit.smooth(days, np.arange(120.0), span=0.5, degree=1)
    assert_near(result.predict(days).fitted, np.arange(120), 1e-6)


def test_parquet_as_other_programs_write_it(cli):
    P.assign(time=epoch("ms")).rename(columns={"time": "__time"}).to_parquet("druid.parquet")
    P.assign(time=P.time.dt.to_period("h")).to_parquet("period.parquet")
    keys = pa.array([uuid.UUID(int=2**127 + i * 2**100).bytes for i in range(500)], pa.binary(16))
    keys = keys.cast(pa.uuid()) if hasattr(pa, "uuid") else keys
    pq.write_table(pa.table(P).add_column(0, "key", keys), "keys.parquet")
    for name, time in ("druid", "__time"), ("keys", "time"), ("period", "time"):
        summary = fitted(cli, f"{name}.parquet")
        assert (summary["time"], summary["held_out"]["rmse"]) == (time, ERROR)
        assert time in table(cli(f"predict m {name}.parquet"))
    assert table(cli("predict m period.parquet"), parse_dates=["time"]).time.tolist() == list(
        P.time
    )


def test_a_sheets_types_reach_parquet(cli):
    P.to_excel("p.xlsx", index=False, engine="xlsxwriter")
    assert fitted(cli, "p.xlsx")["held_out"]["rmse"] == ERROR
    cli("predict m p.xlsx -o out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet")[P.columns], P.astype({"time": "M8[us]"})
    )


@pytest.mark.parametrize("form", ["h:mm", "[h]:mm"])
def test_a_sheets_hours_beyond_a_day_are_durations(form, cli):
    elapsed = np.arange(1, 97) / 48
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["elapsed", "wear"])
        sheet.write_column(1, 0, elapsed, book.add_format({"num_format": form}))
        sheet.write_column(1, 1, 24 * elapsed)
    fitted(cli, "t.xlsx")
    new = {"elapsed": [datetime.timedelta(hours=30)]}
    assert nearfit.load("m").predict(new) == pytest.approx(30, abs=0.2)


def spelled(rng, clean):
    """Return a table as text, each column in a random one of the spellings that are supported."""
    comma = rng.random() < 0.4

    def number(values):
        form = rng.choice(["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} kg/m3", "{:.6e}", " {:+.2f} "])
        form = "{:.2f}" if "$" in form and values.min() < 0 else form
        text = values.map(form.format, na_action="ignore")
        return text.str.translate(str.maketrans(",.", ".,")) if comma else text

    dates = [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%MZ",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y %H:%M",
    ]
    clock = clean.wait.map(lambda w: f"{w // pd.Timedelta('1h')}:{w.components.minutes:02}")
    text = pd.DataFrame(
        {
            "when": clean.when.dt.strftime(str(rng.choice(dates))),
            "load": number(clean.load),
            "share": (100 * clean.share).round().map("{:.0f}%".format),
            "site": [rng.choice([s, s, f" {s}", s.replace(" ", "  ")]) for s in clean.site],
            "on": clean.on.map(
                dict(
                    zip(
                        [True, False],
                        rng.choice([["True", "False"], ["TRUE", "FALSE"], ["1", "0"]]),
                        strict=True,
                    )
                )
            ),
            "wait": clock if rng.random() < 0.5 else clean.wait.astype(str),
            "y": number(clean.y),
        }
    )
    return text.fillna(str(rng.choice(["", "NA", "n/a", "#N/A", "-", "null"])))


def encoding(model, frame):
    encoder = (model.groups[0].estimator if hasattr(model, "groups") else model).fits_[0].encoder
    features = encoder.restored(encoder.encode(encoder.read(frame, "")).X)
    return encoder.kinds, encoder.feature_names, features


@pytest.mark.parametrize("seed", range(15))
def test_every_spelling_gives_one_encoding(seed, cli):
    rng, n = np.random.default_rng(seed), 60
    clean = pd.DataFrame(
        {
            "when": pd.Timestamp("2030-01-01") + pd.to_timedelta(rng.integers(0, 10**6, n), "min"),
            "load": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(6, 1, n).round(2)),
            "share": rng.integers(1, 99, n) / 100,
            "site": rng.choice(["north, upper", "NA", "Ünye east"], n),
            "on": rng.random(n) < 0.5,
            "wait": pd.to_timedelta(rng.integers(0, 3000, n), "min"),
            "y": rng.normal(0, 2000, n).round(2),
        }
    )
    text = spelled(rng, clean)
    text.to_csv("t.csv", index=False, sep=rng.choice(list(",;\t|")))
    fitted(cli, "t.csv")
    kinds, names, features = encoding(expected := linear(clean), clean)
    models = [nearfit.load("m"), linear(text), linear(pl.from_pandas(text))]
    for model in *models, nearfit.models.linear.LinearRegressor().fit(text.iloc[:, :-1], text.y):
        own = encoding(model, text)
        assert own[:2] == (kinds, names)
        assert_near(own[2], features, 1e-9)
        assert_near(model.predict(text), expected.predict(clean), 1e-6)
    assert_near(table(cli("predict m t.csv")).predicted, expected.predict(clean), 1e-6)
