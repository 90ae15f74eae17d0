"""What the text of a cell means: a gap, a number or a date."""

import datetime
import re

import numpy as np
import pandas as pd

from nearfit._typing import Floats
from nearfit.table.values import as_days

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "\\n", "none", "nil"}
    | {"missing", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"}
)

# Full-width characters, and the spaces that group thousands.
_TO_ASCII = {0xFEE0 + code: code for code in range(33, 127)} | dict.fromkeys(
    [0xA0, 0x2009, 0x202F, 0x3000], 32
)
_CURRENCY = "[$€£¥₹] ?| ?[$€£¥₹]"
_GROUPING = {
    ".": "[, '\N{RIGHT SINGLE QUOTATION MARK}]",
    ",": "[. '\N{RIGHT SINGLE QUOTATION MARK}]",
}
_PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"

_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_TIME = rf"(?:(?:T|,? +){_CLOCK}(?: ?[AaPp][Mm])? ?(?:Z|UTC|GMT|[-+][0-9]{{2}}:?(?:[0-9]{{2}})?)?)?"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"(?P<month>(?i:{'|'.join(_MONTHS)})[A-Za-z]{{0,6}})\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
_WEEKDAY = r"(?:[A-Za-z]{3,9},? )?"
_YEAR_FIRST = r"(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})"
_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+(Z|[-+][0-9:]+)?)?"
PACKED_DATE = "(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])"
_DATE_FORMS = [
    f"^{form}(?P<time>{_TIME})$"
    for form in (
        _YEAR_FIRST,
        rf"(?P<first>[0-9]{{1,2}})[-/.](?P<second>[0-9]{{1,2}})[-/.]{_YEAR}",
        rf"{_WEEKDAY}{_DAY}[- /]?{_MONTH}[- /,]*{_YEAR}",
        rf"{_WEEKDAY}{_MONTH}[- /]{_DAY}[- /,]+{_YEAR}",
        rf"{_MONTH}[- /]{_YEAR}",
        r"(?P<month>[0-9]{1,2})/(?P<year>[0-9]{4})",
        r"(?P<year>[0-9]{4})[-/](?P<month>[0-9]{1,2})",
    )
]
_VALUE = re.compile(r"[-+(\N{MINUS SIGN}$€£¥₹ ]*[.,]?\d[-+\d.,:/'\seE%)$€£¥₹]*")


def is_value(cell: object) -> bool:
    """Say roughly whether one cell is a number or a date: enough to tell data from a header."""
    if not isinstance(cell, str):
        return cell is not None
    cell = cell.strip()
    return bool(_VALUE.fullmatch(cell)) or any(re.match(form, cell) for form in _DATE_FORMS)


def tidy(cells: pd.Series) -> pd.Series:
    """Return the cells as stripped text, with every spelling of a gap as NA."""
    text = cells.astype("string[pyarrow]")
    unusual = text.str.contains(r"[^ -~]", na=False)
    if unusual.any():
        text = text.mask(unusual, text[unusual].str.translate(_TO_ASCII))
    text = text.str.strip()
    return text.mask(text.str.lower().isin(MISSING))


def read_numbers(text: pd.Series, decimal: str) -> Floats:
    """Read tidy text with this decimal mark; what is not such a number is NaN."""
    numbers = np.full(len(text), np.nan)
    plain = text.str.fullmatch(_PLAIN_NUMBER if decimal == "." else "[-+]?[0-9]+", na=False)
    numbers[plain] = _cast(text[plain])
    rest = (text.notna() & ~plain).to_numpy(bool)
    if rest.any():
        odd = text[rest].str.replace("\N{MINUS SIGN}", "-").str.replace(_CURRENCY, "", regex=True)
        odd = odd.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        divisor = np.where(odd.str.endswith("%"), 100, 1)
        odd = odd.str.replace(" ?%$", "", regex=True)
        group, mark = _GROUPING[decimal], re.escape(decimal)
        whole = (
            rf"([0-9]*|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}})"
        )
        valid = odd.str.fullmatch(rf"[-+]?{whole}({mark}[0-9]*)?([eE][-+]?[0-9]+)?")
        odd = odd.where(valid).str.replace(group, "", regex=True).str.replace(",", ".")
        numbers[rest] = _cast(odd.where(odd.str.fullmatch(_PLAIN_NUMBER, na=False))) / divisor
    return np.where(np.isfinite(numbers), numbers, np.nan)


