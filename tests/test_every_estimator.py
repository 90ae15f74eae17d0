"""What holds for every estimator: scikit-learn's conventions, and awkward inputs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_near, rms

from nearfit import LSSVR, SVR, LocalRegressor, NuSVR, ParNuSVR, PiecewiseSVR

ESTIMATORS = [LocalRegressor, SVR, NuSVR, LSSVR, ParNuSVR, PiecewiseSVR]
x = np.arange(20.0)
X, wave = x[:, None], np.sin(x)


@pytest.fixture(params=ESTIMATORS)
def kind(request):
    return request.param


def assert_same(kind, actual, expected):
    assert_near(actual, expected, 1e-6 if kind is LocalRegressor else 3e-3)


def fitted(kind, X, y, weights=None):
    return kind().fit(X, y, weights).predict(X)


def expected_failures(estimator):
    if not isinstance(estimator, LocalRegressor):
        return {}
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    return dict.fromkeys(names, "weights are precisions, not repeats")


@parametrize_with_checks([kind() for kind in ESTIMATORS], expected_failed_checks=expected_failures)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("bad", "name"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_bad_value_is_named_by_column_and_row(kind, bad, name):
    spoiled = np.where(x >= 3, bad, wave)
    with pytest.raises(ValueError, match="X has inf in column 1, row 3"):
        kind().fit(np.c_[x, np.where(x >= 3, np.inf, wave)], wave)
    with pytest.raises(ValueError, match=f"y has {name} in row 3"):
        kind().fit(X, spoiled)


def test_zero_weight_means_absent(kind):
    both = np.c_[x, np.cos(x)]
    weighted = kind().fit(both, np.where(x == 19, 1e9, wave), 1.0 * (x != 19))
    dropped = kind().fit(both[:19], wave[:19])
    assert_near(
        weighted.predict(both, return_std=True), dropped.predict(both, return_std=True), 1e-9
    )


@pytest.mark.parametrize("kind", ESTIMATORS[1:])
def test_whole_weights_equal_repeated_rows(kind):
    counts = 1 + np.arange(20) % 3
    repeated = kind().fit(np.repeat(X, counts, axis=0), np.repeat(wave, counts))
    assert_near(fitted(kind, X, wave, counts), repeated.predict(X), 1e-12)


def test_constant_y(kind):
    model = kind().fit(X, np.full(20, 4.0))
    assert_near(model.predict(X + 0.5), 4, 1e-9)
    assert_near(model.predict_interval(X + 0.5), 4, 1e-6)


@pytest.mark.parametrize("n", [1, 2, 3, 6, 11])
@pytest.mark.parametrize("p", [1, 3])
def test_tiny_samples(kind, n, p):
    table = np.sin(np.outer(x, np.arange(1, p + 1)))
    model = kind().fit(table[:n], x[:n])
    assert np.isfinite(model.predict(table)).all()
    assert not np.isnan(model.predict_interval(table)).any()


def test_constant_duplicate_and_binary_columns(kind):
    rng = np.random.default_rng(0)
    u, flag = rng.uniform(0, 6, 400), rng.integers(0, 2, 400)
    table, truth = np.c_[u, u, np.full(400, 0.1), flag], np.sin(u) + 2 * flag
    model = kind().fit(table[:300], truth[:300] + 0.1 * rng.normal(size=300))
    assert rms(model.predict(table[300:]) - truth[300:]) < 0.07


@pytest.mark.parametrize(("weights", "message"), [(x - 1, "negative"), (0 * x, "No usable row")])
def test_bad_weights(kind, weights, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X, wave, weights)


def test_no_rows(kind):
    with pytest.raises(ValueError, match="No usable row"):
        kind().fit(np.empty((0, 1)), np.empty(0))


def test_a_failed_fit_keeps_the_last_one(kind):
    model = kind().fit(X, wave)
    before = model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.c_[x, x], np.full(20, np.nan))
    assert_near(model.predict(X), before, 0)


@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 1), (0, 1e-12), (0, 1e12)])
def test_units_do_not_matter(kind, shift, unit):
    expected = fitted(kind, X, wave)
    assert np.std(expected) > 0.5
    assert_same(kind, fitted(kind, X * unit + shift, wave), expected)
    assert_same(kind, (fitted(kind, X, wave * unit + shift) - shift) / unit, expected)


def test_columns_in_unlike_units(kind):
    both = np.c_[x, np.cos(x)]
    assert_same(kind, fitted(kind, both * [1e12, 1e-12], wave), fitted(kind, both, wave))


def test_row_order_does_not_matter(kind):
    order = np.arange(20) * 7 % 20
    assert_near(fitted(kind, (X // 3)[order], wave[order]), fitted(kind, X // 3, wave)[order], 1e-9)


def test_dates_count_as_days_in_any_unit(kind):
    days = np.datetime64("2031-03-01") + np.arange(20)[:, None]
    expected = fitted(kind, X, wave)
    assert_same(kind, kind().fit(days, wave).predict(days.astype("M8[ns]")), expected)
    frame = pd.DataFrame({"when": days.ravel().astype("M8[s]")})
    zoned = frame.assign(when=frame.when.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+5"))
    assert_same(kind, kind().fit(frame, wave).predict(zoned), expected)
    assert frame.when.dtype.kind == "M"


@pytest.mark.parametrize(
    "table",
    [
        np.broadcast_to(X, (20, 1)),
        np.repeat(X, 2, axis=0)[::2],
        np.asfortranarray(np.c_[x, wave]),
        X.astype("f4"),
        (12 * X).astype("u1"),
        pd.DataFrame(X, dtype="Int64", index=np.arange(20)[::-1]),
    ],
    ids=["read-only", "strided", "fortran", "float32", "uint8", "pandas"],
)
def test_any_layout_gives_the_float64_answer_and_stays_unchanged(kind, table):
    y, weights = pd.Series(wave, index=np.arange(20)[::-1]), np.broadcast_to(1 + x % 2, (20,))
    values = np.array(table, dtype=float, order="C")
    assert_near(fitted(kind, table, y, weights), fitted(kind, values, wave, 1 + x % 2), 0)
    assert_near(np.array(table, dtype=float), values, 0)
    assert y.index[0] == 19


def test_the_model_does_not_share_memory_with_its_input(kind):
    mine, y = X.copy(), wave.copy()
    model = kind().fit(mine, y)
    mine[:], y[:] = 0, 0
    assert_near(model.predict_interval(X), kind().fit(X, wave).predict_interval(X), 0)


def test_several_targets_are_separate_fits(kind):
    Y = np.c_[wave, 100 * x**2]
    model = kind().fit(X, Y)
    assert model.predict_interval(X).shape == (20, 2, 2)
    assert model.p_values(X, Y).shape == (20, 2)
    assert_near(model.predict(X), np.column_stack([fitted(kind, X, y) for y in Y.T]), 0)


@pytest.mark.parametrize("p", [1, 3])
def test_threads_do_not_change_the_result(kind, p):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (1500, p))
    y = np.sin(9 * X[:, 0] ** 2) + 0.2 * rng.normal(size=1500)
    one, two = (kind(n_jobs=n_jobs).fit(X, y).predict_interval(X) for n_jobs in (1, 2))
    assert_near(one, two, 0)
