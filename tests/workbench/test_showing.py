"""What `fit` shows: its progress, its scores and its picture."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
from support import column_record, hills, rms

import nearfit


def table():
    X, y, _ = hills(120)
    return pd.DataFrame(X, columns=list("abc")).assign(y=y)


@pytest.mark.parametrize("rows", [table, lambda: column_record(200)])
def test_progress_rises_to_the_end_and_is_not_kept(rows, capsys):
    model = nearfit.fit(rows(), verbose=True)
    shares = [int(n) for n in re.findall(r"PiecewiseSVR: (\d+)%", capsys.readouterr().err)]
    assert (shares == sorted(shares), len(shares) > 3, shares[-1]) == (True, True, 100)
    assert not getattr(model.groups[0].estimator, "verbose", False)


def test_by_default_only_long_work_in_a_notebook_is_logged(capsys, monkeypatch):
    def logs(**options):
        nearfit.fit(table(), model="linear", **options)
        return "%" in capsys.readouterr().err

    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr("nearfit.workbench.fitting._PATIENCE", 1e9)
    assert not logs()
    monkeypatch.setattr("nearfit.workbench.fitting._PATIENCE", 0)
    assert (logs(), logs(verbose=False)) == (True, False)
    monkeypatch.delitem(sys.modules, "ipykernel")
    assert not logs()


def test_a_model_prints_its_scores_and_draws_its_effects():
    model = nearfit.fit(table())
    own, linear = model.scores.rmse
    assert f"RMSE {own:.4g}, against {linear:.4g} for linear regression" in repr(model)
    assert [ax.get_xlabel() for ax in model.plot().axes[1:3]] == ["a", "b"]
    monitor = nearfit.fit(table(), y="none")
    assert "RMSE" not in repr(monitor)
    with pytest.raises(ValueError, match="no target"):
        monitor.plot()


def test_a_records_picture_has_its_held_out_predictions():
    model = nearfit.fit(column_record(400), model="linear")
    predicted, actual = model.plot().axes[0].collections[0].get_offsets().T
    assert rms(predicted - actual) == pytest.approx(model.scores.rmse["linear"])


def test_a_record_with_nothing_held_out_draws_its_fitted_values():
    model = nearfit.fit(column_record(8), time="time", model="linear")
    assert len(model.plot().axes[0].collections[0].get_offsets().compressed()) == 16


def test_effects_that_cancel_say_so():
    rng = np.random.default_rng(0)
    inlet, rise, other, noise = rng.normal(size=(4, 300))
    frame = pd.DataFrame({"inlet": 9 * inlet, "outlet": 9 * inlet + rise, "other": other})
    axes = nearfit.fit(frame.assign(y=rise + noise / 9), model="linear").plot().axes
    assert {"inlet\nmostly offset by outlet", "other"} < {ax.get_xlabel() for ax in axes}
