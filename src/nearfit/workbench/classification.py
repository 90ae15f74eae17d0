"""Do the other columns say in which rows something happens? A held-out classification tree tells.

The tree is CART (Breiman, Friedman, Olshen and Stone 1984), with the Gini impurity.
"""

from collections.abc import Sequence

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.folds import FOLDS
from nearfit.table.evidence import MAX_RELATED
from nearfit.table.values import Values

_MAX_DEPTH = 8  # Shallower trees miss rules of several steps; deeper ones are slow (tests/guesses).


def held_out_correlation(
    columns: Sequence[Values], marked: Bools, weights: Floats, blocks: Ints
) -> float:
    """Return the correlation (Matthews 1975) of marks and predictions, whole blocks held out."""
    if not columns:
        return 0.0
    everything = np.arange(marked.size)
    columns = sorted(
        columns,
        key=lambda column: -_best_cut(_ordered(column, everything, marked), marked, weights)[0],
    )[:MAX_RELATED]
    folds = np.empty(marked.size, np.int64)
    predicted = np.zeros(marked.size, bool)
    for side in marked, ~marked:  # Each fold gets its share of both.
        folds[side] = np.unique(blocks[side], return_inverse=True)[1] % FOLDS
    for fold in range(FOLDS):
        train = np.flatnonzero(folds != fold)
        test = np.flatnonzero(folds == fold)
        _classify(columns, marked, weights, train, test, predicted, _MAX_DEPTH)
    if predicted.all() or not predicted.any():
        return 0.0
    covariance = np.cov(predicted, marked, aweights=weights, ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def _ordered(column: Values, train: Ints, marked: Bools) -> Floats:
    # Labels are put in the order of their share of marks, where the best subset is a cut.
    if column.kind != "category":
        return column.numbers
    levels = column.numbers.astype(np.int64)
    size = int(column.numbers.max()) + 1
    marks = np.bincount(levels[train], marked[train], size)
    counts = np.bincount(levels[train], minlength=size)
    return (marks / np.maximum(counts, 1))[levels]


def _best_cut(x: Floats, marked: Bools, weights: Floats) -> tuple[float, float]:
    # The fall in impurity, and the threshold.
    order = np.argsort(x, kind="stable")
    x = x[order]
    masses = np.cumsum(weights[order])
    marks = np.cumsum((weights * marked)[order])
    at = np.flatnonzero(x[1:] > x[:-1])
    if not at.size:
        return 0.0, 0.0
    excess = marks[at] - masses[at] * marks[-1] / masses[-1]
    gains = excess**2 / (masses[at] * (masses[-1] - masses[at]))
    best = at[gains.argmax()]
    return float(gains.max()), float((x[best] + x[best + 1]) / 2)


def _classify(
    columns: Sequence[Values],
    marked: Bools,
    weights: Floats,
    train: Ints,
    test: Ints,
    out: Bools,
    depth: int,
) -> None:
    if not test.size or not train.size:
        return
    share = np.average(marked[train], weights=weights[train])
    out[test] = share > 0.5
    if depth == 0 or share in (0, 1):
        return
    features = [_ordered(column, train, marked) for column in columns]
    cuts = [_best_cut(x[train], marked[train], weights[train]) for x in features]
    best = int(np.argmax([gain for gain, _ in cuts]))
    if cuts[best][0] > 0:
        below = features[best] <= cuts[best][1]
        for side in below, ~below:
            _classify(
                columns, marked, weights, train[side[train]], test[side[test]], out, depth - 1
            )
