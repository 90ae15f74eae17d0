"""One base learner: a metric, a tree of cuts in it, and a kernel expansion in each cell."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import map_threads, threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import BLOCK_ROWS, PIECE_ROWS
from nearfit._stats.scaling import moments
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.tree import Arrivals, Node
from nearfit.piecewise.trend import Trend
from nearfit.svr.expansions import Expansions, side_by_side
from nearfit.svr.kernels import Kernel
from nearfit.svr.posterior import MAX_POSTERIOR_CELLS, Posterior
from nearfit.svr.tuning.metric import Metric

FEW_ROWS = 256  # Not worth waking a thread for.
# In sds of y. Smaller is nearer a plain logarithm, whose low end is noisy; `tables` suite.
_KNEE = 0.3
# The posteriors' rank. Higher is closer to the exact variance, and costs its square a row.
_MAX_RANK = 192


@dataclass(frozen=True)
class LogLink(State):
    """Cells fit v = log(sign y - shift), and the mean of y is sign (smearing exp(v) + shift)."""

    sign: float
    shift: float
    highest: float  # Of v among the rows.
    smearing: float = 1.0
    least: float = 0.0  # Of sign y - shift. A row that a sample missed may lie beyond the shift.

    @classmethod
    def of(cls, y: Floats, sign: float) -> "LogLink":
        shift = float((sign * y).min() - _KNEE * moments(y, np.ones(y.size))[1])
        above = sign * y - shift
        return cls(float(sign), shift, float(np.log(above.max())), least=float(above.min()) / 2)

    def logarithm(self, y: Floats) -> Floats:
        return np.log(np.maximum(self.sign * y - self.shift, self.least))

    def mean(self, values: Floats) -> Floats:
        return self.sign * (self.smearing * np.exp(np.minimum(values, self.highest)) + self.shift)

    def smeared(self, held_out: Floats, y: Floats, weights: Floats) -> "LogLink":
        """Return the link under which out-of-sample values add up to y's total (Duan 1983)."""
        total = weights @ np.exp(np.minimum(held_out, self.highest))
        return replace(self, smearing=float(weights @ (self.sign * y - self.shift) / total))


