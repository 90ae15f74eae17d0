"""Safe pre-selection: train a cell on fewer rows, and get the answer of all.

It screens and then checks the KKT conditions, as strong rules do (Tibshirani et al. 2012).
"""

from collections.abc import Callable

import numpy as np

from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.svr.solver import Solution

# Trains on some rows from a start; returns the solution over all rows, and their residuals.
Solve = Callable[[Ints, Floats | None], tuple[Solution, Floats]]

_WELL_INSIDE = 0.6  # Of the tube's half-width. More drops more rows, and more must come back.


def solve_safely(
    solve: Solve, pilot_residuals: Floats, epsilon: float, tolerance: float
) -> tuple[Solution, Bools]:
    """Solve without the rows well inside the pilot's tube; also return those that stayed out.

    A dropped row that ends up outside the tube comes back, and the solve resumes. So the result
    meets the optimality conditions of the full problem.
    """
    dropped = np.abs(pilot_residuals) < _WELL_INSIDE * epsilon
    start = None
    dropped[[pilot_residuals.argmin(), pilot_residuals.argmax()]] = False
    while True:
        solution, residuals = solve(np.flatnonzero(~dropped), start)
        if not solution.z.any():  # With no support vector, every row has a say in the intercept.
            return solve(np.arange(dropped.size), None)[0], np.zeros_like(dropped)
        violating = dropped & (np.abs(residuals) > epsilon + tolerance / 2)
        if not violating.any():
            return solution, dropped
        dropped = dropped & ~violating
        start = solution.z
