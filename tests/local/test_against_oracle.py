"""Seeded property tests: every fast path equals one weighted least-squares fit a query."""

from importlib import import_module

import numpy as np
import oracles
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess as peer
from support import DESIGNS, assert_near

from nearfit import LocalRegressor, lowess
from nearfit.local.engine.line import Line
from nearfit.local.engine.smoother import Smoother
from nearfit.local.engine.space import Space
from nearfit.local.engine.windows import WINDOWS


@pytest.fixture(autouse=True)
def _sweep_few_queries_too(monkeypatch):
    monkeypatch.setattr("nearfit.local.engine.line.MIN_SWEPT", 0)


def random_settings(rng, window, X):
    settings = {"window": window, "degree": int(rng.integers(0, 4))}
    if rng.random() < 0.7:
        return settings | {"span": float(rng.choice([0.25, 0.3, 0.7, 1.0, 1.5]))}
    return settings | {"bandwidth": float(np.linalg.norm(np.ptp(X, axis=0)) * rng.uniform(0.6, 2))}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("window", oracles.WINDOWS)
@pytest.mark.parametrize("seed", range(3))
def test_one_predictor(design, window, seed):
    rng = np.random.default_rng([seed, len(design), len(window)])
    n = int(rng.choice([90, 700, 5000]))
    X = DESIGNS[design](rng, n)[:, None]
    y = np.sin(X[:, 0]) + rng.normal(size=n)
    weights, settings = rng.uniform(0.1, 3, n), random_settings(rng, window, X)
    model = LocalRegressor(**settings).fit(X, y, weights)
    checked = np.r_[rng.choice(n, 30), X.argmin(), X.argmax()]
    expected = oracles.local_polynomials(X, y, X[checked], weights, **settings)[:, 0]
    assert_near(model.predict(X)[checked], expected, 1e-8)  # Sliding sums.
    assert_near(model.predict(X[checked]), expected, 1e-8)  # Sums rebuilt from the tree.


@pytest.mark.parametrize("p", [1, 2, 3, 5])
@pytest.mark.parametrize("window", oracles.WINDOWS)
@pytest.mark.parametrize("seed", range(2))
def test_coefficients_and_standard_errors(p, window, seed):
    rng = np.random.default_rng([seed, p, len(window)])
    X, queries = rng.normal(size=(600, p)), 1.3 * rng.normal(size=(15, p))
    y = np.sin(X).sum(axis=1) + rng.normal(size=600)
    weights, settings = rng.uniform(0.1, 3, 600), random_settings(rng, window, X)
    model = LocalRegressor(**settings, normalize=False, noise="constant").fit(X, y, weights)
    operators = np.array([oracles.local_operator(X, q, weights, **settings) for q in queries])
    assert_near(model.local_model(queries), operators @ y, 1e-8)
    slopes = (operators @ y)[:, 1 : 1 + p] if settings["degree"] else np.zeros((15, p))
    assert_near(model.gradient(queries), slopes, 1e-8)
    noise = model.predict(queries, return_std=True)[1] / np.sqrt(
        operators[:, 0] ** 2 @ (1 / weights)
    )
    np.testing.assert_allclose(noise, noise[0], rtol=1e-9)


@pytest.mark.parametrize("window", oracles.WINDOWS)
@pytest.mark.parametrize("span", [0.15, 0.6, 2])
def test_indicator_columns_whose_terms_repeat_each_other(window, span):
    rng = np.random.default_rng(len(window))
    X = np.c_[np.eye(3)[rng.integers(0, 3, 900)], rng.normal(size=(900, 2)), rng.random(900) < 0.3]
    y, settings = np.sin(X).sum(axis=1) + rng.normal(size=900), {"window": window, "span": span}
    model = LocalRegressor(**settings, degree=2, normalize=False, noise="constant").fit(X, y)
    # At a row, every least-squares solution has the same value.
    hat = np.array(
        [oracles.local_operator(X, q, np.ones(900), 2, rcond=1e-10, **settings)[0] for q in X[:20]]
    )
    values, std = model.predict(X[:20], return_std=True)
    assert_near(values, hat @ y, 1e-8)
    noise = std / np.linalg.norm(hat, axis=1)
    np.testing.assert_allclose(noise, noise[0], rtol=1e-8)


@pytest.mark.parametrize("apart", [1e-1, 1e-2, 1e-3, 1e-4])
@pytest.mark.parametrize("degree", [1, 2])
def test_nearly_collinear_columns(apart, degree):
    rng = np.random.default_rng(degree)
    X = rng.normal(size=(800, 1)) + apart * rng.normal(size=(800, 3))
    y, settings = np.sin(X[:, 0]) + rng.normal(size=800), {"span": 0.5, "degree": degree}
    fitted = LocalRegressor(**settings, normalize=False).fit(X, y).predict(X[:40])
    assert_near(fitted, oracles.local_polynomials(X, y, X[:40], **settings)[:, 0], 1e-8)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("bandwidth", [0.15, 0.5])
