"""Clusters that need no matrix: known by their centroids, or by a few members each.

A cluster has the number of one of its rows. Ward's, centroid and median distances are squared.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN, SQUARED, distances_to
from fastcluster_engine.kernels.runtime.jit import by_type, inlined
from fastcluster_engine.kernels.runtime.simd import item, maximum, put
from fastcluster_engine.kernels.runtime.target import DOUBLES

METHODS = ("single", "complete", "average", "weighted", "centroid", "median", "ward")
SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD = range(len(METHODS))

_MOST_MEMBERS = 32
"""Beyond this, measuring a cluster by its members costs more than the matrix that it saves."""


class Centroids(NamedTuple):
    """Clusters as `Points` measures them. With spreads, that is average or weighted linkage."""

    method: int
    sizes: np.ndarray
    values: np.ndarray
    half_inverse_size: np.ndarray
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

    @classmethod
    def of(
        cls, method: int, sizes: np.ndarray, values: np.ndarray, metric: int, most: int
    ) -> "Members":
        """Each row as a cluster. At `most` so many clusters will be measured at once."""
        n, room = len(values), most * _MOST_MEMBERS + DOUBLES
        members = np.full(n, -1), np.ones(n, np.int64), np.ones(n)
        scratch = np.empty(room, np.int64), np.empty(room)
        return cls(method, sizes, values, int(metric), *members, *scratch)


@inlined
def share_of(method: int, size: float, other: float) -> float:
    """The weight that a cluster has in its union with another."""
    return 0.5 if method == WEIGHTED or method == MEDIAN else size / (size + other)  # noqa: SIM109


@inlined
def terms_of(method: int, a: float, b: float, height: float) -> tuple[float, float, float]:
    """What `merged_distances` needs to know of a merge between clusters of sizes a and b."""
    if method == WARD:
        return a, b, height
    mine, theirs = share_of(method, a, b), share_of(method, b, a)
    return mine, theirs, mine * theirs * height if method >= CENTROID else 0.0


@inlined
def merged_distances(method: int, terms: Any, to_a: Any, to_b: Any, sizes: Any) -> Any:
    """Lance and Williams's distances from a vector of clusters to a union. Not for SINGLE."""
    a, b, between = terms
    if method == COMPLETE:
        return maximum(to_a, to_b)
    if method == WARD:
        return ((sizes + a) * to_a + (sizes + b) * to_b - sizes * between) / (sizes + a + b)
    return to_a * a + to_b * b - between


def _measure_centroids(
    space: Centroids, a: int, others: np.ndarray, count: int, out: np.ndarray
) -> None:
    distances_to(SQUARED, space.values, a, space.values, others, count, out)
    for i in range(count):
        b = item(others, i)
        spread = item(space.spreads, a) + item(space.spreads, b)
        put(
            out,
            i,
            (item(out, i) + spread)
            / (item(space.half_inverse_size, a) + item(space.half_inverse_size, b)),
        )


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
        distances_to(space.metric, space.values, a, space.values, space.rows, total, space.gaps)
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
        space.half_inverse_size[a] = 0.5 / space.sizes[a]
    elif space.method <= WEIGHTED:
        spread = mine * space.spreads[a] + theirs * space.spreads[b]
        space.spreads[a] = spread + mine * theirs * gap
    return True


def _join_members(space: Members, a: int, b: int) -> bool:
    if space.counts[a] + space.counts[b] > _MOST_MEMBERS:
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
"""`measure(space, a, others, count, out)` sets a's distances, padded as for `distances_to`."""
join = by_type({Centroids: _join_centroids, Members: _join_members})
"""`join(space, a, b)` makes a the union of both, or returns False if that would be too large."""
