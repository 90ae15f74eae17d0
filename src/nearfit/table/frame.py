"""Any table as one matrix of floats, with each column's name and kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nearfit._runtime.messages import find_all
from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit.table.kinds import is_plain_number
from nearfit.table.labels import Levels, differs_in_each_row
from nearfit.table.parser import Parser
from nearfit.table.values import Spelling, Values, as_times

_WIDE = nw.Int128, nw.UInt128  # Neither pandas nor Arrow has these.
MAX_SPARSE_CELLS = 250_000_000  # 2 GB once dense: more may exhaust memory (docs/scale.md).


@dataclass(frozen=True)
class Frame(State):
    """The columns of `Values`, side by side."""

    data: Annotated[Floats, "rows columns"]
    names: list[str] | None  # None where columns go by position.
    kinds: list[str]
    labels: list[list[str]]
    spellings: dict[int, Spelling] = field(default_factory=dict)  # Of the columns read from text.

    @classmethod
    def of(cls, names: Sequence[str] | None, columns: Sequence[Values]) -> "Frame":
        kinds, numbers, labels = zip(*columns, strict=True)
        names = None if names is None else list(names)
        return cls(np.column_stack(numbers), names, list(kinds), list(labels))

    def is_consistent(self) -> bool:
        named = self.kinds if self.names is None else self.names
        return self.data.shape[1] == len(named) == len(self.kinds) == len(self.labels)

    def __len__(self) -> int:
        return len(self.data)

    def column(self, j: int) -> Values:
        return Values(self.kinds[j], self.data[:, j], self.labels[j])

    @property
    def display_names(self) -> list[str]:
        """The names, or else x, or x1, x2, ..."""
        p = len(self.kinds)
        return self.names or ["x" if p == 1 else f"x{j + 1}" for j in range(p)]

    @property
    def columns(self) -> list[Values]:
        return [self.column(j) for j in range(len(self.kinds))]

    @property
    def is_blank(self) -> Bools:
        """The rows without any value or label."""
        blank = np.isnan(self.data)
        for j, labels in enumerate(self.labels):
            if "" in labels:
                blank[:, j] = self.data[:, j] == labels.index("")
        return np.all(blank, axis=1)

    def take(self, rows: Any) -> "Frame":
        """Return the rows that a mask, a slice or positions select."""
        return replace(self, data=self.data[rows])

    def with_columns(self, columns: Sequence[Values]) -> "Frame":
        """Return the frame with other values in its columns."""
        return replace(Frame.of(self.names, columns), spellings=self.spellings)

    def select(self, columns: Sequence[int]) -> "Frame":
        names = None if self.names is None else [self.names[j] for j in columns]
        return Frame.of(names, [self.column(j) for j in columns])

    def beside(self, other: "Frame | None") -> "Frame":
        """Return the frame with the other's columns after its own."""
        if other is None:
            return self
        return Frame.of(self.display_names + other.display_names, self.columns + other.columns)

    def describe(self, j: int) -> str:
        """Name a column in a message."""
        return f"column {j if self.names is None else self.names[j]!r}"

    def require_predictor(self) -> None:
        """Refuse a table of nothing but unique labels, which are often dates that were not read."""
        if {*self.kinds} == {"category"} and all(
            examples := [*map(differs_in_each_row, self.columns)]
        ):
            raise ValueError(
                f"In {self.describe(0)}, {examples[0]!r} is neither a number nor a date, and as a "
                "label it differs in each row. Write dates like 2031-03-25."
            )

    def shown(self, j: int, numbers: Floats) -> np.ndarray:
        """Return numbers of column j as a user knows them: dates, durations or labels."""
        if self.kinds[j] == "category":
            return np.array(self.labels[j], object)[numbers.astype(int)]
        return numbers if self.kinds[j] == "number" else as_times(numbers, self.kinds[j])


def as_pandas(table: Any) -> Any:
    """Return another library's table or column as pandas', and anything else as it is."""
    if isinstance(table, pd.DataFrame) and any(map(_is_view, table.dtypes.tolist())):
        table = table.copy(deep=False)
        for j in np.flatnonzero([_is_view(dtype) for dtype in table.dtypes]):
            text = pa.array(pa.array(table.iloc[:, j].array).to_pylist(), pa.large_string())
            table.isetitem(j, pd.arrays.ArrowExtensionArray(text))
    if isinstance(table, np.ndarray | pd.DataFrame | pd.Series | Frame):
        return table
    wrapped: Any = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.Series):
        return (wrapped.cast(nw.Float64) if wrapped.dtype in _WIDE else wrapped).to_pandas()
    if not isinstance(wrapped, nw.DataFrame):
        return table
    wide = {
        name: wrapped[name].cast(nw.Float64) for name, d in wrapped.schema.items() if d in _WIDE
    }
    return (wrapped.with_columns(**wide) if wide else wrapped).to_pandas()


