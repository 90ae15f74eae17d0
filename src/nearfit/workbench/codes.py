"""Missing-value codes, such as -9999, which loggers write for a missing reading.

A value that looks like one is missing only where the data contradict its plain reading.
"""

from dataclasses import replace

import numpy as np
from scipy.special import fdtr

from nearfit._runtime.messages import counted
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.serial import chord_errors
from nearfit._stats.ties import FEW_LEVELS
from nearfit.table.dataset import Dataset
from nearfit.table.evidence import (
    EXACT,
    SIGNIFICANCE,
    Baseline,
    extrapolated,
    most_related,
    rows_to_test,
    taken,
)
from nearfit.table.thresholds import RARE
from nearfit.table.values import Values, without
from nearfit.workbench.classification import held_out_correlation
from nearfit.workbench.order import sorted_dates
from nearfit.workbench.suspects import (
    FILL,
    MIN_READINGS,
    Suspects,
    find_suspects,
    is_absurd,
    is_classic,
)

# The correlation of held-out predictions with where a value occurs. Rules reach 0.9 to 1, and
# outages about 0 (tests/guesses).
_PREDICTED = 0.7


def without_codes(data: Dataset) -> Dataset:
    """Return the rows with NaN in place of their codes, and a note on each suspect value."""
    columns = data.inputs.columns
    names = data.inputs.display_names
    none = Suspects([], [])
    suspects = [find_suspects(c.numbers) if c.kind == "number" else none for c in columns]
    of_target = find_suspects(data.y)
    if not any(suspect != none for suspect in (of_target, *suspects)):
        return data
    in_time = data.times is not None or sorted_dates(data) is not None
    parts = [data.parts] if data.parts else []
    masked = [
        column.without(suspect.apart) for column, suspect in zip(columns, suspects, strict=True)
    ]
    notes = list(data.notes)
    codes = dict(data.codes)

    def settle(
        name: str, values: Floats, suspect: Suspects, missing: list[float], why: str
    ) -> Floats:
        for value in suspect.apart + suspect.possible:
            fact = f"{name!r} is {value:.10g} in {counted(int(np.sum(values == value)), 'row')}"
            if value in missing:
                verdict = ': a missing-value code, read as a gap. `missing="none"` keeps it.'
            else:
                reason = f", and is kept, as {why}" * (value in suspect.apart)
                verdict = f"{reason}. If that is a gap, give `missing={value:.10g}`."
            notes.append(fact + verdict)
        codes.update({name: missing} if missing else {})
        return without(values, missing)

    missing = _target_codes(data, of_target.apart, columns + parts, masked + parts, in_time)
    y = settle(data.target, data.y, of_target, missing, "the other columns predict it")
    usable = ~np.isnan(y) & (data.weights > 0)
    related = (
        most_related(masked + parts, y, usable)
        if data.target and any(s.apart for s in suspects)
        else []
    )
    is_exact = bool(related) and _is_exact(
        [(columns + parts)[k] for k in related], y, rows_to_test(usable, usable)
    )
    witness = f"{data.target!r} does not" if data.target else "there is no target to"
    for j, suspect in enumerate(suspects):
        others = [(masked + parts)[k] for k in related if k != j]
        raw = columns[j].numbers
        missing = [
            value
            for value in suspect.apart
            if (
                is_classic(value)[0]
                if not data.target
                else not _is_input(
                    value,
                    raw == value,
                    masked[j],
                    others,
                    y,
                    usable,
                    in_time or (is_absurd(value, masked[j].numbers) and not is_exact),
                )
            )
        ]
        numbers = settle(names[j], raw, suspect, missing, f"{witness} contradict it")
        columns[j] = columns[j]._replace(numbers=numbers)
    inputs = data.inputs.with_columns(columns)
    return replace(data, y=y, inputs=inputs, notes=notes, codes=codes)


def _target_codes(
    data: Dataset, suspects: list[float], plain: list[Values], masked: list[Values], in_time: bool
) -> list[float]:
    # A value is kept if the other columns predict it, and else missing if it is a classic code.
    if not suspects:
        return []
    readings = ~np.isnan(without(data.y, suspects)) & (data.weights > 0)
    related = most_related(masked, data.y, readings)
    is_exact = _is_exact([plain[j] for j in related], data.y, rows_to_test(readings, readings))
    columns = plain if is_exact else masked  # In an outage, every column may have its code.
    codes = []
    for value in suspects:
        marked = (data.y == value) & (data.weights > 0)
        if abs(value) >= FILL or not marked.any() or not readings.any():
            codes += [value] * bool(is_classic(value)[0])
            continue
        rows = rows_to_test(marked, readings | marked)
        line = extrapolated(taken([columns[j] for j in related], rows), data.y[rows], marked[rows])
        if np.median(np.abs(line - value)) < np.abs(data.y[readings] - value).min() / 2:
            continue
        # A historian's status, or a stop, says when codes occur. That does not make them readings.
        is_outage = in_time and not is_exact and is_absurd(value, data.y[readings])
        if not is_outage and _is_predicted(columns, marked, readings, is_exact, in_time):
            continue
        if is_classic(value)[0]:
            codes.append(value)
        elif in_time or not _is_outcome([columns[j] for j in related], marked, rows):
            raise ValueError(
                f"{data.target!r} is {value:.10g} in {counted(int(marked.sum()), 'row')}, apart "
                f"from its other values, and no column says when. If that is a gap, give "
                f'`missing={value:.10g}`; if it is a value, `missing="none"`.'
            )
    return codes


