"""The public estimator for locally weighted regression."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit._progress import Report
from nearfit._rows import sample_rows
from nearfit._typing import Floats
from nearfit.base import Regressor
from nearfit.local.engine.windows import WINDOWS
from nearfit.local.extent import FixedRadius
from nearfit.local.fitting import Settings, fit_local
from nearfit.local.model import LocalModel


class LocalRegressor(Regressor[LocalModel]):
    """Locally weighted regression (LWR, LOESS), computed exactly at every query.

    Parameters
    ----------
    span : float or "cv", optional
        The share of the rows in each window, as in R's loess. "cv" picks the best single span by
        leave-one-out error. With neither span nor bandwidth, the span is chosen at each place,
        windows stop at jumps, serial correlation is allowed for, each predictor's scale is
        learned, and the fit levels off away from the rows.
    bandwidth : float or "cv", optional
        A fixed radius instead of a span: tau, for the Gaussian window. ``inf`` gives ordinary
        least squares.
    degree : {0, 1, 2, 3}, optional
        Of the local polynomial. A window with too few rows for it uses a lower one.
    window : {"tricube", "gaussian", "epanechnikov", "biweight", "uniform"}, default="tricube"
        The Gaussian window is exp(-d^2 / (2 tau^2)).
    robust_iter : int, default=0
        Passes that take weight from outliers; 3 is R's ``family="symmetric"``.
    normalize : bool, default=True
        With several predictors, divide each by its trimmed standard deviation, as R does.
    noise : {"auto", "constant"}, default="auto"
        "auto" learns how the noise varies and how it is distributed. "constant" gives R's
        standard errors and t intervals.
    solver : {"direct", "gradient"}, default="direct"
        "gradient" reaches the same predictions by batch gradient descent, far more slowly.
    n_jobs : int, optional
        Threads to use; all cores by default. Results do not depend on it.
    verbose : bool, default=False
        Show progress on standard error.

    Attributes
    ----------
    span_, bandwidth_ : float or None
        The one in use; the other is None. Where the span varies, this is its median over the
        rows, and `span_at` gives it anywhere.
    jumps_ : ndarray
        Where the default found jumps along its one predictor.
    correlation_ : float
        The serial correlation of the noise that the default allowed for.
    degree_ : int
    scale_ : ndarray of shape (n_features,)
        What each predictor is multiplied by before distances are taken; 0 if it is ignored.

    With several targets, each attribute is a list with one entry a target.

    Examples
    --------
    >>> import numpy as np
    >>> from nearfit import LocalRegressor
    >>> x = np.linspace(0, 3, 50)[:, None]
    >>> model = LocalRegressor(span=0.3, degree=2).fit(x, x.ravel() ** 2)
    >>> model.predict([[2.0]]).round(9), model.gradient([[2.0]]).round(9)
    (array([4.]), array([[4.]]))
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Regressor._parameter_constraints,
        "span": [None, StrOptions({"cv"}), Interval(Real, 0, None, closed="neither")],
        "bandwidth": [None, StrOptions({"cv"}), Interval(Real, 0, None, closed="right")],
        "degree": [None, Interval(Integral, 0, 3, closed="both")],
        "window": [StrOptions(set(WINDOWS))],
        "robust_iter": [Interval(Integral, 0, None, closed="left")],
        "normalize": ["boolean"],
        "noise": [StrOptions({"auto", "constant"})],
        "solver": [StrOptions({"direct", "gradient"})],
    }

    def __init__(
        self,
        span: float | str | None = None,
        bandwidth: float | str | None = None,
        degree: int | None = None,
        window: str = "tricube",
        robust_iter: int = 0,
        normalize: bool = True,
        noise: str = "auto",
        solver: str = "direct",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._keep(locals())

    def _fit_target(
        self, X: Floats, y: Floats, weights: Floats, target: int, report: Report
    ) -> LocalModel:
        if self.span is not None and self.bandwidth is not None:
            raise ValueError("Give a span or a bandwidth, not both.")
        settings = Settings(**{name: getattr(self, name) for name in Settings.__annotations__})
        return fit_local(X, y, weights, settings, report)

    def local_model(self, X: ArrayLike) -> Floats:
        """Return the polynomial fitted at each query, centred on it and in X's units.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, terms) or (n_samples, n_targets, terms)
            The coefficients of 1, d1, ..., dp, d1^2, d1 d2, ..., where d = x - query.
        """
        parts = self._evaluate(X, LocalModel.polynomials)
        terms = max(part.shape[1] for part in parts)
        return self._stack([_pad(part, terms) for part in parts])

    def gradient(self, X: ArrayLike) -> Floats:
        """Return the local polynomial's slopes, in y's units per unit of each predictor.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features) or (n_samples, n_targets, n_features)
            Zero where the degree is 0.
        """
        parts = self._evaluate(X, LocalModel.polynomials)
        end = 1 + self.n_features_in_
        return self._stack([_pad(part[:, :end], end)[:, 1:] for part in parts])

    def span_at(self, X: ArrayLike) -> Floats:
        """Return the span in use at each query.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Shares of the rows; above 1, the window is wider than the data. NaN with a bandwidth.
        """
        return self._stack(self._evaluate(X, lambda m, table: m.extent.spans(m.locate(table))))

    @property
    def span_(self) -> Any:
        def typical(model: LocalModel) -> float | None:
            spans = model.extent.spans(model.points[sample_rows(model.y.size, 2000)])
            return None if isinstance(model.extent, FixedRadius) else float(np.median(spans))

        return self._each(typical)

    @property
    def jumps_(self) -> Any:
        return self._each(lambda m: m.jumps / m.scale.max() + m.center[m.scale.argmax()])

    @property
    def correlation_(self) -> Any:
        return self._each(lambda model: model.correlation)

    @property
    def bandwidth_(self) -> Any:
        return self._each(
            lambda m: m.extent.bandwidth if isinstance(m.extent, FixedRadius) else None
        )

    @property
    def degree_(self) -> Any:
        return self._each(lambda model: model.degree)

    @property
    def scale_(self) -> Any:
        return self._each(lambda model: model.scale.copy())


def _pad(coefficients: Floats, terms: int) -> Floats:
    return np.pad(coefficients, ((0, 0), (0, terms - coefficients.shape[1])))
