"""A drop-in for statsmodels' lowess: robust locally weighted lines (Cleveland 1979).

Each pass fits lines under tricube windows, with the weight (1 - (r / 6 median|r|)^2)^2, or 0, on
a row whose residual in the last pass was r.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearfit._runtime.jit import kernel
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.local.bandwidths import span_radii
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.line import Line
from nearfit.local.engine.smoother import Smoother
from nearfit.local.engine.windows import TRICUBE
from nearfit.local.pooling import snap_rounding
from nearfit.local.robust import robustness_weights

_MIN_WEIGHT = 1e-12  # statsmodels counts a row as part of a window above this weight.


def lowess(
    endog: ArrayLike,
    exog: ArrayLike,
    frac: float = 2 / 3,
    it: int = 3,
    delta: float = 0.0,
    xvals: ArrayLike | None = None,
    is_sorted: bool = False,
    missing: str = "drop",
    return_sorted: bool = True,
) -> Floats:
    """Smooth with robust local lines, exactly as statsmodels does, in linear time.

    New code should use `smooth`, which chooses the span and gives a band.

    Parameters
    ----------
    endog, exog : array-like of shape (n,)
        y and x, in that order.
    frac : float, default=2/3
        The fraction of the rows in each window.
    it : int, default=3
        The number of robustness passes.
    delta : float, default=0.0
        Interpolate between fits this far apart in x. Speed never calls for it here.
    xvals : array-like of shape (m,), optional
        Where to evaluate the curve, if not at `exog`.
    is_sorted : bool, default=False
        Accepted for compatibility; sorted input is recognised anyway.
    missing : {"drop", "raise", "none"}, default="drop"
        What to do about NaN and inf. With "none", one of them makes every result NaN.
    return_sorted : bool, default=True
        Return sorted x and fitted values as two columns; otherwise values in input order.

    Returns
    -------
    ndarray of shape (rows kept, 2), (n,), or (m,) with `xvals`
    """
    y = _vector(endog, "endog")
    x = _vector(exog, "exog")
    at = None if xvals is None else _vector(xvals, "xvals")
    if at is not None and at.size and (kind := _kind(exog)) != (other := _kind(xvals)):
        raise ValueError(f"exog holds {kind}s, but xvals holds {other}s. Give both alike.")
    if x.size != y.size:
        raise ValueError(f"exog has {x.size} values but endog has {y.size}.")
    if not 0 <= frac <= 1 or it < 0 or not delta >= 0:
        raise ValueError("frac must lie in [0, 1], and it and delta must not be negative.")
    if missing not in ("drop", "raise", "none"):
        raise ValueError(f"missing must be 'drop', 'raise' or 'none'; got {missing!r}.")
    if at is not None and delta != 0:
        raise ValueError("xvals needs delta=0.")
    if missing == "raise":
        from nearfit.table.arguments import require_finite

        for name, values in {"endog": y, "exog": x, "xvals": x if at is None else at}.items():
            require_finite(values, name)

    result = np.full(x.size if at is None else at.size, np.nan)
    usable = np.isfinite(x) & np.isfinite(y)
    if not usable.any():
        raise ValueError("No usable row is left: none has both x and y.")
    if missing == "none" and not usable.all():
        return np.column_stack([np.sort(x), result]) if at is None and return_sorted else result
    rows = _sorted_rows(x, usable)
    x = x[rows]
    y = y[rows]
    with threads(None, brief=True):
        curve = _Curve(x, y, int(np.clip(int(frac * x.size + 1e-10), 2, x.size)), delta)
        robustness = robustness_weights(y, curve.fitted, it, np.ones(x.size), cutoff=0.0)
        if at is not None:
            rows = _sorted_rows(at, np.isfinite(at))
            result[rows] = curve.at(at[rows], curve.radii(at[rows]), robustness).values
        elif return_sorted:
            return np.column_stack([x, curve.fitted(robustness)])
        else:
            result[rows] = curve.fitted(robustness)
    return result


def _is_plain(values: Any) -> bool:
    # Plain numbers need not wait for pandas.
    return type(values) in (np.ndarray, list) and np.asarray(values).dtype.kind in "biuf"


def _vector(values: ArrayLike, name: str) -> Floats:
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must be a vector.")
    if _is_plain(values):
        return np.array(values, float)
    from nearfit.table.arguments import as_floats

    return as_floats(values, name)


def _kind(values: Any) -> str:
    if _is_plain(values):
        return "number"
    from nearfit.table.frame import as_frame, as_table

    kind = as_frame(as_table(values)).kinds[0]
    return kind if kind in ("date", "duration") else "number"


def _sorted_rows(x: Floats, usable: Bools) -> Ints | slice:
    return Line.order(x) if usable.all() else np.flatnonzero(usable)[Line.order(x[usable])]


class _Curve:
    def __init__(self, x: Floats, y: Floats, neighbors: int, delta: float) -> None:
        x = snap_rounding(x)
        self.x = x
        self.y = y
        self.neighbors = neighbors
        self.delta = delta
        self.line = Line(x)
        self.anchors = x[_anchors(x, delta)] if delta > 0 else x
        self.anchor_radii = self.radii(self.anchors)

    def radii(self, queries: Floats) -> Floats:
        return span_radii(self.line, queries, self.neighbors, self.x.size)

    def at(self, queries: Floats, radii: Floats, robustness: Floats) -> LocalFits:
        return Smoother(self.line, self.y, robustness).fit(queries, radii, TRICUBE, 1)

    def fitted(self, robustness: Floats) -> Floats:
        fits = self.at(self.anchors, self.anchor_radii, robustness)
        values = fits.values
        if fits.influence.max() > 0.5:  # Else every window holds a weight of two rows or more.
            _keep_lone_rows(self.x, self.y, robustness, self.anchors, self.anchor_radii, values)
        return np.interp(self.x, self.anchors, values) if self.delta > 0 else values


def _anchors(x: Floats, delta: float) -> list[int]:
    # From each anchor, the next is the last row within delta, but never the final row while
    # there is one before it.
    after_ties = np.searchsorted(x, x, "right")
    within = np.minimum(np.searchsorted(x, x + delta, "right"), x.size - 1) - 1
    following = np.maximum(within, after_ties)
    anchors = [0]
    while following[anchors[-1]] < x.size:
        anchors.append(following[anchors[-1]])
    return anchors


@kernel
def _keep_lone_rows(
    x: Floats, y: Floats, robustness: Floats, queries: Floats, radii: Floats, values: Floats
) -> None:
    # statsmodels answers a window of fewer than two rows with the query's own y.
    query_row = right = 0
    second_left = left = -1  # The last two rows with weight before `query_row`.
    for i in range(queries.size):
        query = queries[i]
        radius = radii[i]
        while x[query_row] < query:
            if robustness[query_row] > _MIN_WEIGHT:
                second_left = left
                left = query_row
            query_row += 1
        right = max(right, query_row)
        while right < x.size and robustness[right] <= _MIN_WEIGHT:
            right += 1
        rows = 0
        for j in (left, second_left):
            if j >= 0 and robustness[j] * (1 - ((query - x[j]) / radius) ** 3) ** 3 > _MIN_WEIGHT:
                rows += 1
        j = right
        while rows < 2 and j < x.size and x[j] - query < radius:
            rows += robustness[j] * (1 - ((x[j] - query) / radius) ** 3) ** 3 > _MIN_WEIGHT
            j += 1
        is_untied = query_row + 1 == x.size or x[query_row + 1] > query
        if rows < 2 and radius > 0 and (rows > 0 or is_untied):
            values[i] = y[query_row]
