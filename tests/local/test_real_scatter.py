"""Scatter plots as they really come: tied, gappy, skewed, 0/1, counted and cyclic."""

import matplotlib
import numpy as np
import oracles
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from support import assert_near, hills, needs_shared, rms, scatter_plot

import nearfit
from benchmarks.curves import cross_validated_rmse, held_out_folds
from nearfit import LocalRegressor, lowess, smooth

matplotlib.use("agg")
rng = np.random.default_rng


def turns(values, least):
    kept = [values[0]]
    for value in values:
        kept += [value] * bool(abs(value - kept[-1]) > least)
    return np.count_nonzero(np.diff(np.sign(np.diff(kept))))


@pytest.mark.parametrize("seed", range(4))
def test_doses_by_tens(seed):
    dose = np.repeat(10.0 ** np.arange(-2, 4), 3)
    y, grid = 100 * dose / (dose + 3) + rng(seed).normal(0, 2, 18), np.geomspace(0.01, 1000, 300)
    result = smooth(dose, y)
    assert result.predict([303]).fitted[0] == pytest.approx(99, abs=5)
    assert_near(result.predict(grid).fitted, 100 * grid / (grid + 3), 11)
    model = nearfit.PiecewiseSVR().fit(dose[:, None], y)
    assert model.predict([[303]])[0] == pytest.approx(99, abs=6)


def test_eight_doses_without_noise():
    dose = 10.0 ** np.arange(-3, 5)
    assert_near(smooth(dose, 100 * dose / (dose + 3)).fitted, 100 * dose / (dose + 3), 15)


@pytest.mark.parametrize("seed", range(4))
def test_a_long_gap_stays_between_its_edges(seed):
    x = np.r_[0:301:20, 1200:1701:20]
    y = np.where(x < 500, 1 - 0.75 * x / 300, 0.17 - (x - 1200) / 1e4)
    gap = smooth(x, y + rng(seed).normal(0, 0.01, x.size)).predict(np.arange(300, 1200)).fitted
    assert 0.1 < gap.min() < gap.max() < 0.3


def simulated(kind, seed, n=400):
    r = rng(seed)
    x = r.uniform(0, 1, n)
    if kind == "0/1":
        mean = expit(3 * np.sin(5 * x) - 1)
        return x, 1.0 * (r.random(n) < mean), mean
    if kind == "amounts":
        share = np.clip(1.2 * x - 0.2, 0, 1)
        return x, (r.random(n) < share) * r.gamma(2, 2, n), 4 * share
    mean = np.exp(1.5 * np.sin(7 * x))
    return x, r.poisson(mean * (r.gamma(2, 0.5, n) if kind == "overdispersed" else 1)), mean


@pytest.mark.parametrize("kind", ["0/1", "counts", "overdispersed", "amounts"])
def test_bands_cover_the_mean_of_outcomes_counts_and_amounts(kind):
    inside, errors = [], []
    for x, y, mean in (simulated(kind, seed) for seed in range(25)):
        result = smooth(x, y)
        assert result.model.family_ == ("binomial" if kind == "0/1" else "poisson")
        assert result.lower.min() >= 0
        assert kind != "0/1" or result.upper.max() <= 1
        inside.append(((result.lower <= mean) & (mean <= result.upper))[mean > 0].mean())
        errors.append(rms(result.fitted - mean) / rms(y - mean))
    assert 0.9 <= np.mean(inside) <= 0.98
    assert np.mean(errors) < 0.17


