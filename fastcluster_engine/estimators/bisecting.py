"""The bisecting k-means estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastcluster_engine.algorithms.kmeans.bisecting.bisection import Bisection
from fastcluster_engine.algorithms.kmeans.bisecting.splitting import Tree
from fastcluster_engine.algorithms.kmeans.prediction import require_finite_rows
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.estimators.base import fitting, generator
from fastcluster_engine.estimators.centroids import CentroidEstimator, KMeansState, require_bounded
from fastcluster_engine.estimators.progress import follow
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER, StrOptions, tree_node
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.rows import Array


class BisectingKMeans(CentroidEstimator):
    """Clusters made by repeated 2-means splits: a drop-in for `sklearn.cluster.BisectingKMeans`.

    At each split a row goes to the nearer centre in float64. So its label, which `predict` finds
    the same way, need not be the nearest of `cluster_centers_`, which `score` measures from.

    Parameters
    ----------
    n_clusters, verbose, random_state, copy_x, algorithm, metric, backend, n_threads
        As in `KMeans`.
    init : {"random", "k-means++"} or callable, default="random"
        How the two centres of a split are drawn. Each start is the better of two draws, tried on a
        sample of the cluster, unless that has over 128 columns and fewer rows than columns. A
        callable is given `(that sample, 2, random_state=...)`.
    n_init : int, default=1
        Starts that are run on all of the cluster's rows, for each split.
    max_iter : int, default=300
        The most iterations for each split.
    tol : float, default=1e-4
        As in `KMeans`, for each split. It is relative to the columns' variance, where
        scikit-learn's is absolute.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default="biggest_inertia"
        Which cluster is split next. One whose rows are all equal is passed over. If too few rows
        differ, the fit warns and repeats centres.
    callback : callable, optional
        Called with a `KMeansState` after each round of splits. A true result ends the fit, with the
        clusters that it has by then.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, backend_, n_features_in_, feature_names_in_
        As in `KMeans`. The clusters are the tree's leaves, from left to right.

    Examples
    --------
    >>> from fastcluster_engine import BisectingKMeans
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [1], [10], [11], [100]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [0.5, 10.5, 100.0]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **CentroidEstimator._parameter_constraints,
        "init": [StrOptions({"k-means++", "random"}), callable],
        "n_init": [POSITIVE_INTEGER],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "bisecting_strategy": [StrOptions({"biggest_inertia", "largest_cluster"})],
    }
    _centre_copies = 5
    _labels_by_nearest = False

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        metric: str = "euclidean",
        callback: Callable[[KMeansState], Any] | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.metric = metric
        self.callback = callback
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, each with its `sample_weight`, and return the model."""
        blocks, rng = self._open_to_fit(X, sample_weight), generator(self.random_state)
        by_size = self.bisecting_strategy == "largest_cluster"
        run = Bisection(Solver.of(blocks, self.tol, self.max_iter), self.n_clusters, by_size)
        seeding = partial(self._start, blocks=blocks, k=2, rng=rng)
        rounds = run.rounds(seeding if callable(self.init) else self.init, int(self.n_init), rng)

        def state(step: tuple[int, None]) -> KMeansState:
            centres, inertia, shift = run.state()
            return KMeansState(0, step[0], centres, shift, partial(self._reported, inertia))

        title = "bisecting k-means" if self.verbose else None
        stopped = follow(enumerate(rounds, 1), 2 * self.n_clusters, state, self.callback, title)
        result, tree, self._node_labels = run.finish()
        self._node_centres, self._parents = np.asarray(tree.centres), tree.parents
        self.cluster_centers_, self.labels_ = result.centres, result.labels
        if not stopped and len(result.centres) < self.n_clusters:
            self._warn_if_unused(result.weights)
            self.cluster_centers_ = np.resize(result.centres, (self.n_clusters, blocks.shape[1]))
        self.inertia_, self.backend_ = self._reported(result.inertia), blocks.kernels.name
        return self

    def to_sklearn(self) -> Any:
        """The same fitted model as a `sklearn.cluster.BisectingKMeans`."""
        from sklearn import cluster

        model = self._as_sklearn(cluster.BisectingKMeans)
        centres = self._node_centres.astype(self.cluster_centers_.dtype)
        nodes = [tree_node(centre) for centre in centres]
        for node, label in zip(nodes, self._node_labels.tolist(), strict=True):
            node.label = label
        for split, parent in enumerate(self._parents):
            nodes[parent].left, nodes[parent].right = nodes[2 * split + 1 : 2 * split + 3]
        model._bisecting_tree = nodes[0]
        return model

    def _job(self, k: int) -> cost.Workload:
        return cost.bisecting(k, self.max_iter)

    def _labeller(self, centres: Centres) -> Callable[[Block], Array]:
        tree, labels = Tree(self._node_centres, self._parents), self._node_labels
        splits, leaves = np.arange(len(tree.parents)), np.delete(labels, tree.parents)
        # Kernels trust these numbers, and they may have come from a file.
        if not (
            len(tree.centres) == len(labels) == 2 * len(splits) + 1
            and ((tree.parents >= 0) & (tree.parents <= 2 * splits)).all()
            and 0 <= leaves.min() <= leaves.max() < len(centres.values)
        ):
            raise ValueError("The model's tree of splits is damaged. Fit it again.")
        require_bounded(np.asarray(tree.centres, np.float64), "tree of splits")
        return partial(_descend, tree=tree, labels=labels.astype(np.int32), unit=self._unit)


def _descend(block: Block, tree: Tree, labels: np.ndarray, unit: bool) -> Array:
    require_finite_rows(block, unit)
    return block.kernels.relabel(labels, tree.descend(block))
