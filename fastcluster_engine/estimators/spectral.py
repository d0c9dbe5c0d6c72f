"""The spectral clustering estimator."""

from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.neighbours.given import GivenIndex
from fastcluster_engine.algorithms.neighbours.index import index_rows
from fastcluster_engine.algorithms.spectral import affinities, rounding
from fastcluster_engine.algorithms.spectral.embedding import TOLERANCE, embed, require_embedding
from fastcluster_engine.algorithms.spectral.graphs import in_strips
from fastcluster_engine.backends import dispatching, limit_blas
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import PerRow
from fastcluster_engine.estimators.base import BACKEND_CONSTRAINTS, fitting, generator
from fastcluster_engine.estimators.kmeans import KMeans
from fastcluster_engine.estimators.progress import stages
from fastcluster_engine.estimators.search import Arrays, SearchEstimator
from fastcluster_engine.estimators.sklearn_private import (
    NON_NEGATIVE,
    POSITIVE_INTEGER,
    Interval,
    StrOptions,
)
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.memory import require_memory
from fastcluster_engine.warning import warn

_PRECOMPUTED = "precomputed", "precomputed_nearest_neighbors"
_BY_NEIGHBOURS = "nearest_neighbors", "precomputed_nearest_neighbors"
_METRICS = {
    **dict.fromkeys(_PRECOMPUTED, "precomputed"),
    "laplacian": "manhattan",
    "cosine": "cosine",
}
"""The affinities that do not go with Euclidean distance."""
_ENTRY_BYTES = 34
"""Peak bytes for each affinity: in the matrix, and in two copies while the graph is renumbered."""


