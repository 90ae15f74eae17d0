"""A cell's training problem, and the choice of its epsilon loss."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import out_of_fold, random_splits
from nearfit._stats.robust import is_heavy_tailed, robust_sd
from nearfit._stats.sampling import sample_rows
from nearfit.piecewise.pilot import Pilot, Rows, Tuning, fit_pilot
from nearfit.svr.gram import Gram
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, train
from nearfit.svr.solver import Limits, Solution
from nearfit.svr.tuning.search import Candidate, Validation, propose, refine, variation
from nearfit.svr.validation import fold_errors

TOLERANCE = 1e-4  # In sd(y).
_FOLDS = 5
_LEAST_NOISE = 5e-3  # In sd(y). A tube that is finer than this takes the solver very long.
_NARROWEST_TUBE = 0.6  # In noise sds. A narrower one gains little, and keeps most rows.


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
        rows = self.rows
        points = self.points
        start = None if start is None else start[:, kept]
        gram = Gram(self.kernel, points[kept])
        found = train(gram, rows.y[kept], rows.weights[kept], self.loss, Limits(tolerance), start)
        z = np.zeros((2, rows.y.size))
        z[:, kept] = found.z
        fitted = self.kernel.expansion(points[kept], found.coefficients, points) + found.intercept
        return replace(found, z=z), rows.y - fitted

    def cross_validate(self) -> Floats:
        """Return each row's error when its fold is left out."""
        rows = replace(self.rows, X=self.points)
        errors = np.zeros(len(self.rows))
        problem = self.kernel, rows, self.loss, Limits(max(self.loss.epsilon / 10, TOLERANCE))
        held, found = out_of_fold(
            lambda *split: fold_errors(*problem, *split)[0], random_splits(rows.blocks, _FOLDS)
        )
        errors[held] = found
        return errors


def with_epsilon_loss(
    squared: Problem, pilot: Pilot, sample: Rows, to_beat: Floats | None
) -> tuple[Problem, Floats] | None:
    """Return the problem under the epsilon loss, and its cross-validated errors.

    The pilot was fitted to `sample`. Given errors `to_beat`, return None unless it beats them.
    """
    tuning = pilot.tuning
    errors = pilot.errors
    kernel = squared.kernel
    noise = float(np.sqrt(np.average(pilot.errors**2, weights=sample.weights)))
    if is_heavy_tailed(pilot.errors):  # Tune again with the outliers pulled in.
        limit = 3 * robust_sd(pilot.errors)
        excess = pilot.errors - np.clip(pilot.errors, -limit, limit)
        winsorized = fit_pilot(replace(sample, y=sample.y - excess), squared.kernel, tuning)
        tuning = winsorized.tuning
        errors = winsorized.errors
        noise = robust_sd(winsorized.errors)
        if to_beat is not None and not _is_better(
            winsorized.errors + excess, pilot.errors, sample.weights
        ):
            return None
    problem = replace(squared, tuning=tuning)
    noise = max(noise, _LEAST_NOISE)
    few = problem.points[sample_rows(len(problem.rows), 200)]
    start = propose(errors, noise, tuning.ridge, variation(kernel.matrix(few, few)))
    best = Candidate(Loss("epsilon", start["C"], max(start["epsilon"], _NARROWEST_TUBE * noise)))
    if to_beat is None:
        rows = replace(problem.rows, X=problem.points)
        best = refine(Validation(kernel, rows, noise), best, ["C"])
    problem = replace(problem, loss=best.loss)
    errors = problem.cross_validate()
    is_kept = to_beat is None or _is_better(errors, to_beat, problem.rows.weights)
    return (problem, errors) if is_kept else None


def _is_better(errors: Floats, others: Floats, weights: Floats) -> bool:
    # Under skewed noise a tube finds the median, and its errors then have a mean.
    is_centered = abs(weights @ errors) < 1.5 * np.linalg.norm(weights * errors)
    return bool(is_centered) and all(
        weights @ (np.abs(errors) ** power - np.abs(others) ** power) < 0 for power in (1, 2)
    )
