"""Many independent k-means problems in one call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.kmeans.batch import Batch, naming
from fastcluster_engine.algorithms.sampling import new_key
from fastcluster_engine.backends import choose_kernels, dispatching
from fastcluster_engine.blocks.device import beside_input
from fastcluster_engine.blocks.inputs import Input, as_input, checked_weights
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.estimators.base import BACKEND_CONSTRAINTS, generator
from fastcluster_engine.estimators.centroids import require_rows
from fastcluster_engine.estimators.sklearn_private import (
    NON_NEGATIVE,
    POSITIVE_INTEGER,
    StrOptions,
    validating,
)
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.memory import require_centres


@dataclass(frozen=True)
class KMeansBatch:
    """What `kmeans_batch` found. Each field has an entry for each problem."""

    centers: Any
    """An array of shape (problems, n_clusters, d); a list if the problems' widths differ."""
    labels: Any
    """Each row's nearest centre, as int32: of shape (problems, n), or a list if X is a list."""
    inertia: np.ndarray
    """The weighted sum of squared distances to the centres; under "cosine", of 1 - cosine."""
    n_iter: np.ndarray
    """The iterations that were run."""


@validating(
    n_clusters=[POSITIVE_INTEGER],
    max_iter=[POSITIVE_INTEGER],
    rng=["random_state", np.random.Generator],
    tol=[NON_NEGATIVE],
    metric=[StrOptions({"euclidean", "cosine"})],
    **BACKEND_CONSTRAINTS,
)
@dispatching
def kmeans_batch(
    X: Any,
    n_clusters: int,
    max_iter: int = 300,
    rng: Any = None,
    *,
    sample_weight: Any = None,
    tol: float = 1e-4,
    metric: str = "euclidean",
    backend: str = "auto",
    n_threads: int | None = None,
) -> KMeansBatch:
    """Run k-means on each of many problems, such as the subspaces of a product quantiser.

    A problem's result depends only on its rows, its place in `X` and the seed. It starts from
    k-means++ on a smaller coreset than `KMeans` uses, so the two give different centres. A bad
    value is an error that names its problem.

    Parameters
    ----------
    X : array of shape (problems, n, d), or list of matrices
        The rows of each problem. Matrices in a list may have any shapes.
    n_clusters : int
        The number of centres in each problem.
    max_iter : int, default=300
        The most iterations for each problem.
    rng : int, RandomState, Generator or None
        Seeds every random choice.
    sample_weight : sequence of arrays, optional
        A vector of weights for each problem.
    tol, metric, backend, n_threads
        As in `KMeans`.

    Returns
    -------
    KMeansBatch
        Each problem's `centers`, `labels`, `inertia` and `n_iter`.

    Examples
    --------
    >>> found = kmeans_batch([[[0.0], [1.0], [9.0]], [[5.0], [5.0], [7.0], [8.0]]], 2, rng=0)
    >>> found.inertia.tolist()
    [0.5, 0.5]
    """
    is_stack = len(shape := getattr(X, "shape", ())) == 3
    if not (is_stack or isinstance(X, list | tuple)) or len(X) == 0:
        given = f"the shape {tuple(shape)}" if shape else f"{X!r:.40}"
        raise ValueError(
            f"X must have the shape (problems, n, d), or be a list of matrices, not {given}."
        )
    inputs, weights = _problems(X, sample_weight, n_clusters)
    require_centres(n_clusters, sum(data.shape[1] for data in inputs), 2)
    largest = max(inputs, key=lambda data: data.shape[0] * data.shape[1])
    batch = Batch(
        inputs=inputs,
        weights=weights,
        kernels=choose_kernels(backend, n_threads, largest.data, cost.lloyd(n_clusters, max_iter)),
        k=n_clusters,
        unit=metric == "cosine",
        tol=tol,
        max_iter=max_iter,
        key=new_key(generator(rng)),
    )
    solved = batch.solve(n_threads or default_threads())
    centres, labels, inertias, iterations = zip(*solved, strict=True)
    placed = beside_input(X, np.array(labels)) if is_stack else list(map(beside_input, X, labels))
    return KMeansBatch(
        centers=np.array(centres) if len({each.shape for each in centres}) == 1 else list(centres),
        labels=placed,
        inertia=np.array(inertias) / (2 if batch.unit else 1),
        n_iter=np.array(iterations),
    )


def _problems(X: Any, sample_weight: Any, k: int) -> tuple[list[Input], list[np.ndarray | None]]:
    """Each problem's rows and weights, whose shapes are checked."""
    if sample_weight is not None and (np.isscalar(sample_weight) or len(sample_weight) != len(X)):
        raise ValueError(f"sample_weight must have a vector for each of the {len(X)} problems.")
    inputs, weights = [], []
    for p in range(len(X)):
        with naming(p):
            inputs.append(data := as_input(X[p], allow_sparse=True))
            require_rows(data.shape[0], k)
            given = None if sample_weight is None else sample_weight[p]
            data.require_same_order(given, "sample_weight")
            weights.append(checked_weights(on_host(given), data.shape[0]))
    return inputs, weights
