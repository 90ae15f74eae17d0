"""Open a model file for `predict` and `check`."""

import os
from math import inf
from typing import Any

import numpy as np

from nearfit.cli.options import note
from nearfit.io.table import Table, listing
from nearfit.io.values import ValueReader
from nearfit.storage.models import load
from nearfit.workbench.columns import Column
from nearfit.workbench.model import GroupModel, TableModel


def open_model(path: str) -> Any:
    """Load a model file."""
    if not os.path.isfile(path):
        raise ValueError(f"There is no model file {path!r}. Make one with `nearfit fit -o MODEL`.")
    return load(path)


def for_table(model: Any, table: Table, reader: ValueReader) -> TableModel:
    """Return a model that reads tables. An estimator saved from Python has only column names."""
    if isinstance(model, TableModel):
        return model
    if len(model._models) > 1:
        raise ValueError("This model has several targets. Use it from Python, with nearfit.load.")
    count = model.n_features_in_
    names = list(getattr(model, "feature_names_in_", table.names[:count]))
    if not hasattr(model, "feature_names_in_"):
        if len(table.names) not in (count, count + 1):
            raise ValueError(
                f"The model has no column names, so {table.source} must have just its {count} "
                "predictors, in order, and perhaps the target."
            )
        note(f"The model has no column names; taking {listing(names)} in that order.")
    columns = []
    for name in names:
        kind = reader.kind(table, table.find(name)) if table.matches(name) else "number"
        kind = kind if kind in ("date", "duration") else "number"
        columns.append(Column(name, kind, None, None, None, -inf, inf, [], np.empty((0, 0))))
    others = [
        name for name in table.names if not any(table.find(name) in table.matches(n) for n in names)
    ]
    return TableModel(
        others[-1] if others else "y", None, [GroupModel("", columns, model, list(range(count)))]
    )