def test_counts_with_a_quiet_stretch_stay_at_zero_or_above():
    x = np.arange(300.0)
    result = smooth(x, rng(0).poisson(np.where(abs(x - 150) < 60, 0, 6)))
    assert min(result.lower.min(), result.model.predict_interval(x).min()) >= 0
    assert result.upper[120:180].max() < 0.8


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("p", [1, 2])
def test_an_infinite_window_gives_the_generalised_linear_model(family, p):
    X, inverse = rng(0).uniform(-1, 1, (4000, p)), expit if family == "binomial" else np.exp
    mean = inverse(X.sum(axis=1))
    y = rng(1).binomial(1, mean) if family == "binomial" else rng(1).poisson(mean)
    design, beta = np.c_[np.ones(4000), X], np.zeros(p + 1)
    for _ in range(20):  # Newton's method.
        mean = inverse(design @ beta)
        variance = mean * (1 - mean) if family == "binomial" else mean
        information = design.T @ (design * variance[:, None])
        beta += np.linalg.solve(information, design.T @ (y - mean))
    model = LocalRegressor(bandwidth=np.inf, family=family).fit(X, y)
    values, std = model.predict(X[:50], return_std=True)
    assert_near(values, mean[:50], 1e-3)
    exact = np.sqrt(np.einsum("ij,jk,ik->i", design, np.linalg.inv(information), design))
    np.testing.assert_allclose(std, (variance * exact)[:50], rtol=0.06)
    assert_near(model.gradient(X[:50]), variance[:50, None] * beta[1:], 2e-3)


def test_a_family_is_checked_and_a_given_span_stays_gaussian():
    x, y, _ = simulated("0/1", 0)
    assert smooth(x, y, span=0.5).model.family_ == "gaussian"
    assert set(smooth(x, y).model.predict_interval(x, 0.5).ravel()) == {0, 1}
    with pytest.raises(ValueError, match="between 0 and 1; it runs from 0 to 2"):
        smooth(x, 2 * y, family="binomial")


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_rows_at_one_x_share_an_effect_and_are_left_out_together(jitter):
    r, errors, inside = rng(0), [], []
    for _ in range(6):
        x = np.repeat(np.arange(40) / 40, 12)
        y = 3 * x + np.repeat(r.normal(0, 0.5, 40), 12) + r.normal(0, 0.2, x.size)
        result = smooth(x + r.uniform(0, jitter, x.size), y)
        errors.append(rms(result.fitted - 3 * x))
        inside.append((result.lower < 3 * x) & (3 * x < result.upper))
    assert np.mean(errors) < 0.2  # Tracing the means would cost 0.5.
    assert np.mean(inside) > 0.85


def test_held_readings_count_once():
    x = np.arange(120.0)
    y = np.sin(x / 12) + rng(0).normal(0, 0.3, 120)
    held, once = smooth(np.arange(1200) / 10, np.repeat(y, 10)), smooth(x + 0.45, y)
    assert held.model.jumps_.size == 0
    assert_near(held.predict(x + 0.45)[["fitted"]], once.to_frame()[["fitted"]], 0.02)
    assert np.median(held.upper - held.lower) == pytest.approx(
        np.median(once.upper - once.lower), 0.1
    )


@needs_shared
@pytest.mark.parametrize(
    ("name", "most"), [("default", 0), ("mpg_displ", 1), ("boston_tax", 2), ("mathachieve", 0)]
)
def test_real_curves_do_not_zigzag(name, most):
    x, y = scatter_plot(name)
    assert (
        turns(smooth(x, y).predict(np.linspace(min(x), max(x), 999)).fitted.values, 0.05 * y.std())
        <= most
    )


@needs_shared
@pytest.mark.parametrize("dropped", range(0, 12, 2))
def test_the_sunspots_cycle_whatever_the_last_year(dropped):
    x, y = (values[: 289 - dropped] for values in scatter_plot("sunspot_year"))
    assert rms(smooth(x, y).fitted - y) < 0.35 * y.std()


@needs_shared
@pytest.mark.parametrize(
    ("name", "span"), [("polls_2016", 0.2), ("global_temp", 0.3), ("nottem", 0.04)]
)
def test_real_swings_are_kept_or_inside_the_band(name, span):
    x, y = scatter_plot(name)
    result, swings = smooth(x, y), smooth(x, y, span=span, degree=2).fitted
    assert np.mean((result.lower < swings) & (swings < result.upper)) > 0.85


@needs_shared
def test_a_step_needs_strong_evidence_and_the_band_covers_both_readings():
    assert smooth(*scatter_plot("engel")).model.jumps_.size == 0
    x, y = scatter_plot("nile")
    before, after = smooth(x, y).predict([1898, 1899]).itertuples()
    assert before.upper > y[x < 1899].mean() - 30
    assert after.lower < y[x > 1898].mean() + 30


