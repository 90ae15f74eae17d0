"""Missing-value codes, such as -9999, which loggers write in place of a gap.

A value that looks like one is a gap only where the data contradict its plain reading.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import fdtr

from nearfit._typing import Bools, Floats, Ints
from nearfit._words import counted
from nearfit.table.encoding import Column
from nearfit.table.evidence import SIGNIFICANCE, Baseline, linear_terms, rows_to_test
from nearfit.table.parser import without
from nearfit.table.values import Values
from nearfit.uncertainty.serial import chord_errors
from nearfit.workbench.classification import held_out_correlation
from nearfit.workbench.dataset import Dataset

_NINES = [float("9" * n + tail) for n in range(2, 11) for tail in ("", ".9", ".99", ".999")]
_WRITTEN = [*(-n for n in _NINES), *(n for n in _NINES if n >= 999), -999.25]
_WRITTEN += [-32768, -32767, 32767, 32768, 65535]
# With those that single precision rounds, as -999.9 to -999.900024.
_CLASSIC = np.unique([*_WRITTEN, *(float(np.float32(n)) for n in _WRITTEN if abs(n) < 1e4)])
_FILL = 1e30  # From here up: netCDF's fill values, and the largest floats.
_FAR, _ABSURD = 2, 10  # In ranges of the readings, beyond them.
_MAX_CODES = 6  # In one column. More are its ordinary values.
_MIN_READINGS, _MIN_REPEATS = 9, 3  # For a value to stand out without being a classic code.
_FEW_LEVELS = 12
_MAX_RELATED = 12  # The columns that a predictor's code is judged beside.
# Of held-out predictions of where a value occurs. Rules reach 0.9 to 1, and outages about 0.
_PREDICTED = 0.7
_EXACT = 1e-6  # Of the range of y.
_MIN_STEP = 0.1  # Of the rows: a shorter stretch of a code in an exact curve is an outage.


class Suspects(NamedTuple):
    """A column's values that look like codes."""

    apart: list[float]  # From all the readings.
    possible: list[float]  # Worth only a note.


def _is_classic(values: Floats) -> Bools:
    classic = np.abs(values) >= 99
    large = values[classic]
    places = np.searchsorted(_CLASSIC, large).clip(max=_CLASSIC.size - 1)
    classic[classic] = (_CLASSIC[places] == large) | (np.abs(large) >= _FILL)
    return classic


def _far_codes(values: Floats, low: float, high: float, ranges: float) -> list[float]:
    margin = ranges * (high - low)
    far = values[(values < low - margin) | (values > high + margin)]
    return np.unique(far[_is_classic(far)]).tolist()


def find_suspects(values: Floats) -> Suspects:
    """Return the classic codes far from the readings, and a negative value that stands alone."""
    values = values[~np.isnan(values)]
    readings = values[~_is_classic(values)]
    if not readings.size or not np.ptp(readings):
        return Suspects([], [])
    codes = _far_codes(values, readings.min(), readings.max(), _FAR)
    if len(codes) > _MAX_CODES:
        return Suspects([], [])
    values = values[~np.isin(values, codes)]
    lowest = values.min()
    is_classic = _is_classic(np.array([lowest]))[0]
    if lowest >= 0 or (np.count_nonzero(values == lowest) < _MIN_REPEATS and not is_classic):
        return Suspects(codes, [])
    rest = np.unique(values)[1:]
    if rest.size + 1 < _MIN_READINGS:
        return Suspects(codes, [])
    gap, size, steps = rest[0] - lowest, np.ptp(rest), np.diff(rest)
    among_amounts = rest[0] >= 0 and gap > 3 * steps[0]
    is_apart = among_amounts and lowest <= -9 and gap > max(0.1 * size, 5 * np.median(steps))
    if is_apart or gap > size:
        return Suspects([*codes, float(lowest)], [])
    return Suspects(codes, [float(lowest)] * bool(among_amounts))


def without_new_codes(
    name: str, column: Values, trained: Iterable[Column]
) -> tuple[Values, list[str]]:
    """Return new rows without the classic codes that cannot be readings, and a note on each code.

    There is no y to ask, so only a wrong sign or an absurd size contradicts one.
    """
    classic = np.unique(column.numbers[_is_classic(column.numbers)])
    if not classic.size:
        return column, []
    ends = np.array([(own.lowest, own.highest) for own in trained])
    low, high = ends.min(), ends.max()
    absurd = _far_codes(classic, low, high, _ABSURD) if low < high else []
    codes, notes = [], []
    for value in _far_codes(classic, low, high, _FAR)[:_MAX_CODES]:
        fact = f"{name!r} has {value:.10g}, far from its training values"
        if value in absurd or value < 0 <= low:
            codes.append(value)
            notes.append(
                f'{fact}: read as a missing-value code. With `missing="none"` it is a value.'
            )
        else:
            notes.append(f"{fact}: read as a value. With `missing={value:.10g}` it is a gap.")
    return _masked(column, codes), notes


