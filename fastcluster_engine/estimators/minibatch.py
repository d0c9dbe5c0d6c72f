"""The mini-batch k-means estimator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastcluster_engine.algorithms.kmeans import assignment, seeding
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering
from fastcluster_engine.algorithms.kmeans.minibatch import (
    Batch,
    MiniBatch,
    Progress,
    batches,
    label,
    without_empty,
)
from fastcluster_engine.algorithms.kmeans.solver import CLEARLY_BETTER
from fastcluster_engine.algorithms.sampling import Sample, host_weights, new_key
from fastcluster_engine.algorithms.survey import DataStats, survey
from fastcluster_engine.blocks.protocol import Blocks, PerRow
from fastcluster_engine.estimators.base import all_or_nothing, fitting, generator
from fastcluster_engine.estimators.centroids import CentroidEstimator, KMeansState, checked_centres
from fastcluster_engine.estimators.checks import require_finite
from fastcluster_engine.estimators.progress import follow
from fastcluster_engine.estimators.sklearn_private import (
    NON_NEGATIVE,
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
)
from fastcluster_engine.gpu import cost
from fastcluster_engine.warning import warn

_OUTLIER_INERTIA_RATIO = 4
"""An inertia over 4 times that of the cheapest batch is due to rows that batches seldom hold."""


class MiniBatchKMeans(CentroidEstimator):
    """k-means from small random batches: a drop-in for `sklearn.cluster.MiniBatchKMeans`.

    The centres are approximate. Every label is still the nearest of them in float64.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, backend, n_threads
        As in `KMeans`, except that `init` cannot be "hierarchical".
    max_iter : int, default=100
        The most epochs, each of as many rows as `X` has.
    batch_size : int, default=1024
        The rows in a batch.
    compute_labels : bool, default=True
        Label every row at the end. Without it there is no `labels_`, and `inertia_` is an estimate.
    tol : float, default=0
        Stop when a batch's squared shift of the centres is within `tol` times the columns' mean
        variance. Zero turns this off.
    max_no_improvement : int or None, default=10
        Stop after this many batches in which the smoothed inertia reaches no new low. The count
        begins after 400 rows for each centre, or one epoch if that is less.
    init_size : int, optional
        The rows that the start is chosen from: three batches, and at least `n_clusters`. Under
        this default, if rare far rows dominate the inertia, `fit` also seeds from all rows.
    n_init : "auto" or int, default="auto"
        Starts, of which only the best on those rows is run. "auto" is 3 for "random" and callables.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the largest count starts again on a row drawn by cost,
        unless it is far enough from the others to be of use all the same.
    callback : callable, optional
        Called with a `KMeansState` after each batch of `fit`. A true result ends the fit.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, backend_, n_features_in_, feature_names_in_
        As in `KMeans`. After `partial_fit`, the labels and inertia are those of its rows.
    n_iter_, n_steps_ : int
        The epochs begun, and the batches.

    Notes
    -----
    With `reassignment_ratio=0`, `partial_fit` follows scikit-learn's from the same start. `fit`
    differs where that lowers the inertia:

    - Batch t counts t times, so rows that went to poor early centres fade.
    - If the inertia comes out over four times what the cheapest batch showed, rare far rows were
      missed. It then runs again from k-means++ on all rows and keeps the better result, and a
      callback sees `restart` 1. Giving `init` or `init_size`, or `compute_labels=False`, prevents
      that.
    - If it ends with an empty cluster, iterations of Lloyd's algorithm fill it.

    `partial_fit` passes over all of the centres several times in each call, so give it batches that
    hold more values than the centres do. Where noise in thousands of columns outweighs the
    clusters, a few centres may end with nearly all of the rows, as in scikit-learn.

    Examples
    --------
    >>> from fastcluster_engine import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [9]])
    >>> model.partial_fit([[1], [8]]).partial_fit([[2], [7]]).cluster_centers_.tolist()
    [[1.5], [7.5]]
    """

    n_steps_: int
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **CentroidEstimator._parameter_constraints,
        "batch_size": [POSITIVE_INTEGER],
        "compute_labels": ["boolean"],
        "max_no_improvement": [NON_NEGATIVE_INTEGER, None],
        "init_size": [POSITIVE_INTEGER, None],
        "reassignment_ratio": [NON_NEGATIVE],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        callback: Callable[[KMeansState], Any] | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.callback = callback
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, each with its `sample_weight`, and return the model."""
        blocks = self._open_to_fit(X, sample_weight)
        stats, rng = survey(blocks), generator(self.random_state)
        weights = None if sample_weight is None else host_weights(blocks)
        run = partial(self._run, blocks, stats, weights, rng)
        surprised = run(self._begin(self._best_start(X, blocks, rng), 0, stats), restart=0)
        default = isinstance(self.init, str) and self.init == "k-means++" and not self.init_size
        if surprised and default:
            # The start's sample may have missed a few far rows. Seeds from all rows do not, and
            # each counts as a row, so that it is not moved before a batch holds another.
            first, seeds = vars(self).copy(), seeding.plusplus(blocks, self.n_clusters, rng)
            run(self._begin(seeds.centres, 1, stats), restart=1)
            if self.inertia_ >= first["inertia_"] * CLEARLY_BETTER:
                self.__dict__ = first
        return self

    @fitting
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move the centres by one batch: all of `X`. The first call also chooses the start."""
        started = hasattr(self, "cluster_centers_")
        if started:
            self._validate_params()
            data = self._input(X, reset=False)
            blocks = self._blocks(data, cost.nearest(len(self._counts)), sample_weight, self._unit)
        else:
            blocks = self._open_to_fit(X, sample_weight)
        stats, rng = survey(blocks), generator(self._seed if started else self.random_state)
        if started:
            model = self._resume(stats)
        else:
            model = self._begin(self._best_start(X, blocks, rng), 0, stats)
        model.update(Batch(blocks), 1.0, rng)
        self.n_steps_ = self.n_steps_ + 1 if started else 1
        self._store(model, blocks, rng)
        if self.compute_labels:
            self._store_labels(label(blocks, self.cluster_centers_))
        return self

    @all_or_nothing
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> PerRow:
        """Fit, and return each row's label."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self._predict(X, sample_weight)

    def to_sklearn(self) -> Any:
        """The same fitted model as a `sklearn.cluster.MiniBatchKMeans`, ready for `partial_fit`."""
        from sklearn import cluster

        model = self._as_sklearn(cluster.MiniBatchKMeans)
        model._counts = self._counts.astype(self.cluster_centers_.dtype)
        model._batch_size, model._n_since_last_reassign = self.batch_size, self._unchecked
        return model

    def _run(
        self,
        blocks: Blocks,
        stats: DataStats,
        weights: np.ndarray | None,
        rng: np.random.Generator,
        model: MiniBatch,
        restart: int,
    ) -> bool:
        """Fit from this model. Returns whether the inertia is far above what the batches showed."""
        n, size = blocks.shape[0], min(self.batch_size, blocks.shape[0])
        progress, self.n_steps_ = Progress.of(n, size, self.n_clusters), 0
        tolerance = self.tol * stats.variance if self.tol else -math.inf
        patience = math.inf if self.max_no_improvement is None else self.max_no_improvement

        def shifts() -> Iterator[float]:
            """Each batch's squared shift of the centres, or infinity if nothing will read it."""
            for self.n_steps_, batch in enumerate(batches(blocks, weights, size, rng), 1):
                before = model.centres if self.tol or self.callback else None
                # Batch t counts t times, since early rows went to poor centres.
                batch_cost = model.update(batch, float(self.n_steps_), rng)
                shift = math.inf if before is None else ((model.centres - before) ** 2).sum()
                yield float(shift)
                if self.n_steps_ > 1:  # The first cost is that of the start.
                    progress.add(batch_cost)
                    if progress.stalled >= patience or shift <= tolerance:
                        return

        def state(shift: float) -> KMeansState:
            measure = partial(self._inertia_of, blocks, centres := model.centres)
            return KMeansState(restart, self.n_steps_, centres.copy(), shift, measure)

        title = "mini-batch k-means" if self.verbose else None
        stopped = follow(shifts(), self.max_iter * n // size, state, self.callback, title)
        self.n_iter_ = -(-self.n_steps_ * size // n)
        total = n if weights is None else float(weights.sum())
        self._store(model, blocks, rng, total / n / self.n_steps_)
        expected = self._reported(progress.cheapest * total)
        if self.compute_labels:
            result = without_empty(blocks, label(blocks, self.cluster_centers_), stats)
            self._warn_if_unused(result.weights)
            self._store_labels(result)
        elif progress.steps:
            self.inertia_ = self._reported(progress.average * total)
        else:
            self.inertia_ = self._inertia_of(blocks, self._centres)
        surprising = self.inertia_ > _OUTLIER_INERTIA_RATIO * expected
        return self.compute_labels and surprising and not stopped

    def _job(self, k: int) -> cost.Workload:
        return cost.minibatch(k)

    def _begin(self, start: np.ndarray, count: float, stats: DataStats) -> MiniBatch:
        counts = np.full(len(start), count, np.float64)
        return MiniBatch.at(start, counts, stats.columns, self._unit, self.reassignment_ratio)

    def _resume(self, stats: DataStats) -> MiniBatch:
        # Late moves are smaller than float32 can hold, so they are made to the exact centres.
        start, shown = self._centres, np.asarray(self.cluster_centers_)
        self._fitted_centres(self.n_features_in_)
        require_finite(counts=self._counts)
        if not (shown is start or np.array_equal(start.astype(shown.dtype), shown)):
            start = checked_centres(shown, self._unit)  # Users assign their own.
        if start.shape != self._centres.shape:
            raise ValueError(
                f"cluster_centers_ has the shape {start.shape}, but the model was fitted with "
                f"{self._centres.shape}."
            )
        start, counts = (np.require(a, np.float64, ["C", "W"]) for a in (start, self._counts))
        model = MiniBatch.at(start, counts, stats.columns, self._unit, self.reassignment_ratio)
        return replace(model, unchecked=self._unchecked)

    def _best_start(self, X: Any, blocks: Blocks, rng: np.random.Generator) -> np.ndarray:
        k, restarts = self.n_clusters, self._restarts(default=3)
        size = self.init_size or 3 * min(self.batch_size, blocks.shape[0])
        if size < k and self.init_size:
            warn(
                f"init_size={size} should be larger than n_clusters={k}. Setting it to "
                "min(3*n_clusters, n_samples)",
                RuntimeWarning,
            )
        if not (isinstance(self.init, str) or callable(self.init)):
            return self._start(X, blocks, k, rng)
        sample = Sample.of(blocks, min(size if size >= k else 3 * k, blocks.shape[0]), rng).blocks
        rows = sample.fetch(np.arange(sample.shape[0]))[0] if callable(self.init) else None
        best, least = self._start(rows, sample, k, rng), math.inf
        if restarts == 1:
            return best
        for restart in range(restarts):
            start = self._start(rows, sample, k, rng) if restart else best
            inertia = assignment.inertia(sample, sample.kernels.prepare_points(start))
            if inertia < least * CLEARLY_BETTER:
                best, least = start, inertia
        return best

    def _store(
        self, model: MiniBatch, blocks: Blocks, rng: np.random.Generator, row_weight: float = 1.0
    ) -> None:
        """Keep what `partial_fit` goes on from, and drop what described other rows."""
        self._centres, self._counts = model.centres, model.means.counts * row_weight
        self._unchecked, self._seed = model.unchecked, new_key(rng)
        self.cluster_centers_ = self._centres.astype(blocks.dtype, copy=False)
        self.backend_ = blocks.kernels.name
        for stale in ("labels_", "inertia_"):
            self.__dict__.pop(stale, None)

    def _store_labels(self, result: Clustering) -> None:
        self.cluster_centers_, self.labels_ = result.centres, result.labels
        self.inertia_ = self._reported(result.inertia)
