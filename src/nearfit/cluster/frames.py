"""Moving rows between the partitions of Dask DataFrames."""

import os
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

from nearfit._runtime.types import Floats
from nearfit.io.parquet import Part, parquet_parts

_PART_BYTES = 256 << 20  # Larger partitions mean fewer tasks, and more of a worker's memory.


def as_frame(data: Any) -> dd.DataFrame:
    """Return a Dask DataFrame, reading it from Parquet if given a path."""
    if isinstance(data, str | os.PathLike):
        files = parquet_parts(os.fspath(data), os.path.basename(data))
        parts = [part for file in files for part in file.split(_PART_BYTES)]
        first = next((block for part in parts for block in part.blocks()), None)
        if first is None:
            raise ValueError("No usable row is left: the table is empty.")
        empty = first.frame[:0]
        tasks = [delayed(partial(_read, part, empty), pure=False)() for part in parts]
        return dd.from_delayed(tasks, meta=empty, verify_meta=False)
    if not isinstance(data, dd.DataFrame):
        raise TypeError("Give a Dask DataFrame, or the path of a folder of Parquet files.")
    return data


def _read(part: Part, empty: pd.DataFrame) -> pd.DataFrame:
    # By the reader that one machine uses, so that both see the same columns.
    return pd.concat([block.frame for block in part.blocks(part.start + 1)] or [empty])


def addressed(destinations: Any, numbers: Floats) -> pd.DataFrame:
    """Return rows of numbers with the partition that each is to go to."""
    frame = pd.DataFrame(numbers, columns=[str(j) for j in range(numbers.shape[1])])
    return frame.assign(to=np.asarray(destinations, dtype=np.int64))


def deliver(parts: list[Any], width: int, count: int) -> list[Any]:
    """Shuffle delayed `addressed` frames into `count` delayed frames, by their destination."""
    frame = dd.from_delayed(parts, meta=addressed([], np.empty((0, width))))
    if count == 1:
        return frame.set_index("to", sort=False).repartition(npartitions=1).to_delayed()
    return frame.set_index("to", divisions=[*range(count), count]).to_delayed()
