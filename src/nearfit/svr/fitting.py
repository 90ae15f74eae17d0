"""From rows and settings to a `KernelModel`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.types import Floats
from nearfit._stats.robust import bulk_range, without_outliers
from nearfit._stats.rows import Origins, Training
from nearfit._stats.scaling import moments, relative_weights, trimmed_spread
from nearfit._stats.ties import merge_rows, split_replicates
from nearfit.svr.gram import make_gram, subset
from nearfit.svr.kernels import LINEAR, POLY, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss, train, warn_if_unfinished
from nearfit.svr.model import KernelModel
from nearfit.svr.solver import Limits
from nearfit.svr.tuning.search import choose

MAX_FEATURES = 20_000


@dataclass(frozen=True)
class Settings:
    """An estimator's parameters, as they were when it was fitted."""

    kernel: Kernel
    loss: Loss
    free: list[str]  # Which of the loss's parameters are to be chosen.
    gamma: Floats | str | None
    limits: Limits
    cache_mb: float

    @property
    def learns_scales(self) -> bool:
        return self.gamma is None and self.kernel.is_stationary


def fit_kernel(
    data: Training, settings: Settings, last: KernelModel | None = None, report: Report = silent
) -> KernelModel:
    """Choose what the settings leave open, and solve; from the `last` solution, if given."""
    kernel = settings.kernel
    loss = settings.loss
    data, origins = _training_rows(kernel, data)
    center, scale = _scaling(data, settings)
    usual = data
    free = settings.free + ["scale"] * settings.learns_scales
    if free:
        usual = replace(data, X=(data.X - center) * scale)
        if kernel.code != PRECOMPUTED:
            usual, _ = split_replicates(usual)
            if loss.kind != "squared":  # The fit will ignore outliers, and so must the search.
                usual = replace(usual, y=without_outliers(usual.X, usual.y))
        loss, factors = choose(kernel, usual, loss, free)
        scale = scale * factors
    spread = float(moments(usual.y, relative_weights(usual.weights, capped=True))[1]) or 1.0
    # scikit-learn's absolute tolerance, unless that would leave the fit flat or stall it.
    unit = spread if "C" in free else max(min(spread, 1), 1e-4 * spread)
    limits = replace(settings.limits, tolerance=settings.limits.tolerance * unit)
    gram = make_gram(kernel, (data.X - center) * scale, settings.cache_mb)
    start = None if last is None else _carried_over(last, origins, len(data))
    found = train(gram, data.y, data.weights, loss, limits, start, report)
    warn_if_unfinished(found.gap, limits.tolerance, found.steps)
    return KernelModel(
        X=data.X,
        y=data.y,
        weights=data.weights,
        z=found.z,
        center=center,
        scale=scale,
        origins=origins,
        kernel=kernel,
        loss=loss,
        intercept=found.intercept,
        width=found.width,
        gap=found.gap,
        tolerance=limits.tolerance,
        steps=found.steps,
        cache_mb=settings.cache_mb,
        groups=data.groups,
        refit=partial(fit_kernel, settings=settings) if settings.learns_scales else None,
    )


def _training_rows(kernel: Kernel, data: Training) -> tuple[Training, Origins]:
    if kernel.code != PRECOMPUTED:
        return merge_rows(data)
    if data.X.shape[0] != data.X.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix; got shape {data.X.shape}.")
    present = data.weights > 0
    origins = Origins(np.where(present, np.cumsum(present) - 1, -1), 1.0 * present)
    return subset(kernel, data, np.flatnonzero(present)), origins


def _scaling(data: Training, settings: Settings) -> tuple[Floats, Floats]:
    # The kernel sees (X - center) * scale.
    p = data.X.shape[1]
    kernel = settings.kernel
    gamma = settings.gamma
    if kernel.code == PRECOMPUTED:
        return np.zeros(p), np.ones(p)
    weights = relative_weights(data.weights, capped=True) if gamma is None else data.weights
    mean, sd = moments(data.X, weights)
    as_given = kernel.code == LINEAR and "C" not in settings.free
    # Moving the origin changes a polynomial kernel, and a linear kernel's learned tube.
    pinned = kernel.code == POLY or (as_given and settings.loss.kind == "par-nu")
    center = np.zeros(p) if pinned else mean
    if as_given:
        return center, np.ones(p)
    if gamma is None or kernel.code == LINEAR:
        size = np.hypot(sd, mean) * np.sqrt(p) if pinned else sd
        if kernel.is_stationary:  # A few extreme values must not squash all the others.
            ends = np.array([bulk_range(values) for values in data.sample(20_000).X.T]).T
            center, size = moments(np.clip(data.X, *ends), weights)
            size = np.minimum(np.where(size > 0, size, sd), 3 * trimmed_spread(data.X))
        return center, np.divide(1, size, np.zeros(p), where=size > 0)
    if isinstance(gamma, str):
        variance = np.mean(sd**2) + np.var(mean) if gamma == "scale" else 1.0
        return center, np.full(p, np.sqrt(1 / (p * variance) if variance > 0 else 1.0))
    return center, np.sqrt(gamma) * np.ones(p)


def _carried_over(last: KernelModel, origins: Origins, n: int) -> Floats:
    rows = np.flatnonzero(origins.row[: last.origins.row.size] >= 0)
    sides = last.origins.spread(last.z)[:, rows]
    return np.stack([np.bincount(origins.row[rows], side, n) for side in sides])
