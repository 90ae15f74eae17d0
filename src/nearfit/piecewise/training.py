"""Train one view: a metric, a partition, a pre-selection and a model for each cell."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from nearfit._runtime.progress import Report, part_of
from nearfit._runtime.threads import map_threads, run_fits
from nearfit._runtime.types import Floats
from nearfit._stats.robust import without_outliers
from nearfit._stats.rows import Origins, Training
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.warping import log_warp
from nearfit.piecewise.cell import MAX_EPSILON_ROWS, Cell, Recipe, fit_cell
from nearfit.piecewise.growth import MAX_ROWS, Branch, Grower, jump_cuts, region_rows
from nearfit.piecewise.model import PiecewiseModel
from nearfit.piecewise.pilot import Pilot, Rows, Tuning
from nearfit.piecewise.published.complexity import divide
from nearfit.piecewise.regions import Region
from nearfit.piecewise.view import View, posterior_rank
from nearfit.svr.kernels import LAPLACE, MATERN32, MATERN52, RBF, Kernel
from nearfit.svr.tuning.metric import (
    Metric,
    gap_closing_warps,
    learn_metric,
    on_log_scale,
    standard_metric,
)
from nearfit.svr.tuning.scales import Effort

MAX_FEATURES = 2000
_MAX_ROWS_IN_LARGE_CELLS = 30_000  # The Laplace kernel reaches far, so its cells are larger.
THOROUGH = Effort(240, 2, 15)
BRIEF = Effort(240, 1, 15)
_PLAINLY_LOG = 0.45  # How much more even a logarithm must make one predictor, to be taken.
_MAX_ROWS_PLANNED = 50_000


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


def make_plan(
    data: Training,
    settings: Settings,
    on_ranks: bool = False,
    hint: Floats | float = 1.0,
    effort: Effort = THOROUGH,
) -> Plan:
    """Choose the metric and the kernel from merged rows, starting from a `hint` at relevance."""
    data = data.sample(_MAX_ROWS_PLANNED)
    X = data.X
    y = data.y
    capped = relative_weights(data.weights, capped=True)
    is_published = settings.partition == "complexity"
    along_line = X.shape[1] == 1
    metric = standard_metric(X, capped, gap_closing_warps(X))
    start = None
    shared = 0.0
    if along_line and (found_warp := log_warp(X.ravel())) and found_warp[1] > _PLAINLY_LOG:
        metric = on_log_scale(X, capped, **vars(found_warp[0]))
    y = without_outliers(metric.locate(X), y)  # A few rows must not steer the search.
    center, spread = map(float, moments(y, capped))
    code = RBF if is_published else MATERN52 if along_line else LAPLACE if on_ranks else MATERN32
    needs_metric = not (is_published or along_line)
    if (needs_metric or data.groups is not None) and y.size >= 5 and spread > 0:
        rows = replace(data, y=(y - center) / spread, weights=capped)
        learned, found = learn_metric(rows, Kernel(code), effort, hint)
        shared = found.shared
        if needs_metric:
            metric = learned
            start = Tuning(1.0, found.ridge)
    return Plan(settings, Kernel(code), metric, start, shared, center, spread or 1.0)


def fit_region(data: Training, region: Region, plan: Plan, report: Report) -> PiecewiseModel:
    """Fit merged rows, of which the region's own come first and the rest are its halo."""
    n = region.size
    settings = plan.settings
    recipe = Recipe(plan.kernel, settings.loss, settings.preselect)
    points = plan.metric.locate(data.X)
    y = (data.y - plan.center) / plan.unit
    weights = relative_weights(data.weights)
    rows = Rows(points, y, weights, data.groups, n, plan.shared)
    rng = np.random.default_rng(settings.seed)
    division = None
    if settings.partition == "complexity":
        root, division = divide(rows, plan.unit, rng)
    else:
        # Along a line, least squares pools its rows, so that its cells need no limit.
        pooled = recipe.loss != "epsilon" and recipe.preselect != "center"
        most_rows = None if pooled else MAX_EPSILON_ROWS
        most_rows = MAX_ROWS if points.shape[1] > 1 or data.groups is not None else most_rows
        is_on_ranks = plan.kernel.code == LAPLACE
        if is_on_ranks and n <= _MAX_ROWS_IN_LARGE_CELLS:
            most_rows = 3 * MAX_ROWS // 2
        root = Branch(region, plan.start, [] if is_on_ranks else jump_cuts(rows, plan.metric))
        Grower(rows, recipe.kernel, most_rows).grow(root, part_of(report, 0, 0.9))

    leaves = list(root.leaves())
    cells: list[Cell] = []
    errors = np.empty(n)
    owners = np.empty(n, np.int64)
    for leaf, (cell, own_errors) in zip(
        leaves, _train(rows, leaves, recipe, rng, report), strict=True
    ):
        errors[leaf.region.own] = plan.unit * own_errors
        owners[leaf.region.own] = len(cells)
        support = cell.support[cell.support < n]
        dropped = cell.dropped[cell.dropped < n]
        cells.append(replace(cell, support=support, dropped=dropped))
    tree = root.frozen(count())
    rank = posterior_rank(len(cells))
    view = View(data.X, plan.center, plan.unit, plan.metric, plan.kernel, tree, cells, rank)
    own = data.take(slice(n))
    origins = Origins(np.arange(n), np.ones(n))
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
