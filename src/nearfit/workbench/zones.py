"""A record's local time. People keep to their clocks when those change, so its cycles do too."""

from collections import Counter
from dataclasses import replace
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats
from nearfit.table.dataset import Dataset
from nearfit.table.kinds import typed_kind
from nearfit.table.parser import Parser
from nearfit.table.text import tidy, without_zones
from nearfit.table.values import Spelling, as_days, as_times

AS_WRITTEN = "as written"  # In place of a zone's name: each row has its own offset.


def _has_offsets(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return typed_kind(cells) == "number"  # A count of time is from a moment in UTC.
    first = tidy(cells.dropna()[:1])
    return not without_zones(first).equals(first)


def local_offsets(cells: pd.Series, days: Floats, zone: str, habit: Spelling) -> Floats:
    """Return how far the local clock is ahead of these times. Times without an offset are local."""
    if not _has_offsets(cells) or (zone == AS_WRITTEN and typed_kind(cells) == "number"):
        return np.zeros(days.size)
    if zone == AS_WRITTEN:
        text = without_zones(tidy(cells)).to_frame()
        local = Parser(strays=Counter(), day_first=habit.day_first).read(text, 0, "date").numbers
    else:
        moments = pd.Series(as_times(days, "date")).dt.tz_localize("UTC").dt.tz_convert(zone)
        local = as_days(moments.dt.tz_localize(None))
    return np.nan_to_num(np.round((local - days) * 1440) / 1440)


def with_local_clock(data: Dataset, cells: pd.Series) -> Dataset:
    """Note the zone of a training table's times, if they have one other than UTC."""
    if data.times is None or typed_kind(cells) == "number" or not _has_offsets(cells):
        return data
    name = str(getattr(cells.dtype, "tz", ""))
    zone = name if name and name in available_timezones() else AS_WRITTEN
    offsets = local_offsets(cells, data.times, zone, data.spellings.get(str(data.time), Spelling()))
    return replace(data, offsets=offsets, zone=zone) if offsets.any() else data
