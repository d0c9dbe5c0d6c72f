"""What the k-means family shares: starting centres, and using fitted ones."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastcluster_engine.algorithms.kmeans import assignment, prediction, seeding
from fastcluster_engine.algorithms.kmeans.exemplars import exemplars
from fastcluster_engine.algorithms.survey import LARGEST
from fastcluster_engine.backends import dispatching, may_search_flat
from fastcluster_engine.blocks.arrays import as_block, common_type, numbers, result_type
from fastcluster_engine.blocks.embeddings import as_lists
from fastcluster_engine.blocks.inputs import Input, as_input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Block, Blocks, PerRow
from fastcluster_engine.blocks.sparse import as_csr
from fastcluster_engine.cached import cached_property
from fastcluster_engine.estimators.base import (
    BACKEND_CONSTRAINTS,
    PROGRESS_CONSTRAINTS,
    Estimator,
    all_or_nothing,
)
from fastcluster_engine.estimators.checks import (
    require_columns,
    require_count,
    require_result_memory,
    require_starts,
)
from fastcluster_engine.estimators.kept_centres import forget_centres, kept_centres
from fastcluster_engine.estimators.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, StrOptions
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.cpu.distance.flat import flat_knn, flat_matrix
from fastcluster_engine.kernels.protocol.distance import LASTING_ROWS, Centres
from fastcluster_engine.kernels.protocol.rows import UNIT_SLACK, Array, Columns, unit_rows
from fastcluster_engine.memory import require_centres, require_memory
from fastcluster_engine.warning import warn


@dataclass(frozen=True)
class KMeansState:
    """What a callback is given after each iteration."""

    restart: int
    """Counted from 0."""
    iteration: int
    """Counted from 1."""
    centers: np.ndarray
    """A copy of the current centres."""
    shift: float
    """The sum of the squared distances that the centres just moved."""
    _measure: Callable[[], float] = field(repr=False)

    @cached_property
    def inertia(self) -> float:
        """The inertia of `centers`. Reading it costs a pass over the rows."""
        return self._measure()


class CentroidEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """An estimator whose model is `cluster_centers_`.

    Under `metric="cosine"` rows and centres have length one, and a distance is 1 - cosine.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [POSITIVE_INTEGER],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), POSITIVE_INTEGER],
        "max_iter": [POSITIVE_INTEGER],
        "tol": [NON_NEGATIVE],
        "random_state": ["random_state", np.random.Generator],
        "metric": [StrOptions({"euclidean", "cosine"})],
        **BACKEND_CONSTRAINTS,
        **PROGRESS_CONSTRAINTS,
    }

    _centre_copies: ClassVar[int] = 3
    """Float64 arrays the size of the centres that a fit holds at once, at the least."""
    _labels_by_nearest: ClassVar[bool] = True
    """False if `_labeller` gives a row anything but its nearest centre."""

    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    callback: Callable[[KMeansState], Any] | None
    cluster_centers_: np.ndarray
    labels_: PerRow

    @all_or_nothing
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> PerRow:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> PerRow:
        """Fit, and return the distance of each row from every centre."""
        self.fit(X, sample_weight=sample_weight)
        return self._distances(X, sample_weight) if self._unit else self.transform(X)

    @dispatching
    def predict(self, X: Any) -> PerRow:
        """Each row's int32 label: its nearest centre, or for `BisectingKMeans` its leaf."""
        return self._predict(X)

    @dispatching
    def assign(self, X: Any, n_nearest: int | None = None) -> tuple[PerRow, PerRow]:
        """Each row's label, and its float64 distance from that centre, in one pass.

        With `n_nearest`, both have that many columns: the nearest centres in order, the lowest
        number first among equals. Under `trim`, a centre that is farther than `trim_radius_` has
        the label -1, and its distance is still given.
        """
        data, unit = self._input(X, reset=False), self._unit
        if n_nearest is not None:
            require_count("n_nearest", n_nearest, len(self.cluster_centers_), "centres")
        if few := self._flat(data, n_nearest):
            return few[0], prediction.as_distances(few[1], unit)
        if n_nearest is None:
            blocks, centres = self._open_fitted(data)
            measure = self._measurer(centres)
        else:
            blocks, centres = self._open_fitted(data, job=partial(cost.neighbours, screened=True))
            require_result_memory(X, blocks, n_nearest, item_bytes=12)
            step, limit = prediction.nearest_centres, self._limit
            measure = partial(step, centres=centres, count=n_nearest, limit=limit, unit=unit)
        return blocks.map(partial(prediction.assign, measure=measure, unit=unit))

    @dispatching
    def exemplars(self, X: Any, n: int = 1) -> np.ndarray:
        """For each cluster, the numbers of its `n` rows of `X` that are nearest the centre.

        They have the shape (n_clusters, n), nearest first. A cluster's rows are those that
        `predict` gives it, and where it has fewer than `n`, the numbers end in -1.
        """
        data, k = self._input(X, reset=False), len(self.cluster_centers_)
        require_count("n", n)
        require_memory(8 * k * n, f"A result of {k:,} x {n:,} row numbers", "Lower n.")
        blocks, centres = self._open_fitted(data)
        return exemplars(blocks, self._measurer(centres, exact=True), k, n)

    @dispatching
    def transform(self, X: Any) -> PerRow:
        """The distance of each row from every centre, of shape (n_samples, n_clusters)."""
        return self._distances(X)

    @dispatching
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` against the nearest centres, without rows that are trimmed."""
        data = self._input(X, reset=False)
        if few := self._flat(data, None):
            return -self._reported(prediction.total_cost(*few, data.weights(sample_weight)))
        blocks, centres = self._open_fitted(data, sample_weight)
        if self._limit == math.inf:
            return -self._reported(assignment.inertia(blocks, centres))
        step = partial(prediction.inertia, measure=self._measurer(centres))
        return -self._reported(blocks.fold(step, operator.add))

    def _predict(self, X: Any, sample_weight: Any = None) -> PerRow:
        """`predict`. The weights matter only under cosine, to allow a zero row of weight 0."""
        data = self._input(X, reset=False)
        if few := self._flat(data, None, measure=False):
            return few[0]
        blocks, centres = self._open_fitted(data, sample_weight)
        if self._limit == math.inf:
            return blocks.map(self._labeller(centres))
        return blocks.map(partial(prediction.labels, measure=self._measurer(centres)))

    def _distances(self, X: Any, sample_weight: Any = None) -> PerRow:
        """`transform`, with weights as in `_predict`."""
        data, unit = self._input(X, reset=False), self._unit
        if may_search_flat(self.backend, data.data):
            dtype = result_type(common_type(data.data))
            matrix = flat_matrix(data.data, self.cluster_centers_, unit, dtype, self.n_threads)
            if matrix is not None:
                return prediction.as_distances(matrix, unit) if unit else matrix
        blocks, centres = self._open_fitted(data, sample_weight, cost.transform)
        require_result_memory(X, blocks, len(centres.values))
        return blocks.map(
            partial(
                prediction.transform,
                centres=centres,
                arithmetic=blocks.arithmetic,
                dtype=blocks.dtype,
                unit=unit,
            )
        )

    def _flat(
        self, data: Input, count: int | None, measure: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The `count` nearest centres (or the label) and their squared distances, by flat search.

        None if the rows are too many for that, or are not on the CPU.
        """
        if not (may_search_flat(self.backend, data.data) and (count or self._labels_by_nearest)):
            return None
        limit, centres = self._limit, self.cluster_centers_
        measure |= limit < math.inf
        found = flat_knn(data.data, centres, self._unit, count, measure, self.n_threads)
        return found and prediction.within(limit, *found)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _unit(self) -> bool:
        return self.metric == "cosine"

    @property
    def _limit(self) -> float:
        """The squared distance beyond which a row belongs to no cluster."""
        return math.inf

    def _labeller(self, centres: Centres) -> Callable[[Block], Array]:
        """The step that gives each row its cluster."""
        return partial(assignment.nearest, centres=centres, unit=self._unit)

    def _measurer(self, centres: Centres, exact: bool = False) -> prediction.Measure:
        step, labeller = prediction.own_centre, self._labeller(centres)
        return partial(step, labeller=labeller, centres=centres, limit=self._limit, exact=exact)

    def _inertia_of(self, blocks: Blocks, centres: np.ndarray) -> float:
        """The inertia of float64 centres during a fit."""
        return self._reported(assignment.inertia(blocks, blocks.kernels.prepare_points(centres)))

    def _reported(self, inertia: float) -> float:
        """Between unit vectors, half the squared distance is one minus the cosine."""
        return inertia / 2 if self._unit else inertia

    def _open_fitted(
        self,
        data: Input,
        sample_weight: Any = None,
        job: Callable[[int], cost.Workload] = cost.nearest,
    ) -> tuple[Blocks, Centres]:
        work = job(len(self.cluster_centers_))
        blocks = self._blocks(data, work, sample_weight, self._unit)
        shown = self._shown_centres(data.shape[1])
        kept = kept_centres(self, shown, self._unit, self.n_threads, _fitted_values)
        # A card's memory is not held between calls, and Dask sends the centres to its workers.
        if blocks.kernels.xp is np and data.is_local and data.shape[0] < LASTING_ROWS:
            return blocks, kept.prepared((work, sparse.issparse(data.data), self.n_threads))
        return blocks, blocks.kernels.prepare_points(kept.values)

    def _fitted_centres(self, width: int) -> np.ndarray:
        """`cluster_centers_` as float64, checked, since users assign their own."""
        return _fitted_values(self._shown_centres(width), self._unit)

    def _shown_centres(self, width: int) -> np.ndarray:
        if type(shown := self.cluster_centers_) is not np.ndarray:
            require_columns(shown, self._fitted_columns, "cluster_centers_")
        if (shown := np.asarray(shown)).shape[1:] != (width,) or not len(shown):
            raise ValueError(
                f"cluster_centers_ has the shape {shown.shape}, but X has {width} columns."
            )
        return shown

    def _open_to_fit(self, X: Any, sample_weight: Any, work: int | None = None) -> Blocks:
        """`work` is the total of n_clusters, if the rows are opened for several fits."""
        self._validate_params()
        forget_centres(self)
        require_starts(self.n_init, self.callback)
        data = self._input(X, reset=True)
        require_rows(data.shape[0], self.n_clusters)
        require_centres(self.n_clusters, data.shape[1], self._centre_copies)
        return self._blocks(data, self._job(work or self.n_clusters), sample_weight, self._unit)

    def _job(self, k: int) -> cost.Workload:
        """What a fit of `k` centres costs."""
        raise NotImplementedError

    def _restarts(self, default: int) -> int:
        """How many starts `n_init` asks for, where "auto" means `default` for a random `init`."""
        given = not (isinstance(self.init, str) or callable(self.init))
        if isinstance(self.n_init, str):
            return 1 if given or self.init in ("k-means++", "hierarchical") else default
        if given and self.n_init != 1:
            warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
            )
        return 1 if given else self.n_init

    def _start(self, X: Any, blocks: Blocks, k: int, rng: np.random.Generator) -> np.ndarray:
        """The `k` float64 centres that `init` gives."""
        start = self.init
        if isinstance(start, str):
            seed = seeding.plusplus if start == "k-means++" else seeding.random_rows
            return seed(blocks, k, rng).centres
        if callable(start):
            random_state = check_random_state(int(rng.integers(2**32)))
            start = start(_as_array(X, blocks.dtype), k, random_state=random_state)
        require_columns(start, self._fitted_columns, "init")
        centres = checked_centres(start, self._unit)
        for size, wanted, what in zip(
            centres.shape, (k, blocks.shape[1]), ("clusters", "features of the data"), strict=True
        ):
            if size != wanted:
                raise ValueError(
                    f"The shape of the initial centers {centres.shape} does not match the number "
                    f"of {what} {wanted}."
                )
        return centres

    def _warn_if_unused(self, weights: np.ndarray) -> None:
        if (used := np.count_nonzero(weights)) < self.n_clusters:
            warn(
                f"Number of distinct clusters ({used}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )

    def _as_sklearn(self, kind: type) -> Any:
        if self._unit:
            raise ValueError(f"scikit-learn's {kind.__name__} has no metric='cosine'.")
        model = super()._as_sklearn(kind)
        model._n_features_out, model._n_threads = self._n_features_out, self.n_threads or 1
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def require_rows(n_samples: int, n_clusters: int) -> None:
    """Refuse fewer rows than clusters."""
    if n_samples < n_clusters:
        raise ValueError(f"n_samples={n_samples} should be >= n_clusters={n_clusters}.")


def checked_centres(given: Any, unit: bool) -> np.ndarray:
    """A user's centres as a finite float64 matrix, of length one if `unit`."""
    if as_lists(given) is not None:
        given = as_block(given)
    elif not sparse.issparse(given):
        given = numbers(on_host(given), "The array of centres")
    elif given.ndim == 2:
        require_centres(given.shape[0], given.shape[1], 2)
        given = as_csr(given).toarray()
    if given.ndim != 2 or given.size == 0:
        shape = given.shape
        raise ValueError(f"Centres must have the shape (n_clusters, n_features), not {shape}.")
    centres = np.array(given, np.float64, order="C")
    centres = unit_rows(centres) if unit else centres
    if not np.abs(centres).max() <= LARGEST:
        row = np.argmin((np.abs(centres) <= LARGEST).all(axis=1))
        zero = ", or is all zeros and so has no direction" if unit else ""
        raise ValueError(f"Centre {row} contains NaN, infinity or a value above {LARGEST}{zero}.")
    return centres


def require_bounded(centres: np.ndarray, name: str) -> None:
    """Refuse fitted float64 centres that no fit could give. Kernels may hang on them."""
    if not -LARGEST <= centres.min() <= centres.max() <= LARGEST:
        row = np.argmin((np.abs(centres) <= LARGEST).all(axis=1))
        raise ValueError(
            f"Row {row} of the model's {name} contains NaN, infinity or a value above {LARGEST}."
        )


def _fitted_values(shown: np.ndarray, unit: bool) -> np.ndarray:
    """The float64 centres that `cluster_centers_` stands for."""
    require_bounded(values := shown.astype(np.float64, copy=False), "cluster_centers_")
    if unit and abs(np.einsum("ij,ij->i", values, values) - 1).max() > UNIT_SLACK:
        return checked_centres(values, unit=True)
    return values


def _as_array(X: Any, dtype: np.dtype) -> Any:
    """Lists and tables as the arrays that scikit-learn would give to a callable `init`."""
    data = as_input(X, allow_sparse=True).data
    if isinstance(data, np.ndarray | Columns):
        is_array = isinstance(X, np.ndarray)
        return np.asarray(data, dtype) if is_array else np.array(data, dtype, order="C")
    return X.tocsr() if sparse.issparse(X) else X
