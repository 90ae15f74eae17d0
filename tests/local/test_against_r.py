import json

import numpy as np
import pytest
from scipy import stats
from support import SHARED, assert_near, needs_shared

from nearfit import LocalRegressor

pytestmark = needs_shared


def read(name):
    return json.loads((SHARED / "reference" / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["cars", "mcycle", "ethanol_1d", "ethanol_2d"])
def test_loess(name):
    data = read(name)
    X, y, new = (np.array(data[key], dtype=float) for key in ("x", "y", "x_new"))
    cases = [
        case
        for case in data["cases"]
        if case["method"] == "loess"
        and not case["warnings"]
        and case["params"]["weights"] != "with_zeros"
    ]
    assert len(cases) > 30
    tolerance = 1e-8 * y.std(ddof=1)
    for case in cases:
        params = case["params"]
        model = LocalRegressor(
            span=params["span"],
            degree=params["degree"],
            robust_iter=3 * (params["family"] == "symmetric"),
            normalize=params["normalize"],
            noise="constant",
        ).fit(X, y, data["weights"].get(params["weights"]))
        value, std = model.predict(new, return_std=True)
        assert_near(model.predict(X), case["fitted"], tolerance)
        assert_near(value, case["predict"], tolerance)
        assert_near(std, case["se_fit"], tolerance)
        t = stats.t.ppf(0.95, case["df"])
        assert_near(
            model.predict_interval(new, 0.9, "confidence")[:, 1], value + t * std, tolerance
        )
        lower = value - t * np.hypot(std, case["s"])
        assert_near(model.predict_interval(new, 0.9)[:, 0], lower, tolerance)


@pytest.mark.parametrize("name", ["cars", "mcycle", "ethanol_1d"])
def test_r_lowess_is_a_robust_local_line(name):
    data = read(name)
    X, y = np.array(data["x"], dtype=float), np.array(data["y"], dtype=float)
    cases = [case for case in data["cases"] if case["method"] == "lowess"]
    assert cases
    for case in cases:
        rows = min(int(len(y) * case["params"]["f"] + 1e-7), len(y))
        model = LocalRegressor(span=rows / len(y), degree=1, robust_iter=case["params"]["iter"])
        assert_near(model.fit(X, y).predict(X), case["fitted"], 1e-8 * y.std(ddof=1))


def test_nist_example():
    data = read("nist_published")
    X = np.array(data["x"])[:, None]
    fitted = LocalRegressor(span=1 / 3, degree=1).fit(X, data["y"]).predict(X)
    assert_near(fitted, data["fitted"], 1e-4)
