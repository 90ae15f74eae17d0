"""Each part of the learned metric earns its place."""

import numpy as np
from support import rms

from nearfit._stats.rows import Training
from nearfit.svr.kernels import MATERN32, Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.tuning.metric import learn_metric
from nearfit.svr.tuning.scales import Effort


def held_out_error(X, y):
    kernel, ones = Kernel(MATERN32), np.ones(y.size)
    metric, found = learn_metric(
        Training(X, (y - y.mean()) / y.std(), ones), kernel, Effort(300, 2, 16)
    )
    points = metric.locate(X)
    return rms(solve_directly(kernel.matrix(points, points), y, found.ridge * ones).held_out())


def test_mixing_finds_a_contrast_of_features():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300, 4))
    assert held_out_error(X, np.sin(2 * X @ [1, -1, 1, -1]) + rng.normal(0, 0.05, 300)) < 0.12


def test_input_warping_finds_a_log_scale():
    rng = np.random.default_rng(0)
    logs = rng.uniform(0, 6, (300, 2))
    y = np.sin(1.5 * logs[:, 0]) * np.cos(logs[:, 1]) + rng.normal(0, 0.05, 300)
    assert held_out_error(np.exp(logs), y) < 0.09
