"""Out-of-sample errors of a kernel fit with given parameters. The rows' X are scaled points."""

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit.svr.gram import make_gram, subset
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.losses import Loss, train
from nearfit.svr.solver import Limits


def leave_one_out(kernel: Kernel, data: Training, C: float) -> Floats:
    """Return LS-SVR's residuals when each row, or group, is left out: in closed form."""
    matrix = make_gram(kernel, data.X).columns(np.arange(len(data)))
    return solve_directly(matrix, data.y, 1 / (C * data.weights)).held_out(data.groups)


def fold_errors(
    kernel: Kernel,
    data: Training,
    loss: Loss,
    limits: Limits,
    kept: Ints,
    held: Ints,
    start: Floats | None = None,
    cache_mb: float = 200,
) -> Floats:
    """Train on the kept rows; return the held rows' errors, and the tube's half-width there."""
    rows = subset(kernel, data, kept)
    new = subset(kernel, data, held, kept)
    start = None if start is None else start[:, kept]
    found = train(make_gram(kernel, rows.X, cache_mb), rows.y, rows.weights, loss, limits, start)
    errors = new.y - kernel.expansion(rows.X, found.coefficients, new.X) - found.intercept
    tube = np.full(held.size, found.width)
    if loss.kind == "par-nu":
        sizes = loss.coupling(rows.weights) * (found.z[0] - found.z[1])
        tube += kernel.expansion(rows.X, sizes, new.X)
    return np.stack([errors, tube])
