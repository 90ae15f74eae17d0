"""Ask the data before overriding them: does a column, or a label, tell anything about y?

The tests are partial F tests of nested linear models, in a basis that is rich enough for most
tables: indicators of levels, Chebyshev polynomials of numbers, and products of pairs.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import fdtrc

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit._stats.ties import FEW_LEVELS
from nearfit.table.labels import label_key, relabelled, spelling_sets
from nearfit.table.values import Values

# Of a false alarm. An effect that is missed at this level adds about 10 / rows to the variance.
SIGNIFICANCE = 1e-3
# Of the range of y: a smaller error is rounding. Single precision needs this much (tests/guesses).
EXACT = 1e-6
# These bound the time that a guess takes, and may hide a weak effect (tests/guesses).
MAX_RELATED = 12  # Columns that it is judged beside.
_MAX_TERMS = 300
_MAX_LEVELS = 50  # Of one column.
_MAX_SETS_TESTED = 30  # Of spellings in one column. More are a habit of typing, and are merged.
_ROWS_PER_TERM = 4  # With fewer, a small table leaves the test no power (tests/guesses).


def rows_to_test(marked: Bools, usable: Bools) -> Ints:
    """Return a sample of the usable rows, in order, stratified by the marks."""
    strata = np.flatnonzero(usable & marked), np.flatnonzero(usable & ~marked)
    return np.sort(np.concatenate([rows[sample_rows(rows.size, SMALL_SAMPLE)] for rows in strata]))


def taken(columns: Sequence[Values], rows: Ints) -> list[Values]:
    """Return some rows of the columns."""
    return [column._replace(numbers=column.numbers[rows]) for column in columns]


def most_related(columns: Sequence[Values], y: Floats, usable: Bools) -> list[int]:
    """Return the few columns that correlate best with the ranks of y."""
    rows = rows_to_test(usable, usable)
    if len(columns) <= MAX_RELATED or not rows.size:
        return list(range(len(columns)))[:MAX_RELATED]
    ranks = np.argsort(np.argsort(y[rows])) - (rows.size - 1) / 2
    strengths = [_strengths(linear_terms(c), ranks).max(initial=0) for c in taken(columns, rows)]
    return np.argsort(np.negative(strengths), kind="stable")[:MAX_RELATED].tolist()


def _strengths(terms: Floats, y: Floats) -> Floats:
    centered = terms - terms.mean(axis=0)
    return np.abs(y @ centered) / np.maximum(np.linalg.norm(centered, axis=0), 1e-300)


def _scaled(numbers: Floats) -> Floats:
    # To -1..1, with missing values at the median.
    known = numbers[~np.isnan(numbers)]
    if not known.size or not np.ptp(known):
        return np.zeros(numbers.size)
    filled = np.where(np.isnan(numbers), np.median(known), numbers)
    return 2 * ((filled - known.min()) / np.ptp(known)) - 1


def linear_terms(column: Values) -> Floats:
    """Return a number as it is, or an indicator for each of the commonest labels."""
    if column.kind != "category":
        return _scaled(column.numbers)[:, None]
    levels, counts = np.unique(column.numbers, return_counts=True)
    return 1.0 * (column.numbers[:, None] == levels[np.argsort(-counts)[1:_MAX_LEVELS]])


def curved_terms(column: Values, degree: int = FEW_LEVELS) -> Floats:
    """Return what a number adds to its linear term: a polynomial, or an indicator a level."""
    if column.kind == "category":
        return np.empty((column.numbers.size, 0))
    numbers = _scaled(column.numbers)
    levels, places = np.unique(numbers, return_inverse=True)
    if levels.size <= degree + 1:
        return 1.0 * (places[:, None] == np.arange(1, levels.size - 1))
    return chebvander(numbers, degree)[:, 2:]


def extrapolated(columns: Sequence[Values], y: Floats, marked: Bools) -> Floats:
    """Return the linear fit to the other rows, at the marked ones."""
    design = np.hstack([np.ones((y.size, 1)), *map(linear_terms, columns)])
    return design[marked] @ np.linalg.lstsq(design[~marked], y[~marked])[0]


class Baseline:
    """The least-squares fit of y to some columns, which further terms may or may not improve."""

    def __init__(self, columns: Sequence[Values], y: Floats, rows: Ints) -> None:
        columns = taken(columns, rows)
        y = _scaled(y[rows])
        budget = min(_MAX_TERMS, rows.size // _ROWS_PER_TERM)
        terms = np.hstack([np.empty((rows.size, 0)), *map(linear_terms, columns)])
        self.linear = terms[:, np.argsort(-_strengths(terms, y), kind="stable")[:budget]]
        spare = budget - self.linear.shape[1]
        degree = min(FEW_LEVELS, 1 + spare // max(len(columns), 1))
        curves = [curved_terms(column, degree) for column in columns] if degree > 1 else []
        design = np.hstack([np.ones((rows.size, 1)), self.linear, *curves])
        pairs = combinations(self.linear.T, 2)
        if design.shape[1] + self.linear.shape[1] ** 2 // 2 <= budget:
            design = np.column_stack([design, *(a * b for a, b in pairs)])
        self.basis = _orthonormal(design, design)
        self.residuals = self._unexplained(y)
        self.rounding = rows.size * EXACT**2

    def _unexplained(self, values: Floats) -> Floats:
        return values - self.basis @ (self.basis.T @ values)

    def gains_from(self, terms: Floats) -> bool:
        """Say whether the terms improve the fit significantly, by the F test."""
        added = _orthonormal(self._unexplained(terms), terms)
        residual_df = len(terms) - self.basis.shape[1] - added.shape[1]
        explained = added.T @ self.residuals
        if not added.size or residual_df < 1 or explained @ explained <= self.rounding:
            return False
        rss = max(np.square(self.residuals - added @ explained).sum(), self.rounding)
        ratio = (explained @ explained / explained.size) / (rss / residual_df)
        return bool(fdtrc(explained.size, residual_df, ratio) < SIGNIFICANCE)

    def depends_on(self, column: Values) -> bool:
        """Say whether y follows one more column: in a line, in a curve, or with the others."""
        line = linear_terms(column)
        others = self.linear[:, : _MAX_LEVELS // max(line.shape[1], 1)]
        products = (line[:, :, None] * others[:, None, :]).reshape(len(line), -1)
        curve = curved_terms(column, min(FEW_LEVELS, max(len(line) // _ROWS_PER_TERM, 2)))
        return self.gains_from(line) or any(
            self.gains_from(np.hstack([line, more])) for more in (curve, products) if more.size
        )


def _orthonormal(terms: Floats, original: Floats) -> Floats:
    # What is left of the original terms, but for rounding.
    axes, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    return axes[:, sizes > 1e-10 * np.linalg.norm(original)]


def merge_spellings(
    column: Values, others: Sequence[Values], y: Floats, usable: Bools
) -> tuple[Values, dict[str, str]]:
    """Make labels one if they differ only in case, or both mean missing, and y agrees.

    Returns the column, and the label that each merged one became.
    """
    sets = spelling_sets(column)
    if not sets:
        return column, {}
    counts = np.bincount(column.numbers.astype(np.int64))
    sets.sort(key=lambda places: -np.sort(counts[places])[-2])
    merged: dict[str, str] = {}
    others = [others[j] for j in most_related(others, y, usable)]
    for rank, places in enumerate(sets):
        if rank < _MAX_SETS_TESTED and _told_apart(column, places, others, y, usable):
            continue
        label = column.labels[max(places, key=counts.__getitem__)]
        label = label if label_key(label) else ""
        merged |= {column.labels[p]: label for p in places if column.labels[p] != label}
    return relabelled(column, merged), merged


def merge_all_spellings(
    columns: Sequence[Values], y: Floats, usable: Bools
) -> tuple[list[Values], list[dict[str, str]]]:
    """Call `merge_spellings` for each column of labels."""
    columns = list(columns)
    merged = [dict[str, str]() for _ in columns]
    for j, column in enumerate(columns):
        if column.kind == "category":
            columns[j], merged[j] = merge_spellings(
                column, columns[:j] + columns[j + 1 :], y, usable
            )
    return columns, merged


def _told_apart(
    column: Values, places: list[int], others: Sequence[Values], y: Floats, usable: Bools
) -> bool:
    inside = np.isin(column.numbers, places)
    counts = np.bincount(column.numbers[inside].astype(np.int64))
    if counts.max() == 1:  # With no spelling repeated, nothing contradicts the labels.
        return True
    rarer = inside & (column.numbers != counts.argmax())
    rows = rows_to_test(rarer, usable)
    if not rows.size:
        return False
    spellings = np.where(rarer, 1 + column.numbers, 0)[rows]
    joined = column._replace(numbers=np.where(rarer, counts.argmax(), column.numbers))
    level = Values("category", 1.0 * inside, [])  # Apart, since `joined` may have too many levels.
    baseline = Baseline([*others, joined, level], y, rows)
    return baseline.depends_on(Values("category", spellings, []))
