"""`decompose`: a trend and seasons, with no settings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, find, listing
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.sampling import LARGE_SAMPLE, MIN_GUESS
from nearfit.seasonal import stages
from nearfit.seasonal.calendar import MIN_CYCLES, NAMES, YEAR, Clock, read_clock
from nearfit.table.arguments import check_level
from nearfit.table.dataset import Dataset, rows_by_label
from nearfit.table.frame import Frame
from nearfit.table.months import as_months
from nearfit.table.parser import Parser
from nearfit.table.values import as_times
from nearfit.workbench.arrays import read_arrays
from nearfit.workbench.decomposition import Decomposition, described_period
from nearfit.workbench.reading import read_dataset
from nearfit.workbench.roles import Roles
from nearfit.workbench.zones import with_local_clock


def decompose(
    x: Any,
    y: Any = None,
    periods: Any = None,
    data: Any = None,
    *,
    level: float = 0.95,
    missing: Any = (),
) -> Decomposition:
    """Split a series into a trend, seasons and a remainder.

    It finds the periods, whether seasons add to the trend or multiply it, how quickly each changes,
    and which readings are outliers.

    Parameters
    ----------
    x : array-like of shape (n,), or a column name
        Dates or numbers, or a year's column and a month's; in any order, evenly spaced or not.
        Dates with a time zone follow their local clock. Without `y`, a pandas Series, whose
        index is the time.
    y : array-like of shape (n,), or a column name
        It may have missing values, which are filled in.
    periods : number, duration, "day", "week", "month", "year", or a list of them, optional
        In x's units, or in days if x is dates. By default they are found; [] gives only a trend.
    data : pandas, polars or Arrow table, optional
        Where columns are looked up by name.
    level : float, default=0.95
        The confidence level of the trend's band.
    missing : value, list of values or "none", optional
        What stands for a missing value, as in `fit`.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> import numpy as np
    >>> from nearfit import decompose
    >>> t = np.arange(48)
    >>> parts = decompose(t, t / 10 + np.tile([2, -1, -3, 2], 12))
    >>> parts.periods, parts.seasonal[:4].round(1)
    ([4.0], array([ 2., -1., -3.,  2.]))
    """
    check_level(level)
    if y is None:
        if not isinstance(x, pd.Series):
            raise TypeError("Give x and y, or one pandas Series whose index is the time.")
        x, y = x.index, x
    read = read_arrays("decompose", x, y, data, missing)
    if read.targets.ndim > 1:
        raise ValueError("y must be one series. For several, call decompose once for each.")
    rows = in_local_time(
        read.of_target(read.rows.target, read.targets), pd.DataFrame(read.x).iloc[:, 0]
    )
    return replace(decompose_rows(rows, periods, level), index=read.index)


def in_local_time(rows: Dataset, cells: pd.Series) -> Dataset:
    """Return the rows with their one predictor as `times`, given its cells."""
    if (months := as_months(rows.inputs.columns)) is not None:
        names = rows.inputs.display_names
        note = f"Read {listing(names)} as the calendar's months."
        return replace(rows, inputs=Frame.of(names[:1], [months]), notes=[*rows.notes, note])
    kinds = rows.inputs.kinds
    if len(kinds) > 1 or kinds[0] == "category":
        raise ValueError(
            "The time must be one column of dates or numbers, or a year and then its month or "
            "quarter. Name it with `x=`."
        )
    rows = replace(rows, times=rows.inputs.data[:, 0], time=rows.inputs.display_names[0])
    return with_local_clock(rows, cells) if kinds[0] == "date" else rows


def _series(rows: Dataset) -> tuple[Ints, Clock, stages.Series]:
    # The rows that have a time, in its order, and then in y's.
    times = rows.inputs.data[:, 0] + (0 if rows.offsets is None else rows.offsets)
    order = np.flatnonzero(~np.isnan(times))
    if not (np.diff(times[order]) > 0).all():
        order = order[np.lexsort((rows.y[order], times[order]))]
    clock = read_clock(times[order], rows.inputs.kinds[0] == "date")
    is_read = ~np.isnan(rows.y[order])
    return (
        order,
        clock,
        stages.Series(clock, np.where(is_read, rows.y[order], 0), 1.0 * is_read),
    )


def _given_steps(periods: Any, clock: Clock, is_read: Any, kind: str) -> list[float]:
    by_name = {name: days for days, name in NAMES.items()}
    length = np.ptp(clock.steps[is_read]) + 1
    steps = set()
    for given in [periods] if np.ndim(periods) == 0 else periods:
        try:
            period = float(given)
        except (TypeError, ValueError):
            try:
                period = by_name.get(given) or pd.Timedelta(given) / pd.Timedelta(days=1)
            except (TypeError, ValueError):
                period = np.nan
            period = period if kind != "number" else np.nan
        if not 0 < period < np.inf:
            allowed = (
                "a positive number"
                + ', a duration such as "12h", "day", "week", "month" or "year"'
                * (kind != "number")
            )
            raise ValueError(f"A period must be {allowed}; got {given!r}.")
        # A year of months is 12 of them, whether it is called 365 days or 365.25.
        period = next((p for p in NAMES if clock.is_dated and abs(period / p - 1) < 1e-3), period)
        name = described_period(period, kind)
        if (count := clock.in_steps(period)) < 2:
            raise ValueError(
                f"A period of {name} needs two rows in each cycle, and these are "
                f"{described_period(clock.unit, kind)} apart."
                + ' With dates, a period is in days, not rows; or say "year".'
                * clock.is_dated
            )
        if length + 0.5 < MIN_CYCLES * count:
            raise ValueError(
                f"The series is too short for a period of {name}: it covers "
                f"{length / count:.2f} cycles, and {MIN_CYCLES} are needed."
            )
        steps.add(count)
    return sorted(steps)


def decompose_rows(rows: Dataset, periods: Any, level: float) -> Decomposition:
    """Decompose rows that have been read."""
    kind = rows.inputs.kinds[0]
    times = rows.inputs.data[rows.usable, 0]
    if not (times != times[:1]).any():
        raise ValueError(f"{rows.target!r} needs readings at two or more different times.")
    order, clock, series = _series(rows)
    given = None if periods is None else _given_steps(periods, clock, series.weights > 0, kind)
    unit = float(np.abs(series.y).max()) or 1.0  # Keeps squares in range.
    with threads(None):
        settings = stages.tune(series._replace(y=series.y / unit), given)
        parts = stages.solve(settings, level)

    def placed(values: Floats) -> Floats:
        result = np.full(rows.y.size, np.nan)
        result[order] = values * unit
        return result

    notes = rows.notes + _notes(rows, series, periods, bool(parts.seasons))
    seasons = {_in_units(p, clock): placed(values) for p, values in parts.seasons.items()}
    is_outlier = np.zeros(rows.y.size, bool)
    is_outlier[order] = parts.robustness < 0.5
    jumps = rows.inputs.data[order[np.searchsorted(series.steps, parts.jumps)], 0]
    return Decomposition(
        trend=placed(parts.trend),
        lower=placed(parts.lower),
        upper=placed(parts.upper),
        seasons=seasons,
        fitted=placed(parts.fitted),
        is_product=settings.is_product,
        is_outlier=is_outlier,
        jumps=as_times(jumps, kind) if kind != "number" else jumps,
        level=level,
        rows=replace(rows, notes=notes),
        index=pd.RangeIndex(rows.y.size),
    )


def _notes(rows: Dataset, series: stages.Series, periods: Any, has_season: bool) -> list[str]:
    clock = series.clock
    steps = series.steps[series.weights > 0]
    notes = []
    if repeats := int(np.sum(np.diff(steps) == 0)):
        notes.append(f"Times repeat, in {counted(repeats, 'reading')}; each of them counts.")
    if undated := rows.y.size - series.y.size:
        notes.append(f"{counted(undated, 'row')} with no time got no parts.")
    if not clock.is_dated:
        return notes
    years = (np.ptp(steps) + 1.5) * clock.unit / YEAR
    if periods is None and not has_season and 0.5 < years < MIN_CYCLES:
        notes.append("The series is too short to test for a season of a year, which takes two.")
    if clock.unit < 0.99 and any(str(period).isdigit() for period in np.ravel(periods)):
        notes.append('With dates, a plain number as a period is in days; for hours, say "24h".')
    return notes


def _in_units(steps: float, clock: Clock) -> float:
    return float(f"{steps * clock.unit:.8g}")


def season_notes(rows: Dataset) -> list[str]:
    """Point to `decompose`, if a smooth's rows are a series with a strong season."""
    kinds = rows.inputs.kinds
    if rows.by or rows.groups is not None or kinds not in (["date"], ["number"]):
        return []
    rows = rows.take(rows.usable)
    x = rows.inputs.data[:, 0]
    rows = rows.take(np.argsort(x)[-5 * LARGE_SAMPLE :])
    if (
        np.unique(x).size < MIN_GUESS
        or (kinds == ["number"] and (x % 1).any())
        or not np.ptp(rows.y)
    ):
        return []
    _, clock, series = _series(rows)
    period = stages.strong_period(series._replace(y=series.y / np.abs(series.y).max()))
    if period is None:
        return []
    name = described_period(_in_units(period, clock), kinds[0])
    return [
        f"{rows.target!r} has a strong season of {name}: `decompose` separates it from the trend."
    ]


