"""Neighbours, and what is built on them: density, spectral clustering and hierarchies."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn import cluster, neighbors

import fastcluster_engine as ours
from benchmarks.races import dbscan, hdbscan, hierarchies, neighbours
from benchmarks.sweep.case import Call, Jobs, floats, methods

_SAMPLED = 50
"""Rows whose distances set a radius."""
_TREE_COLUMNS = 8
"""The most at which a peer's k-d tree is worth timing."""


def radius(X: Any, k: int) -> float:
    """That within which the median row has `k` others."""
    rows = floats(X, "float64")
    distances = cdist(rows[:: len(rows) // _SAMPLED], rows)
    distances[distances == 0] = np.inf
    return float(np.median(np.partition(distances, k)[:, k])) * 1.001


def _doubles(X: Any) -> np.ndarray:
    """Some peers refuse a single column, so it is given another of zeros."""
    return np.pad(floats(X, "float64"), ((0, 0), (0, int(X.shape[1] == 1))))


def _searches(X: Any, queries: Any, k: int) -> Jobs:
    import faiss

    rows, asked = floats(X), floats(queries)
    if X.shape[1] <= _TREE_COLUMNS:
        return {"SciPy": lambda: KDTree(rows).query(asked, k, workers=-1)}
    return {
        "faiss": partial(faiss.knn, asked, rows, k),
        **neighbours.brute_force(rows, k, asked),
    }


def _nearest(X: Any, k: int) -> Jobs:
    jobs = neighbours.peers(floats(X), k) | _searches(X, X, k + 1)
    return jobs | {"ours": lambda: ours.NearestNeighbors(n_neighbors=k).fit(X).kneighbors()}


def _queries(X: Any, k: int) -> Jobs:
    rows, queries, search = X[len(X) // 5 :], X[: len(X) // 5], ours.NearestNeighbors(n_neighbors=k)
    return _searches(rows, queries, k) | {"ours": lambda: search.fit(rows).kneighbors(queries)}


def _within(method: str, X: Any, k: int) -> Jobs:
    import faiss

    limit, rows = radius(X, k), floats(X)

    def search(kind: type, **options: Any) -> Any:
        return getattr(kind(radius=limit, **options).fit(X), method)()

    def with_faiss() -> Any:
        (index := faiss.IndexFlatL2(X.shape[1])).add(rows)
        return index.range_search(rows, limit**2)

    def with_scipy() -> Any:
        tree = KDTree(rows)
        return tree.sparse_distance_matrix(tree, limit, output_type="ndarray")

    return {
        "ours": partial(search, ours.NearestNeighbors),
        "scikit-learn": partial(search, neighbors.NearestNeighbors, n_jobs=-1),
        **({"SciPy": with_scipy} if X.shape[1] <= _TREE_COLUMNS else {"faiss": with_faiss}),
    }


def _graph(X: Any, k: int) -> Jobs:
    """The peers that only search are spared building the graph."""
    return _nearest(X, k) | {"ours": partial(ours.kneighbors_graph, X, k, mode="distance")}


def _transformer(X: Any, k: int) -> Jobs:
    transform = ours.KNeighborsTransformer(n_neighbors=k, metric="cosine").fit_transform
    unit = (rows := floats(X)) / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
    return _searches(unit, unit, k + 1) | {"ours": partial(transform, X)}


def _dbscan(X: Any, k: int) -> Jobs:
    eps = radius(X, k)
    jobs = dbscan.fast_peers(_doubles(X) if X.shape[1] == 1 else floats(X), eps, k)
    if not jobs:
        jobs["scikit-learn"] = partial(cluster.DBSCAN(eps, min_samples=k, n_jobs=-1).fit, X)
    return jobs | {"ours": partial(ours.DBSCAN(eps, min_samples=k).fit, X)}


def _dbscan_from_file(X: np.ndarray, k: int) -> Jobs:
    """The peers are spared reading it."""
    np.save(path := Path("rows.npy"), X)
    model = ours.DBSCAN(radius(X, k), min_samples=k)
    return _dbscan(X, k) | {"ours": lambda: model.fit(ours.scan(path))}


def _hdbscan(X: Any, k: int) -> Jobs:
    """The peer only builds the spanning tree, and no whole HDBSCAN is faster than that."""
    return {
        "ours": partial(ours.HDBSCAN(k).fit, X),
        "quitefastmst's tree": partial(hdbscan.spanning_tree, _doubles(X), k),
    }


def _spectral(X: Any, k: int) -> Jobs:
    options = {"affinity": "nearest_neighbors", "random_state": 0}
    peer = cluster.SpectralClustering(k, eigen_solver="amg", n_jobs=-1, **options)
    return {
        "ours": partial(ours.SpectralClustering(k, **options).fit, X),
        "scikit-learn, amg": partial(peer.fit, X),
    }


def _spectral_rbf(X: Any, k: int) -> Jobs:
    gamma = radius(X, len(X) // 10) ** -2
    return methods("cluster", "SpectralClustering", "fit", X, k, gamma=gamma, random_state=0)


def _predict(make: Callable[[Any, int], Any], X: Any, k: int) -> Jobs:
    """No peer predicts, so theirs is the search for each row's nearest fitted row."""
    few = X[: min(len(X) // 2, 5000)]
    return _searches(few, X, 1) | {"ours": partial(make(few, k).fit(few).predict, X)}


def _linkage(method: str, X: Any, _: int) -> Jobs:
    import fastcluster
    import quitefastmst

    kinds = {"ours": ours.linkage, "fastcluster": fastcluster.linkage, "SciPy": hierarchy.linkage}
    if method in ("single", "ward", "centroid", "median"):
        kinds["fastcluster's linkage_vector"] = fastcluster.linkage_vector
    jobs = {who: partial(kind, X, method) for who, kind in kinds.items()}
    if method == "single":
        jobs["quitefastmst"] = partial(quitefastmst.mst_euclid, _doubles(X))
    return jobs


def _genie(X: Any, k: int) -> Jobs:
    """A model of genieclust's keeps its tree for the next fit, so each run makes its own."""
    from genieclust import Genie

    rows = _doubles(X)
    return {
        "ours": partial(ours.AgglomerativeClustering(k, linkage="genie").fit, X),
        "genieclust": lambda: Genie(k).fit(rows),
    }


def _agglomerative(linkage: str, connected: bool, X: Any, k: int) -> Jobs:
    graph = None
    if connected:  # A chain through the rows joins the parts of the graph.
        graph = ours.kneighbors_graph(X, 8).tolil()
        graph.setdiag(1, 1)
    options = {"linkage": linkage, "connectivity": graph if graph is None else graph.tocsr()}
    return methods("cluster", "AgglomerativeClustering", "fit", X, k, **options)


def _divisive(X: Any, k: int) -> Jobs:
    return {
        "ours": partial(ours.DivisiveClustering(k).fit, X),
        "SciPy's pdist": partial(hierarchies.divide_by_pdist, floats(X, "float64"), k),
    }


def _search_seconds(n: int, d: int, k: int) -> float:
    if d <= _TREE_COLUMNS:
        return n * (k + 10) * 1.6**d / 1e8 + n * n * (d > 5) / 1e9
    return n * n * (d + 100) / 5e10


def _slow_search_seconds(n: int, d: int, k: int) -> float:
    return 3 * _search_seconds(n, d, k)


def _all_pairs(n: int, d: int, _: int) -> float:
    return n * n * (d + 30) / 2e9


def _tree_seconds(n: int, d: int, k: int) -> float:
    return n * (k + 20) * 1.6**d / 1e8 if d <= _TREE_COLUMNS else _all_pairs(n, d, k)


_DISTINCT = ("float32", "float64", "int64", "Fortran", "frame", "sorted", "heavy-tailed")
"""The forms with few equal rows, whose neighbourhoods the peers can hold."""
_PREDICTORS = {
    "DBSCAN": lambda X, k: ours.DBSCAN(radius(X, k), min_samples=k),
    "HDBSCAN": lambda _, k: ours.HDBSCAN(k),
    "SpectralClustering": lambda _, k: ours.SpectralClustering(k, affinity="nearest_neighbors"),
    "AgglomerativeClustering": lambda _, k: ours.AgglomerativeClustering(k),
    "DivisiveClustering": lambda _, k: ours.DivisiveClustering(k),
}
_searching = partial(Call, most_k=60, widest=1000, forms=_DISTINCT)

CALLS = {
    "NearestNeighbors.kneighbors": _searching(_nearest, 5, _search_seconds),
    "NearestNeighbors.kneighbors narrow": _searching(_nearest, 5, _search_seconds, widest=12),
    "NearestNeighbors.kneighbors queries": _searching(
        _queries, 4, lambda n, d, k: _search_seconds(n, d, k) / 3
    ),
    **{
        f"NearestNeighbors.{method}": _searching(partial(_within, method), 3, _slow_search_seconds)
        for method in ("radius_neighbors", "radius_neighbors_graph")
    },
    "kneighbors_graph": _searching(_graph, 2, _search_seconds),
    "KNeighborsTransformer cosine": _searching(
        _transformer, 2, lambda n, d, k: _search_seconds(n, d, k) + (d < 3)
    ),
    "DBSCAN.fit": _searching(_dbscan, 7, _search_seconds),
    "DBSCAN.fit from a file": _searching(
        _dbscan_from_file, 3, _search_seconds, widest=32, forms=("float32", "float64")
    ),
    "HDBSCAN.fit": _searching(_hdbscan, 4, _tree_seconds),
    "HDBSCAN.fit narrow": _searching(_hdbscan, 5, _tree_seconds, widest=12),
    "SpectralClustering.fit": _searching(
        _spectral, 4, lambda n, d, k: n * (k + 5) / 2e5 + _search_seconds(n, d, 10), most_k=30
    ),
    "SpectralClustering.fit rbf": _searching(
        _spectral_rbf, 2, lambda n, d, k: n * n * (d + 1000) / 1e10, most_k=30
    ),
    **{
        f"{name}.predict": _searching(
            partial(_predict, make),
            1,
            lambda n, d, k: n * min(1.6 ** min(d, 20), d + 50) / 5e6,
            most_k=20,
        )
        for name, make in _PREDICTORS.items()
    },
    **{
        f"linkage.{method}": Call(partial(_linkage, method), 1, _all_pairs, 20, 1000)
        for method in ("single", "complete", "average", "weighted", "centroid", "median", "ward")
    },
    "AgglomerativeClustering.fit ward": Call(
        partial(_agglomerative, "ward", False), 1, _all_pairs, 20, 1000
    ),
    "AgglomerativeClustering.fit genie": _searching(_genie, 4, _tree_seconds),
    **{
        f"AgglomerativeClustering.fit {linkage}, connectivity": _searching(
            partial(_agglomerative, linkage, True), count, seconds
        )
        for linkage, count, seconds in (
            ("ward", 2, lambda n, d, _: n * (d + 100) / 2e6),
            ("average", 1, lambda n, d, _: n * n / 2e6),
            ("single", 1, lambda n, d, _: n * (d + 100) / 2e7),
        )
    },
    "DivisiveClustering.fit": _searching(_divisive, 3, _all_pairs),
}
