"""Which of a table's columns can predict nothing: constants, identifiers and row numbers."""

import re
from dataclasses import replace

import numpy as np

from nearfit._runtime.messages import listing, name_words, shortened
from nearfit._runtime.types import Floats, Ints
from nearfit.table.dataset import Dataset
from nearfit.table.evidence import Baseline, extrapolated, merge_all_spellings, rows_to_test, taken
from nearfit.table.labels import differs_in_each_row
from nearfit.table.thresholds import MAX_LISTED
from nearfit.table.values import Values
from nearfit.workbench.order import orders_rows

_UNNAMED = re.compile(r"column1|unnamed: .*|rownames?|index level \d+")  # An index, written out.
_ID_NAME = re.compile(r"(^|[^a-z])(id|uuid|key|serial|no\.|nr|#)$|^(index|row|obs|n|no)( |$)")
_CONSTANT = "the same value in every row"
_NUMBERING = "it only numbers the rows"


def with_spellings_merged(data: Dataset) -> Dataset:
    """Make labels one where they differ only in case and y agrees, in `by` as in the predictors."""
    if "category" not in data.inputs.kinds and data.parts is None:
        return data
    columns = data.inputs.columns + ([data.parts] if data.parts else [])
    columns, merged = merge_all_spellings(columns, data.y, data.usable)
    notes = []
    for name, renames in zip(
        [*data.inputs.display_names, ", ".join(data.by)], merged, strict=False
    ):
        if pairs := ", ".join([f"{old!r} as {new!r}" for old, new in renames.items()][:MAX_LISTED]):
            notes.append(f"In {name!r}, read {pairs}: {data.target!r} does not tell them apart.")
    if not notes:
        return data
    parts = columns.pop() if data.parts else None
    inputs = data.inputs.with_columns(columns)
    return replace(data, inputs=inputs, parts=parts, notes=data.notes + notes)


def without_idle_columns(data: Dataset, in_time: bool) -> Dataset:
    """Leave out the columns that cannot predict a new row, and say so."""
    columns = dict(zip(data.inputs.display_names, data.inputs.columns, strict=True))
    reasons = {name: why for name, column in columns.items() if (why := _why_idle(name, column))}
    notes = []
    constants = [
        j
        for j, (name, column) in enumerate(columns.items())
        if reasons.get(name) == _CONSTANT and column.kind in ("number", "category")
    ]
    if not data.target:  # Then a constant is a tag like any other.
        reasons = {name: why for name, why in reasons.items() if why != _CONSTANT}
    # An identifier is tried last, so that a setting which counts alike takes the credit.
    for name in sorted((n for n, why in reasons.items() if why == _NUMBERING), key=_is_id_name):
        others = [
            column
            for other, column in columns.items()
            if other not in reasons and (column.kind != "date" or _is_id_name(name))
        ]
        others += [data.parts] if data.parts else []
        if data.target and _predicts(name, columns[name], others, data, in_time):
            del reasons[name]
            notes.append(
                f"{name!r} might only number the rows, but it predicts {data.target!r}. "
                "To leave it out, name it with `ignore=`."
            )
    numeric = [
        name
        for name, column in columns.items()
        if column.kind != "category" and not np.isnan(column.numbers).all()
    ]
    if len(reasons) == len(columns) and numeric:  # A row counter is the x of a bare series.
        del reasons[max(numeric, key=lambda name: np.unique(columns[name].numbers).size)]
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, why in reasons.items() if why == reason]
        notes.append(
            f"Left out {listing(names)}: {reason}. Choose the predictors yourself with `x=`."
        )
    predictors = [j for j, name in enumerate(columns) if name not in reasons]
    if not predictors:
        purpose = f"predict {data.target!r} from" if data.target else "monitor"
        raise ValueError(f"There is no column to {purpose}. {' '.join(notes)}")
    constants = [j for j in constants if j not in predictors]
    watched = data.inputs.select(constants) if constants else None
    inputs = data.inputs.select(predictors) if reasons else data.inputs
    return replace(data, inputs=inputs, watched=watched, notes=data.notes + notes)


def _is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name_words(name)) or _UNNAMED.fullmatch(name_words(name)))


def _counts(numbers: Floats) -> bool:
    return bool(numbers.size > 4 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _why_idle(name: str, column: Values) -> str | None:
    present = column.numbers[~np.isnan(column.numbers)]
    if not present.size:
        return "no values that can be fitted"
    if present.size == column.numbers.size and not np.ptp(present):
        return _CONSTANT
    if column.kind == "category":
        example = differs_in_each_row(column)
        return example and (
            f"text that differs in each row, such as {shortened(example)!r}, which is neither a "
            "number nor a date"
        )
    if column.kind != "number" or (present % 1 != 0).any():
        return None
    is_identifier = _is_id_name(name) and np.unique(present).size == present.size
    return _NUMBERING if is_identifier or _counts(present) else None


def _predicts(
    name: str, column: Values, others: list[Values], data: Dataset, in_time: bool
) -> bool:
    rows = rows_to_test(data.usable, data.usable)
    if _UNNAMED.fullmatch(name_words(name)) and not re.fullmatch(r"column\d+", data.target):
        return False
    if _is_id_name(name):
        numbers = column.numbers[data.usable]
        y = data.y[data.usable]
        is_serial = in_time and orders_rows(column.numbers, data)
        if is_serial or _is_ranked(y[np.argsort(numbers)]):
            return False
    if in_time:
        return _predicts_later_rows(column, others, data.y, rows)
    return Baseline(others, data.y, rows).depends_on(taken([column], rows)[0])


def _is_ranked(y: Floats) -> bool:
    # The table was sorted by y and then numbered, so that a new row's number says nothing.
    # The steps of sorted noise are erratic, and those of a function change little.
    steps = np.diff(y)
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    return bool(steps.size > 1 and is_sorted and np.diff(steps).std() > abs(steps.mean()) / 2)


def _predicts_later_rows(column: Values, others: list[Values], y: Floats, rows: Ints) -> bool:
    # Any record drifts with its row number. A setting also halves the last third's squared error.
    y = y[rows]
    later = np.arange(rows.size) >= 2 * rows.size // 3
    with_it, without_it = (
        np.square(y[later] - extrapolated(taken(columns, rows), y, later)).sum()
        for columns in ([*others, column], others)
    )
    return bool(with_it < without_it / 2)
