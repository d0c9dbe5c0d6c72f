"""Exact nearest neighbours, and their graphs."""

from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.distances.metric_space import MAPPED_METRICS
from fastcluster_engine.algorithms.neighbours.given import checked_distances
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.inputs import Input, as_input
from fastcluster_engine.blocks.outputs import is_lazy
from fastcluster_engine.blocks.protocol import PerRow
from fastcluster_engine.estimators.base import all_or_nothing, fitting
from fastcluster_engine.estimators.progress import stages
from fastcluster_engine.estimators.search import Arrays, SearchEstimator, within
from fastcluster_engine.estimators.sklearn_private import (
    POSITIVE_INTEGER,
    Interval,
    StrOptions,
    validating,
)
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.memory import require_memory

_MODES = StrOptions({"connectivity", "distance"})
_NEIGHBOUR_BYTES = 20
"""Bytes for each neighbour found: its distance, and its number as int32 and as int64."""
_CHECKED_DISTANCES = 2**22
"""Speed knob: the precomputed distances that `fit` checks at a time."""


class KNeighborsEstimator(SearchEstimator):
    """An estimator that keeps its rows, and finds the k nearest of them."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SearchEstimator._parameter_constraints,
        "n_neighbors": [POSITIVE_INTEGER, None],
    }

    n_neighbors: int

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the rows of `X` and keep a copy. The first search builds the index."""
        data = self._input_to_fit(X)
        (n, d), given = data.shape, self.effective_metric_ == "precomputed"
        if not (sparse.issparse(data.data) or (given and data.is_whole)):
            what = f"Holding {n:,} x {d:,} values to search among"
            require_memory(
                12 * n * d, what, "Fit fewer rows: only queries are read block by block."
            )
        if data.is_whole:
            kernels, rows = self._kernels(data.shape, data.data), data.whole(type(self).__name__)
            copy = None if given else True
            rows = rows.copy() if sparse.issparse(rows) else np.array(rows, copy=copy, order="C")
        else:
            blocks = self._blocks(data, self._job(data.shape))
            kernels, rows = blocks.kernels, blocks.fetch(np.arange(n))[0]
        if given:
            for start in range(0, n, step := 1 + _CHECKED_DISTANCES * n // max(rows.size, 1)):
                checked_distances(rows[start : start + step], start)
        self._search(kernels, rows, copy=False)
        self._fit_X, self.n_samples_fit_, self.backend_ = rows, n, kernels.name
        return self

    @dispatching
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[PerRow, PerRow] | PerRow:
        """The distances and the numbers of each row's nearest fitted rows, nearest first.

        Each has the shape (n_queries, n_neighbors), and the lowest number wins a tie. With no `X`,
        the fitted rows are asked, each without itself. Without `return_distance`, only the numbers
        are returned.
        """
        numbers, distances = self._nearest(self._queries(X), n_neighbors, True, is_lazy(X))
        return (distances, numbers) if return_distance else numbers

    @dispatching
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of ones, or with `mode="distance"` of the distances."""
        return self._knn_graph(self._queries(X), n_neighbors, mode)

    def to_sklearn(self) -> Any:
        """scikit-learn's estimator of this name, fitted on the same rows."""
        from sklearn import neighbors

        name = "KNeighborsTransformer" if hasattr(self, "transform") else "NearestNeighbors"
        model = self._as_sklearn(getattr(neighbors, name))
        if self.metric in ("seuclidean", "mahalanobis"):  # It does not estimate their variances.
            model.set_params(metric_params=dict(self.effective_metric_params_))
        model.fit(self._fit_X.copy())
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_.copy()
        return model

    def _knn_graph(self, data: Input | None, n_neighbors: Any, mode: str) -> Any:
        _require_mode(mode)
        numbers, distances = self._nearest(data, n_neighbors)
        starts = np.arange(0, numbers.size + 1, numbers.shape[1])
        return self._graph(starts, numbers.ravel(), distances.ravel(), mode)

    def _nearest(
        self, data: Input | None, n_neighbors: Any, per_row: bool = False, lazy: bool = False
    ) -> tuple[PerRow, ...]:
        """Numbers and distances. Those `per_row` are where the input lives, with int64 numbers."""
        k, n = self.n_neighbors if n_neighbors is None else n_neighbors, self._fit_X.shape[0]
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if (k := int(k)) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        asked = n if data is None else data.shape[0]
        if k > n - (data is None):
            raise ValueError(
                f"Expected n_neighbors {'<' if data is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {n}, n_samples = {asked}"
            )
        if not lazy:
            what = f"A list of {k:,} neighbours for each of {asked:,} rows"
            require_memory(_NEIGHBOUR_BYTES * asked * k, what, "Ask for fewer at a time.")
        question = partial(_knn, k=k, as_intp=per_row)
        with stages(self.verbose):
            announce("Nearest neighbours")
            if data is None:
                return question(self._own_index(), None)
            if k > 1 and self._are_fitted_rows(data):
                return self._with_themselves(k, np.intp if per_row else np.int32)
            return self._ask(self._fit_X, data, question, per_row)

    def _are_fitted_rows(self, data: Input) -> bool:
        known, given = self._fit_X, data.data
        return (
            self.effective_metric_ in MAPPED_METRICS
            and isinstance(known, np.ndarray)
            and isinstance(given, np.ndarray | Columns)
            and data.shape == known.shape
            and all(np.array_equal(given[part], known[part]) for part in (slice(1), slice(None)))
        )

    def _with_themselves(self, k: int, dtype: type) -> Arrays:
        """The nearest of the fitted rows, by the index's own search, which needs no second copy."""
        index, n = self._own_index(), len(self._fit_X)
        others, lengths = index.knn(None, k - 1)
        numbers: np.ndarray = np.empty((n, k), dtype)
        distances = np.empty((n, k))

        def fill(start: int, stop: int) -> None:
            part = slice(start, stop)
            numbers[part, 0], numbers[part, 1:] = np.arange(start, stop), others[part]
            distances[part, 0], distances[part, 1:] = 0, lengths[part]

        parallel_for(fill, range(n), 10 * k, self.n_threads)
        # A copy of an earlier row comes after it.
        if len(copies := np.flatnonzero((lengths[:, 0] == 0) & (others[:, 0] < np.arange(n)))):
            codes, firsts = number_rows(rows := index.space.values[copies])
            numbers[copies], distances[copies] = (a[codes] for a in index.knn(rows[firsts], k))
        return numbers, distances

    def _queries(self, X: Any) -> Input | None:
        if X is None:
            check_is_fitted(self)
            return None
        return self._input(X, reset=False)

    def _own_index(self) -> Any:
        kernels = self._kernels(self._fit_X.shape, self._fit_X)
        return self._search(kernels, self._fit_X).index(kernels)

    def _graph(self, starts: np.ndarray, numbers: np.ndarray, values: np.ndarray, mode: str) -> Any:
        """A CSR matrix of the kind that scikit-learn is set to return. `values` is overwritten."""
        if mode == "connectivity":
            values[:] = 1
        arrays = get_config().get("sparse_interface") == "sparray"
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
        shape = len(starts) - 1, self._fit_X.shape[0]
        return (sparse.csr_array if arrays else sparse.csr_matrix)((values, numbers, starts), shape)


class NearestNeighbors(KNeighborsEstimator):
    """Exact k-nearest and radius searches: a drop-in for scikit-learn's class.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours `kneighbors` finds by default.
    radius : float, default=1.0
        How far `radius_neighbors` reaches by default. It is one number for all queries.
    metric : str or callable, default="minkowski"
        "euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "chebyshev" and
        "haversine" run on the backend. Any other name of SciPy's, "nan_euclidean", or a function of
        two rows is measured pair by pair. With "precomputed", a row holds its distances to the
        fitted rows; in a sparse matrix, an absent entry is no neighbour.
    p : float, default=2
        The power of "minkowski". 1, 2 and infinity run on the backend.
    metric_params : dict, optional
        Options of the metric. Without them, "seuclidean" and "mahalanobis" take their variances
        from the fitted rows.
    algorithm, leaf_size, n_jobs
        Accepted and without effect: the search is chosen from the shape of the rows.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.
    verbose : int, default=0
        Show a progress bar during a search.

    Attributes
    ----------
    effective_metric_ : str
        The name of the metric that is used, or "callable".
    backend_ : str
        The backend that the fit ran on.
    effective_metric_params_ : dict
        The options that the metric is used with.
    n_samples_fit_ : int
        The number of fitted rows.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.

    Notes
    -----
    - A row is at exactly 0 from itself and from its copies. A distance of exactly `radius` is
      within it.
    - A row of zeros is an error under "cosine", and a constant row under "correlation". Under
      "haversine", rows and distances are radians, and rows that look like degrees get a warning.
    - In a sparse precomputed matrix a stored zero is a distance. A negative distance is an error
      unless it is rounding. A dense precomputed matrix is not copied, so do not change it while the
      model is in use.
    - Sparse rows are made dense if that gives at most 2**24 values, or if a tenth of their values
      are stored. Others are measured pair by pair, to about 12 digits, under "euclidean",
      "sqeuclidean", "cosine", "manhattan" or a function.
    - The first search builds the index, which adds one or two float64 copies of the rows and is
      never saved. Beyond a few columns, a Euclidean or cosine radius search packs the fitted rows
      anew, so give it many queries at a time.
    - For Dask queries, `kneighbors` gives two lazy arrays: compute them together. Each task builds
      its own index, so use large chunks. Graphs and radius searches are computed at once.
    - `fit` takes rows, not a tree or another estimator, and `metric` takes no `DistanceMetric`.

    Examples
    --------
    >>> from fastcluster_engine import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
    >>> distances, numbers = model.kneighbors([[4]])
    >>> distances.tolist(), numbers.tolist()
    ([[1.0, 3.0]], [[2, 1]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KNeighborsEstimator._parameter_constraints,
        "radius": [Interval(Real, 0, None, closed="both"), None],
    }

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend
        self.n_threads = n_threads
        self.verbose = verbose

    @dispatching
    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """The distances and the numbers of the fitted rows at most `radius` from each row.

        Each is an array of arrays, in order of number or with `sort_results` of distance. With no
        `X`, the fitted rows are asked, each without itself. Without `return_distance`, only the
        numbers are returned.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        starts, numbers, distances = self._within(X, radius, sort_results)
        lists = _ragged(numbers.astype(np.intp), starts)
        return (_ragged(distances, starts), lists) if return_distance else lists

    @dispatching
    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones, or with `mode="distance"` of distances."""
        _require_mode(mode)
        return self._graph(*self._within(X, radius, sort_results and mode == "distance"), mode)

    def _within(self, X: Any, radius: Any, sort: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        data, radius = self._queries(X), self.radius if radius is None else radius
        if not (isinstance(radius, Real) and float(radius) >= 0):
            raise ValueError(f"radius must be one number, and not negative: it is {radius!r}.")
        question = partial(within, radius=float(radius), sort=sort)
        with stages(self.verbose):
            announce("Neighbours within the radius")
            if data is None:
                counts, numbers, distances = question(self._own_index(), None)
            else:
                counts, numbers, distances = self._ask(self._fit_X, data, question)
        return np.append(0, counts.cumsum()), numbers, distances


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KNeighborsEstimator):
    """Rows as a sparse graph of their exact nearest neighbours: a drop-in for scikit-learn's class.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the entries are distances or ones.
    n_neighbors : int, default=5
        The neighbours of each row. A fitted row is its own neighbour, so under "distance" each row
        has one entry more.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, n_threads, verbose
        As for `NearestNeighbors`, whose attributes it also has.

    Examples
    --------
    >>> from fastcluster_engine import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KNeighborsEstimator._parameter_constraints,
        "n_neighbors": [POSITIVE_INTEGER],
        "mode": [_MODES],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend
        self.n_threads = n_threads
        self.verbose = verbose

    @dispatching
    def transform(self, X: Any) -> Any:
        """A CSR matrix with a column for each fitted row. Each row's entries are nearest first."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the graph of the same rows."""
        return self.fit(X).transform(X)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


@dispatching
@validating(
    n_neighbors=[POSITIVE_INTEGER], mode=[_MODES], include_self=["boolean", StrOptions({"auto"})]
)
def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    backend: str = "auto",
    n_threads: int | None = None,
) -> Any:
    """The graph of each row's exact nearest neighbours: a drop-in for scikit-learn's function.

    Parameters
    ----------
    X : rows, or a fitted `NearestNeighbors` with the same metric
        The rows to join.
    n_neighbors : int
        The neighbours of each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the entries are ones or distances.
    include_self : bool or "auto", default=False
        Whether a row counts among its own neighbours. "auto" is True under "connectivity".
    metric, p, metric_params, n_jobs, backend, n_threads
        As for `NearestNeighbors`.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        Each row's entries are nearest first.

    Examples
    --------
    >>> from fastcluster_engine import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [5]], 1).indices.tolist()
    [1, 0, 1]
    """
    options = {"metric": metric, "p": p, "metric_params": metric_params}
    if isinstance(X, KNeighborsEstimator):
        model = X
        for name, value in options.items():
            if value != (own := getattr(model, name)):
                raise ValueError(f"Got {value} for {name}, while the estimator has {own}.")
    else:
        model = NearestNeighbors(n_jobs=n_jobs, backend=backend, n_threads=n_threads, **options)
        model.fit(X)
    check_is_fitted(model)
    itself = mode == "connectivity" if include_self == "auto" else include_self
    if itself:  # The fitted rows have no column names to check.
        return model._knn_graph(as_input(model._fit_X, allow_sparse=True), n_neighbors, mode)
    return model.kneighbors_graph(None, n_neighbors, mode)


def _require_mode(mode: Any) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" '
            "instead"
        )


def _knn(index: Any, queries: Any, k: int, as_intp: bool) -> Arrays:
    found, distances = index.knn(queries, k)
    if not as_intp:
        return found, distances
    numbers = np.empty(found.shape, np.intp)
    parallel_for(
        lambda a, b: np.copyto(numbers[a:b], found[a:b]), range(len(found)), 4 * k, index.threads
    )
    return numbers, distances


def _ragged(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """An array of the runs of `values`."""
    runs = (values[start:stop] for start, stop in pairwise(starts.tolist()))
    return np.fromiter(runs, object, len(starts) - 1)
