"""The noise along one predictor, measured without a fit."""

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.sampling import LARGE_SAMPLE, sample_rows
from nearfit._stats.serial import chord_errors
from nearfit._stats.ties import merge_ties
from nearfit.calibration.additive import Covariates
from nearfit.calibration.scale import fit_scale
from nearfit.local.robust import rounding_level

# With a larger share of exact zeros, as among counts, the noise is taken as even; `curves` suite.
_MAX_ZEROS = 0.2


def rough_noise(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Return each row's noise sd at unit weight, were it independent. x is sorted.

    Replicates measure it where most rows have them; otherwise chords between neighbours do.
    """
    distinct, means, masses = merge_ties(x, y, weights)
    floor = 100 * rounding_level(y) + 1e-150
    if distinct.size < 3:
        return np.full(x.size, max(float(y.std()), floor))
    rows = 1 + sample_rows(distinct.size - 2, LARGE_SAMPLE)
    at = distinct[rows]
    errors = chord_errors(distinct, means, masses, rows, 1)
    if distinct.size <= x.size / 2:
        group = np.searchsorted(distinct, x)
        rows = np.flatnonzero(
            (np.abs(y - means[group]) > floor) & (masses[group] > 1.001 * weights)
        )
        if rows.size > x.size / 3:
            rows = rows[np.lexsort((y[rows], x[rows]))][sample_rows(rows.size, LARGE_SAMPLE)]
            variances = 1 / weights[rows] - 1 / masses[group[rows]]
            at = x[rows]
            errors = (y[rows] - means[group[rows]]) / np.sqrt(variances)
    if np.mean(np.abs(errors) <= floor) > _MAX_ZEROS:  # Counts: a quiet run is only chance.
        return np.full(x.size, max(float(np.sqrt(np.mean(errors**2))), floor))
    scale, held_out = fit_scale(Covariates(at[:, None]), errors)
    spread = np.sqrt(np.mean(np.minimum(np.abs(errors) / held_out, 8) ** 2))
    return np.maximum(spread * scale(Covariates(x[:, None])), floor)
