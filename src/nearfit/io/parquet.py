"""Read a Parquet file, or a folder of them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from nearfit.io.blocks import block_rows
from nearfit.io.table import Table

_ROW_NUMBERS = re.compile(r"__index_level_\d+__|__null_dask_index__")


def is_parquet(path: str) -> bool:
    """Say whether the path names a Parquet file or a folder of them."""
    named = Path(path).suffix.lower() in (".parquet", ".pq")
    return named or (Path(path).is_dir() and any(Path(path).rglob("*.parquet")))


@dataclass(frozen=True)
class Part:
    """One file of a table, with the columns of them all."""

    fragment: Any
    schema: Any
    source: str
    start: int = 0  # The file's rows before this part, if it is only some of its row groups.

    def split(self, most_bytes: int) -> list["Part"]:
        """Divide the file into parts of whole row groups."""
        runs = [(0, list[int]())]
        size = 0
        start = 0
        for group in self.fragment.row_groups:
            if size and size + group.total_byte_size > most_bytes:
                runs.append((start, []))
                size = 0
            runs[-1][1].append(group.id)
            size += group.total_byte_size
            start += group.num_rows
        return [
            replace(self, fragment=self.fragment.subset(row_group_ids=ids), start=first)
            for first, ids in runs
        ]

    def blocks(self, first: int = 1) -> Iterator[Table]:
        """Yield the blocks, with the columns' own types, numbering their rows from `first`."""
        import pyarrow as pa

        # A pandas index is stored last but belongs first; one of bare row numbers is no data.
        index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        fields = [
            field.with_type(pa.large_string()) if str(field.type) == "string_view" else field
            for field in sorted(self.schema, key=lambda field: field.name not in index)
            if not (_ROW_NUMBERS.fullmatch(field.name) and pa.types.is_integer(field.type))
        ]
        names = [field.name for field in fields]
        done = 0
        with _readable(self.source):
            ranges = self._ranges()
            options = {"batch_size": block_rows(len(names)), "use_threads": False}
            for batch in self.fragment.to_batches(self.schema, names, **options):
                if batch.num_rows and names:
                    block = pa.Table.from_batches([batch]).cast(pa.schema(fields))
                    frame = block.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                    for j, field in enumerate(fields):
                        if freq := _period(field):
                            frame.isetitem(j, _period_starts(block[j], freq))
                    for name, numbers in ranges.items():
                        frame.insert(0, name, numbers[self.start + done :][: len(frame)], True)
                    frame = frame.rename(columns={"__index_level_0__": "index"})
                    yield Table.from_frame(frame, self.source, first + done)
                    done += len(frame)

    def _ranges(self) -> dict[str, range]:
        # pandas stores a RangeIndex as its ends alone.
        index = (self.fragment.physical_schema.pandas_metadata or {}).get("index_columns", [])
        named = [one for one in index if isinstance(one, dict) and one["name"] is not None]
        ranges = {str(one["name"]): range(one["start"], one["stop"], one["step"]) for one in named}
        return {k: v for k, v in ranges.items() if len(v) == self.fragment.metadata.num_rows}


def _period(field: Any) -> str | None:
    # Until pandas has registered its Period type with Arrow, only the metadata tell of it.
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    facts = field.metadata or {}
    is_period = facts.get(b"ARROW:extension:name") == b"pandas.period"
    return json.loads(facts[b"ARROW:extension:metadata"])["freq"] if is_period else None


def _period_starts(column: Any, freq: str) -> Any:
    ordinals = column.cast("int64").fill_null(pd.NaT.value).to_numpy()
    starts = pd.PeriodIndex.from_ordinals(ordinals, freq=freq).to_timestamp()
    return starts.astype("timestamp[us][pyarrow]")


@contextmanager
def _readable(source: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is not a readable Parquet file ({error}).") from None


def parquet_parts(path: str, source: str) -> list[Part]:
    """Return the files in their natural order. Folders named key=value give the first columns."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    path = path if "://" in path else Path(path).resolve().as_posix()
    form = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    with _readable(source):
        dataset = ds.dataset(path, format=form)
        folders = [Path(file.split(path.split("://")[-1], 1)[-1]).parent for file in dataset.files]
        keys = {part.split("=")[0]: pa.string() for f in folders for part in f.parts if "=" in part}
        schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
        keyed = pa.schema({k: v for k, v in keys.items() if not any(k in s.names for s in schemas)})
        schema = pa.unify_schemas([keyed, *schemas], promote_options="permissive")
        schema = schema.with_metadata(dataset.schema.metadata or {})
        whole = ds.dataset(path, schema, form, partitioning=ds.partitioning(keyed, flavor="hive"))
        fragments = sorted(whole.get_fragments(), key=lambda fragment: _natural(fragment.path))
    return [Part(fragment, schema, source) for fragment in fragments]


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def parquet_blocks(path: str, source: str) -> Iterator[Table]:
    """Yield the blocks of all parts."""
    first = 1
    for part in parquet_parts(path, source):
        for block in part.blocks(first):
            yield block
            first += len(block)
