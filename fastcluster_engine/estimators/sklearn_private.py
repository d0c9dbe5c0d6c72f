"""Every private name that is imported from scikit-learn: mend a rename of theirs here.

Estimators also follow its private conventions for subclasses: `_parameter_constraints`,
`_validate_params` and `_n_features_out`.
"""

from typing import Any

from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_params,
)

__all__ = ["HasMethods", "Interval", "RealNotInt", "StrOptions", "tree_node", "validate_params"]


def tree_node(centre: Any) -> Any:
    """A leaf of the tree of splits that scikit-learn's `BisectingKMeans` predicts with."""
    from sklearn.cluster._bisect_k_means import _BisectingTree

    return _BisectingTree(centre, None, 0)
