"""What a program written for scikit-learn's SVR and NuSVR passes in."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel
from support import assert_near, hills

import nearfit

pytestmark = pytest.mark.parametrize(("name", "own"), [("SVR", {"epsilon": 0.1}), ("NuSVR", {})])


def both(name, **settings):
    return [getattr(home, name)(tol=1e-6, **settings) for home in (nearfit, svm)]


def test_a_callable_kernel(name, own):
    X, y, _ = hills(80, 2)
    ours, theirs = (m.fit(X, y) for m in both(name, C=2, kernel=laplacian_kernel, **own))
    assert_near(ours.predict(X[:9] / 2), theirs.predict(X[:9] / 2), 1e-4)


def test_an_infinite_cost_where_the_rows_can_be_fitted(name, own):
    X = np.linspace(0, 5, 8)[:, None]
    ours = both(name, C=np.inf, gamma=1.0, **own)[0].fit(X, np.sin(X[:, 0]))
    theirs = both(name, C=1e4, gamma=1.0, **own)[1].fit(X, np.sin(X[:, 0]))
    assert_near(ours.predict(X + 0.2), theirs.predict(X + 0.2), 1e-3)


def test_sparse_rows_and_a_column_of_y(name, own):
    X, y, _ = hills(80, 2)
    ours, theirs = both(name, C=2, gamma=0.5, **own)
    predicted = ours.fit(sparse.csr_array(X), y[:, None]).predict(sparse.csr_array(X))
    assert predicted.shape == (80,)
    assert_near(predicted, theirs.fit(X, y).predict(X), 1e-4)