class SpectralClustering(ClusterMixin, SearchEstimator):
    """Cut a graph of the rows where it is thinnest: a drop-in for scikit-learn's class.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    eigen_solver : {"arpack", "lobpcg", "amg"}, optional
        Accepted and without effect: the solver is LOBPCG with a multigrid preconditioner.
    n_components : int, optional
        The eigenvectors to use; by default `n_clusters`. Under "discretize" and "cluster_qr" each
        is a cluster.
    random_state : int, RandomState, Generator or None
        Seeds every random choice.
    n_init : int, default=10
        The restarts of k-means.
    gamma, degree, coef0
        Of the named kernels that have them. "rbf" is exp(-gamma * squared distance).
    affinity : str or callable, default="rbf"
        "nearest_neighbors" takes memory linear in the rows. Any kernel of scikit-learn's
        `pairwise_kernels`, or a function of two rows, takes 34 n² bytes. With "precomputed", `X`
        holds affinities, and with "precomputed_nearest_neighbors" distances; either may be sparse.
        A negative affinity counts as zero, with a warning.
    n_neighbors : int, default=10
        For the two affinities by neighbours. It counts the row itself. Two rows are tied by 1 if
        each is among the other's neighbours, and by 1/2 if one is.
    eigen_tol : "auto" or float, default="auto"
        The angle, in radians, by which an eigenvector may be off. "auto" is 1e-4, and 0 asks for
        all that rounding allows.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        "kmeans" clusters the eigenvectors. The other two rotate them towards the axes, and give a
        cluster for each.
    kernel_params : dict, optional
        For a callable `affinity`.
    n_jobs
        Accepted and without effect.
    verbose : int, default=0
        Show a progress bar.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        For the distances and k-means. The eigenvectors are found on the host.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster.
    affinity_matrix_ : ndarray or CSR matrix of shape (n_samples, n_samples)
        The graph that was cut. It is saved with the model unless you delete it.
    eigenvalues_ : ndarray of shape (n_components,)
        The least of the normalised Laplacian, rising. A jump after the k-th suggests k clusters.
    training_rows_ : ndarray or CSR matrix of shape (n_samples, n_features)
        A copy, for `predict`. It has no rows if `X` was precomputed.
    effective_metric_ : str
        The distance that `predict` uses.
    backend_ : str
        The backend that the fit ran on.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.

    Notes
    -----
    - A graph in several components gets a warning, and is still clustered. With more components
      than clusters, the largest are kept apart, and which cluster a smaller one joins is arbitrary.
    - A row whose affinities are all below 1e-16 of the greatest takes no cluster of its own, unless
      the other rows are too few. It goes with the row that it is most similar to.
    - A precomputed X that is not symmetric is averaged with its transpose, with a warning.
    - The eigenvectors take up to 80 n (n_components + 8) bytes, beside 34 bytes for each affinity.
    - For one seed, on neighbours or a precomputed X, `eigenvalues_` and the labels of "kmeans" have
      the same bits for any backend and thread count, as long as LAPACK keeps to one thread.
      OpenBLAS does up to about 40 eigenvectors. Other options agree to rounding, which may decide
      between equally good cuts.

    Examples
    --------
    >>> from fastcluster_engine import SpectralClustering
    >>> model = SpectralClustering(2, assign_labels="cluster_qr").fit([[0], [1], [2], [5], [6]])
    >>> model.labels_.tolist(), model.predict([[3], [9]]).tolist()
    ([1, 1, 1, 0, 0], [1, 0])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [POSITIVE_INTEGER],
        "eigen_solver": [StrOptions({"arpack", "lobpcg", "amg"}), None],
        "n_components": [POSITIVE_INTEGER, None],
        "random_state": ["random_state", np.random.Generator],
        "n_init": [POSITIVE_INTEGER],
        "gamma": [NON_NEGATIVE],
        "affinity": [callable, StrOptions({*kernel_metrics(), *_PRECOMPUTED, *_BY_NEIGHBOURS})],
        "n_neighbors": [POSITIVE_INTEGER],
        "eigen_tol": [NON_NEGATIVE, StrOptions({"auto"})],
        "assign_labels": [StrOptions({"kmeans", "discretize", "cluster_qr"})],
        "degree": [NON_NEGATIVE],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "kernel_params": [dict, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        **BACKEND_CONSTRAINTS,
    }
    metric_params = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 10,
        gamma: float = 1.0,
        affinity: Any = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.backend = backend
        self.n_threads = n_threads

    @property
    def metric(self) -> str:
        """The distance that goes with `affinity`."""
        named = self.affinity if isinstance(self.affinity, str) else ""
        return _METRICS.get(named, "euclidean")

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`."""
        given = self.affinity == "precomputed"
        data = self._input_to_fit(X.tocsr() if given and sparse.issparse(X) else X)
        block, (n, d) = data.whole("Spectral clustering"), data.shape
        rows = block if sparse.issparse(block) else np.asarray(block)
        count = min(self.n_components or self.n_clusters, n)
        self._require_size(rows, count)
        limit_blas(self.n_threads)
        kernels, threads = self._kernels(data.shape, data.data), self.n_threads or default_threads()
        rng = generator(self.random_state)
        tolerance = TOLERANCE if self.eigen_tol == "auto" else float(self.eigen_tol)
        with stages(self.verbose):
            announce("affinities")
            self.affinity_matrix_ = rows if given else self._affinity(kernels, rows, threads)
            found = embed(self.affinity_matrix_, count, tolerance, rng, threads)
            if not found.converged:
                warn("The eigenvectors did not converge. Raise eigen_tol.", ConvergenceWarning)
            announce("labels")
            self.labels_ = data.beside(self._labels(found.coordinates, rng))
        self.eigenvalues_, self.backend_ = found.values, kernels.name
        self.training_rows_ = np.empty((0, d)) if self.metric == "precomputed" else rows.copy()
        return self

    @dispatching
    def predict(self, X: Any) -> PerRow:
        """The label of each row's nearest training row; among equals, of the first.

        If the fit's `X` was precomputed, this one holds each row's affinities or distances to the
        training rows.
        """
        data, labels = self._input(X, reset=False), np.asarray(on_host(self.labels_))
        rows = 0 if self.metric == "precomputed" else len(labels)
        if self.training_rows_.shape != (rows, data.shape[1]):
            raise ValueError(
                f"The model's training_rows_, of shape {self.training_rows_.shape}, do not fit its "
                f"{len(labels)} labels_, its affinity and the {data.shape[1]} columns of X."
            )
        question = partial(_most_similar if self.affinity == "precomputed" else _nearest, labels)
        return self._ask(self.training_rows_, data, question, per_row=True)[0]

    def to_sklearn(self) -> Any:
        """scikit-learn's `SpectralClustering` with the same parameters and attributes."""
        from sklearn.cluster import SpectralClustering

        return self._as_sklearn(SpectralClustering)

    def _require_size(self, rows: Any, count: int) -> None:
        """Refuse too few rows, and too many."""
        n, by_neighbours = rows.shape[0], self.affinity in _BY_NEIGHBOURS
        needs = {"Spectral clustering": 2, f"n_clusters={self.n_clusters}": self.n_clusters}
        if by_neighbours:
            needs[f"n_neighbors={self.n_neighbors}"] = self.n_neighbors
        for name, least in needs.items():
            if n < least:
                raise ValueError(f"{name} needs {least} rows or more, but X has n_samples={n}.")
        instead = "Use affinity='nearest_neighbors', whose memory is linear in the rows."
        entries = rows.size if self.affinity == "precomputed" else n * n
        if by_neighbours:
            entries, instead = 2 * n * self.n_neighbors, "Lower n_neighbors."
        require_memory(_ENTRY_BYTES * entries, f"The affinity matrix of {n:,} rows", instead)
        require_embedding(n, count)

    def _affinity(self, kernels: Kernels, rows: Any, threads: int) -> Any:
        n, kind = rows.shape[0], self.affinity
        if kind == "precomputed_nearest_neighbors":
            index = GivenIndex(rows, None, threads)
            return affinities.neighbour_affinity(index.knn(rows, self.n_neighbors)[0])
        if kind == "nearest_neighbors":
            known, lists = self._known(kernels, rows), [np.arange(n, dtype=np.int32)]
            search = (
                index_rows(kernels, known, threads) if isinstance(known, MetricSpace) else known
            )
            if self.n_neighbors > 1:
                lists.append(search.knn(None, self.n_neighbors - 1)[0])
            return affinities.neighbour_affinity(np.column_stack(lists))
        if kind in ("rbf", "laplacian") and isinstance(
            known := self._known(kernels, rows), MetricSpace
        ):
            return affinities.exponential_affinity(kernels, known, self.gamma, threads)
        rows, options = rows.astype(np.float64), dict(self.kernel_params or {})
        if callable(kind):
            return pairwise_kernels(rows, metric=kind, **options)
        options |= {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        matrix = np.empty((n, n))

        def strip(start: int, stop: int) -> None:
            part = rows[start:stop]
            matrix[start:stop] = pairwise_kernels(part, rows, kind, filter_params=True, **options)

        in_strips(strip, n, n * n // 8, threads=1)  # BLAS has threads of its own, and likes more.
        return matrix

    def _labels(self, coordinates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.assign_labels == "cluster_qr":
            return rounding.cluster_qr(coordinates)
        if self.assign_labels == "discretize":
            return rounding.discretize(coordinates, rng)
        where: dict[str, Any] = {"backend": self.backend, "n_threads": self.n_threads}
        model = KMeans(self.n_clusters, n_init=self.n_init, random_state=rng, **where)
        return model.fit(coordinates).labels_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.affinity == "precomputed_nearest_neighbors"
        return tags


def _nearest(labels: np.ndarray, index: Any, queries: Any) -> Arrays:
    return (labels[index.knn(queries, 1)[0][:, 0]],)


def _most_similar(labels: np.ndarray, _: Any, queries: Any) -> Arrays:
    if sparse.issparse(queries):
        if not np.isfinite(queries.data).all():
            raise ValueError("X contains NaN or infinity.")
        queries = queries.sorted_indices()  # A copy: `argmax` would sort the user's in place.
    return (labels[np.ravel(queries.argmax(axis=1))],)
