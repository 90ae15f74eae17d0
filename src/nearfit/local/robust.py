"""Robustness passes: rows with large residuals lose weight, and the fit is made again."""

from collections.abc import Callable

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.types import Floats
from nearfit._stats.quantiles import median
from nearfit.local.engine.smoother import typical

# R's loess rounds weights to 1 and 0 this close to the ends; statsmodels' lowess does not.
R_CUTOFF = 0.001
# Residuals below this share of y's typical size are rounding errors.
_NEGLIGIBLE = 1e-11


def rounding_level(y: Floats) -> float:
    """Return the size below which a residual of y is nothing but rounding."""
    center = typical(y)
    spread = typical(np.abs(y - center)) or float(np.abs(y - center).mean())
    return _NEGLIGIBLE * spread + 4 * float(np.spacing(abs(center)))


@kernel
def _bisquare(sizes: Floats, scale: float, cutoff: float) -> None:
    for i in range(sizes.size):
        u = sizes[i] / scale
        sizes[i] = 1.0 if u <= cutoff else 0.0 if u > 1 - cutoff else (1 - u * u) ** 2


def bisquare_weights(residuals: Floats, negligible: float, cutoff: float = R_CUTOFF) -> Floats:
    """Return (1 - u^2)^2 for u = |r| / (6 median |r|), in the place of the residuals."""
    sizes = np.abs(residuals, out=residuals)
    scale = median(sizes)
    if scale <= negligible:
        # Most rows are fitted exactly. The mean still tells an outlier from the rows it spoiled.
        scale = float(sizes.mean())
    if scale <= negligible:
        return np.ones(sizes.size)
    _bisquare(sizes, 6 * scale, cutoff)
    return sizes


def robustness_weights(
    y: Floats,
    fitted: Callable[[Floats], Floats],
    passes: int,
    start: Floats,
    cutoff: float = R_CUTOFF,
) -> Floats:
    """Reweight `passes` times; `fitted` maps robustness weights to the fit at the rows."""
    robustness = start
    negligible = rounding_level(y) if passes else 0.0
    for _ in range(passes):
        robustness = bisquare_weights(y - fitted(robustness), negligible, cutoff)
    return robustness
