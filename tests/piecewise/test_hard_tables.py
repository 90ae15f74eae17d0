"""Tables that wrecked the kernel methods with one cell, one weight or one skew."""

import numpy as np
import pandas as pd
import pytest
from support import SHARED, assert_near, coverage, hills, needs_shared, rms

import nearfit
from nearfit import LSSVR, SVR, NuSVR, ParNuSVR, PiecewiseSVR
from nearfit._stats.averaging import stacking_weights
from nearfit._stats.rows import Training
from nearfit.piecewise.trend import tune_trend

PUBLISHED = "complexity", "center", "epsilon"
every_kind = pytest.mark.parametrize("kind", [PiecewiseSVR, SVR, NuSVR, ParNuSVR, LSSVR])


def wave(n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    truth = np.sin(6 * X[:, 0]) + X[:, 1]
    return X, truth + rng.normal(0, 0.1, n), truth


def plane(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2)) * 0.55
    return X, X.sum(axis=1) + rng.normal(0, 0.2, n)


@pytest.mark.parametrize(("n", "parts"), [(200, ("auto", "safe", "epsilon")), (2000, PUBLISHED)])
def test_the_epsilon_loss_fits_a_plane(n, parts):
    X, y = plane(n)
    assert rms(PiecewiseSVR(*parts).fit(X, y).predict(X) - X.sum(axis=1)) < 0.06


def test_the_published_method_takes_few_steps_on_exact_data(monkeypatch):
    steps, train = [], nearfit.piecewise.problem.train

    def counted(*arguments):
        steps.append((found := train(*arguments)).steps)
        return found

    monkeypatch.setattr("nearfit.piecewise.problem.train", counted)
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (2870, 1))
    model = PiecewiseSVR(*PUBLISHED).fit(X, np.sin(X[:, 0]), rng.integers(1, 5, 2870))
    assert rms(model.predict(X) - np.sin(X[:, 0])) < 0.01
    assert sum(steps) < 3e6


@every_kind
def test_the_order_of_the_columns_changes_nothing(kind):
    X, y, _ = hills(700, 6)
    turned = X[:, [3, 5, 0, 2, 1, 4]]
    assert_near(kind().fit(turned, y).predict(turned), kind().fit(X, y).predict(X), 0)


@needs_shared
def test_pol_gives_one_answer_for_any_order_of_its_columns():
    table = pd.read_parquet(SHARED / "arena" / "tables" / "pol.parquet")[:2500]
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    orders = X, X.iloc[:, ::-1], X.sort_index(axis=1)
    first, *rest = (PiecewiseSVR().fit(X.values[:2000], y[:2000]).predict(X.values) for X in orders)
    assert_near(rest, [first, first], 0)


@every_kind
@pytest.mark.parametrize("far", [[99_999], [9999, -9999]])
def test_a_far_value_does_not_erase_its_column(kind, far):
    X, y, truth = wave()
    X[: len(far), 0] = far
    assert rms(kind().fit(X, y).predict(X[2:]) - truth[2:]) < 0.035


@every_kind
def test_many_sentinels_do_not_erase_their_column(kind):
    X, y, truth = wave()
    X[:60, 0] = -9999
    errors = kind().fit(X, y).predict(X) - truth
    assert rms(errors) < 0.35
    assert rms(errors[60:]) < 0.08


@pytest.mark.parametrize("p", [1, 3])
def test_skewed_totals_add_up_and_a_typo_does_no_harm(p):
    rng = np.random.default_rng(0)
    X = rng.random((3000, p))
    y = (1 + 2 * X[:, 0]) * rng.lognormal(0, 1.5, 3000)
    predicted = PiecewiseSVR().fit(X, y).predict(X)
    assert predicted.sum() / y.sum() == pytest.approx(1, abs=0.03)
    y[0] = 1e7
    assert PiecewiseSVR().fit(X, y).predict(X).sum() / predicted.sum() == pytest.approx(1, abs=0.05)


def mostly_zeros(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, p))
    return X, np.maximum(5 * (X[:, 0] - 0.8) + rng.normal(0, 0.1, n), 0)


