"""The way from a connectivity matrix, and any input and metric, to a tree."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastcluster_engine.algorithms.distances import scipy_metrics
from fastcluster_engine.algorithms.distances.metric_space import (
    MAPPED_METRICS,
    MetricSpace,
    checked_rows,
)
from fastcluster_engine.algorithms.distances.triangle import Triangle, origin_of
from fastcluster_engine.algorithms.hierarchy.connectivity import Distances
from fastcluster_engine.blocks.inputs import Input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.sparse_formats import require_compressed, require_convertible
from fastcluster_engine.estimators.linkage import (
    NEEDED_BY,
    measured,
    require_leaves,
    require_metric,
)
from fastcluster_engine.kernels.protocol import Kernels


def graph_of(connectivity: Any, shape: tuple[int, int]) -> sparse.csr_array:
    """Where a dense or sparse matrix is not zero, as a boolean array, for rows of this `shape`."""
    matrix = on_host(connectivity)
    if (given := np.shape(matrix)) != (shape[0], shape[0]):
        raise ValueError(f"Wrong shape for connectivity matrix: {given} when X is {shape}")
    if sparse.issparse(matrix):
        require_convertible(matrix)
        require_compressed(matrix := sparse.csr_array(matrix), *given)
    matrix = check_array(matrix, accept_sparse=True, input_name="connectivity")
    graph = sparse.csr_array(matrix.astype(bool))
    graph.eliminate_zeros()
    return graph


def distances_of(kernels: Kernels, data: Input, method: str, metric: Any) -> Distances:
    """What measures any pair of the rows, with no new matrix. A callable takes two rows."""
    require_leaves(data)
    require_metric(method, metric)
    if metric == "precomputed" or metric in MAPPED_METRICS:
        given = measured(kernels, data, "single", metric, None)
        return given if isinstance(given, MetricSpace) else partial(_look_up, given)
    rows = checked_rows(kernels, data.whole(NEEDED_BY))
    measure = scipy_metrics.fitted_metric(rows, metric)
    return lambda some, others: measure(rows[some], rows[others])


def _look_up(triangle: Triangle, some: np.ndarray, others: np.ndarray) -> np.ndarray:
    column = some[:, None].astype(np.intp)
    low, high = np.minimum(column, others), np.maximum(column, others)
    return triangle.values[origin_of(triangle, low) + high]
