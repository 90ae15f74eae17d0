"""The three stages of one support vector regression."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import FOLDS, nested_residuals, out_of_fold, random_splits
from nearfit._stats.robust import bulk_range, without_outliers
from nearfit._stats.rows import Origins, Prepared, Training
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.scaling import moments, relative_weights, trimmed_spread
from nearfit._stats.ties import merge_rows, split_replicates
from nearfit.calibration.calibration import HeldOut, calibrate
from nearfit.svr.errors import Process, ProcessErrors, noise_features
from nearfit.svr.expansion import Convergence, Expansion
from nearfit.svr.gram import fits_in, make_gram
from nearfit.svr.kernels import LINEAR, POLY, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss, train, warn_if_unfinished
from nearfit.svr.solver import Limits
from nearfit.svr.tuning.search import choose
from nearfit.svr.validation import SOLVER_ROWS, fold_errors, leave_one_out

MAX_FEATURES = 20_000  # A stated limit: the search for length scales grows with them.


@dataclass(frozen=True)
class Options:
    """An estimator's parameters."""

    kernel: Kernel
    loss: Loss
    free: list[str]  # Which of the loss's parameters are to be chosen.
    gamma: Floats | str | None
    limits: Limits
    cache_mb: float

    @property
    def learns_scales(self) -> bool:
        return self.gamma is None and self.kernel.is_stationary


@dataclass(frozen=True)
class Settings:
    """Every parameter of the problem. The kernel sees (X - center) * scale."""

    options: Options
    center: Floats
    scale: Floats
    loss: Loss
    limits: Limits  # With the tolerance in y's units.

    def located(self, rows: Training) -> Training:
        return replace(rows, X=(rows.X - self.center) * self.scale)


def prepare(given: Training, options: Options) -> Prepared:
    """Merge identical rows; of a precomputed kernel, only drop those of weight zero."""
    if options.kernel.code != PRECOMPUTED:
        return Prepared(*merge_rows(given))
    present = given.weights > 0
    origins = Origins(np.where(present, np.cumsum(present) - 1, -1), 1.0 * present)
    return Prepared(given.take(present), origins)


def tune(rows: Training, options: Options, report: Report = silent) -> Settings:
    """Choose what the options leave open."""
    loss = options.loss
    center, scale = _scaling(rows, options)
    free = options.free + ["scale"] * options.learns_scales
    if free:
        rows = replace(rows, X=(rows.X - center) * scale)
        if options.kernel.code != PRECOMPUTED:
            rows, _ = split_replicates(rows)
            if loss.kind != "squared":  # The fit will ignore outliers, and so must the search.
                rows = replace(rows, y=without_outliers(rows.X, rows.y))
        loss, factors = choose(options.kernel, rows, loss, free)
        scale = scale * factors
    sd = float(moments(rows.y, relative_weights(rows.weights, capped=True))[1]) or 1.0
    # scikit-learn's absolute tolerance, unless that would leave the fit flat or stall it.
    unit = sd if "C" in free else max(min(sd, 1), 1e-4 * sd)
    limits = replace(options.limits, tolerance=options.limits.tolerance * unit)
    return Settings(options, center, scale, loss, limits)


def solve(
    rows: Training, settings: Settings, report: Report = silent, start: Floats | None = None
) -> Expansion:
    """Solve the dual problem, from the variables `start` if they are given."""
    kernel = settings.options.kernel
    loss = settings.loss
    tolerance = settings.limits.tolerance
    gram = make_gram(kernel, settings.located(rows).X, settings.options.cache_mb)
    solution = train(gram, rows.y, rows.weights, loss, settings.limits, start, report)
    warn_if_unfinished(solution.gap, tolerance, solution.steps)
    support = np.flatnonzero(solution.z.any(axis=0))
    return Expansion(
        kernel=kernel,
        center=settings.center,
        scale=settings.scale,
        support=support,
        vectors=np.empty((support.size, 0)) if kernel.code == PRECOMPUTED else rows.X[support],
        z=np.ascontiguousarray(solution.z[:, support]),
        intercept=solution.intercept,
        loss=loss,
        tube_width=solution.width,
        tube_coupling=loss.coupling(rows.weights),
        convergence=Convergence(solution.gap, tolerance, solution.steps),
    )