@pytest.mark.parametrize("kind", [SVR, PiecewiseSVR])
def test_one_typo_among_many_zeros_moves_nothing(kind):
    X, y = mostly_zeros(400, 2)
    clean = kind().fit(X, y).predict(X)
    y[0] = 9999
    assert rms(kind().fit(X, y).predict(X) - clean) < 0.02


@pytest.mark.parametrize("kind", [PiecewiseSVR, SVR, LSSVR])
@pytest.mark.parametrize("p", [1, 3])
def test_a_floor_holds(kind, p):
    (X, y), (new, truth) = mostly_zeros(600, p), mostly_zeros(3000, p, 1)
    model = kind().fit(X, y)
    lower, predicted = model.predict_interval(new)[:, 0], model.predict(new)
    assert lower[predicted >= 0].min() == 0
    assert (2 * predicted <= lower)[predicted < 0].all()
    assert kind is not PiecewiseSVR or model.predict(new).min() == 0
    assert coverage(model, new, truth) > 0.9
    others = [model, *(kind().fit(*mostly_zeros(600, p, seed)) for seed in (2, 3))]
    assert np.mean([own.p_values(new, truth) < 0.01 for own in others]) < 0.025


def test_a_target_with_no_floor_gets_none():
    X, y, _ = hills(400, 2)
    assert PiecewiseSVR().fit(X, y + 3).predict_interval([[-9, 9]], 0.99999)[0, 0] < y.min() + 3


@pytest.mark.parametrize("kind", [PiecewiseSVR, SVR, LSSVR])
def test_one_huge_weight_moves_nothing_elsewhere(kind):
    X, y, truth = wave()
    far = np.linalg.norm(X - X[0], axis=1) > 0.3
    model = kind().fit(X, y, np.where(np.arange(400) == 0, 1e6, 1))
    assert rms((model.predict(X) - truth)[far]) < 0.04


def test_outcomes_of_0_or_1_give_a_smooth_chance():
    grid, errors, inside = np.linspace(-3, 3, 200)[:, None], [], []
    truth = 1 / (1 + np.exp(-1.5 * grid[:, 0]))
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-3, 3, (300, 1))
        model = PiecewiseSVR().fit(X, rng.random(300) < 1 / (1 + np.exp(-1.5 * X[:, 0])))
        chance, (lower, upper) = (
            model.predict(grid),
            model.predict_interval(grid, kind="confidence").T,
        )
        assert 0 <= lower.min() <= chance.min() <= chance.max() <= upper.max() <= 1
        assert np.abs(np.diff(chance)).max() < 0.03
        errors.append(chance - truth)
        inside.append((lower <= truth) & (truth <= upper))
    assert rms(errors) < 0.055
    assert np.mean(inside) > 0.88


@pytest.mark.parametrize("seed", range(4))
def test_readings_of_the_usual_value_are_not_flagged(seed):
    level = np.full(200, 50.0)
    level[np.random.default_rng(seed).integers(0, 200, seed) if seed else 0] += 0.3
    model = nearfit.fit(pd.DataFrame({"t": 2 * np.arange(200), "level": level}))
    new = pd.DataFrame({"t": 1 + 2 * np.arange(199)})
    assert np.mean(model.p_values(new, np.full(199, 50.0)) < 0.05) < 0.03
    assert np.median(model.p_values(new, np.full(199, 53.0))) < 0.001


def test_the_trend_carries_a_slope_a_little_way_and_then_stops():
    X, y = plane(400)
    model, (edge, beyond, far, absurd) = PiecewiseSVR().fit(X, y), (1.0, 3.0, 50.0, 1e9)
    values = model.predict([[x, 0] for x in (edge, beyond, far, absurd)])
    assert values[0] == pytest.approx(edge, abs=0.05)
    assert X[:, 0].max() + 0.5 < values[1] < beyond
    assert values[2] == pytest.approx(values[3], abs=0.5)
    assert values[3] < 10


