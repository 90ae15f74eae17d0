"""What `fit` shows: its progress, its scores and its picture."""

import re
import sys

import pandas as pd
import pytest
from support import column_record, hills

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
