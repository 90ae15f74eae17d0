"""Moving rows between the partitions of Dask DataFrames."""

import os
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from nearfit._typing import Floats


def as_frame(data: Any) -> dd.DataFrame:
    """Return a Dask DataFrame, reading it from Parquet if given a path."""
    if isinstance(data, str | os.PathLike):
        return dd.read_parquet(os.fspath(data) if "://" in str(data) else os.path.abspath(data))
    if not isinstance(data, dd.DataFrame):
        raise TypeError("Give a Dask DataFrame, or the path of a folder of Parquet files.")
    return data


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