def test_narrow_gaussian_window(p, bandwidth):
    rng = np.random.default_rng(p)
    X, queries = rng.uniform(0, 6, (20_000, p)), rng.uniform(-0.3, 6.3, (20, p))
    y = np.sin(3 * X).sum(axis=1) + rng.normal(size=len(X))
    settings = {"window": "gaussian", "bandwidth": bandwidth, "degree": 2}
    model = LocalRegressor(**settings, normalize=False).fit(X, y)
    assert_near(
        model.predict(queries), oracles.local_polynomials(X, y, queries, **settings)[:, 0], 1e-9
    )


@pytest.mark.parametrize("p", [1, 2])
def test_robust_passes(p):
    rng = np.random.default_rng(p)
    X = rng.uniform(0, 3, (150, p))
    y = np.sin(X).sum(axis=1) + 0.1 * rng.standard_t(2, 150)
    settings = {"span": 0.4, "degree": 2, "robust_iter": 3}
    fitted = LocalRegressor(**settings, normalize=False).fit(X, y).predict(X)
    assert_near(fitted, oracles.local_polynomials(X, y, X, **settings)[:, 0], 1e-10)


@pytest.mark.parametrize("p", [1, 2, 6])
@pytest.mark.parametrize("seed", range(3))
def test_neighbor_distances_with_ties_and_fractional_ranks(p, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(300, p)).round(seed)
    engine = Line(np.sort(points, axis=0)) if p == 1 else Space(points)
    queries = np.r_[points[:50], 3 * rng.normal(size=(50, p))]
    ranks = np.r_[1, 300, rng.integers(1, 301, 48), rng.uniform(1, 300, 50)]
    ordered = np.sort(np.linalg.norm(queries[:, None] - points, axis=2), axis=1)
    expected = [np.interp(k, np.arange(1, 301), row) for k, row in zip(ranks, ordered, strict=True)]
    assert_near(engine.neighbor_distances(queries, ranks), expected, 1e-12)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("frac", "it"), [(0.1, 0), (0.1, 3), (0.3, 3), (1.0, 2)])
def test_lowess(design, frac, it):
    rng = np.random.default_rng(len(design))
    x = np.sort(DESIGNS[design](rng, 300))
    y = np.sin(x) + 0.3 * rng.standard_t(2, 300)
    assert_near(lowess(y, x, frac, it)[:, 1], oracles.lowess(y, x, frac, it), 1e-8 * y.std())


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"frac": 0.05},
        {"frac": 0.3, "return_sorted": False},
        {"frac": 0.2, "delta": 0.3},
        {"frac": 0.5, "xvals": np.array([0.7, 0.2, np.nan, 0.9])},
    ],
)
def test_lowess_equals_statsmodels(design, options):
    rng = np.random.default_rng(1)
    x = DESIGNS[design](rng, 1000)
    y = np.where(np.arange(1000) == 5, np.nan, np.sin(x) + 0.3 * rng.standard_t(2, 1000))
    assert_near(lowess(y, x, **options), peer(y, x, **options), 1e-8 * np.nanstd(y))


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("huge", [1e6, 1e12, -1e100])
def test_a_huge_y_leaves_no_trace_outside_its_windows(degree, huge):
    rng = np.random.default_rng(0)
    X = np.sort(rng.uniform(0, 1, (20_000, 1)), axis=0)
    y = rng.normal(size=len(X))
    clean = LocalRegressor(bandwidth=0.05, degree=degree).fit(X, y).predict(X)
    y[7000] = huge
    spoiled = LocalRegressor(bandwidth=0.05, degree=degree).fit(X, y).predict(X)
    outside = np.abs(X - X[7000]).ravel() >= 0.05
    assert_near(spoiled[outside], clean[outside], 1e-11)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("degree", range(4))
def test_gradient_descent_reaches_the_direct_solution(p, degree):
    rng = np.random.default_rng(degree)
    X, y = 1000 + rng.normal(size=(200, p)), rng.normal(size=200)
    direct, descent = (
        LocalRegressor(bandwidth=0.8, window="gaussian", degree=degree, solver=solver).fit(X, y)
        for solver in ("direct", "gradient")
    )
    assert_near(descent.local_model(X[:20]), direct.local_model(X[:20]), 1e-8)


@pytest.mark.parametrize("p", [1, 3])
def test_infinite_bandwidth_is_ordinary_least_squares(p):
    rng = np.random.default_rng(0)
    X, y, queries = rng.normal(size=(80, p)), rng.normal(size=80), 50 * rng.normal(size=(9, p))
    theta = np.linalg.lstsq(np.c_[np.ones(80), X], y)[0]
    model = LocalRegressor(bandwidth=np.inf).fit(X, y)
    assert_near(model.predict(queries), theta[0] + queries @ theta[1:], 1e-10)


@pytest.mark.parametrize("p", [1, 2])
def test_cv_span_has_the_lowest_leave_one_out_error(p):
    rng = np.random.default_rng(3)
    X = rng.uniform(0, 6, (150, p))
    y = np.sin(X).sum(axis=1) + 0.3 * rng.normal(size=150)

    def error(span, degree):
        hat = np.array(
            [oracles.local_operator(X, q, np.ones(150), degree, span=span)[0] for q in X]
        )
        return np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2)

    model = LocalRegressor(span="cv", normalize=False).fit(X, y)
    best = min(error(span, degree) for span in (0.15, 0.25, 0.4, 0.6, 1) for degree in (1, 2, 3))
    assert error(model.span_, model.degree_) <= 1.01 * best


