"""What the four support vector estimators share."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, Options, StrOptions

from nearfit._outliers import tamed
from nearfit._progress import Report
from nearfit._rows import Origins, merge_rows, moments
from nearfit._scaling import trimmed_spread
from nearfit._typing import Floats, Ints
from nearfit.base import Regressor
from nearfit.svr.gram import make_gram
from nearfit.svr.kernels import KERNELS, LINEAR, POLY, PRECOMPUTED, Kernel
from nearfit.svr.losses import Loss, train, warn_if_unfinished
from nearfit.svr.model import KernelModel
from nearfit.svr.solver import Limits
from nearfit.svr.tuning.search import choose

POSITIVE = Interval(Real, 0, None, closed="neither")
MAX_FEATURES = 20_000

_SHARED_PARAMETERS = """\
    gamma : float, array-like of shape (n_features,), {"scale", "auto"}, optional
        As in scikit-learn, or one value a feature. By default one is learned for each feature.
    kernel : {"rbf", "matern32", "matern52", "linear", "poly", "precomputed"}, default="rbf"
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
    n_iter_ : int
    gap_ : float
        The optimality gap that is left, in y's units."""


class KernelRegressor(Regressor[KernelModel]):
    """Subclasses name the loss and list their parameters."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Regressor._parameter_constraints,
        "C": [None, POSITIVE],
        "gamma": [
            None,
            StrOptions({"scale", "auto"}),
            Interval(Real, 0, None, closed="left"),
            "array-like",
        ],
        "kernel": [StrOptions(set(KERNELS))],
        "tol": [POSITIVE],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "cache_size": [POSITIVE],
        "max_iter": [Options(Integral, {-1}), Interval(Integral, 1, None, closed="left")],
    }
    C: float | None
    gamma: Any
    kernel: str
    tol: float
    degree: int
    coef0: float
    cache_size: float
    max_iter: int
    shrinking = True
    warm_start = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        parts = {"shared": _SHARED_PARAMETERS, "smo": _SMO_PARAMETERS, "fitted": _SHARED_ATTRIBUTES}
        for name, text in parts.items():
            cls.__doc__ = cls.__doc__ and cls.__doc__.replace(f"<{name}>", text.strip())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _loss(self) -> tuple[Loss, list[str]]:
        """Return the loss, and which of its parameters besides C are to be chosen."""
        raise NotImplementedError

    def _fit_target(
        self, X: Floats, y: Floats, weights: Floats, target: int, report: Report
    ) -> KernelModel:
        kernel = Kernel(KERNELS.index(self.kernel), int(self.degree), float(self.coef0))
        X, y, weights, origins = _training_rows(kernel, X, y, weights)
        center, scale, learn_scale = self._scaling(kernel, X, weights)
        loss, free = self._loss()
        free += ["C"] * (self.C is None) + ["scale"] * learn_scale
        usual = y
        if free:
            points = (X - center) * scale
            if loss.kind != "squared" and kernel.code != PRECOMPUTED:  # The fit will ignore them.
                usual = tamed(points, y)
            loss, factors = choose(kernel, points, usual, weights, loss, free)
            scale = scale * factors
        spread = float(moments(usual, weights)[1]) or 1.0
        # scikit-learn's absolute tolerance, unless that would leave the fit flat or stall it.
        tolerance = self.tol * (spread if self.C is None else max(min(spread, 1), 1e-4 * spread))
        limits = Limits(
            tolerance, None if self.max_iter < 0 else int(self.max_iter), self.shrinking
        )
        gram = make_gram(kernel, (X - center) * scale, self.cache_size)
        found = train(gram, y, weights, loss, limits, self._start(target, origins, y.size), report)
        warn_if_unfinished(found.gap, tolerance, found.steps)
        return KernelModel(
            X=X,
            y=y,
            weights=weights,
            z=found.z,
            center=center,
            scale=scale,
            origins=origins,
            kernel=kernel,
            loss=loss,
            intercept=found.intercept,
            width=found.width,
            gap=found.gap,
            tolerance=tolerance,
            steps=found.steps,
            cache_mb=float(self.cache_size),
        )

    def _learned_scales(self) -> bool:
        return self.gamma is None and KERNELS.index(self.kernel) < LINEAR

    def _scaling(self, kernel: Kernel, X: Floats, weights: Floats) -> tuple[Floats, Floats, bool]:
        # Returns the centre, the scale and whether the scale is still to be learned.
        p = X.shape[1]
        if kernel.code == PRECOMPUTED:
            return np.zeros(p), np.ones(p), False
        mean, sd = moments(X, weights)
        # Moving the origin changes a polynomial kernel, and a linear kernel's learned tube.
        pinned = kernel.code == POLY or (
            kernel.code == LINEAR and self.C and self._loss()[0].kind == "par-nu"
        )
        center = np.zeros(p) if pinned else mean
        if kernel.code == LINEAR and self.C is not None:
            return center, np.ones(p), False
        if self.gamma is None or kernel.code == LINEAR:
            size = np.hypot(sd, mean) * np.sqrt(p) if pinned else sd
            if kernel.is_stationary:  # A few extreme values must not squash all the others.
                size = np.minimum(sd, 3 * trimmed_spread(X))
            return center, np.divide(1, size, np.zeros(p), where=size > 0), kernel.is_stationary
        gamma = self.gamma
        if isinstance(gamma, str):
            variance = np.mean(sd**2) + np.var(mean) if gamma == "scale" else 1.0
            gamma = 1 / (p * variance) if variance > 0 else 1.0
        gamma = np.asarray(gamma, dtype=float)
        if gamma.shape not in ((), (p,)) or not ((gamma >= 0) & (gamma < np.inf)).all():
            raise ValueError(f"gamma must be one number, or {p}, finite and not negative.")
        return center, np.sqrt(gamma) * np.ones(p), False

    def _start(self, target: int, origins: Origins, n: int) -> Floats | None:
        if not (self.warm_start and self.__sklearn_is_fitted__() and target < len(self._models)):
            return None
        last = self._models[target]
        rows = np.flatnonzero(origins.row[: last.origins.row.size] >= 0)
        sides = last.origins.spread(last.z)[:, rows]
        return np.stack([np.bincount(origins.row[rows], side, n) for side in sides])

    @property
    def C_(self) -> Any:
        return self._each(lambda model: model.loss.C)

    @property
    def gamma_(self) -> Any:
        is_common = self.gamma is not None and np.ndim(self.gamma) == 0
        return self._each(lambda m: float(m.scale[0] ** 2) if is_common else m.scale**2)

    @property
    def support_(self) -> Ints:
        used = [m.origins.given(np.isin(np.arange(m.y.size), m.support)) for m in self._fitted]
        return np.unique(np.concatenate(used))

    @property
    def n_support_(self) -> Ints:
        return np.array([self.support_.size])

    @property
    def support_vectors_(self) -> Floats:
        model = self._fitted[0]
        if model.kernel.code == PRECOMPUTED:
            return np.empty((0, 0))
        return model.X[model.origins.row[self.support_]]

    @property
    def dual_coef_(self) -> Floats:
        return np.stack([m.origins.spread(m.z.sum(axis=0)) for m in self._fitted])[:, self.support_]

    @property
    def coef_(self) -> Floats:
        if self._fitted[0].kernel.code != LINEAR:
            raise AttributeError("coef_ exists only with the linear kernel.")
        return np.stack([m.z.sum(axis=0) @ m.points * m.scale for m in self._fitted])

    @property
    def intercept_(self) -> Floats:
        intercepts = np.array([model.intercept for model in self._fitted])
        if self._fitted[0].kernel.code == LINEAR:  # As if the points had not been centred.
            intercepts -= (self.coef_ * [model.center for model in self._fitted]).sum(axis=1)
        return intercepts

    @property
    def n_iter_(self) -> int:
        return max(model.steps for model in self._fitted)

    @property
    def gap_(self) -> float:
        return max(model.gap for model in self._fitted)

    @property
    def fit_status_(self) -> int:
        return int(any(model.gap > model.tolerance for model in self._fitted))

    @property
    def shape_fit_(self) -> tuple[int, int]:
        return self._fitted[0].origins.row.size, self.n_features_in_


def _training_rows(
    kernel: Kernel, X: Floats, y: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats, Origins]:
    if kernel.code != PRECOMPUTED:
        if X.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"X has {X.shape[1]:,} features, and the limit is {MAX_FEATURES:,}. "
                "Reduce them first, or pass kernel='precomputed'."
            )
        return merge_rows(X, y, weights)
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix; got shape {X.shape}.")
    present = weights > 0
    origins = Origins(np.where(present, np.cumsum(present) - 1, -1), 1.0 * present)
    return X[np.ix_(present, present)], y[present], weights[present], origins
