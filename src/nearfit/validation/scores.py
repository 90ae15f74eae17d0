"""Readings beside a model's answers, and their scores."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.scaling import moments

# The further rows of a record's scores.
UPDATED = "updated"
MEAN = "mean"
LAST = "last value"


@dataclass(frozen=True)
class Score(State):
    """One method's errors; each is None where it cannot be computed."""

    method: str
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    coverage: float | None = None


@dataclass(frozen=True)
class Assessment(State):
    """Readings beside a model's answers; NaN where there is no answer."""

    y: Annotated[Floats, "rows"]
    predicted: Annotated[Floats, "rows"]
    lower: Annotated[Floats, "rows"]
    upper: Annotated[Floats, "rows"]
    p_values: Annotated[Floats, "rows"]
    remoteness: Annotated[Floats, "rows"] | None = None

    @classmethod
    def of(cls, y: Floats, predicted: Floats) -> "Assessment":
        """Return that of predictions without intervals."""
        return cls(y, predicted, *np.full((3, y.size), np.nan))

    @property
    def answered(self) -> Bools:
        return np.isfinite(self.predicted - self.y)

    @property
    def misses(self) -> Floats:
        """Each error, over the distance to the interval's end on its side."""
        ends = np.where(self.y > self.predicted, self.upper, self.lower)
        return np.abs(self.y - self.predicted) / np.maximum(np.abs(ends - self.predicted), 1e-300)

    def take(self, rows: Any) -> "Assessment":
        parts: Any = (
            None if values is None else values[rows] for values in self.__getstate__().values()
        )
        return Assessment(*parts)

    def score(self, method: str, weights: Floats | None = None) -> Score:
        rows = self.answered
        if not rows.any():
            return Score(method)
        y = self.y[rows]
        errors = (self.y - self.predicted)[rows]
        weights = np.ones(y.size) if weights is None else weights[rows]
        rmse = math.hypot(*moments(errors, weights))
        spread = float(moments(y, weights)[1])
        inside = ((self.lower <= self.y) & (self.y <= self.upper))[rows & ~np.isnan(self.lower)]
        mae = float(np.average(np.abs(errors), weights=weights))
        r2 = 1 - (rmse / spread) ** 2 if spread else None
        return Score(method, rmse, mae, r2, float(inside.mean()) if inside.size else None)
