"""One cell's stages: the choice of its loss, and its pre-selection and solve."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import principal_axis
from nearfit._stats.robust import is_heavy_tailed
from nearfit._stats.sampling import MIN_SAMPLE, sample_rows
from nearfit.piecewise.pilot import CellRows, CellTrial, Pooled, Tuning, fit_pilot
from nearfit.piecewise.preselection import solve_safely
from nearfit.piecewise.problem import TOLERANCE, Problem, with_epsilon_loss
from nearfit.piecewise.published.center import CenterRule, center_distances, drop_by_center
from nearfit.piecewise.published.complexity import complexity
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, warn_if_unfinished
from nearfit.svr.validation import DENSE_ROWS

MAX_EPSILON_ROWS = 4000  # SMO's time grows with their square; `piecewise` suite.
# The epsilon loss finds a median, which is the mean only if the errors are symmetric. This limits
# their signed share of squares; more fits skewed errors low. `tests/piecewise/test_hard_tables.py`.
_MAX_ASYMMETRY = 0.5


@dataclass(frozen=True)
class CellSettings:
    """Every parameter of a cell's problem."""

    tuning: Tuning
    loss: Loss
    preselect: str | None
    seed: int


@dataclass(frozen=True)
class Cell(State):
    """A kernel expansion, for standardised y."""

    members: Annotated[Ints, "members"]  # The rows of its component that are its centres,
    centers: Annotated[Floats, "centers axes"] | None  # or points of its own, along a line.
    masses: Annotated[Floats, "centers"]
    coefficients: Annotated[Floats, "centers"]
    support: Annotated[Ints, "support"]  # Training rows, of its own or its halo.
    dropped: Annotated[Ints, "dropped"]
    intercept: float
    scale: float
    ridge: float
    loss: Loss
    complexity: float
    rule: CenterRule | None

    @derived
    def _used(self) -> Ints | slice:
        return slice(None) if self.coefficients.all() else np.flatnonzero(self.coefficients)

    def is_consistent(self) -> bool:
        return self.centers is not None or self.members.size == self.coefficients.size

    def predict(self, kernel: Kernel, centers: Floats, points: Floats) -> Floats:
        centers = centers[self._used] * self.scale
        coefficients = self.coefficients[self._used]
        return kernel.expansion(centers, coefficients, points * self.scale) + self.intercept


def tries_epsilon(rows: CellRows, pilot: CellTrial, loss: str) -> bool:
    """Say whether the epsilon loss is asked for, or might beat the pilot's squared one."""
    if loss != "auto":
        return loss == "epsilon"
    residuals = pilot.residuals
    if rows.groups is not None or not MIN_SAMPLE <= residuals.size <= MAX_EPSILON_ROWS:
        return False
    asymmetry = abs(np.sign(residuals) @ residuals**2)
    return bool(asymmetry < _MAX_ASYMMETRY * (residuals @ residuals)) and is_heavy_tailed(residuals)


def _affordable(rows: CellRows) -> CellRows:
    # Along a line, any number of rows are pooled into a few.
    is_pooled = rows.points.shape[1] == 1
    return rows if is_pooled else rows.within(sample_rows(len(rows), DENSE_ROWS))


def tune_cell(rows: CellRows, kernel: Kernel, pilot: CellTrial | None, loss: str) -> CellTrial:
    """Return the pilot, or the epsilon loss if it is asked for or validates better."""
    sample = rows if pilot else _affordable(rows)
    pilot = pilot or fit_pilot(sample, kernel, None)
    problem = Problem(rows, kernel, pilot.tuning, pilot.loss)
    if loss == "epsilon":
        return with_epsilon_loss(problem, pilot, sample, None) or pilot
    squared = (
        pilot._replace(residuals=problem.cross_validate()) if len(sample) < len(rows) else pilot
    )
    if not tries_epsilon(rows, pilot, loss):
        return squared
    return with_epsilon_loss(problem, pilot, sample, squared.residuals) or squared


def solve_cell(rows: CellRows, row_numbers: Ints, kernel: Kernel, settings: CellSettings) -> Cell:
    """Return the cell's expansion."""
    order = np.argsort(rows.points @ principal_axis(rows.points[: rows.size]), kind="stable")
    cell = partial(
        Cell,
        scale=settings.tuning.scale,
        ridge=settings.tuning.ridge,
        loss=settings.loss,
        complexity=complexity(rows.y[order[order < rows.size]]),
    )
    pooled = Pooled(rows, kernel)
    if (
        settings.loss.kind == "squared"
        and settings.preselect != "center"
        and pooled.y.size <= DENSE_ROWS
    ):
        _, solved = pooled.solve(settings.tuning)
        along_line = rows.points.shape[1] == 1
        return cell(
            members=row_numbers[:0] if along_line else row_numbers[pooled.firsts],
            centers=pooled.centers if along_line else None,
            masses=pooled.effective_masses(),
            coefficients=solved.coefficients,
            support=row_numbers,
            dropped=row_numbers[:0],
            intercept=solved.intercept,
            rule=None,
        )
    problem = Problem(rows, kernel, settings.tuning, settings.loss)
    dropped = np.zeros(len(rows), bool)
    rule = None
    if settings.preselect == "safe" and settings.loss.kind == "epsilon":
        pilot = Pooled(_affordable(rows), kernel)
        residuals = rows.y - pilot.predict(
            settings.tuning, pilot.solve(settings.tuning)[1], rows.points
        )
        solution, dropped = solve_safely(problem.solve, residuals, settings.loss.epsilon, TOLERANCE)
    else:
        if settings.preselect == "center":
            distances = center_distances(kernel, problem.points, rows.weights)
            rng = np.random.default_rng(settings.seed)
            dropped, rule = drop_by_center(problem.solve, distances, rows.y, np.argsort(order), rng)
        solution, _ = problem.solve(np.flatnonzero(~dropped))
    warn_if_unfinished(solution.gap, TOLERANCE, solution.steps)
    return cell(
        members=row_numbers,
        centers=None,
        masses=rows.weights,
        coefficients=solution.coefficients,
        support=row_numbers[solution.coefficients != 0],
        dropped=row_numbers[dropped],
        intercept=solution.intercept,
        rule=rule,
    )
