"""Ward's method along the edges of a graph, by Müllner's generic algorithm on adjacency lists.

Müllner, "Modern hierarchical, agglomerative clustering algorithms" (2011), section 3.1.

Each cluster is queued with its cheapest merge with an older neighbour. If that neighbour has merged
by the time that the cluster is popped, it scans again. Costs are rounded, and ties broken, as in
scikit-learn: by the newer cluster's node in Z, and then the older's.

A merge moves a centroid, and so changes the cost of every edge at it. A *hub*, such as a flat
background that absorbs specks one by one, would take quadratic time. So a cluster that has been
scanned often *parks* its half-edges in order of size and distance, where the triangle inequality
rules out all but the first few. A neighbour that scans or merges unparks the half that leads to it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.hierarchy.adjacency import NONE, Adjacency, prepend, remove_edge
from fastcluster_engine.algorithms.hierarchy.priority_queue import PriorityQueue, pop, push
from fastcluster_engine.algorithms.hierarchy.tree import Merges, record
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.kernels.generic.exact_distance import SQUARED, distances_to
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.progress import advance
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.target import DOUBLES

_PARKED = -2
"""The link of a half that is parked, and so in no list. At most one half of an edge is."""
_SLACK = 1e-9
"""For the proof: more than the relative error of a distance, in up to a million columns."""
_PARK_AFTER = (64, 16, 10_000)
"""Speed knobs. A cluster of 64 neighbours parks after visits worth 16 scans, and 10,000 more."""


class _Clusters(NamedTuple):
    """A cluster is named by one of its rows, and is also a node of Z."""

    names: np.ndarray
    """By node: its cluster, or NONE once it has merged."""
    nodes: np.ndarray
    partners: np.ndarray
    """The node with which each is queued."""
    sizes: np.ndarray
    sums: np.ndarray
    centroids: np.ndarray


class _Hubs(NamedTuple):
    """Each hub's parked halves: by their end's size, then its radius, centroid and node."""

    first: np.ndarray
    """By cluster, as are the next three. NONE if it has not parked."""
    anchors: np.ndarray
    """Its centroid when it parked."""
    degrees: np.ndarray
    """Its neighbours at its last whole scan."""
    visits: np.ndarray
    """The neighbours that it has visited since it parked."""
    radii: np.ndarray
    """By half, as are the rest: the distance from the anchor to its end."""
    following: np.ndarray
    """The next half, or a later one if none between is still parked."""
    next_centroid: np.ndarray
    """The next whose end has another centroid or size. Those between tie, but are newer."""
    next_size: np.ndarray


class _Scratch(NamedTuple):
    halves: np.ndarray
    """The list of the cluster that scanned last."""
    listed: np.ndarray
    """By cluster: the place in `halves` of the one that leads to it, if there is one."""
    candidates: np.ndarray
    squares: np.ndarray


def ward_merges(values: np.ndarray, pairs: np.ndarray, squares: np.ndarray) -> Merges:
    """The merges in order. Edges name their lower row first, and have these squared lengths.

    The rows are overwritten.
    """
    if math.isinf(float(np.ptp(values)) ** 2 * values.size):
        raise ValueError("The sum of squares of X could overflow float64. Rescale X.")
    (n, d), (older, newer), costs = values.shape, pairs.T, squares / 2
    cheapest, partners = np.full(n, np.inf), np.full(n, n, np.int32)
    np.minimum.at(cheapest, newer, costs)
    ties = np.flatnonzero(costs == cheapest[newer])
    np.minimum.at(partners, newer[ties], older[ties])
    clusters = _Clusters(
        names=np.arange(2 * n - 1, dtype=np.int32),
        nodes=np.arange(n, dtype=np.int32),
        partners=partners,
        sizes=np.ones(n),
        sums=values.copy(),
        centroids=values,
    )
    hubs = _Hubs(
        first=np.full(n, NONE, np.int32),
        anchors=np.empty((n, d)),
        degrees=np.zeros(n, np.int32),
        visits=np.zeros(n, np.int64),
        radii=np.empty(pairs.size),
        following=np.empty(pairs.size, np.int32),
        next_centroid=np.empty(pairs.size, np.int32),
        next_size=np.empty(pairs.size, np.int32),
    )
    scratch = _Scratch(
        halves=np.empty(n, np.int32),
        listed=np.zeros(n, np.int32),
        candidates=np.empty(n + DOUBLES, np.int64),
        squares=np.empty(n + DOUBLES),
    )
    graph, queue, merges = Adjacency.of(pairs, n), PriorityQueue.of(cheapest), Merges.empty(n - 1)
    done, steps = 0, steps_per_call(128 + 2 * d)
    while done < n - 1:
        done, hub = _merge_cheapest(
            clusters, graph, hubs, scratch, queue, merges, done, steps, _PARK_AFTER
        )
        if hub != NONE and hubs.degrees[hub]:
            _park(clusters, graph, hubs, hub, scratch.halves[: hubs.degrees[hub]])
        advance(done, n - 1)
    return Merges(merges.pairs, np.sqrt(2 * merges.heights))


@kernel
def _merge_cheapest(
    clusters: _Clusters,
    graph: Adjacency,
    hubs: _Hubs,
    scratch: _Scratch,
    queue: PriorityQueue,
    merges: Merges,
    done: int,
    steps: int,
    park_after: tuple[int, int, int],
) -> tuple[int, int]:
    """Carry on from `done` merges for about `steps` visits, or until a cluster should park.

    Returns how many merges are then done, and that cluster or NONE.
    """
    min_degree, scans, min_visits = park_after
    while done < len(merges.heights) and steps > 0:
        cost, node = pop(queue)
        a, steps = item(clusters.names, node), steps - 1
        if a == NONE:
            continue
        b = item(clusters.names, item(clusters.partners, a))
        if b != NONE:
            if item(clusters.sizes, a) < item(clusters.sizes, b):
                a, b = b, a
            record(merges, done, a, b, cost)
            _absorb(clusters, a, b, len(clusters.nodes) + done)
            _unpark_all(graph, hubs, b)
            done += 1

        degree = item(hubs.degrees, a)
        parks = degree >= min_degree and item(hubs.visits, a) > scans * degree + min_visits
        if parks:
            _unpark_all(graph, hubs, a)
        count = _relist(graph, scratch, a, b)
        if item(hubs.first, a) == NONE:
            put(hubs.degrees, a, count)
        cost, partner, visits = _cheapest_merge(clusters, graph, hubs, scratch, a, count)
        if partner != NONE:
            put(clusters.partners, a, partner)
            push(queue, cost, item(clusters.nodes, a))
        put(hubs.visits, a, item(hubs.visits, a) + visits)
        if parks:
            return done, a
        steps -= visits
    return done, NONE


@inlined
def _absorb(clusters: _Clusters, a: int, b: int, node: int) -> None:
    """Make a the union of a and b, as this new node."""
    put(clusters.names, item(clusters.nodes, a), NONE)
    put(clusters.names, item(clusters.nodes, b), NONE)
    put(clusters.names, node, a)
    put(clusters.nodes, a, node)
    size, d = item(clusters.sizes, a) + item(clusters.sizes, b), clusters.sums.shape[1]
    put(clusters.sizes, a, size)
    for j in range(d):
        total = item(clusters.sums, a * d + j) + item(clusters.sums, b * d + j)
        put(clusters.sums, a * d + j, total)
        put(clusters.centroids, a * d + j, total / size)


@inlined
def _relist(graph: Adjacency, scratch: _Scratch, a: int, b: int) -> int:
    """Give a the list of b too, unless that is NONE, and remove loops and parallel edges.

    Returns the length of the list, which is also left in `scratch.halves`.
    """
    half, other, count = item(graph.heads, a), NONE if b == NONE else item(graph.heads, b), 0
    put(graph.heads, a, NONE)
    while half != NONE or other != NONE:
        if half == NONE:
            half, other = other, half
        end, following = item(graph.ends, half), item(graph.links, half)
        if end != NONE:
            if item(graph.links, half ^ 1) == _PARKED:
                prepend(graph, end, half ^ 1)
            place = item(scratch.listed, end)
            parallel = place < count and item(graph.ends, item(scratch.halves, place)) == end
            if parallel or end == a or end == b:  # noqa: SIM109
                remove_edge(graph, half)
            else:
                prepend(graph, a, half)
                put(scratch.listed, end, count)
                put(scratch.halves, count, half)
                count += 1
        half = following
    return count


@inlined
def _cheapest_merge(
    clusters: _Clusters, graph: Adjacency, hubs: _Hubs, scratch: _Scratch, a: int, listed: int
) -> tuple[float, int, int]:
    """The least cost of a merge with an older neighbour, its node or NONE, and the visits made."""
    centroids, candidates = clusters.centroids, scratch.candidates
    node, size, count = item(clusters.nodes, a), item(clusters.sizes, a), 0
    for place in range(listed):
        end = item(graph.ends, item(scratch.halves, place))
        put(candidates, count, end)
        count += item(clusters.nodes, end) < node
    least, partner, visits = np.inf, NONE, listed
    half = item(hubs.first, a)
    drift = 0.0 if half == NONE else _drift(clusters, hubs, a)
    while True:
        # Fill a vector with the parked neighbours that could cost as little.
        half = _still_parked(graph, hubs, half)
        while count < DOUBLES and half != NONE:
            end, visits = item(graph.ends, half), visits + 1
            gap = max(item(hubs.radii, half) * (1 - _SLACK) - drift * (1 + _SLACK), 0.0)
            if _cost(size, item(clusters.sizes, end), gap * gap) > least:
                half = item(hubs.next_size, half)
            else:
                put(candidates, count, end)
                count += item(clusters.nodes, end) < node
                half = item(hubs.next_centroid, half)
            half = _still_parked(graph, hubs, half)
        if not count:
            return least, partner, visits
        distances_to(SQUARED, centroids, a, centroids, candidates, count, scratch.squares)
        for i in range(count):
            end = item(candidates, i)
            cost = _cost(size, item(clusters.sizes, end), item(scratch.squares, i))
            if cost < least or (cost == least and item(clusters.nodes, end) < partner):
                least, partner = cost, item(clusters.nodes, end)
        count = 0


@inlined
def _cost(size: float, other: float, square: float) -> float:
    """The rise in the sum of squares, where two centroids have this squared distance."""
    return square * (size * other / (size + other))


@inlined
def _drift(clusters: _Clusters, hubs: _Hubs, hub: int) -> float:
    """How far a hub's centroid is from its anchor."""
    square, d = 0.0, hubs.anchors.shape[1]
    for at in range(hub * d, hub * d + d):
        difference = item(clusters.centroids, at) - item(hubs.anchors, at)
        square += difference * difference
    return math.sqrt(square)


