"""Merging reciprocal nearest neighbours in rounds, for reducible methods.

De Rham, "La classification hiérarchique ascendante selon la méthode des voisins réciproques"
(1980); Sumengen and others, "Scaling hierarchical agglomerative clustering to billion-sized
datasets" (2021).

Two clusters that are each other's nearest may merge at once, whatever the others do. A backend
lists a few candidates for every cluster in one call, and the distance of the last is a *lower
bound* for all that are not listed. Reducibility keeps that bound true through every merge. So the
host merges for as long as the lists prove it right, and only a cluster whose candidates have all
moved beyond its bound goes back to the backend.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy.clusters import Measurable, join, measure
from fastcluster_engine.algorithms.hierarchy.clusters.centroids import Centroids, scan_cycles
from fastcluster_engine.algorithms.hierarchy.clusters.members import MemberLists
from fastcluster_engine.algorithms.hierarchy.lance_williams import (
    WARD,
    coefficients_of,
    union_distances,
)
from fastcluster_engine.algorithms.hierarchy.tree import Merges, record
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.algorithms.neighbours.union_find import find_root
from fastcluster_engine.kernels.generic.exact_distance import enlist
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, lane, put, splat
from fastcluster_engine.kernels.runtime.target import DOUBLES

_CENTROID_CANDIDATES = 6
"""A longer list would cost the host what it saves the backend."""
MEMBER_CANDIDATES = 24
"""These lists are longer, since a backend cannot search among `MemberLists` to refill them."""
_MIN_MERGED_SHARE = 0.01
"""A round ends when a pass over the clusters merges less than this share of them."""
_QUERIES_PER_MERGE, _MIN_QUERIES = 8, 128
"""A round refills 8 lists for each merge of the last one, or 128 if that is more. With no limit,
one cluster that is everybody's nearest would cost O(n³)."""

# When to leave the rounds for the NN-chain. The unit is one scan of all active centroids. The chain
# costs 3 scans a merge; a round costs 1e6 cycles, 8 scans, and 1/8 of a scan for each query. Rounds
# end once they are 16 rounds' cost behind the chain, or when 200 clusters are left.
_CHAIN_SCANS = 3
_ROUND_CYCLES, _ROUND_SCANS, _QUERY_SCANS = 1e6, 8, 1 / 8
_MAX_LOST_ROUNDS = 16
_MIN_CLUSTERS = 200


class _CandidateLists(NamedTuple):
    """What is known of each cluster's neighbours. Times are counts of merges."""

    parents: np.ndarray
    """The union-find that leads from a candidate to the cluster that it is now part of."""
    candidates: np.ndarray
    """(n, k) int32, nearest first when last measured, and then -1."""
    distances: np.ndarray
    """(n, k), as last measured."""
    lower_bounds: np.ndarray
    """No cluster that is not listed is nearer than this."""
    measured_at: np.ndarray
    """When each cluster's list was last measured."""
    changed_at: np.ndarray
    """When each cluster last took part in a merge."""
    scratch_clusters: np.ndarray
    """The candidates of two lists."""
    scratch_distances: np.ndarray

    @classmethod
    def empty(cls, n: int, k: int) -> "_CandidateLists":
        return cls(
            parents=np.arange(n, dtype=np.int32),
            candidates=np.empty((n, k), np.int32),
            distances=np.empty((n, k)),
            lower_bounds=np.empty(n),
            measured_at=np.zeros(n, np.int32),
            changed_at=np.zeros(n, np.int32),
            scratch_clusters=np.empty(2 * k + DOUBLES, np.int64),
            scratch_distances=np.empty(2 * k + DOUBLES),
        )

    def refill(
        self, queries: np.ndarray, found: np.ndarray, distances: np.ndarray, now: int
    ) -> None:
        """Give these clusters their true nearest."""
        self.candidates[queries], self.distances[queries] = found, distances
        self.lower_bounds[queries], self.measured_at[queries] = distances[:, -1], now


def merge_in_rounds(
    kernels: Kernels, clusters: Centroids, points: Points
) -> tuple[Merges, np.ndarray]:
    """The merges of as many rounds as beat the NN-chain, and the clusters that are left.

    `points` shares its arrays with `clusters`, so each merge changes both.
    """
    n, d = clusters.values.shape
    lists, merges, done = _CandidateLists.empty(n, _CENTROID_CANDIDATES), Merges.empty(n - 1), 0
    active = queries = np.arange(n)
    lost_rounds, points = 0.0, points.lasting()
    while len(active) > _MIN_CLUSTERS:
        if len(queries):
            found, distances = kernels.neighbours(
                points.only(queries), points.only(active), Metric.SQUARED, _CENTROID_CANDIDATES
            )
            lists.refill(queries, found, distances, done)
        before = done
        active, done = _round(clusters, lists, active, merges, done)
        points.changed(active[lists.changed_at[active] > before])

        overhead = _ROUND_SCANS + _ROUND_CYCLES / scan_cycles(len(active), d)
        repaid = _CHAIN_SCANS * (done - before) / (overhead + _QUERY_SCANS * len(queries))
        lost_rounds = max(0, lost_rounds + 1 - repaid)
        if lost_rounds > _MAX_LOST_ROUNDS:
            break
        queries = active[lists.distances[active, 0] > lists.lower_bounds[active]]
        if len(queries) > (limit := max(_MIN_QUERIES, _QUERIES_PER_MERGE * (done - before))):
            queries = queries[np.argsort(lists.lower_bounds[queries], kind="stable")[:limit]]
    return merges.first(done), active


