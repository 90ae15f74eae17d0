"""Read a Parquet file, or a folder of them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from nearfit.io.blocks import block_rows
from nearfit.io.table import Table


def is_parquet(path: str) -> bool:
    """Say whether the path names a Parquet file or a folder of them."""
    named = Path(path).suffix.lower() in (".parquet", ".pq")
    return named or (Path(path).is_dir() and any(Path(path).rglob("*.parquet")))


def parquet_blocks(path: str, source: str) -> Iterator[Table]:
    """Yield the blocks, with the columns' own types."""
    import pyarrow as pa
    import pyarrow.dataset

    try:
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        # A pandas index is stored last but belongs first; one of bare row numbers is no data.
        index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
        fields = sorted(dataset.schema, key=lambda field: field.name not in index)
        names = [
            f.name for f in fields if not (f.name.startswith("__") and pa.types.is_integer(f.type))
        ]
        size, first = block_rows(len(names)), 1
        for batch in dataset.to_batches(names, batch_size=size, use_threads=False):
            if batch.num_rows and names:
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                frame = frame.rename(columns={"__index_level_0__": "index"})
                yield Table.from_frame(frame, source, first)
                first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is not a readable Parquet file ({error}).") from None
