"""One cell's stages: the choice of its loss, and its pre-selection and solve."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import principal_axis
from nearfit._stats.sampling import MIN_SAMPLE, sample_rows
from nearfit.piecewise.pilot import CellRows, CellTrial, Pooled, Tuning, fit_pilot
from nearfit.piecewise.preselection import solve_safely
from nearfit.piecewise.problem import TOLERANCE, Problem, might_beat_squares, with_epsilon_loss
from nearfit.piecewise.published.center import CenterRule, center_distances, drop_by_center
from nearfit.piecewise.published.complexity import complexity
from nearfit.piecewise.subset import Basis, Subset
from nearfit.piecewise.vectors import rows_and_candidates
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, warn_if_unfinished
from nearfit.svr.validation import DENSE_ROWS

IN_TUBE, DROPPED, SUPPORT = range(3)  # A row's role is the highest that any cell gives it.
MAX_EPSILON_ROWS = 4000  # SMO's time grows with their square; `piecewise` suite.


@dataclass(frozen=True)
class CellSettings:
    """Every parameter of a cell's problem."""

    tuning: Tuning
    loss: Loss
    preselect: str | None
    seed: int
    vectors: int | None  # How many are pre-selected for the squared loss.


@dataclass(frozen=True)
class Cell(State):
    """A kernel expansion, for standardised y."""

    members: Annotated[Ints, "members"]  # The rows of its component that are its centres,
    centers: Annotated[Floats, "centers axes"] | None  # or points of its own, along a line.
    masses: Annotated[Floats, "centers"]
    coefficients: Annotated[Floats, "centers"]
    support: int  # Counts of training rows, of its own or its halo.
    dropped: int
    intercept: float
    scale: float
    ridge: float
    loss: Loss
    complexity: float
    rule: CenterRule | None

    def is_consistent(self) -> bool:
        return self.centers is not None or self.members.size == self.coefficients.size


def tries_epsilon(rows: CellRows, pilot: CellTrial, loss: str) -> bool:
    """Say whether the epsilon loss is asked for, or might beat the pilot's squared one."""
    if loss != "auto":
        return loss == "epsilon"
    is_affordable = MIN_SAMPLE <= pilot.residuals.size <= MAX_EPSILON_ROWS
    return is_affordable and might_beat_squares(rows, pilot.residuals)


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


def solve_cell(
    rows: CellRows, row_numbers: Ints, kernel: Kernel, settings: CellSettings
) -> tuple[Cell, Ints]:
    """Return the cell's expansion, and the role of each of its rows."""
    order = np.argsort(rows.points @ principal_axis(rows.points[: rows.size]), kind="stable")
    steps = complexity(rows.y[order[order < rows.size]])

    def finished(
        members: Ints,
        masses: Floats,
        coefficients: Floats,
        intercept: float,
        centers: Floats | None = None,
        rule: CenterRule | None = None,
    ) -> tuple[Cell, Ints]:
        counts = int((roles == SUPPORT).sum()), int((roles == DROPPED).sum())
        expansion = members, centers, masses, coefficients, *counts, intercept
        return Cell(*expansion, *settings.tuning, settings.loss, steps, rule), roles

    roles = np.full(len(rows), SUPPORT)
    if settings.vectors is not None:
        fitted, candidates = rows_and_candidates(rows, kernel)
        basis = Basis(kernel, rows.points[candidates], settings.tuning.scale, settings.vectors)
        subset = Subset(basis, fitted)
        vectors = np.sort(candidates[basis.vectors])
        order = np.argsort(candidates[basis.vectors])
        coefficients, intercept = subset.solve(settings.tuning.ridge)
        roles[:] = DROPPED
        roles[vectors] = SUPPORT
        return finished(
            row_numbers[vectors], subset.masses()[order], coefficients[order], intercept
        )
    pooled = Pooled(rows, kernel)
    is_squared = settings.loss.kind == "squared" and settings.preselect != "center"
    if is_squared and pooled.y.size <= DENSE_ROWS:
        _, solved = pooled.solve(settings.tuning)
        parts = pooled.effective_masses(), solved.coefficients, solved.intercept
        if rows.points.shape[1] == 1:
            return finished(row_numbers[:0], *parts, centers=pooled.centers)
        return finished(row_numbers[pooled.firsts], *parts)
    problem = Problem(rows, kernel, settings.tuning, settings.loss)
    dropped = np.zeros(len(rows), bool)
    rule = None
    if settings.preselect in ("auto", "safe") and settings.loss.kind == "epsilon":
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
    roles[solution.coefficients == 0] = IN_TUBE
    roles[dropped] = DROPPED
    return finished(row_numbers, rows.weights, solution.coefficients, solution.intercept, rule=rule)
