"""The four support vector estimators. docs/svr.md states their optimisation problems."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats
from nearfit._stats.scaling import moments
from nearfit.models.fit import Fit
from nearfit.models.kernel_base import POSITIVE, KernelRegressor
from nearfit.models.parameters import Constraints, Interval, StrOptions
from nearfit.svr.expansion import Expansion
from nearfit.svr.gram import fits_in
from nearfit.svr.losses import Loss
from nearfit.svr.validation import leave_one_out

_SMO = {
    **KernelRegressor._parameter_constraints,
    "shrinking": ["boolean"],
    "warm_start": ["boolean"],
}
_NU = {**_SMO, "nu": [Interval(Real, 0, 1, closed="right")]}


class SVR(KernelRegressor):
    """Epsilon-support vector regression. Values that you give mean what they do in scikit-learn.

    Parameters
    ----------
    C : float, optional
        The cost of each unit of error beyond the tube. By default, found from the data.
    epsilon : float, optional
        The tube's half-width, in y's units. By default, found from the data.
    <shared>
    <smo>

    Attributes
    ----------
    epsilon_ : float
    <fitted>

    Examples
    --------
    >>> import numpy as np
    >>> from nearfit import SVR
    >>> X = np.linspace(0, 6000, 200)[:, None]
    >>> y = 1e6 * np.sin(X[:, 0] / 1000)
    >>> SVR().fit(X, y).score(X, y) > 0.999
    True
    """

    _flattens_y = True
    _parameter_constraints: ClassVar[Constraints] = {
        **_SMO,
        "epsilon": [None, Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        C: float | None = None,
        epsilon: float | None = None,
        gamma: ArrayLike | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        tol: float = 1e-3,
        *,
        degree: int = 3,
        coef0: float = 0.0,
        cache_size: float = 200,
        max_iter: int = -1,
        shrinking: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.gamma = gamma
        self.kernel = kernel
        self.tol = tol
        self.degree = degree
        self.coef0 = coef0
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.shrinking = shrinking
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _loss(self) -> tuple[Loss, list[str]]:
        loss = Loss("epsilon", float(self.C or 1), float(self.epsilon or 0))
        return loss, ["epsilon"] * (self.epsilon is None)

    @property
    def epsilon_(self) -> float | list[float]:
        return self._each(lambda fit: fit.predictor.loss.epsilon)


class NuSVR(KernelRegressor):
    """Nu-support vector regression: the share of support vectors sets the tube's width.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows lies outside the tube, and at least it are support vectors.
    C : float, optional
        As in scikit-learn. By default, found from the data.
    <shared>
    <smo>

    Attributes
    ----------
    epsilon_ : float
        The tube's half-width that came out.
    <fitted>
    """

    _flattens_y = True
    _parameter_constraints: ClassVar[Constraints] = _NU

    def __init__(
        self,
        nu: float = 0.5,
        C: float | None = None,
        gamma: ArrayLike | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        tol: float = 1e-3,
        *,
        degree: int = 3,
        coef0: float = 0.0,
        cache_size: float = 200,
        max_iter: int = -1,
        shrinking: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.nu = nu
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.tol = tol
        self.degree = degree
        self.coef0 = coef0
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.shrinking = shrinking
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _loss(self) -> tuple[Loss, list[str]]:
        return Loss("nu", float(self.C or 1), nu=float(self.nu)), []

    @property
    def epsilon_(self) -> float | list[float]:
        return self._each(lambda fit: max(fit.predictor.tube_width, 0.0))


class ParNuSVR(KernelRegressor):
    """Par-nu-support vector regression (Hao 2010): the tube's width is a kernel function of x.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows lies outside the tube.
    C : float, optional
        By default, found from the data.
    tube_scale : float or "auto", default="auto"
        How freely the width varies, in y's units. The published problem has 1, which "auto" keeps
        when C is given; otherwise it is found from the data with C.
    <shared>
    <smo>

    Attributes
    ----------
    tube_scale_ : float
    <fitted>
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **_NU,
        "tube_scale": [StrOptions({"auto"}), POSITIVE],
    }

    def __init__(
        self,
        nu: float = 0.5,
        C: float | None = None,
        gamma: ArrayLike | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        tol: float = 1e-3,
        *,
        tube_scale: float | str = "auto",
        degree: int = 3,
        coef0: float = 0.0,
        cache_size: float = 200,
        max_iter: int = -1,
        shrinking: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.nu = nu
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.tol = tol
        self.tube_scale = tube_scale
        self.degree = degree
        self.coef0 = coef0
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.shrinking = shrinking
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _loss(self) -> tuple[Loss, list[str]]:
        automatic = self.tube_scale == "auto"
        scale = 1.0 if automatic else float(self.tube_scale)
        loss = Loss("par-nu", float(self.C or 1), nu=float(self.nu), tube_scale=scale)
        return loss, ["tube_scale"] * (automatic and self.C is None)

    def tube(self, X: Any) -> Floats:
        """Return the tube's half-width.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            In y's units, and never negative.
        """
        return self._stack(self._evaluate(X, lambda fit, rows: fit.at(rows, Expansion.tube)))

    @property
    def tube_scale_(self) -> float | list[float]:
        return self._each(lambda fit: fit.predictor.loss.tube_scale)


class LSSVR(KernelRegressor):
    """Least-squares support vector regression: (K + I/C) a + b = y, with sum(a) = 0.

    One Cholesky solve does it while K fits in `cache_size`, which by default holds 8,192 rows.
    Beyond that, preconditioned conjugate gradients run until every equation holds to `tol`.

    Parameters
    ----------
    C : float, optional
        The inverse of the ridge. By default, found from the data.
    <shared>

    Attributes
    ----------
    loo_residuals_ : ndarray of shape (n_samples,)
        Each row's residual when it, its copies and its group are left out; NaN at weight zero.
        It comes in closed form, and exists only where K fits in `cache_size`.
    loo_error_ : float
        Their weighted root mean square.
    <fitted>
    """

    def __init__(
        self,
        C: float | None = None,
        gamma: ArrayLike | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        tol: float = 1e-3,
        *,
        degree: int = 3,
        coef0: float = 0.0,
        cache_size: float = 512,
        max_iter: int = -1,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.tol = tol
        self.degree = degree
        self.coef0 = coef0
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _loss(self) -> tuple[Loss, list[str]]:
        return Loss("squared", float(self.C or 1)), []

    def _leave_one_out(self, fit: Fit[Expansion]) -> Floats:
        rows = fit.training.rows
        model = fit.predictor
        if not fits_in(len(rows), self.cache_size):
            raise AttributeError("Leave-one-out needs the kernel matrix: raise cache_size.")
        with threads(self.n_jobs):
            return leave_one_out(model.kernel, replace(rows, X=model.locate(rows.X)), model.loss.C)

    @property
    def loo_residuals_(self) -> Floats:
        def residuals(fit: Fit[Expansion]) -> Floats:
            return np.append(self._leave_one_out(fit), np.nan)[fit.training.origins.row]

        return self._stack([residuals(fit) for fit in self._fits])

    @property
    def loo_error_(self) -> float | list[float]:
        return self._each(
            lambda fit: math.hypot(*moments(self._leave_one_out(fit), fit.training.rows.weights))
        )
