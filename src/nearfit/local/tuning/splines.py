"""A locally weighted thin-plate spline, as a further candidate.

Where noise is so low that windows shrink to a few rows, a polynomial is too stiff to follow them
and too loose between them.
"""

from dataclasses import replace

import numpy as np

from nearfit._stats.averaging import stacking_weights
from nearfit._stats.quantiles import median
from nearfit._stats.warping import Warp
from nearfit.local.bandwidths import Bandwidth
from nearfit.local.engine.spline import spline_rows
from nearfit.local.options import Options
from nearfit.local.regression import Regression
from nearfit.local.tuning.candidates import Axes, Candidate, Weighted, mixed

# These trade error against time, on the surfaces of the `bands` suite.
_STIFFNESSES = 1e-5, 1e-3, 1e-2, 1e-1  # From interpolation to about five rows for each df.
_STEPS = 1.5, 1.2  # The factors tried on each column's scale, from the polynomial's.


def suits_a_spline(model: Regression, options: Options) -> bool:
    """Say whether the chosen windows are smaller than a spline's, and the choice is ours."""
    n, p = model.points.shape
    rows = n * median(model.bandwidth.spans(model.points))
    is_unbroken = not model.jumps.size and not model.period
    return bool(options.may_use_splines and is_unbroken and rows < spline_rows(p) < n / 2)


def with_spline(
    polynomials: list[Weighted], model: Regression, bandwidth: Bandwidth, warp: Warp | None = None
) -> list[Weighted]:
    """Add the best spline in these windows, weighted against the leading polynomial, `model`."""
    splines = (replace(model, bandwidth=bandwidth, degree=1, stiffness=s) for s in _STIFFNESSES)
    errors, spline = min(((s.scored_errors(), s) for s in splines), key=lambda e: e[0] @ e[0])
    columns = np.arange(model.points.shape[1])
    for step in _STEPS:
        for j in columns[1:]:
            for change in step, 1 / step:
                changed = spline.rescaled(np.where(columns == j, change, 1.0))
                if (new := changed.scored_errors()) @ new < errors @ errors:
                    errors, spline = new, changed
                    break
    both = np.column_stack([model.scored_errors(), errors])
    share = stacking_weights(both, np.ones(errors.size), 2, 2, ridge=1e-9)[1]
    axes = Axes(spline.center, spline.scale)
    candidate = Candidate(bandwidth, 1, warp=warp, axes=axes, stiffness=spline.stiffness)
    return mixed(polynomials, [Weighted(candidate, 1.0, 1.0)], share)
