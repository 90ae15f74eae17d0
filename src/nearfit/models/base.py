"""What every estimator shares: one road for tables, one fit a target, and its distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Annotated, Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.exceptions import NotFittedError

from nearfit._runtime.progress import Report, part_of, progress
from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats
from nearfit._stats.curves import Curve
from nearfit._stats.rows import Training
from nearfit.calibration.bounds import natural_bounds
from nearfit.calibration.distribution import Distribution
from nearfit.models.parameters import Constraints, Interval, check_parameters
from nearfit.table.arguments import (
    aligned_with_rows,
    check_groups,
    check_targets,
    check_weights,
    require_finite,
)
from nearfit.table.encoding import Coding, Encoded, Encoder, learn_encoder
from nearfit.table.evidence import merge_all_spellings
from nearfit.table.frame import Frame, as_frame
from nearfit.table.imputation import Imputed, impute, pick_donors

_BRIEF = 1000  # Cells of X.


class TargetModel(Protocol):
    """The fit to one target, on features."""

    @property
    def X(self) -> Floats: ...

    def predict(self, X: Floats) -> Floats: ...

    def calibrate(self) -> object: ...

    def distribution(self, X: Floats) -> Distribution: ...


Model = TypeVar("Model", bound=TargetModel)
Value = TypeVar("Value")


@dataclass
class Fit(State, Generic[Model]):
    """One target's model, with the encoder that feeds it."""

    encoder: Encoder
    model: Model
    donors: Annotated[Floats, "donors features"] | None = None  # By default, from the model's rows.
    floor: float = -math.inf  # The target's natural bounds, which intervals keep to,
    ceiling: float = math.inf
    clips: bool = False  # and with this, predictions too.
    widening: Curve | None = None  # A factor on the intervals, by their remoteness.

    def is_consistent(self) -> bool:
        return bool(
            getattr(self.model, "n_features", self.encoder.order.size) == self.encoder.order.size
        )

    def _clipped(self, values: Floats) -> Floats:
        return np.clip(values, self.floor, self.ceiling) if self.clips else values

    @derived
    def _donors(self) -> Floats:
        return pick_donors(self.model.X) if self.donors is None else self.donors

    def complete(self, encoded: Encoded) -> Imputed:
        return impute(encoded, encoded.X if encoded.unknown is None else self._donors)

    def at(self, encoded: Encoded, compute: Callable[[Model, Floats], Floats]) -> Floats:
        """Return compute(model, features), with gaps at their likeliest values."""
        rows = self.complete(encoded)
        values = compute(self.model, rows.X[: rows.size])
        if rows.blank.size:
            values[rows.blank] = np.nan if values.dtype.kind == "f" else -1
        return values

    def predict(self, encoded: Encoded) -> Floats:
        if encoded.unknown is encoded.blank is None:
            return self._clipped(self.model.predict(encoded.X))
        rows = self.complete(encoded)
        return rows.combine(self._clipped(self.model.predict(rows.X)))[0]

    def distribution(self, encoded: Encoded) -> Distribution:
        rows = self.complete(encoded)
        found = self.model.distribution(rows.X[: rows.size])
        return self.finish(
            rows, found, self.model.predict(rows.X[rows.size :]) if rows.rows.size else np.empty(0)
        )

    def finish(self, rows: Imputed, found: Distribution, draws: Floats) -> Distribution:
        """Allow for the bounds, and for gaps, given the model's values at their draws."""
        if self.widening is not None:
            factors = self.widening(found.remoteness[:, None])
            found = replace(found, std=found.std * factors, scale=found.scale * factors)
        value, sd = rows.combine(self._clipped(np.concatenate([found.value, draws])))
        return replace(
            found.widened(value, sd),
            floor=max(self.floor, found.floor),
            ceiling=min(self.ceiling, found.ceiling),
        )


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator, Generic[Model]):
    """The base of nearfit's estimators. Fitted attributes are views of `fits_`."""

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
        tags.input_tags.allow_nan = self._coding().gaps
        tags.input_tags.sparse = True
        return tags

    def _coding(self) -> Coding:
        return Coding()

    def _bounds(self) -> str | None:
        """Say what keeps to y's natural bounds: "intervals", "predictions" too, or None."""
        return "intervals"

    def _check_width(self, features: int) -> None:
        """Refuse more features than the method's limit."""

    def _fit_target(self, data: Training, encoder: Encoder, target: int, report: Report) -> Model:
        raise NotImplementedError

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
            Each target gets a fit, and parameters, of its own. Durations count as days.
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
        frame = as_frame(X)
        targets = check_targets(y, len(frame))
        weights = check_weights(sample_weight, len(frame))
        blocks = check_groups(aligned_with_rows(groups, X, y, "groups"), weights)
        # Whoever made a Frame has settled its labels.
        has_new_labels = "category" in frame.kinds and not isinstance(X, Frame)
        if has_new_labels:
            frame.require_predictor()
        columns = np.ascontiguousarray(targets.reshape(len(targets), -1).T)
        fits = []
        with threads(self.n_jobs), progress(type(self).__name__, self.verbose) as report:
            for target, column in enumerate(columns):
                own = frame
                if has_new_labels:
                    own = frame.with_columns(
                        merge_all_spellings(frame.columns, column, weights > 0)[0]
                    )
                encoder, data = learn_encoder(own, column, weights, blocks, self._coding())
                self._check_width(encoder.owners.size)
                part = part_of(report, target / len(columns), 1 / len(columns))
                fits.append(
                    self.bounded(Fit(encoder, self._fit_target(data, encoder, target, part)), data)
                )
        return self._adopt(fits, targets.ndim == 1)

    def bounded(self, fit: Fit[Model], data: Training) -> Fit[Model]:
        """Internal: return the fit with those natural bounds of y that it is to heed."""
        if self._bounds() is None:
            return fit
        data = data if data.weights.all() else data.take(data.weights > 0)
        floor, ceiling = natural_bounds(data.X, data.y)
        return replace(fit, floor=floor, ceiling=ceiling, clips=self._bounds() == "predictions")

    def _adopt(self, fits: list[Fit[Model]], y_is_vector: bool) -> Self:
        # All at once, so that a fit that fails or is interrupted leaves the last one whole.
        self.fits_ = fits
        self.y_is_vector_ = y_is_vector
        self.n_features_in_ = len(fits[0].encoder.columns)
        self.__dict__.pop("feature_names_in_", None)
        if fits[0].encoder.named:
            self.feature_names_in_ = np.array(fits[0].encoder.names, dtype=object)
        return self

    def with_fits(self, fits: list[Fit[Model]], y_is_vector: bool = True) -> Self:
        """Internal: return a copy that holds fits made elsewhere, as on a cluster."""
        return clone(self)._adopt(fits, y_is_vector)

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
        if not self._coding().gaps:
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
        found = self._evaluate(X, Fit.distribution)
        return self._stack([d.value for d in found]), self._stack([d.std for d in found])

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
        found = self._evaluate(X, Fit.distribution)
        return found[0] if self.y_is_vector_ else found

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
        found = self._evaluate(X, Fit.distribution)
        readings = check_targets(y, len(found[0].value))
        columns = readings[None] if readings.ndim == 1 else readings.T
        if len(columns) != len(found):
            raise ValueError(f"y has {len(columns)} targets but the model has {len(found)}.")
        return self._stack([d.p_values(c) for d, c in zip(found, columns, strict=True)])