@needs_shared
def test_sparse_ends_are_calm():
    x, y = scatter_plot("gagurine")
    assert np.ptp(smooth(x, y).predict(np.linspace(16, x.max())).fitted) < 0.2 * y.std()
    x, y = scatter_plot("diamonds")
    tail = smooth(x, y).predict(np.linspace(3, x.max()))
    assert tail.fitted.max() < 1.01 * y.max()
    assert (tail.upper - tail.lower).iloc[-1] > 0.3 * y.max()


def test_a_surface_along_an_arc_levels_off_and_is_masked():
    angle, radius = rng(0).uniform([0, 0.9], [3, 1.1], (800, 2)).T
    X = np.c_[radius * np.cos(angle), radius * np.sin(angle)]
    y = np.clip(3000 * (radius - 0.88) + rng(1).normal(0, 40, 800), 40, 680)
    result, grid = smooth(X, y), rng(2).uniform(X.min(axis=0), X.max(axis=0), (3000, 2))
    assert 30 < result.predict(grid).fitted.min() < result.predict(grid).fitted.max() < 690
    paths = result.plot().axes[1].collections[0].get_paths()
    assert not any(path.contains_point((0, 0.3)) or path.contains_point((0.3, 0)) for path in paths)


@pytest.mark.parametrize("rounded", [lambda x: x + 0.1 + 0.2 - 0.3, np.float32])
def test_values_that_differ_by_rounding_are_ties(rounded):
    x, between = np.tile([0.1, 0.3, 0.7], 20), [0.17, 0.55]
    y, near = x + rng(0).normal(0, 0.1, 60), np.r_[x[:30], rounded(x[30:])]
    assert_near(lowess(y, near, 0.5, xvals=between), lowess(y, x, 0.5, xvals=between), 1e-5)
    fits = [smooth(own, y, span=0.75, degree=2).predict(between) for own in (near, x)]
    assert_near(*fits, 1e-5)


def test_a_robust_fit_has_no_spikes_on_a_clean_peak():
    x = np.arange(100.0)
    for seed in range(5):
        y = 25 * np.exp(-(((x - 50) / 6) ** 2)) + rng(seed).normal(0, 0.1, 100)
        fitted = smooth(x, y, span=0.13, degree=1, robust_iter=3).fitted
        assert turns(fitted, 0.5) == 1
        assert fitted.max() < 25.5


@pytest.mark.parametrize("params", [{}, {"span": 0.3, "degree": 1}, {"family": "poisson"}])
def test_a_period_joins_the_ends(params):
    angle = rng(0).uniform(-360, 720, 600)
    truth = 4 + 3 * np.sin(np.radians(angle))
    result = smooth(angle, rng(1).poisson(truth), period=360, **params)
    assert rms(result.fitted - truth) < 0.3
    ends = result.predict([-1e-7, 1e-7, 360 + 1e-7]).fitted
    assert_near(ends, ends[0], 1e-5)


def test_a_periodic_fit_equals_one_on_repeated_rows():
    x, y = rng(0).uniform(0, 24, (2, 80))
    tiled, at = np.r_[x - 24, x, x + 24], np.array([[0.3], [23.5]])
    for solver in "direct", "gradient":
        model = LocalRegressor(bandwidth=5.0, degree=2, period=24, solver=solver).fit(x[:, None], y)
        expected = [
            oracles.local_operator(tiled[:, None], q, np.ones(240), 2, bandwidth=5.0)[0] for q in at
        ]
        assert_near(model.predict(at), expected @ np.tile(y, 3), 1e-8)


@pytest.mark.parametrize("p", [1, 2])
def test_the_standard_errors_of_slopes_are_exact(p):
    X, y, _ = hills(300, p)
    settings = {"bandwidth": 0.7, "degree": 2, "normalize": False, "noise": "constant"}
    model = LocalRegressor(**settings).fit(X, y)
    for query in X[:5]:
        operator = oracles.local_operator(X, query, np.ones(300), 2, bandwidth=0.7)
        sizes = np.linalg.norm(operator, axis=1)
        noise = model.predict([query], return_std=True)[1] / sizes[0]
        assert_near(model.gradient([query], return_std=True)[1][0], noise * sizes[1 : 1 + p], 1e-8)


