"""Minimum spanning trees, whose edges in order of length are the merges of single linkage.

Borůvka, "O jistém problému minimálním" (1926), for rows; Prim, "Shortest connection networks and
some generalizations" (1957), for given distances. Gower and Ross (1969) made the link.

Each round of Borůvka's algorithm joins every component along its cheapest outgoing edge. Here each
row keeps a list of its nearest rows in other components, which serves for several rounds, and a
bound on all that are not listed. A component whose cheapest listed edge is within all of its rows'
bounds needs no search.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.distances.reductions import argmin
from fastcluster_engine.algorithms.distances.triangle import Triangle, origin_of
from fastcluster_engine.algorithms.hierarchy.tree import Merges, merges_of_duplicates, record
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.algorithms.neighbours.index import NeighbourIndex, TreeIndex, index_rows
from fastcluster_engine.algorithms.neighbours.kdtree_components import (
    ComponentNeighbours,
    ComponentSearch,
)
from fastcluster_engine.algorithms.neighbours.kdtree_kth import kth_distances
from fastcluster_engine.algorithms.neighbours.union_find import number_sets, unite
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.kernels.runtime.simd import item, put

_FIRST_NEIGHBOURS = 6
"""Neighbours that a row lists at first: enough that the early rounds need no other search."""
_MIN_PROVEN_SHARE = 0.25
"""A round skips the search if this share of the components have a proven cheapest edge."""
_PRIM_MAX_COMPONENTS = 40
"""Prim's algorithm may finish once there are at most 40 components, of 40 rows on average."""


def spanning_tree(kernels: Kernels, space: MetricSpace, threads: int | None) -> Merges:
    """The edges of the rows' minimum spanning tree, in no order."""
    return reachability_tree(index_rows(kernels, space, threads), 1)[0]


def reachability_tree(
    index: NeighbourIndex, min_samples: int, alpha: float = 1
) -> tuple[Merges, np.ndarray]:
    """The edges under mutual reachability, and the core distances.

    A row's *core distance* is to the farthest of its `min_samples` nearest rows, itself included.
    Two rows' *mutual reachability* is the greatest of their distance over `alpha` and both core
    distances. Arcs need an `alpha` of 1.
    """
    space = index.space
    # The search multiplies the core distances instead, which ranks the edges alike.
    stretch = alpha * alpha if space.metric == Metric.EUCLIDEAN else alpha
    if isinstance(index, TreeIndex):
        merges, cores = _on_kdtree(index, min_samples - 1, stretch)
    else:
        merges, cores = _on_backend(index, min_samples - 1, stretch)
    heights = space.distances(merges.heights / stretch)
    return Merges(merges.pairs, heights), space.distances(cores)


def _on_kdtree(index: TreeIndex, k: int, stretch: float) -> tuple[Merges, np.ndarray]:
    """In about O(n log n) time: 0.4 s for a million rows of two columns."""
    tree, threads = index.tree, index.threads
    floors, cores = np.zeros((2, tree.size))
    if k:
        announce("Core distances")
        cores[tree.numbers] = floors = kth_distances(tree, k + 1, threads)
    announce("Spanning tree")
    searcher = ComponentSearch.of(tree, stretch * floors, threads)
    return boruvka(searcher.lists, searcher.search).renamed(tree.numbers), cores


def _on_backend(index: NeighbourIndex, k: int, stretch: float) -> tuple[Merges, np.ndarray]:
    """By searches over all pairs. The k neighbours that give the core distances start the lists."""
    values, n = index.space.values, len(index.space.values)
    if not k:
        lists = ComponentNeighbours.singletons(n, _FIRST_NEIGHBOURS)
        return _by_all_pairs(index, values, lists), np.zeros(n)
    announce("Core distances")
    found, distances = index.reduced_knn(None, k)
    cores = distances[:, -1].copy()

    # Equal rows would tie in every search, so each joins its first copy, at their core distance.
    codes, firsts = number_rows(values)
    copies = merges_of_duplicates(codes, firsts).pairs
    if len(copies):
        values, found, distances = values[firsts], codes[found[firsts]], distances[firsts]

    lists = ComponentNeighbours.singletons(len(values), _FIRST_NEIGHBOURS)
    lists.bounds[:] = stretch * cores[firsts]
    reaches = np.maximum(np.maximum(lists.bounds[found], lists.bounds[:, None]), distances)
    best = np.argsort(reaches, kind="stable")[:, :_FIRST_NEIGHBOURS]
    lists.neighbours[:, :k] = np.take_along_axis(found, best, 1)
    lists.distances[:, :k] = np.take_along_axis(reaches, best, 1)
    merges = _by_all_pairs(index, values, lists).renamed(firsts)
    return Merges(copies, stretch * cores[copies[:, 0]]).then(merges), cores


