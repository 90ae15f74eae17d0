"""From a table and its roles to the rows to fit, with a note on each guess."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, find, listing, matches
from nearfit._runtime.types import Floats, Ints
from nearfit.table.clocks import with_packed_dates
from nearfit.table.dataset import Dataset
from nearfit.table.evidence import merge_spellings
from nearfit.table.frame import Frame
from nearfit.table.kinds import containers, has_values, typed_kind
from nearfit.table.labels import crossed, label_key
from nearfit.table.parser import CellError, Parser
from nearfit.table.text import ANSWERS
from nearfit.table.thresholds import RARE
from nearfit.table.values import Values, row_numbers
from nearfit.workbench.codes import without_codes
from nearfit.workbench.conditions import selected
from nearfit.workbench.order import is_record, sorted_dates, with_time_settled
from nearfit.workbench.predictors import with_spellings_merged, without_idle_columns
from nearfit.workbench.roles import (
    Roles,
    as_dataframe,
    holds_dates,
    index_levels,
    split_missing,
    with_levels,
)
from nearfit.workbench.spikes import without_spikes
from nearfit.workbench.suspects import MIN_READINGS
from nearfit.workbench.timestamps import with_timestamps_read
from nearfit.workbench.zones import with_local_clock


def read_dataset(table: Any, roles: Roles, parser: Parser | None = None) -> Dataset:
    """Take the target from the last column and the predictors from the rest, unless named."""
    missing, may_guess = split_missing(roles.missing)
    parser = parser or Parser()
    notes = list[str]()
    parser.missing = missing
    table = _with_index(as_dataframe(table), roles, notes)
    data = with_timestamps_read(_as_given(table, roles, parser, notes), roles.time)
    data = with_spellings_merged(without_codes(data) if may_guess else data)
    if not roles.x:
        is_dated = roles.time == "auto" and sorted_dates(data) is not None
        data = without_idle_columns(data, data.times is not None or is_dated)
    data.inputs.require_predictor()
    if not (data.usable.any() or (data.has_reading.any() and is_record(data, roles.time))):
        chosen = ", among those that `where=` selects," * (roles.where is not None)
        needs = f"{data.target!r}, a predictor" if data.target else "a value"
        raise ValueError(f"No usable row is left: none{chosen} has {needs} and any weight.")
    notes = []
    if n_missing := int(np.isnan(data.y).sum()):
        notes.append(
            f"{data.target!r} is missing in {counted(n_missing, 'row')}, left out of the fit."
        )
    data = with_time_settled(replace(data, notes=data.notes + notes), roles.time)
    if data.time is not None and data.time_kind == "date":
        data = with_local_clock(data, table.iloc[:, find(list(table.columns), data.time)])
    return without_spikes(data) if may_guess and data.times is not None else data


def _with_index(table: pd.DataFrame, roles: Roles, notes: list[str]) -> pd.DataFrame:
    levels = index_levels(table)
    names = list(table.columns)
    if roles.time_column == "index" and "index" not in names and table.index.nlevels == 1:
        levels = {"index": table.index}
    wanted = [name for name in (*roles.named, *roles.ignore) if not matches(names, name)]
    dates = [cells for _, cells in table.items() if cells.dtype.kind == "M"]
    used = {
        name: level
        for name, level in levels.items()
        if any(matches([name], other) for other in wanted)
        or (holds_dates(level) and not any(level.equals(pd.Index(cells)) for cells in dates))
    }
    if not roles.x and (
        unused := [n for n, level in levels.items() if n not in used and level.name]
    ):
        notes.append(f"Left out the index, {listing(unused)}. To fit it, call reset_index() first.")
    return with_levels(table, used)


def _as_given(table: pd.DataFrame, roles: Roles, parser: Parser, notes: list[str]) -> Dataset:
    names = list(table.columns)
    require_columns(table, roles.named)
    free = roles.free(names)
    name = ""
    y = np.zeros(len(table))
    if roles.y != "":
        if roles.y is None:
            target, free = _last_column(table, free, parser, notes)
        else:
            target = find(names, roles.y)
        name = names[find(names, names[target])]  # Its name must be its own, to find it again.
        if target in (find(names, other) for other in (*roles.x, *roles.aside)):
            raise ValueError(f"Column {name!r} cannot be the target and have another role too.")
        y = _read_target(table, target, parser, notes)
    labels = {j for label in roles.category for j in matches(names, label) or [find(names, label)]}
    columns = {
        names[find(names, names[j])]: read_column(table, j, parser, "category" * (j in labels))
        for j in [find(names, other) for other in roles.x] or free
    }
    if not columns:
        purpose = f"predict {name!r} from" if name else "monitor"
        raise ValueError(f"There is no column to {purpose}. Name one with `x=`.")
    for other in columns if roles.x else []:
        if np.isnan(columns[other].numbers).all():
            raise ValueError(f"Column {other!r} has no values. Leave it out of `x=`.")
    inputs = Frame.of(list(columns), list(columns.values()))
    chosen = selected(table, roles.where, parser, inputs)
    weights = read_weights(table, roles.weight, y, parser) * chosen
    data = Dataset(name, y, inputs, weights, row_numbers(table.index), selected=chosen)
    data = _organised(data, table, roles, parser)
    for other, column in columns.items():
        if column.kind == "duration" and typed_kind(table.iloc[:, find(names, other)]) is None:
            notes.append(f"Read {other!r} as times: 1:30 is an hour and a half.")
    for other, spelling in parser.spellings.items():
        notes += [f"Read {other!r} as numbers in {spelling.unit!r}."] * bool(spelling.unit)
    return replace(data, notes=notes, spellings=dict(parser.spellings))


def _organised(data: Dataset, table: pd.DataFrame, roles: Roles, parser: Parser) -> Dataset:
    names = list(table.columns)
    if roles.time == "row":
        data = replace(data, times=np.full(data.y.size, np.nan))
    elif roles.time_column is not None:
        j = find(names, roles.time_column)
        time = read_column(table, j, parser)
        if time.kind == "category":
            time = parser.read(table, j, "date")  # Its error names the cell.
        data = replace(data, time=names[j], time_kind=time.kind, times=time.numbers)
    by = list(dict.fromkeys(find(names, name) for name in roles.by))
    parts = crossed([parser.read(table, j, "category") for j in by])
    data = replace(data, by=[names[j] for j in by], parts=parts)
    if roles.group is not None:
        j = find(names, roles.group)
        data = replace(
            data, group=names[j], groups=group_numbers(parser.read(table, j, "category"), data)
        )
    return data


def require_columns(table: pd.DataFrame, wanted: list[str], source: str = "The table") -> None:
    """Refuse a name that is no column, but a formula or one of the labels of a long table."""
    names = list(table.columns)
    for name in wanted:
        if matches(names, name):
            continue
        if "~" in name and matches(names, name.split("~")[0]):
            raise ValueError("nearfit takes no formula. Name the columns with `y=` and `x=`.")
        for other, cells in table.items():
            is_text = cells.dtype.kind in "OU" and not containers(cells).any()
            if is_text and cells.isin([name]).sum() > 1:
                raise ValueError(
                    f"{source} has no column {name!r}, but that is a label in {other!r}. For a "
                    f"column of each label, give --pivot {other}, or call DataFrame.pivot."
                )


def read_column(table: pd.DataFrame, j: int, parser: Parser, kind: str | None = None) -> Values:
    """Read the column at this position; one of lists or records is all missing."""
    cells = table.iloc[:, j]
    if 2 * containers(cells).sum() > cells.count():
        return Values("number", np.full(len(table), np.nan), [])
    values = parser.finite(cells, parser.read(table, j, kind or None))
    if not kind and (values := with_packed_dates(values)).kind == "date":
        parser.numbers.pop(j, None)
    return values


def _last_column(
    table: pd.DataFrame, free: list[int], parser: Parser, notes: list[str]
) -> tuple[int, list[int]]:
    # The target, and the columns that are left to predict it. A column that is rarely filled holds
    # alarms or remarks, unless it has readings.
    sparse = []
    for j in reversed(free):
        filled = has_values(table.iloc[:, j])
        if filled.mean() < RARE and filled.any():
            try:
                values = parser.read(table[filled], j)
            except CellError:
                break
            finally:
                parser.numbers.pop(j, None)
            if values.kind == "number" and np.unique(values.numbers).size >= MIN_READINGS:
                break
            sparse.append(j)
        elif filled.any():
            break
    else:
        raise ValueError("The table has no column left for the target. Name it with `y=`.")
    if sparse:
        notes.append(
            f"Left out {listing([table.columns[k] for k in sparse])}: nearly blank. The target is "
            f"{table.columns[j]!r}; choose another with `y=`."
        )
    return j, [k for k in free if k != j and k not in sparse]


def _read_target(table: pd.DataFrame, j: int, parser: Parser, notes: list[str]) -> Floats:
    cells = table.iloc[:, j]
    values = parser.read(table, j)
    if values.kind == "category":
        keys = {label_key(label) for label in values.labels} - {""}
        if keys <= ANSWERS.keys() or any(
            key[-1].isdigit() and key[0] in "-+.0123456789" for key in keys
        ):
            values = parser.read(table, j, "number")  # An error names the first word.
            notes += [f"Read {cells.name!r} as 1 for yes and 0 for no."] * (
                "no" in keys or "yes" in keys
            )
    if values.kind != "number":
        holds = "text" if values.kind == "category" else f"{values.kind}s"
        two = ", or code two outcomes as 1 and 0" * (values.kind == "category")
        raise ValueError(
            f"The target, column {cells.name!r}, holds {holds}. "
            f"Name a number column with `y=`{two}."
        )
    return parser.finite(cells, values).numbers


def group_numbers(column: Values, data: Dataset) -> Ints:
    # A row without a label is a group of its own.
    column = merge_spellings(column, data.inputs.columns, data.y, data.usable)[0]
    is_blank = (column.numbers == 0) & (column.labels[0] == "")
    singletons = len(column.labels) + np.arange(is_blank.size)
    return np.where(is_blank, singletons, column.numbers).astype(np.int64)


def read_weights(table: pd.DataFrame, name: str | None, y: Floats, parser: Parser) -> Floats:
    """Read a column of weights; only a row without a target may lack one."""
    if name is None:
        return np.ones(y.size)
    weights = read_column(table, find(list(table.columns), name), parser, "number").numbers
    if (bad := ~(weights >= 0) & ~np.isnan(y)).any():
        raise ValueError(
            f"In column {name!r}, row {row_numbers(table.index)[bad.argmax()]} has "
            f"{weights[bad.argmax()]:g}, which is not a weight. Use 0 to leave a row out."
        )
    return np.nan_to_num(weights)
