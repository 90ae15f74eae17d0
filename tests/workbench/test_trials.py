"""How `fit` checks its intervals on small tables, without a search for each fold of each fold."""

import numpy as np
import pandas as pd
import pytest
from support import assert_near, hills

import nearfit
from nearfit.models.fit import with_held_out
from nearfit.piecewise import stages


@pytest.fixture
def searches(monkeypatch):
    sizes, propose = [], stages.propose_views
    monkeypatch.setattr(
        stages, "propose_views", lambda rows, o: sizes.append(len(rows)) or propose(rows, o)
    )
    return sizes


def table(n, seed=0):
    X, y, _ = hills(n)
    y = y + np.random.default_rng(seed).normal(0, 0.5, n)
    return pd.DataFrame(X, columns=list("abc")).assign(y=y)


def test_five_folds_calibrate_each_other(searches):
    coverage = [
        nearfit.fit(table(50, seed), level=0.8).scores.coverage.iloc[0] for seed in range(6)
    ]
    assert searches == 6 * [40, 40, 40, 40, 40, 50]
    assert np.mean(coverage) == pytest.approx(0.8, abs=0.07)


def test_held_out_predictions_follow_their_rows_through_merging():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (60, 2)), rng.integers(0, 3, 60)
    weights = np.r_[0, np.ones(59)]
    fit = nearfit.PiecewiseSVR().fit(X, y, weights).fits_[0]
    rows = with_held_out(fit, X.sum(axis=1) + 10.0 * y).tuned.prepared.rows
    assert_near(rows.held_out, rows.X.sum(axis=1) + 10 * rows.y, 0)
    assert with_held_out(fit, np.r_[np.ones(59), np.nan]) is fit


def test_many_small_parts_are_all_scored_and_some_calibrated(searches):
    model = nearfit.fit(table(1000).assign(part=np.arange(1000) % 40), y="y", by="part")
    answers = model.validation.evidence.answers
    assert (answers.answered.sum(), len(searches)) == (400, 40 + 2 * (40 + 5 * 20))
    assert 160 < np.isfinite(answers.lower).sum() < 240
    assert model.scores.coverage.iloc[0] > 0.85


def test_gross_errors_get_p_values_in_any_part():
    frame = table(1000).assign(part=np.arange(1000) % 40)
    frame.loc[::83, "y"] += 60
    evidence = nearfit.fit(frame, y="y", by="part", model="linear").validation.evidence
    p_values = evidence.answers.p_values[evidence.rows % 83 == 0]
    assert (p_values.size > 3, np.isnan(p_values).any()) == (True, False)


def test_parts_without_a_held_out_row_are_not_sampled():
    frame = table(700).assign(part=np.minimum(np.arange(700), 640))
    assert nearfit.fit(frame, y="y", by="part", model="linear").scores.coverage.iloc[0] > 0.8
