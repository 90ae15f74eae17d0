"""Hot-deck imputation: a row with a missing value borrows from the training rows most like it."""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import PIECE_ROWS
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit.table.encoding import Encoded

_DRAWS = 12  # Each costs a prediction; their mean adds 1/12 of their variance (Rubin 1987).
_MAX_CELLS = 2_000_000  # Bounds the time of a search in a wide table.


def rows_to_keep(n: int, width: int) -> Ints:
    """Return a sample of a table's rows that is cheap to store and to search."""
    return sample_rows(n, min(SMALL_SAMPLE, _MAX_CELLS // width + _DRAWS))


def pick_donors(X: Floats) -> Floats:
    """Return the training rows to impute from."""
    return X[rows_to_keep(*X.shape)]


@dataclass(frozen=True)
class Imputed:
    """Rows to predict: every row, with what is missing at its draws' mean; then the draws."""

    X: Floats
    size: int  # How many rows the table has.
    rows: Ints  # Those with draws.
    blank: Ints  # Those that get no answer.

    def combine(self, values: Floats) -> tuple[Floats, Floats]:
        """From a value at each row of X, return the table's values and their added sd."""
        result = values[: self.size].copy()
        sd = np.zeros(self.size)
        if self.rows.size:
            draws = values[self.size :].reshape(self.rows.size, -1)
            count = draws.shape[1]  # One more draw differs from the mean of so many by this sd.
            result[self.rows] = draws.mean(axis=1)
            sd[self.rows] = draws.std(axis=1) * np.sqrt((count + 1) / max(count - 1, 1))
        result[self.blank] = np.nan
        return result, sd


def impute(encoded: Encoded, donors: Floats) -> Imputed:
    """Complete each row that has unknown features, once from each of its nearest donors."""
    X = encoded.X
    none = np.arange(0)
    blank = none if encoded.blank is None else np.flatnonzero(encoded.blank)
    if encoded.unknown is None:
        return Imputed(X, len(X), none, blank)
    rows = np.flatnonzero(encoded.unknown.any(axis=1))
    center = np.median(donors, axis=0)
    spread = donors.std(axis=0)

    def located(features: Floats) -> Floats:  # Compressed, so that far values cannot rule.
        return np.arcsinh((features - center) / np.where(spread > 0, spread, np.inf))

    places = located(donors)
    count = min(_DRAWS, len(donors))
    jitter = 1e-7 * np.random.default_rng(0).random(len(donors))  # Breaks ties evenly.
    draws = np.empty((rows.size, count, X.shape[1]))
    for start in range(0, rows.size, PIECE_ROWS):
        part = rows[start : start + PIECE_ROWS]
        known = ~encoded.unknown[part]
        distances = known @ (places * places).T - 2 * (known * located(X[part])) @ places.T
        nearest = np.sort(np.argpartition(distances + jitter, count - 1)[:, :count])
        draws[start : start + PIECE_ROWS] = np.where(known[:, None], X[part, None], donors[nearest])
    whole = np.concatenate([X, draws.reshape(-1, X.shape[1])])
    whole[rows] = np.where(encoded.unknown[rows], draws.mean(axis=1), X[rows])
    return Imputed(whole, len(X), rows, blank)
