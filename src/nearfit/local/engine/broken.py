"""The engine for one predictor with jumps: no window crosses one."""

from collections.abc import Iterator

import numpy as np

from nearfit._runtime.types import Floats
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.line import Line
from nearfit.local.engine.summaries import Summaries


class BrokenLine:
    """One `Line` between each two jumps, with the same methods. Queries must be sorted."""

    order = staticmethod(Line.order)

    def __init__(self, points: Floats, jumps: Floats) -> None:
        self.jumps = jumps
        self.rows = list(self._segments(points))
        self.lines = [Line(points[rows]) for rows in self.rows]

    def _segments(self, points: Floats) -> Iterator[slice]:
        edges = [0, *np.searchsorted(points.ravel(), self.jumps), len(points)]
        return map(slice, edges, edges[1:])

    def neighbor_distances(self, queries: Floats, ranks: Floats) -> Floats:
        distances = np.empty(len(queries))
        for line, at in zip(self.lines, self._segments(queries), strict=True):
            within = np.minimum(ranks[at], line.x.size)
            distances[at] = line.neighbor_distances(queries[at], within) * np.sqrt(
                ranks[at] / within
            )
        return distances

    def radius_of_distinct(self, queries: Floats, count: int) -> Floats:
        parts = zip(self.lines, self._segments(queries), strict=True)
        return np.concatenate([line.radius_of_distinct(queries[at], count) for line, at in parts])

    def load(self, channels: Floats) -> list[Summaries]:
        parts = [np.array(channels[:, rows]) for rows in self.rows]
        for part in parts:
            if not part[0].any():  # Robustness took every row; the segment keeps the typical y.
                part[0] = 1
        return [line.load(part) for line, part in zip(self.lines, parts, strict=True)]

    def fit(
        self,
        rows: list[Summaries],
        queries: Floats,
        radii: Floats,
        window: int,
        degree: int,
        term: int = 0,
    ) -> LocalFits:
        parts = [
            line.fit(summaries, queries[at], radii[at], window, degree, term)
            for line, summaries, at in zip(self.lines, rows, self._segments(queries), strict=True)
        ]
        return LocalFits(*map(np.concatenate, zip(*parts, strict=True)))