def without_codes(data: Dataset, in_time: bool) -> Dataset:
    """Return the rows with gaps in place of their codes. Rows `in_time` have outages."""
    columns, names = data.inputs.columns, data.inputs.display_names
    none = Suspects([], [])
    suspects = [find_suspects(c.numbers) if c.kind == "number" else none for c in columns]
    of_target = find_suspects(data.y)
    if not any(own != none for own in (of_target, *suspects)):
        return data
    parts = [data.parts] if data.parts else []
    masked = [_masked(column, own.apart) for column, own in zip(columns, suspects, strict=True)]
    notes, codes = list(data.notes), dict(data.codes)

    def settle(name: str, values: Floats, own: Suspects, gaps: list[float], why: str) -> Floats:
        for value in own.apart + own.possible:
            fact = f"{name!r} is {value:.10g} in {counted(int(np.sum(values == value)), 'row')}"
            if value in gaps:
                verdict = ': a missing-value code, read as a gap. `missing="none"` keeps it.'
            else:
                kept = f", and is kept, as {why}" * (value in own.apart)
                verdict = f"{kept}. If that is a gap, give `missing={value:.10g}`."
            notes.append(fact + verdict)
        codes.update({name: gaps} if gaps else {})
        return without(values, gaps)

    gaps = _target_codes(data, of_target.apart, columns + parts, masked + parts, in_time)
    y = settle(data.target, data.y, of_target, gaps, "the other columns predict it")
    usable = ~np.isnan(y) & (data.weights > 0)
    related = _most_related(masked + parts, y, usable) if any(s.apart for s in suspects) else []
    for j, own in enumerate(suspects):
        others, raw = [(masked + parts)[k] for k in related if k != j], columns[j].numbers
        gaps = [
            value
            for value in own.apart
            if not _is_input(value, raw == value, masked[j], others, y, usable, in_time)
        ]
        numbers = settle(names[j], raw, own, gaps, f"{data.target!r} follows it")
        columns[j] = columns[j]._replace(numbers=numbers)
    inputs = data.inputs.with_columns(columns)
    return replace(data, y=y, inputs=inputs, notes=notes, codes=codes)


def _masked(column: Values, codes: list[float]) -> Values:
    return column._replace(numbers=without(column.numbers, codes))


def _taken(columns: list[Values], rows: Ints) -> list[Values]:
    return [column._replace(numbers=column.numbers[rows]) for column in columns]


def _most_related(columns: list[Values], y: Floats, usable: Bools) -> list[int]:
    rows = rows_to_test(usable, usable)
    if len(columns) <= _MAX_RELATED or not rows.size:
        return list(range(len(columns)))[:_MAX_RELATED]
    ranks = np.argsort(np.argsort(y[rows])) - (rows.size - 1) / 2

    def strength(column: Values) -> float:
        terms = linear_terms(column)
        return float((np.abs(ranks @ terms) / (terms.std(axis=0) + 1e-12)).max(initial=0))

    return np.argsort([-strength(c) for c in _taken(columns, rows)])[:_MAX_RELATED].tolist()


def _extrapolated(columns: list[Values], y: Floats, marked: Bools) -> Floats:
    # The linear fit to the other rows, at the marked ones.
    design = np.hstack([np.ones((y.size, 1)), *map(linear_terms, columns)])
    return design[marked] @ np.linalg.lstsq(design[~marked], y[~marked])[0]


