"""Put the three parts together: a partition, a pre-selection and a model for each cell."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from nearfit._outliers import tamed
from nearfit._progress import Report, part_of
from nearfit._rows import Origins, merge_rows, moments, sample_rows
from nearfit._threads import map_threads, run_fits
from nearfit._typing import Floats
from nearfit.piecewise.cell import MOST_EPSILON_ROWS, Cell, Recipe, fit_cell
from nearfit.piecewise.growth import MOST_ROWS, Branch, Grower, jump_cuts, region_rows
from nearfit.piecewise.model import PiecewiseModel, posterior_rank
from nearfit.piecewise.pilot import Pilot, Rows, Tuning
from nearfit.piecewise.published.complexity import divide
from nearfit.piecewise.regions import Region
from nearfit.svr.kernels import MATERN32, MATERN52, RBF, Kernel
from nearfit.svr.tuning.metric import Metric, learn_metric, standard_metric

MAX_FEATURES = 2000
_MOST_ROWS_PLANNED = 50_000

Settings = tuple[str, str | None, str]  # The partition, the pre-selection and the loss.


@dataclass(frozen=True)
class Plan:
    """What all cells share."""

    partition: str
    recipe: Recipe
    seed: int
    metric: Metric
    start: Tuning | None
    center: float  # Cells fit (y - center) / unit.
    unit: float


def make_plan(X: Floats, y: Floats, weights: Floats, settings: Settings, seed: int) -> Plan:
    """Choose the metric and the kernel from merged rows."""
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"X has {X.shape[1]:,} features, and PiecewiseSVR's limit is {MAX_FEATURES:,}. "
            "Reduce them first, or use LSSVR or SVR."
        )
    partition, preselect, loss = settings
    few = sample_rows(y.size, _MOST_ROWS_PLANNED)
    X, y, weights = X[few], y[few], weights[few]
    if loss != "squared":
        y = tamed(standard_metric(X, weights).locate(X), y)
    center, spread = map(float, moments(y, weights))
    if partition == "complexity" or X.shape[1] == 1 or y.size < 5 or spread == 0:
        kernel, start = Kernel(RBF if partition == "complexity" else MATERN52), None
        metric = standard_metric(X, weights)
    else:
        kernel = Kernel(MATERN32)
        metric, ridge = learn_metric(X, (y - center) / spread, weights / weights.mean(), kernel)
        start = Tuning(1.0, ridge)
    return Plan(
        partition, Recipe(kernel, loss, preselect), seed, metric, start, center, spread or 1.0
    )


def fit_piecewise(
    X: Floats, y: Floats, weights: Floats, settings: Settings, seed: int, report: Report
) -> PiecewiseModel:
    """Fit one target."""
    X, y, weights, origins = merge_rows(X, y, weights)
    plan = make_plan(X, y, weights, settings, seed)
    return replace(fit_region(X, y, weights, Region.whole(y.size), plan, report), origins=origins)


def fit_region(
    X: Floats, y: Floats, weights: Floats, region: Region, plan: Plan, report: Report
) -> PiecewiseModel:
    """Fit merged rows, of which the region's own come first; the model keeps only those."""
    n, recipe = region.size, plan.recipe
    points = plan.metric.locate(X)
    usual = y if recipe.loss == "squared" else tamed(points, y)
    data = Rows(points, (usual - plan.center) / plan.unit, weights / weights.mean(), n)
    rng, division = np.random.default_rng(plan.seed), None
    if plan.partition == "complexity":
        root, division = divide(data, plan.unit, rng)
    else:
        # Along a line, least squares pools its rows, so that its cells need no limit.
        pooled = recipe.loss != "epsilon" and recipe.preselect != "center"
        most_rows = MOST_ROWS if X.shape[1] > 1 else None if pooled else MOST_EPSILON_ROWS
        root = Branch(region, plan.start, jump_cuts(data, plan.metric))
        Grower(data, recipe.kernel, most_rows).grow(root, part_of(report, 0, 0.9))

    leaves = list(root.leaves())
    cells: list[Cell] = []
    errors, owners = np.empty(n), np.empty(n, np.int64)
    for leaf, (cell, own_errors) in zip(
        leaves, _train(data, leaves, recipe, rng, report), strict=True
    ):
        errors[leaf.region.own], owners[leaf.region.own] = plan.unit * own_errors, len(cells)
        support, dropped = cell.support[cell.support < n], cell.dropped[cell.dropped < n]
        cells.append(replace(cell, support=support, dropped=dropped))
    errors += (y - usual)[:n]
    return PiecewiseModel(
        X=X[:n],
        y=y[:n],
        errors=errors,
        weights=weights[:n],
        owners=owners,
        origins=Origins(np.arange(n), np.ones(n)),
        center=plan.center,
        unit=plan.unit,
        metric=plan.metric,
        kernel=recipe.kernel,
        tree=root.frozen(count()),
        cells=cells,
        division=division,
        rank=posterior_rank(len(cells)),
    )


def _train(
    data: Rows, leaves: list[Branch], recipe: Recipe, rng: np.random.Generator, report: Report
) -> list[tuple[Cell, Floats]]:
    seeds = rng.integers(2**32, size=len(leaves))

    def job(i: int) -> tuple[Rows, np.ndarray, Pilot | None, Recipe, int]:
        leaf = leaves[i]
        return region_rows(data, leaf.region), leaf.region.rows, leaf.pilot, recipe, int(seeds[i])

    hard = [i for i, leaf in enumerate(leaves) if recipe.needs_training(leaf.pilot)]
    results = {}
    for done, result in enumerate(run_fits(fit_cell, map(job, hard), len(hard))):
        results[hard[done]] = result
        report(0.9 + 0.1 * (done + 1) / len(hard))
    return map_threads(lambda i: results.get(i) or fit_cell(*job(i)), range(len(leaves)))
