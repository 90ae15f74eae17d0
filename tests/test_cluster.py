"""A real cluster of two worker processes on loopback."""

import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from support import assert_near, column_record, hills, rms

import nearfit
from nearfit.cli import run

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")
cluster = pytest.importorskip("nearfit.cluster")
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", silence_logs=50, **options) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def frame(n, seed):
    X, y, _ = hills(n, seed=seed)
    kind = np.array(["red", "green", "blue"])[np.arange(n) % 3]
    return pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=kind, y=y + (kind == "red"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "train"
    path.mkdir()
    table = frame(24_000, 0)
    for i in range(4):
        table[6000 * i : 6000 * (i + 1)].to_parquet(path / f"part.{i}.parquet", index=False)
    return path


def kill_a_worker_during(client, name, work):
    """Run `work`, and kill the first worker that is seen on a task of this name."""
    with ThreadPoolExecutor(1) as pool:
        running, pids = pool.submit(work), client.run(os.getpid)
        while not running.done():
            for address, keys in client.processing().items():
                if any(name in str(key) for key in keys):
                    os.kill(pids[address], signal.SIGKILL)
                    result = running.result(120)
                    client.wait_for_workers(2, timeout=60)
                    return result
            time.sleep(0.005)
    raise AssertionError(f"No worker ran {name}: {running.result()}")


def test_joblib_route_gives_the_local_answer_even_if_a_worker_dies(client):
    X, y, _ = hills(6000)

    def fit():
        with joblib.parallel_config(backend="dask"):
            return nearfit.PiecewiseSVR().fit(X, y)

    remote = kill_a_worker_during(client, "Task", fit)
    assert_near(remote.predict(X), nearfit.PiecewiseSVR().fit(X, y).predict(X), 0)


def test_dataframe_route(client, folder, tmp_path):
    model = cluster.fit(folder)
    new = frame(5000, 1)
    new.loc[7, "a"] = np.nan
    lazy = dd.from_pandas(new, npartitions=3)
    result = model.predict(lazy, level=0.9).compute()
    assert result.index.tolist() == new.index.tolist()
    assert (result.upper - result.lower).idxmax() == 7
    assert result.y.between(result.lower, result.upper).mean() == pytest.approx(0.9, abs=0.015)

    train, known = pd.get_dummies(frame(24_000, 0)), new.drop(7)
    local = nearfit.PiecewiseSVR().fit(train.drop(columns="y"), train.y)
    expected = rms(local.predict(pd.get_dummies(known).drop(columns="y")) - known.y)
    assert rms((result.predicted - new.y).drop(7)) == pytest.approx(expected, rel=0.01)
    assert (model.rows, len(model.regions[0])) == (24_000, 4)

    model.save(tmp_path / "model")
    loaded = nearfit.load(tmp_path / "model")
    assert_near(loaded.predict(new), result.predicted, 1e-10)
    assert_near(loaded.predict_interval(new, 0.9), result[["lower", "upper"]], 1e-8)
    estimator = loaded.groups[0].estimator
    assert sum(cell.rows for cell in estimator.cells_) == 24_000
    held = np.concatenate([part.X for part in estimator.fits_[0].predictor.components])
    assert set(frame(24_000, 0).a[estimator.support_]) == set(held.ravel()) & set(train.a)
    assert estimator.support_.size + estimator.dropped_.size == 24_000

    survivor = kill_a_worker_during(client, "fit_region", lambda: cluster.fit(folder, "y"))
    assert_near(survivor.predict(lazy).predicted.compute(), result.predicted, 1e-10)


def test_both_routes_blend_views_and_agree_on_a_skewed_table_with_steps(client):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (14_000, 4)), columns=list("abcd"))
    logs = np.floor(3 * table.a) / 3 + np.sign(table.b) * table.c / 2 + np.sin(9 * table.d) / 3
    table["y"] = np.exp(rng.normal(logs, 0.05))
    train, new = table[:11_000], table[11_000:]
    local = nearfit.PiecewiseSVR().fit(train.drop(columns="y"), train.y)
    model = cluster.fit(dd.from_pandas(train, npartitions=2))
    result = model.predict(dd.from_pandas(new, npartitions=2), 0.9).compute()
    assert any(part.name.startswith("log") for part in model.blend.components)
    assert rms(result.predicted - new.y) < 1.05 * rms(local.predict(new) - new.y)
    assert new.y.between(result.lower, result.upper).mean() == pytest.approx(0.9, abs=0.025)


