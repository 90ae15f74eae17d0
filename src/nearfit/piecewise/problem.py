"""A cell's training problem, and the choice of its epsilon loss."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit._rows import assign_folds
from nearfit._typing import Floats, Ints
from nearfit.piecewise.pilot import Pilot, Rows, Tuning, fit_pilot
from nearfit.svr.gram import Gram
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, train
from nearfit.svr.solver import Limits, Solution

TOLERANCE = 1e-4  # In sd(y).
_HEAVY_TAILS = 1.7  # The errors' root mean square over their robust sd; 1 for normal noise.
_FOLDS = 5
_WIDE_TUBE, _NARROW_TUBE = 0.9, 0.4  # Half-widths, in noise sds.
_CLEAR_GAIN = 0.97  # What the narrow tube, with its many more support vectors, must achieve.
_LARGEST_C = 300.0


@dataclass(frozen=True)
class Problem:
    """A cell's rows under one kernel and loss."""

    rows: Rows
    kernel: Kernel
    tuning: Tuning
    loss: Loss

    @property
    def points(self) -> Floats:
        return self.rows.points * self.tuning.scale

    def solve(
        self, kept: Ints, start: Floats | None = None, tolerance: float = TOLERANCE
    ) -> tuple[Solution, Floats]:
        """Train on some rows; return the solution over all rows, and their residuals."""
        rows, points = self.rows, self.points
        start = None if start is None else start[:, kept]
        gram = Gram(self.kernel, points[kept])
        found = train(gram, rows.y[kept], rows.weights[kept], self.loss, Limits(tolerance), start)
        z = np.zeros((2, rows.y.size))
        z[:, kept] = found.z
        fitted = self.kernel.expansion(points[kept], found.coefficients, points) + found.intercept
        return replace(found, z=z), rows.y - fitted

    def cross_validate(self) -> Floats:
        """Return each row's error when its fold is left out."""
        folds, errors = assign_folds(self.rows.y.size, _FOLDS), np.zeros(self.rows.y.size)
        tolerance = max(self.loss.epsilon / 10, TOLERANCE)
        for fold in np.unique(folds) if folds.size > 1 else []:
            _, residuals = self.solve(np.flatnonzero(folds != fold), None, tolerance)
            errors[folds == fold] = residuals[folds == fold]
        return errors


def _robust_sd(errors: Floats) -> float:
    return 1.4826 * float(np.median(np.abs(errors)))


def is_heavy_tailed(errors: Floats) -> bool:
    """Say whether a few errors are so large that the squared loss may not be the best."""
    return bool(np.sqrt(np.mean(errors**2)) > _HEAVY_TAILS * _robust_sd(errors) > 1e-6)


def with_epsilon_loss(
    squared: Problem, pilot: Pilot, sample: Rows, to_beat: Floats | None
) -> tuple[Problem, Floats] | None:
    """Return the problem under the epsilon loss, and its cross-validated errors.

    The pilot was fitted to `sample`. Given errors `to_beat`, return None unless it beats them.
    """
    tuning, weights = pilot.tuning, squared.rows.weights
    noise = float(np.sqrt(np.average(pilot.errors**2, weights=sample.weights)))
    if is_heavy_tailed(pilot.errors):  # Tune again with the outliers pulled in.
        limit = 3 * _robust_sd(pilot.errors)
        excess = pilot.errors - np.clip(pilot.errors, -limit, limit)
        calm = fit_pilot(replace(sample, y=sample.y - excess), squared.kernel, tuning)
        tuning, noise = calm.tuning, _robust_sd(calm.errors)
        if to_beat is not None and not _is_better(
            calm.errors + excess, pilot.errors, sample.weights
        ):
            return None
    # A least-squares coefficient is residual / ridge; the box is to hold a typical one.
    C = float(np.clip(noise / tuning.ridge, 1e-6, _LARGEST_C))

    def attempt(tube: float) -> tuple[Problem, Floats]:
        problem = replace(squared, tuning=tuning, loss=Loss("epsilon", C, tube * noise))
        return problem, problem.cross_validate()

    narrow = attempt(_NARROW_TUBE)
    if to_beat is not None:
        return narrow if _is_better(narrow[1], to_beat, weights) else None
    wide = attempt(_WIDE_TUBE)
    return narrow if weights @ narrow[1] ** 2 < _CLEAR_GAIN * (weights @ wide[1] ** 2) else wide


def _is_better(errors: Floats, others: Floats, weights: Floats) -> bool:
    return all(
        weights @ (np.abs(errors) ** power - np.abs(others) ** power) < 0 for power in (1, 2)
    )
