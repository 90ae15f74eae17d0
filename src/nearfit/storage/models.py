"""`save` and `load`. A file names only the classes listed here, so loading runs no code of its."""

import math
import types
import typing
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearfit._records import Record
from nearfit._rows import Origins
from nearfit._threads import threads
from nearfit._typing import Ints
from nearfit.base import Regressor
from nearfit.local.estimator import LocalRegressor
from nearfit.local.extent import FixedRadius, FixedSpan, VaryingRadius, VaryingSpan
from nearfit.local.model import LocalModel
from nearfit.piecewise.cell import Cell
from nearfit.piecewise.estimator import PiecewiseSVR
from nearfit.piecewise.model import Assembly, PiecewiseModel
from nearfit.piecewise.preselection import CenterRule
from nearfit.piecewise.published.complexity import Division
from nearfit.piecewise.tree import Cut, Node
from nearfit.storage.archive import Path, Store, damaged, read_archive, write_archive
from nearfit.svr.estimators import LSSVR, SVR, NuSVR, ParNuSVR
from nearfit.svr.kernels import Kernel
from nearfit.svr.losses import Loss
from nearfit.svr.model import KernelModel
from nearfit.svr.tuning.metric import Metric
from nearfit.uncertainty.calibration import Calibration
from nearfit.uncertainty.scale import Curve, Scale
from nearfit.workbench.columns import Column
from nearfit.workbench.model import GroupModel, TableModel

# These classes' names and fields are the file format: changing one takes a new format version
# and a migration. tests/io/test_model_files.py holds them to the stored files.
_ESTIMATORS: dict[Any, type] = {
    LocalRegressor: LocalModel,
    PiecewiseSVR: PiecewiseModel,
    **dict.fromkeys([SVR, NuSVR, ParNuSVR, LSSVR], KernelModel),
}
_RECORDS = [
    *(LocalModel, FixedSpan, FixedRadius, VaryingRadius, VaryingSpan),
    *(KernelModel, Kernel, Loss, Origins),
    *(PiecewiseModel, Assembly, Metric, Node, Cut, Cell, CenterRule, Division),
    *(Calibration, Scale, Curve),
    *(TableModel, GroupModel, Column),
]
_BY_NAME = {kind.__name__: kind for kind in [*_ESTIMATORS, *_RECORDS]}
_INHERITED = "features", "used"  # Dimensions that a record shares with those inside it.


def save(model: Any, path: Path) -> None:
    """Write a fitted model to a file, which appears whole or not at all.

    The file holds the training rows, or the support vectors, and so reveals them.

    Parameters
    ----------
    model : a fitted nearfit estimator, or a model that `load` returned
    path : str or path-like
    """
    if type(model) not in (*_ESTIMATORS, TableModel):
        raise TypeError(f"save takes one of nearfit's estimators, not a {type(model).__name__}.")
    write_archive(path, lambda store: _encode(model, store))


def load(path: Path) -> Any:
    """Read a model file. No code in it is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    The estimator that was saved, or for a file of ``nearfit fit`` a `TableModel`.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or comes from a newer nearfit.
    """
    document, arrays = read_archive(path)
    try:
        model = _decode(document, arrays)
        if not isinstance(model, Regressor):
            _check(model, TableModel, {})
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise damaged(path, error) from None
    return model


def _encode(value: Any, store: Store) -> Any:
    if isinstance(value, Regressor):
        check_is_fitted(value)
        with threads(value.n_jobs):
            for model in value._models:
                if not isinstance(model, Assembly):
                    value._calibrated(model)  # Stored, so intervals never depend on a later refit.
        names = getattr(value, "feature_names_in_", None)
        parts = {
            "parameters": [[name, setting] for name, setting in value.get_params().items()],
            "n_features": value.n_features_in_,
            "feature_names": None if names is None else list(names),
            "flat": value._flat,
            "models": value._models,
        }
    elif isinstance(value, Record):
        parts = value.__getstate__()
    elif isinstance(value, np.random.RandomState):
        parts = {"state": value.get_state()}
    elif isinstance(value, list | tuple | Iterator):
        return [_encode(item, store) for item in value]
    elif np.ndim(value) > 0:
        return {"type": "array", "number": store(np.asarray(value))}
    else:
        value = value.item() if isinstance(value, np.generic | np.ndarray) else value
        unspeakable = isinstance(value, float) and not math.isfinite(value)
        return {"type": "float", "value": str(value)} if unspeakable else value
    return {"type": type(value).__name__} | {k: _encode(part, store) for k, part in parts.items()}


def _decode(node: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return [_decode(item, arrays) for item in node] if isinstance(node, list) else node
    parts = {name: _decode(part, arrays) for name, part in node.items() if name != "type"}
    match node["type"]:
        case "array":
            return arrays[parts["number"]]
        case "float":
            return float(parts["value"])
        case "RandomState":
            generator = np.random.RandomState()
            generator.set_state(tuple(parts["state"]))
            return generator
    kind = _BY_NAME[node["type"]]
    return _estimator(kind, **parts) if kind in _ESTIMATORS else kind(**parts)


def _estimator(
    kind: Any, parameters: Any, n_features: int, feature_names: Any, flat: bool, models: Any
) -> Any:
    estimator = kind(**dict(parameters))
    estimator._validate_params()
    if not models or (feature_names is not None and len(feature_names) != n_features):
        raise ValueError("the estimator is incomplete")
    models = [model.joined() if isinstance(model, Assembly) else model for model in models]
    for model in models:
        _check(model, _ESTIMATORS[kind], {"features": n_features})
        if isinstance(model, KernelModel) and model.n_features != n_features:
            raise ValueError("its kernel has the wrong number of features")
    estimator.n_features_in_, estimator._flat, estimator._models = n_features, flat, models
    if feature_names is not None:
        estimator.feature_names_in_ = np.array(feature_names, dtype=object)
    return estimator


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _check(value: Any, hint: Any, sizes: dict[str, int]) -> None:
    # Compiled code trusts its arrays, so their types and shapes are verified here.
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        dtype = np.int64 if arguments[0] == Ints else np.float64
        if not isinstance(value, np.ndarray) or value.dtype != dtype:
            raise TypeError("an array is missing or has the wrong type")
        for name, size in zip(arguments[1].split(), value.shape, strict=True):
            if size != (int(name) if name.isdigit() else sizes.setdefault(name, size)):
                raise ValueError("an array has the wrong shape")
    elif origin in (types.UnionType, typing.Union):
        fitting = [a for a in arguments if isinstance(value, typing.get_origin(a) or a)]
        _check(value, (fitting or arguments)[0], sizes)
    elif hint is not Any and not isinstance(
        value, int | float if hint is float else origin or hint
    ):
        raise TypeError(f"found {type(value).__name__} in place of {hint.__name__}")
    elif origin is list:
        for item in value:
            _check(item, arguments[0], sizes)
    elif isinstance(value, Record):
        sizes = {name: size for name, size in sizes.items() if name in _INHERITED}
        for name, field_type in _field_types(typing.cast(Any, type(value))).items():
            _check(getattr(value, name), field_type, sizes)
        if not value.is_consistent():
            raise ValueError(f"its {type(value).__name__} is inconsistent")
