"""nearfit.fit on real records: learn from the early rows, and predict the later ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearfit
from benchmarks import common
from benchmarks.common import geometric_mean, rmse, show

TRAINING_SHARE = 0.7
RATIOS = {
    "ridge_ratio": "RMSE / ridge's",
    "boosting_ratio": "RMSE / boosting's",
    "printed_ratio": "RMSE / the printed one",
}
COVERAGE = "% in the 95% interval"


class Score(NamedTuple):
    rmse: float  # On the later rows that have a target.
    ridge_ratio: float
    boosting_ratio: float
    printed_ratio: float  # RMSE / the held-out RMSE that the fit reported.
    coverage: float  # % of those rows in the 95% interval.


def ridge():
    return make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV(np.geomspace(1e-3, 1e4, 15)))


def peer_rmse(peer, train, test, target):
    """Return the test error of an estimator that sees each row's own inputs, without the time."""
    inputs = [name for name in train if name not in (target, "time")]
    train = train[train[target].notna()]
    test = test[test[target].notna()]
    peer.fit(train[inputs], train[target])
    return rmse(peer.predict(test[inputs]), test[target].to_numpy())


def score(record):
    """Score one record, whose target is last. Its order is that of "time", or of its rows."""
    target = record.columns[-1]
    n_train = int(TRAINING_SHARE * len(record))
    train = record.iloc[:n_train]
    test = record.iloc[n_train:]
    model = nearfit.fit(train, time="auto" if "time" in record else "row")

    # Rows without a target are predicted too: their inputs are the next rows' past.
    inputs = test.drop(columns=target)
    measured = test[target].notna().to_numpy()
    actual = test[target].to_numpy()[measured]
    predicted = model.predict(inputs)[measured]
    lower, upper = model.predict_interval(inputs, 0.95)[measured].T
    # A row with no prediction is given the training mean, and is outside its interval.
    error = rmse(np.where(np.isnan(predicted), train[target].mean(), predicted), actual)
    boosting = HistGradientBoostingRegressor(random_state=0)
    return Score(
        rmse=error,
        ridge_ratio=error / peer_rmse(ridge(), train, test, target),
        boosting_ratio=error / peer_rmse(boosting, train, test, target),
        printed_ratio=error / float(model.scores.rmse[model.method]),
        coverage=100 * float(np.mean((lower <= actual) & (actual <= upper))),
    )


def main():
    records = common.arena("records")
    if not records:
        return
    scores = pd.DataFrame(map(score, records.values()), index=list(records))
    columns = ["", "RMSE", *RATIOS.values(), COVERAGE]
    show("nearfit.fit on real records: the later rows", columns, scores.itertuples())

    rows = [
        [label, geometric_mean(scores[field]), scores[field].max(), scores[field].idxmax()]
        for field, label in RATIOS.items()
    ]
    coverage = scores.coverage
    rows.append([COVERAGE, f"{coverage.median():.1f} (median)", coverage.min(), coverage.idxmin()])
    show(f"Over {len(scores)} records", ["", "geometric mean", "worst", "on"], rows)
