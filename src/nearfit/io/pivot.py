"""From a long table (time, tag, value) to one with a column for each tag."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.messages import listing
from nearfit._runtime.types import Ints
from nearfit._stats.ties import FEW_LEVELS
from nearfit.io.table import Table
from nearfit.table.kinds import has_values, kind_of_text, typed_kind
from nearfit.table.labels import read_labels, relabelled, spelling_sets
from nearfit.table.parser import Parser
from nearfit.table.text import tidy
from nearfit.table.thresholds import RARE
from nearfit.table.values import Values


class _Layout(NamedTuple):
    """The positions of a long table's columns."""

    time: int
    value: int
    others: list[int]


class _WideColumn(NamedTuple):
    name: str
    source: int  # The long table's column.
    rows: Ints  # The positions to take from it; -1 where the value is missing.


def pivoted(table: Table, name: str, parser: Parser, time: str | None = None) -> Table:
    """Return a row for each time, with the cells as they were.

    Further columns tell rows apart where the time alone does not, as a site does.
    """
    tag = table.find(name)
    clock, value, others = _layout(table, tag, time)
    with table.placing_errors():
        times = replace(parser, numbers={}).read(table.frame, clock)
    # Times come in their order, and labels in that of the file.
    order = pd.factorize(times.numbers, sort=times.kind != "category", use_na_sentinel=False)[0]
    tags = read_labels(table.cells[tag])
    rows = _wide_rows(order, tags.numbers, [table.cells[j] for j in others])
    firsts = np.unique(rows, return_index=True)[1]
    steady = [j for j in others if _is_steady(table.cells[j], firsts[rows])]
    if lost := [table.names[j] for j in others if j not in steady]:
        table.notes.append(f"Left out {listing(lost)}: --pivot keeps one value for each {name!r}.")

    columns = [_WideColumn(table.names[j], j, firsts) for j in sorted([clock, *steady])]
    tags = _with_spellings_joined(tags, rows)
    filled = has_values(table.cells[value])
    for place, members in pd.Series(tags.numbers).groupby(tags.numbers, sort=False).indices.items():
        label = tags.labels[int(place)]
        members = members[filled[members]]
        if label:
            columns.append(_WideColumn(label, value, _sources(table, value, members, rows, name)))
        elif members.size:
            raise table.complaint(
                value, table.cells.index[members[0]], f"has no {name!r}. Give it one."
            )
    numbers = table.cells.index.to_numpy()
    cells = {}
    origins = {}
    for place, (_, j, sources) in enumerate(columns):
        taken = table.cells[j].array.take(sources, allow_fill=True)
        cells[place] = pd.Series(taken, numbers[firsts], table.cells[j].dtype)
        origins[place] = numbers[np.where(sources < 0, firsts, sources)]
    header = [column.name for column in columns]
    return replace(
        table,
        header=header,
        cells=pd.DataFrame(cells),
        origins=pd.DataFrame(origins, numbers[firsts]),
    )


def _layout(table: Table, tag: int, time: str | None) -> _Layout:
    kinds = {
        j: typed_kind(cells) or kind_of_text(cells, tidy(cells))
        for j, cells in table.cells.items()
        if j != tag and has_values(cells).any()
    }
    if len(kinds) < 2:
        raise ValueError("--pivot needs a column of times and one of values beside its own.")
    sizes = {j: table.cells[j].nunique() for j in kinds}
    named = [j for j in table.matches("value") if j in kinds]

    def as_time(j: int) -> tuple[bool, ...]:
        # Dates; or else the first numbers that recur, as a time does for each tag.
        is_dated = kinds[j] == "date" and sizes[j] > 1
        recurs = FEW_LEVELS < sizes[j] < len(table)  # A site's number has few levels.
        return j not in named, is_dated, recurs, kinds[j] != "category"

    clock = table.find(time) if time and table.matches(time) else max(kinds, key=as_time)
    others = [j for j in kinds if j != clock]
    # A row's own number comes before the time, and a quality code has few values.
    value = max(
        others, key=lambda j: (j in named, kinds[j] == "number", j > min(clock, tag), sizes[j], j)
    )
    others.remove(value)
    others = [j for j in others if sizes[j] < len(table) or kinds[j] != "number"]
    return _Layout(clock, value, others)


def _with_spellings_joined(tags: Values, rows: Ints) -> Values:
    # Tags that differ only in case are two quantities if they ever meet at one time.
    names = dict[str, str]()
    counts = np.bincount(tags.numbers.astype(np.int64))
    for places in spelling_sets(tags):
        inside = np.isin(tags.numbers, places)
        if np.unique(rows[inside]).size == inside.sum():
            commonest = tags.labels[max(places, key=counts.__getitem__)]
            names |= {tags.labels[place]: commonest for place in places}
    return relabelled(tags, names)


def _sources(table: Table, value: int, members: Ints, rows: Ints, name: str) -> Ints:
    # For each wide row, which of one tag's long rows fills it.
    sources = np.full(rows.max() + 1, -1)
    cells = table.cells[value].array
    sources[rows[members[::-1]]] = members[::-1]
    if (clash := cells[members] != cells[sources[rows[members]]]).any():
        at = members[np.argmax(clash)]
        numbers = table.cells.index
        problem = f"differs from row {numbers[sources[rows[at]]]}, of the same time and {name!r}."
        raise table.complaint(value, numbers[at], f"{problem} Keep one of them.")
    return sources


def _wide_rows(times: np.ndarray, tags: np.ndarray, labels: list[pd.Series]) -> np.ndarray:
    def repeats(rows: np.ndarray) -> int:
        return int(pd.DataFrame({"row": rows, "tag": tags}).duplicated().sum())

    rows = times
    for column in labels:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        finer = np.unique(rows * (codes.max() + 1) + codes, return_inverse=True)[1]
        # Rare repeats are slips, which a quality flag must not turn into rows.
        if repeats(finer) < repeats(rows) > RARE * rows.size and finer.max() + 1 < rows.size:
            rows = finer
    return rows


def _is_steady(cells: pd.Series, firsts: np.ndarray) -> bool:
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    return bool((codes == codes[firsts]).all())
