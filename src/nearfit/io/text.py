"""Read delimited text, plain or gzipped."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearfit.io import blocks
from nearfit.io.layout import SAMPLE_ROWS, Row, find_separator, split_lines
from nearfit.io.table import Table

_RULE = re.compile(r"[-=+ ]*[-=]{4}[-=+ ]*\s*")  # A ruled line, as under a title.
_CELL_CHARACTERS = 6  # About; a stretch of text is then a block.
csv.field_size_limit(2**31 - 1)


def text_blocks(path: str, source: str, encoding: str, header: int | None) -> Iterator[Table]:
    """Yield the blocks of a file, or of standard input for "-"."""
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        file = sys.stdin.fileno() if path == "-" else path
        with opener(file, "rt", encoding=encoding, newline="") as opened:
            head = list(islice(_unpadded(opened), SAMPLE_ROWS + (header or 0)))
            head = ["\n" if _RULE.fullmatch(line) else line for line in head]
            if "\0" in "".join(head):
                raise UnicodeError
            separator = find_separator(head[max((header or 0) - 1, 0) :])
            head = [line.removeprefix("\ufeff") for line in head]
            items = _items(head, opened, separator, source)
            yield from blocks.blocks_of(items, source, separator or "\x1f", header)
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding.removesuffix('-sig').upper()} text. Name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16; or unpack it, if it is compressed."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding {encoding!r}. Try cp1252 or utf-16.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{source} is not a whole gzip file ({error}). Copy it again.") from None


def _unpadded(lines: Iterable[str]) -> Iterator[str]:
    # A logger that loses power leaves its file padded with NULs.
    return (line.strip("\0\x1a") for line in lines)


def _items(lines: list[str], rest: TextIO, separator: str, source: str) -> Iterator[blocks.Item]:
    # The first lines, and then the rest, a stretch at a time.
    is_padded = any(f'{separator} "' in line for line in lines)
    start = 1
    while True:
        before = start - 1
        # A quoted cell may run on beyond the stretch.
        reader = split_lines(chain(lines, _unpadded(rest)), separator, is_padded)
        try:
            while reader.line_num < len(lines):
                row = next(reader)
                # An unclosed quote swallows the rows after it: whole rows then sit in one cell.
                if before + reader.line_num > start and _holds_rows(row, reader.dialect.delimiter):
                    raise csv.Error
                yield start, row
                start = before + reader.line_num + 1
        except csv.Error:
            problem = "a quote is not closed properly. Remove it."
            raise ValueError(f"{source}, row {start}: {problem}") from None
        if not (text := rest.read(_CELL_CHARACTERS * blocks.BLOCK_CELLS) + rest.readline()):
            return
        if is_padded or separator in ("", " ") or (frame := _regular(text, separator)) is None:
            lines = list(_unpadded(io.StringIO(text, newline="")))
        else:
            yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)
            lines = []


def _regular(text: str, separator: str) -> pd.DataFrame | None:
    # The cells, if every line is one row, all of one length, and is quoted by the book.
    mark = re.escape(separator)
    cell = rf'(("[^"\r\n\x00\x1a]*")+|[^"\r\n\x00\x1a{mark}]*)'
    whole = pa.scalar(text, pa.large_string())
    if not pc.match_substring_regex(whole, rf"\A({cell}[{mark}\r\n])*{cell}\z").as_py():
        return None
    names = list(map(str, range(len(next(split_lines(io.StringIO(text, None), separator))))))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(whole.as_buffer()),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    frame = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    return frame.set_axis(range(len(names)), axis=1) if len(names) > 1 else None


def _holds_rows(row: Row, separator: str) -> bool:
    lines = separator.join(row).splitlines()
    counts = {line.count(separator) for line in lines}
    return len(counts) == 1 and 0 not in counts and all(re.search("[0-9]", line) for line in lines)
