"""`smooth`: the front door to local regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nearfit._runtime.messages import counted, find, listing, refuse_unknown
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
from nearfit.table.frame import Frame, as_frame, as_pandas, as_table
from nearfit.table.labels import read_labels
from nearfit.table.parser import Parser
from nearfit.table.thresholds import MAX_LISTED, RARE
from nearfit.table.values import Values
from nearfit.workbench.codes import without_codes
from nearfit.workbench.holdout import assess
from nearfit.workbench.notes import target_notes
from nearfit.workbench.parts import GroupModel, fit_parts, split
from nearfit.workbench.predictors import with_spellings_merged
from nearfit.workbench.roles import (
    as_dataframe,
    index_levels,
    listed_missing,
    split_missing,
    with_levels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OTHER_NAMES = {
    "frac": "span",
    "f": "span",
    "it": "robust_iter",
    "bw": "bandwidth",
    "hue": "by",
    "weights": "sample_weight",
    "weight": "sample_weight",
}


@dataclass(frozen=True, eq=False, repr=False)
class Smooth:
    """A smoothed scatter plot, in input order.

    Attributes
    ----------
    fitted, lower, upper : ndarray of shape (n,)
        The curve and its confidence band; NaN only where x is missing.
    model : LocalRegressor
        The fitted estimator, for slopes and prediction intervals. With `by`, a dict of them.
    level : float
        The band's confidence level.
    notes : list of str
        What was done to the data, such as reading -9999 as missing.
    x, y : the input, with x as a table
    """

    fitted: Floats
    lower: Floats
    upper: Floats
    level: float
    x: Any
    y: Any
    rows: Dataset
    groups: list[GroupModel]
    index: pd.Index

    @property
    def model(self) -> Any:
        if self.rows.parts is None:
            return self.groups[0].estimator
        return {group.label: group.estimator for group in self.groups}

    @property
    def notes(self) -> list[str]:
        return self.rows.notes

    def to_frame(self) -> pd.DataFrame:
        """Return fitted, lower and upper at the rows, under their index."""
        return _band_frame([self.fitted, self.lower, self.upper], self.index)

    def predict(self, x: Any, by: Any = None) -> pd.DataFrame:
        """Return fitted, lower and upper at new x.

        Parameters
        ----------
        x : array-like or table
            Shaped like the x that was smoothed. A table may hold the `by` column too.
        by : array-like or label, optional
            Each row's group. Without it, every group answers, under a first level of the index.

        Returns
        -------
        pandas.DataFrame
        """
        x = as_pandas([x] if np.ndim(x) == 0 else x)
        data = self.rows
        if by is None and isinstance(x, pd.DataFrame) and data.by in x:
            by = x[data.by]
        frame = self.groups[0].estimator.fits_[0].encoder.read(x, "the smooth")
        pairs = zip(frame.columns, data.inputs.display_names, strict=True)
        frame = frame.with_columns(
            [column.without(data.codes.get(name, [])) for column, name in pairs]
        )
        index = x.index if isinstance(x, pd.Series | pd.DataFrame) else pd.RangeIndex(len(frame))
        if data.parts is not None and by is None:
            each = {group.label: self.predict(x, group.label) for group in self.groups}
            return pd.concat(each, names=[data.by])
        parts = None if data.parts is None else _labels(by, len(frame))
        return _band_frame(_band(self.groups, frame, parts, self.level), index)

    def plot(
        self,
        ax: Axes | None = None,
        color: Any = None,
        label: str | None = None,
        points: bool = True,
    ) -> Figure:
        """Draw the data, the curve and its band.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default on a new pyplot figure; but given a colour or a label, as
            seaborn's facets do, on the current axes.
        color : matplotlib colour, optional
            By default the next in the axes' cycle.
        label : str, optional
            The curve's name in a legend.
        points : bool, default=True
            Draw the rows too.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from nearfit.report.smooths import plot_smooth

        return plot_smooth(self, ax, color, label, points)

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *self.notes])

    def summary(self) -> str:
        """Describe each curve in a few lines."""
        data = self.rows
        names = listing(data.inputs.names or ["x"])
        lines = [
            f"Smooth of {data.target!r} against {names}, on {counted(data.usable.sum(), 'row')}"
        ]
        parts = list(split(self.groups, data))
        for group, rows in parts[:MAX_LISTED]:
            facts = _facts(group.estimator, data.y[rows] - self.fitted[rows])
            lines += (
                [f"  {group.label}: {', '.join(facts)}"]
                if data.parts
                else [f"  {f}" for f in facts]
            )
        if len(parts) > MAX_LISTED:
            lines.append(f"  and {counted(len(parts) - MAX_LISTED, 'more group')}")
        return "\n".join(lines)