def _by_all_pairs(index: NeighbourIndex, values: np.ndarray, lists: ComponentNeighbours) -> Merges:
    """The tree of these rows, whose lists' bounds begin as their floors."""
    announce("Spanning tree")
    metric = index.space.reduced_metric
    points = replace(Points.of(values), labels=lists.components, floors=lists.bounds.copy())

    def nearest(queries: Points, among: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        found, distances = index.kernels.neighbours(queries, among, metric, count)
        return found, np.maximum(distances, points.floors[queries.numbers, None])

    merges = boruvka(lists, partial(_search_all_pairs, nearest, points, lists))
    return merges.then(_prim_on_components(nearest, points))


class _CheapestEdges(NamedTuple):
    """By component."""

    lengths: np.ndarray
    """The length of its cheapest listed edge."""
    offsets: np.ndarray
    """Where that edge is in the flattened lists."""
    lower_bounds: np.ndarray
    """No unlisted edge is cheaper than this."""


def boruvka(lists: ComponentNeighbours, search: Callable[[np.ndarray], bool]) -> Merges:
    """Join components along their cheapest edges until one is left, or `search` returns False.

    `search(lengths)` refills the lists that could lack an edge below their component's entry.
    """
    n = len(lists.components)
    merges, done = Merges.empty(n - 1), 0
    while (count := n - done) > 1:
        cheapest = _CheapestEdges(
            lengths=np.full(count, np.inf),
            offsets=np.empty(count, np.int64),
            lower_bounds=np.full(count, np.inf),
        )
        _find_cheapest(lists, cheapest)
        if np.count_nonzero(cheapest.lengths <= cheapest.lower_bounds) < _MIN_PROVEN_SHARE * count:
            if not search(cheapest.lengths):
                break
            cheapest.lower_bounds.fill(np.inf)
            _find_cheapest(lists, cheapest)
        done = _contract(lists, cheapest, np.arange(count, dtype=np.int32), merges, done)
    return merges.first(done)


@kernel
def _find_cheapest(lists: ComponentNeighbours, cheapest: _CheapestEdges) -> None:
    """Lower `cheapest` by each row's list, and strike from that what has joined its component."""
    k = lists.neighbours.shape[1]
    for row in range(len(lists.neighbours)):
        own, at = item(lists.components, row), row * k
        while at < row * k + k:
            other = item(lists.neighbours, at)
            if other >= 0 and item(lists.components, other) != own:
                break
            put(lists.neighbours, at, -1)
            at += 1
        length, bound = item(lists.distances, at) if at < row * k + k else np.inf, lists.bounds[row]
        if bound < length:
            put(cheapest.lower_bounds, own, min(item(cheapest.lower_bounds, own), bound))
        if length < item(cheapest.lengths, own):
            put(cheapest.lengths, own, length)
            put(cheapest.offsets, own, at)


@kernel
def _contract(
    lists: ComponentNeighbours,
    cheapest: _CheapestEdges,
    parents: np.ndarray,
    merges: Merges,
    done: int,
) -> int:
    """Join components along the edges that are proven cheapest, and number them anew.

    `parents` is a fresh union-find over the components. Returns how many merges are done.
    """
    for own in range(len(parents)):
        if cheapest.lengths[own] <= cheapest.lower_bounds[own]:
            at = item(cheapest.offsets, own)
            row, other = at // lists.neighbours.shape[1], item(lists.neighbours, at)
            if unite(parents, own, item(lists.components, other)):
                record(merges, done, row, other, cheapest.lengths[own])
                done += 1
    number_sets(parents)
    for row in range(len(lists.components)):
        put(lists.components, row, item(parents, item(lists.components, row)))
    return done


def _search_all_pairs(
    nearest: Callable[..., Any], points: Points, lists: ComponentNeighbours, cheapest: np.ndarray
) -> bool:
    """`boruvka`'s search. It returns False if `_prim_on_components` would measure fewer pairs."""
    n, sizes = len(lists.components), np.bincount(lists.components)
    listed = lists.distances.min(axis=1, where=lists.neighbours >= 0, initial=np.inf)
    needed = (lists.bounds < listed) & (lists.bounds <= cheapest[lists.components])
    rows = np.flatnonzero(needed & (lists.components != sizes.argmax()))  # The largest can wait.
    few_and_large = len(sizes) <= min(_PRIM_MAX_COMPONENTS, n // _PRIM_MAX_COMPONENTS)
    if few_and_large and n * n - sizes @ sizes < 2 * n * len(rows):
        return False
    if len(rows):
        # Once components are large, a row's near rows would all be in the same one.
        count = _FIRST_NEIGHBOURS if len(sizes) == n else 1
        found, distances = nearest(points.only(rows), points, count=count)
        lists.neighbours[rows], lists.distances[rows] = found, distances
        lists.bounds[rows] = distances[:, -1]
    return True


def _prim_on_components(nearest: Callable[..., Any], points: Points) -> Merges:
    """The edges that join the `labels` of `points`, by Prim's algorithm with a label as a vertex.

    It measures each pair of rows once, where Borůvka's would in every round. That saves a fifth of
    single linkage on 20,000 x 32 rows in 20 blobs.
    """
    n = len(points.labels)
    to_tree, partners = np.full(n, np.inf), np.empty(n, np.int32)
    merges = Merges.empty(points.labels.max())
    outside, row = points.numbers, 0
    for step in range(len(merges.heights)):
        joined = points.labels[outside] == points.labels[row]
        newest, outside = outside[joined], outside[~joined]
        found, distances = nearest(points.only(outside), points.only(newest), count=1)
        closer = distances[:, 0] < to_tree[outside]
        to_tree[outside[closer]], partners[outside[closer]] = distances[closer, 0], found[closer, 0]
        row = outside[to_tree[outside].argmin()]
        merges.pairs[step], merges.heights[step] = (row, partners[row]), to_tree[row]
    return merges


class _Frontier(NamedTuple):
    """The rows outside Prim's tree, and the tree's newest row among them, in ascending order."""

    rows: np.ndarray
    to_tree: np.ndarray
    """The distance from each of `rows` to the tree."""
    origins: np.ndarray
    """`origin_of` every row of the triangle."""


def prim(triangle: Triangle) -> Merges:
    """The merges of single linkage, once sorted. Each distance is read once, and none is copied.

    A merge names the tree's newest row and not its nearest, which by that height are in one cluster
    (Müllner 2011, section 3.3).
    """
    n, rows = triangle.size, np.arange(triangle.size)
    frontier = _Frontier(rows=rows, to_tree=np.full(n, np.inf), origins=origin_of(triangle, rows))
    merges, place = Merges.empty(n - 1), 0
    step = steps_per_call(8 * n)  # Reads down a column miss the cache.
    for start in range(0, n - 1, step):
        place = _grow(triangle.values, frontier, merges, place, start, min(start + step, n - 1))
    return merges


@kernel
def _grow(
    distances: np.ndarray, frontier: _Frontier, merges: Merges, place: int, start: int, stop: int
) -> int:
    """Make the merges `start:stop`. Takes and returns the newest row's `place` in the frontier."""
    rows, to_tree, origins = frontier.rows, frontier.to_tree, frontier.origins
    for step in range(start, stop):
        newest, count = item(rows, place), len(rows) - 1 - step
        for i in range(place):
            distance = item(distances, item(origins, item(rows, i)) + newest)
            put(to_tree, i, min(item(to_tree, i), distance))
        origin = item(origins, newest)
        for i in range(place, count):  # Later rows move down, over the newest.
            row = item(rows, i + 1)
            put(rows, i, row)
            put(to_tree, i, min(item(to_tree, i + 1), item(distances, origin + row)))
        place, height = argmin(to_tree, 0, count)
        record(merges, step, newest, item(rows, place), height)
    return place
