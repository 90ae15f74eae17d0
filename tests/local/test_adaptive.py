import numpy as np
import oracles
import pytest
from support import assert_near, hills, rms

from benchmarks.signals import NAMES, PLACES, curve, serial_noise
from nearfit import LocalRegressor
from nearfit.local.tuning.adaptive import _forward_backward
from nearfit.local.tuning.jumps import find_jumps


def error(sample, **params):
    X, y, truth = sample
    return rms(LocalRegressor(**params).fit(X, y).predict(X) - truth)


@pytest.mark.parametrize("name", NAMES)
def test_the_default_beats_or_matches_one_span(name):
    samples = [curve(name, seed) for seed in range(30, 34)]
    ours, single = (np.mean([error(s, span=span) for s in samples]) for span in (None, "cv"))
    assert ours < (1.15 if name == "sine" else 0.75) * single


@pytest.mark.parametrize("window", oracles.WINDOWS)
def test_the_span_narrows_where_the_curve_is_busy(window):
    busy, calm = (
        LocalRegressor(window=window).fit(*curve("doppler", 0)[:2]).span_at([[0.05], [0.8]])
    )
    assert calm > 8 * busy


def test_no_window_crosses_a_jump():
    X, y, _ = curve("blocks", 0)
    model = LocalRegressor().fit(X, y)
    assert_near(model.jumps_, PLACES, 0.003)
    for member in model.fits_[0].predictor.members:
        own = member.regression
        for query in model.jumps_[3] + np.array([-1e-4, 1e-4]):
            side = np.searchsorted(own.jumps, X[:, 0]) == np.searchsorted(own.jumps, query)
            radius = own.radii(np.array([[query]]))[0]
            expected = oracles.local_operator(X, query, 1.0 * side, own.degree, bandwidth=radius)
            assert_near(member.polynomials(np.array([[query]]), own.degree)[0], expected @ y, 1e-6)
    descent = LocalRegressor(solver="gradient").fit(X, y)
    assert_near(descent.predict(X[::-100]), model.predict(X[::-100]), 1e-8)


@pytest.mark.parametrize(
    "shape",
    [
        np.zeros_like,
        lambda x: 3 * np.sin(90 * x),
        lambda x: 20 * abs(x - 0.4),
        lambda x: np.tanh(50 * x - 25),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.2])
def test_continuous_curves_have_no_jumps(shape, noise):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = np.sort(rng.uniform(0, 1, 2000))
        assert find_jumps(x, shape(x) + noise * rng.normal(size=2000), np.ones(2000)).size == 0


def test_the_choice_adds_no_wobble():
    X, y, _ = curve("sine", 1)
    slopes = LocalRegressor().fit(X, y).predict(np.linspace(0, 1, 3000)[:, None])
    assert np.count_nonzero(np.diff(np.sign(np.diff(slopes)))) == 2


def test_serial_correlation_is_found_and_not_traced():
    samples = [serial_noise(seed) for seed in range(6)]
    assert_near([LocalRegressor().fit(X, y).correlation_ for X, y, _ in samples], 0.7, 0.1)
    assert np.mean([error(s) for s in samples]) < 0.4 * np.mean(
        [error(s, span="cv") for s in samples]
    )
    assert LocalRegressor().fit(*curve("doppler", 0)[:2]).correlation_ == 0


def test_copied_rows_are_not_interpolated():
    X, y, truth = curve("sine", 0, 300)
    assert error((np.tile(X, (3, 1)), np.tile(y, 3), np.tile(truth, 3))) < 1.3 * error(
        (X, y, truth)
    )


def test_irrelevant_columns_do_little_harm():
    X, y, truth = hills(800, 6)
    model = LocalRegressor().fit(X, y)
    assert model.scale_[2:].max() < 0.4 * model.scale_[0]
    assert rms(model.predict(X) - truth) < 1.25 * error((X[:, :2], y, truth))
    assert not model.gradient(X[:5])[:, model.scale_ == 0].any()


def test_the_span_varies_over_a_surface():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 2))
    y = 3 * np.exp(-60 * ((X - 0.5) ** 2).sum(axis=1)) + rng.normal(0, 0.1, 4000)
    peak, plain = LocalRegressor().fit(X, y).span_at([[0.5, 0.5], [-0.5, -0.5]])
    assert plain > 3 * peak


