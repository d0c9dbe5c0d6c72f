"""scikit-learn's methods on the engine. Each takes a backend, and then the original's arguments.

A fit writes the original's attributes onto the model once the engine has finished. The other
methods read those attributes on every call, so they follow a user's edits.
"""

from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
import sklearn

import fastcluster_engine as engine
from fastcluster_engine.accel.inputs import require, require_observations, rows
from fastcluster_engine.estimators.sklearn_private import (
    HDBSCAN_TREE,
    NEIGHBOURS_ROWS,
    as_set_output,
    finish_kmeans,
)

_KMEANS_ROWS = {"accept_sparse": "csr", "accept_large_sparse": False}
_PCA_ROWS = {"accept_sparse": ("csr", "csc")}
_MIXTURE = "weights_", "means_", "covariances_", "precisions_cholesky_"
_SPECTRUM = "explained_variance_", "explained_variance_ratio_", "singular_values_"
_TREE = "children_", "labels_", "n_clusters_", "n_leaves_", "n_connected_components_"
_SIGNED_KERNELS = "additive_chi2", "cosine", "linear", "poly", "polynomial", "sigmoid"
_TREE_METRICS = "euclidean", "l2", "manhattan", "cityblock", "l1", "cosine", "precomputed"
_SEARCH_METRICS = (
    "euclidean",
    "l2",
    "manhattan",
    "cityblock",
    "l1",
    "chebyshev",
    "cosine",
    "haversine",
)


