"""The silhouette (Rousseeuw, 1987): exact, in at most quadratic time and in linear memory."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcluster_engine.algorithms.distances.metric_space import ANGULAR, METRICS
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.device import beside_input
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER, validating
from fastcluster_engine.gpu import cost
from fastcluster_engine.gpu.call import rewindable
from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.metrics.distances import mean_distances
from fastcluster_engine.metrics.labelled import labelled, require_clusters

_checks = validating(
    metric=[str, callable], sample_size=[POSITIVE_INTEGER, None], random_state=["random_state"]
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
    Two float64 copies of the rows are held, but no matrix. The error is about 1e-6 for float32
    rows, and 1e-13 otherwise.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan" and "chebyshev" run on the backend in quadratic
        time, and "cosine" and "correlation" in linear time. Any other goes to
        `sklearn.metrics.pairwise_distances`. With "precomputed", `X` holds all of the distances:
        one triangle, or a graph of neighbours, gets a warning. A distance that is NaN, or negative
        beyond rounding, is an error.
    backend, n_threads
        As in `KMeans`.
    **kwds
        Options of the metric, for `sklearn.metrics.pairwise_distances`.

    Returns
    -------
    float64 array of shape (n_samples,)
        Each row's silhouette.

    Examples
    --------
    >>> silhouette_samples([[0], [1], [2], [10]], [0, 0, 1, 3]).tolist()
    [0.5, 0.0, 0.0, 0.0]
    """
    data = labelled(X, labels, backend, n_threads, job=partial(_job, metric, kwds, None))
    numbers = np.arange(len(data.codes))
    return beside_input(X, silhouettes(data.blocks, numbers, data.codes, metric, kwds, n_threads))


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
    """The mean of `silhouette_samples`.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    metric : str or callable, default="euclidean"
        As in `silhouette_samples`.
    sample_size : int, optional
        Score a sample of this many rows, drawn as scikit-learn draws them. Only those are held in
        memory.
    random_state : int, RandomState or None
        Seeds the sample.
    backend, n_threads
        As in `KMeans`.
    **kwds
        Options of the metric, for `sklearn.metrics.pairwise_distances`.

    Returns
    -------
    float
        From -1 to 1. Higher is better.
    """
    data = labelled(X, labels, backend, n_threads, job=partial(_job, metric, kwds, sample_size))
    numbers = np.arange(len(data.codes))
    if sample_size is not None:
        survey(data.blocks)  # So that an error names the row of X, not of the sample.
        rng = rewindable(check_random_state(random_state))
        numbers = np.sort(rng.permutation(numbers)[:sample_size])
    codes = data.codes[numbers]
    return float(silhouettes(data.blocks, numbers, codes, metric, kwds, n_threads).mean())


def _job(metric: Any, options: dict[str, Any], sample: int | None, n: int, k: int) -> cost.Workload:
    """Angular metrics measure rows against the clusters' centres, and the rest against rows."""
    if metric not in METRICS or options.keys() - {"n_jobs"}:
        return cost.ON_HOST
    size = min(sample or n, n)
    if metric in ANGULAR:
        return cost.neighbours(k * size / n, screened=True)
    job = cost.products(size * size / n)
    return job if METRICS[metric] <= Metric.EUCLIDEAN else job._replace(arithmetic="double")


def silhouettes(
    blocks: Blocks,
    numbers: np.ndarray,
    labels: np.ndarray,
    metric: Any,
    options: dict[str, Any],
    n_threads: int | None,
) -> np.ndarray:
    """The silhouettes of the rows with these numbers and labels from 0, among themselves."""
    sizes = np.bincount(labels)
    require_clusters(int(np.count_nonzero(sizes)), len(labels))
    codes = ((sizes > 0).cumsum(dtype=np.int32) - 1)[labels]
    own, other = mean_distances(blocks, numbers, codes, metric, options, n_threads)
    larger = np.maximum(own, other)
    if not np.isfinite(larger).all():
        row = numbers[np.argmin(np.isfinite(larger))]
        raise ValueError(f"A distance from row {row} of X is NaN or infinite under this metric.")
    defined = (sizes[labels] > 1) & (larger > 0)
    return np.divide(other - own, larger, out=np.zeros(len(codes)), where=defined)
