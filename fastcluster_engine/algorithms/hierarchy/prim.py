"""Single linkage on given distances, by Prim's algorithm, which reads each once and copies none."""

import numpy as np

from fastcluster_engine.algorithms.distances.argmin import least
from fastcluster_engine.algorithms.distances.triangle import Triangle, origin_of
from fastcluster_engine.algorithms.neighbours.union_find import Merges, record
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_SPELL = 2**24
"""Distances read between chances for Ctrl-C."""


@kernel
def grow(
    triangle: Triangle,
    state: tuple[np.ndarray, ...],
    merges: Merges,
    place: int,
    start: int,
    stop: int,
) -> int:
    """Make the merges `start:stop`. Takes and returns the `place` of the tree's newest row.

    `state` is set up at the first merge. It holds each row's distance from the tree, and its
    number, for the newest row and those outside, in order; and every row's origin. A merge names
    the newest row and not the nearest, which by that height are in one cluster.
    """
    (reaches, outside, origins), values = state, triangle.values
    for i in range(0 if start else triangle.size):
        reaches[i], outside[i], origins[i] = np.inf, i, origin_of(triangle, i)
    for step in range(start, stop):
        newest, count = item(outside, place), triangle.size - 1 - step
        for i in range(place):
            distance = item(values, item(origins, item(outside, i)) + newest)
            put(reaches, i, min(item(reaches, i), distance))
        origin = item(origins, newest)
        for i in range(place, count):
            row = item(outside, i + 1)
            put(outside, i, row)
            put(reaches, i, min(item(reaches, i + 1), item(values, origin + row)))
        place, height = least(reaches, 0, count)
        record(merges, step, newest, item(outside, place), height)
    return place


def span_triangle(triangle: Triangle) -> Merges:
    """The merges of single linkage, which are right once they are sorted by height."""
    n, place = triangle.size, 0
    state, merges = (np.empty(n), *np.empty((2, n), np.int64)), Merges.empty(n - 1)
    for start in range(0, n - 1, step := 1 + _SPELL // n):
        place = grow(triangle, state, merges, place, start, min(start + step, n - 1))
    return merges
