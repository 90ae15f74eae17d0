"""`fit`: from a table to a `TableModel` with its held-out scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearfit._progress import progress
from nearfit._rows import sample_rows
from nearfit._threads import threads
from nearfit._words import counted, listing
from nearfit.base import Regressor
from nearfit.table.arguments import check_level
from nearfit.table.encoding import Column
from nearfit.workbench.dataset import Dataset, Roles, read_dataset
from nearfit.workbench.holdout import Assessment, Score, cross_validate, deal
from nearfit.workbench.linear import LinearRegressor
from nearfit.workbench.methods import as_estimator, method_name
from nearfit.workbench.model import Evidence, TableModel, Validation, inputs_of
from nearfit.workbench.parts import fit_parts

_MOST_ROWS_KEPT, _MOST_CELLS_KEPT = 5000, 500_000  # For reports.


def fit(
    table: Any,
    y: str | None = None,
    x: str | Sequence[str] | None = None,
    group: str | None = None,
    by: str | None = None,
    weight: str | None = None,
    model: Any = None,
    *,
    level: float = 0.95,
) -> TableModel:
    """Fit a model to a table as it comes, and measure it on rows that it has not seen.

    Parameters
    ----------
    table : pandas, polars or Arrow table
    y : str, optional
        The target; by default the last column that has values.
    x : str or list of str, optional
        The predictors; by default the other columns, less identifiers and constants.
    group : str, optional
        Rows with one label here are left out together. Scores and intervals are for new groups.
    by : str, optional
        Rows with one label here get a fit of their own.
    weight : str, optional
        The rows' weights.
    model : estimator or str, optional
        A nearfit estimator, or "piecewise" (the default), "local", "svr", "nusvr", "lssvr",
        "parnusvr" or "linear".
    level : float, default=0.95
        The level of the intervals whose coverage is scored.

    Returns
    -------
    TableModel

    Examples
    --------
    >>> import pandas as pd, nearfit
    >>> table = pd.DataFrame({"line": list("AB") * 20, "load": [i / 4 for i in range(40)]})
    >>> model = nearfit.fit(table.assign(heat=table.load**2 + 9 * (table.line == "B")))
    >>> model
    PiecewiseSVR predicts 'heat' from 'line', 'load', trained on 40 rows.
    >>> model.predict(pd.DataFrame({"load": [4], "line": ["B"]})).round()
    array([25.])
    """
    named = [x] if isinstance(x, str) else [] if x is None else list(x)
    data = read_dataset(table, Roles(y, named, by, weight, group))
    return fit_dataset(data, as_estimator(model), level)


def fit_dataset(data: Dataset, estimator: Regressor[Any], level: float) -> TableModel:
    """Fit, and score the estimator beside linear regression."""
    check_level(level)
    with threads(estimator.n_jobs):
        model, splits = unscored(data, estimator), deal(data)
        with progress("Held-out error", estimator.verbose):
            found = cross_validate(data, splits, estimator, level)
        scores = [found.score(method_name(estimator), data.weights)]
        if not isinstance(estimator, LinearRegressor):
            floor = cross_validate(data, splits, LinearRegressor(), level)
            scores.append(floor.score("linear", data.weights))
    model.validation = validation_of(data, found, scores, level)
    return model


def unscored(data: Dataset, estimator: Regressor[Any]) -> TableModel:
    """Fit to all usable rows."""
    groups = fit_parts(data, estimator)
    notes = data.notes + coding_notes(data, groups[0].columns)
    return TableModel(data.target, data.by, inputs_of(data.inputs), groups, notes)


def coding_notes(data: Dataset, columns: list[Column]) -> list[str]:
    """Say what was done to the columns beyond reading them."""
    gaps, notes = np.isnan(data.inputs.data[data.usable]).sum(axis=0), []
    if gappy := [column.name for column, count in zip(columns, gaps, strict=True) if count]:
        rows = int(np.isnan(data.inputs.data[data.usable]).any(axis=1).sum())
        notes.append(f"Gaps in {listing(gappy)} ({counted(rows, 'row')}) are marked for the model.")
    return notes + [
        f"{column.name!r} is read as categories: {listing(column.categories, 5)}."
        for column in columns
        if column.kind == "category"
    ]


def validation_of(
    data: Dataset, found: Assessment, scores: list[Score], level: float
) -> Validation:
    """Describe the held-out answers, and keep a sample of them."""
    held = int(found.answered.sum())
    how = "at random" if data.group is None else f"in whole groups of {data.group!r}"
    method = f"Errors are on {counted(held, 'row')} held out {how}, a fifth at a time."
    if not held:
        method = "There are too few distinct rows to hold any out."
    elif "date" in data.inputs.kinds:
        method += " They measure filling in between dates, not forecasting."
    rows = np.flatnonzero(found.answered if held else data.usable)
    most = min(_MOST_ROWS_KEPT, _MOST_CELLS_KEPT // len(data.inputs.kinds))
    rows = rows[sample_rows(rows.size, most)]
    evidence = Evidence.of(data.take(rows), found.take(rows))
    return Validation(int(data.usable.sum()), held, level, method, scores, evidence)
