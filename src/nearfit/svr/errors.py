"""The error model of one support vector regression."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, cached_on
from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.calibration import Calibration
from nearfit.calibration.distribution import Distribution
from nearfit.svr.expansion import Expansion
from nearfit.svr.kernels import PRECOMPUTED, Kernel
from nearfit.svr.posterior import MAX_POSTERIOR_CELLS, Posterior

# The posterior's rank. Higher is closer to the exact variance, and costs its square a row.
_MAX_RANK = 512


@dataclass(frozen=True)
class Process(State):
    """The Gaussian process that stands for the fit (Sollich 2002)."""

    X: Annotated[Floats, "rows features"]
    weights: Annotated[Floats, "rows"]
    ridge: float

    def variances(self, model: Expansion, points: Floats, left_out: Floats | None = None) -> Floats:
        """Return the fit's, over the noise's; at training rows of these weights, without each."""

        def posterior() -> Posterior:
            rank = int(np.clip(MAX_POSTERIOR_CELLS / len(self.X), 32, _MAX_RANK))
            rows = (self.X - model.center) * model.scale
            return Posterior(model.kernel, rows, self.weights, self.ridge, rank)

        variances = cached_on(self, "posterior", posterior).variance(points, left_out)
        return model.loss.inefficiency * variances


@dataclass(frozen=True)
class ProcessErrors(State):
    """The process gives the fit's variance, and held-out residuals the noise."""

    process: Process
    calibration: Calibration

    def distribution(self, model: Expansion, X: Floats, levels: Ints | None = None) -> Distribution:
        points = model.locate(X)
        features = noise_features(model.kernel, points)
        variances = self.process.variances(model, points)
        return self.calibration.from_variances(features, model.predict(X), variances, levels)


def noise_features(kernel: Kernel, points: Floats) -> Floats:
    """Return what the noise may depend on: nothing, for a precomputed kernel."""
    return points[:, :0] if kernel.code == PRECOMPUTED else points
