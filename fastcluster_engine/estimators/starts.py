"""The ways to find starting centres, as functions."""

from typing import Any

import numpy as np

from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.algorithms.kmeans.two_level import two_level
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.estimators.base import BACKEND_CONSTRAINTS, generator
from fastcluster_engine.estimators.centroids import require_rows
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER, StrOptions, validating
from fastcluster_engine.gpu import cost
from fastcluster_engine.memory import require_centres, require_memory


@validating(
    n_clusters=[POSITIVE_INTEGER], n_local_trials=[POSITIVE_INTEGER, None], **BACKEND_CONSTRAINTS
)
@dispatching
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    backend: str = "auto",
    n_threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose starting centres among the rows of `X` by greedy k-means++.

    Large inputs are first reduced to a coreset of at most about 64 MB, which keeps small far
    clusters. That usually takes two passes over the rows, whatever k is.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    n_clusters : int
        The number of centres.
    sample_weight : array of shape (n_samples,), optional
        A weight for each row. A row of weight 0 is never chosen.
    x_squared_norms : array of shape (n_samples,), optional
        Accepted as in scikit-learn, and not needed.
    random_state : int, RandomState, Generator or None
        Seeds every random choice.
    n_local_trials : int, optional
        Each centre is the best of this many rows, drawn by weight times squared distance. By
        default 2 + ln k, or up to twice that where they cost little.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The chosen rows.
    indices : ndarray of shape (n_clusters,)
        Their row numbers.

    Examples
    --------
    >>> centres, numbers = kmeans_plusplus([[0.0], [0.0], [9.0]], 2, random_state=0)
    >>> sorted(centres.ravel().tolist())
    [0.0, 9.0]
    """
    data = as_input(X, allow_sparse=True)
    n, d = data.shape
    require_rows(n, n_clusters)
    require_centres(n_clusters, d, 2)
    if n_local_trials is not None:
        what = f"Drawing {n_local_trials:,} trials for each centre"
        require_memory(8 * n_clusters * n_local_trials, what, "Lower n_local_trials.")
    if x_squared_norms is not None and len(x_squared_norms) != n:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length "
            f"of n_samples {n}."
        )
    blocks = data.open(backend, n_threads, cost.nearest(n_clusters), sample_weight)
    survey(blocks)
    seeds = seeding.plusplus(blocks, n_clusters, generator(random_state), n_local_trials)
    return seeds.centres.astype(blocks.dtype), seeds.numbers


@validating(
    n_clusters=[POSITIVE_INTEGER],
    rng=["random_state", np.random.Generator],
    n_repairs=[POSITIVE_INTEGER],
    metric=[StrOptions({"euclidean", "cosine"})],
    **BACKEND_CONSTRAINTS,
)
@dispatching
def hierarchical_centers(
    X: Any,
    n_clusters: int,
    rng: Any = None,
    *,
    n_repairs: int = 1,
    sample_weight: Any = None,
    metric: str = "euclidean",
    backend: str = "auto",
    n_threads: int | None = None,
) -> np.ndarray:
    """Centres for a large k, as for a vector index, with no pass of every row against every centre.

    The rows are divided into about sqrt(k) parts, and each part is clustered on its own, with
    centres in proportion to its weight. So dense regions get their share, and a small far cluster
    may get no centre. At most 256 rows for each centre are used, and parts are copied into memory
    while they run. Under 512 centres, it runs ten iterations of ordinary k-means on that sample.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    n_clusters : int
        The number of centres.
    rng : int, RandomState, Generator or None
        Seeds every random choice.
    n_repairs : int, default=1
        How often the centres are grouped into other parts and iterated again, to repair the
        borders. More give better centres. `KMeans(init="hierarchical")` makes six.
    sample_weight : array of shape (n_samples,), optional
        A weight for each row. By default, 1.
    metric : {"euclidean", "cosine"}, default="euclidean"
        As in `KMeans`.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    ndarray of shape (n_clusters, n_features)
        The centres: float32 for float32 rows, and otherwise float64.

    Examples
    --------
    >>> sorted(hierarchical_centers([[0.0], [1.0], [9.0]], 2, rng=0).ravel().tolist())
    [0.5, 9.0]
    """
    data = as_input(X, allow_sparse=True)
    require_rows(data.shape[0], n_clusters)
    require_centres(n_clusters, data.shape[1], 3)
    # Parts are too small to repay a GPU's round trips, so "auto" takes one only if it has the rows.
    blocks = data.open(backend, n_threads, cost.ON_HOST, sample_weight, metric == "cosine")
    return two_level(blocks, n_clusters, n_repairs, generator(rng)).astype(blocks.dtype)
