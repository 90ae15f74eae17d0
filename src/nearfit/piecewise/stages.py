"""The three stages of piecewise SVR: a trend and piecewise base learners, stacked.

Each base learner (component) fits the target in its own form. Their weights minimise the
leave-one-out error of the blend: stacked regression (Breiman 1996).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.progress import Report, part_of, silent
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.averaging import stacking_weights
from nearfit._stats.folds import nested_residuals
from nearfit._stats.robust import without_typos
from nearfit._stats.rows import Prepared, Training
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_SAMPLE, sample_rows
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.ties import merge_rows, split_replicates
from nearfit.calibration.calibration import BayesianErrors, HeldOut, calibrate
from nearfit.piecewise.blend import Blend
from nearfit.piecewise.component import Component, LogLink
from nearfit.piecewise.options import Options
from nearfit.piecewise.partition import (
    Partition,
    learn_geometry,
    plain_metric,
    solve_partition,
    tune_partition,
)
from nearfit.piecewise.terms import MAX_TERMS
from nearfit.piecewise.trend import Trend, TrendSettings, TunedTrend, solve_trend, tune_trend

MAX_FEATURES = 2000  # A stated limit: the metric's search grows with them.
# These trade error against time in the `tables` suite.
_MAX_COMPONENTS = 3  # Each costs as much to predict as the first; a fourth gains about 0.2%.
_LONG_TABLE = 30_000  # A longer table first picks two components, on a fifth of this many rows.
_SKEWED = 0.8  # The skewness of y from which its logarithm is tried. Lower only costs time.
_MAX_INFLATION = 5.0  # Of a residual by the trend's leverage: more lets a few rows set the weights.


class Form(NamedTuple):
    """What a component's cells fit, and in which space."""

    residuals: bool = False  # Of the trend, whose value is then one more feature.
    ranks: bool = False
    logarithm: bool = False


FORMS = {
    "y": Form(),
    "residuals": Form(residuals=True),
    "residuals by ranks": Form(residuals=True, ranks=True),
    "log y": Form(logarithm=True),
    "y by ranks": Form(ranks=True),
}


@dataclass(frozen=True)
class ComponentSettings:
    """One base learner."""

    name: str
    partition: Partition
    link: LogLink | None
    residuals: Floats  # Held out, in y's units.
    weight: float = 1.0


@dataclass(frozen=True)
class Settings:
    """The blend. Its first component fits y itself, and is kept even at weight zero."""

    options: Options
    components: list[ComponentSettings]
    trend: TrendSettings | None
    trend_weight: float
    residuals: Floats  # The blend's, held out, at the rows that were searched.


def prepare(given: Training, options: Options) -> Prepared:
    """Merge copies but not replicates, and winsorize typos."""
    rows, origins = merge_rows(given)
    rows, sources = split_replicates(rows)
    first = np.where(origins.row >= 0, np.searchsorted(sources, origins.row), -1)
    y = rows.y
    if options.loss != "squared":
        y = without_typos(plain_metric(rows).locate(rows.X), y)
    return Prepared(replace(rows, y=y), replace(origins, row=first), rows.y[y != rows.y].tolist())


