"""Values that look like missing-value codes, such as -9999, judged by their own column alone."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Bools, Floats
from nearfit._stats.robust import bulk_range
from nearfit.table.encoding import Column
from nearfit.table.values import Values

_NINES = [float("9" * n + tail) for n in range(2, 11) for tail in ("", ".9", ".99", ".999")]
_WRITTEN = [*(-n for n in _NINES), *(n for n in _NINES if n >= 999), -999.25]
_WRITTEN += [-32768, -32767, 32767, 32768, 65535, -6999, -7777, -7999, -8888]
# With those that single precision rounds, as -999.9 to -999.900024.
_CLASSIC = np.unique([*_WRITTEN, *(float(np.float32(n)) for n in _WRITTEN if abs(n) < 1e4)])
FILL = 1e30  # From here up: netCDF's fill values, and the largest floats.
# In ranges of the readings, beyond them. Nearer, more true values would be doubted; further, more
# codes would be fitted (tests/guesses).
_FAR = 2  # A code is suspect.
_ABSURD = 10  # It may be missing with no word from y.
_MAX_CODES = 6  # In one column. More are its ordinary values (tests/guesses).
# Fewer different numbers are settings or alarms, whose steps say nothing (tests/guesses).
MIN_READINGS = 10
_MIN_REPEATS = 3  # Of a code that is not classic. With fewer, it is an outlier (tests/guesses).


class Suspects(NamedTuple):
    """A column's values that look like codes."""

    apart: list[float]  # From all the readings.
    possible: list[float]  # Worth only a note.


def is_classic(values: Floats | float) -> Bools:
    """Mark the values that are customary as codes."""
    values = np.atleast_1d(values)
    classic = np.abs(values) >= 99
    large = values[classic]
    places = np.searchsorted(_CLASSIC, large).clip(max=_CLASSIC.size - 1)
    classic[classic] = (_CLASSIC[places] == large) | (np.abs(large) >= FILL)
    return classic


def _far_codes(values: Floats, low: float, high: float, ranges: float) -> list[float]:
    margin = ranges * (high - low)
    far = values[(values < low - margin) | (values > high + margin)]
    return np.unique(far[is_classic(far)]).tolist()


def is_absurd(value: float, readings: Floats) -> bool:
    """Say whether the value is a classic code, negative, and ten ranges under the readings."""
    low = np.nanmin(readings)
    high = np.nanmax(readings)
    return value < 0 and bool(_far_codes(np.array([value]), low, high, _ABSURD))


def find_suspects(values: Floats) -> Suspects:
    """Return the classic codes far from the readings, and negative values that stand alone."""
    values = values[~np.isnan(values)]
    apart = list[float]()
    while (readings := values[~is_classic(values)]).size and np.ptp(readings):
        suspects = Suspects(_far_codes(values, readings.min(), readings.max(), _FAR), [])
        suspects = suspects if suspects.apart else _lowest(values)
        if not suspects.apart:
            highest = float(values.max())
            is_piled = is_classic(highest)[0] and np.sum(values == highest) >= _MIN_REPEATS
            return Suspects(apart, suspects.possible + [highest] * bool(is_piled))
        apart = apart + suspects.apart
        values = values[~np.isin(values, suspects.apart)]
        if len(apart) > _MAX_CODES:
            return Suspects([], [])
    return Suspects(apart, [])


def _lowest(values: Floats) -> Suspects:
    lowest = float(values.min())
    is_repeated = np.count_nonzero(values == lowest) >= _MIN_REPEATS
    if lowest >= 0 or not (is_repeated or is_classic(lowest)[0]):
        return Suspects([], [])
    rest = np.unique(values)[1:]
    if rest.size + 1 < MIN_READINGS:
        return Suspects([], [])
    gap = rest[0] - lowest
    size = np.ptp(rest)
    among_amounts = rest[0] >= 0 and gap > 5 * np.median(np.diff(rest))
    is_apart = among_amounts and lowest <= -9 and gap > 0.1 * size
    is_level = np.count_nonzero(values == rest[0]) >= _MIN_REPEATS  # Then that may be one too.
    if is_apart or gap > size or (is_level and lowest < bulk_range(values)[0]):
        return Suspects([lowest], [])
    return Suspects([], [lowest] * bool(among_amounts))


def without_new_codes(
    name: str, column: Values, trained: Iterable[Column]
) -> tuple[Values, list[str]]:
    """Return new rows without the classic codes that cannot be readings, and a note on each code.

    There is no y to ask, so only a wrong sign or an absurd size contradicts one.
    """
    classic = np.unique(column.numbers[is_classic(column.numbers)])
    if not classic.size:
        return column, []
    ends = np.array([(part.lowest, part.highest) for part in trained])
    low = ends.min()
    high = ends.max()
    absurd = _far_codes(classic, low, high, _ABSURD) if low < high else []
    codes = []
    notes = []
    for value in _far_codes(classic, low, high, _FAR)[:_MAX_CODES]:
        fact = f"{name!r} has {value:.10g}, far from its training values"
        if value in absurd or value < 0 <= low:
            codes.append(value)
            notes.append(f'{fact}: read as a gap. With `missing="none"` it is a value.')
        else:
            notes.append(f"{fact}: read as a value. With `missing={value:.10g}` it is a gap.")
    return column.without(codes), notes
