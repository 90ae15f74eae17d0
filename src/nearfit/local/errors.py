"""The error models of a local regression.

A fit is sum_i l_i y_i, so its variance is sum_i l_i^2 var(y_i) (Loader 1999, section 2.3).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearfit._runtime.state import State, cached_on
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_GUESS, sample_rows
from nearfit._stats.serial import inflation
from nearfit.calibration.calibration import Calibration, HeldOut, covariates
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.scale import Scale
from nearfit.local.average import Average, linear_terms
from nearfit.local.classical import ClassicalErrors
from nearfit.local.engine.smoother import Smoother
from nearfit.local.engine.terms import affordable_degrees
from nearfit.local.families import Bernoulli, ScoreDistribution
from nearfit.local.regression import Regression

# Residuals are smoothed with this share of the radius to show the bias. Smaller finds more of it,
# with more noise; the `adaptive` suite measures the bands' coverage.
_BIAS_RADIUS = 0.7
_BIAS_SPAN = 0.4  # And with at most this share of the rows, or a straight fit would show none.
# Knots so close, in radii, nearly always give a band's width to 1%; tests/local/test_long.py.
_CLOSE = 0.03
_LONG = 10_000  # Rows, and knots. With fewer, the exact band is quick.
# Under a link. Each guards the band's coverage near a bound, in tests/local.
_EVEN_SHARE = 1.5  # No value rests on more than this many even shares of the rows.
_MAX_DISAGREEMENT = 3.0  # All-zero stretches differ by much, and mean the same.


def studentized_residuals(
    model: Regression, scales_df: float, levels: Ints | None, like: Scale | None
) -> tuple[HeldOut, Floats | float]:
    """Return leave-one-out residuals over their own sds, and the weights of their rows.

    Their sds allow for noise whose size varies `like` this scale, and otherwise for even noise.
    """
    n = model.y.size
    rows = sample_rows(n, LARGE_SAMPLE)
    points = model.points[rows]
    levels = None if levels is None else levels[rows]
    if model.groups is not None:
        errors, _ = model.validation(rows).errors(model.radii(points), model.degree, capped=False)
        weights = model.weights[rows] if model.is_weighted else 1.0
        return HeldOut(
            points, model.y[rows] - errors, errors, groups=model.groups[rows], levels=levels
        ), weights
    weights = model.weights * model.robustness
    sizes = np.ones(n)
    if like is not None:
        sizes = (like(covariates(model.points, model.fitted)) / like.level) ** 2
    smoother = Smoother(model.engine, model.y, weights, model.copies * sizes / model.weights)
    fits = smoother.fit(points, model.radii(points), model.window, model.degree)
    # A residual's variance is 1 - 2 l_ii + sum_j l_ij^2 of the noise's.
    leverage = (weights * model.copies)[rows] * fits.influence
    fit_variance = model.weights[rows] * fits.variance / sizes[rows]
    variance = 1 - 2 * leverage + fit_variance
    if model.correlation:  # The fit takes more of correlated noise.
        factor = inflation(model.correlation, 1 / np.maximum(fit_variance, 1e-12))
        variance = np.clip(1 - (2 * leverage - fit_variance) * factor, 0.3 * variance, variance)
    residuals = model.y[rows] - fits.values
    predicted = model.y[rows] - residuals / np.maximum(1 - leverage, 1e-6)
    usable = (variance > 1e-6) & (leverage < 1 - 1e-6)
    if usable.sum() < max(2, 0.1 * rows.size):  # The fit interpolates: all of y may be noise.
        residuals = model.y[rows] - model.y.mean()
        variance = np.ones(rows.size)
        usable = np.full(rows.size, True)
    rows = rows[usable]
    residuals = residuals[usable] / np.sqrt(variance[usable])
    # Scales that were tuned on these errors flatter them, by (n + k) / (n - k) (Akaike 1970).
    spent = min(scales_df / n, 0.6)
    residuals *= np.sqrt((1 + spent) / (1 - spent))
    # The sizes of AR(1) errors are correlated by about rho^2.
    runs = np.arange(rows.size) // max(int(inflation(model.correlation**2) * rows.size / n), 1)
    held_out = HeldOut(
        points[usable],
        predicted[usable],
        residuals,
        runs=runs,
        robustness=model.robustness[rows],
        levels=None if levels is None else levels[usable],
    )
    return held_out, model.weights[rows] if model.is_weighted else 1.0


def residuals_of_readings(model: Average, rows: Training) -> HeldOut:
    """Return the residuals of rows that the members saw pooled, unconstrained or through a link."""
    sample = rows.sample(LARGE_SAMPLE)
    values = model.predict(sample.X)
    residuals = (sample.y - values) / np.sqrt(1 - min(model.df / len(rows), 0.5))
    return HeldOut(
        model.lead.locate(sample.X),
        values - model.offset(sample.X),
        residuals,
        groups=sample.groups,
        levels=sample.levels,
    )


def _jackknife(model: Regression, queries: Floats, term: int) -> tuple[Floats, float]:
    # Delete-a-group standard errors (Kott 2001), and their degrees of freedom.
    smoothers = model.validation(slice(0)).smoothers
    values = np.array([model.at(queries, one).coefficients[:, term] for one in smoothers])
    return np.sqrt(len(smoothers) - 1) * values.std(axis=0), len(smoothers) - 1


def _interpolated(
    owner: State, name: str, model: Regression, queries: Floats, compute: Callable[[Floats], Floats]
) -> Floats:
    # A part of the band, which varies no faster than the window moves. Along a long series it is
    # computed at a sample of the rows, and is linear between those that are close.
    if model.points.shape[1] > 1 or model.y.size < _LONG or model.jumps.size:
        return compute(queries)

    def at_knots() -> tuple[Floats, Floats, Bools]:
        knots = np.unique(model.points[sample_rows(model.y.size, _LONG)])[:, None]
        is_close = np.diff(knots[:, 0]) < _CLOSE * model.radii(knots[1:])
        return knots[:, 0], compute(knots), np.r_[False, is_close, False]

    knots, heights, is_close = cached_on(owner, name, at_knots)
    values = np.interp(queries[:, 0], knots, heights)
    is_far = ~is_close[np.searchsorted(knots, queries[:, 0])]
    if is_far.any():
        values[is_far] = compute(queries[is_far])
    return values


def _smoothing_bias(model: Regression, queries: Floats) -> Floats:
    # What a narrower window finds in the residuals, as in twicing (Tukey 1977).
    widest = max(_BIAS_SPAN * model.y.size, MIN_GUESS / 2)
    return model.at(queries, model.residuals, _BIAS_RADIUS, 0, most_rows=widest).values


@dataclass(frozen=True)
class LocalErrors(State):
    """Noise that varies from place to place, and perhaps is serially correlated."""

    noise: Calibration  # Of the regression's rows; at weight 1, if their weights vary.
    reading: Calibration | None = None  # Of a new reading, where that is not the same.

    def _independent(self, model: Regression, queries: Floats, term: int) -> Floats:
        def prepared() -> tuple[Smoother, float]:
            sds = self.noise.noise(covariates(model.points, model.fitted))
            unit = float(sds.max())  # Keeps the squares in range.
            variances = (
                model.copies * (sds / unit) ** 2 / (model.weights if model.is_weighted else 1)
            )
            return Smoother(
                model.engine, model.y, model.weights * model.robustness, variances
            ), unit

        smoother, unit = cached_on(self, "smoother", prepared)
        return unit * np.sqrt(model.at(queries, smoother, term=term).variance)

    def _serial_factor(
        self, model: Regression, queries: Floats, values: Floats, std: Floats
    ) -> Floats:
        # A fit is as good as a mean of (noise / std)^2 rows.
        noise = self.noise.noise(covariates(queries, values)) / np.sqrt(
            model.mean_weight if model.is_weighted else 1
        )
        return np.sqrt(inflation(model.correlation, (noise / np.maximum(std, 1e-6 * noise)) ** 2))

    def standard_errors(self, model: Regression, queries: Floats, term: int) -> Floats:
        """Return those of one coefficient."""
        if model.groups is not None:
            return _jackknife(model, queries, term)[0]
        std = self._independent(model, queries, term)
        if model.correlation:
            values = model.at(queries, model.smoother).values
            std *= self._serial_factor(model, queries, values, self._independent(model, queries, 0))
        return std

    def distribution(self, model: Average, X: Floats, levels: Ints | None = None) -> Distribution:
        regression = model.lead.regression
        queries = model.lead.locate(X)
        values, disagreement, extrapolation = model.consensus(X)
        unmodelled = np.hypot(disagreement, extrapolation)
        exact = partial(self._independent, regression, term=0)
        std = _interpolated(self, "stds", regression, queries, exact)
        rest = values - model.offset(X)  # As the members see them.
        if regression.correlation:
            std *= self._serial_factor(regression, queries, rest, std)
        reading = self.reading or self.noise
        bias = _interpolated(
            self, "biases", regression, queries, partial(_smoothing_bias, regression)
        )
        at = covariates(queries, rest, levels)
        distribution = reading.distribution(
            at, values, reading.noise(at), np.hypot(std, unmodelled), bias
        )
        if regression.groups is None:
            return replace(distribution, df=self.noise.df)
        std, df = _jackknife(regression, queries, 0)
        return replace(distribution, std=np.hypot(std, unmodelled), df=df)


@dataclass(frozen=True)
class LikelihoodErrors(State):
    """Under a link: the working response has known variances, and the delta method applies."""

    reading: Calibration | None  # None for 0/1 outcomes.

    def standard_errors(self, model: Regression, queries: Floats, term: int) -> Floats:
        """Return those of one coefficient, on the scale of the link."""
        if model.groups is not None:
            return _jackknife(model, queries, term)[0]
        assert model.dispersions is not None
        weights = model.weights * model.robustness
        smoother = Smoother(model.engine, model.y, weights, model.dispersions / model.weights)
        return np.sqrt(model.at(queries, smoother, term=term).variance)

    def distribution(self, model: Average, X: Floats, levels: Ints | None = None) -> Distribution:
        link = model.link
        assert link is not None
        regression = model.lead.regression
        queries = model.lead.locate(X)
        linear, disagreement, _ = model.consensus(X)
        mean = link.mean(linear)
        values = link.outward(mean)
        exact = partial(self.standard_errors, regression, term=0)
        std = _interpolated(self, "stds", regression, queries, exact)
        folds = regression.folds
        df = max(regression.y.size - 2, 1) if folds is None else np.unique(folds).size - 1
        std = link.variance(mean) * np.hypot(std, np.minimum(disagreement, _MAX_DISAGREEMENT))
        if model.limits is not None:  # Near a bound, a link promises more than the rows can tell.
            assert regression.dispersions is not None
            given = regression.weights / link.variance(link.mean(regression.fitted))
            rows = _EVEN_SHARE * np.sum(given / regression.dispersions) / max(model.df, 1)
            std = np.maximum(std, np.sqrt(link.variance(mean) / rows))
        if self.reading is None:
            plain = Distribution(values, std, 0.0, df, np.ones(values.size), Bernoulli(mean))
        else:
            at = covariates(queries, values, levels)
            plain = self.reading.distribution(at, values, self.reading.noise(at), std)
        return ScoreDistribution.of(replace(plain, df=df), link)


AnyErrors = LocalErrors | LikelihoodErrors | ClassicalErrors


def slope_errors(model: Average, errors: AnyErrors, X: Floats) -> Floats:
    """Return the standard errors of `model.slopes`, with their likely bias unless they are R's."""
    lead = model.lead
    regression = lead.regression
    queries = lead.locate(X)
    if model.is_differenced and not regression.stiffness:
        # The curve's slope varies as that of a polynomial one degree higher would.
        degrees = [regression.degree, min(regression.degree + 1, 3)]
        degree = affordable_degrees(degrees, queries.shape[1])[-1]
        regression = regression.with_bandwidth(regression.bandwidth, degree, regression.correlation)
    std = np.zeros(X.shape)
    for term, j in enumerate(np.flatnonzero(regression.scale * regression.degree), 1):
        std[:, j] = regression.scale[j] * errors.standard_errors(regression, queries, term)
    stretch = 1.0 if lead.warp is None else lead.warp.slope(X[:, lead.axis])[:, None]
    std *= stretch
    if not regression.degree or isinstance(errors, ClassicalErrors):
        return std
    polynomials = model.polynomials(X)
    slopes = linear_terms(polynomials, X.shape[1])
    # What the residuals' own slope shows, and what the curve's adds to the polynomial's.
    left = lead.regression.at(queries, lead.regression.residuals, _BIAS_RADIUS, 1)
    missed = regression.in_units(left.coefficients, 1)[:, 1:] * stretch
    if not model.is_differenced:
        missed += model.differentiate(model.curve, X) - slopes
    std = np.hypot(std, missed if model.offsets is None else np.hypot(missed, model.offsets.sds))
    for member in model.members if len(model.members) > 1 else []:
        alone = replace(model, members=[replace(member, weight=1.0)], monotone=None)
        other = model.differentiate(alone.curve, X)
        std = np.hypot(std, np.sqrt(member.band_weight) * (other - slopes))
    return std * model.link_slope(polynomials)
