"""What the monitor's tests take, and what they return."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from nearfit._runtime.types import Bools, Floats, Ints

KINDS = "range", "relation", "frozen", "dead", "label", "drift"
RANGE, RELATION, FROZEN, DEAD, LABEL, DRIFT = range(len(KINDS))
TARGET = -1  # As a cause.

# These trade faults found against false alarms in the `faults` suite.
MODEL_ERROR = 0.17  # In sds: what a model's own error may add to every row of a file.
SUSPICIOUS = 2.5e-4  # A test speaks only below this p-value, where its modelled tail begins.
TAIL = 4.0  # Beyond healthy rows, a statistic's tail falls as this power, or more slowly.
DEADBAND = 2 / 3  # In a record, an alarm clears only under this share of its limit (ISA 18.2).
SHARED = 30  # In a test of averages, so many rows make one trial.

Alarms = np.ndarray  # Of this type: one for each suspicious row and cause.
ALARM = np.dtype(
    [
        ("row", np.int64),
        ("cause", np.int64),  # A tag's place, or `TARGET`.
        ("kind", np.int64),
        ("p_value", float),
        ("size", float),  # In sds.
        ("onset", float),  # The place at which it began.
        ("error", float),  # The tag less its expected value, if that is known.
    ]
)


def alarms_at(rows: Ints, **fields: Any) -> Alarms:
    """Return alarms for these rows. A number that is not given is NaN."""
    alarms = np.empty(rows.size, ALARM)
    for name in ALARM.names or ():
        alarms[name] = rows if name == "row" else fields.get(name, np.nan)
    return alarms


NO_ALARMS = alarms_at(np.arange(0), cause=0, kind=0)


class Tags(NamedTuple):
    """The next rows of one unit, in order."""

    values: Floats  # A label is its place among the model's, or else -1.
    decimals: Ints
    slack: Floats  # How far rounding may have moved a value.
    is_muted: Bools  # By tag. Its values are NaN.
    places: Floats  # The time, or else the row's number.


class Finding(NamedTuple):
    """How unlikely each row is, and why."""

    p_values: Floats  # NaN if the row was not tested.
    alarms: Alarms


class Test(Protocol):
    """A frozen test. What it carries from one block of rows to the next is in its `state`."""

    def start(self) -> Floats:
        """Return the state before the first row."""

    def judge(self, tags: Tags, state: Floats) -> Finding:
        """Test the rows, and advance the state in place."""


def normal_scores(residuals: Floats, p_values: Floats) -> Floats:
    """Return the normal deviates that have these signs and two-sided p-values."""
    return -np.sign(residuals) * ndtri(np.maximum(p_values, 1e-300) / 2)
