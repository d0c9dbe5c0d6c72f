"""The whole tree of a few rows in one call, where Python between the steps would cost the most."""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.gaps import EUCLIDEAN, widen
from fastcluster_engine.kernels.cpu.loads import address_of
from fastcluster_engine.kernels.cpu.scratch import carve, round_up
from fastcluster_engine.kernels.cpu.simd import item, load, put, splat, sqrt, store, where
from fastcluster_engine.kernels.cpu.target import DOUBLES, FLOATS
from fastcluster_engine.kernels.host.trees.clusters import CENTROID, MEDIAN, SINGLE
from fastcluster_engine.kernels.host.trees.forest import Merges, number_merges
from fastcluster_engine.kernels.host.trees.matrix import Matrix, look
from fastcluster_engine.kernels.host.trees.prim import grow
from fastcluster_engine.kernels.host.trees.sequential import follow_chain, merge_closest
from fastcluster_engine.kernels.host.trees.triangle import Triangle, spread
from fastcluster_engine.kernels.jit import inlined, kernel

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
                gap = widen(metric, gap, others - item(values, i * d + j))
            store(out, origin + first - 1, (sqrt(gap) if metric == EUCLIDEAN else gap) * factor)
        origin += n - i - 2


def measure_few(values: np.ndarray, metric: int, factor: float) -> Triangle:
    """The gap between every two float64 rows, times `factor`."""
    n, d = values.shape
    out = np.empty(n * (n - 1) // 2 + FLOATS)
    _measure(values, int(metric), factor, np.empty((d, n + FLOATS)), out)
    return Triangle(out[:-FLOATS], n, False)


@inlined
def _sort(
    heights: np.ndarray, count: int, scratch: tuple[np.ndarray, ...], out: np.ndarray
) -> None:
    """A stable argsort by counting, which has no branch to mispredict. The arrays are padded."""
    ranks, ties = scratch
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
    triangle, padded = Triangle(values, n, square), round_up(n, FLOATS)
    reals, end = carve(address_of(scratch, 0), (4, padded), np.float64)
    wholes, end = carve(end, (7, padded), np.int64)
    pairs, end = carve(end, (n, 2), np.int32)
    terms, end = carve(end, (n, 3), np.float64)
    sets, end = carve(end, (3, n), np.uint32)
    matrix, end = carve(end, (n, round_up(n, DOUBLES)), np.float64)
    for i in range(wholes.size):
        put(wholes, i, 0)
    heights, sizes, order = reals[0], reals[1, :n], wholes[0, : n - 1]
    merges, state = Merges(pairs, heights[: n - 1]), (reals[2, :n], wholes[1], wholes[2], wholes[3])
    space = Matrix(method, sizes, matrix, wholes[4], wholes[5], pairs, terms)
    in_order, squared = CENTROID <= method <= MEDIAN, method >= CENTROID
    if method == SINGLE:
        grow(triangle, state[:3], merges, 0, 0, n - 1)
    else:
        spread(triangle, squared, matrix, 0, n)
        for i in range(n):
            sizes[i], space.starts[i], matrix[i, i] = 1.0, i * matrix.shape[1], np.inf
        if in_order:
            look(space, state[1], state[0], 0, n)
            merge_closest(space, state, merges, 0, _NO_LIMIT)
        else:
            follow_chain(space, state, merges, 0, _NO_LIMIT)
    for i in range(n - 1):
        put(order, i, i)
        put(heights, i, math.sqrt(item(heights, i)) if squared else item(heights, i))
    if not in_order:
        _sort(heights, n - 1, (reals[3], wholes[6]), order)
    number_merges(merges, order, sets, out)


def link_few(triangle: Triangle, method: int) -> np.ndarray:
    """SciPy's Z."""
    n = triangle.size
    out = np.empty((n - 1, 4))
    _link(*triangle, method, np.empty((n + _MARGIN) ** 2), out)
    return out
