"""Choose one span or bandwidth, and the degree, by leave-one-out error."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import SMALL_SAMPLE, sample_rows
from nearfit.local.bandwidths import Bandwidth, FixedRadius, FixedSpan
from nearfit.local.engine.smoother import Engine, Smoother
from nearfit.local.engine.terms import term_count
from nearfit.local.engine.windows import GAUSSIAN
from nearfit.local.robust import rounding_level

WIDEST_SPAN = 4.0  # Every row then has at least two thirds of the full weight.
_ALL = slice(None)
# These bound the time of the `waiting` suite's slow shapes, at some cost in error.
_WINDOW_WORK = 4e6  # A window's rows times its terms squared.
_SCORING_WORK = 5e6  # The rows scored times the predictors squared,
_MIN_ROWS_SCORED = 200  # though never fewer rows than these.
# A fit's variance is at most about this many times terms / rows of its error, since in several
# dimensions most of a window's rows lie near its edge. The search stops where the rest is bias.
_VARIANCE_PER_TERM = 8.0


class LeaveOneOut:
    """The errors at some rows when each leaves its window, with its copies (Allen 1974).

    If the rows have `groups`, these are folds, and each is taken out as a whole.
    """

    def __init__(
        self, engine: Engine, data: Training, window: int, rows: Ints | slice, copies: Floats
    ) -> None:
        y = data.y
        weights = data.weights
        folds = data.groups
        self.engine = engine
        self.window = window
        self.n = y.size
        self.folds = None
        training = [weights]
        if folds is not None:
            distinct, folds = np.unique(folds, return_inverse=True)
            training = [weights * (folds != fold) for fold in range(distinct.size)]
            self.folds = folds[rows]
            training = [w if w.any() else weights for w in training]
        self.smoothers = [Smoother(engine, y, w) for w in training]
        self.queries = data.X[rows]
        self.y = y[rows]
        self.weights = weights[rows] / max(weights[rows].sum(), np.finfo(float).tiny)
        self.removed = (weights * copies)[rows]
        # A row that its window cannot predict (a lone far x) must not decide the choice: no
        # error counts as more than four times what ignoring x would typically cost.
        deviations = self.y - self.weights @ self.y
        self.worst = 4 * np.sqrt(deviations**2 + self.weights @ deviations**2)
        self.floor = rounding_level(y) ** 2 * 1e4

    def errors(
        self, radii: Floats, degree: int, part: Ints | slice = _ALL, capped: bool = True
    ) -> tuple[Floats, Floats]:
        """Return (y - fit) / (1 - leverage) and the leverages, for a part of the rows."""
        queries = self.queries[part]
        worst = self.worst[part]
        if self.folds is None:
            fits = self.smoothers[0].fit(queries, radii, self.window, degree)
            leverage = self.removed[part] * fits.influence
            errors = (self.y[part] - fits.values) / np.maximum(1 - leverage, 1e-9)
            errors[leverage >= 1 - 1e-9] = np.inf
        else:
            errors = self.y[part].copy()
            leverage = self.removed[part].copy()
            for fold, smoother in enumerate(self.smoothers):
                is_test = self.folds[part] == fold
                fits = smoother.fit(queries[is_test], radii[is_test], self.window, degree)
                errors[is_test] -= fits.values
                leverage[is_test] *= fits.influence
            leverage /= 1 + leverage
        return errors.clip(-worst, worst, out=errors) if capped else errors, leverage

    def score(self, bandwidth: Bandwidth, degree: int) -> float:
        """Return the mean squared error, which is never below the rounding level."""
        errors, _ = self.errors(bandwidth.radii(self.engine, self.queries, self.n), degree)
        return max(float(self.weights @ errors**2), self.floor)


def scored_rows(n: int, n_features: int) -> Ints:
    """Return the rows to score with several predictors; with very many, each costs more."""
    return sample_rows(
        n, int(np.clip(_SCORING_WORK / n_features**2, _MIN_ROWS_SCORED, SMALL_SAMPLE))
    )


def smallest_window(n_features: int, degree: int, window: int) -> int:
    """Return the smallest window worth trying; a Gaussian one reaches far beyond its radius."""
    return 2 if window == GAUSSIAN else term_count(n_features, degree) + 2


def affordable_span(n: int, n_features: int, degree: int) -> float:
    """Return the widest span at which the default tries this degree.

    A window costs rows x terms^2. Where curved fits would cost more, a plane must do.
    """
    rows = _WINDOW_WORK / term_count(n_features, degree) ** 2
    return rows / n if degree > 1 and n_features > 1 and rows < n else WIDEST_SPAN


def _minimize(
    score: Callable[[float], float],
    grid: tuple[float, float, float],
    rounds: int,
    variance_share: Callable[[float], float],
) -> tuple[float, float]:
    # Walk a geometric grid upward, then halve the step around the best. Ties go to the widest.
    narrowest, widest, step = grid
    scores: dict[float, float] = {}

    def best() -> float:
        lowest = min(scores.values())
        return max(size for size, value in scores.items() if value <= lowest * (1 + 1e-9))

    count = 1 + max(math.ceil(math.log(widest / narrowest, step) - 1e-9), 0)
    for size in np.geomspace(narrowest, widest, count):
        scores[size] = score(size)
        if scores[size] * (1 - variance_share(size)) > scores[best()]:  # The rest is bias.
            break
    for _ in range(rounds):
        step = math.sqrt(step)
        center = best()
        for size in center / step, center * step:
            if narrowest < size < widest:
                scores[size] = score(size)
    return float(best()), scores[best()]


def _best_size(
    validation: LeaveOneOut,
    kind: type[FixedSpan] | type[FixedRadius],
    degree: int,
    rounds: int,
    widest: float,
) -> tuple[Bandwidth, float]:
    n = validation.n
    p = validation.queries.shape[1]
    narrowest = min(smallest_window(p, degree, validation.window) / n, 1.0, widest)
    if kind is FixedRadius:
        narrow, wide = (
            FixedSpan(span).radii(validation.engine, validation.queries, n)
            for span in (narrowest, widest)
        )
        widest = float(wide.max()) or 1.0
        narrowest = float(np.median(narrow[narrow > 0])) if narrow.any() else widest / n

    def variance_share(size: float) -> float:
        # Along a line wide windows cost no more, so there every one is tried.
        if p == 1 or kind is FixedRadius:
            return 1.0
        return _VARIANCE_PER_TERM * term_count(p, degree) / (size * n)

    grid = narrowest, widest, 1.5 if p == 1 else 2.0
    size, score = _minimize(
        lambda size: validation.score(kind(size), degree), grid, rounds, variance_share
    )
    return kind(size), score


class Choice(NamedTuple):
    """A bandwidth and a degree, with their mean squared leave-one-out error."""

    bandwidth: Bandwidth
    degree: int
    error: float


def best_bandwidth(
    validation: LeaveOneOut,
    degrees: Sequence[int],
    given: Bandwidth | type[FixedSpan] | type[FixedRadius],
    report: Report = silent,
    rounds: int = 3,
    thrifty: bool = False,
) -> Choice:
    """Return the best bandwidth of the given type (or the given one), degree and score.

    Ties go to the lower degree. A `thrifty` search keeps to affordable spans.
    """
    results: list[Choice] = []
    for degree in degrees:
        if isinstance(given, type):
            widest = WIDEST_SPAN
            if thrifty and results:
                widest = affordable_span(validation.n, validation.queries.shape[1], degree)
            bandwidth, score = _best_size(validation, given, degree, rounds, widest)
        else:
            bandwidth = given
            score = validation.score(given, degree)
        results.append(Choice(bandwidth, degree, score))
        report(len(results) / len(degrees))
    lowest = min(result.error for result in results)
    return next(result for result in results if result.error <= lowest * (1 + 1e-9))
