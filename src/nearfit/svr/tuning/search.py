"""Find the parameters that were left at None.

Marginal likelihood on a few hundred rows proposes them (Kwok 2000). Then each is moved up or down
for as long as the real solver does clearly better on held-out rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit._runtime.threads import map_threads, run_chunks
from nearfit._runtime.types import Floats
from nearfit._stats.folds import ENOUGH_RESIDUALS, FOLDS, Split, random_splits
from nearfit._stats.linalg import cholesky
from nearfit._stats.rows import Training
from nearfit._stats.sampling import sample_rows
from nearfit._stats.scaling import moments, relative_weights, snapped
from nearfit.svr.gram import make_gram, subset
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.losses import Loss
from nearfit.svr.solver import Limits
from nearfit.svr.tuning.likelihood import learn_ridge
from nearfit.svr.tuning.scales import Effort, learn_scales
from nearfit.svr.validation import DENSE_ROWS, SOLVER_ROWS, fold_errors, leave_one_out

# These trade error against time in the `svr` suite.
_EVIDENCE_ROWS = 300, 600  # Whose likelihood proposes the parameters.
_INSIDE_TUBE = 0.2  # The share of the rows that a proposed tube holds.
_CLEAR_GAIN = 0.99  # A move must lower the error to this share.
# The factor by which each parameter moves, and how often at most.
_MOVES = {"scale": (1.6, 9), "C": (4.0, 2), "epsilon": (4.0, 2), "tube_scale": (4.0, 2)}
_LARGEST_C = 100  # In sd(y) over the variation of K, at the start; SMO slows beyond it.


@dataclass(frozen=True)
class Proposal:
    """A loss, in standardised y, and a common factor on the points."""

    loss: Loss
    scale: float = 1.0

    def moved(self, name: str, factor: float) -> "Proposal":
        if name == "scale":
            return replace(self, scale=self.scale * factor)
        return replace(self, loss=replace(self.loss, **{name: getattr(self.loss, name) * factor}))


def propose(errors: Floats, noise: float, ridge: float, variation: float) -> dict[str, float]:
    """Return C and epsilon for a tube, from the errors and the ridge of a least-squares fit.

    Its coefficients are residual / ridge, and the box is to hold a typical one. The tube follows
    the small errors, so that it does not swallow the quiet part of uneven noise.
    """
    C = min(noise / ridge, _LARGEST_C / variation)
    tube = min(float(np.quantile(np.abs(errors), _INSIDE_TUBE)), noise / 2)
    return {"C": max(C, 1e-9 / variation), "epsilon": max(tube, 1e-9)}


def variation(matrix: Floats) -> float:
    """Return the variance over the rows of a function drawn from this kernel matrix."""
    return max(float(matrix.diagonal().mean() - matrix.mean()), 0) or 1.0


def choose(kernel: Kernel, data: Training, loss: Loss, free: list[str]) -> tuple[Loss, Floats]:
    """Return the loss with its `free` parameters set, and a factor for each feature.

    If "scale" is free, the points are standardised; otherwise they are final.
    """
    weights = relative_weights(data.weights, capped=True)
    center, sd = moments(data.y, weights)
    unit = float(sd) or 1.0
    usual_weight = float(np.min(data.weights / weights))
    units = {
        "C": (1 if loss.kind == "squared" else unit) / usual_weight,
        "epsilon": unit,
        "tube_scale": unit,
    }
    points = snapped(data.X) if "scale" in free else data.X
    data = Training(points, snapped((data.y - center) / unit), weights, data.groups)

    rows = sample_rows(len(data), int(np.clip(len(data) // 3, *_EVIDENCE_ROWS)))
    few = subset(kernel, data, rows)
    lowest = 1e-8 if loss.kind == "squared" else 1e-4
    factors = np.ones(points.shape[1])
    shared = 0.0
    if "scale" in free:
        result = learn_scales(kernel, few, Effort(rows.size, 1, 20, lowest))
        factors = result.scale
        ridge = result.ridge
        noise = result.noise
        shared = result.shared
        data = replace(data, X=points * factors)
        few = replace(few, X=few.X * factors)
    matrix = make_gram(kernel, few.X).columns(np.arange(rows.size))
    size = variation(matrix)
    if np.ptp(matrix) == 0 and "scale" not in free:  # Only the intercept can be fitted.
        return loss, factors
    if "scale" not in free:
        ridge, noise = learn_ridge(matrix, few.y, few.weights, lowest)
    if shared:  # The solver knows no groups. To it their effects are noise, repeated in each row.
        ridge *= 1 + shared * len(data) / np.unique(data.blocks).size
        noise *= math.sqrt(1 + shared)
    errors = solve_directly(matrix, few.y, ridge / few.weights).held_out(few.groups)
    proposed = propose(errors, noise, ridge, size) | {"tube_scale": 4.0}
    if loss.kind == "squared":
        proposed["C"] = 1 / ridge
    start: dict[str, Any] = {
        name: proposed[name] if name in free else getattr(loss, name) / units[name]
        for name in units
    }
    best = Proposal(replace(loss, **start))
    if sd > 0:
        best = refine(Validator(kernel, data, noise), best, free)
    chosen = {name: getattr(best.loss, name) * units[name] for name in units if name in free}
    return replace(loss, **chosen), factors * best.scale


def _rotated(points: Floats) -> Floats:
    # n points span n dimensions, and a rotation changes no kernel value: X X' = L L'.
    products = np.zeros((len(points), len(points)))

    def work(a: int, b: int) -> None:
        products[a:b, :b] = points[a:b] @ points[:b].T

    run_chunks(work, len(points), 128)
    np.einsum("ii->i", products)[:] += 1e-13 * products.trace() + 1e-300
    return np.tril(cholesky(products))


class Validator:
    """Held-out error of proposals, on a sample of the rows."""

    def __init__(self, kernel: Kernel, data: Training, noise: float) -> None:
        self.kernel = kernel
        self.data = subset(kernel, data, sample_rows(len(data), SOLVER_ROWS, seed=1))
        if len(self.data) < self.data.X.shape[1]:
            self.data = replace(self.data, X=_rotated(self.data.X))
        self.splits = random_splits(self.data.blocks, FOLDS, ENOUGH_RESIDUALS)
        self.limits = Limits(max(noise / 10, 1e-3), 10_000 + 100 * len(self.data))

    def errors(self, proposals: list[Proposal]) -> Floats:
        """Return each one's mean squared error; for a learned tube, the square of its own loss."""
        kind = proposals[0].loss.kind
        if kind == "squared":
            return np.array(map_threads(self._leave_one_out, proposals))
        jobs = [(proposal, split) for proposal in proposals for split in self.splits]
        result = np.reshape(map_threads(lambda job: self._fold(*job), jobs), (len(proposals), -1))
        return result.sum(axis=1) ** (2 if kind == "par-nu" else 1)

    def _leave_one_out(self, proposal: Proposal) -> float:
        rows = subset(self.kernel, self.data, sample_rows(len(self.data), DENSE_ROWS))
        rows = replace(rows, X=rows.X * proposal.scale)
        return float(rows.weights @ leave_one_out(self.kernel, rows, proposal.loss.C) ** 2)

    def _fold(self, proposal: Proposal, split: Split) -> float:
        data = replace(self.data, X=self.data.X * proposal.scale)
        loss = proposal.loss
        errors, tube = fold_errors(self.kernel, data, loss, self.limits, *split)
        if loss.kind == "par-nu":
            return float(data.weights[split.test] @ (loss.nu * tube + (abs(errors) - tube).clip(0)))
        return float(data.weights[split.test] @ errors**2)


def refine(validation: Validator, best: Proposal, free: list[str]) -> Proposal:
    """Move each free parameter for as long as that clearly lowers the held-out error."""
    if len(validation.data) < 2 * FOLDS or not validation.splits:
        return best
    lowest = math.nan
    for name, (step, most) in _MOVES.items():
        factors = [1 / step, step]
        for _ in range(most * (name in free)):
            trials = [best.moved(name, factor) for factor in factors]
            result = validation.errors(trials + [best] * math.isnan(lowest))
            lowest = result[-1] if math.isnan(lowest) else lowest
            k = int(np.argmin(result[: len(trials)]))
            if not result[k] < _CLEAR_GAIN * lowest:
                break
            best = trials[k]
            lowest = result[k]
            factors = [factors[k]]
    return best
