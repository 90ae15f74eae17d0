"""Months that are written without a day: 203103, or 2031 beside 3, "Mar" or "Q1"."""

import numpy as np

from nearfit.table.values import Values

_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PLACES = {name: 1.0 + i for i, name in enumerate(_NAMES)} | {
    f"q{k}": 1.0 * k for k in (1, 2, 3, 4)
}


def as_months(columns: list[Values]) -> Values | None:
    """Return each month's first day, if that is what one column or two plainly hold."""
    first = columns[0]
    if first.kind != "number" or len(columns) > 2:
        return None
    years, parts = np.divmod(first.numbers, 100)
    if len(columns) == 2:
        years, parts = first.numbers, columns[1].numbers
        if columns[1].kind == "category":
            places = [
                _PLACES.get(label[:3].lower(), -1 if label else np.nan)
                for label in columns[1].labels
            ]
            parts = np.array(places)[parts.astype(np.int64)]
    known = np.isfinite(years + parts)
    is_valid = (
        np.isin(years[known], range(1000, 3000)).all() and np.isin(parts[known], range(1, 13)).all()
    )
    if not is_valid or np.unique(years[known]).size < 2:
        return None
    length = 3 if parts[known].max() == 4 else 1  # Years that all end at 4 are of quarters.
    months = np.where(known, 12 * (years - 1970) + length * (parts - 1), 0).astype(np.int64)
    days = months.astype("M8[M]").astype("M8[D]").astype(float)
    return Values("date", np.where(known, days, np.nan), [])