def test_forward_backward_equals_summing_over_all_paths():
    rng = np.random.default_rng(0)
    likelihood, leaving = rng.random((4, 3)), rng.random((4, 3))
    moves = np.array([[0, 0.4, 0.1], [0.4, 0, 0.4], [0.1, 0.4, 0]])
    steps = [np.diag(1 - row * moves.sum(axis=1)) + row[:, None] * moves for row in leaving[:3]]
    paths = np.einsum("a,b,c,d,ab,bc,cd->abcd", *likelihood, *steps) / 3
    result = np.empty((4, 3))
    evidence = _forward_backward(likelihood, leaving, moves, np.empty((3, 3)), result)
    assert evidence == pytest.approx(np.log(paths.sum()))
    assert_near(result, [np.einsum(f"abcd->{i}", paths) / paths.sum() for i in "abcd"], 1e-14)


@pytest.mark.parametrize("window", ["tricube", "uniform"])
def test_a_few_settings_of_x_give_their_means_and_no_staircase(window):
    x = np.repeat(np.arange(9.0), 40)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.01, x.size)
    model, between = LocalRegressor(window=window).fit(x[:, None], y), np.linspace(0, 8, 200)
    assert_near(model.predict(x[:, None]), np.sin(x), 0.01)
    assert_near(
        model.predict(between[:, None]), np.sin(between), 0.2 if window == "uniform" else 0.1
    )


def test_the_band_does_not_trace_correlated_noise():
    X = np.arange(600.0)[:, None]
    y = np.cumsum(np.random.default_rng(1).normal(size=600))
    widths = np.diff(LocalRegressor().fit(X, y).predict_interval(X))
    assert widths.max() < 2 * widths.min()


@pytest.mark.parametrize("period", [7, 12])
@pytest.mark.parametrize("noise", [0.1, 0.3])
def test_a_quick_cycle_is_not_taken_for_correlated_noise(period, noise):
    X = np.arange(480.0)[:, None]
    truth = np.sin(2 * np.pi * X[:, 0] / period)
    model = LocalRegressor().fit(X, truth + np.random.default_rng(0).normal(0, noise, 480))
    assert rms(model.predict(X) - truth) < 1.5 * noise


@pytest.mark.parametrize("seed", range(4))
def test_filtered_noise_does_not_hide_the_curve(seed):
    X, white = np.arange(300.0)[:, None], np.random.default_rng(seed).normal(0, 0.3, 304)
    truth = np.sin(4 * np.pi * X[:, 0] / 300)
    model = LocalRegressor().fit(X, truth + np.convolve(white, np.ones(5) / 5**0.5, "valid"))
    assert rms(model.predict(X) - truth) < 0.2


def test_forward_selection_finds_the_few_columns_that_matter_among_many():
    X, y, truth = hills(500, 40)
    X[:, 2:20] += 3 * X[:, :1]  # Each alone says more about y than column 1 does.
    model = LocalRegressor().fit(X, y)
    assert set(np.argsort(-model.scale_ * X.std(axis=0))[:2]) == {0, 1}
    assert rms(model.predict(X) - truth) < 0.1


@pytest.mark.parametrize(("strong", "size"), [(20, 1.0), (40, 0.1)])
def test_many_columns_are_kept_if_they_matter_and_no_more(strong, size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 40))
    y = size * X[:, :strong].sum(axis=1) + 0.2 * rng.normal(size=300)
    used = LocalRegressor().fit(X, y).scale_ > 0
    assert used[:strong].all()
    assert used[strong:].sum() <= 2


@pytest.mark.parametrize("design", ["plain", "ties", "jump", "groups"])
def test_levels_scored_together_equal_levels_scored_in_turn(design, monkeypatch):
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(70)).round(1 if design == "ties" else 9)
    y = np.sin(6 * x) + 5 * (design == "jump") * (x > 0.5) + rng.normal(0, 0.1, 70)

    def fitted():
        groups = np.arange(70) % 7 if design == "groups" else None
        return LocalRegressor().fit(x[:, None], y, groups=groups).predict(x[:, None])

    together = fitted()
    monkeypatch.setattr("nearfit.local.tuning.adaptive.MIN_SWEPT", 0)
    assert_near(together, fitted(), 1e-9)
