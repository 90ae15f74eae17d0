"""Write small models of every kind in today's format, with their answers.

Run it from the project's root, and only while that format has not been released.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import nearfit
from nearfit import LSSVR, LocalRegressor, ParNuSVR, PiecewiseSVR, cluster
from nearfit.cli import run
from nearfit.storage.archive import VERSION

FOLDER = Path(__file__).parent / f"v{VERSION}"


def answers(model, X, y):
    if getattr(model, "target", None) == "":  # A monitor's.
        return model.check(X.assign(y=y)).p_value.to_numpy()
    intervals = [model.predict_interval(X, 0.9, kind) for kind in ("prediction", "confidence")]
    return np.concatenate([model.predict(X), *intervals, model.p_values(X, y)], axis=None)


def models():
    """Yield each name, model, and table whose last column is the target."""
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 90)
    curve = pd.DataFrame({"x": x, "y": np.sin(9 * x) + 2 * (x > 0.5) + rng.normal(0, 0.1, 90)})
    counts = pd.DataFrame({"dose": np.exp(6 * x), "y": rng.poisson(1 + 6 * x)})
    table = pd.DataFrame(rng.uniform(-1, 1, (300, 2)).round(2), columns=["a", "b"])
    peak = table.assign(
        y=3 * np.exp(-20 * ((table - 0.5) ** 2).sum(axis=1)) + rng.normal(0, 0.03, 300)
    )
    mixed = table[:90].assign(
        kind=list("pqr") * 30, y=np.exp(2 * table.a + table.b + rng.normal(0, 0.1, 300))
    )
    mixed.loc[0, "a"] = np.nan
    errors = np.random.default_rng(1).exponential(size=300) - 1
    skewed = table[["a"]].assign(kind=list("pq") * 150)
    skewed["y"] = np.tile([0, 2], 150) + np.tile([0.2, 1], 150) * errors * np.sign(table.a)
    amounts = np.random.default_rng(2).uniform(size=(40, 4))
    peaks = np.exp(-(((np.arange(32) - np.array([[4], [12], [20], [28]])) / 5) ** 2))
    spectra = pd.DataFrame((amounts @ peaks).round(3)).add_prefix("nm").assign(y=amounts[:, 1])
    spectra["y"] += np.random.default_rng(3).normal(0, 0.01, 40)
    for name, estimator, frame in [
        ("local-spectra", LocalRegressor(), spectra),
        ("piecewise-spectra", PiecewiseSVR(), spectra),
        ("local-adaptive", LocalRegressor(), curve),
        ("local-span", LocalRegressor(0.3, degree=2, noise="constant"), curve),
        ("local-bandwidth", LocalRegressor(bandwidth=0.1, degree=1), curve),
        ("local-poisson", LocalRegressor(family="poisson"), counts),
        ("local-monotone", LocalRegressor(monotone="increasing"), counts),
        ("local-factor", LocalRegressor(), skewed),
        ("local-spline", LocalRegressor(), peak.assign(y=np.hypot(peak.a, peak.b))[:100]),
        ("parnusvr", ParNuSVR(), mixed),
        ("lssvr", LSSVR(), curve),
        ("piecewise", PiecewiseSVR(), mixed),
        ("piecewise-published", PiecewiseSVR("complexity", "center", "epsilon"), curve),
    ]:
        yield name, estimator.fit(frame.iloc[:, :-1], frame.y), frame
    yield "table", nearfit.fit(mixed, by="kind", model="linear"), mixed
    record = table[:100].assign(time=pd.date_range("2031", periods=100, freq="h").astype(str))
    record["y"] = np.sin(3 * record.a) + record.b.ewm(halflife=2).mean()
    yield "record", nearfit.fit(record, model="lssvr"), record
    live = table.assign(time=pd.date_range("2031", periods=300, freq="h").astype(str))
    live["y"] = live.a.shift(5, fill_value=0) + np.sin(live.index / 9) / 9 + 9 * (live.index == 210)
    with TemporaryDirectory() as folder:  # Only the command stores what undoes its last file.
        nearfit.save(
            nearfit.fit(live[:200], time="row", x=["a", "b"], model="linear"), f"{folder}/m"
        )
        live[200:216].to_csv(f"{folder}/new.csv", index=False)
        run(["update", f"{folder}/m", f"{folder}/new.csv", "--json"])
        yield "record-updated", nearfit.load(f"{folder}/m"), live[216:].reset_index(drop=True)
    tags = live.assign(y=live.a**2, state="on")
    tags.loc[240:, "y"] += 0.2
    monitor = nearfit.fit(tags[:200], y="none", time="time")
    monitor.update(tags[200:216].assign(y=lambda t: t.y + (t.index > 209)))
    yield "monitor", monitor, tags[216:].reset_index(drop=True).iloc[:, [0, 1, 2, 4, 3]]
    for name in "piecewise-trend", "local-surface":  # Small files with rare parts.
        yield name, nearfit.load(FOLDER.parent / "v2" / f"{name}.nearfit"), peak
    with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
        yield (
            "cluster",
            cluster.fit(dd.from_pandas(peak[:120], npartitions=2), region_rows=60),
            peak,
        )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, model, frame in models():
        path = FOLDER / f"{name}.nearfit"
        if isinstance(model, cluster.ClusterModel):
            model.save(path)
        else:
            nearfit.save(model, path)
        X = frame.iloc[:84:14, :-1]
        y = frame.y[:84:14].tolist()
        columns = json.loads(X.to_json(orient="split", double_precision=15))
        X = pd.DataFrame(columns["data"], columns=columns["columns"])
        values = answers(nearfit.load(path), X, y).tolist()
        expected[name] = {"X": X.replace(np.nan, None).to_dict("list"), "y": y, "answers": values}
    (FOLDER / "answers.json").write_text(json.dumps(expected) + "\n")
