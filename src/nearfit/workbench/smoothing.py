"""`smooth`: the front door to local regression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nearfit._runtime.messages import counted, find, refuse_unknown
from nearfit._runtime.types import Floats
from nearfit.models.base import Regressor
from nearfit.models.local import LocalRegressor
from nearfit.table.arguments import (
    aligned_with_rows,
    as_floats,
    check_level,
    check_weights,
    require_finite,
)
from nearfit.table.clocks import with_packed_dates
from nearfit.table.dataset import Dataset
from nearfit.table.frame import as_frame, as_pandas, as_table, column_name
from nearfit.table.parser import Parser
from nearfit.table.thresholds import RARE
from nearfit.workbench.codes import without_codes
from nearfit.workbench.notes import target_notes
from nearfit.workbench.parts import fit_parts
from nearfit.workbench.predictors import with_spellings_merged
from nearfit.workbench.reading import group_numbers
from nearfit.workbench.roles import (
    as_dataframe,
    index_levels,
    listed_missing,
    split_missing,
    with_levels,
)
from nearfit.workbench.smooths import Smooth, band, crossed_labels, label_table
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


def _from_table(data: pd.DataFrame, value: Any) -> Any:
    names = list(data.columns)
    if isinstance(value, str):
        return data.iloc[:, find(names, value, "data")]
    if isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value):
        return data.iloc[:, [find(names, name, "data") for name in value]]
    return value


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
        With several targets, a `Smooths`, which holds one for each.

    Examples
    --------
    >>> from nearfit import smooth
    >>> smooth([0, 1, 2, 3, 4], [1, 3, float("nan"), 7, 9]).fitted.round(9)
    array([1., 3., 5., 7., 9.])
    """
    check_level(level)
    estimator = _estimator(params | {"monotone": monotone})
    given = (x, y, by, groups, sample_weight)
    if data is not None:
        data = as_dataframe(data)
        data = with_levels(data, index_levels(data))
        x, y, by, groups, sample_weight = (_from_table(data, value) for value in given)
    elif any(isinstance(value, str) for value in given):
        raise ValueError('Column names need their table, as in smooth("x", "y", data=table).')
    x, y, table = as_pandas(x), as_pandas(y), as_table(x)
    missing, may_guess = split_missing(listed_missing(missing))
    frame = as_frame(table, parser=Parser(missing))
    targets = as_floats(y, "y", Parser(missing))
    n = len(frame)
    if len(targets) != n or not targets.size:
        raise ValueError(f"y must have a value in each of the {n} rows; got shape {targets.shape}.")
    for name, values in ("x", frame.data), ("y", targets):
        require_finite(values, name, gaps=True)
    frame.require_predictor()
    frame = frame.with_columns([with_packed_dates(column) for column in frame.columns])
    weights = np.ones(n) if sample_weight is None else as_floats(sample_weight, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must be a vector of {n} values.")
    rows = Dataset(str(getattr(y, "name", None) or "y"), np.zeros(n), frame, weights, np.arange(n))
    rows = _organised(
        rows, aligned_with_rows(by, x, y, "by"), aligned_with_rows(groups, x, y, "groups")
    )
    indexed = [value.index for value in (y, x) if isinstance(value, pd.Series | pd.DataFrame)]

    def one(name: str, target: Floats, given: Any) -> Smooth:
        own = replace(rows, target=name, y=np.ascontiguousarray(target))
        result = smooth_rows(
            with_spellings_merged(without_codes(own) if may_guess else own), estimator, level
        )
        return replace(result, x=table, y=given, index=indexed[0] if indexed else result.index)

    if targets.ndim == 1:
        return one(rows.target, targets, y)
    is_named = isinstance(y, pd.DataFrame) and y.columns.is_unique
    keys = list(y.columns if is_named else range(targets.shape[1]))
    names = [column_name(key) if is_named else f"y{key + 1}" for key in keys]
    return Smooths({k: one(name, t, t) for k, name, t in zip(keys, names, targets.T, strict=True)})


def _organised(rows: Dataset, by: Any, groups: Any) -> Dataset:
    n = rows.y.size
    if by is not None:
        labels = label_table(by, n)
        unnamed = ["by"] if labels.shape[1] == 1 else [f"by{j + 1}" for j in range(labels.shape[1])]
        names = [a if isinstance(a, str) else b for a, b in zip(labels, unnamed, strict=True)]
        rows = replace(rows, by=names, parts=crossed_labels(labels))
    if groups is not None:
        if np.ndim(groups := as_pandas(groups)) == 0 or len(groups) != n:
            raise ValueError(f"groups must have a label for each of the {n} rows.")
        subjects = crossed_labels(pd.DataFrame(groups))
        assert subjects is not None
        rows = replace(rows, group="groups", groups=group_numbers(subjects, rows))
    return rows


def smooth_rows(rows: Dataset, estimator: Regressor[Any], level: float) -> Smooth:
    """Smooth rows that have been read."""
    is_missing = np.isnan(rows.inputs.data)
    usable = ~np.isnan(rows.y) & ~is_missing.all(axis=1)
    notes = list(rows.notes)
    if not usable.any():
        raise ValueError("No usable row is left: none has both x and y.")
    incomplete = usable & is_missing.any(axis=1)
    # With more incomplete rows, they are fitted with what is missing marked.
    if 0 < incomplete.sum() <= RARE * usable.sum():
        usable &= ~incomplete
        count = counted(int(incomplete.sum()), "row")
        notes.append(f"Left {count} out of the fit, for want of some predictors.")
    rows = replace(rows, weights=check_weights(np.where(usable, rows.weights, 0), usable.size))
    groups = fit_parts(rows, estimator)
    rows = replace(rows, notes=notes + target_notes(rows, groups))
    fitted, lower, upper = np.ascontiguousarray(band(groups, rows, level).T)
    index = pd.RangeIndex(usable.size)
    return Smooth(fitted, lower, upper, level, rows.inputs, rows.y, rows, groups, index)
