"""What a piecewise model remembers of the training rows that its predictions do not need."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State, cached_on
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats, Ints
from nearfit.models.fit import Fit
from nearfit.piecewise.blend import Blend
from nearfit.piecewise.cell import IN_TUBE
from nearfit.table.imputation import rows_to_keep


@dataclass(frozen=True)
class Selection(State):
    """Enough for `support_`, `dropped_`, `cells_` and `plot`."""

    roles: Annotated[Ints, "given"]  # Of the user's rows.
    sizes: Annotated[Ints, "cells"]  # How many distinct rows each cell owns.
    X: Annotated[Floats, "shown features"]  # A sample, the same as for imputation,
    y: Annotated[Floats, "shown"]
    shown_roles: Annotated[Ints, "shown"]  # and its roles.


def selection(fit: Fit[Blend]) -> Selection:
    """Return what stands for the training rows in a model file."""

    def summarize() -> Selection:
        rows = fit.training.rows
        origins = fit.training.origins.row
        model = fit.predictor
        with threads(None):
            sizes = np.bincount(model.apply(rows.X), minlength=len(model.main.cells))
        shown = rows_to_keep(*rows.X.shape)
        # Equal replicates follow the one row that `origins` names, and any may be the vector.
        firsts = np.unique(origins[origins >= 0])
        highest = np.maximum.reduceat(model.roles, firsts)
        roles = np.where(origins < 0, IN_TUBE, highest[np.searchsorted(firsts, origins)])
        return Selection(roles, sizes, rows.X[shown], rows.y[shown], model.roles[shown])

    return fit.kept if isinstance(fit.kept, Selection) else cached_on(fit, "selection", summarize)
