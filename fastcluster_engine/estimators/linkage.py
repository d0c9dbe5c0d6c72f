"""SciPy's `linkage`, and the way from any input and metric to a tree."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from fastcluster_engine.algorithms.distances import scipy_metrics
from fastcluster_engine.algorithms.distances.metric_space import (
    MAPPED_METRICS,
    METRICS,
    MetricSpace,
    as_metric_space,
    checked_rows,
)
from fastcluster_engine.algorithms.distances.triangle import Triangle
from fastcluster_engine.algorithms.hierarchy import agglomerative, divisive, matrices
from fastcluster_engine.algorithms.hierarchy.lance_williams import METHODS, SPANNING
from fastcluster_engine.algorithms.hierarchy.leaf_ordering import (
    optimally_ordered,
    require_ordering_memory,
)
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.algorithms.neighbours.kdtree import suits_kdtree
from fastcluster_engine.backends import choose_kernels, dispatching
from fastcluster_engine.blocks.arrays import as_block, numbers
from fastcluster_engine.blocks.embeddings import as_lists
from fastcluster_engine.blocks.inputs import Input, as_input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.warning import warn

NEEDED_BY = "Hierarchical clustering"
"""The subject of the error for rows that are not all in memory."""
_MAX_ROWS = 2**31 - 1
_ALL_METHODS = (*METHODS, "genie", *divisive.METHODS)
_SYMMETRY_TOLERANCE = 1e-5
"""Within this share of its greatest value, a matrix looks symmetric with a zero diagonal."""

TreeInput = MetricSpace | Triangle
"""What a tree is built from."""


@dispatching
def linkage(
    X: Any,
    method: str = "single",
    metric: Any = "euclidean",
    optimal_ordering: bool = False,
    *,
    gini_threshold: float = 0.3,
    backend: str = "auto",
    n_threads: int | None = None,
) -> np.ndarray:
    """Hierarchical clustering: a drop-in for `scipy.cluster.hierarchy.linkage`.

    Parameters
    ----------
    X : array of shape (n, d), or condensed distances of shape (n * (n - 1) / 2,)
        The rows, or their distances. SciPy names this parameter `y`.
    method : str, default="single"
        Bottom-up: "single", "complete", "average", "weighted", "centroid", "median", "ward" or
        "genie". Top-down: "diameter" or "diana"; see `DivisiveClustering`.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "cosine", "correlation", "manhattan" and "chebyshev" run on the
        backend, as does "haversine", for latitudes and longitudes in radians. Any other name, or a
        function of two rows, goes to SciPy's `pdist`. With "precomputed", `X` is a square matrix,
        of which the upper triangle is read. Condensed distances need no metric. "ward", "centroid"
        and "median" need Euclidean distances.
    optimal_ordering : bool, default=False
        Swap children so that the sum of the distances between neighbouring leaves is least. It
        takes 10n² bytes, and up to cubic time. SciPy's order may differ, since it does not always
        find the least sum.
    gini_threshold : float in [0, 1], default=0.3
        For "genie", which is single linkage, except that a smallest cluster merges next while the
        Gini index of the clusters' sizes is above this.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Returns
    -------
    Z : ndarray of shape (n - 1, 4)
        Row i makes cluster n + i: its two parts, their distance, and its size.

    Raises
    ------
    MemoryError
        If the method or the ordering needs a matrix of distances that cannot fit.

    Notes
    -----
    - Distances that decide a merge are float64. Where they tie, each merge is still a closest pair,
      and the tree is the same on every run and for any number of threads.
    - Under "genie", equal rows merge first, and a merge that goes ahead of a shorter one is lowered
      to just below the next, so heights never fall. Cut such a tree by a number of clusters, not by
      a distance.
    - Given distances are read in place if they are float32 or float64 in C order, and are otherwise
      copied. A precomputed matrix is refused if only its lower triangle is filled, and gets a
      warning if its diagonal suggests similarities. One that is given as rows gets SciPy's
      `ClusterWarning`.
    - "single", "genie", "complete", "average" and "weighted" take negative distances, such as
      negated similarities, and the other methods refuse them. All read them as 0 if they are only
      rounding, as in `1 - cosine_similarity(X)`: within 1e-5 of a typical distance, or 128 units in
      the last place of 1.0.
    - "mahalanobis" and "seuclidean" pass over constant columns, and "mahalanobis" over those that
      are linear combinations of others.
    - Metrics that go to SciPy take 12n² bytes, or 4n² for "single" and "genie". "haversine" and
      given distances take 8n², but "single" and "genie" need no matrix for them.

    Examples
    --------
    >>> from fastcluster_engine import linkage
    >>> linkage([[0], [1], [5]], "complete").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 5.0, 3.0]]
    """
    if method not in _ALL_METHODS:
        raise ValueError(
            f"method must be one of {', '.join(map(repr, _ALL_METHODS))}, not {method!r}."
        )
    if not (isinstance(metric, str) or callable(metric)):
        raise TypeError(f"metric must be a name or a function of two rows, not {metric!r}.")
    check_scalar(gini_threshold, "gini_threshold", Real)
    if not 0 <= gini_threshold <= 1:
        raise ValueError(f"gini_threshold must be from 0 to 1, not {gini_threshold}.")
    if n_threads is not None:
        check_scalar(n_threads, "n_threads", Integral, min_val=1)
    if isinstance(X, (list, tuple)) or as_lists(X) is not None:
        X = as_block(X)
    if len(getattr(X, "shape", ())) == 1:
        kernels = choose_kernels(backend, n_threads)
        if optimal_ordering:
            require_ordering_memory(matrices.rows_of_condensed(X.shape[0]))
        tree_input: TreeInput = matrices.given(numbers(on_host(X), "X"), method)
    else:
        data = as_input(X)
        if optimal_ordering:
            require_ordering_memory(data.shape[0])
        kernels = kernels_for(data, method, metric, backend, n_threads)
        tree_input = measured(kernels, data, method, metric, n_threads)
    if not optimal_ordering:
        return build_tree(kernels, tree_input, method, gini_threshold, n_threads)
    spare = tree_input
    if isinstance(tree_input, MetricSpace):
        spare = replace(tree_input, values=tree_input.values.copy())
    tree = build_tree(kernels, spare, method, gini_threshold, n_threads)
    return optimally_ordered(kernels, tree, tree_input, n_threads)


def kernels_for(
    data: Input, method: str, metric: Any, backend: str, n_threads: int | None
) -> Kernels:
    """The backend for measuring all pairs of these rows."""
    return choose_kernels(backend, n_threads, data.data, pairs_job(method, metric, *data.shape))


def pairs_job(method: str, metric: Any, n: int, d: int) -> cost.Workload:
    """What measuring rows against `n` others costs a backend."""
    if metric not in METRICS or (method in SPANNING and suits_kdtree(n, d)):
        return cost.ON_HOST
    if method in (*SPANNING, "diameter", *agglomerative.GEOMETRIC):
        return cost.neighbours(n, screened=METRICS[metric] <= Metric.EUCLIDEAN)
    return cost.matrix(n / 2)


def measured(
    kernels: Kernels, data: Input, method: str, metric: Any, n_threads: int | None
) -> TreeInput:
    """The rows under a metric of the kernels', or else their distances."""
    block, (n, d) = data.whole(NEEDED_BY), data.shape
    require_leaves(data)
    if metric == "precomputed":
        if n != d:
            raise ValueError(f"Distance matrix should be square, got matrix of shape {(n, d)}.")
        return matrices.given(np.asarray(on_host(block)), method)
    require_metric(method, metric)
    if n == d:
        _warn_if_distances(np.asarray(on_host(block)))
    if metric in MAPPED_METRICS:
        return as_metric_space(kernels, block, metric)
    # The condensed distances, and a square copy unless a spanning tree can read them in place.
    matrices.require_matrix_memory(n, method, n * n * (0.5 if method in SPANNING else 1.5))
    distances = scipy_metrics.condensed(checked_rows(kernels, block), metric, n_threads)
    return matrices.given(distances, method)