@dataclass(frozen=True)
class Component(State):
    """Its value is center + unit * (the blend of the cells at the metric's point)."""

    X: Annotated[Floats, "members features"]  # The rows that its cells name.
    center: float
    unit: float
    metric: Metric
    kernel: Kernel
    tree: Node
    cells: list[Cell]
    rank: int  # Of the cells' posteriors.
    name: str = "y"
    weight: float = 1.0  # In the blend.
    trend: Trend | None = None  # If the cells fit its residuals, with its value as a feature.
    link: LogLink | None = None

    def is_consistent(self) -> bool:
        axes = {c.centers.shape[1] for c in self.cells if c.centers is not None}
        inputs = self.X.shape[1] + (self.trend is not None)
        if axes - {self.metric.scale.size} or inputs != self.metric.inputs:
            return False
        named = all((cell.members.view(np.uint64) < len(self.X)).all() for cell in self.cells)
        numbered = self.tree.leaves() == list(range(len(self.cells)))
        return self.kernel.is_stationary and named and numbered

    @derived
    def _points(self) -> Floats:
        if self.trend is None:
            return self.metric.locate(self.X)
        return self.metric.locate(np.column_stack([self.X, self.trend.predict(self.X)]))

    def centers(self, leaf: int) -> Floats:
        """Return the points of a cell's expansion."""
        cell = self.cells[leaf]
        return self._points[cell.members] if cell.centers is None else cell.centers

    def weighted_sums(
        self,
        points: Floats,
        compute: Callable[[Floats, Arrivals], Floats],
        excess: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the sums over cells of weight * what they compute, and of weight."""
        arrivals = self.tree.arrivals(points, excess)
        _, rows, _, weights = arrivals
        sums = np.bincount(rows, weights * compute(points, arrivals), len(points))
        return sums, np.bincount(rows, weights, len(points))

    def _blended(self, X: Floats, compute: Callable[[Floats, Arrivals], Floats]) -> Floats:
        result = np.empty(len(X))
        for start in range(0, len(X), BLOCK_ROWS):
            points = self.metric.locate(X[start : start + BLOCK_ROWS])
            result[start : start + BLOCK_ROWS] = np.divide(*self.weighted_sums(points, compute))
        return result

    @derived
    def _expansions(self) -> Expansions:
        cells = enumerate(self.cells)
        parts = [(self.centers(k), c.coefficients, c.scale, c.intercept) for k, c in cells]
        return side_by_side(self.kernel, parts)

    def cell_values(self, points: Floats, arrivals: Arrivals) -> Floats:
        """Return each cell's predictions at the points that reach it."""
        return self.center + self.unit * self._expansions.at(points, arrivals.rows, arrivals.starts)

    def cell_variances(self, points: Floats, arrivals: Arrivals) -> Floats:
        """Return their variances, relative to the noise."""
        variances = np.empty(arrivals.rows.size)
        parts = [
            (leaf, slice(i, min(i + PIECE_ROWS, part.stop)))
            for leaf, part in arrivals.by_leaf()
            for i in range(part.start, part.stop, PIECE_ROWS)
        ]

        def work(job: tuple[int, slice]) -> None:
            leaf, part = job
            variances[part] = self._variances(leaf, points[arrivals.rows[part]])

        _ = self._points  # Located once, before threads start.
        with threads(None if len(points) > FEW_ROWS else 1, brief=True):
            map_threads(work, parts)
        return variances

    def own_trend(self, X: Floats, shared: Floats) -> Floats:
        """Return its trend's values, given those of the blend's trend of y."""
        if self.trend is None:
            return np.zeros(len(X))
        return shared if self.link is None else self.trend.predict(X)

    def inputs(self, X: Floats, trend: Floats) -> Floats:
        """Return what the metric takes, given `own_trend`."""
        return X if self.trend is None else np.column_stack([X, trend])

    def output(self, values: Floats) -> Floats:
        """Take the sums of the trend and the cells to y's units."""
        return values if self.link is None else self.link.mean(values)

    def predict(self, X: Floats, shared: Floats) -> Floats:
        trend = self.own_trend(X, shared)
        return self.output(trend + self._blended(self.inputs(X, trend), self.cell_values))

    def variances(self, X: Floats) -> Floats:
        return self._blended(X, self.cell_variances)

    def apply(self, X: Floats) -> Ints:
        return self.tree.owners(self.metric.locate(X))

    @derived
    def _posteriors(self) -> dict[int, Posterior]:
        return {}

    def _variances(self, leaf: int, points: Floats, left_out: Floats | None = None) -> Floats:
        cell = self.cells[leaf]
        if leaf not in self._posteriors:
            ridge = min(cell.ridge, 1)  # Even a flat cell may stray by a noise sd beyond its rows.
            centers = self.centers(leaf) * cell.scale
            self._posteriors[leaf] = Posterior(self.kernel, centers, cell.masses, ridge, self.rank)
        return cell.loss.inefficiency * self._posteriors[leaf].variance(
            points * cell.scale, left_out
        )

    def held_out_variances(self, X: Floats, weights: Floats) -> Floats:
        """Return the variance at training rows, with each left out of the cell that owns it."""
        points = self.metric.locate(X)
        owners = self.tree.owners(points)
        variances = np.empty(len(X))

        def work(leaf: int) -> None:
            rows = owners == leaf
            variances[rows] = self._variances(leaf, points[rows], weights[rows])

        map_threads(work, np.unique(owners).tolist())
        return variances


def posterior_rank(cells: float) -> int:
    """Return a rank at which all cells' variances fit in memory together: two factors each."""
    return int(np.clip(np.sqrt(MAX_POSTERIOR_CELLS / (2 * cells)), 32, _MAX_RANK))


def without_unused_rows(components: list[Component]) -> list[Component]:
    """Keep, of the rows that the components share, those that some cell names."""
    used = np.unique(np.concatenate([c.members for part in components for c in part.cells]))
    X = components[0].X[used]
    return [
        replace(
            part, X=X, cells=[replace(c, members=used.searchsorted(c.members)) for c in part.cells]
        )
        for part in components
    ]