def test_the_blend_beats_its_first_view_where_thresholds_matter():
    def table(n, seed):
        X = np.random.default_rng(seed).lognormal(size=(n, 8))
        return X, ((X[:, :6] > 1) * [3, 2, 2, 1, 1, 1]).sum(axis=1) + 2.0 * (X[:, 0] > X[:, 6])

    (X, truth), (new, new_truth) = table(2000, 0), table(2000, 1)
    model = PiecewiseSVR().fit(X, truth + np.random.default_rng(2).normal(0, 0.5, 2000))
    (fit,) = model.fits_
    alone = fit.predictor.main.predict(new[:, fit.encoder.order], 0)
    assert sum(model.views_.values()) == pytest.approx(1)
    assert rms(model.predict(new) - new_truth) < 0.8 * rms(alone - new_truth)


def test_shares_are_the_best_on_the_simplex():
    errors = np.random.default_rng(0).normal(size=(200_000, 3)) * [1, 2, 1]
    errors[:, 2] += 3 * errors[:, 0]  # It would need a negative share.
    assert_near(stacking_weights(errors, np.ones(200_000), 3, 3), [0.8, 0.2, 0], 0.005)
    assert stacking_weights(errors, np.ones(200_000), 3, 1).tolist() == [1, 0, 0]


def test_relevance_agrees_with_the_effects_and_not_with_wiggles():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"direction": rng.uniform(0, 360, 1500), "speed": rng.uniform(0, 9, 1500)})
    table["power"] = table.speed + 0.4 * np.sin(table.direction / 8) + rng.normal(0, 0.1, 1500)
    model = nearfit.fit(table)
    importance = model.effects().groupby("predictor").importance.first()
    assert_near(importance, [0.28, 2.6], 0.1)
    assert_near(model.groups[0].estimator.relevance_, importance / importance.sum(), 0.02)


@needs_shared
def test_a_diamonds_price_rises_with_its_size():
    effects = nearfit.fit(pd.read_parquet(SHARED / "data" / "diamonds.parquet")[::40]).effects()
    size = effects[effects.predictor == effects.predictor[0]]
    assert {size.predictor[0], *size.together_with[0].split(", ")} == {"carat", "x", "y", "z"}
    assert np.diff(size.effect).min() > -0.02 * np.ptp(size.effect)


def test_cells_on_the_logarithm_give_the_mean_and_not_the_median():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 1))
    y = np.exp(4 * X[:, 0] + rng.normal(0, 0.8, 1500))
    model = PiecewiseSVR(loss="squared").fit(X, y)
    (logarithmic,) = (part for part in model.fits_[0].predictor.components if part.link)
    assert logarithmic.predict(X, 0).sum() / y.sum() == pytest.approx(1, abs=0.03)


def test_the_trend_finds_its_curves_and_the_pair_that_interacts():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 6))
    truth = np.sin(3 * X[:, 0]) + (X[:, 1] > 0) + 2 * X[:, 2] * X[:, 3]
    y = truth + rng.normal(0, 0.3, 3000)
    _, trend, residuals = tune_trend(Training(X, y, np.ones(3000)))
    assert {trend.surfaces[0].first, trend.surfaces[0].second} == {2, 3}
    assert rms(trend.predict(X) - truth) < 0.13
    assert rms(trend.curves[5](X) - trend.curves[5](X).mean()) < 0.03
    new = rng.uniform(-1, 1, (20_000, 6))
    errors = (
        trend.predict(new) - np.sin(3 * new[:, 0]) - (new[:, 1] > 0) - 2 * new[:, 2] * new[:, 3]
    )
    assert rms(residuals) == pytest.approx(np.hypot(rms(errors), 0.3), rel=0.03)


def test_the_trend_does_not_know_a_held_out_groups_level():
    rng = np.random.default_rng(0)
    groups = np.arange(300) % 3
    y = 5.0 * (groups - 1) + rng.normal(0, 0.1, 300)
    residuals = tune_trend(Training(rng.random((300, 2)), y, np.ones(300), groups)).residuals
    assert_near(np.bincount(groups, residuals) / 100, [-7.5, 0, 7.5], 0.3)


def test_an_exact_line_is_followed_between_its_levels():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(1, 11, 200), rng.random(200)])
    assert PiecewiseSVR().fit(X, 3 + 10 * X[:, 0]).predict([[2.5, 0.5]]) == pytest.approx(28, 1e-3)
