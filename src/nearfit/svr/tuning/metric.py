"""The space in which cells are cut and kernels measure distance, learned by marginal likelihood.

Each feature is standardised, warped part of the way toward a logarithm if it is skewed (Snoek et
al. 2014), and scaled: automatic relevance determination (MacKay 1994).
With few features they are also mixed, so that ratios and contrasts can matter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from scipy.linalg import block_diag

from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.curves import Curve
from nearfit._stats.robust import bulk_range
from nearfit._stats.rows import PIECE_ROWS, Training
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit._stats.scaling import moments, snapped
from nearfit._stats.spectra import Spectrum, axes_of, derivatives, hats
from nearfit._stats.splines import Splines
from nearfit._stats.warping import Warp, log_modulus
from nearfit.svr.kernels import ANOVA, FARTHEST, LAPLACE, Kernel
from nearfit.svr.tuning.scales import Effort, Freedom, Scales, learn_scales

_MAX_MIXED = 16  # Mixing has their square of parameters; `tables` suite.
_BANDS = 12  # Knots of a spectrum's log scales. More fit more noise; `spectra` suite.
_RANK_KNOTS = 65  # Of the spline that gives ranks, which is then off by at most 1/64.


@dataclass(frozen=True)
class Metric(State):
    """Maps rows of X to points."""

    center: Annotated[Floats, "axes"]
    unit: Annotated[Floats, "axes"]  # 1 / sd, negative for a left-skewed feature; 0 if constant
    floor: Annotated[Floats, "axes"]  # The logarithm is log_modulus((u - floor) / knee),
    knee: Annotated[Floats, "axes"]
    stretch: Annotated[Floats, "axes"]  # times this, which gives it a unit sd.
    bend: Annotated[Floats, "axes"]  # 0 keeps u, and 1 takes its logarithm.
    scale: Annotated[Floats, "axes"]
    mixing: Annotated[Floats, "mixed mixed"]  # Empty if the features are not mixed.
    warps: list[Curve] = field(default_factory=list)  # These features are first replaced.
    projection: Annotated[Floats, "inputs axes"] | None = None  # Or all are, by X @ this.

    @property
    def inputs(self) -> int:
        return self.scale.size if self.projection is None else len(self.projection)

    def warped(self, X: Floats) -> Floats:
        if self.projection is not None:
            return X @ self.projection
        if not self.warps:
            return X
        splines, is_kept = self._splines
        warped = np.ascontiguousarray(np.where(is_kept, X, 0.0))
        splines.add(X, warped)
        return warped

    @derived
    def _splines(self) -> tuple[Splines, Bools]:
        features = [warp.feature for warp in self.warps]
        return Splines(self.warps, features), ~np.isin(np.arange(self.inputs), features)

    @derived
    def _bent(self) -> Ints:
        return np.flatnonzero(self.stretch > 0)

    @derived
    def _bending(self) -> tuple[Floats, ...]:
        floor, knee, stretch = (part[self._bent] for part in (self.floor, self.knee, self.stretch))
        return floor, knee, log_modulus(-floor / knee), stretch

    def _logarithms(self, straight: Floats) -> Floats:
        floor, knee, at_zero, stretch = self._bending
        return (log_modulus((straight - floor) / knee) - at_zero) * stretch

    def straight_and_bent(self, X: Floats) -> tuple[Floats, Floats]:
        """Return the standardised features and their logarithms, mirrored below the floor."""
        straight = (self.warped(X) - self.center) * self.unit
        bent = straight.copy()
        bent[:, self._bent] = self._logarithms(straight[:, self._bent])
        return straight, bent

    def locate(self, X: Floats) -> Floats:
        """Return the points, shape (n, features)."""
        points = np.empty((len(X), self.scale.size))

        def work(a: int, b: int) -> None:
            part = (self.warped(X[a:b]) - self.center) * self.unit
            if self._bent.size:
                straight = part[:, self._bent]
                part[:, self._bent] += self.bend[self._bent] * (
                    self._logarithms(straight) - straight
                )
            part = (part * self.scale).clip(-FARTHEST, FARTHEST)
            points[a:b] = part @ self.mixing if self.mixing.size else part

        run_chunks(work, len(X), PIECE_ROWS)
        return points

    def axis(self, feature: int) -> Floats:
        """Return the unit direction along which points are ordered by this feature alone."""
        direction = np.eye(1, self.scale.size, feature)[0]
        if self.mixing.size:
            direction = np.linalg.solve(self.mixing, direction)
        return direction / np.linalg.norm(direction)

    @property
    def relevance(self) -> Floats:
        """Each feature's inverse length scale, as a share of their sum."""
        sizes = self.scale * (self.unit != 0)
        sizes = sizes * np.linalg.norm(self.mixing, axis=1) if self.mixing.size else sizes
        return sizes / (sizes.sum() or 1)


def standard_metric(X: Floats, weights: Floats, warps: Sequence[Curve] = ()) -> Metric:
    """Return the metric that only warps and standardises."""
    zeros = np.zeros(X.shape[1])
    ones = np.ones(X.shape[1])
    scale = ones / math.sqrt(ones.size)
    mixing = np.empty((0, 0))
    metric = Metric(zeros, ones, zeros, ones, zeros, zeros, scale, mixing, list(warps))
    center, sd = moments(metric.warped(X), weights)
    return replace(metric, center=center, unit=np.divide(1, sd, zeros.copy(), where=sd > 0))


