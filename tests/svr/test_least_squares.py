import numpy as np
import oracles
import pytest
from support import assert_near, hills

from nearfit import LSSVR
from nearfit._stats.rows import Training
from nearfit.svr.kernels import ANOVA, KERNELS, LAPLACE, MATERN32, Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.posterior import Posterior
from nearfit.svr.tuning.likelihood import Block
from nearfit.svr.tuning.scales import Freedom, Likelihood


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


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "matern52", "laplace"])
def test_evidence_gradient_matches_differences(kernel):
    X, y, _ = hills(40)
    rng, kernel = np.random.default_rng(0), Kernel(KERNELS.index(kernel))
    ridge, direction = rng.uniform(0.05, 0.2, 40), rng.normal(size=X.shape)
    block = Block(kernel, X, y, ridge)
    by_points, by_ridge, _ = block.gradient(block.variance)
    ahead, behind = (
        Block(kernel, X + h * direction, y, ridge * np.exp(h)).value for h in (1e-6, -1e-6)
    )
    assert (ahead - behind) / 2e-6 == pytest.approx((by_points * direction).sum() + by_ridge, 1e-5)


def test_leaving_a_group_out_equals_refitting():
    X, y, _ = hills(60)
    groups = np.random.default_rng(0).integers(0, 9, 60)
    K = oracles.kernel_matrix(X, X)
    found = solve_directly(K.copy(), y, np.full(60, 0.1), groups, 0.4).held_out(groups)
    for held in groups == np.arange(9)[:, None]:
        shared = 0.4 * (groups[~held, None] == groups[~held])
        a, b = oracles.lssvr(K[~held][:, ~held] + shared, y[~held], np.full((~held).sum(), 0.1))
        assert_near(found[held], y[held] - K[held][:, ~held] @ a - b, 1e-9)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_likelihood_and_every_entry_of_its_gradient_match_a_dense_oracle(grouped):
    X, y, _ = hills(50)
    rng, turn = np.random.default_rng(0), X**3 - X
    weights, groups = rng.uniform(0.5, 2, 50), rng.integers(0, 7, 50) if grouped else None
    likelihood = Likelihood(Kernel(MATERN32), Training(X, y, weights, groups), Freedom(turn, True))

    def dense(theta):
        logs, bend, entries = np.split(theta[2:], [3, 6])
        points = (X + bend * turn) * np.exp(logs) @ (np.eye(3) + 0.17 * entries.reshape(3, 3))
        A = oracles.kernel_matrix(points, points, "matern32") + np.diag(np.exp(theta[0]) / weights)
        A += np.exp(theta[:2].sum()) * (groups[:, None] == groups) if grouped else 0
        inverse = np.linalg.inv(A)
        P = inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
        deviance = 49 * np.log(y @ P @ y / 49) + np.linalg.slogdet(A)[1] + np.log(inverse.sum())
        prior = np.sum((logs - logs.mean()) ** 2) / 1.5**2 + np.sum(entries**2)
        return (deviance + prior) / 2 * (10 / 50)

    theta = rng.normal(0, 0.5, 17)
    value, gradient = likelihood(theta)
    assert value == pytest.approx(dense(theta), abs=1e-9)
    assert_near(
        gradient, [(dense(theta + h) - dense(theta - h)) / 2e-6 for h in 1e-6 * np.eye(17)], 1e-6
    )


@pytest.mark.parametrize("code", [LAPLACE, ANOVA])
def test_kernels_along_the_axes_and_their_gradients_under_tied_scales(code):
    X, y, _ = hills(70, 5)
    gaps = np.abs(X[:, None] - X)
    r = np.sqrt(6 * (gaps**2 / (1 + gaps**2 / 0.1)).sum(axis=2))
    expected = np.exp(-gaps.sum(axis=2)) if code == LAPLACE else (1 + r) * np.exp(-r)
    assert_near(Kernel(code).matrix(X, X), expected, 1e-12)
    tying = np.column_stack([np.linspace(0, 1, 5), np.linspace(1, 0, 5)])
    likelihood = Likelihood(Kernel(code), Training(X, y, np.ones(70)), Freedom(tying=tying))
    theta = np.array([-2, 0, -1.2, -0.3])
    slopes = [
        (likelihood(theta + h)[0] - likelihood(theta - h)[0]) / 2e-6 for h in 1e-6 * np.eye(4)
    ]
    assert_near(likelihood(theta)[1], slopes, 1e-6)


def test_the_posterior_variance_matches_a_dense_gaussian_process():
    X, new, weights = hills(80, 2)[0], 2 * hills(30, 2, seed=1)[0], 1.0 + np.arange(80) % 3

    def dense(rows, at):
        inverse = np.linalg.inv(
            oracles.kernel_matrix(X[rows], X[rows], "matern32") + np.diag(0.01 / weights[rows])
        )
        k = oracles.kernel_matrix(at, X[rows], "matern32")
        intercept = (1 - k @ inverse.sum(0)) ** 2 / inverse.sum()
        return (1 - np.einsum("ij,jk,ik->i", k, inverse, k) + intercept) / 0.01

    posterior = Posterior(Kernel(MATERN32), X, weights, 0.01, 80)
    np.testing.assert_allclose(posterior.variance(new), dense(slice(None), new), rtol=0.01)
    alone = [dense(np.arange(80) != i, X[i : i + 1])[0] for i in range(80)]
    ratios = posterior.variance(X, weights) / alone  # At a landmark it errs on the safe side.
    assert 0.98 < ratios.min() <= np.median(ratios) < 1.02
    assert ratios.max() < 1.5