def _target_codes(
    data: Dataset, suspects: list[float], plain: list[Values], masked: list[Values], in_time: bool
) -> list[float]:
    # A value is kept if the other columns predict it, and else a gap if it is a classic code.
    if not suspects:
        return []
    readings = ~np.isnan(without(data.y, suspects)) & (data.weights > 0)
    related = _most_related(masked, data.y, readings)
    is_exact = _is_exact([plain[j] for j in related], data.y, rows_to_test(readings, readings))
    columns = plain if is_exact else masked  # In an outage, every column may have its code.
    codes = []
    for value in suspects:
        marked = (data.y == value) & (data.weights > 0)
        if abs(value) >= _FILL or not marked.any() or not readings.any():
            codes.append(value)
            continue
        rows = rows_to_test(marked, readings | marked)
        line = _extrapolated(
            _taken([columns[j] for j in related], rows), data.y[rows], marked[rows]
        )
        if np.median(np.abs(line - value)) < np.abs(data.y[readings] - value).min() / 2:
            continue
        if _is_predicted(columns, marked, readings, is_exact, in_time):
            continue
        if _is_classic(np.array([value]))[0]:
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
    if rows.size < _MIN_READINGS:
        return False
    settings = [
        c._replace(kind="category") if np.unique(c.numbers[rows]).size <= _FEW_LEVELS else c
        for c in columns
    ]
    if np.abs(Baseline(settings, y, rows).residuals).max() < _EXACT:
        return True
    for column in _taken(columns, rows):
        x, heights = np.unique(np.column_stack([column.numbers, y[rows]]), axis=0).T
        if (np.diff(x) > 0).all():
            errors = chord_errors(x, heights, np.ones(x.size), np.arange(1, x.size - 1), 1)
            kinks = np.count_nonzero(np.abs(errors) > _EXACT * np.ptp(heights))
            if kinks <= min(2 * _FEW_LEVELS, rows.size // 4):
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
    columns = [_gaps_scrambled(column) for column in _taken(columns, rows)]
    undated = [column for column in columns if column.kind != "date"]
    most = rows.size // 2 if is_exact else _FEW_LEVELS
    settings = [c for c in undated if c.kind == "category" or np.unique(c.numbers).size <= most]
    if is_exact and marked.sum() >= _MIN_STEP * (readings | marked).sum():
        settings = columns
    trials = [(undated, runs)] + [(settings, rows)] * (is_exact or not in_time)
    return any(
        held_out_correlation(own, marks, weights, blocks) > _PREDICTED for own, blocks in trials
    )


def _gaps_scrambled(column: Values) -> Values:
    # That another column has a gap too explains nothing.
    numbers = column.numbers.copy()
    gaps = np.isnan(numbers)
    if column.kind == "category" and column.labels[0] == "":
        gaps = numbers == 0
    numbers[gaps] = (
        np.random.default_rng(0).choice(numbers[~gaps], gaps.sum()) if not gaps.all() else 0
    )
    return column._replace(numbers=numbers)


def _is_outcome(columns: list[Values], marked: Bools, rows: Ints) -> bool:
    # Its chance depends on some column, as that of a lost bet does on the odds.
    baseline = Baseline([], 1.0 * marked, rows)
    return any(baseline.depends_on(_gaps_scrambled(column)) for column in _taken(columns, rows))


def _is_input(
    value: float,
    marked: Bools,
    masked: Values,
    others: list[Values],
    y: Floats,
    usable: Bools,
    in_time: bool,
) -> bool:
    # If it hid a usual value, y would look there as it does anywhere, and vary as this column does.
    rows = rows_to_test(marked, usable & (marked | ~np.isnan(masked.numbers)))
    marks, outcomes = marked[rows], y[rows]
    if abs(value) >= _FILL or marks.all() or not marks.any():
        return False
    plain = masked._replace(numbers=np.where(marked, value, masked.numbers))
    as_value, as_gap = (
        np.square(
            outcomes[marks] - _extrapolated(_taken([*others, x], rows), outcomes, marks)
        ).sum()
        for x in (plain, masked)
    )
    if as_value < as_gap / 4:
        return True
    if in_time:  # An outage differs from other hours, whatever the value that it hides.
        return False
    mixture = Baseline(others, y, rows)
    inside, outside = mixture.residuals[marks], mixture.residuals[~marks]
    ratio = inside.var() * inside.size / max(inside.size - 1, 1) / (outside.var() + _EXACT**2)
    is_narrower = inside.size > 1 and fdtr(inside.size - 1, outside.size, ratio) < SIGNIFICANCE
    is_narrower &= outside.std() > _EXACT
    if not (is_narrower or mixture.gains_from(1.0 * marks[:, None])):
        return False
    is_beyond = (outcomes[marks] < outcomes[~marks].min()) | (
        outcomes[marks] > outcomes[~marks].max()
    )
    errors = Baseline([*others, masked, Values("category", 1.0 * marked, [])], y, rows).residuals
    return bool(is_beyond.mean() > 0.5 or errors[marks].std() <= 2 * errors[~marks].std() + _EXACT)