def test_command_line(client, folder, tmp_path, capfd):
    address, model, out = client.scheduler.address, str(tmp_path / "m"), tmp_path / "out"
    assert run(["fit", str(folder), "-o", model, "--scheduler", address, "--json"]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert summary["held_out"]["rmse"] < 0.21 < summary["linear"]["rmse"]
    assert run(["predict", model, str(folder), "-o", str(out), "--scheduler", address]) == 0
    result = pd.read_parquet(out)
    assert_near(result.y, frame(24_000, 0).y, 0)
    assert_near(result.predicted, nearfit.load(model).predict(result), 1e-10)


def test_predicting_on_a_cluster_keeps_every_cell_even_if_a_worker_dies(client, tmp_path):
    new = frame(40_000, 1).assign(big=2**53 + 1, tags=[[1, 2]] * 40_000).rename_axis("number")
    source, model = str(tmp_path / "new.parquet"), str(tmp_path / "m")
    new.to_parquet(source)
    nearfit.save(nearfit.fit(frame(1500, 0)), model)
    assert run(["predict", model, source, "-o", str(tmp_path / "here.parquet")]) == 0
    remote = ["predict", model, source, "-o", str(tmp_path / "there")]
    remote += ["--scheduler", client.scheduler.address]
    assert kill_a_worker_during(client, "predict_part", lambda: run(remote)) == 0
    there = pd.read_parquet(tmp_path / "there")
    pd.testing.assert_frame_equal(there, pd.read_parquet(tmp_path / "here.parquet"))
    assert (there.big[0], list(there.tags[0]), there.number[7]) == (2**53 + 1, [1, 2], 7)


def test_unreachable_scheduler():
    with socket.socket() as reserved:  # Ours, and not listening.
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            cluster.connect(f"tcp://127.0.0.1:{reserved.getsockname()[1]}", timeout=0.5)


def test_a_record_is_refused_unless_its_rows_are_called_independent(client, tmp_path, capfd):
    column_record(2000).to_parquet(path := tmp_path / "record.parquet")
    with pytest.raises(ValueError, match="record in time"):
        cluster.fit(path)
    command = ["fit", str(path), "--scheduler", client.scheduler.address]
    assert (run(command), "--time none" in capfd.readouterr().err) == (2, True)
    assert run([*command, "--time", "none"]) == 0
    assert cluster.fit(path, time=None, ignore="top").reader.signature.predictors[:3] == [
        "time",
        "feed",
        "middle",
    ]


def test_rows_that_share_their_errors_are_refused(client):
    slow = np.random.default_rng(0).normal(size=(1500, 4)).cumsum(axis=0)
    with pytest.raises(ValueError, match="share their errors"):
        cluster.fit(dd.from_pandas(pd.DataFrame(slow, columns=list("abcy")), npartitions=2))


@pytest.mark.parametrize("layout", ["index", "partitions", "row groups"])
def test_both_routes_read_the_same_columns(layout, client, tmp_path, capfd, monkeypatch):
    rng, path = np.random.default_rng(0), tmp_path / "t.parquet"
    table = pd.DataFrame({"z": rng.random(600), "month": np.repeat(np.arange(1, 13), 50)})
    table["y"] = rng.normal(table.z + table.month, 0.1)
    table = table.sample(frac=1, random_state=0)
    if layout == "partitions":
        table.to_parquet(path, partition_cols=["month"], index=False)
    else:
        monkeypatch.setattr(
            "nearfit.cluster.frames._PART_BYTES", 1 if layout != "index" else 1 << 30
        )
        table.set_index("month").to_parquet(path, row_group_size=100)
    summaries = []
    for route in [], ["--scheduler", client.scheduler.address]:
        assert run(["fit", str(path), "--json", *route]) == 0
        summaries.append(json.loads(capfd.readouterr().out))
    for summary in summaries:
        assert (summary["target"], summary["predictors"], summary["rows"]) == (
            "y",
            ["month", "z"],
            600,
        )
        assert summary["held_out"]["rmse"] == pytest.approx(0.1, rel=0.15)
        assert not any("categories" in note for note in summary["notes"])
