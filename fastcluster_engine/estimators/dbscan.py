"""The DBSCAN estimator."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin

from fastcluster_engine.algorithms.density.dbscan import dbscan_edges, dbscan_rows, slab_rows_for
from fastcluster_engine.algorithms.distances.metric_space import (
    MAPPED_METRICS,
    MetricSpace,
    as_metric_space,
)
from fastcluster_engine.algorithms.neighbours.given import GivenIndex
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.hashing import digest
from fastcluster_engine.blocks.inputs import Input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Blocks, PerRow
from fastcluster_engine.estimators.base import all_or_nothing, fitting
from fastcluster_engine.estimators.progress import stages
from fastcluster_engine.estimators.search import Arrays, SearchEstimator, within
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER, Interval
from fastcluster_engine.memory import require_memory

_ROW_BYTES = 64
"""The fewest bytes that a fit holds for each row, beside its values."""


class DBSCAN(ClusterMixin, SearchEstimator):
    """Clusters of dense regions, in memory linear in the rows: a drop-in for scikit-learn's class.

    A row is a *core* row if rows that weigh `min_samples` in all, itself included, lie within
    `eps`. Core rows within `eps` of each other share a cluster. Any other row joins the cluster of
    its nearest core row if that is within `eps`, and is noise if not.

    Parameters
    ----------
    eps : float, default=0.5
        The radius of a neighbourhood, in the metric's units. A distance of exactly `eps` is within
        it.
    min_samples : int, default=5
        The weight within `eps` that makes a core row. With 1 there is no noise, and the clusters
        are groups of near-duplicates.
    metric : str or callable, default="euclidean"
        As for `NearestNeighbors`. Files and Dask need one that runs on the backend.
    metric_params, p
        As for `NearestNeighbors`.
    algorithm, leaf_size, n_jobs
        Accepted and without effect.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered in the order of their first core rows. Noise is -1.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
        The row numbers of the core rows.
    components_ : ndarray of shape (n_core_samples, n_features)
        A copy of the core rows, for `predict`. After a fit on files or Dask it is absent unless
        they are no more than the two slabs that the fit holds, or `scan` has `cache=True`. You may
        then set it to the rows that `core_sample_indices_` names. To change it, assign a new array,
        since `predict` keeps an index of it.
    backend_ : str
        The backend that the fit ran on.
    effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Notes
    -----
    A border row that two clusters reach joins its nearest core row, and among equals the first.
    scikit-learn gives it to the cluster that it found first. A negative weight counts against
    `min_samples`.

    Under `metric="precomputed"`, X is a square matrix, dense or sparse. A row always counts itself,
    an absent entry is no neighbour, and two rows are neighbours if either of their two entries is
    within `eps`. So a graph of k nearest neighbours is read as undirected, where scikit-learn reads
    each line alone.

    From files or Dask, the fit holds about 60 bytes a row and two slabs of rows, each of 64 MB or
    of 8 bytes for every row of X, whichever is more. Dask's workers only supply the slabs.

    Examples
    --------
    >>> from fastcluster_engine import DBSCAN
    >>> model = DBSCAN(1, min_samples=2).fit([[0], [1], [5], [6], [9]])
    >>> model.labels_.tolist(), model.predict([[3], [7]]).tolist()
    ([0, 0, 1, 1, -1], [-1, 1])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SearchEstimator._parameter_constraints,
        "eps": [Interval(Real, 0, None, closed="neither")],
        "min_samples": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.backend = backend
        self.n_threads = n_threads
        self.verbose = verbose

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. A row of weight w counts as w rows towards `min_samples`."""
        data = self._input_to_fit(X)
        weights = data.signed_weights(sample_weight)
        self.__dict__.pop("components_", None)
        with stages(self.verbose):
            if data.is_whole or self.effective_metric_ not in MAPPED_METRICS:
                labels = self._fit_whole(data, weights)
            else:
                labels = self._fit_by_slabs(data, weights)
        self.labels_ = data.beside(labels.astype(np.intp, copy=False))
        return self

    @all_or_nothing
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> PerRow:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @dispatching
    def predict(self, X: Any) -> PerRow:
        """The label of each row's nearest core row, or -1 if that is farther than `eps`.

        Under `metric="precomputed"`, `X` holds each row's distances to all of the fitted rows.
        """
        data, cores = self._input(X, reset=False), self.core_sample_indices_
        if (rows := getattr(self, "components_", None)) is None:
            raise ValueError(
                f"predict needs the {len(cores):,} core rows, which were too many to keep from "
                "files or Dask. Fit on rows in memory, or set components_ to the rows that "
                "core_sample_indices_ names."
            )
        if rows.shape != (len(cores), data.shape[1]):
            raise ValueError(
                f"The model's components_, of shape {rows.shape}, do not fit its {len(cores):,} "
                f"core_sample_indices_ and the {data.shape[1]} columns of X."
            )
        labels, eps = np.asarray(on_host(self.labels_)), float(self.eps)
        if len(cores) and cores[-1] >= len(labels):
            raise ValueError(
                f"The model's {len(labels):,} labels_ do not fit its core_sample_indices_."
            )
        if self.effective_metric_ == "precomputed":
            question = partial(_label_by_distances, cores=cores, labels=labels, eps=eps)
        else:
            question = partial(_label, cores=cores, labels=labels, eps=eps)
            if not len(cores):  # An index needs a row, and this one is valid under every metric.
                rows = np.arange(1.0, data.shape[1] + 1)[None]
        return self._ask(rows, data, question, per_row=True)[0]

    def to_sklearn(self) -> Any:
        """scikit-learn's `DBSCAN` with the same parameters and attributes."""
        from sklearn.cluster import DBSCAN

        return self._as_sklearn(DBSCAN)

    def _fit_whole(self, data: Input, weights: np.ndarray | None) -> np.ndarray:
        (n, d), name = data.shape, self.effective_metric_
        rows = data.whole(f"DBSCAN with metric={name!r}")
        if name != "precomputed" and not sparse.issparse(rows):
            instead = "Pass scan(...) of a file, which is read a slab at a time."
            require_memory(n * (16 * d + _ROW_BYTES), f"DBSCAN of {n:,} x {d:,} values", instead)
        kernels = self._kernels(data.shape, data.data)
        known, eps = self._known(kernels, rows), float(self.eps)
        if isinstance(known, GivenIndex):
            labels, is_core = dbscan_edges(known.edges(eps), n, self.min_samples, weights)
        else:
            labels, is_core = dbscan_rows(
                kernels,
                lambda *_: known,
                data.shape,
                eps,
                self.min_samples,
                weights,
                self.n_threads,
            )
        self.core_sample_indices_, self.backend_ = np.flatnonzero(is_core), kernels.name
        self.components_ = _rows_of(rows, self.core_sample_indices_)
        return labels

    def _fit_by_slabs(self, data: Input, weights: np.ndarray | None) -> np.ndarray:
        n, slab_rows = data.shape[0], slab_rows_for(data.shape)
        require_memory(n * _ROW_BYTES, f"DBSCAN of {n:,} rows", "Cluster fewer rows.")
        job, metric = self._job(data.shape), self.effective_metric_
        survey(self._blocks(data, job, unit=metric == "cosine"))  # It names a bad row.
        read = _slab_reader(blocks := self._blocks(data, job), metric)
        options = float(self.eps), self.min_samples, weights, self.n_threads, slab_rows
        labels, is_core = dbscan_rows(blocks.kernels, read, data.shape, *options)
        self.core_sample_indices_, self.backend_ = np.flatnonzero(is_core), blocks.kernels.name
        if len(self.core_sample_indices_) <= 2 * slab_rows or getattr(data.data, "cache", False):
            self.components_ = blocks.fetch(self.core_sample_indices_)[0].astype(blocks.dtype)
        return labels


