"""A factor's steady effect beside the curve: the partially linear model y = f(x) + b'g.

b is the regression of y's residuals from a smoother in x on g's own (Speckman 1988).
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Bools, Floats
from nearfit._stats.ridge import Linear
from nearfit._stats.rows import Training
from nearfit._stats.scaling import moments


@dataclass(frozen=True)
class Offsets(State):
    """The effects, and the standard error of each one's slope; 0 for the other features."""

    linear: Linear
    sds: Annotated[Floats, "features"]

    def std(self, X: Floats) -> Floats:
        return np.linalg.norm((X - self.linear.center) * self.sds, axis=1)


def fit_offsets(rows: Training, is_factor: Bools, residuals: Floats) -> Offsets:
    """Fit to the residuals of the factors and, in the last column, of y."""
    center, spread = moments(rows.X, rows.weights)
    unit = np.where(spread > 0, spread, np.inf)[is_factor]
    residuals = residuals * np.sqrt(rows.weights / rows.weights.mean())[:, None]
    size = np.abs(residuals[:, -1]).max() or 1
    design = residuals[:, :-1] / unit
    y = residuals[:, -1] / size
    inverse = np.linalg.pinv(design.T @ design, 1e-8, hermitian=True)
    estimates = inverse @ (y @ design)
    # The sandwich variance (Liang and Zeger 1986), in which a group counts once.
    influences = design @ inverse * (y - design @ estimates)[:, None]
    sds = np.array([np.linalg.norm(np.bincount(rows.blocks, one)) for one in influences.T])
    # Empirical Bayes, with an estimate's square as its prior variance: never all or nothing.
    shrunk = estimates**3 / (estimates**2 + sds**2 + 1e-300)
    by_feature = np.zeros((2, is_factor.size))
    by_feature[:, is_factor] = np.array([shrunk, sds]) * size / unit
    return Offsets(Linear(center, by_feature[0], 0.0), by_feature[1])
