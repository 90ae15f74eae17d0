"""A simulated column, and a model of it that the tests of records share."""

import copy
import functools
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nearfit

TRAINED = 2000


def column(n=3200, seed=0):
    """Purity follows the feed some hours late, and three thermometers follow the steam."""
    rng = np.random.default_rng(seed)
    feed, steam = (lfilter([0.44], [1, -0.9], shocks) for shocks in rng.normal(size=(2, n)))
    table = pd.DataFrame({"time": pd.date_range("2031", periods=n, freq="h"), "feed": 10 + feed})
    for k, name in enumerate(["top", "middle", "bottom"]):
        table[name] = 80 + 20 * k + 5 * steam + rng.normal(0, 0.3, n)
    lagged = lfilter([0.4], [1, -0.8], feed)
    return table.assign(purity=90 + lagged + np.tanh(steam) + rng.normal(0, 0.2, n))


def drifting(n=3200, seed=0):
    """The same, with an error that wanders over days, in its level and in the feed's gain."""
    table = column(n, seed)
    shocks = np.random.default_rng([seed, 1]).normal(size=(2, n))
    level, gain = lfilter([0.1], [1, -0.995], shocks)
    return table.assign(purity=table.purity + level + gain * (table.feed - 10) / 2)


def quiet_fit(table, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "On later rows")
        return nearfit.fit(table, **{"y": "purity", "model": "linear"} | options)


@functools.cache
def _fitted(record, model):
    return quiet_fit(record()[:TRAINED], model=model)


def sensor(record=column, model="linear"):
    """Return a model of the record's first rows, which a test may update."""
    return copy.copy(_fitted(record, model))


def later(record=column):
    return record()[TRAINED:].copy()


def error(predicted, table, target="purity"):
    return np.sqrt(np.nanmean((np.asarray(predicted) - table[target]) ** 2))


def coverage(model, table, target="purity"):
    return table[target].between(*model.predict_interval(table).T).mean()


def in_calls(method, table, size):
    return pd.concat([method(table[i : i + size]) for i in range(0, len(table), size)])
