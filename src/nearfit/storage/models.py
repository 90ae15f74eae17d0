"""`save` and `load`. A file names only the tags of the schema, so loading runs no code of its."""

from __future__ import annotations

import math
import os
import types
import typing
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearfit._runtime.state import State
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Ints
from nearfit.models.base import Fit, Regressor
from nearfit.models.parameters import check_parameters
from nearfit.piecewise.model import Assembly
from nearfit.storage import version1
from nearfit.storage.archive import Path, Store, damaged, read_archive, write_archive
from nearfit.storage.schema import ESTIMATORS, NAMED, RECORDS
from nearfit.workbench.model import TableModel

_METHODS = {kind: method for method, (kind, _) in ESTIMATORS.items()}
_TAGS = {layout.kind: tag for tag, layout in RECORDS.items()}
_INHERITED = "features", "used"  # Dimensions that a record shares with those inside it.


def save(model: Any, path: Path) -> None:
    """Write a fitted model to a file, which appears whole or not at all.

    The file holds the training rows, or the support vectors, and so reveals them.

    Parameters
    ----------
    model : a fitted nearfit estimator, or a `TableModel`
    path : str or path-like
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("The model comes first: save(model, path).")
    estimators = [g.estimator for g in model.groups] if type(model) is TableModel else [model]
    for kind in {type(estimator) for estimator in estimators} - _METHODS.keys():
        raise TypeError(f"save takes one of nearfit's estimators, not a {kind.__name__}.")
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
    version, document, arrays = read_archive(path)
    try:
        if version == 1:
            document = version1.upgrade(document, arrays)
        model = _decode(document, arrays)
        if not isinstance(model, Regressor):
            _check(model, TableModel, {})
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise damaged(path, error) from None
    return model


def _encode(value: Any, store: Store) -> Any:
    parts: dict[str, Any]
    if isinstance(value, Regressor):
        check_is_fitted(value)
        if callable(getattr(value, "kernel", None)):
            raise ValueError("A model file holds no code, so no callable kernel. Use pickle.")
        with threads(value.n_jobs):
            for fit in value.fits_:
                fit.model.calibrate()  # Stored, so that intervals never depend on a later refit.
        tag = "estimator"
        parts = {
            "method": _METHODS[type(value)],
            "parameters": list(value.get_params().items()),
            "y_is_vector": value.y_is_vector_,
            "fits": value.fits_,
        }
    elif isinstance(value, State):
        tag = _TAGS[type(value)]
        parts = {key: getattr(value, field) for key, field in RECORDS[tag].fields.items()}
        parts |= {key: NAMED[tag, key][parts[key]] for key in parts if (tag, key) in NAMED}
    elif isinstance(value, np.random.RandomState):
        tag = "random-state"
        parts = {"state": value.get_state()}
    elif isinstance(value, list | tuple | Iterator):
        return [_encode(item, store) for item in value]
    elif np.ndim(value) > 0:
        return {"type": "array", "number": store(np.asarray(value))}
    else:
        value = value.item() if isinstance(value, np.generic | np.ndarray) else value
        unspeakable = isinstance(value, float) and not math.isfinite(value)
        return {"type": "float", "value": str(value)} if unspeakable else value
    return {"type": tag} | {key: _encode(part, store) for key, part in parts.items()}


def _decode(node: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return [_decode(item, arrays) for item in node] if isinstance(node, list) else node
    tag = node["type"]
    parts = {key: _decode(part, arrays) for key, part in node.items() if key != "type"}
    match tag:
        case "array":
            return arrays[parts["number"]]
        case "float":
            return float(parts["value"])
        case "random-state":
            generator = np.random.RandomState()
            generator.set_state(tuple(parts["state"]))
            return generator
        case "estimator":
            return _estimator(**parts)
    parts |= {key: NAMED[tag, key].index(parts[key]) for key in parts if (tag, key) in NAMED}
    kind, fields = RECORDS[tag]
    record = kind(**{fields[key]: part for key, part in parts.items()})
    return record.joined() if isinstance(record, Assembly) else record


def _estimator(method: str, parameters: Any, y_is_vector: bool, fits: list[Fit[Any]]) -> Any:
    kind, model_kind = ESTIMATORS[method]
    estimator = kind(**dict(parameters))
    check_parameters(estimator)
    for fit in fits:
        _check(fit, Fit, {})
        if not isinstance(fit.model, model_kind):
            raise TypeError(f"its model is not one of {kind.__name__}")
    return estimator.with_fits(fits, y_is_vector)


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field: hints[field] for field in RECORDS[_TAGS[kind]].fields.values()}


def _outer_type(hint: Any) -> Any:
    origin = typing.get_origin(hint)
    return np.ndarray if origin is typing.Annotated else origin or hint


def _check(value: Any, hint: Any, sizes: dict[str, int]) -> None:
    # Compiled code trusts its arrays, so their types and shapes are verified here.
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is typing.Annotated:
        dtype = np.int64 if arguments[0] == Ints else np.float64
        if not isinstance(value, np.ndarray) or value.dtype != dtype:
            raise TypeError("an array is missing or has the wrong type")
        for name, size in zip(arguments[1].split(), value.shape, strict=True):
            if size != (int(name) if name.isdigit() else sizes.setdefault(name, size)):
                raise ValueError("an array has the wrong shape")
    elif origin in (types.UnionType, typing.Union):
        fitting = [a for a in arguments if isinstance(value, _outer_type(a))]
        _check(value, (fitting or arguments)[0], sizes)
    elif hint is Any:
        return  # An estimator, which `_estimator` has checked.
    elif isinstance(hint, typing.TypeVar):
        _check(value, State, sizes)
    elif not isinstance(value, int | float if hint is float else origin or hint):
        raise TypeError(f"found {type(value).__name__} in place of {hint.__name__}")
    elif origin is list:
        for item in typing.cast(list[Any], value):
            _check(item, arguments[0], sizes)
    elif isinstance(value, State):
        sizes = {name: size for name, size in sizes.items() if name in _INHERITED}
        if isinstance(value, Fit):
            sizes = {"features": value.encoder.order.size}
        for name, field_type in _field_types(typing.cast(Any, type(value))).items():
            _check(getattr(value, name), field_type, sizes)
        if not value.is_consistent():
            raise ValueError(f"its {type(value).__name__} is inconsistent")
