from itertools import product

import numpy as np
import oracles
import pytest
from support import assert_near, hills, needs_shared, rms, table

from benchmarks.signals import curve
from nearfit import LSSVR, PiecewiseSVR
from nearfit.piecewise.pilot import CellRows, fit_pilot
from nearfit.svr.kernels import MATERN52, Kernel


@pytest.mark.parametrize("name", ["doppler", "heavisine", "blocks"])
def test_uneven_curves_beat_one_set_of_parameters(name):
    X, y, truth = curve(name, 5)
    ours, single = (rms(kind().fit(X, y).predict(X) - truth) for kind in (PiecewiseSVR, LSSVR))
    assert ours < 0.7 * single


@pytest.mark.parametrize("seed", range(3))
def test_an_even_curve_is_not_cut_up(seed):
    X, y, truth = curve("sine", seed)
    model = PiecewiseSVR().fit(X, y)
    assert len(model.cells_) <= 2
    assert rms(model.predict(X) - truth) < 0.1


@pytest.mark.parametrize("p", [1, 3])
def test_a_real_jump_gets_a_hard_cut(p):
    X, y, _ = hills(2000, p, noise=0.1)
    model = PiecewiseSVR().fit(X, y + 3 * (X[:, 0] > 0.3))
    sides = np.zeros((2, p))
    sides[:, 0] = 0.295, 0.305
    assert np.diff(model.predict(sides))[0] == pytest.approx(3, abs=0.15)
    assert not set(model.apply(X[X[:, 0] < 0.295])) & set(model.apply(X[X[:, 0] > 0.305]))


@pytest.mark.parametrize("p", [1, 3])
def test_predictions_are_continuous_across_blended_seams(p):
    X, y, _ = hills(3000, p)
    model = PiecewiseSVR().fit(X, y + np.sin(12 * np.exp(2 * X[:, 0])))
    low, high = np.random.default_rng(1).uniform(-1.5, 1.5, (2, 60, p))
    differ = model.apply(low) != model.apply(high)
    low, high = low[differ], high[differ]
    assert len(low) > 5
    for _ in range(40):  # Bisect to a seam.
        middle = (low + high) / 2
        same = (model.apply(middle) == model.apply(low))[:, None]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    assert (model.apply(low) != model.apply(high)).all()
    assert_near(model.predict(low), model.predict(high), 1e-7)


@pytest.mark.parametrize("p", [1, 3])
def test_safe_preselection_drops_rows_and_keeps_the_answer(p):
    X, y, _ = hills(1500, p)
    safe, full = (PiecewiseSVR(loss="epsilon", preselect=rule).fit(X, y) for rule in ("safe", None))
    assert safe.dropped_.size > 150
    assert full.dropped_.size == 0
    assert not np.isin(safe.dropped_, safe.support_).any()
    assert_near(safe.predict(X), full.predict(X), 2e-3 * y.std())


def test_outliers_switch_a_cell_to_the_epsilon_loss():
    X, y, truth = hills(600, 1, noise=0.1)
    y[::15] += np.resize([5, -5], 40)
    auto, squared = (PiecewiseSVR(loss=loss).fit(X, y) for loss in ("auto", "squared"))
    assert "epsilon" in {cell.loss for cell in auto.cells_}
    assert rms(auto.predict(X) - truth) < 0.5 * rms(squared.predict(X) - truth)


def test_irrelevant_features_are_found():
    relevance = PiecewiseSVR().fit(*hills(800, 6)[:2]).relevance_
    assert relevance[:2].min() > 3 * relevance[2:].max()


def test_cells_account_for_every_row():
    X, y, _ = hills(3000)
    model = PiecewiseSVR().fit(X, y)
    assert np.bincount(model.apply(X)).tolist() == [cell.rows for cell in model.cells_]
    assert np.mean([cell.validation_error for cell in model.cells_]) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("p", "seed"), [(1, 0), (1, 1), (1, 2), (1, 5), (2, 0)])
def test_many_rows_at_a_few_settings(p, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 4, (20_000, p)).astype(float)
    truth = np.sin(5 * X).sum(axis=1)
    y = truth + rng.normal(size=len(X))
    settings = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    means = (np.bincount(settings, y) / np.bincount(settings))[settings]
    assert rms(PiecewiseSVR().fit(X, y).predict(X) - truth) < rms(means - truth) + 0.005


@pytest.mark.parametrize("decimals", [1, 9])
def test_pilot_errors_equal_refitting_without_the_row(decimals):
    X, y, _ = hills(60, 1)
    X, weights = X.round(decimals), 1 + np.arange(60) % 3
    pilot = fit_pilot(CellRows(X, y, 1.0 * weights, size=60), Kernel(MATERN52), None)
    K = oracles.kernel_matrix(X, X, "matern52", pilot.tuning.scale**2)
    for i in range(60):
        rest = np.arange(60) != i
        a, b = oracles.lssvr(K[rest][:, rest], y[rest], pilot.tuning.ridge / weights[rest])
        assert pilot.residuals[i] == pytest.approx(y[i] - K[i, rest] @ a - b, abs=1e-7)


@pytest.mark.parametrize(
    "parts",
    list(
        product(
            ["auto", "complexity"], ["auto", "safe", "center", None], ["auto", "epsilon", "squared"]
        )
    ),
)
@pytest.mark.parametrize("p", [1, 2])
def test_the_parts_combine_freely(parts, p):
    X, y, truth = hills(250, p)
    assert rms(PiecewiseSVR(*parts).fit(X, y).predict(X) - truth) < 0.15
    for n in 1, 2, 5:
        assert np.isfinite(PiecewiseSVR(*parts).fit(X[:n], y[:n]).predict(X)).all()
    assert_near(PiecewiseSVR(*parts).fit(X, np.full(250, 4.0)).predict(X), 4, 1e-9)


@needs_shared
@pytest.mark.parametrize("name", ["airfoil", "concrete", "abalone"])
def test_units_and_row_order_do_not_matter_on_real_tables(name):
    X, y = table(name, 2000)
    units = 10.0 ** np.random.default_rng(0).uniform(-6, 6, X.shape[1])
    expected = PiecewiseSVR().fit(X, y).predict(X)
    moved = (X + 100) * units
    found = PiecewiseSVR().fit(moved[::-1], 7 * y[::-1] + 3).predict(moved)
    assert_near((found - 3) / 7, expected, 1e-3 * y.std())


def test_compiled_predictions_equal_the_definition():
    X, y, _ = hills(2500)
    part = PiecewiseSVR(preselect=None).fit(X, y + 3 * (X[:, 0] > 0.3)).fits_[0].predictor.main
    new = 1.2 * hills(700, seed=1)[0]
    points = part.metric.locate(new)

    def leaves(node, excess):
        if node.cut is None:
            yield node, excess
        for child, side in zip(
            node.children, node.cut.excesses(points, excess) if node.cut else [], strict=True
        ):
            yield from leaves(child, side)

    weights, values = [], []
    for (node, excess), cell in zip(
        leaves(part.tree, np.full(700, -np.inf)), part.cells, strict=True
    ):
        t = np.clip((node.margin - excess) / (2 * node.margin), 0, 1)
        K = oracles.kernel_matrix(points, part.centers(node.leaf), "matern32", cell.scale**2)
        weights.append(3 * t**2 - 2 * t**3)
        values.append(part.center + part.unit * (K @ cell.coefficients + cell.intercept))
    assert any(cut.hard for cut in part.tree.cuts())
    assert_near(part.predict(new, np.zeros(700)), np.average(values, 0, weights), 1e-8)
