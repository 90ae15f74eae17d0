import numpy as np
import oracles
import pytest
from scipy.optimize import minimize
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from support import assert_near, hills, needs_shared, rms, table

from nearfit import SVR, NuSVR, ParNuSVR

KERNELS = ["rbf", "matern32", "matern52", "linear", "poly"]


def coefficients(model, n):
    full = np.zeros(n)
    full[model.support_] = model.dual_coef_[0]
    return full


@pytest.mark.parametrize("seed", range(20))
def test_optimality_conditions_hold_in_float64(seed):
    rng = np.random.default_rng(seed)
    n, p = int(rng.choice([40, 500, 2500])), int(rng.choice([1, 4, 30]))
    X, y, _ = hills(n, p, seed=seed)
    weights, C, tol = rng.uniform(0.2, 2, n), 10 ** rng.uniform(-1, 2), 10 ** rng.uniform(-7, -3)
    kernel = {"kernel": KERNELS[seed % 5], "gamma": rng.uniform(0.5, 3, p) / p, "coef0": 1.0}
    options = {"cache_size": rng.choice([0.5, 200]), "shrinking": bool(seed % 3)}
    model = (
        SVR(C, 0.1, tol=tol, **kernel, **options)
        if seed % 2
        else NuSVR(0.4, C, tol=tol, **kernel, **options)
    )
    model.fit(X, y, weights)
    beta, bounds = coefficients(model, n), C * weights
    fitted = oracles.kernel_matrix(X, X, **kernel) @ beta + model.intercept_
    assert_near(model.predict(X), fitted, 1e-9 * C * n)
    assert abs(beta.sum()) < 1e-9 * C
    assert (np.abs(beta) <= bounds * (1 + 1e-12)).all()
    beyond = (y - fitted) * np.where(beta == 0, np.sign(y - fitted), np.sign(beta)) - model.epsilon_
    assert beyond[np.abs(beta) < bounds * (1 - 1e-12)].max() <= tol
    assert beyond[beta != 0].min() >= -tol
    if isinstance(model, NuSVR) and model.epsilon_ > tol:
        assert np.abs(beta).sum() == pytest.approx(0.4 * bounds.sum())


@needs_shared
@pytest.mark.parametrize(
    "name", ["concrete", "airfoil", "abalone", "power_plant", "california_housing", "tecator"]
)
@pytest.mark.parametrize("case", ["plain", "C=300", "weights", "far from zero", "nu"])
def test_same_predictions_as_scikit_learn(name, case):
    X, y = table(name, 600)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y)) if case == "weights" else None
    params = {"C": 300 if case == "C=300" else 3, "gamma": 1 / X.shape[1]}
    params |= {"nu": 0.3} if case == "nu" else {"epsilon": 0.1}
    ours, theirs = (NuSVR, svm.NuSVR) if case == "nu" else (SVR, svm.SVR)
    shift = 1e6 * (case == "far from zero")
    expected = theirs(**params, tol=1e-5).fit(X, y, weights).predict(X)
    assert rms(ours(**params).fit(X + shift, y, weights).predict(X + shift) - expected) < 3e-3


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "precomputed"])
@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_fitted_attributes_are_scikit_learns(kernel, gamma):
    X, y, _ = hills(60)
    X = oracles.kernel_matrix(X, X) if kernel == "precomputed" else X + np.array([0.5, 1, 0])
    params = {"C": 2, "epsilon": 0.2, "kernel": kernel, "gamma": gamma, "tol": 1e-9}
    ours, theirs = SVR(**params).fit(X, y), svm.SVR(**params).fit(X, y)
    names = "support_ support_vectors_ dual_coef_ intercept_ n_support_ shape_fit_ fit_status_"
    for name in names.split() + ["coef_"] * (kernel == "linear"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_near(getattr(ours, name), getattr(theirs, name), 2e-3)
    assert ours.n_iter_ > 0


@pytest.mark.parametrize(("C", "nu"), [(1.0, 0.5), (0.1, 0.2), (10.0, 0.7)])
def test_par_nu_matches_a_generic_solver(C, nu):
    X, y, _ = hills(25, 1)
    K, total = oracles.kernel_matrix(X, X, gamma=4.0), C * 25 * nu
    minus, plus = np.kron([1, -1], np.eye(25)), np.kron([1, 1], np.eye(25))
    Q, linear = minus.T @ K @ minus + plus.T @ K @ plus / total, -y @ minus
    sums = np.array([minus.sum(axis=0), plus.sum(axis=0)])
    a = minimize(
        lambda a: (a @ Q @ a / 2 + linear @ a, Q @ a + linear),
        np.full(50, total / 50),
        jac=True,
        method="SLSQP",
        bounds=[(0, C)] * 50,
        constraints={"type": "eq", "fun": lambda a: sums @ a - [0, total], "jac": lambda a: sums},
        options={"ftol": 1e-14, "maxiter": 2000},
    ).x
    model = ParNuSVR(nu, C, 4.0, tol=1e-8).fit(X, y)
    assert np.ptp(model.predict(X) - K @ minus @ a) < 1e-4
    assert np.ptp(model.tube(X) - K @ plus @ a / total) < 1e-4
    free = (a > 1e-4 * C) & (a < C * (1 - 1e-4))  # These rows lie on the tube's edge.
    assert_near(((y - model.predict(X)) @ minus - model.tube(X) @ plus)[free], 0, 1e-4)


@needs_shared
def test_par_nu_tube_widens_where_mcycle_is_noisy():
    quiet, wild = ParNuSVR().fit(*table("mcycle")).tube([[8.0], [30.0]])
    assert wild > 3 * quiet


def test_warm_start_saves_steps_and_keeps_the_answer():
    X, y, _ = hills(1500)
    for model in SVR(3, 0.1, 1.0, warm_start=True), NuSVR(0.5, 3, 1.0, warm_start=True):
        cold = model.fit(X, y).n_iter_
        expected = model.predict(X)
        assert model.fit(X, y).n_iter_ < cold / 10
        model.set_params(C=10).fit(X[:1000], y[:1000]).set_params(C=3).fit(X, y)
        assert rms(model.predict(X) - expected) < 1e-3


def test_everything_inside_the_tube():
    X = np.arange(20.0)[:, None]
    model = SVR(epsilon=10).fit(X, np.sin(X[:, 0]))
    assert np.ptp(model.predict(X)) == 0
    assert model.support_.size == 0


def test_a_hopeless_problem_stops_and_states_its_gap():
    x = np.arange(20.0)
    with pytest.warns(ConvergenceWarning, match=r"gap of \d"):
        model = SVR(1e12, 0.1, 1.0, "poly").fit(np.c_[x, 1e6 * np.sin(x)], np.cos(x))
    assert model.fit_status_ == 1


def test_progress_is_reported(capsys):
    SVR(1, 0.1, 1.0, verbose=True).fit(*hills(2000)[:2])
    assert capsys.readouterr().err.endswith("SVR: 100%\n")


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "poly"])
def test_wide_rows_give_one_answer_whether_or_not_the_matrix_is_stored(kernel):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 130)), rng.normal(size=150)
    stored, computed = (
        SVR(1, 0.1, 0.01, kernel=kernel, tol=1e-8, cache_size=size).fit(X, y) for size in (200, 0.1)
    )
    assert_near(stored.predict(X), computed.predict(X), 1e-6)