@inlined
def _still_parked(graph: Adjacency, hubs: _Hubs, half: int) -> int:
    """The first half from this one on that is parked, or NONE. The path to it is halved."""
    while half != NONE and item(graph.links, half) != _PARKED:
        following = item(hubs.following, half)
        if following != NONE and item(graph.links, following) != _PARKED:
            following = item(hubs.following, following)
            put(hubs.following, half, following)
        half = following
    return half


@inlined
def _unpark_all(graph: Adjacency, hubs: _Hubs, hub: int) -> None:
    half = item(hubs.first, hub)
    put(hubs.first, hub, NONE)
    while half != NONE:
        if item(graph.links, half) == _PARKED:
            prepend(graph, hub, half)
        half = item(hubs.following, half)


def _park(clusters: _Clusters, graph: Adjacency, hubs: _Hubs, hub: int, halves: np.ndarray) -> None:
    """Park `halves`, which are all of a cluster's."""
    ends = graph.ends[halves]
    sizes, offsets = clusters.sizes[ends], clusters.centroids[ends]
    codes = number_rows(offsets)[0]
    offsets -= clusters.centroids[hub]
    radii = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    order = np.lexsort((clusters.nodes[ends], codes, radii, sizes))
    halves = halves[order]
    following = np.append(halves[1:], NONE)

    last_of_size = np.diff(sizes[order], append=0) != 0
    last_of_centroid = last_of_size | (np.diff(codes[order], append=0) != 0)
    for skips, last in (hubs.next_size, last_of_size), (hubs.next_centroid, last_of_centroid):
        skips[halves] = following[last][np.cumsum(last) - last]
    hubs.following[halves], hubs.radii[halves] = following, radii[order]
    hubs.first[hub], hubs.anchors[hub], hubs.visits[hub] = halves[0], clusters.centroids[hub], 0
    graph.links[halves], graph.heads[hub] = _PARKED, NONE
