"""The predictor of a record, and its error model."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import REACH
from nearfit._stats.ridge import Linear
from nearfit.calibration.additive import Covariates
from nearfit.calibration.calibration import Calibration
from nearfit.calibration.distribution import Distribution
from nearfit.models.fit import Fit
from nearfit.table.frame import Frame, as_frame


@dataclass(frozen=True)
class Learner(State):
    """A ridge regression, plus perhaps a nonlinear fit to its residuals."""

    linear: Linear
    nonlinear: Fit | None
    weight: float = 1.0


@dataclass(frozen=True)
class ForwardBlend(State):
    """The learners' weighted sum. Nonlinear fits see no value beyond their training range."""

    ranges: Annotated[Floats, "2 features"]
    current: Annotated[Ints, "current"]  # The features that are not moving averages.
    learners: list[Learner]

    def values(self, X: Floats) -> Floats:
        """Return each learner's predictions, shape (learners, rows)."""
        inside = np.clip(X, *self.ranges)
        X = within_reach(X, self.ranges)
        values = np.array([learner.linear.predict(X) for learner in self.learners])
        for row, learner in zip(values, self.learners, strict=True):
            if (fit := learner.nonlinear) is not None:
                row += fit.predict(
                    fit.encoder.encode(nonlinear_inputs(inside, self.current, learner.linear))
                )
        return values

    def predict(self, X: Floats) -> Floats:
        weights = np.array([learner.weight for learner in self.learners])
        return (weights[:, None] * self.values(X)).sum(axis=0)

    @property
    def remembers(self) -> bool:
        """Whether any moving average has a say."""
        past = np.setdiff1d(np.arange(self.ranges.shape[1]), self.current)
        return any(learner.linear.slopes[past].any() for learner in self.learners)


def within_reach(X: Floats, ranges: Floats) -> Floats:
    """Winsorize each feature at the furthest that a slope is followed."""
    reach = REACH * np.ptp(ranges, axis=0)
    return np.clip(X, ranges[0] - reach, ranges[1] + reach)


def nonlinear_inputs(X: Floats, current: Ints, linear: Linear) -> Frame:
    """Return the current features, and the ridge's value."""
    return as_frame(np.column_stack([X[:, current], linear.predict(X)]))


@dataclass(frozen=True)
class ForwardErrors(State):
    """The errors of later rows. The part of them that lasts counts as the fit's own."""

    calibration: Calibration
    lasting: float  # Its share of the variance.

    def distribution(
        self, model: ForwardBlend, X: Floats, levels: Ints | None = None
    ) -> Distribution:
        return self.about(model.predict(X))

    def about(self, values: Floats) -> Distribution:
        """Return the distribution of later readings around these predictions."""
        at = Covariates(values[:, None])
        noise = self.calibration.noise(at)
        # Where a record was quiet, it may drift next: as in `Calibration.from_variances`, an error
        # that the folds have not seen is no smaller than their mean absolute one.
        sd = np.maximum(noise, self.calibration.scale.level)
        distribution = self.calibration.distribution(at, values, sd, 0 * sd)
        return replace(distribution, std=sd * math.sqrt(self.lasting))
