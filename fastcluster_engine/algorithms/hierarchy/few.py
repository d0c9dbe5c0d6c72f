"""The whole tree of a few rows in one call, where Python between the steps would cost the most."""

import math

import numpy as np

from fastcluster_engine.algorithms.distances.triangle import Triangle, spread
from fastcluster_engine.algorithms.hierarchy.clusters import CENTROID, MEDIAN, SINGLE
from fastcluster_engine.algorithms.hierarchy.matrix_search import UNIT, Matrix, look
from fastcluster_engine.algorithms.hierarchy.prim import grow
from fastcluster_engine.algorithms.hierarchy.sequential import follow_chain, merge_closest
from fastcluster_engine.algorithms.neighbours.union_find import Merges, number_merges
from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN, accumulate_metric
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.simd import item, load, put, splat, sqrt, store, where
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS

_MARGIN = 32
"""A square of n + this many floats holds the matrix and all the smaller arrays."""
_NO_LIMIT = 2**62


@kernel
def _measure(
    values: np.ndarray, metric: int, factor: float, columns: np.ndarray, out: np.ndarray
) -> None:
    """Fill a condensed matrix. Like each row of `columns`, it has FLOATS entries of padding."""
    (n, d), stride, origin = values.shape, columns.shape[1], 0
    for j in range(d):
        for i in range(stride):
            put(columns, j * stride + i, item(values, min(i, n - 1) * d + j))
    for i in range(n - 1):
        for first in range(i + 1, n, FLOATS):
            gap = splat(0.0, FLOATS)
            for j in range(d):
                others = load(columns, j * stride + first, FLOATS)
                gap = accumulate_metric(metric, gap, others - item(values, i * d + j))
            store(out, origin + first - 1, (sqrt(gap) if metric == EUCLIDEAN else gap) * factor)
        origin += n - i - 2


def measure_few(values: np.ndarray, metric: int, factor: float) -> Triangle:
    """The gap between every two float64 rows, times `factor`."""
    n, d = values.shape
    out = np.empty(n * (n - 1) // 2 + FLOATS)
    _measure(values, int(metric), factor, np.empty((d, n + FLOATS)), out)
    return Triangle(out[:-FLOATS], n, False)


@inlined
def _zeros(at: int, count: int) -> tuple[np.ndarray, int]:
    """`arena_array` for integers that start as zero."""
    zeros, end = arena_array(at, (count,), np.int64)
    for i in range(count):
        put(zeros, i, 0)
    return zeros, end


@inlined
def _merge(triangle: Triangle, method: int, merges: Merges, at: int) -> None:
    """Make every merge, with scratch from the address `at`. Geometric heights stay squared."""
    n, width = triangle.size, round_up(triangle.size, DOUBLES)  # The padding is infinitely far.
    keys, at = arena_array(at, (width,), np.float64)
    wholes, at = _zeros(at, 3 * n)
    state = keys, wholes[:n], wholes[n : 2 * n], wholes[2 * n :]
    if method == SINGLE:
        grow(triangle, state[:3], merges, 0, 0, n - 1)
        return
    sizes, at = arena_array(at, (width,), np.float64)
    starts, at = arena_array(at, (n,), np.int64)
    seen, at = _zeros(at, n)
    terms, at = arena_array(at, (n, 3), np.float64)
    matrix, at = arena_array(at, (n, width), np.float64)
    for i in range(width):
        keys[i], sizes[i] = np.inf, UNIT
    for i in range(n):
        store(matrix, (i + 1) * width - DOUBLES, splat(np.inf, DOUBLES))
    spread(triangle, method >= CENTROID, matrix, 0, n)
    for i in range(n):
        starts[i], matrix[i, i] = i * width, np.inf
    space = Matrix(method, sizes, matrix, starts, seen, merges.pairs, terms)
    if CENTROID <= method <= MEDIAN:
        look(space, state[1], keys, 0, n)
        merge_closest(space, state, merges, 0, _NO_LIMIT)
    else:
        follow_chain(space, state, merges, 0, _NO_LIMIT)


@inlined
def _sort(heights: np.ndarray, count: int, at: int, out: np.ndarray) -> None:
    """A stable argsort by counting, which has no branch to mispredict. `heights` is padded."""
    ranks, at = arena_array(at, (len(heights),), np.float64)
    ties, at = _zeros(at, count)
    for first in range(0, count, FLOATS):
        some, below = load(heights, first, FLOATS), splat(0.0, FLOATS)
        for i in range(count):
            below = where(some > item(heights, i), below + 1.0, below)
        store(ranks, first, below)
    for i in range(count):
        rank = int(item(ranks, i))
        put(out, rank + item(ties, rank), i)
        put(ties, rank, item(ties, rank) + 1)


@kernel
def _link(
    values: np.ndarray, n: int, square: bool, method: int, scratch: np.ndarray, out: np.ndarray
) -> None:
    heights, at = arena_array(address_of(scratch, 0), (n + FLOATS,), np.float64)
    pairs, at = arena_array(at, (n - 1, 2), np.int32)
    order, at = arena_array(at, (n - 1,), np.int64)
    merges = Merges(pairs, heights[: n - 1])
    _merge(Triangle(values, n, square), method, merges, at)
    for i in range(n - 1):
        put(order, i, i)
        put(heights, i, math.sqrt(item(heights, i)) if method >= CENTROID else item(heights, i))
    if not CENTROID <= method <= MEDIAN:
        _sort(heights, n - 1, at, order)
    number_merges(merges, order, arena_array(at, (3, n), np.uint32)[0], out)


def link_few(triangle: Triangle, method: int) -> np.ndarray:
    """SciPy's Z."""
    n = triangle.size
    out = np.empty((n - 1, 4))
    _link(*triangle, method, np.empty((n + _MARGIN) ** 2), out)
    return out
