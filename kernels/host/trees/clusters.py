"""Clusters that need no matrix: known by their centroids, or by a few members each.

A cluster has the number of one of its rows. Ward's, centroid and median distances are squared.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.gaps import EUCLIDEAN, SQUARED, gaps_to
from fastcluster_engine.kernels.cpu.simd import item, put
from fastcluster_engine.kernels.jit import by_type, inlined

METHODS = ("single", "complete", "average", "weighted", "centroid", "median", "ward")
SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD = range(len(METHODS))

MOST_MEMBERS = 32
"""Beyond this, measuring a cluster by its members costs more than the matrix that it saves."""


class Centroids(NamedTuple):
    """Clusters as `Points` measures them. With spreads, that is average or weighted linkage."""

    method: int
    sizes: np.ndarray
    values: np.ndarray
    softness: np.ndarray
    spreads: np.ndarray


class Members(NamedTuple):
    """Clusters as linked lists of rows, for complete, average and weighted linkage."""

    method: int
    sizes: np.ndarray
    values: np.ndarray
    metric: int
    following: np.ndarray
    """The next member, or -1."""
    counts: np.ndarray
    """Each cluster's distinct rows."""
    shares: np.ndarray
    """Each row's weight within its cluster."""
    rows: np.ndarray
    """Scratch, like `gaps`, for the members of all the clusters that are measured at once."""
    gaps: np.ndarray


@inlined
def share_of(method: int, size: float, other: float) -> float:
    """The weight that a cluster has in its union with another."""
    return 0.5 if method == WEIGHTED or method == MEDIAN else size / (size + other)  # noqa: SIM109


@inlined
def merged_distance(
    method: int, to_a: float, to_b: float, between: float, a: float, b: float, size: float
) -> float:
    """Lance and Williams's distance from a cluster of `size` to the union of sizes `a` and `b`."""
    if method == SINGLE:
        return min(to_a, to_b)
    if method == COMPLETE:
        return max(to_a, to_b)
    if method == WARD:
        return ((size + a) * to_a + (size + b) * to_b - size * between) / (size + a + b)
    mine, theirs = share_of(method, a, b), share_of(method, b, a)
    mean = mine * to_a + theirs * to_b
    return mean if method <= WEIGHTED else mean - mine * theirs * between


def _measure_centroids(
    space: Centroids, a: int, others: np.ndarray, count: int, out: np.ndarray
) -> None:
    gaps_to(SQUARED, space.values, a, space.values, others, count, out)
    for i in range(count):
        b = item(others, i)
        spread = item(space.spreads, a) + item(space.spreads, b)
        put(out, i, (item(out, i) + spread) / (item(space.softness, a) + item(space.softness, b)))


def _measure_members(
    space: Members, a: int, others: np.ndarray, count: int, out: np.ndarray
) -> None:
    total = 0
    for i in range(count):
        row = item(others, i)
        put(out, i, 0.0)
        while row >= 0:
            put(space.rows, total, row)
            row, total = item(space.following, row), total + 1
    while a >= 0:
        gaps_to(space.metric, space.values, a, space.values, space.rows, total, space.gaps)
        for at in range(total if space.metric == EUCLIDEAN else 0):
            put(space.gaps, at, math.sqrt(item(space.gaps, at)))
        start = 0
        for i in range(count):
            stop, folded = start + item(space.counts, item(others, i)), item(out, i)
            for at in range(start, stop):
                gap = item(space.gaps, at)
                share = item(space.shares, a) * item(space.shares, item(space.rows, at))
                folded = max(folded, gap) if space.method == COMPLETE else folded + share * gap
            put(out, i, folded)
            start = stop
        a = item(space.following, a)


def _join_centroids(space: Centroids, a: int, b: int) -> bool:
    mine = share_of(space.method, space.sizes[a], space.sizes[b])
    theirs = share_of(space.method, space.sizes[b], space.sizes[a])
    gap, width = 0.0, space.values.shape[1]
    for j in range(width):
        start = item(space.values, a * width + j)
        step = item(space.values, b * width + j) - start
        put(space.values, a * width + j, start + theirs * step)
        gap += step * step
    space.sizes[a] += space.sizes[b]
    if space.method == WARD:
        space.softness[a] = 0.5 / space.sizes[a]
    elif space.method <= WEIGHTED:
        spread = mine * space.spreads[a] + theirs * space.spreads[b]
        space.spreads[a] = spread + mine * theirs * gap
    return True


def _join_members(space: Members, a: int, b: int) -> bool:
    if space.counts[a] + space.counts[b] > MOST_MEMBERS:
        return False
    last = a
    for own, other in (b, a), (a, b):
        row, share = own, share_of(space.method, space.sizes[own], space.sizes[other])
        while row >= 0:
            space.shares[row] *= share
            last, row = row, space.following[row]
    space.following[last] = b
    space.sizes[a] += space.sizes[b]
    space.counts[a] += space.counts[b]
    return True


measure = by_type({Centroids: _measure_centroids, Members: _measure_members})
"""`measure(space, a, others, count, out)` sets a's distances to others, padded as for `gaps_to`."""
join = by_type({Centroids: _join_centroids, Members: _join_members})
"""`join(space, a, b)` makes a the union of both, or returns False if that would be too large."""
