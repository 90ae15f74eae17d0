"""Put the three parts together: a partition, a pre-selection and a model for each cell."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from nearfit._progress import Report
from nearfit._rows import merge_rows, moments
from nearfit._threads import map_threads, run_fits
from nearfit._typing import Floats
from nearfit.piecewise.cell import MOST_EPSILON_ROWS, Cell, Recipe, fit_cell, needs_training
from nearfit.piecewise.complexity import divide
from nearfit.piecewise.growth import MOST_ROWS, Branch, Grower, jump_cuts, region_rows
from nearfit.piecewise.metric import Metric, learn_metric, standard_metric
from nearfit.piecewise.model import PiecewiseModel
from nearfit.piecewise.pilot import Rows, Tuning
from nearfit.svr.kernels import MATERN32, MATERN52, RBF, Kernel

MAX_FEATURES = 2000


@dataclass(frozen=True)
class Geometry:
    """What all cells share."""

    metric: Metric
    kernel: Kernel
    start: Tuning | None


def learn_geometry(X: Floats, y: Floats, weights: Floats, partition: str) -> Geometry:
    """Choose the metric and kernel for merged rows."""
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"X has {X.shape[1]:,} features, and PiecewiseSVR's limit is {MAX_FEATURES:,}. "
            "Reduce them first, or use LSSVR or SVR."
        )
    if partition == "complexity":
        return Geometry(standard_metric(X, weights), Kernel(RBF), None)
    center, spread = moments(y, weights)
    if X.shape[1] == 1 or y.size < 5 or spread == 0:
        return Geometry(standard_metric(X, weights), Kernel(MATERN52), None)
    metric, ridge = learn_metric(
        X, (y - center) / spread, weights / weights.mean(), Kernel(MATERN32)
    )
    return Geometry(metric, Kernel(MATERN32), Tuning(1.0, ridge))


def fit_piecewise(
    X: Floats,
    y: Floats,
    weights: Floats,
    settings: tuple[str, str | None, str],
    seed: int,
    report: Report,
    geometry: Geometry | None = None,
) -> PiecewiseModel:
    """Fit one target; `settings` names the partition, the pre-selection and the loss."""
    partition, preselect, loss = settings
    X, y, weights, origins = merge_rows(X, y, weights)
    geometry = geometry or learn_geometry(X, y, weights, partition)
    metric, kernel = geometry.metric, geometry.kernel
    center, spread = map(float, moments(y, weights))
    unit = spread or 1.0
    data = Rows(metric.locate(X), (y - center) / unit, weights / weights.mean(), y.size)
    rng, division = np.random.default_rng(seed), None
    if partition == "complexity":
        root, division = divide(data, unit, rng)
    else:
        pooled = loss != "epsilon" and preselect != "center"  # Then a line's cells have no limit.
        most_rows = MOST_ROWS if X.shape[1] > 1 else None if pooled else MOST_EPSILON_ROWS
        grower = Grower(data, kernel, most_rows)
        root = grower.grow(
            geometry.start, jump_cuts(data, metric), lambda share: report(0.9 * share)
        )

    leaves = list(root.leaves())
    cells, errors, owners = [], np.empty(y.size), np.empty(y.size, np.int64)
    trained = _train(data, leaves, Recipe(kernel, loss, preselect), rng, report)
    for number, (leaf, (cell, own_errors)) in enumerate(zip(leaves, trained, strict=True)):
        cells.append(cell)
        errors[leaf.region.own], owners[leaf.region.own] = unit * own_errors, number
    tree = root.frozen(count())
    return PiecewiseModel(
        X, y, errors, weights, owners, origins, center, unit, metric, kernel, tree, cells, division
    )


def _train(
    data: Rows, leaves: list[Branch], recipe: Recipe, rng: np.random.Generator, report: Report
) -> list[tuple[Cell, Floats]]:
    seeds = rng.integers(2**32, size=len(leaves))

    def job(i: int) -> tuple[Rows, np.ndarray, object, Recipe, int]:
        leaf = leaves[i]
        return region_rows(data, leaf.region), leaf.region.rows, leaf.pilot, recipe, int(seeds[i])

    hard = [i for i, leaf in enumerate(leaves) if needs_training(leaf.pilot, recipe)]
    results = {}
    for done, result in enumerate(run_fits(fit_cell, map(job, hard), len(hard))):
        results[hard[done]] = result
        report(0.9 + 0.1 * (done + 1) / len(hard))
    return map_threads(lambda i: results.get(i) or fit_cell(*job(i)), range(len(leaves)))
