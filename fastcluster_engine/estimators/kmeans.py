"""k-means, as an estimator and as a function."""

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
from fastcluster_engine.estimators.sklearn_private import (
    POSITIVE_INTEGER,
    Interval,
    StrOptions,
    validating,
)
from fastcluster_engine.gpu import cost

_REPAIRS = 6
"""`n_repairs` for init="hierarchical". At k = 4,096 they cost two iterations, and save six."""


class KMeans(CentroidEstimator):
    """Exact k-means by Lloyd's algorithm: a drop-in for `sklearn.cluster.KMeans`.

    Unless sizes are limited, every label is the nearest returned centre in float64. One seed gives
    the same bits on every backend and thread count.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, k.
    init : {"k-means++", "hierarchical", "random"}, array or callable, default="k-means++"
        "hierarchical" is `hierarchical_centers` with six repairs, for a large k. An array has the
        shape (n_clusters, n_features), and a frame must have the columns of `X`, in their order. A
        callable is given `(X, n_clusters, random_state=...)`, with `X` not centred, and returns
        such an array.
    n_init : "auto" or int, default="auto"
        Restarts, of which the one of lowest inertia is kept. "auto" is 10 for "random" and
        callables, and otherwise 1.
    max_iter : int, default=300
        The most iterations for each start.
    tol : float, default=1e-4
        Stop when the centres' squared shift is within `tol` times the columns' mean variance. If
        far rows inflate that to over 10,000 times the variance within the clusters, and so end the
        fit at once, 100 times the latter stands for it. Rows of weight 0 do not count.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None
        Seeds every random choice.
    copy_x, algorithm
        Accepted and without effect: X is never changed, and the engine picks its own pruning.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: centres have length one, and distances are 1 - cosine. A row
        of zeros is an error unless its weight is 0. It is then labelled as (1, 0, ..., 0) would be.
    refine : bool, default=False
        Leave local optima by adding centres where error is high and removing those of least use,
        while that helps (breathing k-means). It never raises the inertia of a start. `max_iter`
        also bounds the attempts. On small data with at most 64 rows a cluster, it also moves single
        rows (Hartigan's method).
    trim : float in [0, 1), default=0
        The share of the weight, farthest from the centres, that moves no centre, adds nothing to
        the inertia, and is labelled -1. `tol` is then relative to `trim_radius_` squared over
        n_features, since outliers would inflate the variance. Rows that tie at the radius are all
        kept, so fewer may be trimmed. k-means++ caps each row's cost at the radius, so that
        distance alone does not make an outlier a centre.
    size_min, size_max : int, optional
        The fewest and the most rows in a cluster. `labels_` is then the cheapest assignment within
        them, and `predict` still gives the nearest centre. A row counts as one whatever its weight,
        unless that is zero. They exclude `refine` and `trim`. Limits that cannot be met are a
        ValueError. Equal rows may be put in different clusters.
    max_samples : int, optional
        Find the centres on this many random rows, drawn by weight and copied into memory, and then
        label all. `inertia_`, `trim` and the size limits are over all rows; `n_init`, `refine`,
        `tol` and `callback` see only the sample.
    callback : callable, optional
        Called with a `KMeansState` after each iteration, and after each attempt of `refine`. A true
        result ends the fit.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 rows, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
        Each row's cluster, or -1 if it is trimmed.
    inertia_ : float
        The weighted sum of squared distances to the centres; under "cosine", of 1 - cosine.
    n_iter_ : int
        The iterations of the run that gave the result.
    trim_radius_ : float
        `predict` gives -1 to a row that is farther than this from every centre. Infinite without
        `trim`.
    backend_ : str
        The backend that the fit ran on.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.

    Notes
    -----
    - Weights cannot be negative, and a row of weight 0 is never a seed.
    - An empty cluster is given the row that costs most. With fewer distinct rows than clusters, the
      fit stops with a `ConvergenceWarning`.
    - A fill value such as -99999 or 1e20 gets a cluster of its own, whose centre has exactly that
      value. Under size limits, remove such rows first: if ordinary rows must share their cluster,
      that cost rounds away all others.
    - Under size limits the calling process holds about 400 bytes a row, also for files and Dask,
      and an iteration reads the rows three times or more. Sparse rows cost what dense ones would,
      and weights slow the fit on wide rows. `backend="auto"` stays on the CPU.
    - Under `trim`, an iteration makes four passes over files. `to_sklearn` and `from_centers`
      refuse trimming.
    - `cluster_centers_` may be assigned or written to, and the next call uses what it then holds.
      Between calls the model keeps a packed copy, of three to six times the size of float32
      centres, if that is within a quarter of the available memory. The copy is never saved or
      pickled.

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
        """Cluster the rows of `X`, each with its `sample_weight`, and return the model."""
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
        """A model that predicts with these centres, and that `fit` would start from them.

        Parameters
        ----------
        centres : array or frame of shape (n_clusters, n_features)
            A frame's column names become `feature_names_in_`.
        **parameters
            Any other parameters of `KMeans`, but for `trim`.
        """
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

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    n_clusters : int
        The number of centres.
    sample_weight : array of shape (n_samples,), optional
        A weight for each row. By default, 1.
    return_n_iter : bool, default=False
        Also return the number of iterations.
    **parameters
        Those of `KMeans`, such as `init`, `random_state`, `metric` and `backend`.

    Returns
    -------
    tuple
        The fit's `cluster_centers_`, `labels_` and `inertia_`, and with `return_n_iter` its
        `n_iter_`.

    Examples
    --------
    >>> centres, labels, inertia = k_means([[0], [2], [9]], 2, init=[[0], [9]])
    >>> centres.ravel().tolist(), labels.tolist(), inertia
    ([1.0, 9.0], [0, 0, 1], 2.0)
    """
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result
