"""The public estimator for locally weighted regression."""

from __future__ import annotations

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from nearfit._runtime.progress import Report
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats
from nearfit.local import stages
from nearfit.local.average import Average
from nearfit.local.bandwidths import FixedRadius
from nearfit.local.engine.terms import most_features, term_table
from nearfit.local.engine.windows import WINDOWS
from nearfit.local.errors import slope_errors
from nearfit.local.families import FAMILIES
from nearfit.local.monotone import DIRECTIONS
from nearfit.local.options import Options
from nearfit.local.regression import Regression
from nearfit.models.base import Regressor
from nearfit.models.fit import Fit, Stages, Tuned, solve_target
from nearfit.models.parameters import Constraints, Interval, StrOptions
from nearfit.table.encoding import Encoded, Encoder
from nearfit.table.learning import Coding
from nearfit.table.values import as_times

_LIKELY_ROWS = 5  # A span above this was probably meant as a number of rows.


class LocalRegressor(Regressor[Average]):
    """Locally weighted regression (LWR, LOESS), computed exactly at every query.

    Where there are too many columns for the polynomial, a spectrum among them is taken in four
    latent directions.

    Parameters
    ----------
    span : float or "cv", optional
        The share of the rows in each window, as in R's loess. "cv" picks the best single span by
        leave-one-out error. With neither span nor bandwidth, the span is chosen at each place, and
        the result is an average of the fits that best predict a new x.
    bandwidth : float or "cv", optional
        A fixed radius instead of a span: tau, for the Gaussian window. ``inf`` gives ordinary
        least squares.
    degree : {0, 1, 2, 3}, optional
        Of the local polynomial; by default chosen from the data, even with a span (R uses 2). A
        window with too few rows for it uses a lower one.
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
    family : {"gaussian", "binomial", "poisson"}, optional
        Local likelihood, for 0/1 outcomes or shares, and for counts or amounts with many zeros.
        By default it is chosen from y, but is "gaussian" with a span, bandwidth or `robust_iter`.
    period : float, optional
        For one predictor that wraps around, such as 360 or 24. For dates, in days.
    monotone : {"increasing", "decreasing"}, optional
        For one predictor: the curve never falls, or never rises, and is still smooth.

    Attributes
    ----------
    span_, bandwidth_ : float or None
        The one in use; the other is None. Where the span varies, this is its median over the
        rows, and `span_at` gives it anywhere.
    jumps_ : ndarray
        Where the default found jumps along its one predictor; dates, if that holds dates.
    family_ : str
    df_ : float
        The degrees of freedom: the trace of the smoother.
    correlation_ : float
        The serial correlation of the noise that the default allowed for.
    degree_ : int
    encoded_names_ : list of str
        The features that text and missing values became.
    scale_ : ndarray of shape (n_features,)
        What each predictor is multiplied by before distances are taken. It is 0 if the predictor
        is ignored, or is a factor that only shifts the curve.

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

    _stages = Stages(stages.prepare, stages.tune, stages.solve, stages.calibrate_local)
    _parameter_constraints: ClassVar[Constraints] = {
        **Regressor._parameter_constraints,
        "span": [None, StrOptions({"cv"}), Interval(Real, 0, None, closed="neither")],
        "bandwidth": [None, StrOptions({"cv"}), Interval(Real, 0, None, closed="right")],
        "degree": [None, Interval(Integral, 0, 3, closed="both")],
        "window": [StrOptions(set(WINDOWS))],
        "robust_iter": [Interval(Integral, 0, None, closed="left")],
        "normalize": ["boolean"],
        "noise": [StrOptions({"auto", "constant"})],
        "solver": [StrOptions({"direct", "gradient"})],
        "family": [None, StrOptions(set(FAMILIES))],
        "monotone": [None, StrOptions(set(DIRECTIONS))],
        "period": [None, Interval(Real, 0, None, closed="neither")],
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
        family: str | None = None,
        period: float | None = None,
        monotone: str | None = None,
    ) -> None:
        self.span = span
        self.bandwidth = bandwidth
        self.degree = degree
        self.window = window
        self.robust_iter = robust_iter
        self.normalize = normalize
        self.noise = noise
        self.solver = solver
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.family = family
        self.period = period
        self.monotone = monotone

    def _coding(self) -> Coding:
        # Each feature multiplies the terms of the polynomial, so a category gets only one.
        adapts = self.span is None and self.bandwidth is None
        degree = self.degree if isinstance(self.degree, Integral) else 1 + adapts
        room = most_features(int(degree))
        return Coding(max_indicators=2, reorder=adapts, room=room)

    def _bounds(self) -> str | None:
        is_default = self.span is None and self.bandwidth is None and self.noise == "auto"
        return "predictions" if is_default else None

    def _options(self, encoder: Encoder) -> Options:
        if self.span is not None and self.bandwidth is not None:
            raise ValueError("Give a span or a bandwidth, not both.")
        given = {name: v for name, v in vars(self).items() if name in Options.__annotations__}
        return Options(**given, is_category=tuple(encoder.is_category.tolist()))

    def _solve(self, tuned: Tuned, target: int, report: Report) -> Fit[Average]:
        if not isinstance(self.span, str | None) and self.span > _LIKELY_ROWS:
            share = self.span / len(tuned.prepared.rows)
            warnings.warn(
                f"span is a share of the rows, so {self.span:g} gives one polynomial for all. "
                f"For windows of {self.span:g} rows, give span={share:.3g}.",
                stacklevel=4,
            )
        return solve_target(tuned, report)

    def local_model(self, X: Any) -> Floats:
        """Return the polynomial fitted at each query, centred on it and in X's units.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, terms) or (n_samples, n_targets, terms)
            The coefficients of 1, d1, ..., dp, d1^2, d1 d2, ..., where d = x - query.
            With a family, they are on the scale of its link. With a spectrum in latent
            directions, they end at dp.
        """
        parts = self._evaluate(X, _polynomials)
        terms = max(part.shape[1] for part in parts)
        return self._stack([_pad(part, terms) for part in parts])

    def gradient(self, X: Any, return_std: bool = False) -> Any:
        """Return the local polynomial's slopes, in y's units per unit of each predictor.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        return_std : bool, default=False
            Also return the standard error of each slope.

        Returns
        -------
        slopes : ndarray of shape (n_samples, n_features) or (n_samples, n_targets, n_features)
            Zero where the degree is 0. For a category, the slope along its code.
        std : ndarray of the same shape, only with `return_std`
            NaN for a spectrum in latent directions.
        """

        def compute(fit: Fit[Average], rows: Encoded) -> list[Floats]:
            parts = [fit.at(rows, Average.slopes)]
            if return_std:
                parts.append(fit.at(rows, lambda model, X: slope_errors(model, fit.errors, X)))
                if (directions := fit.encoder.directions) is not None:  # These have errors too.
                    parts[1][:, -directions.shape[1] :] = np.nan
            return [fit.encoder.by_column(part) for part in parts]

        results = tuple(map(self._stack, zip(*self._evaluate(X, compute), strict=True)))
        return results if return_std else results[0]

    def span_at(self, X: Any) -> Floats:
        """Return the span in use at each query.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Shares of the rows; above 1, the window is wider than the data. NaN with a bandwidth.
        """
        return self._stack(self._evaluate(X, lambda fit, rows: fit.at(rows, Average.spans)))

    @property
    def span_(self) -> float | list[float | None] | None:
        def typical(fit: Fit[Average]) -> float | None:
            if isinstance(_lead(fit).bandwidth, FixedRadius):
                return None
            return float(np.median(fit.predictor.spans(fit.donors)))

        return self._each(typical)

    @property
    def jumps_(self) -> np.ndarray | list[np.ndarray]:
        return self._each(_jumps)

    @property
    def correlation_(self) -> float | list[float]:
        return self._each(lambda fit: _lead(fit).correlation)

    @property
    def bandwidth_(self) -> float | list[float | None] | None:
        return self._each(lambda fit: getattr(_lead(fit).bandwidth, "radius", None))

    @property
    def degree_(self) -> int | list[int]:
        return self._each(lambda fit: fit.predictor.degree)

    @property
    def scale_(self) -> Floats | list[Floats]:
        return self._each(lambda fit: np.abs(fit.encoder.by_column(_lead(fit).scale)))

    @property
    def family_(self) -> str | list[str]:
        return self._each(lambda fit: getattr(fit.predictor.link, "family", "gaussian"))

    @property
    def df_(self) -> float | list[float]:
        with threads(self.n_jobs):
            return self._each(lambda fit: fit.predictor.df)


def _lead(fit: Fit[Average]) -> Regression:
    return fit.predictor.lead.regression


def _jumps(fit: Fit[Average]) -> np.ndarray:
    lead = fit.predictor.lead
    kind = fit.encoder.kinds[fit.encoder.owners[fit.encoder.order[lead.axis]]]
    return as_times(lead.jumps, kind) if kind in ("date", "duration") else lead.jumps


def _pad(coefficients: Floats, terms: int) -> Floats:
    return np.pad(coefficients, ((0, 0), (0, terms - coefficients.shape[1])))


def _polynomials(fit: Fit[Average], rows: Encoded) -> Floats:
    # The model's terms are in its own order of the features.
    coefficients = fit.at(rows, Average.polynomials)
    encoder = fit.encoder
    if encoder.directions is not None:
        slopes = _pad(coefficients[:, 1:][:, : encoder.order.size], encoder.order.size)
        return np.column_stack([coefficients[:, 0], encoder.by_feature(slopes)])
    degree = fit.predictor.degree
    terms = term_table(encoder.owners.size, degree)[0]
    places = {term.tobytes(): t for t, term in enumerate(terms)}
    used = encoder.restored(term_table(encoder.order.size, degree)[0], 0)
    result = np.zeros((len(coefficients), len(terms)))
    result[:, [places[term.tobytes()] for term in used]] = coefficients
    return result