@pytest.mark.parametrize("scale", [np.positive, np.exp])
def test_the_defaults_slopes_lie_within_their_errors(scale):
    inside = []
    for seed in range(8):
        u = rng(seed).uniform(0, 6, 400)
        model = LocalRegressor().fit(
            scale(u)[:, None], np.sin(u) + rng(seed + 9).normal(0, 0.2, 400)
        )
        slopes, std = model.gradient(scale(u), return_std=True)
        inside.append(
            abs(slopes[:, 0] - np.cos(u) / (1 if scale is np.positive else np.exp(u))) / std[:, 0]
        )
    assert np.mean(np.array(inside) < 1.96) > 0.92
    assert rms(inside) > 0.5


@pytest.fixture(scope="module")
def penguins():
    kind = np.arange(150) % 3
    length = rng(0).uniform(0, 4, 150) + 5 * kind
    table = pd.DataFrame({"length": length, "kind": np.array(["a", "b", "c"])[kind]})
    table["mass"] = np.sin(length) + 9 * kind + rng(1).normal(0, 0.1, 150)
    return table.set_axis(range(300, 150, -1))


def test_columns_by_name_groups_and_frames(penguins):
    result = smooth("length", "mass", by="kind", data=penguins)
    rows = penguins[penguins.kind == "b"]
    alone = smooth(rows.length, rows.mass)
    assert result.to_frame().loc[rows.index].equals(alone.to_frame())
    assert result.predict(penguins).equals(result.to_frame())
    assert_near(result.predict([6.0, 7.0]).loc["b"], alone.predict([6.0, 7.0]), 0)
    assert_near(alone.model.predict(rows.length.to_numpy()), alone.fitted, 1e-12)
    assert len(str(result).splitlines()) == 4
    assert all(word in str(alone) for word in ("gaussian", "span", "freedom", "jumps", "error"))
    assert len(repr(alone)) < 300


def test_plots_on_one_axes_all_show_in_turn(penguins):
    ax = Figure().subplots()
    for kind, rows in penguins.groupby("kind"):
        smooth(rows.length, rows.mass).plot(ax, label=kind)
    assert penguins.length.between(*ax.get_xlim()).all()
    assert penguins.mass.between(*ax.get_ylim()).all()
    assert len({line.get_color() for line in ax.lines}) == 3
    assert ax.get_legend_handles_labels()[1] == ["a", "b", "c"]


def test_hints_for_other_packages_habits(penguins):
    with pytest.raises(TypeError, match="Use span="):
        smooth(penguins.length, penguins.mass, frac=0.3)
    with pytest.warns(UserWarning, match="give span=0.2"):
        smooth(penguins.length, penguins.mass, span=30)


def test_jumps_on_a_date_axis_are_dates():
    days = pd.date_range("2031-01-01", periods=200)
    result = smooth(days, (days >= "2031-04-01") * 3 + rng(0).normal(0, 0.2, 200))
    assert result.model.jumps_ == [np.datetime64("2031-03-31T12:00")]
    assert "2031-03-31" in str(result)


def test_where_outcomes_are_all_alike_the_band_is_narrow():
    x = np.arange(300.0)
    results = [smooth(x, 1.0 * (rng(seed).random(300) < (x - 120) / 40)) for seed in range(6)]
    assert max(result.upper[:90].max() for result in results) < 0.04


def test_one_far_x_does_not_choose_the_span():
    x = np.r_[rng(0).uniform(0, 10, 200), 300]
    result = smooth(x, np.sin(x) + rng(9).normal(0, 0.2, 201), span="cv")
    assert rms((result.fitted - np.sin(x))[:200]) < 0.08


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_a_doubtful_jump_is_drawn_whole_or_not_at_all(seed):
    x = np.arange(100.0)
    result = smooth(x, 1.7 * (x > 49) + rng(seed).normal(0, 1, 100))
    steps = np.abs(np.diff(result.predict(np.linspace(0, 99, 20_000)).fitted))
    assert np.sum(steps > 0.03) == result.model.jumps_.size


def test_the_benchmarks_folds_hold_out_each_inner_x_once():
    x = np.arange(40.0) // 2
    assert_near(np.sum(held_out_folds(x), axis=0), (x > 0) & (x < 19), 0)
    assert cross_validated_rmse(x, 3 * x) < 1e-6
