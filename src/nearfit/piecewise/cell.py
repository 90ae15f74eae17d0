"""One cell's final model: its loss, its pre-selection and its solve."""

from dataclasses import astuple, dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._records import Record, derived
from nearfit._rows import assign_folds, sample_rows
from nearfit._typing import Bools, Floats, Ints
from nearfit.piecewise.complexity import complexity
from nearfit.piecewise.pilot import Pilot, Rows, fit_pilot
from nearfit.piecewise.preselection import (
    CenterRule,
    center_distances,
    drop_by_center,
    solve_safely,
)
from nearfit.piecewise.tree import principal_axis
from nearfit.svr.gram import Gram
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss, train, warn_if_unfinished
from nearfit.svr.solver import Limits, Solution

MOST_EPSILON_ROWS = 4000  # The default partition gives the epsilon loss no larger cell.
_MOST_PILOT_ROWS = 1500
_HEAVY_TAILS = 1.7  # The errors' root mean square over their robust sd; 1 for normal noise.
_FOLDS = 5
_TUBES = 0.9, 0.4  # Half-widths to try, in noise sds. The narrow one must be clearly better.
_LARGEST_C = 300.0
_TOLERANCE = 1e-4  # In sd(y).


@dataclass
class Cell(Record):
    """A kernel expansion, for standardised y."""

    centers: Annotated[Floats, "centers features"]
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

    def predict(self, kernel: Kernel, points: Floats) -> Floats:
        centers, coefficients = self.centers[self._used], self.coefficients[self._used]
        return (
            kernel.expansion(centers * self.scale, coefficients, points * self.scale)
            + self.intercept
        )


@dataclass(frozen=True)
class Recipe:
    """How to train every cell."""

    kernel: Kernel
    loss: str
    preselect: str | None


class _Problem:
    """A cell's rows under one scale and loss."""

    def __init__(self, rows: Rows, kernel: Kernel, scale: float, loss: Loss, tolerance: float):
        self.rows, self.kernel, self.loss, self.scale = rows, kernel, loss, scale
        self.points, self.limits = rows.points * scale, Limits(tolerance)

    def solve(self, kept: Ints, start: Floats | None) -> tuple[Solution, Floats]:
        rows, gram = self.rows, Gram(self.kernel, self.points[kept])
        start = None if start is None else start[:, kept]
        found = train(gram, rows.y[kept], rows.weights[kept], self.loss, self.limits, start)
        z = np.zeros((2, rows.y.size))
        z[:, kept] = found.z
        fitted = self.kernel.expansion(self.points[kept], found.coefficients, self.points)
        return replace(found, z=z), rows.y - fitted - found.intercept

    def cross_validate(self) -> Floats:
        folds, errors = assign_folds(self.rows.y.size, _FOLDS), np.zeros(self.rows.y.size)
        for fold in np.unique(folds) if folds.size > 1 else []:
            errors[folds == fold] = self.solve(np.flatnonzero(folds != fold), None)[1][
                folds == fold
            ]
        return errors


def _robust_sd(errors: Floats) -> float:
    return 1.4826 * float(np.median(np.abs(errors)))


def _is_heavy_tailed(errors: Floats) -> bool:
    return bool(np.sqrt(np.mean(errors**2)) > _HEAVY_TAILS * _robust_sd(errors) > 1e-6)


def needs_training(pilot: Pilot | None, recipe: Recipe) -> bool:
    """Say whether the cell's model may be anything but its pilot."""
    if pilot is None or recipe.loss == "epsilon" or recipe.preselect == "center":
        return True
    in_range = 30 <= pilot.errors.size <= MOST_EPSILON_ROWS
    return recipe.loss == "auto" and in_range and _is_heavy_tailed(pilot.errors)


