"""From a long table (time, tag, value) to one with a column for each tag."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nearfit._words import listing
from nearfit.io.table import Table
from nearfit.table.kinds import has_values, kind_of_text, typed_kind
from nearfit.table.labels import read_labels
from nearfit.table.parser import Parser
from nearfit.table.text import tidy

_MANY_REPEATS = 0.1  # Of the rows. Fewer are slips, which a quality flag must not turn into rows.


def pivoted(table: Table, name: str, parser: Parser) -> Table:
    """Return a row for each time, with the cells as they were.

    Further columns of labels tell rows apart where the time alone does not, as a site does.
    """
    tag = table.find(name)
    kinds = {
        j: typed_kind(cells) or kind_of_text(cells, tidy(cells))
        for j, cells in table.cells.items()
        if j != tag and has_values(cells).any()
    }
    if len(kinds) < 2:
        raise ValueError(f"--pivot needs a column of times and one of values beside {name!r}.")
    time = next((j for j, kind in kinds.items() if kind == "date"), min(kinds))
    others = [j for j in kinds if j != time]
    named = [j for j in table.matches("value") if j in others]
    value = (named or [j for j in others if kinds[j] == "number"] or others)[-1]
    others.remove(value)
    _, places, tags = read_labels(table.cells[tag])
    with table.placing_errors():
        times = replace(parser, numbers={}).read(table.frame, time)
    # Times come in their order, and labels in that of the file.
    order = pd.factorize(times.numbers, sort=times.kind != "category", use_na_sentinel=False)[0]
    rows = _wide_rows(order, places, [table.cells[j] for j in others if kinds[j] == "category"])

    values, numbers = table.cells[value], table.cells.index.to_numpy()
    firsts = np.unique(rows, return_index=True)[1]
    steady = [j for j in others if _is_steady(table.cells[j], firsts[rows])]
    kept = sorted([time, *steady])
    wide = [table.cells[j].iloc[firsts].array for j in kept]
    origins, header, filled = (
        [numbers[firsts]] * len(kept),
        [table.names[j] for j in kept],
        has_values(values),
    )
    for place, own in pd.Series(places).groupby(places, sort=False).indices.items():
        own = own[filled[own]]
        sources = np.full(firsts.size, -1)
        sources[rows[own[::-1]]] = own[::-1]
        if (clash := values.array[own] != values.array[sources[rows[own]]]).any():
            at = own[np.argmax(clash)]
            problem = (
                f"differs from row {numbers[sources[rows[at]]]}, of the same time and {name!r}."
            )
            raise table.complaint(value, numbers[at], f"{problem} Keep one of them.")
        wide.append(values.array.take(sources, allow_fill=True))
        origins.append(np.where(sources < 0, numbers[firsts], numbers[sources]))
        header.append(tags[int(place)])
    if lost := [table.names[j] for j in others if j not in steady]:
        table.notes.append(f"Left out {listing(lost)}: --pivot keeps one value for each {name!r}.")
    cells = pd.DataFrame({j: pd.Series(own, dtype=own.dtype) for j, own in enumerate(wide)})
    cells.index = pd.Index(numbers[firsts])
    return replace(
        table, header=header, cells=cells, origins=pd.DataFrame(np.transpose(origins), cells.index)
    )


def _wide_rows(times: np.ndarray, tags: np.ndarray, labels: list[pd.Series]) -> np.ndarray:
    def repeats(rows: np.ndarray) -> int:
        return int(pd.DataFrame({"row": rows, "tag": tags}).duplicated().sum())

    rows = times
    for column in labels:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        finer = np.unique(rows * (codes.max() + 1) + codes, return_inverse=True)[1]
        if repeats(finer) < repeats(rows) > _MANY_REPEATS * rows.size:
            rows = finer
    return rows


def _is_steady(cells: pd.Series, firsts: np.ndarray) -> bool:
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    return bool((codes == codes[firsts]).all())
