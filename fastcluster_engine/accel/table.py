"""Every accelerated name. A new method joins with a row here, and a function that runs it."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn import cluster, metrics
from sklearn.cluster import (
    DBSCAN,
    HDBSCAN,
    AgglomerativeClustering,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
)
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsTransformer, NearestNeighbors

from fastcluster_engine.accel import estimators, functions
from fastcluster_engine.accel.inputs import shape_of
from fastcluster_engine.estimators.sklearn_private import KMEANS_DISTANCES

_UPKEEP_COLUMNS = 32
"""Handling a row costs the originals about as much as 32 more columns."""
_TREE_COLUMNS, _TREE_ROWS = 15, 20_000
"""In up to 15 columns the originals search a tree, which costs about as much as 20,000 pairs."""
_MIN_QUERIES, _MIN_QUERY_SHARE = 2000, 0.02
"""The engine builds its index on each call, which fewer queries would not repay."""


class Row(NamedTuple):
    """A method of a class, or a function of a module."""

    owner: Any
    name: str
    run: Callable[..., Any]
    """Takes a backend and the call's arguments. A ValueError gives the call to the original."""
    work: Callable[..., float]
    """The size of a call, from the arguments of `run` by name."""
    rate: float
    """Roughly the work that the original does in a second, on two cores."""


def _values(X: Any, **_: Any) -> float:
    n, d = shape_of(X)
    return n * (d + _UPKEEP_COLUMNS)


def _count(value: Any) -> int:
    """A parameter that has not been validated yet."""
    return int(value) if isinstance(value, Integral) else 1


def _fitting(count: str, model: Any, X: Any, **_: Any) -> float:
    return _values(X) * math.prod(_count(getattr(model, name, 1)) for name in (count, "n_init"))


def _fitted(attribute: str, model: Any, X: Any, **_: Any) -> float:
    centres = getattr(model, attribute, None)
    return _values(X) * (len(centres) if isinstance(centres, np.ndarray) else 0)


def _seeding(X: Any, n_clusters: Any, **_: Any) -> float:
    return _values(X) * _count(n_clusters)


def _factorising(model: Any, X: Any, **_: Any) -> float:
    """The original's solvers are ten times slower, but for the one that it gives tall rows."""
    n, stored = shape_of(X)
    d = X.shape[-1] if sparse.issparse(X) else stored
    tall = model.svd_solver == "auto" and d == stored <= min(1000, n / 10)
    work = _values(X) * (min(n, d) + _UPKEEP_COLUMNS)
    return work if tall or model.svd_solver == "covariance_eigh" else 10 * work


def _pairs(X: Any, **_: Any) -> float:
    return _values(X) * shape_of(X)[0]


def _searching(X: Any, **_: Any) -> float:
    return _pairs(X) if shape_of(X)[1] > _TREE_COLUMNS else _values(X) * _TREE_ROWS


def _asking(model: Any, X: Any = None, **_: Any) -> float:
    n, d = getattr(model, "n_samples_fit_", 0), getattr(model, "n_features_in_", 0)
    asked, on_tree = n if X is None else shape_of(X)[0], d <= _TREE_COLUMNS
    if asked < (_MIN_QUERY_SHARE * n if on_tree else _MIN_QUERIES):
        return 0
    return asked * (d + _UPKEEP_COLUMNS) * (min(n, _TREE_ROWS) if on_tree else n)


def _merging(y: Any, **_: Any) -> float:
    """Flat distances are already those of the pairs."""
    return _pairs(y) if shape_of(y)[1] else _values(y)


def _labels(labels_true: Any, **_: Any) -> float:
    return shape_of(labels_true)[0]


def _score(name: str, run: Callable[..., float], work: Callable[..., float], rate: float) -> Row:
    return Row(metrics, name, partial(run, name), work, rate)


_clusters, _centres = partial(_fitting, "n_clusters"), partial(_fitted, "cluster_centers_")
_components, _means = partial(_fitting, "n_components"), partial(_fitted, "means_")
_KMEANS_FAMILY = KMeans, MiniBatchKMeans, BisectingKMeans

TABLE = [
    Row(KMeans, "fit", estimators.fit_kmeans, _clusters, 5e8),
    Row(MiniBatchKMeans, "fit", estimators.fit_kmeans, _clusters, 2e9),
    Row(BisectingKMeans, "fit", estimators.fit_kmeans, _clusters, 2e9),
    Row(KMeans, "predict", estimators.predict_kmeans, _centres, 1e11),
    Row(MiniBatchKMeans, "predict", estimators.predict_kmeans, _centres, 1e11),
    *(Row(kind, "score", estimators.score_kmeans, _centres, 1e11) for kind in _KMEANS_FAMILY),
    *(
        Row(kind, KMEANS_DISTANCES, estimators.kmeans_distances, _centres, 1e10)
        for kind in _KMEANS_FAMILY
    ),
    Row(cluster, "kmeans_plusplus", functions.kmeans_plusplus, _seeding, 1e9),
    Row(GaussianMixture, "fit_predict", estimators.fit_predict_mixture, _components, 1e8),
    Row(GaussianMixture, "predict", estimators.predict_mixture, _means, 1e9),
    Row(GaussianMixture, "predict_proba", estimators.predict_proba_mixture, _means, 1e9),
    Row(GaussianMixture, "score_samples", estimators.score_samples_mixture, _means, 1e9),
    Row(PCA, "fit", estimators.fit_pca, _factorising, 1e11),
    Row(PCA, "fit_transform", estimators.fit_transform_pca, _factorising, 1e11),
    Row(PCA, "transform", estimators.transform_pca, partial(_fitted, "components_"), 1e11),
    Row(AgglomerativeClustering, "fit", estimators.fit_agglomerative, _pairs, 2e9),
    Row(DBSCAN, "fit", estimators.fit_dbscan, _searching, 1e11),
    Row(HDBSCAN, "fit", estimators.fit_hdbscan, _pairs, 1e10),
    Row(cluster.SpectralClustering, "fit", estimators.fit_spectral, _pairs, 2e9),
    Row(NearestNeighbors, "kneighbors", estimators.kneighbors, _asking, 1e11),
    Row(KNeighborsTransformer, "kneighbors", estimators.kneighbors, _asking, 1e11),
    Row(hierarchy, "linkage", functions.linkage, _merging, 2e9),
    Row(metrics, "silhouette_samples", functions.silhouette_samples, _pairs, 1e10),
    _score("calinski_harabasz_score", functions.centroid_score, _values, 2e8),
    _score("davies_bouldin_score", functions.centroid_score, _values, 2e8),
    _score("rand_score", functions.pair_score, _labels, 1e7),
    _score("adjusted_rand_score", functions.pair_score, _labels, 1e7),
    _score("normalized_mutual_info_score", functions.information_score, _labels, 1e7),
    _score("adjusted_mutual_info_score", functions.information_score, _labels, 1e6),
    Row(metrics.cluster, "contingency_matrix", functions.contingency_matrix, _labels, 1e7),
]
