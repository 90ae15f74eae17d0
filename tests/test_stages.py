"""Every family is tune, solve and calibrate: plain functions with frozen results."""

import dataclasses
import pickle

import numpy as np
import pytest
from support import assert_near, column_record, hills, rms

import nearfit
from nearfit import LSSVR, SVR, LocalRegressor, PiecewiseSVR
from nearfit._runtime.state import State
from nearfit._stats.rows import Training
from nearfit.models.linear import LinearRegressor
from nearfit.piecewise.growth import Branch, Grower
from nearfit.piecewise.pilot import CellRows, Tuning
from nearfit.piecewise.regions import Region, leaf_regions
from nearfit.storage import schema
from nearfit.svr.kernels import MATERN32, Kernel
from nearfit.timeseries import stages as record_stages

NONLINEAR = [LocalRegressor, SVR, LSSVR, PiecewiseSVR]
every_family = pytest.mark.parametrize("kind", [*NONLINEAR, LinearRegressor])


@pytest.mark.parametrize("kind", NONLINEAR)
@pytest.mark.parametrize("p", [1, 2])
def test_settings_that_were_tuned_on_some_rows_solve_others(kind, p):
    tuned = kind().fit(*hills(1200, p)[:2]).fits_[0].tuned
    X, y, truth = hills(1200, p, seed=1)
    X = X[:, tuned.encoder.order]
    rows = tuned.on_rows(Training(X, y + 0.5, np.ones(1200))).prepared.rows
    predictor = tuned.stages.solve(rows, tuned.settings)
    assert rms(predictor.predict(X) - truth - 0.5) < 0.07


def test_a_records_settings_solve_other_rows():
    def rows(seed, shift):
        X, y, _ = hills(300, 2, noise=0.1, seed=seed)
        return Training(X, y + shift, np.ones(300))

    options = record_stages.Options(LSSVR(), np.ones(2, bool), np.arange(2))
    blend = record_stages.solve(rows(1, 5), record_stages.tune(rows(0, 0), options))
    X, _, truth = hills(300, 2, seed=2)
    assert rms(blend.predict(X) - truth - 5) < 0.15


@every_family
def test_the_three_stages_give_the_estimators_answer(kind):
    X, y, _ = hills(150, 2)
    model = kind().fit(X, y)
    tuned = model.fits_[0].tuned
    _, tune, solve, calibrate = tuned.stages
    rows = tuned.prepared.rows
    settings = tune(rows, tuned.settings.options)
    predictor = solve(rows, settings)
    distribution = calibrate(rows, settings, predictor).distribution(
        predictor, X[:, tuned.encoder.order]
    )
    assert_near(distribution.interval(), model.predict_interval(X), 1e-9)


@every_family
def test_neither_saving_nor_intervals_change_a_model(kind, tmp_path):
    X, y, _ = hills(120, 2)
    model = kind().fit(X, y)
    before = pickle.dumps(model)
    nearfit.save(model, tmp_path / "m")
    model.predict_interval(X)
    assert pickle.dumps(model) == before


def test_predicting_and_checking_do_not_change_a_record():
    record = column_record()
    model = nearfit.fit(record[:400], model="linear")
    before = pickle.dumps(model)
    model.predict(record[400:])
    model.check(record[400:])
    assert pickle.dumps(model) == before


def test_all_that_a_file_holds_is_frozen():
    for layout in schema.LAYOUTS.values():
        assert issubclass(layout.kind, State)
        assert layout.kind.__dataclass_params__.frozen, layout.kind


def test_an_svr_predicts_from_its_support_vectors_alone():
    X, y, _ = hills(300, 2)
    model = SVR(C=1, epsilon=0.3, gamma=1).fit(X, y)
    predictor = model.fits_[0].predictor
    lengths = {np.shape(getattr(predictor, f.name))[-1:] for f in dataclasses.fields(predictor)}
    assert len(predictor.vectors) == model.support_.size < 150
    assert (300,) not in lengths


def test_a_tree_alone_gives_back_the_regions_that_it_grew_with():
    X, y, _ = hills(2500, 3)
    X[:, 2] = X[:, 2].round(1)  # Ties, at the margins too.
    root = Branch(Region.whole(2500), Tuning(1.0, 0.1))
    Grower(CellRows(X, y, np.ones(2500), size=2500), Kernel(MATERN32), 300, "auto").grow(
        root, lambda _: None
    )
    grown = [leaf.region for leaf in root.leaves()]
    routed = leaf_regions(root.frozen(iter(range(len(grown)))), X)
    assert len(grown) > 5
    for expected, region in zip(grown, routed, strict=True):
        assert set(region.own) == set(expected.own)
        assert set(region.rows) == set(expected.rows)


def test_rows_that_leave_a_cell_empty_are_refused():
    X, y, _ = hills(2000, 2)
    tuned = PiecewiseSVR(preselect=None).fit(X, y).fits_[0].tuned
    with pytest.raises(ValueError, match="leave a cell empty"):
        tuned.stages.solve(tuned.prepared.rows.take(slice(3)), tuned.settings)


def test_rows_that_leave_one_side_of_a_jump_empty_are_refused():
    X, y, _ = hills(400, 1)
    tuned = LocalRegressor().fit(X, y + 5 * (X[:, 0] > 0)).fits_[0].tuned
    with pytest.raises(ValueError, match="side of a jump"):
        tuned.stages.solve(tuned.prepared.rows.take(slice(100)), tuned.settings)


def test_linear_regression_chooses_its_penalty_on_whole_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(200) % 20
    X = rng.normal(size=(20, 15))[groups] + rng.normal(0, 0.01, (200, 15))
    y = rng.normal(size=20)[groups]
    assert LinearRegressor().fit(X, y, groups=groups).predict(X).std() < 0.3 * y.std()


@pytest.mark.parametrize("kind", [SVR, LinearRegressor])
def test_blank_rows_make_no_second_group(kind):
    X, y, _ = hills(60, 2)
    X[50:] = np.nan
    with pytest.raises(ValueError, match="group"):
        kind().fit(X, y, groups=np.arange(60) >= 50)


@pytest.mark.parametrize("kind", [SVR, LSSVR])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_kernel_that_cannot_vary_fits_a_constant(kind, kernel):
    y = np.random.default_rng(0).normal(5, 1, 48)
    model = kind(kernel=kernel).fit(np.ones((48, 2)), y)
    assert_near(model.predict(np.ones((1, 2))), 5, 0.3)
    assert_near(model.predict_interval(np.ones((1, 2))), [[3, 7]], 1)
