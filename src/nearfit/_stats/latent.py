"""A few latent directions that stand in for spectra in a local fit.

The first is the ridge regression of y on their derivatives. The others are principal components,
as in the locally weighted regression of Naes, Isaksson and Kowalski (1990).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.averaging import stacking_weights
from nearfit._stats.ridge import RidgePath, best_penalty
from nearfit._stats.rows import Training
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit._stats.scaling import moments
from nearfit._stats.spectra import Spectrum, derivatives

_COMPONENTS = 3  # More follow more of the nonlinearity, with noisier local fits; `spectra` suite.


class Latent(NamedTuple):
    """The directions, and the rows' scores. No row's y has had a say in its own."""

    directions: Floats
    scores: Floats


class _Ridge(NamedTuple):
    slopes: Floats  # On the features, for each fold that was left out.
    residuals: Floats


def _cross_fitted(rows: Training, folds: Ints, projection: Floats) -> _Ridge:
    rows = replace(rows, X=rows.X @ projection)
    tests = [folds == fold for fold in range(folds.max() + 1)]
    paths = [RidgePath(rows.take(~test if len(tests) > 1 else test)) for test in tests]
    residuals = np.empty((len(paths[0].gains), len(rows)))
    for test, path in zip(tests, paths, strict=True):
        residuals[:, test] = rows.y[test] - path.predictions(rows.X[test])
    best = best_penalty(residuals, rows.weights)
    return _Ridge(np.array([projection @ path.fit(best).slopes for path in paths]), residuals[best])


def latent_directions(rows: Training, spectra: Sequence[Spectrum], folds: Ints) -> Latent:
    """Take rows whose last features are the spectra."""
    first = spectra[0].start
    folds = np.unique(folds, return_inverse=True)[1]
    projections = [derivatives(spectra, order) for order in range(3)]
    ridges = map_threads(lambda projection: _cross_fitted(rows, folds, projection), projections)
    residuals = np.column_stack([ridge.residuals for ridge in ridges])
    weights = stacking_weights(residuals, rows.weights, 0, 0)
    slopes = np.tensordot(weights, [ridge.slopes[:, first:] for ridge in ridges], 1)

    curves = rows.X[:, first:]
    projection = projections[weights.argmax()][first:, first:]
    few = sample_rows(len(rows), SMALL_SAMPLE)
    center, sd = moments(seen := curves[few] @ projection, rows.weights[few])
    sd = np.where(sd > 0, sd, np.inf)
    axes = np.linalg.svd((seen - center) / sd, full_matrices=False)[2][:_COMPONENTS]
    directions = np.column_stack([slopes.mean(axis=0), projection @ (axes / sd).T])
    scores = curves @ directions
    centered = curves - moments(curves, rows.weights)[0]
    scores[:, 0] += np.einsum("ij,ij->i", centered, (slopes - directions[:, 0])[folds])
    return Latent(directions, scores)


def are_rescans(scores: Floats, labels: Ints) -> bool:
    """Say whether most rows lie nearest to one of their own label, as scans of one sample do."""
    from scipy.spatial import cKDTree  # Slow to import.

    points = scores / np.maximum(scores.std(axis=0), 1e-300)
    nearest = cKDTree(points).query(points, [2])[1][:, 0]
    return bool(np.mean(labels[nearest] == labels) > 0.5)