def tune(rows: Training, options: Options, report: Report = silent) -> Settings:
    """Choose the components, with their metrics, cells and weights."""
    names = _names_to_try(rows, options)
    has_trend = "residuals" in names
    if len(rows) > _LONG_TABLE and len(names) > 2:
        screening = _stack(rows.sample(_LONG_TABLE // 5), names, has_trend, options, silent, 2)
        names = [component.name for component in screening.components]
    return _stack(rows, names, has_trend, options, report, _MAX_COMPONENTS)


def solve(rows: Training, settings: Settings, report: Report = silent) -> Blend:
    """Fit the trend, and every cell of every component."""
    trend = None if settings.trend is None else solve_trend(rows, settings.trend)
    components = []
    for i, chosen in enumerate(settings.components):
        base = trend if FORMS[chosen.name].residuals else None
        part = part_of(report, i / len(settings.components), 1 / len(settings.components))
        cells = solve_partition(_transformed(rows, base, chosen.link), chosen.partition, part)
        components.append(
            replace(
                cells,
                X=rows.X,
                name=chosen.name,
                weight=chosen.weight,
                trend=base,
                link=chosen.link,
            )
        )
    main = settings.components[0].partition
    errors = main.errors_by_cell(settings.residuals)
    return Blend(components, trend, settings.trend_weight, errors, main.division)


def calibrate_blend(rows: Training, settings: Settings, model: Blend) -> BayesianErrors:
    """Learn the noise from the search's residuals, or from nested folds if the rows are few."""
    nested = nested_residuals(rows, lambda train: solve(train, tune(train, settings.options)))
    tested, residuals = nested or (np.arange(len(rows)), settings.residuals)
    return BayesianErrors(calibrate(held_out(rows, tested, residuals, model.main, LARGE_SAMPLE)))


def held_out(
    rows: Training, tested: Ints, residuals: Floats, main: Component, size: int
) -> HeldOut:
    """Return a sample of the tested rows' residuals, each with the fit's variance without it."""
    sample = sample_rows(tested.size, size)
    weights = relative_weights(rows.weights, capped=True)
    if rows.groups is not None:
        weights = weights / np.bincount(rows.groups)[rows.groups]
    test = replace(rows, weights=weights).take(tested[sample])
    variances = main.held_out_variances(test.X, test.weights)
    return HeldOut(
        test.X,
        test.y - residuals[sample],
        residuals[sample],
        variances,
        test.groups,
        levels=test.levels,
    )


def _names_to_try(rows: Training, options: Options) -> list[str]:
    n, p = rows.X.shape
    is_default = options.partition == "auto" and options.preselect != "center"
    if not is_default or options.loss == "epsilon" or n < MIN_SAMPLE or np.ptp(rows.y) == 0:
        return ["y"]
    is_skewed = abs(_skewness(rows)) > _SKEWED and np.unique(rows.y).size > 2
    return [
        name
        for name, form in FORMS.items()
        # Along one predictor, the cells are already the better curve.
        if (1 < p <= MAX_TERMS or not form.residuals)
        and (p > 1 or not form.ranks)
        and (is_skewed or not form.logarithm)
    ]


def _skewness(rows: Training) -> float:
    weights = relative_weights(rows.weights, capped=True)
    center, sd = moments(rows.y, weights)
    return float(np.average(((rows.y - center) / sd) ** 3, weights=weights))


def _transformed(rows: Training, trend: Trend | None, link: LogLink | None) -> Training:
    if trend is not None:
        values = trend.predict(rows.X)
        return replace(rows, X=np.column_stack([rows.X, values]), y=rows.y - values)
    return rows if link is None else replace(rows, y=link.logarithm(rows.y))


def _stack(
    rows: Training, names: list[str], has_trend: bool, options: Options, report: Report, size: int
) -> Settings:
    trend = tune_trend(rows) if has_trend else None
    geometry = learn_geometry(rows, options, rounds=2)
    main = tune_partition(rows, geometry, options, part_of(report, 0, 1 / len(names)))
    components = [ComponentSettings("y", main, None, main.residuals)]
    squared = replace(options, loss="squared")
    for i, name in enumerate(names[1:], 1):
        part = part_of(report, i / len(names), 1 / len(names))
        components.append(_tune_component(rows, name, trend, squared, part))
    residuals = np.column_stack([c.residuals for c in [*components, trend] if c is not None])
    weights = relative_weights(rows.weights, capped=True)
    # Where several fit exactly, rounding errors must not prefer cells to the smoother trend.
    stacked = stacking_weights(residuals, weights, len(components), size, 1e-3 * geometry.unit)
    components = [
        replace(component, weight=float(weight))
        for component, weight in zip(components, stacked, strict=False)
        if weight or component.name == "y"
    ]
    if trend is None:
        return Settings(options, components, None, 0.0, residuals @ stacked)
    return Settings(options, components, trend.settings, float(stacked[-1]), residuals @ stacked)


def _tune_component(
    rows: Training,
    name: str,
    trend: TunedTrend | None,
    options: Options,
    report: Report,
) -> ComponentSettings:
    form = FORMS[name]
    base = trend if form.residuals else None
    link = LogLink.of(rows.y, np.sign(_skewness(rows))) if form.logarithm else None
    seen = _transformed(rows, None if base is None else base.fit, link)
    geometry = learn_geometry(seen, options, form.ranks)
    partition = tune_partition(seen, geometry, options, report)
    residuals = partition.residuals
    if link is not None:
        link = link.smeared(seen.y - residuals, rows.y, rows.weights)
        residuals = rows.y - link.mean(seen.y - residuals)
    if base is not None:  # The cells saw a trend that had seen each row: divide by 1 - leverage.
        inflation = np.divide(base.residuals, seen.y, np.ones(len(rows)), where=seen.y != 0)
        residuals = residuals * np.clip(inflation, 1, _MAX_INFLATION)
    return ComponentSettings(name, partition, link, residuals)
