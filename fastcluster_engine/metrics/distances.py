"""Each row's mean distance to the rest of its cluster, and its least mean distance to another."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances import scipy_metrics
from fastcluster_engine.algorithms.distances.metric_space import ANGULAR, METRICS, embed
from fastcluster_engine.algorithms.distances.precomputed import is_rounding
from fastcluster_engine.algorithms.distances.radii import centre_clusters
from fastcluster_engine.algorithms.distances.strips import add_lines, add_upper_strip, upper_strips
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.blocks.sparse import SparseBlocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.metrics.sparse_pairs import SparsePairs, fill_sparse_strip
from fastcluster_engine.warning import warn

_MOST_VALUES = 2**22
"""Distances, or values of sparse rows made dense, that are held at a time."""
_BY_PRODUCTS = ("euclidean", "l2", "sqeuclidean", "cosine")
"""The metrics that are measured on sparse rows as they are."""
_DENSE = 0.2
"""Sparse rows with a greater share of entries are quicker to measure as dense ones."""
_FILLED = 0.1
"""A row of precomputed distances with a smaller share above zero suggests that some are absent."""
_PARALLEL = 1e-28
"""A mean squared distance between unit vectors that rounding their lengths can explain."""

Means = tuple[np.ndarray, np.ndarray]
"""As `PairKernels.mean_distances` gives them, but only in proportion to the metric's."""


def mean_distances(
    blocks: Blocks,
    numbers: np.ndarray,
    codes: np.ndarray,
    metric: Any,
    options: dict[str, Any],
    threads: int | None,
) -> Means:
    """Among the rows with these numbers, whose `codes` use each of 0 to k - 1."""
    if metric == "precomputed":
        return _given(blocks, numbers, codes)
    kernels, rows = blocks.kernels, blocks.fetch(numbers)[0]
    native = isinstance(metric, str) and metric in METRICS and not options.keys() - {"n_jobs"}
    if native and _suits_dense(rows, metric):
        space = embed(kernels, dense(rows), metric, copy=False)
        if metric in ANGULAR:
            return _by_centres(kernels, space.values, codes)
        return kernels.mean_distances(space.values, codes, space.metric, blocks.dtype)
    order = np.argsort(codes, kind="stable")
    if native and metric in _BY_PRODUCTS:
        strips = _sparse_strips(kernels, rows, order, metric, threads)
    else:
        strips = _foreign_strips(rows[order], metric, options, threads)
    return _from_upper_strips(strips, codes, order)


def _suits_dense(rows: Any, metric: str) -> bool:
    if not sparse.issparse(rows) or rows.nnz > _DENSE * (size := np.prod(rows.shape)):
        return True
    return metric not in _BY_PRODUCTS and size <= _MOST_VALUES


def _by_centres(kernels: Kernels, values: np.ndarray, codes: np.ndarray) -> Means:
    """A mean squared distance is that from the centre plus the variance, so no pair is measured."""
    sizes = np.bincount(codes)
    centres, squares = centre_clusters(values, codes, sizes)
    variances = np.bincount(codes, squares) / sizes
    rows = replace(Points.of(values), groups=codes)
    clusters = replace(Points.of(centres), spreads=variances)
    other = kernels.neighbours(rows, clusters, Metric.SQUARED, 1)[1][:, 0]
    own = (squares + variances[codes]) * (sizes / np.maximum(sizes - 1, 1))[codes]
    return own * (own > _PARALLEL), other * (other > _PARALLEL)


def _given(matrix: Blocks, numbers: np.ndarray, codes: np.ndarray) -> Means:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Precomputed distances must be a square matrix, not {matrix.shape}.")
    greatest = float(survey(matrix).columns.largest.max())
    ends = matrix.take(np.array([0, matrix.shape[0] - 1]))[0]
    if greatest and np.count_nonzero(ends, axis=1).min() < _FILLED * matrix.shape[1]:
        warn(
            "A row of the precomputed distances is nearly all zeros. The silhouette needs every "
            "distance: not one triangle of them, nor a graph of neighbours."
        )
    sizes, columns = np.bincount(codes), numbers[np.argsort(codes, kind="stable")]
    own, other = np.empty(len(codes)), np.full(len(codes), np.inf)
    for start in range(0, len(numbers), step := 1 + _MOST_VALUES // (8 * matrix.shape[1])):
        span = slice(start, start + step)
        lines = matrix.take(numbers[span])[0]
        diagonal = np.arange(len(lines)), numbers[span]
        itself = lines[diagonal].max()
        if itself > 100 * np.finfo(matrix.dtype).eps and not is_rounding(
            itself, lines[0], greatest
        ):
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. Use "
                "np.fill_diagonal(X, 0)."
            )
        lines[diagonal], sums = np.minimum(lines[diagonal], 0), (own[span], other[span])
        if (low := add_lines(lines, codes[span], columns, sizes, sums)) < 0:
            if not is_rounding(low, lines[0], greatest):
                raise ValueError("Negative values in data passed as precomputed distances.")
            other[span] = np.inf
            add_lines(np.maximum(lines, 0, out=lines), codes[span], columns, sizes, sums)
    return own / np.maximum(sizes - 1, 1)[codes], other


def _from_upper_strips(strips: Iterator[np.ndarray], codes: np.ndarray, order: np.ndarray) -> Means:
    """The strips are those of the rows in this `order`, which sorts them by cluster."""
    sizes, ranked, n = np.bincount(codes), codes[order], len(codes)
    sums, means = (np.empty(n), np.full(n, np.inf), np.zeros(n)), np.empty((2, n))
    for strip in strips:
        add_upper_strip(np.ascontiguousarray(strip, np.float64), ranked, sizes, sums)
    means[:, order] = sums[:2]
    return means[0] / np.maximum(sizes - 1, 1)[codes], means[1]


def _sparse_strips(
    kernels: Kernels, rows: Any, order: np.ndarray, metric: str, threads: int | None
) -> Iterator[np.ndarray]:
    survey(blocks := SparseBlocks(rows, kernels, None, metric == "cosine"))
    pairs = SparsePairs.of(blocks.fetch(order)[0], METRICS[metric] == Metric.EUCLIDEAN)
    return upper_strips(partial(fill_sparse_strip, pairs), len(order), pairs.cost, threads)


def _foreign_strips(
    rows: Any, metric: Any, options: dict[str, Any], threads: int | None
) -> Iterator[np.ndarray]:
    from sklearn.metrics import pairwise_distances

    if not (sparse.issparse(rows) or options.keys() & {"V", "VI"}):
        options = options | scipy_metrics.fitted(rows, metric)
    measure = partial(pairwise_distances, metric=metric, **options)
    if scipy_metrics.suits_one_call(rows):
        return iter([measure(rows)])
    return scipy_metrics.strips(rows, measure, 1 if callable(metric) else threads)
