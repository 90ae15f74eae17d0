"""The fitted state of a local regression on one target."""

from dataclasses import dataclass

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats
from nearfit.calibration.calibration import Calibration
from nearfit.calibration.distribution import Distribution
from nearfit.local.classical import ClassicalErrors
from nearfit.local.dense import descend
from nearfit.local.errors import LocalErrors, calibrations, standard_errors
from nearfit.local.regression import Regression
from nearfit.local.restraint import restrain


@dataclass
class LocalModel(State):
    """A regression, with how it is solved, damped away from its rows and given intervals."""

    regression: Regression
    solver: str
    noise: str
    noise_share: float | None = None  # Of y's variance; with None, no fit is damped.
    calibrations: list[Calibration] | None = None  # Made when they are first needed.

    @property
    def X(self) -> Floats:
        return self.regression.X

    @property
    def degree(self) -> int:
        return self.regression.degree

    @property
    def freedom(self) -> float:
        return self.regression.freedom

    @derived
    def _errors(self) -> ClassicalErrors | LocalErrors:
        if not self.calibrate():
            return ClassicalErrors(self.regression)
        return LocalErrors(self.regression, self.calibrate())

    def calibrate(self) -> list[Calibration]:
        if self.calibrations is None:
            is_classical = self.noise == "constant" and self.regression.groups is None
            self.calibrations = [] if is_classical else calibrations(self.regression)
        return self.calibrations

    def answer(self, X: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients at X, and the sd that distance from the rows adds to a value."""
        regression = self.regression
        queries = self.regression.locate(X)
        fits = regression.at(queries, regression.smoother)
        if self.solver == "gradient":
            order = regression.engine.order(queries)
            fits.coefficients[order] = descend(regression, queries[order])
        added = restrain(regression, self.noise_share, queries, fits)
        return fits.coefficients, added

    def predict(self, X: Floats) -> Floats:
        return np.ascontiguousarray(self.answer(X)[0][:, 0])

    def polynomials(self, X: Floats) -> Floats:
        """Return each query's coefficients in X's units."""
        return self.regression.in_units(self.answer(X)[0], self.degree)

    def slope_errors(self, X: Floats) -> Floats:
        """Return the standard errors of the slopes, in X's units."""
        regression = self.regression
        std = np.zeros(X.shape)
        queries = regression.locate(X)
        for term, j in enumerate(np.flatnonzero(regression.scale * self.degree), 1):
            if regression.dispersions is None:
                std[:, j] = self._errors.standard_errors(queries, term)
            else:
                std[:, j] = standard_errors(regression, queries, term)[0]
        return std * regression.scale

    def slopes(self, X: Floats, with_std: bool) -> Floats:
        """Return the slopes, (n, features), and perhaps beside them their standard errors."""
        p = X.shape[1]
        found = np.pad(self.polynomials(X), ((0, 0), (0, p)))[:, 1 : 1 + p]
        return np.hstack([found, self.slope_errors(X)]) if with_std else found

    def spans(self, X: Floats) -> Floats:
        return self.regression.extent.spans(self.regression.locate(X))

    def distribution(self, X: Floats) -> Distribution:
        coefficients, added = self.answer(X)
        values = np.ascontiguousarray(coefficients[:, 0])
        return self._errors.distribution(self.regression.locate(X), values, added)
