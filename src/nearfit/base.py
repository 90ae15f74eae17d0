"""What every estimator shares: validation, one model a target, intervals and p-values."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils._param_validation import Interval

from nearfit._progress import Report, part_of, progress, silent
from nearfit._rows import assign_folds
from nearfit._threads import threads
from nearfit._typing import Floats
from nearfit._validation import check_features, check_level, check_targets, check_weights
from nearfit.uncertainty.forecast import Forecast

_BRIEF = 1000  # Cells of X.
_FOLDS, _ROWS_PER_SCALE, _MOST_ROWS_REFITTED = 10, 25, 2000


class TargetModel(Protocol):
    """The fit to one target."""

    def predict(self, X: Floats) -> Floats: ...

    def calibrate(self) -> object: ...

    def forecast(self, X: Floats) -> Forecast: ...


Model = TypeVar("Model", bound=TargetModel)


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator, Generic[Model]):
    """The base of nearfit's estimators. Fitted attributes are views of `_models`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
        ],
        "verbose": ["verbose"],
    }
    n_jobs: int | None
    verbose: bool | int
    _models: list[Model]
    _flat: bool  # y had shape (n,)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as they are, as scikit-learn requires."""
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def _fit_target(
        self, X: Floats, y: Floats, weights: Floats, target: int, report: Report
    ) -> Model:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, choosing from the data every parameter that is None.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, in any units. Dates and durations count as days.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Each target gets a fit, and parameters, of its own.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight zero is absent. Other weights are precisions in `LocalRegressor`
            and repeat counts in the support vector estimators.

        Returns
        -------
        self
        """
        self._validate_params()
        before = dict(vars(self))
        try:
            features = check_features(self, X, reset=True)
            targets = check_targets(y, len(features))
            weights = check_weights(sample_weight, len(features))
            columns = np.ascontiguousarray(targets.reshape(len(targets), -1).T)
            models: list[Model] = []
            with threads(self.n_jobs), progress(type(self).__name__, self.verbose) as report:
                for target, column in enumerate(columns):
                    part = part_of(report, target / len(columns), 1 / len(columns))
                    models.append(self._fit_target(features, column, weights, target, part))
        except BaseException:  # A fit that fails or is interrupted leaves the last one whole.
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
        self._models, self._flat = models, targets.ndim == 1
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_models" in vars(self)

    @property
    def _fitted(self) -> list[Model]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._models

    def _each(self, read: Callable[[Model], Any]) -> Any:
        values = [read(model) for model in self._fitted]
        return values[0] if self._flat else values

    def _evaluate(
        self, X: ArrayLike, compute: Callable[[Model, Floats], Any], plain: bool = False
    ) -> list[Any]:
        models = self._fitted
        features = check_features(self, X, reset=False)
        with threads(self.n_jobs, brief=plain and features.size <= _BRIEF):
            return [compute(model, features) for model in models]

    def _forecasts(self, X: ArrayLike) -> list[Forecast]:
        return self._evaluate(X, lambda model, table: self._calibrated(model).forecast(table))

    def _learned_scales(self) -> bool:
        """Say whether the models have length scales that were fitted to their own rows."""
        return False

    def _calibrated(self, model: Any) -> Any:
        # With few rows for each learned scale, errors at those scales are not out of sample.
        # Then the whole fit, search and all, is repeated without each fold.
        if self._learned_scales() and model.calibration is None:
            X, y, weights = model.X, model.y, model.weights
            if _FOLDS <= y.size < min(_ROWS_PER_SCALE * (X.shape[1] + 2), _MOST_ROWS_REFITTED):
                folds, errors = assign_folds(y.size, _FOLDS), np.empty(y.size)
                for held in (folds == fold for fold in range(_FOLDS)):
                    refit = clone(self)._fit_target(X[~held], y[~held], weights[~held], 0, silent)
                    errors[held] = y[held] - refit.predict(X[held])
                model.calibrate(errors)
        model.calibrate()
        return model

    def _stack(self, arrays: Sequence[Any]) -> Any:
        return arrays[0] if self._flat else np.stack(arrays, axis=1)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict y.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        return_std : bool, default=False
            Also return the standard error of each fitted value.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        std : ndarray of the same shape, only with `return_std`
        """
        if not return_std:
            return self._stack(
                self._evaluate(X, lambda model, table: model.predict(table), plain=True)
            )
        forecasts = self._forecasts(X)
        return self._stack([f.value for f in forecasts]), self._stack([f.std for f in forecasts])

    def predict_interval(
        self, X: ArrayLike, level: float = 0.95, kind: str = "prediction"
    ) -> Floats:
        """Return intervals for new readings, or for the curve itself.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        level : float, default=0.95
            The share of cases that the intervals should cover.
        kind : {"prediction", "confidence"}, default="prediction"
            Whether to cover a new reading or the noise-free curve.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper ends.
        """
        check_level(level)
        if kind not in ("prediction", "confidence"):
            raise ValueError(f"kind must be 'prediction' or 'confidence'; got {kind!r}.")
        return self._stack([f.interval(level, kind) for f in self._forecasts(X)])

    def p_values(self, X: ArrayLike, y: ArrayLike) -> Floats:
        """Say how surprising each new reading is.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)

        Returns
        -------
        ndarray of y's shape
            Two-sided p-values: uniform on healthy readings, and small at likely faults.
        """
        forecasts = self._forecasts(X)
        readings = check_targets(y, len(forecasts[0].value))
        columns = readings[None] if readings.ndim == 1 else readings.T
        if len(columns) != len(forecasts):
            raise ValueError(f"y has {len(columns)} targets but the model has {len(forecasts)}.")
        return self._stack([f.p_values(c) for f, c in zip(forecasts, columns, strict=True)])
