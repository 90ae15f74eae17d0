"""The estimators by their short names."""

from typing import Any

from nearfit.base import Regressor
from nearfit.local.estimator import LocalRegressor
from nearfit.piecewise.estimator import PiecewiseSVR
from nearfit.svr.estimators import LSSVR, SVR, NuSVR, ParNuSVR
from nearfit.workbench.forward import RecordRegressor
from nearfit.workbench.linear import LinearRegressor

METHODS: dict[str, type[Regressor[Any]]] = {
    "piecewise": PiecewiseSVR,
    "local": LocalRegressor,
    "svr": SVR,
    "nusvr": NuSVR,
    "lssvr": LSSVR,
    "parnusvr": ParNuSVR,
    "linear": LinearRegressor,
}


def as_estimator(model: Any) -> Regressor[Any]:
    """Return the estimator itself, or a default one by its short name or that of its class."""
    if isinstance(model, Regressor):
        return model
    key = "piecewise" if model is None else str(model).lower().replace("-", "").replace("_", "")
    for short, kind in METHODS.items():
        if key in (short, kind.__name__.lower()):
            return kind()
    raise ValueError(f"There is no model {model!r}. Choose from {', '.join(METHODS)}.")


def method_name(estimator: Regressor[Any]) -> str:
    """Return the name that scores are listed under."""
    name = estimator.method if isinstance(estimator, RecordRegressor) else type(estimator).__name__
    return "linear" if name == LinearRegressor.__name__ else name
