"""Prepare a `TableModel` and its rows for drawing."""

from functools import partial

import numpy as np
import pandas as pd

from nearfit._typing import Floats
from nearfit.report.fits import Axis, Fit, has_varying_span
from nearfit.workbench.model import GroupModel, Inputs, TableModel


def table_fits(model: TableModel, inputs: Inputs, y: Floats, level: float, kind: str) -> list[Fit]:
    """Return one `Fit` for each group that has rows."""
    fits = []
    for group, rows, values in model.split(inputs):
        axes = [
            Axis(c.name, np.where(c.positions(v) < 0, np.nan, c.positions(v)), False, c.categories)
            if c.kind == "category"
            else Axis(
                c.name + " (days)" * (c.kind == "duration"), v.to_numpy(float), c.kind == "date"
            )
            for c, v in zip(group.columns, values, strict=True)
        ]
        as_inputs = partial(_as_inputs, group)
        fit = Fit(
            axes,
            model.target,
            y[rows],
            lambda table, read=as_inputs: model.values(read(table)),  # type: ignore[misc]
            lambda table, read=as_inputs: model.band(read(table), level, kind),  # type: ignore[misc]
            f"{100 * level:g}% {kind} band",
            group.label,
            partial(_spans, model, group) if has_varying_span(group.estimator) else None,
        )
        if np.isfinite(fit.table).any(axis=0).all():
            fits.append(fit)
    return fits


def _spans(model: TableModel, group: GroupModel, table: Floats) -> Floats:
    return model.apply(_as_inputs(group, table), lambda e, X, _: e.span_at(X), 1)[:, 0]


def _as_inputs(group: GroupModel, table: Floats) -> Inputs:
    values = [
        pd.Series(np.array([*column.categories, "\0"])[np.nan_to_num(v, nan=-1).astype(int)])
        if column.kind == "category"
        else pd.Series(v)
        for column, v in zip(group.columns, table.T, strict=True)
    ]
    return Inputs(values, np.full(len(table), group.label, object))
