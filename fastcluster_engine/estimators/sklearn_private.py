"""Every private name that is imported from scikit-learn: mend a rename of theirs here.

Estimators also follow its private conventions for subclasses: `_parameter_constraints`,
`_validate_params` and `_n_features_out`.
"""

from numbers import Integral, Real
from typing import Any

from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_params,
)

__all__ = ["HasMethods", "Interval", "RealNotInt", "StrOptions"]

POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE_INTEGER = Interval(Integral, 0, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")


def validating(**constraints: list[Any]) -> Any:
    """A decorator that holds a function's parameters to these constraints."""
    return validate_params(constraints, prefer_skip_nested_validation=True)


def tree_node(centre: Any) -> Any:
    """A leaf of the tree of splits that scikit-learn's `BisectingKMeans` predicts with."""
    from sklearn.cluster._bisect_k_means import _BisectingTree

    return _BisectingTree(centre, None, 0)