def _epsilon_problem(
    rows: Rows, kernel: Kernel, pilot: Pilot, sample: Rows
) -> tuple[_Problem, Floats, float]:
    # Returns the problem, its cross-validated errors and the ridge that its C stands for.
    noise = float(np.sqrt(np.average(pilot.errors**2, weights=sample.weights)))
    if _is_heavy_tailed(pilot.errors):  # Tune again with the outliers pulled in.
        limit = 3 * _robust_sd(pilot.errors)
        tamed = sample.y - pilot.errors + np.clip(pilot.errors, -limit, limit)
        pilot = fit_pilot(replace(sample, y=tamed), kernel, pilot.tuning)
        noise = _robust_sd(pilot.errors)
    # A least-squares coefficient is residual / ridge; the box is to hold a typical one.
    C = float(np.clip(noise / pilot.tuning.ridge, 1e-6, _LARGEST_C))
    tried = []
    for tube in _TUBES:
        loss = Loss("epsilon", C, tube * noise)
        problem = _Problem(rows, kernel, pilot.tuning.scale, loss, max(noise / 20, _TOLERANCE))
        tried.append((problem, problem.cross_validate()))
    wide, narrow = (rows.weights @ errors**2 for _, errors in tried)
    return *tried[int(narrow < 0.97 * wide)], pilot.tuning.ridge


def fit_cell(
    rows: Rows, names: Ints, pilot: Pilot | None, recipe: Recipe, seed: int
) -> tuple[Cell, Floats]:
    """Return the cell, and its own rows' out-of-sample errors. `names` numbers the rows."""
    kernel, sample, n = recipe.kernel, rows, rows.y.size
    train_it = needs_training(pilot, recipe)
    if pilot is None:
        sample = rows.take(sample_rows(n, n if rows.points.shape[1] == 1 else _MOST_PILOT_ROWS))
        pilot = fit_pilot(sample, kernel, None)
    own = rows.points[: rows.size]
    order = np.argsort(rows.points @ principal_axis(own), kind="stable")
    cp, (scale, ridge) = complexity(rows.y[order[order < rows.size]]), astuple(pilot.tuning)
    errors, loss = pilot.errors, Loss("squared", 1 / ridge)
    cell = Cell(
        pilot.centers,
        pilot.masses,
        pilot.coefficients,
        names,
        names[:0],
        pilot.intercept,
        scale,
        ridge,
        loss,
        cp,
        None,
    )
    if not train_it:
        return cell, errors[: rows.size]

    problem = _Problem(rows, kernel, scale, loss, _TOLERANCE)
    if sample.y.size < n:
        errors = problem.cross_validate()
    if recipe.loss == "epsilon" or (recipe.loss == "auto" and _is_heavy_tailed(errors)):
        rival, rival_errors, rival_ridge = _epsilon_problem(rows, kernel, pilot, sample)
        squares, sizes = (
            rows.weights @ (np.abs(rival_errors) ** k - np.abs(errors) ** k) for k in (2, 1)
        )
        if recipe.loss == "epsilon" or (squares < 0 and sizes < 0):
            problem = _Problem(rows, kernel, rival.scale, rival.loss, _TOLERANCE)
            errors, ridge = rival_errors, rival_ridge
    if problem.loss is loss and recipe.preselect != "center" and sample.y.size == n:
        return cell, errors[: rows.size]

    pilot_fit = kernel.expansion(pilot.centers * scale, pilot.coefficients, rows.points * scale)
    found, dropped, rule = _preselect(
        problem, recipe, rows.y - pilot_fit - pilot.intercept, order, seed
    )
    warn_if_unfinished(found.gap, _TOLERANCE, found.steps)
    a = found.coefficients
    cell = Cell(
        rows.points,
        rows.weights,
        a,
        names[a != 0],
        names[dropped],
        found.intercept,
        problem.scale,
        ridge,
        problem.loss,
        cp,
        rule,
    )
    return cell, errors[: rows.size]


def _preselect(
    problem: _Problem, recipe: Recipe, pilot_residuals: Floats, order: Ints, seed: int
) -> tuple[Solution, Bools, CenterRule | None]:
    rows, dropped, rule = problem.rows, np.zeros(order.size, bool), None
    if recipe.preselect == "safe" and problem.loss.kind == "epsilon":
        return *solve_safely(problem.solve, pilot_residuals, problem.loss.epsilon, _TOLERANCE), None
    if recipe.preselect == "center":
        distances = center_distances(problem.kernel, problem.points, rows.weights)
        rng = np.random.default_rng(seed)
        dropped, rule = drop_by_center(problem.solve, distances, rows.y, np.argsort(order), rng)
    return problem.solve(np.flatnonzero(~dropped), None)[0], dropped, rule
