"""The spellings of a missing value, a number, a date and a duration."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearfit._runtime.types import Floats
from nearfit.table.values import as_days

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "\\n", "none", "nil"}
    | {"missing", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "#n/a", "#na", "#nv"}
    | {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"}
)
TRUTHS = {"true": 1.0, "false": 0.0}
ANSWERS = TRUTHS | {"yes": 1.0, "no": 0.0}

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

_WITH_UNIT = (  # For Arrow's regular expressions, which know Unicode's classes.
    r"^([-+\x{2212}]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    r"( ?(?:[\pL°‰]|[%$€£][\pL/])[\pL\pN°/^·*%]{0,11}(?: \pL{1,3})?| 1/\pL+)$"
)

_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AaPp][Mm])?"
_MOMENT = rf"^(.*?)(?:(?:T|,? +)({_CLOCK}) ?([A-Z]{{0,4}})([-+][0-9]{{2}}:?(?:[0-9]{{2}})?)?)?$"
_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+(Z|[-+][0-9:]+)?)?"
_PACKED = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
PACKED_DATE = f"{_PACKED}(?:(?:[01][0-9]|2[0-4])(?:[0-5][0-9]){{0,2}})?"
# Dates are parsed once their punctuation has become spaces, and their years have four digits.
_FORMATS = "%Y %m %d|%Y%m%d|%d %b %Y|%d %B %Y|%b %d %Y|%B %d %Y|%b %Y|%B %Y|%m %Y|%Y %m"
_ORNAMENTS = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=[0-9])(st|nd|rd|th)\b|(?<=sep)t\b"
_QUARTER = "^((?:19|20)[0-9]{2})[- ]?Q([1-4])$"
_ZONES = {  # By their hours east of Greenwich.
    name: hours
    for hours, names in {
        -8: "PST", -7: "PDT MST", -6: "MDT CST", -5: "CDT EST", -4: "EDT", 0: "Z UTC GMT WET",
        1: "BST WEST CET MEZ", 2: "CEST MESZ EET", 3: "EEST MSK", 9: "JST KST", 10: "AEST",
        11: "AEDT", 12: "NZST", 13: "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|(nov|dec)(ember)?"
)
_VALUE = re.compile(
    r"[-+(\N{MINUS SIGN}$€£¥₹ ]*[.,]?\d[-+\d.,:/'\seE%)$€£¥₹]*"
    rf"|[-\d./, T]+{_CLOCK}[-+\w: ]*"
    rf"|(?i:([a-z]{{3,9}},? )?(\d\d?[a-z.]{{0,2}}[- /]?)?({_MONTH})[-. /,]*\d[-\d/,:. adhmnprst]+)"
)


def is_value(cell: object) -> bool:
    """Say roughly whether one cell is a number or a date: enough to tell data from a header."""
    return bool(_VALUE.fullmatch(cell.strip())) if isinstance(cell, str) else cell is not None


def is_missing(cell: object) -> bool:
    """Say whether one cell spells a missing value."""
    return isinstance(cell, str) and cell.strip().lower() in MISSING


def tidy(cells: pd.Series) -> pd.Series:
    """Return the cells as stripped text, with NA for every missing value."""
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
        group = _GROUPING[decimal]
        mark = re.escape(decimal)
        whole = (
            rf"([0-9]*|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}})"
        )
        valid = odd.str.fullmatch(rf"[-+]?{whole}({mark}[0-9]*)?([eE][-+]?[0-9]+)?")
        odd = odd.where(valid).str.replace(group, "", regex=True).str.replace(",", ".")
        numbers[rest] = _cast(odd.where(odd.str.fullmatch(_PLAIN_NUMBER, na=False))) / divisor
    return np.where(np.isfinite(numbers), numbers, np.nan)


def split_units(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Split "5 bar" into "5" and " bar". A cell of any other form is whole, with the unit NA."""
    cells = pa.array(text, pa.large_string())
    units = pc.replace_substring_regex(cells, _WITH_UNIT, r"\2")
    parts = (
        pc.replace_substring_regex(cells, _WITH_UNIT, r"\1"),
        pc.if_else(pc.equal(units, cells), None, units),
    )
    numbers, units = (pd.Series(part, text.index, "string[pyarrow]") for part in parts)
    is_plain = text.str.fullmatch(_PLAIN_NUMBER, na=False)  # The e of 1e5 is no unit.
    return numbers.mask(is_plain, text), units.mask(is_plain)


def currencies(text: pd.Series) -> pd.Series:
    """Return each cell's currency sign, or NA."""
    return text.str.extract("([$€£¥₹])", expand=False)


