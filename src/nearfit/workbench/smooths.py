"""What `smooth` returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nearfit._runtime.messages import counted, listing
from nearfit._runtime.state import cached_on
from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.distribution import Distribution
from nearfit.table.dataset import Dataset
from nearfit.table.frame import as_pandas
from nearfit.table.labels import split_label
from nearfit.table.thresholds import MAX_LISTED
from nearfit.workbench.arrays import crossed_labels, label_table
from nearfit.workbench.decomposing import season_notes
from nearfit.workbench.holdout import collect
from nearfit.workbench.parts import GroupModel, notes_on_new_groups, split
from nearfit.workbench.stream import Stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CENTILES = 3, 25, 50, 75, 97
_BAND = ["fitted", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False)
class Smooth:
    """A smoothed scatter plot, in input order.

    Attributes
    ----------
    fitted, lower, upper : ndarray of shape (n,)
        The curve and its confidence band; NaN where x is missing, or the group has no reading.
    model : LocalRegressor
        The fitted estimator, for slopes and prediction intervals. With `by`, a dict of them,
        whose keys are the labels as text, in tuples if `by` has several columns.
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
        count = len(self.rows.by)
        keys = (tuple(split_label(g.label, count)) if count > 1 else g.label for g in self.groups)
        return {key: group.estimator for key, group in zip(keys, self.groups, strict=True)}

    @property
    def notes(self) -> list[str]:
        return self.rows.notes + cached_on(self, "season", lambda: season_notes(self.rows))

    def to_frame(self) -> pd.DataFrame:
        """Return fitted, lower and upper at the rows, under their index."""
        return pd.DataFrame(
            np.column_stack([self.fitted, self.lower, self.upper]), self.index, _BAND
        )

    def predict(self, x: Any, by: Any = None) -> pd.DataFrame:
        """Return fitted, lower and upper at new x.

        Parameters
        ----------
        x : array-like or table
            Shaped like the x that was smoothed. A table may hold the `by` columns too.
        by : array-like, label or tuple of labels, optional
            Each row's group. Without it, every group answers, under the first levels of the index.

        Returns
        -------
        pandas.DataFrame
        """
        return self._answer(x, by, _BAND, partial(band, level=self.level))

    def centiles(
        self, x: Any = None, centiles: ArrayLike = CENTILES, by: Any = None
    ) -> pd.DataFrame:
        """Return the values that these percentages of new readings lie below. They never cross.

        Parameters
        ----------
        x : array-like or table, optional
            As in `predict`; by default the rows that were smoothed.
        centiles : array-like, default=(3, 25, 50, 75, 97)
            In percent.
        by : array-like or label, optional
            As in `predict`.

        Returns
        -------
        pandas.DataFrame
            With columns such as "p3" and "p50".
        """
        percents = check_centiles(centiles)
        names = [f"p{percent:g}" for percent in percents]

        def quantiles(groups: list[GroupModel], rows: Dataset) -> Floats:
            return collect(
                groups, rows, lambda d, _: d.quantiles(percents / 100), len(names), Stream()
            )

        if x is None:
            return pd.DataFrame(quantiles(self.groups, self.rows), self.index, names)
        return self._answer(x, by, names, quantiles)

    def _answer(
        self,
        x: Any,
        by: Any,
        names: list[str],
        compute: Callable[[list[GroupModel], Dataset], Floats],
    ) -> pd.DataFrame:
        x = as_pandas([x] if np.ndim(x) == 0 else x)
        data = self.rows
        if by is None and data.by and isinstance(x, pd.DataFrame) and {*data.by} <= {*x.columns}:
            by = x[data.by]
        if data.by and by is None:
            each = {key: self._answer(x, key, names, compute) for key in self.model}
            return pd.concat(each, names=data.by)
        frame = self.groups[0].estimator.fits_[0].encoder.read(x, "the smooth")
        pairs = zip(frame.columns, data.inputs.display_names, strict=True)
        frame = frame.with_columns(
            [column.without(data.codes.get(name, [])) for column, name in pairs]
        )
        n = len(frame)
        parts = None
        if data.by:
            is_one = isinstance(by, tuple) and len(by) == len(data.by) > 1 and not np.ndim(by[0])
            labels = label_table([by] * n if is_one else by, n)
            if labels.shape[1] != len(data.by):
                raise ValueError(f"by must give a label of each of {listing(data.by)}.")
            parts = crossed_labels(labels)
        rows = Dataset("", np.full(n, np.nan), frame, np.ones(n), np.arange(n), parts=parts)
        for note in notes_on_new_groups(self.groups, rows):
            warnings.warn(note, stacklevel=3)
        index = x.index if isinstance(x, pd.Series | pd.DataFrame) else pd.RangeIndex(n)
        return pd.DataFrame(compute(self.groups, rows), index, names)

    def plot(
        self,
        ax: Axes | None = None,
        color: Any = None,
        label: str | None = None,
        points: bool = True,
        centiles: Any = None,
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
        centiles : True or array-like, optional
            Draw these centiles of the readings, in percent, in place of the curve and its band.
            True is 3, 25, 50, 75 and 97.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from nearfit.report.smooths import plot_smooth

        return plot_smooth(self, ax, color, label, points, centiles)

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *self.notes])

    def summary(self) -> str:
        """Describe each curve in a few lines."""
        data = self.rows
        names = listing(data.inputs.names or ["x"])
        lines = [
            f"Smooth of {data.target!r} against {names}, on {counted(data.usable.sum(), 'row')}"
        ]
        if data.groups is not None:
            lines[0] += f" in {counted(np.unique(data.groups[data.usable]).size, 'group')}"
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
    if model.fits_[0].predictor.lead.regression.stiffness:
        facts[1] = f"{window}, thin-plate splines"
    facts += [model.monotone] if model.monotone else []
    facts.append(f"{model.df_:.1f} degrees of freedom")
    if model.n_features_in_ > 1:
        facts += _roles(model)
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


