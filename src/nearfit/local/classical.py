"""R's standard errors and intervals, which assume one noise level everywhere.

The formulas are those of Cleveland, Grosse and Shyu (1992).
"""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.state import State, cached_on, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.quantiles import median
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.laws import Student
from nearfit.local.average import Average
from nearfit.local.dense import dense_window
from nearfit.local.engine.smoother import Smoother
from nearfit.local.regression import Regression

# tr(M^2) needs the hat matrix. Beyond this many rows df = tr(M), which is a little smaller.
_EXACT_DF_ROWS = 1000


class _Inference:
    """With L the first fit's hat matrix and M = (I - L)(I - L)': s^2 = sum(w r^2) / tr(M)."""

    def __init__(self, model: Regression) -> None:
        self.model = model
        y = model.y
        weights = model.weights
        if (model.robustness < 1).any():
            y = self._pseudovalues()
        first = model.at_rows(Smoother(model.engine, y, weights, np.ones(y.size)))
        self.one_delta = float(np.sum(1 - 2 * weights * first.influence + first.variance))
        residual_sum = weights @ (y - first.values) ** 2
        # A fit that interpolates leaves nothing to estimate the noise from.
        self.noise = np.sqrt(residual_sum / self.one_delta) if self.one_delta > 1e-8 else np.inf
        self.smoother = Smoother(model.engine, model.y, weights * model.robustness, 1 / weights)

    def _pseudovalues(self) -> Floats:
        model = self.model
        fitted = model.fitted
        residuals = model.y - fitted
        sizes = np.abs(residuals) * np.sqrt(model.weights)
        limit = 6 * median(sizes) or np.inf
        slope = np.mean(np.sqrt(model.robustness) * (1 - 5 * (sizes / limit) ** 2))
        return fitted + model.robustness * residuals / slope

    @derived
    def df(self) -> float:
        """tr(M)^2 / tr(M^2)."""
        model = self.model
        if model.y.size > _EXACT_DF_ROWS or np.isinf(self.noise):
            return max(self.one_delta, 1.0)
        windows = zip(model.points, model.row_radii, strict=True)
        hat = np.array([dense_window(model, model.weights, *window)[1] for window in windows])
        residual_maker = np.eye(len(hat)) - hat
        return self.one_delta**2 / float(np.square(residual_maker @ residual_maker.T).sum())


@dataclass(frozen=True)
class ClassicalErrors(State):
    """Everything follows from the regression's own rows, so nothing is stored."""

    def _inference(self, model: Regression) -> _Inference:
        return cached_on(self, "inference", lambda: _Inference(model))

    def standard_errors(self, model: Regression, queries: Floats, term: int) -> Floats:
        """Return those of one coefficient."""
        inference = self._inference(model)
        return inference.noise * np.sqrt(model.at(queries, inference.smoother, term=term).variance)

    def distribution(self, model: Average, X: Floats, levels: Ints | None = None) -> Distribution:
        regression = model.lead.regression
        inference = self._inference(regression)
        values, disagreement, _ = model.consensus(X)
        variance = regression.at(model.lead.locate(X), inference.smoother).variance
        std = np.hypot(inference.noise * np.sqrt(variance), disagreement)
        scale = np.hypot(inference.noise * np.sqrt(1 + variance), disagreement)
        return Distribution(values, std, 0.0, inference.df, scale, Student(inference.df))
