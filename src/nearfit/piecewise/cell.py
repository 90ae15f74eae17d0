"""One cell's stages: the choice of its loss, and its pre-selection and solve."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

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


class _Solved(NamedTuple):
    """An expansion on some of a cell's rows, or on points of its own; and each row's role."""

    members: Ints
    masses: Floats
    coefficients: Floats
    intercept: float
    roles: Ints
    centers: Floats | None = None
    rule: CenterRule | None = None


def solve_cell(
    rows: CellRows, row_numbers: Ints, kernel: Kernel, settings: CellSettings
) -> tuple[Cell, Ints]:
    """Return the cell's expansion, and the role of each of its rows."""
    order = np.argsort(rows.points @ principal_axis(rows.points[: rows.size]), kind="stable")
    is_squared = settings.loss.kind == "squared" and settings.preselect != "center"
    if settings.vectors is not None:
        solved = _on_vectors(rows, kernel, settings.tuning, settings.vectors)
    elif is_squared and (pooled := Pooled(rows, kernel)).y.size <= DENSE_ROWS:
        solved = _directly(pooled, settings.tuning)
    else:
        solved = _iteratively(
            Problem(rows, kernel, settings.tuning, settings.loss), settings, order
        )
    cell = Cell(
        members=row_numbers[solved.members],
        centers=solved.centers,
        masses=solved.masses,
        coefficients=solved.coefficients,
        support=int((solved.roles == SUPPORT).sum()),
        dropped=int((solved.roles == DROPPED).sum()),
        intercept=solved.intercept,
        scale=settings.tuning.scale,
        ridge=settings.tuning.ridge,
        loss=settings.loss,
        complexity=complexity(rows.y[order[order < rows.size]]),
        rule=solved.rule,
    )
    return cell, solved.roles


def _on_vectors(rows: CellRows, kernel: Kernel, tuning: Tuning, count: int) -> _Solved:
    fitted, candidates = rows_and_candidates(rows, kernel)
    basis = Basis(kernel, rows.points[candidates], tuning.scale, count)
    subset = Subset(basis, fitted)
    vectors = candidates[basis.vectors]
    order = np.argsort(vectors)
    coefficients, intercept = subset.solve(tuning.ridge)
    roles = np.full(len(rows), DROPPED)
    roles[vectors] = SUPPORT
    return _Solved(vectors[order], subset.masses()[order], coefficients[order], intercept, roles)


def _directly(pooled: Pooled, tuning: Tuning) -> _Solved:
    _, solved = pooled.solve(tuning)
    roles = np.full(len(pooled.rows), SUPPORT)
    parts = pooled.effective_masses(), solved.coefficients, solved.intercept, roles
    if pooled.rows.points.shape[1] == 1:
        return _Solved(np.arange(0), *parts, centers=pooled.centers)
    return _Solved(pooled.firsts, *parts)


def _iteratively(problem: Problem, settings: CellSettings, order: Ints) -> _Solved:
    # `order` is the rows' along their principal axis.
    rows = problem.rows
    dropped = np.zeros(len(rows), bool)
    rule = None
    if settings.preselect in ("auto", "safe") and settings.loss.kind == "epsilon":
        pilot = Pooled(_affordable(rows), problem.kernel)
        residuals = rows.y - pilot.predict(
            settings.tuning, pilot.solve(settings.tuning)[1], rows.points
        )
        solution, dropped = solve_safely(problem.solve, residuals, settings.loss.epsilon, TOLERANCE)
    else:
        if settings.preselect == "center":
            distances = center_distances(problem.kernel, problem.points, rows.weights)
            rng = np.random.default_rng(settings.seed)
            dropped, rule = drop_by_center(problem.solve, distances, rows.y, np.argsort(order), rng)
        solution, _ = problem.solve(np.flatnonzero(~dropped))
    warn_if_unfinished(solution.gap, TOLERANCE, solution.steps)
    roles = np.where(dropped, DROPPED, np.where(solution.coefficients == 0, IN_TUBE, SUPPORT))
    expansion = np.arange(len(rows)), rows.weights, solution.coefficients, solution.intercept
    return _Solved(*expansion, roles, rule=rule)
