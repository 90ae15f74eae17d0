"""The engine for one predictor: the sweep, with the QR solve where that would lose digits."""

import math

import numpy as np

from nearfit._runtime.jit import ZERO, helper, kernel
from nearfit._runtime.simd import LANES, load, store
from nearfit._runtime.threads import for_each_thread, run_chunks
from nearfit._runtime.types import Floats, Ints
from nearfit.local.engine.least_squares import (
    BASIS,
    MOMENT,
    VARIANCE,
    WEIGHT,
    LocalFits,
    constant_fit,
    rescale,
    solve_window,
    workspace,
)
from nearfit.local.engine.summaries import Summaries, gather, summarize
from nearfit.local.engine.sweep import seek, sweep, sweep_workspace
from nearfit.local.engine.terms import term_table
from nearfit.local.engine.windows import (
    GAUSSIAN,
    TIE,
    binomial_terms,
    support_squared,
    window_weights,
)

_CHUNK = 1 << 14  # Queries a call: more restart less, fewer balance threads (`local` benchmarks).
MIN_SWEPT = 200  # Fewer distinct queries are quick either way, and the sweep is slow to compile.
_MAX_GATHERED = 1 << 24  # Rows gathered in one call, which keeps Ctrl-C prompt.


class Line:
    """Rows along one predictor, of shape (n, 1) and sorted. Sorted queries are fastest."""

    def __init__(self, points: Floats) -> None:
        self.x = points.ravel()
        new = self.x[1:] != self.x[:-1]
        # Tied rows act as one, so a window's cost and its rank depend on distinct x alone.
        self.starts = None if new.all() else np.flatnonzero(np.r_[True, new])
        self.distinct = self.x if self.starts is None else self.x[self.starts]
        self.untied: Line | None = None if self.starts is None else Line(self.distinct)

    @staticmethod
    def order(points: Floats) -> Ints | slice:
        """Return the order in which points are visited fastest."""
        x = points.ravel()
        return slice(None) if (x[1:] >= x[:-1]).all() else np.argsort(x)

    def neighbor_distances(self, queries: Floats, ranks: Floats) -> Floats:
        """Return the distance to each query's neighbour of that rank, 1 to n, interpolated."""
        at = queries.ravel()
        distances = np.empty(len(queries))
        run_chunks(
            lambda a, b: _neighbor_distances(self.x, at[a:b], ranks[a:b], distances[a:b]),
            at.size,
            8 * _CHUNK,
        )
        return distances

    def radius_of_distinct(self, queries: Floats, count: int) -> Floats:
        """Return radii that hold fewer than `count` distinct x at a row, and more between rows.

        They are 0 unless rows are tied, since counting rows then does as well.
        """
        if self.untied is None:
            return np.zeros(len(queries))
        size = self.distinct.size
        nearest, farthest = (
            self.untied.neighbor_distances(queries, np.full(len(queries), float(rank)))
            for rank in (1, min(count, size))
        )
        return farthest * (1 - 10 * TIE if count <= size else 2) + nearest

    def load(self, channels: Floats) -> Summaries:
        """Prepare the rows' w, w y and optionally w^2 var(y) for `fit`."""
        if self.starts is not None:
            channels = np.ascontiguousarray(np.add.reduceat(channels, self.starts, axis=1))
        return summarize(self.distinct, channels)

    def fit(
        self,
        rows: Summaries,
        queries: Floats,
        radii: Floats,
        window: int,
        degree: int,
        term: int = 0,
    ) -> LocalFits:
        """Fit a polynomial around each query. Variances are those of its coefficient `term`."""
        fits = LocalFits.empty(len(queries), degree + 1)
        table = term_table(1, degree)
        can_sweep = window != GAUSSIAN and len(rows.channels) == 2 and _places(queries) >= MIN_SWEPT

        # Pages of a workspace that no window reaches are never touched.
        thread_workspace = for_each_thread(lambda: workspace(rows.x.size, table))

        def work(start: int, stop: int) -> None:
            gathered, scratch = thread_workspace()
            at = queries.ravel()[start:stop]
            radius = radii[start:stop]
            part = fits.part(start, stop)
            if can_sweep:
                terms = binomial_terms(window)
                buffers = gathered, *sweep_workspace(terms)
                sweep(rows, window, terms, at, radius, *buffers, part.coefficients, part.influence)
            else:
                part.influence[:] = np.nan
            done = 0 if math.isnan(part.influence.sum()) else at.size
            while done < at.size:
                done = _fit_by_qr(
                    rows, window, term, table, at, radius, done, gathered, scratch, *part
                )

        run_chunks(work, len(queries), min(_CHUNK, max(2048, len(queries) // 4 + 1)))
        return fits


def _places(queries: Floats) -> int:
    return 1 + int(np.count_nonzero(queries[1:] != queries[:-1]))


@kernel
def _neighbor_distances(x: Floats, queries: Floats, ranks: Floats, distances: Floats) -> None:
    # The k nearest rows are x[low : low + k], for the first low that a step right cannot improve.
    low = 0
    for i in range(queries.size):
        query = queries[i]
        k = int(ranks[i])
        low = min(low, x.size - k)
        first = 0
        last = x.size - k
        for attempt in range(128):  # Step from the last answer; then bisect.
            if low < x.size - k and x[low + k] - query < query - x[low]:
                first = low + 1
                low = first if attempt < 4 else (first + last) // 2
            elif low > first and x[low + k - 1] - query >= query - x[low - 1]:
                last = low - 1
                low = last if attempt < 4 else (first + last) // 2
            else:
                break
        distance = max(query - x[low], x[low + k - 1] - query)
        if ranks[i] > k:
            left = query - x[low - 1] if low > 0 else np.inf
            right = x[low + k] - query if low + k < x.size else np.inf
            distance += (ranks[i] - k) * (min(left, right) - distance)
        distances[i] = distance


@helper
def _nearest_rows(rows: Summaries, middle: int, query: float) -> tuple[float, float, float, float]:
    # The distance to the nearest rows that have weight, and their three channels' sums.
    x = rows.x
    channels = rows.channels
    left = middle - 1
    right = middle
    while left >= 0 and channels[WEIGHT, left] == 0:
        left -= 1
    while right < x.size and channels[WEIGHT, right] == 0:
        right += 1
    distance = min(
        query - x[left] if left >= 0 else np.inf, x[right] - query if right < x.size else np.inf
    )
    weight = moment = variance_sum = 0.0
    for j in (left, right):
        if 0 <= j < x.size and abs(x[j] - query) <= distance * (1 + 2 * TIE):
            weight = weight + channels[WEIGHT, j]
            moment = moment + channels[MOMENT, j]
            variance_sum += channels[VARIANCE, j] if channels.shape[0] > VARIANCE else 0.0
    return distance, weight, moment, variance_sum


@kernel
def _fit_by_qr(
    rows: Summaries,
    window: int,
    term: int,
    table: Ints,
    queries: Floats,
    radii: Floats,
    first: int,
    gathered: Floats,
    scratch: Floats,
    coefficients: Floats,
    influence: Floats,
    variance: Floats,
) -> int:
    # Fits the queries from `first` on whose influence is NaN; returns where it stopped.
    stride = gathered.shape[1]
    n_gathered = 0
    low = middle = high = ZERO
    last = -1
    for i in range(first, queries.size):
        query = queries[i]
        radius = radii[i]
        if not math.isnan(influence[i]):
            continue
        if n_gathered > _MAX_GATHERED:
            return i
        if last >= 0 and query == queries[last] and radius == radii[last]:
            influence[i] = influence[last]
            variance[i] = variance[last]
            for t in range(coefficients.shape[1]):
                coefficients[i, t] = coefficients[last, t]
            continue
        last = i
        middle = seek(rows.x, middle, query, 0.0)
        distance, weight, moment, variance_sum = _nearest_rows(rows, middle, query)
        nearest = (distance / radius) ** 2
        support = support_squared(window, nearest)
        if not nearest * (1 + TIE / 2) < support:  # The window is empty, or has no width.
            influence[i], variance[i] = constant_fit(weight, moment, variance_sum, coefficients[i])
            continue
        low = seek(rows.x, low, query, -math.sqrt(support) * radius)
        high = seek(rows.x, high, query, math.sqrt(support) * radius)
        for limit in (4 * radius * radius if window == GAUSSIAN else np.inf, 0.0):
            count = gather(rows, low, middle, query, radius, limit, gathered, ZERO)
            count = gather(rows, middle, high, query, radius, limit, gathered, count)
            n_gathered += count
            for j in range(0, count, LANES):
                u = load(gathered, (BASIS + 1) * stride + j)
                weights = window_weights(window, u * u, nearest)
                store(gathered, j, load(gathered, j) * weights)
                store(gathered, MOMENT * stride + j, load(gathered, MOMENT * stride + j) * weights)
                at = VARIANCE * stride + j
                variances = load(gathered, at if rows.channels.shape[0] > VARIANCE else j)
                store(gathered, at, variances * weights * weights)
            qr_influence, variance[i] = solve_window(
                table, gathered, count, scratch, coefficients[i], term
            )
            if not math.isnan(qr_influence):
                influence[i] = qr_influence
                break
        rescale(table, coefficients[i], radius)
        variance[i] /= radius * radius if term else 1.0
    return queries.size