def _roles(model: Any) -> list[str]:
    # What each factor does to the curve, and which predictors do nothing.
    fit = model.fits_[0]
    average = fit.predictor
    shapes = fit.encoder.by_column(sum(m.weight * m.regression.scale for m in average.members)) != 0
    shifts = np.zeros(shapes.size, bool)
    if average.offsets is not None:
        shifts = fit.encoder.by_column(average.offsets.linear.slopes) != 0
    names = np.array([column.name for column in fit.encoder.columns], object)
    roles = {"a steady shift by": shifts & ~shapes, "no effect of": ~shifts & ~shapes}
    roles["a shape that varies with"] = shapes & [kind == "category" for kind in fit.encoder.kinds]
    return [f"{role} {listing(names[has].tolist())}" for role, has in roles.items() if has.any()]


def band(groups: list[GroupModel], rows: Dataset, level: float) -> Floats:
    """Return the curve and the ends of its confidence band, shape (n, 3)."""

    def compute(distribution: Distribution, _: Ints) -> Floats:
        return np.column_stack([distribution.value, distribution.interval(level, "confidence")])

    order = np.argsort(rows.inputs.data[:, 0])  # Every search along x is quicker in order.
    ends = np.empty((order.size, len(_BAND)))
    ends[order] = collect(groups, rows.take(order), compute, len(_BAND), Stream())
    return ends


def check_centiles(centiles: ArrayLike) -> Floats:
    """Return the percentages in order; True gives the usual ones."""
    percents = np.unique(np.asarray(CENTILES if centiles is True else centiles, float))
    if not (percents.size and percents[0] > 0 and 1 <= percents[-1] < 100):
        raise ValueError(f"Centiles are in percent, such as 3, 50 and 97; got {percents.tolist()}.")
    return percents
