"""A prediction with all that its intervals and p-values need."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import stdtr, stdtrit

from nearfit._typing import Floats


class ErrorLaw(Protocol):
    """The distribution of a new reading's error, in units of its scale."""

    def bounds(self, level: float) -> Floats:
        """Return the central interval that holds this share of errors: shape (2,) or (n, 2)."""

    def p_values(self, errors: Floats) -> Floats:
        """Return twice the smaller tail probability of each error."""


@dataclass(frozen=True)
class Student:
    """Student's t, times a scale."""

    df: float
    scale: float = 1.0

    def bounds(self, level: float) -> Floats:
        upper = self.scale * float(stdtrit(self.df, (1 + level) / 2))
        return np.array([-upper, upper])

    def p_values(self, errors: Floats) -> Floats:
        return np.asarray(2 * stdtr(self.df, -np.abs(errors) / self.scale))


@dataclass(frozen=True)
class Forecast:
    """Fitted values and their uncertainty."""

    value: Floats
    std: Floats  # The standard error of the value.
    bias: Floats | float  # The smoothing bias that confidence bands allow for.
    df: float  # Of the standard error.
    scale: Floats  # Of a new reading's error.
    errors: ErrorLaw

    def interval(self, level: float, kind: str) -> Floats:
        """Return the ends, shape (n, 2), for a "prediction" or for the curve ("confidence")."""
        if kind == "prediction":
            return self.value[:, None] + self.scale[:, None] * self.errors.bounds(level)
        margin = Student(self.df).bounds(level)[1] * np.hypot(self.std, self.bias)
        return np.column_stack([self.value - margin, self.value + margin])

    def p_values(self, y: Floats) -> Floats:
        """Return each reading's two-sided p-value."""
        difference = y - self.value
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self.errors.p_values(np.where(difference == 0, 0, difference / self.scale))
