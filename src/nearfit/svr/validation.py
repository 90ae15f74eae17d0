"""Out-of-sample errors of a kernel fit with given parameters. The rows' X are scaled points."""

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit.svr.gram import make_gram, subset
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.losses import Loss, train
from nearfit.svr.solver import Limits

# What a search can afford. More rows choose better, at the cost of their cube or their square; the
# `svr`, `piecewise` and `tables` suites measure both.
TRIAL_ROWS = 256  # In one of many evaluations of a likelihood.
DENSE_ROWS = 1500  # In one closed-form leave-one-out.
SOLVER_ROWS = 8000  # In folds of the real solver.


def leave_one_out(kernel: Kernel, data: Training, C: float) -> Floats:
    """Return LS-SVR's residuals when each row, or group, is left out: in closed form."""
    matrix = make_gram(kernel, data.X).columns(np.arange(len(data)))
    return solve_directly(matrix, data.y, 1 / (C * data.weights)).held_out(data.groups)


def fold_errors(
    kernel: Kernel,
    data: Training,
    loss: Loss,
    limits: Limits,
    train_rows: Ints,
    test_rows: Ints,
    start: Floats | None = None,
    cache_mb: float = 200,
) -> Floats:
    """Return the test rows' residuals, and the tube's half-width there."""
    rows = subset(kernel, data, train_rows)
    new = subset(kernel, data, test_rows, train_rows)
    start = None if start is None else start[:, train_rows]
    solution = train(make_gram(kernel, rows.X, cache_mb), rows.y, rows.weights, loss, limits, start)
    errors = new.y - kernel.expansion(rows.X, solution.coefficients, new.X) - solution.intercept
    tube = np.full(test_rows.size, solution.width)
    if loss.kind == "par-nu":
        sizes = loss.coupling(rows.weights) * (solution.z[0] - solution.z[1])
        tube += kernel.expansion(rows.X, sizes, new.X)
    return np.stack([errors, tube])
