"""One component's stages: a metric, a tree of cuts in it, and a kernel expansion in each cell."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import cast

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.threads import run_fits
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import FOLDS
from nearfit._stats.robust import without_outliers
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.warping import evening_warp
from nearfit.piecewise.cell import (
    MAX_EPSILON_ROWS,
    CellSettings,
    solve_cell,
    tries_epsilon,
    tune_cell,
)
from nearfit.piecewise.component import Component, posterior_rank
from nearfit.piecewise.growth import CELL_ROWS, Branch, Grower, jump_cuts, region_rows
from nearfit.piecewise.options import Options
from nearfit.piecewise.pilot import CellRows, CellTrial, Tuning
from nearfit.piecewise.published.complexity import Division, divide
from nearfit.piecewise.regions import Region, leaf_regions
from nearfit.piecewise.tree import Node
from nearfit.piecewise.vectors import vectors_needed
from nearfit.svr.kernels import LAPLACE, MATERN32, MATERN52, RBF, Kernel
from nearfit.svr.tuning.metric import (
    Metric,
    gap_closing_warps,
    learn_metric,
    learn_spectral_metric,
    on_log_scale,
    standard_metric,
)
from nearfit.svr.tuning.scales import Effort
from nearfit.svr.validation import TRIAL_ROWS

# These trade error against time in the `tables` and `piecewise` suites.
GEOMETRY_ROWS = 200_000  # Its blocks see detail as fine as a table of so many rows has.
_ROWS_PER_BLOCK = 2500  # A longer table affords more blocks,
_BLOCKS = 8, 32  # within these limits.
_SPECTRA_PER_BLOCK = 400  # Their fits are nearly linear, and so gain from far rows.
_SECOND_CHANCE = 0.1  # Of the highest relevance: added to each, to start another metric from.
_EVALUATIONS = 15  # Of the metric's likelihood, in each round.
# How much more even a warp must make one predictor. It is then taken untested, so lower would warp
# curves that are better straight.
_PLAINLY_LOG = 0.45


@dataclass(frozen=True)
class Geometry:
    """What all cells share."""

    kernel: Kernel
    metric: Metric
    start: Tuning | None
    shared: float  # The variance of a group's own effect, over that of the noise.
    center: float  # Cells fit (y - center) / unit.
    unit: float

    def located(self, rows: Training) -> CellRows:
        """Return the rows as cells see them."""
        y = (rows.y - self.center) / self.unit
        points = self.metric.locate(rows.X)
        return CellRows(
            points, y, relative_weights(rows.weights), rows.groups, len(rows), self.shared
        )


@dataclass(frozen=True)
class Partition:
    """A component's settings, with what their search saw of each row."""

    geometry: Geometry
    tree: Node
    cells: list[CellSettings]
    division: Division | None
    owners: Ints  # Each row's cell.
    weights: Floats
    residuals: Floats  # Held out.

    def errors_by_cell(self, residuals: Floats) -> Floats:
        """Return the root mean square of these residuals in each cell."""
        unit = self.geometry.unit
        squares = np.bincount(self.owners, self.weights * (residuals / unit) ** 2)
        return unit * np.sqrt(squares / np.bincount(self.owners, self.weights))


def plain_metric(rows: Training) -> Metric:
    """Return the metric that learns nothing from y."""
    weights = relative_weights(rows.weights, capped=True)
    return standard_metric(rows.X, weights, gap_closing_warps(rows.sample(LARGE_SAMPLE).X))


