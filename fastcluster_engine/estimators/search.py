"""What the estimators that look for neighbours share: metrics, and queries on any input."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances import scipy_metrics
from fastcluster_engine.algorithms.distances.metric_space import (
    MAPPED_METRICS,
    MetricSpace,
    as_metric_space,
    checked_rows,
    on_sphere,
    standardised,
)
from fastcluster_engine.algorithms.distances.reductions import extremes
from fastcluster_engine.algorithms.neighbours.given import GivenIndex, SparseSquares
from fastcluster_engine.algorithms.neighbours.index import index_rows
from fastcluster_engine.algorithms.survey import LARGEST, raise_bad_value, survey
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.inputs import Input, is_sparse
from fastcluster_engine.blocks.outputs import is_lazy
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow
from fastcluster_engine.blocks.sparse import SparseBlocks
from fastcluster_engine.estimators.base import BACKEND_CONSTRAINTS, Estimator
from fastcluster_engine.estimators.linkage import pairs_job
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions
from fastcluster_engine.gpu.cost import Workload
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.warning import warn

_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_ALIASES = {"p": "minkowski", "infinity": "chebyshev"}
_BOOLEAN = "dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"
_FROM_SQUARES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **dict.fromkeys(("euclidean", "l2"), np.sqrt),
    "sqeuclidean": np.asarray,
    "cosine": partial(np.multiply, 0.5),
}
_MANHATTAN = "manhattan", "cityblock", "l1"
_DEGREES_CHECK_ROWS = 1000
"""The rows that are looked at to tell degrees from radians."""
_RUN_VALUES = 2**24
"""Speed knob: the values of queries that are held as float64 at a time."""
_SORT_CYCLES = 500
"""Speed knob: roughly what sorting one neighbour into place costs."""
_DENSE_VALUES, _DENSE_SHARE = 2**24, 0.1
"""Sparse rows are made dense if that gives at most 2**24 values, or a tenth of them are stored."""

Arrays: TypeAlias = tuple[np.ndarray, ...]
Question: TypeAlias = Callable[[Any, Any], Arrays]
"""Asks an index about some queries. Each array of the answer continues that of earlier queries."""


@dataclass
class Search:
    """Known rows under a metric. It travels to Dask workers, which build their own index."""

    known: MetricSpace | GivenIndex
    metric: Any
    threads: int | None
    allows_nonfinite: bool
    """Whether a query may have NaN or infinity. The question must then look for them."""
    packed: tuple[str, Any] | None = None
    """The last backend that was used, and its index."""

    def index(self, kernels: Kernels) -> Any:
        """What answers `knn` and `radius`."""
        if isinstance(self.known, GivenIndex):
            return self.known
        if (packed := self.packed) is None or packed[0] != kernels.name:
            packed = self.packed = kernels.name, index_rows(kernels, self.known, self.threads)
        return packed[1]

    def answers(self, question: Question, block: Block) -> list[Arrays]:
        """The answer for each run of the block's rows."""
        (n, d), index = block.rows.shape, self.index(block.kernels)
        step = max(1, _RUN_VALUES // d)
        spans = ((start, min(n, start + step)) for start in range(0, n, step))
        return [
            question(index, queries_of(block, *span, self.metric, self.allows_nonfinite))
            for span in spans
        ]

    def per_row(self, question: Question, block: Block) -> Arrays:
        """A step of `Blocks.map`."""
        return tuple(map(block.kernels.to_device, joined(self.answers(question, block))))


def queries_of(
    block: Block, start: int, stop: int, metric: Any, allows_nonfinite: bool = False
) -> np.ndarray:
    """Some of a block's rows as float64, checked, and mapped as known rows are under the metric."""
    rows = np.ascontiguousarray(block.kernels.take(block.rows, np.arange(start, stop)))
    checked = np.where(np.isnan(rows), 0, rows) if metric == "nan_euclidean" else rows
    low, high = extremes(checked)
    if allows_nonfinite and np.isnan(low):
        low, high = extremes(np.where(finite := np.isfinite(rows), rows, 0))
        rows = rows if metric == "precomputed" else np.where(finite, rows, np.nan)
    if not -LARGEST <= low <= high <= LARGEST:
        raise_bad_value(block, metric == "cosine")
    if metric == "correlation":
        return standardised(rows, block.first + start)
    return on_sphere(rows) if metric == "haversine" else rows


_SEARCHES: "WeakKeyDictionary[Any, tuple[Any, Search]]" = WeakKeyDictionary()
"""Each model's known rows and their search: outside the model, so never pickled or saved."""


class SearchEstimator(Estimator):
    """An estimator with the metrics of scikit-learn's neighbour searches."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "metric": [str, callable],
        "metric_params": [dict, None],
        "p": [Interval(Real, 0, None, closed="right"), None],
        "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
        "leaf_size": [POSITIVE_INTEGER],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        **BACKEND_CONSTRAINTS,
    }
    _allows_nonfinite = False

    metric: Any
    metric_params: dict[str, Any] | None
    p: float | None
    verbose: int
    effective_metric_: str
    effective_metric_params_: dict[str, Any]

    def _input(self, X: Any, *, reset: bool) -> Input:
        if self.metric == "precomputed" and is_sparse(X):
            if not sparse.issparse(X):
                raise TypeError("A sparse graph of distances cannot be lazy. Pass X.compute().")
            if X.format not in ("csr", "csc", "coo", "lil"):
                raise TypeError(
                    f"Sparse matrix in {X.format!r} format is not supported due to its handling of "
                    "explicit zeros: a stored zero is a distance, and an absent entry is none."
                )
        return super()._input(X, reset=reset)

    def _input_to_fit(self, X: Any) -> Input:
        """Check the parameters and the shape of `X`, and settle the metric."""
        self._validate_params()
        _SEARCHES.pop(self, None)
        data, options = self._input(X, reset=True), self._metric_options()
        name = "callable" if callable(self.metric) else _ALIASES.get(self.metric, self.metric)
        if name == "minkowski":
            if "p" in options and self.p not in (None, options["p"]):
                warn(
                    "Parameter p is found in metric_params. The corresponding parameter from "
                    "__init__ is ignored.",
                    SyntaxWarning,
                )
            if not options.setdefault("p", self.p or 2) > 0:
                raise ValueError(f"p must be greater than 0, not {options['p']}.")
            if options.setdefault("w", None) is None and options["p"] in _POWERS:
                name, options = _POWERS[options["p"]], {}
        if options and name in (*MAPPED_METRICS, "precomputed"):
            raise ValueError(f"metric={name!r} takes no metric_params, but has {list(options)}.")
        if name == "precomputed" and data.shape[0] != data.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, not of shape {data.shape}.")
        if data.shape[0] >= 2**31:
            raise ValueError(
                f"X has {data.shape[0]:,} rows, and at most {2**31 - 1:,} can be fitted."
            )
        if name == "haversine" and not is_lazy(X):
            seen = data.sample(np.arange(min(data.shape[0], _DEGREES_CHECK_ROWS)))
            if 2 * np.pi < np.abs(seen).max() <= 360:
                warn("metric='haversine' takes radians, but X looks like degrees: use np.radians.")
        self.effective_metric_, self.effective_metric_params_ = name, options
        return data

    def _metric_options(self) -> dict[str, Any]:
        """`metric_params`, as SciPy takes them."""
        options = dict(self.metric_params or {})
        if self.metric == "mahalanobis" and "V" in options:
            options.setdefault("VI", np.linalg.inv(options.pop("V")))
        return options

    def _job(self, shape: tuple[int, int]) -> Workload:
        """What searching known rows of this shape costs a backend."""
        return pairs_job("single", self.effective_metric_, *shape)

    def _kernels(self, shape: tuple[int, int], data: Any) -> Kernels:
        return choose_kernels(self.backend, self.n_threads, data, self._job(shape))

    def _known(self, kernels: Kernels, rows: Any, copy: bool = True) -> MetricSpace | GivenIndex:
        """Rows in memory, checked and ready to be searched. Without `copy` they may be shared."""
        name, options = self.effective_metric_, self.effective_metric_params_
        if name == "precomputed":
            return GivenIndex(
                rows if sparse.issparse(rows) else np.asarray(rows), None, self.n_threads
            )
        if name == "callable" and not callable(self.metric):
            raise ValueError(
                "This model was fitted with a callable metric, which is never saved. Restore it "
                "with set_params(metric=...)."
            )
        if sparse.issparse(rows) and not _suits_dense(rows, name):
            return self._known_sparse(rows)
        if name in MAPPED_METRICS:
            copy = copy or name in ("cosine", "correlation")
            return as_metric_space(kernels, dense(rows), name, copy)
        if name == "nan_euclidean":
            rows = np.asarray(rows, np.float64)
            return GivenIndex(rows, partial(_by_sklearn, known=rows, metric=name), 1)
        rows = checked_rows(kernels, dense(rows), copy=copy)
        if not options.keys() & {"V", "VI"}:
            options = self.effective_metric_params_ = options | scipy_metrics.fitted(rows, name)
        metric = self.metric if name == "callable" else name
        rows = rows != 0 if name in _BOOLEAN else rows
        measure = partial(_by_scipy, known=rows, metric=metric, options=options)
        if name != "callable":  # A wrong name or option is refused by the fit.
            measure(rows[:0])
        return GivenIndex(rows, measure, 1 if name == "callable" else self.n_threads)

    def _known_sparse(self, rows: Any) -> GivenIndex:
        name, rows = self.effective_metric_, self._checked_sparse(rows)
        if name in _FROM_SQUARES:
            measure = partial(_as_sparse, SparseSquares(rows, _FROM_SQUARES[name]))
            return GivenIndex(rows, measure, self.n_threads)
        if name not in (*_MANHATTAN, "callable"):
            raise ValueError(
                f"Metric {name!r} not valid for sparse input of shape {rows.shape}. Use "
                "'euclidean', 'cosine' or 'manhattan', or pass X.toarray()."
            )
        metric, options = self.metric if name == "callable" else name, self.effective_metric_params_
        measure = partial(_as_sparse, partial(_by_sklearn, known=rows, metric=metric, **options))
        return GivenIndex(rows, measure, 1)

    def _checked_sparse(self, rows: Any) -> Any:
        """CSR rows as float64, and of length one under "cosine"."""
        kernels = choose_kernels("cpu", self.n_threads)
        survey(blocks := SparseBlocks(rows, kernels, None, self.effective_metric_ == "cosine"))
        return blocks.fetch(np.arange(rows.shape[0]))[0]

    def _search(self, kernels: Kernels, rows: Any, copy: bool = True) -> Search:
        """The search among these fitted rows, which is kept from call to call."""
        held, search = _SEARCHES.get(self, (None, None))
        metric = self.metric if self.effective_metric_ == "callable" else self.effective_metric_
        if (
            held is not rows
            or not search
            or (search.metric, search.threads) != (metric, self.n_threads)
        ):
            search = Search(
                self._known(kernels, rows, copy), metric, self.n_threads, self._allows_nonfinite
            )
            _SEARCHES[self] = rows, search
        return search

    def _ask(
        self, rows: Any, data: Input, question: Question, per_row: bool = False
    ) -> tuple[PerRow, ...]:
        """Run `question` on the rows of `data` as queries, against an index of the fitted `rows`.

        The answer is on the host. If it has an entry `per_row`, it goes where the input lives.
        """
        name = self.effective_metric_
        if sparse.issparse(data.data):  # It is made dense only if the known rows were.
            search = self._search(self._kernels(rows.shape, data.data), rows)
            if name == "precomputed":
                return question(search.known, data.data)
            if sparse.issparse(getattr(search.known, "rows", None)):
                return question(search.known, self._checked_sparse(data.data))
        blocks: Blocks = self._blocks(data, self._job(rows.shape), unit=name == "cosine")
        search = self._search(blocks.kernels, rows)
        if name == "precomputed":
            question = partial(_in_type, question, blocks.dtype)
        if per_row:
            return blocks.map(partial(search.per_row, question))
        return joined(blocks.fold(partial(search.answers, question), operator.add))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric != "nan_euclidean"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def joined(answers: Sequence[Arrays]) -> Arrays:
    """The answers for consecutive runs of queries, as one."""
    return (
        answers[0] if len(answers) == 1 else tuple(map(np.concatenate, zip(*answers, strict=True)))
    )


def within(index: Any, queries: Any, radius: float, sort: bool) -> Arrays:
    """The count of each query's neighbours, and all of their numbers and distances."""
    starts, numbers, distances = index.radius(queries, radius)
    counts = np.diff(starts)
    if not sort:
        return counts, numbers, distances

    def by_distance(start: int, stop: int) -> None:
        part = slice(starts[start], starts[stop])
        order = np.lexsort((distances[part], np.arange(start, stop).repeat(counts[start:stop])))
        numbers[part], distances[part] = numbers[part][order], distances[part][order]

    cost = _SORT_CYCLES * (1 + len(numbers) / len(counts))
    parallel_for(by_distance, range(len(counts)), cost, index.threads)
    return counts, numbers, distances


def _suits_dense(rows: Any, metric: str) -> bool:
    """A callable is always given the kind of rows that the user gave."""
    size = rows.shape[0] * rows.shape[1]
    return metric != "callable" and size <= max(_DENSE_VALUES, rows.nnz / _DENSE_SHARE)


def _by_scipy(rows: np.ndarray, known: np.ndarray, metric: Any, options: dict[str, Any]) -> Any:
    from scipy.spatial.distance import cdist

    return cdist(rows.astype(known.dtype, copy=False), known, metric, **options)


def _by_sklearn(rows: Any, known: Any, metric: Any, **options: Any) -> np.ndarray:
    from sklearn.metrics import pairwise_distances

    finite = "allow-nan" if metric == "nan_euclidean" else True
    return pairwise_distances(rows, known, metric, ensure_all_finite=finite, **options)


def _as_sparse(measure: Callable[[Any], np.ndarray], rows: Any) -> np.ndarray:
    return measure(sparse.csr_array(rows))


def _in_type(question: Question, dtype: np.dtype, index: Any, queries: np.ndarray) -> Arrays:
    return question(index, queries.astype(dtype, copy=False))