def merge_in_one_round(
    kernels: Kernels, clusters: MemberLists, space: MetricSpace
) -> tuple[Merges, np.ndarray]:
    """The merges that the neighbours of the rows of `space` prove, and the clusters left."""
    n, points = len(space.values), Points.of(space.values)
    lists, merges = _CandidateLists.empty(n, MEMBER_CANDIDATES), Merges.empty(n - 1)
    found, reduced = kernels.neighbours(points, points, space.reduced_metric, MEMBER_CANDIDATES)
    lists.refill(points.numbers, found, space.distances(reduced) / space.factor, 0)
    active, done = _round(clusters, lists, points.numbers, merges, 0)
    return merges.first(done), active


def _round(
    clusters: Measurable, lists: _CandidateLists, active: np.ndarray, merges: Merges, done: int
) -> tuple[np.ndarray, int]:
    """Merge what the lists can prove. Returns the clusters left, and how many merges are done."""
    step = steps_per_call(2**10 * clusters.values.shape[1])  # Allow 2^10 pairs a cluster.
    while True:
        before = done
        for start in range(0, len(active), step):
            done = _merge_reciprocal(clusters, lists, active[start : start + step], merges, done)
        active = active[lists.parents[active] == active]
        if done - before < _MIN_MERGED_SHARE * len(active):
            return active, done


@kernel
def _merge_reciprocal(
    clusters: Measurable, lists: _CandidateLists, chosen: np.ndarray, merges: Merges, done: int
) -> int:
    """Merge each of `chosen` with its nearest while that is provably reciprocal. Returns `done`."""
    method, bounds = clusters.method, lists.lower_bounds
    for a in chosen:
        while lists.parents[a] == a:
            height, b = _first_distance(clusters, lists, a, done), np.intp(lists.candidates[a, 0])
            if b < 0 or height > min(bounds[a], bounds[b]):
                break
            coefficients = coefficients_of(method, clusters.sizes[a], clusters.sizes[b], height)
            if _first_distance(clusters, lists, b, done) < height or not join(clusters, a, b):
                break
            record(merges, done, a, b, height)
            done += 1
            lists.parents[b], lists.changed_at[a], lists.changed_at[b] = a, done, done

            # The union's bound is its distance from a row that lay on both bounds. Ward's formula
            # is monotonic in that third cluster's size, so its limit for a huge one is checked too.
            to_a, to_b, one = splat(bounds[a], 1), splat(bounds[b], 1), splat(1.0, 1)
            bound = lane(union_distances(method, coefficients, to_a, to_b, one), 0)
            bounds[a] = min(bound, bounds[a] + bounds[b] - height) if method == WARD else bound
            _remeasure(clusters, lists, a, b, done)
    return done


@inlined
def _first_distance(clusters: Measurable, lists: _CandidateLists, a: int, done: int) -> float:
    """The distance of a's first candidate, brought up to date if it could be a's nearest."""
    first = a * lists.candidates.shape[1]
    nearest = item(lists.candidates, first)
    stale = nearest >= 0 and item(lists.changed_at, nearest) > item(lists.measured_at, a)
    if stale and item(lists.distances, first) <= item(lists.lower_bounds, a):
        _remeasure(clusters, lists, a, a, done)
    return item(lists.distances, first)


@device_function
def _remeasure(clusters: Measurable, lists: _CandidateLists, a: int, b: int, done: int) -> None:
    """Make a's list the best of its own and b's, as they are now. Those dropped lower its bound."""
    others, count, k = lists.scratch_clusters, 0, lists.candidates.shape[1]
    for at in range(k if a == b else 2 * k):
        listed = item(lists.candidates, a * k + at if at < k else b * k + at - k)
        other = find_root(lists.parents, listed) if listed >= 0 else a
        fresh = other != a
        for i in range(count):
            fresh &= item(others, i) != other
        put(others, count, other)
        count += fresh
    measure(clusters, a, others, count, lists.scratch_distances)
    for at in range(a * k, a * k + k):
        put(lists.candidates, at, -1)
        put(lists.distances, at, np.inf)
    bound = item(lists.lower_bounds, a)
    for i in range(count):
        distance = item(lists.scratch_distances, i)
        bound = min(bound, max(distance, item(lists.distances, a * k + k - 1)))
        enlist(lists.distances, lists.candidates, a, distance, item(others, i))
    put(lists.lower_bounds, a, bound)
    put(lists.measured_at, a, done)
