import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is limited too)
from threadpoolctl import threadpool_limits

WATCH_THE_LIMITS = "test_runtime", "test_neighbours"


@pytest.fixture(autouse=True, scope="module")
def _serial_blas(request):
    # The oracles' small solves crawl when BLAS threads fight the other test workers for cores.
    with threadpool_limits(None if request.path.stem in WATCH_THE_LIMITS else 1, "blas"):
        yield
