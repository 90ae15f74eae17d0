"""A regression's robustness passes (Cleveland 1979)."""

from dataclasses import replace

import numpy as np

from nearfit._runtime.types import Floats
from nearfit.local.engine.smoother import Smoother
from nearfit.local.regression import Regression
from nearfit.local.robust import robustness_weights

# A window that keeps less than this share of its weight holds no outliers, but a feature too sharp
# for it. Higher spares more true outliers; tests/local has a clean peak and R's answers.
_STARVED = 0.35


def with_robustness(model: Regression, passes: int, studentizes: bool) -> Regression:
    """Return the regression with the weights that so many passes leave its rows.

    An outlier at an end draws the fit to itself, and shows only in its studentized residual.
    """

    def fitted(robustness: Floats) -> Floats:
        weights = model.weights * robustness
        fits = model.at_rows(Smoother(model.engine, model.y, weights))
        if not studentizes:
            return fits.values
        return model.y - (model.y - fits.values) / np.sqrt(
            np.maximum(1 - weights * fits.influence, 1e-4)
        )

    def local_mean(values: Floats) -> Floats:
        smoother = Smoother(model.engine, values, model.weights)
        return smoother.fit(model.points, model.row_radii, model.window, 0).values

    if not passes:
        return model
    robustness = robustness_weights(model.y, fitted, passes, model.robustness)
    starved = local_mean(robustness) < _STARVED
    if starved.any():  # The few rows left would swing the fit, so there the scale is local.
        sizes = np.abs(model.y - fitted(np.ones(robustness.size)))
        bisquare = np.maximum(1 - (sizes / (6 * local_mean(sizes) + 1e-300)) ** 2, 0) ** 2
        robustness = np.where(local_mean(1.0 * starved) > 1e-9, bisquare, robustness)
    return replace(model, robustness=robustness)
