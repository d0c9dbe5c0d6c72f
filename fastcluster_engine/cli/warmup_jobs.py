"""Small jobs that between them call every CPU kernel, with each type of argument that it can get.

Dense rows reach a kernel through a source, so another type or layout costs only its readers. Sparse
kernels are compiled for each type of value and of index. The rest are chosen by shape and by data,
and a comment says what an unusual job is there to reach.

The long tests in `tests/cli/test_warmup.py` name any kernel that these jobs miss.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import fastcluster_engine as engine
from fastcluster_engine.algorithms.density.dbscan import dbscan_rows
from fastcluster_engine.algorithms.distances.metric_space import as_metric_space
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.hashing import digest
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.kernels.protocol.moments import DOUBLE

_CPU: dict[str, Any] = {"backend": "cpu", "n_threads": 2}
_SEEDED: dict[str, Any] = _CPU | {"random_state": 0}
_FLOATS = "float32", "float64"


def _blobs(n: int, d: int, dtype: str = "float64", spread: float = 3) -> np.ndarray:
    """Row i is in the cluster i % 8."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, d)) + rng.normal(0, spread, (8, d))[np.arange(n) % 8]
    return rows.astype(dtype)


def _sparse(n: int, d: int, length: int, dtype: str, index: str) -> sparse.csr_array:
    """Each row has `length` ones, so that distances often tie."""
    offsets = np.random.default_rng(0).integers(d // length, size=(n, length))
    columns, starts = np.arange(length) * (d // length) + offsets, np.arange(n + 1) * length
    arrays = np.ones(n * length, dtype), columns.ravel().astype(index), starts.astype(index)
    return sparse.csr_array(arrays, (n, d))


def _centroids(X: Any) -> None:
    for metric in "euclidean", "cosine":
        for kind in engine.KMeans, engine.MiniBatchKMeans, engine.BisectingKMeans:
            model = kind(8, init="k-means++", max_iter=3, metric=metric, **_SEEDED).fit(X)
            model.score(X)
            model.transform(X)
    model.assign(X, 2)
    engine.KMeans(8, trim=0.05, max_iter=3, **_SEEDED).fit(X)


def _scores(X: Any) -> None:
    labels = np.arange(X.shape[0]) % 8
    engine.metrics.evaluate(X, labels, **_CPU)
    engine.metrics.describe_clusters(X, labels, **_CPU)
    for metric in "euclidean", "cosine":
        engine.metrics.silhouette_score(X, labels, metric=metric, **_CPU)


def _products(X: Any) -> None:
    """These work in float32 only if the data allows, so they are called here for each type."""
    kernels, (n, d) = choose_kernels("cpu", 2), X.shape
    rows, centre = kernels.prepare(X), np.zeros(d)
    for arithmetic, result in {(X.dtype, X.dtype), (DOUBLE, X.dtype), (DOUBLE, DOUBLE)}:
        kernels.moments(rows, None, arithmetic)
        for count in 1, 2, 4, 8, 16:  # Sparse rows have kernels for each width of vector.
            kernels.project(rows, centre, np.ones((d, count), arithmetic), result)
            kernels.rmatmul(rows, centre, np.ones((n, count), arithmetic))
            kernels.distance_matrix(rows, np.eye(count, d), result, True)


def kmeans() -> None:
    for dtype in _FLOATS:
        _centroids(X := _blobs(3000, 8, dtype))
        _centroids(Stream.of(partial(np.array_split, X, 2), X.shape, dtype))
    engine.KMeans(4, refine=True, **_SEEDED).fit(_blobs(40, 3))
    # Far blobs of 8 centres each: a cluster that lacks rows is on no list of another blob's.
    engine.KMeans(60, size_min=150, max_iter=2, **_SEEDED).fit(_blobs(9000, 3, spread=100))
    # Wide rows take the int16 screen for few centres, and the int8 one for many.
    X = _blobs(6000, 256, "float32", spread=0)
    for k in 24, 64, 512:
        engine.KMeans(k, max_iter=8, tol=0, **_SEEDED).fit(X).predict(X)
    # Late in a long fit with many centres, rows first meet those that moved most.
    for width in 8, 24, 128:  # One for each screen.
        rows = _blobs(20_000, width, "float32", spread=0)
        engine.KMeans(2048, init="hierarchical", max_iter=9, tol=0, **_SEEDED).fit(rows)
    engine.kmeans_batch(_blobs(80, 2).reshape(2, 40, 2), 3, rng=0, **_CPU)
    for centres in X[:4096], X[:4096].astype(np.float64):  # Flat search, alone and shared.
        model = engine.KMeans.from_centers(centres, **_CPU)
        for rows in X[:1], X[:1].astype(np.float64), X[:200]:
            model.assign(rows, 2)
            model.transform(rows)
    engine.KMeans.from_centers(X[:8], metric="cosine", **_CPU).transform(X[:1])


def hierarchies() -> None:
    for method in "single", "genie", "complete", "centroid", "ward":
        for n, d in (100, 3), (2600, 3), (2600, 64):  # A matrix, a k-d tree, and the screens.
            engine.AgglomerativeClustering(linkage=method, **_CPU).fit(_blobs(n, d, spread=0))
        for dtype in _FLOATS:
            engine.linkage(pdist(_blobs(100, 3)).astype(dtype), method, **_CPU)
    for method in "ward", "average":
        chain = sparse.eye(100, k=1)
        engine.AgglomerativeClustering(connectivity=chain, linkage=method, **_CPU).fit(
            _blobs(100, 3)
        )
    for method in "diameter", "diana":
        engine.linkage(_blobs(500, 8), method, "cosine", optimal_ordering=True, **_CPU)


def hdbscan() -> None:
    for d in 3, 64:  # A k-d tree, and the screens.
        engine.HDBSCAN(**_CPU).fit(X := _blobs(2600, d)).predict(X)


def neighbours() -> None:
    kernels = choose_kernels("cpu", 2)
    for d in 2, 64, 256:  # A k-d tree, and the screens.
        X = _blobs(3000, d)
        for metric in "euclidean", "manhattan":
            search = engine.NearestNeighbors(metric=metric, **_CPU).fit(X)
            eps = search.kneighbors()[0].mean()
            for queries in None, X[:600]:
                search.kneighbors(queries)
                search.radius_neighbors(queries, eps)
            engine.DBSCAN(eps, metric=metric, **_CPU).fit(X).predict(X)
    # Only a file of over 128 MB would be read in slabs.
    read = lambda start, stop: as_metric_space(kernels, X[start:stop], "euclidean")  # noqa: E731
    dbscan_rows(kernels, read, X.shape, 20, 5, None, 2, slab_rows=1000)
    engine.DBSCAN(metric="canberra", **_CPU).fit(X[:20])


def spectral() -> None:
    for affinity in "nearest_neighbors", "rbf":  # More rows than LAPACK is given.
        engine.SpectralClustering(2, affinity=affinity, **_SEEDED).fit(_blobs(400, 3, spread=0))


def mixtures() -> None:
    for dtype in _FLOATS:
        X = _blobs(12_000, 64, dtype)
        # So many rows repay a screen. So few need float64 for their sums, or for their densities.
        for rows, k, floor in (X, 32, 1.0), (X[:300], 1, 1.0), (X[:30], 1, 1e-3), (X[:30], 1, 1e-9):
            model = engine.GaussianMixture(k, max_iter=3, reg_covar=floor, **_SEEDED).fit(rows)
            model.predict_proba(rows)


def pca() -> None:
    for dtype in _FLOATS:
        for d in 2, 20:
            _products(X := _blobs(100, d, dtype))
            engine.PCA(1, **_CPU).fit(X).score(X)


def metrics() -> None:
    for dtype in _FLOATS:
        _scores(_blobs(4000, 20, dtype))  # Enough rows to prune the silhouette.
    labels, distances = np.arange(16) % 2, squareform(pdist(_blobs(16, 3)))
    engine.metrics.silhouette_score(distances, labels, metric="precomputed", **_CPU)
    for kind in "S1", "S2", "U1", "U2":  # Labels are hashed by words of 1, 2, 4 or 8 bytes.
        engine.metrics.adjusted_mutual_info_score(labels, (np.arange(16) % 3).astype(kind))


def readers() -> None:
    for dtype in "float16", *_FLOATS, "int32", "int64", "uint8":
        X = abs(_blobs(50, 40)).astype(dtype)
        for rows in X, np.asfortranarray(X):
            engine.PCA(2, **_CPU).fit(rows).transform(rows)
    digest(X)  # For Dask.


def sparse_rows(dtype: str, index: str) -> None:
    for n, d, length in (3000, 100, 50), (3000, 20, 2), (300, 5000, 5):
        _centroids(X := _sparse(n, d, length, dtype, index))
    _scores(X[:, ::-1])  # Its columns are out of order.
    _products(_sparse(20, 20, 2, dtype, index))


JOBS: list[partial[None]] = [
    *map(partial, (kmeans, hierarchies, neighbours, mixtures)),
    *(partial(sparse_rows, dtype, index) for dtype in _FLOATS for index in ("int32", "int64")),
    *map(partial, (metrics, hdbscan, spectral, readers, pca)),
]
"""The longest come first."""
