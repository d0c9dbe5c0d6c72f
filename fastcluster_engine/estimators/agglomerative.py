"""The bottom-up hierarchical estimator."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from fastcluster_engine.algorithms.distances.scipy_metrics import fitted_metric
from fastcluster_engine.algorithms.hierarchy.lance_williams import METHODS
from fastcluster_engine.algorithms.hierarchy.tree import cut
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.device import beside_input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.estimators.base import fitting
from fastcluster_engine.estimators.hierarchy import HierarchyEstimator
from fastcluster_engine.estimators.linkage import NEEDED_BY, build_tree
from fastcluster_engine.estimators.progress import stages
from fastcluster_engine.estimators.sklearn_private import HasMethods, Interval, StrOptions
from fastcluster_engine.gpu import cost


class AgglomerativeClustering(HierarchyEstimator):
    """Merge the two closest clusters until few are left: a drop-in for scikit-learn's class.

    Parameters
    ----------
    n_clusters : int or None, default=2
        Where to cut the tree. It must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        As for `linkage`, but a callable is given all rows and returns their square matrix, as in
        scikit-learn. `predict` calls it with the new rows and the training rows. With
        `connectivity`, again as in scikit-learn, it is given two rows and returns their distance.
    memory
        Accepted and without effect.
    connectivity : array or sparse matrix of shape (n_samples, n_samples), or callable, optional
        A graph, or a function that makes one from `X`. Two clusters may merge only if an entry that
        is not zero joins them. Not for "centroid" or "median". The entries' values and the diagonal
        do not matter. A saved model keeps a matrix, but not a function.
    compute_full_tree : "auto" or bool, default="auto"
        With `connectivity`, False ends `children_` and `distances_` at `n_clusters` (except under
        "single"), as does "auto" from 100 clusters and 2% of the rows. `linkage_matrix_` is always
        whole.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median", "genie"}
        The distance between two clusters, as in the function `linkage`. The default is "ward".
    distance_threshold : float, optional
        Clusters this far apart, or farther, are not merged.
    compute_distances : bool, default=False
        Set `distances_` even without a threshold.
    gini_threshold : float in [0, 1], default=0.3
        For "genie", which is single linkage, except that a smallest cluster merges next while the
        Gini index of the clusters' sizes is above this. Lower values favour equal sizes, and 1
        gives single linkage.
    verbose : bool or int, default=0
        Show the progress of spanning trees and of merging on a graph.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The whole tree as SciPy's Z, for `fcluster`, `dendrogram` and `plot_dendrogram`.
    training_rows_ : ndarray of shape (n_samples, n_features)
        A copy, for `predict`. It has no rows under "precomputed".
    effective_metric_ : str
        The name of the metric that was used, or "callable".
    backend_ : str
        The backend that the fit ran on.
    n_clusters_, n_leaves_ : int
        The number of clusters, and of rows.
    children_ : ndarray of shape (n_merges, 2)
        The two nodes of each merge. Merge i makes node n_samples + i.
    distances_ : ndarray of shape (n_merges,)
        The height of each merge, if `distance_threshold` or `compute_distances` is set.
    n_connected_components_ : int
        The number of parts of `connectivity`, or 1 without it.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.

    Notes
    -----
    Under "single" without `connectivity`, each row of `children_` is sorted, and the same clusters
    may be numbered differently than in scikit-learn. "dice" and "matching" are then SciPy's
    metrics, so convert rows to booleans first.

    With `connectivity`, scikit-learn's conventions hold:

    - "ward" is as without a graph, so its heights can fall. `distance_threshold` undoes as many of
      the last merges as there are heights that reach it.
    - "single" and "complete" take the shortest and the longest edge between two clusters. "average"
      and "weighted" take the mean of the two parts' distances, or that of the one part that had an
      edge. "genie" runs on the graph's minimum spanning tree.
    - "ward" and "single" break ties as scikit-learn does. Under "complete" and "average", tied
      merges may come in another order, and give another tree.
    - A graph in several parts gets a warning, and an edge between the closest rows of every two
      parts. Above 2,000 parts, under a metric that runs on the backend, only the edges of the rows'
      minimum spanning tree are added, so the result can differ from scikit-learn's.
    - `predict` does not use the graph.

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
        "linkage": [StrOptions({*METHODS, "genie"})],
        "compute_distances": ["boolean"],
        "gini_threshold": [Interval(Real, 0, 1, closed="both")],
        "verbose": ["verbose"],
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
        gini_threshold: float = 0.3,
        verbose: bool | int = 0,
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
        self.gini_threshold = gini_threshold
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of the rows of `X`, and cut it."""
        if self.distance_threshold is not None and not self.compute_full_tree:
            raise ValueError("compute_full_tree must be True if distance_threshold is set.")
        with stages(self.verbose):
            if self.connectivity is None:
                kernels, tree_input = self._measured(X, self.linkage)
                tree = build_tree(
                    kernels, tree_input, self.linkage, self.gini_threshold, self.n_threads
                )
                self.n_connected_components_ = 1
            else:
                tree, self.n_connected_components_ = self._tree_on_graph(X)
        self._metric_takes_two_rows = self.connectivity is not None and callable(self.metric)
        self._cut(X, tree)
        return self

    def _tree_on_graph(self, X: Any) -> tuple[np.ndarray, int]:
        """SciPy's Z under `connectivity`, and that graph's number of components."""
        from fastcluster_engine.algorithms.hierarchy import connectivity, constrained
        from fastcluster_engine.estimators.connectivity import distances_of, graph_of

        data, method, threads = self._opened(X), self.linkage, self.n_threads
        if method not in constrained.METHODS:
            raise ValueError(
                f"linkage={method!r} cannot take connectivity. These can: "
                f"{', '.join(map(repr, constrained.METHODS))}."
            )
        kernels = choose_kernels(self.backend, threads, data.data, cost.ON_HOST)
        self.backend_, distances = kernels.name, distances_of(kernels, data, method, self.metric)
        matrix = self.connectivity
        if callable(matrix):
            matrix = matrix(np.asarray(on_host(data.whole(NEEDED_BY))))
        graph = graph_of(matrix, data.shape)
        pairs, components = connectivity.connected_edges(kernels, distances, graph, threads)
        tree = constrained.agglomerate_graph(distances, pairs, method, self.gini_threshold, threads)
        return tree, components

    def _cut(self, X: Any, tree: np.ndarray) -> None:
        """Set the attributes that follow from the tree, by scikit-learn's conventions."""
        n, children, heights = len(tree) + 1, tree[:, :2].astype(np.intp), tree[:, 2]
        if self.n_clusters is None:
            # Centroid and median heights can fall again, but merging stops at the first too high.
            # Ward's can fall on a graph, and there scikit-learn counts all that are too high.
            reached = np.maximum.accumulate(heights) if self.connectivity is None else heights
            self.n_clusters_ = 1 + int(np.count_nonzero(reached >= self.distance_threshold))
        else:
            self.n_clusters_ = self.n_clusters
        few = self.n_clusters is None or self.n_clusters < max(100, 0.02 * n)
        whole = few if self.compute_full_tree == "auto" else self.compute_full_tree
        stopped = self.connectivity is not None and not whole
        self.labels_ = beside_input(X, cut(children, self.n_clusters_, by_node=stopped))
        listed = n - self.n_clusters_ if stopped and self.linkage != "single" else n - 1
        self.linkage_matrix_, self.children_, self.n_leaves_ = tree, children[:listed], n
        self.__dict__.pop("distances_", None)
        if self.compute_distances or self.distance_threshold is not None:
            self.distances_ = heights[:listed].copy()

    @property
    def _matrix_metric(self) -> Any:
        if getattr(self, "_metric_takes_two_rows", False):
            return fitted_metric(self.training_rows_, self.metric)
        return self.metric
