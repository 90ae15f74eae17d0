"""The small numerics, against their definitions."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from support import assert_near

from nearfit._stats.curves import Curve, Surface
from nearfit._stats.quantiles import median, quantile
from nearfit._stats.ridge import PENALTIES, RidgePath
from nearfit._stats.rows import Training
from nearfit._stats.splines import Splines
from nearfit._stats.warping import Warp, evening_warp


def ridge(Z, y, weights, penalty):
    design = np.c_[np.ones(len(Z)), Z]
    prior = penalty * np.diag(np.r_[0, np.ones(Z.shape[1])])
    return np.linalg.solve(design.T @ (design * weights[:, None]) + prior, (weights * y) @ design)


@pytest.mark.parametrize("p", [4, 40])
@pytest.mark.parametrize("level", [14, 20])
def test_the_ridge_path_and_its_leave_one_out_equal_refitting(p, level):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, p)) * 10.0 ** rng.uniform(-3, 3, p)
    y = rng.normal(size=25)
    weights = rng.uniform(0.5, 2, 25)
    weights /= weights.mean()
    used = np.arange(p) != 1
    centered = X - weights @ X / 25
    Z = (centered / np.sqrt(weights @ centered**2 / 25))[:, used]
    path = RidgePath(Training(X, y, weights), used)
    penalty = 25 * PENALTIES[level]
    expected = np.c_[np.ones(25), Z] @ ridge(Z, y, weights, penalty)
    assert_near(path.fit(level).predict(X), expected, 1e-9)
    assert_near(path.predictions(X)[level], expected, 1e-9)
    left_out = [ridge(Z, y, weights * (np.arange(25) != i), penalty) for i in range(25)]
    residuals = y - np.sum(np.c_[np.ones(25), Z] * left_out, axis=1)
    assert_near(path.leave_one_out(np.arange(25))[level], residuals, 1e-7)


def test_a_warped_polynomial_has_the_taylor_series_of_its_composition():
    warp = Warp(2.0, 0.5)
    x = np.array([-3.0, 1.5, 2.5, 40.0])
    coefficients = np.tile([1.0, -2.0, 0.5, 3.0], (4, 1))
    step = 1e-3
    exact = np.polynomial.polynomial.polyval(warp(x + step) - warp(x), coefficients[0])
    assert_near(warp.composed(x, coefficients) @ step ** np.arange(4), exact, 1e-11)
    assert_near(warp.inverse(warp(x)), x, 1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_doses_by_tens_are_spread_evenly_and_even_ones_are_left(sign):
    doses = sign * 10.0 ** np.arange(-3, 5)
    warp, _ = evening_warp(doses)
    steps = np.abs(np.diff(warp(doses)))
    assert steps.max() < 1.3 * steps.min()
    assert evening_warp(np.arange(8.0)) is None


def test_splines_side_by_side_equal_interpolation():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 2, (300, 3))
    knots = [np.sort(rng.normal(size=size)) for size in (1, 2, 7, 16)]
    X[:16, 0] = knots[3]
    curves = [Curve(j % 3, k, rng.normal(size=k.size)) for j, k in enumerate(knots)]
    surface = Surface(2, 0, knots[2], knots[3], rng.normal(size=(7, 16)))
    Splines([*curves, surface], [0, 1, 2, 2, 3]).add(X, found := np.zeros((300, 4)))
    inside = X[:, 2].clip(*knots[2][[0, -1]]), X[:, 0].clip(*knots[3][[0, -1]])
    bilinear = RegularGridInterpolator(knots[2:], surface.heights)(inside)
    assert_near(found.T, [curves[0](X), curves[1](X), curves[2](X) + curves[3](X), bilinear], 1e-12)


@pytest.mark.parametrize("n", [1, 2, 7, 40])
def test_order_statistics_equal_numpys(n):
    values = np.random.default_rng(n).normal(size=n).round(1)
    shares = [0, 0.05, 0.5, 0.99, 1]
    assert_near(quantile(values, shares), np.quantile(values, shares), 1e-14)
    assert median(values) == np.median(values)
