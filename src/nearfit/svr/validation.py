"""Out-of-sample errors of a fitted kernel model."""

import math
from typing import TYPE_CHECKING

import numpy as np

from nearfit._rows import assign_folds
from nearfit._threads import run_fits
from nearfit._typing import Floats, Ints
from nearfit.svr.gram import make_gram, subset
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.losses import fits_in, train
from nearfit.svr.solver import Limits

if TYPE_CHECKING:
    from nearfit.svr.model import KernelModel

_FOLDS = 10
_ENOUGH_ERRORS = 10_000


def leave_one_out(model: "KernelModel") -> Floats:
    """Return LS-SVR's leave-one-out residuals, in closed form."""
    matrix = make_gram(model.kernel, model.points).columns(np.arange(model.y.size))
    return solve_directly(matrix, model.y, 1 / (model.loss.C * model.weights)).leave_one_out()


def held_out_errors(model: "KernelModel") -> tuple[Ints, Floats]:
    """Return some rows, and their errors under fits that did not see them."""
    n = model.y.size
    if model.loss.kind == "squared" and fits_in(n, model.cache_mb):
        return np.arange(n), leave_one_out(model)
    if n == 1:
        return np.arange(1), np.zeros(1)
    folds = assign_folds(n, _FOLDS)
    used = np.unique(folds)[: math.ceil(_FOLDS * _ENOUGH_ERRORS / n)]
    errors = np.zeros(n)
    jobs = [(model, folds == fold) for fold in used]
    for fold, found in zip(used, run_fits(_fold_errors, jobs, len(jobs)), strict=True):
        errors[folds == fold] = found
    rows = np.flatnonzero(np.isin(folds, used))
    return rows, errors[rows]


def _fold_errors(model: "KernelModel", is_held: np.ndarray) -> Floats:
    kept, held, kernel = np.flatnonzero(~is_held), np.flatnonzero(is_held), model.kernel
    centers = subset(kernel, model.points, kept, kept)
    # The warm start knows the held-out rows, so the solve must be finished to forget them.
    limits = Limits(3 * model.tolerance, max(2 * model.steps, 100_000))
    gram = make_gram(kernel, centers, model.cache_mb)
    found = train(gram, model.y[kept], model.weights[kept], model.loss, limits, model.z[:, kept])
    fitted = kernel.expansion(centers, found.coefficients, subset(kernel, model.points, held, kept))
    return model.y[held] - fitted - found.intercept
