import numpy as np
import oracles
import pytest
from support import assert_near, hills

from nearfit import LSSVR
from nearfit.svr.kernels import KERNELS, Kernel
from nearfit.svr.tuning.evidence import deviance_gradient


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "matern52", "linear", "poly"])
@pytest.mark.parametrize(("n", "cache_size"), [(70, 512), (2300, 512), (900, 0.5)])
def test_direct_blocked_and_iterative_solves_match_a_dense_one(kernel, n, cache_size):
    X, y, _ = hills(n)
    weights = np.random.default_rng(0).uniform(0.2, 2, n)
    K = oracles.kernel_matrix(X, X, kernel, 0.8)
    a, b = oracles.lssvr(K, y, 1 / (20 * weights))
    model = LSSVR(20, 0.8, kernel, tol=1e-9, cache_size=cache_size).fit(X, y, weights)
    assert_near(model.predict(X), K @ a + b, 1e-7)
    assert_near(model.dual_coef_[0], a, 1e-6)
    assert hasattr(model, "loo_residuals_") == (cache_size > 1)


def test_leave_one_out_equals_refitting():
    X, y, _ = hills(150)
    K, expected = oracles.kernel_matrix(X, X), []
    for i in range(150):
        rest = np.arange(150) != i
        a, b = oracles.lssvr(K[rest][:, rest], y[rest], np.full(149, 0.1))
        expected.append(y[i] - K[i, rest] @ a - b)
    model = LSSVR(10, 1.0).fit(X, y)
    assert_near(model.loo_residuals_, expected, 1e-9)
    assert model.loo_error_ == pytest.approx(np.sqrt(np.mean(np.square(expected))))


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "matern52"])
def test_evidence_gradient_matches_differences(kernel):
    X, y, _ = hills(40)
    rng, kernel = np.random.default_rng(0), Kernel(KERNELS.index(kernel))
    ridge, direction = rng.uniform(0.05, 0.2, 40), rng.normal(size=X.shape)
    _, by_points, by_ridge, _ = deviance_gradient(kernel, X, y, ridge)
    ahead, behind = (
        deviance_gradient(kernel, X + h * direction, y, ridge * np.exp(h))[0] for h in (1e-6, -1e-6)
    )
    assert (ahead - behind) / 2e-6 == pytest.approx((by_points * direction).sum() + by_ridge, 1e-5)
