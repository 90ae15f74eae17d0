"""A record's latest rows, by which it knows a row sent again, and a late result's inputs."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.timeseries.sampling import Sampling

# A stated limit. A longer journal takes later results, and makes a larger file.
JOURNAL_ROWS = 2000

# The columns of a journal, in a model file too. The correction's scores follow them.
_ROW = "time", "key", "y"  # The key is a hash of the inputs, and 0 without any.
INHERITED = (
    "moment",
    "value",
    "extra",
    "alarm",
)  # A row without inputs takes these from its parent.
_ANSWER = "predicted", "sd", "is_informed", "p_value", "is_read"
ALARM_FIELDS = "cause", "kind", "size", "onset"  # Each has a column for each of a row's alarms,
MAX_CAUSES = 3  # of which so many are kept: a stated limit.
WIDTH = len(_ROW + INHERITED + _ANSWER) + MAX_CAUSES * len(ALARM_FIELDS)


@cache
def _entry(width: int) -> np.dtype:
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_ROW + INHERITED + _ANSWER, ())
    shapes |= dict.fromkeys(ALARM_FIELDS, (MAX_CAUSES,)) | {"scores": (width - WIDTH,)}
    return np.dtype([(name, float, shape) for name, shape in shapes.items()])


def fields(journal: Floats) -> np.ndarray:
    """Return a view of the journal's rows, whose columns go by name."""
    return journal.view(_entry(journal.shape[1]))[:, 0]


def hashed_rows(numbers: Floats) -> Floats:
    """Return a hash of each row that a float holds exactly; 0 if the row is all NaN.

    It takes seven digits of each number, as formats differ in the rest.
    """
    return _hashed(_single(numbers))


def _single(numbers: Floats) -> Floats:
    fractions, exponents = np.frexp(numbers)
    return np.ldexp(fractions.astype(np.float32).astype(float), exponents)


def _hashed(numbers: Floats) -> Floats:
    is_blank = np.isnan(numbers)
    bits = np.where(is_blank, np.inf, numbers + 0.0).view(np.uint64)
    # The finaliser of SplitMix64 (Steele et al. 2014), after a shift for each column.
    bits = bits + np.arange(numbers.shape[1], dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.where(is_blank.all(axis=1), 0, 1.0 + (bits.sum(axis=1) >> np.uint64(12)))


def _first_alike(*columns: Floats) -> Ints:
    keys = _hashed(np.column_stack(columns))
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[numbers]


def arrival_order(times: Floats, numbers: Floats, journal: Floats) -> Ints:
    """Keep the order, which says when each result came in, unless the inputs go back in time."""
    each = np.arange(times.size)
    if (np.diff(times) >= 0).all():
        return each
    keys = hashed_rows(numbers)
    answered = fields(journal)[~np.isnan(fields(journal)["predicted"])]
    twins = _first_alike(np.r_[answered["time"], times], np.r_[answered["key"], keys])
    is_first = (keys != 0) & (twins[answered.size :] == answered.size + each)
    if (np.diff(times[is_first]) >= 0).all():
        return each
    is_reversed = (np.diff(times) <= 0).all()  # Then so are the rows that share a time.
    return each[::-1] if is_reversed else np.argsort(times, kind="stable")


class Plan(NamedTuple):
    """What to do with rows that follow a journal. Positions count from the journal's start."""

    new: Ints  # They carry the record on.
    order: Ints  # Those, and the rows that borrow their inputs, as they are answered.
    parents: Ints  # For each of `order`, the row that has its inputs.
    sources: Ints  # For every row, the one that has its answer.
    is_earlier: Bools  # Its inputs lie before the record's end, and have no answer on file.
    waiting: Ints  # Readings whose inputs are yet to come,
    orphans: Ints  # and those whose inputs are not known.


def plan_rows(entries: np.ndarray, start: int, given: int, end: float, sampling: Sampling) -> Plan:
    """Sort out the entries: the waiting readings from `start` on, and the rows from `given` on."""
    times, keys, y = (entries[name] for name in _ROW)
    y = _single(y)
    each = np.arange(times.size)
    is_given = each >= start
    has_inputs = keys != 0
    has_reading = ~np.isnan(y)
    twins = _first_alike(times, keys)
    is_new = is_given & has_inputs & (twins == each) & (times >= end)
    is_known = has_inputs & (is_new | ~is_given)
    is_repeat = has_inputs & (is_new | ~np.isnan(entries["predicted"]))[twins]

    sources = each
    is_fresh = has_reading
    if not is_new[start:].all():
        same_reading = _first_alike(times, y)
        is_fresh = has_reading & (same_reading == each)
        same = _first_alike(times, keys, y)
        sources = np.where(same < each, same, np.where(has_reading, same_reading, twins))
        sources = np.where(is_given & ~is_new & ~is_fresh, sources, each)
        sources = sources[sources]

    asking = np.flatnonzero(is_given & ~is_new & (is_fresh | (~has_inputs & (sources == each))))
    known = np.flatnonzero(is_known)
    places = sampling.parents(times[asking], times[known], np.searchsorted(known, asking))
    places[asking < given] = -1
    # A result that comes before its inputs waits for the first row of its time or later.
    due = np.searchsorted(times[known], times[asking])
    scans = np.searchsorted(times[known], times[asking] + sampling.lead, "right")
    awaited = sampling.parents(times[asking], times[known], scans if sampling.lead else due + 1)
    is_ahead = (places < 0) & (due == known.size)
    turns = np.where(places < 0, np.maximum(due, awaited), places)
    places = np.where((places < 0) & ~is_ahead, awaited, places)
    parents, turns = np.append(known, -1)[np.stack([places, turns])]
    parents = np.where(is_known[twins[asking]], twins[asking], parents)
    # However many rows come at once, a result reaches back no further than the journal would.
    is_logged = is_new | ~is_given
    is_logged[asking] = True
    counts = np.cumsum(is_logged)
    has_parent = (parents >= 0) & (counts[asking] - counts[parents] <= JOURNAL_ROWS)

    new = np.flatnonzero(is_new)
    order = np.r_[new, asking[has_parent]]
    parents = np.r_[new, parents[has_parent]]
    turns = np.maximum(order, np.r_[new, turns[has_parent]])
    sequence = np.lexsort((order, order != parents, turns))
    is_unplaced = ~has_parent & has_reading[asking]
    return Plan(
        new=new,
        order=order[sequence],
        parents=parents[sequence],
        sources=sources,
        is_earlier=is_given & has_inputs & ~is_repeat,
        waiting=asking[is_unplaced & is_ahead],
        orphans=asking[is_unplaced & ~is_ahead & ~has_inputs[asking]],
    )
