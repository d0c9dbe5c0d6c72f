"""Small clusters as linked lists of their rows, for complete, average and weighted linkage.

The distance between two is the greatest, or the weighted sum, over all pairs of their rows. So the
first merges need no matrix, and the one that is made afterwards is smaller.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.hierarchy.lance_williams import COMPLETE, weight_in_union
from fastcluster_engine.kernels.generic.exact_distance import EUCLIDEAN, distances_to
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import DOUBLES

_MAX_MEMBERS = 32
"""Beyond this, measuring a cluster by its members costs more than the matrix that it saves."""


class MemberLists(NamedTuple):
    """A cluster's list starts at the row that has its number."""

    method: int
    sizes: np.ndarray
    """Each cluster's rows, with their duplicates."""
    values: np.ndarray
    metric: int
    following: np.ndarray
    """Each row's next member, or -1."""
    lengths: np.ndarray
    """The length of each cluster's list."""
    weights: np.ndarray
    """Each row's weight within its cluster."""
    scratch_rows: np.ndarray
    """The members of all the clusters that are measured at once."""
    scratch_distances: np.ndarray

    @classmethod
    def of(
        cls, method: int, sizes: np.ndarray, values: np.ndarray, metric: int, max_others: int
    ) -> "MemberLists":
        """Each row as a cluster. `measure` will be given at most `max_others` at once."""
        n, capacity = len(values), max_others * _MAX_MEMBERS + DOUBLES
        return cls(
            method=method,
            sizes=sizes,
            values=values,
            metric=int(metric),
            following=np.full(n, -1),
            lengths=np.ones(n, np.int64),
            weights=np.ones(n),
            scratch_rows=np.empty(capacity, np.int64),
            scratch_distances=np.empty(capacity),
        )

    def grouped(self, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these clusters, given longest first, and where each cluster's rows start."""
        starts = np.append(0, np.cumsum(self.lengths[clusters]))
        rows, members = np.empty(starts[-1], np.int64), clusters
        for depth in range(self.lengths[clusters[0]]):
            rows[starts[: len(members)] + depth] = members
            members = self.following[members]
            members = members[members >= 0]
        return rows, starts


def measure(clusters: MemberLists, a: int, others: np.ndarray, count: int, out: np.ndarray) -> None:
    rows, distances, total = clusters.scratch_rows, clusters.scratch_distances, 0
    for i in range(count):
        row = item(others, i)
        put(out, i, 0.0)
        while row >= 0:
            put(rows, total, row)
            row, total = item(clusters.following, row), total + 1
    while a >= 0:
        distances_to(clusters.metric, clusters.values, a, clusters.values, rows, total, distances)
        if clusters.metric == EUCLIDEAN:
            for at in range(total):
                put(distances, at, math.sqrt(item(distances, at)))
        start = 0
        for i in range(count):
            stop, so_far = start + item(clusters.lengths, item(others, i)), item(out, i)
            for at in range(start, stop):
                if clusters.method == COMPLETE:
                    so_far = max(so_far, item(distances, at))
                else:
                    weight = item(clusters.weights, a) * item(clusters.weights, item(rows, at))
                    so_far += weight * item(distances, at)
            put(out, i, so_far)
            start = stop
        a = item(clusters.following, a)


def join(clusters: MemberLists, a: int, b: int) -> bool:
    if clusters.lengths[a] + clusters.lengths[b] > _MAX_MEMBERS:
        return False
    last = a
    for row, other in (b, a), (a, b):
        weight = weight_in_union(clusters.method, clusters.sizes[row], clusters.sizes[other])
        while row >= 0:
            clusters.weights[row] *= weight
            last, row = row, clusters.following[row]
    clusters.following[last] = b
    clusters.sizes[a] += clusters.sizes[b]
    clusters.lengths[a] += clusters.lengths[b]
    return True
