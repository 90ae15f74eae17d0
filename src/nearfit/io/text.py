"""Read delimited text, plain or gzipped."""

import csv
import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from nearfit.io.blocks import blocks_of
from nearfit.io.layout import SAMPLE_ROWS, Row, find_separator, split_lines
from nearfit.io.table import Table

_RULE = re.compile(r"[-=+ ]*[-=]{4}[-=+ ]*\s*")  # A ruled line, as under a title.
csv.field_size_limit(2**31 - 1)


def text_blocks(path: str, source: str, encoding: str, header: int | None) -> Iterator[Table]:
    """Yield the blocks of a file, or of standard input for "-"."""
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        file = sys.stdin.fileno() if path == "-" else path
        with opener(file, "rt", encoding=encoding, newline="") as opened:
            # A logger that loses power leaves its file padded with NULs.
            stream = (line.strip("\0\x1a") for line in opened)
            head = list(islice(stream, SAMPLE_ROWS + (header or 0)))
            head = ["\n" if _RULE.fullmatch(line) else line for line in head]
            if "\0" in "".join(head):
                raise UnicodeError
            separator = find_separator(head[max((header or 0) - 1, 0) :])
            lines = (line.removeprefix("\ufeff") for line in head)
            reader = split_lines(
                chain(lines, stream), separator, any(f'{separator} "' in line for line in head)
            )
            yield from blocks_of(_numbered(reader, source), source, separator or "\x1f", header)
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding.removesuffix('-sig').upper()} text. Name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16; or unpack it, if it is compressed."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding {encoding!r}. Try cp1252 or utf-16.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{source} is not a whole gzip file ({error}). Copy it again.") from None


def _numbered(reader: Any, source: str) -> Iterator[tuple[int, Row]]:
    start = 1
    try:
        for row in reader:
            # An unclosed quote swallows the rows after it: whole rows then sit inside one cell.
            if reader.line_num > start and _holds_rows(row, reader.dialect.delimiter):
                raise csv.Error
            yield start, row
            start = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"{source}, row {start}: a quote is not closed properly. Remove it."
        ) from None


def _holds_rows(row: Row, separator: str) -> bool:
    lines = separator.join(row).splitlines()
    counts = {line.count(separator) for line in lines}
    return len(counts) == 1 and 0 not in counts and all(re.search("[0-9]", line) for line in lines)