def _facts(model: Any, residuals: Floats) -> list[str]:
    window = f"span {model.span_:.3g}" if model.span_ else f"bandwidth {model.bandwidth_:.4g}"
    facts = [f"family {model.family_}", f"{window}, degree {model.degree_}"]
    facts.append(f"{model.df_:.1f} degrees of freedom")
    if model.span is model.bandwidth is None:
        jumps = model.jumps_
        shown = np.datetime_as_string(jumps, "auto") if jumps.dtype.kind == "M" else jumps
        places = ", ".join(f"{x:.6g}" if isinstance(x, float) else str(x) for x in shown[:3])
        facts[1] = f"median {facts[1]}"
        facts.append(
            f"{counted(jumps.size, 'jump')} (at {places}{', ...' * (jumps.size > 3)})"
            if jumps.size
            else "no jumps"
        )
        facts.append(f"serial correlation {model.correlation_:.2g}")
    residuals = residuals[~np.isnan(residuals)]
    error = np.linalg.norm(residuals) / np.sqrt(max(residuals.size - model.df_, 1))
    return [*facts, f"residual standard error {error:.4g}"]


def _band(
    groups: list[GroupModel], frame: Frame, parts: Values | None, level: float
) -> list[Floats]:
    n = len(frame)
    rows = Dataset("", np.full(n, np.nan), frame, np.ones(n), np.arange(n), parts=parts)
    answers = assess(groups, rows, level, "confidence")
    return [answers.predicted, answers.lower, answers.upper]


def _band_frame(band: list[Floats], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(("fitted", "lower", "upper"), band, strict=True)), index)


def _labels(by: Any, n: int) -> Values:
    if np.ndim(by := as_pandas(by)) > 1:
        raise ValueError(
            'by takes one column. Join several first, as table["a"] + " " + table["b"].'
        )
    labels = pd.Series([by] * n if np.ndim(by) == 0 else by)
    if len(labels) != n:
        raise ValueError(f"by must have a label for each of the {n} rows; it has {len(labels)}.")
    return read_labels(labels)


def _from_table(data: pd.DataFrame, value: Any) -> Any:
    names = list(data.columns)
    if isinstance(value, str):
        return data.iloc[:, find(names, value, "data")]
    if isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value):
        return data.iloc[:, [find(names, name, "data") for name in value]]
    return value


def _estimator(params: dict[str, Any]) -> LocalRegressor:
    known = LocalRegressor().get_params()
    refuse_unknown("smooth", params.keys() - known, _OTHER_NAMES, [*known, "level", "missing"])
    return LocalRegressor(**params)


def smooth(
    x: Any,
    y: Any,
    by: Any = None,
    data: Any = None,
    *,
    sample_weight: ArrayLike | str | None = None,
    level: float = 0.95,
    missing: Any = (),
    **params: Any,
) -> Smooth:
    """Smooth y against x, with a confidence band.

    Parameters
    ----------
    x : array-like of shape (n,) or (n, n_features), or column names
        Numbers or dates, in any order.
    y : array-like of shape (n,), or a column name
        A row with y missing is left out of the fit, and filled in. Rows that lack some predictors
        are left out too, unless they are over 10% of the rows.
    by : array-like of shape (n,), or a column name, optional
        Rows with one label get a curve of their own.
    data : pandas, polars or Arrow table, optional
        Where columns are looked up by name.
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

    Examples
    --------
    >>> from nearfit import smooth
    >>> smooth([0, 1, 2, 3, 4], [1, 3, float("nan"), 7, 9]).fitted.round(9)
    array([1., 3., 5., 7., 9.])
    """
    check_level(level)
    estimator = _estimator(params)
    given = (x, y, by, sample_weight)
    if data is not None:
        data = as_dataframe(data)
        data = with_levels(data, index_levels(data))
        x, y, by, sample_weight = (_from_table(data, value) for value in given)
    elif any(isinstance(value, str) for value in given):
        raise ValueError('Column names need their table, as in smooth("x", "y", data=table).')
    x, table = as_pandas(x), as_table(x)
    missing, may_guess = split_missing(listed_missing(missing))
    frame = as_frame(table, parser=Parser(missing))
    target = as_floats(y, "y", Parser(missing))
    n = len(frame)
    if target.shape != (n,):
        raise ValueError(f"y must be a vector of {n} values; got shape {target.shape}.")
    for name, values in ("x", frame.data), ("y", target):
        require_finite(values, name, gaps=True)
    frame.require_predictor()
    frame = frame.with_columns([with_packed_dates(column) for column in frame.columns])
    weights = np.ones(n) if sample_weight is None else as_floats(sample_weight, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must be a vector of {n} values.")
    names = [
        str(getattr(value, "name", None) or default) for value, default in ((y, "y"), (by, "by"))
    ]
    parts = None if by is None else _labels(aligned_with_rows(by, x, y, "by"), n)
    rows = Dataset(names[0], target, frame, weights, np.arange(n), parts and names[1], parts)
    rows = with_spellings_merged(without_codes(rows) if may_guess else rows)
    indexed = [value.index for value in (y, x) if isinstance(value, pd.Series | pd.DataFrame)]
    result = smooth_rows(rows, estimator, level)
    return replace(result, x=table, y=y, index=indexed[0] if indexed else result.index)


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
    fitted, lower, upper = _band(groups, rows.inputs, rows.parts, level)
    index = pd.RangeIndex(usable.size)
    return Smooth(fitted, lower, upper, level, rows.inputs, rows.y, rows, groups, index)
