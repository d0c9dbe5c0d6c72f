"""Bottom-up clustering in which two clusters may merge only if an edge of a graph joins them.

A union's edges are as in scikit-learn: one that only one part had keeps its length, and two that
lead to the same cluster become one, by the Lance-Williams formula.

So a merge need only move the smaller cluster's edges to the larger, and find the parallel ones in a
hash table. An edge moves at most 2 log n times. Ward's method is in `constrained_ward`.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.hierarchy import lance_williams
from fastcluster_engine.algorithms.hierarchy.adjacency import NONE, Adjacency, prepend, remove_edge
from fastcluster_engine.algorithms.hierarchy.connectivity import Distances, edge_lengths
from fastcluster_engine.algorithms.hierarchy.constrained_ward import ward_merges
from fastcluster_engine.algorithms.hierarchy.genie import genie
from fastcluster_engine.algorithms.hierarchy.lance_williams import AVERAGE, COMPLETE, SINGLE
from fastcluster_engine.algorithms.hierarchy.priority_queue import PriorityQueue, pop, push
from fastcluster_engine.algorithms.hierarchy.tree import Merges, linkage_matrix
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.progress import advance, announce
from fastcluster_engine.kernels.runtime.simd import item, put

METHODS = ("ward", "single", "complete", "average", "weighted", "genie")
_EDGE_WORK = 256
"""Moving an edge, or popping one, takes as long as reading this many values."""
_HASH_MULTIPLIER = 0x4F1BBCDCBFA53E0B
"""2^63 over the golden ratio."""


def agglomerate_graph(
    distances: Distances, pairs: np.ndarray, method: str, gini_threshold: float, threads: int | None
) -> np.ndarray:
    """SciPy's Z, along the `connected_edges` of a graph. The rows of a space are overwritten."""
    announce("Merging along the graph")
    lengths = edge_lengths(distances, pairs, threads)
    if isinstance(distances, MetricSpace):
        if method == "ward":
            return linkage_matrix(ward_merges(distances.values, pairs, lengths), sort=False)
        lengths = distances.distances(lengths)
    if method == "genie":
        return genie(_merges(pairs, lengths, SINGLE), gini_threshold)
    merges = _merges(pairs, lengths, lance_williams.METHODS.index(method))
    # scikit-learn's single linkage does not sort two children, and that numbers its labels.
    return linkage_matrix(merges, sort=False, lower_first=method != "single")


class _Clusters(NamedTuple):
    method: int
    sizes: np.ndarray
    lengths: np.ndarray
    """By edge. Its key in the queue is never more than this, but for rounding."""
    chains: np.ndarray
    """A hash table of the edges by their ends: each edge's next in its bucket, then the buckets."""


def _merges(pairs: np.ndarray, lengths: np.ndarray, method: int) -> Merges:
    """The merges in order, each as the edge that made it. `lengths` is overwritten."""
    m, n = len(pairs), int(pairs.max()) + 1
    graph, queue = Adjacency.of(pairs, n), PriorityQueue.of(lengths)
    chains = np.full(m + (1 << m.bit_length()), NONE, np.int32)
    clusters = _Clusters(method=method, sizes=np.ones(n), lengths=lengths, chains=chains)
    steps, chosen, done = steps_per_call(_EDGE_WORK), np.empty(n - 1, np.int32), 0
    for start in range(0, m, steps):
        _hash_edges(clusters, graph, start, min(start + steps, m))
    while done < n - 1:
        advance(done := _merge_closest(clusters, graph, queue, chosen, done, steps), n - 1)
    return Merges(pairs[chosen], lengths[chosen])


@kernel
def _merge_closest(
    clusters: _Clusters,
    graph: Adjacency,
    queue: PriorityQueue,
    chosen: np.ndarray,
    done: int,
    steps: int,
) -> int:
    """Carry on from `done` merges for about `steps` edges. Returns how many are then done."""
    while done < len(chosen) and steps > 0:
        key, edge = pop(queue)
        a, b = item(graph.ends, 2 * edge), item(graph.ends, 2 * edge + 1)
        steps -= 1
        if a == NONE:
            continue
        if key < item(clusters.lengths, edge):
            push(queue, item(clusters.lengths, edge), edge)
            continue
        if item(clusters.sizes, a) < item(clusters.sizes, b):
            a, b = b, a
        half = item(graph.heads, b)
        while half != NONE:
            following = item(graph.links, half)
            if item(graph.ends, half) != NONE:
                _move_edge(clusters, graph, half, a, b)
            half, steps = following, steps - 1
        put(clusters.sizes, a, item(clusters.sizes, a) + item(clusters.sizes, b))
        put(chosen, done, edge)
        done += 1
    return done


@inlined
def _move_edge(clusters: _Clusters, graph: Adjacency, half: int, a: int, b: int) -> None:
    """Let a half of b's lead from a instead. Of two parallel edges the shorter stays, and grows."""
    chains, lengths = clusters.chains, clusters.lengths
    edge, third = half >> 1, item(graph.ends, half)
    put(chains, _link_to(clusters, graph, b, third), item(chains, edge))
    if third == a:
        remove_edge(graph, half)
        return
    link = _link_to(clusters, graph, a, third)
    parallel, following = item(chains, link), NONE
    if parallel != NONE:
        to_a, to_b = item(lengths, parallel), item(lengths, edge)
        union = _union_length(clusters, a, b, to_a, to_b)
        if to_a < to_b or (to_a == to_b and parallel < edge):
            put(lengths, parallel, union)
            remove_edge(graph, half)
            return
        put(lengths, edge, union)
        remove_edge(graph, 2 * parallel)
        following = item(chains, parallel)
    put(chains, link, edge)
    put(chains, edge, following)
    prepend(graph, a, half)


@inlined
def _union_length(clusters: _Clusters, a: int, b: int, to_a: float, to_b: float) -> float:
    if clusters.method == SINGLE:
        return min(to_a, to_b)
    if clusters.method == COMPLETE:
        return max(to_a, to_b)
    if clusters.method == AVERAGE:
        size_a, size_b = item(clusters.sizes, a), item(clusters.sizes, b)
        return (size_a * to_a + size_b * to_b) / (size_a + size_b)
    return (to_a + to_b) / 2


@kernel
def _hash_edges(clusters: _Clusters, graph: Adjacency, start: int, stop: int) -> None:
    for edge in range(start, stop):
        a, b = item(graph.ends, 2 * edge), item(graph.ends, 2 * edge + 1)
        put(clusters.chains, _link_to(clusters, graph, a, b), edge)


@inlined
def _link_to(clusters: _Clusters, graph: Adjacency, a: int, b: int) -> int:
    """The place in `chains` that names the edge between a and b, or else ends their bucket."""
    m, low, high = len(clusters.lengths), min(a, b), max(a, b)
    at = m + ((high + (low * _HASH_MULTIPLIER >> 32)) & (len(clusters.chains) - m - 1))
    while item(clusters.chains, at) != NONE:
        edge = item(clusters.chains, at)
        first, second = item(graph.ends, 2 * edge), item(graph.ends, 2 * edge + 1)
        if min(first, second) == low and max(first, second) == high:
            break
        at = edge
    return at
