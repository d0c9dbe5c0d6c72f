"""The k-means estimator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions

from fastcluster_engine.algorithms import assignment
from fastcluster_engine.algorithms.lloyd import Clustering, Lloyd
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.base import generator
from fastcluster_engine.estimators.centroids import CentroidEstimator, checked_centres
from fastcluster_engine.estimators.progress import follow
from fastcluster_engine.kernels.protocol.kmeans import Centres

_CLEARLY_BETTER = 1 - 1e-10
"""A restart must win by more than summation order can explain, so that all backends agree."""


@dataclass(frozen=True)
class KMeansState:
    """What a callback is given after each iteration."""

    restart: int
    """Counted from 0."""
    iteration: int
    """Counted from 1."""
    centers: np.ndarray
    shift: float
    """The sum of the squared distances that the centres just moved."""
    _measure: Callable[[], float] = field(repr=False)

    @cached_property
    def inertia(self) -> float:
        """The inertia of `centers`. Reading it costs a pass over the rows."""
        return self._measure()


class KMeans(CentroidEstimator):
    """Exact k-means by Lloyd's algorithm: a drop-in for `sklearn.cluster.KMeans`.

    Every label is the nearest returned centre in float64, and one seed gives the same bits on every
    backend and thread count.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A callable is given `(X, n_clusters, random_state=...)` and returns such an array.
    n_init : "auto" or int, default="auto"
        Restarts, of which the one of lowest inertia is kept. "auto" is 10 for "random" and
        callables, and otherwise 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the centres' squared shift is within `tol` times the columns' mean variance.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None
    copy_x, algorithm
        Accepted and without effect: X is never changed, and the engine picks its own pruning.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: centres have length one, and distances are 1 - cosine.
    callback : callable, optional
        Called with a `KMeansState` after each iteration. A true result ends the fit.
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
        "algorithm": [StrOptions({"lloyd", "elkan"})],
    }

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
        self.callback = callback
        self.backend = backend
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, of shape (n_samples, n_features)."""
        blocks = self._open_to_fit(X, sample_weight)
        extent, rng = survey(blocks), generator(self.random_state)
        scale, tolerance = extent.fixed_point(blocks), self.tol and self.tol * extent.variance
        best: Clustering | None = None
        for restart in range(self._restarts(default=10)):
            run = Lloyd(blocks, self._start(X, blocks, self.n_clusters, rng), scale)
            stopped = self._follow(run, tolerance, blocks, restart)
            result = run.finish()
            if best is None or result.inertia < best.inertia * _CLEARLY_BETTER:
                best = result
            del run, result  # Their bounds and labels would otherwise outlive the next seeding.
            if stopped:
                break
        assert best is not None
        self._warn_if_unused(best.weights)
        self.cluster_centers_, self.labels_ = best.centres, best.labels
        self.inertia_, self.n_iter_ = self._reported(best.inertia), best.iterations
        self.backend_ = blocks.kernels.name
        return self

    @classmethod
    def from_centers(cls, centres: Any, **parameters: Any) -> Self:
        """A model that predicts with these centres, and that `fit` would start from them."""
        values = checked_centres(centres, parameters.get("metric") == "cosine")
        if getattr(centres, "dtype", None) == np.float32:
            values = values.astype(np.float32)
        model = cls(len(values), init=values, **parameters)
        model._validate_params()
        model.cluster_centers_, model.n_features_in_ = values.copy(), values.shape[1]
        return model

    def to_sklearn(self) -> Any:
        """The same fitted model as a `sklearn.cluster.KMeans`."""
        from sklearn import cluster

        return self._as_sklearn(cluster.KMeans)

    def _follow(self, run: Lloyd, tolerance: float, blocks: Blocks, restart: int) -> bool:
        def state(shift: float) -> KMeansState:
            centres = Centres(run.centres)
            return KMeansState(
                restart,
                run.iterations,
                blocks.kernels.to_host(run.centres).copy(),
                shift,
                lambda: self._reported(assignment.inertia(blocks, centres)),
            )

        title = f"k-means, start {restart + 1}" if self.verbose else None
        return follow(run.iterate(tolerance), self.max_iter, state, self.callback, title)
