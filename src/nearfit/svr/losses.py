"""The four training problems, in the units of y.

Epsilon-SVR (Vapnik 1995), nu-SVR (Schölkopf et al. 2000) and par-nu-SVR (Hao 2010) share one dual
and its solver. LS-SVR (Suykens et al. 2002) is a linear system.
"""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.state import State
from nearfit._runtime.types import Floats
from nearfit.svr.gram import Gram, fits_in
from nearfit.svr.least_squares import solve_directly, solve_iteratively
from nearfit.svr.solver import Dual, Limits, Solution, solve

_MAX_CG_STEPS = 2000  # Bounds the time; reaching it warns.
_MAX_RANK = 2000  # Of the preconditioner: fewer steps, at the cost of its square a row.


@dataclass(frozen=True)
class Loss(State):
    """A problem and its parameters, less the kernel."""

    kind: str  # "epsilon", "nu", "par-nu" or "squared"
    C: float
    epsilon: float = 0.0
    nu: float = 0.5
    tube_scale: float = 0.0

    @property
    def inefficiency(self) -> float:
        """The fit's variance over that of least squares; for a tube, at most a median's."""
        return 1.0 if self.kind == "squared" else math.pi / 2

    def coupling(self, weights: Floats) -> float:
        """Return the factor of K (a + a*) in the tube's half-width."""
        return self.tube_scale / (self.C * self.nu * float(weights.sum()))


def train(
    gram: Gram,
    y: Floats,
    weights: Floats,
    loss: Loss,
    limits: Limits,
    start: Floats | None = None,
    report: Report = silent,
) -> Solution:
    """Solve the problem. Its tolerance, and the solution, are in y's units."""
    center = float(np.median(y))
    unit = 2.0 ** math.frexp(float(np.abs(y - center).mean()))[1]  # A power of two: no rounding.
    scaled = (y - center) / unit
    tolerance = max(limits.tolerance / unit, 1e-11)
    if loss.kind == "squared":
        solution = _least_squares(
            gram, scaled, 1 / (loss.C * weights), tolerance, limits.steps, report
        )
    else:
        bounds = loss.C / unit * weights
        dual = Dual(scaled, bounds, loss.epsilon / unit)
        if loss.kind != "epsilon":
            dual = Dual(scaled, bounds, 0.0, loss.nu * bounds.sum(), loss.coupling(weights))
        inner = Limits(tolerance, limits.steps, limits.shrinking)
        solution = solve(
            gram.for_rounds(), dual, inner, None if start is None else start / unit, report
        )
    gap = 0.0 if solution.gap <= 1e-11 else solution.gap * unit
    intercept = center + solution.intercept * unit
    return Solution(solution.z * unit, intercept, solution.width * unit, gap, solution.steps)


def _least_squares(
    gram: Gram, y: Floats, ridge: Floats, tolerance: float, steps: int | None, report: Report
) -> Solution:
    if fits_in(y.size, gram.cache_mb):
        direct = solve_directly(gram.columns(np.arange(y.size)), y, ridge)
        a = direct.coefficients
        intercept = direct.intercept
        gap = 0.0
        steps = 1
    else:
        rank = int(np.clip(gram.cache_mb * 2**20 / (8 * y.size), 1, min(_MAX_RANK, y.size / 8 + 1)))
        a, intercept, gap, steps = solve_iteratively(
            gram, y, ridge, tolerance, rank, steps or _MAX_CG_STEPS, report
        )
    return Solution(np.stack([np.maximum(a, 0), np.minimum(a, 0)]), intercept, 0.0, gap, steps)


def warn_if_unfinished(gap: float, tolerance: float, steps: int) -> None:
    """Say how far from optimal a solve stopped."""
    if not gap <= tolerance:
        warnings.warn(
            f"The solver stopped after {steps:,} steps with an optimality gap of {gap:.3g}, above "
            f"the tolerance of {tolerance:.3g}. Lower C, leave C and gamma at None, or raise "
            "max_iter.",
            ConvergenceWarning,
            stacklevel=2,
        )
