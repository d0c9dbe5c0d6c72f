"""The k-means estimator."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from fastcluster_engine.algorithms.kmeans import breathing
from fastcluster_engine.algorithms.kmeans.constrained.lloyd import Sizes
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering, Lloyd
from fastcluster_engine.algorithms.kmeans.sampled import fit_on_sample, fit_on_sample_of
from fastcluster_engine.algorithms.kmeans.solver import CLEARLY_BETTER, Solver
from fastcluster_engine.algorithms.kmeans.trimmed import (
    TrimmedClustering,
    squared_limit,
    trimmed_plusplus,
)
from fastcluster_engine.algorithms.kmeans.two_level import two_level
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.base import fitting, generator
from fastcluster_engine.estimators.centroids import CentroidEstimator, KMeansState, checked_centres
from fastcluster_engine.estimators.checks import column_names
from fastcluster_engine.estimators.progress import follow
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions
from fastcluster_engine.gpu import cost

_REPAIRS = 6
"""Of a hierarchical start. For 4,096 centres they cost what two iterations do, and save six."""


class KMeans(CentroidEstimator):
    """Exact k-means by Lloyd's algorithm: a drop-in for `sklearn.cluster.KMeans`.

    Unless sizes are limited, every label is the nearest returned centre in float64. One seed gives
    the same bits on every backend and thread count.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "hierarchical", "random"}, array or callable
        "hierarchical" is `hierarchical_centers` with six repairs, for a large k. An array has the
        shape (n_clusters, n_features), and a frame must have the columns of `X`, in their order. A
        callable is given `(X, n_clusters, random_state=...)` and returns such an array.
    n_init : "auto" or int, default="auto"
        Restarts, of which the one of lowest inertia is kept. "auto" is 10 for "random" and
        callables, and otherwise 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the centres' squared shift is within `tol` times the columns' mean variance.
        If far rows inflate that to over 10,000 times the variance within the clusters, and so end
        the fit at once, 100 times the latter stands for it.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None
    copy_x, algorithm
        Accepted and without effect: X is never changed, and the engine picks its own pruning.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: centres have length one, and distances are 1 - cosine.
    refine : bool, default=False
        Leave local optima by adding centres where error is high and removing those of least use,
        while that helps (breathing k-means). It never raises the inertia of a start.
    trim : float in [0, 1), default=0
        The share of the weight, farthest from the centres, that moves no centre, adds nothing to
        the inertia, and is labelled -1. `tol` is then relative to `trim_radius_` squared over
        n_features, since outliers would inflate the variance.
    size_min, size_max : int, optional
        The fewest and the most rows in a cluster. `labels_` is then the cheapest assignment within
        them, and `predict` still gives the nearest centre. A row counts as one whatever its weight,
        unless that is zero. They exclude `refine` and `trim`.
    max_samples : int, optional
        Find the centres on this many random rows, drawn by weight, and then label all. `inertia_`,
        `trim` and the size limits are over all rows; restarts and `callback` see the sample.
    callback : callable, optional
        Called with a `KMeansState` after each iteration, and after each attempt of `refine`. A true
        result ends the fit.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
    n_threads : int, optional
        By default, every core that this process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 rows, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
    inertia_ : float
        The weighted sum of squared distances to the centres; under "cosine", of 1 - cosine.
    n_iter_ : int
        The iterations of the run that gave the result.
    trim_radius_ : float
        `predict` gives -1 to a row that is farther than this from every centre. Infinite without
        `trim`.
    backend_ : str
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from fastcluster_engine import KMeans
    >>> X = [[0, 2], [0, 0], [1, 0], [5, 0], [5, 2]]
    >>> KMeans(2, init=X[:2]).fit(X).labels_.tolist()
    [0, 1, 1, 1, 0]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **CentroidEstimator._parameter_constraints,
        "copy_x": ["boolean"],
        "init": [StrOptions({"k-means++", "hierarchical", "random"}), callable, "array-like"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "refine": ["boolean"],
        "trim": [Interval(Real, 0, 1, closed="left")],
        "size_min": [Interval(Integral, 0, None, closed="left"), None],
        "size_max": [POSITIVE_INTEGER, None],
        "max_samples": [POSITIVE_INTEGER, None],
    }
    _centre_copies = 6

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool = False,
        trim: float = 0.0,
        size_min: int | None = None,
        size_max: int | None = None,
        max_samples: int | None = None,
        callback: Callable[[KMeansState], Any] | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.trim = trim
        self.size_min = size_min
        self.size_max = size_max
        self.max_samples = max_samples
        self.callback = callback
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, of shape (n_samples, n_features)."""
        blocks = self._open_to_fit(X, sample_weight)
        rng = generator(self.random_state)
        search, weighted = partial(self._best_of_restarts, X, rng), sample_weight is not None
        if (size := self.max_samples) is None or size >= blocks.shape[0]:
            best = search(self._solver(blocks))
        elif self.trim or self._limits_sizes:
            best = fit_on_sample_of(self._solver(blocks), weighted, size, search, rng)
        else:
            best = fit_on_sample(blocks, weighted, size, self._solver, search, rng)
        self._warn_if_unused(best.weights)
        return self._adopt(best, blocks)

    @classmethod
    def from_centers(cls, centres: Any, **parameters: Any) -> Self:
        """A model that predicts with these centres, and that `fit` would start from them."""
        values = checked_centres(centres, parameters.get("metric") == "cosine")
        if getattr(centres, "dtype", None) == np.float32:
            values = values.astype(np.float32)
        # A frame stays one, so that `fit` can hold its columns to those of X.
        start = values if column_names(centres) is None else deepcopy(centres)
        model = cls(len(values), init=start, **parameters)
        model._validate_params()
        if model.trim:
            raise ValueError("from_centers cannot trim: it has no rows to set trim_radius_ by.")
        model._input(centres, reset=True)
        model.cluster_centers_ = values.copy()
        return model

    def to_sklearn(self) -> Any:
        """The same fitted model as a `sklearn.cluster.KMeans`."""
        from sklearn import cluster

        if self._limit < math.inf:
            raise ValueError("scikit-learn's KMeans has no trim.")
        model = self._as_sklearn(cluster.KMeans)
        return model.set_params(init="k-means++") if self._starts_hierarchically else model

    @property
    def _limit(self) -> float:
        radius = getattr(self, "trim_radius_", math.inf)
        if not radius >= 0:
            raise ValueError(f"The model's trim_radius_ is {radius}: it cannot be NaN or negative.")
        return 2 * radius if self._unit else squared_limit(radius)

    @property
    def _limits_sizes(self) -> bool:
        return self.size_min is not None or self.size_max is not None

    @property
    def _starts_hierarchically(self) -> bool:
        return isinstance(self.init, str) and self.init == "hierarchical"

    def _validate_params(self) -> None:
        super()._validate_params()
        for name in "refine", "trim":
            if self._limits_sizes and getattr(self, name):
                raise ValueError(f"{name} cannot be combined with size_min or size_max.")
        if self.max_samples is not None and self.max_samples < self.n_clusters:
            raise ValueError(
                f"max_samples={self.max_samples} should be >= n_clusters={self.n_clusters}."
            )

    def _job(self, k: int) -> cost.Workload:
        if self._limits_sizes:
            return cost.ON_HOST
        work = (cost.trimmed if self.trim else cost.lloyd)(k, self.max_iter)
        return work if self.max_samples is None else cost.sampled(work, self.max_samples, k)

    def _solver(self, blocks: Blocks) -> Solver:
        solver = Solver.of(blocks, self.tol, self.max_iter, self.trim)
        if self._limits_sizes:
            solver.sizes = Sizes.of(blocks, self.n_clusters, self.size_min, self.size_max)
        return solver

    def _best_of_restarts(self, X: Any, rng: np.random.Generator, solver: Solver) -> Clustering:
        blocks, best = solver.blocks, None
        for restart in range(self._restarts(default=10)):
            run = solver.start(self._start(X, blocks, self.n_clusters, rng))
            stopped = self._follow(run, solver, restart)
            result, errors = run.finish(), None
            if self.refine and not stopped:
                result = breathing.unlabelled(result)
                errors = breathing.ClusterErrors.of(run, blocks.kernels)
            del run  # Its bounds, and a loser's labels, would otherwise outlive the next seeding.
            if errors:
                result, stopped = self._refine(solver, result, errors, rng, restart)
            if best is None or result.inertia < best.inertia * CLEARLY_BETTER:
                best = result
            del result
            if stopped:
                break
        assert best is not None
        return best

    def _adopt(self, result: Clustering, blocks: Blocks) -> Self:
        limit = result.limit if isinstance(result, TrimmedClustering) else math.inf
        self.cluster_centers_, self.labels_ = result.centres, result.labels
        self.inertia_, self.n_iter_ = self._reported(result.inertia), result.iterations
        self.trim_radius_ = limit / 2 if self._unit else math.sqrt(limit)
        self.backend_ = blocks.kernels.name
        return self

    def _start(self, X: Any, blocks: Blocks, k: int, rng: np.random.Generator) -> np.ndarray:
        if self._starts_hierarchically:
            return two_level(blocks, k, _REPAIRS, rng)
        if self.trim and isinstance(self.init, str) and self.init == "k-means++":
            return trimmed_plusplus(blocks, k, self.trim, rng)
        return super()._start(X, blocks, k, rng)

    def _follow(self, run: Lloyd, solver: Solver, restart: int) -> bool:
        def inertia(centres: np.ndarray) -> float:
            if self.trim or solver.sizes:
                return self._reported(solver.start(centres).finish().inertia)
            return self._inertia_of(solver.blocks, centres)

        def state(shift: float) -> KMeansState:
            measure = partial(inertia, centres := solver.blocks.kernels.to_host(run.centres))
            return KMeansState(restart, run.iterations, centres.copy(), shift, measure)

        if self.callback is None and not self.verbose:
            run.converge(self.max_iter)
            return False
        title = f"k-means, start {restart + 1}" if self.verbose else None
        return follow(run.iterate(), self.max_iter, state, self.callback, title)

    def _refine(
        self,
        solver: Solver,
        best: Clustering,
        errors: breathing.ClusterErrors,
        rng: np.random.Generator,
        restart: int,
    ) -> tuple[Clustering, bool]:
        """The refined clustering, and whether the callback ended the search."""

        def attempts(iteration: int) -> Iterator[KMeansState]:
            nonlocal best
            for found in breathing.refine(solver, best, errors, rng):
                centres, iteration = found.centres.astype(np.float64), iteration + 1
                shift, best = float(((centres - best.centres) ** 2).sum()), found
                measure = partial(self._reported, found.inertia)
                yield KMeansState(restart, iteration, centres, shift, measure)

        title = f"refining, start {restart + 1}" if self.verbose else None
        steps = attempts(best.iterations)
        stopped = follow(steps, self.max_iter, lambda state: state, self.callback, title)
        return breathing.labelled(solver, best), stopped