def read_plain_numbers(cells: pd.Series) -> Floats | None:
    """Read text that is all bare, finite numbers with a decimal point; otherwise return None."""
    try:
        numbers = np.asarray(pa.array(cells.astype("string[pyarrow]")).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return numbers.copy() if np.isfinite(numbers).all() else None


def _cast(text: pd.Series) -> Floats:
    return text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def read_dates(text: pd.Series, day_first: bool) -> Floats:
    """Read tidy text as days since 1970; what is not a date is NaN."""
    days = np.full(len(text), np.nan)
    iso = text.str.fullmatch(_ISO, na=False).to_numpy(bool)
    days[iso] = as_days(pd.to_datetime(text[iso], format="ISO8601", utc=True, errors="coerce"))
    unread = np.isnan(days) & text.str.contains("[0-9].*[0-9]", na=False).to_numpy(bool)
    if unread.any():
        packed = f"^({_PACKED})T?([0-9]{{2}})([0-9]{{2}})?([0-9]{{2}})?$"
        rest = text[unread].str.replace(packed, r"\1 \2:\3:\4", regex=True)
        rest = rest.str.replace("::$", ":00", regex=True).str.removesuffix(":")
        date, clock, zone, offset = (part for _, part in rest.str.extract(_MOMENT).items())
        codes, dates = pd.factorize(date.fillna(""))
        time = read_durations(clock.mask(clock == "").fillna("0:00"))
        east = zone.mask(zone == "").fillna("Z").astype(object).map(_ZONES).to_numpy(float)
        hhmm = _cast(offset.fillna("").str.replace(":", "").str.pad(5, "right", "0"))
        east = east + np.trunc(hhmm / 100) + np.fmod(hhmm, 100) / 60
        time = np.where(time <= 1, time, np.nan) - east / 24
        days[unread] = _read_calendar(pd.Series(dates, dtype=object), day_first)[codes] + time
    return days


def without_zones(text: pd.Series) -> pd.Series:
    """Return dates as the clocks on the wall showed them, with no offset or name of a zone."""
    zone = r"(:[0-9]{2}(?:[.,][0-9]+)?(?: ?[AaPp][Mm])?) ?[A-Z]{0,4}(?:[-+][0-9:]{2,5})?$"
    return text.str.replace(zone, r"\1", regex=True)


def _read_calendar(text: pd.Series, day_first: bool) -> Floats:
    latest = datetime.date.today().year + 20  # Two-digit years end twenty years from now.
    is_number = text.str.fullmatch(r"[0-9]+[., ]?[0-9]*|[0-9]+-[0-9]{4}|[A-Za-z]+[0-9]{2}")
    text = text.mask(is_number & ~text.str.fullmatch(_PACKED), "")
    text = text.str.replace(_ORNAMENTS, "", regex=True)
    text = text.str.replace(_QUARTER, lambda q: f"{q[1]} {3 * int(q[2]) - 2}", regex=True)
    text = text.str.replace("(?<=[0-9])[-/., ]+|(?<=[A-Za-z])[-/., ]+", " ", regex=True)
    text = text.str.replace("(?<=[0-9])(?=[A-Za-z])|(?<=[A-Za-z])(?=[0-9])", " ", regex=True)
    text = text.str.replace(
        "^([0-9]{1,2} [0-9]{1,2}|[0-9 ]{0,3}[A-Za-z]+(?: [0-9]{1,2})?) ([0-9]{2})$",
        lambda match: f"{match[1]} {latest - (latest - int(match[2])) % 100}",
        regex=True,
    )
    days = np.full(len(text), np.nan)
    for form in ["%d %m %Y" if day_first else "%m %d %Y", *_FORMATS.split("|")]:
        unread = np.isnan(days) & (text.str.count(" ") == form.count(" ")).to_numpy(bool)
        days[unread] = as_days(pd.to_datetime(text[unread], format=form, errors="coerce"))
    return days


def read_durations(text: pd.Series) -> Floats:
    """Read tidy text such as 13:05, 1:05 PM, 36:10:00.5 or 2 days 01:00 as days; or else NaN."""
    form = (
        r"^(?:(-?[0-9]+) days?,? \+?)?([0-9]+):([0-5][0-9])"
        r"(?::([0-5][0-9](?:[.,][0-9]+)?))? ?(?:([AaPp])[Mm])?$"
    )
    text = text.str.replace("( days?)$", r"\1 0:00", regex=True)
    days, hours, minutes, seconds, half = (part for _, part in text.str.extract(form).items())
    clock = _cast(hours)
    clock = np.where(half.isna(), clock, clock % 12 + 12 * half.isin(["P", "p"]))
    seconds = 3600 * clock + 60 * _cast(minutes) + _cast(seconds.fillna("0").str.replace(",", "."))
    return _cast(days.fillna("0")) + seconds / 86_400