def calibrate_svr(rows: Training, settings: Settings, model: Expansion) -> ProcessErrors:
    """Learn the noise from held-out residuals, and the process that stands for the fit."""
    data = rows
    sources = np.arange(len(rows))
    if model.kernel.code != PRECOMPUTED:
        data, sources = split_replicates(rows)
    z = model.all_variables(len(rows))[:, sources] * (data.weights / rows.weights[sources])
    tested, residuals = _held_out_residuals(data, settings, z, model.convergence.steps)
    sample = sample_rows(tested.size, LARGE_SAMPLE)
    tested = tested[sample]
    residuals = residuals[sample]

    # A coefficient is residual / ridge under the squared loss, and at most C otherwise.
    weights = relative_weights(data.weights, capped=True)
    noise = float(moments(residuals, weights[tested])[1])
    usual_weight = np.min(data.weights / weights)
    ridge = (1 if model.loss.kind == "squared" else noise) / (model.loss.C * usual_weight)
    points = settings.located(rows).X
    if sd := moments(data.y, weights)[1]:  # The process must be free to stray as far as y does.
        ridge = min(ridge, make_gram(model.kernel, points).diagonal().mean() * (noise / sd) ** 2)
    if rows.groups is not None:  # A group counts as one row, to be on the safe side.
        weights = weights / np.bincount(rows.groups)[rows.groups]
    process = Process(rows.X, np.bincount(sources, weights), float(ridge))

    points = points[sources[tested]]
    test = data.take(tested)
    variances = process.variances(model, points, weights[tested])
    features = noise_features(model.kernel, points)
    held_out = HeldOut(
        features, test.y - residuals, residuals, variances, test.groups, levels=test.levels
    )
    return ProcessErrors(process, calibrate(held_out))


def _held_out_residuals(
    data: Training, settings: Settings, z: Floats, steps: int
) -> tuple[Ints, Floats]:
    options = settings.options
    if options.learns_scales and (
        nested := nested_residuals(data, lambda train: solve(train, tune(train, options)))
    ):
        return nested
    data = settings.located(data)
    loss = settings.loss
    if len(data) == 1 or (loss.kind == "squared" and fits_in(len(data), options.cache_mb)):
        return np.arange(len(data)), leave_one_out(options.kernel, data, loss.C)
    # The warm start knows the test rows, so the solve must be finished to forget them.
    limits = Limits(3 * settings.limits.tolerance, max(2 * steps, 100_000))

    def residuals(train: Ints, test: Ints) -> Floats:
        return fold_errors(options.kernel, data, loss, limits, train, test, z, options.cache_mb)[0]

    return out_of_fold(residuals, random_splits(data.blocks, FOLDS, SOLVER_ROWS))


def _scaling(data: Training, options: Options) -> tuple[Floats, Floats]:
    # The centre and the scale that a search starts from, or that a given gamma implies.
    p = data.X.shape[1]
    kernel = options.kernel
    gamma = options.gamma
    if kernel.code == PRECOMPUTED:
        return np.zeros(p), np.ones(p)
    weights = relative_weights(data.weights, capped=True) if gamma is None else data.weights
    mean, sd = moments(data.X, weights)
    as_given = kernel.code == LINEAR and "C" not in options.free
    # Moving the origin changes a polynomial kernel, and a linear kernel's learned tube.
    pinned = kernel.code == POLY or (as_given and options.loss.kind == "par-nu")
    center = np.zeros(p) if pinned else mean
    if as_given:
        return center, np.ones(p)
    if gamma is None or kernel.code == LINEAR:
        size = np.hypot(sd, mean) * np.sqrt(p) if pinned else sd
        if kernel.is_stationary:  # A few extreme values must not squash all the others.
            ends = np.array([bulk_range(values) for values in data.sample(LARGE_SAMPLE).X.T]).T
            center, size = moments(np.clip(data.X, *ends), weights)
            size = np.minimum(np.where(size > 0, size, sd), 3 * trimmed_spread(data.X))
        return center, np.divide(1, size, np.zeros(p), where=size > 0)
    if isinstance(gamma, str):
        variance = np.mean(sd**2) + np.var(mean) if gamma == "scale" else 1.0
        return center, np.full(p, np.sqrt(1 / (p * variance) if variance > 0 else 1.0))
    return center, np.sqrt(gamma) * np.ones(p)
