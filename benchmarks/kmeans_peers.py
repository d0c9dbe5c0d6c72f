"""Each peer's k-means, set to do the same work as ours, and the checks on the results."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from fastcluster_engine import KMeans

ITERATIONS = 20
_CHECKED = 2000
"""Rows whose labels are compared with brute force."""


def estimators() -> dict[str, type]:
    """The peers with scikit-learn's interface. oneDAL exists only on x86."""
    from sklearn import cluster

    found = {"scikit-learn": cluster.KMeans}
    if find_spec("sklearnex"):
        from sklearnex import cluster as onedal

        found["oneDAL"] = onedal.KMeans
    return found


def start_for(X: np.ndarray, k: int) -> np.ndarray:
    return X[np.random.default_rng(1).choice(len(X), k, replace=False)]


def iterate(kind: type, X: np.ndarray, start: np.ndarray, **more: Any) -> Any:
    return kind(len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0, **more).fit(X)


def iterating_peers(X: np.ndarray, start: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    """Jobs that return centres. Those that need float32 are given it, converted beforehand."""
    import faiss
    from superkmeans import SuperKMeans

    (n, d), k, floats = X.shape, len(start), X.astype(np.float32, copy=False)

    def with_faiss() -> np.ndarray:
        model = faiss.Kmeans(
            d, k, niter=ITERATIONS, max_points_per_centroid=n, min_points_per_centroid=1
        )
        model.train(floats, init_centroids=start.astype(np.float32))
        return model.centroids

    def with_superkmeans() -> np.ndarray:
        whole = {"sampling_fraction": 1.0, "max_points_per_cluster": n, "early_termination": False}
        return SuperKMeans(k, d, hierarchical=False, iters=ITERATIONS, **whole).train(floats)

    jobs = {
        name: lambda kind=kind: iterate(kind, X, start).cluster_centers_
        for name, kind in estimators().items()
    }
    return jobs | {"faiss": with_faiss, "SuperKMeans": with_superkmeans}


def inertia(X: np.ndarray, centres: np.ndarray) -> float:
    """Measured alike for everyone, whatever they report themselves."""
    return -KMeans.from_centers(centres).score(X)


def wrong_labels(X: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> int:
    """How many of a sample of rows are not labelled as float64 brute force labels them."""
    sample = slice(None, None, max(1, len(X) // _CHECKED))
    truth = KMeans.from_centers(centres, backend="reference").predict(X[sample])
    return int((truth != labels[sample]).sum())
