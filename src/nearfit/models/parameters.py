"""The only use of scikit-learn's private API: its checks of constructor parameters."""

from typing import Any

from sklearn.utils._param_validation import (
    Interval,
    Options,
    StrOptions,
    validate_parameter_constraints,
)

__all__ = ["Constraints", "Interval", "Options", "StrOptions", "check_parameters"]

Constraints = dict[str, list[Any]]


def check_parameters(estimator: Any) -> None:
    """Raise a ValueError that names the first parameter outside the estimator's constraints."""
    validate_parameter_constraints(
        estimator._parameter_constraints, estimator.get_params(deep=False), type(estimator).__name__
    )
