"""The k-means family."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.preprocessing import normalize

import fastcluster_engine as ours
from benchmarks.kmeans_peers import ITERATIONS, estimators, iterating_peers
from benchmarks.sweep.case import Call, Jobs, floats, functions, methods, namesakes

_kmeans = partial(methods, "cluster", "KMeans", random_state=0)
_SERVED, _BATCHES, _SMALL_BATCH, _PROBLEMS = 200, 20, 256, 16


def _start(X: Any, k: int, iterations: int = ITERATIONS) -> dict[str, Any]:
    rows = X[:: X.shape[0] // k][:k]
    start = rows.toarray() if sparse.issparse(X) else np.asarray(rows)
    return {"init": start, "n_init": 1, "max_iter": iterations, "tol": 0}


def _iterations(X: Any, k: int) -> Jobs:
    jobs = _kmeans("fit", X, k, **_start(X, k))
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        others = iterating_peers(X, _start(X, k)["init"])
        jobs |= {who: others[who] for who in ("faiss", "SuperKMeans")}
    return jobs


def _sparse(X: np.ndarray, k: int) -> Jobs:
    rows = sparse.csr_matrix(np.where(np.quantile(X[:1000], 0.95) < X, X, 0))
    return _kmeans("fit", rows, k, **_start(rows, k))


def _weights(X: Any, k: int) -> Jobs:
    weights, jobs = np.random.default_rng(0).random(len(X)), _kmeans("fit", X, k, **_start(X, k))
    return {who: partial(job, sample_weight=weights) for who, job in jobs.items()}


def _cosine(X: Any, k: int) -> Jobs:
    fits = {who: kind(k, **_start(X, k)).fit for who, kind in estimators().items()}
    jobs = {who: lambda fit=fit: fit(normalize(X)) for who, fit in fits.items()}
    return jobs | {"ours": partial(ours.KMeans(k, metric="cosine", **_start(X, k)).fit, X)}


def _trim(X: Any, k: int) -> Jobs:
    """No peer trims, so theirs is a plain fit."""
    trimmed = ours.KMeans(k, trim=0.05, **_start(X, k))
    return _kmeans("fit", X, k, **_start(X, k)) | {"ours": partial(trimmed.fit, X)}


def _refine(X: Any, k: int) -> Jobs:
    from bkmeans import BKMeans

    return {
        "ours": partial(ours.KMeans(k, refine=True, random_state=0).fit, X),
        "bkmeans": partial(BKMeans(n_clusters=k, random_state=0).fit, np.asarray(X)),
    }


def _size_limits(X: Any, k: int) -> Jobs:
    from k_means_constrained import KMeansConstrained

    limits = {"size_min": 4 * len(X) // (5 * k), "size_max": 6 * len(X) // (5 * k)}
    kinds = {"ours": ours.KMeans, "k-means-constrained": KMeansConstrained}
    return {who: partial(kind(k, **limits, **_start(X, k)).fit, X) for who, kind in kinds.items()}


def _sampled(X: Any, k: int) -> Jobs:
    count = max(len(X) // 10, k)

    def peer(kind: type) -> np.ndarray:
        sample = np.asarray(X)[np.random.default_rng(0).choice(len(X), count, replace=False)]
        return kind(k, random_state=0).fit(sample).predict(X)

    jobs = {who: partial(peer, kind) for who, kind in estimators().items()}
    return jobs | {"ours": partial(ours.KMeans(k, max_samples=count, random_state=0).fit, X)}


def _fitted(method: str, X: Any, k: int) -> Jobs:
    return _kmeans(method, X, k, **_start(X, k, 1))


def _beside_flat_index(X: Any, k: int) -> tuple[Any, Any]:
    import faiss

    centres = floats(_start(X, k)["init"])
    (index := faiss.IndexFlatL2(X.shape[1])).add(centres)
    return ours.KMeans.from_centers(centres), index


def _one_by_one(X: np.ndarray, k: int) -> Jobs:
    (model, index), rows = _beside_flat_index(X, k), X[-_SERVED:, None]
    return {
        "ours": lambda: [model.predict(row) for row in rows],
        "faiss": lambda: [index.search(row, 1) for row in rows],
    }


def _assign(X: Any, k: int) -> Jobs:
    (model, index), count = _beside_flat_index(X, k), min(k, 4)
    return {
        "ours": partial(model.assign, X, count),
        "faiss": partial(index.search, floats(X), count),
    }


def _exemplars(X: Any, k: int) -> Jobs:
    (model, index), rows = _beside_flat_index(X, k), floats(X)

    def peer() -> np.ndarray:
        distances, labels = (found[:, 0] for found in index.search(rows, 1))
        np.minimum.at(least := np.full(k, np.inf, np.float32), labels, distances)
        return np.flatnonzero(distances == least[labels])

    return {"ours": partial(model.exemplars, X), "faiss": peer}


def _partial_fit(X: Any, k: int) -> Jobs:
    size, start = len(X) // _BATCHES, _start(X, k)["init"]

    def stream(kind: type) -> None:
        model = kind(k, init=start, n_init=1, random_state=0)
        for first in range(0, size * _BATCHES, size):
            model.partial_fit(X[first : first + size])

    kinds = namesakes("cluster", "MiniBatchKMeans")
    return {who: partial(stream, kind) for who, kind in kinds.items()}


def _small_batches(X: Any, k: int) -> Jobs:
    """After a first batch of k rows, the centres are larger than a batch."""

    def stream(model: Any) -> None:
        for first in range(0, _BATCHES * _SMALL_BATCH, _SMALL_BATCH):
            model.partial_fit(X[first % len(X) :][:_SMALL_BATCH])

    kinds, start = namesakes("cluster", "MiniBatchKMeans"), _start(X, k)["init"]
    return {
        who: partial(stream, kind(k, init=start, n_init=1, random_state=0).partial_fit(X[:k]))
        for who, kind in kinds.items()
    }


def _batch(X: Any, k: int) -> Jobs:
    problems = np.asarray(X)[: len(X) - len(X) % _PROBLEMS].reshape(_PROBLEMS, -1, X.shape[1])
    each = [iterating_peers(rows, _start(rows, k)["init"]) for rows in problems]
    jobs = {who: lambda who=who: [peers[who]() for peers in each] for who in each[0]}
    return jobs | {"ours": partial(ours.kmeans_batch, problems, k, ITERATIONS, 0, tol=0)}


def _hierarchical(X: Any, k: int) -> Jobs:
    from superkmeans import SuperKMeans

    rows = floats(X)
    return {
        "ours": partial(ours.hierarchical_centers, X, k, 0),
        "SuperKMeans": lambda: SuperKMeans(k, X.shape[1]).train(rows),
    }


def _choose_k(X: Any, most: int) -> Jobs:
    """The peers only fit, and score nothing."""
    ks = range(1, most + 1)
    jobs = {
        who: lambda kind=kind: [kind(k, random_state=0).fit(X) for k in ks]
        for who, kind in estimators().items()
    }
    return jobs | {"ours": partial(ours.choose_k, X, ks, rng=0)}


def _variant(kind: type, method: str, X: Any, k: int) -> Jobs:
    return methods("cluster", kind.__name__, method, X, k, random_state=0)


def _pairs(each_second: float) -> Any:
    return lambda n, d, k: n * k * (d + 8) / each_second


CALLS = {
    "KMeans.fit": Call(_iterations, 12, _pairs(2e9), 10_000),
    "KMeans.fit default": Call(partial(_kmeans, "fit"), 14, _pairs(4e8)),
    "KMeans.fit sparse": Call(
        _sparse, 3, lambda n, d, k: n * k * d / 1e9 + (d < 100), 200, 4096, ("float32", "float64")
    ),
    "KMeans.fit weights": Call(_weights, 2, _pairs(1e9)),
    "KMeans.fit cosine": Call(_cosine, 2, lambda n, d, k: n * k * (d + 8) / 1e9 + (d < 2)),
    "KMeans.fit restarts": Call(partial(_kmeans, "fit", n_init=5, max_iter=20), 2, _pairs(1e8)),
    "KMeans.fit trim": Call(_trim, 4, _pairs(1e9)),
    "KMeans.fit refine": Call(_refine, 3, _pairs(4e7)),
    "KMeans.fit size limits": Call(_size_limits, 3, lambda n, d, k: n * k * (d + 500) / 5e7),
    "KMeans.fit max_samples": Call(_sampled, 2, _pairs(2e9)),
    "KMeans.predict": Call(
        partial(_fitted, "predict"),
        6,
        lambda n, d, k: n * k * (d + 8) / 1e10 + k * k * d / 1e9,
        10_000,
    ),
    "KMeans.predict row by row": Call(
        _one_by_one, 3, lambda n, d, k: k * d / 5e7 + (n > 20 * k), 10_000, forms=("float32",)
    ),
    "KMeans.score": Call(partial(_fitted, "score"), 2, _pairs(1e10)),
    "KMeans.transform": Call(
        partial(_fitted, "transform"), 3, lambda n, d, k: n * k * (d + 100) / 5e9
    ),
    "KMeans.assign": Call(_assign, 4, _pairs(1e10), 10_000),
    "KMeans.exemplars": Call(_exemplars, 3, _pairs(1e10)),
    "k_means": Call(partial(functions, "cluster", "k_means", random_state=0), 1, _pairs(4e8)),
    "kmeans_plusplus": Call(
        partial(functions, "cluster", "kmeans_plusplus", random_state=0), 3, _pairs(4e8)
    ),
    "kmeans_batch": Call(
        _batch, 4, lambda n, d, k: n * k * (d + 8) / 2e9 + (n < 100 * k), 256, 128
    ),
    "hierarchical_centers": Call(
        _hierarchical,
        4,
        lambda n, d, k: n * (d + 8) * (k if n < 100_000 else 9 * k**0.5) / 8e9 + (k < 100),
        10_000,
    ),
    "choose_k": Call(_choose_k, 3, lambda n, d, k: n * k * k * (d + 8) / 2e8, 20),
    "MiniBatchKMeans.fit": Call(partial(_variant, cluster.MiniBatchKMeans, "fit"), 5, _pairs(1e9)),
    "MiniBatchKMeans.partial_fit": Call(
        _partial_fit, 4, lambda n, d, k: n * k * (d + 8) / 1e10 + (n < _BATCHES * k), 10_000
    ),
    "MiniBatchKMeans.partial_fit small batches": Call(
        _small_batches, 3, lambda n, d, k: k * d / 3e6 + (n > 20 * k), 10_000
    ),
    "BisectingKMeans.fit": Call(
        partial(_variant, cluster.BisectingKMeans, "fit"),
        5,
        lambda n, d, k: n * (d + 8) / 2e7 + k / 1000,
    ),
    "BisectingKMeans.predict": Call(
        partial(_variant, cluster.BisectingKMeans, "predict"),
        2,
        lambda n, d, k: n * (d + 8) / 1e8 + k / 1000,
    ),
}
