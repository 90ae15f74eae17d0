"""What `smooth` returns for several targets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats
from nearfit.models.base import with_fits
from nearfit.workbench.smooths import Smooth

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Smooths:
    """A `Smooth` of each target, on the rows that it has; `result[name]` gives one.

    Attributes
    ----------
    fitted, lower, upper : ndarray of shape (n, n_targets)
    model : LocalRegressor
        Of all targets. With `by`, a dict of them, for the groups that have every target.
    notes : list of str
    """

    each: dict[Any, Smooth]

    def __getitem__(self, target: Any) -> Smooth:
        return self.each[target]

    def _stacked(self, name: str) -> Floats:
        return np.column_stack([getattr(one, name) for one in self.each.values()])

    @property
    def fitted(self) -> Floats:
        return self._stacked("fitted")

    @property
    def lower(self) -> Floats:
        return self._stacked("lower")

    @property
    def upper(self) -> Floats:
        return self._stacked("upper")

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for one in self.each.values() for note in one.notes))

    @property
    def model(self) -> Any:
        def joint(models: list[Any]) -> Any:
            return with_fits(models[0], [model.fits_[0] for model in models], y_is_vector=False)

        models = [one.model for one in self.each.values()]
        if not isinstance(models[0], dict):
            return joint(models)
        shared = [key for key in models[0] if all(key in model for model in models)]
        return {key: joint([model[key] for model in models]) for key in shared}

    def _beside(self, method: str, *args: Any, **options: Any) -> pd.DataFrame:
        frames = {name: getattr(one, method)(*args, **options) for name, one in self.each.items()}
        return pd.concat(frames, axis=1)

    def to_frame(self) -> pd.DataFrame:
        """Return `Smooth.to_frame` of each target, under a first level of the columns."""
        return self._beside("to_frame")

    def predict(self, x: Any, by: Any = None) -> pd.DataFrame:
        """Return `Smooth.predict` of each target, under a first level of the columns."""
        return self._beside("predict", x, by)

    def centiles(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Return `Smooth.centiles` of each target, under a first level of the columns."""
        return self._beside("centiles", *args, **options)

    def plot(self, points: bool = True, centiles: Any = None) -> Figure:
        """Draw a panel for each target; the arguments are those of `Smooth.plot`."""
        from nearfit.report.smooths import plot_targets

        return plot_targets(list(self.each.values()), points, centiles)

    def summary(self) -> str:
        """Describe each target's curves in a few lines."""
        return "\n".join(one.summary() for one in self.each.values())

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *self.notes])
