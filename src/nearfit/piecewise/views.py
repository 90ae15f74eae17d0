"""The base learners (views): each fits the target in a form of its own, in a metric of its own."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.rows import Training
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit._stats.scaling import moments, relative_weights
from nearfit.piecewise.component import Component, LogLink
from nearfit.piecewise.options import Options
from nearfit.piecewise.partition import (
    Geometry,
    Partition,
    learn_geometry,
    preselected,
    solve_partition,
    tune_partition,
)
from nearfit.piecewise.regions import Region
from nearfit.piecewise.terms import MAX_TERMS
from nearfit.piecewise.trend import Trend, TunedTrend, tune_trend
from nearfit.svr.kernels import ANOVA, LAPLACE, MATERN52

# The skewness of y from which some views take its logarithm. Lower bends targets that are better
# straight; `tables` suite.
_SKEWED = 0.8
# On fewer rows of the `tables` suite, further views treble the time and save 1% of the error, which
# is within chance. On twice as many they save 4%.
_MIN_ROWS = 60


class Form(NamedTuple):
    """What a view's cells fit, and in which space."""

    name: str
    residuals: bool = False  # Of a trend, whose value is then one more feature.
    kernel: int | None = None  # The Laplace kernel works on ranks.
    logarithm: bool = False
    derivative: int | None = None  # Of this order stands in for each spectrum.


@dataclass(frozen=True)
class View:
    """What all of a base learner's cells share."""

    name: str
    geometry: Geometry
    link: LogLink | None = None
    trend: Trend | None = None  # On the link's scale.

    def seen(self, rows: Training) -> Training:
        """Return the rows in the view's form."""
        return transformed(rows, self.link, self.trend)


class TunedView(NamedTuple):
    """A view with its cells' settings, and its weight in the blend."""

    view: View
    partition: Partition
    weight: float = 1.0


class Plan(NamedTuple):
    """The views to fit, of which the first fits y itself; and the trends of y and its logarithm."""

    views: list[View]
    trend: TunedTrend | None = None
    log_trend: TunedTrend | None = None

    def at(self, rows: Ints) -> "Plan":
        """Return the plan for some of its rows."""
        trends = (t and t._replace(residuals=t.residuals[rows]) for t in self[1:])
        return Plan(self.views, *trends)


def transformed(rows: Training, link: LogLink | None, trend: Trend | None = None) -> Training:
    """Take y to the link's scale, and subtract the trend, which becomes a feature."""
    rows = rows if link is None else replace(rows, y=link.logarithm(rows.y))
    if trend is None:
        return rows
    values = trend.predict(rows.X)
    return replace(rows, X=np.column_stack([rows.X, values]), y=rows.y - values)


def propose_views(rows: Training, options: Options) -> Plan:
    """Learn the trends, and the metric of each view that might suit these rows."""
    forms = _forms_to_try(rows, options)
    scales = sorted({form.logarithm for form in forms if form.residuals})  # Of the trends.
    is_short = len(rows) < _MIN_ROWS and rows.X.shape[1] > 1 and not options.spectra
    if is_short or not options.has_views:
        forms, scales = [], scales[:1]
    link = None
    if any(form.logarithm for form in forms):
        link = LogLink.of(rows.y, np.sign(_skewness(rows)))
    links = {False: None, True: link}
    tuned = map_threads(lambda is_log: tune_trend(transformed(rows, links[is_log])), scales)
    trends = dict(zip(scales, tuned, strict=True))
    main = learn_geometry(rows, options)

    def propose(form: Form) -> View:
        parts = links[form.logarithm], trends[form.logarithm].fit if form.residuals else None
        seen = transformed(rows, *parts)
        geometry = learn_geometry(seen, options, form.kernel, main.metric, form.derivative)
        return View(form.name, geometry, *parts)

    return Plan([View("y", main), *map_threads(propose, forms)], *tuned)


def tune_view(
    rows: Training,
    view: View,
    options: Options,
    report: Report = silent,
    region: Region | None = None,
) -> TunedView:
    """Choose a view's cells, in the whole table or in a `region` of it."""
    options = options if view.name == "y" else replace(options, loss="squared")
    return TunedView(view, tune_partition(view.seen(rows), view.geometry, options, report, region))


def with_preselection(rows: Training, tuned: TunedView, excess: Floats | None = None) -> TunedView:
    """Choose the vectors of the small cells, which is worth its time once the view is kept."""
    return tuned._replace(partition=preselected(tuned.view.seen(rows), tuned.partition, excess))


def solve_view(
    rows: Training, tuned: TunedView, report: Report = silent, excess: Floats | None = None
) -> tuple[Component, Ints]:
    """Fit a view's cells; return them, and each row's role."""
    view, partition, weight = tuned
    cells, roles = solve_partition(view.seen(rows), partition, report, excess)
    named = replace(cells, X=rows.X, name=view.name, weight=weight)
    return replace(named, trend=view.trend, link=view.link), roles


def _forms_to_try(rows: Training, options: Options) -> list[Form]:
    # Besides y itself. Views that differ in kind gain most from stacking; `tables` suite.
    n, p = rows.X.shape
    is_default = options.partition == "auto" and options.preselect != "center"
    if not is_default or options.loss == "epsilon" or n < MIN_SAMPLE or np.ptp(rows.y) == 0:
        return []
    is_skewed = abs(_skewness(rows)) > _SKEWED and np.unique(rows.y).size > 2
    if p == 1:  # Along one predictor, the cells are already the better curve.
        return [Form("log y", logarithm=True)] * is_skewed
    log = "log " * is_skewed
    forms = [
        Form("y by ranks", kernel=LAPLACE),
        Form(f"{log}y by ANOVA", kernel=ANOVA, logarithm=is_skewed),
    ]
    if p <= MAX_TERMS:
        forms += [
            Form("residuals", residuals=True),
            Form(f"{log}residuals by ranks", residuals=True, kernel=LAPLACE, logarithm=is_skewed),
        ]
    if options.spectra:
        names = "y by smoothed spectra", "y by slopes", "y by curvatures"
        forms += [Form(name, kernel=MATERN52, derivative=k) for k, name in enumerate(names)]
        forms += [
            Form("log y by slopes", kernel=MATERN52, logarithm=True, derivative=1)
        ] * is_skewed
    return forms


def _skewness(rows: Training) -> float:
    weights = relative_weights(rows.weights, capped=True)
    center, sd = moments(rows.y, weights)
    return float(np.average(((rows.y - center) / sd) ** 3, weights=weights))
