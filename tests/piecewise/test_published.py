import numpy as np
import oracles
import pytest
from support import assert_near

from benchmarks.signals import two_regimes
from nearfit import PiecewiseSVR


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = two_regimes(0)
    order = np.argsort(X[:, 0])
    return (
        X[order],
        y[order],
        PiecewiseSVR("complexity", "center", "epsilon").fit(X[order], y[order]),
    )


def test_complexity_follows_its_definition(fitted):
    X, y, model = fitted
    cells, division = model.apply(X), model.division_
    pieces = [np.abs(np.diff(y[cells == cell])).mean() for cell in np.unique(cells)]
    assert len(pieces) > 1
    assert np.bincount(cells).min() >= 20
    assert division.cp == pytest.approx(np.abs(np.diff(y)).mean())
    assert_near([cell.complexity for cell in model.cells_], pieces, 1e-12)
    assert_near(division.curve_features, np.divide(pieces, division.cp), 1e-12)
    assert division.h == pytest.approx(np.abs(np.diff(division.curve_features)).mean())
    assert division.h_by_pieces.argmax() == len(pieces) - 1


def test_rows_are_dropped_from_the_inner_ring_and_pass_both_tests(fitted):
    X, y, model = fitted
    assert model.dropped_.size > 0
    for number, cell in enumerate(model.cells_):
        rows, rule = np.flatnonzero(model.apply(X) == number), cell.preselection
        K = oracles.kernel_matrix(X[rows], X[rows], gamma=cell.gamma)
        d = np.sqrt(1 - 2 * K.mean(axis=1) + K.mean())
        assert_near([rule.a, rule.b, rule.c], [d.max(), d.mean(), d.min()], 1e-9)
        assert pytest.approx((d <= rule.b).mean()) == rule.CA
        dropped = np.isin(rows, model.dropped_)
        assert dropped.any() == (rule.sigma is not None)
        if dropped.any():
            assert d[dropped].max() <= rule.b - rule.sigma * (rule.a - rule.b) + 1e-9
            assert (dropped[1:] & dropped[:-1]).sum() <= 0.1 * dropped.sum()
            assert rule.r2 == pytest.approx(model.score(X[rows], y[rows]))
            assert rule.r2 > 0.8


def test_the_seed_decides_the_draws(fitted):
    X, y, model = fitted
    same, other = (PiecewiseSVR("complexity", "center", "epsilon", s).fit(X, y) for s in (0, 1))
    assert same.dropped_.tolist() == model.dropped_.tolist() != other.dropped_.tolist()