def read_plain_numbers(cells: pd.Series) -> Floats | None:
    """Read text that is all bare, finite numbers with a decimal point; otherwise return None."""
    text = cells.astype("string[pyarrow]")
    numbers = _cast(text) if text.str.fullmatch(_PLAIN_NUMBER).all() else None
    return numbers.copy() if numbers is not None and np.isfinite(numbers).all() else None


def _cast(text: pd.Series) -> Floats:
    return text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def read_dates(text: pd.Series, day_first: bool) -> Floats:
    """Read tidy text as days since 1970; what is not a date is NaN."""
    days = np.full(len(text), np.nan)
    iso = text.str.fullmatch(f"{_ISO}|{PACKED_DATE}", na=False).to_numpy(bool)
    days[iso] = _read_iso(text[iso])
    left = np.isnan(days) & text.str.contains("[0-9].*[0-9]", na=False).to_numpy(bool)
    for form in _DATE_FORMS:
        if left.any():
            found = left.copy()
            found[left] = text[left].str.fullmatch(form).to_numpy(bool)
            if found.any():
                days[found] = _assemble(text[found].str.extract(form), day_first)
            left &= ~found
    return days


def read_durations(text: pd.Series) -> Floats:
    """Read tidy text such as 13:05, 1:05 PM or 36:10:00.5 as days; anything else is NaN."""
    form = r"^([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))? ?(?:([AaPp])[Mm])?$"
    hours, minutes, seconds, half = (part for _, part in text.str.extract(form).items())
    clock = _cast(hours)
    clock = np.where(half.isna(), clock, clock % 12 + 12 * half.isin(["P", "p"]))
    return (
        clock + _cast(minutes) / 60 + _cast(seconds.fillna("0").str.replace(",", ".")) / 3600
    ) / 24


def _read_iso(text: pd.Series) -> Floats:
    return as_days(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))


def _assemble(parts: pd.DataFrame, day_first: bool) -> Floats:
    if "first" in parts:
        order = ("day", "month") if day_first else ("month", "day")
        parts = parts.rename(columns=dict(zip(("first", "second"), order, strict=True)))
    month = parts["month"].str[:3].str.lower()
    month = month.replace({name: str(number) for number, name in enumerate(_MONTHS, 1)})
    year = parts["year"].astype(int)
    latest = datetime.date.today().year + 20  # Two-digit years end twenty years from now.
    year = year.where(parts["year"].str.len() == 4, latest - (latest - year) % 100)
    day = parts["day"].str.zfill(2) if "day" in parts else "01"
    date = year.astype("string").str.zfill(4) + "-" + month.str.zfill(2) + "-" + day
    time = parts["time"].fillna("").str.replace("^(T|,? +)", "", regex=True).str.upper()
    time = time.str.replace("^([0-9]):", r"0\1:", regex=True).str.replace(",", ".")
    half = time.str.extract("([AP])M", expand=False).fillna("")
    hour = time.str[:2].replace("", "0").astype(int).to_numpy()
    # 12 AM is midnight, and 1 PM to 11 PM are twelve hours on.
    shift = 0.5 * ((half == "P").to_numpy(bool) & (hour < 12))
    shift -= 0.5 * ((half == "A").to_numpy(bool) & (hour == 12))
    time = time.str.replace(" |[AP]M|UTC|GMT", "", regex=True)
    return _read_iso((date + "T" + time).str.removesuffix("T")) + shift
