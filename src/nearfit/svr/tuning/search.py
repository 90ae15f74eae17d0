"""Find the parameters that were left at None.

Marginal likelihood on a few hundred rows proposes them. Then each is moved up or down for as
long as the real solver does clearly better on held-out rows.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nearfit._rows import assign_folds, moments, sample_rows, snapped
from nearfit._threads import map_threads
from nearfit._typing import Floats, Ints
from nearfit.svr.gram import make_gram, subset
from nearfit.svr.kernels import Kernel
from nearfit.svr.least_squares import solve_directly
from nearfit.svr.losses import Loss, train
from nearfit.svr.solver import Limits
from nearfit.svr.tuning.evidence import learn_ridge, learn_scales

_EVIDENCE_ROWS = 300, 600
_VALIDATION_ROWS = 8000
_LEAVE_ONE_OUT_ROWS = 1500
_ROTATED_ROWS = 1000  # Beyond this, one QR call would hold up Ctrl-C.
_FOLDS = 5
_HELD_OUT = 300  # Folds are added until they hold this many rows.
_INSIDE_TUBE = 0.2
_CLEAR_GAIN = 0.99
# The factor by which each parameter moves, and how often at most.
_MOVES = {"scale": (1.6, 9), "C": (4.0, 2), "epsilon": (4.0, 2), "tube_scale": (4.0, 2)}
_LARGEST_C = 100  # In sd(y) / K(x, x), at the start; SMO slows in proportion beyond it.


@dataclass(frozen=True)
class Candidate:
    """A loss, in standardised y, and a common factor on the points."""

    loss: Loss
    scale: float = 1.0

    def moved(self, name: str, factor: float) -> "Candidate":
        if name == "scale":
            return replace(self, scale=self.scale * factor)
        return replace(self, loss=replace(self.loss, **{name: getattr(self.loss, name) * factor}))


def choose(
    kernel: Kernel, points: Floats, y: Floats, weights: Floats, loss: Loss, free: list[str]
) -> tuple[Loss, Floats]:
    """Return the loss with its `free` parameters set, and a factor for each feature.

    If "scale" is free, the points are standardised; otherwise they are final.
    """
    (center, spread), mean_weight = moments(y, weights), float(weights.mean())
    unit = float(spread) or 1.0
    units = {
        "C": (1 if loss.kind == "squared" else unit) / mean_weight,
        "epsilon": unit,
        "tube_scale": unit,
    }
    y, weights = snapped((y - center) / unit), weights / mean_weight
    points = snapped(points) if "scale" in free else points
    given = {name: getattr(loss, name) / units[name] for name in units}

    rows = sample_rows(y.size, int(np.clip(y.size // 3, *_EVIDENCE_ROWS)))
    factors = np.ones(points.shape[1])
    few, lowest = subset(kernel, points, rows, rows), 1e-8 if loss.kind == "squared" else 1e-4
    if "scale" in free:
        found = learn_scales(kernel, few, y[rows], weights[rows], lowest)
        factors, ridge, noise, size = found.scale, found.ridge, found.noise, 1.0
        points = points * factors
    else:
        matrix = make_gram(kernel, few).columns(np.arange(rows.size))
        size = float(matrix.diagonal().mean() - matrix.mean()) or 1.0
        ridge, noise, _ = learn_ridge(matrix, y[rows], weights[rows], lowest)
    # The tube follows the small errors, so that it does not swallow the quiet part of uneven noise.
    matrix = make_gram(kernel, subset(kernel, points, rows, rows)).columns(np.arange(rows.size))
    errors = solve_directly(matrix, y[rows], ridge / weights[rows]).leave_one_out()
    tube = min(float(np.quantile(np.abs(errors), _INSIDE_TUBE)), noise / 2)
    # LS-SVR's coefficients are residual / ridge; the box is to hold those of a typical residual.
    proposed = {"C": min(noise / ridge, _LARGEST_C / size), "epsilon": tube, "tube_scale": 4.0}
    if loss.kind == "squared":
        proposed["C"] = 1 / ridge
    start: dict[str, Any] = {
        name: max(proposed[name], 1e-9 / size) if name in free else given[name] for name in units
    }
    best = Candidate(replace(loss, **start))
    if y.size >= 2 * _FOLDS and spread > 0:
        best = _refine(Validation(kernel, points, y, weights, noise), best, free)
    chosen = {name: getattr(best.loss, name) * units[name] for name in units if name in free}
    return replace(loss, **chosen), factors * best.scale


class Validation:
    """Held-out error of candidates, on a sample of the rows."""

    def __init__(self, kernel: Kernel, points: Floats, y: Floats, weights: Floats, noise: float):
        if y.size <= min(points.shape[1] // 2, _ROTATED_ROWS):
            # n points span n dimensions, and a rotation changes no kernel value.
            points = np.transpose(np.linalg.qr(points.T, mode="r"))
        self.kernel, self.points, self.y, self.weights = kernel, points, y, weights
        self.rows = sample_rows(y.size, _VALIDATION_ROWS, seed=1)
        self.folds = assign_folds(self.rows.size, _FOLDS)
        self.n_folds = min(math.ceil(_FOLDS * _HELD_OUT / self.rows.size), _FOLDS)
        self.limits = Limits(max(noise / 10, 1e-3), 10_000 + 100 * self.rows.size)

    def errors(self, candidates: list[Candidate]) -> Floats:
        """Return each one's mean squared error; for a learned tube, the square of its own loss."""
        kind = candidates[0].loss.kind
        if kind == "squared":
            return np.array(map_threads(self._leave_one_out, candidates))
        jobs = [(candidate, fold) for candidate in candidates for fold in range(self.n_folds)]
        found = map_threads(lambda job: self._fold_error(*job), jobs)
        return np.reshape(found, (-1, self.n_folds)).sum(axis=1) ** (2 if kind == "par-nu" else 1)

    def _leave_one_out(self, candidate: Candidate) -> float:
        rows = self.rows[sample_rows(self.rows.size, _LEAVE_ONE_OUT_ROWS)]
        gram = make_gram(self.kernel, self._points(candidate, rows, rows))
        ridge = 1 / (candidate.loss.C * self.weights[rows])
        solved = solve_directly(gram.columns(np.arange(rows.size)), self.y[rows], ridge)
        return float(self.weights[rows] @ solved.leave_one_out() ** 2)

    def _points(self, candidate: Candidate, rows: Ints, columns: Ints) -> Floats:
        return subset(self.kernel, self.points, rows, columns) * candidate.scale

    def _fold_error(self, candidate: Candidate, fold: int) -> float:
        kept, held = self.rows[self.folds != fold], self.rows[self.folds == fold]
        centers, loss = self._points(candidate, kept, kept), candidate.loss
        gram = make_gram(self.kernel, centers)
        found = train(gram, self.y[kept], self.weights[kept], loss, self.limits)
        at = self._points(candidate, held, kept)

        expand = partial(self.kernel.expansion, centers, points=at)
        errors = np.abs(self.y[held] - expand(found.coefficients) - found.intercept)
        if loss.kind != "par-nu":
            return float(self.weights[held] @ errors**2)
        tube = found.width + loss.coupling(self.weights[kept]) * expand(found.z[0] - found.z[1])
        return float(self.weights[held] @ (loss.nu * tube + np.maximum(errors - tube, 0)))


def _refine(validation: Validation, best: Candidate, free: list[str]) -> Candidate:
    lowest = math.nan
    for name, (step, most) in _MOVES.items():
        factors = [1 / step, step]
        for _ in range(most * (name in free)):
            trials = [best.moved(name, factor) for factor in factors]
            found = validation.errors(trials + [best] * math.isnan(lowest))
            lowest = found[-1] if math.isnan(lowest) else lowest
            k = int(np.argmin(found[: len(trials)]))
            if not found[k] < _CLEAR_GAIN * lowest:
                break
            best, lowest, factors = trials[k], found[k], [factors[k]]
    return best
