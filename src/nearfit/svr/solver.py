"""One solver for epsilon-SVR, nu-SVR (Schölkopf et al. 2000) and par-nu-SVR (Hao 2010).

With b = a - a* and s = a + a*, each one's dual is

    minimise   1/2 b'K b + coupling/2 s'K s + epsilon sum(s) - y'b
    subject to sum(b) = 0,  0 <= a, a* <= bounds,  and, if `total` is given, sum(s) = total.

It is solved by decomposition with shrinking (Joachims 1999). Each round takes the worst violators
of the KKT conditions, with the most recent ones, runs SMO on their block of K while it sits in
cache, and then updates the other rows' residuals with one kernel product. Rows that have settled at
a bound are left out until the end.
"""

import math
from dataclasses import dataclass

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.simd import aligned
from nearfit._runtime.threads import stop_if_cancelled
from nearfit._runtime.types import Floats, Ints
from nearfit.svr.gram import Gram
from nearfit.svr.kernels import TILE
from nearfit.svr.working_set import find_violators, run_smo, select_violators

# These trade the number of rounds against the cost of one; the `svr` benchmarks time them.
_WORKING_SET = 768  # Variables, whose float32 block of K takes 2.4 MB of cache.
_MAX_REPLACED = 0.4  # The fraction of the working set that each round may replace.
_INNER_REDUCTION = 0.1  # SMO leaves a block at this fraction of the whole problem's violation,
_INNER_STEPS = 8  # or after this many steps a variable.
_SHRINK_EVERY = 4  # Rounds between looks for settled rows.
_SHRINK_BELOW = 0.85  # Shrink once less than this fraction of the rows is unsettled.

# The default limit on steps, which only an ill-conditioned problem reaches.
_BASE_STEPS = 20_000_000
_STEPS_PER_ROW = 2000
_SAFETY = 10  # How far a rounding error may exceed its estimate; more means more float64 work.
_SIGN_PRODUCTS = np.array([[1.0, -1.0], [-1.0, 1.0]])[:, None, :, None]


@dataclass(frozen=True)
class Dual:
    """The problem above, less its kernel."""

    y: Floats
    bounds: Floats
    epsilon: float = 0.0
    total: float | None = None
    coupling: float = 0.0


@dataclass(frozen=True)
class Solution:
    """The fit is K (a - a*) + intercept, and its tube coupling K (a + a*) + width."""

    z: Floats  # (2, n): a and -a*
    intercept: float
    width: float
    gap: float  # The largest KKT violation, in y's units. It is not the duality gap.
    steps: int

    @property
    def coefficients(self) -> Floats:
        return self.z[0] + self.z[1]


def feasible(dual: Dual, start: Floats | None) -> Floats:
    """Return the variables nearest `start`, roughly, that meet the constraints."""
    sizes = np.zeros((2, dual.y.size)) if start is None else np.minimum(np.abs(start), dual.bounds)
    half = sizes.sum(axis=1).min() if dual.total is None else dual.total / 2
    for side in sizes:
        if side.sum() > half * (1 + 1e-12):
            side *= half / side.sum()
        elif side.sum() < half * (1 - 1e-12):  # Fill rows to their bounds, those in use first.
            order = np.argsort(side == 0, kind="stable")
            room = (dual.bounds - side)[order]
            side[order] += np.clip(half - side.sum() - (np.cumsum(room) - room), 0, room)
    return np.ascontiguousarray(np.minimum(sizes, dual.bounds) * [[1], [-1]])


@dataclass(frozen=True)
class Limits:
    """When to stop, and whether to leave settled rows out on the way."""

    tolerance: float
    steps: int | None = None
    shrinking: bool = True


def solve(
    gram: Gram, dual: Dual, limits: Limits, start: Floats | None = None, report: Report = silent
) -> Solution:
    """Solve until the KKT violation is within tolerance, or steps run out. y should be near 1."""
    return _Solver(gram, dual, limits, start, report).run()


