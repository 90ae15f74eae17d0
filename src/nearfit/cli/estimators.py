"""From a model's name and NAME=VALUE settings to an estimator."""

import ast
import math
import sys
from typing import Any

MODELS = "piecewise", "local", "svr", "nusvr", "lssvr", "parnusvr", "linear"
_WORDS = {"none": None, "true": True, "false": False, "inf": math.inf}


def parse_value(text: str) -> Any:
    """Read a number, a list, None, a truth value, or else a word."""
    if text.strip().lower() in _WORDS:
        return _WORDS[text.strip().lower()]
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        return text.strip()


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Read the values of --set."""
    pairs = [setting.partition("=") for setting in settings or []]
    for name, equals, _ in pairs:
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, such as degree=2; got {name!r}.")
    return {name.strip(): parse_value(value) for name, _, value in pairs}


def make_estimator(model: str, parameters: dict[str, Any]) -> Any:
    """Build an estimator, which shows its progress on a terminal only."""
    from nearfit.models.methods import as_estimator
    from nearfit.models.parameters import check_parameters

    estimator = as_estimator(model).set_params(verbose=sys.stderr.isatty())
    for name in parameters:
        if name not in estimator.get_params():
            known = ", ".join(estimator.get_params())
            raise ValueError(
                f"{type(estimator).__name__} has no parameter {name!r}. It has {known}."
            )
    check_parameters(estimator.set_params(**parameters))
    return estimator
