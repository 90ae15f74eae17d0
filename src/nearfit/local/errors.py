"""A local regression's side of the shared uncertainty layer."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import sample_rows
from nearfit._stats.serial import inflation
from nearfit.calibration.calibration import MAX_ROWS, Calibration, calibrate
from nearfit.calibration.distribution import Distribution
from nearfit.local.engine.smoother import Smoother
from nearfit.local.regression import Regression

_BIAS_RADIUS = 0.7  # Residuals are smoothed with this share of the radius to show the bias.


def calibrations(model: Regression) -> list[Calibration]:
    """Calibrate on the studentised residuals; with uneven weights, also at unit weight."""
    n = model.y.size
    weights = model.weights * model.robustness
    rows = sample_rows(n, MAX_ROWS)
    points = model.points[rows]
    if model.groups is not None:
        errors, _ = model.validation(rows).errors(model.radii(points), model.degree, capped=False)
        return [calibrate(points, model.y[rows] - errors, errors, blocks=model.groups[rows])]
    smoother = Smoother(model.engine, model.y, weights, model.copies / model.weights)
    fits = smoother.fit(points, model.radii(points), model.window, model.degree)
    # A residual's variance is 1 - 2 l_ii + sum_j l_ij^2 of the noise's; this is the leave-one-out
    # error over its own sd.
    leverage = (weights * model.copies)[rows] * fits.influence
    spread = model.weights[rows] * fits.variance
    left = 1 - 2 * leverage + spread
    if model.correlation:
        taken = (2 * leverage - spread) * inflation(
            model.correlation, 1 / np.maximum(spread, 1e-12)
        )
        left = np.clip(1 - taken, 0.3 * left, left)
    errors = model.y[rows] - fits.values
    usable = (left > 1e-6) & (leverage < 1 - 1e-6)
    held_out = model.y[rows] - errors / np.maximum(1 - leverage, 1e-6)
    if usable.sum() < max(2, 0.1 * rows.size):  # The fit interpolates: all of y may be noise.
        errors = model.y[rows] - model.y.mean()
        left = np.ones(rows.size)
        usable = np.full(rows.size, True)
    rows = rows[usable]
    values = held_out[usable]
    errors = errors[usable] / np.sqrt(left[usable])
    # Scales that were tuned on these errors flatter them, by Akaike's (n + k) / (n - k).
    spent = min(model.learned / n, 0.6)
    errors *= np.sqrt((1 + spent) / (1 - spent))
    factors: list[Floats | float] = (
        [1.0] if np.ptp(model.weights) == 0 else [1.0, np.sqrt(model.weights[rows])]
    )
    # The sizes of AR(1) errors are correlated by about rho^2.
    stride = max(int(inflation(model.correlation**2) * rows.size / n), 1)
    points = model.points[rows]
    trust = model.robustness[rows]
    runs = np.arange(rows.size) // stride
    return [calibrate(points, values, errors * factor, trust, runs) for factor in factors]


class LocalErrors:
    """Standard errors as sum_i l_i^2 var(y_i), and the bias that smoothed residuals reveal."""

    def __init__(self, model: Regression, calibrated: list[Calibration]) -> None:
        self.model = model
        self.calibration = calibrated[0]
        weights = model.weights * model.robustness
        fitted = model.fitted
        noise = calibrated[-1].noise(model.points, fitted)
        self.unit = float(noise.max())  # Keeps the squares in range.
        variances = (
            model.copies * (noise / self.unit) ** 2 / (model.weights if len(calibrated) > 1 else 1)
        )
        self.smoother = Smoother(model.engine, model.y, weights, variances)

    def _independent(self, queries: Floats, term: int) -> Floats:
        return self.unit * np.sqrt(self.model.at(queries, self.smoother, term=term).variance)

    def _inflated(self, std: Floats, noise: Floats) -> Floats:
        rows = (noise / np.maximum(std, 1e-6 * noise)) ** 2
        return np.sqrt(inflation(self.model.correlation, rows))

    def standard_errors(self, queries: Floats, term: int) -> Floats:
        """Return those of one linear coefficient."""
        if self.model.groups is not None:
            return standard_errors(self.model, queries, term)[0]
        std = self._independent(queries, term)
        if self.model.correlation:
            noise = self.calibration.noise(queries, self.model.at(queries, self.smoother).values)
            std *= self._inflated(self._independent(queries, 0), noise)
        return std

    def distribution(self, queries: Floats, values: Floats, added: Floats) -> Distribution:
        """Return the distribution about these values; distance from the rows has `added` an sd."""
        model = self.model
        noise = self.calibration.noise(queries, values)
        std = self._independent(queries, 0)
        if model.correlation:
            std *= self._inflated(std, noise)
        bias = smoothing_bias(model, queries)[:, 0]
        found = self.calibration.distribution(values, noise, np.hypot(std, added), bias)
        if model.groups is None:
            return found
        std, df = standard_errors(model, queries)
        return replace(found, std=np.hypot(std, added), df=df)


def standard_errors(model: Regression, queries: Floats, term: int = 0) -> tuple[Floats, float]:
    """Return those of one coefficient and their degrees of freedom, given groups or dispersions."""
    if model.groups is not None:  # The jackknife, since rows of a group share an error.
        smoothers = model.validation(slice(0)).smoothers
        values = np.array([model.at(queries, one).coefficients[:, term] for one in smoothers])
        return np.sqrt(len(smoothers) - 1) * values.std(axis=0), len(smoothers) - 1
    assert model.dispersions is not None
    weights = model.weights * model.robustness
    smoother = Smoother(model.engine, model.y, weights, model.dispersions / model.weights)
    return np.sqrt(model.at(queries, smoother, term=term).variance), max(model.y.size - 2, 1)


def smoothing_bias(model: Regression, queries: Floats, degree: int = 0) -> Floats:
    """Return what a narrower window finds in the residuals: coefficients, up to this degree."""
    return model.at(queries, model.residuals, _BIAS_RADIUS, degree).coefficients
