"""`smooth`: the front door to local regression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nearfit._runtime.messages import counted, refuse_unknown
from nearfit._runtime.progress import progress
from nearfit._runtime.types import Floats
from nearfit.models.base import Regressor
from nearfit.models.local import LocalRegressor
from nearfit.table.arguments import (
    check_level,
    check_weights,
)
from nearfit.table.dataset import Dataset
from nearfit.table.frame import column_name
from nearfit.table.thresholds import RARE
from nearfit.workbench.arrays import read_arrays
from nearfit.workbench.notes import target_notes
from nearfit.workbench.parts import fit_parts
from nearfit.workbench.smooths import Smooth, band
from nearfit.workbench.targets import Smooths

_OTHER_NAMES = {
    "frac": "span",
    "f": "span",
    "it": "robust_iter",
    "bw": "bandwidth",
    "hue": "by",
    "group": "groups",
    "subject": "groups",
    "weights": "sample_weight",
    "weight": "sample_weight",
}


def _estimator(params: dict[str, Any]) -> LocalRegressor:
    known = LocalRegressor().get_params()
    refuse_unknown(
        "smooth", params.keys() - known, _OTHER_NAMES, [*known, "level", "missing", "groups"]
    )
    return LocalRegressor(**params)


def smooth(
    x: Any,
    y: Any,
    by: Any = None,
    data: Any = None,
    *,
    groups: Any = None,
    monotone: str | None = None,
    sample_weight: ArrayLike | str | None = None,
    level: float = 0.95,
    missing: Any = (),
    **params: Any,
) -> Any:
    """Smooth y against x, with a confidence band.

    Parameters
    ----------
    x : array-like of shape (n,) or (n, n_features), or column names
        Numbers or dates, in any order.
    y : array-like of shape (n,) or (n, n_targets), or column names
        A row with y missing is left out of the fit, and filled in. Rows that lack some predictors
        are left out too, unless they are over 10% of the rows.
    by : array-like of shape (n,) or (n, k), or column names, optional
        Rows with one label, or one combination of labels, get a curve of their own.
    data : pandas, polars or Arrow table, optional
        Where columns are looked up by name.
    groups : array-like of shape (n,), or a column name, optional
        Rows with one label are repeated measures of one subject. The band is then for the
        population's curve, and prediction intervals and centiles are for a new subject.
    monotone : {"increasing", "decreasing"}, optional
        For one predictor: the curve never falls, or never rises.
    sample_weight : array-like of shape (n,), or a column name, optional
        Precision weights.
    level : float, default=0.95
        The band's confidence level.
    missing : value, list of values or "none", optional
        What stands for a missing value, as in `fit`.
    **params
        Parameters of `LocalRegressor`, such as `span`, `family` and `period`.

    Returns
    -------
    Smooth
        With several targets, a mapping that holds one for each.

    Examples
    --------
    >>> from nearfit import smooth
    >>> smooth([0, 1, 2, 3, 4], [1, 3, float("nan"), 7, 9]).fitted.round(9)
    array([1., 3., 5., 7., 9.])
    """
    check_level(level)
    estimator = _estimator(params | {"monotone": monotone})
    read = read_arrays("smooth", x, y, data, missing, by, groups, sample_weight)

    def one(name: str, target: Floats, given: Any) -> Smooth:
        result = smooth_rows(read.of_target(name, target), estimator, level)
        return replace(result, x=read.x, y=given, index=read.index)

    targets, y = read.targets, read.y
    if targets.ndim == 1:
        return one(read.rows.target, targets, y)
    is_named = isinstance(y, pd.DataFrame) and y.columns.is_unique
    keys = list(y.columns if is_named else range(targets.shape[1]))
    names = [column_name(key) if is_named else f"y[{key}]" for key in keys]
    return Smooths({k: one(name, t, t) for k, name, t in zip(keys, names, targets.T, strict=True)})


def smooth_rows(rows: Dataset, estimator: Regressor[Any], level: float) -> Smooth:
    """Smooth rows that have been read."""
    is_missing = np.isnan(rows.inputs.data)
    usable = ~np.isnan(rows.y) & ~is_missing.all(axis=1)
    notes = list(rows.notes)
    if not usable.any():
        raise ValueError(f"No usable row is left: none has both x and {rows.target}.")
    incomplete = usable & is_missing.any(axis=1)
    # With more incomplete rows, they are fitted with what is missing marked.
    if 0 < incomplete.sum() <= RARE * usable.sum():
        usable &= ~incomplete
        count = counted(int(incomplete.sum()), "row")
        notes.append(f"Left {count} out of the fit, for want of some predictors.")
    rows = replace(rows, weights=check_weights(np.where(usable, rows.weights, 0), usable.size))
    with progress("smooth", estimator.verbose) as report:
        groups = fit_parts(rows, estimator, report)
    rows = replace(rows, notes=notes + target_notes(rows, groups))
    fitted, lower, upper = np.ascontiguousarray(band(groups, rows, level).T)
    index = pd.RangeIndex(usable.size)
    return Smooth(fitted, lower, upper, level, rows.inputs, rows.y, rows, groups, index)