def _is_exact(columns: list[Values], y: Floats, rows: Ints) -> bool:
    # y is a smooth function of the columns, or a broken line in one of them.
    if rows.size < MIN_READINGS:
        return False
    settings = [
        c._replace(kind="category") if np.unique(c.numbers[rows]).size <= FEW_LEVELS else c
        for c in columns
    ]
    if np.abs(Baseline(settings, y, rows).residuals).max() < EXACT:
        return True
    for column in taken(columns, rows):
        x, heights = np.unique(np.column_stack([column.numbers, y[rows]]), axis=0).T
        if (np.diff(x) > 0).all():
            errors = chord_errors(x, heights, np.ones(x.size), np.arange(1, x.size - 1), 1)
            kinks = np.count_nonzero(np.abs(errors) > EXACT * np.ptp(heights))
            if kinks <= min(2 * FEW_LEVELS, rows.size // 4):
                return True
    return False


def _is_predicted(
    columns: list[Values], marked: Bools, readings: Bools, is_exact: bool, in_time: bool
) -> bool:
    # An outage is a run of rows, which anything slow can point to. So a run is held out whole,
    # unless it is one setting of a design or one step of an exact function.
    rows = rows_to_test(marked, readings | marked)
    marks = marked[rows]
    weights = np.where(marks, marked.sum() / marks.sum(), readings.sum() / (~marks).sum())
    runs = np.where(marks, np.cumsum(readings)[rows], rows)
    columns = [_randomly_imputed(column) for column in taken(columns, rows)]
    undated = [column for column in columns if column.kind != "date"]
    max_levels = rows.size // 2 if is_exact else FEW_LEVELS
    settings = [
        c for c in undated if c.kind == "category" or np.unique(c.numbers).size <= max_levels
    ]
    if is_exact and marked.sum() >= RARE * (readings | marked).sum():
        settings = columns  # A shorter stretch of a code in an exact curve is an outage.
    trials = [(undated, runs)] + [(settings, rows)] * (is_exact or not in_time)
    return any(
        held_out_correlation(features, marks, weights, blocks) > _PREDICTED
        for features, blocks in trials
    )


def _randomly_imputed(column: Values) -> Values:
    # That another column is missing too explains nothing.
    numbers = column.numbers.copy()
    missing = np.isnan(numbers)
    if column.kind == "category" and column.labels[0] == "":
        missing = numbers == 0
    numbers[missing] = (
        np.random.default_rng(0).choice(numbers[~missing], missing.sum())
        if not missing.all()
        else 0
    )
    return column._replace(numbers=numbers)


def _is_outcome(columns: list[Values], marked: Bools, rows: Ints) -> bool:
    # Its chance depends on some column, as that of a lost bet does on the odds.
    baseline = Baseline([], 1.0 * marked, rows)
    return any(baseline.depends_on(_randomly_imputed(column)) for column in taken(columns, rows))


def _is_input(
    value: float,
    marked: Bools,
    masked: Values,
    others: list[Values],
    y: Floats,
    usable: Bools,
    only_in_line: bool,
) -> bool:
    # If it hid a usual value, y would look there as it does anywhere, and vary as this column does.
    rows = rows_to_test(marked, usable & (marked | ~np.isnan(masked.numbers)))
    marks = marked[rows]
    outcomes = y[rows]
    if abs(value) >= FILL or marks.all() or not marks.any():
        return not is_classic(value)[0]
    plain = masked._replace(numbers=np.where(marked, value, masked.numbers))
    as_value, as_missing = (
        np.square(outcomes[marks] - extrapolated(taken([*others, x], rows), outcomes, marks)).sum()
        for x in (plain, masked)
    )
    if as_value < as_missing / 4:
        return True
    if only_in_line:  # y differs in an outage too, and the missing indicator will learn how.
        return False
    mixture = Baseline(others, y, rows)
    if not (is_classic(value)[0] or mixture.depends_on(taken([masked], rows)[0])):
        return True  # y has nothing to say of this column.
    inside = mixture.residuals[marks]
    outside = mixture.residuals[~marks]
    ratio = inside.var() * inside.size / max(inside.size - 1, 1) / (outside.var() + EXACT**2)
    is_narrower = inside.size > 1 and fdtr(inside.size - 1, outside.size, ratio) < SIGNIFICANCE
    is_narrower &= outside.std() > EXACT
    if not (is_narrower or mixture.gains_from(1.0 * marks[:, None])):
        return False
    is_beyond = (outcomes[marks] < outcomes[~marks].min()) | (
        outcomes[marks] > outcomes[~marks].max()
    )
    errors = Baseline([*others, masked, Values("category", 1.0 * marked, [])], y, rows).residuals
    return bool(is_beyond.mean() > 0.5 or errors[marks].std() <= 2 * errors[~marks].std() + EXACT)
