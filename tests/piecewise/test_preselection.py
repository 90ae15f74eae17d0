"""Pre-selection for the squared loss: a few vectors, fitted to all of a cell's rows."""

import numpy as np
import oracles
import pytest
from support import assert_near, coverage, hills, rms

import nearfit
from nearfit import PiecewiseSVR
from nearfit.piecewise.pilot import CellRows
from nearfit.piecewise.subset import Basis, Subset
from nearfit.svr.kernels import MATERN32, Kernel

RIDGE, SHARED = 0.05, 0.7


def refit(X, y, noise, vectors, train):
    """Generalised least squares on the vectors' kernel columns, with the kernel's own penalty."""
    design = np.column_stack([np.ones(len(X)), oracles.kernel_matrix(X, X[vectors], "matern32", 1)])
    penalty = np.pad(design[vectors, 1:], (1, 0))
    weighted = np.linalg.solve(noise[np.ix_(train, train)], design[train]).T
    return design @ np.linalg.solve(weighted @ design[train] + RIDGE * penalty, weighted @ y[train])


@pytest.mark.parametrize("size", [1, 3, 20])
def test_the_fit_and_its_held_out_errors_equal_refitting(size):
    X, y, _ = hills(60)
    weights, blocks = 1.0 + np.arange(60) % 3, np.arange(60) // size
    groups = None if size == 1 else blocks
    noise = np.diag(1 / weights) + (size > 1) * SHARED * (blocks[:, None] == blocks)
    basis = Basis(Kernel(MATERN32), X, 1.0, 12)
    subset = Subset(basis, CellRows(X, y, weights, groups, size=60, shared=SHARED))
    coefficients, intercept = subset.solve(RIDGE)
    fitted = oracles.kernel_matrix(X, X[basis.vectors], "matern32", 1) @ coefficients + intercept
    assert_near(fitted, refit(X, y, noise, basis.vectors, np.arange(60)), 1e-9)
    for count, residuals in zip([5, 12], subset.held_out(RIDGE, [5, 12]), strict=True):
        for block in np.unique(blocks):
            out = blocks == block
            expected = y - refit(X, y, noise, basis.vectors[:count], np.flatnonzero(~out))
            assert_near(residuals[out], expected[out], 1e-6)


@pytest.fixture(scope="module")
def noisy():
    X, y, _ = hills(20_000)
    return X, y, PiecewiseSVR().fit(X, y), PiecewiseSVR(preselect=None).fit(X, y)


def test_smooth_noisy_data_get_large_cells_few_vectors_and_a_lower_error(noisy):
    _, _, few, every = noisy
    new, readings, truth = hills(5000, seed=1)
    assert few.support_.size < 1000
    assert len(few.cells_) < len(every.cells_) / 4
    assert rms(few.predict(new) - truth) < rms(every.predict(new) - truth)
    assert coverage(few, new, readings, 0.9) == pytest.approx(0.9, abs=0.015)
    assert (every.support_.size, every.dropped_.size) == (20_000, 0)


def test_support_is_the_rows_that_the_model_holds_and_the_rest_are_dropped(noisy, tmp_path):
    X, _, few, every = noisy
    nearfit.save(few, tmp_path / "few")
    nearfit.save(every, tmp_path / "every")
    assert (tmp_path / "few").stat().st_size < (tmp_path / "every").stat().st_size / 3
    for model in few, nearfit.load(tmp_path / "few"):
        held = model.fits_[0].predictor.main.X
        assert_near(np.sort(held.sum(axis=1)), np.sort(X[model.support_].sum(axis=1)), 1e-12)
        assert np.sort(np.r_[model.support_, model.dropped_]).tolist() == list(range(20_000))
        assert sum(cell.rows for cell in model.cells_) == 20_000
        assert all(cell.dropped > 10 * cell.support_vectors for cell in model.cells_)
        assert "dropped" in model.plot().legends[0].get_texts()[-1].get_text()


def test_exact_rough_data_keep_every_row():
    X = hills(3000, 4)[0]
    model = PiecewiseSVR().fit(X, np.sin(4 * X.sum(axis=1)) * np.cos(5 * X[:, 0] * X[:, 1]))
    assert model.dropped_.size == 0


def test_fine_detail_in_one_corner_is_not_smoothed_away():
    def truth(X):
        return np.sin(3 * X).sum(axis=1) + np.sin(40 * X).prod(axis=1) * (X > 0.4).all(axis=1)

    X, new = np.split(hills(23_000, 2)[0], [20_000])
    y = np.random.default_rng(1).normal(truth(X), 0.1)
    few, every = (PiecewiseSVR(preselect=rule).fit(X, y) for rule in ("auto", None))
    assert rms(few.predict(new) - truth(new)) < 1.1 * rms(every.predict(new) - truth(new))
    is_kept = np.isin(np.arange(20_000), few.support_)
    assert is_kept[(X > 0.5).all(axis=1)].mean() > 2 * is_kept[(X < 0).all(axis=1)].mean()


def test_every_vector_is_in_the_support_among_equal_replicates():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 10, (1800, 2)).astype(float)
    model = PiecewiseSVR().fit(X, rng.binomial(1, X.sum(axis=1) / 20))
    held = model.fits_[0].encoder.restored(model.fits_[0].predictor.main.X)
    assert model.dropped_.size > 0
    assert {*map(tuple, held)} == {*map(tuple, X[model.support_])}
