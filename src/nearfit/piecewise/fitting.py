"""Put the three parts together: a partition, a pre-selection and a model for each cell."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from nearfit._progress import Report, part_of, silent
from nearfit._robust import without_outliers
from nearfit._rows import Origins, Training, merge_rows, moments, relative_weights, split_replicates
from nearfit._threads import map_threads, run_fits
from nearfit._typing import Floats
from nearfit.piecewise.cell import MOST_EPSILON_ROWS, Cell, Recipe, fit_cell
from nearfit.piecewise.growth import MOST_ROWS, Branch, Grower, jump_cuts, region_rows
from nearfit.piecewise.model import PiecewiseModel
from nearfit.piecewise.pilot import Pilot, Rows, Tuning
from nearfit.piecewise.published.complexity import divide
from nearfit.piecewise.regions import Region
from nearfit.piecewise.view import View, posterior_rank
from nearfit.svr.kernels import MATERN32, MATERN52, RBF, Kernel
from nearfit.svr.tuning.metric import Metric, learn_metric, standard_metric

MAX_FEATURES = 2000
_MOST_ROWS_PLANNED = 50_000


@dataclass(frozen=True)
class Settings:
    """`PiecewiseSVR`'s parameters, as they were when it was fitted."""

    partition: str
    preselect: str | None
    loss: str
    seed: int


@dataclass(frozen=True)
class Plan:
    """What all cells share."""

    settings: Settings
    kernel: Kernel
    metric: Metric
    start: Tuning | None
    shared: float  # The variance of a group's own effect, over that of the noise.
    center: float  # Cells fit (y - center) / unit.
    unit: float


def make_plan(data: Training, settings: Settings) -> Plan:
    """Choose the metric and the kernel from merged rows."""
    data = data.sample(_MOST_ROWS_PLANNED)
    X, y, weights = data.X, data.y, relative_weights(data.weights)
    metric, start, shared = standard_metric(X, weights), None, 0.0
    if settings.loss != "squared":
        y = without_outliers(metric.locate(X), y)
    center, spread = map(float, moments(y, weights))
    is_published, along_line = settings.partition == "complexity", X.shape[1] == 1
    kernel = Kernel(RBF if is_published else MATERN52 if along_line else MATERN32)
    needs_metric = not (is_published or along_line)
    if (needs_metric or data.groups is not None) and y.size >= 5 and spread > 0:
        learned, found = learn_metric(
            replace(data, y=(y - center) / spread, weights=weights), kernel
        )
        shared = found.shared
        if needs_metric:
            metric, start = learned, Tuning(1.0, found.ridge)
    return Plan(settings, kernel, metric, start, shared, center, spread or 1.0)


def fit_piecewise(data: Training, settings: Settings, report: Report = silent) -> PiecewiseModel:
    """Fit one target."""
    data, origins = merge_rows(data)
    data, sources = split_replicates(data)
    origins.row[origins.row >= 0] = np.searchsorted(sources, origins.row[origins.row >= 0])
    model = fit_region(data, Region.whole(len(data)), make_plan(data, settings), report)
    return replace(model, origins=origins, refit=partial(fit_piecewise, settings=settings))


def fit_region(data: Training, region: Region, plan: Plan, report: Report) -> PiecewiseModel:
    """Fit merged rows, of which the region's own come first and the rest are its halo."""
    n, settings = region.size, plan.settings
    recipe, points = (
        Recipe(plan.kernel, settings.loss, settings.preselect),
        plan.metric.locate(data.X),
    )
    usual = data.y if recipe.loss == "squared" else without_outliers(points, data.y)
    weights = relative_weights(data.weights)
    rows = Rows(points, (usual - plan.center) / plan.unit, weights, data.groups, n, plan.shared)
    rng, division = np.random.default_rng(settings.seed), None
    if settings.partition == "complexity":
        root, division = divide(rows, plan.unit, rng)
    else:
        # Along a line, least squares pools its rows, so that its cells need no limit.
        pooled = recipe.loss != "epsilon" and recipe.preselect != "center"
        most_rows = None if pooled else MOST_EPSILON_ROWS
        most_rows = MOST_ROWS if points.shape[1] > 1 or data.groups is not None else most_rows
        root = Branch(region, plan.start, jump_cuts(rows, plan.metric))
        Grower(rows, recipe.kernel, most_rows).grow(root, part_of(report, 0, 0.9))

    leaves = list(root.leaves())
    cells: list[Cell] = []
    errors, owners = np.empty(n), np.empty(n, np.int64)
    for leaf, (cell, own_errors) in zip(
        leaves, _train(rows, leaves, recipe, rng, report), strict=True
    ):
        errors[leaf.region.own], owners[leaf.region.own] = plan.unit * own_errors, len(cells)
        support, dropped = cell.support[cell.support < n], cell.dropped[cell.dropped < n]
        cells.append(replace(cell, support=support, dropped=dropped))
    errors += (data.y - usual)[:n]
    tree, rank = root.frozen(count()), posterior_rank(len(cells))
    view = View(data.X, plan.center, plan.unit, plan.metric, plan.kernel, tree, cells, rank)
    own, origins = data.take(slice(n)), Origins(np.arange(n), np.ones(n))
    return PiecewiseModel(
        own.X, own.y, errors, own.weights, owners, origins, [view], division, groups=own.groups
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
