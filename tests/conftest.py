"""Test workers already fill the cores, so threads are kept for the tests that are about them."""

import gc

import joblib
import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is limited too)
from threadpoolctl import threadpool_limits

WATCH_BLAS = "test_runtime", "test_neighbours"
THREADED = (*WATCH_BLAS, "test_against_oracle", "test_cluster", "test_default", "test_solver")

gc.set_threshold(50_000)  # Compiling makes many objects that last.


@pytest.fixture(autouse=True, scope="module")
def _few_threads(request):
    name = request.path.stem
    with (
        threadpool_limits(None if name in WATCH_BLAS else 1, "blas"),
        joblib.parallel_config(**({} if name in THREADED else {"n_jobs": 1})),
    ):
        yield
