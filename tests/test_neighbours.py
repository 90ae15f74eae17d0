"""nearfit beside other code, and across upgrades."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nearfit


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
    simd = package / "_simd.py"
    simd.write_text(simd.read_text().replace("2.0**mantissa + bias)", "2.0**mantissa + bias + 1)"))
    assert float(run().stdout) == pytest.approx(2 * before)


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 100)])
def test_a_damaged_cache_is_compiled_again(installed, suffix, kept):
    package, run = installed
    expected = run().stdout
    for file in package.rglob(f"*.{suffix}"):
        file.write_bytes(file.read_bytes()[:kept])
    again = run()
    assert (again.stdout, "compiling" in again.stderr) == (expected, True)
    assert "compiling" not in run().stderr