def _is_view(dtype: Any) -> bool:
    # pandas can hold Arrow's string views, but do little with them.
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_string_view(dtype.pyarrow_dtype)


def column_name(label: Any) -> str:
    """Return any label of a column as text; the levels of a MultiIndex are joined by "_"."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def as_array(values: Any) -> np.ndarray:
    """Return a dense array, with NaN in place of what is masked."""
    if sparse.issparse(values):
        if values.shape[0] * values.shape[-1] > MAX_SPARSE_CELLS:
            raise ValueError(
                f"A sparse X is made dense, and the limit is {MAX_SPARSE_CELLS:,} cells; this has "
                f"shape {values.shape}. Reduce its columns first, as with TruncatedSVD."
            )
        return np.asarray(values.toarray())
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values)
    # NumPy would turn the numbers of a mixed list into text.
    return np.array(values, object) if array.dtype.kind == "U" else array


def as_table(values: Any) -> Any:
    """Return a vector as a table of one column, and a table as it is."""
    values = as_pandas(values)
    if isinstance(values, pd.Series | pd.Index):
        name = values.name if isinstance(values.name, str) and values.name else 0
        return pd.DataFrame({name: values.array})
    if isinstance(values, pd.DataFrame | Frame):
        return values
    array = as_array(values)
    return array[:, None] if array.ndim == 1 else array


def as_frame(
    X: Any,
    names: list[str] | None = None,
    kinds: Sequence[str | None] | None = None,
    habits: Sequence[Spelling] = (),
    parser: Parser | None = None,
) -> Frame:
    """Read a table. Given a model's `names`, `kinds` and `habits`, read those columns so.

    The result may share memory with X.
    """
    X = as_pandas(X)
    if isinstance(X, Frame):
        if names is None or X.names is None or X.names == names:
            return X
        return X.select(find_all(X.names, names))
    if isinstance(X, pd.DataFrame):
        X, names = _by_name(X, names, kinds is not None)
    else:
        X = as_array(X)
        names = None
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table, but it has shape {X.shape}. Reshape your data: x.reshape(-1, 1) "
            "for one predictor, or x.reshape(1, -1) for one row."
        )
    p = X.shape[1]
    if p == 0:
        raise ValueError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    kinds = [None] * p if kinds is None or len(kinds) != p else kinds
    parser = parser or Parser()
    dtypes = [X.dtype] if isinstance(X, np.ndarray) else X.dtypes.tolist()
    if all(map(is_plain_number, dtypes)) and {*kinds} <= {None, "number"} and not parser.missing:
        data = X if isinstance(X, np.ndarray) else X.to_numpy(float)
        return Frame(np.require(data, float, ["C", "W", "A", "E"]), names, ["number"] * p, [[]] * p)
    table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    keys = names or range(p)
    # Messages name a cell by its column's name and its row's position.
    numbered = cache(lambda: table.set_axis(keys, axis=1).reset_index(drop=True))
    habits = habits if len(habits) == p else [Spelling()] * p
    columns = [
        parser.as_declared(cells, kinds[j]) or parser.read(numbered(), j, kinds[j], habits[j])
        for j, (_, cells) in enumerate(table.items())
    ]
    spellings = {j: parser.spellings.get(key, Spelling()) for j, key in enumerate(keys)}
    return replace(Frame.of(names, columns), spellings=spellings)


def _by_name(
    X: pd.DataFrame, names: list[str] | None, is_fitted: bool
) -> tuple[pd.DataFrame, list[str] | None]:
    given = [column_name(label) for label in X.columns.tolist()]
    positions = list(range(X.shape[1]))
    if given == names:
        return X, names
    # The labels 0, 1, ... that pandas gives by default are no names.
    if list(X.columns) == positions and not (names and set(names) <= set(given)):
        return X, None
    if is_fitted and names is None and set(X.columns) == set(positions):
        return X.sort_index(axis=1), None
    return (X, given) if names is None else (X.iloc[:, find_all(given, names, "X")], names)


class LabelCoding:
    """Numbers a table's labels as a model does, given each column's labels other than the blank."""

    def __init__(self, levels: Sequence[Sequence[str]]) -> None:
        self.lookups = {j: Levels([*labels, ""]) for j, labels in enumerate(levels) if labels}

    def numbers(self, frame: Frame) -> Floats:
        """Return the cells, with a label as its place, an unseen one as -1, and a blank as NaN."""
        numbers = frame.data.copy()
        for j, lookup in self.lookups.items():
            places = lookup.positions(frame.column(j))
            numbers[:, j] = np.where(places == lookup.exact[""], np.nan, places)
        return numbers
