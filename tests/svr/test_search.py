import numpy as np
import oracles
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import hills, rms

from nearfit import LSSVR, SVR, NuSVR, ParNuSVR
from nearfit.svr.solver import Limits
from nearfit.svr.tuning.search import Validator

pytestmark = pytest.mark.parametrize("kind", [SVR, NuSVR, LSSVR, ParNuSVR])


def test_defaults_fit_raw_units_and_can_be_given_back(kind):
    X, y, truth = hills(700)
    X, y = X * [1e5, 1e-3, 7] + 1e6, 1e3 * y
    model = kind().fit(X, y)
    assert rms(model.predict(X) / 1e3 - truth) < 0.06
    assert model.gamma_[2] * X[:, 2].var() < 0.1 * model.gamma_[0] * X[:, 0].var()
    names = {"C", "gamma", "epsilon", "tube_scale"} & set(model.get_params())
    again = clone(model).set_params(**{name: getattr(model, name + "_") for name in names})
    assert rms(again.fit(X, y).predict(X) - model.predict(X)) < 3e-3 * y.std()


@pytest.mark.parametrize("given", [{"C": 5.0}, {"gamma": 0.7}, {"kernel": "matern32"}])
def test_given_parameters_are_obeyed_and_the_rest_found(kind, given):
    X, y, truth = hills(400)
    model = kind(**given).fit(X, y)
    assert (model.C_ == 5) == ("C" in given)
    assert np.allclose(model.gamma_, 0.7) == ("gamma" in given)
    assert rms(model.predict(X) - truth) < 0.12


def test_other_kernels_need_no_tuning(kind):
    X, y, _ = hills(300)
    line = X @ [1.0, -2, 0] + 0.1 * y
    assert (
        kind(kernel="linear").fit(X * [1e6, 1e-6, 1], line).score(X * [1e6, 1e-6, 1], line) > 0.99
    )
    assert kind(kernel="poly", coef0=1).fit(1e3 * X, y).score(1e3 * X, y) > 0.85
    assert cross_val_score(kind(kernel="precomputed"), oracles.kernel_matrix(X, X), y).min() > 0.85


def test_pipeline_and_grid_search(kind):
    X, y, _ = hills(200)
    pipeline = make_pipeline(StandardScaler(), kind(gamma=0.3))
    name = f"{kind.__name__.lower()}__C"
    assert GridSearchCV(pipeline, {name: [1e-4, 10]}, cv=3).fit(X, y).best_params_ == {name: 10}


def test_fine_detail_on_a_strong_trend_is_found(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 40, (1800, 1))
    truth = 1.5 * X[:, 0] + 3 * np.sin(2 * np.pi * X[:, 0])
    assert rms(kind().fit(X, truth + rng.normal(0, 0.4, 1800)).predict(X) - truth) < 0.4


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_rotating_wide_rows_changes_no_held_out_error(kind, kernel, monkeypatch):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(40, 2))
    X = hidden @ rng.normal(size=(2, 100)) + rng.normal(1, 0.1, (40, 100))
    y = np.sin(hidden[:, 0]) + rng.normal(0, 0.1, 40)
    seen, errors = [], Validator.errors

    def recorded(self, proposals):
        self.limits = Limits(1e-6)
        found = errors(self, proposals)
        seen.append((self.data.X.shape[1], found))
        return found

    monkeypatch.setattr(Validator, "errors", recorded)
    kind(kernel=kernel).fit(X, y)
    rotated = seen[0]
    seen.clear()
    monkeypatch.setattr("nearfit.svr.tuning.search._rotated", lambda points: points)
    kind(kernel=kernel).fit(X, y)
    assert (rotated[0], seen[0][0]) == (40, 100)
    np.testing.assert_allclose(rotated[1], seen[0][1], rtol=1e-3)
