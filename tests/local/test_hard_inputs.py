"""Awkward inputs that concern local regression alone; see also ../test_every_estimator.py."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import assert_near

from nearfit import LocalRegressor, lowess, smooth

x = np.arange(20.0)
line, wave = 2 * x + 1, np.sin(x)
TIED_X, TIED_Y = np.repeat([0.0, 1, 2], 10), np.arange(30.0)


def fitted(x, y, weights=None, at=None, **params):
    def table(values):
        return np.reshape(values, (len(values), -1))

    return (
        LocalRegressor(**params).fit(table(x), y, weights).predict(table(x if at is None else at))
    )


def test_smooth_fills_a_missing_y():
    assert_near(smooth(x, np.where(x == 3, np.nan, line)).fitted, line, 1e-9)


def test_smooth_keeps_input_order_and_is_nan_only_where_x_is():
    result = smooth(np.where(x == 3, np.nan, x)[::-1], line[::-1])
    for values in result.fitted, result.lower, result.upper:
        assert_near(values, np.where(x == 3, np.nan, line)[::-1], 1e-8)


def test_lowess_takes_dates_but_not_beside_numbers():
    days, y = pd.date_range("2020", periods=100), np.arange(100.0)
    assert_near(lowess(y, days, xvals=days[:3]), y[:3], 1e-6)
    for x, at in (days, days.astype("int64")), (days.astype("int64"), days):
        with pytest.raises(ValueError, match="Give both alike"):
            lowess(y, x, xvals=at[:3])


def test_lowess_missing_values():
    y = np.where(x == 3, np.nan, line)
    assert_near(lowess(y, x), np.c_[x, line][x != 3], 1e-10)
    assert_near(lowess(y, x, return_sorted=False), y, 1e-10)
    assert lowess(y, x, missing="none").shape == (20, 2)
    with pytest.raises(ValueError, match="endog has NaN in row 3"):
        lowess(y, x, missing="raise")


def test_no_usable_row():
    for call in smooth, lambda x, y: lowess(y, x):
        with pytest.raises(ValueError, match="No usable row"):
            call(x, np.full(20, np.nan))


@pytest.mark.parametrize("params", [{}, {"span": 0.5, "degree": 1, "noise": "constant"}])
def test_weights_are_precisions(params):
    weights, X = 1 + x % 3, x[:, None]
    one, ten = (LocalRegressor(**params).fit(X, wave, w) for w in (weights, 10 * weights))
    assert_near(ten.predict(X, return_std=True), one.predict(X, return_std=True), 1e-9)


def test_smooth_returns_unsorted_ties_in_input_order():
    order = np.arange(20) * 7 % 20
    assert_near(
        smooth((x // 3)[order], wave[order]).fitted, smooth(x // 3, wave).fitted[order], 1e-9
    )


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, pd.DatetimeIndex, lambda d: d.tolist()])
def test_smooth_takes_dates(wrap):
    dates = np.datetime64("2031-03-01") + np.arange(20)
    assert_near(smooth(wrap(dates), wave).fitted, smooth(x, wave).fitted, 1e-9)


@pytest.mark.parametrize("columns", [1, 2])
def test_ties_make_the_radius_zero(columns):
    X = np.column_stack([TIED_X, TIED_X**2])[:, :columns]
    assert_near(fitted(X, TIED_Y, span=0.2, degree=1), np.repeat([4.5, 14.5, 24.5], 10), 1e-12)
    assert fitted(X, TIED_Y, np.where(TIED_Y == 9, 11, 1), span=0.2)[0] == pytest.approx(6.75)
    assert_near(lowess(TIED_Y, TIED_X, 0.2, 0)[::10, 1], [4.5, 14.5, 24.5], 1e-12)


@pytest.mark.parametrize("unit", [1, 0.1, 1e-12])
@pytest.mark.parametrize("columns", [1, 2])
def test_every_neighbor_on_the_edge(unit, columns):
    X = unit * (1 + np.column_stack([TIED_X] * columns))
    assert fitted(X, TIED_Y, at=np.full((1, columns), 1.5 * unit), span=0.2) == pytest.approx(9.5)


@pytest.mark.parametrize("params", [{}, {"span": 0.3}, {"bandwidth": 1.0}, {"bandwidth": "cv"}])
@pytest.mark.parametrize("columns", [1, 2])
def test_constant_x_gives_the_mean(params, columns):
    assert_near(fitted(np.full((20, columns), 5.0), line, **params), 20, 1e-12)


def test_too_few_distinct_x_fall_to_a_line():
    two = np.repeat([0.0, 1], 5)
    assert fitted(two, 3 + 2 * two, at=[0.25], bandwidth=5, degree=2) == pytest.approx(3.5)


@pytest.mark.parametrize("second", [2 * x, np.ones(20), x % 2])
@pytest.mark.parametrize("degree", [1, 2, None])
def test_aliased_columns_keep_the_rest_of_the_polynomial(second, degree):
    y = x**2 if degree == 2 else line
    assert_near(fitted(np.c_[x, second], y, span=0.9, degree=degree), y, 1e-8)


def test_more_terms_than_neighbors_fall_to_a_lower_degree():
    X = np.sin(np.outer(x, np.arange(1, 6)))
    assert_near(fitted(X, line, span=0.75, degree=2), fitted(X, line, span=0.75, degree=1), 1e-8)


@pytest.mark.parametrize("noise", ["auto", "constant"])
@pytest.mark.parametrize(
    ("n", "params"), [(20, {"span": 0.1, "degree": 2}), (2, {"span": 0.1}), (2, {}), (1, {})]
)
def test_tiny_span_or_sample(n, params, noise):
    model = LocalRegressor(**params, noise=noise).fit(x[:n, None], wave[:n] + 2)
    assert_near(model.predict(x[:n, None]), wave[:n] + 2, 1e-12)
    lower, upper = model.predict_interval(x[:n, None]).T
    assert (lower < upper).all()


def test_new_points_may_be_integer_unsorted_and_outside():
    at = np.array([7, 2, 30])
    assert_near(lowess(line, x, xvals=at), [15, 5, 61], 1e-9)
    assert_near(fitted(x, line, at=at), [15, 5, 61], 1e-9)


@pytest.mark.parametrize("columns", [1, 2])
def test_gaussian_window_far_from_all_data(columns):
    X, far = np.column_stack([x] * columns), np.full((1, columns), 1e4)
    assert fitted(X, line, at=far, window="gaussian", bandwidth=0.1, degree=0) == pytest.approx(39)


@pytest.mark.parametrize("y", [line, np.full(20, 4.0)])
def test_robust_fit_with_no_residuals(y):
    assert_near(fitted(x, y, span=0.5, degree=1, robust_iter=3), y, 1e-10)
    assert_near(fitted(x, y, robust_iter=3), y, 1e-10)
    assert_near(lowess(y, x)[:, 1], y, 1e-10)


def test_robust_fit_ignores_an_outlier_that_spoils_its_window():
    x = np.arange(40.0)
    y = np.where(x == 20, 1000, 2 * x + 1)
    assert_near(fitted(x, y, span=0.3, degree=1, robust_iter=3), 2 * x + 1, 1e-8)
    assert_near(fitted(x, y, robust_iter=3), 2 * x + 1, 1e-8)
    assert_near(lowess(y, x, 0.3)[:, 1], 2 * x + 1, 1e-8)


@pytest.mark.parametrize("span", [0.2, 0.3, 2 / 3, None])
def test_robust_fit_to_a_step_is_symmetric(span):
    step = 1.0 * (x >= 10)
    fit = fitted(x, step, span=span, degree=1, robust_iter=3)
    assert_near(fit + fit[::-1], 1, 1e-8)
    fit = lowess(step, x, span or 0.5)[:, 1]
    assert_near(fit + fit[::-1], 1, 1e-8)


@pytest.mark.parametrize("params", [{}, {"span": "cv"}, {"bandwidth": "cv"}])
def test_automatic_choice_on_noise_is_positive_and_finite(params):
    model = LocalRegressor(**params).fit(x[:, None], np.random.default_rng(0).normal(size=20))
    assert 0 < (model.span_ or model.bandwidth_) < np.inf


@pytest.mark.parametrize("noise", ["auto", "constant"])
def test_standard_errors_of_many_rows_need_no_square_array(noise):
    X = np.linspace(0, 1, 50_000)[:, None]
    model = LocalRegressor(span=0.3, degree=2, noise=noise)
    model.fit(X[::500], X[::500, 0] ** 3).predict(X[:2], return_std=True)  # Compiles.
    tracemalloc.start()
    std = model.fit(X, np.sin(999 * X[:, 0])).predict(X, return_std=True)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (std > 0).all()
    assert peak < 100e6


@pytest.mark.parametrize(
    ("params", "message"),
    [({"span": 0.5, "bandwidth": 1}, "not both"), ({"span": 0}, "span"), ({"degree": 4}, "degree")],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        fitted(x, line, **params)


def test_constant_noise_takes_a_new_reading_to_have_weight_one():
    x = np.linspace(0, 5, 200)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 200)
    model = LocalRegressor(span=0.3, noise="constant")
    light, heavy = (np.diff(model.fit(x, y, [w] * 200).predict_interval(x)) for w in (1, 1e4))
    assert 90 < np.median(heavy / light) < 100
