"""LocalRegressor equals R's exact loess and lowess, as recorded in r/answers.json.

The tests need no R. To record again, with R and its package jsonlite, from the repository's root:

    python tests/local/r/make_inputs.py
    Rscript tests/local/r/record.R
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import SHARED, assert_near, needs_shared

from nearfit import LocalRegressor

FOLDER = Path(__file__).with_name("r")
INPUTS = json.loads((FOLDER / "inputs.json").read_text())
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
TOLERANCE = 1e-8  # Of sd(y).


def arrays(name):
    return {key: np.array(values) for key, values in INPUTS[name].items()}


def loess_id(case):
    options = [option for option in ("weighted", "normalize") if case[option]]
    return "-".join(["{data}-span{span}-degree{degree}-{family}".format_map(case), *options])


@pytest.mark.parametrize("case", ANSWERS["loess"], ids=loess_id)
def test_loess(case):
    data = arrays(case["data"])
    new = data["x_new"]
    tolerance = TOLERANCE * data["y"].std(ddof=1)
    model = LocalRegressor(
        span=case["span"],
        degree=case["degree"],
        robust_iter=3 if case["family"] == "symmetric" else 0,
        normalize=case["normalize"],
        noise="constant",
    ).fit(data["x"], data["y"], data["weights"] if case["weighted"] else None)
    value, std = model.predict(new, return_std=True)
    assert_near(model.predict(data["x"]), case["fitted"], tolerance)
    assert_near(value, case["predicted"], tolerance)
    assert_near(std, case["se_fit"], tolerance)

    # The intervals show the degrees of freedom and the residual scale.
    t = stats.t.ppf(0.95, case["df"])
    assert_near(model.predict_interval(new, 0.9, "confidence")[:, 1], value + t * std, tolerance)
    lower = value - t * np.hypot(std, case["residual_scale"])
    assert_near(model.predict_interval(new, 0.9)[:, 0], lower, tolerance)


@pytest.mark.parametrize("case", ANSWERS["lowess"], ids="{data}-f{f:.3g}-iter{iter}".format_map)
def test_r_lowess_is_a_robust_local_line(case):
    data = arrays(case["data"])
    X = data["x"]
    y = data["y"]
    rows = min(int(len(y) * case["f"] + 1e-7), len(y))
    model = LocalRegressor(span=rows / len(y), degree=1, robust_iter=case["iter"])
    assert_near(model.fit(X, y).predict(X), case["fitted"], TOLERANCE * y.std(ddof=1))


@needs_shared
def test_nist_example():
    data = json.loads((SHARED / "reference" / "nist_published.json").read_text())
    X = np.array(data["x"])[:, None]
    fitted = LocalRegressor(span=1 / 3, degree=1).fit(X, data["y"]).predict(X)
    assert_near(fitted, data["fitted"], 1e-4)