class _Solver:
    def __init__(
        self, gram: Gram, dual: Dual, limits: Limits, start: Floats | None, report: Report
    ) -> None:
        self.gram = gram
        self.dual = dual
        self.report = report
        self.tolerance = limits.tolerance
        self.shrinking = limits.shrinking
        self.max_steps = limits.steps or _BASE_STEPS + _STEPS_PER_ROW * dual.y.size
        self.groups = 1 if dual.total is None else 2
        self.z = feasible(dual, start)
        self.steps = 0
        self.first_violation = 0.0
        self.extremes = np.empty((self.groups, 2))
        self.residuals, self.tubes, self.moved_when_exact = np.empty((3, dual.y.size))
        self.moved = 0.0  # The sum of the squared changes made with float32 blocks.
        # What a change of 1 in a coefficient adds to a residual's error, with float32 blocks.
        self.rounding = (
            float(np.finfo(np.float32).eps) * gram.rounding_scale() * (1 + dual.coupling)
        )
        fits_float32 = 1e-15 < self.rounding < 1e-3 / max(dual.bounds.max(), 1e-3)
        self.dtype: type = np.float32 if fits_float32 else np.float64

    def run(self) -> Solution:
        # Blocks in float32 steer; residuals in float64 decide. So where rounding may matter they
        # are computed afresh and the solve resumes, as in iterative refinement.
        self._recompute(slice(None))
        refinements = 0
        while self._max_violation() > self.tolerance and self.steps < self.max_steps:
            steps = self.steps
            self.gram.use(self.dtype)
            self._descend()
            refined = self._refine()
            refinements += refined
            self.dtype = np.float64 if refinements > 3 else self.dtype
            if self.steps == steps and not refined:
                break
        return self._solution()

    def _refine(self) -> bool:
        # Near the end, recompute the residuals whose rounding errors could hide a violation.
        refined = False
        while True:
            errors = np.sqrt(self.moved - self.moved_when_exact) * self.rounding
            if self._max_violation() > max(self.tolerance, errors.max()):
                return refined
            state = self.z, self.dual.bounds, self.residuals, self.tubes
            close = self._unsettled(*state, self.tolerance + _SAFETY * errors)
            rows = np.flatnonzero(close & (_SAFETY * errors > self.tolerance))
            if not rows.size:
                return refined
            self._recompute(rows)
            refined = True

    def _recompute(self, rows: Ints | slice) -> None:
        up, down = self.z
        self.moved_when_exact[rows] = self.moved
        self.residuals[rows] = self.dual.y[rows] - self.gram.product(up + down, rows)
        self.tubes[rows] = self.dual.epsilon
        if self.dual.coupling:
            self.tubes[rows] += self.dual.coupling * self.gram.product(up - down, rows)

    def _max_violation(self) -> float:
        scores = np.empty((self.groups, 2, 1))
        candidates = np.empty((self.groups, 2, 1), np.int64)
        state = self.z, self.dual.bounds, self.residuals, self.tubes
        find_violators(*state, np.zeros(self.z.size, np.int64), scores, candidates, self.extremes)
        return float(self.extremes.sum(axis=1).max())

    def _descend(self) -> None:
        # Solve over ever fewer rows; then bring those left out up to date.
        active = np.arange(self.dual.y.size)
        shrunk = []
        while (remaining := self._optimize(active, 0.9 * self.tolerance)) is not None:
            shrunk.append((active[~remaining], self.z.copy()))
            active = active[remaining]
        for rows, old_z in shrunk:
            up, down = self.z - old_z
            self.residuals[rows] -= self.gram.product(up + down, rows, exact=False)
            if self.dual.coupling:
                self.tubes[rows] += self.dual.coupling * self.gram.product(up - down, rows, False)

    def _optimize(self, active: Ints, goal: float) -> np.ndarray | None:
        # Returns which of the active rows to go on with, or None when there is no more to do.
        m = active.size
        groups = self.groups
        coupling = self.dual.coupling
        z = np.ascontiguousarray(self.z[:, active])
        bounds = self.dual.bounds[active]
        residuals, tubes = np.zeros((2, -(-m // TILE) * TILE))
        residuals[:m] = self.residuals[active]
        tubes[:m] = self.tubes[active]
        self.gram.focus(active)
        q = min(_WORKING_SET, -(-groups * m // TILE) * TILE)
        group_size = q // groups
        hessian = aligned((q, q), self.dtype)
        state = aligned((5, q), self.dtype)
        change = np.empty(q)
        scores = np.empty((groups, 2, int(group_size * _MAX_REPLACED) // 2))
        candidates = np.empty(scores.shape, np.int64)
        entering = np.empty((groups, group_size), np.int64)
        variables = np.full((groups, group_size), -1)
        counts = np.empty(groups, np.int64)
        in_working_set = np.zeros(2 * m + 1, np.int64)
        problem = (z, bounds, residuals, tubes)
        remaining = None
        rounds = 0
        while self.steps < self.max_steps:
            stop_if_cancelled()
            find_violators(*problem, in_working_set, scores, candidates, self.extremes)
            violation = float(self.extremes.sum(axis=1).max())
            if violation <= goal:
                break
            self._report_progress(violation)
            rounds += 1
            if self.shrinking and rounds % _SHRINK_EVERY == 0 and m > q // 2:
                unsettled = self._unsettled(z, bounds, residuals[:m], tubes[:m])
                if unsettled.mean() < _SHRINK_BELOW:
                    remaining = unsettled
                    break
            select_violators(scores, candidates, self.extremes, in_working_set, entering, counts)
            for group, new, count in zip(variables, entering, counts, strict=True):
                group[:] = np.concatenate([new[:count], group[: group_size - count]])
            flat = variables.ravel()
            rows = active[flat % m]
            signs = np.where(flat < m, 1.0, -1.0)
            self.gram.block(rows, hessian)
            if coupling:  # The first group is of a and the second of a*, whose signs differ.
                quarters = hessian.reshape(2, group_size, 2, group_size)
                quarters *= (1 + coupling * _SIGN_PRODUCTS).astype(self.dtype)
            inner_goal = max(_INNER_REDUCTION * violation, 0.9 * goal)
            limits = inner_goal, min(_INNER_STEPS * q, self.max_steps - self.steps)
            steps = run_smo(hessian, flat, groups, *problem, self.extremes, *limits, state, change)
            self.steps += steps
            moved = np.flatnonzero(change)
            if moved.size == 0:
                break
            self.moved += float(change @ change) * (self.dtype is np.float32)
            self.gram.add_products(rows[moved], -change[moved], residuals)
            if coupling:
                self.gram.add_products(rows[moved], coupling * (signs * change)[moved], tubes)
            # The next round drops those that rest at a bound first, and then the oldest.
            sizes = np.abs(z.ravel()[variables])
            idle = (variables < 0) | (sizes == 0) | (sizes == bounds[variables % m])
            in_working_set[flat] = 0
            variables = np.take_along_axis(variables, np.argsort(idle, kind="stable"), axis=1)
            variables[:, group_size - 2 * scores.shape[2] :] = -1
            in_working_set[variables] = 1
        self.z[:, active] = z
        self.residuals[active] = residuals[:m]
        self.tubes[active] = tubes[:m]
        return remaining

    def _unsettled(
        self,
        z: Floats,
        bounds: Floats,
        residuals: Floats,
        tubes: Floats,
        margin: Floats | float = 0,
    ) -> np.ndarray:
        # A variable is settled if it can move only one way and is in no violating pair.
        neg_gradients = np.stack([residuals - tubes, residuals + tubes])
        sizes = np.abs(z)
        can_rise = np.stack([sizes[0] < bounds, sizes[1] > 0])
        can_fall = np.stack([sizes[0] > 0, sizes[1] < bounds])
        top = self.extremes[:, :1] + margin
        bottom = -self.extremes[:, 1:] - margin
        return (
            (can_rise & (can_fall | (neg_gradients >= bottom)))
            | (can_fall & (neg_gradients <= top))
        ).any(axis=0)

    def _report_progress(self, violation: float) -> None:
        self.first_violation = max(self.first_violation, violation, 2 * self.tolerance)
        self.report(
            math.log(self.first_violation / violation)
            / math.log(self.first_violation / self.tolerance)
        )

    def _solution(self) -> Solution:
        # Free variables' -gradient equals their group's multiplier; with none, take the middle.
        violation = self._max_violation()
        sizes = np.abs(self.z)
        neg_gradients = np.stack([self.residuals - self.tubes, self.residuals + self.tubes])
        free = ((sizes > 0) & (sizes < self.dual.bounds)).reshape(self.groups, -1)
        multipliers = []
        for neg_gradient, inside, ends in zip(
            neg_gradients.reshape(free.shape), free, self.extremes * [1, -1], strict=True
        ):
            multipliers.append(
                float(
                    neg_gradient[inside].mean() if inside.any() else ends[np.isfinite(ends)].mean()
                )
            )
        width = self.dual.epsilon + (multipliers[0] - multipliers[-1]) / 2
        return Solution(
            self.z, (multipliers[0] + multipliers[-1]) / 2, width, max(violation, 0.0), self.steps
        )
