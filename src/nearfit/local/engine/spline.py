"""The engine for a locally weighted thin-plate spline, for rows with little noise.

Around each query it minimises sum_j w_j K(u_j) (y_j - f(u_j))^2 + stiffness J(f), where J is the
roughness whose kernel is |u|^3 (Duchon 1977), and u is in radii. Infinite stiffness gives the local
plane. It is also moving-window kriging (Haas 1990), which gives the influence.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.smoother import engine_type

_CHUNK = 128  # Queries whose equations stay in cache.
_VAGUE = 1e-9  # The prior precision of a slope, so that rows on a line or a plane still have a fit.


def spline_rows(n_features: int) -> int:
    """Return the most rows in a window. Stored models are read through this."""
    return 16 if n_features == 1 else 40  # A fit costs their cube, and more gain under 1%.


@dataclass(frozen=True)
class _Rows:
    packed: Any  # For polynomials.
    weights: Floats  # Over their mean, `unit`.
    y: Floats
    variances: Floats
    unit: float


class Spline:
    """Rows of shape (n, p). A fit of degree 1 is the spline's; others are polynomials."""

    def __init__(self, points: Floats, stiffness: float) -> None:
        self.plain: Any = engine_type(points)(points)
        self.tree = KDTree(points)
        self.stiffness = stiffness

    def order(self, points: Floats) -> Ints | slice:
        return self.plain.order(points)

    def neighbor_distances(self, queries: Floats, ranks: Floats) -> Floats:
        return self.plain.neighbor_distances(queries, ranks)

    def radius_of_distinct(self, queries: Floats, count: int) -> Floats:
        return self.plain.radius_of_distinct(queries, count)

    def load(self, channels: Floats) -> _Rows:
        """Prepare the rows' w, w y and optionally w^2 var(y) for `fit`."""
        weights = channels[0]
        divisors = np.where(weights > 0, weights, np.inf)
        variances = channels[2] / divisors**2 if len(channels) > 2 else np.zeros(weights.size)
        unit = float(weights[weights > 0].mean())
        packed = self.plain.load(channels)
        return _Rows(packed, weights / unit, channels[1] / divisors, variances, unit)

    def fit(
        self, rows: _Rows, queries: Floats, radii: Floats, window: int, degree: int, term: int = 0
    ) -> LocalFits:
        """Return each query's value and slopes. The spline's window is always the tricube."""
        if degree != 1:
            return self.plain.fit(rows.packed, queries, radii, window, degree, term)
        fits = LocalFits.empty(len(queries), 1 + queries.shape[1])
        is_empty = np.zeros(len(queries), bool)

        def work(a: int, b: int) -> None:
            is_empty[a:b] = self._fit(rows, queries[a:b], radii[a:b], term, fits.part(a, b))

        run_chunks(work, len(queries), _CHUNK)
        if is_empty.any():
            planes = self.plain.fit(
                rows.packed, queries[is_empty], radii[is_empty], window, 1, term
            )
            for whole, part in zip(fits, planes, strict=True):
                whole[is_empty] = part
        return fits

    def _fit(self, rows: _Rows, queries: Floats, radii: Floats, term: int, out: LocalFits) -> Bools:
        # With S the roots of the weights and P the plane's design, the rows' shares in a value are
        # S a, where [[S K S + stiffness I, S P], [P'S, 0]] [a, b] = [S k, e]. Marks empty windows.
        count = min(spline_rows(self.tree.m), self.tree.n)
        distances, near = self.tree.query(queries, count + 1)
        radii = np.minimum(radii, distances[:, -1])[:, None]
        near = np.minimum(near[:, :-1], self.tree.n - 1)  # A query too far off has no neighbours.
        with np.errstate(all="ignore"):
            lengths = np.fmin(distances[:, :-1] / radii, 1)
            u = np.nan_to_num((self.tree.data[near] - queries[:, None]) / radii[:, None]).clip(
                -1, 1
            )
        roots = np.sqrt(rows.weights[near] * (1 - lengths**3) ** 3)
        is_empty = roots.max(axis=1) < 1e-3
        roots[is_empty] = 1
        terms = 1 + u.shape[2]
        squares = np.einsum("qjp,qjp->qj", u, u)
        kernel = np.abs(squares[:, :, None] + squares[:, None] - 2 * u @ u.transpose(0, 2, 1))
        kernel *= np.sqrt(kernel)
        kernel *= roots[:, :, None]
        system = np.zeros((len(u), count + terms, count + terms))
        np.multiply(kernel, roots[:, None], out=system[:, :count, :count])
        system[:, :count, count] = roots
        system[:, :count, count + 1 :] = roots[:, :, None] * u
        system[:, count:] = system[:, :, count:].transpose(0, 2, 1)
        diagonal = np.arange(count + terms)
        system[:, diagonal, diagonal] = np.r_[[self.stiffness] * count, 0, [-_VAGUE] * (terms - 1)]
        targets = np.zeros((len(u), count + terms, terms))  # k and e, and their slopes.
        targets[:, :count, 0] = roots * lengths**3
        targets[:, :count, 1:] = -3 * (roots * lengths)[:, :, None] * u
        targets[:, count:] = np.eye(terms)
        solution = np.linalg.solve(system, targets)
        shares = roots[:, :, None] * solution[:, :count]
        shares[~is_empty, :, 1:] /= radii[~is_empty, None]
        out.coefficients[:] = np.einsum("qjt,qj->qt", shares, rows.y[near])
        out.variance[:] = np.einsum("qj,qj->q", shares[:, :, term] ** 2, rows.variances[near])
        kriging = -np.einsum("qj,qj->q", solution[:, :, 0], targets[:, :, 0])
        out.influence[:] = kriging / (self.stiffness * rows.unit)
        return is_empty