def answered_by(monkeypatch, name):
    """Record the fraction of the queries that a kernel answers, of those that it is given."""
    module, function = name.rsplit(".", 1)
    real, fractions = getattr(import_module(module), function), []

    def recorded(*arguments):
        real(*arguments)
        fractions.append(np.isfinite(arguments[-1]).mean())

    monkeypatch.setattr(name, recorded)
    return fractions


@pytest.mark.parametrize("window", [w for w in oracles.WINDOWS if w != "gaussian"])
@pytest.mark.parametrize(("degree", "rank"), [(0, 5), (1, 12), (1, 900), (2, 40), (3, 300)])
def test_the_sweep_equals_the_qr_solve_at_every_query(monkeypatch, window, degree, rank):
    rng = np.random.default_rng(rank)
    x, weights = np.sort(rng.uniform(0, 9, 3000)), rng.uniform(0.1, 3, 3000)
    queries = np.sort(np.r_[x[::2], rng.uniform(0, 1, 1500)])[:, None]
    line = Line(x)
    radii = line.neighbor_distances(queries, rank * rng.uniform(1, 1.1, 3000))
    smoother = Smoother(line, np.sin(x) + rng.normal(size=3000), weights)
    fractions = answered_by(monkeypatch, "nearfit.local.engine.line.sweep")
    swept = smoother.fit(queries, radii, WINDOWS.index(window), degree)
    monkeypatch.setattr("nearfit.local.engine.line.MIN_SWEPT", np.inf)
    by_qr = smoother.fit(queries, radii, WINDOWS.index(window), degree)
    assert min(fractions) > 0.8
    sizes = radii[:, None] ** np.arange(degree + 1)
    assert_near(swept.coefficients * sizes, by_qr.coefficients * sizes, 1e-8)
    np.testing.assert_allclose(swept.influence, by_qr.influence, rtol=1e-9)


@pytest.mark.parametrize("window", oracles.WINDOWS)
@pytest.mark.parametrize(("p", "degree"), [(2, 0), (2, 1), (2, 3), (3, 2), (5, 1)])
def test_tiles_of_queries_equal_fits_one_by_one(monkeypatch, window, p, degree):
    rng = np.random.default_rng([p, degree])
    X = rng.normal(size=(1500, p))
    X[:, 0] = X[:, 0].round(1)
    y, weights = np.sin(X).sum(axis=1) + rng.normal(size=1500), rng.integers(0, 4, 1500) * 1.0
    queries = np.r_[X[:600], rng.normal(size=(600, p)), 30 + 0.1 * rng.normal(size=(20, p))]
    queries, rows, space = queries[Space.order(queries)], Space.order(X), Space(X[Space.order(X)])
    span = 0.03 if window == "gaussian" else 0.4
    radii = space.neighbor_distances(queries, np.full(len(queries), span * 1500))
    smoother, arguments = Smoother(space, y[rows], weights[rows]), (WINDOWS.index(window), degree)
    fractions = answered_by(monkeypatch, "nearfit.local.engine.space.fit_tiles")
    together = smoother.fit(queries, radii, *arguments)
    monkeypatch.setattr("nearfit.local.engine.space._MIN_TILED", np.inf)
    alone = smoother.fit(queries, radii, *arguments)
    assert np.mean(fractions) > 0.4
    np.testing.assert_allclose(together.coefficients, alone.coefficients, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(together.influence, alone.influence, rtol=1e-8)


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_the_order_keeps_neighbours_and_copies_together(levels):
    points = np.random.default_rng(0).integers(0, levels, (4000, 2)) * 1.0
    order = Space.order(points)
    assert np.sort(order).tolist() == list(range(4000))
    assert np.abs(np.diff(points[order], axis=0)).mean() < 0.03 * levels
    assert Space.order(points * 0.1 + 7).tolist() == order.tolist()


def test_a_fill_value_leaves_no_trace_wherever_it_lies():
    X, y = np.linspace(0, 1, 2000)[:, None], np.random.default_rng(0).normal(size=2000)
    model = LocalRegressor(bandwidth=0.2, degree=1)
    clean = model.fit(X, y).predict(X)
    for row in range(10, 2000, 40):
        spoiled = model.fit(X, np.where(np.arange(2000) == row, 9.97e36, y)).predict(X)
        outside = np.abs(X - X[row]).ravel() > 0.201
        assert_near(spoiled[outside], clean[outside], 1e-11)


def test_a_query_that_overflows_spoils_no_other():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), rng.normal(size=200)
    X[0, 0] = 1e105
    model = LocalRegressor(span=0.5, degree=3).fit(X, y)
    assert_near(model.predict(X[1:]), [model.predict([row])[0] for row in X[1:]], 1e-9)
