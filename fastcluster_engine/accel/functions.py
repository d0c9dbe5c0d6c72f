"""Functions on the engine. Each takes a backend, and then the original's arguments."""

import math
from typing import Any

import numpy as np
import sklearn
from scipy.sparse import csr_array
from sklearn.utils import check_random_state

import fastcluster_engine as engine
from fastcluster_engine.accel.inputs import labels_of, require, require_observations, rows

_METHODS = "single", "complete", "average", "weighted", "centroid", "median", "ward"
_LINKAGE_METRICS = "euclidean", "sqeuclidean", "cosine", "correlation", "cityblock", "chebyshev"
_KEEP_FLOAT32 = "euclidean", "l2", "cosine"
"""The metrics whose distances scikit-learn gives in the type of the rows."""
_SILHOUETTE_METRICS = *_LINKAGE_METRICS, "l2", "l1", "manhattan"


def linkage(
    backend: str,
    y: Any,
    method: Any = "single",
    metric: Any = "euclidean",
    optimal_ordering: Any = False,
) -> Any:
    """SciPy's `ward`, `average` and the like call this, as do scikit-learn's trees."""
    require(method in _METHODS, f"method is {method!r}")
    y = rows(y, ensure_2d=False)
    require(y.ndim == 1 or metric in _LINKAGE_METRICS, f"metric is {metric!r}")
    require_observations(y)
    metric = metric if y.ndim == 2 else "euclidean"
    return engine.linkage(y, method, metric, bool(optimal_ordering), backend=backend)


def kmeans_plusplus(
    backend: str,
    X: Any,
    n_clusters: Any,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: Any = None,
) -> Any:
    check_random_state(random_state)
    require(getattr(X, "dtype", None) in (np.float32, np.float64), "X is not an array of floats")
    return engine.kmeans_plusplus(
        rows(X, accept_sparse="csr"),
        n_clusters,
        sample_weight=sample_weight,
        x_squared_norms=x_squared_norms,
        random_state=random_state,
        n_local_trials=n_local_trials,
        backend=backend,
    )


def silhouette_samples(
    backend: str, X: Any, labels: Any, *, metric: Any = "euclidean", n_jobs: Any = None
) -> Any:
    """The original's `silhouette_score` draws its sample, and calls this."""
    require(metric in _SILHOUETTE_METRICS, f"metric is {metric!r}")
    X = rows(X, accept_sparse="csr" if metric in _KEEP_FLOAT32 else False)
    scores = engine.metrics.silhouette_samples(X, labels_of(labels), metric=metric, backend=backend)
    return scores.astype(X.dtype, copy=False) if metric in _KEEP_FLOAT32 else scores


def centroid_score(name: str, backend: str, X: Any, labels: Any) -> float:
    """Calinski-Harabasz or Davies-Bouldin. The libraries differ where these divide by zero."""
    score = getattr(engine.metrics, name)(rows(X), labels_of(labels), backend=backend)
    require(0 < score < math.inf, "the clustering is degenerate")
    return score


def pair_score(name: str, _: str, labels_true: Any, labels_pred: Any) -> float:
    """The Rand index, adjusted or not."""
    return getattr(engine.metrics, name)(labels_of(labels_true), labels_of(labels_pred))


def information_score(
    name: str, _: str, labels_true: Any, labels_pred: Any, *, average_method: Any = "arithmetic"
) -> float:
    """Mutual information, normalised or adjusted."""
    score = getattr(engine.metrics, name)
    return score(labels_of(labels_true), labels_of(labels_pred), average_method=average_method)


def contingency_matrix(
    _: str,
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: Any = None,
    sparse: Any = False,
    dtype: Any = np.int64,
) -> Any:
    """scikit-learn's other external scores, such as the V-measure, call this."""
    labels = labels_of(labels_true), labels_of(labels_pred)
    table = engine.metrics.contingency_matrix(*labels, eps=eps, sparse=sparse, dtype=dtype)
    as_array = sparse and sklearn.get_config().get("sparse_interface") == "sparray"
    return csr_array(table) if as_array else table