def _slab_reader(blocks: Blocks, metric: str) -> Callable[[int, int], MetricSpace]:
    """What reads a run of rows, and refuses one that is not what it was before."""
    checksums: dict[int, int] = {}

    def read(start: int, stop: int) -> MetricSpace:
        rows = blocks.take(np.arange(start, stop))[0]
        if checksums.setdefault(start, checksum := digest(rows)) != checksum:
            raise ValueError(f"X changed while it was read: see rows {start:,} to {stop - 1:,}.")
        return as_metric_space(blocks.kernels, rows, metric, copy=False, first=start)

    return read


def _rows_of(rows: Any, numbers: np.ndarray) -> Any:
    if isinstance(rows, np.ndarray) and rows.flags.c_contiguous:
        return rows.take(numbers, axis=0)  # Several times as fast as indexing, on few columns.
    chosen = rows[numbers]
    return chosen if sparse.issparse(chosen) and len(numbers) else np.asarray(dense(chosen))


def _label(index: Any, queries: Any, cores: np.ndarray, labels: np.ndarray, eps: float) -> Arrays:
    if not len(cores):
        return (np.full(queries.shape[0], -1, np.intp),)
    numbers, distances = index.knn(queries, 1)
    return (np.where(distances[:, 0] <= eps, labels[cores[numbers[:, 0]]], -1),)


def _label_by_distances(
    index: GivenIndex, queries: Any, cores: np.ndarray, labels: np.ndarray, eps: float
) -> Arrays:
    counts, numbers, _ = within(index, queries[:, cores], eps, sort=True)
    found, near = np.full(len(counts), -1, np.intp), counts > 0
    found[near] = labels[cores[numbers[(counts.cumsum() - counts)[near]]]]
    return (found,)
