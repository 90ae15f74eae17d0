"""What the four support vector estimators share."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from nearfit._runtime.progress import Report
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit.models.base import Regressor
from nearfit.models.fit import Fit, Stages, Tuned, solve_target
from nearfit.models.parameters import Constraints, Interval, Options, StrOptions
from nearfit.svr import stages
from nearfit.svr.expansion import Expansion
from nearfit.svr.kernels import KERNELS, LINEAR, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.solver import Limits
from nearfit.table.encoding import Encoder
from nearfit.table.learning import Coding

POSITIVE = Interval(Real, 0, None, closed="neither")
_HARD = 1e10  # What C=inf stands for.

_SHARED_PARAMETERS = """\
    gamma : float, array-like of shape (n_features,), {"scale", "auto"}, optional
        As in scikit-learn, or one value a feature. By default one is learned for each feature.
    kernel : {"rbf", "matern32", "matern52", "linear", "poly", "precomputed"}, default="rbf"
        Or a function that takes two sets of rows and returns their kernel matrix.
    tol : float, default=1e-3
        The optimality gap at which to stop. With C given it is in y's units, or in sd(y) if that
        is below 1; otherwise it is in sd(y).
    degree : int, default=3
    coef0 : float, default=0.0
        The polynomial kernel is (gamma x'z + coef0)^degree.
    cache_size : float
        Megabytes for kernel values.
    max_iter : int, default=-1
        The most solver steps; -1 sets a limit that grows with the rows. Reaching it warns.
    n_jobs : int, optional
        Threads to use; all cores by default. Results do not depend on it.
    verbose : bool, default=False
        Show progress on standard error."""
_SMO_PARAMETERS = """\
    shrinking : bool, default=True
        Set settled rows aside while solving; the answer is the same.
    warm_start : bool, default=False
        Start from the last fit's coefficients, row for row."""
_SHARED_ATTRIBUTES = """\
    C_, gamma_ : the values in use; with several targets, lists of them
    support_ : ndarray of shape (n_support,)
    support_vectors_ : ndarray of shape (n_support, n_features)
    dual_coef_ : ndarray of shape (n_targets, n_support)
    intercept_ : ndarray of shape (n_targets,)
    coef_ : ndarray of shape (n_targets, n_features), with the linear kernel
    encoded_names_ : list of str
        The features that text and missing values became; n_features counts these in a shape.
    n_iter_, n_support_, fit_status_, shape_fit_ : as in scikit-learn
    gap_ : float
        The optimality gap that is left, in y's units."""


class KernelRegressor(Regressor[Expansion]):
    """Subclasses name the loss and list their parameters."""

    _stages = Stages(stages.prepare, stages.tune, stages.solve, stages.calibrate_svr)
    _parameter_constraints: ClassVar[Constraints] = {
        **Regressor._parameter_constraints,
        "C": [None, Interval(Real, 0, math.inf, closed="right")],
        "gamma": [
            None,
            StrOptions({"scale", "auto"}),
            Interval(Real, 0, None, closed="left"),
            "array-like",
        ],
        "kernel": [StrOptions(set(KERNELS) - {"laplace", "anova"}), callable],
        "tol": [POSITIVE],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "cache_size": [POSITIVE],
        "max_iter": [Options(Integral, {-1}), Interval(Integral, 1, None, closed="left")],
    }
    C: float | None
    gamma: Any
    kernel: Any
    tol: float
    degree: int
    coef0: float
    cache_size: float
    max_iter: int
    shrinking = True
    warm_start = False
    _flattens_y = False  # As scikit-learn's estimators of the same name do with one column.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        parts = {"shared": _SHARED_PARAMETERS, "smo": _SMO_PARAMETERS, "fitted": _SHARED_ATTRIBUTES}
        for name, text in parts.items():
            cls.__doc__ = cls.__doc__ and cls.__doc__.replace(f"<{name}>", text.strip())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    @property
    def _kernel_name(self) -> str:
        return "precomputed" if callable(self.kernel) else str(self.kernel)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, report: Report) -> Self:
        if self._flattens_y and y is not None and np.asarray(y).shape[1:] == (1,):
            y = np.asarray(y)[:, 0]
        if not callable(self.kernel):
            return super()._fit(X, y, sample_weight, groups, report)
        super()._fit(self.kernel(X, X), y, sample_weight, groups, report)
        self._kernel_rows = deepcopy(X)
        return self

    def _evaluate(self, X: Any, compute: Callable[..., Any], plain: bool = False) -> list[Any]:
        if callable(self.kernel) and self._fits:
            X = self.kernel(X, self._kernel_rows)
        return super()._evaluate(X, compute, plain)

    def _loss(self) -> tuple[Loss, list[str]]:
        """Return the loss, and which of its parameters besides C are to be chosen."""
        raise NotImplementedError

    def _coding(self) -> Coding:
        is_matrix = self._kernel_name == "precomputed"
        # A constant feature is part of a polynomial kernel, and counts toward gamma="scale".
        prune = self.gamma is None and self.kernel != "poly"
        chooses = self.gamma is None or self.C is None or bool(self._loss()[1])
        return Coding(reorder=chooses, prune=prune, is_kernel=is_matrix)

    def _gamma(self, encoder: Encoder) -> Floats | str | None:
        if self.gamma is None or isinstance(self.gamma, str):
            return self.gamma
        gamma = np.array(self.gamma, dtype=float)
        p = len(encoder.columns)
        gamma = gamma[encoder.owners] if gamma.shape == (p,) else gamma
        if gamma.shape not in ((), encoder.owners.shape) or not np.all(
            np.isfinite(gamma) & (gamma >= 0)
        ):
            raise ValueError(f"gamma must be one number, or {p}, finite and not negative.")
        return gamma[encoder.order] if gamma.ndim else gamma

    def _check_width(self, features: int) -> None:
        if self._kernel_name != "precomputed" and features > stages.MAX_FEATURES:
            raise ValueError(
                f"X has {features:,} features, and the limit is {stages.MAX_FEATURES:,}. "
                "Reduce them first, or pass kernel='precomputed'."
            )

    def _options(self, encoder: Encoder) -> stages.Options:
        loss, free = self._loss()
        return stages.Options(
            Kernel(KERNELS.index(self._kernel_name), int(self.degree), float(self.coef0)),
            replace(loss, C=_HARD) if math.isinf(loss.C) else loss,
            free + ["C"] * (self.C is None),
            self._gamma(encoder),
            Limits(self.tol, None if self.max_iter < 0 else int(self.max_iter), self.shrinking),
            float(self.cache_size),
        )

    def _solve(self, tuned: Tuned, target: int, report: Report) -> Fit[Expansion]:
        last = getattr(self, "fits_", [])[target:]
        if not (self.warm_start and last):
            return solve_target(tuned, report)
        rows, origins, _ = tuned.prepared
        assert origins is not None
        z = _given_variables(last[0])
        given = np.flatnonzero(origins.row[: z.shape[1]] >= 0)
        start = np.stack([np.bincount(origins.row[given], side[given], len(rows)) for side in z])
        return solve_target(tuned, report, start=start)

    @property
    def _models(self) -> list[Expansion]:
        return [fit.predictor for fit in self._fits]

    @property
    def C_(self) -> float | list[float]:
        return self._each(lambda fit: fit.predictor.loss.C)

    @property
    def gamma_(self) -> float | list[float] | Floats | list[Floats]:
        if self.gamma is not None and np.ndim(self.gamma) == 0:
            return self._each(lambda fit: float(fit.predictor.scale[0] ** 2))
        if self._kernel_name == "precomputed":
            return self._each(lambda fit: fit.predictor.scale**2)
        return self._each(lambda fit: fit.encoder.restored(fit.predictor.scale**2))

    @property
    def support_(self) -> Ints:
        def is_used(fit: Fit[Expansion]) -> Bools:
            z = _given_variables(fit)  # A learned tube rests on rows whose a and a* cancel, too.
            return (np.abs(z) if fit.predictor.loss.tube_scale else z).sum(axis=0) != 0

        return np.flatnonzero(np.any([is_used(fit) for fit in self._fits], axis=0))

    @property
    def n_support_(self) -> Ints:
        return np.array([self.support_.size])

    @property
    def support_vectors_(self) -> Floats:
        fit = self._fits[0]
        if fit.predictor.kernel.code == PRECOMPUTED:
            return np.empty((0, 0))
        vectors = fit.training.rows.X[fit.training.origins.row[self.support_]]
        return fit.encoder.restored(vectors, fit.encoder.constants)

    @property
    def dual_coef_(self) -> Floats:
        return np.stack([_given_variables(fit).sum(axis=0) for fit in self._fits])[:, self.support_]

    @property
    def coef_(self) -> Floats:
        if self._models[0].kernel.code != LINEAR:
            raise AttributeError("coef_ exists only with the linear kernel.")
        slopes = np.stack([fit.encoder.restored(fit.predictor.slopes) for fit in self._fits])
        slopes.flags.writeable = False  # Writing to it would not change the model.
        return slopes

    @property
    def intercept_(self) -> Floats:
        intercepts = np.array([model.intercept for model in self._models])
        if self._models[0].kernel.code == LINEAR:  # As if the points had not been centred.
            intercepts -= [model.slopes @ model.center for model in self._models]
        return intercepts

    @property
    def n_iter_(self) -> int:
        return max(model.convergence.steps for model in self._models)

    @property
    def gap_(self) -> float:
        return max(model.convergence.violation for model in self._models)

    @property
    def fit_status_(self) -> int:
        return int(
            any(end.violation > end.tolerance for end in (m.convergence for m in self._models))
        )

    @property
    def shape_fit_(self) -> tuple[int, int]:
        return self._fits[0].training.origins.row.size, self.n_features_in_


def _given_variables(fit: Fit[Expansion]) -> Floats:
    # a and -a*, for each of the user's rows.
    return fit.training.origins.spread(fit.predictor.all_variables(len(fit.training.rows)))
