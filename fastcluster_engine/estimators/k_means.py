"""k-means as a function."""

from typing import Any

from fastcluster_engine.estimators.kmeans import KMeans
from fastcluster_engine.estimators.sklearn_private import validating


@validating(return_n_iter=["boolean"])
def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    return_n_iter: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """Cluster the rows of `X`: a drop-in for `sklearn.cluster.k_means`.

    `parameters` are those of `KMeans`, such as `init`, `random_state`, `metric` and `backend`.

    Returns the centres, the labels and the inertia, and with `return_n_iter` the iterations.

    >>> centres, labels, inertia = k_means([[0], [2], [9]], 2, init=[[0], [9]])
    >>> centres.ravel().tolist(), labels.tolist(), inertia
    ([1.0, 9.0], [0, 0, 1], 2.0)
    """
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result
