"""What every test of the monitor takes, and what it returns."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from nearfit._runtime.types import Floats, Ints

# These trade faults found against false alarms in the `faults` suite.
HALF_LIVES = np.array([3.0, 12, 48, 192])  # In rows. Longer ones find smaller shifts, later.
MODEL_ERROR = 0.3  # In sds: what a model's own error may add to every row of a file.


class Observed(NamedTuple):
    """The next rows of one unit, in order."""

    inputs: Floats
    scores: Floats  # The readings' normal scores; NaN where there is none.
    places: Floats  # The time, or else the row's number.
    moments: Floats  # In units of the time for which a shift is reported; NaN for independent rows.


class Finding(NamedTuple):
    """For each row: how unlikely it is, and why."""

    p_values: Floats  # NaN if the row was not tested.
    causes: Ints  # Among the inputs; one more stands for the target.
    deviations: Floats  # In sds.
    onsets: Floats  # The place at which a lasting shift began.


class Test(Protocol):
    """A frozen test. What it carries from one block of rows to the next is in its `state`."""

    def start(self) -> Floats:
        """Return the state before the first row."""

    def judge(self, rows: Observed, state: Floats) -> Finding:
        """Test the rows, and advance the state in place."""


def normal_scores(residuals: Floats, p_values: Floats) -> Floats:
    """Return the normal deviates that have these signs and two-sided p-values."""
    return -np.sign(residuals) * ndtri(np.maximum(p_values, 1e-300) / 2)
