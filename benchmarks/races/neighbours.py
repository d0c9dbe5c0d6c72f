"""The 15 nearest neighbours of each row."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.timing import Row, timed
from benchmarks.workloads import gaussians, patches, tokens
from fastcluster_engine import NearestNeighbors

K = 15
_CHECKED = 200
"""Rows whose neighbours are compared with brute force."""
SHAPES: dict[str, tuple[Callable[[], np.ndarray], float]] = {
    "tokens": (lambda: tokens(50_000), 6),
    "patches": (lambda: patches(100_000), 6),
    "blobs": (lambda: gaussians(200_000, 16, 100), 15),
    "narrow": (lambda: gaussians(1_000_000, 3, 100), 1.5),
}


def peers(X: np.ndarray, k: int = K) -> dict[str, Callable[[], Any]]:
    """Those that can be the fastest at this width."""
    import quitefastmst
    from scipy.spatial import KDTree

    jobs: dict[str, Callable[[], Any]] = {}
    if X.shape[1] <= 20:
        jobs["quitefastmst"] = lambda: quitefastmst.knn_euclid(X, k)
    if X.shape[1] <= 5:
        return jobs | {"SciPy": lambda: KDTree(X).query(X, k + 1, workers=-1)}
    return jobs | brute_force(X, k)


def brute_force(X: np.ndarray, k: int, queries: Any = None) -> dict[str, Callable[[], Any]]:
    name, package = (
        ("oneDAL", "sklearnex") if find_spec("sklearnex") else ("scikit-learn", "sklearn")
    )
    kind = import_module(f"{package}.neighbors").NearestNeighbors
    return {name: lambda: kind(n_neighbors=k, algorithm="brute").fit(X).kneighbors(queries)}


def race(name: str) -> Row:
    rows, target = SHAPES[name]
    X = rows()
    ours = timed(lambda: NearestNeighbors(n_neighbors=K, backend="cpu").fit(X).kneighbors())
    distances = cdist(X[:_CHECKED], X, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    right = np.sqrt(np.sort(np.partition(distances, K)[:, :K]))
    np.testing.assert_allclose(ours.result[0][:_CHECKED], right, 1e-12)
    seconds = {peer: timed(job).seconds for peer, job in peers(X).items()}
    return Row(name, ours.seconds, seconds, target, "exact")


JOBS = {name: partial(race, name) for name in SHAPES}
