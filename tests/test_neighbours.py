"""nearfit beside other code."""

import os
import subprocess
import sys

import joblib
from threadpoolctl import threadpool_info, threadpool_limits

from nearfit._runtime.threads import run_fits, thread_count, threads


def python(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def test_other_peoples_numba_classes_compile():
    code = """
from nearfit import lowess
from numba import float64
from numba.experimental import jitclass

@jitclass([("size", float64)])
class Box:
    def __init__(self, size):
        self.size = size

print(Box(2.0).size)
"""
    result = python(code)
    assert (result.stdout, result.stderr) == ("2.0\n", "")


def test_a_thread_that_outlives_the_main_one():
    code = """
import threading, numpy as np, nearfit

X = np.random.default_rng(0).normal(size=(600, 2))
model = nearfit.SVR(1, 0.1, 1).fit(X, X[:, 0])

def late():
    threading.main_thread().join()
    print(model.predict(np.tile(X, (200, 1))).size)

threading.Thread(target=late).start()
"""
    assert python(code).stdout == "120000\n"


def test_other_peoples_blas_limits_are_restored():
    def counts():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with threads(None):
        pass
    with threadpool_limits(2, "blas"):
        with threads(None):
            assert counts() == {1}
        assert counts() == {2}
        with threads(None):
            threadpool_limits(3, "blas")
        assert counts() == {3}


def test_limits_on_threads_are_obeyed():
    with joblib.parallel_config("loky", n_jobs=1):
        assert thread_count() == 1
        assert set(run_fits(os.getpid, [()] * 20, 20)) == {os.getpid()}
    code = "from nearfit._runtime.threads import thread_count; print(thread_count())"
    assert python(code, OMP_NUM_THREADS="1").stdout == "1\n"  # As in a loky worker.


def test_lowess_waits_for_neither_pandas_nor_scikit_learn():
    code = """
import sys
from nearfit import lowess
lowess([1, 3, 2, 5, 4], [1, 2, 3, 4, 5])
print({"pandas", "sklearn", "scipy.spatial"} & set(sys.modules))
"""
    assert python(code).stdout == "set()\n"