class Decomposed(NamedTuple):
    """Each part of a table that `by` divides, the columns of them all, and what to tell."""

    results: dict[str, Decomposition]
    columns: pd.DataFrame
    messages: list[str]


def decompose_table(
    table: pd.DataFrame, roles: Roles, parser: Parser, periods: Any, level: float
) -> Decomposed:
    """Decompose a table's target along its time: its only dates, or its only other column."""
    rows = read_dataset(table, roles, parser)
    inputs = rows.inputs
    if inputs.kinds.count("date") == 1 and not roles.x:
        j = inputs.kinds.index("date")
        rows = replace(rows, inputs=Frame.of([inputs.display_names[j]], [inputs.column(j)]))
    rows = in_local_time(
        rows, table.iloc[:, find(list(table.columns), rows.inputs.display_names[0])]
    )
    results = {}
    messages = list(rows.notes)
    for label, own in rows_by_label(rows).items():
        where = f"{label or '(blank)'}: " * bool(rows.by)
        try:
            parts = decompose_rows(replace(rows.take(own), notes=[]), periods, level)
        except ValueError as error:
            messages.append(failure := f"{where}{error}")
            continue
        results[label] = replace(parts, index=pd.Index(own))
        messages += [where + line.strip() for line in repr(parts).splitlines()]
    if not results:
        raise ValueError(failure)
    columns = pd.concat([parts.to_frame() for parts in results.values()]).reindex(
        range(rows.y.size)
    )
    return Decomposed(results, columns, messages)
