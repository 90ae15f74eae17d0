"""Missing-value codes, such as -9999, which loggers write in place of a gap."""

import re

import numpy as np

from nearfit._typing import Floats

_CUSTOMARY = re.compile(r"-?9{3,}(\.9+)?|-99(\.9+)?|-999\.25|-?3276[78]|65535")
_FEWEST_READINGS = 8


def _is_customary(value: float) -> bool:
    return abs(value) >= 1e30 or bool(_CUSTOMARY.fullmatch(f"{value:.12g}"))


def far_codes(values: Floats, low: float, high: float) -> list[float]:
    """Return the customary codes among the values that lie far outside a range of readings."""
    far = np.unique(values[(values < low - 2 * (high - low)) | (values > high + 2 * (high - low))])
    return [float(value) for value in np.r_[far[:3], far[3:][-3:]] if _is_customary(value)]


def find_codes(values: Floats) -> tuple[list[float], list[float]]:
    """Return the values that are plainly codes, and those that might be."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ends = np.unique(np.r_[distinct[:3], distinct[-3:]])
    readings = np.setdiff1d(distinct, [value for value in ends if _is_customary(value)])
    if readings.size < 2:
        return [], []
    codes = far_codes(ends, readings[0], readings[-1])
    counts, distinct = counts[~np.isin(distinct, codes)], distinct[~np.isin(distinct, codes)]
    if distinct.size <= _FEWEST_READINGS:
        return codes, []
    # The one negative value among amounts, again and again.
    lowest, gap, size = float(distinct[0]), distinct[1] - distinct[0], distinct[-1] - distinct[1]
    is_alone = lowest < 0 <= distinct[1] and (counts[0] >= 3 or _is_customary(lowest))
    if is_alone and lowest <= -9 and gap > 0.1 * size and gap > 5 * np.median(np.diff(distinct)):
        return [*codes, lowest], []
    is_apart = gap > size and counts[0] >= 3
    return codes, [lowest] * bool(
        (is_alone and gap > 3 * (distinct[2] - distinct[1])) or (is_apart and lowest < 0)
    )
