"""The estimators by their short names."""

from importlib import import_module
from typing import Any

from nearfit.models.base import Regressor
from nearfit.models.linear import LinearRegressor

# Each is imported when it is asked for.
METHODS = {
    "piecewise": ("models.piecewise", "PiecewiseSVR"),
    "local": ("models.local", "LocalRegressor"),
    "svr": ("models.svr", "SVR"),
    "nusvr": ("models.svr", "NuSVR"),
    "lssvr": ("models.svr", "LSSVR"),
    "parnusvr": ("models.svr", "ParNuSVR"),
    "linear": ("models.linear", "LinearRegressor"),
}


def as_estimator(model: Any) -> Regressor[Any]:
    """Return the estimator itself, or a default one by its short name or that of its class."""
    if isinstance(model, Regressor):
        return model
    if isinstance(model, type) and issubclass(model, Regressor):
        return model()
    key = "piecewise" if model is None else str(model).lower().replace("-", "").replace("_", "")
    for short, (home, name) in METHODS.items():
        if key in (short, name.lower()):
            return getattr(import_module(f"nearfit.{home}"), name)()
    raise ValueError(
        f"There is no model {model!r}. Choose from {', '.join(METHODS)}, "
        "or give one of nearfit's estimators."
    )


def method_name(estimator: Regressor[Any]) -> str:
    """Return the name that scores are listed under."""
    name = type(estimator).__name__
    return "linear" if name == LinearRegressor.__name__ else name
