"""A cell's training problem, and the choice of its epsilon loss."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import out_of_fold, random_splits
from nearfit._stats.robust import is_heavy_tailed, robust_sd
from nearfit._stats.sampling import sample_rows
from nearfit.piecewise.pilot import CellRows, CellTrial, Tuning, fit_pilot
from nearfit.svr.gram import Gram
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, train
from nearfit.svr.solver import Limits, Solution
from nearfit.svr.tuning.search import Proposal, Validator, propose, refine, variation
from nearfit.svr.validation import fold_errors

TOLERANCE = 1e-4  # In sd(y): a tenth of LIBSVM's, so that pre-selection changes nothing visible.
_LEAST_NOISE = 5e-3  # In sd(y). A finer tube takes the solver very long; tests/piecewise.
# In noise sds. A narrower one gains little, and keeps most rows; `piecewise` suite.
_NARROWEST_TUBE = 0.6
# The epsilon loss finds a median, which is the mean only if the errors are symmetric. This limits
# their signed share of squares; more fits skewed errors low. `tests/piecewise/test_hard_tables.py`.
_MAX_ASYMMETRY = 0.5


@dataclass(frozen=True)
class Problem:
    """A cell's rows under one kernel and loss."""

    rows: CellRows
    kernel: Kernel
    tuning: Tuning
    loss: Loss

    @property
    def points(self) -> Floats:
        return self.rows.points * self.tuning.scale

    def solve(
        self, used: Ints, start: Floats | None = None, tolerance: float = TOLERANCE
    ) -> tuple[Solution, Floats]:
        """Train on some rows; return the solution over all rows, and their residuals."""
        rows = self.rows
        points = self.points
        start = None if start is None else start[:, used]
        gram = Gram(self.kernel, points[used])
        solution = train(
            gram, rows.y[used], rows.weights[used], self.loss, Limits(tolerance), start
        )
        z = np.zeros((2, rows.y.size))
        z[:, used] = solution.z
        fitted = (
            self.kernel.expansion(points[used], solution.coefficients, points) + solution.intercept
        )
        return replace(solution, z=z), rows.y - fitted

    def cross_validate(self) -> Floats:
        """Return each row's error when its fold is left out."""
        rows = replace(self.rows, X=self.points)
        errors = np.zeros(len(self.rows))
        problem = self.kernel, rows, self.loss, Limits(max(self.loss.epsilon / 10, TOLERANCE))
        tested, residuals = out_of_fold(
            lambda *split: fold_errors(*problem, *split)[0], random_splits(rows.blocks)
        )
        errors[tested] = residuals
        return errors


def might_beat_squares(rows: CellRows, residuals: Floats) -> bool:
    """Say whether the squared loss left errors that are symmetric and have heavy tails."""
    asymmetry = abs(np.sign(residuals) @ residuals**2)
    is_symmetric = bool(asymmetry < _MAX_ASYMMETRY * (residuals @ residuals))
    return rows.groups is None and is_symmetric and is_heavy_tailed(residuals)


def with_epsilon_loss(
    squared: Problem, pilot: CellTrial, sample: CellRows, to_beat: Floats | None
) -> CellTrial | None:
    """Return the parameters of the epsilon loss, and its cross-validated residuals.

    The pilot was fitted to `sample`. Given residuals `to_beat`, return None unless it beats them.
    """
    kernel = squared.kernel
    noise = float(np.sqrt(np.average(pilot.residuals**2, weights=sample.weights)))
    if is_heavy_tailed(pilot.residuals):  # Tune again on Huber's (1964) pseudo-observations.
        limit = 3 * robust_sd(pilot.residuals)
        excess = pilot.residuals - np.clip(pilot.residuals, -limit, limit)
        robust = fit_pilot(replace(sample, y=sample.y - excess), kernel, pilot.tuning)
        is_promising = _is_better(robust.residuals + excess, pilot.residuals, sample.weights)
        if to_beat is not None and not is_promising:
            return None
        pilot = robust
        noise = robust_sd(robust.residuals)
    problem = replace(squared, tuning=pilot.tuning)
    noise = max(noise, _LEAST_NOISE)
    few = problem.points[sample_rows(len(problem.rows), 200)]
    start = propose(pilot.residuals, noise, pilot.tuning.ridge, variation(kernel.matrix(few, few)))
    best = Proposal(Loss("epsilon", start["C"], max(start["epsilon"], _NARROWEST_TUBE * noise)))
    if to_beat is None:
        rows = replace(problem.rows, X=problem.points)
        best = refine(Validator(kernel, rows, noise), best, ["C"])
    residuals = replace(problem, loss=best.loss).cross_validate()
    if to_beat is None or _is_better(residuals, to_beat, problem.rows.weights):
        return CellTrial(pilot.tuning, best.loss, residuals)
    return None


def _is_better(errors: Floats, others: Floats, weights: Floats) -> bool:
    # Under skewed noise a tube finds the median, and its errors then have a mean.
    is_centered = abs(weights @ errors) < 1.5 * np.linalg.norm(weights * errors)
    return bool(is_centered) and all(
        weights @ (np.abs(errors) ** power - np.abs(others) ** power) < 0 for power in (1, 2)
    )