def fit_kmeans(backend: str, model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """For `KMeans`, `MiniBatchKMeans` and `BisectingKMeans`."""
    ours = _unfitted(backend, model)
    require(not callable(ours.init), "init is a callable")
    if getattr(ours, "algorithm", None) == "elkan":
        require(ours.n_clusters > 1, "algorithm='elkan' has one cluster")
    X = rows(X, model, **_KMEANS_ROWS)
    if not isinstance(ours.init, str):
        ours.init = rows(ours.init, dtype=X.dtype)
    fitted = ours.fit(X, sample_weight=sample_weight).to_sklearn()
    _adopt(model, fitted, *vars(fitted).keys() - fitted.get_params().keys() - {"trim_radius_"})
    finish_kmeans(model)
    return model


def predict_kmeans(backend: str, model: Any, X: Any) -> Any:
    X = rows(X, model, reset=False, **_KMEANS_ROWS)
    return _centres(backend, model, X).predict(X)


def score_kmeans(backend: str, model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    X = rows(X, model, reset=False, **_KMEANS_ROWS)
    return _centres(backend, model, X).score(X, sample_weight=sample_weight)


def kmeans_distances(backend: str, model: Any, X: Any) -> Any:
    X = rows(X, **_KMEANS_ROWS)
    return _centres(backend, model, X).transform(X)


def fit_predict_mixture(backend: str, model: Any, X: Any, y: Any = None) -> Any:
    """The original's `fit` calls this."""
    ours = _unfitted(backend, model, _mixture_with_euclidean_starts())
    X = rows(X, model, ensure_min_samples=2)
    for name in "means_init", "precisions_init":  # The original ignores a frame's column names.
        if (given := getattr(ours, name)) is not None:
            setattr(ours, name, np.asarray(given))
    if ours.warm_start and hasattr(model, "converged_"):
        require(hasattr(model, "lower_bound_"), "the last fit failed")
        _restore(ours, model, X, *_MIXTURE)
        _adopt(ours, model, "converged_", "lower_bound_")
    ours.fit(X)
    _adopt(model, ours, *_MIXTURE, "precisions_", "converged_", "n_iter_", "lower_bound_")
    if not sklearn.__version__.startswith("1.6."):  # 1.7 keeps float32, and each lower bound.
        _adopt(model, ours, *_MIXTURE, "precisions_", dtype=X.dtype)
        _adopt(model, ours, "lower_bounds_")
    return ours.labels_


def predict_mixture(backend: str, model: Any, X: Any) -> Any:
    ours, X, _ = _mixture(backend, model, X)
    return ours.predict(X)


def predict_proba_mixture(backend: str, model: Any, X: Any) -> Any:
    ours, X, dtype = _mixture(backend, model, X)
    return ours.predict_proba(X.astype(dtype, copy=False))


def score_samples_mixture(backend: str, model: Any, X: Any) -> Any:
    """The original's `score`, `bic` and `aic` call this."""
    ours, X, dtype = _mixture(backend, model, X)
    return ours.score_samples(X.astype(dtype, copy=False)).astype(dtype, copy=False)


def fit_pca(backend: str, model: Any, X: Any, y: Any = None) -> Any:
    _fit_pca(backend, model, X)
    return model


def fit_transform_pca(backend: str, model: Any, X: Any, y: Any = None) -> Any:
    return as_set_output(_scores(backend, model, _fit_pca(backend, model, X)), X, model)


def transform_pca(backend: str, model: Any, X: Any) -> Any:
    scores = _scores(backend, model, rows(X, model, reset=False, **_PCA_ROWS))
    return as_set_output(scores, X, model)


def fit_agglomerative(backend: str, model: Any, X: Any, y: Any = None) -> Any:
    ours = _unfitted(backend, model)
    require(ours.memory is None, "memory is given")
    require(ours.metric in _TREE_METRICS, f"metric is {ours.metric!r}")
    X = rows(X, model, dtype="numeric", ensure_min_samples=2)
    if ours.metric != "precomputed":
        require_observations(X)
    ours.fit(X)
    _adopt(model, ours, *_TREE, *{"distances_"} & vars(ours).keys())
    return model


def fit_dbscan(backend: str, model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    ours, X = _searcher(backend, model), rows(X, model, dtype="numeric")
    labels = ours.fit_predict(X, sample_weight=sample_weight)
    cores, borders = ours.core_sample_indices_, labels >= 0
    borders[cores] = False
    if borders.any():  # The original gives each to the first cluster that reaches it.
        search = engine.NearestNeighbors(metric=ours.effective_metric_, backend=backend)
        reached = search.fit(ours.components_).radius_neighbors_graph(X[borders], ours.eps)
        labels[borders] = np.minimum.reduceat(labels[cores][reached.indices], reached.indptr[:-1])
    _adopt(model, ours, "labels_", "core_sample_indices_", "components_")
    return model


def fit_hdbscan(backend: str, model: Any, X: Any, y: Any = None) -> Any:
    """Ties may fall otherwise, as they do in the original for another order of the rows."""
    ours, X = _searcher(backend, model), rows(X, model)
    require(ours.alpha == 1, "alpha is given, whose effect there depends on algorithm")
    fitted = ours.fit(X).to_sklearn()
    centres = {"centroids_", "medoids_"} & vars(ours).keys()
    _adopt(model, fitted, "labels_", "probabilities_", HDBSCAN_TREE, *centres)
    return model


def fit_spectral(backend: str, model: Any, X: Any, y: Any = None) -> Any:
    """The original's `spectral_clustering` calls this."""
    ours = _unfitted(backend, model)
    require(not callable(ours.affinity), "affinity is a callable")
    require(ours.affinity not in _SIGNED_KERNELS, "the affinity can be negative")
    X = rows(X, model, accept_sparse=("csr", "csc", "coo"), dtype=np.float64, ensure_min_samples=2)
    require(ours.metric == "precomputed" or X.shape[0] != X.shape[1], "X is square")
    require(ours.affinity != "precomputed" or X.min() >= 0, "an affinity is negative")
    ours.eigen_tol = "auto" if ours.eigen_tol else 0  # The original's is not an angle.
    _adopt(model, ours.fit(X), "labels_", "affinity_matrix_")
    if ours.affinity == "precomputed":
        model.affinity_matrix_ = X
    return model


def kneighbors(
    backend: str, model: Any, X: Any = None, n_neighbors: Any = None, return_distance: bool = True
) -> Any:
    """The original's `kneighbors_graph` and `transform` call this. Ties may fall otherwise."""
    known: Any = getattr(model, NEIGHBOURS_ROWS, None)
    require(type(known) is np.ndarray, "the model has no dense rows")
    require(isinstance(n_neighbors or model.n_neighbors, Integral), "n_neighbors is no integer")
    ours = _searcher(backend, model).fit(known)
    require(ours.effective_metric_ == model.effective_metric_, "metric has changed since the fit")
    X = None if X is None else rows(X, model, reset=False)
    distances, numbers = ours.kneighbors(X, n_neighbors)
    if ours.effective_metric_ == "cosine" and known.dtype == np.float32:
        distances = distances.astype(known.dtype if X is None else X.dtype)
    return (distances, numbers) if return_distance else numbers


def _searcher(backend: str, model: Any) -> Any:
    """Our estimator, if its metric runs on the backend."""
    ours = _unfitted(backend, model)
    plain = ours.metric in _SEARCH_METRICS or (ours.metric == "minkowski" and ours.p in (1, 2))
    require(plain and not ours.metric_params, f"metric is {ours.metric!r}")
    return ours


def _unfitted(backend: str, model: Any, kind: Any = None) -> Any:
    """Our estimator with the original's parameters, but none that a subclass has added."""
    model._validate_params()
    original = next(
        base
        for base in type(model).__mro__
        if base.__module__.startswith("sklearn.") and base.__name__ in engine.__all__
    )
    ours = (kind or getattr(engine, original.__name__))(backend=backend)
    ours.set_params(**{name: getattr(model, name) for name in original().get_params()})
    require(not getattr(ours, "verbose", 0), "verbose asks for the original's messages")
    return ours


def _adopt(model: Any, source: Any, *names: str, dtype: Any = None) -> None:
    for name in names:
        value = getattr(source, name)
        setattr(model, name, value if dtype is None else value.astype(dtype, copy=False))


def _restore(ours: Any, model: Any, X: Any, *names: str) -> Any:
    """`ours`, with these fitted arrays of the original's in float64."""
    for name in names:
        require(type(getattr(model, name, None)) is np.ndarray, f"the model has no array {name}")
    _adopt(ours, model, *names, dtype=np.float64)
    ours.n_features_in_ = X.shape[1]
    return ours


def _centres(backend: str, model: Any, X: Any) -> Any:
    ours = _restore(engine.KMeans(backend=backend), model, X, "cluster_centers_")
    require(X.dtype == model.cluster_centers_.dtype, "X and the centres differ in type")
    return ours.set_output(transform="default")


@cache
def _mixture_with_euclidean_starts() -> type:
    """Made on first use, since importing the engine's estimators takes half a second."""
    from fastcluster_engine.algorithms.mixture.starts import EUCLIDEAN_STARTS

    return type("GaussianMixture", (engine.GaussianMixture,), {"_starts": EUCLIDEAN_STARTS})


def _mixture(backend: str, model: Any, X: Any) -> tuple[Any, np.ndarray, np.dtype]:
    """Our model, its rows, and the type of the original's results."""
    X = rows(X, model, reset=False)
    ours = engine.GaussianMixture(covariance_type=model.covariance_type, backend=backend)
    _restore(ours, model, X, *_MIXTURE)
    return ours, X, np.result_type(X, model.means_)


def _fit_pca(backend: str, model: Any, X: Any) -> Any:
    """Returns the rows as they were converted."""
    ours = _unfitted(backend, model)
    X = rows(X, model, ensure_min_samples=2, **_PCA_ROWS)
    solver, wanted, rank = ours.svd_solver, ours.n_components, min(X.shape)
    require(wanted != "mle", "n_components is 'mle'")
    if not isinstance(X, np.ndarray):
        require(solver not in ("full", "randomized"), f"X is sparse, and svd_solver is {solver!r}")
        solver = solver.replace("auto", "arpack")
    if solver in ("arpack", "randomized"):
        most = rank - (solver == "arpack")
        require(1 <= (most if wanted is None else wanted) <= most, f"n_components is {wanted}")
    ours.fit(X)
    require(ours.explained_variance_.any(), "no component has any variance")
    _adopt(model, ours, "components_", "mean_", *_SPECTRUM, dtype=X.dtype)
    _adopt(model, ours, "n_components_", "n_samples_")
    # The original spreads what is left over rank - k directions, and we over d - k.
    k = ours.n_components_
    left = ours.noise_variance_ * (X.shape[1] - k)
    model.noise_variance_ = X.dtype.type(left / (rank - k)) if k < rank else 0.0
    return X


def _scores(backend: str, model: Any, X: Any) -> np.ndarray:
    ours = engine.PCA(whiten=model.whiten, backend=backend).set_output(transform="default")
    _restore(ours, model, X, "components_", "mean_", "explained_variance_")
    require(X.dtype == model.components_.dtype, "X and the components differ in type")
    ours.scale_, ours.resolution_, ours.noise_variance_ = np.ones(X.shape[1]), 0.0, 0.0
    if model.whiten:  # The original divides by at least eps.
        ours.explained_variance_ = ours.explained_variance_.clip(np.finfo(X.dtype).eps ** 2)
    return ours.transform(X)
