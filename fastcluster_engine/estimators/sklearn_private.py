"""Every private name that is imported from scikit-learn: mend a rename of theirs here.

Estimators also follow its private conventions for subclasses: `_parameter_constraints`,
`_validate_params` and `_n_features_out`.
"""

from numbers import Integral, Real
from typing import Any

from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_params,
)
from sklearn.utils._set_output import _wrap_data_with_container

__all__ = ["HasMethods", "Interval", "RealNotInt", "StrOptions"]

POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE_INTEGER = Interval(Integral, 0, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")

KMEANS_DISTANCES = "_transform"
"""The method under both `transform` and `fit_transform` in scikit-learn's k-means family."""
HDBSCAN_TREE = "_single_linkage_tree_"
"""Where `HDBSCAN` keeps its `single_linkage_records`."""
NEIGHBOURS_ROWS = "_fit_X"
"""The rows that scikit-learn's neighbour searches were fitted on."""


def validating(**constraints: list[Any]) -> Any:
    """A decorator that holds a function's parameters to these constraints."""
    return validate_params(constraints, prefer_skip_nested_validation=True)


def tree_node(centre: Any) -> Any:
    """A leaf of the tree of splits that scikit-learn's `BisectingKMeans` predicts with."""
    from sklearn.cluster._bisect_k_means import _BisectingTree

    return _BisectingTree(centre, None, 0)


def as_set_output(result: Any, X: Any, model: Any) -> Any:
    """What `model` made of `X`, in the kind of table that `set_output` asked for."""
    return _wrap_data_with_container("transform", result, X, model)


def finish_kmeans(model: Any) -> None:
    """Leave one of scikit-learn's k-means family, whose centres are ours, ready to predict."""
    model._n_threads = _openmp_effective_n_threads()
    vars(model).pop("_X_mean", None)  # An earlier fit's, which would shift the tree of splits.


def single_linkage_records(tree: Any) -> Any:
    """SciPy's Z as the records that scikit-learn's `HDBSCAN` keeps."""
    from numpy.lib.recfunctions import unstructured_to_structured
    from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype

    return unstructured_to_structured(tree, HIERARCHY_dtype)
