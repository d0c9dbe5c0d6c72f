"""The silhouette (Rousseeuw, 1987): exact, in quadratic time and linear memory."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_params

from fastcluster_engine.algorithms.embedding import METRICS, embed
from fastcluster_engine.algorithms.sampling import only_block
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.device import beside_input
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.blocks.sparse import SparseBlocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.pairs import Metric
from fastcluster_engine.metrics.labelled import labelled, require_clusters
from fastcluster_engine.metrics.labels import as_labels

_MOST_VALUES = 2**22
"""Distances, or values of sparse rows made dense, that are held at a time."""
_BY_PRODUCTS = ("euclidean", "l2", "sqeuclidean", "cosine")
"""The metrics that the kernels measure on sparse rows."""
_checks = validate_params(
    {
        "metric": [str, callable],
        "sample_size": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)


@_checks
@dispatching
def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    backend: str = "auto",
    n_threads: int | None = None,
    **kwds: Any,
) -> np.ndarray:
    """Each row's (b - a) / max(a, b), from -1 to 1; 0 for a row that is alone in its cluster.

    `a` is its mean distance to the rest of its cluster, and `b` the least mean distance to another.
    "euclidean", "sqeuclidean", "cosine", "correlation", "manhattan" and "chebyshev" run on the
    kernels. Any other `metric`, and `kwds`, go to `sklearn.metrics.pairwise_distances`. With
    "precomputed", `X` holds the distances.

    >>> silhouette_samples([[0], [1], [2], [10]], [0, 0, 1, 3]).tolist()
    [0.5, 0.0, 0.0, 0.0]
    """
    data = labelled(X, labels, backend, n_threads, partners=np.inf)
    numbers = np.arange(len(data.codes))
    return beside_input(X, silhouettes(data.blocks, numbers, data.codes, metric, kwds))


@_checks
@dispatching
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    backend: str = "auto",
    n_threads: int | None = None,
    **kwds: Any,
) -> float:
    """The mean of `silhouette_samples`. Higher is better.

    With `sample_size`, it is that of so many rows, drawn as scikit-learn draws them. Only those are
    read from files or Dask.
    """
    data = labelled(X, labels, backend, n_threads, partners=sample_size or np.inf)
    numbers = np.arange(len(data.codes))
    if sample_size is not None:
        survey(data.blocks)  # So that an error names the row of X, not of the sample.
        numbers = np.sort(check_random_state(random_state).permutation(numbers)[:sample_size])
    return float(silhouettes(data.blocks, numbers, data.codes[numbers], metric, kwds).mean())


def silhouettes(
    blocks: Blocks, numbers: np.ndarray, labels: np.ndarray, metric: Any, options: Any
) -> np.ndarray:
    """The silhouettes of the rows with these numbers and labels, among themselves."""
    kernels, codes = blocks.kernels, as_labels(labels, "labels").compact().codes
    require_clusters(codes.max() + 1, len(codes))
    if metric == "precomputed":
        means = _from_runs(_given(blocks, numbers), codes)
    else:
        rows = blocks.fetch(numbers)[0]
        native = isinstance(metric, str) and metric in METRICS and not options.keys() - {"n_jobs"}
        if native and not (sparse.issparse(rows) and np.prod(rows.shape) > _MOST_VALUES):
            space = embed(kernels, dense(rows), metric)
            means = kernels.mean_distances(space.values, codes, space.metric, blocks.dtype)
        elif native and metric in _BY_PRODUCTS:
            means = _from_runs(_sparse_distances(rows, metric, kernels), codes)
        else:
            from sklearn.metrics import pairwise_distances_chunked

            runs = pairwise_distances_chunked(rows, metric=metric, working_memory=32, **options)
            means = _from_runs(runs, codes)
    return _from_means(*means, codes)


def _from_means(own: np.ndarray, other: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The silhouettes, from each row's mean distance to its own cluster and to the next."""
    larger = np.maximum(own, other)
    defined = (np.bincount(codes)[codes] > 1) & (larger > 0)
    return np.divide(other - own, larger, out=np.zeros(len(codes)), where=defined)


def _from_runs(runs: Iterator[np.ndarray], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `mean_distances` gives, from consecutive rows of the matrix of distances."""
    sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    own, other, start = np.empty(len(codes)), np.empty(len(codes)), 0
    for distances in runs:
        sums = np.add.reduceat(distances[:, order], sizes.cumsum() - sizes, axis=1, dtype=float)
        span, start = slice(start, start + len(sums)), start + len(sums)
        mine = np.arange(len(sums)), codes[span]
        own[span], sums[mine] = sums[mine] / np.maximum(sizes[codes[span]] - 1, 1), np.inf
        other[span] = (sums / sizes).min(axis=1)
    return own, other


def _given(matrix: Blocks, numbers: np.ndarray) -> Iterator[np.ndarray]:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Precomputed distances must be a square matrix, not {matrix.shape}.")
    survey(matrix)
    step = max(1, _MOST_VALUES // matrix.shape[1])
    for start in range(0, len(numbers), step):
        distances = matrix.take(numbers[start : start + step])[0][:, numbers]
        if distances.min() < 0:
            raise ValueError("Negative values in data passed as precomputed distances.")
        if distances.diagonal(start).max() > 100 * np.finfo(matrix.dtype).eps:
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. Use "
                "np.fill_diagonal(X, 0)."
            )
        yield distances


def _sparse_distances(rows: Any, metric: str, kernels: Kernels) -> Iterator[np.ndarray]:
    """Distances in proportion to the metric's, which is all that a silhouette needs."""
    blocks = SparseBlocks(rows, kernels, None, metric == "cosine")
    survey(blocks)
    n, step = rows.shape[0], max(1, _MOST_VALUES // max(rows.shape))
    root = METRICS[metric] == Metric.EUCLIDEAN
    for start in range(0, n, step):
        points = kernels.to_device(blocks.take(np.arange(start, min(n, start + step)))[0])
        columns = kernels.distance_matrix(only_block(blocks).rows, points, np.dtype(float), root)
        yield kernels.to_host(columns).T
