"""The HDBSCAN estimator."""

from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from fastcluster_engine.algorithms.density import reachability
from fastcluster_engine.algorithms.density.hdbscan import (
    NOISE,
    Selection,
    attach,
    cut_at,
    hdbscan,
    medoid,
)
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy.tree import linkage_matrix
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import PerRow
from fastcluster_engine.estimators.base import fitting
from fastcluster_engine.estimators.progress import stages
from fastcluster_engine.estimators.search import Arrays, SearchEstimator
from fastcluster_engine.estimators.sklearn_private import (
    HDBSCAN_TREE,
    NON_NEGATIVE,
    POSITIVE_INTEGER,
    Interval,
    StrOptions,
    single_linkage_records,
)
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.memory import require_memory

_INFINITE, _MISSING = -2, -3
"""The labels of rows that have infinity, and NaN."""
_ROW_BYTES = 200
"""The fewest bytes that a fit holds for each row, beside its values."""
_PREDICT_NEIGHBOURS = 2**22
"""Speed knob: the neighbours that `predict` holds at a time."""


class HDBSCAN(ClusterMixin, SearchEstimator):
    """Clusters of any shape and density, and noise: a drop-in for scikit-learn's class.

    It is exact in any dimension, and gives the same partition for any order of the rows.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest rows that count as a cluster.
    min_samples : int, optional
        A row's core distance is that of its `min_samples`-th nearest row, counting itself. More
        gives smoother densities and more noise. The default is `min_cluster_size`. The `hdbscan`
        package does not count the row itself, so add one to its value.
    cluster_selection_epsilon : float, default=0.0
        Clusters that part below this distance stay one.
    max_cluster_size : int, optional
        "eom" selects no larger cluster, though `cluster_selection_epsilon` may make one.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`. One that does not run on the backend takes 8n² bytes.
    metric_params : dict, optional
        Options of the metric. With sparse precomputed distances, "max_distance" is the distance
        between parts that no entry connects.
    alpha : float, default=1.0
        Divides distances, but not core distances. scikit-learn's "brute" algorithm divides both.
    algorithm, leaf_size, n_jobs, copy
        Accepted and without effect. `X` is never changed.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        The most stable clusters (by excess of mass), or the smallest.
    allow_single_cluster : bool, default=False
        Let the whole be the one cluster. It keeps the rows that last until its end, or until
        `cluster_selection_epsilon`.
    store_centers : {"centroid", "medoid", "both"}, optional
        Which centres to compute. A medoid measures every pair in its cluster.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Noise is -1, a row with infinity is -2, and a row with NaN is -3.
    probabilities_ : ndarray of shape (n_samples,)
        How firmly each row is in its cluster, from 0 for noise to 1. It is the density at which the
        row leaves the cluster, over that at which the cluster ends. A row with infinity has 0, and
        one with NaN has NaN.
    outlier_scores_ : ndarray of shape (n_samples,)
        GLOSH: from 0 at a peak of density to 1 far from any. A row with infinity has 1, and one
        with NaN has NaN.
    core_distances_ : ndarray of shape (n_samples,)
        Each row's core distance: infinity or NaN for a row that has such a value.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        Single linkage under mutual reachability, as SciPy's Z.
    centroids_, medoids_ : ndarray of shape (n_clusters, n_features)
        Weighted by `probabilities_`, if `store_centers` asks for them.
    training_rows_ : ndarray or sparse matrix
        A copy of the finite rows, for `predict`. It has no rows under "precomputed". To change it,
        assign a new array, since `predict` keeps an index of it.
    backend_ : str
        The backend that the fit ran on.
    effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Notes
    -----
    Where no two edges of the tree tie, the labels are scikit-learn's. Its ties fall by the order of
    the rows, and here they follow three rules:

    - All merges of one height are undone at once, so a cluster may split into more than two.
    - A row that links two sides of a split takes the label of its nearest row that outlasts the
      split and lies strictly inside its core distance. It is noise if two sides are equally near,
      or if the cluster would pass `max_cluster_size`.
    - Copies of a row part at half the distance at which they meet other rows, so that their density
      is finite.

    Precomputed distances must be symmetric. A dense matrix takes 8n² bytes, and has infinity for an
    unknown distance. In a sparse one an absent entry is infinite, and `min_samples` counts stored
    entries, so store the diagonal for a row to count itself. A row with fewer entries is noise. The
    others must be connected, unless `metric_params` has "max_distance".

    Wide sparse rows, and "haversine" with an `alpha`, also take 8n² bytes.

    Examples
    --------
    >>> from fastcluster_engine import HDBSCAN
    >>> model = HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12], [50]])
    >>> model.labels_.tolist(), model.predict([[13], [30]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SearchEstimator._parameter_constraints,
        "min_cluster_size": [Interval(Integral, 2, None, closed="left")],
        "min_samples": [POSITIVE_INTEGER, None],
        "cluster_selection_epsilon": [NON_NEGATIVE],
        "max_cluster_size": [POSITIVE_INTEGER, None],
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "cluster_selection_method": [StrOptions({"eom", "leaf"})],
        "allow_single_cluster": ["boolean"],
        "store_centers": [StrOptions({"centroid", "medoid", "both"}), None],
        "copy": ["boolean", StrOptions({"warn"})],
    }
    _allows_nonfinite = True
    p = None

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool | str = False,
        *,
        backend: str = "auto",
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.backend = backend
        self.n_threads = n_threads
        self.verbose = verbose

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`, which must all be in memory."""
        self._require_compatible(sparse.issparse(X))
        data = self._input_to_fit(X)
        (n, d), rows = data.shape, data.whole("HDBSCAN")
        if self.metric == "nan_euclidean":  # Rows with NaN take no part, under any metric.
            self.effective_metric_ = "euclidean"
        if self.metric == "precomputed":
            labels, self.training_rows_ = np.zeros(n, np.intp), np.empty((0, d))
        else:
            size = 16 * rows.nnz if sparse.issparse(rows) else 12 * n * d
            require_memory(size + _ROW_BYTES * n, f"HDBSCAN of {n:,} x {d:,} values", "Use fewer.")
            rows = rows.copy() if sparse.issparse(rows) else np.array(rows, order="C")
            labels = _nonfinite_labels(rows)
            rows = self.training_rows_ = rows[labels == 0] if labels.any() else rows
        nonfinite, count = np.flatnonzero(labels), rows.shape[0]
        self._min_samples, self._alpha = self.min_samples or self.min_cluster_size, self.alpha
        if count < max(2, self._min_samples):
            raise ValueError(
                f"min_samples ({self._min_samples}) must be at most the number of finite rows of X "
                f"(n_samples={count}), and that at least 2."
            )
        wanted = Selection(
            min_size=min(self.min_cluster_size, n + 1),
            max_size=min(self.max_cluster_size or n, n),
            leaves=self.cluster_selection_method == "leaf",
            epsilon=float(self.cluster_selection_epsilon),
            allow_root=bool(self.allow_single_cluster),
        )
        kernels = self._kernels(rows.shape, data.data)
        with stages(self.verbose):
            reach = self._reachability(kernels, rows, len(nonfinite))
            announce("Clusters")
            found = hdbscan(reach, wanted)
            self._store_centres(kernels, found.labels, found.probabilities)

        def for_all_rows(values: np.ndarray, infinite: float, missing: float) -> np.ndarray:
            fill = np.where(labels[nonfinite] == _MISSING, missing, infinite)
            places = nonfinite - np.arange(len(nonfinite))
            return np.insert(values, places, fill) if len(nonfinite) else values

        self.labels_ = data.beside(for_all_rows(found.labels, _INFINITE, _MISSING))
        self.probabilities_ = for_all_rows(found.probabilities, 0, np.nan)
        self.outlier_scores_ = for_all_rows(found.outlier_scores, 1, np.nan)
        self.core_distances_ = for_all_rows(reach.cores, np.inf, np.nan)
        self.linkage_matrix_, self._reaches, self.backend_ = found.tree, found.reaches, kernels.name
        if len(nonfinite):
            finite = np.flatnonzero(labels == 0)
            last = reachability.star(finite[0], nonfinite, np.inf)
            merges = reach.merges.renamed(finite).then(last)
            self.linkage_matrix_ = linkage_matrix(merges, sort=True)
        return self

    @dispatching
    def predict(self, X: Any) -> PerRow:
        """The fitted cluster that each row would join, or -1. A fitted row gets its own label.

        Of a row's `min_samples` nearest fitted rows, the one at the least mutual reachability gives
        its label, if that cluster exists at that height. A row with NaN or infinity gets -1. Under
        `metric="precomputed"`, `X` holds each row's distances to the fitted rows.
        """
        data, rows = self._input(X, reset=False), self.training_rows_
        labels, cores = np.asarray(on_host(self.labels_)), self.core_distances_
        precomputed = self.effective_metric_ == "precomputed"
        count = rows.shape[1] if precomputed else rows.shape[0]
        if sparse.issparse(data.data) and not precomputed:
            finite = _nonfinite_labels(data.data) == 0
            if not finite.all():  # The search checks sparse rows as a whole, and would refuse them.
                found = np.full(len(finite), NOISE, labels.dtype)
                if finite.any():
                    found[finite] = self.predict(data.data[finite])
                return found
        if count < len(labels) == len(cores):
            labels, cores = labels[cores < np.inf], cores[cores < np.inf]
        lengths = {count, len(labels), len(cores), len(self._reaches)}
        if len(lengths) > 1 or rows.shape[1] != data.shape[1]:
            raise ValueError(
                f"The model's training_rows_, of shape {rows.shape}, do not fit its "
                f"{len(labels):,} labels_ and the {data.shape[1]} columns of X."
            )
        label = partial(
            attach, cores=cores, alpha=self._alpha, labels=labels, reaches=self._reaches
        )
        return self._ask(rows, data, partial(_predict, label, self._min_samples), per_row=True)[0]

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> np.ndarray:
        """The labels of DBSCAN without border rows, for an `eps` just below `cut_distance`.

        Clusters of fewer than `min_cluster_size` rows are noise. The rest are numbered in the order
        of their first rows.
        """
        check_is_fitted(self)
        cut_distance = _distance(cut_distance, "cut_distance")
        check_scalar(min_cluster_size, "min_cluster_size", Integral, min_val=1)
        fitted = on_host(self.labels_)
        labels = cut_at(self.linkage_matrix_, cut_distance, min_cluster_size, fitted >= NOISE)
        return np.where(fitted < NOISE, fitted, labels)

    def to_sklearn(self) -> Any:
        """scikit-learn's `HDBSCAN` with the same parameters and attributes."""
        from sklearn.cluster import HDBSCAN

        model = self._as_sklearn(HDBSCAN)
        setattr(model, HDBSCAN_TREE, single_linkage_records(self.linkage_matrix_))
        return model

    def _metric_options(self) -> dict[str, Any]:
        options = super()._metric_options()
        if self.metric == "precomputed":
            options.pop("max_distance", None)
        return options

    def _require_compatible(self, is_sparse: bool) -> None:
        """Refuse the parameters that scikit-learn refuses together."""
        if self.metric == "precomputed" and self.store_centers:
            raise ValueError("Cannot store centers when using a precomputed distance matrix.")
        if self.algorithm in ("kd_tree", "ball_tree"):
            from sklearn.neighbors import BallTree, KDTree

            tree = KDTree if self.algorithm == "kd_tree" else BallTree
            if self.metric not in tree.valid_metrics:
                raise ValueError(
                    f"{self.metric} is not a valid metric for a {tree.__name__}-based algorithm. "
                    "Please select a different metric. Or leave algorithm as 'auto'."
                )
            if is_sparse:
                raise ValueError("Sparse data matrices only support algorithm `brute`. Or 'auto'.")

    def _reachability(self, kernels: Kernels, rows: Any, omitted: int) -> reachability.Reachability:
        try:
            known = self._known(kernels, rows)
        except ValueError as error:
            if omitted:
                error.add_note(
                    f"Rows are numbered without the {omitted:,} that have NaN or infinity."
                )
            raise
        options = self._min_samples, float(self.alpha)
        if isinstance(known, MetricSpace):
            return reachability.of_space(kernels, known, *options, self.n_threads)
        if self.metric == "precomputed" and sparse.issparse(rows):
            gap = _distance((self.metric_params or {}).get("max_distance", 0), "max_distance")
            return reachability.of_graph(known, *options, gap)
        return reachability.of_matrix(known, *options)

    def _store_centres(self, kernels: Kernels, labels: np.ndarray, weights: np.ndarray) -> None:
        for name in "centroids_", "medoids_":
            self.__dict__.pop(name, None)
        if self.store_centers is None:
            return
        rows, kept, k = self.training_rows_, np.flatnonzero(labels >= 0), labels.max() + 1
        members = sparse.csr_array((weights[kept], (labels[kept], kept)), (k, len(labels)))
        if self.store_centers != "medoid":
            self.centroids_ = (
                dense(members @ rows.astype(np.float64)) / members.sum(axis=1)[:, None]
            )
        if self.store_centers != "centroid":
            announce("Medoids")
            best = np.empty(k, np.intp)
            for label in range(k):
                own = members.indices[members.indptr[label] : members.indptr[label + 1]]
                known = reachability.as_given(self._known(kernels, rows[own]), self.n_threads)
                best[label] = own[medoid(known, weights[own])]
            self.medoids_ = dense(rows[best]).astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags


def _distance(value: Any, name: str) -> float:
    if not check_scalar(value, name, Real) >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}.")
    return float(value)


def _nonfinite_labels(rows: Any) -> np.ndarray:
    """Each row's label if it has NaN or infinity, and otherwise zero."""
    labels, values = np.zeros(rows.shape[0], np.intp), rows.data if sparse.issparse(rows) else rows
    if not np.isfinite(values).all():
        for label, test in (_INFINITE, np.isinf), (_MISSING, np.isnan):
            at = test(values).nonzero()[0]
            labels[rows.indptr.searchsorted(at, "right") - 1 if values is not rows else at] = label
    return labels


def _predict(label: Any, min_samples: int, index: Any, queries: Any) -> Arrays:
    step = 1 + _PREDICT_NEIGHBOURS // min_samples
    runs = (queries[start : start + step] for start in range(0, queries.shape[0], step))
    labels = [label(reachability.nearest_known(index, run, min_samples)) for run in runs]
    return (np.concatenate(labels),)
