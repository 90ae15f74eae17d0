"""Any table as one matrix of floats, with each column's name and kind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from nearfit._records import Record
from nearfit._typing import Floats
from nearfit._words import find_all
from nearfit.table.values import Values, as_times, read_values

MAX_SPARSE_CELLS = 250_000_000  # 2 GB once dense.


@dataclass
class Frame(Record):
    """The columns of `Values`, side by side."""

    data: Annotated[Floats, "rows columns"]
    names: list[str] | None  # None where columns go by position.
    kinds: list[str]
    labels: list[list[str]]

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

    def take(self, rows: Any) -> "Frame":
        """Return the rows that a mask, a slice or positions select."""
        return replace(self, data=self.data[rows])

    def select(self, columns: Sequence[int]) -> "Frame":
        names = None if self.names is None else [self.names[j] for j in columns]
        return Frame.of(names, [self.column(j) for j in columns])

    def describe(self, j: int) -> str:
        """Name a column in a message."""
        return f"column {j if self.names is None else self.names[j]!r}"

    def shown(self, j: int, numbers: Floats) -> np.ndarray:
        """Return numbers of column j as a user knows them: dates, durations or labels."""
        if self.kinds[j] == "category":
            return np.array(self.labels[j], object)[numbers.astype(int)]
        return numbers if self.kinds[j] == "number" else as_times(numbers, self.kinds[j])


def as_pandas(table: Any) -> Any:
    """Return another library's table or column as pandas' own, and anything else as it is."""
    if isinstance(table, np.ndarray | pd.DataFrame | pd.Series | Frame):
        return table
    wrapped: Any = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    return wrapped.to_pandas() if isinstance(wrapped, nw.DataFrame | nw.Series) else table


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
    X: Any, names: list[str] | None = None, kinds: Sequence[str | None] | None = None
) -> Frame:
    """Read a table. Given a model's `names` and `kinds`, read those columns, as those kinds.

    The result may share memory with X.
    """
    X = as_pandas(X)
    if isinstance(X, Frame):
        if names is None or X.names is None or X.names == names:
            return X
        return X.select(find_all(X.names, names))
    own = None
    if not isinstance(X, pd.DataFrame):
        X = as_array(X)
    elif all(isinstance(name, str) for name in X.columns):
        own = list(X.columns)
        if names is not None and own != names:
            X, own = X.iloc[:, find_all(own, names, "X")], names
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table, but it has shape {X.shape}. Reshape your data: x.reshape(-1, 1) "
            "for one predictor, or x.reshape(1, -1) for one row."
        )
    p = X.shape[1]
    if p == 0:
        raise ValueError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    kinds = [None] * p if kinds is None or len(kinds) != p else kinds
    dtypes = {X.dtype} if isinstance(X, np.ndarray) else set(X.dtypes)
    if {*kinds} <= {None, "number"} and all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes
    ):
        return Frame(np.require(X, float, ["C", "W", "A", "E"]), own, ["number"] * p, [[]] * p)
    columns = [
        read_values(column, f"column {j if own is None else own[j]!r}", kinds[j])
        for j, (_, column) in enumerate(pd.DataFrame(X).items())
    ]
    return Frame.of(own, columns)
