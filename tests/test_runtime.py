"""Threads, forks, Ctrl-C and the stated limits."""

import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import assert_near, hills
from threadpoolctl import threadpool_info

from nearfit import LSSVR, SVR, LocalRegressor, NuSVR, ParNuSVR, PiecewiseSVR
from nearfit._runtime import threads

KINDS = [LocalRegressor, SVR, LSSVR, PiecewiseSVR]
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def intervals(kind):
    X, y, _ = hills(1300, 2)
    return kind().fit(X, y).predict_interval(X)


def test_fitting_from_several_threads_at_once():
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(intervals, KINDS * 2))
    assert_near(results, [intervals(kind) for kind in KINDS] * 2, 0)
    assert [library["num_threads"] for library in threadpool_info()] == before


@posix
def test_fitting_after_a_fork():
    expected = [intervals(kind) for kind in KINDS]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pool = multiprocessing.get_context("fork").Pool(2)
    with pool:
        assert_near(pool.map_async(intervals, KINDS).get(120), expected, 0)


@posix
@pytest.mark.parametrize(
    "model",
    [
        LocalRegressor(0.5, degree=2, robust_iter=1),
        SVR(1, 0.1, 9.0),
        NuSVR(),
        LSSVR(),
        ParNuSVR(),
        PiecewiseSVR(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_ctrl_c_ends_a_long_fit(model):
    X = np.random.default_rng(0).random((200_000, 8))
    timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, np.sin(99 * X.sum(axis=1)))
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("model", "features", "message"),
    [
        (LocalRegressor(degree=3), 13, "560 terms.*PiecewiseSVR"),
        (LocalRegressor(), 500, "limit is 500"),
        (PiecewiseSVR(), 2001, "limit is 2,000.*LSSVR"),
        (SVR(), 20_001, "limit is 20,000.*precomputed"),
    ],
)
def test_limits_name_what_to_use_instead(model, features, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*hills(5, features)[:2])


def test_limit_on_categories():
    X = pd.DataFrame({"part": [f"p{i // 2}" for i in range(20_002)]})
    with pytest.raises(ValueError, match=r"'part' has 10,001 categories.*limit is 10,000"):
        PiecewiseSVR().fit(X, np.arange(20_002))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_pipeline_keeps_its_order_and_stops_at_an_error(n_jobs):
    seen = []

    def inverse(number):
        seen.append(number)
        return 12 // number

    with threads.threads(n_jobs):
        assert list(threads.pipelined(inverse, [])) == []
        assert list(threads.pipelined(inverse, [1, 2, 3])) == [12, 6, 4]
        with pytest.raises(ZeroDivisionError):
            list(threads.pipelined(inverse, [4, 0, 6, 7]))
    assert seen == [1, 2, 3, 4, 0]
