"""Each row's mean distance to the rest of its cluster, and its least mean distance to another."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances import scipy_metrics
from fastcluster_engine.algorithms.distances.metric_space import ANGULAR, METRICS, as_metric_space
from fastcluster_engine.algorithms.distances.precomputed import is_rounding
from fastcluster_engine.algorithms.distances.strips import add_lines, add_upper_strip, upper_strips
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.blocks.sparse import SparseBlocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.metrics.sparse_pairs import SparsePairs, fill_sparse_strip
from fastcluster_engine.warning import warn

_MAX_VALUES = 2**22
"""The distances, or values of sparse rows made dense, that are held at a time."""
_BY_PRODUCTS = ("euclidean", "l2", "sqeuclidean", "cosine")
"""The metrics that are measured on sparse rows as they are."""
_SPARSE_MAX_DENSITY = 0.2
"""Sparse rows with a greater share of entries are quicker to measure as dense ones."""
_MIN_NONZERO_SHARE = 0.1
"""A row of precomputed distances with a smaller share above zero suggests that some are absent."""
_UNIT_ROUNDING = 1e-28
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
        space = as_metric_space(kernels, dense(rows), metric, copy=False)
        if metric in ANGULAR:
            return _by_centres(kernels, space.values, codes)
        return kernels.mean_distances(space.values, codes, space.metric, blocks.arithmetic)
    order = np.argsort(codes, kind="stable")
    if native and metric in _BY_PRODUCTS:
        strips = _sparse_strips(kernels, rows, order, metric, threads)
    else:
        strips = _scikit_learn_strips(rows[order], metric, options, threads)
    return _from_upper_strips(strips, codes, order)


def _suits_dense(rows: Any, metric: str) -> bool:
    if not sparse.issparse(rows) or rows.nnz > _SPARSE_MAX_DENSITY * (size := np.prod(rows.shape)):
        return True
    return metric not in _BY_PRODUCTS and size <= _MAX_VALUES


def _by_centres(kernels: Kernels, values: np.ndarray, codes: np.ndarray) -> Means:
    """A mean squared distance is that from the centre plus the variance, so no pair is measured."""
    sizes = np.bincount(codes)
    members = np.empty(len(sizes), np.intp)
    members[codes] = np.arange(len(codes))
    anchors, squares = values[members], np.empty(len(values))
    _centre(values, codes, sizes, anchors, shifts := np.zeros_like(anchors), squares)
    variances = np.bincount(codes, squares) / sizes
    rows = replace(Points.of(values), labels=codes)
    clusters = replace(Points.of(anchors + shifts), variances=variances)
    other = kernels.neighbours(rows, clusters, Metric.SQUARED, 1)[1][:, 0]
    own = (squares + variances[codes]) * (sizes / np.maximum(sizes - 1, 1))[codes]
    return own * (own > _UNIT_ROUNDING), other * (other > _UNIT_ROUNDING)


@kernel
def _centre(
    values: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    anchors: np.ndarray,
    shifts: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Add each cluster's mean less its anchor to `shifts`, and set the rows' squared distances.

    An anchor is one of the members, so that equal rows are exactly on their mean.
    """
    for i in range(len(values)):
        row, anchor, shift = values[i], anchors[labels[i]], shifts[labels[i]]
        share = 1 / sizes[labels[i]]
        for j in range(len(row)):
            shift[j] += (row[j] - anchor[j]) * share
    for i in range(len(values)):
        row, anchor, shift, square = values[i], anchors[labels[i]], shifts[labels[i]], 0.0
        for j in range(len(row)):
            square += (row[j] - anchor[j] - shift[j]) ** 2
        squares[i] = square


def _given(matrix: Blocks, numbers: np.ndarray, codes: np.ndarray) -> Means:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Precomputed distances must be a square matrix, not {matrix.shape}.")
    greatest = float(survey(matrix).columns.largest.max())
    ends = matrix.take(np.array([0, matrix.shape[0] - 1]))[0]
    if greatest and np.count_nonzero(ends, axis=1).min() < _MIN_NONZERO_SHARE * matrix.shape[1]:
        warn(
            "A row of the precomputed distances is nearly all zeros. The silhouette needs every "
            "distance: not one triangle of them, nor a graph of neighbours."
        )
    sizes, columns = np.bincount(codes), numbers[np.argsort(codes, kind="stable")]
    own, other = np.empty(len(codes)), np.full(len(codes), np.inf)
    for start in range(0, len(numbers), step := 1 + _MAX_VALUES // (8 * matrix.shape[1])):
        span = slice(start, start + step)
        lines = matrix.take(numbers[span])[0]
        diagonal = np.arange(len(lines)), numbers[span]
        itself = lines[diagonal].max()
        tiny = itself <= 100 * np.finfo(matrix.dtype).eps
        if not (tiny or is_rounding(itself, lines[0], greatest)):
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. Use "
                "np.fill_diagonal(X, 0)."
            )
        lines[diagonal] = np.minimum(lines[diagonal], 0)
        add = partial(add_lines, lines, codes[span], columns, sizes, own[span], other[span])
        if (low := add()) < 0:
            if not is_rounding(low, lines[0], greatest):
                raise ValueError("Negative values in data passed as precomputed distances.")
            other[span] = np.inf
            np.maximum(lines, 0, out=lines)
            add()
    return own / np.maximum(sizes - 1, 1)[codes], other


def _from_upper_strips(strips: Iterator[np.ndarray], codes: np.ndarray, order: np.ndarray) -> Means:
    """The strips are those of the rows in this `order`, which sorts them by cluster."""
    sizes, ranked, n = np.bincount(codes), codes[order], len(codes)
    own, other, carried = np.empty(n), np.full(n, np.inf), np.zeros(n)
    for strip in strips:
        add_upper_strip(np.ascontiguousarray(strip, np.float64), ranked, sizes, own, other, carried)
    places = np.argsort(order)
    return own[places] / np.maximum(sizes - 1, 1)[codes], other[places]


def _sparse_strips(
    kernels: Kernels, rows: Any, order: np.ndarray, metric: str, threads: int | None
) -> Iterator[np.ndarray]:
    survey(blocks := SparseBlocks(rows, kernels, None, metric == "cosine"))
    pairs = SparsePairs.of(blocks.fetch(order)[0], METRICS[metric] == Metric.EUCLIDEAN)
    return upper_strips(partial(fill_sparse_strip, pairs), len(order), pairs.cost, threads)


def _scikit_learn_strips(
    rows: Any, metric: Any, options: dict[str, Any], threads: int | None
) -> Iterator[np.ndarray]:
    from sklearn.metrics import pairwise_distances

    if not (sparse.issparse(rows) or options.keys() & {"V", "VI"}):
        options = options | scipy_metrics.fitted(rows, metric)
    measure = partial(pairwise_distances, metric=metric, **options)
    return scipy_metrics.strips(rows, measure, 1 if callable(metric) else threads)
