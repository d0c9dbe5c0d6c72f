"""The bottom-up hierarchical estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from fastcluster_engine.algorithms.hierarchy.lance_williams import METHODS
from fastcluster_engine.algorithms.hierarchy.tree import cut
from fastcluster_engine.blocks.device import beside_input
from fastcluster_engine.estimators.base import fitting
from fastcluster_engine.estimators.hierarchy import HierarchyEstimator
from fastcluster_engine.estimators.linkage import build_tree
from fastcluster_engine.estimators.sklearn_private import HasMethods, StrOptions


class AgglomerativeClustering(HierarchyEstimator):
    """Merge the two closest clusters until few are left: a drop-in for scikit-learn's class.

    Parameters
    ----------
    n_clusters : int or None, default=2
        Must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        As for `linkage`, but a callable is given all rows and returns their square matrix, as in
        scikit-learn. `predict` calls it with the new rows and the training rows.
    memory, compute_full_tree
        Accepted and without effect: the whole tree is always built.
    connectivity : None
        Anything else is not supported.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}
    distance_threshold : float, optional
        Clusters this far apart, or farther, are not merged.
    compute_distances : bool, default=False
        Set `distances_` even without a threshold.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
    n_threads : int, optional

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The whole tree as SciPy's Z, for `fcluster`, `dendrogram` and `plot_dendrogram`.
    training_rows_ : ndarray of shape (n_samples, n_features)
        A copy, for `predict`. It has no rows under "precomputed".
    effective_metric_ : str
        The name of the metric that was used, or "callable".
    backend_ : str
    n_clusters_, children_, distances_, n_leaves_, n_connected_components_
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from fastcluster_engine import AgglomerativeClustering
    >>> AgglomerativeClustering(2).fit([[0], [1], [5], [7]]).predict([[2], [9]]).tolist()
    [1, 0]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **HierarchyEstimator._parameter_constraints,
        "memory": [str, HasMethods("cache"), None],
        "connectivity": ["array-like", "sparse matrix", callable, None],
        "compute_full_tree": [StrOptions({"auto"}), "boolean"],
        "linkage": [StrOptions(set(METHODS))],
        "compute_distances": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: str | bool = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of the rows of `X`, and cut it."""
        if self.connectivity is not None:
            raise ValueError(
                "connectivity is not supported. Leave it as None, or use "
                "sklearn.cluster.AgglomerativeClustering."
            )
        if self.distance_threshold is not None and not self.compute_full_tree:
            raise ValueError("compute_full_tree must be True if distance_threshold is set.")
        tree = build_tree(*self._measured(X, self.linkage), self.linkage, self.n_threads)
        self.linkage_matrix_, self.children_ = tree, tree[:, :2].astype(np.intp)
        self.n_leaves_, self.n_connected_components_ = len(tree) + 1, 1
        self.__dict__.pop("distances_", None)
        if self.compute_distances or self.distance_threshold is not None:
            self.distances_ = tree[:, 2].copy()
        # Centroid and median heights can fall again, but merging stops at the first too high.
        self.n_clusters_ = self.n_clusters or 1 + int(
            np.count_nonzero(np.maximum.accumulate(tree[:, 2]) >= self.distance_threshold)
        )
        self.labels_ = beside_input(X, cut(self.children_, self.n_clusters_))
        return self
