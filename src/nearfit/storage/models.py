"""`save` and `load`. A file names only the tags of the schema, so loading runs no code of its."""

from __future__ import annotations

import math
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearfit._runtime.messages import shortened
from nearfit._runtime.state import State
from nearfit._runtime.threads import threads
from nearfit.models.base import Regressor, with_fits
from nearfit.models.fit import Fit
from nearfit.models.parameters import check_parameters
from nearfit.models.selection import selection
from nearfit.piecewise.blend import Blend, Regions
from nearfit.storage import version1, version2
from nearfit.storage.archive import (
    VERSION,
    Path,
    Store,
    damaged,
    newer,
    read_archive,
    write_archive,
)
from nearfit.storage.checks import check_types
from nearfit.storage.schema import LAYOUTS, METHODS, NAMED, TAGS
from nearfit.workbench.model import TableModel

_METHOD_NAMES = {method.estimator: name for name, method in METHODS.items()}
_UPGRADES = {1: version1.upgrade, 2: version2.upgrade}  # Each to the next version.
_OTHER_KEYS = {
    "array": ["number"],
    "float": ["value"],
    "random-state": ["state"],
    "estimator": ["method", "parameters", "y_is_vector", "fits"],
}


class _Unknown(Exception):
    """A name that the format does not have yet."""


def save(model: Any, path: Path) -> None:
    """Write a fitted model to a file, which appears whole or not at all.

    The file holds some or all of the training rows, and so reveals them. The model is not
    changed.

    Parameters
    ----------
    model : a fitted nearfit estimator, or a `TableModel`
    path : str or path-like
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("The model comes first: save(model, path).")
    estimators = (
        [g.estimator for g in model.groups if g.estimator is not None]
        if type(model) is TableModel
        else [model]
    )
    for kind in {type(estimator) for estimator in estimators} - _METHOD_NAMES.keys():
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
        for older in range(version, VERSION):
            document = _UPGRADES[older](document, arrays)
        model = _decode(document, arrays)
        if not isinstance(model, Regressor):
            check_types(model, TableModel, {})
    except _Unknown as name:
        raise newer(path, f"it has {name}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise damaged(path, error) from None
    return model


def _as_stored(fit: Fit[Any]) -> Fit[Any]:
    stored = replace(fit, calibrated=fit.errors)
    if not isinstance(fit.predictor, Blend):
        return stored
    blend = replace(fit.predictor, roles=np.arange(0))
    return replace(stored, predictor=blend, kept=fit.kept and selection(fit))


def _encode(value: Any, store: Store) -> Any:
    parts: dict[str, Any]
    if isinstance(value, Regressor):
        check_is_fitted(value)
        if callable(getattr(value, "kernel", None)):
            raise ValueError("A model file holds no code, so no callable kernel. Use pickle.")
        with threads(value.n_jobs):  # Stored, so that intervals never depend on a later release.
            fits = [_as_stored(fit) for fit in value.fits_]
        tag = "estimator"
        parts = {
            "method": _METHOD_NAMES[type(value)],
            "parameters": list(value.get_params().items()),
            "y_is_vector": value.y_is_vector_,
            "fits": fits,
        }
    elif isinstance(value, State):
        tag = TAGS[type(value)]
        parts = {key: getattr(value, field) for key, field in LAYOUTS[tag].fields.items()}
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
        is_json = not isinstance(value, float) or math.isfinite(value)
        return value if is_json else {"type": "float", "value": str(value)}
    return {"type": tag} | {key: _encode(part, store) for key, part in parts.items()}


def _require_known(names: Iterable[Any], known: Container[str], what: str) -> None:
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a {what} is not a name")
        if name not in known:
            raise _Unknown(f"the {what} {shortened(name)!r}")


def _decode(node: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return [_decode(item, arrays) for item in node] if isinstance(node, list) else node
    tag = node["type"]
    _require_known([tag], LAYOUTS.keys() | _OTHER_KEYS.keys(), "type")
    _require_known(node.keys() - {"type"}, _OTHER_KEYS.get(tag) or LAYOUTS[tag].fields, "key")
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
    for key in parts:
        if (tag, key) in NAMED:
            _require_known([parts[key]], NAMED[tag, key], f"{tag} {key}")
            parts[key] = NAMED[tag, key].index(parts[key])
    kind, fields = LAYOUTS[tag]
    state = kind(**{fields[key]: part for key, part in parts.items()})
    return state.joined() if isinstance(state, Regions) else state


def _estimator(method: str, parameters: Any, y_is_vector: bool, fits: list[Fit[Any]]) -> Any:
    _require_known([method], METHODS, "method")
    kinds = METHODS[method]
    _require_known(dict(parameters), kinds.estimator().get_params(), "parameter")
    estimator = kinds.estimator(**dict(parameters))
    check_parameters(estimator)
    for fit in fits:
        check_types(fit, Fit, {})
        if not (
            isinstance(fit.predictor, kinds.predictor) and isinstance(fit.errors, kinds.errors)
        ):
            raise TypeError(f"its model is not one of {kinds.estimator.__name__}")
    return with_fits(estimator, fits, y_is_vector)