def require_leaves(data: Input) -> None:
    """Raise ValueError unless a tree can have a leaf for each row."""
    if not 2 <= data.shape[0] <= _MAX_ROWS:
        raise ValueError(
            f"Found array with {data.shape[0]} sample(s) (shape={data.shape}) while a minimum of "
            f"2, and at most {_MAX_ROWS}, is required."
        )


def require_metric(method: str, metric: Any) -> None:
    """Raise ValueError unless `method` is defined for rows under `metric`."""
    if method in agglomerative.GEOMETRIC and METRICS.get(metric) != Metric.EUCLIDEAN:
        raise ValueError(
            f"{metric} was provided as metric. {method.title()} can only work with euclidean "
            "distances (i.e. 'euclidean' and 'l2')."
        )


def splitter(
    kernels: Kernels, tree_input: TreeInput, method: str, n_threads: int | None
) -> divisive.Splitter:
    """What splits clusters by `method`."""
    if method == "diameter" and isinstance(tree_input, MetricSpace):
        return divisive.RowSplitter(kernels, tree_input)
    if isinstance(tree_input, MetricSpace):
        return divisive.MatrixSplitter(matrices.from_rows(kernels, tree_input, method), method)
    return divisive.MatrixSplitter(tree_input.matrix(False, n_threads), method)


def build_tree(
    kernels: Kernels,
    tree_input: TreeInput,
    method: str,
    gini_threshold: float,
    n_threads: int | None,
) -> np.ndarray:
    """SciPy's Z. The rows of a `MetricSpace` are overwritten."""
    if method in divisive.METHODS:
        splits = splitter(kernels, tree_input, method, n_threads)
        return linkage_matrix(divisive.divide(splits, splits.count).merges, sort=False)
    if isinstance(tree_input, MetricSpace):
        merges = agglomerative.agglomerate_rows(kernels, tree_input, method, n_threads)
    else:
        merges = agglomerative.agglomerate_given(tree_input, method, n_threads)
    return agglomerative.tree_of(merges, method, gini_threshold)


def _warn_if_distances(x: np.ndarray) -> None:
    slack = _SYMMETRY_TOLERANCE * float(x.max())
    if (
        float(x.diagonal().max()) <= slack < np.inf
        and float(x.min()) >= -slack
        and all(np.allclose(x[i], x[:, i], 0, slack) for i in range(len(x)))
    ):
        from scipy.cluster.hierarchy import ClusterWarning

        warn(
            "X looks suspiciously like an uncondensed distance matrix. If it is a square matrix of "
            "distances, pass metric='precomputed'.",
            ClusterWarning,
        )
