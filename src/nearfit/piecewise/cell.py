"""One cell's final model: its loss, its pre-selection and its solve."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.linalg import principal_axis
from nearfit._stats.robust import is_heavy_tailed
from nearfit._stats.sampling import sample_rows
from nearfit.piecewise.pilot import Pilot, Rows, fit_pilot
from nearfit.piecewise.preselection import solve_safely
from nearfit.piecewise.problem import TOLERANCE, Problem, with_epsilon_loss
from nearfit.piecewise.published.center import CenterRule, center_distances, drop_by_center
from nearfit.piecewise.published.complexity import complexity
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, warn_if_unfinished

MAX_EPSILON_ROWS = 4000  # The default partition gives the epsilon loss no larger cell.
_MIN_EPSILON_ROWS = 30
_MAX_LOPSIDED = 0.5
_MAX_PILOT_ROWS = 1500


@dataclass
class Cell(State):
    """A kernel expansion, for standardised y."""

    members: Annotated[Ints, "members"]  # The rows of its view that are its centres,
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


@dataclass(frozen=True)
class Recipe:
    """How to train every cell."""

    kernel: Kernel
    loss: str
    preselect: str | None

    def tries_epsilon(self, pilot: Pilot) -> bool:
        if self.loss != "auto":
            return self.loss == "epsilon"
        in_range = _MIN_EPSILON_ROWS <= pilot.errors.size <= MAX_EPSILON_ROWS
        errors = pilot.errors  # A tube would find the median of skewed ones, so they must not be.
        is_even = abs(np.sign(errors) @ errors**2) < _MAX_LOPSIDED * (errors @ errors)
        return in_range and pilot.independent and bool(is_even) and is_heavy_tailed(errors)

    def needs_training(self, pilot: Pilot | None) -> bool:
        """Say whether the cell's model may be anything but its pilot."""
        return pilot is None or self.preselect == "center" or self.tries_epsilon(pilot)


def fit_cell(
    rows: Rows, names: Ints, pilot: Pilot | None, recipe: Recipe, seed: int
) -> tuple[Cell, Floats]:
    """Return the cell, and its own rows' out-of-sample errors. `names` numbers the rows."""
    n = len(rows)
    along_line = rows.points.shape[1] == 1
    few = sample_rows(n, _MAX_PILOT_ROWS if pilot is None and not along_line else n)
    sample = rows.within(few)
    if pilot is None:
        pilot = fit_pilot(sample, recipe.kernel, None)
    order = np.argsort(rows.points @ principal_axis(rows.points[: rows.size]), kind="stable")
    problem = Problem(rows, recipe.kernel, pilot.tuning, Loss("squared", 1 / pilot.tuning.ridge))
    cell = Cell(
        members=names[:0] if along_line else names[few][pilot.firsts],
        centers=pilot.centers if along_line else None,
        masses=pilot.masses,
        coefficients=pilot.coefficients,
        support=names,
        dropped=names[:0],
        intercept=pilot.intercept,
        scale=pilot.tuning.scale,
        ridge=pilot.tuning.ridge,
        loss=problem.loss,
        complexity=complexity(rows.y[order[order < rows.size]]),
        rule=None,
    )
    sampled = sample.y.size < n
    forced = recipe.loss == "epsilon"
    errors = problem.cross_validate() if sampled and not forced else pilot.errors
    if recipe.tries_epsilon(pilot):
        chosen = with_epsilon_loss(problem, pilot, sample, None if forced else errors)
        problem, errors = chosen or (problem, errors)
    if sampled or problem.loss.kind == "epsilon" or recipe.preselect == "center":
        residuals = rows.y - cell.predict(recipe.kernel, pilot.centers, rows.points)
        cell = _trained(cell, problem, residuals, recipe.preselect, order, seed)
    return cell, errors[: rows.size]


def _trained(
    pilot: Cell, problem: Problem, residuals: Floats, preselect: str | None, order: Ints, seed: int
) -> Cell:
    rows = problem.rows
    names = pilot.support
    dropped = np.zeros(order.size, bool)
    rule = None
    if preselect == "safe" and problem.loss.kind == "epsilon":
        found, dropped = solve_safely(problem.solve, residuals, problem.loss.epsilon, TOLERANCE)
    else:
        if preselect == "center":
            distances = center_distances(problem.kernel, problem.points, rows.weights)
            rng = np.random.default_rng(seed)
            dropped, rule = drop_by_center(problem.solve, distances, rows.y, np.argsort(order), rng)
        found, _ = problem.solve(np.flatnonzero(~dropped))
    warn_if_unfinished(found.gap, TOLERANCE, found.steps)
    return replace(
        pilot,
        members=names,
        centers=None,
        masses=rows.weights,
        coefficients=found.coefficients,
        support=names[found.coefficients != 0],
        dropped=names[dropped],
        intercept=found.intercept,
        scale=problem.tuning.scale,
        ridge=problem.tuning.ridge,
        loss=problem.loss,
        rule=rule,
    )
