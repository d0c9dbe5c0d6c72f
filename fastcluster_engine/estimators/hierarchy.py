"""What the two hierarchical estimators share: opening the rows, and labelling new ones."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClusterMixin

from fastcluster_engine.algorithms.distances import scipy_metrics
from fastcluster_engine.algorithms.distances.metric_space import (
    MAPPED_METRICS,
    as_metric_space,
)
from fastcluster_engine.algorithms.hierarchy import matrices
from fastcluster_engine.algorithms.neighbours.index import NeighbourIndex, index_rows
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.inputs import Input, as_input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Block, PerRow
from fastcluster_engine.estimators.base import BACKEND_CONSTRAINTS, Estimator
from fastcluster_engine.estimators.checks import require_finite
from fastcluster_engine.estimators.linkage import (
    NEEDED_BY,
    TreeInput,
    kernels_for,
    measured,
    pairs_job,
)
from fastcluster_engine.estimators.search import queries_of
from fastcluster_engine.estimators.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array

_PREDICT_VALUES = 2**22
"""Speed knob: the values, or distances, that `predict` holds at a time."""


class HierarchyEstimator(ClusterMixin, Estimator):
    """An estimator that cuts a tree, and keeps its rows so that it can label others."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [POSITIVE_INTEGER, None],
        "distance_threshold": [NON_NEGATIVE, None],
        "metric": [str, callable],
        **BACKEND_CONSTRAINTS,
    }

    n_clusters: int | None
    distance_threshold: float | None
    metric: Any
    labels_: PerRow
    training_rows_: np.ndarray

    @dispatching
    def predict(self, X: Any) -> PerRow:
        """The label of each row's nearest training row; among equals, of the first.

        Under `metric="precomputed"`, `X` holds each row's distances to the training rows.
        """
        data = self._input(X, reset=False)
        if _name_of(self.metric) != self.effective_metric_:  # A saved model keeps no callable.
            raise ValueError(
                f"This model was fitted with another metric ({self.effective_metric_}). Restore it "
                "with set_params(metric=...), or fit again."
            )
        job = pairs_job("single", self.metric, len(self.labels_), data.shape[1])
        blocks = self._blocks(data, job, unit=self.metric == "cosine")
        known, labels = self.training_rows_, np.asarray(on_host(self.labels_))
        require_finite(training_rows_=known, labels_=labels if labels.dtype.kind == "f" else 0)
        rows = 0 if self.metric == "precomputed" else len(labels)
        if known.shape != (rows, data.shape[1]) or not (rows or len(labels) == data.shape[1]):
            raise ValueError(
                f"The model's training_rows_, of shape {known.shape}, do not fit its "
                f"{len(labels)} labels_ and the {data.shape[1]} columns of X."
            )
        if self.metric in MAPPED_METRICS:
            space = as_metric_space(blocks.kernels, known, self.metric)
            index = index_rows(blocks.kernels, space, self.n_threads, asked=data.shape[0])
            nearest: Any = partial(_nearest_in_index, index=index)
            width = data.shape[1]
        else:
            nearest = partial(_nearest_by_matrix, known=known, metric=self._matrix_metric)
            width = len(self.labels_)
        return blocks.map(
            partial(_predict, nearest=nearest, labels=labels, metric=self.metric, width=width)
        )

    @property
    def _matrix_metric(self) -> Any:
        """`metric` as a name, or as a function that gives the matrix between two sets of rows."""
        return self.metric

    def _opened(self, X: Any) -> Input:
        """Check the parameters and the shape of `X`, and keep its rows."""
        self._validate_params()
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold has to be set, and the other "
                "needs to be None."
            )
        data = self._input(X, reset=True)
        block, n = data.whole(NEEDED_BY), data.shape[0]
        if n > 1 and (self.n_clusters or 1) > n:
            raise ValueError(
                f"Cannot extract more clusters than samples: {self.n_clusters} clusters were given "
                f"for a tree with {n} leaves."
            )
        kept = np.empty((0, n)) if self.metric == "precomputed" else on_host(block)
        self.training_rows_ = np.array(kept, order="C")
        self.effective_metric_ = _name_of(self.metric)
        return data

    def _measured(self, X: Any, method: str) -> tuple[Kernels, TreeInput]:
        """The `_opened` rows, made ready for `method`."""
        data, metric = self._opened(X), self.metric
        kernels, n = kernels_for(data, method, metric, self.backend, self.n_threads), data.shape[0]
        self.backend_ = kernels.name
        if callable(metric):
            matrices.require_matrix_memory(n, method, 2 * n * n)
            data, metric = as_input(metric(self.training_rows_.copy())), "precomputed"
            if data.shape != (n, n):
                raise ValueError(
                    f"Distance matrix should be square, of shape {(n, n)}, but the metric returned "
                    f"one of shape {data.shape}."
                )
        return kernels, measured(kernels, data, method, metric, self.n_threads)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


def _name_of(metric: Any) -> str:
    return "callable" if callable(metric) else metric


def _predict(block: Block, nearest: Any, labels: np.ndarray, metric: Any, width: int) -> Array:
    n, step = block.rows.shape[0], max(1, _PREDICT_VALUES // width)
    found = np.empty(n, labels.dtype)
    for start in range(0, n, step):
        rows = queries_of(block, start, min(n, start + step), metric)
        found[start : start + step] = labels[nearest(rows)]
    return block.kernels.to_device(found)


def _nearest_in_index(rows: np.ndarray, index: NeighbourIndex) -> np.ndarray:
    return index.reduced_knn(rows, 1)[0][:, 0]


def _nearest_by_matrix(rows: np.ndarray, known: np.ndarray, metric: Any) -> np.ndarray:
    if metric == "precomputed":
        return rows.argmin(axis=1)
    measure = metric if callable(metric) else scipy_metrics.fitted_metric(known, metric)
    distances = np.asarray(measure(rows, known))
    if np.isnan(distances).any():
        raise ValueError(f"The {_name_of(metric)} distance of a row of X is NaN.")
    return distances.argmin(axis=1)
