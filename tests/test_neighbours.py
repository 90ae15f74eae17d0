"""nearfit beside other code, and across upgrades."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nearfit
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


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with an empty cache, and a function that gives exp(-1) by a kernel."""
    package = tmp_path / "nearfit"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(nearfit.__file__).parent, package, ignore=ignored)
    code = (
        "import numpy as np; from nearfit.svr.kernels import RBF, Kernel;"
        "print(Kernel(RBF).matrix(np.zeros((1, 1)), np.ones((1, 1)))[0, 0])"
    )
    return package, lambda: python(code, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="")


def test_an_upgrade_of_a_helper_alone_is_compiled_again(installed):
    package, run = installed
    before = float(run().stdout)
    assert "compiling" not in run().stderr
    simd = package / "_runtime" / "simd.py"
    simd.write_text(simd.read_text().replace("1.5 * 2.0**mantissa)", "1.5 * 2.0**mantissa + 1)"))
    assert float(run().stdout) == pytest.approx(2 * before)


def test_an_upgrade_of_constants_that_kernels_import_is_compiled_again(installed):
    package, run = installed
    run()
    moments = package / "local" / "engine" / "moments.py"
    moments.write_text(moments.read_text().replace("TILE_SUMS = 3, 8", "TILE_SUMS = 3, 16"))
    assert "compiling" in run().stderr


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 100)])
def test_a_damaged_cache_is_compiled_again(installed, suffix, kept):
    package, run = installed
    expected = run().stdout
    for file in package.rglob(f"*.{suffix}"):
        file.write_bytes(file.read_bytes()[:kept])
    again = run()
    assert (again.stdout, "compiling" in again.stderr) == (expected, True)
    assert "compiling" not in run().stderr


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
