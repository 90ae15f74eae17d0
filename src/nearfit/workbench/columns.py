"""How a table's columns become the numbers that an estimator sees."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from nearfit._records import Record, derived
from nearfit._rows import moments
from nearfit._typing import Floats
from nearfit.io.table import Table, counted, listing, plain_name
from nearfit.io.values import ValueReader

Note = Callable[[str], None]

MAX_CATEGORIES = 10_000
_MOST_INDICATORS = 12  # A column with more categories is coded by their mean targets.
_BACKFITS = 20
_ID_NAME = re.compile(r"(^|[^a-z])(id|uuid|key|rownames?|serial|unnamed.*|no\.|nr|#)$|^index$")
_TIME_NAME = re.compile(
    r"(^|[^a-z])(x|t|time|second|minute|hour|day|week|month|year|age|cycle)s?\b"
)


@dataclass
class Column(Record):
    """One predictor, and what the model remembers about it."""

    name: str
    kind: str  # "number", "date", "duration" or "category"
    day_first: bool | None  # How the training file spelled dates and numbers.
    decimal: str | None
    fill: float | None  # Stands in for gaps, which an extra 0/1 feature marks; None: no answer.
    lowest: float
    highest: float
    categories: list[str]
    codes: Annotated[Floats, "codes width"]  # One more row, last, is for unseen categories.

    @derived
    def _positions(self) -> pd.Index:
        return pd.Index([label.casefold() for label in self.categories], dtype=object)

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "category" and self.codes.shape[1] > 1:
            return [f"{self.name} = {label}" for label in self.categories]
        return [self.name] + [f"{self.name} missing"] * (self.fill is not None)

    def is_consistent(self) -> bool:
        return self.kind != "category" or len(self.codes) == len(self.categories) + 1

    def read(self, table: Table, reader: ValueReader) -> pd.Series:
        """Return the column's values: floats, or labels for categories."""
        return read_column(
            table, table.find(self.name), self.kind, reader, self.day_first, self.decimal
        )

    def positions(self, labels: pd.Series) -> np.ndarray:
        """Return each label's place among the categories, or -1 for an unseen one."""
        codes, distinct = pd.factorize(labels)
        return self._positions.get_indexer([label.casefold() for label in distinct])[codes]

    def encode(self, values: pd.Series) -> Floats:
        """Return the features, (rows, width), with NaN where a gap leaves no answer."""
        if self.kind == "category":
            positions = self.positions(values)
            unanswered = (positions < 0) & (values == "").to_numpy(bool)
            return np.where(unanswered[:, None], np.nan, self.codes[positions])
        numbers = values.to_numpy(float)
        if self.fill is None:
            return numbers[:, None]
        return np.column_stack([np.nan_to_num(numbers, nan=self.fill), np.isnan(numbers)])


def read_column(
    table: Table,
    position: int,
    kind: str,
    reader: ValueReader,
    day_first: bool | None = None,
    decimal: str | None = None,
) -> pd.Series:
    """Read one column as the given kind."""
    if kind == "category":
        return reader.labels(table, position).reset_index(drop=True)
    if kind == "date":
        return pd.Series(reader.dates(table, position, day_first))
    if kind == "empty":
        return pd.Series(np.full(len(table), np.nan))
    if kind == "duration":
        return pd.Series(reader.durations(table, position))
    return pd.Series(reader.numbers(table, position, decimal))


def is_identifier(name: str, kind: str, values: pd.Series) -> bool:
    """Say whether a column only names or counts the rows."""
    present = values[values != ""] if kind == "category" else values.dropna()
    if kind == "category":
        return len(present) > 8 and present.nunique() > 0.9 * len(present)
    if kind != "number" or not present.is_unique or (present % 1 != 0).any():
        return False
    words = plain_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    counts = len(present) > 4 and present.iloc[0] in (0, 1) and (np.diff(present) == 1).all()
    return bool(_ID_NAME.search(words) or (counts and not _TIME_NAME.search(words)))


def partial_targets(predictors: list[tuple[str, pd.Series]], y: Floats) -> list[Floats]:
    """Return y for each (kind, values); for categories, less what the other columns explain.

    Raw means would mislead: the best diamonds are small, and so cheap. The additive model, linear
    in the numbers, is fitted by backfitting, with each category's mean shrunk a little.
    """
    codes = {
        j: pd.factorize(values.str.casefold())[0]
        for j, (kind, values) in enumerate(predictors)
        if kind == "category"
    }
    if not codes or len(predictors) == 1:
        return [y] * len(predictors)
    numbers = [v.fillna(v.median()).fillna(0) for kind, v in predictors if kind != "category"]
    design = np.column_stack([np.ones(y.size), *numbers])
    center, spread = moments(design, np.ones(y.size))
    design = (design - center) / np.where(spread > 0, spread, np.inf)
    inverse = np.linalg.pinv(design.T @ design, 1e-10, hermitian=True)
    residuals, effects = y - y.mean(), {j: np.zeros(y.size) for j in codes}
    for _ in range(_BACKFITS):
        residuals = residuals - design @ (inverse @ (residuals @ design))
        totals = {j: residuals + effect for j, effect in effects.items()}
        for j, code in codes.items():  # Part steps from one residual: their order cannot matter.
            means = np.bincount(code, totals[j]) / (np.bincount(code) + 1)
            step = (means[code] - effects[j]) / len(codes)
            effects[j], residuals = effects[j] + step, residuals - step
    return [residuals + effects[j] if j in codes else y for j in range(len(predictors))]


def describe(
    name: str, kind: str, values: pd.Series, y: Floats, fill: bool, compact: bool
) -> Column:
    """Learn a column's coding from the training rows. `compact` keeps it to one feature."""
    if kind != "category":
        lowest, middle, highest = map(float, values.quantile([0, 0.5, 1]).fillna(0))
        filler = middle if fill and values.isna().any() else None
        return Column(name, kind, None, None, filler, lowest, highest, [], np.empty((0, 0)))
    rows = pd.DataFrame({"label": values, "y": y}).groupby(values.str.casefold(), sort=True)
    counts, means = rows.size().to_numpy(float), rows["y"].mean().to_numpy(float)
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(counts):,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Group them, or leave the column out with --drop."
        )
    if len(counts) <= 2:
        codes = np.arange(len(counts), dtype=float)[:, None]
    elif len(counts) <= _MOST_INDICATORS and not compact:
        codes = np.eye(len(counts))
    else:
        # Each mean shrinks toward the grand mean by the one-way random-effects estimate.
        within = float(np.mean((y - rows["y"].transform("mean")) ** 2)) * y.size
        within /= max(y.size - len(counts), 1)
        between = max(np.var(means) - np.mean(within / counts), 0.01 * np.var(means), 1e-300)
        codes = (between / (between + within / counts) * (means - y.mean()))[:, None]
    codes = np.vstack([codes, counts @ codes / counts.sum()])
    return Column(name, kind, None, None, None, 0.0, 0.0, rows["label"].min().tolist(), codes)


def report_coding(column: Column, values: pd.Series, note: Note) -> None:
    """Tell the user what was done to a column beyond reading it."""
    if column.fill is not None:
        gaps = counted(int(values.isna().sum()), "gap")
        note(f"{column.name!r} has {gaps}: filled with its median, and marked for the model.")
    if column.kind == "category":
        note(f"{column.name!r} is read as categories: {listing(column.categories, 5)}.")
        others = sorted(set(values) - set(column.categories))
    if column.kind == "category" and others:
        note(f"{column.name!r}: letter case is ignored, so {listing(others)} joined their twins.")