def on_log_scale(X: Floats, weights: Floats, warp: Warp) -> Metric:
    """Return the metric of one feature under this warp."""
    metric = standard_metric(X, weights)
    one = np.ones(1)
    unit = metric.unit
    metric = replace(
        metric, unit=unit, floor=(warp.origin - metric.center) * unit, knee=warp.knee * unit
    )
    metric = replace(metric, stretch=one, bend=one)
    return replace(metric, stretch=1 / metric.locate(X).std(axis=0))


def gap_closing_warps(X: Floats) -> list[Curve]:
    """Draw values that lie far from the bulk to within a range of it, keeping their order."""
    warps = []
    for j, values in enumerate(X.T):
        low, high = bulk_range(values)
        below = values[values < low]
        above = values[values > high]
        size = high - low
        if below.size or above.size:
            ends = below.max(initial=-np.inf), above.min(initial=np.inf)
            knots = np.array([values.min(), ends[0], low, high, ends[1], values.max()])
            knots = np.unique(knots[np.isfinite(knots)])
            knots = np.unique(np.r_[knots[0] - size, knots, knots[-1] + size])
            heights = np.r_[0, np.cumsum(np.minimum(np.diff(knots), size))]
            warps.append(Curve(j, knots, heights))
    return warps


def rank_warps(X: Floats) -> list[Curve]:
    """Replace each feature by its mid-rank."""
    warps = []
    for j, values in enumerate(np.sort(np.ascontiguousarray(X.T), axis=1)):
        knots = np.unique(values)
        if knots.size > _RANK_KNOTS:
            knots = np.unique(values[np.linspace(0, values.size - 1, _RANK_KNOTS).astype(int)])
        if knots.size > 2:
            ranks = np.searchsorted(values, knots) + np.searchsorted(values, knots, "right")
            warps.append(Curve(j, knots, ranks.astype(float)))
    return warps


def _skew(columns: Floats) -> Floats:
    centered = columns - columns.mean(axis=0)
    squares = centered * centered
    return (squares * centered).mean(axis=0) / (squares.mean(axis=0) ** 1.5 + 1e-100)


def _with_logarithms(metric: Metric, X: Floats) -> Metric:
    # Each feature gets the knee, if any, that clearly makes it most nearly symmetric.
    straight = snapped((metric.warped(X) - metric.center) * metric.unit)
    sign = np.where(_skew(straight) < 0, -1.0, 1.0)
    straight *= sign
    floor = np.minimum(straight.min(axis=0), 0)
    lowest = _skew(straight)
    knee = np.ones(floor.size)
    stretch = np.zeros(floor.size)
    for candidate in 4.0 ** np.arange(1, -5, -1):
        bent = log_modulus((straight - floor) / candidate)
        skew = np.abs(_skew(bent))
        better = skew < lowest - 0.1
        knee[better] = candidate
        lowest[better] = skew[better]
        stretch[better] = 1 / bent[:, better].std(axis=0)
    return replace(metric, unit=sign * metric.unit, floor=floor, knee=knee, stretch=stretch)


def learn_metric(
    data: Training, kernel: Kernel, effort: Effort, shape: Floats | float = 1.0
) -> tuple[Metric, Scales]:
    """Return the metric that suits standardised y, and the ridge that goes with it.

    The Laplace kernel works on ranks. It and the ANOVA kernel work along the axes.
    """
    n, p = data.X.shape
    on_ranks = kernel.code == LAPLACE
    warps = (rank_warps if on_ranks else gap_closing_warps)(data.X)
    metric = standard_metric(data.X, data.weights, warps)
    if not on_ranks:
        metric = _with_logarithms(metric, data.X[sample_rows(n, SMALL_SAMPLE)])
    straight, bent = map(snapped, metric.straight_and_bent(data.X))
    rows = replace(data, X=straight, y=snapped(data.y))
    if on_ranks:
        scales = learn_scales(kernel, rows, effort, Freedom(shape=shape))
        return replace(metric, scale=scales.scale), scales
    is_mixed = p <= _MAX_MIXED and n > 4 * p * p and kernel.code != ANOVA
    scales = learn_scales(kernel, rows, effort, Freedom(bent - straight, is_mixed, shape))
    return replace(metric, scale=scales.scale, bend=scales.bend, mixing=scales.mixing), scales


def learn_spectral_metric(
    data: Training, kernel: Kernel, effort: Effort, spectra: Sequence[Spectrum], order: int
) -> tuple[Metric, Scales]:
    """Return a metric on this derivative of the spectra, whose scales vary smoothly along them."""
    projection = derivatives(spectra, order)
    metric = standard_metric(data.X @ projection, data.weights)
    sizes = [axes_of(spectrum.width) for spectrum in spectra]
    tying = block_diag(np.eye(spectra[0].start), *(hats(k, min(k, _BANDS)) for k in sizes))
    # A band starts with as much say as one other feature.
    unit = metric.unit / np.sqrt(tying @ tying.sum(axis=0))
    metric = replace(metric, projection=projection, unit=unit)
    rows = replace(data, X=snapped(metric.straight_and_bent(data.X)[0]), y=snapped(data.y))
    scales = learn_scales(kernel, rows, effort, Freedom(tying=tying))
    return replace(metric, scale=scales.scale), scales
