"""A drop-in for statsmodels' STL (Cleveland, Cleveland, McRae and Terpenning 1990)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_mean
from nearfit.local.robust import bisquare_weights, rounding_level
from nearfit.seasonal.loess import Loess
from nearfit.table.arguments import as_floats, require_finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PERIODS = {"Q": 4, "M": 12, "W": 52, "D": 7, "B": 5, "h": 24}  # By pandas' name of a frequency.


@dataclass(frozen=True, eq=False)
class STLResult:
    """The parts of a series; pandas objects if it was one.

    Attributes
    ----------
    observed, seasonal, trend, resid, weights : array-like of shape (n,)
        Where the series is NaN, so is `resid`, and the weight is 0.
    """

    observed: Any
    seasonal: Any
    trend: Any
    resid: Any
    weights: Any

    @property
    def nobs(self) -> int:
        return len(self.observed)

    def plot(
        self,
        observed: bool = True,
        seasonal: bool = True,
        trend: bool = True,
        resid: bool = True,
        weights: bool = False,
    ) -> Figure:
        """Draw the chosen parts, one above another."""
        from nearfit.report.seasons import plot_parts

        chosen = {"observed": observed, "trend": trend, "seasonal": seasonal}
        chosen |= {"resid": resid, "weights": weights}
        return plot_parts({name: getattr(self, name) for name in chosen if chosen[name]})


class STL:
    """Seasonal-trend decomposition by loess, exactly as statsmodels does, in linear time.

    New code should use `decompose`, which finds the periods and windows, and gives a band.

    Parameters
    ----------
    endog : array-like of shape (n,)
        Evenly spaced readings. Unlike statsmodels, it may have NaN.
    period : int, optional
        In rows. By default it is read from the frequency of a pandas index.
    seasonal : int, default=7
        The cycles in each window of the seasonal smoother; odd.
    trend : int, optional
        The rows in each window of the trend; odd. By default 1.5 period / (1 - 1.5 / seasonal).
    low_pass : int, optional
        The same, for the low-pass filter. By default the first odd number over `period`.
    seasonal_deg, trend_deg, low_pass_deg : {0, 1}, default=1
        The degree of each smoother.
    robust : bool, default=False
        Take weight from outliers.
    seasonal_jump, trend_jump, low_pass_jump : int, default=1
        Fit every so many rows, and interpolate between them. Speed never calls for it here.

    Examples
    --------
    >>> from nearfit import STL
    >>> STL([0, 3, 2, 5, 4, float("nan"), 6, 9], period=2).fit().trend.round(1)
    array([1., 2., 3., 4., 5., 6., 7., 8.])
    """

    def __init__(
        self,
        endog: Any,
        period: int | None = None,
        seasonal: int = 7,
        trend: int | None = None,
        low_pass: int | None = None,
        seasonal_deg: int = 1,
        trend_deg: int = 1,
        low_pass_deg: int = 1,
        robust: bool = False,
        seasonal_jump: int = 1,
        trend_jump: int = 1,
        low_pass_jump: int = 1,
    ) -> None:
        self._endog = endog
        self._y = np.atleast_1d(as_floats(endog, "endog").squeeze())
        if self._y.ndim > 1:
            raise ValueError(f"endog must be one series; got shape {self._y.shape}.")
        require_finite(self._y, "endog", gaps=True)
        self.period = _whole("period", _period_of(endog) if period is None else period, 2)
        if (count := np.count_nonzero(~np.isnan(self._y))) <= self.period:
            raise ValueError(
                f"A period of {self.period} rows needs more readings than that; got {count}."
            )
        seasonal = _whole("seasonal", seasonal, 3, odd=True)
        trend = math.ceil(1.5 * self.period / (1 - 1.5 / seasonal)) | 1 if trend is None else trend
        low_pass = (self.period + 1) | 1 if low_pass is None else low_pass
        self.config: dict[str, Any] = {"period": self.period}
        for name, size, degree, jump in (
            ("seasonal", seasonal, seasonal_deg, seasonal_jump),
            ("trend", trend, trend_deg, trend_jump),
            ("low_pass", low_pass, low_pass_deg, low_pass_jump),
        ):
            if degree not in (0, 1):
                raise ValueError(f"{name}_deg must be 0 or 1; got {degree!r}.")
            least = 3 if name == "seasonal" else self.period + 1
            self.config[name] = _whole(name, size, least, odd=True)
            self.config[f"{name}_deg"] = int(degree)
            self.config[f"{name}_jump"] = _whole(f"{name}_jump", jump, 1)
        self.config["robust"] = bool(robust)

    def fit(self, inner_iter: int | None = None, outer_iter: int | None = None) -> STLResult:
        """Decompose the series.

        Parameters
        ----------
        inner_iter : int, optional
            Passes that update the season and the trend: 5, or 2 if `robust`.
        outer_iter : int, optional
            Passes that update the robustness weights: 0, or 15 if `robust`.

        Returns
        -------
        STLResult
        """
        inner, outer = (2, 15) if self.config["robust"] else (5, 0)
        inner = _whole("inner_iter", inner if inner_iter is None else inner_iter, 1)
        outer = _whole("outer_iter", outer if outer_iter is None else outer_iter, 0)
        with threads(None, brief=True):
            seasonal, trend, weights = self._decomposed(inner, outer)
        parts = {"season": seasonal, "trend": trend, "resid": self._y - seasonal - trend}
        parts["robust_weight"] = weights
        if not isinstance(self._endog, pd.Series | pd.DataFrame):
            return STLResult(self._y, *parts.values())
        index = self._endog.index
        return STLResult(self._endog, *(pd.Series(v, index, name=k) for k, v in parts.items()))

    def _decomposed(self, inner: int, outer: int) -> tuple[Floats, Floats, Floats]:
        def loess(name: str, is_read: Any, count: int = 1, reach: int = 0) -> Loess:
            size, degree, jump = (self.config[name + end] for end in ("", "_deg", "_jump"))
            return Loess(is_read, count, size, degree, jump, reach)

        period = self.period
        is_read = ~np.isnan(self._y)
        center = self._y[is_read].mean()
        y = self._y - center
        subseries = loess("seasonal", is_read, period, 1)
        low_pass = loess("low_pass", np.ones(y.size, bool))
        trend_smoother = loess("trend", is_read)
        weights = 1.0 * is_read
        trend = seasonal = np.zeros(y.size)
        for robustness_pass in range(outer + 1):
            if robustness_pass:
                residuals = (y - seasonal - trend)[is_read]
                weights[is_read] = bisquare_weights(residuals, rounding_level(y[is_read]))
                subseries.weigh(weights)
                trend_smoother.weigh(weights)
            for _ in range(inner):
                cycles = subseries.fit(y - trend)
                means = moving_mean(moving_mean(moving_mean(cycles, period), period), 3)
                seasonal = cycles[period:-period] - low_pass.fit(means)
                trend = trend_smoother.fit(y - seasonal)
        return seasonal, trend + center, weights


def _whole(name: str, value: Any, least: int, odd: bool = False) -> int:
    if not isinstance(value, Integral) or value < least or (odd and value % 2 == 0):
        kind = "an odd integer" if odd else "an integer"
        raise ValueError(f"{name} must be {kind} of at least {least}; got {value!r}.")
    return int(value)


def _period_of(endog: Any) -> int:
    index = getattr(endog, "index", None)
    frequency = getattr(index, "freqstr", None) or getattr(index, "inferred_freq", None) or ""
    name = frequency.lstrip("0123456789").split("-")[0].removesuffix("E").removesuffix("S")
    if name not in _PERIODS:
        raise ValueError(
            "Give `period`, in rows: the index has no quarterly, monthly, weekly, daily or hourly "
            "frequency. Or call nearfit.decompose, which finds it."
        )
    return _PERIODS[name]
