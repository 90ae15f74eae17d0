"""One exact local regression: its rows, its windows, and fits at any query."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.folds import CHEAP_FOLDS, assign_folds
from nearfit._stats.rows import Training, take_rows
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.scaling import moments
from nearfit._stats.ties import count_copies
from nearfit.local.bandwidths import Bandwidth, span_radii
from nearfit.local.engine.broken import BrokenLine
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.ring import Ring
from nearfit.local.engine.smoother import Engine, Smoother, engine_type
from nearfit.local.engine.spline import Spline
from nearfit.local.engine.terms import MAX_TERMS, term_count, term_table
from nearfit.local.engine.windows import WINDOWS
from nearfit.local.tuning.selection import LeaveOneOut, scored_rows


def located(X: Floats, center: Floats, scale: Floats) -> Floats:
    """Return (X - center) * scale, less the columns of scale 0."""
    used = scale > 0
    columns = X[:, used].T  # A copy. NumPy is quicker along a long last axis.
    return np.ascontiguousarray(((columns - center[used, None]) * scale[used, None]).T)


@dataclass(frozen=True)
class Regression(State):
    """The rows and the settings: a local regression does its work when it is asked."""

    points: Annotated[Floats, "rows used"]  # (X - center) * scale, less columns of scale 0
    y: Annotated[Floats, "rows"]
    weights: Annotated[Floats, "rows"]
    robustness: Annotated[Floats, "rows"]
    center: Annotated[Floats, "features"]
    scale: Annotated[Floats, "features"]
    bandwidth: Bandwidth
    window: int
    degree: int
    jumps: Annotated[Floats, "jumps"]  # Along one predictor; no window reaches across one.
    correlation: float = 0.0  # Of the noise, from one distinct x to the next.
    groups: Annotated[Ints, "rows"] | None = None
    period: float | None = None  # Of the one predictor, whose points lie from 0 up to it.
    dispersions: Annotated[Floats, "rows"] | None = None  # Variances times weights, where known.
    stiffness: float | None = None  # Makes each local plane a thin-plate spline.

    def is_consistent(self) -> bool:
        n, p = self.points.shape
        ends = np.r_[-np.inf, self.jumps, np.inf]
        settings = self.degree in range(4) and self.window in range(len(WINDOWS))
        if not (settings and n and p == (self.scale > 0).sum() and self.terms <= MAX_TERMS):
            return False
        x = self.points[:, 0]
        in_order = (np.diff(x) >= 0).all() and (np.diff(np.searchsorted(x, ends)) > 0).all()
        laid_out = in_order if p == 1 else not self.jumps.size
        return bool(laid_out and np.isfinite(self.points).all() and (self.weights > 0).all())

    @derived
    def engine(self) -> Engine:
        if self.stiffness:
            return Spline(self.points, self.stiffness)
        if self.period:
            return Ring(self.points, self.period)
        if self.jumps.size:
            return BrokenLine(self.points, self.jumps)
        return engine_type(self.points)(self.points)

    @derived
    def smoother(self) -> Smoother:
        return Smoother(self.engine, self.y, self.weights * self.robustness)

    @derived
    def fitted(self) -> Floats:
        return self.at_rows(self.smoother).values.copy()

    @derived
    def residuals(self) -> Smoother:
        return Smoother(self.engine, self.y - self.fitted, self.weights * self.robustness)

    @derived
    def mean_weight(self) -> float:
        return float(self.weights.mean())

    @derived
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weights))

    @derived
    def sd(self) -> float:
        return float(moments(self.y, self.weights * self.robustness)[1])

    @derived
    def unit_noise(self) -> Smoother:
        """The smoother whose variances are relative to that of a reading of mean weight."""
        weights = self.weights * self.robustness
        return Smoother(self.engine, self.y, weights, self.mean_weight / self.weights)

    @derived
    def copies(self) -> Floats:
        return count_copies(self.points, self.y, self.weights)

    @derived
    def folds(self) -> Ints | None:
        """With groups, each row's fold."""
        return None if self.groups is None else assign_folds(self.groups, CHEAP_FOLDS)

    @derived
    def df(self) -> float:
        """The degrees of freedom: the trace of the smoother, from a sample of its diagonal."""
        rows = sample_rows(self.y.size, LARGE_SAMPLE)
        influence = self.at(self.points[rows], self.smoother).influence
        return float(self.y.size * np.mean((self.weights * self.robustness)[rows] * influence))

    def _sharing(self, other: "Regression", *names: str) -> "Regression":
        vars(other).update({name: getattr(self, name) for name in names})
        return other

    def with_bandwidth(
        self, bandwidth: Bandwidth, degree: int, correlation: float = 0.0
    ) -> "Regression":
        """Return the same rows under other windows, keeping what is already computed."""
        other = replace(self, bandwidth=bandwidth, degree=degree, correlation=correlation)
        return self._sharing(other, "engine", "smoother", "copies")

    def with_target(self, y: Floats, weights: Floats) -> "Regression":
        """Return the same windows over other values."""
        return self._sharing(replace(self, y=y, weights=weights), "engine", "row_radii")

    def scored_errors(self) -> Floats:
        """Return weighted leave-one-out errors, at rows that do not depend on the scales."""
        rows = np.lexsort((*self.points.T, self.y))[scored_rows(self.y.size, self.scale.size)]
        ordered = np.sort(rows)
        validation = self.validation(ordered)
        errors, _ = validation.errors(self.radii(validation.queries), self.degree)
        return (errors * np.sqrt(validation.weights))[np.searchsorted(ordered, rows)]

    def take(self, rows: Ints | slice) -> "Regression":
        """Return some of the rows."""
        names = "points", "y", "weights", "robustness", "groups"
        arrays = {n: getattr(self, n)[rows] for n in names if getattr(self, n) is not None}
        return replace(self, **arrays)

    def rescaled(self, factors: Floats) -> "Regression":
        """Return the rows with each column of the points multiplied; 0 leaves it out."""
        scale = self.scale.copy()
        scale[scale > 0] *= factors
        points = np.ascontiguousarray(self.points[:, factors > 0] * factors[factors > 0])
        return replace(self, points=points, scale=scale).take(engine_type(points).order(points))

    def offsets(self, query: Floats) -> Floats:
        """Return the rows' places relative to a query; with a period, the short way round."""
        if not self.period:
            return self.points - query
        return (self.points - query + self.period / 2) % self.period - self.period / 2

    def validation(self, rows: Ints | slice) -> LeaveOneOut:
        """Prepare to score other settings at these rows."""
        data = Training(self.points, self.y, self.weights * self.robustness, self.folds)
        return LeaveOneOut(self.engine, data, self.window, rows, self.copies)

    @derived
    def row_radii(self) -> Floats:
        return self.radii(self.points)

    @property
    def terms(self) -> int:
        return term_count(self.points.shape[1], self.degree)

    def radii(self, queries: Floats) -> Floats:
        return self.bandwidth.radii(self.engine, queries, self.y.size)

    def at_rows(self, smoother: Smoother) -> LocalFits:
        """Fit at the training rows."""
        return smoother.fit(self.points, self.row_radii, self.window, self.degree)

    def locate(self, X: Floats) -> Floats:
        """Map rows of X to the coordinates of `points`."""
        points = located(X, self.center, self.scale)
        return points % self.period if self.period else points

    def at(
        self,
        queries: Floats,
        smoother: Smoother,
        shrink: float = 1.0,
        degree: int | None = None,
        term: int = 0,
        most_rows: float | None = None,
    ) -> LocalFits:
        """Fit at located queries, in their order, with radii multiplied by `shrink`."""
        order = self.engine.order(queries)
        queries = take_rows(queries, order)
        radii = shrink * self.radii(queries)
        if most_rows is not None:
            radii = np.minimum(radii, span_radii(self.engine, queries, most_rows, self.y.size))
        fits = smoother.fit(
            queries,
            radii,
            self.window,
            self.degree if degree is None else degree,
            term,
        )
        if isinstance(order, slice):
            return fits
        places = np.empty_like(order)
        places[order] = np.arange(order.size)
        return LocalFits(*(take_rows(array, places) for array in fits))

    def in_units(self, coefficients: Floats, degree: int) -> Floats:
        """Return polynomials of the points as ones of X, with zeros for unused columns."""
        exponents = term_table(self.scale.size, degree)[0]
        in_use = ~exponents[:, self.scale == 0].any(axis=1)
        result = np.zeros((len(coefficients), len(exponents)))
        coefficients = np.pad(coefficients, ((0, 0), (0, in_use.sum() - coefficients.shape[1])))
        result[:, in_use] = coefficients * np.prod(self.scale ** exponents[in_use], axis=1)
        return result