def learn_geometry(
    rows: Training,
    options: Options,
    code: int | None = None,
    like: Metric | None = None,
    derivative: int | None = None,
) -> Geometry:
    """Choose the kernel and the metric: briefly, if there is one `like` it already."""
    blocks = int(np.clip(len(rows) // _ROWS_PER_BLOCK, *_BLOCKS))
    rows = rows.sample(GEOMETRY_ROWS)
    weights = relative_weights(rows.weights, capped=True)
    is_published = options.partition == "complexity"
    along_line = rows.X.shape[1] == 1
    metric = plain_metric(rows)
    if along_line and (warp := evening_warp(rows.X.ravel())) and warp[1] > _PLAINLY_LOG:
        metric = on_log_scale(rows.X, weights, warp[0])
    y = without_outliers(metric.locate(rows.X), rows.y)  # A few rows must not steer the search.
    center, sd = map(float, moments(y, weights))
    code = code or (RBF if is_published else MATERN52 if along_line else MATERN32)
    geometry = Geometry(Kernel(code), metric, None, 0.0, center, sd or 1.0)
    needs_metric = not (is_published or along_line)
    if not (needs_metric or rows.groups is not None) or y.size < FOLDS or sd == 0:
        return geometry
    standard = replace(rows, y=(y - center) / sd, weights=weights)
    if derivative is not None:
        effort = Effort(_SPECTRA_PER_BLOCK, 1, 2 * _EVALUATIONS, blocks=blocks // 2)
        metric, scales = learn_spectral_metric(
            standard, geometry.kernel, effort, options.spectra, derivative
        )
        return replace(
            geometry, metric=metric, start=Tuning(1.0, scales.ridge), shared=scales.shared
        )
    rounds = 2 + (blocks > 2 * _BLOCKS[0]) if like is None else 1
    effort = Effort(
        TRIAL_ROWS,
        rounds,
        _EVALUATIONS,
        blocks=blocks if like is None else max(blocks // 2, _BLOCKS[0]),
    )
    shape = np.ones(rows.X.shape[1])
    # Only a long table starts from that metric: in a short one, views gain more by differing.
    if like is not None and blocks > _BLOCKS[0]:  # A feature that it lacks is the trend.
        shape[: like.scale.size] = like.relevance / like.relevance.max() + _SECOND_CHANCE
        shape /= np.sqrt(np.mean(shape**2))
    metric, scales = learn_metric(standard, geometry.kernel, effort, shape)
    if needs_metric:
        geometry = replace(geometry, metric=metric, start=Tuning(1.0, scales.ridge))
    return replace(geometry, shared=scales.shared)


def _selects(options: Options) -> bool:
    return options.preselect == "auto" and options.loss != "epsilon"


def _largest_cell(rows: CellRows, options: Options) -> int | None:
    if rows.points.shape[1] > 1 or rows.groups is not None:
        return CELL_ROWS
    # Along a line, least squares pools its rows, so that its cells need no limit.
    return MAX_EPSILON_ROWS if options.loss == "epsilon" or options.preselect == "center" else None


def tune_partition(
    data: Training,
    geometry: Geometry,
    options: Options,
    report: Report = silent,
    region: Region | None = None,
) -> Partition:
    """Grow the tree and tune its cells. A `region` has its own rows first, and then its halo."""
    region = region or Region.whole(len(data))
    rows = geometry.located(data)
    kernel = geometry.kernel
    rng = np.random.default_rng(options.seed)
    division = None
    if options.partition == "complexity":
        root, division = divide(rows, geometry.unit, rng)
    else:
        jumps = [] if kernel.code == LAPLACE else jump_cuts(rows, geometry.metric)
        root = Branch(region, geometry.start, jumps, math.inf if _selects(options) else 0)
        largest = _largest_cell(rows, options)
        Grower(rows, kernel, largest, options.loss).grow(root, part_of(report, 0, 0.9))

    leaves = list(root.leaves())
    seeds = rng.integers(2**32, size=len(leaves)).tolist()
    cells = []
    owners = np.empty(region.size, np.int64)
    residuals = np.empty(region.size)
    for number, (leaf, choice) in enumerate(
        zip(leaves, _choose(rows, leaves, kernel, options), strict=True)
    ):
        cells.append(
            CellSettings(
                choice.tuning, choice.loss, options.preselect, seeds[number], choice.vectors
            )
        )
        owners[leaf.region.own] = number
        residuals[leaf.region.own] = geometry.unit * choice.residuals[: leaf.region.size]
    weights = data.weights[: region.size]
    return Partition(geometry, root.frozen(count()), cells, division, owners, weights, residuals)


def _choose(
    rows: CellRows, leaves: list[Branch], kernel: Kernel, options: Options
) -> list[CellTrial]:
    # Most cells keep their pilot. Only the others are worth a task each.
    trials = {i: leaf.pilot for i, leaf in enumerate(leaves)}
    hard = [
        i
        for i, pilot in trials.items()
        if pilot is None or (pilot.vectors is None and tries_epsilon(rows, pilot, options.loss))
    ]
    jobs = ((region_rows(rows, leaves[i].region), kernel, trials[i], options.loss) for i in hard)
    trials.update(zip(hard, run_fits(tune_cell, jobs, len(hard)), strict=True))
    return cast(list[CellTrial], list(trials.values()))


def preselected(data: Training, partition: Partition, excess: Floats | None = None) -> Partition:
    """Choose a few vectors for each small cell that can do without the rest."""
    geometry = partition.geometry
    if len(data) <= TRIAL_ROWS:
        return partition
    cells = list(partition.cells)
    rows = geometry.located(data)
    regions = leaf_regions(partition.tree, rows.points, excess)
    squares = rows.weights[: partition.owners.size] * (partition.residuals / geometry.unit) ** 2
    errors = np.bincount(partition.owners, squares)
    tried = [
        i
        for i, (cell, region) in enumerate(zip(cells, regions, strict=True))
        if (cell.preselect, cell.loss.kind, cell.vectors) == ("auto", "squared", None)
        and _candidates(rows.points, region.rows) > TRIAL_ROWS
    ]
    jobs = (
        (region_rows(rows, regions[i]), geometry.kernel, cells[i].tuning, errors[i]) for i in tried
    )
    for i, vectors in zip(tried, run_fits(vectors_needed, jobs, len(tried)), strict=True):
        cells[i] = replace(cells[i], vectors=vectors)
    return replace(partition, cells=cells)


def _candidates(points: Floats, rows: Ints) -> int:
    # Along a line, tied rows are left out together, which says nothing of the fit at their x.
    return rows.size if points.shape[1] > 1 else np.unique(points[rows]).size


def solve_partition(
    data: Training, partition: Partition, report: Report = silent, excess: Floats | None = None
) -> tuple[Component, Ints]:
    """Fit each cell to the rows within its margin; return them, and each row's role.

    `excess` places rows in a larger tree.
    """
    geometry = partition.geometry
    rows = geometry.located(data)
    regions = leaf_regions(partition.tree, rows.points, excess)
    if sum(region.size > 0 for region in regions) < len(partition.cells):
        raise ValueError("These rows leave a cell empty. Tune on them first.")
    jobs = (
        (region_rows(rows, region), region.rows, geometry.kernel, settings)
        for region, settings in zip(regions, partition.cells, strict=True)
    )
    roles = np.zeros(len(rows), np.int64)
    cells = []
    for region, (cell, own) in zip(regions, run_fits(solve_cell, jobs, len(regions)), strict=True):
        roles[region.rows] = np.maximum(roles[region.rows], own)
        cells.append(cell)
        report(len(cells) / len(regions))
    return Component(
        X=data.X,
        center=geometry.center,
        unit=geometry.unit,
        metric=geometry.metric,
        kernel=geometry.kernel,
        tree=partition.tree,
        cells=cells,
        rank=posterior_rank(len(cells)),
    ), roles
