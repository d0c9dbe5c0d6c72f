"""The top-down hierarchical estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from fastcluster_engine.algorithms.hierarchy.divisive import METHODS, divide
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.blocks.device import beside_input
from fastcluster_engine.estimators.base import fitting
from fastcluster_engine.estimators.hierarchy import HierarchyEstimator
from fastcluster_engine.estimators.linkage import splitter
from fastcluster_engine.estimators.sklearn_private import StrOptions


class DivisiveClustering(HierarchyEstimator):
    """Start with one cluster, and keep splitting the one of greatest diameter.

    A diameter is the greatest distance between two members.

    Parameters
    ----------
    n_clusters : int or None, default=2
        Split until there are this many. It must be None if `distance_threshold` is given.
    distance_threshold : float, optional
        Split until no diameter exceeds this.
    metric : str or callable, default="euclidean"
        As for `AgglomerativeClustering`.
    method : {"diameter", "diana"}, default="diameter"
        "diameter": the two farthest members found the new clusters, and each other member joins the
        nearer. "diana": Kaufman and Rousseeuw's splinter group, as in R. It needs a matrix.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered in the order of their first rows.
    n_clusters_ : int
        The number of clusters.
    diameters_ : ndarray of shape (n_clusters_,)
        Each cluster's diameter.
    linkage_matrix_ : ndarray of shape (n_clusters_ - 1, 4)
        The splits that were made, as SciPy's Z. Its leaves are the clusters, and a height is the
        diameter that was split. `linkage(X, method)` gives the whole tree, down to the rows.
    training_rows_ : ndarray of shape (n_samples, n_features)
        A copy, for `predict`. It has no rows under "precomputed".
    effective_metric_ : str
        The name of the metric that was used, or "callable".
    backend_ : str
        The backend that the fit ran on.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.

    Examples
    --------
    >>> from fastcluster_engine import DivisiveClustering
    >>> DivisiveClustering(None, distance_threshold=2).fit_predict([[0], [1], [5], [9]]).tolist()
    [0, 0, 1, 2]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **HierarchyEstimator._parameter_constraints,
        "method": [StrOptions(set(METHODS))],
    }

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        distance_threshold: float | None = None,
        metric: Any = "euclidean",
        method: str = "diameter",
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.metric = metric
        self.method = method
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Split the rows of `X`."""
        splits = splitter(*self._measured(X, self.method), self.method, self.n_threads)
        threshold = -np.inf if self.distance_threshold is None else self.distance_threshold
        division = divide(splits, self.n_clusters or splits.count, threshold)
        self.labels_, self.diameters_ = beside_input(X, division.labels), division.diameters
        self.n_clusters_ = len(division.diameters)
        self.linkage_matrix_ = linkage_matrix(division.merges, sort=False)
        return self
