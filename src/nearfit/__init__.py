"""Nonlinear regression that fits near the point you ask about.

Smooth a scatter plot   `smooth`, its estimator `LocalRegressor`, and statsmodels' `lowess`
Trend and seasons       `decompose`, and statsmodels' `STL`
Predict from a table    `fit`, its estimator `PiecewiseSVR`; `SVR`, `NuSVR`, `ParNuSVR`, `LSSVR`
Monitor a record        `fit` on rows in time order, then `TableModel.update`
Keep a model            `save` and `load`

Nothing needs scaling or tuning: a parameter left at None is chosen from the data.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearfit.local.lowess import lowess
    from nearfit.models.local import LocalRegressor
    from nearfit.models.piecewise import PiecewiseSVR
    from nearfit.models.svr import LSSVR, SVR, NuSVR, ParNuSVR
    from nearfit.seasonal.stl import STL
    from nearfit.storage.models import load, save
    from nearfit.workbench.decomposing import decompose
    from nearfit.workbench.decomposition import Decomposition
    from nearfit.workbench.fitting import fit
    from nearfit.workbench.model import TableModel
    from nearfit.workbench.smoothing import smooth
    from nearfit.workbench.smooths import Smooth

__version__ = "0.3.0"
__all__ = [
    "LSSVR",
    "STL",
    "SVR",
    "Decomposition",
    "LocalRegressor",
    "NuSVR",
    "ParNuSVR",
    "PiecewiseSVR",
    "Smooth",
    "TableModel",
    "decompose",
    "fit",
    "load",
    "lowess",
    "save",
    "smooth",
]

# Names load on first use, so that `nearfit --help` does not wait for NumPy and Numba.
_HOMES = {
    "LocalRegressor": "models.local",
    "SVR": "models.svr",
    "NuSVR": "models.svr",
    "ParNuSVR": "models.svr",
    "LSSVR": "models.svr",
    "PiecewiseSVR": "models.piecewise",
    "Smooth": "workbench.smooths",
    "TableModel": "workbench.model",
    "STL": "seasonal.stl",
    "Decomposition": "workbench.decomposition",
    "decompose": "workbench.decomposing",
    "fit": "workbench.fitting",
    "load": "storage.models",
    "save": "storage.models",
    "lowess": "local.lowess",
    "smooth": "workbench.smoothing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    return getattr(import_module(f"nearfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
