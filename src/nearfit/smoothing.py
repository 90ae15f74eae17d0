"""`smooth`: the front door to local regression."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nearfit._typing import Floats
from nearfit.local.estimator import LocalRegressor
from nearfit.table.arguments import as_floats, require_finite
from nearfit.table.frame import as_frame, as_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Smooth:
    """A smoothed series, in input order.

    Attributes
    ----------
    fitted, lower, upper : ndarray of shape (n,)
        The curve and its confidence band; NaN only where x is missing.
    model : LocalRegressor
        The fitted estimator, for new points, slopes and prediction intervals.
    level : float
        The band's confidence level.
    x, y : the input, with x as a table
    """

    fitted: Floats
    lower: Floats
    upper: Floats
    model: LocalRegressor
    level: float
    x: Any = field(repr=False)
    y: Any = field(repr=False)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the data, the curve and its band.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default on a new pyplot figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from nearfit.report.smooths import plot_smooth

        return plot_smooth(self, ax)


def smooth(
    x: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    level: float = 0.95,
    **params: Any,
) -> Smooth:
    """Smooth y against x, with a confidence band.

    Parameters
    ----------
    x : array-like of shape (n,) or (n, n_features)
        Numbers or dates, in any order.
    y : array-like of shape (n,)
        A row with a gap in x or y is left out of the fit; one with only y missing is filled in.
    sample_weight : array-like of shape (n,), optional
        Precision weights.
    level : float, default=0.95
        The band's confidence level.
    **params
        Parameters of `LocalRegressor`.

    Returns
    -------
    Smooth

    Examples
    --------
    >>> from nearfit import smooth
    >>> smooth([0, 1, 2, 3, 4], [1, 3, float("nan"), 7, 9]).fitted.round(9)
    array([1., 3., 5., 7., 9.])
    """
    table = as_table(x)
    features, target = as_frame(table).data, as_floats(y, "y")
    if target.shape != (len(features),):
        raise ValueError(f"y must be a vector of {len(features)} values; got shape {target.shape}.")
    for name, values in ("x", features), ("y", target):
        require_finite(np.where(np.isnan(values), 0, values), name)
    located = ~np.isnan(features).any(axis=1)
    usable = located & ~np.isnan(target)
    if not usable.any():
        raise ValueError("No usable row is left: none has both x and y.")
    weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
    if weights is not None and weights.shape != target.shape:
        raise ValueError(f"sample_weight must be a vector of {target.size} values.")
    model = LocalRegressor(**params)
    model.fit(table[usable], target[usable], None if weights is None else weights[usable])
    fitted, lower, upper = np.full((3, target.size), np.nan)
    fitted[located] = model.predict(table[located])
    lower[located], upper[located] = model.predict_interval(table[located], level, "confidence").T
    return Smooth(fitted, lower, upper, model, level, table, y)
