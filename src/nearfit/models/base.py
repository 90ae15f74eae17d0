"""What every estimator shares: it validates, encodes, and runs its stages for each target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from numbers import Integral
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from nearfit._runtime.progress import Report, part_of, progress, silent
from nearfit._runtime.threads import threads, threads_for
from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.bounds import Bounds, natural_bounds
from nearfit.models.fit import Fit, Model, Stages, Tuned, solve_target
from nearfit.models.parameters import Constraints, Interval, check_parameters
from nearfit.table.arguments import (
    aligned_with_rows,
    check_groups,
    check_targets,
    check_weights,
    require_finite,
)
from nearfit.table.encoding import Encoded, Encoder
from nearfit.table.evidence import merge_all_spellings
from nearfit.table.frame import Frame, as_frame
from nearfit.table.learning import Coding, learn_encoder

_BRIEF = 1000  # Cells of X whose products are too small for BLAS to share out.


Value = TypeVar("Value")


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator, Generic[Model]):
    """The base of nearfit's estimators. Fitted attributes are views of `fits_`.

    A subclass names its `_stages`, and turns its parameters into their `_options`.
    """

    _stages: ClassVar[Stages]
    _parameter_constraints: ClassVar[Constraints] = {
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
        ],
        "verbose": ["verbose"],
    }
    n_jobs: int | None
    verbose: bool | int
    fits_: list[Fit[Model]]
    y_is_vector_: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self._coding().is_kernel
        tags.input_tags.sparse = True
        return tags

    def _coding(self) -> Coding:
        return Coding()

    def _bounds(self) -> str | None:
        """Say what keeps to y's natural bounds: "intervals", "predictions" too, or None."""
        return "intervals"

    def _check_width(self, features: int) -> None:
        """Refuse more features than the method's limit."""

    def _options(self, encoder: Encoder) -> Any:
        return None

    def _as_member(self, options: Any) -> Any:
        """Return the options for one of several fits that the caller blends."""
        return options

    def _solve(self, tuned: Tuned, target: int, report: Report) -> Fit[Model]:
        return solve_target(tuned, report)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model, choosing from the data every parameter that is None.

        Parameters
        ----------
        X : array, or pandas, polars or Arrow table, of shape (n_samples, n_features)
            Numbers in any units, booleans, text, categoricals, dates, durations and gaps.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Each target gets a fit, and parameters, of its own, on the rows where it is not NaN.
            Durations count as days.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight zero is absent. Other weights are precisions in `LocalRegressor`
            and repeat counts in the support vector estimators.
        groups : array-like of shape (n_samples,), optional
            Rows with one label are left out together, in every choice and every interval.
            These then describe a new group. A Series is aligned with X by its index.

        Returns
        -------
        self
        """
        check_parameters(self)
        with progress(type(self).__name__, self.verbose) as report:
            return self._fit(X, y, sample_weight, groups, report)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, report: Report) -> Self:
        frame = as_frame(X)
        targets = check_targets(y, len(frame))
        weights = check_weights(sample_weight, len(frame))
        # A row without any predictor is absent, so it cannot make a second group.
        present = weights if groups is None else weights * ~np.isnan(frame.data).all(axis=1)
        groups = aligned_with_rows(groups, X, y, "groups")
        # Whoever made a Frame has settled its labels.
        has_new_labels = "category" in frame.kinds and not isinstance(X, Frame)
        if has_new_labels:
            frame.require_predictor()
        columns = np.ascontiguousarray(targets.reshape(len(targets), -1).T)
        fits = []
        with threads_for(frame.data.size, self.n_jobs):
            for target, column in enumerate(columns):
                is_read = ~np.isnan(column)
                if not (own := weights * is_read).any():
                    raise ValueError(f"No usable row is left: y has no value in column {target}.")
                column[~is_read] = column[is_read][0]
                blocks = check_groups(groups, present * is_read)
                labelled = frame
                if has_new_labels:
                    merged, _ = merge_all_spellings(frame.columns, column, own > 0)
                    labelled = frame.with_columns(merged)
                part = part_of(report, target / len(columns), 1 / len(columns))
                tuned = tune_target(self, labelled, column, own, blocks, part_of(part, 0, 0.7))
                fits.append(self._solve(tuned, target, part_of(part, 0.7, 0.3)))
        return self._adopt(fits, targets.ndim == 1)

    def _adopt(self, fits: list[Fit[Model]], y_is_vector: bool) -> Self:
        # All at once, so that a fit that fails or is interrupted leaves the last one whole.
        self.fits_ = fits
        self.y_is_vector_ = y_is_vector
        self.n_features_in_ = len(fits[0].encoder.columns)
        self.__dict__.pop("feature_names_in_", None)
        if fits[0].encoder.named:
            self.feature_names_in_ = np.array(fits[0].encoder.names, dtype=object)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "fits_" in vars(self)

    @property
    def _fits(self) -> list[Fit[Model]]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.fits_

    @property
    def encoded_names_(self) -> list[str]:
        return self._fits[0].encoder.feature_names

    def _each(self, read: Callable[[Fit[Model]], Value]) -> Value | list[Value]:
        values = [read(fit) for fit in self._fits]
        return values[0] if self.y_is_vector_ else values

    def _evaluate(
        self, X: Any, compute: Callable[[Fit[Model], Encoded], Value], plain: bool = False
    ) -> list[Value]:
        frame = self._fits[0].encoder.read(X, type(self).__name__)
        if self._coding().is_kernel:
            require_finite(frame.data, "X", frame.names)
        with threads(self.n_jobs, brief=plain and frame.data.size <= _BRIEF):
            return [compute(fit, fit.encoder.encode(frame)) for fit in self.fits_]

    def _stack(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return arrays[0] if self.y_is_vector_ else np.stack(arrays, axis=1)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict y.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            Named columns are matched by name. A row gets NaN only if it has no predictor at all.
        return_std : bool, default=False
            Also return the standard error of each fitted value.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        std : ndarray of the same shape, only with `return_std`
        """
        if not return_std:
            return self._stack(self._evaluate(X, Fit.predict, plain=True))
        distributions = self._evaluate(X, Fit.distribution)
        return self._stack([d.value for d in distributions]), self._stack(
            [d.std for d in distributions]
        )

    def predict_distribution(self, X: Any) -> Any:
        """Return the predictive distribution, to ask several things of it at the cost of one.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)

        Returns
        -------
        Distribution, or a list with one for each target
            It has `value`, `std`, `interval(level, kind)`, `quantile(share)` and `p_values(y)`.
        """
        distributions = self._evaluate(X, Fit.distribution)
        return distributions[0] if self.y_is_vector_ else distributions

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "prediction") -> Floats:
        """Return intervals for new readings, or for the curve itself.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
        level : float, default=0.95
            The share of cases that the intervals should cover.
        kind : {"prediction", "confidence"}, default="prediction"
            Whether to cover a new reading or the noise-free curve.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper ends.
        """
        return self._stack([d.interval(level, kind) for d in self._evaluate(X, Fit.distribution)])

    def predict_quantile(self, X: Any, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """Return quantiles of a new reading.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
        quantiles : float or array-like of shape (n_quantiles,), default=(0.05, 0.5, 0.95)
            Each between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
            One float gives no last axis.
        """
        return self._stack([d.quantiles(quantiles) for d in self._evaluate(X, Fit.distribution)])

    def p_values(self, X: Any, y: ArrayLike) -> Floats:
        """Say how surprising each new reading is.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)

        Returns
        -------
        ndarray of y's shape
            Two-sided p-values: uniform on healthy readings, and small at likely faults.
        """
        distributions = self._evaluate(X, Fit.distribution)
        readings = check_targets(y, len(distributions[0].value))
        columns = readings[None] if readings.ndim == 1 else readings.T
        if len(columns) != len(distributions):
            raise ValueError(
                f"y has {len(columns)} targets but the model has {len(distributions)}."
            )
        return self._stack([d.p_values(c) for d, c in zip(distributions, columns, strict=True)])


def fitted_copy(
    estimator: Regressor[Any], X: Frame, y: Floats, weights: Floats, groups: Any, report: Report
) -> Any:
    """Fit a copy of a checked estimator, as one part of a larger job."""
    return deepcopy(estimator)._fit(X, y, weights, groups, report)


def check_width(estimator: Regressor[Any], features: int) -> None:
    """Refuse more features than the estimator's limit, before any work is done."""
    estimator._check_width(features)


def tune_target(
    estimator: Regressor[Any],
    frame: Frame,
    y: Floats,
    weights: Floats,
    groups: Ints | None,
    report: Report = silent,
    is_member: bool = False,
) -> Tuned:
    """Encode the columns for one target, and run the estimator's first stage."""
    encoder, given = learn_encoder(frame, y, weights, groups, estimator._coding())
    check_width(estimator, encoder.owners.size)
    stages = estimator._stages
    options = estimator._options(encoder)
    options = estimator._as_member(options) if is_member else options
    prepared = stages.prepare(given, options)
    heeded = estimator._bounds()
    bounds = Bounds() if heeded is None else natural_bounds(given, heeded == "predictions")
    return Tuned(stages, encoder, prepared, stages.tune(prepared.rows, options, report), bounds)


def with_fits(estimator: Regressor[Any], fits: list[Fit[Any]], y_is_vector: bool = True) -> Any:
    """Return a copy of the estimator that holds fits made elsewhere, as on a cluster."""
    return copy(estimator)._adopt(fits, y_is_vector)
