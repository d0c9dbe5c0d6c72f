"""Merging reciprocal nearest neighbours, as far as short lists of candidates can prove them.

Under a reducible method, a union is no closer to a third cluster than the nearer of its parts was.
So a cluster's *floor*, below which nothing outside its list can lie, stays true through all merges,
and two clusters may merge as soon as neither can have anything closer.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.hierarchy.clusters import (
    WARD,
    join,
    measure,
    merged_distances,
    terms_of,
)
from fastcluster_engine.algorithms.neighbours.union_find import Merges, record, root_of
from fastcluster_engine.kernels.generic.exact_distance import enlist
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, lane, put, splat
from fastcluster_engine.kernels.runtime.target import DOUBLES


class Lists(NamedTuple):
    """What is known of each cluster's neighbours."""

    parents: np.ndarray
    candidates: np.ndarray
    """(n, k) int32, nearest first when last measured, and then -1. They may since have merged."""
    distances: np.ndarray
    """(n, k), as last measured."""
    floors: np.ndarray
    measured: np.ndarray
    """How many merges there had been when the cluster's list was last measured."""
    changed: np.ndarray
    """How many there had been after the cluster's own last merge."""
    others: np.ndarray
    """Scratch, like `gaps`, for two lists."""
    gaps: np.ndarray

    @classmethod
    def empty(cls, n: int, k: int) -> "Lists":
        """Room for `k` candidates for each of `n` clusters."""
        known = np.empty((n, k), np.int32), np.empty((n, k)), np.empty(n)
        times = np.zeros(n, np.int32), np.zeros(n, np.int32)
        scratch = np.empty(2 * k + DOUBLES, np.int64), np.empty(2 * k + DOUBLES)
        return cls(np.arange(n, dtype=np.int32), *known, *times, *scratch)

    def renew(self, clusters: np.ndarray, found: Any, distances: Any, done: int) -> None:
        """Give clusters their true nearest, as they are after `done` merges."""
        self.candidates[clusters], self.distances[clusters] = found, distances
        self.floors[clusters], self.measured[clusters] = distances[:, -1], done


@device_function
def _relist(space: Any, lists: Lists, a: int, b: int, done: int) -> None:
    """Make a's list the best of its own and b's, as they are now. Those dropped lower its floor."""
    count, k = 0, lists.candidates.shape[1]
    for at in range(k if a == b else 2 * k):
        listed = item(lists.candidates, a * k + at if at < k else b * k + at - k)
        other = root_of(lists.parents, listed) if listed >= 0 else a
        fresh = other != a
        for i in range(count):
            fresh &= item(lists.others, i) != other
        put(lists.others, count, other)
        count += fresh
    measure(space, a, lists.others, count, lists.gaps)
    for at in range(a * k, a * k + k):
        put(lists.candidates, at, -1)
        put(lists.distances, at, np.inf)
    floor = item(lists.floors, a)
    for i in range(count):
        gap = item(lists.gaps, i)
        floor = min(floor, max(gap, item(lists.distances, a * k + k - 1)))
        enlist(lists.distances, lists.candidates, a, gap, item(lists.others, i))
    put(lists.floors, a, floor)
    put(lists.measured, a, done)


@inlined
def _least(space: Any, lists: Lists, a: int, done: int) -> float:
    """The distance of a's first candidate, brought up to date if it could be a's nearest."""
    first = a * lists.candidates.shape[1]
    nearest = item(lists.candidates, first)
    stale = nearest >= 0 and item(lists.changed, nearest) > item(lists.measured, a)
    if stale and item(lists.distances, first) <= item(lists.floors, a):
        _relist(space, lists, a, a, done)
    return item(lists.distances, first)


@kernel
def sweep(space: Any, lists: Lists, clusters: np.ndarray, merges: Merges, done: int) -> int:
    """Merge each of `clusters` with its nearest while that is proved right. Returns `done`."""
    for a in clusters:
        while lists.parents[a] == a:
            height, b = _least(space, lists, a, done), np.intp(lists.candidates[a, 0])
            if b < 0 or height > min(lists.floors[a], lists.floors[b]):
                break
            terms = terms_of(space.method, space.sizes[a], space.sizes[b], height)
            if _least(space, lists, b, done) < height or not join(space, a, b):
                break
            record(merges, done, a, b, height)
            done += 1
            lists.parents[b], lists.changed[a], lists.changed[b] = a, done, done
            mine, theirs = lists.floors[a], lists.floors[b]
            floors, one = (splat(mine, 1), splat(theirs, 1)), splat(1.0, 1)
            floor = lane(merged_distances(space.method, terms, *floors, one), 0)
            # Ward's formula is monotonic in the third cluster's size, so its other end is checked.
            lists.floors[a] = min(floor, mine + theirs - height) if space.method == WARD else floor
            _relist(space, lists, a, b, done)
    return done
