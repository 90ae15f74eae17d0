"""The monitor's parts, against slow and obvious versions."""

import numpy as np
import pytest
from support import assert_near

from nearfit.monitor.agreement import Agreement, fit_agreement
from nearfit.monitor.drift import DriftTest, Readings
from nearfit.monitor.events import EventLog
from nearfit.monitor.findings import TARGET, alarms_at
from nearfit.monitor.relations import fit_relation
from nearfit.monitor.resolution import EXACT, learn_resolution


@pytest.mark.parametrize("seed", range(4))
def test_expectations_are_regressions_on_the_tags_that_are_there(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(6, 9))
    covariance = root @ root.T
    z = np.where(rng.random((30, 6)) < 0.3, np.nan, rng.normal(size=(30, 6)))
    slack = rng.random((30, 6)) * (rng.random((30, 6)) < 0.5)
    found = Agreement(*np.ones((3, 6)), np.linalg.inv(covariance)).expected(z, slack)
    for i, j in np.ndindex(z.shape):
        others = np.flatnonzero(~np.isnan(z[i]) & (np.arange(6) != j))
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        assert_near(found.means[i, j], slopes @ z[i, others], 1e-9)
        if not np.isnan(z[i, j]):
            variance = covariance[j, j] - slopes @ covariance[others, j]
            assert_near(found.variances[i, j], variance, 1e-9)
            assert_near(found.slack[i, j], np.abs(slopes) @ slack[i, others], 1e-9)


def test_gaps_in_training_do_not_blur_a_relation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1)) + rng.normal(0, 0.05, (3000, 4))
    gappy = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    whole, holed = (fit_agreement(rows).precision.diagonal() ** -0.5 for rows in (X, gappy))
    assert (holed < 1.15 * whole).all()


def test_a_relation_is_weighted_least_squares_at_its_knots():
    rng = np.random.default_rng(0)
    z, linear = rng.normal(size=(2, 500, 3))
    z[:, 0] = np.sin(2 * z[:, 1]) * z[:, 2] + rng.normal(0, 0.1, 500)
    fit = fit_relation(z, linear, np.arange(3), 5)
    for k, knot in enumerate(fit.knots):
        root = np.sqrt(np.interp(z[:, 1], fit.knots, np.eye(5)[k]))
        design = np.column_stack([np.ones(500), z[:, 1] - knot, z[:, 2], linear[:, 0]])
        slopes = np.linalg.lstsq(design * root[:, None], z[:, 0] * root)[0]
        predicted = fit.predict(np.array([[0, knot, 0.5]]), np.full((1, 3), 0.3))
        assert_near(predicted, [slopes @ [1, 0, 0.5, 0.3]], 2e-3)


def test_a_value_is_as_round_as_its_row_or_as_itself():
    X = np.random.default_rng(0).normal(0, [10, 0.01, 1], (99, 3))
    resolution = learn_resolution(X, np.ones(3, bool), np.zeros(3, bool))
    rows = np.array([[12.0, 0.1, np.pi], [12.3, 0.1, 3.0], [0, 0, 0], [np.nan, 0.125, np.nan]])
    expected = [[0, 2, EXACT], [1, 1, 0], [EXACT] * 3, [EXACT, 3, EXACT]]
    assert resolution.decimals(rows).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_events_are_runs_of_one_cause_in_any_blocks(seed):
    rng = np.random.default_rng(seed)
    flags = rng.random((400, 3)) < 0.06
    is_read = flags[:, 2] | (rng.random(400) < 0.5)
    log = EventLog()
    for rows in np.split(np.arange(400), np.unique(rng.integers(1, 400, 9))):
        at, causes = np.nonzero(flags[rows])
        alarms = alarms_at(at, cause=np.where(causes == 2, TARGET, causes), kind=0, size=2.0)
        log = log.extended(alarms, 1.0 * rows, rows >= 0, is_read[rows], 200)
    expected = []
    for cause, tests in (0, np.arange(400)), (1, np.arange(400)), (TARGET, np.cumsum(is_read)):
        at = np.flatnonzero(flags[:, cause])
        runs = np.split(at, 1 + np.flatnonzero(np.diff(tests[at]) > 12))
        expected += [(cause, run[0], run[-1], run.size) for run in runs]
    found = [(e["cause"], e["start"], e["end"], e["rows"].sum()) for e in log.events]
    assert sorted(found) == sorted(expected)


def test_a_gross_drift_is_found_beside_lasting_errors_but_one_outlier_is_not():
    test = DriftTest(np.full((5, 4), 0.7))  # An average of 3 sds is no alarm.

    def alarms(scores):
        places = np.arange(scores.size, dtype=float)
        rows = Readings(scores, places, places, 0 * places)
        return test.judge(rows, 64, test.start()).alarms["row"]

    assert alarms(np.full(40, 6.0))[0] < 20
    assert not alarms(np.r_[30.0, np.zeros(39)]).size
